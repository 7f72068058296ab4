"""A grid's result as NetCDF, read back by xarray and by the netCDF library."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

from fairaa_dask import AA, FairAA
from fairaa_dask.cli import main
from fairaa_dask.fit.saving import load_result

pytestmark = pytest.mark.filterwarnings("error:endian")

QUICK = {"n_init": 1, "random_state": 0}


@pytest.fixture
def sst(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = np.random.default_rng(0).random((24, 3, 4))
    values[:, 0, 0] = np.nan
    coords = {
        "time": xr.date_range("2000", periods=24, freq="MS", calendar="360_day"),
        "lat": ("lat", [30.0, 0, -30], {"units": "degrees_north"}),
        "lon": np.arange(4) * 90.0,
        "era": ("time", np.arange(24) % 2),
    }
    attrs = {"units": "K", "history": {"by": None}}
    return xr.DataArray(values, coords, ("time", "lat", "lon"), "sst", attrs)


def export(line):
    return CliRunner().invoke(main, f"export r.zarr {line}".split(), catch_exceptions=False)


def test_maps_and_series_with_names_and_identity(sst):
    model = FairAA(2, equalize="means", keep_errors=True, **QUICK)
    model.fit(sst, sample_dims="time", sensitive_features="era")
    model.set_archetype_names(["El Niño", "La Niña"]).save("r.zarr")
    assert "Wrote 24 rows" in export("--out r.nc").output
    read = xr.load_dataset("r.nc")
    assert set(read.data_vars) == {"archetypes", "coefficients"}
    assert "era" not in read.variables
    xr.testing.assert_equal(read["archetypes"], model.archetype_maps_.rename("archetypes"))
    assert read["coefficients"].dims == ("time", "archetype")
    assert_allclose(read["coefficients"], model.coefficients_)
    assert_array_equal(read["time"], sst["time"])
    with netCDF4.Dataset("r.nc") as file:
        assert file.model_id == load_result("r.zarr").identity.model_id
        assert (file["archetypes"].units, file["lat"].units) == ("K", "degrees_north")
        assert file["time"].calendar == "360_day"
        assert file["archetypes"][:, 0, 0].mask.all()

    assert export("--out r.nc").exit_code == 2
    assert export("--out r.nc --what archetypes --overwrite").exit_code == 0
    assert "coefficients" not in xr.load_dataset("r.nc")
    sst.drop_attrs().to_netcdf("sst.nc")
    assert "never replaced" in export("--out sst.nc --overwrite").output
    assert "as a table" in export("--out m.nc --what members").output


def test_the_mixtures_of_grid_points_are_maps(sst):
    model = AA(2, missing="drop", **QUICK)
    S = model.fit_transform(xr.Dataset({"a": sst, "b": sst**2}), sample_dims=("lat", "lon"))
    model.save("r.zarr")
    export("--out r.nc")
    read = xr.load_dataset("r.nc")
    assert_allclose(read["coefficients"].sel(lat=S["lat"]).transpose(*S.dims), S)
    assert read["lat"].units == "degrees_north"
    assert_allclose(read["archetypes_b"], model.archetype_maps_["b"])
    assert_array_equal(read["time"], sst["time"])
