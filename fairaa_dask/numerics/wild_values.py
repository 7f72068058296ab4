"""Finding values that probably stand for "no data", although nothing declares them so."""

from collections.abc import Sequence

import numpy as np

NINES = np.array(
    [-9.0, *(sign * (10.0**n - end) for n in range(2, 10) for sign in (-1, 1) for end in (1, 0.1))]
)
"""The codes of surveys: -9, and ±99, ±99.9, ±999, ±999.9 and so on."""

_INTEGER_LIMITS = [
    sign * 2.0**bits - end
    for bits in (15, 16, 31, 32, 63)
    for sign in (-1, 1)
    for end in (0, 1, -1)
]
_CODES = np.array([*NINES, *_INTEGER_LIMITS, 1e20, -1e20, 1e30, -1e30, 9.969209968386869e36])
"""The nines, the limits of integer types, and the usual fill values of NetCDF files."""

_WILD_RANGES = 300
"""Any value is wild that lies this many ranges beyond the rest. Skewed money stays well within."""
_RANGE_ROWS = 512
"""Enough rows to know a column's range to within a small factor."""


def stands_apart(code: float, low: float, high: float) -> bool:
    """Whether a usual code is far from a column's other values, or negative among sizes."""
    margin = (high - low) / 2
    return low <= high and (code < 0 <= low or code < low - margin or code > high + 2 * margin)


def wild_values(blocks: Sequence[np.ndarray]) -> dict[float, list[int]]:
    """Each suspect value with the columns that hold it, from blocks of shape (rows, d).

    The first block must be a random sample. Only a column's two extremes are looked at.
    """
    blocks = [block for block in blocks if len(block)]
    lowest = np.fmin.reduce([np.fmin.reduce(block) for block in blocks])
    highest = np.fmax.reduce([np.fmax.reduce(block) for block in blocks])
    some = blocks[0][:: max(1, len(blocks[0]) // _RANGE_ROWS)]
    inner = (some > lowest) & (some < highest)
    low = some.min(axis=0, where=inner, initial=np.inf).astype(np.float64)
    high = some.max(axis=0, where=inner, initial=-np.inf).astype(np.float64)
    reach = np.where(low < high, _WILD_RANGES * (high - low), np.nan)

    codes, varying = _CODES.astype(lowest.dtype), lowest < highest
    overall = lowest.min(where=varying, initial=np.inf), highest.max(where=varying, initial=-np.inf)
    found: dict[float, set[int]] = {}
    for extremes, wild in ((lowest, lowest < low - reach), (highest, highest > high + reach)):
        for j in np.flatnonzero(wild | np.isin(extremes, codes)).tolist():
            # A cell of a grid that never has data is told apart by the other cells.
            others = _range_without(blocks, j, extremes[j]) if varying[j] else overall
            if wild[j] or stands_apart(float(extremes[j]), *map(float, others)):
                found.setdefault(float(extremes[j]), set()).add(j)
    return {value: sorted(columns) for value, columns in sorted(found.items())}


def _range_without(blocks: Sequence[np.ndarray], column: int, value: float) -> tuple[float, float]:
    values = np.concatenate([block[:, column] for block in blocks])
    values = values[values != value]
    return np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
