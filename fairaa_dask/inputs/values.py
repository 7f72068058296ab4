"""Turns one array of any library into a `RowArray`, row weights or an attribute's column.

It also finds the Zarr arrays behind Dask and xarray objects, so that they can be checked: those
libraries read a lost chunk as the fill value, without a word.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse
import zarr

from fairaa_dask.deferred import is_xarray, xr
from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.inputs.arrays import DaskArray, LoadedPiece, MemoryArray, RowArray
from fairaa_dask.inputs.attributes import AttributeColumn, may_be_rounded
from fairaa_dask.inputs.data import Data, numbers
from fairaa_dask.inputs.frames import as_pandas, is_dask_frame, is_frame
from fairaa_dask.inputs.packing import SCALING, masked, packing_of
from fairaa_dask.inputs.private_apis import is_in_memory, viewed_zarr, zarr_behind, zarr_sources
from fairaa_dask.inputs.zarr_arrays import Handle, ZarrArray, has_regular_chunks
from fairaa_dask.settings import setting

CHUNKS_A_BLOCK = 4
"""Chunks that we choose are this fraction of a block: small enough to fill blocks evenly."""


def row_array(values: Any) -> RowArray:
    """Wrap an array of any library, without reading it. Missing values will read as NaN."""
    if isinstance(values, RowArray):
        return values
    if is_xarray(values, "DataArray", "Variable"):
        variable = values.variable if is_xarray(values, "DataArray") else values
        return row_array(masked_variable(variable, values.dims, getattr(values, "name", None)).data)
    if isinstance(values, zarr.Array):
        return ZarrArray(values)
    if isinstance(values, da.Array):
        if (stored := viewed_zarr(values)) is not None and has_regular_chunks(stored):
            return ZarrArray(stored, scale=False)  # a direct read is checked, and faster
        return DaskArray(values)
    if scipy.sparse.issparse(values):
        return MemoryArray(scipy.sparse.csr_array(values))
    try:
        return MemoryArray(_with_any_mask(values))
    except ValueError as error:
        raise InputError(f"The values do not form an array: {error}") from error


def in_memory(values: Any) -> np.ndarray:
    """Load a small array of any library, with NaN for the values that are missing."""
    if not np.ndim(values):
        return np.asarray(values)
    array = row_array(values)
    whole = array.values if isinstance(array, MemoryArray) else array.to_dask().compute()
    return LoadedPiece(whole).whole() if np.ma.is_masked(whole) else np.asarray(whole)


def weight_array(given: Any, n: int) -> RowArray | None:
    """Return row weights of shape (n,), from such an array or from one number for all rows."""
    if (given := as_pandas(given)) is None:
        return None
    if isinstance(given, pd.Series) and pd.api.types.is_numeric_dtype(given.dtype):
        given = given.to_numpy(np.float64, na_value=np.nan)
    weights = row_array(given)
    if not isinstance(weights, MemoryArray):
        return weights
    values = numbers(np.ma.getdata(weights.values), np.dtype(np.float64), "The weights")
    values = np.where(np.ma.getmask(weights.values), np.nan, values)
    return MemoryArray(values if weights.shape else np.full(n, values[0]))


def as_list(given: Any) -> list[Any]:
    """Return a parameter that names one column or several as a list."""
    return list(given) if pd.api.types.is_list_like(given) else [given]


def named_attributes(given: Any) -> list[tuple[str, Any]]:
    """Return each attribute's name and (n,) values, from any form of `sensitive_features`."""
    if (given := as_pandas(given)) is None:
        return []
    if is_frame(given) or isinstance(given, Mapping):
        return [(str(name), as_pandas(values)) for name, values in given.items()]
    if isinstance(given, list | tuple):
        if len(given) and all(getattr(column, "shape", ()) for column in given):
            return [(name_of(x, f"z{u}"), x) for u, x in enumerate(map(as_pandas, given))]
        given = np.array(given, dtype=object)  # NumPy would turn a mixture of types into text
    if isinstance(given, zarr.Array) and given.ndim == 2:
        return [(f"z{u}", column) for u, column in enumerate(columns_of(ZarrArray(given)))]
    if getattr(given, "ndim", 1) == 2:
        return [(name, given[:, u]) for u, name in enumerate(_attribute_names(given))]
    return [(name_of(given, "z"), given)]


def attribute_column(name: str, values: Any) -> AttributeColumn:
    """Wrap an attribute's (n,) values. Those in memory are copied, and the others stay lazy."""
    has_attrs = isinstance(values, zarr.Array) or is_xarray(values, "DataArray")
    labels = values.attrs.get("labels") if has_attrs else None
    if isinstance(labels, list):
        return AttributeColumn(name, row_array(values), False, tuple(labels), "groups")
    if isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return _column_in_memory(name, pd.Series(values))
    array = row_array(values)
    floats = _holds_floats(values, array)
    if not isinstance(array, MemoryArray) or len(array.shape) != 1:
        return AttributeColumn(name, array, floats)
    if not floats and may_be_rounded(array.values):  # `Decoder` refuses these as groups
        return AttributeColumn(name, MemoryArray(array.values.copy()), floats)
    plain = np.ma.getdata(array.values)
    series = pd.Series(
        plain.astype(object if plain.dtype.kind in "STU" else plain.dtype.newbyteorder("="))
    )
    if not floats and plain.dtype.kind in "biuf":
        series = series.convert_dtypes()  # whole numbers then stay exact beside a gap
    series = series.mask(np.ma.getmaskarray(array.values))
    return _column_in_memory(name, series if floats else series.infer_objects())


