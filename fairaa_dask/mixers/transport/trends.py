"""How the rows' mean coordinates change with each continuous attribute.

Moving whole bands would leave this trend within each band, and the oldest rows would stand out.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fairaa_dask.numerics.mixing.grouping import Grouping

_OUTER_SHARE = 0.002
"""The trend is constant beyond this quantile at each end, so that no wild value decides it."""
_PRIOR_ROWS = 2.0
"""A knot's value is drawn towards 0 as if by this many rows, since it may have almost none."""


@dataclass(frozen=True, eq=False)
class Trends:
    """A sum of functions, one of each continuous attribute, which are linear between knots."""

    knots: tuple[np.ndarray, ...]
    """Each attribute's knots, which are its bands' edges and its ends. One of groups has none."""
    values: np.ndarray
    """The functions' values at all knots in turn, of shape (knots, r)."""

    @classmethod
    def fit(cls, Y: np.ndarray, z: np.ndarray, w: np.ndarray, grouping: Grouping) -> Self:
        """Fit to the coordinates Y, (rows, r), for attributes z, (rows, attributes)."""
        knots = tuple(
            _knots(values, cuts) if len(cuts) else cuts
            for values, cuts in zip(z.T, grouping.cuts, strict=True)
        )
        hats, w = _hats(knots, z), w / w.mean()
        gram = hats.T * w @ hats + _PRIOR_ROWS * np.eye(hats.shape[1])
        return cls(knots, np.linalg.solve(gram, hats.T * w @ (Y - w @ Y / w.sum())))

    def at(self, z: np.ndarray) -> np.ndarray:
        """The trend, (rows, r), for attributes z of shape (rows, attributes)."""
        return np.asarray(_hats(self.knots, z) @ self.values)


def _knots(values: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    low, high = np.quantile(values, [_OUTER_SHARE, 1 - _OUTER_SHARE])
    return np.unique(np.r_[low, cuts.clip(low, high), high])


def _hats(knots: tuple[np.ndarray, ...], z: np.ndarray) -> np.ndarray:
    """Each knot's share in each row's trend, of shape (rows, knots)."""
    columns = [
        np.interp(values, own, unit)
        for values, own in zip(z.T, knots, strict=True)
        for unit in np.eye(len(own))
    ]
    return np.reshape(columns, (len(columns), len(z))).T
