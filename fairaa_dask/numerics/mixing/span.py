"""Coordinates in the archetypes' affine span, which hold all that a row's mixture depends on."""

import numpy as np

from fairaa_dask.numerics.design import Design
from fairaa_dask.numerics.s_update import RowProblem, solve_rows
from fairaa_dask.numerics.simd import pad

_FLAT = 1e-12
"""An axis of the archetypes' span with less than this share of the most variance is rounding."""
_RIDGE = 0.01
"""As a share of a fair model's ridge. A mixture without multipliers has no dual to smooth."""


def span_basis(A: np.ndarray) -> np.ndarray:
    """The matrix, (r, K), that turns a point's products with A, (K, d), into its coordinates.

    They are on orthonormal axes of the archetypes' affine span, the longest axis last.
    """
    centred = A - A.mean(axis=0)
    variances, axes = np.linalg.eigh(centred @ centred.T)
    kept = variances > _FLAT * variances[-1]
    return np.ascontiguousarray((axes[:, kept] / np.sqrt(variances[kept])).T)


def in_span(A: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The coordinates, (K, r), of the archetypes A, (K, d), themselves in their `span_basis`."""
    return np.asarray(A @ A.T @ basis.T)


class NearestMixtures:
    """Finds the mixtures of archetypes A, (K, d), that lie nearest to some points."""

    def __init__(self, A: np.ndarray, ridge: float) -> None:
        self._K, self._problem = len(A), RowProblem.of(A, _RIDGE * ridge)

    def __call__(self, products: np.ndarray) -> np.ndarray:
        """The mixtures, (points, K), of points that have these products with the archetypes."""
        count, none = len(products), np.zeros((0, self._problem.G.shape[1]))
        S, layout = np.zeros((count, none.shape[1])), Design.without_attributes().layout
        rows = pad(products), np.zeros((count, 0)), np.ones(count)
        solve_rows(*self._problem, layout, none, *rows, False, S, none.copy(), none[:, None].copy())
        return S[:, : self._K]
