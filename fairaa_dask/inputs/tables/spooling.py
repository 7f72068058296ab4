"""One read of the files, which sets aside the rows that are kept.

Numbers go straight to their array. The few other columns wait in an Arrow stream, because their
types and labels are known only at the end.
"""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import zarr

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.encoder.entries import Entries, flags, trimmed
from fairaa_dask.inputs.encoder.plan import Plan
from fairaa_dask.inputs.encoder.scan import Decoded, TableScan
from fairaa_dask.inputs.encoder.settling import dtype_of
from fairaa_dask.inputs.encoder.table import Batch
from fairaa_dask.inputs.encoder.wording import shown
from fairaa_dask.inputs.recipe import Recipe, fold
from fairaa_dask.inputs.tables.batches import checked, read_batches
from fairaa_dask.inputs.tables.row_writer import RowWriter, chunk_rows
from fairaa_dask.inputs.tables.source import Source
from fairaa_dask.storage.format import create_group

_TICKS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
"""Those of each unit of time in a second."""
_TOTAL = re.compile(
    r"(grand |sub)?(totals?|totale|totaal|sums?|summe|gesamt|mean|average)\W*", re.I
)


class Spool:
    """Reads the files by a plan, and holds what the latest read set aside."""

    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        sources: Sequence[Source],
        recipe: Recipe | None,
        group: zarr.Group,
        scratch: Path,
    ) -> None:
        self._connection, self._sources, self._recipe = connection, sources, recipe
        self._group, self._scratch, self._side = group, scratch, scratch / "side.arrows"
        self.numbers: zarr.Array | None = None
        """The numeric features. They are the store's X itself, unless one-hot ones must follow."""
        self.ids_are_integers = True
        self.warnings: list[str] = []

    def read(self, plan: Plan) -> TableScan:
        """Parse the files, and return what was counted in them."""
        group = self._group
        if "X" in group:
            del group["X"]
        if plan.categorical:
            shutil.rmtree(self._scratch / "numbers.zarr", ignore_errors=True)
            group = create_group(self._scratch / "numbers.zarr")
        scan, width = TableScan(plan), len(plan.numeric)
        dtype = self._recipe.dtype if self._recipe else dtype_of(self._sources, plan)
        writer = RowWriter(group, "X", dtype, chunk_rows(width, dtype), width)
        self.warnings, schema = [], _side_schema(scan)
        with self._side.open("wb") as stream, pa.ipc.new_stream(stream, schema) as side:
            for number, source in enumerate(self._sources):
                totals, last = np.zeros(len(scan.numeric)), None
                for batch in self._batches(source, scan):
                    rows = scan.decode(source, batch)
                    scan.count(source, batch.start, rows, number)
                    if plan.writes_all_rows:
                        rows = replace(rows, keep=np.ones_like(rows.keep))
                    if width:
                        writer.append(
                            rows.numbers[slice(None) if rows.keep.all() else rows.keep, :width]
                        )
                    side.write_batch(
                        pa.record_batch(self._beside(scan, batch, rows, number), schema)
                    )
                    totals += np.einsum(
                        "ij->j", np.nan_to_num(rows.numbers) if rows.gaps else rows.numbers
                    )
                    last = batch, rows.numbers[-1]
                if last is None:
                    self.warnings.append(f"{source} has no data rows.")
                else:
                    self.warnings += _check_last_row(source, *last, totals)
        if not scan.rows_read:
            raise InputError("There are no data rows below the header.")
        self.numbers = writer.close() if width and scan.rows_kept else None
        return scan

    def side_batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the kept rows' other columns. Those of labels are named by their index."""
        with self._side.open("rb") as stream:
            yield from pa.ipc.open_stream(stream)

    def _batches(self, source: Source, scan: TableScan) -> Iterator[Batch]:
        """Yield a file's rows. DuckDB parses the numeric columns that begin in plain digits."""
        plan, texts = scan.plan, [*scan.texts, *filter(None, [scan.plan.id])]
        is_plain = np.array(
            [x not in plan.ordinal and _is_plain(source, x) for x in scan.numeric], bool
        )
        places, others = np.flatnonzero(is_plain).tolist(), np.flatnonzero(~is_plain).tolist()
        plain, written = ([scan.numeric[j] for j in each] for each in (places, others))
        ticks = _ticks(source, plain) if plan.options.infers else None
        source = checked(source, [*scan.numeric, *texts])
        batches = read_batches(self._connection, source, plain, texts + written, self._scratch)
        with closing(batches):
            for batch in batches:
                numbers = batch.numbers if ticks is None else batch.numbers / ticks
                if others:
                    parsed, numbers = (
                        numbers,
                        np.full((len(numbers), len(is_plain)), np.nan, order="F"),
                    )
                    numbers[:, places] = parsed
                strays = {places[j]: values for j, values in batch.strays.items()}
                strays |= zip(others, batch.texts[len(texts) :], strict=True)
                yield Batch(batch.start, numbers, strays, batch.texts[: len(texts)])

    def _beside(self, scan: TableScan, batch: Batch, rows: Decoded, file: int) -> list[pa.Array]:
        """Return the side columns of the rows that are kept, once the scan has counted them."""
        kept = np.flatnonzero(rows.keep)
        side = [scan.rows_read - len(rows.keep) + kept, batch.start + kept]
        side.append(np.full(len(kept), file, np.int32))
        if scan.plan.id:
            side.append(self._ids(batch.texts[-1].filter(rows.keep)))
        if scan.plan.weights:
            side.append(rows.numbers[kept, -1])
        return side + [own.texts.take(own.rows[kept]) for own in rows.entries.values()]

    def _ids(self, values: pa.Array) -> pa.Array:
        """Trim the IDs, and note whether all so far can be stored as integers."""
        ids = trimmed(values.fill_null(""))
        if self.ids_are_integers:
            try:
                # Only if nothing is lost: 007 stays text.
                again = pc.cast(pc.cast(ids, pa.int64()), pa.string())
                self.ids_are_integers = bool(flags(pc.equal(again, ids)).all())
            except pa.ArrowInvalid:
                self.ids_are_integers = False
        return ids


