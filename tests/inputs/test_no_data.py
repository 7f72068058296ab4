"""Whatever the netCDF4 library or xarray masks is missing here too, on files that they wrote."""

import itertools
import warnings

import dask.array as da
import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

from fairaa_dask import AA, FairAA, load
from fairaa_dask.errors import DataWarning, InputError

pytestmark = [
    pytest.mark.filterwarnings("ignore:Consolidated metadata"),
    pytest.mark.filterwarnings("error:.*(_FillValue|missing_value|valid.(range|min|max))"),
    pytest.mark.filterwarnings("ignore::xarray.SerializationWarning"),
]

PACKED = {"scale_factor": np.float32(0.1), "add_offset": np.float32(273.15)}
UNSIGNED = {"_Unsigned": "true"}
DEFAULT = netCDF4.default_fillvals

# The stored type, its attributes, values that mean no data, and values next to those that do not.
DECLARATIONS = {
    "default fill f4": ("f4", {}, [DEFAULT["f4"]], []),
    "default fill f8": ("f8", {}, [DEFAULT["f8"]], []),
    "default fill i4": ("i4", {}, [DEFAULT["i4"]], []),
    "default fill packed": ("i2", PACKED, [-32767], [-32766]),
    "default fill and marker": ("i2", {"missing_value": np.int16(-9)}, [-32767, -9], [-8]),
    "own fill": ("i2", {"_FillValue": np.int16(-9)}, [-9], [-32767]),
    "bytes": ("i1", {"valid_max": np.int8(110)}, [111], [-127, 110]),
    "range": ("f4", {"valid_range": np.float32([0.1, 120.1])}, [0, 121], [0.1, 120.1]),
    "least": ("f8", {"valid_min": 0.0}, [-1e-9], [0]),
    "packed range": ("i2", PACKED | {"valid_range": np.int16([3, 121])}, [2, 122], [3, 121]),
    "negative scale": ("i2", {"scale_factor": -0.3, "valid_max": np.int16(120)}, [121], [120]),
    "markers": ("f4", {"missing_value": np.float32([-999.9, 1e20])}, [-999.9, 1e20], []),
    "unsigned marker": ("i1", UNSIGNED | {"missing_value": np.int8(-1)}, [-1], [-2]),
    "unsigned range": ("i1", UNSIGNED | PACKED | {"valid_range": np.int8([1, -6])}, [0, -5], [-6]),
}
SURPLUS = {"default fill f8", "default fill i4", "bytes", "least", "unsigned marker"}


def model(kind=AA):
    return kind(1 if kind is AA else 2, n_init=1, random_state=0, missing="drop")


def rows_of(fitted):
    return np.asarray(fitted.to_xarray()["sample"])


def assert_fits(fitted, X):
    """`fitted` left out the rows of X with a NaN, and reports the error of the others."""
    kept = np.flatnonzero(~np.isnan(X).any(axis=1))
    assert_array_equal(rows_of(fitted), kept)
    residual = X[kept] - np.asarray(fitted.coefficients_) @ fitted.archetypes_
    assert fitted.rss_ == pytest.approx((residual**2).sum(), rel=1e-3)


def raw_values(dtype, special):
    raw = np.random.default_rng(0).integers(10, 100, (40, 3)).astype(dtype)
    raw[5 : 5 + len(special), 1] = special
    return raw


def write_netcdf(path, variables, form="NETCDF4"):
    """`variables` gives each one's dimensions, stored values and attributes."""
    with netCDF4.Dataset(path, "w", format=form) as file:
        for name, (dims, raw, attrs) in variables.items():
            for dim, size in zip(dims, raw.shape, strict=True):
                if dim not in file.dimensions:
                    file.createDimension(dim, size)
            variable = file.createVariable(
                name, raw.dtype, tuple(dims), fill_value=attrs.get("_FillValue")
            )
            variable.setncatts({key: x for key, x in attrs.items() if key != "_FillValue"})
            variable.set_auto_maskandscale(False)
            variable[:] = raw


def read_by_netcdf4(path):
    with netCDF4.Dataset(path) as file:
        return file["X"][:].astype(float).filled(np.nan)


