"""A sweep's result is an xarray Dataset of figures, with a model for each K and strength.

It has this layout in memory and in its store, so these names are the stored format:

    dimensions   k; one of `STRENGTHS`; attribute (if audited); archetype (if refitted)
    root         the variables of `MEANINGS`
    cells/NAME   each model, as a result store that holds no S
"""

import numbers
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr
import zarr

from fairaa_dask.errors import InputError, StoreError
from fairaa_dask.estimators.base import Archetypes, result_of, set_result
from fairaa_dask.estimators.models import estimator_for
from fairaa_dask.evaluation.choosing import hides
from fairaa_dask.evaluation.suggestion import Suggestion, suggest
from fairaa_dask.fit.result import FitResult
from fairaa_dask.fit.saving import read_result, write_result
from fairaa_dask.notebooks import html_of
from fairaa_dask.records.audit import INCONCLUSIVE, UNCHECKED, Score, lies_below
from fairaa_dask.records.rows import NoRows
from fairaa_dask.storage.codec import Record, read_record, write_record
from fairaa_dask.storage.format import (
    ARRAY_ID,
    CELLS,
    RESULT,
    SWEEP,
    Variable,
    create_subgroup,
    marks,
    open_complete,
    reading,
    seal,
)
from fairaa_dask.storage.locations import Location, resolve
from fairaa_dask.storage.migrations import lift_sweep
from fairaa_dask.storage.publishing import publishing

STRENGTHS = ("fairness", "lam", "max_leak")
"""A sweep has one of these as its second dimension. A plain sweep has fairness = [0]."""

MEANINGS = {
    "k": "number of archetypes",
    "fairness": "strength: 0 is plain, and inf is the constraint ZS = 0, followed by equalize",
    "lam": "strength, as the paper's lambda",
    "max_leak": "strength, as what any classifier may gain over a balanced accuracy of 0.5",
    "attribute": "sensitive attribute",
    "archetype": "archetype",
    # (k, strength)
    "cell": "name of the model's group under cells/",
    "explained_variance_ratio": "explained variance of the final mixtures, 1 - RSS/TSS",
    "rss": "residual sum of squares",
    "objective": "RSS plus the penalty",
    "group_gap": "largest difference between a group's mean of S and the overall mean",
    "converged": "whether the fit converged",
    "n_iter": "iterations over all rows",
    "n_passes": "reads of X until this model was done",
    "leak_expected": "expected balanced accuracy of the best classifier on S, for new rows",
    "leak_bound": "balanced accuracy of the best classifier on S, counted on the fitted rows",
    "leak_left_out": "groups with too few rows for these two figures to cover them",
    "leak": "balanced accuracy, less chance, with which the final mixtures of held-out rows give "
    "the worst attribute; NaN if the model does not hide it, or is unchecked",
    "leak_low": "lower end of its 95% interval",
    "leak_high": "upper end of its 95% interval",
    "leak_chance": "that chance",
    "leak_of": "that attribute, or the attributes' crossing",
    "hiding_cost": "explained variance at ZS = 0 less that of the final mixtures, measured on the "
    "sample; NaN if the model does not hide the attribute",
    "n_cells": "number of mixtures that S takes",
    "held_out_error": "squared error on hidden values of held-out rows of the sample, as a share "
    "of their variance, before any hiding",
    "held_out_se": "standard error of the held-out error",
    "held_out_paired_se": "standard error of its difference from the lowest at this strength",
    "p_value": "chance that a structureless cloud fits this many archetypes as well as the rows "
    "do; NaN if it was not tested",
    "smallest_usage": "the least used archetype's share of the mixtures, before any hiding",
    "instability": "largest movement of an archetype under resampling, as a share of its distance "
    "from the nearest other",
    # (strength)
    "clustered": "whether the rows lie much nearer to their neighbours than a cloud's rows do",
    "elbow_k": "k at the elbow of the error before any hiding, or NaN if none or a cloud",
    # (k, strength, archetype)
    "movement": "mean movement of each archetype under resampling, measured on the sample, "
    "in units of the rows' RMS distance from their mean",
    # (k, strength, attribute)
    "verdict": "the audit's verdict",
    "linear_score": "held-out score of the linear classifier on S",
    "linear_score_low": "lower end of its 95% interval",
    "linear_score_high": "upper end of its 95% interval",
    "trees_score": "held-out score of the tree classifier on S",
    "trees_score_low": "lower end of its 95% interval",
    "trees_score_high": "upper end of its 95% interval",
    "mmd": "squared MMD between the groups' rows of S",
    "logistic_accuracy": "accuracy of logistic regression on S",
    # (attribute)
    "measure": "what the classifiers' scores are",
    "chance": "score of a classifier that guesses",
    "linear_score_X": "held-out score of the linear classifier on X",
    "trees_score_X": "held-out score of the tree classifier on X",
}


