"""Reads a Zarr array's rows: straight from its files where their layout allows, else through Zarr.

Zarr copies each chunk twice, through fresh memory, and that costs as much as all the arithmetic of
a pass. Here a chunk is read or decompressed into a buffer that the next one reuses. That takes a
third of Zarr's processor time without a codec, and 0.6 of it with LZ4.
"""

import itertools
import math
import os
from collections.abc import Iterator
from contextlib import nullcontext
from io import BufferedReader
from pathlib import Path

import numcodecs
import numpy as np
import zarr
from crc32c import crc32c
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, ZstdCodec
from zarr.storage import LocalStore

from fairaa_dask.inputs.arrays import LoadedPiece, aligned_ranges

CHECKSUM_BYTES = 4
"""The size of the CRC-32C that may follow a chunk or a shard's index."""
_BLOCK_BYTES = 16 * 2**20
"""The most to decode at a time. More would mean fewer calls, and more memory."""
_BLOCK_CHUNKS = 1024
"""The most chunks to decode at a time, since Zarr keeps some state for each."""
_CHECKED_BYTES = 2 * 2**20
"""A file is checksummed in parts of this size, each while it is still in cache."""
_DECOMPRESSORS = {
    ZstdCodec: numcodecs.Zstd,
    BloscCodec: numcodecs.Blosc,
    numcodecs.Zstd: numcodecs.Zstd,
    numcodecs.Blosc: numcodecs.Blosc,
}
"""For the usual codecs of both Zarr formats, what undoes them. The settings are in each chunk."""
_BLOSC_LENGTH = slice(12, 16)
"""Where a Blosc header gives the compressed length. Blosc trusts it, and reads past a short end."""
_UNWRITTEN = 0x9D
"""Put in a buffer's last byte, since a decompressor does not say whether it has come that far."""


