"""Rows of the data in memory, with their random draws and their checksum.

Both are keyed by the row's number in the source, so that chunking cannot change them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

from fairaa_dask.numerics.compiled import Block, IntegerMatrix, Integers, WordMatrix, Words, kernel

LONG_ROW = 2**15
"""From this many columns on, a few rows take megabytes, and memory counts for more than speed."""
_STEP = np.uint64(0x9E3779B97F4A7C15)
"""SplitMix64's increment, 2⁶⁴ divided by the golden ratio."""


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows of the data: a slab during a pass, or the sample and the pool on the driver."""

    ids: np.ndarray
    """Each row's number in the source."""
    X: np.ndarray
    """The features in their own units, float32 or float64, of shape (rows, d).

    They are a CSR array in the slabs of a scan that takes sparse ones, and in the rows it keeps.
    """
    z: np.ndarray
    """One float64 column per attribute: a group's code, or a value."""
    w: np.ndarray
    """The weights, of shape (rows,)."""
    keys: np.ndarray | None = None
    """An integer for each row's identity, if a model draws random numbers and the rows have one."""
    trimmed: np.ndarray | None = None
    """The weight that each row lost as an outlier, if a model trims."""

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: np.ndarray | slice) -> "Rows":
        return Rows(**{name: each[index] for name, each in vars(self).items() if each is not None})

    @property
    def untrimmed_weights(self) -> np.ndarray:
        """The weights as the user gave them, of shape (rows,), those of outliers too."""
        return self.w if self.trimmed is None else self.w + self.trimmed

    @property
    def sparse(self) -> bool:
        """Whether X is a CSR array."""
        return bool(issparse(self.X))

    def dense(self) -> "Rows":
        """The same rows, with X as a NumPy array."""
        return replace(self, X=as_dense(self.X)) if self.sparse else self

    def as_sparse(self) -> "Rows":
        """The same rows, with X as a CSR array."""
        if self.sparse:
            return self
        # SciPy's own conversion takes several times as long.
        places, (n, d) = np.flatnonzero(self.X != 0), self.X.shape
        starts = np.searchsorted(places, np.arange(n + 1) * d)
        parts = self.X.take(places), (places % d).astype(np.int32), starts.astype(np.int32)
        return replace(self, X=csr_array(parts, (n, d)))

    def dense_slabs(self, size: int) -> Iterator["Rows"]:
        """Yield sparse rows as dense ones, `size` at a time, and dense rows as they are."""
        if not self.sparse:
            yield self
            return
        for start in range(0, len(self), size):
            yield self[start : start + size].dense()

    def none(self) -> "Rows":
        """No rows, of the same width. Unlike an empty slice, it keeps nothing alive."""
        return self[np.zeros(0, np.int64)]

    @staticmethod
    def join(parts: Sequence["Rows"]) -> "Rows":
        """The rows of all parts in turn. They are sparse if those of any part are."""
        if len(parts) == 1:
            return parts[0]
        columns = {name: [getattr(part, name) for part in parts] for name in vars(parts[0])}
        whole = (name for name, column in columns.items() if all(x is not None for x in column))
        return Rows(**{name: _stacked(columns[name]) for name in whole})


def as_dense(X: Any) -> np.ndarray:
    """X, of shape (rows, d), as a NumPy array, whether or not it is sparse."""
    return X.toarray() if issparse(X) else X


def _stacked(blocks: Sequence[Any]) -> Any:
    if any(issparse(block) and block.shape[0] for block in blocks):
        return vstack([csr_array(block) for block in blocks], format="csr")
    return np.concatenate([as_dense(block) for block in blocks])


def checksum(rows: Rows) -> int:
    """A 64-bit sum over rows of their values, numbers, attributes and weights.

    A zero adds nothing to its row, so sparse rows have the checksum of their dense form.
    """
    z, w = rows.z.view(np.int64), rows.w.view(np.int64)
    if rows.sparse:
        words, w = np.empty((len(rows), 0), np.uint32), w + _sparse_row_sums(rows.X).view(np.int64)
    else:
        words = rows.X.view(np.uint32)
    return int(_checksum(words, _multipliers(words.shape[1]), z, w, rows.ids))


def value_hashes(X: Any) -> np.ndarray:
    """An integer, (rows,), for each row of X, which is the same for equal rows in any form.

    The values count in single precision, and X may be sparse.
    """
    if not issparse(X):
        values = np.ascontiguousarray(X, X.dtype if X.dtype == np.float32 else np.float64)
        return _value_hashes(values, _multipliers(X.shape[1]))
    with np.errstate(over="ignore"):
        return _sparse_row_sums(X.astype(np.float32)).view(np.int64)


@kernel(eager=True)
def _value_hashes(X: Block, multipliers: Words) -> np.ndarray:
    hashes = np.empty(len(X), np.int64)
    for i in range(len(X)):
        total = np.uint64(0)
        for j in range(X.shape[1]):
            bits = np.float32(X[i, j]).view(np.uint32)
            size = bits & np.uint32(0x7FFFFFFF)
            # −0 counts as 0, and every NaN as one.
            word = np.uint32(0x7FC00000) if size > 0x7F800000 else bits if size else size
            total += np.uint64(np.uint32(word)) * np.uint64(multipliers[j])
        hashes[i] = np.int64(total)
    return hashes


def _sparse_row_sums(X: Any) -> np.ndarray:
    """For each row of a CSR array, the sum of its words times their multipliers, modulo 2⁶⁴."""
    count, total = X.dtype.itemsize // 4, np.zeros(X.shape[0], np.uint64)
    words = (X.data + 0.0).view(np.uint32)  # a stored −0 is 0 in the dense form
    multipliers = _multipliers(count * X.shape[1]).astype(np.uint64)
    for i in range(count):
        part = csr_array((words[i::count].astype(np.uint64), X.indices, X.indptr), X.shape)
        total += part @ multipliers[i::count]
    return total


@kernel()
def _scramble(x: np.uint64) -> np.uint64:
    """SplitMix64's finaliser."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@kernel()
def uniform_at(seed: int, number: int) -> float:
    """A number in [0, 1) that is fixed by the seed and by one row's number."""
    key = _scramble(np.uint64(seed) + _STEP)
    return np.int64(_scramble(key + np.uint64(number) * _STEP) >> np.uint64(11)) * 2.0**-53


@kernel(eager=True)
def uniform(seed: int, ids: Integers) -> np.ndarray:
    """A number in [0, 1) for each of the row numbers `ids`, fixed by it and by the seed."""
    result = np.empty(len(ids))
    for i in range(len(ids)):
        result[i] = uniform_at(seed, ids[i])
    return result


@lru_cache(maxsize=8)
def _multipliers(count: int) -> np.ndarray:
    """A multiplier for each word of a row. It is odd, so any change alters the row's hash."""
    return (uniform(0, np.arange(count)) * 2**32).astype(np.uint32) | np.uint32(1)


@kernel(eager=True, allocates=False)
def _checksum(
    words: WordMatrix, multipliers: Words, z: IntegerMatrix, w: Integers, ids: Integers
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
