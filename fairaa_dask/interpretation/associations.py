"""The Dataset that `describe` returns, as a store and as a table."""

import numpy as np
import pandas as pd
import xarray as xr
import zarr

from fairaa_dask import __version__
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

STATISTICS = ("rank", "correlation", "mean", "overall", "count")
_ATTRS = ("note", "n_matched", "n_only_in_data", "n_only_in_fit", "usage")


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
    return xr.Dataset(arrays, coords, {name: record.attrs[name] for name in _ATTRS})


def associations_table(described: xr.Dataset) -> pd.DataFrame:
    """Return a row for each archetype and variable, or cell of a grid, in the data's order."""
    if "correlation" in described.data_vars:
        return _long(described)
    fields = [
        str(name).removeprefix("rank_") for name in described if str(name).startswith("rank_")
    ]
    tables, variable = [], free_name("variable", set(map(str, described.variables)))
    for field in fields:
        own = xr.Dataset({name: described[f"{name}_{field}"] for name in STATISTICS})
        tables.append(_long(own.assign_coords({variable: field})))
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
