"""Completing a data store from the rows that a read set aside, once their labels are known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import zarr
from numpy.typing import DTypeLike

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.encoder import FILE, OBSERVED, ArrayNames, EncodedAttribute, Encoder
from fairaa_dask.inputs.encoder.entries import as_floats
from fairaa_dask.inputs.encoder.entries.labels import Coder, one_hot
from fairaa_dask.inputs.encoder.scan import TableScan
from fairaa_dask.inputs.tables.row_writer import RowWriter, chunk_rows
from fairaa_dask.inputs.tables.spooling import Spool
from fairaa_dask.storage.format import create_array, write_array

# The one label of all the groups in new rows that a model lacks.
_UNSEEN_GROUP = "(unseen)"


@dataclass(frozen=True)
class _Array:
    """An array along `sample`, and how to get its values from the side columns."""

    name: str
    dtype: DTypeLike
    values: Callable[[pa.RecordBatch], np.ndarray]
    attrs: dict[str, Any] | None = None
    width: int | None = None


def write_store(
    group: zarr.Group, spool: Spool, scan: TableScan, encoder: Encoder, files: Sequence[str]
) -> None:
    """Write the arrays that the read did not, and list them in the group's attributes."""
    plan = scan.plan
    attributes = encoder.sensitive if plan.sensitive else ()
    names = ArrayNames([attribute.array for attribute in attributes])
    sensitive = [
        _attribute(scan, column, attribute)
        for column, attribute in zip(plan.sensitive, attributes, strict=True)
    ]
    identities, weights = [], []
    by_file = None in (*plan.sensitive, *(each.column for each in encoder.sensitive))
    if plan.id:
        identities.append(_id(names.take(plan.id), plan.id, spool.ids_are_integers))
    if len(files) > 1 and not by_file:
        spelled = np.array(files, np.dtypes.StringDType())
        identities.append(_Array("source_file", str, lambda rows: spelled[rows["file"].to_numpy()]))
        identities.append(_Array("source_row", np.int64, _copied("row")))
    if plan.weights:
        attrs = {"long_name": plan.weights}
        weights.append(_Array(names.take(plan.weights), np.float64, _copied("weights"), attrs))

    columns = [_Array("sample", np.int64, _copied("sample")), *sensitive, *identities, *weights]
    if encoder.categorical:
        columns.append(_features(scan, encoder))
    step = chunk_rows(len(encoder.features), encoder.dtype)
    writers = [RowWriter(group, x.name, x.dtype, step, x.width, x.attrs) for x in columns]
    for batch in spool.side_batches():
        for start in range(0, batch.num_rows, step):
            for column, writer in zip(columns, writers, strict=True):
                writer.append(column.values(batch.slice(start, step)))
    for writer in writers:
        writer.close()
    write_array(group, "feature", ["feature"], np.array(encoder.features, object))
    group.update_attributes(
        {
            "sensitive": [column.name for column in sensitive],
            "weights": weights[0].name if weights else None,
            "identities": [column.name for column in identities],
        }
    )


def fill_gaps(group: zarr.Group, fill: Sequence[float]) -> None:
    """Put each feature's value of `fill` in the gaps of X, and keep X as it was beside it."""
    X = group["X"]
    assert isinstance(X, zarr.Array)
    observed = create_array(group, OBSERVED, ("sample", "feature"), X.shape, X.dtype, X.chunks)
    for start in range(0, X.shape[0], X.chunks[0]):
        rows = slice(start, start + X.chunks[0])
        observed[rows] = block = np.asarray(X[rows])
        if (gaps := np.isnan(block)).any():
            X[rows] = np.where(gaps, fill, block)


def _features(scan: TableScan, encoder: Encoder) -> _Array:
    """Describe X as the numeric features followed by the one-hot ones."""
    coders = {str(scan.labelled.index(x.column)): scan.coder(x) for x in encoder.categorical}

    def values(rows: pa.RecordBatch) -> np.ndarray:
        parts = [one_hot(coder(rows[field]), coder.count) for field, coder in coders.items()]
        numbers = rows["numbers"].flatten().to_numpy() if encoder.numeric else np.empty(0)
        return np.hstack([numbers.reshape(len(rows), len(encoder.numeric)), *parts])

    return _Array("X", encoder.dtype, values, width=len(encoder.features))


def _attribute(scan: TableScan, column: str | None, attribute: EncodedAttribute) -> _Array:
    """Describe an attribute's array: float64 if it is continuous, and otherwise codes of groups."""
    attrs: dict[str, Any] = {"long_name": attribute.column or FILE}
    field = str(scan.labelled.index(column)) if column else "file"
    if attribute.kind == "continuous":
        return _Array(attribute.array, np.float64, lambda x: _finite(x[field], column), attrs)
    attrs["labels"] = list(attribute.labels)
    dtype = np.int8 if len(attribute.labels) <= 127 else np.int16
    if column:
        merges = scan.plan.merges_labels(attribute.column or column)
        coder = Coder(scan.seen[column].rows, attribute.labels, merges=merges)
        if scan.plan.options.unseen != "missing":
            coder.refuse_unseen(
                column, "group", "To give its row no mixture, say `unseen='missing'`."
            )
        attrs["labels"] += [_UNSEEN_GROUP] * bool(coder.unseen)
        return _Array(attribute.array, dtype, lambda rows: coder(rows[field]), attrs)
    places = {str(label): place for place, label in enumerate(attribute.labels)}
    # A file without kept rows has no group, and is never looked up.
    codes = np.array([places.get(label, -1) for label in scan.plan.file_groups])
    return _Array(attribute.array, dtype, lambda rows: codes[rows[field].to_numpy()], attrs)


def _finite(texts: pa.Array, column: str | None) -> np.ndarray:
    values = as_floats(texts)
    if np.isinf(values).any():
        raise InputError(f"The attribute {column!r} has a value that is not finite.")
    return values


def _id(name: str, column: str, integers: bool) -> _Array:
    def values(rows: pa.RecordBatch) -> np.ndarray:
        ids = rows["id"].cast(pa.int64()) if integers else rows["id"]
        return ids.to_numpy(zero_copy_only=False)

    return _Array(name, np.int64 if integers else str, values, {"long_name": column})


def _copied(field: str) -> Callable[[pa.RecordBatch], np.ndarray]:
    return lambda rows: rows[field].to_numpy()
