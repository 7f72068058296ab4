"""Coordinates and indexes of every kind survive the trip to a store and to a table."""

from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from fairaa_dask import AA, FairAA, load
from fairaa_dask.errors import InputError
from fairaa_dask.inputs.adapters import as_data

pytestmark = [
    pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:.*data type"),
    pytest.mark.usefixtures("few_trees"),
]


@pytest.mark.parametrize("form", ["zarr", "netcdf"])
def test_an_ensemble_on_a_model_calendar(form, sea, fairaa):
    times = xr.date_range("2000", periods=30, freq="MS", calendar="360_day")
    values = sea.values.reshape(2, 30, 5, 6)
    coords = {"member": ["r1", "r2"], "time": times, "nav_lat": (("y", "x"), np.ones((5, 6)))}
    field = xr.DataArray(values, coords, ("member", "time", "y", "x"), "sst")
    field.to_zarr("in") if form == "zarr" else field.to_netcdf("in", engine="h5netcdf")
    options = "--sample-dim time --sample-dim member --sensitive time.season"
    fairaa(f"fit in -k 3 {options} --feature-weights coslat --out r")
    fairaa("transform r in --out s")
    store = xr.open_zarr("r")
    assert_array_equal(store.coefficients.time, np.repeat(times, 2))
    assert store.coefficients.member.values.tolist() == ["r1", "r2"] * 30
    assert store.archetypes.nav_lat.dims == ("y", "x")
    assert_allclose(xr.open_zarr("s").coefficients, store.coefficients, atol=1e-9)
    assert_allclose(load("r").transform(field).values.reshape(60, 3), store.coefficients, atol=1e-9)
    fairaa("export s --out s.csv")
    assert pd.read_csv("s.csv").time[2].startswith("2000-02-01")


@pytest.mark.parametrize("form", ["zarr", "netcdf"])
def test_a_labelled_matrix_is_a_table(form, people, fairaa):
    days = pd.date_range("2020", periods=120, name="day")
    X = xr.DataArray(people[list("abcd")].set_index(days), dims=("day", "measure"))
    dataset = xr.Dataset({"X": X, "sex": ("day", people.sex.to_numpy(object))})
    dataset.to_zarr("in") if form == "zarr" else dataset.to_netcdf("in", engine="h5netcdf")
    fairaa("fit in -k 3 --sensitive sex --out r")
    assert load("r").feature_names_in_.tolist() == list("abcd")
    assert_array_equal(xr.open_zarr("r").coefficients.day, days)
    assert_allclose(
        load("r").transform(dataset.X, sensitive_features=dataset.sex),
        load("r").coefficients_,
        atol=1e-9,
    )


def test_the_levels_of_an_index(people, tmp_path):
    days = pd.date_range("2020", periods=120)
    index = pd.MultiIndex.from_arrays([people.sex, days], names=["sample", "the day"])
    AA(2, n_init=1).fit(people[list("abcd")].set_index(index)).save(tmp_path / "r")
    found = load(tmp_path / "r").to_xarray()
    assert found.id.values.tolist() == people.sex.tolist()
    assert_array_equal(found["the day"], days)


def test_integer_groups_with_gaps_stay_groups():
    frame = pl.DataFrame(
        {"a": [1.0, 2, 3, 4], "b": [True, None, False, True], "g": [1, None, 2, 3]}
    )
    data = as_data(frame, "g")
    assert data.attributes[0].labels == (1, 2, 3)
    assert_array_equal(data.X.values[:, 1], [1, np.nan, 0, 1])
    masked = np.ma.masked_equal([1, 0, 2, 3], 0)
    assert as_data(np.eye(4), masked).attributes[0].labels == (1, 2, 3)


def test_sweep_reads_a_table(people, fairaa):
    people.loc[0, "a"] = np.nan
    people.to_csv("a.csv", index=False)
    fairaa("sweep a.csv -k 2:3 --missing drop --n-init 1 --seed 0 --out sweep --json")
    model = load(next(p.parent for p in Path("sweep").glob("*/*/archetypes")))
    assert model.arch_coefficients_.shape[1] == 120


