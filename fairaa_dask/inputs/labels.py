"""The labels of rows and columns: comparing them between inputs, and keeping them in a store."""

from __future__ import annotations

import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairaa_dask.deferred import is_xarray, xr
from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.inputs.arrays import MemoryArray, RowArray
from fairaa_dask.inputs.attributes import AttributeColumn
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.encoder import DECLARED_ID, fold
from fairaa_dask.inputs.encoder.wording import listed, shown
from fairaa_dask.inputs.values import row_array
from fairaa_dask.storage.codec import free_name, plain

Labels = tuple[str, ...]

_UNNAMED_INDEX = {"description": "the index of a frame, which had no name"}
"""The metadata of such an index. If it holds integers, they may be another table's row numbers."""

_RESERVED = {"sample": "id", "coefficients": "coefficients_"}
"""Names that mean something else in a result, and what stands in for them."""

# These speak of how values were stored, or of variables that a result does not hold.
_STALE = frozenset(
    {"scale_factor", "add_offset", "missing_value", "valid_range", "valid_min", "valid_max"}
    | {"actual_range", "bounds", "coordinates", "grid_mapping", "cell_measures"}
)


def column_labels(table: Any, without: Collection[str] = ()) -> Labels | None:
    """Return the labels, as text, of a frame's columns or of a DataArray's last dimension.

    It is None if there are none, or if they only count the columns from 0.
    """
    if is_xarray(table, "DataArray"):
        columns = table.indexes.get(table.dims[-1], ()) if table.dims else ()
    elif is_xarray(table, "Dataset"):
        columns = ()
    else:
        columns = getattr(table, "column_names", getattr(table, "columns", ()))
    kept = [label for label in columns if label not in without]
    return None if kept == list(range(len(kept))) else tuple(map(str, kept))


def check_same_labels(expected: Sequence[str] | None, given: Labels | None, rule: str) -> None:
    """Raise, beginning with the words `rule`, if both sides have labels and they differ."""
    if not expected or not given or tuple(expected) == given:
        return
    differences = {"missing": set(expected) - set(given), "not seen": set(given) - set(expected)}
    problems = [
        f"{kind}: {listed(sorted(labels))}" for kind, labels in differences.items() if labels
    ]
    raise InputError(f"{rule}; {'; '.join(problems) or 'they are in another order'}.")


def archetype_order(S: Any, K: int) -> list[int]:
    """Return the archetype that each column of S, of shape (n, K), stands for.

    Labels name the archetypes if they are the numbers from 0 after one prefix, such as "aa".
    """
    if labels := column_labels(S):
        prefix = re.sub(r"\d+$", "", labels[0])
        numbers = {f"{prefix}{k}": k for k in range(K)}
        if set(labels) == set(numbers):
            return [numbers[label] for label in labels]
        warnings.warn(
            f"The mixtures' columns ({listed(labels)}) do not name the archetypes 0 to {K - 1}, "
            "so they are taken by position.",
            DataWarning,
            stacklevel=2,
        )
    return list(range(K))


