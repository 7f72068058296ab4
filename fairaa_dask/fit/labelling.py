"""Results in the terms of the input: labelled as it was, and on its grid."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from fairaa_dask.errors import InputError
from fairaa_dask.fit.result import FitResult
from fairaa_dask.inputs.encoder import unlogged
from fairaa_dask.inputs.grids import Grid
from fairaa_dask.inputs.labels import archetype_order, kept_attrs, with_times
from fairaa_dask.records.names import NAME
from fairaa_dask.records.rows import COEFFICIENTS, ERROR, RowArrays, given_name
from fairaa_dask.records.segments import leading
from fairaa_dask.settings import setting


def labelled_like(X: Any, grid: Grid | None, rows: RowArrays) -> Any:
    """S, of shape (n, K), with the sample dimensions and their coordinates if X had them."""
    S = rows.arrays[COEFFICIENTS]
    if not isinstance(X, xr.DataArray | xr.Dataset):
        return S
    wanted = grid.sample_dims if grid else tuple(X.sizes)[:1]
    dims = [dim for dim in wanted if dim in X.dims]
    coords = xr.Dataset(coords={k: c for k, c in X.coords.items() if set(c.dims) <= set(dims)})
    shape, kept = [X.sizes[dim] for dim in dims], rows.arrays.get("sample")
    if len(dims) != 1:
        S = S if kept is None else _with_gaps(S, np.asarray(kept), math.prod(shape))
        S = S.reshape(*shape, S.shape[1])
    elif kept is not None:
        coords = coords.isel({dims[0]: np.asarray(kept)}, missing_dims="ignore")
    labels = coords.assign_coords(archetype=np.arange(S.shape[-1])).coords
    return xr.DataArray(S, labels, (*dims, "archetype"), name=COEFFICIENTS)


def leading_like(X: Any, grid: Grid | None, rows: RowArrays) -> Any:
    """Each row's leading archetype, of shape (n,), labelled as `labelled_like` labels S."""
    S = labelled_like(X, grid, rows)
    if not isinstance(S, xr.DataArray):
        return leading(S)
    return S.isel(archetype=0, drop=True).copy(data=leading(S.data)).rename("leading_archetype")


def _with_gaps(S: Any, kept: np.ndarray, n: int) -> Any:
    """S for all `n` samples of a grid, with NaN for those that are not among `kept`."""
    places = np.searchsorted(kept, np.arange(n)).clip(max=len(kept) - 1)
    return np.where((kept[places] == np.arange(n))[:, None], S[places], S.dtype.type(np.nan))


def as_frame(X: Any, rows: RowArrays, columns: np.ndarray) -> pd.DataFrame:
    """S as a pandas frame with X's index, for scikit-learn's `set_output`.

    Left to itself, that cannot know that rows were dropped, and walks a lazy S row by row.
    """
    wanted = [name for name in (COEFFICIENTS, "sample") if name in rows.arrays]
    S, *kept = da.compute(*(rows.arrays[name] for name in wanted))
    index = X.index if isinstance(X, pd.DataFrame) else None
    if kept:
        index = kept[0] if index is None else index[kept[0]]
    return pd.DataFrame(S, index, columns, copy=False)


def reconstructed(S: Any, result: FitResult) -> Any:
    """The rows S A, of shape (n, d). For a labelled S they are labelled, or maps on the grid."""
    A, grid = result.archetypes_as_read, result.grid
    if not isinstance(S, xr.DataArray):
        values = S if isinstance(S, da.Array) else np.asarray(S)
        if values.ndim != 2 or values.shape[1] != len(A):
            raise InputError(f"Mixtures must have the shape (rows, {len(A)}), not {values.shape}.")
        return _product(values, A[archetype_order(S, len(A))], result.log)
    S = S.transpose(..., "archetype") if "archetype" in S.dims else S
    if S.shape[-1:] != (len(A),):
        raise InputError(f"Mixtures must have {len(A)} archetypes, not the sizes {dict(S.sizes)}.")
    A = A[archetype_order(S, len(A))]
    coords = {name: c.variable for name, c in S.coords.items() if S.dims[-1] not in c.dims}
    if grid:
        return grid.as_given(grid.unflatten(_product(S.data, A), S.dims[:-1], coords))
    names = {"feature": list(result.feature_names)} if result.feature_names else {}
    return xr.DataArray(_product(S.data, A, result.log), coords | names, (*S.dims[:-1], "feature"))


def _product(S: Any, A: np.ndarray, log: Sequence[int] = ()) -> Any:
    """S A for NumPy or Dask mixtures, of shape (..., K), and archetypes of shape (K, d).

    The columns in `log` are mixed as logarithms, and come back in their own units.
    """
    if not isinstance(S, da.Array):
        return unlogged(S @ A, log)
    # A block of the product is d / K times as large as its block of S.
    limit = max(1, setting("span-bytes") * len(A) // A.shape[1])
    S = S.rechunk((*["auto"] * (S.ndim - 1), -1), block_size_limit=limit, method="tasks")
    meta = np.empty((0,) * S.ndim, np.result_type(S.dtype, A.dtype))
    return S.map_blocks(
        partial(_product, A=A, log=log), chunks=(*S.chunks[:-1], A.shape[1:]), meta=meta
    )


def archetype_maps(result: FitResult) -> xr.DataArray | xr.Dataset:
    """The archetypes with their features' names, or as maps on the model's grid."""
    return _labelled(result.archetypes, result)


def labelled_intervals(result: FitResult) -> xr.Dataset | None:
    """The archetypes' bounds, labelled as the archetypes are, or None if there are none."""
    if (intervals := result.intervals) is None:
        return None
    found = {}
    for bound, values in {"lower": intervals.lower, "upper": intervals.upper}.items():
        maps = _labelled(values, result)
        if isinstance(maps, xr.DataArray):
            found[bound] = maps
        else:
            found |= {f"{bound}_{name}": each for name, each in maps.data_vars.items()}
    return xr.Dataset(found, attrs={"level": intervals.level, "note": intervals.sentence()})


def _labelled(values: np.ndarray, result: FitResult) -> xr.DataArray | xr.Dataset:
    """Label `values`, of shape (K, d), by archetype, and by feature or on the model's grid."""
    names = {NAME: ("archetype", list(result.names))} if result.names else {}
    if result.grid:
        return result.grid.as_given(result.grid.maps(values.copy())).assign_coords(names)
    coords: dict[str, Any] = {"archetype": np.arange(len(values)), **names}
    coords |= {"feature": list(result.feature_names)} if result.feature_names else {}
    return xr.DataArray(values.copy(), coords, ("archetype", "feature"))


def as_dataset(result: FitResult, rows: RowArrays) -> xr.Dataset:
    """The archetypes, and S with what names its rows, as a result store lays them out."""
    maps = archetype_maps(result)
    if isinstance(maps, xr.Dataset):
        lone = len(maps.data_vars) == 1
        maps = maps.rename({x: "archetypes" if lone else f"archetypes_{x}" for x in maps.data_vars})
    dataset = maps if isinstance(maps, xr.Dataset) else maps.to_dataset(name="archetypes")
    for name, values in rows.arrays.items():
        attrs = rows.attrs.get(name, {})
        if name in (COEFFICIENTS, ERROR):
            dataset[name] = ("sample", "archetype")[: values.ndim], values
            continue
        label = given_name(name, attrs)
        while label in dataset.variables or (label in dataset.dims and label != "sample"):
            label += "_"
        values = values.astype(object) if values.dtype.kind == "T" else values
        dataset.coords[label] = with_times(xr.Variable("sample", values, kept_attrs(attrs)))
    return dataset