def _side_schema(scan: TableScan) -> pa.Schema:
    fields = [("sample", pa.int64()), ("row", pa.int64()), ("file", pa.int32())]
    fields += [("id", pa.string())] * bool(scan.plan.id)
    fields += [("weights", pa.float64())] * bool(scan.plan.weights)
    return pa.schema(fields + [(str(n), pa.string()) for n in range(len(scan.labelled))])


def _is_plain(source: Source, name: str) -> bool:
    """Tell whether a column's first values are all plain numbers or missing."""
    spelling = source.spelling.in_column(name)
    return (
        source.is_typed(name) or not Entries.of(source.first_values(name), spelling).is_word.any()
    )


def _ticks(source: Source, names: Sequence[str]) -> np.ndarray | None:
    """Return what divides each column to give its durations in seconds, if any holds durations.

    DuckDB reads those of a Parquet file as bare counts of their unit.
    """
    if not source.file.is_parquet:
        return None
    with source.file.path.open("rb") as stream:
        units = {
            fold(x.name): x.type.unit
            for x in pq.read_schema(stream)
            if pa.types.is_duration(x.type)
        }
    return np.array([_TICKS[units.get(fold(name), "s")] for name in names]) if units else None


def _check_last_row(
    source: Source, batch: Batch, last: np.ndarray, totals: np.ndarray
) -> list[str]:
    """Refuse or warn of a spreadsheet's last row of totals, which would become an archetype."""
    count = batch.start + len(batch.numbers)
    with np.errstate(invalid="ignore"):
        is_sum = np.isclose(2 * last, totals, rtol=1e-3, atol=0) & (last != 0)
        is_mean = np.isclose(count * last, totals, rtol=1e-2, atol=0) & (last != 0)
    present, place = np.isfinite(last).sum(), source.where(count - 1)
    texts = (values[-1].as_py() for values in batch.texts)
    label = next((text for text in texts if text and _TOTAL.fullmatch(text.strip())), None)
    if label and count > 2 and 2 * (is_sum | is_mean).sum() > present:
        raise InputError(
            f"The last row, {place}, is labelled {shown(label)} and sums up the rows above "
            "it. Remove it from the file."
        )
    looks_so = count > 4 and 2 * is_sum.sum() > present
    return [f"The last row, {place}, looks like the total of the others."] * bool(looks_so)
