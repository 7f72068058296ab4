"""Long dense rows in the fitted space, without a second copy of them in double precision."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fairaa_dask.numerics.moments import squared_lengths
from fairaa_dask.numerics.s_update import centre_rows

_STRIP_VALUES = 2**16
"""Columns are centred in strips of about so many values, which stay in cache."""
_LEAST_COLUMNS = 128
"""Narrower strips would be slow to gather from the rows."""


@dataclass(frozen=True, eq=False)
class CentredDense:
    """Stands for (`values` − `centre`) ∘ `factor`, of shape (rows, d), on either side of `@`.

    A missing value, or a column whose centre is NaN, counts as 0.
    """

    values: np.ndarray
    centre: np.ndarray
    factor: np.ndarray
    __array_ufunc__ = None  # so that NumPy leaves `array @ self` to this class

    def __len__(self) -> int:
        return len(self.values)

    def __matmul__(self, W: np.ndarray) -> np.ndarray:
        product = np.zeros((len(self), W.shape[1]))
        for columns, strip in self._strips(slice(None)):
            product += strip @ W[columns]
        return product

    def __rmatmul__(self, C: np.ndarray) -> np.ndarray:
        used = slice(None) if C.any(axis=0).all() else np.flatnonzero(C.any(axis=0))
        product, C = np.empty((len(C), len(self.centre))), C[:, used]
        for columns, strip in self._strips(used):
            np.matmul(C, strip, out=product[:, columns])
        return product

    def squared_lengths(self) -> np.ndarray:
        """Each row's squared length, of shape (rows,)."""
        return squared_lengths(self.values, self.centre, self.factor)

    def _strips(self, rows: slice | np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield ranges of columns, each with the centred and scaled values of `rows` there."""
        step = max(_LEAST_COLUMNS, _STRIP_VALUES // max(1, len(self)))
        for start in range(0, len(self.centre), step):
            columns = slice(start, start + step)
            values = np.ascontiguousarray(self.values[rows, columns])
            centre_rows(values, self.centre[columns], strip := np.empty(values.shape))
            strip *= self.factor[columns]
            yield columns, strip
