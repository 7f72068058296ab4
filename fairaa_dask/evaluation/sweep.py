"""`sweep` fits a model for each K and strength from shared reads of X, and tabulates them."""

import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from operator import attrgetter
from typing import Any

import numpy as np
import xarray as xr

from fairaa_dask.errors import InputError
from fairaa_dask.estimators.base import Archetypes, set_result, spec_of
from fairaa_dask.estimators.models import estimator_class
from fairaa_dask.evaluation.auditor import Auditor
from fairaa_dask.evaluation.choosing import (
    elbow,
    explained_before_hiding,
    instability,
    movement,
    usage_before_hiding,
)
from fairaa_dask.evaluation.held_out import HiddenEntries
from fairaa_dask.evaluation.significance import (
    centres_groups,
    is_clustered,
    obstacle_to_test,
    tested,
)
from fairaa_dask.evaluation.suggestion import SWEEP_RESAMPLES, suggest
from fairaa_dask.evaluation.table import MEANINGS, Sweep, cell_name, stated_strengths, sweep_of
from fairaa_dask.fit import fit_together
from fairaa_dask.fit.checkpoint_format import resumed
from fairaa_dask.fit.result import FitResult, Invocation
from fairaa_dask.inputs.adapters import training_data
from fairaa_dask.inputs.data import Data
from fairaa_dask.progress import Progress
from fairaa_dask.records.audit import AttributeAudit
from fairaa_dask.records.hiding import Hiding
from fairaa_dask.records.significance import Significance

_OUTCOMES = ("explained_variance_ratio", "rss", "objective", "converged", "n_iter", "n_passes")
_OF_LEAK = {"leak_expected": "expected", "leak_bound": "bound", "n_cells": "n_cells"}
_OF_S = {
    "linear_score": "on_S.linear.value",
    "linear_score_low": "on_S.linear.low",
    "linear_score_high": "on_S.linear.high",
    "trees_score": "on_S.trees.value",
    "trees_score_low": "on_S.trees.low",
    "trees_score_high": "on_S.trees.high",
    "mmd": "mmd",
    "logistic_accuracy": "logistic_accuracy",
}
_OF_X = {
    "chance": "chance",
    "linear_score_X": "on_X.linear.value",
    "trees_score_X": "on_X.trees.value",
}


MAX_MODELS = 256
"""A larger grid is refused as a likely slip, since all its models are fitted together."""

MAX_RESAMPLES = 1_000
"""More refits for each model are refused as a likely slip."""

_MOST_TESTED = 20
"""A larger K is not compared with clouds, which would take far longer than its fit."""


