"""A flipped bit or a lost file in one of our stores is an error or harmless, never a misread."""

import random
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
import zarr

from fairaa_dask import load
from fairaa_dask.datasets import write_athletes
from fairaa_dask.errors import FairAAError, StoreError
from fairaa_dask.storage.format import KIND, open_complete, read_array
from tests.execution.fits import fairaa


@pytest.fixture(scope="module")
def stores(reference, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    write_athletes(folder / "data", 100)
    shutil.copytree(reference.result, folder / "result")
    done = fairaa("transform", reference.result, reference.store, "--out", folder / "mixtures")
    assert done.exit_code == 0, done.output
    return folder


@contextmanager
def flipped(file, bit):
    sound = file.read_bytes()
    damaged = bytearray(sound)
    damaged[bit // 8] ^= 1 << bit % 8
    file.write_bytes(damaged)
    try:
        yield
    finally:
        file.write_bytes(sound)


def is_seal(value):
    """Known by its content, as the bit may be in its name."""
    return isinstance(value, dict) and "/complete" in value


def seen(store, names):
    """All that a reader learns from the root and from these arrays."""
    group = open_complete(store, store.name)
    facts = {name: value for name, value in group.attrs.items() if not is_seal(value)}
    for name in names:
        values = read_array(group, name)
        labels = group[name].attrs.get("labels")
        facts[name] = values.shape, values.dtype, repr(values.tolist()), labels
    return facts


@pytest.mark.parametrize("kind", ["data", "result", "mixtures"])
def test_a_flipped_bit_in_any_chunk_is_an_error(stores, kind):
    store, rng = stores / kind, random.Random(0)
    group = open_complete(store, kind)
    chunks = [path for path in sorted(store.rglob("*")) if path.is_file() and not path.suffix]
    assert len(chunks) >= 3
    for chunk in chunks:
        bit = rng.randrange(8 * chunk.stat().st_size)
        with flipped(chunk, bit), pytest.raises(StoreError, match="checksum"):
            read_array(group, chunk.relative_to(store).parts[0])


@pytest.mark.parametrize(
    ("kind", "array"), [("data", ""), ("data", "group"), ("result", ""), ("mixtures", "archetypes")]
)
def test_a_flipped_bit_in_metadata_is_never_a_misread(stores, kind, array):
    store, rng, names = stores / kind, random.Random(1), [array] if array else []
    file, sound, errors = store / array / "zarr.json", seen(store, names), 0
    text = file.read_bytes().partition(b'"consolidated_metadata"')[0]
    # The low bits turn a digit or a letter into another, which leaves valid JSON.
    for place in rng.sample([i for i in range(len(text)) if text[i : i + 1].isalnum()], 30):
        with flipped(file, 8 * place + rng.randrange(2)):
            try:
                assert seen(store, names).items() >= sound.items()  # anyone may add attributes
            except StoreError:
                errors += 1
    assert errors >= 15


def test_a_changed_number_in_a_models_metadata(stores):
    file = stores / "result/zarr.json"
    place = file.read_bytes().index(rb"\"ridge\": ") + len(r"\"ridge\": 0.0")
    with flipped(file, 8 * place), pytest.raises(StoreError, match=r"damaged.*'model'"):
        load(stores / "result")


def test_damage_to_s_shows_when_it_is_read(stores, tmp_path):
    result = shutil.copytree(stores / "result", tmp_path / "result")
    S, chunk = load(result).coefficients_, result / "coefficients/c/1/0"
    with flipped(chunk, 999), pytest.raises(StoreError, match="checksum"):
        np.asarray(S)
    chunk.unlink()
    with pytest.raises(FairAAError, match="missing"):
        np.asarray(S)


def test_damage_to_a_data_store_stops_the_fit(stores, tmp_path):
    with flipped(stores / "data/X/c/0/0", 999):
        done = fairaa("fit", stores / "data", "-k", "2", "--out", tmp_path / "result")
    assert done.exit_code == 2
    assert "checksum" in done.stderr


def test_a_user_may_add_to_a_store(stores, tmp_path):
    group = zarr.open_group(
        shutil.copytree(stores / "data", tmp_path / "d"), use_consolidated=False
    )
    group.attrs["source"], group["X"].attrs["units"] = "survey", "cm"
    group.create_array("group", data=np.ones(100, np.int8), overwrite=True)
    assert open_complete(tmp_path / "d", "data").attrs[KIND] == "data"
