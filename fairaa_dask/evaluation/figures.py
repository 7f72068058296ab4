"""From a grid of fitted models to the variables of a sweep."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
import xarray as xr

from fairaa_dask.estimators.base import Archetypes
from fairaa_dask.evaluation.elbow import elbow
from fairaa_dask.fit.result import FitResult
from fairaa_dask.io.audits import AttributeAudit
from fairaa_dask.io.sweeps import MEANINGS, cell_name

_OUTCOMES = ("explained_variance_ratio", "rss", "objective", "converged", "n_iter", "n_passes")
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


@dataclass(frozen=True, eq=False)
class Grid:
    """One estimator for each K and strength."""

    ks: tuple[int, ...]
    strength: str
    values: tuple[float, ...]
    models: Sequence[Archetypes]
    """The strength varies fastest."""

    @property
    def names(self) -> list[str]:
        return [cell_name(k, self.strength, value) for k in self.ks for value in self.values]

    def variable(self, cells: Sequence[Any], *dims: str, dtype: Any = None) -> xr.Variable:
        """From one entry for each model."""
        values = np.array(cells, dtype)
        shape = (len(self.ks), len(self.values), *values.shape[1:])
        return xr.Variable(("k", self.strength, *dims), values.reshape(shape))


def figures(
    grid: Grid,
    results: Sequence[FitResult],
    movements: Sequence[np.ndarray],
    attrs: Mapping[str, Any],
) -> xr.Dataset:
    outcomes = [result.outcome for result in results]
    names = _OUTCOMES + ("group_gap",) * (outcomes[0].group_gap is not None)
    table = xr.Dataset(
        {name: grid.variable([getattr(each, name) for each in outcomes]) for name in names},
        {"k": list(grid.ks), grid.strength: list(grid.values)},
        attrs,
    )
    curves = table["explained_variance_ratio"].values.T
    table["elbow_k"] = grid.strength, [float(elbow(grid.ks, each) or np.nan) for each in curves]
    if audits := [result.audit.attributes for result in results if result.audit]:
        table.update(_audit_variables(grid, audits))
    if movements:
        padded = [np.append(each, [np.nan] * (max(grid.ks) - len(each))) for each in movements]
        table["movement"] = grid.variable(padded, "archetype")
        table["archetype"] = np.arange(max(grid.ks))
    table["cell"] = grid.variable(grid.names, dtype=object)
    for name, variable in table.variables.items():
        variable.attrs["long_name"] = MEANINGS[str(name)]
    return table


def _audit_variables(grid: Grid, audits: list[tuple[AttributeAudit, ...]]) -> dict[str, Any]:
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
