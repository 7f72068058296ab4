"""The sample as a flat cloud: its coordinates in the plane of K end members, and its noise.

The plane has r = K − 1 axes. What the rows have outside it is taken for noise.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from fairaa_dask.errors import InputError
from fairaa_dask.numerics.design import FIRST_ROW, LEVELS, reciprocal
from fairaa_dask.numerics.model import Sums
from fairaa_dask.numerics.wide.subspace import leading_svd
from fairaa_dask.solvers import standing
from fairaa_dask.solvers.enclosing.limits import Limits
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.sample import Sample

_FLAT = 1e-12
"""An axis with less than this share of the longest one's variance is rounding."""
_LEAST_NOISE = 1e-6
"""As a share of the shortest axis's variance. Without any noise the likelihood has no slope."""
_UNLIMITED = ((-np.inf,), (np.inf,))
_POWER_STEPS = 7
"""The power iterations by which the principal axes are found."""


@dataclass(frozen=True, eq=False)
class Cloud:
    """Rows with coordinates Y, (rows, r), that have the mean 0 and unit covariance."""

    Y: np.ndarray
    w: np.ndarray
    """The rows' weights, which add up to 1."""
    origin: np.ndarray
    axes: np.ndarray
    """Of shape (r, d): a point of the plane is `origin` + y · `axes`, in the fitted space."""
    column_noise: np.ndarray
    """The variance of each column's noise, of shape (d,)."""
    limits: np.ndarray
    """The least and the greatest value that each column can have, of shape (2, d)."""
    next_variance: float
    """That along the longest axis outside the plane, as a share of the plane's shortest. It is
    NaN if there is no such axis, or the plane is that of a pass."""

    @classmethod
    def of(cls, problem: Problem, sample: Sample, A: np.ndarray, sums: Sums | None = None) -> Self:
        """The cloud of a sample, whose gaps are completed by the archetypes A, (K, d).

        Its plane is that of the sample's principal axes or, given the `sums` of a pass, the plane
        that all rows fit best with that pass's mixtures.
        """
        w, r, X = sample.w / sample.w.sum(), problem.K - 1, sample.X
        if sample.gaps is not None:
            X = standing.mixtures(problem, sample, A, problem.ridge(sample.tss))[1]
        origin = w @ X
        D = X - origin
        if sample.design.levels:
            _remove_group_differences(D, sample, A, problem.lam)
        D *= np.sqrt(w)[:, None]
        if sums is None:
            deviations, plane = leading_svd(D, r + 1, _POWER_STEPS)
            plane, through, beyond = plane[:r], origin, np.append(deviations[r:], np.nan)[0] ** 2
        else:
            through, beyond = sums.Q.sum(axis=0) / sums.P.sum(), np.nan
            spanning = np.linalg.lstsq(sums.P, sums.Q)[0] - through
            plane = np.linalg.svd(spanning, full_matrices=False)[2][:r]
        variances, turn = np.linalg.eigh((along := D @ plane.T).T @ along)
        _check_dimensions(problem.K, int((variances > _FLAT * variances[-1]).sum()))
        plane, along, units = turn.T @ plane, along @ turn, np.sqrt(variances)

        # A column that lies mostly in the plane, or has gaps, shows only a part of its noise.
        outside = np.einsum("ij,ij->j", D, D) - 2 * np.vecdot(D.T @ along, plane.T)
        outside += variances @ plane**2
        shown = np.maximum(1 - np.square(plane).sum(axis=0), 1e-3)
        observed = 1.0 if sample.gaps is None else np.maximum(w @ ~sample.gaps, 1e-3)
        noise = np.maximum(outside / shown / observed**2, _LEAST_NOISE * variances[0])

        return cls(
            Y=along * reciprocal(np.sqrt(w))[:, None] / units,
            w=w,
            origin=through + plane @ (origin - through) @ plane,
            axes=units[:, None] * plane,
            column_noise=noise,
            limits=np.full((2, len(noise)), _UNLIMITED),
            next_variance=beyond / variances[0],
        )

    def within(self, problem: Problem, limits: Limits) -> Self:
        """The cloud with these limits on its columns."""
        feature_map = problem.base.feature_map.linear
        with np.errstate(invalid="ignore"):  # a column without weight has no limits
            bounds = feature_map.factor * (limits.bounds - feature_map.centre)
        return replace(self, limits=np.where(np.isnan(bounds), _UNLIMITED, bounds))

    def points(self, Y: np.ndarray) -> np.ndarray:
        """The points of the fitted space, (K, d), that have the coordinates Y, (K, r)."""
        return np.asarray(self.origin + Y @ self.axes)

    def coordinates(self, A: np.ndarray) -> np.ndarray:
        """Those of the points A, (K, d), once they are projected on the plane: shape (K, r)."""
        return np.asarray((A - self.origin) @ self._inverse.T)

    @property
    def noise(self) -> np.ndarray:
        """The covariance of the noise in Y, of shape (r, r)."""
        return np.asarray(self._inverse * self.column_noise @ self._inverse.T)

    @property
    def _inverse(self) -> np.ndarray:
        return np.asarray(self.axes / np.square(self.axes).sum(axis=1, keepdims=True))


def _remove_group_differences(D: np.ndarray, sample: Sample, A: np.ndarray, lam: float) -> None:
    """Take from the centred rows D, (rows, d), what the fairness term keeps out of their mixtures.

    That is their regression on Z. A finite λ takes less, by how far the archetypes A spread.
    """
    design, z = sample.design, sample.z
    grouped = design.layout[:, LEVELS] > 0
    columns = design.layout[:, FIRST_ROW] + np.where(grouped, z, 0).astype(np.intp)
    entries = np.where(grouped, 1.0, z).ravel(), columns.ravel(), np.arange(len(z) + 1) * z.shape[1]
    E = csr_array(entries, (len(z), len(design.mean)))
    weighted = E.T * sample.w
    gram = design.ZS(design.ZS((weighted @ E).toarray()).T)
    gram += np.square(A - A.mean(axis=0)).sum() / (len(A) - 1) / lam * np.eye(len(gram))
    D -= E @ design.shifts(np.linalg.pinv(gram, 1e-10, hermitian=True) @ design.ZS(weighted @ D))


def _check_dimensions(K: int, dimensions: int) -> None:
    if dimensions < K - 1:
        raise InputError(
            f"With `enclose`, {K} archetypes need rows that vary in {K - 1} directions, and these "
            f"vary in {dimensions}. Use at most {dimensions + 1}."
        )
