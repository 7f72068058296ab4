"""Counting the chunks of a Zarr array that are not stored, which Zarr reads as the fill value."""

import asyncio
import itertools
import math
from collections.abc import Sequence

import numpy as np
import zarr
from zarr.abc.store import RangeByteRequest, Store, SuffixByteRequest
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore

_REQUESTS_AT_ONCE = 32
"""Enough to hide a server's latency, and few enough not to be throttled."""

_INDEX_ENTRY_BYTES, _CHECKSUM_BYTES = 16, 4
"""In a shard's index, by the Zarr specification. An absent chunk's entry has every bit set."""


def chunk_counts(shape: Sequence[int], chunks: Sequence[int]) -> list[int]:
    """How many chunks cover `shape` along each axis."""
    return [-(-size // max(1, step)) for size, step in zip(shape, chunks, strict=True)]


def count_absent_chunks(array: zarr.Array) -> int:
    """How many chunks of `array` have no file, or no entry in their shard. No value is read."""
    return sync(_count(array))


async def _count(array: zarr.Array) -> int:
    listed = set() if array.shards else await _listed_keys(array)
    places = np.ndindex(*chunk_counts(array.shape, array.shards or array.chunks))
    unlisted = (place for place in places if _key(array, place) not in listed)
    if listed and not _is_local(array.store):
        return sum(1 for _ in unlisted)
    # A listing does not follow symbolic links, so each key that it lacks is asked for by name.
    count_at, absent = _absent_in_shard if array.shards else _is_absent, 0
    while batch := list(itertools.islice(unlisted, _REQUESTS_AT_ONCE)):
        absent += sum(await asyncio.gather(*(count_at(array, place) for place in batch)))
    return absent


def _key(array: zarr.Array, place: tuple[int, ...]) -> str:
    return f"{array.path}/{array.metadata.encode_chunk_key(place)}".lstrip("/")


async def _listed_keys(array: zarr.Array) -> set[str]:
    if not array.store.supports_listing or _is_http(array.store):
        return set()
    return {key async for key in array.store.list_prefix(f"{array.path}/".lstrip("/"))}


def _is_local(store: Store) -> bool:
    return (
        "file" in store.fs.protocol if isinstance(store, FsspecStore) else type(store) is LocalStore
    )


def _is_http(store: Store) -> bool:
    """Whether this is a web server, which fsspec lists by the links on a page that may be none."""
    return isinstance(store, FsspecStore) and "http" in store.fs.protocol


async def _is_absent(array: zarr.Array, place: tuple[int, ...]) -> int:
    key = _key(array, place)
    try:
        await array.store.getsize(key)
    except (FileNotFoundError, NotADirectoryError):
        # Over HTTP, any failure to learn the size ends here. A read tells an outage from absence.
        first_byte = RangeByteRequest(0, 1)
        return await array.store.get(key, default_buffer_prototype(), first_byte) is None
    return False


async def _absent_in_shard(array: zarr.Array, place: tuple[int, ...]) -> int:
    assert array.shards
    assert array.metadata.zarr_format == 3
    sharding = array.metadata.codecs[0].to_dict()["configuration"]
    assert isinstance(sharding, dict)
    in_shard = chunk_counts(array.shards, array.chunks)
    remaining = np.subtract(array.shape, np.multiply(place, array.shards))
    in_array = chunk_counts(np.minimum(remaining, array.shards).tolist(), array.chunks)
    entry_bytes = _INDEX_ENTRY_BYTES * math.prod(in_shard)
    checksums = sum(codec["name"] == "crc32c" for codec in sharding["index_codecs"])
    size = entry_bytes + _CHECKSUM_BYTES * checksums
    at_start = sharding["index_location"] == "start"
    request = RangeByteRequest(0, size) if at_start else SuffixByteRequest(size)
    found = await array.store.get(_key(array, place), default_buffer_prototype(), request)
    if not found:
        return math.prod(in_array)
    if len(found) < size:
        raise ValueError(f"shard {array.metadata.encode_chunk_key(place)} is cut short")
    # A web server may ignore the range, and send the whole shard.
    index = found.as_numpy_array()[0 if at_start else -size :][:entry_bytes]
    absent = (index.view(np.uint8).reshape(*in_shard, -1) == 0xFF).all(axis=-1)
    return int(absent[tuple(map(slice, in_array))].sum())