_MODELS, _LAYOUT = "fairaa_models", "fairaa_layout"
"""Keys in `encoding`, which xarray hands on to selections and never writes."""

_SWEEP_ID = "sweep_id"


class Sweep(xr.Dataset):
    """The result of `sweep`: an `xarray.Dataset` over `k` and the strength, with its models.

    Get one from `sweep` or `load`. Each variable's `long_name` says what it is. The attributes
    and methods below also work on what `sel` and `isel` return.

    Attributes
    ----------
    strength : {"fairness", "lam", "max_leak"}
        The name of the second dimension.
    suggested_k : int or None
        The suggested K at the largest value of that dimension.
    reason : str
        Why that K is suggested, or why none is.
    elbow : int or None
        The K at the elbow of the explained variance before any hiding, at the same value. Its last
        archetype gained at least three times as much as any later one.

    Notes
    -----
    Each model has `explained_variance_ratio`, `rss`, `objective`, `group_gap`, `converged`,
    `n_iter`, `n_passes`, `held_out_error` with `held_out_se` and `held_out_paired_se`,
    `smallest_usage`, `instability`, `movement` and `p_value`. Each strength has `elbow_k`.

    A model that hides the attribute has `leak` and `hiding_cost`, and one with `max_leak` has
    `leak_expected`, `leak_bound` and `n_cells`. An audit adds `verdict`, `mmd`,
    `logistic_accuracy`, and `linear_score` and `trees_score`, each with `_low` and `_high`. Compare
    those with `chance`, `linear_score_X` and `trees_score_X`, whose unit is `measure`.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask import sweep
    >>> X = np.random.default_rng(0).dirichlet([0.3] * 3, 200)
    >>> result = sweep(X, k=[2, 3], stability=0, random_state=0)
    >>> result["explained_variance_ratio"].dims
    ('k', 'fairness')
    """

    __slots__ = ()

    @property
    def strength(self) -> str:
        """The name of the second dimension: "fairness", "lam" or "max_leak"."""
        return next((name for name in STRENGTHS if name in self.coords), STRENGTHS[0])

    @property
    def suggested_k(self) -> int | None:
        """The suggested K at the largest value of `strength`, or None if the figures favour none.

        It is the smallest K on which no larger one clearly improves the held-out error, among those
        whose archetypes are all stable and in use. Rows that cannot be told from a structureless
        cloud get none. Select a strength to get its own suggestion.
        """
        return self._suggestion().k

    @property
    def reason(self) -> str:
        """Why `suggested_k` is what it is, in one or two plain sentences."""
        return self._suggestion().reason

    def _suggestion(self) -> Suggestion:
        figures = with_both_dimensions(self)
        return suggest(figures.isel({self.strength: figures[self.strength].values.argmax()}))

    @property
    def elbow(self) -> int | None:
        """The K at the elbow at the largest value of `strength`, or None if there is no elbow.

        `elbow_k` has it for every strength.
        """
        found = self["elbow_k"].values.ravel()[self[self.strength].values.argmax()]
        return None if np.isnan(found) else int(found)

    def model(
        self,
        k: int | None = None,
        fairness: float | None = None,
        *,
        lam: float | None = None,
        max_leak: float | None = None,
    ) -> Archetypes:
        """Return one of the fitted models. Leave out a coordinate that has only one value.

        A sweep's store holds no S, so after `load` use the model's `transform` in place of its
        `coefficients_`.

        Parameters
        ----------
        k : int, optional
            The number of archetypes.
        fairness : float, optional
            The strength, whichever way the sweep states it.
        lam, max_leak : float, optional
            Another name for the strength, in a sweep over that parameter.

        Returns
        -------
        AA, FairAA, KernelAA or FairKernelAA

        Examples
        --------
        >>> import numpy as np
        >>> from fairaa_dask import sweep
        >>> X = np.random.default_rng(0).dirichlet([0.3] * 3, 200)
        >>> sweep(X, k=[2, 3], stability=0, random_state=0).model(2).archetypes_.shape
        (2, 3)
        """
        given = stated_strengths(fairness, lam, max_leak)
        if len(given) > 1 or set(given) - {"fairness", self.strength}:
            raise InputError(f"This sweep is over {self.strength}; give one strength, as that.")
        cells = with_both_dimensions(self)["cell"]
        strength = next(iter(given.values()), None)
        at = {
            "k": _position(cells["k"], k),
            self.strength: _position(cells[self.strength], strength),
        }
        model: Archetypes = self.encoding[_MODELS][cells.isel(at).item()]
        return model

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Write the figures and every model, but no S, to a Zarr store. X is not read.

        `load` opens it as a sweep, and `xarray.open_zarr` as its figures.

        Parameters
        ----------
        path : str or path-like
            The folder or URL of the store.
        overwrite : bool, default False
            Whether to replace an earlier sweep there.

        Examples
        --------
        >>> import numpy as np
        >>> from fairaa_dask import load, sweep
        >>> X = np.random.default_rng(0).dirichlet([0.3] * 3, 200)
        >>> result = sweep(X, k=[2, 3], stability=0, random_state=0)
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     result.save(f"{folder}/sweep.zarr")
        ...     load(f"{folder}/sweep.zarr").sizes["k"]
        2
        """
        whole, tag, results = with_both_dimensions(self), uuid.uuid4().hex, results_of(self)
        if not results:
            raise InputError("This selection of the sweep has no model to save.")
        invocation = next(iter(results.values())).invocation
        record = Record({**whole.attrs, "sweep_attrs": list(whole.attrs), _SWEEP_ID: tag})
        # By these, a command that is run again knows its own output.
        record.attrs["notes"] = {
            "checkpoint": invocation.checkpoint,
            "contents": invocation.contents,
        }
        for name, each in whole.variables.items():
            dims = tuple(map(str, each.dims))
            record.variables[str(name)] = Variable(dims, each.values, each.attrs)
        with publishing(path, SWEEP, overwrite=overwrite) as group:
            write_record(group, record)
            for name, result in results.items():
                with _writing_model(group, name, {_SWEEP_ID: tag}) as own:
                    write_result(own, result)

    def _repr_html_(self) -> str:
        # The display counts on the layout, so a selection gets xarray's own.
        if self.encoding.get(_LAYOUT) == _layout(self):
            return html_of(self)
        return str(super()._repr_html_())


def stated_strengths(fairness: Any, lam: Any, max_leak: Any) -> dict[str, Any]:
    """Return those of the three that are set, by name."""
    pairs = zip(STRENGTHS, (fairness, lam, max_leak), strict=True)
    return {name: value for name, value in pairs if value is not None}


def cell_name(k: int, strength: str, value: float) -> str:
    """Name a model's group in the store, as in "k3-fairness-inf"."""
    return f"k{k}-{strength}-{repr(float(value)).removesuffix('.0')}"


