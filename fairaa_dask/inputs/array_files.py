"""Arrays in .npy and HDF5 files, which each task opens for itself and reads by ranges of rows."""

from __future__ import annotations

import os
import zlib
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import psutil

from fairaa_dask.deferred import h5py
from fairaa_dask.errors import DataChangedError, InputError
from fairaa_dask.inputs.arrays import LoadedPiece, Piece, SlicedArray, aligned_ranges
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
            self.shape, self.ndim = values.shape, len(values.shape)
            self.dtype = self.read(values, (slice(1),) * self.ndim).dtype
            self.chunks = getattr(values, "chunks", None) or (1,) * self.ndim
            self.signature = self._signature(values)

    def __str__(self) -> str:
        return self.path

    @abstractmethod
    def _open(self) -> AbstractContextManager[Any]:
        """Open the stored array, without reading its values."""

    def read(self, values: Any, region: tuple[slice, ...]) -> np.ndarray:
        """Copy a region of the open array `values` into memory."""
        return np.array(values[region], order="C")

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
        corners = [self.read(values, (end,) * len(values.shape)) for end in ends]
        return values.shape, zlib.crc32(repr([(x.dtype, x.tolist()) for x in corners]).encode())

    def __getitem__(self, region: Any) -> np.ndarray:
        with self.opened() as values:
            return self.read(values, region)

    @property
    def row_chunks(self) -> int:
        return int(min(self.chunks[0], self.shape[0]))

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
                yield from LoadedPiece(self.array.read(values, (slice(*ends),))).slabs(rows)


def is_npy(path: str) -> bool:
    """Tell by its name whether a path is a .npy file."""
    return path.lower().endswith(".npy")


class NpyArray(FileArray):
    """Stands for a .npy file. A task maps it anew for each block, so its pages do not pile up."""

    def _open(self) -> AbstractContextManager[np.memmap]:
        return nullcontext(np.lib.format.open_memmap(self.path, mode="r"))


class Hdf5Array(FileArray):
    """Stands for an HDF5 dataset, whether or not the file that it came from stays open."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self.name = dataset.name
        # HDF5 locks other processes out of a file that is open for writing.
        self.on_driver = dataset.file.mode != "r"
        super().__init__(_path_of(dataset.file))

    def __str__(self) -> str:
        return f"{self.name.lstrip('/')} in {self.path}"

    @contextmanager
    def _open(self) -> Iterator[h5py.Dataset]:
        with h5py.File(self.path, "r") as file:
            yield file[self.name]

    def read(self, values: Any, region: tuple[slice, ...]) -> np.ndarray:
        text = h5py.check_string_dtype(values.dtype)
        return np.asarray((values.asstr("utf-8") if text else values)[region])


def _path_of(file: h5py.File) -> str:
    """Return a path to this very file. The name by which it was opened may now lead to another."""
    if file.driver != "sec2" or os.name != "posix":  # there is no descriptor to compare with
        return str(file.filename)
    opened = os.fstat(file.id.get_vfd_handle())
    for path in _likely_paths(file):
        with suppress(OSError):
            if os.path.samestat(opened, Path(path).stat()):
                return path
    raise DataChangedError(
        f"{file.filename} was replaced or removed after it was opened. Open it again."
    )


def _likely_paths(file: h5py.File) -> Iterator[str]:
    yield file.filename
    yield from (each.path for each in psutil.Process().open_files())
