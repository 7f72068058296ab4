"""The table of the archetypes' values in the data's own units, beside those of all rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairaa_dask.fit.descriptions.numbers import pair_texts
from fairaa_dask.fit.descriptions.variables import Variables
from fairaa_dask.plot.style import label
from fairaa_dask.plot.view import View
from fairaa_dask.report.fairness import NAME

LEAST_SHARE = 0.05
"""A category gets a row if it has this share in some archetype, so that traces fill no table."""


@dataclass(frozen=True)
class Value:
    """One archetype's value in one feature, with its `Trait.score` and any interval."""

    text: str
    score: float
    interval: str | None


@dataclass(frozen=True)
class ValueRow:
    """One feature's value in all rows, and in each archetype that is shown."""

    variable: str | None
    """The categorical column, if `name` is one of its categories."""
    name: str
    overall: str
    values: list[Value]


@dataclass(frozen=True)
class ValueTable:
    """The rows of some of a model's variables."""

    rows: list[ValueRow]
    n_variables: int
    """The variables that the rows cover."""
    n_others: int
    """The model's variables that they do not cover."""
    omits_categories: bool


def is_tabular(view: View) -> bool:
    """Whether single features mean something, unlike grid points or a kernel's values."""
    return not view.only_maps and not view.result.spec.core.precomputed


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
        rows=[_row(view, variables, column) for column in columns],
        n_variables=covered,
        n_others=len(rankings[0]) - covered,
        omits_categories=len(columns) < len(set(np.concatenate(blocks))),
    )


def _shown(view: View, variables: Variables, block: np.ndarray) -> list[int]:
    """Choose among one variable's features: any that a description may name, and the large ones."""
    named = [variables.column_for(k, block) for k in view.shown_archetypes]
    largest = view.result.archetypes[:, block][view.shown_archetypes].max(axis=0)
    return block[(largest >= LEAST_SHARE) | np.isin(block, named)].tolist()


def _row(view: View, variables: Variables, column: int) -> ValueRow:
    """Write one feature's values as the descriptions do."""
    traits, values = [variables.trait(k, column) for k in view.shown_archetypes], []
    for k, trait in zip(view.shown_archetypes, traits, strict=True):
        interval = None
        if bounds := view.result.intervals:
            ends = float(bounds.lower[k, column]), float(bounds.upper[k, column])
            decimals = variables.decimals(column, trait.value)
            interval = " to ".join(pair_texts(*ends, decimals, shares=trait.is_share))
        values.append(Value(trait.value_text, trait.score, interval))
    first = traits[0]
    overall = max((trait.overall_text for trait in traits), key=len) + " (typical)" * first.logged
    if not first.is_share:
        return ValueRow(None, label(first.label, NAME), overall, values)
    category = first.label.removeprefix(f"{first.variable} ")
    return ValueRow(label(first.variable, NAME), label(category, NAME), overall, values)