def sweep(
    X: Any,
    k: int | Iterable[int] = range(2, 11),
    *,
    sensitive_features: Any = None,
    sample_weight: Any = None,
    sample_dims: Any = None,
    feature_weights: Any = None,
    fairness: float | Iterable[float] | None = None,
    lam: float | Iterable[float] | None = None,
    max_leak: float | Iterable[float] | None = None,
    audit: bool = True,
    stability: int = 3,
    significance: bool = True,
    **params: Any,
) -> Sweep:
    """Fit a model for each K and each strength, and suggest a K. The models share each read of X.

    Parameters
    ----------
    X, sensitive_features, sample_weight, sample_dims, feature_weights
        As for `fit`. Without an attribute the models are plain.
    k : int or sequence of int
        The numbers of archetypes.
    fairness, lam : float or sequence of float
        The strengths, stated one way or the other: 0 is plain, and `inf`, the default, is the
        constraint ZS = 0. K is chosen there, and each such model then hides the attribute as
        `equalize` says, with no further read.
    max_leak : float or sequence of float
        In place of those, the budgets for what any classifier may learn of the attribute from S.
    audit : bool
        Audit every model on the sample, if there is an attribute.
    stability : int
        How many times each model is refitted on resampled rows of the sample. 0 skips it.
    significance : bool
        Test at each K from 2 to 20 whether the rows have corners, as `significance` does. If they
        cannot be told from a structureless cloud, no K is suggested.
    **params
        Any other parameter of the estimators, such as `equalize`, `blind`, `kernel`,
        `random_state` or `checkpoint`.

    Returns
    -------
    Sweep
        An `xarray.Dataset` of each model's figures, which also has `suggested_k`, `reason`,
        `elbow`, `model` and `save`.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask import sweep
    >>> X = np.random.default_rng(0).dirichlet([0.3] * 3, 200)
    >>> result = sweep(X, k=range(1, 5), stability=0, random_state=0)
    >>> result.suggested_k
    3
    """
    fair, kernel = sensitive_features is not None, params.get("kernel") is not None
    kind = estimator_class(fair=fair, kernel=kernel)
    strengths = stated_strengths(fairness, lam, max_leak)
    if not fair and (strengths or params.pop("blind", False)):
        raise InputError(
            "`max_leak`, `fairness`, `lam` and `blind` need an attribute in `sensitive_features`."
        )
    if not kernel:
        params.pop("kernel", None)
    if "n_archetypes" in params:
        raise InputError("A sweep takes the numbers of archetypes as k, as in k=range(2, 11).")
    if unknown := sorted(set(params) - set(kind().get_params())):
        raise InputError(f"Neither sweep nor {kind.__name__} has a parameter {unknown[0]!r}.")
    check_resamples(stability)
    grid = plan(lambda **own: kind(**params, **own), k, strengths, fair=fair)
    [spec], layout = resumed([spec_of(grid.models[0])]), (sample_dims, feature_weights)
    data = training_data(X, sensitive_features, sample_weight, *layout, spec.input)
    with swept(grid, data, audit=audit, stability=stability, significance=significance) as result:
        return result


@dataclass(frozen=True, eq=False)
class SweepGrid:
    """The grid holds one estimator for each K and strength."""

    ks: tuple[int, ...]
    strength: str
    values: tuple[float, ...]
    models: Sequence[Archetypes]
    """The strength varies fastest."""

    @property
    def names(self) -> list[str]:
        return [cell_name(k, self.strength, value) for k in self.ks for value in self.values]

    def variable(self, cells: Sequence[Any], *dims: str, dtype: Any = None) -> xr.Variable:
        """Arrange one entry for each model as a variable of dimensions (k, strength, *dims)."""
        values = np.array(cells, dtype)
        shape = (len(self.ks), len(self.values), *values.shape[1:])
        return xr.Variable(("k", self.strength, *dims), values.reshape(shape))


def plan(
    build: Callable[..., Archetypes], k: Any, strengths: Mapping[str, Any], *, fair: bool
) -> SweepGrid:
    """Return the unfitted models in ascending order. `build` makes one from K and a strength."""
    if len(strengths) > 1:
        raise InputError(f"{' and '.join(strengths)} each state the strength; set only one.")
    strength, given = next(iter(strengths.items()), ("fairness", None))
    ks = _listed("k", k)
    values = _listed(strength, given) if given is not None else [np.inf if fair else 0.0]
    _check_size(len(ks) * len(values))
    models = [
        build(n_archetypes=K, **({strength: value} if fair else {})) for K in ks for value in values
    ]
    for model in models:
        spec_of(model)
    return SweepGrid(tuple(map(int, ks)), strength, tuple(map(float, values)), models)


def check_resamples(stability: Any) -> None:
    """Raise unless `stability` is a whole number of refits within the limit."""
    whole = isinstance(stability, numbers.Integral) and not isinstance(stability, bool)
    if not whole or not 0 <= stability <= MAX_RESAMPLES:
        raise InputError(
            f"`stability` is a number of refits, from 0 to {MAX_RESAMPLES:,}, not {stability!r}."
        )


def contents_of(audit: bool, stability: int, significance: bool) -> dict[str, Any]:
    """Return the options by which a command that is run again knows the store that it wrote."""
    skipped = {} if significance else {"significance": False}
    return {"audit": audit, "stability": stability, **skipped}


