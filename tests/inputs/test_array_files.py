"""A .npy file and a zipped Zarr store give the model of the plain array."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from fairaa_dask import FairAA, load

MEANS = "--equalize means --out out.zarr"


@pytest.fixture
def X(people):
    return people[list("abcd")].to_numpy()


def assert_plain_model(X, people):
    plain = FairAA(3, equalize="means", random_state=0, n_init=1)
    plain.fit(X, sensitive_features=people["sex"], sample_weight=people["w"])
    model = load("out.zarr")
    np.testing.assert_allclose(model.archetypes_, plain.archetypes_, atol=1e-6)
    np.testing.assert_allclose(model.coefficients_, plain.coefficients_, atol=1e-6)


@pytest.mark.parametrize("stored", [np.asarray, lambda X: np.asfortranarray(X, ">f8")])
def test_npy_files(stored, fairaa, X, people):
    np.save("X.npy", stored(X))
    np.save("sex.npy", people["sex"].to_numpy(str))
    np.save("w.npy", people["w"])
    fairaa(f"fit X.npy -k 3 --sensitive sex.npy --weights w.npy {MEANS}")
    assert_plain_model(X, people)

    assert "in a .npy file of their own" in fairaa("transform out.zarr X.npy --out S", fails=True)
    fairaa("transform out.zarr X.npy --sensitive sex.npy --out S.zarr")
    S = xr.open_zarr("S.zarr", consolidated=False)["coefficients"]
    np.testing.assert_allclose(S, load("out.zarr").coefficients_, atol=1e-9)


def test_unusable_npy_files_are_refused(fairaa, X):
    np.save("X.npy", X)
    np.save("objects.npy", X.astype(object))
    np.save("cube.npy", X.reshape(-1, 2, 2))
    np.save("one.npy", 1.0)
    np.save("short.npy", np.arange(5))
    Path("cut.npy").write_bytes(Path("X.npy").read_bytes()[:-8])
    for given, cause in {
        "objects.npy": "Python objects",
        "cube.npy": "two dimensions",
        "one.npy": "a single value",
        "cut.npy": "Cannot read",
        "absent.npy": "No such file",
        "X.npy X.npy": "one input",
        "X.npy --var X": "do not apply",
        "X.npy --sensitive short.npy": "has 5 values",
    }.items():
        assert cause in fairaa(f"fit {given} -k 3 --out out.zarr", fails=True)


@pytest.mark.parametrize(("zarr_format", "inside"), [(2, (".", "data")), (3, ("data", "."))])
def test_a_zipped_store_with_or_without_its_folder(zarr_format, inside, fairaa, X, people):
    beside = {"sex": ("row", people["sex"].to_numpy(object)), "w": ("row", people["w"].to_numpy())}
    data = xr.Dataset({"X": (("row", "feature"), X), **beside})
    chunks = {"X": {"chunks": (50, 4)}}
    data.to_zarr("data", zarr_format=zarr_format, consolidated=False, encoding=chunks)
    shutil.make_archive("data.zarr", "zip", *inside)
    shutil.rmtree("data")
    fairaa(f"fit data.zarr.zip -k 3 --sensitive sex --weights w {MEANS}")
    assert_plain_model(X, people)


def test_a_zipped_converted_table(fairaa, X, people):
    people.to_csv("people.csv", index=False)
    fairaa("convert people.csv --sensitive sex --weights w --out data")
    shutil.make_archive("data.zarr", "zip", ".", "data")
    fairaa(f"fit data.zarr.zip -k 3 --scale none --sensitive sex {MEANS}")
    assert_plain_model(X, people)


def test_unusable_zips_are_refused(fairaa, X):
    for name in ("a", "b"):
        xr.Dataset({"X": (("row", "feature"), X)}).to_zarr(f"two/{name}", consolidated=False)
    shutil.make_archive("two.zarr", "zip", "two")
    Path("cut.zarr.zip").write_bytes(Path("two.zarr.zip").read_bytes()[:-100])
    assert "several Zarr stores" in fairaa("fit two.zarr.zip -k 3 --out out.zarr", fails=True)
    assert "not a zip file" in fairaa("fit cut.zarr.zip -k 3 --out out.zarr", fails=True)
