"""`describe` against dense NumPy, for every kind of input."""

import pickle
import shutil
from pathlib import Path
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from fairaa_dask import AA, FairAA, KernelAA, describe, load, nearest
from fairaa_dask.errors import DataWarning, InputError
from tests.processes import local_client

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
QUICK = {"random_state": 0, "n_init": 1}


def awkward_columns(X, seed):
    """Plain, sparse, with gaps, far from the origin, constant, zero, empty and with one value."""
    rng = np.random.default_rng(seed)
    Y = X @ rng.normal(size=(4, 10)) + rng.normal(size=(len(X), 10))
    Y[:, 1:3] *= rng.random((len(X), 2)) < 0.2
    Y[:, 4:6] += 1e8
    Y[:, 6:9] = 0.1, 0, np.nan
    Y[1:, 9] = np.nan
    for j in (2, 3, 5):
        Y[rng.random(len(X)) < 0.3, j] = np.nan
    return Y


@settings(max_examples=20)
@given(
    seed=st.integers(0, 99),
    kind=st.sampled_from(["numpy", "dask", "zarr", "csr", "csc"]),
    chunks=st.tuples(st.integers(9, 120), st.integers(4, 10)),
    block_bytes=st.integers(800, 12_000),
    weighted=st.booleans(),
)
def test_any_chunking_agrees_with_numpy(
    model, X, agrees, seed, kind, chunks, block_bytes, weighted
):
    Y = awkward_columns(X, seed)
    w = np.random.default_rng(seed).integers(0, 4, len(X)) * 0.3 if weighted else None
    data = {
        "numpy": lambda: Y,
        "dask": lambda: da.from_array(Y, chunks),
        "zarr": lambda: zarr.create_array({}, data=Y, chunks=chunks, fill_value=-1),
        "csr": lambda: scipy.sparse.csr_array(Y),
        "csc": lambda: scipy.sparse.csc_matrix(Y),
    }[kind]()
    with dask.config.set({"fairaa.span-bytes": block_bytes}):
        agrees(describe(model, data, sample_weight=w), model.coefficients_, Y, w, 1e-7)


def test_a_sparse_matrix_is_never_made_dense_or_changed(model, agrees):
    values, columns = np.array([1, 2, 3, 4], np.int8), np.array([7, 0, 7, 299])
    Y = scipy.sparse.csr_array((values, columns, np.r_[0, 3, [4] * 119]), (120, 300))
    with mock.patch.object(scipy.sparse.csr_array, "toarray", side_effect=AssertionError):
        described = describe(model, Y)
    assert Y.indices.tolist() == [7, 0, 7, 299]
    agrees(described, model.coefficients_, Y.toarray())


def test_the_data_are_read_once(model, X):
    rows_read = []

    def counted(block):
        rows_read.append(len(block))
        return block

    describe(model, da.from_array(X, (25, 4)).map_blocks(counted, meta=X[:0]))
    assert sum(rows_read) == len(X)


@pytest.mark.parametrize("kind", ["pandas", "polars", "dask"])
def test_text_columns_are_categories_in_their_place(model, X, agrees, kind):
    frame = pd.DataFrame(
        {
            "size": np.where(X[:, 0] > np.median(X[:, 0]), "tall", "short"),
            "age": X[:, 1],
            "name": [f"n{i}" for i in range(len(X))],
            "code": np.arange(len(X)) % 2 + 1,
            "born": pd.date_range("2000", periods=len(X)),
            "pay": X[:, 2],
        }
    )
    frame.loc[::7, "size"] = None
    data = frame
    if kind == "polars":
        data = pytest.importorskip("polars").from_pandas(frame)
    elif kind == "dask":
        data = pytest.importorskip("dask.dataframe").from_pandas(frame, 3)
    with pytest.warns(DataWarning, match="Left out 'name', 'born'"):
        described = describe(model, data, categorical="code")
    names = ["size=short", "size=tall", "age", "code=1", "code=2", "pay"]
    assert described["variable"].values.tolist() == names
    size = pd.get_dummies(frame["size"], dtype=float).mask(frame["size"].isna())
    Y = np.column_stack([size, frame["age"], pd.get_dummies(frame["code"]), frame["pay"]])
    agrees(described, model.coefficients_, Y)