@contextmanager
def swept(
    grid: SweepGrid,
    data: Data,
    *,
    audit: bool,
    stability: int,
    significance: bool = True,
    command: str | None = None,
) -> Iterator[Sweep]:
    """Fit and judge the models. As with `fit_together`, save the result inside the block."""
    contents = contents_of(audit, stability, significance) if command else None
    specs, invocation = list(map(spec_of, grid.models)), Invocation(command, contents=contents)
    with fit_together(specs, data, invocation=invocation, from_sample=True) as results:
        if audit and data.attributes:
            auditor = Auditor.from_training(results[0])
            results = [auditor.audited(each) for each in _each(results, "auditing the models")]
        if significance:
            results = list(_with_tests(results))
        movements = []
        if stability:
            cells = _each(results, "refitting on resampled rows")
            movements = [movement(each, stability) for each in cells]
        attrs = {
            "estimator": specs[0].estimator,
            "n_samples": results[0].outcome.n_samples,
            "n_passes": max(each.outcome.n_passes for each in results),
            "n_resamples": int(stability),
            "blind": specs[0].core.blind,
            "seed": results[0].outcome.seed,
            **({"command": command} if command else {}),
        }
        for model, result in zip(grid.models, results, strict=True):
            set_result(model, result)
        models = dict(zip(grid.names, grid.models, strict=True))
        yield sweep_of(_figures(grid, results, movements, attrs), models)


def _with_tests(results: Sequence[FitResult]) -> Iterator[FitResult]:
    """Test each model's rows for corners. Models that differ only in strength share a test."""
    shared: dict[tuple[int, bool], Significance | None] = {}
    for result in _each(results, "comparing with clouds"):
        if (key := (len(result.archetypes), centres_groups(result))) not in shared:
            testable = key[0] <= _MOST_TESTED and not obstacle_to_test(result.spec)
            shared[key] = tested(result, SWEEP_RESAMPLES) if testable else None
        yield replace(result, significance=shared[key])


def _figures(
    grid: SweepGrid,
    results: Sequence[FitResult],
    movements: Sequence[np.ndarray],
    attrs: Mapping[str, Any],
) -> xr.Dataset:
    """Gather the models' outcomes, held-out errors, audits and movements as a sweep's variables."""
    outcomes = [result.outcome for result in results]
    names = _OUTCOMES + ("group_gap",) * (outcomes[0].group_gap is not None)
    table = xr.Dataset(
        {name: grid.variable([getattr(each, name) for each in outcomes]) for name in names},
        {"k": list(grid.ks), grid.strength: list(grid.values)},
        attrs,
    )
    table["smallest_usage"] = grid.variable([usage_before_hiding(each).min() for each in results])
    table.update(_held_out_variables(grid, results))
    if leaks := [result.leak for result in results if result.leak]:
        table.update(
            {name: grid.variable(list(map(attrgetter(x), leaks))) for name, x in _OF_LEAK.items()}
        )
        table["leak_left_out"] = grid.variable([x.names_left_out for x in leaks], dtype=object)
    table.update(_hiding_variables(grid, [result.hiding for result in results]))
    if any(tests := [each.significance for each in results]):
        table["p_value"] = grid.variable([each and each.p_value for each in tests], dtype=float)
        at_largest_k = results[-len(grid.values) :]
        table["clustered"] = grid.strength, list(map(is_clustered, at_largest_k))
    if audits := [result.audit.attributes for result in results if result.audit]:
        table.update(_audit_variables(grid, audits))
    if movements:
        padded = [np.append(each, [np.nan] * (max(grid.ks) - len(each))) for each in movements]
        table["movement"] = grid.variable(padded, "archetype")
        table["instability"] = grid.variable(list(map(instability, results, movements)))
        table["archetype"] = np.arange(max(grid.ks))
    curves = (table.isel({grid.strength: i}) for i in range(len(grid.values)))
    elbows = [
        None if suggest(x).cloud else elbow(grid.ks, explained_before_hiding(x).values)
        for x in curves
    ]
    table["elbow_k"] = grid.strength, np.array(elbows, float)
    table["cell"] = grid.variable(grid.names, dtype=object)
    for name, variable in table.variables.items():
        variable.attrs["long_name"] = MEANINGS[str(name)]
    return table


