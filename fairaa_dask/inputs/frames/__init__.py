"""Splits pandas, Polars, Arrow and Dask frames into features and the columns beside them.

Rows are paired by position, which takes care after one of Dask's shuffles. A merge, a sort or a
groupby sends rows to new partitions. On local threads they arrive in another order at every read.
On a cluster the order is repeatable, but it follows the number of partitions, which Dask chooses
anew for each selection of columns. So a Dask frame becomes an array whose rows keep the order of
the read that gave their attributes, and inputs that could be ordered apart from X are refused.
"""

import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr

from fairaa_dask.errors import DataChangedError, InputError, InputTypeError, StoreError
from fairaa_dask.inputs.arrays import DaskArray, RowArray
from fairaa_dask.inputs.encoder.table import HEAD_ROWS
from fairaa_dask.inputs.frames.table import FrameCoder
from fairaa_dask.inputs.labels import index_variables
from fairaa_dask.inputs.private_apis import order_varies, same_partitions, shuffles_in
from fairaa_dask.inputs.values import row_array
from fairaa_dask.storage.format import create_array, reading
from fairaa_dask.storage.leases import shared_folder
from fairaa_dask.storage.locations import Location, open_store

FIX_THE_ORDER = "Fix the order first, with df = df.persist() or by writing df to Parquet"

Splitter = Callable[..., tuple[np.ndarray, pd.DataFrame, Any]]
"""Gives a partition's features, (rows, d), the columns beside them, and any `TableScan` of it."""

_HEAD_PARTITIONS = 8
"""Those that give their first rows. Few do, so that the driver holds no part of X that grows."""
_COPY_CHUNK_ROWS = 2**18
"""Bounds the chunks of a partition's copy, since a codec takes a whole chunk at once."""


@dataclass(frozen=True, eq=False)
class Frame:
    """Holds a frame's features, of shape (n, d), apart from its other columns and its index."""

    X: RowArray
    feature_names: tuple[str, ...] | None
    beside: pd.DataFrame
    """The columns that were asked for by name."""
    identities: dict[str, xr.Variable]
    labels: pd.Index
    """The labels of the features, whether or not they are text."""
    scan: Any = None
    """The `TableScan` of all the rows, if the encoder read them."""
    head: pd.DataFrame | None = None
    """The first rows of a Dask frame, by which its columns are judged."""
    companions: Mapping[int, Any] = field(default_factory=dict)
    """The Dask series that were computed from the same partitions, by their `id`."""
    order: "RowOrder | None" = None
    """What is known of the order of the rows, if the frame is a Dask frame."""


def split_frame(
    frame: Any,
    beside: Sequence[str],
    ignore: Collection[str],
    others: Sequence[Any],
    work_dir: Location | None,
) -> Frame:
    """Split a frame. Its features are the columns that are neither `beside` nor in `ignore`.

    A Dask frame is read once, together with any Dask series among `others` that come from it.
    """
    beside = list(dict.fromkeys(beside))
    if twice := [name for name in beside if list(frame.columns).count(name) > 1]:
        raise InputError(f"X has several columns named {twice[0]!r}.")
    if unwanted := [name for name in ignore if name in frame.columns and name not in beside]:
        frame = frame.drop(columns=unwanted)
    features = frame.drop(columns=beside) if beside else frame
    labels, dtype = features.columns, _dtype(features.dtypes)
    if isinstance(frame, pd.DataFrame):
        X = row_array(
            features.sparse.to_coo() if is_sparse(features.dtypes) else _dense(features, dtype)
        )
        return Frame(X, _names(labels), frame[beside], index_variables(frame.index), labels)
    return _split_lazily(
        frame, partial(_split, tuple(labels), beside, dtype), labels, dtype, others, work_dir
    )


def coded_frame(
    frame: Any,
    coder: FrameCoder,
    labels: pd.Index,
    others: Sequence[Any],
    work_dir: Location | None,
) -> Frame:
    """Split a frame as `split_frame` does, but into the coder's features, which have `labels`."""
    if not isinstance(frame, pd.DataFrame):
        return _split_lazily(frame, coder, labels, np.dtype(coder.dtype), others, work_dir)
    X, beside, scan = coder(frame)
    return Frame(row_array(X), _names(labels), beside, index_variables(frame.index), labels, scan)


