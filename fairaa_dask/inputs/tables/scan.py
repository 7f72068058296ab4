"""The one pass over the files: it checks every value, and sets aside the rows that are kept.

Numbers go straight to their array. The few other columns wait in an Arrow stream, because their
types and labels are known only at the end.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.attribute_kinds import kind_of
from fairaa_dask.inputs.recipe import Categorical
from fairaa_dask.inputs.tables.cells import Cells, Coder, LabelCounts, as_floats, flags, trimmed
from fairaa_dask.inputs.tables.copies import AttributeCopies
from fairaa_dask.inputs.tables.plan import Plan
from fairaa_dask.inputs.tables.recipe import shown
from fairaa_dask.inputs.tables.source import Batch, CellCounts, Source, where
from fairaa_dask.limits import MAX_GROUPS
from fairaa_dask.numerics.moments import NINES, Moments

_FIRST_ROWS = 200
"""The rows kept to see whether a feature looks like an ID. More would cost memory if d is large."""
_SPREAD_ROWS = 512
"""The rows of a batch that estimate the variances. More would be slower, for a mere warning."""
_MOST_CODES = 12
"""A column with more different whole numbers is more likely a quantity than a list of codes."""
_TOTAL = re.compile(
    r"(grand |sub)?(totals?|totale|totaal|sums?|summe|gesamt|mean|average)\W*", re.I
)


class TableScan:
    """The state of the pass: what has been counted so far in each column that the plan uses.

    `numeric` are the columns read as numbers: the features, then the weights. `texts` are those
    read as text: the `judged` ones, whose cells are classed, then the ID. The `judged` begin with
    the `labelled`, which are the attributes and the categorical features.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.attributes = [name for name in plan.sensitive if name]
        self.labelled = list(dict.fromkeys([*self.attributes, *plan.categorical]))
        self.numeric = [*plan.numeric, *filter(None, [plan.weights])]
        features = set(plan.numeric)
        self.judged = self.labelled + [name for name in plan.undecided if name not in features]
        self.texts = [*self.judged, *filter(None, [plan.id])]

        self.number_counts = [CellCounts() for _ in self.numeric]
        self.text_counts = {name: CellCounts() for name in self.judged}
        self.seen = {name: LabelCounts() for name in self.labelled}
        self.statistics = NumberStatistics(len(plan.numeric))
        self.copies = AttributeCopies(plan)
        self.missing: Counter[str] = Counter()
        self.first_missing: str | None = None
        self.rows_read = self.rows_kept = self.rows_with_gaps = self.values_filled = 0
        self.rows_by_file: list[int] = []
        self.ids_are_integers = True
        self.warnings: list[str] = []
        self._needs_origin = plan.names_files or bool(plan.file_groups)
        self._certain = features - set(plan.undecided) | {plan.weights}

    @property
    def side_schema(self) -> pa.Schema:
        """The schema of the side columns. Those in `labelled` are named by their index in it."""
        fields = [("sample", pa.int64())]
        fields += [("row", pa.int64()), ("file", pa.int32())] * self._needs_origin
        fields += [("id", pa.string())] * bool(self.plan.id)
        fields += [("weights", pa.float64())] * bool(self.plan.weights)
        return pa.schema(fields + [(str(n), pa.string()) for n in range(len(self.labelled))])

    @property
    def cell_counts(self) -> dict[str, CellCounts]:
        return self.text_counts | dict(zip(self.numeric, self.number_counts, strict=True))

    def coder(self, column: Categorical) -> Coder:
        """Return the map from the texts that a categorical column had to its labels."""
        texts = self.seen[column.column].rows
        return Coder(column.column, texts, column.labels, "category", self.plan.allow_unseen)

    def unseen(self, columns: Sequence[Categorical]) -> dict[str, int]:
        """Count the values that are none of their column's labels, in each column that has any."""
        totals = {x: self.coder(x).totals(self.seen[x.column].rows) for x in columns}
        return {x.column: int(rows[-1]) for x, rows in totals.items() if len(rows) > len(x.labels)}

    def file(
        self, source: Source, batches: Iterable[Batch]
    ) -> Iterable[tuple[np.ndarray, pa.RecordBatch]]:
        """Scan a file, and yield the features, (rows, d), and side columns of the kept rows."""
        self.rows_by_file.append(0)
        totals = np.zeros(len(self.numeric))
        batch = None
        for batch in batches:
            sums = self._check_numbers(source, batch)
            has_gaps = not np.isfinite(sums).all()
            totals += np.nansum(batch.numbers, axis=0) if has_gaps else sums
            yield self._take(source, batch, has_gaps)
        if batch is None:
            self.warnings.append(f"{source.file} has no data rows.")
        else:
            self._check_last_row(source, batch, totals)

    def _check_numbers(self, source: Source, batch: Batch) -> np.ndarray:
        """Leave NaN wherever there is no number to use, and return the sum of each column."""
        numbers = batch.numbers
        for code in source.spelling.codes:
            numbers[numbers == code] = np.nan
            if source.types:
                floats = [source.type_of(name) == "FLOAT" for name in self.numeric]
                numbers[(numbers == float(np.float32(code))) & floats] = np.nan
        for place, name in enumerate(self.numeric if source.spelling.na else ()):
            if (own := source.spelling.in_column(name)) is not source.spelling:
                codes = np.array(own.codes, "f4" if source.type_of(name) == "FLOAT" else "f8")
                numbers[np.isin(numbers[:, place], codes), place] = np.nan
        with np.errstate(over="ignore", invalid="ignore"):
            sums = np.einsum("ij->j", numbers)
        counts = np.full(len(sums), len(numbers))
        if not np.isfinite(sums).all():
            counts -= np.isnan(numbers).sum(axis=0)
        for counted, count in zip(self.number_counts, counts.tolist(), strict=True):
            counted.numbers += count

        for place, strays in batch.strays.items():
            # Among these are the rarer markers, and numbers padded with unusual spaces.
            cells = Cells.of(strays, source.spelling.in_column(self.numeric[place]))
            late = cells.is_number[cells.rows]
            numbers[late, place] = as_floats(cells.values().filter(late))
            self.number_counts[place].add(cells, source, batch.start)
            if self.numeric[place] in self._certain:
                way_out = "If it is a column of categories, use --categorical."
                if self.number_counts[place].is_numeric or place >= len(self.plan.numeric):
                    way_out = ""
                self.number_counts[place].refuse_words(self.numeric[place], way_out)
        if not np.isfinite(sums).all():
            self._refuse(source, batch, np.isinf(numbers), "which is not finite")
        if self.plan.weights:
            negative = numbers[:, -1:] < 0
            self._refuse(source, batch, negative, "and a weight cannot be negative")
        return sums

    def _refuse(self, source: Source, batch: Batch, wrong: np.ndarray, why: str) -> None:
        """Raise at the first True in `wrong`, (rows, m), which covers the last m columns."""
        if wrong.any():
            row, place = divmod(int(wrong.argmax()), wrong.shape[1])
            place -= wrong.shape[1]
            value = f"{batch.numbers[row, place]:g}"
            raise InputError(
                f"The column {self.numeric[place]!r} has {value} in "
                f"{where(source.file, batch.start + row)}, {why}. If it marks a missing value, "
                f"say --na={value}."
            )

    def _take(
        self, source: Source, batch: Batch, has_gaps: bool
    ) -> tuple[np.ndarray, pa.RecordBatch]:
        """Count a batch, and return the features and the side columns of the rows that it keeps."""
        cells = {
            name: Cells.of(values, source.spelling.in_column(name))
            for name, values in zip(self.judged, batch.texts, strict=False)
        }
        for name, counted in self.text_counts.items():
            counted.add(cells[name], source, batch.start)
        keep = self._keep(source, batch, cells, has_gaps)
        rows = np.flatnonzero(keep)
        numbers = batch.numbers if len(rows) == len(keep) else batch.numbers[keep]
        features = numbers[:, : len(self.plan.numeric)]
        weights = numbers[:, -1].copy() if self.plan.weights else np.ones(len(rows))
        self.statistics.add(features, weights, has_gaps)
        self.copies.add(batch.numbers, cells, len(self.rows_by_file) - 1)
        for name, seen in self.seen.items():
            seen.add(cells[name], keep, weights)
            self._check_count(name, seen)

        side: list[np.ndarray | pa.Array] = [self.rows_read + rows]
        if self._needs_origin:
            side += [batch.start + rows, np.full(len(rows), len(self.rows_by_file) - 1, np.int32)]
        if self.plan.id:
            side.append(self._ids(batch.texts[-1] if keep.all() else batch.texts[-1].filter(keep)))
        side += [weights] * bool(self.plan.weights)
        side += [cells[name].texts.take(cells[name].rows[keep]) for name in self.labelled]
        self.rows_read += len(keep)
        self.rows_kept += len(rows)
        self.rows_by_file[-1] += len(rows)
        return features, pa.record_batch(side, schema=self.side_schema)

    def _keep(
        self, source: Source, batch: Batch, cells: dict[str, Cells], has_gaps: bool
    ) -> np.ndarray:
        """Count the missing values, and return which rows stay, as a mask of shape (rows,).

        Under "mean" and "ignore", a row is dropped if it lacks an attribute or its weight, and
        under "ignore" also if it lacks every feature.
        """
        gaps = {name: gap for name in self.labelled if (gap := cells[name].missing).any()}
        if has_gaps:
            absent = np.isnan(batch.numbers)
            gaps |= {self.numeric[n]: absent[:, n] for n in np.flatnonzero(absent.any(axis=0))}
        keep = np.ones(len(batch.numbers), bool)
        if not gaps:
            return keep
        self.missing.update({name: int(gap.sum()) for name, gap in gaps.items()})
        incomplete = np.logical_or.reduce(list(gaps.values()))
        self.rows_with_gaps += int(incomplete.sum())
        self.first_missing = self.first_missing or where(
            source.file, batch.start + int(incomplete.argmax())
        )
        if self.plan.missing in ("error", "drop"):
            return ~incomplete
        for name in gaps.keys() & {*self.attributes, self.plan.weights}:
            keep &= ~gaps[name]
        features = [*self.plan.numeric, *self.plan.categorical]
        if self.plan.missing == "mean":
            self.values_filled += sum(int((gap & keep).sum()) for gap in gaps.values())
        elif features and gaps.keys() >= set(features):
            keep &= ~np.logical_and.reduce([gaps[name] for name in features])
        return keep

    def _check_count(self, name: str, seen: LabelCounts) -> None:
        """Stop early at a column that has too many labels and cannot be continuous."""
        if seen.too_many and name in self.plan.categorical:
            raise too_many_labels(name, "categories")
        kind = kind_of(self.plan.sensitive_kind, name)
        may_be_continuous = kind != "groups" and self.text_counts[name].numbers
        if seen.too_many and not may_be_continuous:
            raise too_many_labels(name, "groups")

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

    def _check_last_row(self, source: Source, batch: Batch, totals: np.ndarray) -> None:
        """Refuse or warn of a spreadsheet's last row of totals, which would become an archetype."""
        last, count = batch.numbers[-1], batch.start + len(batch.numbers)
        with np.errstate(invalid="ignore"):
            is_sum = np.isclose(2 * last, totals, rtol=1e-3, atol=0) & (last != 0)
            is_mean = np.isclose(count * last, totals, rtol=1e-2, atol=0) & (last != 0)
        present = np.isfinite(last).sum()
        label = _total_label([values[-1].as_py() for values in batch.texts])
        place = where(source.file, count - 1)
        if label and count > 2 and 2 * (is_sum | is_mean).sum() > present:
            raise InputError(
                f"The last row, {place}, is labelled {shown(label)} and sums up the rows above "
                "it. Remove it from the file."
            )
        if count > 4 and 2 * is_sum.sum() > present:
            self.warnings.append(f"The last row, {place}, looks like the total of the others.")


