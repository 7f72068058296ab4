"""These functions put the findings about a model or a sweep into the form that templates use."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from fairaa_dask.evaluation.choosing import hides
from fairaa_dask.evaluation.ruling import Hidden, attribute_names, by_interval, rulings
from fairaa_dask.evaluation.table import Sweep, doubt_of, read_back_of, with_both_dimensions
from fairaa_dask.fit.descriptions import descriptions, legend
from fairaa_dask.fit.descriptions.numbers import share_text
from fairaa_dask.fit.descriptions.segments import distinctions, size_text
from fairaa_dask.fit.descriptions.variables import Trait, Variables
from fairaa_dask.fit.segments import segments_of
from fairaa_dask.plot.diagnostics import strength_name
from fairaa_dask.plot.style import label
from fairaa_dask.plot.view import View
from fairaa_dask.records.audit import AttributeAudit, Score, Verdict
from fairaa_dask.records.hiding import FOR_A_BOUND
from fairaa_dask.records.segments import Segments
from fairaa_dask.report.fairness import NAME
from fairaa_dask.report.values import is_tabular

_LAY_WORDS = {
    "from X": "from the data themselves",
    f" {FOR_A_BOUND}": "",
    " (`id`)": "",
    "; `top` and `positive` change that": "",
}

_ANSWERS = {
    Verdict.NO_LEAK: ("good", "No leak found"),
    Verdict.NONLINEAR: ("mixed", "Yes, to a nonlinear classifier"),
    Verdict.PART: ("mixed", "Yes, a band or a tail of it"),
    Verdict.HELD_OUT: ("mixed", "Yes, in the fit's own test"),
    Verdict.LINEAR: ("bad", "Yes"),
    Verdict.MORE_THAN_X: ("bad", "Yes, more than the data do"),
    Verdict.TOO_FEW_ROWS: ("unknown", "Too few rows to judge"),
}
"""Each verdict's tone, and its answer to "do the mixtures reveal the attribute?"."""


@dataclass(frozen=True)
class Persona:
    """What the first screen says of archetype k."""

    k: int
    size: list[str]
    """In phrases that say what they are a share of."""
    share: float
    traits: list[Trait]
    """What sets its segment's rows apart, if that is known."""


@dataclass(frozen=True)
class Answer:
    """A sweep's model reveals this much of one attribute."""

    tone: str
    words: str
    score: float
    """The better classifier's score, or NaN if there were too few rows."""


@dataclass(frozen=True)
class HidingFigures:
    """What a sweep's model that hides the attribute measured of itself."""

    cost: float
    score: Score | None
    """The balanced accuracy for `name` on held-out rows, unless they were too few."""
    name: str
    chance: float


@dataclass(frozen=True)
class SweepRow:
    """This row of a table holds the figures of one model of a sweep."""

    k: int
    strength: str
    explained: float
    held_out: tuple[float, float] | None
    """The error on hidden entries and its standard error."""
    smallest_usage: float | None
    gap: float | None
    answers: dict[str, Answer]
    """By the attribute's name. It is empty if there was no audit."""
    expected_leak: float | None
    """If the leak is bounded, the best classifier's expected balanced accuracy on new rows."""
    hidden: HidingFigures | None
    notes: list[str]


def tone(found: AttributeAudit) -> str:
    """Choose the mark for an attribute. Only a small leak that the fit did not add is "mixed"."""
    if found.size:
        added = found.more_than_plain or found.verdict is Verdict.MORE_THAN_X
        return "mixed" if found.size == "small" and not added else "bad"
    return "good" if found.on_S and not found.doubt else "unknown"


def comparison(found: AttributeAudit) -> str:
    """Return the audit's comparison of scores for a reader who has not met the symbol X."""
    return lay(found.comparison)


def lay(text: str) -> str:
    """Reword a finding for a reader who has met neither the symbol X nor the options."""
    for term, words in _LAY_WORDS.items():
        text = text.replace(term, words)
    return text


