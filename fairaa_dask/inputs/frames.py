"""pandas, Polars, Arrow and Dask frames, split into features and the columns beside them."""

import re
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from dask.highlevelgraph import HighLevelGraph

from fairaa_dask.errors import DataChangedError, InputError, InputTypeError, StoreError
from fairaa_dask.inputs.arrays import DaskArray, RowArray
from fairaa_dask.inputs.labels import index_of, index_variables
from fairaa_dask.inputs.values import row_array
from fairaa_dask.storage.format import create_array, reading
from fairaa_dask.storage.leases import RemoteFolder, work_folder
from fairaa_dask.storage.locations import Location, is_url, open_store

# MERGED: Dask's shuffles, after which rows can be paired by position only with care.
# MERGED:
# MERGED: A merge, a sort or a groupby sends rows to new partitions. On local threads they arrive in another
# MERGED: order at every read. On a cluster the order is repeatable, but it follows the number of partitions,
# MERGED: which Dask chooses anew for each selection of columns.
# MERGED: A Dask frame as an array, whose rows keep the order of the read that gave their attributes.


_ON_DISK = "zpartd"
_TASK_NAME = re.compile(
    rf"({_ON_DISK}|shuffle-transfer|hash-join-transfer|split-(stage|\w+shuffle)"
    r"|inter-broadcastjoin)-"
)
"""Dask names these tasks, and a frame's shuffle has one of them even once it is an array."""

FIX_THE_ORDER = "Fix the order first, with df = df.persist() or by writing df to Parquet"


def shuffles_in(values: Any) -> frozenset[str]:
    """A name for each shuffle of a frame that computing `values` would run."""
    if not dask.is_dask_collection(values):
        return frozenset()
    graph = values.__dask_graph__()
    layers = [graph]
    if isinstance(graph, HighLevelGraph):
        layers = [layer for layer in graph.layers.values() if layer.is_materialized()]
    names = {key[0] if isinstance(key, tuple) else key for layer in layers for key in layer}
    return frozenset(name for name in map(str, names) if _TASK_NAME.search(name))


def order_varies(shuffles: frozenset[str]) -> bool:
    return any(_ON_DISK in name for name in shuffles)


@dataclass(frozen=True)
class RowOrder:
    """What is known about the order of one input's rows."""

    what: str
    shuffles: frozenset[str]
    indexed: bool
    """Whether it has an index, which is compared with those of the others."""
    lengths: Sequence[float] | None
    """Of its partitions or chunks, NaN where unknown, or None if it has none."""

    def can_be_compared(self, other: "RowOrder") -> bool:
        """Whether a repeatable shuffle that gave the two different orders would show."""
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


Splitter = Callable[[pd.DataFrame], tuple[np.ndarray, pd.DataFrame]]
"""Gives a partition's features, of shape (rows, d), and the columns beside them."""

_COPY_CHUNK_ROWS = 2**18


@dataclass(frozen=True, eq=False)
class Partitions:
    """What one read of a frame leaves."""

    X: DaskArray
    beside: list[pd.DataFrame]
    """For each partition, its index and the columns beside the features."""
    companions: dict[int, Any]
    """The Dask series and frames that the same read computed, in memory, by their `id`."""
    shuffles: frozenset[str]


@dataclass(frozen=True, eq=False)
class _Summary:
    beside: list[Any]
    checksum: int


class _Copy:
    """A work folder with an array for each partition. It is removed once nothing refers to it."""

    def __init__(self, work_dir: Location | None) -> None:
        remote = work_dir is not None and is_url(work_dir)
        self.folder: TemporaryDirectory[str] | RemoteFolder
        self.folder = RemoteFolder(str(work_dir)) if remote else work_folder(work_dir)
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


def read_partitions(
    frame: Any,
    others: Sequence[Any],
    split: Splitter,
    meta: np.ndarray,
    work_dir: Location | None,
) -> Partitions:
    """Read `frame` once, with those of the Dask series `others` that come from its partitions.

    `meta` is the features without rows. They are copied if their order varies between reads.
    """
    parts, companions = _delayed([frame]), [x for x in others if _same_partitions(frame, x)]
    shuffles = shuffles_in(parts[0])
    if companions:
        together = _delayed([frame, *companions])
        # Dask's optimiser is free to give a companion a shuffle of its own.
        shared = len(shuffles_in(together[0])) == len(shuffles)
        parts, companions = (together, companions) if shared else (parts, [])
    copy = _Copy(work_dir) if order_varies(shuffles) else None
    summarise = dask.delayed(_summarise)
    found = dask.compute(*(summarise(part, split, copy, i) for i, part in enumerate(parts)))
    blocks = []
    for i, (part, summary) in enumerate(zip(parts, found, strict=True)):
        if rows := len(summary.beside[0]):
            X = dask.delayed(_Copy.read)(copy, i) if copy else dask.delayed(_features)(part, split)
            same = dask.delayed(_unchanged)(X, summary.checksum, i)
            blocks.append(da.from_delayed(same, (rows, meta.shape[1]), meta=meta))
    features = DaskArray(da.concatenate(blocks) if blocks else da.from_array(meta, chunks=-1))
    features.reads_to_open = 1
    beside, *columns = map(list, zip(*(summary.beside for summary in found), strict=True))
    computed = {id(x): joined(column) for x, column in zip(companions, columns, strict=True)}
    return Partitions(features, beside, computed, shuffles)


def joined(parts: Sequence[Any]) -> Any:
    """Partitions as one frame or series. An empty one may have another kind of index."""
    return pd.concat([part for part in parts if len(part)] or parts[:1])


def _same_partitions(frame: Any, other: Any) -> bool:
    """Whether both are made, partition by partition, from one frame."""
    from dask.dataframe.dask_expr._expr import are_co_aligned  # dask.dataframe is slow to import

    ours, theirs = (
        {step._name for step in each.expr.walk() if not step.dependencies()}
        for each in (frame, other)
    )
    aligned = theirs <= ours and are_co_aligned(frame.expr, other.expr)
    return bool(aligned and frame.npartitions == other.npartitions)


def _delayed(frames: Sequence[Any]) -> list[Any]:
    """For each partition, a tuple of that of every frame. Optimised apart, they would be cut and
    shuffled apart."""
    options = {"enforce_metadata": False, "transform_divisions": False, "clear_divisions": True}
    together = frames[0].map_partitions(_tupled, *frames[1:], meta=pd.DataFrame(), **options)
    return list(together.to_delayed())


def _tupled(*parts: Any) -> tuple[Any, ...]:
    return parts


def _summarise(
    parts: tuple[Any, ...], split: Splitter, copy: _Copy | None, number: int
) -> _Summary:
    X, beside = split(parts[0])
    if copy and X.size:
        copy.write(number, X)
    # A view would keep the whole partition alive.
    return _Summary([part.copy() for part in (beside, *parts[1:])], _checksum(X))


def _features(parts: tuple[Any, ...], split: Splitter) -> np.ndarray:
    return split(parts[0])[0]


def _checksum(X: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(X).ravel().data)


def _unchanged(X: np.ndarray, checksum: int, number: int) -> np.ndarray:
    X = np.ascontiguousarray(X)
    if _checksum(X) != checksum:
        raise DataChangedError(
            f"The data have changed since they were first read, in partition {number:,} of the "
            "frame: its source was rewritten, or a step gives other rows or another order at each "
            f"read, as a random one does. {FIX_THE_ORDER}."
        )
    return X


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
