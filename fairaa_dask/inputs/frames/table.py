"""Reading a pandas frame, or a partition of a Dask frame, as a `Table`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.arrays import RowArray
from fairaa_dask.inputs.encoder import Categorical, EncodedAttribute, Encoder
from fairaa_dask.inputs.encoder.defaults import COUNTING_ROWS
from fairaa_dask.inputs.encoder.entries import Spelling
from fairaa_dask.inputs.encoder.entries.labels import Coder, label_like, one_hot
from fairaa_dask.inputs.encoder.entries.numbers import EntryCounts
from fairaa_dask.inputs.encoder.metadata import ColumnMetadata
from fairaa_dask.inputs.encoder.plan import Plan
from fairaa_dask.inputs.encoder.scan import TableScan
from fairaa_dask.inputs.encoder.table import HEAD_ROWS, Batch, Table
from fairaa_dask.inputs.frames.order import RowOrder


@dataclass(frozen=True, eq=False)
class FrameTable(Table):
    """The rows of a frame that are in memory."""

    frame: pd.DataFrame
    spelling: Spelling
    infers: bool
    """Whether durations count as seconds."""
    title: str = "X"
    is_frame = True

    def __str__(self) -> str:
        return self.title

    @cached_property
    def names(self) -> list[str]:
        names = list(map(str, self.frame.columns))
        counts = Counter(names)  # the columns of a kernel matrix may share a name
        return [x if counts[x] == 1 else f"{x} (column {j})" for j, x in enumerate(names)]

    def label(self, name: str) -> Any:
        """Return the frame's own label for a column, which need not be text."""
        return self.frame.columns[self.place(name)]

    def first_values(self, name: str) -> pa.Array:
        return _texts(self.frame.iloc[:HEAD_ROWS, self.place(name)])

    def top(self, name: str, count: int) -> Sequence[Any]:
        return self._top[:count, self.place(name)].tolist()

    def type_of(self, name: str) -> str:
        return self._types[self.place(name)]

    def where(self, row: int) -> str:
        return f"row {row:,} of {self}"

    def about(self, name: str) -> ColumnMetadata:
        """Return the variable label that `pandas.read_spss` keeps in a frame's `attrs`.

        Its value labels are not taken, since they stay there even if the column is recoded.
        """
        labels = self.frame.attrs.get("column_names_to_labels", {})
        return ColumnMetadata(description=labels.get(name) or "")

    def holds_words(self, name: str) -> bool:
        """Tell by its type or its first values whether a column holds strings."""
        first = self.frame.iloc[:HEAD_ROWS, self.place(name)]
        is_text = isinstance(first.dtype, pd.StringDtype)
        return is_text or types.infer_dtype(first.dropna().astype(object)) == "string"

    def batch(self, scan: TableScan, dtype: str) -> Batch:
        """Return all the rows. Columns of one NumPy type are not copied."""
        places = list(map(self.place, scan.numeric))
        plain = [self.is_typed(x) and x not in scan.plan.ordinal for x in scan.numeric]
        whole = places == list(range(len(self.names)))
        columns = self.frame if whole else self.frame.iloc[:, places]
        strays: dict[int, pa.Array] = {}
        if all(plain) and all(isinstance(x, np.dtype) and x.kind != "m" for x in columns.dtypes):
            numbers = columns.to_numpy(dtype)
        else:
            numbers = np.full(columns.shape, np.nan, dtype, order="F")
            for j, (_, column) in enumerate(columns.items()):
                if plain[j]:
                    numbers[:, j] = _floats(column)
                else:
                    strays[j] = _texts(column)
        texts = [_texts(self.frame.iloc[:, self.place(name)]) for name in scan.texts]
        return Batch(0, numbers, strays, texts)

    def attribute(self, label: Any, known: EncodedAttribute | None, *, merges: bool) -> pd.Series:
        """Return a column with NaN for its markers, and its labels as a fit knows them."""
        column, name = self.frame[label], str(label)
        spelling = self.spelling.in_column(name)
        if self.is_typed(name) and not (known and known.labels):
            return column.mask(column.isin(spelling.codes)) if spelling.codes else column
        if known is None:
            return column
        entries = self.entries(name, _texts(column))
        if known.kind == "continuous":
            values = (counts := EntryCounts()).read(entries, self, 0)
            return column if counts.words else pd.Series(values, column.index)
        texts = entries.texts.to_pylist()
        coder = Coder(filter(None, texts), known.labels, merges=merges)
        # A new group keeps its spelling, for the error that names it.
        new = {text: label_like(known.labels[0], text) for text in coder.unseen}
        found = {x: known.labels[code] for x, code in coder.codes.items() if x not in new}
        found |= {text: text if label is None else label for text, label in new.items()}
        labels = np.array(list(map(found.get, texts)), object)
        return pd.Series(labels[entries.rows], column.index, object)

    @cached_property
    def _top(self) -> np.ndarray:
        """The first rows at once, since a wide frame is slow to take apart by columns."""
        return self.frame.iloc[:COUNTING_ROWS].to_numpy(object)

    @cached_property
    def _types(self) -> list[str]:
        known = {dtype: _type(dtype, self.infers) for dtype in set(self.frame.dtypes)}
        found = [known[dtype] for dtype in self.frame.dtypes]
        for place in np.flatnonzero(self.frame.dtypes == "O"):
            if any(map(types.is_list_like, self.frame.iloc[:HEAD_ROWS, place])):
                found[place] = "OTHER"
        return found


