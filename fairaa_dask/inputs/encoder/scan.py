"""One read of a table by a plan: it turns each batch into numbers and labels, and counts them."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from fairaa_dask.errors import InputError, option
from fairaa_dask.inputs.attributes.kinds import kind_of
from fairaa_dask.inputs.encoder import Categorical
from fairaa_dask.inputs.encoder.copies import AttributeCopies
from fairaa_dask.inputs.encoder.entries import Entries
from fairaa_dask.inputs.encoder.entries.labels import Coder, LabelCounts, label_like
from fairaa_dask.inputs.encoder.entries.numbers import EntryCounts, Word
from fairaa_dask.inputs.encoder.plan import Plan
from fairaa_dask.inputs.encoder.statistics import NumberStatistics
from fairaa_dask.inputs.encoder.table import Batch, Table
from fairaa_dask.inputs.encoder.wording import listed, marker_advice, shown
from fairaa_dask.limits import MAX_GROUPS

_COUNTED = (
    *("number_counts", "text_counts", "seen", "statistics", "missing", "coded", "first_missing"),
    *("rows_by_table", "rows_read", "rows_with_gaps", "values_filled"),
)


@dataclass(frozen=True)
class Decoded:
    """The rows of a batch as numbers and labels."""

    numbers: np.ndarray
    """The columns of `TableScan.numeric`, (rows, columns), with NaN in every gap."""
    entries: dict[str, Entries]
    """The columns of `TableScan.labelled`."""
    gaps: dict[str, np.ndarray]
    """For each of all those columns that has any, its missing values, as a mask (rows,)."""
    keep: np.ndarray
    """The rows that the filter for missing values keeps, as a mask (rows,)."""


class TableScan:
    """What has been counted so far in each column that a plan uses.

    `numeric` are the columns read as numbers: the features, then the weights. `texts` are those
    read as text: the `labelled`, which are the attributes and the categorical features, and then
    those that may yet prove numeric.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan, features = plan, set(plan.numeric)
        self.attributes = [name for name in plan.sensitive if name]
        self.labelled = list(dict.fromkeys([*self.attributes, *plan.categorical]))
        self.numeric = [*plan.numeric, *filter(None, [plan.weights])]
        self.texts = self.labelled + [name for name in plan.undecided if name not in features]

        self.number_counts = [EntryCounts() for _ in self.numeric]
        self.text_counts = {name: EntryCounts() for name in self.texts}
        self.seen = {name: LabelCounts() for name in self.labelled}
        self.statistics = NumberStatistics(len(plan.numeric))
        self.copies = AttributeCopies(plan)
        self.missing: Counter[str] = Counter()
        self.coded: Counter[str] = Counter()
        """The entries of each column that held its code for no data."""
        self.first_missing: str | None = None
        self.rows_by_table: Counter[int] = Counter()
        self.rows_read = self.rows_with_gaps = self.values_filled = 0
        self._certain = features - set(plan.undecided) | {plan.weights}

    @property
    def rows_kept(self) -> int:
        return self.rows_by_table.total()

    @property
    def entry_counts(self) -> dict[str, EntryCounts]:
        return self.text_counts | dict(zip(self.numeric, self.number_counts, strict=True))

    def coder(self, column: Categorical) -> Coder:
        """Return the map from the texts that a categorical column had to its labels."""
        name, options = column.column, self.plan.options
        coder = Coder(self.seen[name].rows, column.labels, merges=self.plan.merges_labels(name))
        if options.unseen != "missing":
            coder.refuse_unseen(name, "category", "To take it as a gap, say `unseen='missing'`.")
        return coder

    def unseen(self, columns: tuple[Categorical, ...]) -> dict[str, int]:
        """Count the values that are none of their column's labels, in each column that has any."""
        found = {x.column: self.coder(x).unseen for x in columns}
        return {x: sum(map(self.seen[x].rows.__getitem__, new)) for x, new in found.items() if new}

    def decode(self, table: Table, batch: Batch, unusable: np.ndarray | None = None) -> Decoded:
        """Read a batch, and count its labels. No `unusable`, (rows,), row is kept."""
        numbers, has_gaps = self._numbers(table, batch)
        entries: dict[str, Entries] = {}
        for name, values in zip(self.texts, batch.texts, strict=False):
            own, counts = table.entries(name, values), self.text_counts[name]
            if name in self.seen:
                counts.add(entries.setdefault(name, own), table, batch.start)
            else:
                counts.read(own, table, batch.start, infers=self.plan.options.infers)
        gaps = {name: gap for name in self.labelled if (gap := entries[name].missing).any()}
        if has_gaps:
            absent = np.isnan(numbers)
            gaps |= {self.numeric[n]: absent[:, n] for n in np.flatnonzero(absent.any(axis=0))}
        keep = self._keep(gaps, len(numbers))
        keep = keep if unusable is None else keep & ~unusable
        weights = numbers[keep, -1] if self.plan.weights else np.ones(keep.sum())
        for name, seen in self.seen.items():
            seen.add(entries[name], keep, weights)
            self._check_count(name, seen)
        return Decoded(numbers, entries, gaps, keep)

    def count(self, table: Table, start: int, rows: Decoded, number: int = 0) -> None:
        """Count a batch that begins in row `start` of the table with this `number`."""
        kept = rows.numbers if rows.keep.all() else rows.numbers[rows.keep]
        weights = kept[:, -1].copy() if self.plan.weights else np.ones(len(kept))
        self.statistics.add(kept[:, : len(self.plan.numeric)], weights, bool(rows.gaps))
        self.copies.add(rows.numbers, rows.entries, number)
        self.rows_read += len(rows.keep)
        self.rows_by_table[number] += len(kept)
        if rows.gaps:
            self.missing.update({name: int(gap.sum()) for name, gap in rows.gaps.items()})
            incomplete = np.logical_or.reduce(list(rows.gaps.values()))
            self.rows_with_gaps += int(incomplete.sum())
            self.first_missing = self.first_missing or table.where(start + int(incomplete.argmax()))
        if self.plan.missing == "mean":
            self.values_filled += sum(int((gap & rows.keep).sum()) for gap in rows.gaps.values())

    def merge(self, other: "TableScan") -> None:
        """Add what another scan by the same plan counted in later rows."""
        for name in _COUNTED:
            setattr(self, name, _merged(getattr(self, name), getattr(other, name)))

    def _numbers(self, table: Table, batch: Batch) -> tuple[np.ndarray, bool]:
        """Return a batch's numbers, with NaN wherever there is none to use, and whether any is."""
        numbers, plan = batch.numbers, self.plan
        if batch.strays or table.spelling.na or plan.no_data:
            numbers = numbers.copy("K")  # a frame's are its owner's
        plain, is_finite = np.full(numbers.shape[1], len(numbers)), _all_finite(numbers)
        if not is_finite:
            plain -= np.isnan(numbers).sum(axis=0)
        for counts, count in zip(self.number_counts, plain.tolist(), strict=True):
            counts.numbers += count
        for place, strays in batch.strays.items():
            values = self._written(table, place, strays, batch.start)
            np.copyto(numbers[:, place], values, "same_kind", ~np.isnan(values))
        for place, name in enumerate(self.numeric if table.spelling.na or plan.no_data else ()):
            column, dtype = numbers[:, place], "f4" if table.type_of(name) == "FLOAT" else "f8"
            if (codes := table.spelling.in_column(name).codes) and name not in plan.ordinal:
                column[np.isin(column, np.array(codes, dtype))] = np.nan
            if name in plan.no_data:
                found = column == np.array(plan.no_data[name], dtype)
                column[found] = np.nan
                self.coded[name] += int(found.sum())
        if has_gaps := not (is_finite if numbers is batch.numbers else _all_finite(numbers)):
            self._refuse(table, batch.start, numbers, np.isinf(numbers), "which is not finite")
        if plan.weights:
            negative = numbers[:, -1:] < 0
            self._refuse(table, batch.start, numbers, negative, "and a weight cannot be negative")
        return numbers, has_gaps

    def _written(self, table: Table, place: int, texts: pa.Array, start: int) -> np.ndarray:
        """Read the entries of a numeric column that came as text, as floats of shape (rows,)."""
        name, counts = self.numeric[place], self.number_counts[place]
        if name in self.plan.ordinal:
            return self._ranks(table, name, texts)
        values = counts.read(
            table.entries(name, texts), table, start, infers=self.plan.options.infers
        )
        if name in self._certain:
            way_out = f"If it is a column of categories, say {option('categorical', [name])}."
            is_feature = place < len(self.plan.numeric)
            counts.refuse_words(name, way_out * (is_feature and not counts.is_numeric))
        return values

    def _ranks(self, table: Table, name: str, texts: pa.Array) -> np.ndarray:
        """Number the answers in an ordinal column from 1, as floats of shape (rows,)."""
        words, entries = self.plan.ordinal[name], table.entries(name, texts)
        labels = [word if (number := label_like(0, word)) is None else number for word in words]
        numbered = not any(isinstance(label, str) for label in labels)
        merges = self.plan.merges_labels(name)
        coder = Coder(entries.distinct, labels if numbered else words, merges=merges)
        for word in coder.unseen:
            raise InputError(
                f"The column {name!r} holds {shown(word)}, which is not on its scale: "
                f"{listed(words, 12)}. If it is an answer, add it there. {marker_advice(word)}"
            )
        codes = coder(entries.texts)[entries.rows]
        return np.where(codes < 0, np.nan, codes + 1)

    def _refuse(
        self, table: Table, start: int, numbers: np.ndarray, wrong: np.ndarray, why: str
    ) -> None:
        """Raise at the first True in `wrong`, (rows, m), which covers the last m columns."""
        if wrong.any():
            row, place = divmod(int(wrong.argmax()), wrong.shape[1])
            place -= wrong.shape[1]
            value = f"{numbers[row, place]:.15g}"
            raise InputError(
                f"The column {self.numeric[place]!r} has {value} in {table.where(start + row)}, "
                f"{why}. {marker_advice(value)}"
            )

    def _keep(self, gaps: dict[str, np.ndarray], rows: int) -> np.ndarray:
        """Return which rows stay, as a mask of shape (rows,).

        Under "mean" and "ignore", a row is dropped if it lacks an attribute or its weight, and
        under "ignore" also if it lacks every feature.
        """
        plan, dropped = self.plan, np.zeros(rows, bool)
        needed = gaps if plan.missing in ("error", "drop") else (*self.attributes, plan.weights)
        for name in gaps.keys() & set(needed):
            dropped |= gaps[name]
        features = [*plan.numeric, *plan.categorical]
        if plan.missing == "ignore" and features and gaps.keys() >= set(features):
            dropped |= np.logical_and.reduce([gaps[name] for name in features])
        return ~dropped

    def _check_count(self, name: str, seen: LabelCounts) -> None:
        """Stop early at a column that has too many labels and cannot be continuous."""
        if seen.too_many and name in self.plan.categorical:
            raise too_many_labels(name, "categories")
        kind = kind_of(self.plan.options.sensitive_kind, name)
        if seen.too_many and (kind == "groups" or not self.text_counts[name].numbers):
            raise too_many_labels(name, "groups")


def _merged(first: Any, later: Any) -> Any:
    """Join two counts: add up numbers, unite flags and sets, and keep what was found first."""
    if isinstance(first, EntryCounts | LabelCounts | NumberStatistics):
        vars(first).update(_merged(vars(first), vars(later)))
        return first
    if isinstance(first, list):
        return list(map(_merged, first, later))
    if type(first) is dict:
        return {key: _merged(own, later[key]) for key, own in first.items()}
    if first is None or isinstance(first, bool | str | Word):
        return first or later
    return first | later if isinstance(first, set) else first + later


def _all_finite(numbers: np.ndarray) -> bool:
    """Tell by the columns' sums, which is quick, whether a matrix is surely finite."""
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(np.isfinite(np.einsum("ij->j", numbers)).all())


def too_many_labels(column: str, noun: str) -> InputError:
    """Make the error for a column with too many "groups" or "categories", as `noun` says."""
    advice = " If it is a quantity, say `sensitive_kind='continuous'`." * (noun == "groups")
    return InputError(
        f"The column {column!r} has over {MAX_GROUPS:,} different values, the limit for {noun}."
        + advice
    )
