"""Opens NetCDF files and Zarr groups as lazy Datasets, and turns those into `Data`."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import xarray as xr
import zarr
from xarray.core import indexing

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.adapters import checked
from fairaa_dask.inputs.arrays import RowArray
from fairaa_dask.inputs.data import Data, Provenance
from fairaa_dask.inputs.grids.labelled import Layout, candidates, labelled_data
from fairaa_dask.inputs.labels import kept_attrs, with_times
from fairaa_dask.inputs.values import dimensions, masked_variable
from fairaa_dask.inputs.zarr_arrays import ZarrArray
from fairaa_dask.storage.format import reading
from fairaa_dask.storage.locations import Location, is_url, resolve

# SciPy refuses a classic file that is cut short, where the netCDF library would read zeros.
_ENGINES = {b"CDF\x01": "scipy", b"CDF\x02": "scipy", b"\x89HDF": "h5netcdf", b"CDF\x05": "netcdf4"}


def netcdf_engine(location: Location) -> str | None:
    """Name the xarray engine that reads this file, or None if it is no local NetCDF file."""
    path = Path(resolve(location))
    if is_url(resolve(location)) or not path.is_file():
        return None
    with reading(str(location)), path.open("rb") as file:
        return _ENGINES.get(file.read(4))


@contextmanager
def open_netcdf(
    files: Sequence[Location], sensitive: Sequence[str], weights: str | None, layout: Layout
) -> Iterator[Data]:
    """Open NetCDF files as `Data`, one after another along the first sample dimension."""
    if len({resolve(file) for file in files}) < len(files):
        raise InputError("A file is given twice, so its samples would count twice.")
    with ExitStack() as stack:
        datasets = [stack.enter_context(lazy_netcdf(file)) for file in files]
        beside = [name for name in (*sensitive, weights, layout.feature_weights) if name]
        layout = replace(layout, variables=_chosen(datasets[0], layout, beside, files[0]))
        dataset = datasets[0] if len(files) == 1 else _joined(datasets, layout, beside)
        yield _data(dataset, sensitive, weights, layout, {})


def open_zarr_grid(
    node: zarr.Group | zarr.Array,
    location: Location,
    sensitive: Sequence[str],
    weights: str | None,
    layout: Layout,
) -> Data:
    """Open a Zarr store as gridded `Data`.

    It does not go through xarray, which would read a lost chunk as the fill value.
    """
    with reading(str(location)):
        arrays = {"X": node} if isinstance(node, zarr.Array) else dict(node.arrays())
    arrays = {name: array for name, array in arrays.items() if array.ndim}
    listed = [each.attrs.get("coordinates", "") for each in (node, *arrays.values())]
    coords = {name for text in listed for name in str(text).split()}
    coords |= {name for name, array in arrays.items() if dimensions(array) == [name]}
    outline = _outline(arrays, coords)
    beside = [name for name in (*sensitive, weights, layout.feature_weights) if name]
    layout = replace(layout, variables=_chosen(outline, layout, beside, location))
    _check_present([x for x in (*sensitive, weights) if x and "." not in x], outline, location)
    used = outline[[*layout.variables, *(name for name in beside if name in outline.data_vars)]]
    stored = {
        name: ZarrArray(arrays[name], coordinate=name not in (*layout.variables, *beside))
        for name in map(str, used.variables)
    }
    variables = {name: _variable(array) for name, array in stored.items()}
    dataset = xr.Dataset(
        {name: variables[str(name)] for name in used.data_vars},
        {name: with_times(variables[str(name)]) for name in used.coords},
    )
    return _data(dataset, sensitive, weights, layout, stored)


@contextmanager
def lazy_netcdf(file: Location) -> Iterator[xr.Dataset]:
    """Open one file lazily. Times are decoded only in its coordinates."""
    engine = netcdf_engine(file)
    if engine not in xr.backends.list_engines():
        raise InputError(f"{file} is in the CDF-5 format: install the package netCDF4 to read it.")
    with reading(str(file)):
        raw = xr.open_dataset(resolve(file), engine=engine, decode_cf=False, cache=False)
    with raw:
        with reading(str(file)), warnings.catch_warnings():
            # They only say that xarray will mask several markers, or pass over an odd attribute.
            warnings.simplefilter("ignore", xr.SerializationWarning)
            variables = {x: _from_file(v, f"{x!r} in {file}") for x, v in raw.variables.items()}
            decoded = xr.decode_cf(xr.Dataset(variables, attrs=raw.attrs), decode_times=False)
        timed = {x: c.variable for x, c in decoded.coords.items() if "units" in c.attrs}
        yield decoded.assign_coords({name: with_times(coord) for name, coord in timed.items()})


def _from_file(variable: xr.Variable, what: str) -> xr.Variable:
    """Return `variable`, on disk and not decoded, such that a failed read names it as `what`."""
    attrs = dict(variable.attrs)
    if "_Unsigned" in attrs:  # the netCDF4 library also takes "True", and xarray does not
        attrs["_Unsigned"] = str(attrs["_Unsigned"]).lower()
    values = indexing.LazilyIndexedArray(_FileArray(variable, what))
    return xr.Variable(variable.dims, values, attrs, variable.encoding)


class _FileArray(xr.backends.BackendArray):
    """Puts a variable in a file behind the interface that xarray documents for lazy reads."""

    def __init__(self, variable: xr.Variable, what: str) -> None:
        self.variable, self.what = variable, what
        self.shape, self.dtype = variable.shape, variable.dtype

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, region: tuple[Any, ...]) -> Any:
        with reading(self.what):
            return self.variable[region].to_numpy()


def _joined(datasets: Sequence[xr.Dataset], layout: Layout, beside: Sequence[str]) -> xr.Dataset:
    """Concatenate files along the first sample dimension, if their cells and units agree."""
    first = datasets[0][layout.variables[0]]
    cells = layout.like.fields[0].dims if layout.like else ()
    dim = (layout.sample_dims or [dim for dim in first.dims if dim not in cells] or [None])[0]
    names = [*layout.variables, *(name for name in beside if name in datasets[0].data_vars)]
    try:
        parts = [_masked(each[names], [*names, *beside]) for each in datasets]
        for name in parts[0].variables:
            if len({part[name].attrs.get("units") for part in parts}) > 1:
                raise ValueError(f"{name!r} has other units in another file")
        return xr.concat(parts, dim, "minimal", "minimal", compat="equals", join="exact")
    except (KeyError, ValueError) as error:
        raise InputError(f"The files cannot be joined along {dim!r}: {error}") from error


def _masked(dataset: xr.Dataset, names: Sequence[str]) -> xr.Dataset:
    """Mask one file by its own packing and limits, since a join keeps only the first file's."""
    found = {x: dataset.variables[x] for x in names if x in dataset.variables}
    unindexed = {x: variable for x, variable in found.items() if x not in dataset.indexes}
    return dataset.assign({x: masked_variable(v, v.dims, x) for x, v in unindexed.items()})


