"""How fine a tree of cells may be for the leak that is allowed.

A tree's thresholds are estimates, so on new rows two groups g and h fill its cells a little
differently. The best classifier then gains, over a balanced accuracy of ½, about

    0.2 · √(1/n_g + 1/n_h) · Σ_j √p_j

where p_j are the cells' shares. The sum Σ √p_j is called the tree's *fineness* here: it is 1 for
a single cell, and √M for M equal ones.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy
from scipy.special import log_ndtr

_MEAN, _DEVIATION = np.sqrt(2 / np.pi) / 4, np.sqrt(1 - 2 / np.pi) / 4
"""A quarter of the mean and of the standard deviation of |x|, for a standard normal x."""
_SMALL_SHARE = 0.1
"""Only a group with under this share of the largest one's rows may be left out of the bound."""
_USEFUL_FINENESS = 4.0
"""That of 16 cells. A small group that would hold the tree below it is left out."""
_BLIND_NOISE = 1.3
"""A blind tree leaks this much more than the formula says, as measured on fresh rows. Of all cuts
that look balanced, its search prefers those that only chance has made so."""
_PAIR_CLASSES = 64
"""Pairs of groups are pooled into this many classes of like noise, since there may be 500,000."""


@dataclass(frozen=True, eq=False)
class LeakBudget:
    """The fineness that groups of given sizes can afford."""

    allowed: float
    """What a classifier may gain over a balanced accuracy of ½."""
    sizes: np.ndarray
    """Each group's effective number of people, of shape (groups,)."""
    counted: np.ndarray
    """Which groups the bound covers, of shape (groups,)."""
    blind: bool = False

    @classmethod
    def of(cls, allowed: float, sizes: np.ndarray, *, blind: bool = False) -> Self:
        """The budget that leaves out as few of the small groups as it must, smallest first."""
        small = sizes < min(_SMALL_SHARE * sizes.max(), np.sort(sizes)[-2])
        cuts = [*np.unique(sizes[small & (sizes > 0)]), sizes[~small].min()]
        low, high = 0, len(cuts) - 1
        while low < high:
            middle = (low + high) // 2
            useful = cls(allowed, sizes, sizes >= cuts[middle]).fineness >= _USEFUL_FINENESS
            low, high = (low, middle) if useful else (middle + 1, high)
        return cls(allowed, sizes, (sizes >= cuts[low]) & (sizes > 0), blind)

    @cached_property
    def fineness(self) -> float:
        """The most at which the worst pair's expected leak is within the budget; 1 if none is."""
        if self.expected_leak(1.0) >= self.allowed:
            return 1.0
        most = 2 * self.allowed / (_MEAN * self._noise[0].max())
        return float(
            scipy.optimize.brentq(
                lambda x: self.expected_leak(x) - self.allowed, 1.0, most, rtol=1e-6
            )
        )

    @cached_property
    def group_fineness(self) -> np.ndarray:
        """For each group, the fineness up to which it gets thresholds of its own."""
        noise = np.sqrt(1 / np.maximum(self.sizes, 1e-300) + 1 / self.sizes.max())
        return np.where(self.counted, np.inf, self.allowed / (_MEAN * noise))

    def needed_for(self, cells: int) -> float | None:
        """A larger budget, of two digits, that allows this many cells. None if there is none."""
        budget = self.allowed
        while (budget := float(f"{budget * 1.1:.2g}")) < 0.5:
            if LeakBudget.of(budget, self.sizes, blind=self.blind).fineness >= np.sqrt(cells):
                return budget
        return None

    def expected_leak(self, fineness: float) -> float:
        """The expected advantage of the best classifier on the worst pair of counted groups.

        Each pair's is taken as normal. Pairs that share a group are taken as independent, which
        errs on the safe side.
        """
        noise, pairs = self._noise
        mean, deviation = _MEAN * noise * fineness, _DEVIATION * noise
        low, high = (mean - 6 * deviation).max(), (mean + 8 * deviation).max()
        levels = np.linspace(low, high, 400)
        below = np.exp(log_ndtr((levels[:, None] - mean) / deviation) @ pairs)
        return float(high - np.trapezoid(below, levels))

    @cached_property
    def _noise(self) -> tuple[np.ndarray, np.ndarray]:
        """√(1/n_g + 1/n_h) for each class of pairs of counted groups, and how many it holds."""
        inverse = 1 / self.sizes[self.counted]
        first, second = np.triu_indices(len(inverse), 1)
        noise = np.sqrt(inverse[first] + inverse[second]) * (_BLIND_NOISE if self.blind else 1.0)
        classes = np.ceil(noise / noise.max() * _PAIR_CLASSES).astype(int)
        pairs = np.bincount(classes)
        return np.bincount(classes, noise)[pairs > 0] / pairs[pairs > 0], pairs[pairs > 0]