def _names(labels: pd.Index) -> tuple[str, ...] | None:
    """Return the features' labels as their names, if all are text."""
    return tuple(labels) if all(isinstance(name, str) for name in labels) else None


def copied_once(X: Any, work_dir: Location | None) -> RowArray:
    """Copy an (n, d) Dask array whose order varies between reads, in the order of one read."""
    import dask.dataframe as dd

    return split_frame(dd.from_dask_array(X), [], (), [], work_dir).X


def is_frame(values: Any) -> bool:
    """Tell whether `values` is a pandas or Dask frame, as opposed to a series or an array."""
    return isinstance(values, pd.DataFrame) or (is_dask_frame(values) and values.ndim == 2)


def is_dask_frame(values: Any) -> bool:
    """Tell whether `values` is a Dask frame or series, without the slow import of those."""
    return type(values).__module__.startswith("dask.dataframe")


def as_pandas(values: Any) -> Any:
    """Return a Polars or Arrow object as pandas, without a copy, and anything else as it is."""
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
    """List the arrays and frames that an argument for attributes or weights is made of."""
    if isinstance(given, Mapping):
        return list(given.values())
    if isinstance(given, list | tuple) and len(given) and getattr(given[0], "ndim", 0):
        return list(given)
    return [] if given is None or np.isscalar(given) else [given]


def computed(given: Any, known: Mapping[int, Any]) -> Any:
    """Return attributes or weights with their Dask series in memory, at one value a row.

    `known` has those that are computed already, by their `id`.
    """
    if is_dask_frame(given):
        return known[id(given)] if id(given) in known else given.compute()
    if not any(map(is_dask_frame, members(given))):
        return given
    if isinstance(given, Mapping):
        return {name: computed(column, known) for name, column in given.items()}
    return [computed(column, known) for column in given]


def column_names(given: Any, available: Collection[Any], n: int | None) -> list[str]:
    """Return the names that `given` lists, or none if it holds values for the `n` rows."""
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


@dataclass(frozen=True)
class RowOrder:
    """Holds what is known about the order of one input's rows."""

    what: str
    shuffles: frozenset[str]
    indexed: bool
    """Whether it has an index, which is compared with those of the others."""
    lengths: Sequence[float] | None
    """The lengths of its partitions or chunks, NaN where unknown, or None if it has none."""

    def can_be_compared(self, other: "RowOrder") -> bool:
        """Tell whether it would show if a repeatable shuffle ordered the two differently."""
        if self.indexed and other.indexed:
            return True
        if self.lengths is None or other.lengths is None or len(self.lengths) != len(other.lengths):
            return False
        return not np.nan_to_num(np.subtract(self.lengths, other.lengths)).any()


def check_pairing(X: RowOrder, others: Sequence[RowOrder]) -> None:
    """Refuse inputs that are computed apart from X, if a shuffle may order them differently."""
    for other in others:
        shuffles = X.shuffles | other.shuffles
        if order_varies(shuffles) or (shuffles and not X.can_be_compared(other)):
            raise InputError(
                f"The rows of X cannot be paired with {other.what}: "
                f"{(X if X.shuffles else other).what} went through a shuffle of a Dask frame (as "
                "in merge, set_index, sort_values or groupby), whose rows come in no fixed order. "
                f"{FIX_THE_ORDER}, and take both from that. Or pass the frame itself as X, and "
                "name its columns in sensitive_features and sample_weight."
            )


