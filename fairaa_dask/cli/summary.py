"""What `fairaa fit` says about a model, in words or as JSON."""

import shlex
import sys
from dataclasses import asdict
from typing import Any

import click
import numpy as np

from fairaa_dask.cli.printing import say
from fairaa_dask.fit.result import FitResult
from fairaa_dask.io import records
from fairaa_dask.io.audits import Audit
from fairaa_dask.io.grid import CellLabels
from fairaa_dask.numerics.design import reciprocal
from fairaa_dask.numerics.landmarks import KernelSpace

_FEATURES_SHOWN = 3


def command() -> str:
    return shlex.join(["fairaa", *sys.argv[1:]])


def show(result: FitResult, out: str, *, as_json: bool) -> None:
    if as_json:
        say(records.as_json({**facts(result), "out": out}), out)
    else:
        say("\n".join([*lines(result), f"Wrote {out}."]), out)
    if (audit := result.audit) and audit.leak:
        # Not through `warnings`: a filter must neither hide this nor change the exit status.
        leak = f"The audit found a leak of {audit.worst.name!r}: {audit.verdict}."
        click.echo(f"Warning: {leak} {audit.advice}", err=True)


def facts(result: FitResult) -> dict[str, Any]:
    """Keyed by the estimator's attribute names, without the trailing underscore."""
    found = {"estimator": result.spec.estimator, "n_archetypes": len(result.archetypes)}
    found |= asdict(result.outcome) | {
        "n_features_in": result.archetypes.shape[1],
        "loss": result.loss,
    }
    found |= {"sensitive": [attribute.name for attribute in result.attributes]}
    if isinstance(result.model.space, KernelSpace):
        found["kernel_params"] = result.model.space.kernel.params
    found |= {
        "audit": result.audit and result.audit.to_json(),
        "conversion": result.provenance.conversion,
    }
    return found | {"feature_names_in": result.feature_names, "archetypes": result.archetypes}


def lines(result: FitResult) -> list[str]:
    outcome = result.outcome
    size = f"{outcome.n_samples:,} rows × {result.archetypes.shape[1]:,} features"
    text = [
        f"{result.spec.estimator}: {len(result.archetypes)} archetypes of {size}",
        _fairness(result),
        "",
    ]
    for k, extremes in enumerate(_extreme_features(result)):
        text.append(f"  archetype {k} ({result.usage[k]:.0%} of the mixtures): {extremes}")
    figures = {"explained variance": f"{outcome.explained_variance_ratio:.2%}"}
    if outcome.group_gap is not None:
        figures["group gap"] = f"{outcome.group_gap:.2g}"
    if isinstance(space := result.model.space, KernelSpace):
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
    return text + _audit(result.audit) if result.audit else text


def _audit(audit: Audit) -> list[str]:
    text = ["Audit, on the sample", *(f"  {x}" for each in audit.attributes for x in each.lines())]
    # After a leak, the advice comes last, in the warning.
    return [*text, *([f"  {audit.advice}"] if audit.advice and not audit.leak else []), ""]


def _fairness(result: FitResult) -> str:
    if not result.spec.fair:
        return "No --sensitive was given, so this is plain archetypal analysis: nothing is hidden."
    settings, names = (
        result.spec.params,
        " and ".join(repr(each.name) for each in result.attributes),
    )
    given = [
        f"{name} = {settings[name]:g}" for name in ("fairness", "lam") if settings[name] is not None
    ]
    strength = given[0] if given else "the constraint ZS = 0"
    return f"Hiding {'a prediction of ' * settings['blind']}{names}, with {strength}."


def _extreme_features(result: FitResult) -> list[str]:
    """For each archetype, the features in which it lies farthest from the mean."""
    assert result.training is not None
    columns, grid = result.training.prepared.columns, result.grid
    names = result.feature_names or (CellLabels(grid) if grid else None)
    scores = np.nan_to_num(
        (result.archetypes - columns.mean) * reciprocal(np.sqrt(columns.variance))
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
