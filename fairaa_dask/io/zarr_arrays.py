"""Zarr arrays as sources of rows, read so that a lost store never passes for zeros."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import dask.array as da
import numpy as np
import zarr
from zarr.abc.store import RangeByteRequest, Store
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, MemoryStore

from fairaa_dask.errors import DataChangedError, InputError, StoreError
from fairaa_dask.io.absent_chunks import chunk_counts, count_absent_chunks
from fairaa_dask.io.arrays import Piece, SlicedArray
from fairaa_dask.io.chunks import has_regular_chunks, read_rows
from fairaa_dask.io.locations import RemoteStore
from fairaa_dask.io.packing import Packing, packing_of
from fairaa_dask.io.stores import ARRAY_ID, reading
from fairaa_dask.settings import setting

_GLIMPSE = RangeByteRequest(0, 2**16)
_METADATA = {2: (".zarray", ".zattrs"), 3: ("zarr.json",)}


@dataclass(frozen=True, eq=False)
class Handle:
    """Finds an array again from any process, and insists that it is still the same one.

    Zarr reads an absent chunk as the fill value, even when the whole store is gone or a worker
    lacks the mount. Reading the metadata afresh in each task tells the two apart.
    """

    store: Store
    path: str
    zarr_format: Any
    signature: tuple[Any, ...]

    @classmethod
    def of(cls, array: zarr.Array) -> "Handle":
        if not has_regular_chunks(array):
            raise InputError(
                f"{array.store_path} has rectilinear chunks, which cannot be read directly. Copy "
                "it into chunks of one size, or in Python open it with xarray."
            )
        store = array.store
        if type(store) is LocalStore:
            store = LocalStore(store.root.resolve(), read_only=store.read_only)
        elif type(store) is FsspecStore:
            store = RemoteStore.of(store)
        return cls(store, array.path, array.metadata.zarr_format, _signature(array))

    def __str__(self) -> str:
        return f"{str(self.store).removeprefix('file://')}/{self.path}".rstrip("/")

    def open(self) -> zarr.Array:
        if type(self.store) is not LocalStore:
            return self._open()
        folder = self.store.root / self.path
        with reading(str(self)):
            files = [folder / name for name in _METADATA[self.zarr_format]]
            metadata = tuple(file.read_bytes() for file in files if file.is_file())
        return _opened(self, metadata)

    def _open(self) -> zarr.Array:
        with reading(str(self)):
            try:
                array = zarr.open_array(
                    self.store,
                    path=self.path,
                    zarr_format=self.zarr_format,
                    mode="r" if self.store.read_only else "r+",
                )
            except FileNotFoundError:
                raise DataChangedError(f"{self} has vanished, or cannot be seen here.") from None
        if _signature(array) != self.signature:
            raise DataChangedError(f"{self} has changed since it was opened.")
        return array

    def glimpse(self) -> str:
        """A digest of how the first and the last chunk begin, to tell copies of a store apart."""
        array, digest = self.open(), hashlib.sha256()
        unit = array.shards or array.chunks
        last = tuple(max(0, size - 1) // step for size, step in zip(array.shape, unit, strict=True))
        with reading(str(self)):
            for corner in ((0,) * array.ndim, last):
                key = f"{self.path}/{array.metadata.encode_chunk_key(corner)}".lstrip("/")
                head = sync(self.store.get(key, default_buffer_prototype(), _GLIMPSE))
                digest.update(b"absent" if head is None else head.to_bytes())
        return digest.hexdigest()

    def __setitem__(self, region: Any, values: np.ndarray) -> None:
        """Write whole chunks."""
        array = self.open().with_config({"write_empty_chunks": True})
        array[region] = values


@lru_cache(maxsize=32)
def _opened(handle: Handle, metadata: tuple[bytes, ...]) -> zarr.Array:
    """Unchanged metadata need no second parse, which would hold up every thread for a while."""
    return handle._open()


def _signature(array: zarr.Array) -> tuple[Any, ...]:
    return array.shape, array.chunks, str(array.dtype), array.attrs.get(ARRAY_ID)


def wrapped_array(source: Any) -> zarr.Array | None:
    """The Zarr array of regular chunks, if any, within one of xarray's or Dask's lazy wrappers."""
    # xarray wraps the array once for each step of indexing and decoding.
    while source is not None and not isinstance(source, zarr.Array):
        inner = (getattr(source, field, None) for field in ("_array", "array", "value"))
        source = next((each for each in inner if each is not None), None)
    return source if source is not None and has_regular_chunks(source) else None


def arrays_in(array: da.Array) -> Iterator[tuple[zarr.Array, bool]]:
    """Each Zarr array that a Dask graph shows, and whether it is read without xarray's decoding."""
    for name, layer in getattr(array.dask, "layers", {}).items():
        for source in layer.values() if str(name).startswith("original-") else ():
            if (found := wrapped_array(source)) is not None:
                yield found, found is getattr(source, "value", source)


