"""Finding a good basin, for local minima are real.

Many starts run on a thinned sample, where a step is cheap: `guesses` makes them, and `search` runs
them. The basins whose order the thinning could have changed then compete on the whole sample.
"""

from dataclasses import replace

import numpy as np
import scipy
from scipy.spatial.distance import cdist

from fairaa_dask.numerics.design import add_group_sums
from fairaa_dask.numerics.simd import pad, padded
from fairaa_dask.numerics.wide.subspace import Stack, Subspace
from fairaa_dask.solvers.alternation import Alternation, Iterate, steps_allowed
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.sample import Sample
from fairaa_dask.solvers.starts.guesses import first_guess, principal_components
from fairaa_dask.solvers.starts.search import CLOSE, Basin, Pace, descend, explore, standing_at
from fairaa_dask.solvers.wide import descend_afresh

INITS = ("auto", "furthest_sum", "random")
_FINALIST = Pace(tolerance=1e-5, catch_up=8)
"""Finalists lie close together, and have the slow stretches of their descents behind them."""
_LEAST_TOL = 1e-12
"""Smaller gains are rounding. A smaller `tol` is left to the solver's iterations."""
_WINNER_TOLERANCE = 3e-6
"""The winner's tolerance, unless the sample is the data. Passes will move it anyway."""
_WIDE_WINNER_TOLERANCE = 1e-3
"""The same on wide data, for all the gain from one gradient. The rest would fit the noise."""
_MOST_GRADIENTS = 30
"""A guard on the winner's descent on wide data. The solver's iterations go on from there."""
_STANDARD_ERRORS = 2.5
"""A finalist may trail the best by `CLOSE`, and by so many standard errors of the thinning."""
_SPARE_AXES, _HELD_SHARE = 24, 0.9
"""Starts see only so many principal axes beyond two for each archetype, if those hold this share
of the variance. The rest then hardly sways the order of the basins."""
_FAR_ROWS_PER_ARCHETYPE = 30
"""The farthest rows that thinning keeps, so that it hardly shrinks the hull."""


def best_start(problem: Problem, sample: Sample) -> tuple[Iterate, float]:
    """Return the winner, taken to convergence on the sample, and the ridge to keep from here on."""
    K, subspace = problem.K, None
    if problem.wide:
        given = [problem.init] if isinstance(problem.init, np.ndarray) else []
        is_base = not sample.X.shape[1] or sample.X is problem.base.X
        X = problem.base.operand if is_base else sample.X
        subspace = Subspace.of(Stack([X]), problem.base.axes(K), *given)
        problem = replace(problem, init=subspace.project(given[0])) if given else problem
        sample = replace(sample, X=subspace.coordinates)
    narrow = sample.in_own_span()
    typical_error = problem.base.observed.weight * problem.base.unit
    expected_error = max(typical_error, _least_objective(problem, sample))
    ridge = problem.ridge(expected_error)
    rng = np.random.default_rng(problem.seed)
    if isinstance(problem.init, np.ndarray):
        C = first_guess(problem, sample, 0, rng)
        finalists = [standing_at(narrow, C)]
    else:
        finalists = _finalists(problem, narrow, ridge, typical_error / expected_error, rng)

    if subspace:
        return _converge_wide(problem, sample, subspace, finalists, ridge)
    winner = Alternation(problem, narrow, finalists[0], ridge)
    descend(problem, winner, _FINALIST, [])
    for iterate in finalists[1:]:
        run = Alternation(problem, narrow, iterate, ridge)
        descend(problem, run, _FINALIST, [Basin.of(winner, narrow)])
        winner = run if run.objective < winner.objective else winner
    return _converge(problem, sample, narrow, winner, ridge)


def _finalists(
    problem: Problem, sample: Sample, ridge: float, stake: float, rng: np.random.Generator
) -> list[Iterate]:
    """Explore a thinned `sample`, and return the points on all of it that could prove the best."""
    K = problem.K
    thin, kept = sample.thinned(_thin_size(sample, K), _FAR_ROWS_PER_ARCHETYPE * K, rng)
    basins = explore(problem, _reduced(thin, 2 * K + _SPARE_AXES), ridge, stake, rng)
    best, finalists = basins[0], []
    for basin in basins:
        excess = basin.errors - best.errors
        excess -= thin.w @ excess / thin.w.sum()
        noise = np.sqrt((thin.w * np.abs(thin.w - sample.w[kept])) @ excess**2)
        margin = CLOSE * problem.scale(best.objective) + _STANDARD_ERRORS * noise
        # The errors say nothing of what a wide sample has outside its subspace.
        if problem.wide or basin.objective - best.objective <= margin:
            C = np.zeros((K, len(sample.X)))
            C[:, kept] = basin.iterate.C
            A = C @ sample.X if thin.gaps is None else basin.iterate.A
            finalists.append(Iterate(A, basin.iterate.U, C))
    return finalists