def with_sources(data: Data, *given: Any) -> Data:
    """Return `data` with the Zarr arrays that `given` read among the sources that are checked."""
    known = {str(array.handle) for array in data.arrays if isinstance(array, ZarrArray)}
    sources = list(data.sources)
    for array, undecoded in _behind(given):
        if not has_regular_chunks(array) or (name := str(Handle.of(array))) in known:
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


def masked_variable(variable: xr.Variable, order: Sequence[Any], name: Any) -> xr.Variable:
    """Return `variable` with its dimensions in `order`, and NaN for "no data"."""
    return masked(lazy_variable(variable, order), name)


def lazy_variable(variable: xr.Variable, order: Sequence[Any]) -> xr.Variable:
    """Return `variable` with its dimensions in `order`. What is on disk stays there."""
    if variable.chunks is None and not is_in_memory(variable):
        stored = variable.encoding.get("preferred_chunks") or {}
        # Values without chunks are cheapest to read in the order in which they lie.
        dims = order if stored else variable.dims
        shape = [variable.sizes[d] for d in dims]
        chunks = [int(np.max(stored.get(d, 1))) for d in dims]
        grown = grown_chunks(shape, chunks, variable.dtype.itemsize, setting("span-bytes"))
        variable = variable.chunk(dict(zip(dims, grown, strict=True)))
    return variable if variable.dims == tuple(order) else variable.transpose(*order)


def grown_chunks(
    shape: Sequence[int], chunks: Sequence[int], itemsize: int, block_bytes: int
) -> tuple[int, ...]:
    """Return whole multiples of `chunks` that are worth a task. The last axis grows first."""
    grown = [max(1, min(pair)) for pair in zip(shape, chunks, strict=True)]
    for axis in reversed(range(len(shape))):
        factor = block_bytes // CHUNKS_A_BLOCK // (math.prod(grown) * itemsize)
        grown[axis] = max(grown[axis], min(shape[axis], grown[axis] * factor))
    return tuple(grown)


def dimensions(array: zarr.Array) -> list[Any]:
    """Return the names of a Zarr array's dimensions, with None for each that has none."""
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return list(names) if isinstance(names, list | tuple) else [None] * array.ndim


def columns_of(array: ZarrArray) -> list[xr.DataArray]:
    """Return the columns of a Zarr matrix, which remember if they were stored as integers."""
    matrix = xr.DataArray(array.to_dask(), dims=("stored row", "stored column"))
    matrix.encoding = array.packing.encoding
    return [matrix[:, u] for u in range(array.shape[1])]


def name_of(values: Any, default: str) -> str:
    """Return the name that a Zarr array, a series or a DataArray carries, or else `default`."""
    if isinstance(values, zarr.Array):
        return values.basename or default
    has_name = (
        isinstance(values, pd.Series) or is_xarray(values, "DataArray") or is_dask_frame(values)
    )
    return str(values.name) if has_name and values.name not in (None, "") else default


def _with_any_mask(values: Any) -> np.ndarray:
    """Convert like `np.asarray`, but keep the mask of a netCDF4 variable or of listed rows."""
    listed = isinstance(values, list | tuple) and any(map(np.ma.isMaskedArray, values))
    array = np.ma.stack(values) if listed else np.asanyarray(values)
    return array if np.ma.isMaskedArray(array) else np.asarray(array)


def _attribute_names(matrix: Any) -> list[str]:
    """Name the columns of an (n, attributes) array by their labels, or else z0, z1 and so on."""
    places = list(range(matrix.shape[1]))
    labelled = is_xarray(matrix, "DataArray") and matrix.dims[1] in matrix.coords
    labels = list(matrix[matrix.dims[1]].to_index()) if labelled else places
    return [f"z{u}" for u in places] if labels == places else list(map(str, labels))


def _holds_floats(values: Any, array: RowArray) -> bool:
    """Tell whether the values are true floats, and not integer codes with a decoded fill value."""
    encoding: Mapping[Any, Any] = {}
    if isinstance(array, ZarrArray):
        encoding = array.packing.encoding
    elif is_xarray(values, "DataArray", "Variable"):
        encoding = {"dtype": values.dtype} | values.encoding
    scaled = any(name in encoding for name in SCALING)
    return array.dtype.kind == "f" and (
        np.dtype(encoding.get("dtype", float)).kind == "f" or scaled
    )


def _column_in_memory(name: str, values: pd.Series) -> AttributeColumn:
    """Copy an attribute, with labels replaced by small codes once and not at every pass."""
    if pd.api.types.is_float_dtype(values.dtype):
        return AttributeColumn(name, MemoryArray(values.to_numpy(float, True, np.nan)), True)
    codes, labels = pd.factorize(values)
    small = codes.astype(np.min_scalar_type(-len(labels) - 1))
    kind = "groups" if isinstance(values.dtype, pd.CategoricalDtype) else "auto"
    return AttributeColumn(name, MemoryArray(small), False, tuple(labels), kind)


def _behind(given: Any) -> Iterator[tuple[zarr.Array, bool]]:
    """Yield each Zarr array that `given` reads, and whether Dask ignores its packing."""
    given = given.variable if is_xarray(given, "DataArray") else given
    given = given.data if is_xarray(given, "Variable") and given.chunks is not None else given
    if isinstance(given, Mapping | list | tuple):
        for member in given.values() if isinstance(given, Mapping) else given:
            if not isinstance(member, str | int | float):  # a list of plain values may be long
                yield from _behind(member)
    elif isinstance(given, da.Array):
        yield from zarr_sources(given)
    elif isinstance(given, zarr.Array):
        yield given, False
    elif is_xarray(given, "Variable") and (array := zarr_behind(given)) is not None:
        yield array, False
