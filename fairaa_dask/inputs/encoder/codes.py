"""The numbers that stand for no data: those declared for an array, and those found in a table.

A table's declared markers are matched as its entries are read.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.encoder.scan import TableScan
from fairaa_dask.inputs.encoder.statistics import NumberStatistics, is_nines
from fairaa_dask.inputs.encoder.wording import listed
from fairaa_dask.numerics.moments import stands_apart

_OTHER_CODES = (-666, -777, -888, -999.25, -999.99, -7777, -8888, -9998, -32767, -32768, -(2**31))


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


def no_data_codes(statistics: NumberStatistics, usable: np.ndarray) -> dict[int, float]:
    """Find the negative value that means "no data" in each of the `usable`, (d,), columns.

    A value is a code if it repeats, alone and far below many other values, and is conventional or
    does so in several columns. It then counts wherever it cannot be a value, in later rows too.
    """
    lowest, highest = statistics.lowest, statistics.highest
    with np.errstate(over="ignore"):
        single = lowest.value.astype(np.float32)
    values = np.where(is_nines(lowest.value), np.round(lowest.value, 1), lowest.value)
    conventional = is_nines(lowest.value) | np.isin(single, np.array(_OTHER_CODES, "f4"))
    has_next = usable & (values < -1) & (lowest.value < lowest.next) & np.isfinite(lowest.next)
    mostly_zero = statistics.excess_zeros > 0
    found: dict[int, float] = {}
    for code in np.unique(values[has_next]).tolist():
        holds = values == code
        is_conventional = bool(conventional[holds].any())
        low = np.where(holds, lowest.next, lowest.value)
        with np.errstate(invalid="ignore", over="ignore"):
            far = low - code > (highest - low) / 2
        # Among zeros, a small negative amount is more likely a fee.
        possible = usable & np.isfinite(low) & (~mostly_zero | (is_conventional and code < -99))
        shows = possible & holds & statistics.many_valued
        if is_conventional:
            is_code = lowest.entries[shows & (far | ((low >= 0) & (code <= -99)))].sum() > 1
        else:
            is_code = (shows & far & (lowest.entries > 1)).sum() > 1
        if is_code:
            marked = np.flatnonzero(possible & (low > code) & (far | (low >= 0))).tolist()
            found |= {place: code for place in marked if holds[place] or place not in found}
    return found


def suspect_codes(scan: TableScan) -> Iterator[str]:
    """Warn of values such as 99999 that stand apart from the rest of their column."""
    statistics, found = scan.statistics, dict[float, dict[str, int]]()
    low, high = statistics.lowest, statistics.negated_highest
    for sign, end, other in ((1, low, high), (-1, high, low)):
        for j in np.flatnonzero(is_nines(sign * end.value) & np.isfinite(end.next)):
            code, rest = sign * end.value[j], sorted([sign * end.next[j], -sign * other.value[j]])
            if stands_apart(code, *rest) and scan.plan.numeric[j] not in scan.plan.as_is:
                found.setdefault(round(code, 1), {})[scan.plan.numeric[j]] = int(end.entries[j])
    for code, rows in found.items():
        yield (
            f"{code:.10g} looks like a code for a missing value, and is used as a number "
            f"({sum(rows.values()):,} in {listed(rows, 5)}). If it is one, say `na=[{code:.10g}]`."
        )
