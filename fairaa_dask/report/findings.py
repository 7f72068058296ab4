"""These functions put the findings about a model or a sweep into the form that templates use."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from fairaa_dask.plot.diagnostics import strength_name, strength_of
from fairaa_dask.plot.style import label
from fairaa_dask.plot.view import View
from fairaa_dask.records.audit import LEAKS, AttributeAudit, Verdict, scored_below_chance

_TRAITS = 3
"""A sketch names this many high features at most, and as many low ones, to fit a line."""

_NOTABLE = 20
"""A feature is high or low if it lies this many percentiles or more from the median."""

_NAME = 60
"""Longer names are shortened to this many characters, so that tables stay readable."""
_GRAVITY = (*LEAKS, Verdict.TOO_FEW_ROWS, Verdict.NO_LEAK)

ANSWERS = {
    Verdict.NO_LEAK: ("good", "No leak found"),
    Verdict.NONLINEAR: ("mixed", "Yes, to a nonlinear classifier"),
    Verdict.LINEAR: ("bad", "Yes"),
    Verdict.MORE_THAN_X: ("bad", "Yes, more than the data do"),
    Verdict.TOO_FEW_ROWS: ("unknown", "Too few rows to judge"),
}
"""Each verdict's tone, and its answer to "do the mixtures reveal the attribute?"."""


@dataclass(frozen=True)
class Sketch:
    """A sketch describes an archetype by the features in which it is most unusual."""

    number: int
    usage: float
    high: list[str]
    low: list[str]


@dataclass(frozen=True)
class FeatureRow:
    """This row of a table holds one feature's value and percentile in each archetype shown."""

    name: str
    values: list[float]
    percentiles: list[float] | None


@dataclass(frozen=True)
class Cell:
    """This row of a table holds the figures of one model of a sweep."""

    k: int
    strength: str
    explained: float
    gap: float | None
    verdict: Verdict | None
    below_chance: bool
    converged: bool
    elbow: bool
    expected_leak: float | None
    """With `max_leak`, the best classifier's expected balanced accuracy on new rows."""


def tone(found: AttributeAudit) -> str:
    """Choose the mark for an attribute. Only a small leak that the fit did not add is "mixed"."""
    if found.size:
        added = found.more_than_plain or found.verdict is Verdict.MORE_THAN_X
        return "mixed" if found.size == "small" and not added else "bad"
    return "good" if found.on_S and not found.below_chance else "unknown"


def sketches(view: View) -> list[Sketch]:
    """Sketch each archetype shown, unless there is no summary or the features are all maps."""
    if view.summary is None or view.only_maps:
        return []
    features, found = view.summary.features, []
    names = np.array([label(view.feature_name(j), _NAME) for j in features.columns], object)
    for k in view.shown_archetypes:
        offset = features.percentiles[k] - 50
        order = np.argsort(-np.abs(offset), kind="stable")
        high, low = (names[order[sign * offset[order] >= _NOTABLE]][:_TRAITS] for sign in (1, -1))
        found.append(Sketch(k, float(view.result.usage[k]), list(high), list(low)))
    return found


def feature_rows(view: View, most: int) -> list[FeatureRow]:
    """Tabulate the most telling features or, with no summary to say which, the first."""
    shown, A = view.shown_archetypes, view.result.archetypes
    stored = view.summary.features if view.summary else None
    columns = (stored.columns if stored else np.flatnonzero(~np.isnan(A[0])))[:most]
    return [
        FeatureRow(
            label(view.feature_name(columns[i]), _NAME),
            A[shown, columns[i]].tolist(),
            stored.percentiles[shown, i].tolist() if stored else None,
        )
        for i in np.argsort(columns)
    ]


def attribute_names(view: View) -> str:
    """List the model's attributes as a phrase, such as “sex” and “age”."""
    names = [f"“{label(attribute.name, _NAME)}”" for attribute in view.result.attributes]
    if len(names) > 4:
        names = [*names[:3], f"{len(names) - 3} more attributes"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def finite_strength(view: View) -> str | None:
    """Return a phrase such as "fairness = 2", or None if the constraint is exact."""
    settings = view.result.spec.params
    given = {name: settings.get(name) for name in ("fairness", "lam")}
    stated = (f"{n} = {v:g}" for n, v in given.items() if v is not None and np.isfinite(v))
    return next(stated, None)


def cells(sweep: xr.Dataset) -> list[Cell]:
    """Tabulate a sweep's models, each with the gravest verdict among its attributes."""
    found, strength = [], strength_of(sweep)
    for i, j in np.ndindex(sweep.sizes["k"], sweep.sizes[strength]):
        at = sweep.isel({"k": i, strength: j})
        verdicts = map(Verdict, at["verdict"].values.ravel()) if "verdict" in at else ()
        found.append(
            Cell(
                k=int(at["k"]),
                strength=strength_name(float(at[strength])),
                explained=float(at["explained_variance_ratio"]),
                gap=float(at["group_gap"]) if "group_gap" in at else None,
                verdict=min(verdicts, key=_GRAVITY.index, default=None),
                below_chance="verdict" in at and bool(np.any(scored_below_chance(at))),
                converged=bool(at["converged"]),
                elbow=bool(at["elbow_k"] == at["k"]),
                expected_leak=float(at["leak_expected"]) if "leak_expected" in at else None,
            )
        )
    return found


def of_model(view: View) -> dict[str, Any]:
    """Gather the variables that the page and the notebook's display share."""
    return {
        "view": view,
        "outcome": view.result.outcome,
        "summary": view.summary,
        "plain": view.summary.plain if view.summary else None,
        "n_features": view.result.archetypes.shape[1],
        "attributes": attribute_names(view),
        "strength": finite_strength(view),
        "blind": view.result.model.fairness.predictor is not None,
        "leak": view.result.leak,
        "outliers": view.result.outliers,
        "audit": view.result.audit,
        "answers": ANSWERS,
    }
