"""This reads a result's S in batches, together with a value for each of its rows.

The values are a coordinate that the result holds, such as time, or an array that the user gives.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import cftime
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from fairaa_dask.errors import InputError, InputTypeError
from fairaa_dask.execution.graphs import compute
from fairaa_dask.fit.mixtures import ComputedRows, Mixtures
from fairaa_dask.fit.result import FitResult
from fairaa_dask.inputs.data import numbers
from fairaa_dask.inputs.labels import storable, with_times
from fairaa_dask.inputs.times import part_of_times
from fairaa_dask.interpretation.fitted_rows import places_in
from fairaa_dask.records.rows import COEFFICIENTS, ERROR, OUTLIER, given_name, with_mixtures

ROW = "sample"
"""The name of a row's number in the data, which every row has."""

WEIGHT = "weight/"
"""The key of the rows' weights in a batch."""
_LEAST_WEIGHT = 1e-100
"""What a row of no weight counts for, so that it still has a point where it stands alone."""

_NOT_COORDINATES = (COEFFICIENTS, ROW, ERROR, OUTLIER, "source_file", "source_row")

_BATCH_VALUES = 2**22
"""About this many values of S are held at once, which trades memory against parallel reads."""

Batch = Mapping[str, np.ndarray]
"""Some rows: S of shape (rows, K), and arrays of shape (rows,), by their stored names."""


@dataclass(frozen=True, eq=False)
class Coordinate:
    """A coordinate gives each row of a batch a value. Times are numbers, with units in `attrs`."""

    name: str
    values: Callable[[Batch], np.ndarray]
    dtype: np.dtype
    stored: tuple[str, ...] = ()
    """The result's arrays that `values` needs."""
    attrs: Mapping[str, Any] = field(default_factory=dict)
    order: tuple[Any, ...] = ()
    """The order of the values, if they are categories."""

    @property
    def is_number(self) -> bool:
        return self.dtype.kind in "biuf"

    @property
    def is_time(self) -> bool:
        return self.is_number and " since " in str(self.attrs.get("units", ""))

    def decoded(self, values: np.ndarray) -> np.ndarray:
        """Turn values of shape (rows,) into times, if that is what they stand for."""
        return with_times(xr.Variable(ROW, values, self.attrs)).values if self.is_time else values


def coordinates(result: FitResult) -> dict[str, Coordinate]:
    """Return the coordinates that name the result's rows. Nothing is read."""
    arrays: Mapping[str, Any]
    if isinstance(rows := result.rows, Mixtures):
        arrays, attrs = rows.reader.data.identities, rows.reader.data.identity_attrs
    else:
        arrays, attrs = rows.without_sensitive().arrays, rows.attrs
    found = (
        _stored(name, array.dtype, attrs.get(name, {}))
        for name, array in arrays.items()
        if name not in _NOT_COORDINATES
    )
    return {each.name: each for each in found}


def sample_axes(result: FitResult) -> list[Coordinate]:
    """Return each of a grid's sample dimensions as its coordinate, or else as positions on it."""
    if (grid := result.grid) is None:
        return []
    known, shape = coordinates(result), grid.sample_shape

    def positions(i: int) -> Coordinate:
        return Coordinate(
            grid.sample_dims[i], lambda batch: np.unravel_index(batch[ROW], shape)[i], np.dtype(int)
        )

    if not shape:
        return [known[dim] for dim in grid.sample_dims if dim in known]
    return [
        known.get(dim) or positions(i) for i, dim in enumerate(grid.sample_dims) if shape[i] > 1
    ]


def coordinate_of(result: FitResult, given: Any, argument: str) -> Coordinate:
    """Return the coordinate that `given` names, or that it holds as a value for each row."""
    if not isinstance(given, str):
        return _given(result, given, argument)
    known = coordinates(result) | {ROW: _stored(ROW, np.dtype(np.int64), {})}
    base, _, part = given.rpartition(".")
    if given in known:
        return known[given]
    if base in known and known[base].is_time:
        return _derived(known[base], part)
    raise InputError(
        f"The rows have no coordinate {given!r}; they have {list(known)}. For any other column, "
        f"give its values as {argument}."
    )


