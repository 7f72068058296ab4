"""The values that an end member can have, as far as the rows show them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fairaa_dask.solvers.sample import BaseSample

_PILE_ROWS, _PILE_SHARE = 10, 0.05
"""A column's extreme is a limit if so many rows, and this share of them, have just that value."""
_CLOSED = 1e-3
"""Rows have one total, as percentages do, if the totals have under this share of X's variance."""


@dataclass(frozen=True, eq=False)
class Limits:
    """What is possible in the data's own units."""

    bounds: np.ndarray
    """The least and the greatest value of each column, of shape (2, d)."""
    total: float | None
    """What every row adds up to, if the rows are compositions."""

    @classmethod
    def of(cls, base: BaseSample) -> Self:
        """The limits that the sample's rows keep to.

        A column that is never negative has the limit 0. One whose rows pile up at an extreme, as
        genotypes do at 2, has that limit.
        """
        X = base.rows.X
        extremes = np.array([np.fmin.reduce(X), np.fmax.reduce(X)], np.float64)
        piles = np.array([(each == X).sum(axis=0) for each in extremes])
        others = np.where(extremes[0] >= 0, 0.0, -np.inf), np.full(X.shape[1], np.inf)
        bounds = np.where(piles >= max(_PILE_ROWS, _PILE_SHARE * len(X)), extremes, others)
        whole = X[~np.isnan(X).any(axis=1)]
        if len(whole) < 2 or bounds.min() < 0:
            return cls(bounds, None)
        totals, variance = whole.sum(axis=1, dtype=np.float64), whole.var(axis=0).sum()
        return cls(bounds, float(totals.mean()) if totals.var() < _CLOSED * variance else None)

    def nearest(self, archetypes: np.ndarray) -> np.ndarray:
        """The archetypes, (K, d), cut off at the bounds, and then scaled to any total."""
        archetypes = archetypes.clip(*self.bounds)
        if self.total is None:
            return archetypes
        # Only what lies above the lower bounds is scaled, so that those still hold.
        least = self.bounds[0]
        above = archetypes - least
        room = np.maximum(above.sum(axis=1, keepdims=True), np.finfo(float).tiny)
        return np.asarray(least + above / room * (self.total - least.sum()))
