"""The tables with a column for each archetype: its values, and its segment's size and values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairaa_dask.fit.descriptions.numbers import pair_texts, share_text
from fairaa_dask.fit.descriptions.segments import segment_trait
from fairaa_dask.fit.descriptions.variables import Trait, Variables
from fairaa_dask.plot.style import label
from fairaa_dask.plot.view import View
from fairaa_dask.records.segments import Profile, Segments
from fairaa_dask.report.fairness import NAME

LEAST_SHARE = 0.05
"""A category gets a row if it has this share in some archetype, so that traces fill no table."""

_TOO_FEW = "\N{EN DASH}"


@dataclass(frozen=True)
class Value:
    """One archetype's value in one feature, with its `Trait.score` and any remark beneath it."""

    text: str
    score: float = 0.0
    remark: str | None = None


@dataclass(frozen=True)
class ValueRow:
    """One feature's value in all rows, and in each archetype that is shown."""

    variable: str | None
    """The categorical column, if `name` is one of its categories."""
    name: str
    overall: str | None
    values: list[Value]

    @property
    def has_gap(self) -> bool:
        return any(value.text == _TOO_FEW for value in self.values)


@dataclass(frozen=True)
class ValueTable:
    """The rows of some of a model's variables."""

    rows: list[ValueRow]
    columns: list[int]
    """The feature of each row."""
    n_variables: int
    """The variables that the rows cover."""
    n_others: int
    """The model's variables that they do not cover."""
    omits_categories: bool


def is_tabular(view: View) -> bool:
    """Whether single features mean something, unlike grid points or a kernel's values."""
    return not view.only_maps and view.result.has_features


def value_table(view: View, features: int | Sequence[str]) -> ValueTable:
    """Tabulate the variables of these names, or so many of the most telling in the data's order."""
    variables = Variables(view.result)
    rankings = [variables.ranked(k) for k in view.shown_archetypes]
    if isinstance(features, int):
        in_turn = np.transpose([ranking[:features] for ranking in rankings]).ravel()
        firsts = dict.fromkeys(int(variables.block_of(j)[0]) for j in in_turn)
        blocks = [variables.block_of(j) for j in sorted(list(firsts)[:features])]
    else:
        blocks = variables.find(features)
    columns = list(dict.fromkeys(j for block in blocks for j in _shown(view, variables, block)))
    covered = len({int(variables.block_of(j)[0]) for j in columns})
    return ValueTable(
        rows=[_of_archetypes(view, variables, column) for column in columns],
        columns=columns,
        n_variables=covered,
        n_others=len(rankings[0]) - covered,
        omits_categories=len(columns) < len(set(np.concatenate(blocks))),
    )


def _shown(view: View, variables: Variables, block: np.ndarray) -> list[int]:
    """Choose among one variable's features: any that a description may name, and the large ones."""
    named = [variables.column_for(k, block) for k in view.shown_archetypes]
    largest = view.result.archetypes[:, block][view.shown_archetypes].max(axis=0)
    return block[(largest >= LEAST_SHARE) | np.isin(block, named)].tolist()


def _of_archetypes(view: View, variables: Variables, column: int) -> ValueRow:
    """Write one feature's values as the descriptions do."""
    traits, values = [variables.trait(k, column) for k in view.shown_archetypes], []
    for k, trait in zip(view.shown_archetypes, traits, strict=True):
        interval = None
        if bounds := view.result.intervals:
            ends = float(bounds.lower[k, column]), float(bounds.upper[k, column])
            decimals = variables.decimals(column, trait.value)
            interval = " to ".join(pair_texts(*ends, decimals, shares=trait.is_share))
        values.append(Value(trait.value_text, trait.score, interval or trait.answer))
    return _row(variables, traits, values)


def segment_rows(view: View, profile: Profile, table: ValueTable) -> list[ValueRow]:
    """Tabulate the medians and shares of each segment's rows, in the features of `table`."""
    variables, rows = Variables(view.result), []
    for column in table.columns:
        traits = [segment_trait(variables, profile, k, column) for k in view.shown_archetypes]
        values = [Value(x.value_text, x.score, x.answer) if x else Value(_TOO_FEW) for x in traits]
        if known := [trait for trait in traits if trait]:
            rows.append(_row(variables, known, values))
    return rows


def size_rows(view: View, segments: Segments) -> list[ValueRow]:
    """Tabulate each segment's head count, and the share of all rows and of each group in it."""
    shown, book = view.shown_archetypes, view.result.provenance.codebook

    def row(heading: str | None, name: str, rows: np.ndarray, shares: np.ndarray) -> ValueRow:
        values = [
            Value(_TOO_FEW) if np.isnan(x) else Value(share_text(x, 1), remark=f"{count:,.0f}")
            for count, x in zip(rows[shown], shares[shown], strict=True)
        ]
        return ValueRow(heading, name, None, values)

    return [
        row(None, "all rows", segments.rows, segments.shares),
        *(
            row(label(book.label(x.attribute), NAME), label(x.label, NAME), x.rows, x.shares)
            for x in segments.groups
        ),
    ]


def _row(variables: Variables, traits: Sequence[Trait], values: list[Value]) -> ValueRow:
    """Name a feature's row of `values`. A category stands under the heading of its column."""
    first = traits[0]
    overall = max((trait.overall_text for trait in traits), key=len) + " (typical)" * first.logged
    heading, category = variables.names(first.column)
    if category is None:
        return ValueRow(None, label(heading, NAME), overall, values)
    return ValueRow(label(heading, NAME), label(category, NAME), overall, values)
