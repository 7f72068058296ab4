"""Deciding on the sample which rows of each group lie farthest by Mahalanobis distance."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairaa_dask.errors import InputError
from fairaa_dask.fit.preparation.outliers.ellipsoids import Ellipsoid, Ellipsoids
from fairaa_dask.fit.preparation.outliers.trimming import upper_end
from fairaa_dask.numerics.design import reciprocal
from fairaa_dask.numerics.rows import Rows

_ROWS_PER_MEASURE = 3
"""A covariance needs this many rows without gaps for each measure, or all look about as far."""
_RANK = 1e-10
"""A direction with less of the correlations' largest eigenvalue holds only rounding."""


def ellipsoids(
    sample: Rows,
    probabilities: np.ndarray,
    measures: np.ndarray,
    levels: Sequence[int],
    share: float,
) -> Ellipsoids:
    """Return the rule that keeps `share` of the weight of each crossing of the attributes' groups.

    The sample's rows were drawn with these `probabilities`, and `levels` counts each attribute's
    groups. A group with too few rows for a covariance of its own takes the pooled one.
    """
    attributes, X = np.flatnonzero(levels), sample.X[:, measures].astype(np.float64)
    groups, which = np.unique(sample.z[:, attributes], axis=0, return_inverse=True)
    w, needed = sample.w / probabilities, _ROWS_PER_MEASURE * len(measures)
    whole = ~np.isnan(X).any(axis=1)
    if whole.sum() < needed + len(groups):
        raise InputError(
            f"`accommodate` needs {needed + len(groups):,} rows without gaps to judge distances in "
            f"{len(measures):,} measures, and the sample has {whole.sum():,}. Fit only the "
            "measures that the design depends on."
        )
    centres = np.array([_mean(X[which == g], w[which == g]) for g in range(len(groups))])
    centres = np.where(np.isnan(centres), _mean(X, w), centres)
    deviations, found = X - centres[which], []
    pooled = _whitening(deviations[whole], w[whole])
    for g, group in enumerate(groups):
        rows = which == g
        is_own = (rows & whole).sum() >= needed
        used = whole & rows if is_own else whole
        whitening = _whitening(deviations[used], w[used]) if is_own else pooled
        unbounded = Ellipsoid(group, centres[g], whitening, np.inf)
        distances = unbounded.squared_distances(X[rows])
        # The rows that were not drawn lie as far as a drawn one would had it been left out.
        p = (w * used)[rows] / w[used].sum()
        left_out = distances / (1 - p * (1 + distances)).clip(1e-6)
        weights = np.r_[sample.w[rows], (w - sample.w)[rows]]
        cutoff = upper_end(np.r_[distances, left_out][weights > 0], weights[weights > 0], share)
        found.append(replace(unbounded, cutoff=cutoff))
    return Ellipsoids(measures, attributes, tuple(found))


def _mean(X: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Return the weighted mean, (f,), of each column's values, or NaN if it has none."""
    weight = w @ ~np.isnan(X)
    return np.where(weight > 0, w @ np.nan_to_num(X) * reciprocal(weight), np.nan)


def _whitening(deviations: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Return W, of shape (f, rank), for which WWᵀ inverts the covariance of the `deviations`."""
    covariance = (deviations.T * w) @ deviations / w.sum()
    varies = np.ptp(deviations, axis=0) > 0
    scale = reciprocal(np.sqrt(covariance.diagonal()) * varies)
    values, vectors = np.linalg.eigh(covariance * np.outer(scale, scale))
    kept = values > _RANK * values[-1]
    return np.asarray(scale[:, None] * vectors[:, kept] / np.sqrt(values[kept]))
