"""One read of the files, which sets aside the rows that are kept.

Numbers go straight to X, unless one-hot features must follow them. All else waits in an Arrow
stream, because types and labels are known only at the end.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import zarr

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.encoder import Encoder
from fairaa_dask.inputs.encoder.entries import trimmed
from fairaa_dask.inputs.encoder.plan import Plan
from fairaa_dask.inputs.encoder.scan import Decoded, TableScan
from fairaa_dask.inputs.encoder.settling import dtype_of
from fairaa_dask.inputs.encoder.table import Batch
from fairaa_dask.inputs.encoder.wording import shown
from fairaa_dask.inputs.tables.row_writer import RowWriter, chunk_rows
from fairaa_dask.inputs.tables.source import Source
from fairaa_dask.inputs.tables.text.footers import TOTAL


class Spool:
    """Reads the files by a plan, and holds what the latest read set aside."""

    def __init__(
        self, sources: Sequence[Source], encoder: Encoder | None, group: zarr.Group, scratch: Path
    ) -> None:
        self._sources, self._encoder = sources, encoder
        self._group, self._side = group, scratch / "side.arrows"
        self.ids_are_integers = True
        self.warnings: list[str] = []

    def read(self, plan: Plan) -> TableScan:
        """Parse the files, and return what was counted in them."""
        if "X" in self._group:
            del self._group["X"]
        scan, width = TableScan(plan), len(plan.numeric)
        dtype = self._encoder.dtype if self._encoder else dtype_of(self._sources, plan)
        X = RowWriter(self._group, "X", dtype, chunk_rows(width, dtype), width)
        with self._side.open("wb") as stream:
            side = None
            for features, others in self._kept_rows(scan):
                if not plan.categorical:
                    X.append(features)
                elif width:
                    others["numbers"] = pa.FixedSizeListArray.from_arrays(features.ravel(), width)
                batch = pa.record_batch(others)
                side = side or pa.ipc.new_stream(stream, batch.schema)
                side.write_batch(batch)
        if not scan.rows_read:
            raise InputError("There are no data rows below the header.")
        if width and scan.rows_kept and not plan.categorical:
            X.close()
        return scan

    def side_batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the kept rows' other columns. Those of labels are named by their index."""
        with self._side.open("rb") as stream:
            yield from pa.ipc.open_stream(stream)

    def _kept_rows(self, scan: TableScan) -> Iterator[tuple[np.ndarray, dict[str, pa.Array]]]:
        """Count each batch, and yield its kept rows' numeric features and their other columns."""
        plan, self.warnings = scan.plan, []
        texts = [*scan.texts, *filter(None, [plan.id])]
        for number, source in enumerate(self._sources):
            totals, last = np.zeros(len(scan.numeric)), None
            for batch in source.batches(scan.numeric, texts, plan.ordinal):
                rows = scan.decode(source, batch)
                scan.count(source, batch.start, rows, number)
                totals += np.einsum(
                    "ij->j", np.nan_to_num(rows.numbers) if rows.gaps else rows.numbers
                )
                last, keep = (batch, rows.numbers[-1]), rows.keep | plan.writes_all_rows
                features = rows.numbers[slice(None) if keep.all() else keep, : len(plan.numeric)]
                yield features, self._beside(scan, batch, rows, np.flatnonzero(keep), number)
            empty = [f"{source} has no data rows."]
            self.warnings += _check_last_row(source, *last, totals) if last else empty

    def _beside(
        self, scan: TableScan, batch: Batch, rows: Decoded, kept: np.ndarray, file: int
    ) -> dict[str, pa.Array]:
        """Return the side columns of the `kept` rows, once the scan has counted their batch."""
        side = {str(n): x.texts.take(x.rows[kept]) for n, x in enumerate(rows.entries.values())}
        side["sample"], side["row"] = scan.rows_read - len(rows.keep) + kept, batch.start + kept
        side["file"] = np.full(len(kept), file, np.int32)
        if scan.plan.id:
            side["id"] = ids = trimmed(batch.texts[-1].take(kept).fill_null(""))
            self.ids_are_integers = self.ids_are_integers and _are_integers(ids)
        if scan.plan.weights:
            side["weights"] = rows.numbers[kept, -1]
        return side


def _are_integers(texts: pa.Array) -> bool:
    """Tell whether texts can be stored as integers with no loss, which 007 cannot."""
    with suppress(pa.ArrowInvalid):
        return bool(texts.cast(pa.int64()).cast(pa.string()).equals(texts))
    return False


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
    label = next((text for text in texts if text and TOTAL.fullmatch(text.strip())), None)
    if label and count > 2 and 2 * (is_sum | is_mean).sum() > present:
        raise InputError(
            f"The last row, {place}, is labelled {shown(label)} and sums up the rows above "
            "it. Remove it from the file."
        )
    looks_so = count > 4 and 2 * is_sum.sum() > present
    return [f"The last row, {place}, looks like the total of the others."] * bool(looks_so)
