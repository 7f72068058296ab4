"""Centred sparse rows and their moments, in time that follows the non-zeros.

X − centre is dense, so it is never formed: a product with it is the product with X, less a term of
rank one. That subtraction would cancel the digits of a column far from the origin. But such a
column has no zeros, so columns without any are centred in the stored values instead.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from fairaa_dask.numerics.design import reciprocal
from fairaa_dask.numerics.moments import Moments


@dataclass(frozen=True, eq=False)
class CentredSparse:
    """Stands for (`values` − `offset`) ∘ `factor`, of shape (rows, d), on either side of `@`."""

    values: csr_array
    offset: np.ndarray
    factor: np.ndarray
    __array_ufunc__ = None  # so that NumPy leaves `array @ self` to this class

    @classmethod
    def of(cls, X: Any, centre: np.ndarray, factor: np.ndarray | None = None) -> "CentredSparse":
        """Centre a CSR array. A missing value, or a column whose centre is NaN, becomes 0."""
        known, data = ~np.isnan(centre), X.data.astype(np.float64)
        centre = np.where(known, centre, 0.0)
        if (missing := np.isnan(data)).any():
            data[missing] = centre[X.indices[missing]]
        full = np.bincount(X.indices, minlength=len(centre)) == X.shape[0]
        if full.any():
            data -= (centre * full).take(X.indices)
        return cls(
            _with_values(X, data), centre * ~full, known * (1.0 if factor is None else factor)
        )

    def __len__(self) -> int:
        return int(self.values.shape[0])

    def __matmul__(self, W: np.ndarray) -> np.ndarray:
        W = self.factor[:, None] * W
        return np.asarray(self.values @ W - self.offset @ W)

    def __rmatmul__(self, C: np.ndarray) -> np.ndarray:
        return np.asarray((C @ self.values - np.outer(C.sum(axis=1), self.offset)) * self.factor)

    def squared_lengths(self) -> np.ndarray:
        """Each row's squared length, of shape (rows,)."""
        weights, X = self.factor**2, self.values
        pulled = weights * self.offset
        lengths = _with_values(X, X.data**2) @ weights - 2 * (X @ pulled) + self.offset @ pulled
        return np.asarray(np.maximum(lengths, 0.0))


def moments_of(X: Any, w: np.ndarray) -> Moments:
    """The moments of X, (rows, d), which may be sparse, under the weights `w`, (rows,)."""
    return sparse_moments(X, w) if issparse(X) else Moments.of(X, w)


def sparse_moments(X: Any, w: np.ndarray) -> Moments:
    """The moments of a CSR array of finite values, (rows, d), under the weights `w`, (rows,)."""
    if not (counted := w > 0).all():
        X, w = X[counted], w[counted]
    d, weight = X.shape[1], np.full(X.shape[1], w.sum())
    data = X.data.astype(np.float64)
    mean = w @ _with_values(X, data) * reciprocal(weight)
    data -= mean.take(X.indices)
    # The weight of each column's zeros, which must be exactly 0 where it has none.
    full = np.bincount(X.indices, minlength=d) == len(w)
    zeros = np.maximum(weight - w @ _with_values(X, np.ones(len(data))), 0.0) * ~full
    drift = w @ _with_values(X, data) - zeros * mean
    squares = w @ _with_values(X, data * data) + zeros * mean**2
    error = drift * reciprocal(weight)  # of the first mean's rounding
    return Moments(weight, mean + error, np.maximum(squares - error * drift, 0.0), np.zeros(d))


def _with_values(X: Any, data: np.ndarray) -> csr_array:
    return csr_array((data, X.indices, X.indptr), X.shape)