def _hiding_variables(grid: SweepGrid, hidings: Sequence[Hiding | None]) -> dict[str, xr.Variable]:
    """Tabulate what the models that hide the attribute measured, with NaN for the others."""
    if not any(hidings):
        return {}
    worst = [each.worst if each else None for each in hidings]
    figures = {
        "hiding_cost": [each.cost if each else None for each in hidings],
        "leak": [x.excess if x else None for x in worst],
        "leak_low": [x.score.low - x.chance if x else None for x in worst],
        "leak_high": [x.score.high - x.chance if x else None for x in worst],
        "leak_chance": [x.chance if x else None for x in worst],
    }
    variables = {name: grid.variable(each, dtype=float) for name, each in figures.items()}
    return variables | {
        "leak_of": grid.variable([x.name if x else "" for x in worst], dtype=object)
    }


def _held_out_variables(grid: SweepGrid, results: Sequence[FitResult]) -> dict[str, xr.Variable]:
    """Measure every model's held-out error on the same hidden values, if any can be hidden."""
    if (hidden := HiddenEntries.of(results[0], max(grid.ks))) is None:
        return {}
    errors = [hidden.errors(each) for each in _each(results, "predicting hidden values")]
    shares, standard_errors = np.transpose([hidden.share(each) for each in errors])
    by_cell = grid.variable(errors, "row").values
    lowest = by_cell[grid.variable(shares).values.argmin(axis=0), range(len(grid.values))]
    paired = [hidden.share(each)[1] for each in np.concatenate(by_cell - lowest)]
    return {
        "held_out_error": grid.variable(shares),
        "held_out_se": grid.variable(standard_errors),
        "held_out_paired_se": grid.variable(paired),
    }


def _audit_variables(grid: SweepGrid, audits: list[tuple[AttributeAudit, ...]]) -> dict[str, Any]:
    """Turn each model's audits into variables over the dimension `attribute`."""

    def by_cell(get: Callable[[AttributeAudit], Any], dtype: Any) -> xr.Variable:
        return grid.variable([list(map(get, cell)) for cell in audits], "attribute", dtype=dtype)

    def once(get: Callable[[AttributeAudit], Any], dtype: Any) -> xr.Variable:
        return xr.Variable("attribute", np.array(list(map(get, audits[0])), dtype))

    def score(path: str) -> Callable[[AttributeAudit], Any]:
        return lambda each: attrgetter(path)(each) if each.on_S else None

    return {
        "attribute": once(attrgetter("name"), object),
        "verdict": by_cell(attrgetter("verdict.value"), object),
        **{name: by_cell(score(path), float) for name, path in _OF_S.items()},
        **{name: once(score(path), float) for name, path in _OF_X.items()},
        "measure": once(attrgetter("measure"), object),
    }


def _listed(name: str, given: Any) -> list[Any]:
    """Return a number, or an iterable of numbers, as a sorted list without repeats."""
    many = isinstance(given, Iterable) and not isinstance(given, str)
    many = many and getattr(given, "ndim", 1) > 0
    values = list(islice(given, MAX_MODELS + 1)) if many else [given]
    _check_size(len(values))
    values = [value.item() if getattr(value, "ndim", 1) == 0 else value for value in values]
    if not values or not all(isinstance(value, numbers.Real) for value in values):
        raise InputError(f"{name} must be a number, or a sequence of at least one, not {given!r}.")
    return sorted(set(values))


def _check_size(count: int) -> None:
    if count > MAX_MODELS:
        raise InputError(f"The sweep has more than {MAX_MODELS} models, which is the limit.")


def _each(results: Sequence[FitResult], title: str) -> Iterator[FitResult]:
    """Yield the results in turn, with a progress bar."""
    with Progress(results[0].reading.verbose).read("judge", title) as advance:
        for done, result in enumerate(results, 1):
            yield result
            advance(done / len(results))