def sweep_of(figures: xr.Dataset, models: "Mapping[str, Archetypes] | _Models") -> Sweep:
    """Make a sweep from its figures, and from its models by name."""
    sweep = Sweep(figures.data_vars, figures.coords, figures.attrs)
    sweep.encoding[_MODELS] = models if isinstance(models, _Models) else _Models(dict(models))
    sweep.encoding[_LAYOUT] = _layout(sweep)
    return sweep


def results_of(sweep: Sweep) -> dict[str, FitResult]:
    """Return the result of each model, by its name."""
    return {x: result_of(sweep.encoding[_MODELS][x]) for x in sweep["cell"].values.ravel()}


def with_both_dimensions(sweep: Sweep) -> xr.Dataset:
    """Return the figures over k and the strength, even if a selection dropped one of them."""
    needed = {"cell", "k", sweep.strength}
    if _MODELS not in sweep.encoding or not needed <= set(sweep.variables):
        raise InputError(
            "This Dataset was computed from a sweep and no longer knows its models. Use the "
            "sweep itself, or a selection that sel or isel made of it."
        )
    whole = xr.Dataset(sweep.data_vars, sweep.coords, sweep.attrs)
    for dim in (sweep.strength, "k"):
        if dim not in whole.dims:
            shared = {"measure", "chance", "linear_score_X", "trees_score_X"}
            shared |= {"elbow_k", "clustered"} if dim == "k" else set()
            fixed = {name: whole[name].variable for name in shared if name in whole}
            whole = whole.drop_vars(fixed).expand_dims(dim).assign(fixed)
    return whole.transpose("k", sweep.strength, ...)


def read_back_of(figures: xr.Dataset) -> Score | None:
    """Return the balanced accuracy behind one model's `leak`, if it has one."""
    if "leak" not in figures or figures["leak"].isnull():
        return None
    return Score(
        *(float(figures[x] + figures["leak_chance"]) for x in ("leak", "leak_low", "leak_high"))
    )


