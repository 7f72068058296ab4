"""The Dataset that `describe` returns: the names of its arrays, its store and its table."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import zarr

from fairaa_dask import __version__
from fairaa_dask.errors import InputError, InputTypeError
from fairaa_dask.fit.result import FitResult
from fairaa_dask.inputs.labels import kept_attrs, storable, with_times
from fairaa_dask.records.names import NAME
from fairaa_dask.storage.codec import (
    Record,
    Variable,
    free_name,
    read_record,
    store_name,
    write_record,
)
from fairaa_dask.storage.format import ASSOCIATIONS
from fairaa_dask.storage.locations import Location
from fairaa_dask.storage.publishing import publishing

STATISTICS = ("rank", "correlation", "mean", "overall", "count", "p_value", "fdr")
CAVEAT = (
    "p_value and fdr are too small for a variable that fed the fit, and for rows that are not "
    "independent."
)
_ATTRS = ("note", "caveat", "n_matched", "n_only_in_data", "n_only_in_fit", "usage")


def array_name(statistic: str, field: str | None) -> str:
    """Name a statistic's array. Where a grid has several fields, it ends in the field's name."""
    return statistic if field is None else f"{statistic}_{field}"


def fields_of(described: Any) -> list[str | None]:
    """Return the fields of `describe`'s output, or None alone if it has only one.

    Raise if it is something else. It may be a selection, which needs only these three statistics.
    """
    held = list(map(str, described.data_vars)) if isinstance(described, xr.Dataset) else []
    fields = [name.partition("_")[2] or None for name in held if name.startswith("correlation")]
    fields = [x for x in fields if {array_name("mean", x), array_name("overall", x)} <= set(held)]
    if not fields or "archetype" not in described.coords:
        raise InputTypeError(
            f"`described` must be the output of describe, and this {type(described).__name__} "
            "is not."
        )
    return fields


def of_field(described: xr.Dataset, field: str | None) -> xr.Dataset:
    """Return the statistics of one of `fields_of`, under their plain names."""
    names = {array_name(x, field): x for x in STATISTICS if array_name(x, field) in described}
    return described[list(names)].rename(names)


def named_as(described: xr.Dataset, result: FitResult) -> xr.Dataset:
    """Label the archetypes with the names that they have in `result`, if any."""
    names = {NAME: ("archetype", np.array(result.names, object))} if result.names else {}
    return described.drop_vars(NAME, errors="ignore").sortby("archetype").assign_coords(names)


def checked(described: Any, result: FitResult) -> xr.Dataset:
    """Return `describe`'s output under the result's names, or raise if it is not of this model."""
    fields_of(described)
    K, usage = len(result.archetypes), described.attrs.get("usage")
    if (count := described.sizes.get("archetype", 1)) != K:
        raise InputError(
            f"`described` has {count} archetypes, and the report's model has {K}. Run describe "
            "on that model."
        )
    if usage is not None and not np.allclose(usage, result.usage, rtol=1e-6, atol=1e-9):
        raise InputError(
            "`described` was made from another model, whose archetypes differ from these. Run "
            "describe on the report's model."
        )
    return named_as(described, result)


def save_associations(described: xr.Dataset, out: Location, *, overwrite: bool) -> None:
    """Write the Dataset as a store that `load` and `xarray.open_zarr` open."""
    names: dict[str, str] = {}
    for given in dict.fromkeys(map(str, [*described.dims, *described.variables])):
        names[given] = store_name(given, names.values())
    record = Record({"package_version": __version__, **described.attrs})
    record.attrs["given_names"] = {stored: name for name, stored in names.items()}
    record.attrs["coordinate_arrays"] = [names[str(name)] for name in described.coords]
    for name, variable in described.variables.items():
        stored = storable(variable.to_base_variable())
        attrs = dict(stored.attrs)
        if name in described.data_vars:  # so that xarray attaches the coordinates
            others = [names[str(x)] for x in described[name].coords if x not in described.dims]
            attrs |= {"coordinates": " ".join(others)} if others else {}
        dims = tuple(names[str(dim)] for dim in variable.dims)
        record.variables[names[str(name)]] = Variable(dims, stored.values, attrs)
    with publishing(out, ASSOCIATIONS, overwrite=overwrite) as group:
        write_record(group, record)


def read_associations(group: zarr.Group) -> xr.Dataset:
    """Return the Dataset that `save_associations` wrote into `group`."""
    record = read_record(group)
    names, arrays, coords = record.attrs["given_names"], {}, {}
    for name, stored in record.variables.items():
        dims = [names[dim] for dim in stored.dims]
        variable = xr.Variable(dims, stored.values, kept_attrs(stored.attrs))
        if name in record.attrs["coordinate_arrays"]:
            coords[names[name]] = with_times(variable)
        else:
            arrays[names[name]] = variable
    return xr.Dataset(arrays, coords, {x: record.attrs[x] for x in _ATTRS if x in record.attrs})


def associations_table(described: xr.Dataset) -> pd.DataFrame:
    """Return a row for each archetype and variable, or grid point, in the data's order."""
    if (fields := fields_of(described)) == [None]:
        return _long(described)
    variable = free_name("variable", set(map(str, described.variables)))
    tables = [_long(of_field(described, x).assign_coords({variable: x})) for x in fields]
    joined = pd.concat(tables, ignore_index=True).sort_values("archetype", kind="stable")
    return joined[[*(name for name in joined if name not in STATISTICS), *STATISTICS]]


def _long(described: xr.Dataset) -> pd.DataFrame:
    """Return the table of a Dataset that holds just the `STATISTICS`."""
    sizes = described["rank"].sizes
    first = [name for name in ("archetype", NAME) if name in described.coords]
    names = dict.fromkeys([*first, *sizes, *described.coords, *STATISTICS])
    return pd.DataFrame(
        {str(name): np.ravel(described[name].variable.set_dims(sizes).values) for name in names}
    )
