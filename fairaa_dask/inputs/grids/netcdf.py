"""Opens one NetCDF file as a lazy Dataset, which xarray decodes.

A variable in a group is named by its path, such as "ocean/sst". As in the CF conventions, a group
also sees the variables of the groups above it.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from fairaa_dask.deferred import xr
from fairaa_dask.errors import InputError
from fairaa_dask.inputs.grids.labelled import Layout, candidates
from fairaa_dask.inputs.labels import with_times
from fairaa_dask.storage.format import reading
from fairaa_dask.storage.locations import Location, is_url, resolve

Groups = Mapping[PurePosixPath, "xr.Dataset"]
"""The groups of a file by their paths, with their values on disk and not decoded."""

_ROOT = PurePosixPath("/")
_CLASSIC, _CDF5, _HDF5 = (b"CDF\x01", b"CDF\x02"), b"CDF\x05", b"\x89HDF"
_RAW: dict[str, Any] = dict.fromkeys(
    ("mask_and_scale", "decode_times", "decode_timedelta", "decode_coords", "concat_characters"),
    False,
)
"""Turns off each of xarray's decoders, since `open_groups` ignores `decode_cf=False`."""


def is_netcdf(location: Location) -> bool:
    """Tell by its first bytes whether a location is a local NetCDF file."""
    path = resolve(location)
    local = not is_url(path) and Path(path).is_file()
    return local and _signature(location) in (*_CLASSIC, _CDF5, _HDF5)


def netcdf_names(file: Location) -> tuple[list[Any], list[Any]]:
    """List a file's dimensions, and its variables both by name and by path."""
    with _groups(file) as groups:
        names = [(path, str(name)) for path, group in groups.items() for name in group.variables]
        dims = [dim for group in groups.values() for dim in group.dims]
    return dims, [x for path, name in names for x in (name, _spelled(path / name))]


@contextmanager
def lazy_netcdf(file: Location, layout: Layout, beside: Sequence[str]) -> Iterator[xr.Dataset]:
    """Open the group that holds the data, with the variables `beside` from any group.

    Times are decoded only in the coordinates.
    """
    from fairaa_dask.inputs.grids.backend import named_lazily  # which imports xarray

    with _groups(file) as groups:
        home = _group_of_data(groups, layout, file)
        with reading(str(file)), warnings.catch_warnings():
            # They only say that xarray will mask several markers, or pass over an odd attribute.
            warnings.simplefilter("ignore", xr.SerializationWarning)
            variables = {}
            for name, stored in _seen_from(groups, home, beside).items():
                values = named_lazily(stored, f"{name!r} in {file}")
                attrs = dict(stored.attrs)
                if "_Unsigned" in attrs:  # the netCDF library also takes "True", unlike xarray
                    attrs["_Unsigned"] = str(attrs["_Unsigned"]).lower()
                variables[name] = xr.Variable(stored.dims, values, attrs, stored.encoding)
            raw = xr.Dataset(variables, attrs=groups[home].attrs)
            decoded = xr.decode_cf(raw, decode_times=False)
        timed = {x: c.variable for x, c in decoded.coords.items() if "units" in c.attrs}
        yield decoded.assign_coords({name: with_times(coord) for name, coord in timed.items()})


def _signature(file: Location) -> bytes:
    with reading(str(file)), Path(resolve(file)).open("rb") as stream:
        return stream.read(4)


@contextmanager
def _groups(file: Location) -> Iterator[Groups]:
    """Open a file's groups, and refuse a file that is cut short.

    Unless it is HDF5, the netCDF library reads the lost part as zeros. SciPy refuses a classic file
    then, and reads a whole one faster.
    """
    signature, path = _signature(file), resolve(file)
    with ExitStack() as stack:
        with reading(str(file)):
            if signature in _CLASSIC:
                found = {"/": xr.open_dataset(path, engine="scipy", cache=False, **_RAW)}
            else:
                found = xr.open_groups(path, engine="netcdf4", cache=False, **_RAW)
            groups = {_ROOT / name: stack.enter_context(group) for name, group in found.items()}
            if signature == _CDF5 and Path(path).stat().st_size < groups[_ROOT].nbytes:
                raise EOFError("it is cut short")
        yield groups


def _group_of_data(groups: Groups, layout: Layout, file: Location) -> PurePosixPath:
    """Find the group of the variables that were named, else the model's, else of any data."""
    if paths := {(_ROOT / name).parent for name in layout.variables if "/" in name}:
        if len(paths) > 1:
            raise InputError("The variables that `use_rep` names must be in one group.")
        if (path := paths.pop()) not in groups:
            listed = ", ".join(map(str, groups))
            raise InputError(f"{file} has no group {str(path)!r}. Its groups are: {listed}.")
        return path
    dims = layout.sample_dims or ()
    found = [
        path / name
        for path, group in groups.items()
        for name in layout.wanted[:1] or candidates(group, dims, (), maps_only=True)
        if name in group.variables
    ]
    paths = {each.parent for each in found} or {_ROOT}
    # A model remembers the name of its variable, and not the group.
    if _ROOT in paths and (layout.variables or not layout.like):
        return _ROOT
    if len(paths) > 1:
        listed = ", ".join(map(_spelled, found))
        raise InputError(f"Several groups of {file} hold data. Name one with `use_rep`: {listed}.")
    return paths.pop()


def _seen_from(
    groups: Groups, home: PurePosixPath, beside: Sequence[str]
) -> dict[str, xr.Variable]:
    """Return the variables of `home` and above by name, and those of `beside` under their paths."""
    stored = {
        path / str(x): v for path, group in groups.items() for x, v in group.variables.items()
    }
    named = {name: _ROOT / name for name in beside if "/" in name and _ROOT / name in stored}
    seen: dict[str, xr.Variable] = {}
    sizes: dict[Any, int] = {}
    for path in (home, *home.parents):
        sizes = {**groups[path].sizes, **sizes}  # a dimension hides those of its name above it
        for name, variable in groups[path].variables.items():
            if variable.sizes.items() <= sizes.items() and path / str(name) not in named.values():
                seen.setdefault(str(name), variable)
    return seen | {name: stored[path] for name, path in named.items()}


def _spelled(path: PurePosixPath) -> str:
    return str(path.relative_to(_ROOT))
