"""NetCDF files in the netCDF library's formats, and the latitude that weighs a grid's cells."""

import pickle
from functools import partial
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from fairaa_dask import AA, FairAA, load
from fairaa_dask.errors import InputError
from fairaa_dask.inputs.grids.files import open_netcdf
from fairaa_dask.inputs.grids.labelled import Layout

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

FIT = "-k 2 --sample-dim time --out r.zarr --overwrite"
VALUES = np.random.default_rng(0).random((30, 4, 3))


def assert_fitted(values, kind=AA, **options):
    expected = kind(2, n_init=1, random_state=0).fit(values.reshape(30, -1), **options)
    assert_allclose(load("r.zarr").archetypes_, expected.archetypes_, atol=1e-6)


def read(name="in.nc", **layout):
    """The values and the feature weights that a command would fit."""
    with open_netcdf([name], (), None, Layout(sample_dims=["time"], **layout)) as data:
        return data.X.to_dask().compute().reshape(30, -1, 3), data.feature_weights


def write(form="NETCDF4", records=False, **storage):
    with netCDF4.Dataset("in.nc", "w", format=form) as file:
        sizes = {"time": None if records else 30, "y": 4, "x": 3}
        dims = [file.createDimension(*each) for each in sizes.items()]
        file.createVariable("sst", "f8", dims, **storage)[:] = VALUES


@pytest.mark.parametrize("compression", ["zstd", "bzip2"])
def test_the_librarys_compressions(compression, fairaa):
    with netCDF4.Dataset("probe.nc", "w") as file:
        if not getattr(file, f"has_{compression}_filter")():
            pytest.skip(f"this build of netCDF4 lacks {compression}")
    write(compression=compression)
    assert_array_equal(read()[0], VALUES)


@pytest.mark.parametrize("records", [False, True])
@pytest.mark.parametrize(
    "form", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", "NETCDF4"]
)
def test_a_file_is_read_whole_or_refused(form, records, fairaa):
    write(form, records)
    assert_array_equal(read()[0], VALUES)
    lost = 400 if form == "NETCDF3_64BIT_DATA" else 8
    Path("cut.nc").write_bytes(Path("in.nc").read_bytes()[:-lost])
    assert "Cannot read cut.nc" in fairaa(f"fit cut.nc {FIT}", fails=True)


