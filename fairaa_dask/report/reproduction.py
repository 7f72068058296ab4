"""The report says how to make a result again: by its command line, or else by a Python call."""

import ast
import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import xarray as xr

from fairaa_dask.errors import option
from fairaa_dask.estimators import models
from fairaa_dask.evaluation.ruling import audited_other_rows
from fairaa_dask.evaluation.table import STRENGTHS
from fairaa_dask.fit.result import FitResult
from fairaa_dask.numerics.kernels import CALLABLE
from fairaa_dask.plot.diagnostics import strength_of

_VARIABLES = {
    "z": "the attributes",
    "audited": "the attributes that were audited",
    "X_audited": "the rows that were audited",
    "outcome": "their outcome",
    "sample_weight": "the rows' weights",
    "feature_weights": "the features' weights",
    "init": "the starting archetypes",
    "kernel": "the kernel function",
}
"""What a result does not hold, or is too long to show, by the name that the code gives it."""


@dataclass(frozen=True)
class Reproduction:
    """A reproduction is the command or the Python code that makes a result again."""

    text: str
    is_command: bool
    weights_unknown: bool = False
    """Whether the result is too old to say if its fit had weights."""
    needed: tuple[str, ...] = ()
    """The options that a command needs to give the same result, whether or not it has them."""

    @property
    def variables(self) -> dict[str, str]:
        """What the user must supply beside X, by its name in the code."""
        used = {node.id for node in ast.walk(ast.parse(self.text)) if isinstance(node, ast.Name)}
        return {name: meaning for name, meaning in _VARIABLES.items() if name in used}


def of_model(result: FitResult) -> Reproduction:
    """Say how to repeat a fit, and its audit if it has one."""
    if command := result.invocation.command:
        return _of_command(command, result)
    name, data = result.spec.estimator, _data_arguments(result)
    lines = [f"model = {_call(name, **_settings(result))}", _call("model.fit", "X", **data)]
    if (audit := result.audit) and not audit.command:
        name += ", audit"
        own = {k: v for k, v in data.items() if k in ("sensitive_features", "sample_weight")}
        other_rows = audited_other_rows(result)
        if other_rows or [x.name for x in audit.attributes] != [x.name for x in result.attributes]:
            own["sensitive_features"] = "audited"
        if audit.outcome:
            own["outcome"] = "outcome"
            chosen = {"top": audit.outcome.top, "positive": audit.outcome.positive}
            own |= {name: repr(value) for name, value in chosen.items() if value is not None}
        if audit.seed != result.outcome.seed:
            own["random_state"] = str(audit.seed)
        lines.append(_call("audit", "model", "X_audited" if other_rows else "X", **own))
    text = "\n".join([f"from fairaa_dask import {name}", "", *lines])
    return Reproduction(text, False, result.provenance.weights_given is None)


def of_sweep(sweep: xr.Dataset, result: FitResult) -> Reproduction:
    """Say how to repeat a sweep. `result` is that of any one of its models."""
    if command := sweep.attrs.get("command"):
        return _of_command(command, result)
    arguments = _data_arguments(result)
    if result.attributes:
        strength = strength_of(sweep)
        arguments[strength] = _literal(sweep[strength].values)
        arguments |= {} if result.audit else {"audit": "False"}
    arguments["stability"] = str(sweep.attrs["n_resamples"])
    arguments |= _settings(result, without=("n_archetypes", *STRENGTHS))
    call = _call("sweep", "X", _literal(sweep["k"].values), **arguments)
    text = f"from fairaa_dask import sweep\n\nresult = {call}"
    return Reproduction(text, False, result.provenance.weights_given is None)


def _of_command(command: str, result: FitResult) -> Reproduction:
    """A command needs the seed that it drew, and any setting whose default has changed since."""
    needed = [option("random_state", result.outcome.seed)]
    if result.spec.mixer.asks_for_means:
        needed.append(option("equalize", "means"))
    return Reproduction(command, True, needed=tuple(needed))


def _call(function: str, *positional: str, **named: str) -> str:
    return f"{function}({', '.join([*positional, *(f'{k}={v}' for k, v in named.items())])})"


def _settings(result: FitResult, without: tuple[str, ...] = ()) -> dict[str, str]:
    """Return as Python source the parameters that are not at their defaults."""
    found, signature = {}, inspect.signature(getattr(models, result.spec.estimator))
    for name, parameter in signature.parameters.items():
        if name in without or name not in result.spec.params:
            continue
        value = result.spec.given[name]
        is_array = name == "init" and not isinstance(value, str)
        if is_array or (name == "kernel" and value == CALLABLE):
            found[name] = name
        elif name in ("n_archetypes", "kernel") or _literal(value) != _literal(parameter.default):
            found[name] = _literal(value)
    return found


def _data_arguments(result: FitResult) -> dict[str, str]:
    """Return as Python source what `fit` was given beside X."""
    source, found = result.provenance, {}
    if result.attributes:
        found["sensitive_features"] = repr(list(source.sensitive)) if source.sensitive else "z"
    if result.grid:
        found["sample_dims"] = repr(list(result.grid.sample_dims))
    for kind, given in (source.weights_given or {"sample_weight": source.weights or False}).items():
        if given:
            found[kind] = repr(given) if isinstance(given, str) else kind
    return found


def _literal(value: Any) -> str:
    """Write a setting as Python source that needs no import."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, float) and math.isinf(value):
        return 'float("inf")'
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{_literal(k)}: {_literal(v)}' for k, v in value.items())}}}"
    return repr(value)