def doubt_of(figures: xr.Dataset) -> str | None:
    """Return `AttributeAudit.doubt` from the figures of one model and one attribute."""
    if hides(figures):
        return None if read_back_of(figures) else UNCHECKED
    names = "chance", "measure", "linear_score_high", "trees_score_high"
    return INCONCLUSIVE if lies_below(*(figures[name].values for name in names)) else None


def left_out_note(figures: xr.Dataset) -> str:
    """Say in a sentence which groups a sweep's bounds leave out, if they leave out any."""
    if "leak_left_out" not in figures:
        return ""
    budgets: dict[str, set[float]] = {}
    for names, budget in np.broadcast(*xr.broadcast(figures["leak_left_out"], figures["max_leak"])):
        budgets.setdefault(names, set()).add(budget)
    parts = [
        names + f" (at max_leak = {', '.join(f'{x:g}' for x in sorted(at))})" * (len(budgets) > 1)
        for names, at in budgets.items()
        if names
    ]
    return f"The bound leaves out groups with too few rows: {'; '.join(parts)}." * bool(parts)


def load_sweep(path: Location) -> Sweep:
    """Open a sweep's store. Its figures are read now, and each model when it is needed."""
    return read_sweep(open_complete(path, SWEEP), path)


def read_sweep(group: zarr.Group, path: Location) -> Sweep:
    """Return the sweep that `group`, the open store at `path`, holds."""
    with reading(str(path)):
        record = read_record(group)
        variables = {
            name: (each.dims, each.values, {k: v for k, v in each.attrs.items() if k != ARRAY_ID})
            for name, each in record.variables.items()
        }
        attrs = {name: record.attrs[name] for name in record.attrs["sweep_attrs"]}
        figures = xr.Dataset(variables, attrs=attrs)
        models = _Models({}, resolve(path), record.attrs[_SWEEP_ID])
    lift_sweep(figures, models.groups_left_out, MEANINGS["leak_left_out"])
    return sweep_of(figures, models)


@contextmanager
def _writing_model(sweep: zarr.Group, name: str, attrs: Mapping[str, Any]) -> Iterator[zarr.Group]:
    """Give a group for one model, and then seal it as a result store of its own."""
    cells = sweep[CELLS] if CELLS in sweep else create_subgroup(sweep, CELLS, {})
    assert isinstance(cells, zarr.Group)
    no_rows: dict[str, Any] = {"row_arrays": [], "sensitive_arrays": []}
    group = create_subgroup(cells, name, {**marks(RESULT), **attrs, **no_rows})
    yield group
    seal(group)


@dataclass(eq=False, repr=False)
class _Models:
    """This holds the models by name, and reads a stored one when first asked for it."""

    models: dict[str, Archetypes]
    store: str = ""
    sweep_id: str = ""

    def __getitem__(self, name: str) -> Archetypes:
        if name not in self.models:
            group = open_complete(f"{self.store}/{CELLS}/{name}", RESULT)
            if group.attrs.get(_SWEEP_ID) != self.sweep_id:
                raise StoreError(f"{self.store} was replaced since it was loaded. Load it again.")
            self.models[name] = estimator_for(read_result(group))
        return self.models[name]

    def groups_left_out(self, name: str) -> str:
        """The groups that a model's bound on the leak does not cover, in words."""
        leak = result_of(self[name]).leak
        return leak.names_left_out if leak else ""

    def __getstate__(self) -> dict[str, Any]:
        """Like a sweep's store, its pickle holds no S."""
        models = {name: copy(model) for name, model in self.models.items()}
        for model in models.values():
            set_result(model, replace(result_of(model), rows=NoRows()))
        return vars(self) | {"models": models}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A copy of the figures shares the models, which hold the sample."""
        return self


def _layout(figures: xr.Dataset) -> dict[Any, Any]:
    return {name: (each.dims, each.shape) for name, each in figures.variables.items()}


def _position(coordinate: xr.DataArray, wanted: Any) -> int:
    """Find the index of `wanted` in a coordinate. None stands for its only value."""
    values = coordinate.values
    if wanted is None and len(values) == 1:
        return 0
    if isinstance(wanted, numbers.Real):
        near = np.flatnonzero(np.isclose(values, float(wanted), rtol=1e-12, atol=0))
        if len(near):
            return int(near[0])
    problem = "Say which" if wanted is None else f"It has no model at {wanted!r}"
    listed = ", ".join(f"{value:.15g}" for value in values)
    raise InputError(f"The sweep's values of {coordinate.name} are {listed}. {problem}.")
