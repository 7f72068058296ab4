"""Grids against the same cells flattened by hand."""

import dask
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fairaa_dask import AA, FairAA, load
from fairaa_dask.errors import InputError
from fairaa_dask.execution.staging import stage
from fairaa_dask.inputs.adapters import as_data
from fairaa_dask.progress import Progress

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def model(kind=FairAA, **params):
    params |= {"equalize": "means"} if kind is FairAA else {}
    return kind(3, n_init=1, random_state=0, **params)


@pytest.fixture
def by_hand(sea):
    """The maps and S of a fair fit weighted by area."""
    scale = np.sqrt(np.cos(np.deg2rad(sea.lat.values))).repeat(6)
    X, maps = sea.values.reshape(60, 30) * scale, np.full((3, 30), np.nan)
    wet = ~np.isnan(X[0])
    fitted = model().fit(X[:, wet], sensitive_features=sea.era.values)
    maps[:, wet] = fitted.archetypes_ / scale[wet]
    return maps.reshape(3, 5, 6), fitted.coefficients_


def test_python_round_trip(sea, by_hand, tmp_path):
    fitted = model()
    options = {"sample_dims": "time", "sensitive_features": "era", "feature_weights": "coslat"}
    S = fitted.fit_transform(sea, **options)
    assert_allclose(S, by_hand[1], atol=1e-3)
    assert_array_equal(S.time, sea.time)
    assert_allclose(fitted.archetype_maps_, by_hand[0], atol=1e-3)
    fitted.save(tmp_path / "r.zarr")
    again = load(tmp_path / "r.zarr")
    xr.testing.assert_identical(again.archetype_maps_, fitted.archetype_maps_)
    xr.testing.assert_equal(again.to_xarray(), fitted.to_xarray())
    lazy = again.transform(sea.transpose("lon", "time", "lat").chunk(time=7))
    xr.testing.assert_allclose(lazy, S)
    assert_allclose(again.transform(sea[4], sensitive_features=[0]), S[4])
    assert_allclose(again.transform(sea.values, sensitive_features=sea.era.values), S)
    back = again.inverse_transform(lazy)
    xr.testing.assert_allclose(back, xr.dot(S, fitted.archetype_maps_, dim="archetype"))
    assert back.units == "K"


@pytest.mark.parametrize(
    "form",
    [
        "by cell",
        "classic",
        "two files",
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("by time", "v2", "netcdf4")),
    ],
)
def test_commands(form, sea, by_hand, fairaa, tmp_path):
    inputs = "a.nc b.nc" if form == "two files" else "sea"
    if form == "two files":
        sea[:25].to_netcdf("a.nc", engine="scipy")
        sea[25:].drop_encoding().to_netcdf("b.nc", engine="h5netcdf")
    elif form in ("classic", "netcdf4"):
        sea.to_netcdf("sea", engine="scipy" if form == "classic" else "h5netcdf")
    else:
        chunks = {"lat": 2, "lon": 4} if form == "by cell" else {"time": 16}
        sea.chunk(chunks).to_zarr("sea", zarr_format=2 if form == "v2" else 3)
    with dask.config.set({"fairaa.span-bytes": 8000, "fairaa.stream-bytes": 5000}):
        options = "--sample-dim time --sensitive era --feature-weights coslat --work-dir work"
        summary = fairaa(f"fit {inputs} -k 3 {options} --equalize means --out r.zarr --json")
        fairaa(f"transform r.zarr {inputs} --out s.zarr")
    assert summary["n_passes"] == 1 + (form == "by cell")
    assert not list(tmp_path.glob("work/*"))
    for store in map(xr.open_zarr, ("r.zarr", "s.zarr")):
        assert store.archetypes.dims == ("archetype", "lat", "lon")
        assert (store.archetypes.units, store.lat.units) == ("K", "degrees_north")
        assert_allclose(store.archetypes, by_hand[0], atol=1e-3)
        assert_allclose(store.coefficients, by_hand[1], atol=1e-3)
        assert_array_equal(store.coefficients.time, sea.time)
        assert "era" not in store.variables