def kept_attrs(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """Return, as JSON, the metadata of an array that still hold once its values are decoded."""
    return {
        key: value
        for key, value in plain(attrs).items()
        if key not in _STALE and not key.startswith(("_", "fairaa_"))
    }


def storable(variable: xr.Variable) -> xr.Variable:
    """Return `variable` as numbers or text. Times become numbers with units, as in xarray."""
    data = variable.values if variable.chunks is None else variable.data
    variable = xr.Variable(variable.dims, data, kept_attrs(variable.attrs))
    if variable.dtype.kind == "O" and variable.chunks is None:
        if not type(next(iter(variable.data.flat), None)).__module__.startswith("cftime"):
            return variable.copy(data=np.frompyfunc(_as_text, 1, 1)(variable.data).astype(str))
    elif variable.dtype.kind not in "mM":
        return variable.astype(str) if variable.dtype.kind == "S" else variable
    coder = xr.coders.CFTimedeltaCoder if variable.dtype.kind == "m" else xr.coders.CFDatetimeCoder
    return coder().encode(variable)


def with_times(variable: xr.Variable) -> xr.Variable:
    """Decode numbers with units of time. Units that no calendar defines keep their numbers."""
    if variable.dtype.kind not in "iuf" or "units" not in variable.attrs:
        return variable
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", xr.SerializationWarning)
            decoded = xr.decode_cf(xr.Dataset({"\0": variable.to_base_variable()}))["\0"].variable
            return decoded.drop_encoding() if decoded.chunks else decoded.load().drop_encoding()
    except (ValueError, OverflowError):
        return variable


def index_variables(index: pd.Index) -> dict[str, xr.Variable]:
    """Return the levels of a frame's index, each (n,), unless it only counts the rows."""
    if list(index.names) == [None]:
        return (
            {}
            if _counts(index)
            else {"id": xr.Variable("sample", index.to_numpy(), _UNNAMED_INDEX)}
        )
    names = (f"level_{j}" if name is None else str(name) for j, name in enumerate(index.names))
    levels = (index.get_level_values(j).to_numpy() for j in range(index.nlevels))
    return {name: xr.Variable("sample", x) for name, x in zip(names, levels, strict=True)}


def _counts(index: pd.Index) -> bool:
    return index.name is None and index.equals(pd.RangeIndex(len(index)))


def row_names(index: pd.Index, ids: Mapping[Any, Any]) -> dict[str, xr.Variable]:
    """Return the columns of `ids`, each (n,), and the levels of a frame's index.

    Beside an ID, only a level with a name says more than where a row stood.
    """
    found = {str(name): xr.Variable("sample", column.to_numpy()) for name, column in ids.items()}
    levels = index_variables(index).items()
    return found | {x: level for x, level in levels if not ids or x in {*index.names} - {*found}}


def with_declared_ids(data: Data, ids: Sequence[Any]) -> Data:
    """Return `data` with just these identities marked as its ID, if it has them all."""
    if not ids or None in (chosen := _identities_named(data, ids)):
        return data
    attrs = {}
    for name in data.identities:
        own = {k: v for k, v in data.identity_attrs.get(name, {}).items() if k not in DECLARED_ID}
        attrs[name] = own | DECLARED_ID if name in chosen else own
    return replace(data, identity_attrs=attrs)


def check_ids(data: Data, ids: Sequence[Any]) -> None:
    """Refuse an ID that the data to fit do not have."""
    if None in (found := _identities_named(data, ids)):
        raise InputError(
            f"`id` names {ids[found.index(None)]!r}, but X has no such column, index level or "
            "coordinate of its rows, other than a sensitive attribute."
        )


def _identities_named(data: Data, ids: Sequence[Any]) -> list[str | None]:
    """Return the key in `data.identities` of each of a user's names, or None."""
    attrs, names = data.identity_attrs, list(map(str, ids))
    known = {fold(x): x for x in data.identities if not is_unnamed_index(attrs.get(x, {}))}
    return [known.get(fold(identity_name(name, names))) for name in names]


def is_unnamed_index(attrs: Mapping[str, Any]) -> bool:
    """Tell whether an identity with this metadata was the index of a frame, and had no name."""
    return _UNNAMED_INDEX.items() <= attrs.items()


def may_number_rows(dtype: np.dtype, attrs: Mapping[str, Any]) -> bool:
    """Tell whether an identity is an unnamed index of integers, as filtering a frame leaves."""
    return dtype.kind in "iu" and "units" not in attrs and is_unnamed_index(attrs)


def with_identities(data: Data, variables: Mapping[str, xr.Variable]) -> Data:
    """Return `data` with these names of its rows, less any that would reveal an attribute."""
    identities: dict[str, RowArray] = {}
    attrs = {}
    for name, variable in variables.items():
        stored = storable(variable)
        array = row_array(stored.data)
        if not any(_is_attribute(name, array, column) for column in data.attributes):
            key = identity_name(name, [*variables, *identities])
            identities[key], attrs[key] = array, stored.attrs
    return replace(data, identities=identities, identity_attrs=attrs)


def identity_name(name: str, taken: Collection[str]) -> str:
    """Return the name that a row identity has in a result, where some names are reserved."""
    return free_name(_RESERVED[name], taken) if name in _RESERVED else name


def check_indexes(indexes: Mapping[str, pd.Index | None]) -> None:
    """Raise if indexes of equal length differ, since rows are paired by position."""
    known = [(what, index) for what, index in indexes.items() if index is not None]
    for what, index in known[1:]:
        first, expected = known[0]
        if len(index) == len(expected) and not index.equals(expected):
            pairs = enumerate(zip(index, expected, strict=True))
            row = next((row for row, (ours, theirs) in pairs if ours != theirs), 0)
            ours, theirs = (shown(each[row : row + 1].tolist()[0]) for each in (expected, index))
            raise InputError(
                f"The indexes of {first} and {what} disagree: row {row} is {ours} in one and "
                f"{theirs} in the other. Align them, or pass plain arrays (.to_numpy()) to pair "
                "the rows by position."
            )


def check_along(index: pd.Index, what: str, dataset: xr.Dataset, dims: Sequence[Any]) -> None:
    """Compare the index of flat values with the coordinates of `dims`, run through in C order.

    An index that only counts says nothing about the order.
    """
    if not _counts(index) and index.nlevels == len(dims) and set(dims) <= set(dataset.indexes):
        own = [dataset.indexes[dim] for dim in dims]
        check_indexes({"X": pd.MultiIndex.from_product(own) if own[1:] else own[0], what: index})


def index_of(values: Any) -> pd.Index | None:
    """Return the labels of the rows of a pandas or xarray object, or else None."""
    if is_xarray(values, "DataArray"):
        return values.indexes.get(values.dims[0]) if values.ndim else None
    return values.index if isinstance(values, pd.Series | pd.DataFrame) else None


def _is_attribute(name: str, array: RowArray, column: AttributeColumn) -> bool:
    """Tell whether a row identity is the attribute `column`, by its name or its values."""
    own = column.values
    if name == column.name:
        return True
    if not isinstance(array, MemoryArray) or not isinstance(own, MemoryArray):
        return False
    if array.shape == (1,):  # one value may agree by chance
        return False
    if column.labels is None or array.shape != own.shape:
        return np.array_equal(array.values, own.values)
    codes, distinct = pd.factorize(array.values)
    # A few rows with an ID each can have a group each too, without the ID being the group.
    is_id = len(distinct) == len(codes) and not set(distinct) <= set(column.labels)
    return np.array_equal(codes, own.values) and not is_id


def _as_text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