def _split_lazily(
    frame: Any,
    split: Splitter,
    labels: pd.Index,
    dtype: np.dtype,
    others: Sequence[Any],
    work_dir: Location | None,
) -> Frame:
    """Read a Dask frame once, for all but its features, which `split` gives with these `labels`.

    Those of `others` that are Dask series from the same partitions share the read. The features
    stay lazy, unless their order varies between reads: then they are copied.
    """
    parts, meta = _delayed([frame]), np.empty((0, len(labels)), dtype)
    companions = [x for x in others if is_dask_frame(x) and same_partitions(frame, x)]
    shuffles = shuffles_in(parts[0])
    if companions:
        together = _delayed([frame, *companions])
        # Dask's optimiser is free to give a companion a shuffle of its own.
        shared = len(shuffles_in(together[0])) == len(shuffles)
        parts, companions = (together, companions) if shared else (parts, [])
    copy = _Copy(work_dir) if order_varies(shuffles) else None
    read = dask.delayed(_read_partition)
    found = dask.compute(*(read(part, split, copy, i) for i, part in enumerate(parts)))
    blocks = []
    for i, (part, (checksum, _, _, beside, *_)) in enumerate(zip(parts, found, strict=True)):
        if len(beside):
            X = dask.delayed(_Copy.read)(copy, i) if copy else dask.delayed(_features)(part, split)
            same = dask.delayed(_unchanged)(X, checksum, i)
            blocks.append(da.from_delayed(same, (len(beside), len(labels)), meta=meta))
    features = DaskArray(da.concatenate(blocks) if blocks else da.from_array(meta, chunks=-1))
    features.reads_to_open = 1

    _, (scan, *later), heads, beside, *columns = zip(*found, strict=True)
    for each in filter(None, later):
        scan.merge(each)
    computed = {id(x): joined(column) for x, column in zip(companions, columns, strict=True)}
    whole, head = joined(beside), joined(heads[:_HEAD_PARTITIONS])
    # An index that starts again in each partition names nothing.
    counting = all(part.index.equals(pd.RangeIndex(len(part))) for part in beside)
    identities = {} if counting else index_variables(whole.index)
    shuffles = frozenset() if not shuffles or _settles_order(whole.index) else shuffles
    order = RowOrder("X", shuffles, True, [len(part) for part in beside])
    return Frame(features, _names(labels), whole, identities, labels, scan, head, computed, order)


def joined(parts: Sequence[Any]) -> Any:
    """Join partitions, less the empty ones, which may have another kind of index."""
    return pd.concat([part for part in parts if len(part)] or parts[:1])


def _delayed(frames: Sequence[Any]) -> list[Any]:
    """Return, for each partition, a delayed tuple of that partition of every frame.

    Optimised apart, the frames would be cut and shuffled apart.
    """
    options = {"enforce_metadata": False, "transform_divisions": False, "clear_divisions": True}
    together = frames[0].map_partitions(_tupled, *frames[1:], meta=pd.DataFrame(), **options)
    return list(together.to_delayed())


def _tupled(*parts: Any) -> tuple[Any, ...]:
    return parts


def _read_partition(
    parts: tuple[Any, ...], split: Splitter, copy: "_Copy | None", number: int
) -> tuple[Any, ...]:
    """Read partition `number` of each frame, and write its features to `copy`, if any.

    Return the features' checksum, their scan, the first rows of an early partition, the columns
    beside the features, and each other frame's partition.
    """
    X, beside, scan = split(parts[0], counts=True)
    if copy and X.size:
        copy.write(number, X)
    # A view would keep the whole partition alive.
    head = parts[0].iloc[: HEAD_ROWS * (number < _HEAD_PARTITIONS)]
    return _checksum(X), scan, *(part.copy() for part in (head, beside, *parts[1:]))


def _features(parts: tuple[Any, ...], split: Splitter) -> np.ndarray:
    return split(parts[0], counts=False)[0]


def _checksum(X: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(X).ravel().data)


def _unchanged(X: np.ndarray, checksum: int, number: int) -> np.ndarray:
    """Return a partition's (rows, d) features, or raise if they differ from the first read's."""
    X = np.ascontiguousarray(X)
    if _checksum(X) != checksum:
        raise DataChangedError(
            f"The data have changed since they were first read, in partition {number:,} of the "
            "frame: its source was rewritten, or a step gives other rows or another order at each "
            f"read, as a random one does. {FIX_THE_ORDER}."
        )
    return X