@settings(max_examples=20)
@given(
    st.tuples(*[st.integers(1, size) for size in (6, 3, 2, 4)]),
    st.permutations("abcd"),
    st.integers(1, 2),
    st.sampled_from([1, 10**6]),
)
def test_any_chunks_give_the_same_matrix(chunks, order, count, room):
    array = xr.DataArray(np.arange(144.0).reshape(6, 3, 2, 4), dims=list("abcd"))
    dims = list(order[:count])
    other = -array.sum(order[-1])
    both = xr.Dataset({"u": array.chunk(dict(zip("abcd", chunks, strict=True))), "v": other})
    n = np.prod([array.sizes[dim] for dim in dims])
    expected = np.hstack([x.transpose(*dims, ...).values.reshape(n, -1) for x in (array, other)])
    with dask.config.set({"fairaa.span-bytes": 600, "fairaa.stream-bytes": room}):
        staged = stage(as_data(both, sample_dims=dims), None, Progress())
    assert_array_equal(staged.data.X.to_dask(), expected)
    if room == 1:
        assert_array_equal(staged.data.X.piece(1, n).whole(), expected[1:])
    staged.close()


def test_several_variables_and_names_that_clash(sea, fairaa):
    both = xr.Dataset({"sst": sea, "wind": sea.mean("lon").assign_attrs(units="m/s")})
    both = both.rename(lon="iteration")
    both.to_zarr("in.zarr")
    fairaa("fit in.zarr -k 3 --var sst --var wind --sample-dim time --out r.zarr")
    expected = model(AA).fit(both, sample_dims="time").archetype_maps_
    xr.testing.assert_allclose(load("r.zarr").archetype_maps_, expected, atol=1e-6)
    assert_allclose(xr.open_zarr("r.zarr").archetypes_wind, expected.wind, atol=1e-6)


def test_cells_as_samples(sea):
    fitted = model(AA, missing="drop")
    S = fitted.fit_transform(sea.chunk(lat=2), sample_dims=("lat", "lon"))
    assert S.dims == ("lat", "lon", "archetype")
    X = sea.values.reshape(60, 30).T
    wet = ~np.isnan(X[:, 0])
    assert_allclose(S.values.reshape(30, 3)[wet], model(AA).fit_transform(X[wet]), atol=1e-5)
    assert np.isnan(S.values[:2, :2]).all()
    assert_array_equal(fitted.to_xarray().lat, sea.lat.values.repeat(6)[wet])


def test_a_zarr_array_in_passes(sea, tmp_path):
    array = zarr.create_array(tmp_path, data=sea.values, chunks=(7, 5, 6), dimension_names=sea.dims)
    expected = model(AA).fit(sea, sample_dims="time").rss_
    with dask.config.set({"fairaa.sample-rows": 30, "fairaa.span-bytes": 4000}):
        fitted = model(AA).fit(array, sample_dims="time")
    assert fitted.n_passes_ > 2
    assert fitted.rss_ == pytest.approx(expected, rel=1e-3)


def test_mistakes(sea):
    fitted = model(AA).fit(sea, sample_dims="time")
    gap = sea.copy()
    gap[3, 4, 5] = np.nan
    for message, mistake in {
        "sample_dims": lambda: AA().fit(sea),
        "no dimension 'day'": lambda: AA().fit(sea, sample_dims="day"),
        r"sst\[lat=80, lon=300\]": lambda: AA().fit(gap, sample_dims="time"),
        "along 'lat'": lambda: FairAA().fit(sea, sample_dims="time", sensitive_features="lat"),
        "coordinate 'lat' differs": lambda: fitted.transform(sea[:, ::-1]),
        "fitted in 'K'": lambda: fitted.transform(sea.assign_attrs(units="degC")),
        "the model's are": lambda: fitted.transform(sea[:, 1:]),
    }.items():
        with pytest.raises(InputError, match=message):
            mistake()


def test_the_summary_describes_a_map_by_its_dates(sea, fairaa):
    sea.to_netcdf("sea.nc", engine="scipy")
    printed = fairaa("fit sea.nc -k 2 --sample-dim time --out r.zarr")
    for row in load("r.zarr").arch_coefficients_.argmax(axis=1):
        assert f"led by {str(sea['time'].values[row])[:7]} (" in printed