@pytest.mark.parametrize(
    "wrap", [np.array, list, pd.Series, pd.Index, xr.DataArray, da.from_array, lambda y: {"y": y}]
)
def test_a_lone_variable(model, X, agrees, wrap):
    agrees(describe(model, wrap(X[:, 0])), model.coefficients_, X[:, 0])


def test_a_grid_gives_maps_and_is_matched_by_its_times(X, agrees):
    time = pd.date_range("2001-01-01", periods=len(X), freq="MS")
    field = xr.DataArray(X.reshape(-1, 2, 2), {"time": time}, ("time", "y", "x"))
    model = AA(3, **QUICK).fit(field, sample_dims="time").set_archetype_names(["a", "b", "c"])
    Y = awkward_columns(X, 0)
    coords = {"time": time, "lat": [10.0, 20.0], "lon": np.arange(5)}
    rain = xr.DataArray(Y.reshape(-1, 2, 5), coords, attrs={"units": "mm"}, name="rain")
    later = rain.isel(time=slice(20, None)).transpose("lat", "time", "lon")

    described = describe(model, later.chunk(time=30))
    assert described["mean"].dims == ("archetype", "lat", "lon")
    assert described["lat"].values.tolist() == [10, 20]
    assert described["archetype_name"].values.tolist() == ["a", "b", "c"]
    assert (described["mean"].attrs, described["correlation"].attrs) == ({"units": "mm"}, {})
    agrees(described, model.coefficients_[20:], Y[20:], tolerance=1e-7)

    both = describe(
        model, xr.Dataset({"rain": later, "index": later[0, :, 0].reset_coords(drop=True)})
    )
    np.testing.assert_allclose(both["correlation_rain"], described["correlation"], atol=1e-7)
    np.testing.assert_allclose(both["mean_index"], described["mean"][:, 0, 0])


def test_anndata_gives_x_unless_another_part_is_named(X, agrees):
    anndata = pytest.importorskip("anndata")
    Y = awkward_columns(X, 1)[:, :4]
    cells = anndata.AnnData(scipy.sparse.csr_matrix(Y), obsm={"X_pca": X.copy()})
    cells.var_names, cells.obs["depth"] = list("pqrs"), X[:, 0]
    cells.raw = cells
    cells = cells[:, :2].copy()
    cells.layers["twice"] = 2 * Y[:, :2]
    model = AA(3, use_rep="X_pca", **QUICK).fit(cells)
    S, backwards = model.coefficients_, cells[::-1]
    agrees(describe(model, backwards), S, Y[:, :2])
    agrees(describe(model, backwards, use_rep="twice"), S, 2 * Y[:, :2])
    agrees(describe(model, backwards, use_rep="obs"), S, X[:, 0])
    agrees(raw := describe(model, backwards, use_rep="raw"), S, Y)
    assert raw["variable"].values.tolist() == list("pqrs")


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("gaps", [False, True])
def test_the_fits_weights_count_and_its_outliers_do_not(X, agrees, lazy, gaps):
    w, wild, Y = np.arange(len(X)) % 3 * 1.0, X.copy(), X**2
    wild[4], wild[9, 0] = 100, np.nan if gaps else 0
    wrap = (lambda values: da.from_array(values, 50)) if lazy else np.asarray
    model = AA(3, trim=0.03, missing="drop", **QUICK).fit(wrap(wild), sample_weight=wrap(w))
    rows, kept = model.to_xarray().compute(), ~np.isnan(wild[:, 0])
    assert rows["outlier"][4]
    described = describe(model, wrap(Y))
    agrees(described, rows["coefficients"], Y[kept], w[kept] * ~rows["outlier"].values)
    assert "outliers are left out" in described.note
    own = describe(model, wrap(Y), sample_weight=w + 1)
    agrees(own, rows["coefficients"], Y[kept], (w + 1)[kept] * ~rows["outlier"].values)


