"""The solver for `enclose`: archetypes at the corners of the simplex that the rows are mixed from.

An ordinary fit on the sample gives archetypes in its hull, and `enclosed` moves them out. One pass
finds the plane of all rows, in which that is done again. The archetypes then stand still, and the
default solver's passes find S. docs/model.md gives the method.
"""

from dataclasses import replace

import numpy as np

from fairaa_dask.numerics.model import Sums
from fairaa_dask.solvers import few_pass, standing
from fairaa_dask.solvers.enclosing.cloud import Cloud
from fairaa_dask.solvers.enclosing.likelihood import likeliest_simplex
from fairaa_dask.solvers.enclosing.limits import Limits
from fairaa_dask.solvers.few_pass import State
from fairaa_dask.solvers.problem import Problem, Solution, Steps
from fairaa_dask.solvers.sample import Sample
from fairaa_dask.solvers.starts import best_start

MAX_ITER = few_pass.MAX_ITER
_START_TOL = 1e-1
"""The ordinary fit only shows which way the corners point, so it gets a loose tolerance."""
_GAP_ROUNDS = 5
"""Gaps are completed by the archetypes before, so rows with gaps are enclosed so many times."""

describe = few_pass.describe


def start(problem: Problem) -> State:
    """The state before the first pass, whose trial encloses the sample."""
    sample = problem.sample()
    rough = replace(problem, n_init=problem.n_init or 1, tol=_START_TOL)
    A = enclosed(problem, sample, best_start(rough, sample)[0].A)
    return _in_own_units(problem, sample, standing.state_at(problem, sample, A))


def solve(problem: Problem, state: State) -> Steps[Solution]:
    """Enclose the sample again in the plane of all rows, and find the exact S there."""
    if state.best is None and not problem.base.complete:
        tried, _ = yield from few_pass.update_S(problem, state, "finding the plane, pass")
        sample, at_trial = problem.sample(), replace(state, best=tried)
        correction = few_pass.sample_correction(problem, sample, at_trial, [(1.0, tried)])
        A = enclosed(problem, sample, state.trial.A, tried.sums)
        state = _in_own_units(problem, sample, standing.state_at(problem, sample, A, correction))
    return (yield from few_pass.solve(problem, state))


def enclosed(
    problem: Problem, sample: Sample, A: np.ndarray, sums: Sums | None = None
) -> np.ndarray:
    """Move the archetypes A, (K, d), to the simplex under which the sample is likeliest.

    The `sums` of a pass at A give the plane of all rows, in place of the sample's.
    """
    if problem.K == 1:
        return np.zeros(A.shape)
    limits, feature_map = Limits.of(problem.base), problem.base.feature_map.linear
    for _ in range(1 if sample.gaps is None or sums else _GAP_ROUNDS):
        cloud = Cloud.of(problem, sample, A, sums).within(problem, limits)
        corners = cloud.points(likeliest_simplex(cloud, cloud.coordinates(A)).vertices)
        A = feature_map.embed(limits.nearest(feature_map.restored(corners)))
    return A


def _in_own_units(problem: Problem, sample: Sample, state: State) -> State:
    """The state whose archetypes, in the data's units, have every column and keep its limits.

    A column without weight is absent from the fitted space, and comes from a regression on S.
    """
    base, archetypes = problem.base, state.trial.archetypes.copy()
    if (weightless := base.feature_map.linear.factor == 0).any():
        S, root = standing.mixtures(problem, sample, state.trial.A, state.ridge)[0], sample.w**0.5
        X = np.nan_to_num(base.feature_map.filled(base.rows.X)[:, weightless])
        archetypes[:, weightless] = np.linalg.lstsq((S.T * root).T, (X.T * root).T)[0]
        archetypes[:, np.isnan(base.feature_map.centre)] = np.nan
    archetypes = archetypes.clip(*Limits.of(base).bounds)
    return replace(state, trial=replace(state.trial, archetypes=archetypes))
