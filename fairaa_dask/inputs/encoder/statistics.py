"""Running figures on a table's numeric features, from which its defaults are decided."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairaa_dask.numerics.moments import NINES

FEW_VALUES = 12
"""A column with more different values is more likely a quantity than a list of codes."""
_SAMPLED_ROWS = 512
"""The rows of a batch whose values are looked at one by one. More would slow a conversion."""


@dataclass(frozen=True)
class Lowest:
    """Each column's lowest value, the entries that hold it, and the next value. Each is (d,).

    The last two are exact only where the lowest value could be a code, which spares most columns
    two passes. Elsewhere the next value repeats the lowest.
    """

    value: np.ndarray
    entries: np.ndarray
    next: np.ndarray

    @classmethod
    def none(cls, width: int) -> "Lowest":
        return cls(np.full(width, np.inf), np.zeros(width), np.full(width, np.inf))

    @classmethod
    def of(cls, rows: np.ndarray, *, negated: bool = False) -> "Lowest":
        """Of `rows`, (rows, d), or of their negatives. NaN is left out."""
        sign, extreme = (-1, np.fmax) if negated else (1, np.fmin)
        value = extreme.reduce(rows, initial=sign * np.inf).astype(np.float64)
        entries, following = np.ones(len(value)), value.copy()
        is_round = (value < -1) & (value == np.round(value)) & (not negated)
        for place in np.flatnonzero(is_round | is_nines(value)):
            column = rows[:, place]
            others = column[column != value[place]]
            entries[place] = len(column) - len(others)
            following[place] = extreme.reduce(others, initial=sign * np.inf)
        return cls(sign * value, entries, sign * following)

    def __add__(self, other: "Lowest") -> "Lowest":
        value, both = np.minimum(self.value, other.value), (self, other)
        entries = np.add(*(x.entries * (x.value == value) for x in both))
        following = np.minimum(*(np.where(x.value == value, x.next, x.value) for x in both))
        return Lowest(value, entries, following)


def is_nines(values: np.ndarray) -> np.ndarray:
    """Tell for each value whether it is a code such as -999 or 99.9, in either precision."""
    return np.isin(values, NINES) | np.isin(values, NINES.astype(np.float32))


class NumberStatistics:
    """Figures on the d numeric features, each of shape (d,). NaN is left out."""

    def __init__(self, width: int) -> None:
        self.sums, self.weight = np.zeros(width), np.zeros(width)
        self.lowest, self.negated_highest = Lowest.none(width), Lowest.none(width)
        self.fractions = np.zeros(width)
        """The sampled values that are not whole."""
        self.excess_zeros = np.zeros(width)
        """The sampled zeros, less the other sampled values."""
        self.values: list[set[float]] = [set() for _ in range(width)]
        """The different values, or enough of them to show that they are many."""

    def add(self, rows: np.ndarray, weights: np.ndarray, has_gaps: bool) -> None:
        """Take in `rows`, of shape (rows, d), with `weights` of shape (rows,)."""
        # Plain sums, since checkpoints hold checksums of the filled values, to the last bit.
        # einsum, as BLAS would wake threads that spin on the cores that parse the file.
        self.sums += np.einsum("i,ij", weights, np.nan_to_num(rows) if has_gaps else rows)
        self.weight += np.einsum("i,ij", weights, ~np.isnan(rows)) if has_gaps else weights.sum()
        self.lowest += Lowest.of(rows)
        self.negated_highest += Lowest.of(rows, negated=True)
        sample = rows[:: max(1, len(rows) // _SAMPLED_ROWS)]
        present = ~np.isnan(sample)
        self.fractions += ((sample != np.round(sample)) & present).sum(axis=0)
        self.excess_zeros += 2 * (sample == 0).sum(axis=0) - present.sum(axis=0)
        # The sample may miss the rare values of a wide range, as in a column of mostly zeros.
        wide = self.highest - self.lowest.value >= FEW_VALUES
        for some, wanted in ((sample, True), (rows, wide)):
            for j in np.flatnonzero(wanted & ~self.many_valued):
                found = pd.unique(some[:, j])
                self.values[j] |= set(found[~np.isnan(found)][: FEW_VALUES + 1].tolist())

    @property
    def means(self) -> np.ndarray:
        """Each column's weighted mean, or NaN if it has no values."""
        return self.sums / np.where(self.weight > 0, self.weight, np.nan)

    @property
    def highest(self) -> np.ndarray:
        return -self.negated_highest.value

    @property
    def many_valued(self) -> np.ndarray:
        return np.array([len(each) > FEW_VALUES for each in self.values], bool)
