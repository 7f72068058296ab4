"""Missing values and lost chunks in what Dask computes, and in arrays that are passed beside X."""

import dask.array as da
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from fairaa_dask import AA, FairAA, load
from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.inputs.adapters import as_data


def model(kind=AA, k=1):
    return kind(k, n_init=1, random_state=0, missing="drop")


@pytest.fixture
def X():
    return np.random.default_rng(0).uniform(1, 2, (40, 3))


def test_what_dask_computes_from_markers_warns(X, tmp_path):
    zarr.create_array(tmp_path, data=X, attributes={"missing_value": 0})
    with pytest.warns(DataWarning, match="Dask does not mask"):
        model().fit(da.from_zarr(tmp_path)[:, :2])


def test_a_lost_chunk_behind_dask_warns(X, tmp_path):
    zarr.create_array(tmp_path, data=X, chunks=(10, 3))
    (tmp_path / "c/2/0").unlink()
    stored = da.from_zarr(tmp_path)
    for given, weights in ((stored * 2, None), (X, stored[:, 0])):
        with pytest.warns(DataWarning, match="1 of the 4 chunks"):
            model().fit(given, sample_weight=weights)


def test_an_unwritten_feature_weight_counts_as_zero(X, fairaa):
    with netCDF4.Dataset("in.nc", "w") as file:
        dims = [file.createDimension(*each) for each in zip("nd", X.shape, strict=True)]
        file.createVariable("X", "f8", dims)[:] = X
        file.createVariable("area", "f4", dims[1:])[:2] = 1
    options = "--sample-dim n --feature-weights area --out r.zarr"
    assert "1 cells have no feature weight" in fairaa(f"fit in.nc -k 1 {options}")
    assert_allclose(load("r.zarr").rss_, model().fit(X[:, :2]).rss_, rtol=1e-6)


def test_a_missing_feature_weight_of_a_table_is_refused(X):
    weights, attrs = np.array([1.0, 99, 1]), {"missing_value": 99}
    for given in (
        np.ma.masked_equal(weights, 99),
        zarr.create_array({}, data=weights, attributes=attrs),
        xr.DataArray(weights, attrs=attrs),
    ):
        with pytest.raises(InputError, match="must be finite"):
            model().fit(X, feature_weights=given)


def test_an_attribute_over_two_sample_dimensions_keeps_its_mask(X):
    z = np.arange(40).reshape(8, 5) % 3
    z[1, 2] = -9
    grid = xr.DataArray(X.reshape(8, 5, 3), dims=("y", "x", "band"))
    stored = zarr.create_array({}, data=z, attributes={"_FillValue": -9})
    for given in (np.ma.masked_equal(z, -9), stored):
        fitted = model(FairAA, 2).fit(grid, sensitive_features=given, sample_dims=("y", "x"))
        assert_array_equal(fitted.to_xarray()["sample"], np.delete(np.arange(40), 7))


@pytest.mark.parametrize("fill", [None, -1])
def test_codes_that_masking_would_round_are_refused(X, fill, tmp_path):
    codes = xr.DataArray(2**53 + np.arange(40) % 3, dims="n", name="z")
    codes.to_netcdf(tmp_path / "z.nc", encoding={"z": {"_FillValue": fill}})
    with xr.open_dataarray(tmp_path / "z.nc") as z:
        for given in [z] if fill is None else [z, z.compute()]:
            with pytest.raises(InputError, match="may merge groups"):
                model(FairAA, 2).fit(X, sensitive_features=given)


def test_large_codes_under_a_mask_stay_apart(X):
    z = np.ma.masked_array(2**53 + np.arange(40) % 3, np.arange(40) == 7)
    assert as_data(X, z).attributes[0].labels == (2**53, 2**53 + 1, 2**53 + 2)