@pytest.mark.parametrize(
    ("case", "form"),
    [
        pytest.param(case, form, marks=[pytest.mark.slow] * (case in SURPLUS))
        for case, form in zip(DECLARATIONS, itertools.cycle(["NETCDF3_CLASSIC", "NETCDF4"]))
    ],
)
def test_what_netcdf4_masks_is_missing(case, form, fairaa):
    dtype, attrs, missing, data = DECLARATIONS[case]
    if wild := {"own fill": "-32767", "default fill packed": r"-3003\.45"}.get(case):
        warnings.filterwarnings("ignore", f"{wild} looks like a code for a missing", DataWarning)
    raw = raw_values(dtype, missing + data)
    write_netcdf("in.nc", {"X": ("nd", raw, attrs)}, form)
    X = read_by_netcdf4("in.nc")
    assert np.isnan(X).sum() == len(missing)
    fairaa("fit in.nc -k 1 --missing drop --out r.zarr")
    assert_fits(load("r.zarr"), X)
    assert_fits(model().fit(xr.load_dataset("in.nc"), sample_dims="n"), X)
    if "default" not in case:  # Zarr has no default marker
        plain = {name: np.asarray(value).tolist() for name, value in attrs.items()}
        assert_fits(model().fit(zarr.create_array({}, data=raw, attributes=plain)), X)


@pytest.mark.parametrize("version", [2, 3])
def test_a_valid_range_survives_xarrays_copy_to_zarr(version, fairaa):
    attrs = PACKED | {"valid_range": np.int16([3, 121]), "_FillValue": np.int16(50)}
    write_netcdf("in.nc", {"X": ("nd", raw_values("i2", [2, 3, 50, 121, 122]), attrs)})
    X = read_by_netcdf4("in.nc")
    xr.load_dataset("in.nc").to_zarr("in.zarr", zarr_format=version)
    for place, options in enumerate(("", "--sample-dim n")):
        fairaa(f"fit in.zarr -k 1 --missing drop {options} --out {place}.zarr")
        assert_fits(load(f"{place}.zarr"), X)
    assert_fits(model().fit(xr.open_zarr("in.zarr").X), X)


@pytest.mark.parametrize("name", ["_FillValue", "missing_value"])
@pytest.mark.parametrize("marker", [1e20, -999.9, "-9999"])
def test_a_marker_is_compared_in_the_stored_precision(name, marker, tmp_path):
    raw = raw_values("f4", [float(marker)])
    X = np.where(raw == np.float32(marker), np.nan, raw)
    array = zarr.create_group(tmp_path).create_array(
        "X", data=raw, attributes={name: marker}, dimension_names="nd"
    )
    assert_fits(model().fit(array), X)
    assert_fits(model().fit(da.from_zarr(array)), X)
    assert_fits(model().fit(xr.DataArray(raw, attrs={name: marker})), X)
    if name == "missing_value":  # xarray refuses such a _FillValue
        assert_fits(model().fit(xr.open_zarr(tmp_path, consolidated=False).X), X)


def test_a_netcdf4_variable_and_a_list_of_its_rows_keep_their_masks(tmp_path):
    write_netcdf(tmp_path / "in.nc", {"X": ("nd", raw_values("f8", [-9]), {"_FillValue": -9})})
    X = read_by_netcdf4(tmp_path / "in.nc")
    with netCDF4.Dataset(tmp_path / "in.nc") as file:
        assert_fits(model().fit(file["X"]), X)
        assert_fits(model().fit(list(file["X"])), X)


def test_attributes_and_weights_are_masked_too(fairaa):
    X, z, w = raw_values("f8", []), np.arange(40, dtype="i4") % 2, np.ones(40, "f4")
    z[3], z[4], w[8] = DEFAULT["i4"], 9, DEFAULT["f4"]
    limit = {"valid_max": np.int32(1)}
    write_netcdf("in.nc", {"X": ("nd", X, {}), "z": ("n", z, limit), "w": ("n", w, {})})
    fairaa("fit in.nc -k 2 --sensitive z --weights w --missing drop --out r.zarr")
    with xr.open_dataset("in.nc") as dataset:
        lazy = model(FairAA).fit(X, sensitive_features=dataset.z, sample_weight=dataset.w)
        for fitted in (load("r.zarr"), lazy):
            assert_array_equal(rows_of(fitted), np.delete(np.arange(40), [3, 4, 8]))


