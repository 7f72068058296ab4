"""Finding a good basin, for local minima are real.

Many starts run on a thinned sample, where a step is cheap. If the first few agree, that is the end
of it. If not, fresh starts alternate with the best point so far with one archetype moved, until
the effort allowed is spent. The best few basins then compete on the whole sample.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy
from scipy.spatial.distance import cdist

from fairaa_dask.numerics.c_update import update_C
from fairaa_dask.numerics.design import add_group_sums
from fairaa_dask.numerics.simd import pad, padded
from fairaa_dask.numerics.wide.subspace import Stack, Subspace
from fairaa_dask.solvers.alternation import (
    Alternation,
    Iterate,
    step_cost,
    steps_allowed,
    warm_start,
)
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.sample import Sample
from fairaa_dask.solvers.wide import descend_afresh

INITS = ("auto", "furthest_sum", "random")
_LONGEST = 100
"""The most steps for one start. They need only rank it, since the winner goes on."""
_OPENING = 4
"""The first starts. If they all agree the search ends, so easy data pay for no more."""
_MOST_STARTS = 400
"""The limit on starts, which only ends a search that keeps finding small gains."""
_FEWEST_MOVES = 3
"""Moves without a gain that end a search whose effort is spent. A large K gets more."""
_PATIENCE = 22
"""Moves without a gain that end any search. More would find rarer basins, at a cost to all."""
_SAME_BASIN = 3e-4
"""Objectives within this share count as one basin, since starts are not run to the end."""
_NEARING = 0.01
"""A start whose archetypes are like the best's agrees with it, if it trails by under this share."""
_ARCHETYPES_PER_MOVE = 16
"""For so many archetypes, one more is moved at a time, until that fails. Among many archetypes,
single moves hardly affect each other, and there would be hundreds to make."""
_START_TOLERANCE = 3e-5
"""The relative gain at which a start stops: a tenth of what tells two basins apart."""
_FINALIST_TOLERANCE = 1e-5
"""The same for the finalists, which lie closer together."""
_WINNER_TOLERANCE = 3e-6
"""The same for the winner, unless the sample is the data. Passes will move it anyway."""
_WIDE_WINNER_TOLERANCE = 1e-3
"""The same on wide data, for all the gain from one gradient. The rest would fit the noise."""
_MOST_GRADIENTS = 30
"""A guard on the winner's descent on wide data. The solver's iterations go on from there."""
_CATCH_UP_STEPS = 25
"""A start is dropped if at its present rate it needs more steps than this to reach the best."""
_FINALISTS = 4
"""The most basins that compete on the whole sample, where steps are dear."""
_FINAL_MARGIN = 0.04
"""The share by which a finalist may trail the best, to allow for the noise of thinning."""
_FAR_ROWS_PER_ARCHETYPE = 30
"""The farthest rows that thinning keeps, so that it hardly shrinks the hull."""
_FAIR_SECONDS = 1.0
"""The least effort allowed for a fair problem, which has more local minima than a plain one."""
_PLAIN_SECONDS = 0.12
"""The same for a plain problem."""
_MOST_EXTRA_SECONDS = 10.0
"""Long passes earn a longer search, of ten passes' time, up to this limit."""


@dataclass(frozen=True, eq=False)
class _Basin:
    """Where one start ended."""

    objective: float
    iterate: Iterate
    errors: np.ndarray
    """How badly each row is described there."""
    usage: np.ndarray
    """The diagonal of SᵀS."""
    effort: float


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
    U = np.zeros((len(sample.design.mean), K))
    typical_error = problem.base.observed.weight * problem.base.unit
    expected_error = max(typical_error, _least_objective(problem, sample))
    ridge = problem.ridge(expected_error)
    rng = np.random.default_rng(problem.seed)
    if isinstance(problem.init, np.ndarray):
        C = first_guess(problem, sample, 0, rng)
        finalists = [Iterate(C @ narrow.X, U, C)]
    else:
        thin, kept = narrow.thinned(_thin_size(narrow, K), _FAR_ROWS_PER_ARCHETYPE * K, rng)
        finalists = []
        for basin in _explore(problem, thin, ridge, typical_error / expected_error, rng):
            C = np.zeros((problem.K, len(sample.X)))
            C[:, kept] = basin.iterate.C
            finalists.append(replace(basin.iterate, C=C))

    if subspace:
        return _converge_wide(problem, sample, subspace, finalists, ridge)
    winner = None
    for iterate in finalists:
        run = Alternation(problem, narrow, iterate, ridge)
        _descend(problem, run, _FINALIST_TOLERANCE, winner.objective if winner else np.inf)
        winner = run if winner is None or run.objective < winner.objective else winner
    assert winner is not None
    return _converge(problem, sample, narrow, winner, ridge)