def write_groups(name="in.nc", **more):
    """The coordinates are in the root, the data in a group, and the attribute in another."""
    coords = {"time": np.arange(30), "lat": ("lat", [0, 20, 40, 60], {"units": "degrees_north"})}
    groups = {
        "/": xr.Dataset(coords=coords),
        "meta": xr.Dataset({"era": ("time", np.arange(30) // 15)}),
        "ocean/top": xr.Dataset({"sst": (("time", "lat", "lon"), VALUES)}),
    }
    xr.DataTree.from_dict(groups | more).to_netcdf(name, engine="netcdf4")


@pytest.mark.parametrize("var", ["", "--var /ocean/top/sst"])
def test_data_in_a_group(var, fairaa):
    write_groups()
    fairaa(f"fit in.nc {var} --sensitive meta/era --equalize means --feature-weights coslat {FIT}")
    area = np.cos(np.deg2rad([0, 20, 40, 60])).repeat(3)
    fair = partial(FairAA, equalize="means")
    assert_fitted(VALUES, fair, sensitive_features=np.arange(30) // 15, feature_weights=area)
    assert_array_equal(load("r.zarr").archetype_maps_.lat, [0, 20, 40, 60])
    fairaa("transform r.zarr in.nc --out s.zarr")
    assert_allclose(xr.open_zarr("s.zarr").coefficients, load("r.zarr").coefficients_, atol=1e-5)


def test_several_groups_with_data_need_a_choice(fairaa):
    write_groups(land=xr.Dataset({"sst": (("time", "lat", "lon"), VALUES**2)}))
    for given, cause in {
        "": "land/sst",
        "--var sst": "ocean/top/sst",
        "--var air/sst": "no group '/air'",
        "--var land/sst --var ocean/top/sst": "in one group",
    }.items():
        assert cause in fairaa(f"fit in.nc {given} {FIT}", fails=True)
    fairaa(f"fit in.nc --var land/sst {FIT}")
    assert_fitted(VALUES**2)
    assert "Several groups" in fairaa("transform r.zarr in.nc --out s.zarr", fails=True)
    fairaa("transform r.zarr in.nc --var land/sst --out s.zarr")


def test_a_groups_dimension_hides_the_roots(fairaa):
    write()
    with netCDF4.Dataset("in.nc", "a") as file:
        coarse = file.createGroup("coarse")
        coarse.createDimension("y", 2)
        coarse.createVariable("sst", "f8", ("time", "y", "x"))[:] = VALUES[:, :2]
        file.createVariable("y", "f8", "y")[:] = np.arange(4)
    assert_array_equal(read()[0], VALUES)
    assert_array_equal(read(variables=["coarse/sst"])[0], VALUES[:, :2])


def test_a_group_can_be_sent_to_a_worker(tmp_path):
    write_groups(tmp_path / "in.nc")
    with open_netcdf([tmp_path / "in.nc"], (), None, Layout(sample_dims=["time"])) as data:
        sent = pickle.dumps(data.X.to_dask())
    assert_array_equal(pickle.loads(sent), VALUES.reshape(30, -1))


TRUE = np.linspace(30, 80, 12).reshape(4, 3)
ROTATED = np.array([-20.0, -5, 10, 25])
NORTH = (("y", "x"), TRUE, {"units": "degrees_north"})
LATITUDES = {
    "lat counts rows": ({"lat": ("y", np.arange(4)), "latitude": NORTH}, TRUE),
    "lat is a length": (
        {"lat": ("y", np.arange(4), {"units": "km"}), "nav_lat": (("y", "x"), TRUE)},
        TRUE,
    ),
    "radians": (
        {"phi": (("y", "x"), np.deg2rad(TRUE), {"standard_name": "latitude", "units": "radian"})},
        TRUE,
    ),
    "rotated": (
        {"lat": NORTH, "j": ("y", ROTATED, {"standard_name": "grid_latitude", "units": "degrees"})},
        ROTATED.repeat(3),
    ),
    "rotated by name": ({"lat": NORTH, "rlat": ("y", ROTATED)}, ROTATED.repeat(3)),
}


def field(coords):
    return xr.DataArray(VALUES, coords, ("time", "y", "x"), "sst")


@pytest.mark.parametrize("case", LATITUDES)
def test_coslat_takes_the_latitude_that_the_file_declares(case, fairaa):
    coords, degrees = LATITUDES[case]
    field(coords).to_netcdf("in.nc")
    assert_allclose(read(feature_weights="coslat")[1], np.cos(np.deg2rad(degrees)).ravel())


@pytest.mark.parametrize("inputs", ["a.nc b.nc", "in.zarr"])
def test_the_latitude_need_not_be_listed_as_a_coordinate(inputs, fairaa):
    dataset = field(LATITUDES["lat counts rows"][0]).reset_coords("latitude")
    dataset.to_zarr("in.zarr")
    dataset.isel(time=slice(10)).to_netcdf("a.nc")
    dataset.isel(time=slice(10, None)).to_netcdf("b.nc")
    fairaa(f"fit {inputs} --feature-weights coslat {FIT}")
    assert_fitted(VALUES, feature_weights=np.cos(np.deg2rad(TRUE)).ravel())


def test_coslat_is_refused_where_it_is_no_area():
    north = ("y", np.arange(4.0), {"standard_name": "projection_y_coordinate", "units": "km"})
    for coords, cause in (
        ({"y": north, "lat": NORTH}, "map projection"),
        ({"lat": (*north[:2], {"units": "km"})}, "needs a latitude"),
    ):
        with pytest.raises(InputError, match=cause):
            AA(2).fit(field(coords), sample_dims="time", feature_weights="coslat")