def _reduced(sample: Sample, count: int) -> Sample:
    """The sample in `count` principal components, if they are far fewer and hold nearly all."""
    if min(sample.X.shape) <= 2 * count or sample.gaps is not None:
        return sample
    reduced = replace(sample, X=principal_components(sample, count))
    return reduced if reduced.tss >= _HELD_SHARE * sample.tss else sample


def _converge(
    problem: Problem, sample: Sample, narrow: Sample, run: Alternation, ridge: float
) -> tuple[Iterate, float]:
    """Finish the winning descent, while the ridge is lowered to suit its error."""
    # Only when the sample is the data is its own optimum worth finding exactly.
    tol = max(problem.tol, _LEAST_TOL) / 100 if problem.base.complete else _WINNER_TOLERANCE
    fair, converged = bool(sample.design.levels), None
    slack = 2 if fair else 8  # only a fair fit's ridge is large enough to bias it
    while (lower := problem.ridge(run.rss)) < ridge / slack or converged is None:
        if lower < ridge / slack:
            # In stages, since Newton's method on U needs a close guess when the ridge is small.
            ridge = max(lower, ridge / 8) if fair else lower
            run, converged = Alternation(problem, narrow, run.iterate, ridge), None
            run.run(3, 0.0)
        else:
            converged = run.run(steps_allowed(problem, narrow), tol * problem.scale(run.objective))
    if fair:
        run.settle(tol * problem.scale(run.objective), 1e-8)
    found = run.iterate
    if sample.gaps is None:
        found = replace(
            found, A=found.C @ sample.X, converged=converged and problem.tol >= _LEAST_TOL
        )
    return found, ridge


def _converge_wide(
    problem: Problem, sample: Sample, subspace: Subspace, finalists: list[Iterate], ridge: float
) -> tuple[Iterate, float]:
    """Let finalists that were found in `subspace` compete in all columns, and finish the winner."""
    error = float(sample.w @ subspace.remainders)
    tolerance = _FINALIST.tolerance * problem.scale(error)
    starts = (replace(each, A=each.C @ subspace.X) for each in finalists)
    ends = (descend_afresh(problem, sample, subspace, each, ridge, tolerance) for each in starts)
    found = min(ends, key=lambda end: end.objective)
    tol = max(problem.tol, _LEAST_TOL) if problem.base.complete else _WIDE_WINNER_TOLERANCE
    for _ in range(_MOST_GRADIENTS):
        tolerance = tol * problem.scale(found.objective)
        if (lower := problem.ridge(found.rss)) < ridge / 2:
            ridge = max(lower, ridge / 8) if sample.design.levels else lower
        elif found.gain < tolerance:
            break
        found = descend_afresh(problem, sample, subspace, found.iterate, ridge, tolerance)
    found.alternation.settle(tolerance / 100, 1e-8)
    return replace(found.iterate, U=found.alternation.iterate.U), ridge


def _least_objective(problem: Problem, sample: Sample) -> float:
    """Roughly the lowest objective that the fairness term allows, whatever the archetypes.

    ZX, the groups' differences in X, must be paid for as error or as penalty. Where one wild value
    or a gulf between the groups makes that cost dwarf a typical row's, a ridge sized for typical
    rows would leave the dual so sharp a kink that Newton's method could not find it.
    """
    design = sample.design
    if not design.levels:
        return 0.0
    sums = np.zeros((len(design.mean), padded(sample.X.shape[1])))
    add_group_sums(design.layout, sample.z, sample.w, pad(sample.X), sums)
    ZX = design.ZS(sums)
    return float(np.square(ZX).sum() / (design.squared_norm + sample.lengths.max() / problem.lam))


def _thin_size(sample: Sample, K: int) -> int:
    """The rows of the thinned sample. With fewer, a step's cost would be mostly overhead."""
    return max(100 * K, int(np.clip(40_000 / sample.X.shape[1], 1_200, 2_500)))


def matching_order(like: np.ndarray, A: np.ndarray) -> np.ndarray:
    """The order, (K,), in which the archetypes A lie nearest to those of `like`, both (K, d)."""
    return np.asarray(scipy.optimize.linear_sum_assignment(cdist(like, A, "sqeuclidean"))[1])
