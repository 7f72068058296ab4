"""Zarr arrays as sources of rows, read so that a lost store or chunk never passes for data.

Zarr reads a chunk that is not stored as the fill value. So each task opens its array afresh, and
the absent chunks are counted when an array is opened and again after it has been read.
"""

import asyncio
import hashlib
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, cast

import dask.array as da
import numpy as np
import zarr
from zarr.abc.store import RangeByteRequest, Store, SuffixByteRequest
from zarr.storage import FsspecStore, LocalStore, MemoryStore

from fairaa_dask.errors import DataChangedError, InputError, StoreError
from fairaa_dask.inputs.arrays import Bounds, LoadedPiece, Piece, SlicedArray
from fairaa_dask.inputs.packing import Packing, packing_of
from fairaa_dask.inputs.private_apis import default_buffer_prototype, sync, zarr_sources
from fairaa_dask.inputs.zarr_arrays.chunks import CHECKSUM_BYTES, read_rows
from fairaa_dask.storage.format import ARRAY_ID, reading
from fairaa_dask.storage.locations import RemoteStore, is_http

_REQUESTS_AT_ONCE = 32
"""Enough to hide a server's latency, and few enough not to be throttled."""

_INDEX_ENTRY_BYTES = 16
"""The size of an entry in a shard's index. An absent chunk's entry has every bit set."""
_DASK_CHUNK_BYTES = 2**20
"""Smaller chunks are joined when Dask reads them, so that each is worth a task."""
_DIGEST_BYTES = RangeByteRequest(0, 2**16)
"""The part of a chunk that a digest reads, which keeps it cheap on a remote store."""
_METADATA = {2: (".zarray", ".zattrs"), 3: ("zarr.json",)}
"""The files that describe an array, in each Zarr format."""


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
        """Make the handle of an open array, which must have regular chunks."""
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

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.signature[0])

    @property
    def chunks(self) -> tuple[int, ...]:
        return tuple(self.signature[1])

    def __str__(self) -> str:
        return f"{str(self.store).removeprefix('file://')}/{self.path}".rstrip("/")

    def open(self) -> zarr.Array:
        """Open the array, or raise if it has vanished or been replaced."""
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

    def digest(self) -> str:
        """Hash how the first and the last chunk begin, to tell copies of a store apart."""
        array, digest = self.open(), hashlib.sha256()
        unit = array.shards or array.chunks
        last = tuple(max(0, size - 1) // step for size, step in zip(array.shape, unit, strict=True))
        with reading(str(self)):
            for corner in ((0,) * array.ndim, last):
                head = sync(_bytes_of(array, corner, _DIGEST_BYTES))
                digest.update(b"absent" if head is None else head.to_bytes())
        return digest.hexdigest()

    def __setitem__(self, region: Any, values: np.ndarray) -> None:
        """Write whole chunks."""
        array = self.open().with_config({"write_empty_chunks": True})
        array[region] = values


class ZarrArray(SlicedArray):
    """Wraps a Zarr array, which is read with its packing undone unless `unpack` is false.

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
        self.packing = packing if scale else replace(packing, scale=None, offset=None)
        self.shape, self.dtype = array.shape, self.packing.dtype
        self.on_driver = isinstance(array.store, MemoryStore)
        self.absent_chunks = self._count_absent()
        if self.absent_chunks and ARRAY_ID in array.attrs:
            raise StoreError(f"{self.handle} is damaged: {self.absent_chunks} chunks are missing.")

    @property
    def row_chunks(self) -> int:
        return min(self.array.chunks[0], self.shape[0])

    def piece(self, start: int, stop: int) -> Piece:
        return _ZarrPiece(self.handle, self.packing, start, stop)

    def pieces(self, bounds: Sequence[Bounds]) -> Sequence[Piece]:
        return _ZarrPieces(self.handle, self.packing, bounds)

    def to_dask(self) -> da.Array:
        reader = _RegionReader(self.handle, self.packing, self.shape, self.array.ndim, self.dtype)
        band = math.prod(self.array.chunks) * self.dtype.itemsize
        chunks = (self.array.chunks[0] * max(1, _DASK_CHUNK_BYTES // band), *self.array.chunks[1:])
        meta = np.empty((0,) * len(self.shape), self.dtype)
        return da.from_array(reader, chunks=chunks, name=False, meta=meta, fancy=False)

    def check_intact(self) -> None:
        if self._count_absent() > self.absent_chunks:
            raise DataChangedError(f"Chunks of {self.handle} vanished while it was being read.")

    @property
    def n_files(self) -> int:
        """The number of chunks, stored or not."""
        return math.prod(chunk_counts(self.shape, self.array.chunks))

    def _count_absent(self) -> int:
        array = self.handle.open()
        with reading(str(self.handle)):
            return sync(_count_absent(array))


def handles_in(array: da.Array) -> Iterator[Handle]:
    """Yield the stored Zarr arrays that a Dask array reads, as far as its graph shows them."""
    stored = (x for x, _ in zarr_sources(array) if not isinstance(x.store, MemoryStore))
    return map(Handle.of, filter(has_regular_chunks, stored))


def has_regular_chunks(array: zarr.Array) -> bool:
    """Tell whether all chunks and shards have one shape, unlike Zarr's rectilinear ones."""
    try:
        _ = array.chunks, array.shards
    except NotImplementedError:
        return False
    return True


def chunk_counts(shape: Sequence[int], chunks: Sequence[int]) -> list[int]:
    """Return how many chunks cover `shape` along each axis."""
    return [-(-size // max(1, step)) for size, step in zip(shape, chunks, strict=True)]


@lru_cache(maxsize=32)
def _opened(handle: Handle, metadata: tuple[bytes, ...]) -> zarr.Array:
    """Open an array once for each state of its `metadata`, since parsing holds up all threads."""
    return handle._open()


def _signature(array: zarr.Array) -> tuple[Any, ...]:
    return array.shape, array.chunks, str(array.dtype), array.attrs.get(ARRAY_ID)


@dataclass(frozen=True, eq=False)
class _RegionReader:
    """Gives `dask.array.from_array` the regions of a Zarr array, and checks each read."""

    handle: Handle
    packing: Packing
    shape: tuple[int, ...]
    ndim: int
    dtype: np.dtype

    def __getitem__(self, region: Any) -> np.ndarray:
        array = self.handle.open()
        with reading(str(self.handle)):
            values = np.asarray(array[region])
        # Our own float arrays fill with NaN, so one value of a chunk shows if it may be lost.
        corners = tuple(slice(None, None, step) for step in array.chunks)
        if ARRAY_ID in array.attrs and values.dtype.kind == "f" and np.isnan(values[corners]).any():
            ZarrArray(array, unpack=False)  # raises if a chunk is missing
        return self.packing.unpacked(values)


@dataclass(frozen=True, eq=False)
class _ZarrPiece(Piece):
    """Stands for a range of a Zarr array's rows, which the task itself reads and unpacks."""

    handle: Handle
    packing: Packing
    start: int
    stop: int

    def __str__(self) -> str:
        return f"rows {self.start:,} to {self.stop - 1:,} of {self.handle}"

    def slabs(self, rows: int) -> Iterator[np.ndarray]:
        array = self.handle.open()
        with reading(str(self)):
            for values in read_rows(array, self.start, self.stop, rows):
                yield self.packing.unpacked(values)

    def fetching(self, fetcher: Executor) -> Piece:
        if not isinstance(self.handle.store, FsspecStore):
            return self
        return _ComingPiece(fetcher.submit(self._fetch), self.packing)

    def _fetch(self) -> np.ndarray:
        """Read the rows with one call, in which Zarr requests their chunks together."""
        array = self.handle.open()
        with reading(str(self)):
            return np.asarray(array[self.start : self.stop])


@dataclass(frozen=True, eq=False)
class _ZarrPieces(Sequence[Piece]):
    """Makes each piece on demand. A terabyte has so many that sending them would take seconds."""

    handle: Handle
    packing: Packing
    bounds: Sequence[Bounds]

    def __len__(self) -> int:
        return len(self.bounds)

    def __getitem__(self, place: Any) -> Any:
        return _ZarrPiece(self.handle, self.packing, *self.bounds[place])


@dataclass(frozen=True, eq=False)
class _ComingPiece(Piece):
    """Stands for rows that another thread is fetching."""

    values: Future[np.ndarray]
    packing: Packing

    def slabs(self, rows: int) -> Iterator[np.ndarray]:
        return map(self.packing.unpacked, LoadedPiece(self.values.result()).slabs(rows))


async def _count_absent(array: zarr.Array) -> int:
    """Count the chunks that have no file, or no entry in their shard. No value is read."""
    store, fs = array.store, array.store.fs if isinstance(array.store, FsspecStore) else None
    # fsspec lists a web server by its links, which may not be there.
    lists = store.supports_listing and not array.shards and not (fs and is_http(fs))
    listed = await _listing(array) if lists else set()
    places = np.ndindex(*chunk_counts(array.shape, array.shards or array.chunks))
    unlisted = (place for place in places if _key(array, place) not in listed)
    if listed and not ("file" in fs.protocol if fs else type(store) is LocalStore):
        return sum(1 for _ in unlisted)
    # A local listing does not follow symbolic links, so what it lacks is asked for by name.
    count_at, absent = _absent_in_shard if array.shards else _is_absent, 0
    while batch := list(itertools.islice(unlisted, _REQUESTS_AT_ONCE)):
        absent += sum(await asyncio.gather(*(count_at(array, place) for place in batch)))
    return absent


async def _listing(array: zarr.Array) -> set[str]:
    """List the keys below an array. Zarr's own way takes several times as long on a local disk."""
    prefix = f"{array.path}/".lstrip("/")
    if type(array.store) is not LocalStore:
        return {key async for key in array.store.list_prefix(prefix)}
    keys, folders = set(), [prefix]
    for folder in folders:
        with suppress(OSError), os.scandir(f"{array.store.root}/{folder}") as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{folder}{entry.name}/")
                elif entry.is_file():
                    keys.add(folder + entry.name)
    return keys


def _key(array: zarr.Array, place: tuple[int, ...]) -> str:
    return f"{array.path}/{array.metadata.encode_chunk_key(place)}".lstrip("/")


async def _bytes_of(array: zarr.Array, place: tuple[int, ...], part: Any) -> Any:
    """Read a range of the bytes of a chunk or a shard, or return None if it is not stored."""
    return await array.store.get(_key(array, place), default_buffer_prototype(), part)


async def _is_absent(array: zarr.Array, place: tuple[int, ...]) -> int:
    """Return 1 if the chunk at `place` is not stored, and else 0."""
    try:
        await array.store.getsize(_key(array, place))
    except (FileNotFoundError, NotADirectoryError):
        # Over HTTP, any failure to learn the size ends here. A read tells an outage from absence.
        return await _bytes_of(array, place, RangeByteRequest(0, 1)) is None
    return False


async def _absent_in_shard(array: zarr.Array, place: tuple[int, ...]) -> int:
    """Count the absent chunks of the shard at `place`, from its index alone."""
    assert array.shards
    sharding = cast(Any, array.metadata).codecs[0].to_dict()["configuration"]
    in_shard = chunk_counts(array.shards, array.chunks)
    remaining = np.subtract(array.shape, np.multiply(place, array.shards))
    in_array = chunk_counts(np.minimum(remaining, array.shards).tolist(), array.chunks)
    entry_bytes = _INDEX_ENTRY_BYTES * math.prod(in_shard)
    checksums = sum(codec["name"] == "crc32c" for codec in sharding["index_codecs"])
    size = entry_bytes + CHECKSUM_BYTES * checksums
    at_start = sharding["index_location"] == "start"
    request = RangeByteRequest(0, size) if at_start else SuffixByteRequest(size)
    found = await _bytes_of(array, place, request)
    if not found:
        return math.prod(in_array)
    if len(found) < size:
        raise ValueError(f"shard {array.metadata.encode_chunk_key(place)} is cut short")
    # A web server may ignore the range, and send the whole shard.
    index = found.as_numpy_array()[0 if at_start else -size :][:entry_bytes]
    absent = (index.view(np.uint8).reshape(*in_shard, -1) == 0xFF).all(axis=-1)
    return int(absent[tuple(map(slice, in_array))].sum())