class NumberStatistics:
    """Running figures on the numeric features, each of shape (d,), for fill values and warnings."""

    def __init__(self, width: int) -> None:
        self.first_rows = np.empty((0, width))
        self.sums = np.zeros(width)
        self.weight = np.zeros(width)
        self.low = np.full(width, np.inf)
        self.high = np.full(width, -np.inf)
        """The range of each column, leaving aside `codes`."""
        self.codes: dict[tuple[int, float], int] = {}
        """The count of each column and value that may be a missing-value code."""
        self.spread = Moments.of(np.empty((0, width)), np.empty(0))
        """The unweighted moments of some rows of each batch, which are enough for a warning."""
        self.few_values: dict[int, set[float]] = {place: set() for place in range(width)}
        """The values in those rows, for each column in which they are few and whole."""

    def add(self, rows: np.ndarray, weights: np.ndarray, has_gaps: bool) -> None:
        """Take in `rows`, of shape (rows, d), with `weights` of shape (rows,). NaN is left out."""
        if not len(rows):
            return
        if (room := _FIRST_ROWS - len(self.first_rows)) > 0:
            self.first_rows = np.vstack([self.first_rows, rows[:room]])
        # Plain sums, since checkpoints hold checksums of the filled values, to the last bit.
        # einsum, as BLAS would wake threads that spin on the cores that DuckDB needs.
        self.sums += np.einsum("i,ij", weights, np.nan_to_num(rows) if has_gaps else rows)
        self.weight += np.einsum("i,ij", weights, ~np.isnan(rows)) if has_gaps else weights.sum()
        self._add_range(rows)
        self._add_spread(rows)

    @property
    def means(self) -> np.ndarray:
        """Each column's weighted mean, or NaN if it has no values."""
        return self.sums / np.where(self.weight > 0, self.weight, np.nan)

    def _add_range(self, rows: np.ndarray) -> None:
        """Widen each column's range, and count an extreme that is a usual code apart from it."""
        low, high = np.fmin.reduce(rows), np.fmax.reduce(rows)
        for place in np.flatnonzero(np.isin(low, NINES) | np.isin(high, NINES)):
            values = rows[:, place]
            for code in np.intersect1d([low[place], high[place]], NINES):
                key = (int(place), float(code))
                self.codes[key] = self.codes.get(key, 0) + int((values == code).sum())
                values = values[values != code]
            low[place] = np.fmin.reduce(values, initial=np.inf)
            high[place] = np.fmax.reduce(values, initial=-np.inf)
        self.low, self.high = np.fmin(self.low, low), np.fmax(self.high, high)

    def _add_spread(self, rows: np.ndarray) -> None:
        step = max(1, len(rows) // _SPREAD_ROWS)
        rows = np.ascontiguousarray(rows[::step])
        for place, values in list(self.few_values.items()):
            values.update(np.unique(rows[~np.isnan(rows[:, place]), place]).tolist())
            if len(values) > _MOST_CODES or not all(map(float.is_integer, values)):
                del self.few_values[place]
        with np.errstate(over="ignore", invalid="ignore"):
            self.spread += Moments.of(rows, np.full(len(rows), float(step)))


def _total_label(texts: Sequence[str | None]) -> str | None:
    return next((text for text in texts if text and _TOTAL.fullmatch(text.strip())), None)


def too_many_labels(column: str, noun: str) -> InputError:
    """Make the error for a column with too many "groups" or "categories", as `noun` says."""
    advice = " If it is a quantity, say --sensitive-kind continuous." if noun == "groups" else ""
    return InputError(
        f"The column {column!r} has over {MAX_GROUPS:,} different values, the limit for {noun}."
        + advice
    )
