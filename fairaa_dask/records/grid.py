"""A grid in a stored record, laid out so that xarray shows archetypes as maps."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from fairaa_dask.deferred import xr
from fairaa_dask.inputs.grids import Field, Grid
from fairaa_dask.inputs.labels import kept_attrs, storable, with_times
from fairaa_dask.records.rows import COEFFICIENTS
from fairaa_dask.storage.codec import Record, from_json, store_name
from fairaa_dask.storage.format import Variable

ARCHETYPES = "archetypes"


def add_grid(record: Record, grid: Grid) -> None:
    """Turn the record's flat archetypes into a map, or add a map for each of several fields.

    Call it after everything else is in the record, so that it can rename any of the user's
    dimensions and coordinates whose name is taken.
    """
    maps, names = grid.maps(record[ARCHETYPES]), _stored_names(record, grid)
    for name, coord in grid.coords.items():
        stored = storable(coord)
        dims = tuple(names[str(dim)] for dim in coord.dims)
        record.variables[names[name]] = Variable(dims, stored.values, stored.attrs)
    for field in grid.fields:
        name = ARCHETYPES
        if len(grid.fields) > 1:
            name = store_name(f"{ARCHETYPES}_{field.name}", [*record.variables, *names.values()])
        others = [names[str(x)] for x in maps[field.name].coords if x not in maps.dims]
        attrs = {**field.attrs, **({"coordinates": " ".join(others)} if others else {})}
        dims = ("archetype", *(names[dim] for dim in field.dims))
        record.variables[name] = Variable(dims, maps[field.name].values, attrs)
    record.attrs["grid"] = {
        "fields": [vars(field) for field in grid.fields],
        "coords": [
            {"name": name, "array": names[name], "dims": coord.dims}
            for name, coord in grid.coords.items()
        ],
        "sample_dims": grid.sample_dims,
        "sample_shape": grid.sample_shape,
        "from_dataset": grid.from_dataset,
    }


def read_grid(record: Record) -> Grid | None:
    """Return the grid that `add_grid` stored, or None if the data were not a grid."""
    if not (stored := record.attrs.get("grid")):
        return None
    fields = tuple(from_json(Field, each) for each in stored["fields"])
    coords = {
        each["name"]: _coordinate(record.variables[each["array"]], each["dims"])
        for each in stored["coords"]
    }
    sizes = tuple(stored["sample_shape"])
    return Grid(fields, coords, tuple(stored["sample_dims"]), stored["from_dataset"], sizes)


def flat_archetypes(record: Record) -> np.ndarray:
    """Return the archetypes with shape (K, d), whether or not they are stored as maps."""
    return record[ARCHETYPES].reshape(len(record["archetype"]), -1)


def feature_names(record: Record, grid: Grid | None) -> tuple[str, ...] | None:
    """Return the names of X's d columns, or None if they have none."""
    if grid:
        return grid.feature_names
    return tuple(record["feature"]) if "feature" in record.variables else None


def _stored_names(record: Record, grid: Grid) -> dict[str, str]:
    """Choose a free name in the record for each of the grid's dimensions and coordinates."""
    taken = {"sample", COEFFICIENTS, *record.variables}
    taken |= {dim for variable in record.variables.values() for dim in variable.dims}
    if [field.dims for field in grid.fields] == [("feature",)]:
        taken.remove("feature")  # it is the same dimension
    names: dict[str, str] = {}
    for name in dict.fromkeys([*(dim for x in grid.fields for dim in x.dims), *grid.coords]):
        names[name] = store_name(name, [*taken, *names.values()])
    return names


def _coordinate(stored: Variable, dims: Collection[Any]) -> xr.Variable:
    return with_times(xr.Variable(tuple(dims), stored.values, kept_attrs(stored.attrs)))
