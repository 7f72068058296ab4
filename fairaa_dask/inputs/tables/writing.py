"""Writing the arrays of the data store, which grow as the rows arrive."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import zarr
from numpy.typing import DTypeLike

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.recipe import FILE, OBSERVED, ArrayNames, Recipe, RecipeAttribute
from fairaa_dask.inputs.tables.cells import Coder, as_floats, one_hot
from fairaa_dask.inputs.tables.scan import TableScan
from fairaa_dask.storage.format import create_array, write_array

# The size of a chunk of X trades the memory of each reader against the number of files.
CHUNK_BYTES = 16 * 2**20
# The 1-D arrays that are written at once. Each writer holds a chunk in memory.
_WRITERS = 4
# Keeps the chunks of the text arrays beside a narrow X small too.
_MAX_CHUNK_ROWS = 2**20
# The one label of all the groups in new rows that a model lacks.
_UNSEEN_GROUP = "(unseen)"


def chunk_rows(width: int, dtype: DTypeLike) -> int:
    """Return the number of rows in a chunk of an X with `width` columns."""
    return min(_MAX_CHUNK_ROWS, max(1, CHUNK_BYTES // (max(1, width) * np.dtype(dtype).itemsize)))


class RowWriter:
    """A writer of an array of shape (n,) or (n, width) that writes each chunk once and whole."""

    def __init__(
        self,
        group: zarr.Group,
        name: str,
        dtype: DTypeLike,
        rows_per_chunk: int,
        width: int | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self._group, self._name, self._dtype, self._attrs = group, name, dtype, attrs
        self._row_shape = () if width is None else (width,)
        held = np.dtypes.StringDType() if dtype is str else dtype
        self._buffer = np.empty((rows_per_chunk, *self._row_shape), held)
        self._filled = self._written = 0
        self._array: zarr.Array | None = None

    def append(self, rows: np.ndarray) -> None:
        """Add rows of shape (rows,) or (rows, width)."""
        while len(rows):
            count = min(len(rows), len(self._buffer) - self._filled)
            self._buffer[self._filled : self._filled + count] = rows[:count]
            self._filled += count
            rows = rows[count:]
            if self._filled == len(self._buffer):
                self._flush()

    def close(self) -> zarr.Array:
        """Write the rest and return the array. Less than a chunk gets one of its own size."""
        array = self._flush() if self._filled or self._array is None else self._array
        if array.shape[0] > self._written:
            array.resize((self._written, *self._row_shape))
        return array

    def _flush(self) -> zarr.Array:
        stop = self._written + self._filled
        if self._array is None:
            shape = (stop, *self._row_shape)
            dims = ("sample", "feature")[: len(shape)]
            self._array = create_array(
                self._group, self._name, dims, shape, self._dtype, shape, self._attrs
            )
        elif stop > self._array.shape[0]:
            # Zarr lists every chunk to resize an array, so it grows by doubling.
            self._array.resize((2 * self._written, *self._row_shape))
        self._array[self._written : stop] = self._buffer[: self._filled]
        self._written, self._filled = stop, 0
        return self._array


@dataclass(frozen=True)
class _Column:
    """A 1-D array, and how to get its values from the side columns."""

    name: str
    dtype: DTypeLike
    values: Callable[[pa.RecordBatch], np.ndarray]
    attrs: dict[str, Any] | None = None


def write_columns(
    group: zarr.Group,
    side: Path,
    scan: TableScan,
    attributes: Sequence[RecipeAttribute],
    files: Sequence[str],
    rows_per_chunk: int,
) -> None:
    """Write every array along `sample` but X, and list them in the group's attributes."""
    plan = scan.plan
    names = ArrayNames([attribute.array for attribute in attributes])
    sensitive = [
        _attribute(scan, column, attribute)
        for column, attribute in zip(plan.sensitive, attributes, strict=True)
    ]
    identities, weights = [], []
    if plan.id:
        identities.append(_id(names.take(plan.id), plan.id, scan.ids_are_integers))
    if plan.names_files:
        spelled = np.array(files, np.dtypes.StringDType())
        identities.append(
            _Column("source_file", str, lambda rows: spelled[rows["file"].to_numpy()])
        )
        identities.append(_Column("source_row", np.int64, _copied("row")))
    if plan.weights:
        attrs = {"long_name": plan.weights}
        weights.append(_Column(names.take(plan.weights), np.float64, _copied("weights"), attrs))

    columns = [_Column("sample", np.int64, _copied("sample")), *sensitive, *identities, *weights]

    def write(column: _Column) -> None:
        writer = RowWriter(group, column.name, column.dtype, rows_per_chunk, attrs=column.attrs)
        for rows in _side_batches(side):
            writer.append(column.values(rows))
        writer.close()

    with ThreadPoolExecutor(_WRITERS) as pool:
        list(pool.map(write, columns))
    group.update_attributes(
        {
            "sensitive": [column.name for column in sensitive],
            "weights": weights[0].name if weights else None,
            "identities": [column.name for column in identities],
        }
    )


