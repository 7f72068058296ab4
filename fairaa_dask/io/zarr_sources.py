"""The Zarr arrays behind Dask and xarray objects, which read a lost chunk without a word."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import dask.array as da
import xarray as xr
import zarr

from fairaa_dask.errors import DataWarning
from fairaa_dask.io.data import Data
from fairaa_dask.io.packing import packing_of
from fairaa_dask.io.zarr_arrays import Handle, ZarrArray, arrays_in, wrapped_array


def with_sources(data: Data, *given: Any) -> Data:
    """`data`, with the Zarr arrays that `given` read among the sources that are checked."""
    known = {str(array.handle) for array in data.arrays if isinstance(array, ZarrArray)}
    sources = list(data.sources)
    for array, undecoded in _behind(given):
        if (name := str(Handle.of(array))) in known:
            continue
        known.add(name)
        sources.append(ZarrArray(array, unpack=False))
        if undecoded and packing_of(array, name).masks:
            warnings.warn(
                f"{name} declares values that mean no data, which Dask does not mask in what it "
                "computes from them. Unless you have masked them, pass the Zarr array itself.",
                DataWarning,
                stacklevel=2,
            )
    return replace(data, sources=tuple(sources))


def _behind(given: Any) -> Iterator[tuple[zarr.Array, bool]]:
    """Each Zarr array that `given` reads, and whether Dask reads it with no regard to packing."""
    if isinstance(given, Mapping):
        yield from _behind(list(given.values()))
    elif isinstance(given, list | tuple):
        for member in given:
            if not isinstance(member, str | int | float):  # a list of plain values may be long
                yield from _behind(member)
    elif isinstance(given, xr.DataArray):
        yield from _behind(given.variable)
    elif isinstance(given, xr.Variable) and given.chunks is not None:
        yield from _behind(given.data)
    elif isinstance(given, da.Array):
        yield from arrays_in(given)
    elif isinstance(given, xr.Variable | zarr.Array):
        array = wrapped_array(given._data if isinstance(given, xr.Variable) else given)
        if array is not None:
            yield array, False
