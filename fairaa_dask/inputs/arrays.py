"""Arrays that can be read by ranges of rows, wherever they live."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse

from fairaa_dask.settings import setting


class Piece(ABC):
    """A range of an array's rows, as a task receives it."""

    @abstractmethod
    def slabs(self, rows: int) -> Iterator[np.ndarray]:
        """The range, at most `rows` at a time. A slab may be overwritten by the next."""

    def whole(self) -> np.ndarray:
        parts = [slab.copy() for slab in self.slabs(2**62)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


@dataclass(frozen=True, eq=False)
class LoadedPiece(Piece):
    """Rows in memory. Sparse ones are made dense a slab at a time."""

    values: Any

    def slabs(self, rows: int) -> Iterator[np.ndarray]:
        values = self.values.tocsr() if scipy.sparse.issparse(self.values) else self.values
        for start in range(0, values.shape[0], rows):
            yield _dense(values[start : min(start + rows, values.shape[0])])


def _dense(values: Any) -> np.ndarray:
    if np.ma.isMaskedArray(values):
        return np.ma.filled(values.astype(float if values.dtype.kind in "biuf" else object), np.nan)
    return np.asarray(values.todense() if hasattr(values, "todense") else values)


class RowArray(ABC):
    """An array whose first axis is the rows. Its shape is known."""

    shape: tuple[int, ...]
    dtype: np.dtype
    on_driver: bool = False
    """Whether the values are in this process's memory, where workers cannot read them."""
    reads_to_open: int = 0
    """1 if the array had to be read to learn its shape."""

    @property
    @abstractmethod
    def row_chunks(self) -> int | tuple[int, ...]:
        """The rows that must be decoded together: one size for all chunks, or each one's size."""

    @property
    def streams(self) -> bool:
        """Whether a task can hold what it must decode to get at one row."""
        return True

    @abstractmethod
    def to_dask(self) -> da.Array: ...

    def copied(self, copy: "Copier", rows: int) -> "RowArray":
        """The same values, from a copy that is cut into blocks of about `rows` rows."""
        return copy(self, rows)

    def check_intact(self) -> None:  # noqa: B027
        """Raise if the storage is not what it was when it was opened."""


Copier = Callable[[RowArray, int], RowArray]
"""Stores an array of one or two dimensions in blocks of so many rows."""


class SlicedArray(RowArray):
    """An array from which a task reads its own rows."""

    @abstractmethod
    def piece(self, start: int, stop: int) -> Piece: ...

    def values_at(self, rows: np.ndarray) -> np.ndarray:
        """A one-dimensional array's values at `rows`. Only their chunks are read, each once."""
        step, found = int(np.max(self.row_chunks)), np.empty(len(rows), self.dtype)
        for chunk in np.unique(rows // step).tolist():
            values = self.piece(chunk * step, min((chunk + 1) * step, self.shape[0])).whole()
            here = rows // step == chunk
            found[here] = values[rows[here] - chunk * step]
        return found


class MemoryArray(SlicedArray):
    """A NumPy array or a SciPy CSR matrix."""

    on_driver = True

    def __init__(self, values: Any) -> None:
        self.values, self.shape, self.dtype = values, values.shape, values.dtype

    @property
    def row_chunks(self) -> int:
        return 1

    def piece(self, start: int, stop: int) -> Piece:
        return LoadedPiece(self.values[start:stop])

    def to_dask(self) -> da.Array:
        return da.from_array(self.values, chunks=2**18, name=False)


class DaskArray(RowArray):
    def __init__(self, array: da.Array) -> None:
        if np.isnan(array.shape).any():
            array, self.reads_to_open = array.copy().compute_chunk_sizes(), 1
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    @property
    def row_chunks(self) -> tuple[int, ...]:
        return tuple(self.array.chunks[0])

    @property
    def streams(self) -> bool:
        across = self.array.npartitions // self.array.numblocks[0]
        band = max(self.row_chunks) * np.prod(self.shape[1:]) * self.dtype.itemsize
        return across == 1 or bool(band <= setting("stream-bytes"))

    def to_dask(self) -> da.Array:
        return self.array
