"""Hashes of rows, keyed by the global row number, so that chunking cannot change them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fairaa_dask.numerics import compiled as c
from fairaa_dask.numerics.compiled import kernel

# MERGED: Rows of the data in memory: a slab during a pass, or the sample and the pool on the driver.


@dataclass(frozen=True, eq=False)
class Rows:
    ids: np.ndarray
    """Each row's number in the source."""
    X: np.ndarray
    """The features in their own units, float32 or float64."""
    z: np.ndarray
    """One float64 column per attribute: a group's code, or a value."""
    w: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: np.ndarray | slice) -> "Rows":
        return Rows(self.ids[index], self.X[index], self.z[index], self.w[index])

    def none(self) -> "Rows":
        """No rows, of the same width. Unlike an empty slice, it keeps nothing alive."""
        return self[np.zeros(0, np.int64)]

    @staticmethod
    def join(parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        columns = zip(*((part.ids, part.X, part.z, part.w) for part in parts), strict=True)
        return Rows(*(np.concatenate(column) for column in columns))


_STEP = np.uint64(0x9E3779B97F4A7C15)


@kernel()
def _scramble(x: np.uint64) -> np.uint64:
    """SplitMix64's finaliser."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@kernel((c.INTEGER, c.INTEGERS))
def uniform(seed: int, ids: np.ndarray) -> np.ndarray:
    """A number in [0, 1) for each row."""
    key, result = _scramble(np.uint64(seed) + _STEP), np.empty(len(ids))
    for i in range(len(ids)):
        result[i] = np.int64(_scramble(key + np.uint64(ids[i]) * _STEP) >> np.uint64(11)) * 2.0**-53
    return result


@lru_cache(maxsize=8)
def _multipliers(count: int) -> np.ndarray:
    """Odd, so that a change to any one word changes its row's hash."""
    return (uniform(0, np.arange(count)) * 2**32).astype(np.uint32) | np.uint32(1)


@kernel((c.WORD_MATRIX, c.WORDS, c.INTEGER_MATRIX, c.INTEGERS, c.INTEGERS))
def _checksum(
    words: np.ndarray, multipliers: np.ndarray, z: np.ndarray, w: np.ndarray, ids: np.ndarray
) -> np.uint64:
    result = np.uint64(0)
    for i in range(len(words)):
        row = np.uint64(ids[i]) * _STEP + np.uint64(w[i])
        for j in range(words.shape[1]):
            row += np.uint64(words[i, j]) * np.uint64(multipliers[j])
        for u in range(z.shape[1]):
            row = _scramble(row) + np.uint64(z[i, u])
        result += _scramble(row)
    return result


def checksum(rows: Rows) -> int:
    """A 64-bit sum over rows of their values, numbers, attributes and weights."""
    words = rows.X.view(np.uint32)
    bits = rows.z.view(np.int64), rows.w.view(np.int64)
    return int(_checksum(words, _multipliers(words.shape[1]), *bits, rows.ids))
