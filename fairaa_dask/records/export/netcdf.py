"""A grid's result as a NetCDF file: the archetypes as maps, and the mixtures along the samples."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
import zarr

from fairaa_dask import __version__
from fairaa_dask.errors import StoreError
from fairaa_dask.inputs.grids import Grid
from fairaa_dask.inputs.labels import kept_attrs
from fairaa_dask.records.grid import ARCHETYPES, flat_archetypes
from fairaa_dask.records.identity import read_identity
from fairaa_dask.records.intervals import Intervals
from fairaa_dask.records.names import NAME
from fairaa_dask.records.rows import COEFFICIENTS, ERROR, given_name, read_rows
from fairaa_dask.storage.codec import Record, free_name
from fairaa_dask.storage.files import attempting
from fairaa_dask.storage.leases import replacing_as_owner

_SHARES = {"long_name": "share of each archetype", "units": "1"}
_ATTRIBUTE_TYPES = ({str}, {int}, {float}, {int, float})


def archetypes_dataset(record: Record, grid: Grid, names: tuple[str, ...] | None) -> xr.Dataset:
    """Return the maps of the archetypes and of any intervals, with the model's identity."""
    identity, intervals = read_identity(record), Intervals.read(record)
    arrays, attrs = {ARCHETYPES: flat_archetypes(record)}, {"title": identity.line()}
    attrs |= {"model_id": identity.model_id, "source": f"fairaa-dask {__version__}"}
    if intervals:
        arrays |= {"archetypes_lower": intervals.lower, "archetypes_upper": intervals.upper}
        attrs["comment"] = intervals.sentence()
    dataset = xr.Dataset(coords={NAME: ("archetype", list(names))} if names else {}, attrs=attrs)
    for title, values in arrays.items():
        for field, maps in grid.maps(values).items():
            dataset[f"{title}_{field}" if grid.fields[1:] else title] = maps
    return dataset


def mixtures_dataset(
    group: zarr.Group, grid: Grid, withheld: Collection[str], taken: Collection[Any]
) -> xr.Dataset:
    """Return S lazily, along the sample dimensions if their coordinates tell the rows apart."""
    rows, dataset = read_rows(group), xr.Dataset()
    for name in (x for x in rows.arrays if x not in withheld):
        values, attrs = rows.arrays[name], rows.attrs[name]
        if name in (COEFFICIENTS, ERROR):
            dims = ("sample", "archetype")[: values.ndim]
            # netCDF4 warns of a dtype that spells out its byte order, as Zarr's do.
            native = values.map_blocks(np.asarray, meta=np.empty(0, values.dtype.name))
            dataset[name] = dims, native, _SHARES if name == COEFFICIENTS else {}
        else:
            label = free_name(given_name(name, attrs), {*map(str, dataset.variables), *taken})
            values = values.astype(object) if values.dtype.kind == "T" else values
            dataset.coords[label] = "sample", np.asarray(values), kept_attrs(attrs)
    along = list(grid.sample_dims)
    if not set(along) <= set(dataset.coords) or along == ["sample"]:
        return dataset
    if len(along) == 1:
        return dataset.swap_dims(sample=along[0])
    stacked = dataset.drop_vars("sample", errors="ignore").set_index(sample=along)
    if not stacked.indexes["sample"].is_unique:
        return dataset
    return stacked.unstack("sample").transpose("archetype", ...)


def write_netcdf(dataset: xr.Dataset, path: Path) -> None:
    """Write the file atomically. It replaces only an earlier export, and so never the data."""
    if path.exists() and not _is_export(path):
        raise StoreError(f"{path} was not written by an export, so it is never replaced.")
    for variable in dataset.variables.values():
        variable.attrs = _writable(variable.attrs)
    encoding = {name: {"_FillValue": None} for name in dataset.indexes}  # as CF asks of an axis
    with attempting(f"write {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing_as_owner(path) as draft:
            dataset.to_netcdf(draft, engine="netcdf4", encoding=encoding)


def _is_export(path: Path) -> bool:
    try:
        with netCDF4.Dataset(path) as file:
            return str(getattr(file, "source", "")).startswith("fairaa-dask ")
    except OSError:
        return False


def _writable(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """Keep text and numbers, and turn into JSON what a Zarr store may hold but NetCDF may not."""
    return {
        name: value
        if {type(x) for x in (value if isinstance(value, list) else [value])} in _ATTRIBUTE_TYPES
        else json.dumps(value)
        for name, value in attrs.items()
    }