def _settles_order(index: pd.Index) -> bool:
    """Tell whether the index fixes the order of shuffled rows, as `set_index` on a key does.

    An index without a name may just number the shuffled rows.
    """
    return None not in index.names and index.is_monotonic_increasing and index.is_unique


def _split(
    labels: tuple[Any, ...], beside: list[str], dtype: np.dtype, part: pd.DataFrame, **_: bool
) -> tuple[np.ndarray, pd.DataFrame, None]:
    """Return a partition's features, of shape (rows, d), and the columns `beside` them."""
    features = part.drop(columns=beside)
    if tuple(features.columns) != labels:  # Dask does not hold every partition to its description
        if len(labels) != features.shape[1] or set(labels) != set(features.columns):
            raise InputError(
                f"A partition of X has the features {list(features.columns)}, where its Dask "
                f"frame promises {list(labels)}."
            )
        features = features[list(labels)]
    return _dense(features, dtype), part[beside], None


def _dtype(dtypes: pd.Series) -> np.dtype:
    """Return float32 if every column is, and else float64. Refuse columns that hold no numbers."""
    types = pd.api.types
    for name, dtype in dtypes.items():
        if not (types.is_numeric_dtype(dtype) or types.is_bool_dtype(dtype) or dtype == "O"):
            raise InputTypeError(
                f"The column {name!r} of X holds {dtype}, not numbers. Drop it, or name it in "
                "categorical or sensitive_features."
            )
        if types.is_complex_dtype(dtype):
            raise InputError(f"Complex data not supported: the column {name!r} must be real.")
    plain = [getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype)) for dtype in dtypes]
    return np.dtype(np.float32 if plain and all(each == np.float32 for each in plain) else float)


def is_sparse(dtypes: pd.Series) -> bool:
    """Tell whether columns of these types are a sparse matrix."""
    sparse = [isinstance(each, pd.SparseDtype) and each.fill_value == 0 for each in dtypes]
    return bool(sparse) and all(sparse)


def _dense(frame: pd.DataFrame, dtype: np.dtype) -> np.ndarray:
    """Return a frame as a dense (n, d) array, with NaN for every kind of missing value."""
    if all(isinstance(each, np.dtype) and each.kind != "O" for each in frame.dtypes):
        return frame.to_numpy(dtype)
    matrix = np.empty(frame.shape, dtype)
    for place, (name, column) in enumerate(frame.items()):
        try:
            matrix[:, place] = column.to_numpy(dtype, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise InputTypeError(f"X must hold numbers, and column {name!r}: {error}") from error
    return matrix


class _Copy:
    """Keeps each partition's features in a work folder, until nothing refers to this object."""

    def __init__(self, work_dir: Location | None) -> None:
        self.folder = shared_folder(work_dir)
        self.location = f"{self.folder.name}/frame.zarr"
        zarr.create_group(open_store(self.location, read_only=False), zarr_format=3)

    def __getstate__(self) -> dict[str, Any]:
        return {"location": self.location}  # a worker's copy of a graph must not own the folder

    def write(self, number: int, X: np.ndarray) -> None:
        try:
            group = zarr.open_group(open_store(self.location, read_only=False), mode="r+")
            chunks = min(len(X), _COPY_CHUNK_ROWS), X.shape[1]
            if str(number) in group:  # the task is run again after its worker was lost
                del group[str(number)]
            dims = "sample", "feature"
            create_array(group, str(number), dims, X.shape, X.dtype, chunks)[:] = X
        except OSError as error:
            raise StoreError(
                f"The frame's rows come in another order at each read, and cannot be copied to "
                f"{self.location}: {error}. Name a work_dir that has room and that every worker "
                f"sees. {FIX_THE_ORDER}, and no copy is needed."
            ) from error

    def read(self, number: int) -> np.ndarray:
        with reading(f"the copy of the frame at {self.location}"):
            array = zarr.open_array(open_store(self.location), path=str(number), mode="r")
            return np.asarray(array[:])


def _library(values: Any) -> str:
    return type(values).__module__.partition(".")[0]