def batches(result: FitResult, stored: Sequence[str], weights: Any = None) -> Iterator[Batch]:
    """Read S once, with the rows' numbers and the arrays in `stored`. Empty rows are left out.

    A batch has the user's `weights`, or else the fit's if they are at hand, or else ones.
    """
    given = None if weights is None else _given(result, weights, "sample_weight")
    with result.rows.streaming() if isinstance(result.rows, Mixtures) else nullcontext():
        rows = result.row_arrays(sensitive=result.weighted)
        S = rows.arrays[COEFFICIENTS]
        wanted = {x: rows.arrays[x] for x in (COEFFICIENTS, ROW, *stored) if x in rows.arrays}
        if isinstance(rows, ComputedRows) and rows.row_weights is not None:
            wanted[WEIGHT] = rows.row_weights
        for start, stop in _ranges(S):
            batch = {name: array[start:stop] for name, array in wanted.items()}
            if isinstance(S, da.Array):
                batch = compute(batch, on_driver=rows.on_driver)
            batch = with_mixtures(
                {ROW: np.arange(start, stop), WEIGHT: np.ones(stop - start)} | batch
            )
            w = (
                numbers(given.values(batch), np.dtype(float), "The weights")
                if given
                else batch[WEIGHT]
            )
            if not (np.isfinite(w) & (w >= 0)).all():
                raise InputError("`sample_weight` needs a finite number, 0 or more, for each row.")
            yield batch | {WEIGHT: np.maximum(w, _LEAST_WEIGHT)}


def _ranges(S: Any) -> Iterator[tuple[int, int]]:
    """Cut the rows of S into batches, and never through a Dask block."""
    height, start = max(1, _BATCH_VALUES // S.shape[1]), 0
    stops = np.cumsum(S.chunks[0]) if isinstance(S, da.Array) else range(height, len(S), height)
    for stop in stops:
        if stop - start >= height:
            yield start, (start := int(stop))
    if start < len(S):
        yield start, len(S)


def _stored(name: str, dtype: np.dtype, attrs: Mapping[str, Any]) -> Coordinate:
    return Coordinate(given_name(name, attrs), lambda batch: batch[name], dtype, (name,), attrs)


def _derived(time: Coordinate, part: str) -> Coordinate:
    """Return a part of a time, such as its month or season, as a coordinate."""

    def of(stored: np.ndarray) -> np.ndarray:
        if (found := part_of_times(time.decoded(stored), part)) is None:
            raise InputError(f"{time.name} has no part {part!r}. Try year, season or month.")
        return found.values

    order = ("DJF", "MAM", "JJA", "SON") if part == "season" else ()
    dtype = of(np.zeros(1, time.dtype)).dtype
    return Coordinate(part, lambda batch: of(time.values(batch)), dtype, time.stored, {}, order)


def _given(result: FitResult, given: Any, argument: str) -> Coordinate:
    """Return the user's values as a coordinate. A row that their index lacks has no value."""
    name, attrs = getattr(given, "name", None), getattr(given, "attrs", {})
    if isinstance(given, xr.DataArray) and given.ndim and set(given.dims) <= set(given.indexes):
        given = given.to_series()
    if isinstance(given, pd.Series):
        column = given.reset_index(drop=True).reindex(places_in(result, given.index))
    else:
        column = _in_order(result, given, argument)
    order = tuple(column.cat.categories) if isinstance(column.dtype, pd.CategoricalDtype) else ()
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        column = column.dt.tz_localize(None)
    values, known = column.to_numpy(), column.notna().to_numpy()
    if known.any() and (values.dtype.kind in "mM" or isinstance(values[known][0], cftime.datetime)):
        encoded = storable(xr.Variable(ROW, values[known]))
        values, attrs = np.full(len(known), np.nan), encoded.attrs
        values[known] = encoded.values
    name = "" if name is None else str(name)
    return Coordinate(name, lambda batch: values[batch[ROW]], values.dtype, (), attrs, order)


def _in_order(result: FitResult, given: Any, argument: str) -> pd.Series:
    """Return values without labels, which must be one for each of the data's rows."""
    dims = result.grid.sample_dims if result.grid else ()
    if isinstance(given, xr.DataArray) and set(given.dims) == set(dims):
        given = given.transpose(*dims)
    shape = np.shape(given)
    if len(shape) != 1 and (not shape or not result.grid or shape != result.grid.sample_shape):
        raise InputTypeError(
            f"{argument} must be a name or one value for each row, not a "
            f"{type(given).__name__} of shape {shape}."
        )
    own_type = isinstance(given, list | pd.Index | pd.api.extensions.ExtensionArray)
    column = pd.Series(given if own_type and len(shape) == 1 else np.ravel(given))
    n, dropped = result.C.shape[1], result.outcome.n_dropped
    if len(column) != n:
        counting = f", counting the {dropped:,} that were dropped" * (dropped > 0)
        raise InputError(
            f"{argument} has {len(column):,} values, and the data had {n:,} rows{counting}."
        )
    return column