def finish_features(
    group: zarr.Group, numbers: zarr.Array | None, side: Path, scan: TableScan, recipe: Recipe
) -> int:
    """Complete X from the numeric features, with NaN in its gaps. Return the rows of a chunk."""
    write_array(group, "feature", ["feature"], np.array(recipe.features, object))
    if numbers is not None and not recipe.categorical:
        return numbers.chunks[0]
    return _widen(group, numbers, side, scan, recipe).chunks[0]


def fill_gaps(group: zarr.Group, fill: Sequence[float]) -> None:
    """Put each feature's value of `fill` in the gaps of X, and keep X as it was beside it."""
    X = group["X"]
    assert isinstance(X, zarr.Array)
    observed = create_array(group, OBSERVED, ("sample", "feature"), X.shape, X.dtype, X.chunks)
    for rows in _chunks(X):
        observed[rows] = block = np.asarray(X[rows])
        if (gaps := np.isnan(block)).any():
            X[rows] = np.where(gaps, fill, block)


def _widen(
    group: zarr.Group, numbers: zarr.Array | None, side: Path, scan: TableScan, recipe: Recipe
) -> zarr.Array:
    """Write X as the numeric features followed by the one-hot ones."""
    width = len(recipe.features)
    step = chunk_rows(width, recipe.dtype)
    writer = RowWriter(group, "X", recipe.dtype, step, width)
    coders = {str(scan.labelled.index(x.column)): scan.coder(x) for x in recipe.categorical}
    take = _row_reader(numbers)
    for batch in _side_batches(side):
        for start in range(0, batch.num_rows, step):
            rows = batch.slice(start, step)
            parts = [take(rows.num_rows)]
            parts += [one_hot(coder(rows[field]), coder.count) for field, coder in coders.items()]
            writer.append(np.hstack(parts))
    return writer.close()


def _row_reader(array: zarr.Array | None) -> Callable[[int], np.ndarray]:
    """Return a function that gives the array's next `count` rows, and decodes each chunk once."""
    if array is None:
        return lambda count: np.empty((count, 0))
    blocks = (np.asarray(array[rows]) for rows in _chunks(array))
    held = next(blocks)

    def take(count: int) -> np.ndarray:
        nonlocal held
        while len(held) < count:
            held = np.vstack([held, next(blocks)])
        rows, held = held[:count], held[count:]
        return rows

    return take


def _attribute(scan: TableScan, column: str | None, attribute: RecipeAttribute) -> _Column:
    """Describe an attribute's array: float64 if it is continuous, and otherwise codes of groups."""
    attrs: dict[str, Any] = {"long_name": attribute.column or FILE}
    field = str(scan.labelled.index(column)) if column else "file"
    if attribute.kind == "continuous":
        return _Column(attribute.array, np.float64, lambda x: _finite(x[field], column), attrs)
    attrs["labels"] = list(attribute.labels)
    dtype = np.int8 if len(attribute.labels) <= 127 else np.int16
    if column:
        texts = scan.seen[column].rows
        coder = Coder(column, texts, attribute.labels, "group", scan.plan.allow_unseen)
        attrs["labels"] += [_UNSEEN_GROUP] * (coder.count in coder.codes.values())
        return _Column(attribute.array, dtype, lambda rows: coder(rows[field]), attrs)
    places = {str(label): place for place, label in enumerate(attribute.labels)}
    # A file without kept rows has no group, and is never looked up.
    codes = np.array([places.get(label, -1) for label in scan.plan.file_groups])
    return _Column(attribute.array, dtype, lambda rows: codes[rows[field].to_numpy()], attrs)


def _finite(texts: pa.Array, column: str | None) -> np.ndarray:
    values = as_floats(texts)
    if np.isinf(values).any():
        raise InputError(f"The attribute {column!r} has a value that is not finite.")
    return values


def _id(name: str, column: str, integers: bool) -> _Column:
    def values(rows: pa.RecordBatch) -> np.ndarray:
        ids = rows["id"].cast(pa.int64()) if integers else rows["id"]
        return ids.to_numpy(zero_copy_only=False)

    return _Column(name, np.int64 if integers else str, values, {"long_name": column})


def _copied(field: str) -> Callable[[pa.RecordBatch], np.ndarray]:
    return lambda rows: rows[field].to_numpy()


def _side_batches(side: Path) -> Iterator[pa.RecordBatch]:
    with side.open("rb") as stream:
        yield from pa.ipc.open_stream(stream)


def _chunks(array: zarr.Array) -> Iterator[slice]:
    step = array.chunks[0]
    return (slice(start, start + step) for start in range(0, array.shape[0], step))
