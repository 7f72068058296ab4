"""The measures that help to choose K: the error curve's elbow, usage, and stability.

They are of the mixtures before `equalize="auto"` hides the attribute, since its cost varies by
chance from one K to the next.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from fairaa_dask.fit.placement import Placement, placement_of
from fairaa_dask.fit.result import FitResult
from fairaa_dask.mixers import mixture_function
from fairaa_dask.numerics.compiled import one_blas_thread
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.sample import Sample
from fairaa_dask.solvers.starts import best_start, matching_order
from fairaa_dask.solvers.starts.search import spacing

_REFIT_TOL = 1e-4
"""Refits stop no later than at this relative gain, which trades precision for time."""

_STREAM = 0x57AB
"""Joined to the seed, this makes the resamples independent of the fit's own draws."""


_BEND = 3.0
"""At an elbow, the last archetype gained at least this many times what any later one does."""

_NEGLIGIBLE = 1e-3
"""Smaller gains in explained variance count as this much, so that noise makes no elbow."""


def elbow(ks: Sequence[int] | np.ndarray, explained: Sequence[float] | np.ndarray) -> int | None:
    """Return the K after which archetypes gain much less, or None if the curve is smooth.

    Of the values of K at which the curve bends, it is the one with the sharpest bend. The first
    and the last cannot be judged. Gains under 0.1% of the variance count as that much.
    """
    order = np.argsort(ks)
    K = np.asarray(ks)[order]
    # A local minimum can make a larger model worse; the best up to each K is what could be had.
    gains = np.diff(np.maximum.accumulate(np.asarray(explained, float)[order])) / np.diff(K)
    if len(gains) < 2:
        return None
    later = np.maximum.accumulate(gains[::-1])[::-1][1:]
    bends = gains[:-1] / np.maximum(later, _NEGLIGIBLE)
    return int(K[1 + bends.argmax()]) if bends.max() >= _BEND else None


def hides(figures: xr.Dataset) -> bool:
    """Whether any of a sweep's models hides the attribute, as `equalize="auto"` does."""
    return "hiding_cost" in figures and bool(figures["hiding_cost"].notnull().any())


def explained_before_hiding(figures: xr.Dataset) -> xr.DataArray:
    """Return a sweep's explained variance, which is that at ZS = 0 for the models that hide."""
    explained = figures["explained_variance_ratio"]
    return explained + figures["hiding_cost"].fillna(0.0) if hides(figures) else explained


def usage_before_hiding(result: FitResult) -> np.ndarray:
    """Return the mean mixture, (K,), less what hiding the attribute changes on the sample."""
    if not result.hiding:
        return result.usage
    assert result.training is not None
    prepared, models = result.training.prepared, (replace(result.model, mixer=None), result.model)
    with one_blas_thread():
        before, after = (mixture_function(model)(prepared.sample.rows) for model in models)
    change = prepared.sample.weights @ (after - before) / prepared.base.observed.weight
    return np.asarray((result.usage - change).clip(0.0))


def movement(result: FitResult, resamples: int) -> np.ndarray:
    """Return each archetype's mean distance, (K,), from its match in bootstrap refits.

    The unit is the rows' root-mean-square distance from their mean, in the fitted space. Each
    refit has fresh starts, so an archetype that depends on the start moves too. X is not read.
    """
    assert result.training is not None
    problem, A = result.training.problem, result.model.A
    problem = replace(problem, tol=max(problem.tol, _REFIT_TOL))
    with one_blas_thread():
        sample = problem.sample()
        core, placement = result.spec.core, placement_of(result.spec.core)
        if not problem.base.complete or core.archetypoids:
            # The sample lacks most of the data's extreme rows, and a refit's archetypes are not
            # single rows. Neither is instability.
            A = placement.moved(problem, sample, best_start(replace(problem, init=A), sample)[0].A)
        refits = (_refit(problem, sample, placement, number) for number in range(resamples))
        moves = [np.linalg.norm(A - each[matching_order(A, each)], axis=1) for each in refits]
    return np.mean(moves, axis=0) / _unit(problem)


def instability(result: FitResult, moved: np.ndarray) -> float:
    """Return the largest movement of an archetype, as a share of the way to its nearest neighbour.

    `moved`, (K,), is what `movement` gave. An archetype that another one sits on has moved all
    the way, however little that is.
    """
    assert result.training is not None
    A = result.model.A / _unit(result.training.problem)
    apart = spacing(A)
    return float(np.divide(moved, apart, out=np.ones(len(A)), where=apart > 0).max())


def _unit(problem: Problem) -> float:
    """Return the rows' root-mean-square distance from their mean, in the fitted space."""
    return float((problem.tss / problem.base.observed.weight) ** 0.5) or 1.0


def _refit(problem: Problem, sample: Sample, placement: Placement, number: int) -> np.ndarray:
    """Return the archetypes, shaped like the model's A, of one bootstrap resample."""
    rng, n = np.random.default_rng([problem.seed, _STREAM, number]), len(sample.X)
    counts = np.bincount(rng.integers(n, size=n), minlength=n)
    drawn = np.flatnonzero(counts)
    w = (sample.w * counts)[drawn]
    w *= sample.w.sum() / w.sum()
    resample = sample.subset(drawn, w)
    found = best_start(replace(problem, seed=int(rng.integers(2**31))), resample)[0]
    return placement.moved(problem, resample, found.A)
