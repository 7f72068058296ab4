"""The attributes and the weights, read alone before X: their kinds, groups and totals."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairaa_dask.errors import InputError
from fairaa_dask.execution.graphs import reduce_blocks
from fairaa_dask.inputs.attributes import (
    Attribute,
    AttributeColumn,
    Label,
    as_numbers,
    factorize,
)
from fairaa_dask.inputs.attributes.kinds import is_continuous, most_groups
from fairaa_dask.inputs.data import Block, Data
from fairaa_dask.limits import MAX_GROUPS
from fairaa_dask.passes.reader import missing_attribute


@dataclass(frozen=True, eq=False)
class AttributeSummary:
    """What the attributes are, and how many rows and how much weight the data have."""

    attributes: tuple[Attribute, ...]
    group_rows: tuple[np.ndarray, ...]
    """For each attribute, the rows of positive weight in each group."""
    rows: int
    """The rows of positive weight."""
    weight: float


def summarise_attributes(data: Data, kinds: Sequence[str], *, drop: bool) -> AttributeSummary:
    """Decide what each attribute is. `kinds` holds "auto", "groups" or "continuous" for each."""
    given = zip(data.attributes, kinds, strict=True)
    kinds = [column.kind if kind == "auto" else kind for column, kind in given]
    count, attributes, group_rows = _count(data, kinds, drop), [], []
    for column, kind, found in zip(data.attributes, kinds, count.columns, strict=True):
        attributes.append(_attribute(column, kind, found, data.X.shape[0]))
        group_rows.append(np.array([found.counts[g] for g in attributes[-1].groups or ()], int))
    if (groups := sum(max(1, attribute.levels) for attribute in attributes)) > MAX_GROUPS:
        raise InputError(
            f"The attributes have {groups:,} groups in all; the limit is {MAX_GROUPS:,}."
        )
    return AttributeSummary(tuple(attributes), tuple(group_rows), count.rows, count.weight)


def count_groups(data: Data, known: Sequence[Attribute], *, drop: bool) -> list[Counter[Label]]:
    """Count the new rows in each group of a model's attributes, and refuse bad weights."""
    count = _count(data, ["groups" if each.groups else "continuous" for each in known], drop)
    pairs = zip(known, count.columns, strict=True)
    return [found.counts if attribute.groups else Counter() for attribute, found in pairs]


@dataclass(frozen=True)
class _AttributeCount:
    """What some rows hold. `counts` stops growing once it is past every limit."""

    counts: Counter[Label]
    first_value: float | None
    first_missing: int | None


@dataclass(frozen=True)
class _Count:
    """What some rows hold in all their attributes and weights."""

    columns: list[_AttributeCount]
    rows: int
    weight: float
    first_bad_weight: tuple[int, float] | None


def _count(data: Data, kinds: Sequence[str], drop: bool) -> _Count:
    """Read the attributes and the weights, and refuse bad weights and missing attributes."""
    if not data.attributes and data.weights is None:
        return _Count([], data.X.shape[0], float(data.X.shape[0]), None)
    columns = list(zip(data.attributes, kinds, strict=True))
    counter = _Counter(
        [column.name for column in data.attributes],
        [column.labels for column in data.attributes],
        [kind == "continuous" or (kind != "groups" and column.floats) for column, kind in columns],
        drop,
    )
    count = reduce_blocks(data, counter, _merge, lambda share: None, features=False)
    if count.first_bad_weight:
        row, value = count.first_bad_weight
        problem = "negative" if value < 0 else "not finite"
        raise InputError(f"The weight of row {row} is {problem}: {value}.")
    if count.rows == 0:
        raise InputError("All weights are zero; at least one must be a non-zero number.")
    for column, found in zip(data.attributes, count.columns, strict=True):
        if found.first_missing is not None and not drop:
            raise missing_attribute(column.name, found.first_missing)
    return count