def read_rows(array: zarr.Array, start: int, stop: int, rows: int) -> Iterator[np.ndarray]:
    """Yield rows `start` to `stop`, at most `rows` at a time. The next slab may overwrite one."""
    files = _ChunkFiles(array) if _ChunkFiles.can_read(array) else None
    if files and not array.compressors and array.chunks[1:] == array.shape[1:]:
        yield from files.bare_slabs(start, stop, rows)
        return
    height, across = array.chunks[0], math.prod(array.cdata_shape[1:])
    band = height * math.prod(array.shape[1:]) * array.dtype.itemsize
    bands = max(1, min(_BLOCK_BYTES // band, _BLOCK_CHUNKS // across))
    for first, last in aligned_ranges(start, stop, height * bands):
        block = files.block(first, last) if files else np.asarray(array[first:last])
        yield from LoadedPiece(block).slabs(rows)


class _ChunkFiles:
    """The local files of an array, of which each holds one chunk in C order.

    A chunk may be compressed, and then may end in a checksum. One without a file is the fill value.
    """

    def __init__(self, array: zarr.Array) -> None:
        assert isinstance(array.store, LocalStore)
        self._array, self._folder = array, array.store.root / array.path
        self._chunks, self._dtype = array.chunks, array.dtype
        if isinstance(array.serializer, BytesCodec) and array.serializer.endian is not None:
            big = getattr(array.serializer.endian, "value", array.serializer.endian) == "big"
            self._dtype = array.dtype.newbyteorder(">" if big else "<")
        codecs = [type(codec) for codec in array.compressors]
        self._checksummed = Crc32cCodec in codecs
        decompressors = (_DECOMPRESSORS[codec]() for codec in codecs if codec in _DECOMPRESSORS)
        self._decompressor = next(decompressors, None)
        self._buffers: dict[str, np.ndarray] = {}

    @staticmethod
    def can_read(array: zarr.Array) -> bool:
        """Tell whether the array is stored in this way."""
        if type(array.store) is not LocalStore or array.shards or array.filters:
            return False
        codecs = [type(codec) for codec in array.compressors]
        if codecs and codecs[-1] is Crc32cCodec:
            codecs.pop()
        if codecs[1:] or not set(codecs) <= set(_DECOMPRESSORS) or array.dtype.kind not in "biuf":
            return False
        if array.metadata.zarr_format == 2:
            return array.order == "C"
        return isinstance(array.serializer, BytesCodec)

    def bare_slabs(self, start: int, stop: int, rows: int) -> Iterator[np.ndarray]:
        """Yield slabs of whole-row chunks without a codec, in a buffer that stays in cache."""
        height, *rest = self._chunks
        row_bytes = math.prod(rest) * self._dtype.itemsize
        buffer, filled = np.empty((min(rows, stop - start), *rest), self._dtype), 0
        for first, last in aligned_ranges(start, stop, height):
            key = self._array.metadata.encode_chunk_key((first // height, *[0] * len(rest)))
            with _open(self._folder / key) or nullcontext() as file:
                if file:
                    _check_length(key, _length(file), height * row_bytes)
                    file.seek(first % height * row_bytes)
                while first < last:
                    part = buffer[filled : filled + last - first]
                    if file:
                        _check_length(key, file.readinto(_bytes(part).data), part.nbytes)
                    else:
                        part[...] = self._array.fill_value or 0
                    first, filled = first + len(part), filled + len(part)
                    if filled == len(buffer) or first == stop:
                        yield buffer[:filled]
                        filled = 0

    def block(self, first: int, last: int) -> np.ndarray:
        """Return rows `first` to `last`, until the next call. Their chunks are checked whole."""
        (height, *steps), rest = self._chunks, self._array.shape[1:]
        bands = range(first // height, -(-last // height))
        block = self._buffer("block", (len(bands), height, *rest), self._dtype)
        starts = [range(0, size, step) for size, step in zip(rest, steps, strict=True)]
        for band, rows in zip(bands, block, strict=True):
            if rows.shape == self._chunks:
                self._read_chunk((band, *[0] * len(rest)), rows)
                continue
            chunk = self._buffer("chunk", self._chunks, self._dtype)
            for corner in itertools.product(*starts):
                axes = list(zip(corner, steps, strict=True))
                self._read_chunk((band, *(at // step for at, step in axes)), chunk)
                part = rows[:, *(slice(at, at + step) for at, step in axes)]
                part[...] = chunk[tuple(map(slice, part.shape))]
        return block.reshape(-1, *rest)[first % height :][: last - first]

    def _read_chunk(self, place: tuple[int, ...], out: np.ndarray) -> None:
        key = self._array.metadata.encode_chunk_key(place)
        with _open(self._folder / key) or nullcontext() as file:
            if not file:
                out[...] = self._array.fill_value or 0
                return
            length = _length(file) - CHECKSUM_BYTES * self._checksummed
            if self._decompressor is None or length <= 0:
                _check_length(key, length, out.nbytes)
                self._read_checked(key, file, _bytes(out))
                return
            stored = self._buffer("stored", (max(length, out.nbytes),), np.dtype(np.uint8))[:length]
            self._read_checked(key, file, stored)
        _decompress(key, self._decompressor, stored, _bytes(out))

    def _read_checked(self, key: str, file: BufferedReader, out: np.ndarray) -> None:
        """Fill the bytes `out` from the file, and compare them with the checksum that follows."""
        checksum = 0
        for start in range(0, len(out), _CHECKED_BYTES):
            part = out[start : start + _CHECKED_BYTES]
            _check_length(key, file.readinto(part.data), len(part))
            if self._checksummed:
                checksum = crc32c(part.data, checksum)  # unlike Zarr's own, it releases the GIL
        if self._checksummed and file.read() != checksum.to_bytes(CHECKSUM_BYTES, "little"):
            raise ValueError(f"chunk {key} does not match its checksum")

    def _buffer(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Return an array in the memory that was last given under this name, if that suffices."""
        size = math.prod(shape)
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers[name] = np.empty(size, dtype)
        return self._buffers[name][:size].reshape(shape)


def _decompress(key: str, codec: numcodecs.abc.Codec, stored: np.ndarray, out: np.ndarray) -> None:
    """Decompress the bytes `stored`, which must give exactly as many bytes as `out` has."""
    if isinstance(codec, numcodecs.Blosc):
        stated = int.from_bytes(stored[_BLOSC_LENGTH].tobytes(), "little")
        _check_length(key, len(stored), max(stated, _BLOSC_LENGTH.stop))
    out[-1] = _UNWRITTEN
    try:
        codec.decode(stored, out)
        # Now and then the data themselves end in that byte, and only their own length can tell.
        length = len(codec.decode(stored)) if out[-1] == _UNWRITTEN else len(out)
    except (RuntimeError, ValueError) as error:
        raise ValueError(f"chunk {key} cannot be decompressed: {error}") from None
    _check_length(key, length, len(out))


def _open(path: Path) -> BufferedReader | None:
    try:
        return path.open("rb")
    except (FileNotFoundError, NotADirectoryError):
        return None


def _length(file: BufferedReader) -> int:
    return os.fstat(file.fileno()).st_size


def _bytes(values: np.ndarray) -> np.ndarray:
    return values.reshape(-1).view(np.uint8)


def _check_length(key: str, length: int, expected: int) -> None:
    if length != expected:
        raise ValueError(f"chunk {key} is {'cut short' if length < expected else 'too long'}")
