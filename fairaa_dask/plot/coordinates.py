"""This reads a result's S in batches, together with a value for each of its rows.

The values are a coordinate that the result holds, such as time, or an array that the user gives.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from fairaa_dask.errors import InputError, InputTypeError
from fairaa_dask.execution.graphs import compute
from fairaa_dask.fit.mixtures import Mixtures
from fairaa_dask.fit.result import FitResult
from fairaa_dask.inputs.labels import identity_name, index_variables, storable, with_times
from fairaa_dask.records.rows import COEFFICIENTS, ERROR, OUTLIER, given_name

ROW = "sample"
"""The name of a row's number in the data, which every row has."""

_NOT_COORDINATES = (COEFFICIENTS, ROW, ERROR, OUTLIER, "source_file", "source_row")

_BATCH_VALUES = 2**22
"""About this many values of S are held at once, which trades memory against parallel reads."""

_UNLABELLED = "\0"
"""The name of the index of values that came without one."""

Batch = Mapping[str, np.ndarray]
"""Some rows: S of shape (rows, K), and arrays of shape (rows,), by their stored names."""

Places = Callable[[Batch], np.ndarray]
"""For each row of a batch, its position among the user's values."""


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
        return _part_of_time(known[base], part)
    raise InputError(
        f"The rows have no coordinate {given!r}; they have {list(known)}. For any other column, "
        f"give its values as {argument}."
    )


def batches(result: FitResult, stored: Sequence[str]) -> Iterator[Batch]:
    """Read S once, with the rows' numbers and the arrays named in `stored`."""
    with result.rows.streaming() if isinstance(result.rows, Mixtures) else nullcontext():
        rows = result.row_arrays()
        S = rows.arrays[COEFFICIENTS]
        wanted = {x: rows.arrays[x] for x in (COEFFICIENTS, ROW, *stored) if x in rows.arrays}
        for start, stop in _ranges(S):
            batch = {name: array[start:stop] for name, array in wanted.items()}
            if isinstance(S, da.Array):
                batch = compute(batch, on_driver=rows.on_driver)
            yield {ROW: np.arange(start, stop)} | batch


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


def _part_of_time(time: Coordinate, part: str) -> Coordinate:
    """Return a part of a time, such as its month or season, as a coordinate."""

    def of(numbers: np.ndarray) -> np.ndarray:
        found = getattr(getattr(xr.DataArray(time.decoded(numbers)), "dt", None), part, None)
        if not isinstance(found, xr.DataArray):
            raise InputError(f"{time.name} has no part {part!r}. Try year, season or month.")
        return found.values

    order = ("DJF", "MAM", "JJA", "SON") if part == "season" else ()
    dtype = of(np.zeros(1, time.dtype)).dtype
    return Coordinate(part, lambda batch: of(time.values(batch)), dtype, time.stored, {}, order)


def _given(result: FitResult, given: Any, argument: str) -> Coordinate:
    """Return the user's values as a coordinate, matched to the rows by any index."""
    name, attrs = getattr(given, "name", None), getattr(given, "attrs", {})
    column = _as_series(result, given, argument)
    places, stored = _by_identity(result, column.index, argument) or (
        _by_position(result, column.index, argument),
        (),
    )
    order = tuple(column.cat.categories) if isinstance(column.dtype, pd.CategoricalDtype) else ()
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        column = column.dt.tz_localize(None)
    values = column.to_numpy()
    if values.dtype.kind in "mM" or type(values[0]).__module__.startswith("cftime"):
        encoded = storable(xr.Variable(ROW, values))
        values, attrs = np.where(pd.isna(values), np.nan, encoded.values), encoded.attrs
    name = "" if name is None else str(name)
    return Coordinate(name, lambda batch: values[places(batch)], values.dtype, stored, attrs, order)


