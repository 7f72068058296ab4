"""Arrays in local files, which each task opens for itself and reads by ranges of rows."""

import math
import zlib
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

from fairaa_dask.errors import DataChangedError, InputError
from fairaa_dask.inputs.arrays import Piece, SlicedArray, aligned_ranges
from fairaa_dask.inputs.values import grown_chunks
from fairaa_dask.settings import setting
from fairaa_dask.storage.format import reading
from fairaa_dask.storage.locations import Location, is_url, resolve

_CORNER = 8
"""The values along each axis, at either end, by which a task knows the array. Few are cheap."""


def local_path(location: Location) -> str:
    """Return the absolute path of a file, or raise if it is a URL."""
    if is_url(path := resolve(location)):
        raise InputError(f"Only Zarr is read from a URL. Download {location} first.")
    return path


class FileArray(SlicedArray):
    """Stands for an array in a file. It holds no open file, so it can be sent to a worker."""

    def __init__(self, path: Location) -> None:
        self.path = local_path(path)
        with reading(str(self)), self._open() as values:
            if not values.shape:
                raise InputError(f"{self} holds a single value, and not rows.")
            self.shape, self.dtype = values.shape, values.dtype
            self.chunks = getattr(values, "chunks", None) or (1,) * len(self.shape)
            self.signature = self._signature(values)

    def __str__(self) -> str:
        return self.path

    @abstractmethod
    def _open(self) -> AbstractContextManager[Any]:
        """Open the stored array, without reading its values."""

    @abstractmethod
    def read(self, values: Any, region: Any) -> np.ndarray:
        """Copy a region of the open array `values` into memory."""

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """Open the stored array, or raise if it has vanished or been replaced."""
        with reading(str(self)), self._open() as values:
            if self._signature(values) != self.signature:
                raise DataChangedError(
                    f"{self} has changed since it was opened, or is another file on this machine."
                )
            yield values

    def _signature(self, values: Any) -> tuple[Any, ...]:
        ends = slice(_CORNER), slice(-_CORNER, None)
        corners = [self.read(values, (end,) * len(values.shape)).tolist() for end in ends]
        return values.shape, values.dtype.str, zlib.crc32(repr(corners).encode())

    def __getitem__(self, region: Any) -> np.ndarray:
        with self.opened() as values:
            return self.read(values, region)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def row_chunks(self) -> int:
        return int(min(self.chunks[0], self.shape[0]))

    def streams(self, budget: int) -> bool:
        return bool(self.row_chunks * math.prod(self.shape[1:]) * self.dtype.itemsize <= budget)

    def piece(self, start: int, stop: int) -> Piece:
        return _FilePiece(self, start, stop)

    def to_dask(self) -> da.Array:
        chunks = grown_chunks(self.shape, self.chunks, self.dtype.itemsize, setting("span-bytes"))
        meta = np.empty((0,) * self.ndim, self.dtype)
        return da.from_array(self, chunks=chunks, name=False, meta=meta, fancy=False)

    def check_intact(self) -> None:
        with self.opened():
            pass


@dataclass(frozen=True, eq=False)
class _FilePiece(Piece):
    """Stands for a range of the rows of an array in a file, and decodes each chunk once."""

    array: FileArray
    start: int
    stop: int

    def slabs(self, rows: int) -> Iterator[np.ndarray]:
        height = self.array.row_chunks
        with self.array.opened() as values:
            for ends in aligned_ranges(self.start, self.stop, height * max(1, rows // height)):
                block = self.array.read(values, slice(*ends))
                for offset in range(0, len(block), rows):
                    yield block[offset : offset + rows]