def sweep_rows(sweep: Sweep) -> list[SweepRow]:
    """Tabulate a sweep's models."""
    figures, strength, found = with_both_dimensions(sweep), sweep.strength, []
    suggested = sweep.suggested_k, figures[strength].max()
    for i, j in np.ndindex(figures.sizes["k"], figures.sizes[strength]):
        at = figures.isel({"k": i, strength: j})
        error, se = _figure(at, "held_out_error"), _figure(at, "held_out_se")
        notes = {
            "suggested": (at["k"], at[strength]) == suggested,
            "elbow": at["elbow_k"] == at["k"],
            "not converged": not at["converged"],
        }
        found.append(
            SweepRow(
                k=int(at["k"]),
                strength=strength_name(float(at[strength])),
                explained=float(at["explained_variance_ratio"]),
                held_out=None if error is None or se is None else (error, se),
                smallest_usage=_figure(at, "smallest_usage"),
                gap=_figure(at, "group_gap"),
                answers=_answers(at) if "verdict" in at else {},
                expected_leak=_figure(at, "leak_expected"),
                hidden=_hidden(at) if hides(at) else None,
                notes=[note for note, holds in notes.items() if holds],
            )
        )
    return found


def _figure(model: xr.Dataset, name: str) -> float | None:
    """Return a figure of one model of a sweep, or None if the sweep did not measure it."""
    return float(model[name]) if name in model and model[name].notnull() else None


def _hidden(model: xr.Dataset) -> HidingFigures:
    name, chance = label(model["leak_of"].item(), NAME), float(model["leak_chance"])
    return HidingFigures(float(model["hiding_cost"]), read_back_of(model), name, chance)


def _answers(model: xr.Dataset) -> dict[str, Answer]:
    """Return what the audit of one model of a sweep found, by the attribute's name."""
    found, model = {}, model if "attribute" in model.dims else model.expand_dims("attribute")
    for name in model["attribute"].values.tolist():
        at = model.sel(attribute=name)
        verdict = Verdict(at["verdict"].item())
        tone, words = _ANSWERS[verdict]
        if verdict is Verdict.NO_LEAK and (doubt := doubt_of(at)):
            tone, words = "unknown", doubt.capitalize()
        elif verdict is Verdict.NO_LEAK and _reads_a_little(at, name):
            tone, words = "mixed", "A little, in the fit's own test"
        found[name] = Answer(tone, words, max(float(at["linear_score"]), float(at["trees_score"])))
    return found


def _reads_a_little(model: xr.Dataset, name: str) -> bool:
    """Tell whether a sweep's model read this attribute back above chance, short of a clear leak."""
    score = read_back_of(model) if hides(model) and model["leak_of"].item() == name else None
    return score is not None and by_interval(score, float(model["leak_chance"])) is Hidden.NEARLY


def _persona(view: View, variables: Variables, segments: Segments | None, k: int) -> Persona:
    if segments is None:
        usage = view.result.usage[k]
        return Persona(k, [f"{share_text(usage)} of the average mixture"], usage, [])
    profile = segments.profile
    traits = distinctions(variables, profile, k) if profile and is_tabular(view) else []
    return Persona(k, size_text(segments, k).split(", "), segments.shares[k], traits)


def of_model(view: View) -> dict[str, Any]:
    """Gather the variables that the page and the notebook's display share."""
    segments, variables = segments_of(view.result), Variables(view.result)
    return {
        "view": view,
        "descriptions": descriptions(view.result),
        "legend": legend(view.result),
        "rulings": rulings(view.result),
        "segments": segments,
        "personas": [_persona(view, variables, segments, k) for k in view.shown_archetypes],
        "outcome": view.result.outcome,
        "summary": view.summary,
        "plain": view.summary.plain if view.summary else None,
        "n_features": view.result.archetypes.shape[1],
        "attributes": attribute_names(view.result),
        "leak": view.result.leak,
        "hiding": view.result.hiding,
        "outliers": view.result.outliers,
        "accommodation": view.result.accommodation,
        "audit": view.result.audit,
    }