@dataclass(frozen=True, eq=False)
class FrameCoder:
    """Splits a frame, or a partition of one, into a plan's features and the columns beside them."""

    plan: Plan
    spelling: Spelling
    categorical: Sequence[Categorical]
    """The columns that become one-hot features, which are none until their labels are known."""
    dtype: str
    needed: Sequence[Any]
    """The labels of the attributes and the weights, without which a row is of no use."""
    ids: Sequence[Any]
    title: str

    @property
    def width(self) -> int:
        """The number of features, d."""
        return len(self.plan.numeric) + sum(len(column.labels) for column in self.categorical)

    def __call__(
        self, part: pd.DataFrame, *, counts: bool = True
    ) -> tuple[np.ndarray, pd.DataFrame, TableScan]:
        """Return the features, (rows, d), the columns beside them, and the scan that read them.

        Only with `counts` does the scan hold the figures from which an encoder is settled.
        """
        table = FrameTable(part, self.spelling, self.plan.options.infers, self.title)
        scan = TableScan(self.plan)
        if absent := [name for name in (*scan.numeric, *scan.texts) if name not in table]:
            raise InputError(f"{absent[0]!r} is promised by a Dask frame, but not in {table}.")
        needed = [table.attribute(label, None, merges=False).isna() for label in self.needed]
        unusable = np.logical_or.reduce(needed) if needed else None
        rows = scan.decode(table, table.batch(scan, self.dtype), unusable)
        if counts:
            scan.count(table, 0, rows)
        blocks = [rows.numbers]
        for column in self.categorical:
            entries, merges = rows.entries[column.column], self.plan.merges_labels(column.column)
            coder = Coder(entries.distinct, column.labels, merges=merges)
            blocks.append(one_hot(coder(entries.texts)[entries.rows], coder.count))
        X = np.hstack(blocks, dtype=self.dtype) if self.categorical else rows.numbers
        return X, part[list(dict.fromkeys([*self.needed, *self.ids]))], scan


@dataclass(frozen=True, eq=False)
class Frame:
    """A frame that has been read: its features, of shape (n, d), and the columns beside them."""

    X: RowArray
    beside: pd.DataFrame
    """The attributes, the weights and the IDs that are columns, with the frame's index."""
    scan: TableScan
    labels: Sequence[Any] = ()
    """The labels of the features, whether or not they are text."""
    ids: Sequence[Any] = ()
    """The labels of the columns that identify the rows."""
    encoder: Encoder | None = None
    """How the columns became features, unless each was taken as it stands."""
    head: pd.DataFrame | None = None
    """The first rows of a Dask frame, by which its columns are judged."""
    companions: Mapping[int, Any] = field(default_factory=dict)
    """The Dask series that were computed from the same partitions, by their `id`."""
    order: RowOrder | None = None
    """What is known of the order of a Dask frame's rows."""
    index_restarts: bool = False
    """Whether the index counts the rows of each partition anew, and so names nothing."""


def _type(dtype: Any, durations: bool) -> str:
    """Name a column's type as SQL does. Booleans count as numbers, and `durations` may."""
    if types.is_complex_dtype(dtype):
        raise InputError("Complex data not supported: every column of X must be real.")
    if (
        types.is_numeric_dtype(dtype)
        or types.is_bool_dtype(dtype)
        or (durations and dtype.kind == "m")
    ):
        plain = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
        return "FLOAT" if plain in (np.float32, np.float16) else "DOUBLE"
    if isinstance(dtype, pd.CategoricalDtype) or "dictionary" in str(dtype):
        return "ENUM"
    return "VARCHAR" if types.is_string_dtype(dtype) or "string" in str(dtype) else "OTHER"


def _floats(column: pd.Series) -> np.ndarray:
    """Return a column as floats, (rows,), with NaN in its gaps and durations in seconds."""
    column = column.dt.total_seconds() if column.dtype.kind == "m" else column
    return column.to_numpy(np.float64, na_value=np.nan)


def _texts(column: pd.Series) -> pa.Array:
    """Write a column's values as a file would have them, with null in its gaps."""
    if isinstance(column.dtype, pd.StringDtype):
        return pa.chunked_array([pa.array(column)]).cast(pa.string()).combine_chunks()
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu":
        return pa.array(column).cast(pa.string())
    try:
        places, distinct = pd.factorize(column)
    except (TypeError, pa.ArrowNotImplementedError):  # of lists, which are no labels
        places, distinct = pd.factorize(column.map(str, na_action="ignore"))
    texts = pa.array(list(map(_text, distinct.tolist())), pa.string())
    return texts.take(pa.array(places, mask=places < 0))


def _text(value: Any) -> str:
    """Write one value. pandas makes floats of whole numbers beside a gap."""
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**63
    return str(int(value) if is_whole else value)
