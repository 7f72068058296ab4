"""`RowArray`, an array that is read by ranges of rows, and its forms in memory and in Dask."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse

_MEMORY_CHUNK = 2**18
"""The chunk length for an array in memory that Dask must read. Longer means fewer tasks."""
_SLAB_ENTRIES = 2**19
"""The stored values of a sparse slab: many beside the work on its d columns, and a few MB."""


def aligned_ranges(start: int, stop: int, step: int) -> Iterator[tuple[int, int]]:
    """Yield the ranges from `start` to `stop`, cut at the multiples of `step`."""
    return itertools.pairwise([start, *range(start - start % step + step, stop, step), stop])


def edges_by_entries(starts: np.ndarray, entries: int, rows: int) -> list[int]:
    """Cut a sparse matrix into ranges of at most `rows` rows and `entries` values, or of one row.

    `starts` is its indptr, of shape (n + 1,). Return the first row of each range, and then n.
    """
    edges = [0]
    while (first := edges[-1]) < len(starts) - 1:
        fitting = np.searchsorted(starts, min(int(starts[first]) + entries, starts[-1]), "right")
        edges.append(max(first + 1, min(int(fitting) - 1, first + rows)))
    return edges


Bounds = tuple[int, int]
"""The first of some rows, and the one after their last."""


class Piece(ABC):
    """Stands for a range of an array's rows, as a task receives it."""

    @abstractmethod
    def slabs(self, rows: int) -> Iterator[np.ndarray]:
        """Yield the range, at most `rows` at a time. A slab may be overwritten by the next.

        The slabs of a `SparsePiece` are CSR arrays.
        """

    def fetching(self, fetcher: Executor) -> "Piece":
        """Return the same rows. If they lie far away, `fetcher` begins to bring them."""
        return self

    def whole(self) -> np.ndarray:
        """Return a copy of the whole range, of shape (rows, ...)."""
        parts = [slab.copy() for slab in self.slabs(2**62)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


@dataclass(frozen=True, eq=False)
class LoadedPiece(Piece):
    """Holds rows that are in memory. Sparse ones are made dense a slab at a time."""

    values: Any

    def slabs(self, rows: int) -> Iterator[np.ndarray]:
        values = self.values.tocsr() if scipy.sparse.issparse(self.values) else self.values
        for start in range(0, values.shape[0], rows):
            yield _dense(values[start : min(start + rows, values.shape[0])])


@dataclass(frozen=True, eq=False)
class SparsePiece(Piece):
    """Holds a range of a CSR matrix's rows, as views of its arrays. Its slabs stay sparse."""

    data: np.ndarray
    indices: np.ndarray
    starts: np.ndarray
    """Where each row begins in `data` and `indices`, and then their length."""
    width: int

    @classmethod
    def of(cls, matrix: Any, start: int, stop: int) -> "SparsePiece":
        """Rows `start` to `stop` of a CSR matrix, without a copy of their values."""
        starts = matrix.indptr[start : stop + 1]
        entries = slice(starts[0], starts[-1])
        return cls(
            matrix.data[entries], matrix.indices[entries], starts - starts[0], matrix.shape[1]
        )

    def slabs(self, rows: int) -> Iterator[Any]:
        for start, stop in itertools.pairwise(edges_by_entries(self.starts, _SLAB_ENTRIES, rows)):
            yield self._rows(start, stop)

    def whole(self) -> np.ndarray:
        return _dense(self._rows(0, len(self.starts) - 1))

    def _rows(self, start: int, stop: int) -> Any:
        starts = self.starts[start : stop + 1]
        entries = slice(starts[0], starts[-1])
        parts = self.data[entries], self.indices[entries], starts - starts[0]
        return scipy.sparse.csr_array(parts, (stop - start, self.width))


def _dense(values: Any) -> np.ndarray:
    """Return sparse or masked values as a plain array, with NaN for the masked ones."""
    if np.ma.isMaskedArray(values):
        return np.ma.filled(values.astype(float if values.dtype.kind in "biuf" else object), np.nan)
    return np.asarray(values.todense() if hasattr(values, "todense") else values)


class RowArray(ABC):
    """Stands for an array of known shape whose first axis is the rows, wherever it lives."""

    shape: tuple[int, ...]
    dtype: np.dtype
    on_driver: bool = False
    """Whether the values are in this process's memory, where workers cannot read them."""
    reads_to_open: int = 0
    """1 if the array had to be read to learn its shape."""
    row_starts: np.ndarray | None = None
    """If the array is stored as sparse rows, its indptr, of shape (n + 1,)."""

    @property
    @abstractmethod
    def row_chunks(self) -> int | tuple[int, ...]:
        """The rows that must be decoded together: one size for all chunks, or each one's size."""

    def streams(self, budget: int) -> bool:
        """Tell whether any row can be read by decoding at most `budget` bytes."""
        band = int(np.max(self.row_chunks)) * math.prod(self.shape[1:])
        return band * self.dtype.itemsize <= budget

    @abstractmethod
    def to_dask(self) -> da.Array:
        """Return the same values as a lazy Dask array."""

    def copied(self, copy: "Copier", rows: int) -> "RowArray":
        """Return the same values, read from a copy in blocks of about `rows` rows."""
        return copy(self, rows)

    def check_intact(self) -> None:  # noqa: B027
        """Raise if the storage is not what it was when it was opened."""


Copier = Callable[[RowArray, int], RowArray]
"""Stores an array in blocks of so many rows."""


class SlicedArray(RowArray):
    """Stands for an array from which a task reads its own rows, with no Dask graph."""

    @abstractmethod
    def piece(self, start: int, stop: int) -> Piece:
        """Return rows `start` to `stop`, which the task that gets them will read."""

    def pieces(self, bounds: Sequence[Bounds]) -> Sequence[Piece]:
        """Return the `piece` within each of these bounds."""
        return [self.piece(*each) for each in bounds]

    def values_at(self, rows: np.ndarray) -> np.ndarray:
        """Return an (n,) array's values at `rows`, reading only their chunks, each once."""
        step, found = int(np.max(self.row_chunks)), np.empty(len(rows), self.dtype)
        for chunk in np.unique(rows // step).tolist():
            values = self.piece(chunk * step, min((chunk + 1) * step, self.shape[0])).whole()
            here = rows // step == chunk
            found[here] = values[rows[here] - chunk * step]
        return found


class MemoryArray(SlicedArray):
    """Wraps a NumPy array or a SciPy CSR matrix."""

    on_driver = True

    def __init__(self, values: Any) -> None:
        self.values, self.shape, self.dtype = values, values.shape, values.dtype
        if scipy.sparse.issparse(values) and values.ndim == 2:
            self.row_starts = values.indptr

    @property
    def row_chunks(self) -> int:
        return 1

    def streams(self, budget: int) -> bool:
        return True

    def piece(self, start: int, stop: int) -> Piece:
        if self.row_starts is not None:
            return SparsePiece.of(self.values, start, stop)
        return LoadedPiece(self.values[start:stop])

    def to_dask(self) -> da.Array:
        return da.from_array(self.values, chunks=_MEMORY_CHUNK, name=False)


class DaskArray(RowArray):
    """Wraps a Dask array. If its chunk sizes are unknown, it is computed once to learn them."""

    def __init__(self, array: da.Array) -> None:
        if np.isnan(array.shape).any():
            array, self.reads_to_open = array.copy().compute_chunk_sizes(), 1
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    @property
    def row_chunks(self) -> tuple[int, ...]:
        return tuple(self.array.chunks[0])

    def streams(self, budget: int) -> bool:
        return self.array.npartitions == self.array.numblocks[0] or super().streams(budget)

    def to_dask(self) -> da.Array:
        return self.array