def _attribute(column: AttributeColumn, kind: str, found: _AttributeCount, n: int) -> Attribute:
    """Decide from its counts whether a column is continuous, or which groups it has."""
    labels = list(found.counts)
    if not labels:
        raise InputError(f"The attribute {column.name!r} is missing in every row.")
    uncounted = len(labels) > MAX_GROUPS and found.first_value is not None
    if is_continuous(column.name, kind, None if uncounted else found.counts, floats=column.floats):
        origin = found.first_value or 0.0
        return Attribute(column.name, None, origin if np.isfinite(origin) else 0.0)
    if len(labels) > most_groups(n):
        amount = f"more than {MAX_GROUPS:,}" if len(labels) > MAX_GROUPS else len(labels)
        raise InputError(
            f"The attribute {column.name!r} has {amount} groups in {n:,} rows, so it looks like "
            f"an ID (the limit is {MAX_GROUPS:,} groups, and one for every two rows). If it is a "
            "quantity, use `sensitive_kind='continuous'`."
        )
    if any(isinstance(label, float) and np.isinf(label) for label in labels):
        raise InputError(f"The attribute {column.name!r} holds infinity.")
    if not column.floats:  # integers that were decoded to floats
        labels = [int(x) if isinstance(x, float) and x.is_integer() else x for x in labels]
    return Attribute(column.name, tuple(sorted(labels, key=lambda x: (isinstance(x, str), x))))


@dataclass(frozen=True)
class _Counter:
    """The task that counts the attributes and weights of some blocks."""

    names: list[str]
    labels: list[tuple[Any, ...] | None]
    numeric: list[bool]
    """Whether each attribute is known to hold numbers that may be continuous."""
    drop: bool

    def __call__(self, blocks: Iterable[Block]) -> _Count:
        return _merge([self._count(block) for block in blocks])

    def _count(self, block: Block) -> _Count:
        if block.weights is None:
            columns = [self._column(u, block, None) for u in range(len(self.names))]
            return _Count(columns, len(block), float(len(block)), None)
        w = block.read_weights()
        bad = np.flatnonzero((w < 0) | np.isinf(w) | (np.isnan(w) & (not self.drop)))
        first_bad = (block.start + int(bad[0]), float(w[bad[0]])) if len(bad) else None
        used = w > 0
        columns = [self._column(u, block, used) for u in range(len(self.names))]
        return _Count(columns, int(used.sum()), float(w.sum(where=used)), first_bad)

    def _column(self, u: int, block: Block, used: np.ndarray | None) -> _AttributeCount:
        values, labels, first_value = block.attributes[u].whole(), self.labels[u], None
        if self.numeric[u]:
            numbers = as_numbers(self.names[u], values, labels)
            absent = np.isnan(numbers)
            present = numbers[~absent]
            first_value = float(present[0]) if len(present) else None
            distinct = np.unique(present[: 4 * MAX_GROUPS])
            fractions = len(distinct) > 2 and (distinct != np.round(distinct)).any()
            if fractions or len(distinct) > MAX_GROUPS:  # continuous, so spare the count
                missing = block.start + int(absent.argmax()) if absent.any() else None
                return _AttributeCount(Counter(distinct.tolist()), first_value, missing)
        codes, found = factorize(values, labels)
        first = _first(found)  # the labels come in the order of the rows
        if first_value is None and isinstance(first, int | float):
            first_value = float(first)
        absent = np.array([label is None for label in found])[codes]
        counts: Counter[Label] = Counter()
        counted = ~absent if used is None else used & ~absent
        rows = np.bincount(codes if counted.all() else codes[counted], minlength=len(found))
        for label, count in zip(found[: MAX_GROUPS + 2], rows.tolist(), strict=False):
            if label is not None:
                counts[label] += count
        missing = block.start + int(absent.argmax()) if absent.any() else None
        return _AttributeCount(counts, first_value, missing)


def _merge(parts: Sequence[_Count]) -> _Count:
    """Join the counts of rows that follow each other in the source."""
    columns = []
    for column in zip(*(part.columns for part in parts), strict=True):
        counts: Counter[Label] = Counter()
        for part in column:
            if len(counts) <= MAX_GROUPS:
                counts.update(part.counts)
        firsts = _first(c.first_value for c in column), _first(c.first_missing for c in column)
        columns.append(_AttributeCount(counts, *firsts))
    rows, weight = sum(part.rows for part in parts), sum(part.weight for part in parts)
    return _Count(columns, rows, weight, _first(part.first_bad_weight for part in parts))


def _first(values: Any) -> Any:
    return next((value for value in values if value is not None), None)
