"""Chunks that are read straight from their files give what Zarr gives, or a clear error."""

import numcodecs
import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, ZstdCodec

from fairaa_dask import AA
from fairaa_dask.errors import StoreError
from fairaa_dask.inputs.zarr_arrays import ZarrArray, chunks

DIRECT = {
    "bare": {"compressors": None},
    "checksum": {"compressors": [Crc32cCodec()]},
    "default": {},
    "zstd and checksum": {"compressors": [ZstdCodec(level=1), Crc32cCodec()]},
    "blosc": {"compressors": [BloscCodec()]},
    "big-endian": {"serializer": BytesCodec(endian="big")},
    "format 2": {"zarr_format": 2},
    "format 2, blosc": {"zarr_format": 2, "compressors": numcodecs.Blosc()},
}
THROUGH_ZARR = {
    "gzip": {"compressors": [GzipCodec()]},
    "checksum first": {"compressors": [Crc32cCodec(), ZstdCodec()]},
    "compressed twice": {"compressors": [ZstdCodec(), ZstdCodec()]},
    "Fortran order": {"zarr_format": 2, "order": "F"},
}
LAYOUTS = DIRECT | THROUGH_ZARR
X = np.random.default_rng(0).normal(size=(50, 6)).astype(np.float32)


def stored(folder, layout, values=X, shape=(16, 6), **options):
    return zarr.create_array(folder, data=values, chunks=shape, **LAYOUTS[layout], **options)


def read(array, start=0, stop=None, rows=7):
    piece = ZarrArray(array, unpack=False).piece(start, stop or array.shape[0])
    slabs = [slab.copy() for slab in piece.slabs(rows)]
    assert max(map(len, slabs)) <= rows
    return np.concatenate(slabs)


def second_chunk(array):
    return array.store.root / array.metadata.encode_chunk_key((1, 0))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("values", "shape"),
    [
        (X, (16, 6)),
        (X, (16, 4)),
        (X, (64, 8)),
        (X.reshape(50, 2, 3).astype(np.float64), (9, 1, 2)),
        ((10 * X[:, 0]).astype(np.int16), (16,)),
        (X[:, 0] > 0, (1,)),
    ],
    ids=["whole rows", "split rows", "oversized", "three axes", "integers", "single bytes"],
)
def test_any_range_is_what_was_written(layout, values, shape, tmp_path, monkeypatch):
    array = stored(tmp_path, layout, values, shape)
    monkeypatch.setattr(chunks, "_BLOCK_BYTES", 800)
    monkeypatch.setattr(chunks, "_CHECKED_BYTES", 100)
    if layout in DIRECT:
        monkeypatch.delattr(zarr.Array, "__getitem__")
    for start, stop in (0, 50), (5, 37), (17, 18), (48, 50):
        np.testing.assert_array_equal(read(array, start, stop), values[start:stop])


@pytest.mark.parametrize("layout", DIRECT)
@pytest.mark.parametrize("shape", [(16, 6), (16, 4)])
def test_a_chunk_without_a_file_is_the_fill_value(layout, shape, tmp_path):
    array = stored(tmp_path, layout, shape=shape, fill_value=7.0)
    second_chunk(array).unlink()
    assert (array[16:32, :4] == 7).all()
    np.testing.assert_array_equal(read(array), array[:])


def test_every_last_byte_can_be_read(tmp_path):
    values = np.arange(256, dtype=np.uint8).repeat(2).reshape(-1, 2)
    np.testing.assert_array_equal(read(stored(tmp_path, "default", values, (1, 2))), values)


@pytest.mark.parametrize("layout", DIRECT)
@pytest.mark.parametrize("kept", [0, 3, 20, -1])
def test_a_file_that_is_cut_short_is_refused(layout, kept, tmp_path):
    array = stored(tmp_path, layout)
    second_chunk(array).write_bytes(second_chunk(array).read_bytes()[:kept])
    with pytest.raises(StoreError, match=r"Cannot read rows 0 to 49 .* chunk (c/1/0|1\.0) "):
        read(array)


@pytest.mark.parametrize("layout", DIRECT)
@pytest.mark.parametrize("height", [15, 17])
def test_a_sound_chunk_of_another_size_is_refused(layout, height, tmp_path):
    array = stored(tmp_path / "ours", layout)
    other = stored(tmp_path / "other", layout, shape=(height, 6))
    second_chunk(other).replace(second_chunk(array))
    with pytest.raises(StoreError, match=r"chunk (c/1/0|1\.0) "):
        read(array)


@pytest.mark.parametrize("layout", ["checksum", "zstd and checksum"])
@pytest.mark.parametrize("place", [0, 200, -5, -1])
def test_a_flipped_bit_is_found_before_any_row_of_its_chunk_is_used(layout, place, tmp_path):
    array = stored(tmp_path, layout)
    content = bytearray(second_chunk(array).read_bytes())
    content[place] ^= 1
    second_chunk(array).write_bytes(content)
    with pytest.raises(StoreError, match="chunk c/1/0 does not match its checksum"):
        next(ZarrArray(array).piece(16, 18).slabs(1))
    with pytest.raises(StoreError, match="checksum"):
        AA(2).fit(array)
