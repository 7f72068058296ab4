"""Opens NetCDF files and Zarr groups as lazy Datasets, and turns those into `Data`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import zarr

from fairaa_dask.deferred import xr
from fairaa_dask.errors import InputError
from fairaa_dask.inputs.arrays import RowArray
from fairaa_dask.inputs.data import Data, Provenance
from fairaa_dask.inputs.feature_weights import COSLAT, latitudes
from fairaa_dask.inputs.grids.labelled import Layout, Samples, candidates, labelled_data
from fairaa_dask.inputs.grids.netcdf import lazy_netcdf
from fairaa_dask.inputs.labels import kept_attrs, with_times
from fairaa_dask.inputs.matrices import checked
from fairaa_dask.inputs.values import dimensions, masked_variable
from fairaa_dask.inputs.zarr_arrays import ZarrArray
from fairaa_dask.inputs.zarr_stores import arrays_in
from fairaa_dask.storage.locations import Location, resolve


@contextmanager
def open_netcdf(
    files: Sequence[Location], sensitive: Sequence[str], weights: str | None, layout: Layout
) -> Iterator[Data]:
    """Open NetCDF files as `Data`, one after another along the first sample dimension."""
    if len({resolve(file) for file in files}) < len(files):
        raise InputError("A file is given twice, so its samples would count twice.")
    with ExitStack() as stack:
        beside = _beside(sensitive, weights, layout)
        datasets = [stack.enter_context(lazy_netcdf(file, layout, beside)) for file in files]
        layout = replace(layout, variables=[x.rpartition("/")[2] for x in layout.variables])
        layout, beside = _chosen(datasets[0], layout, beside, files[0])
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
    arrays = {name: array for name, array in arrays_in(node, location).items() if array.ndim}
    outline = _outline(node, arrays)
    layout, beside = _chosen(outline, layout, _beside(sensitive, weights, layout), location)
    for name in (x for x in (*sensitive, weights) if x and "." not in x):
        Samples.names(outline, name)  # its error lists all arrays, and not only those that are used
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


def _beside(sensitive: Sequence[str], weights: str | None, layout: Layout) -> list[str]:
    """List the variables that are read as attributes or as weights."""
    return [name for name in (*sensitive, weights, layout.feature_weights) if name]


def _joined(datasets: Sequence[xr.Dataset], layout: Layout, beside: Sequence[str]) -> xr.Dataset:
    """Concatenate files along the first sample dimension, if their grids and units agree."""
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
    found = {x: v for x, v in dataset.variables.items() if x in names and x not in dataset.indexes}
    return dataset.assign({x: masked_variable(v, v.dims, x) for x, v in found.items()})


def _dims(array: zarr.Array) -> list[str]:
    return [name or f"dim_{axis}" for axis, name in enumerate(dimensions(array))]


def _outline(node: zarr.Group | zarr.Array, arrays: Mapping[str, zarr.Array]) -> xr.Dataset:
    """Return the names, dimensions and attributes of a group's arrays, without their values."""
    listed = [str(each.attrs.get("coordinates", "")) for each in (node, *arrays.values())]
    variables = {
        name: xr.Variable((), 0, dict(array.attrs)).set_dims(dict.fromkeys(_dims(array), 1))
        for name, array in arrays.items()
    }
    return xr.Dataset(variables).set_coords(sorted(set(" ".join(listed).split()) & set(arrays)))


def _variable(array: ZarrArray) -> xr.Variable:
    values: Any = array.to_dask()
    values = values.astype(object) if values.dtype.kind == "T" else values
    attrs = kept_attrs(array.array.attrs)
    return xr.Variable(_dims(array.array), values, attrs, array.packing.encoding)


def _chosen(
    dataset: xr.Dataset, layout: Layout, beside: list[str], where: Any
) -> tuple[Layout, list[str]]:
    """Choose the variables that were named, else the model's, else X, else the only candidate.

    `beside` comes back with the latitudes that "coslat" needs, which may be no coordinates.
    """
    if layout.feature_weights == COSLAT:
        beside = beside + [name for name in latitudes(dataset) if name in dataset.data_vars]
    names, dims = layout.wanted or ["X"] * ("X" in dataset.data_vars), layout.sample_dims or ()
    found = candidates(dataset, dims, beside, maps_only=True)
    absent = [name for name in names if name not in dataset.variables]
    if absent or (not names and len(found) != 1):
        problem = f"no array {absent[0]!r}" if absent else f"{len(found)} arrays to choose from"
        held = (f"{x}({', '.join(map(str, v.dims))})" for x, v in dataset.data_vars.items())
        raise InputError(
            f"{where} has {problem}. Name the data with `use_rep`, and their samples with "
            f"`sample_dims`. It has: {', '.join(held) or 'none'}."
        )
    names = names or found
    if both := [name for name in names if name in beside]:
        raise InputError(f"{both[0]!r} cannot be both the data and an attribute or weights.")
    return replace(layout, variables=names, one_array=len(names) == 1), beside


def _data(
    dataset: xr.Dataset,
    sensitive: Sequence[str],
    weights: str | None,
    layout: Layout,
    stored: Mapping[str, RowArray],
) -> Data:
    """Turn the chosen variables of an opened Dataset into checked `Data`."""
    data = labelled_data(dataset, list(sensitive) or None, weights, layout, stored)
    return checked(replace(data, provenance=Provenance.named(sensitive, weights)))