def _as_series(result: FitResult, given: Any, argument: str) -> pd.Series:
    """Return one value for each row, with an index that only counts if they have no labels."""
    dims = result.grid.sample_dims if result.grid else ()
    if isinstance(given, xr.DataArray) and given.ndim and set(given.dims) <= set(given.indexes):
        return given.to_series()
    if isinstance(given, pd.Series):
        return given
    if isinstance(given, xr.DataArray) and set(given.dims) == set(dims):
        given = given.transpose(*dims)
    if np.ndim(given) == 0 or np.ndim(given) not in (1, len(dims)) or not len(given):
        raise InputTypeError(
            f"{argument} must be a name or one value for each row, not a "
            f"{type(given).__name__} of shape {np.shape(given)}."
        )
    own_type = isinstance(given, list | pd.Index | pd.api.extensions.ExtensionArray)
    column = pd.Series(given if own_type and np.ndim(given) == 1 else np.ravel(given))
    return column.set_axis(pd.RangeIndex(len(column), name=_UNLABELLED))


def _by_identity(
    result: FitResult, index: pd.Index, argument: str
) -> tuple[Places, tuple[str, ...]] | None:
    """Match an index with the coordinates that it stands for, or return None if there are none."""
    known = coordinates(result)
    names = [identity_name(name, ()) for name in index_variables(index)]
    if index.name == _UNLABELLED or not known:
        return None
    if not names:
        # It only counts, which is still a label if the fit had rows of that same frame.
        if list(known) != ["id"] or known["id"].dtype.kind != "i" or result.provenance.table:
            return None
        names = ["id"]
    if not set(names) <= set(known):
        if len(names) != len(known):
            raise InputError(
                f"{argument} is labelled by {names}, and the model's rows by {list(known)}. "
                "Rename its index, or pass a plain array to pair the rows by position."
            )
        names = list(known)
    own = [known[name] for name in names]
    theirs = _index([_like(index.get_level_values(i), each) for i, each in enumerate(own)])

    def places(batch: Batch) -> np.ndarray:
        ours = _index([each.decoded(each.values(batch)) for each in own])
        if theirs.is_unique:
            found = theirs.get_indexer(ours)
        elif batch[ROW][-1] < len(theirs) and theirs[batch[ROW]].equals(ours):
            found = batch[ROW]
        else:
            raise InputError(
                f"The index of {argument} has duplicates and is not in the order of the fitted "
                "rows, so they cannot be matched."
            )
        if (found < 0).any():
            raise InputError(
                f"{argument} has no value for the row {ours[found.argmin()]}. Give one for every "
                "fitted row, or pass a plain array to pair the rows by position."
            )
        return found

    return places, tuple(name for each in own for name in each.stored)


def _by_position(result: FitResult, index: pd.Index, argument: str) -> Places:
    """Pair values with the data's rows in order. They must cover the dropped rows too."""
    n, dropped = result.C.shape[1], result.outcome.n_dropped
    if len(index) != n:
        raise InputError(
            f"{argument} has {len(index):,} values, and the data had {n:,} rows"
            + f", counting the {dropped:,} that were dropped" * (dropped > 0)
            + "."
        )
    counting = pd.RangeIndex(n)
    if index.dtype.kind == "i" and not index.equals(counting) and counting.isin(index).all():
        raise InputError(
            f"The index of {argument} is shuffled, and the model's rows have no labels to match "
            "it with. Sort it, or pass a plain array to pair the rows by position."
        )
    return lambda batch: batch[ROW]


def _like(level: pd.Index, coordinate: Coordinate) -> pd.Index:
    """Return labels as a result holds them, which is as text unless they are numbers or times."""
    return level if coordinate.is_number else level.map(str)


def _index(levels: Sequence[Any]) -> pd.Index:
    plain = [x.astype(object) if x.dtype.kind == "T" else x for x in levels]
    return pd.MultiIndex.from_arrays(plain) if len(plain) > 1 else pd.Index(plain[0])