def test_a_loaded_model_finds_its_weights_by_name_or_says_that_it_has_none(
    people, agrees, tmp_path
):
    Y, people["w"] = people**2, np.arange(len(people)) % 3
    model = AA(3, **QUICK).fit(people, sample_weight="w")
    model.save(tmp_path / "model.zarr")
    loaded = load(tmp_path / "model.zarr")
    agrees(describe(loaded, Y.assign(w=people["w"])[::-1]), model.coefficients_, Y, people["w"])
    with pytest.warns(DataWarning, match="sample_weight"):
        described = describe(loaded, Y)
    assert "rows count equally" in described.note
    agrees(described, model.coefficients_, Y)


@pytest.mark.parametrize(
    "estimator",
    [FairAA(3, **QUICK), FairAA(3, max_leak=0.2, **QUICK), KernelAA(3, **QUICK)],
    ids=["fair", "max_leak", "kernel"],
)
@pytest.mark.filterwarnings("ignore::fairaa_dask.errors.DataWarning")
def test_other_models_are_described_by_their_own_mixtures(estimator, X, agrees):
    estimator.fit(X, sensitive_features=X[:, 0] > np.median(X[:, 0]))
    agrees(describe(estimator, X**2), estimator.coefficients_, X**2)


@pytest.mark.filterwarnings("ignore:The fit had weights")
@pytest.mark.parametrize("name", ["fair", "grid"])
def test_a_result_of_format_1(name, agrees, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "golden" / "format-1.zip", tmp_path)
    model = load(tmp_path / name)
    S = model.coefficients_.compute()
    Y = np.random.default_rng(0).random((len(S), 2))
    agrees(describe(model, Y), S, Y)


def test_a_column_of_lists_is_left_out(model, X):
    with pytest.warns(DataWarning, match="Left out 'tags'"):
        described = describe(model, pd.DataFrame({"tags": [["a"]] * 120, "pay": X[:, 0]}))
    assert described["variable"].values.tolist() == ["pay"]


def test_bad_input_is_named(model, X):
    endless = pd.DataFrame({"a": X[:, 0], "b": np.where(np.arange(120) == 7, np.inf, 0)})
    for data in (endless, endless.astype(pd.SparseDtype(float, 0))):
        with pytest.raises(InputError, match=r"infinity in 'b', at row 7|'b' has inf in row 7"):
            describe(model, data)
    with pytest.raises(InputError, match="no value"):
        describe(model, X * np.nan)
    with pytest.raises(InputError, match="negative"):
        describe(model, X, sample_weight=-np.ones(120))
    with pytest.raises(InputError, match="AnnData"):
        describe(model, X, use_rep="raw")
    with pytest.raises(InputError, match="`match` must be"):
        describe(model, X, match="id")
    with pytest.raises(InputError, match="fitted model first"):
        describe(X, model)
    with pytest.raises(InputError, match="holds no S"):
        describe(pickle.loads(pickle.dumps(AA(3, **QUICK).fit(da.from_array(X)))), X)


@pytest.mark.slow
def test_on_a_cluster(X, agrees, tmp_path):
    Y, w = awkward_columns(X, 0), np.arange(len(X)) % 3
    stored = zarr.create_array(tmp_path / "Y.zarr", data=Y, chunks=(16, 10), fill_value=-1)
    with dask.config.set({"fairaa.span-bytes": 2_000}), local_client(1, 2, processes=True):
        rows = da.from_array(X, (50, 4)).persist()
        model = AA(3, **QUICK).fit(rows, sample_weight=w)
        S = model.coefficients_.compute()
        for data in (stored, Y):
            agrees(describe(model, data), S, Y, w, 1e-7)
        model.save(tmp_path / "model.zarr")
        agrees(describe(load(tmp_path / "model.zarr"), stored, sample_weight=w), S, Y, w, 1e-7)
        pd.testing.assert_frame_equal(nearest(model, rows), nearest(model, X))
