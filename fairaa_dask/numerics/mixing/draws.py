"""Each row's own random numbers, which no chunking, scheduler or order of tasks can change."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from fairaa_dask.numerics.compiled import Integers, kernel
from fairaa_dask.numerics.rows import Rows, uniform, uniform_at, value_hashes

NO_KEY = np.iinfo(np.int64).min
"""In `Rows.keys`, the mark of a row whose ID is empty."""
_TIE_STREAM = 0x7135
_NOISE_LEVELS = 2**12
_NORMAL = ndtri((np.arange(_NOISE_LEVELS + 1) + 0.5) / (_NOISE_LEVELS + 1))
"""The quantiles of a standard normal, between which noise is interpolated."""


@dataclass(frozen=True)
class RowDraws:
    """Gives a row random numbers by its identity, or else by its values or by its position."""

    secret: int = field(repr=False)
    """A digest of the seed and the training data. Whoever knows it can take the noise off S."""
    index: tuple[str, ...] = ()
    """The names of the index that identified the training rows, if they had no declared ID."""
    by_values: bool = False
    """Whether the values tell rows apart, so that equal rows may share their random numbers."""
    batch: int = field(default=0, repr=False)
    """Added to a row's position. It is a digest of the first rows of the row's batch."""
    verbatim_keys: bool = False
    """Whether a row's key is made of all its identities as they are written, IDs or not."""
    placeholders: tuple[int, ...] = ()
    """The keys of IDs that stand for no one in particular, such as 0 or "guest"."""

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> Self:
        """The draws whose fields were stored as JSON."""
        fields: dict[str, Any] = {k: tuple(v) if type(v) is list else v for k, v in stored.items()}
        return cls(**fields)

    def identifies(self, keys: np.ndarray) -> np.ndarray:
        """Which of `keys`, of shape (rows,), are those of a real ID."""
        return ~np.isin(keys, (NO_KEY, *self.placeholders))

    def keys(self, rows: Rows) -> np.ndarray:
        """The integer, (rows,), that stands for each row. Rows that share one are one person."""
        if rows.keys is not None and self.identifies(rows.keys).all():
            return rows.keys
        others = value_hashes(rows.X) if self.by_values else rows.ids + self.batch
        if rows.keys is None:
            return others
        return np.where(self.identifies(rows.keys), rows.keys, others)

    def uniform(self, rows: Rows) -> np.ndarray:
        """One number in [0, 1) for each row, of shape (rows,)."""
        return uniform(self.secret ^ _TIE_STREAM, self.keys(rows))

    def normal(self, rows: Rows, count: int) -> np.ndarray:
        """Independent standard normal numbers, of shape (rows, count)."""
        return _normal(self.secret, self.keys(rows), count)


@kernel(eager=True)
def _normal(secret: int, keys: Integers, count: int) -> np.ndarray:
    noise = np.empty((len(keys), count))
    for i in range(len(keys)):
        own = np.int64(uniform_at(secret, keys[i]) * 2.0**53)
        for j in range(count):
            place = uniform_at(own, j) * _NOISE_LEVELS
            low = np.int64(place)
            noise[i, j] = _NORMAL[low] + (place - low) * (_NORMAL[low + 1] - _NORMAL[low])
    return noise