def first_guess(
    problem: Problem, sample: Sample, number: int, rng: np.random.Generator
) -> np.ndarray:
    """The C, (K, sample rows), of the start with this number, as `problem.init` asks."""
    if isinstance(problem.init, np.ndarray):
        return _nearest_in_hull(sample, problem.init)
    furthest = problem.init == "furthest_sum" or (problem.init == "auto" and number == 0)
    return one_row_each(sample, _spread_rows(sample, problem.K, rng, furthest=furthest))


def _explore(
    problem: Problem, sample: Sample, ridge: float, stake: float, rng: np.random.Generator
) -> list[_Basin]:
    """Run starts until they agree, stop gaining, or have spent their effort.

    `stake` is the share of the objective that is not forced, and so the most that a basin can gain.
    Return the best basin, followed by those that could still beat it on the whole sample.
    """
    K, searching = problem.K, problem.n_init is None
    basins = [_descend_from(problem, sample, _fresh_start(problem, sample, 0, rng), ridge, None)]
    effort, allowed = basins[0].effort, stake * _effort(problem) / step_cost(sample, K)
    agreed = fresh_compete = True
    moves, at_once = 0, 1 + K // _ARCHETYPES_PER_MOVE  # `moves` counts from the last gain
    settled = K == 1 or (searching and problem.init == "auto" and stake < _SAME_BASIN)
    for number in range(1, 1 if settled else problem.n_init or _MOST_STARTS):
        best, opened, spent = basins[0], number >= _OPENING, searching and effort >= allowed
        tried = moves if problem.init == "auto" else number - _OPENING
        patience = np.clip(K // 5, _FEWEST_MOVES, _PATIENCE) if spent else _PATIENCE
        if searching and opened and (agreed or tried >= patience):
            break
        moving = opened and problem.init == "auto" and (number % 3 or (spent and not fresh_compete))
        if moving:
            start = _with_some_moved(sample, best, at_once, moves, ridge, rng)
        else:
            start = _fresh_start(problem, sample, number, rng)
        found = _descend_from(problem, sample, start, ridge, best, confirming=searching and agreed)
        gain = (best.objective - found.objective) / problem.scale(best.objective)
        agreed &= abs(gain) <= _SAME_BASIN or _is_nearing(
            problem, found.iterate.A, found.objective, best.iterate.A, best.objective
        )
        if not moving:
            fresh_compete = gain > -_FINAL_MARGIN
        if gain > _SAME_BASIN:
            moves = 0
        elif moving and at_once > 1:
            at_once //= 2
        elif moving:
            moves += 1
        basins, effort = _distinct(problem, [*basins, found]), effort + found.effort
    return basins


def _fresh_start(
    problem: Problem, sample: Sample, number: int, rng: np.random.Generator
) -> Iterate:
    C = first_guess(problem, sample, number, rng)
    return Iterate(C @ sample.X, np.zeros((len(sample.design.mean), problem.K)), C)


def _descend_from(
    problem: Problem,
    sample: Sample,
    start: Iterate,
    ridge: float,
    best: _Basin | None,
    *,
    confirming: bool = False,
) -> _Basin:
    """Run one start. If it is `confirming` the best basin, it ends once it is seen to near that."""
    run = Alternation(problem, sample, start, ridge)
    if best and confirming:
        _descend(problem, run, _START_TOLERANCE, best.objective, best.iterate.A)
    else:
        _descend(problem, run, _START_TOLERANCE, best.objective if best else np.inf)
    usage = sample.w @ np.square(run.s_update.S)
    return _Basin(run.objective, run.iterate, run.s_update.errors(), usage, run.effort)


def _is_nearing(
    problem: Problem, A: np.ndarray, objective: float, goal: np.ndarray, rival: float
) -> bool:
    """Whether a start at A, (K, d), is on its way to the archetypes `goal`, which gave `rival`."""
    return 0 < objective - rival < _NEARING * problem.scale(rival) and _alike(A, goal)


def _descend(
    problem: Problem, run: Alternation, tol: float, rival: float, goal: np.ndarray | None = None
) -> None:
    """Run until the gains are small, or too small to catch up with `rival`, or `goal` is near."""
    run.run(3, 0.0)
    while run.effort < _LONGEST:
        if goal is not None and _is_nearing(problem, run.A, run.objective, goal, rival):
            return
        behind = max(0.0, run.objective - rival)
        tolerance = max(tol * problem.scale(run.objective), behind / _CATCH_UP_STEPS)
        if run.run(8 if goal is None else 2, tolerance):
            return


def _with_some_moved(
    sample: Sample, basin: _Basin, count: int, attempt: int, ridge: float, rng: np.random.Generator
) -> Iterate:
    """Move `count` archetypes to rows that are badly described.

    The first attempt takes those that would be missed least to the worst rows. Later ones move a
    single one: they go through the others, and draw the row.
    """
    A, C = basin.iterate.A, basin.iterate.C.copy()
    order = np.argsort(basin.usage * spacing(A) ** 2, kind="stable")
    if attempt:
        C[order[attempt % len(A)]] = one_row_each(sample, [draw(sample, basin.errors**2, rng)])
    else:
        worst = np.argsort(-basin.errors, kind="stable")[:count].tolist()
        C[order[: len(worst)]] = one_row_each(sample, worst)
    moved = C @ sample.X
    return Iterate(moved, warm_start(basin.iterate.U, A, moved, ridge), C)


def _distinct(problem: Problem, basins: list[_Basin]) -> list[_Basin]:
    """The best basin, and others so near it that the thinning could have changed their order."""
    best, *others = sorted(basins, key=lambda basin: basin.objective)
    limit, finalists = best.objective + _FINAL_MARGIN * problem.scale(best.objective), [best]
    for basin in others:
        A = basin.iterate.A
        if basin.objective < limit and not any(_alike(A, kept.iterate.A) for kept in finalists):
            finalists.append(basin)
    return finalists[:_FINALISTS]


def _converge(
    problem: Problem, sample: Sample, narrow: Sample, run: Alternation, ridge: float
) -> tuple[Iterate, float]:
    """Finish the winning descent, while the ridge is lowered to suit its error."""
    # Only when the sample is the data is its own optimum worth finding exactly.
    tol = max(problem.tol, 1e-12) / 100 if problem.base.complete else _WINNER_TOLERANCE
    converged = False
    while (lower := problem.ridge(run.rss)) < ridge / 2 or not converged:
        if lower < ridge / 2:
            # In stages, since Newton's method on U needs a close guess when the ridge is small.
            ridge = max(lower, ridge / 8) if sample.design.levels else lower
            run, converged = Alternation(problem, narrow, run.iterate, ridge), False
            run.run(3, 0.0)
        else:
            run.run(steps_allowed(problem, narrow), tol * problem.scale(run.objective))
            converged = True
    run.settle(tol * problem.scale(run.objective), 1e-8)
    found = run.iterate
    return found if sample.gaps is not None else replace(found, A=found.C @ sample.X), ridge


def _converge_wide(
    problem: Problem, sample: Sample, subspace: Subspace, finalists: list[Iterate], ridge: float
) -> tuple[Iterate, float]:
    """Let finalists that were found in `subspace` compete in all columns, and finish the winner."""
    error = float(sample.w @ subspace.remainders)
    tolerance = _FINALIST_TOLERANCE * problem.scale(error)
    starts = (replace(each, A=each.C @ subspace.X) for each in finalists)
    ends = (descend_afresh(problem, sample, subspace, each, ridge, tolerance) for each in starts)
    found = min(ends, key=lambda end: end.objective)
    tol = max(problem.tol, 1e-12) if problem.base.complete else _WIDE_WINNER_TOLERANCE
    for _ in range(_MOST_GRADIENTS):
        tolerance = tol * problem.scale(found.objective)
        if (lower := problem.ridge(found.rss)) < ridge / 2:
            ridge = max(lower, ridge / 8) if sample.design.levels else lower
        elif found.gain < tolerance:
            break
        found = descend_afresh(problem, sample, subspace, found.iterate, ridge, tolerance)
    found.alternation.settle(tolerance / 100, 1e-8)
    return replace(found.iterate, U=found.alternation.iterate.U), ridge


def one_row_each(sample: Sample, rows: list[int]) -> np.ndarray:
    """The C, (len(rows), sample rows), that makes each archetype one of `rows`."""
    C = np.zeros((len(rows), len(sample.X)))
    C[np.arange(len(rows)), rows] = 1.0
    return C


def _spread_rows(sample: Sample, K: int, rng: np.random.Generator, *, furthest: bool) -> list[int]:
    """K rows far apart. Each has the largest sum of distances to those before it or, if not
    `furthest`, is drawn in proportion to its squared distance from the nearest of them."""
    X, lengths = sample.X, sample.lengths

    def distances(row: int) -> np.ndarray:
        squared = lengths + lengths[row] - 2 * (X @ X[row])
        return np.where(squared > 1e-13 * (lengths + lengths[row]), squared, 0.0)

    # The first row is only a place to measure from.
    first = distances(draw(sample, np.ones(len(X)), rng))
    chosen = [int(first.argmax()) if furthest else draw(sample, first, rng)]
    nearest, summed = np.full(len(X), np.inf), np.zeros(len(X))
    while len(chosen) < K:
        squared = distances(chosen[-1])
        nearest, summed = np.minimum(nearest, squared), summed + np.sqrt(squared)
        farthest = int((summed * (nearest > 0)).argmax())
        chosen.append(farthest if furthest else draw(sample, nearest, rng))
    return chosen


def draw(sample: Sample, importance: np.ndarray, rng: np.random.Generator) -> int:
    """Draw a row with a probability in proportion to its weight times `importance`, (rows,)."""
    running = np.cumsum(sample.w * np.maximum(importance, 0) if importance.max() > 0 else sample.w)
    return min(int(np.searchsorted(running, rng.random() * running[-1], "right")), len(running) - 1)


def _nearest_in_hull(sample: Sample, targets: np.ndarray) -> np.ndarray:
    """The C, (K, sample rows), whose archetypes are nearest to `targets`, (K, d)."""
    X = sample.X
    C = one_row_each(sample, (sample.lengths - 2 * targets @ X.T).argmin(axis=1).tolist())
    A = C @ X
    for _ in range(10):
        C, A = update_C(X, np.eye(len(targets)), targets, C, A, A)
    return C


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


def _effort(problem: Problem) -> float:
    """The seconds that starts may take, as `step_cost` counts them."""
    d = problem.base.shape[1] * problem.size_share
    one_pass = 2e-9 * problem.n_rows * (d + 8 * problem.K)
    least = _FAIR_SECONDS if problem.fairness.design.levels else _PLAIN_SECONDS
    return least + min(_MOST_EXTRA_SECONDS, 10 * one_pass)


def spacing(A: np.ndarray) -> np.ndarray:
    """The distance, (K,), of each of the archetypes A, (K, d), from the nearest other."""
    return (cdist(A, A) + np.diag(np.full(len(A), np.inf))).min(axis=1)


def matching_order(like: np.ndarray, A: np.ndarray) -> np.ndarray:
    """The order, (K,), in which the archetypes A lie nearest to those of `like`, both (K, d)."""
    return np.asarray(scipy.optimize.linear_sum_assignment(cdist(like, A, "sqeuclidean"))[1])


def _alike(A: np.ndarray, B: np.ndarray) -> bool:
    """Whether each archetype is much nearer to one of the other set than to its own neighbours."""
    return bool((cdist(B, A).min(axis=1) <= 0.25 * spacing(B)).all())
