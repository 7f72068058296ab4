"""`fairaa sweep` ends by printing this summary, in words or as JSON."""

import itertools
from typing import Any

import numpy as np
import xarray as xr

from fairaa_dask.cli.printing import say
from fairaa_dask.evaluation.choosing import hides
from fairaa_dask.evaluation.suggestion import UNSTABLE, suggest
from fairaa_dask.evaluation.table import Sweep, doubt_of, left_out_note, read_back_of, results_of
from fairaa_dask.records.audit import Verdict, aligned, wrapped
from fairaa_dask.storage import codec
from fairaa_dask.storage.format import CELLS

_HIDING = (
    "Hiding: the balanced accuracy with which classifiers read the attribute back from the final "
    "mixtures of held-out rows, with its 95% interval. Quote this. It is measured, where a bound "
    "from `max_leak` is counted. The cost is in points of explained variance, on the sample."
)


def show_sweep(sweep: Sweep, out: str, *, as_json: bool) -> None:
    """Print the summary of a sweep that is saved at `out`."""
    if as_json:
        say(codec.as_json({**sweep_facts(sweep), "out": out}), out)
        return
    example = sweep["cell"].sel(k=sweep.suggested_k or sweep["k"].values[-1]).values[-1]
    model = f"{out.rstrip('/')}/{CELLS}/{example}"
    ending = f"Wrote {out}. fairaa transform takes any of its models, such as {model}."
    say("\n".join([*sweep_lines(sweep), "", ending]), out)


def sweep_facts(sweep: Sweep) -> dict[str, Any]:
    """Return a sweep's JSON summary: what all models share, and a record for each model."""
    varying = [name for name, variable in sweep.data_vars.items() if "k" in variable.dims]
    found = {**sweep.attrs, "elbow": sweep.elbow}
    found |= {"suggested_k": sweep.suggested_k, "reason": sweep.reason}
    found |= {
        str(name): each.values for name, each in sweep.variables.items() if name not in varying
    }
    found["elbow_k"] = [None if np.isnan(k) else int(k) for k in found["elbow_k"]]
    found.pop("archetype", None)
    found["conversion"] = next(iter(results_of(sweep).values())).provenance.conversion
    found["cells"] = [
        {name: model[name].values for name in ("k", sweep.strength, *varying)}
        for model in _models(sweep)
    ]
    return found


def sweep_lines(sweep: Sweep) -> list[str]:
    """Return a sweep's summary in words: its models, each attribute's audits, and the K to take."""
    attrs, models = sweep.attrs, _models(sweep)
    title = (
        f"{attrs['estimator']}: {sweep['cell'].size} models of {attrs['n_samples']:,} rows; "
        f"reads of X: {attrs['n_passes']}"
    )
    text = [title, "", *_table([_row(model, sweep.strength) for model in models]), ""]
    text += [*(line for each in _legend(sweep) for line in wrapped(each)), ""]
    if hiding := [_hiding_row(model, sweep.strength) for model in models if hides(model)]:
        text += [*wrapped(_HIDING), "", *_table(hiding), ""]
    for u in range(sweep.sizes.get("attribute", 0)):
        rows = [_audit_row(model.isel(attribute=u), sweep.strength) for model in models]
        text += [*wrapped(_audit_title(sweep.isel(attribute=u))), "", *_table(rows), ""]
    elbows = _elbows(sweep)
    return [*text, *elbows, *[""] * bool(elbows), *_suggestions(sweep)]


def _models(sweep: Sweep) -> list[xr.Dataset]:
    """Select each model of a sweep, with K varying fastest."""
    pairs = itertools.product(sweep[sweep.strength].values, sweep["k"].values)
    models = [sweep.sel({"k": k, sweep.strength: value}) for value, k in pairs]
    return [model.isel(archetype=slice(int(model["k"])), missing_dims="ignore") for model in models]


def _table(rows: list[dict[str, str]]) -> list[str]:
    """Lay out rows, whose keys are the headings, as lines with aligned columns."""
    return aligned([list(rows[0]), *(list(row.values()) for row in rows)])


def _place(model: xr.Dataset, strength: str) -> dict[str, str]:
    """Format the columns that say which model a row is about."""
    row = {strength: f"{model[strength].item():g}"} if "group_gap" in model else {}
    return row | {"K": str(model["k"].item())}


def _row(model: xr.Dataset, strength: str) -> dict[str, str]:
    """Format one model's figures, by the heading of their column."""
    row = _place(model, strength) | {"explained": f"{model['explained_variance_ratio'].item():.2%}"}
    if "held_out_error" in model:
        error, se = model["held_out_error"].item(), model["held_out_se"].item()
        row["held-out error"] = f"{error:.1%} ± {100 * se:.{1 + (se < 0.001)}f}"
    usage = model["smallest_usage"].item()
    row["least used"] = f"{usage:.{1 + (usage < 0.01)}%}"
    if "instability" in model:
        row["instability"] = f"{model['instability'].item():.2f}"
    if "p_value" in model:
        row["p-value"] = "-" if model["p_value"].isnull() else f"{model['p_value'].item():.2f}"
    if "group_gap" in model:
        row["gap"] = f"{model['group_gap'].item():.2g}"
    if "leak_expected" in model:
        row["expected"] = f"{model['leak_expected'].item():.3f}"
        row["counted"] = f"{model['leak_bound'].item():.3f}"
        row["mixtures"] = f"{model['n_cells'].item():,}"
    return row | {"converged": "yes" if model["converged"] else "no"}


