"""Every kind of array gives the result of the same numbers in NumPy."""

import shutil

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from fairaa_dask import FairAA, FairKernelAA, load
from fairaa_dask.errors import DataChangedError, DataWarning, StoreError

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def fit(X, z, w=None, **params):
    model = FairAA(3, n_init=1, random_state=0, **params)
    return model.fit(X, sensitive_features=z, sample_weight=w)


def assert_same(model, expected, atol=1e-4):
    assert_allclose(model.archetypes_, expected.archetypes_, atol=10 * atol)
    assert_allclose(np.asarray(model.coefficients_), expected.coefficients_, atol=atol)


def stored(path, values, **options):
    return zarr.create_array(path / "X", data=values, **options)


@pytest.fixture
def X(people):
    return people[list("abcd")].to_numpy()


@pytest.fixture
def z(people):
    return (people.sex == "m").to_numpy(np.int8)


@pytest.fixture(autouse=True)
def many_blocks():
    with dask.config.set({"fairaa.span-bytes": 1500, "fairaa.stream-bytes": 2000}):
        yield


KINDS = {
    "list": lambda X, _: X.tolist(),
    "fortran": lambda X, _: np.asfortranarray(X),
    "big-endian": lambda X, _: X.astype(">f8"),
    "masked": lambda X, _: np.ma.masked_invalid(X),
    "coo": lambda X, _: scipy.sparse.coo_matrix(X),
    "dask ragged": lambda X, _: da.from_array(X, ((1, 0, 70, 49), (3, 1))),
    "dask by column": lambda X, _: da.from_array(X, (-1, 1)),
    "dask unknown": lambda X, _: da.from_array(X, 50)[da.ones(120, chunks=50) > 0],
    "dask sparse": lambda X, _: da.from_array(X, (11, 2)).map_blocks(scipy.sparse.csr_array),
    "dask sparse columns": lambda X, _: da.from_array(X, (-1, 1)).map_blocks(
        scipy.sparse.csc_matrix
    ),
    "dask of zarr": lambda X, path: da.from_zarr(stored(path, X, chunks=(25, 4))),
    "xarray": lambda X, _: xr.DataArray(X).chunk(dim_0=33),
    "zarr tiny": lambda X, path: stored(path, X, chunks=(7, 3)),
    "zarr by column": lambda X, path: stored(path, X, chunks=(120, 1)),
    "zarr raw": lambda X, path: stored(path, X, chunks=(32, 4), compressors=None),
    "zarr 2": lambda X, path: stored(path, X, chunks=(32, 4), zarr_format=2, order="F"),
    "zarr sharded": lambda X, path: stored(path, X, chunks=(10, 4), shards=(50, 4)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_kinds(kind, X, z, tmp_path):
    given, expected = KINDS[kind](X, tmp_path), fit(X, z)
    model = fit(given, da.from_array(z, 17), work_dir=tmp_path / "work")
    assert_same(model, expected)
    assert isinstance(model.coefficients_, da.Array) == kind.startswith(("dask", "zarr", "xarray"))
    S = np.asarray(expected.transform(given, sensitive_features=z))
    assert_allclose(S, expected.coefficients_, atol=1e-9)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float32"])
def test_dtypes(dtype, X, z, tmp_path):
    values = (X.mean(0) < X if dtype == "bool" else X * 8).astype(dtype)
    expected = fit(values.astype(float), z).rss_
    for given in (values, stored(tmp_path, values, chunks=(50, 4))):
        assert fit(given, z).rss_ == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("version", "consolidated"), [(2, True), (3, False)])
def test_packed_groups(version, consolidated, X, z, people, fairaa):
    X, w = np.where(np.arange(120)[:, None] == 7, np.nan, X), people.w.to_numpy()
    dataset = xr.Dataset({"X": (("n", "d"), X), "z": ("n", z), "w": ("n", w)})
    packing = {"dtype": "int16", "scale_factor": 0.125, "add_offset": 5.0, "_FillValue": -999}
    encoding = {"X": packing | {"chunks": (40, 2)}, "z": {"chunks": (17,)}}
    dataset.to_zarr("in.zarr", zarr_format=version, consolidated=consolidated, encoding=encoding)
    fairaa("fit in.zarr -k 3 --sensitive z --weights w --missing drop --out r.zarr")
    expected = fit(X, z, w, missing="drop")
    assert_same(load("r.zarr"), expected)
    assert fairaa("transform r.zarr in.zarr --out s.zarr --json")["n_dropped"] == 1
    new = xr.open_zarr("s.zarr")
    assert_allclose(new.coefficients, expected.coefficients_, atol=1e-4)
    assert_array_equal(new["sample"], np.delete(np.arange(120), 7))


def test_bare_array_and_wrong_names(X, fairaa, tmp_path):
    stored(tmp_path, X, chunks=(50, 4))
    fairaa("fit X -k 3 --out r.zarr")
    fairaa("transform r.zarr X --out s.zarr")
    assert_allclose(xr.open_zarr("s.zarr").coefficients, load("r.zarr").coefficients_, atol=1e-9)
    assert "bare array" in fairaa("fit X -k 3 --sensitive z --out t.zarr", fails=True)
    zarr.create_group("g.zarr").create_array("Y", data=X[:, :3])
    assert "Its arrays are: Y" in fairaa("fit g.zarr -k 3 --out t.zarr", fails=True)
    assert "3 features" in fairaa("transform r.zarr g.zarr --var Y --out t.zarr", fails=True)


def test_absent_chunks_are_counted(X, z, tmp_path):
    X = np.where(np.arange(120)[:, None] < 10, 0, X)
    with pytest.warns(DataWarning, match="1 of the 12 chunks"):
        assert_same(fit(stored(tmp_path, X, chunks=(10, 4)), z), fit(X, z))


@pytest.mark.parametrize("change", ["value", "attribute", "deleted"])
def test_lazy_s_raises_once_its_source_changes(change, X, z, tmp_path):
    array, groups = stored(tmp_path, X, chunks=(40, 4)), zarr.create_array(tmp_path / "z", data=z)
    S = fit(array, groups).coefficients_
    if change == "value":
        array[100, 2] += 1
    elif change == "attribute":
        groups[3] = 1 - z[3]
    else:
        shutil.rmtree(tmp_path / "X")
    with pytest.raises(DataChangedError):
        S.compute()


@pytest.mark.parametrize("estimator", [FairAA(3, blind=True), FairKernelAA(3, fairness=2.0)])
def test_save_and_load(estimator, people, tmp_path):
    frame, path = people.set_index(people.index.map("p{}".format)), tmp_path / "r.zarr"
    model = estimator.set_params(n_init=1, random_state=0, standardize=True)
    model.fit(frame, sensitive_features="sex", sample_weight="w").save(path)
    again = load(path)
    assert again.get_params() == model.get_params()
    assert_same(again, model, atol=0)
    assert (again.arch_coefficients_ != model.arch_coefficients_).nnz == 0
    assert_allclose(again.transform(frame), model.transform(frame), atol=1e-14)
    assert "sex" not in xr.open_zarr(path)
    assert xr.open_zarr(path).coefficients.id.values.tolist() == frame.index.tolist()
    with pytest.raises(StoreError, match="overwrite"):
        model.save(path)
    model.save(path, overwrite=True, keep_sensitive=True)
    assert_array_equal(xr.open_zarr(path).sex, frame.sex == "m")
