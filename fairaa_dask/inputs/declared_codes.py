"""The numbers in an array that stand for a missing value, because `na` says so.

A table's markers are not handled here, since they are matched as its entries are read.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse

from fairaa_dask.errors import InputError


@dataclass(frozen=True)
class DeclaredCodes:
    """Holds each code with the one column of X that it holds for, or with None for all columns."""

    codes: tuple[tuple[float, int | None], ...] = ()

    def adding(self, na: Sequence[Any], names: Sequence[str] | None, d: int) -> "DeclaredCodes":
        """Add numbers, or texts such as "-1" and "age=99". X has d columns, maybe with `names`."""
        added = [_code(str(marker), names, d) for marker in na]
        return DeclaredCodes(tuple(dict.fromkeys([*self.codes, *added])))

    def as_gaps(self, slabs: Iterable[Any], dtype: np.dtype, dense_rows: int) -> Iterator[Any]:
        """Yield the slabs, each of shape (rows, d), with NaN for each code.

        A sparse slab that holds one is made dense, `dense_rows` at a time.
        """
        for X in slabs:
            if not issparse(X):
                yield self._masked(X, dtype) if self.codes else X
            elif any(code == 0 or (X.data == code).any() for code, _ in self.codes):
                for start in range(0, X.shape[0], dense_rows):
                    yield self._masked(X[start : start + dense_rows].toarray(), dtype)
            else:
                yield X

    def _masked(self, X: np.ndarray, dtype: np.dtype) -> np.ndarray:
        found = np.zeros(X.shape, bool)
        for code, column in self.codes:
            columns = slice(None) if column is None else column
            found[:, columns] |= X[:, columns] == code  # in X's own precision
        return np.where(found, dtype.type(np.nan), X)


def _code(marker: str, names: Sequence[str] | None, d: int) -> tuple[float, int | None]:
    """Split a marker into its number and its column, which has a name or else a position."""
    column, _, value = marker.rpartition("=")
    try:
        code = float(value)
    except ValueError:
        raise InputError(f"An array holds only numbers, so `na` cannot be {marker!r}.") from None
    if not column:
        return code, None
    if names and column in names:
        return code, names.index(column)
    if column.isdecimal() and int(column) < d:
        return code, int(column)
    raise InputError(f"`na` names the column {column!r}, which is not among the features.")
