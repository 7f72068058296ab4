"""pandas, Polars, Arrow and Dask frames, split into features and the columns beside them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fairaa_dask.errors import InputError, InputTypeError
from fairaa_dask.io.arrays import RowArray
from fairaa_dask.io.identities import index_of, index_variables
from fairaa_dask.io.locations import Location
from fairaa_dask.io.partitions import joined, read_partitions
from fairaa_dask.io.shuffles import RowOrder
from fairaa_dask.io.values import row_array


@dataclass(frozen=True, eq=False)
class Frame:
    X: RowArray
    feature_names: tuple[str, ...] | None
    beside: pd.DataFrame
    """The columns that were asked for by name."""
    identities: dict[str, xr.Variable]
    labels: pd.Index
    """Of the features, whether or not they are text."""
    companions: Mapping[int, Any] = field(default_factory=dict)
    """The Dask series that were computed from the same partitions, by their `id`."""
    order: RowOrder | None = None
    """Of a Dask frame."""


def _library(values: Any) -> str:
    return type(values).__module__.partition(".")[0]


def is_dask_frame(values: Any) -> bool:
    """By its module, since dask.dataframe is slow to import. A Dask series counts too."""
    return type(values).__module__.startswith("dask.dataframe")


def is_frame(values: Any) -> bool:
    return isinstance(values, pd.DataFrame) or (is_dask_frame(values) and values.ndim == 2)


def as_pandas(values: Any) -> Any:
    """Polars and Arrow objects in pandas' clothes, without a copy. Anything else as it is."""
    if _library(values) == "polars":
        if not hasattr(values, "to_pandas"):
            raise InputTypeError(
                "A Polars LazyFrame cannot be read by rows. Call collect() on it, or write it to "
                "Parquet and read that with dask.dataframe or `fairaa convert`."
            )
        return values.to_pandas(use_pyarrow_extension_array=True)
    if _library(values) == "pyarrow":
        return values.to_pandas(types_mapper=pd.ArrowDtype)
    return values


def members(given: Any) -> list[Any]:
    """The arrays and frames that an argument for attributes or weights is made of."""
    if isinstance(given, Mapping):
        return list(given.values())
    if isinstance(given, list | tuple) and len(given) and getattr(given[0], "ndim", 0):
        return list(given)
    return [] if given is None or np.isscalar(given) else [given]


def computed(given: Any, known: Mapping[int, Any]) -> Any:
    """Dask series among attributes or weights, in memory: they hold one value a row."""
    if is_dask_frame(given):
        return known[id(given)] if id(given) in known else given.compute()
    if not any(map(is_dask_frame, members(given))):
        return given
    if isinstance(given, Mapping):
        return {name: computed(column, known) for name, column in given.items()}
    return [computed(column, known) for column in given]


def column_names(given: Any, available: Collection[Any], n: int | None) -> list[str]:
    """The names that `given` lists, or none if it holds values. `n` is the number of rows."""
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        return []
    distinct, absent = len(set(names)) == len(names), [x for x in names if x not in available]
    if absent and not isinstance(given, str) and (len(names) == n or not distinct):
        return []
    if absent:
        shown = ", ".join(map(repr, list(available)[:20])) + ", …" * (len(available) > 20)
        raise InputError(f"X has nothing named {absent[0]!r}. It has: {shown or 'no names'}.")
    if not distinct and len(names) != n:
        raise InputError("The same attribute is named twice.")
    return list(names) if distinct else []