DAYS = pd.date_range("2020", periods=120, freq="36h")
TIMES = {
    "numpy": DAYS.to_numpy(),
    "dask": da.from_array(DAYS.to_numpy(), 50),
    "zoned": pd.Series(DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo")),
    "polars": pl.Series(DAYS),
    "durations": (DAYS - pd.Timestamp("1970")).to_numpy(),
    "cftime": xr.DataArray(xr.date_range("2020", periods=120, freq="36h", use_cftime=True).values),
}


def test_a_time_is_a_continuous_attribute_in_days_since_1970(people):
    X, days = people[list("abcd")].to_numpy(), 18_262 + 1.5 * np.arange(120)
    model = FairAA(3, n_init=1, random_state=0, sensitive_kind="continuous")
    model.set_params(scale="none", missing="error")
    S = model.fit_transform(X, sensitive_features=days)
    with pytest.raises(InputError, match="held numbers in the fit, but holds times"):
        model.transform(X, sensitive_features=DAYS)
    model.fit(X, sensitive_features=DAYS)
    with pytest.raises(InputError, match="held times in the fit, but holds numbers"):
        model.transform(X, sensitive_features=days)
    for kind, times in TIMES.items():
        assert_allclose(model.transform(X, sensitive_features=times), S, atol=1e-7, err_msg=kind)
    frame = people[list("abcd")].assign(time=DAYS)
    for given in (frame, xr.DataArray(X, {"time": DAYS}, ("time", "measure"))):
        assert_allclose(model.fit_transform(given, sensitive_features="time"), S, atol=1e-7)
    with pytest.raises(InputError, match="missing in row 0"):
        model.fit(frame.assign(time=DAYS.where(DAYS.day > 1)), sensitive_features="time")


def test_feature_weights_follow_their_labels(people):
    frame, weights = people[list("abcd")], pd.Series([1.0, 2, 3, 9], list("abcd"))
    numbered = frame.set_axis(range(4), axis=1), {3: 9, 2: 3, 1: 2}
    model = AA(3, scale="none", n_init=1, random_state=0)
    expected = model.fit(frame, feature_weights=weights.to_numpy()).rss_
    for X, given in [(frame, xr.DataArray(weights[::-1])), numbered]:
        assert model.fit(X, feature_weights=given).rss_ == pytest.approx(expected)
    model.fit(frame.to_xarray(), sample_dims="index", feature_weights=weights[::-1])
    assert model.rss_ == pytest.approx(expected)
    with pytest.raises(InputError, match="names 'a' twice"):
        model.fit(frame, feature_weights=weights.set_axis(list("aabc")))


def test_pandas_values_beside_a_grid_must_be_in_its_order(sea):
    cells = xr.ones_like(sea[0], float)
    for given in (cells.to_series()[::-1], cells.to_pandas()[::-1]):
        with pytest.raises(InputError, match="indexes of X and feature_weights disagree"):
            AA(2).fit(sea, sample_dims="time", feature_weights=given)
    weights = xr.ones_like(sea[:, :, 0], float).to_series()[::-1]
    with pytest.raises(InputError, match="indexes of X and the weights disagree"):
        AA(2).fit(sea, sample_dims=["time", "lat"], sample_weight=weights)


def test_an_index_of_tuples_is_kept_as_text(people):
    index = pd.Index([(row, "a") for row in range(120)], tupleize_cols=False)
    model = AA(2, n_init=1).fit(people[list("abcd")].set_axis(index))
    assert model.to_xarray().id[1] == "(1, 'a')"


def test_a_matrix_of_attributes_is_matched_by_its_column_labels(people):
    X = people[list("abcd")].to_numpy()
    codes = np.random.default_rng(0).integers(2, size=(120, 2))
    z = xr.DataArray(codes, {"attribute": ["sex", "town"]}, ("row", "attribute"))
    model = FairAA(2, n_init=1, max_iter=3, random_state=0).fit(X, sensitive_features=z)
    expected = model.transform(X, sensitive_features={"sex": codes[:, 0], "town": codes[:, 1]})
    assert_array_equal(model.transform(X, sensitive_features=z[:, ::-1]), expected)
