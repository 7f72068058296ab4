"""What a model or a sweep has to say, ready for a template."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from fairaa_dask.plot.curves import strength_name, strength_of
from fairaa_dask.plot.style import label
from fairaa_dask.plot.view import View
from fairaa_dask.records.audit import LEAKS, Verdict

_TRAITS, _NOTABLE, _NAME = 3, 20, 60
_GRAVITY = (*LEAKS, Verdict.TOO_FEW_ROWS, Verdict.NO_LEAK)

ANSWERS = {
    Verdict.NO_LEAK: ("good", "No leak found"),
    Verdict.NONLINEAR: ("mixed", "From a linear reader only"),
    Verdict.LINEAR: ("bad", "No"),
    Verdict.MORE_THAN_X: ("bad", "No, it is easier to read"),
    Verdict.TOO_FEW_ROWS: ("unknown", "Too few rows to judge"),
}
"""To "is the attribute hidden?": a tone, and a few words."""


@dataclass(frozen=True)
class Sketch:
    """An archetype in a line: the features in which it is most unusual."""

    number: int
    usage: float
    high: list[str]
    low: list[str]


@dataclass(frozen=True)
class FeatureRow:
    name: str
    values: list[float]
    percentiles: list[float] | None


@dataclass(frozen=True)
class Cell:
    """One model of a sweep."""

    k: int
    strength: str
    explained: float
    gap: float | None
    verdict: Verdict | None
    converged: bool
    elbow: bool


def sketches(view: View) -> list[Sketch]:
    if view.profile is None or view.only_maps:
        return []
    features, found = view.profile.features, []
    names = np.array([label(view.feature_name(j), _NAME) for j in features.columns], object)
    for k in view.shown_archetypes:
        offset = features.percentiles[k] - 50
        order = np.argsort(-np.abs(offset), kind="stable")
        high, low = (names[order[sign * offset[order] >= _NOTABLE]][:_TRAITS] for sign in (1, -1))
        found.append(Sketch(k, float(view.result.usage[k]), list(high), list(low)))
    return found


def feature_rows(view: View, most: int) -> list[FeatureRow]:
    """The most telling features or, with no summary to say which those are, the first."""
    shown, A = view.shown_archetypes, view.result.archetypes
    stored = view.profile.features if view.profile else None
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
    names = [f"“{label(attribute.name, _NAME)}”" for attribute in view.result.attributes]
    if len(names) > 4:
        names = [*names[:3], f"{len(names) - 3} more attributes"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def finite_strength(view: View) -> str | None:
    """Such as "fairness = 2", unless the constraint is exact."""
    settings = view.result.spec.params
    given = {name: settings.get(name) for name in ("fairness", "lam")}
    stated = (f"{n} = {v:g}" for n, v in given.items() if v is not None and np.isfinite(v))
    return next(stated, None)


def cells(sweep: xr.Dataset) -> list[Cell]:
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
                converged=bool(at["converged"]),
                elbow=bool(at["elbow_k"] == at["k"]),
            )
        )
    return found


def of_model(view: View) -> dict[str, Any]:
    """The variables that the page and the notebook's display share."""
    return {
        "view": view,
        "outcome": view.result.outcome,
        "profile": view.profile,
        "plain": view.profile.plain if view.profile else None,
        "n_features": view.result.archetypes.shape[1],
        "attributes": attribute_names(view),
        "strength": finite_strength(view),
        "blind": view.result.model.fairness.predictor is not None,
        "audit": view.result.audit,
        "answers": ANSWERS,
    }
