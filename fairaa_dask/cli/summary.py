"""What `fairaa fit` says about a model, in words or as JSON."""

import shlex
import sys
from dataclasses import asdict
from typing import Any

import click
import numpy as np

from fairaa_dask.cli.printing import say
from fairaa_dask.estimators.base import Archetypes
from fairaa_dask.evaluation.auditor import Auditor
from fairaa_dask.io import records
from fairaa_dask.io.audits import Audit
from fairaa_dask.io.grid import CellLabels
from fairaa_dask.numerics.design import reciprocal
from fairaa_dask.numerics.landmarks import KernelSpace
from fairaa_dask.progress import Progress

_FEATURES_SHOWN = 3


def finish(model: Archetypes, *, audit: bool) -> None:
    """Add what a command stores with every model. None of it reads X."""
    model._note("command", command())
    if audit and model._fair:
        with Progress(bool(model.verbose)).read("judge", "auditing on the sample"):
            Auditor.from_training(model).audit(model, model.explained_variance_ratio_)


def command() -> str:
    return shlex.join(["fairaa", *sys.argv[1:]])


def show(model: Archetypes, out: str, *, as_json: bool) -> None:
    if as_json:
        say(records.as_json({**facts(model), "out": out}), out)
    else:
        say("\n".join([*lines(model), f"Wrote {out}."]), out)
    if (audit := model.audit_) and audit.leak:
        # Not through `warnings`: a filter must neither hide this nor change the exit status.
        leak = f"The audit found a leak of {audit.worst.name!r}: {audit.verdict}."
        click.echo(f"Warning: {leak} {audit.advice}", err=True)


def facts(model: Archetypes) -> dict[str, Any]:
    """Keyed by the estimator's attribute names, without the trailing underscore."""
    fitted = model._fitted
    found = {"estimator": type(model).__name__, "n_archetypes": len(fitted.archetypes)}
    found |= asdict(fitted.outcome) | {"n_features_in": model.n_features_in_, "loss": fitted.loss}
    found |= {"sensitive": [attribute.name for attribute in fitted.attributes]}
    if isinstance(fitted.model.space, KernelSpace):
        found["kernel_params"] = fitted.model.space.kernel.params
    found |= {"audit": fitted.notes.get("audit"), "conversion": fitted.notes.get("conversion")}
    return found | {"feature_names_in": fitted.feature_names, "archetypes": fitted.archetypes}


def lines(model: Archetypes) -> list[str]:
    fitted, outcome = model._fitted, model._fitted.outcome
    size = f"{outcome.n_samples:,} rows × {model.n_features_in_:,} features"
    text = [
        f"{type(model).__name__}: {len(fitted.archetypes)} archetypes of {size}",
        _fairness(model),
        "",
    ]
    for k, extremes in enumerate(_extreme_features(model)):
        text.append(f"  archetype {k} ({fitted.usage[k]:.0%} of the mixtures): {extremes}")
    figures = {"explained variance": f"{outcome.explained_variance_ratio:.2%}"}
    if outcome.group_gap is not None:
        figures["group gap"] = f"{outcome.group_gap:.2g}"
    if isinstance(space := fitted.model.space, KernelSpace):
        params = "".join(f", {name} = {value:.4g}" for name, value in space.kernel.params.items())
        figures["kernel"] = f"{space.kernel.function}{params}"
        figures["landmarks"] = (
            f"{len(space.centre):,}, which capture {outcome.captured_variance:.1%}"
        )
    if outcome.n_dropped or outcome.n_filled:
        figures["missing values"] = (
            f"{outcome.n_dropped:,} rows dropped, {outcome.n_filled:,} values filled"
        )
    figures["reads of X"] = f"{outcome.n_passes}, and one to write S"
    figures["converged"] = (
        f"{'yes' if outcome.converged else 'no'}, after {outcome.n_iter} iterations"
    )
    text += ["", *(f"  {name:<20}{value}" for name, value in figures.items()), ""]
    return text + _audit(model.audit_) if model.audit_ else text


def _audit(audit: Audit) -> list[str]:
    text = ["Audit, on the sample", *(f"  {x}" for each in audit.attributes for x in each.lines())]
    # After a leak, the advice comes last, in the warning.
    return [*text, *([f"  {audit.advice}"] if audit.advice and not audit.leak else []), ""]


def _fairness(model: Archetypes) -> str:
    if not model._fair:
        return "No --sensitive was given, so this is plain archetypal analysis: nothing is hidden."
    settings, names = (
        model._settings,
        " and ".join(repr(each.name) for each in model._fitted.attributes),
    )
    given = [
        f"{name} = {settings[name]:g}" for name in ("fairness", "lam") if settings[name] is not None
    ]
    strength = given[0] if given else "the constraint ZS = 0"
    return f"Hiding {'a prediction of ' * settings['blind']}{names}, with {strength}."


def _extreme_features(model: Archetypes) -> list[str]:
    """For each archetype, the features in which it lies farthest from the mean."""
    assert model._training is not None
    columns, grid = model._training.prepared.columns, model._fitted.grid
    names = model._fitted.feature_names or (CellLabels(grid) if grid else None)
    scores = np.nan_to_num(
        (model._fitted.archetypes - columns.mean) * reciprocal(np.sqrt(columns.variance))
    )
    return [
        ", ".join(
            f"{_printable(names[j]) if names else f'feature {j}'} {row[j]:+.1f} sd"
            for j in np.argsort(-np.abs(row), kind="stable")[:_FEATURES_SHOWN]
        )
        for row in scores
    ]


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)