def handles_in(array: da.Array) -> Iterator[Handle]:
    """The Zarr arrays in storage that a Dask array reads, as far as its graph shows them."""
    return (Handle.of(x) for x, _ in arrays_in(array) if not isinstance(x.store, MemoryStore))


class ZarrArray(SlicedArray):
    """A Zarr array, read with its packing undone unless `unpack` is false.

    Without `scale`, missing values are masked and the others stay as they are stored.
    """

    def __init__(
        self,
        array: zarr.Array,
        *,
        unpack: bool = True,
        scale: bool = True,
        coordinate: bool = False,
    ) -> None:
        self.array, self.handle = array, Handle.of(array)
        packing = Packing(array.dtype)
        if unpack:
            packing = packing_of(array, str(self.handle), coordinate=coordinate)
        self.packing = packing if scale else packing.without_scaling()
        self.shape, self.dtype = array.shape, self.packing.dtype
        self.on_driver = isinstance(array.store, MemoryStore)
        self.absent_chunks = self._count_absent()
        if self.absent_chunks and ARRAY_ID in array.attrs:
            raise StoreError(f"{self.handle} is damaged: {self.absent_chunks} chunks are missing.")

    @property
    def row_chunks(self) -> int:
        return min(self.array.chunks[0], self.shape[0])

    @property
    def streams(self) -> bool:
        band = self.row_chunks * math.prod(self.shape[1:]) * self.dtype.itemsize
        return bool(band <= setting("stream-bytes"))

    def piece(self, start: int, stop: int) -> Piece:
        return _ZarrPiece(self.handle, self.packing, start, stop)

    def to_dask(self) -> da.Array:
        reader = _RegionReader(self.handle, self.packing, self.shape, self.dtype)
        band = math.prod(self.array.chunks) * self.dtype.itemsize
        chunks = (self.array.chunks[0] * max(1, 2**20 // band), *self.array.chunks[1:])
        meta = np.empty((0,) * len(self.shape), self.dtype)
        return da.from_array(reader, chunks=chunks, name=False, meta=meta, fancy=False)

    def check_intact(self) -> None:
        if self._count_absent() > self.absent_chunks:
            raise DataChangedError(f"Chunks of {self.handle} vanished while it was being read.")

    @property
    def n_files(self) -> int:
        return math.prod(chunk_counts(self.shape, self.array.chunks))

    def _count_absent(self) -> int:
        array = self.handle.open()
        with reading(str(self.handle)):
            return count_absent_chunks(array)


@dataclass(frozen=True, eq=False)
class _RegionReader:
    """What `dask.array.from_array` needs, with our checks on each read."""

    handle: Handle
    packing: Packing
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, region: Any) -> np.ndarray:
        array = self.handle.open()
        with reading(str(self.handle)):
            values = np.asarray(array[region])
        if ARRAY_ID in array.attrs and values.dtype.kind == "f" and _lost(array, values):
            ZarrArray(array, unpack=False)  # raises if a chunk is missing
        return self.packing.unpacked(values)


def _lost(array: zarr.Array, values: np.ndarray) -> bool:
    """Our float arrays fill with NaN, so a lost chunk shows in any one of its values."""
    return bool(np.isnan(values[tuple(slice(None, None, step) for step in array.chunks)]).any())


@dataclass(frozen=True, eq=False)
class _ZarrPiece(Piece):
    handle: Handle
    packing: Packing
    start: int
    stop: int

    def slabs(self, rows: int) -> Iterator[np.ndarray]:
        array = self.handle.open()
        with reading(f"rows {self.start:,} to {self.stop - 1:,} of {self.handle}"):
            for values in read_rows(array, self.start, self.stop, rows):
                yield self.packing.unpacked(values)