def _hiding_row(model: xr.Dataset, strength: str) -> dict[str, str]:
    """Format what one model measured of its own leak, by the heading of the column."""
    explained, cost = model["explained_variance_ratio"].item(), model["hiding_cost"].item()
    row = _place(model, strength) | {"of": "-", "read back": "unchecked", "chance": "-"}
    if score := read_back_of(model):
        row["of"], row["chance"] = model["leak_of"].item(), f"{model['leak_chance'].item():.1%}"
        row["read back"] = f"{score.value:.1%} ({score.low:.1%} to {score.high:.1%})"
    return row | {
        "explained at equal means": f"{explained + cost:.2%}",
        "cost": f"{100 * cost:z.2f}",
    }


def _legend(sweep: Sweep) -> list[str]:
    """Explain the columns of the table of models, in a paragraph each."""
    text = []
    if "group_gap" not in sweep:
        text.append("No --sensitive was given, so these are plain models.")
    if hides(sweep):
        text.append(
            "At inf, explained and gap are of the final mixtures, which hide the attribute. The "
            "other columns, and the choice of K, are of equal mean mixtures, before it is hidden."
        )
    if "held_out_error" in sweep:
        text.append(
            "held-out error: on hidden values of rows left out of a refit, ± its standard error. "
            "Guessing each variable's mean gives 100%."
        )
    text.append("least used: the smallest archetype's share of the mixtures.")
    if "instability" in sweep:
        text.append(
            "instability: how far an archetype moves in refits on resampled rows, at most, where 1 "
            f"is the way to its nearest neighbour. Above {UNSTABLE} is unstable. It is measured on "
            f"the sample (--stability {sweep.attrs['n_resamples']})."
        )
    if "p_value" in sweep:
        text.append(
            "p-value: how often a structureless cloud fits K archetypes as well as the rows do; "
            "0.01 is the least. A small one shows corners, and not that K is right."
        )
        if sweep["clustered"].any():
            text[-1] += " These rows form clusters, so they are no cloud even without corners."
    if "group_gap" in sweep:
        blind = (
            " A blind model balances only its prediction of the attribute, so the gap need not "
            "vanish, even at inf."
        )
        text.append(
            "gap: the largest difference between an archetype's mean share in one group and in all "
            f"rows.{blind * sweep.attrs['blind']}"
        )
    if "leak_expected" in sweep:
        text.append(
            "expected: the best possible classifier's balanced accuracy on new rows. Quote this. "
            "counted: the same on the fitted rows. mixtures: how many distinct ones there are."
        )
        text += filter(None, [left_out_note(sweep)])
    return text


def _audit_title(one: xr.Dataset) -> str:
    """Introduce the table of audits of one attribute."""
    text = (
        f"Audit of {one['attribute'].item()!r}: held-out {one['measure'].item()} of two "
        f"classifiers on S. Chance is {_score(one['chance'])}; X gives "
        f"{_score(one['linear_score_X'])} and {_score(one['trees_score_X'])}."
    )
    caveat = " It uses the fitted rows, where a score below chance is usual and is no extra safety."
    return text + caveat * ("leak_expected" in one or hides(one))


def _audit_row(model: xr.Dataset, strength: str) -> dict[str, str]:
    """Format one model's audit of one attribute, by the heading of the column."""
    verdict = Verdict(model["verdict"].item())
    doubt = doubt_of(model) if verdict is Verdict.NO_LEAK else None
    scores = {kind: _score(model[f"{kind}_score"]) for kind in ("linear", "trees")}
    return _place(model, strength) | scores | {"verdict": doubt or verdict.words}


def _score(score: xr.DataArray) -> str:
    return "-" if np.isnan(score.item()) else f"{score.item():.2f}"


def _where(sweep: Sweep, value: float) -> str:
    """Name a strength as a phrase, unless it is the only one."""
    return f" at {sweep.strength} = {value:g}" * (sweep.sizes[sweep.strength] > 1)


def _elbows(sweep: Sweep) -> list[str]:
    """Say where the explained variance of each strength has its elbow."""
    if sweep.sizes["k"] < 3:
        return ["No elbow: finding one takes at least three values of K."]
    return [
        f"The explained variance{_where(sweep, value)} has no elbow in this range of K."
        if np.isnan(k)
        else f"The elbow{_where(sweep, value)} is at K = {k:.0f}."
        for value, k in zip(sweep[sweep.strength].values, sweep["elbow_k"].values, strict=True)
        if not suggest(sweep.sel({sweep.strength: value})).cloud
    ]


def _suggestions(sweep: Sweep) -> list[str]:
    """Give the suggested K of each strength, with its reason. One K needs saying only once."""
    text, values = [], sweep[sweep.strength].values
    for value in values if sweep.sizes["k"] > 1 else values[-1:]:
        one, where = sweep.sel({sweep.strength: value}), _where(sweep, value)
        k = one.suggested_k
        text.append(f"Suggested{where}: K = {k}" if k else f"No K is suggested{where}.")
        text += wrapped(one.reason, "  ")
    return text
