"""Reads the `feature_weights` argument as each column's weight in the squared error."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fairaa_dask.deferred import xr
from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.inputs.data import numbers
from fairaa_dask.inputs.grids import Field, Grid
from fairaa_dask.inputs.labels import check_along, check_indexes
from fairaa_dask.inputs.values import in_memory

COSLAT = "coslat"
_LATITUDES = ("lat", "latitude", "nav_lat")
_PROJECTED = "projection_y_coordinate"
_NORTH = ("degrees_north", "degree_north", "degrees_n", "degree_n", "degreesn", "degreen")


def table_weights(given: Any, names: Sequence[Any] | None, d: int) -> np.ndarray | None:
    """Return the (d,) weights of a table's columns, which may have `names`.

    `given` has one value for each column, or is a dict, series or DataArray of them by name.
    """
    if given is None:
        return None
    if isinstance(given, str):
        raise InputError(
            f"The feature weights {given!r} need a grid: name its sample dimension with "
            "`sample_dims`."
        )
    if isinstance(given, xr.DataArray) and given.ndim == 1 and given.dims[0] in given.indexes:
        given = given.copy(data=_floats(given)).to_series()
    if isinstance(given, Mapping) or (isinstance(given, pd.Series) and names):
        keys, known = [str(key) for key, _ in given.items()], [str(name) for name in names or ()]
        _check_names(keys, known)
        by_name = {str(key): weight for key, weight in given.items()}
        given = [by_name.get(name, 1.0) for name in known]
    return _checked(_floats(given), d)


def grid_weights(given: Any, grid: Grid, dataset: xr.Dataset) -> np.ndarray | None:
    """Return the (d,) weights of a grid's cells.

    `given` is "coslat", a variable's name, an array, or a dict of any of those by variable.
    """
    if given is None:
        return None
    if isinstance(given, pd.Series) and grid.feature_names:
        return table_weights(given, grid.feature_names, grid.size)
    if isinstance(given, pd.Series) and len(grid.fields) == 1:
        check_along(given.index, "feature_weights", dataset, grid.fields[0].dims)
    if isinstance(given, Mapping):
        _check_names(list(given), [field.name for field in grid.fields])
    elif not isinstance(given, str | xr.DataArray) and np.shape(given) == (grid.size,):
        return _checked(_floats(given), grid.size)
    each = given if isinstance(given, Mapping) else {field.name: given for field in grid.fields}
    parts = [_of_field(each.get(field.name, 1.0), field, dataset) for field in grid.fields]
    weights = np.concatenate([part.ravel() for part in parts])
    if gaps := int(np.isnan(weights).sum()):  # as cell areas are over land
        message = f"{gaps:,} cells have no feature weight, and are given the weight 0."
        warnings.warn(message, DataWarning, stacklevel=2)
    return _checked(np.where(np.isnan(weights), 0.0, weights), grid.size)


def _of_field(given: Any, field: Field, dataset: xr.Dataset) -> np.ndarray:
    """Return the weights of one field's cells, in the field's shape."""
    if isinstance(given, str):
        given = _cos_latitude(field, dataset) if given == COSLAT else _named(given, dataset)
    if isinstance(given, pd.Series | pd.DataFrame) and given.ndim == len(field.dims):
        for along, axis in zip(field.dims, given.axes, strict=True):
            check_along(axis, "feature_weights", dataset, [along])
    if not isinstance(given, xr.DataArray):
        if np.shape(given) not in ((), field.shape):
            raise InputError(
                f"The feature weights have the shape {np.shape(given)}, but {field.name!r} has "
                f"{field.shape} in {field.dims}. Give that shape, or a DataArray."
            )
        return np.broadcast_to(_floats(given).reshape(np.shape(given)), field.shape)
    sizes = dict(zip(field.dims, field.shape, strict=True))
    for dim, size in given.sizes.items():
        if sizes.get(str(dim)) != size:
            raise InputError(
                f"The feature weights have {size} values along {dim!r}, but the cells of "
                f"{field.name!r} are {sizes}."
            )
        check_indexes({"X": dataset.indexes.get(dim), "feature_weights": given.indexes.get(dim)})
    return xr.Variable(given.dims, _floats(given).reshape(given.shape)).set_dims(sizes).values


def _named(name: str, dataset: xr.Dataset) -> xr.DataArray:
    if name not in dataset.variables:
        raise InputError(
            f"The feature weights must be {COSLAT!r} or a variable's name, and there is no "
            f"{name!r}. There are: {', '.join(map(str, dataset.variables))}."
        )
    return dataset[name]


def latitudes(dataset: xr.Dataset) -> list[str]:
    """List the variables that may be the latitude by which a cell's area goes, the best first.

    What a variable declares by the CF conventions counts before its name. On a grid with a rotated
    pole, the area goes by the grid's own latitude and not by the true one.
    """
    rotated, declared, named = [], [], []
    for name in (*dataset.coords, *dataset.data_vars):
        kind, units = dataset[name].attrs.get("standard_name"), _units(dataset[name])
        may_be_angle = kind is None and (not units or units.startswith(("deg", "rad", "°")))
        if kind == "grid_latitude" or (may_be_angle and name == "rlat"):
            rotated.append(str(name))
        elif kind == "latitude" or units in _NORTH:
            declared.append(str(name))
        elif may_be_angle and str(name).lower() in _LATITUDES:
            named.append(str(name))
    # Of those with no more than a name, one without units may only count the rows.
    return rotated + declared + sorted(named, key=lambda name: not _units(dataset[name]))


def _units(variable: xr.DataArray) -> str:
    return str(variable.attrs.get("units", "")).strip().lower()


def _cos_latitude(field: Field, dataset: xr.Dataset) -> xr.DataArray:
    """Return each cell's area on a regular latitude-longitude grid, up to a factor."""
    along = {str(x) for x, v in dataset.variables.items() if v.dims and {*v.dims} <= {*field.dims}}
    if any(dataset[name].attrs.get("standard_name") == _PROJECTED for name in along):
        raise InputError(
            f"{field.name!r} is on a map projection, where a cell's area does not go by its "
            f"latitude. In place of {COSLAT!r}, name a variable with the cells' areas, or leave "
            "the feature weights out if the cells are equal."
        )
    if (name := next((x for x in latitudes(dataset) if x in along), None)) is None:
        raise InputError(
            f"{COSLAT!r} needs a latitude among the coordinates of the cells of {field.name!r}: "
            "one with the units degrees_north, or named lat or latitude."
        )
    latitude = dataset[name]
    degrees = _floats(latitude) * (180 / np.pi if _units(latitude).startswith("rad") else 1)
    if (abs(degrees) > 90.001).any():
        raise InputError(f"{name!r} goes beyond ±90, so it is no latitude in degrees.")
    return xr.DataArray(np.cos(np.deg2rad(degrees)).clip(0), latitude.coords, latitude.dims)


def _check_names(given: Sequence[Any], known: Sequence[str]) -> None:
    features = set(known)
    if unknown := [name for name in given if name not in features]:
        raise InputError(f"feature_weights names {unknown[0]!r}, which is not among the features.")
    if twice := [name for name, count in Counter(given).items() if count > 1]:
        raise InputError(f"feature_weights names {twice[0]!r} twice.")


def _floats(values: Any) -> np.ndarray:
    return numbers(in_memory(values), np.dtype(np.float64), "The feature weights").copy()


def _checked(weights: np.ndarray, d: int) -> np.ndarray:
    if weights.shape != (d,):
        raise InputError(f"The feature weights have the shape {weights.shape}; X needs ({d},).")
    if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
        raise InputError("The feature weights must be finite, none negative and not all zero.")
    return weights
