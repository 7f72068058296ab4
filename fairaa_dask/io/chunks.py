"""Streaming a range of rows out of a Zarr array's chunks."""

import itertools
import math
import os
from collections.abc import Iterator
from contextlib import nullcontext

import numpy as np
import zarr
from zarr.codecs import BytesCodec
from zarr.storage import LocalStore

_READ_BYTES, _READ_CHUNKS = 16 * 2**20, 1024


def _ranges(start: int, stop: int, step: int) -> Iterator[tuple[int, int]]:
    """From start to stop, cut at the multiples of step."""
    return itertools.pairwise([start, *range(start - start % step + step, stop, step), stop])


def has_regular_chunks(array: zarr.Array) -> bool:
    """Whether all chunks and shards have one shape. Zarr 3.2 added rectilinear ones, that vary."""
    try:
        _ = array.chunks, array.shards
    except NotImplementedError:
        return False
    return True


def read_rows(array: zarr.Array, start: int, stop: int, rows: int) -> Iterator[np.ndarray]:
    """Rows `start` to `stop`, at most `rows` at a time. A slab may be overwritten by the next."""
    read = _read_files if _has_plain_files(array) else _read_decoded
    return read(array, start, stop, rows)


def _read_decoded(array: zarr.Array, start: int, stop: int, rows: int) -> Iterator[np.ndarray]:
    height, across = array.chunks[0], math.prod(array.cdata_shape[1:])
    band = height * math.prod(array.shape[1:]) * array.dtype.itemsize
    bands = max(1, min(_READ_BYTES // band, _READ_CHUNKS // across))
    for first, last in _ranges(start, stop, height * bands):
        block = np.asarray(array[first:last])
        for offset in range(0, len(block), rows):
            yield block[offset : offset + rows]


def _has_plain_files(array: zarr.Array) -> bool:
    """Whether each chunk is a local file of whole rows, laid out as NumPy would hold them."""
    if type(array.store) is not LocalStore or array.shards or array.dtype.kind not in "biuf":
        return False
    if array.filters or array.compressors or array.chunks[1:] != array.shape[1:]:
        return False
    if array.metadata.zarr_format == 2:
        return array.order == "C"
    return isinstance(array.serializer, BytesCodec)


def _read_files(array: zarr.Array, start: int, stop: int, rows: int) -> Iterator[np.ndarray]:
    """Read into one reused buffer that stays in cache. Zarr would copy each chunk twice, through
    fresh memory, and that costs as much as all the arithmetic of a pass."""
    assert isinstance(array.store, LocalStore)
    height, rest, dtype = array.chunks[0], array.shape[1:], array.dtype
    if isinstance(array.serializer, BytesCodec) and array.serializer.endian is not None:
        big = getattr(array.serializer.endian, "value", array.serializer.endian) == "big"
        dtype = dtype.newbyteorder(">" if big else "<")
    folder, row_bytes = array.store.root / array.path, math.prod(rest) * dtype.itemsize
    buffer, filled = np.empty((min(rows, stop - start), *rest), dtype), 0
    for first, last in _ranges(start, stop, height):
        key = array.metadata.encode_chunk_key((first // height, *[0] * len(rest)))
        path = folder / key
        with path.open("rb") if path.exists() else nullcontext() as file:
            if file:
                if file.seek(0, os.SEEK_END) != height * row_bytes:
                    raise ValueError(f"chunk {key} is cut short or too long")
                file.seek(first % height * row_bytes)
            while first < last:
                part = buffer[filled : filled + last - first]
                if not file:
                    part[...] = array.fill_value or 0
                elif file.readinto(part.view(np.uint8).data) != part.nbytes:
                    raise ValueError(f"chunk {key} is cut short")
                first, filled = first + len(part), filled + len(part)
                if filled == len(buffer) or first == stop:
                    yield buffer[:filled]
                    filled = 0
