"""Each row's Mahalanobis distance from its own group, by which `accommodate` sets rows aside."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairaa_dask.numerics.rows import Rows


@dataclass(frozen=True, eq=False)
class Ellipsoid:
    """The region that holds a share of one group, in f measures."""

    group: np.ndarray
    """The group's code in each attribute that has groups."""
    centre: np.ndarray
    whitening: np.ndarray
    """Of shape (f, rank). It gives the group's deviations from `centre` the covariance I."""
    cutoff: float
    """The largest squared distance within it."""

    def squared_distances(self, X: np.ndarray) -> np.ndarray:
        """Return the squared Mahalanobis distances, (rows,), of X, (rows, f).

        A row with gaps has that of its other measures, scaled up to their full number.
        """
        gaps = np.isnan(X)
        Y = np.where(gaps, 0.0, X - self.centre) @ self.whitening
        gapped = np.flatnonzero(gaps.any(axis=1))
        patterns, which = np.unique(gaps[gapped], axis=0, return_inverse=True)
        for i, pattern in enumerate(patterns):  # the gaps get the values that lie nearest
            rows, free = gapped[which == i], self.whitening[pattern]
            Y[rows] -= Y[rows] @ np.linalg.pinv(free) @ free
        return np.asarray(np.einsum("ij,ij->i", Y, Y) * X.shape[1] / (~gaps).sum(axis=1).clip(1))


@dataclass(frozen=True, eq=False)
class Ellipsoids:
    """A row is an outlier if it lies outside the ellipsoid of its crossing of the groups."""

    measures: np.ndarray
    """The columns of X that count, of shape (f,)."""
    attributes: np.ndarray
    """The positions of the attributes that have groups."""
    by_group: Sequence[Ellipsoid]

    def outside(self, rows: Rows) -> np.ndarray:
        """Tell which rows are outliers, (rows,). None of a group without an ellipsoid is."""
        X, z = rows.dense().X[:, self.measures], rows.z[:, self.attributes]
        found = np.zeros(len(rows), bool)
        for each in self.by_group:
            if (members := (z == each.group).all(axis=1)).any():
                found[members] = each.squared_distances(X[members]) > each.cutoff
        return found
