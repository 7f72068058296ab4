"""What the columns hold: their weighted moments, and values that probably mean "no data".

Means and variances are combined across blocks without cancellation.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairaa_dask.numerics.compiled import Block, Vector, kernel
from fairaa_dask.numerics.design import Design, reciprocal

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


@dataclass(frozen=True, eq=False)
class Moments:
    """The weighted moments of each column's finite values. Every field has shape (d,)."""

    weight: np.ndarray
    mean: np.ndarray
    squares: np.ndarray
    absent: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, w: np.ndarray) -> "Moments":
        """The moments of X, of shape (rows, d), under the weights `w`, of shape (rows,)."""
        return cls(*_column_moments(X, w))

    def __add__(self, other: "Moments") -> "Moments":
        weight = self.weight + other.weight
        step, share = other.mean - self.mean, other.weight * reciprocal(weight)
        squares = self.squares + other.squares + step * step * share * self.weight
        return Moments(weight, self.mean + step * share, squares, self.absent + other.absent)

    @property
    def constant(self) -> np.ndarray:
        """The columns whose spread is no more than the rounding of their mean."""
        return self.squares <= self.weight * (4e-16 * self.mean) ** 2

    def without_rounding(self, precision: np.ndarray) -> "Moments":
        """The moments in which a column is constant if it varies by `precision`, (d,), or less.

        The precision is a share of the column's mean.
        """
        rounded = np.sqrt(self.variance) <= precision * np.abs(self.mean)
        return replace(self, squares=np.where(rounded & (precision > 0), 0.0, self.squares))

    @property
    def variance(self) -> np.ndarray:
        return np.where(self.constant, 0.0, self.squares * reciprocal(self.weight))


@dataclass(frozen=True, eq=False)
class AttributeMoments:
    """Each group's weight, and each continuous attribute's mean and variance."""

    levels: tuple[int, ...]
    weight: float
    groups: tuple[np.ndarray, ...]
    values: Moments

    @classmethod
    def of(cls, levels: tuple[int, ...], z: np.ndarray, w: np.ndarray) -> "AttributeMoments":
        """The moments of `z`, of shape (rows, attributes), under the weights `w`."""
        groups = tuple(
            np.bincount(z[:, u].astype(np.intp), w, count) if count else np.zeros(0)
            for u, count in enumerate(levels)
        )
        continuous = [u for u, count in enumerate(levels) if not count]
        values = Moments.of(np.ascontiguousarray(z[:, continuous]), w)
        return cls(levels, float(w.sum()), groups, values)

    def __add__(self, other: "AttributeMoments") -> "AttributeMoments":
        groups = tuple(a + b for a, b in zip(self.groups, other.groups, strict=True))
        weight = self.weight + other.weight
        return AttributeMoments(self.levels, weight, groups, self.values + other.values)

    def design(self, *, balanced: bool) -> Design:
        """Z with the paper's scale or, if `balanced`, with each group counted by its share.

        Two groups get two rows here and one in the paper. The rows mirror each other, so the
        paper's scale is 1/√2 for each.
        """
        if not self.levels:
            return Design.without_attributes(self.weight)
        continuous = iter(zip(self.values.mean, self.values.variance, strict=True))
        parts: list[Sequence[np.ndarray]] = []
        for count, weights in zip(self.levels, self.groups, strict=True):
            if count:
                mean = weights / self.weight
                variance, unit = mean * (1 - mean), np.sqrt(mean)
                paper = (mean > 0) * (np.sqrt(0.5) if np.count_nonzero(mean) == 2 else 1.0)
            else:
                mean, variance = np.array(next(continuous))[:, None]
                unit, paper = np.sqrt(variance), np.ones(1)
            parts.append((mean, variance, reciprocal(unit) if balanced else paper))
        stand_in = () if any(self.levels) else (1,)
        parts += [(np.ones(1), np.zeros(1), np.zeros(1))] * len(stand_in)
        mean, variance, scale = (np.concatenate(column) for column in zip(*parts, strict=True))
        return Design(self.levels + stand_in, self.weight, mean, variance, scale)


@kernel(eager=True)
def squared_lengths(X: Block, centre: Vector, factor: Vector) -> np.ndarray:
    """‖(x − centre) ∘ factor‖² for each row of X, (rows, d). A missing value adds nothing."""
    result = np.empty(len(X))
    for i in range(len(X)):
        length = 0.0
        for j in range(X.shape[1]):
            value = (X[i, j] - centre[j]) * factor[j]
            length += value * value if value == value else 0.0
        result[i] = length
    return result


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
    # In a sparse column the few other values may lie close together by chance, so 0 counts too.
    sparse = (2 * np.count_nonzero(some, axis=0) < len(some)) & (low < high)
    low, high = np.where(sparse, [np.minimum(low, 0), np.maximum(high, 0)], [low, high])
    reach = np.where(low < high, _WILD_RANGES * (high - low), np.nan)

    codes, varying = _CODES.astype(lowest.dtype), lowest < highest
    overall = lowest.min(where=varying, initial=np.inf), highest.max(where=varying, initial=-np.inf)
    found: dict[float, set[int]] = {}
    for extremes, wild in ((lowest, lowest < low - reach), (highest, highest > high + reach)):
        for j in np.flatnonzero(wild | np.isin(extremes, codes)).tolist():
            # A grid point that never has data is told apart by the other grid points.
            others = _range_without(blocks, j, extremes[j]) if varying[j] else overall
            if wild[j] or stands_apart(float(extremes[j]), *map(float, others)):
                found.setdefault(float(extremes[j]), set()).add(j)
    return {value: sorted(columns) for value, columns in sorted(found.items())}


def stands_apart(code: float, low: float, high: float) -> bool:
    """Whether a usual code is far from a column's other values, or negative among sizes."""
    margin = (high - low) / 2
    return low <= high and (code < 0 <= low or code < low - margin or code > high + 2 * margin)


@kernel(eager=True)
def _column_moments(X: Block, w: Vector) -> np.ndarray:
    """Each column's weight, mean, sum of squared deviations, and count of values left out.

    X has shape (rows, d), `w` has (rows,), and the result has (4, d).
    """
    d = X.shape[1]
    weight, mean, squares, absent = np.zeros(d), np.zeros(d), np.zeros(d), np.zeros(d)
    for i in range(len(X)):
        share = w[i]
        for j in range(d):
            value = np.float64(X[i, j])
            finite = abs(value) < np.inf
            weight[j] += share if finite else 0.0
            mean[j] += share * value if finite else 0.0
            absent[j] += 0.0 if finite else 1.0
    for j in range(d):
        mean[j] = mean[j] / weight[j] if weight[j] > 0.0 else 0.0
    drift = np.zeros(d)
    for i in range(len(X)):
        share = w[i]
        for j in range(d):
            deviation = X[i, j] - mean[j]
            deviation = deviation if abs(deviation) < np.inf else 0.0
            drift[j] += share * deviation
            squares[j] += share * deviation * deviation
    result = np.empty((4, d))
    for j in range(d):
        # What the deviations add up to is the first mean's rounding error.
        error = drift[j] / weight[j] if weight[j] > 0.0 else 0.0
        result[0, j], result[1, j] = weight[j], mean[j] + error
        result[2, j], result[3, j] = max(0.0, squares[j] - error * drift[j]), absent[j]
    return result


def _range_without(blocks: Sequence[np.ndarray], column: int, value: float) -> tuple[float, float]:
    values = np.concatenate([block[:, column] for block in blocks])
    values = values[values != value]
    return np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