@pytest.mark.parametrize("version", [2, 3])
def test_a_marker_in_text_is_no_group(version, fairaa):
    z = np.array(["f", "m"] * 19 + ["NA"] * 2)
    dataset = xr.Dataset({"X": (("n", "d"), raw_values("f8", [])), "z": ("n", z)})
    dataset.z.attrs["missing_value"] = "NA"
    with warnings.catch_warnings(action="ignore"):  # Zarr has not settled how it stores text
        dataset.to_zarr("in.zarr", zarr_format=version)
    assert xr.open_zarr("in.zarr").z.isnull().sum() == 2
    fairaa("fit in.zarr -k 2 --sensitive z --missing drop --out r.zarr")
    assert_array_equal(rows_of(load("r.zarr")), np.arange(38))


def test_each_joined_file_has_its_own_packing(fairaa):
    limits = {"valid_range": np.int16([0, 100])}
    for name, scale in (("a.nc", 0.37), ("b.nc", 0.5113)):
        attrs = limits | {"scale_factor": scale}
        write_netcdf(name, {"X": ("nd", raw_values("i2", [101] * (name == "a.nc")), attrs)})
    X = np.vstack([read_by_netcdf4("a.nc"), read_by_netcdf4("b.nc")])
    fairaa("fit a.nc b.nc -k 1 --missing drop --out r.zarr")
    assert_fits(load("r.zarr"), X)
    joined = xr.concat([xr.load_dataset(name).X for name in ("a.nc", "b.nc")], "n")
    assert_fits(model().fit(joined), X)


def test_a_range_is_not_applied_to_computed_values(tmp_path):
    X = raw_values("f8", [])
    write_netcdf(tmp_path / "in.nc", {"X": ("nd", X, {"valid_min": 0.0})})
    given = xr.load_dataset(tmp_path / "in.nc").X
    with pytest.warns(DataWarning, match="valid_min of 'X' is not applied"):
        assert_fits(model().fit((given - 50).assign_attrs(given.attrs)), X - 50)


@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ({"missing_value": "none"}, "is no number"),
        ({"valid_range": [0, 1, 2]}, "not two numbers"),
        ({"valid_range": [20.5, 30.5], "scale_factor": 1.0}, "not of stored values"),
        ({"valid_range": [0.0, 200.0], "scale_factor": 1.0}, "applied to the packed integers"),
    ],
)
def test_a_doubtful_declaration_warns(attrs, message):
    raw = raw_values("i2", [])
    with pytest.warns(DataWarning, match=message):
        assert_fits(model().fit(zarr.create_array({}, data=raw, attributes=attrs)), raw)


def test_a_scale_that_is_no_number_is_refused():
    array = zarr.create_array({}, data=raw_values("i2", []), attributes={"scale_factor": "big"})
    with pytest.raises(InputError, match=r"scale_factor .* not a number"):
        model().fit(array)


def test_a_fill_value_of_zero_in_format_2_is_the_users_choice(tmp_path):
    raw = raw_values("i2", [0])
    dataset = xr.Dataset({"X": (("n", "d"), raw)})
    dataset.to_zarr(tmp_path / "in", zarr_format=2, encoding={"X": {"_FillValue": 0}})
    array = zarr.open_array(tmp_path / "in/X")
    with pytest.warns(DataWarning, match="attribute _FillValue to 0 .* or to None"):
        assert_fits(model().fit(array), raw)
    for choice, X in ((0, xr.open_zarr(tmp_path / "in").X.values), (None, raw)):
        array.attrs["_FillValue"] = choice
        assert_fits(model().fit(array), X)


def test_a_damaged_compressed_chunk_is_named(fairaa, tmp_path):
    rng = np.random.default_rng(0)
    dataset = xr.Dataset({"X": (("n", "d"), rng.random((2000, 3))), "w": ("n", rng.random(2000))})
    for name in dataset:
        dataset.to_netcdf("in.nc", engine="h5netcdf", encoding={name: {"zlib": True}})
        with h5py.File("in.nc") as file:
            start = file[name].id.get_chunk_info(0).byte_offset
        with (tmp_path / "in.nc").open("r+b") as file:
            file.seek(start + 100)
            file.write(bytes(100))
        output = fairaa("fit in.nc -k 2 --weights w --out r.zarr", fails=True)
        assert f"Cannot read {name!r} in in.nc" in output