def _dims(array: zarr.Array) -> list[str]:
    return [name or f"dim_{axis}" for axis, name in enumerate(dimensions(array))]


def _outline(arrays: Mapping[str, zarr.Array], coords: set[str]) -> xr.Dataset:
    """Return the names, dimensions and attributes of a group's arrays, without their values."""
    variables = {
        name: xr.Variable((), 0, dict(array.attrs)).set_dims(dict.fromkeys(_dims(array), 1))
        for name, array in arrays.items()
    }
    return xr.Dataset(variables).set_coords(sorted(coords & set(variables)))


def _variable(array: ZarrArray) -> xr.Variable:
    values: Any = array.to_dask()
    values = values.astype(object) if values.dtype.kind == "T" else values
    attrs = kept_attrs(array.array.attrs)
    return xr.Variable(_dims(array.array), values, attrs, array.packing.encoding)


def _chosen(dataset: xr.Dataset, layout: Layout, beside: Sequence[str], where: Any) -> list[str]:
    """Choose the variables that were named, else the model's, else X, else the only candidate."""
    fitted = [field.name for field in layout.like.fields] if layout.like else []
    names = list(layout.variables) or fitted or ["X"] * ("X" in dataset.data_vars)
    if not names:
        found = candidates(dataset, layout.sample_dims or (), beside)
        names = [str(x) for x in found if dataset[x].ndim > len(layout.sample_dims or [0])]
        if unknown := [dim for dim in layout.sample_dims or () if dim not in dataset.dims]:
            listed = ", ".join(map(str, dataset.dims))
            raise InputError(f"{where} has no dimension {unknown[0]!r}. It has: {listed}.")
        if len(names) != 1:
            listed = ", ".join(sorted(map(str, dataset.data_vars))) or "none"
            raise InputError(f"Name the data in {where} with --var. Its variables are: {listed}.")
    _check_present(names, dataset, where)
    if both := [name for name in names if name in beside]:
        raise InputError(f"{both[0]!r} cannot be both the data and an attribute or weights.")
    if len(set(names)) < len(names):
        raise InputError("The same variable is named twice.")
    return names


def _check_present(names: Sequence[str], dataset: xr.Dataset, where: Any) -> None:
    if absent := [name for name in names if name not in dataset.variables]:
        listed = ", ".join(sorted(map(str, dataset.variables))) or "none"
        raise InputError(f"{where} has no array {absent[0]!r}. Its arrays are: {listed}.")


def _data(
    dataset: xr.Dataset,
    sensitive: Sequence[str],
    weights: str | None,
    layout: Layout,
    stored: Mapping[str, RowArray],
) -> Data:
    """Turn the chosen variables of an opened Dataset into checked `Data`."""
    layout = replace(layout, one_array=len(layout.variables) == 1)
    data = labelled_data(dataset, list(sensitive) or None, weights, layout, stored)
    return checked(replace(data, provenance=Provenance.named(sensitive, weights)))