def split_frame(
    frame: Any,
    beside: Sequence[str],
    ignore: Collection[str],
    others: Sequence[Any],
    work_dir: Location | None,
) -> Frame:
    """The features are the columns that are neither `beside` nor in `ignore`.

    A Dask frame is read once, together with any Dask series among `others` that come from it.
    """
    beside = list(dict.fromkeys(beside))
    if twice := [name for name in beside if list(frame.columns).count(name) > 1]:
        raise InputError(f"X has several columns named {twice[0]!r}.")
    if unwanted := [name for name in ignore if name in frame.columns and name not in beside]:
        frame = frame.drop(columns=unwanted)
    features = frame.drop(columns=beside) if beside else frame
    labels, dtype = features.columns, _dtype(features.dtypes)
    names = tuple(labels) if all(isinstance(name, str) for name in labels) else None
    if isinstance(frame, pd.DataFrame):
        X = row_array(_matrix(features, dtype))
        return Frame(X, names, frame[beside], index_variables(frame.index), labels)
    split, meta = partial(_split, tuple(labels), beside, dtype), np.empty((0, len(labels)), dtype)
    read = read_partitions(frame, list(filter(is_dask_frame, others)), split, meta, work_dir)
    whole = joined(read.beside)
    # An index that starts again in each partition names nothing.
    counting = all(part.index.equals(pd.RangeIndex(len(part))) for part in read.beside)
    identities = {} if counting else index_variables(whole.index)
    shuffles = frozenset() if not read.shuffles or _settles_order(whole.index) else read.shuffles
    order = RowOrder("X", shuffles, True, [len(part) for part in read.beside])
    return Frame(read.X, names, whole, identities, labels, read.companions, order)


def copied_once(X: Any, work_dir: Location | None) -> RowArray:
    """A Dask array of shape (n, d) whose order varies between reads, in the order of one read."""
    import dask.dataframe as dd

    return split_frame(dd.from_dask_array(X), [], (), [], work_dir).X


def _settles_order(index: pd.Index) -> bool:
    """As after `set_index` on a key. An index without a name may just number the shuffled rows."""
    return None not in index.names and index.is_monotonic_increasing and index.is_unique


def _split(
    labels: tuple[Any, ...], beside: list[str], dtype: np.dtype, part: pd.DataFrame
) -> tuple[np.ndarray, pd.DataFrame]:
    features = part.drop(columns=beside)
    if tuple(features.columns) != labels:  # Dask does not hold every partition to its description
        if len(labels) != features.shape[1] or set(labels) != set(features.columns):
            raise InputError(
                f"A partition of X has the features {list(features.columns)}, where its Dask "
                f"frame promises {list(labels)}."
            )
        features = features[list(labels)]
    return _dense(features, dtype), part[beside]


def _dtype(dtypes: pd.Series) -> np.dtype:
    types = pd.api.types
    for name, dtype in dtypes.items():
        if not (types.is_numeric_dtype(dtype) or types.is_bool_dtype(dtype) or dtype == "O"):
            raise InputTypeError(
                f"The column {name!r} of X holds {dtype}, not numbers. Drop it, encode it, or "
                "name it in sensitive_features."
            )
        if types.is_complex_dtype(dtype):
            raise InputError(f"Complex data not supported: the column {name!r} must be real.")
    plain = [getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype)) for dtype in dtypes]
    return np.dtype(np.float32 if plain and all(each == np.float32 for each in plain) else float)


def _matrix(frame: pd.DataFrame, dtype: np.dtype) -> Any:
    sparse = [isinstance(each, pd.SparseDtype) and each.fill_value == 0 for each in frame.dtypes]
    return frame.sparse.to_coo() if sparse and all(sparse) else _dense(frame, dtype)


def _dense(frame: pd.DataFrame, dtype: np.dtype) -> np.ndarray:
    if all(isinstance(each, np.dtype) and each.kind != "O" for each in frame.dtypes):
        return frame.to_numpy(dtype)
    matrix = np.empty(frame.shape, dtype)
    for place, (name, column) in enumerate(frame.items()):
        try:
            matrix[:, place] = column.to_numpy(dtype, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise InputTypeError(f"X must hold numbers, and column {name!r}: {error}") from error
    return matrix


def own_index(given: Any, frame: Frame | None) -> pd.Index | None:
    """The index of X as it was given. Polars has none, whatever pandas made up for it."""
    return frame.beside.index if frame and is_dask_frame(given) else index_of(given)
