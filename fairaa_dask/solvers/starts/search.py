"""The search for the best basins of a sample.

Each start ends as soon as it is seen to enter a known basin, or to have no hope of beating the
best. If the first few agree, that is the end of the search. If not, fresh starts alternate with the
best point so far with one archetype moved, until they stop finding anything new.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial.distance import cdist

from fairaa_dask.numerics.design import reciprocal
from fairaa_dask.solvers.alternation import (
    Alternation,
    Iterate,
    SampleSUpdate,
    step_cost,
    warm_start,
)
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.sample import Sample
from fairaa_dask.solvers.starts.guesses import corner_rows, draw, first_guess, one_row_each

_LONGEST = 100
"""The most steps for one start. They need only rank it, since the winner goes on."""
_OPENING = 4
"""The first starts. If they all agree the search ends, so easy data pay for no more."""
_MOST_STARTS = 400
"""The limit on starts, which only ends a search that keeps finding small gains."""
_FEWEST_MOVES = 3
"""Moves without a gain that end a search whose effort is spent. A large K gets more, and each
rival that was found adds one."""
_PATIENCE = 22
"""Moves without a gain that end any search. More would find rarer basins, at a cost to all."""
_SAME_BASIN = 3e-4
"""Objectives within this share count as one basin, since starts are not run to the end."""
_NEARING = 0.02
"""A start with archetypes like a basin's has entered it, once it trails by under this share."""
CLOSE = 0.005
"""A basin that trails by under this share is a rival of the best, however the rows are drawn."""
_ARCHETYPES_PER_MOVE = 16
"""For so many archetypes, one more is moved at a time, until that fails. Among many archetypes,
single moves hardly affect each other, and there would be hundreds to make."""
_WORST_ROWS = 48
"""The rows among which a move looks for a missing corner. The very worst is often mere noise."""
_KEPT, _KEPT_MARGIN = 4, 0.04
"""The most basins that are kept, and the share by which they may trail the best."""
_FAIR_SECONDS = 1.0
"""The least effort allowed for a fair problem, which has more local minima than a plain one."""
_PLAIN_SECONDS = 0.12
"""The same for a plain problem."""
_MOST_EXTRA_SECONDS = 10.0
"""Long passes earn a longer search, of ten passes' time, up to this limit."""
_IDLE_SHARE = 1 / 128
"""The effort also counts as spent once K² times this share of it has brought no gain and no new
rival. Few archetypes have few basins."""


class Pace(NamedTuple):
    """When a descent is ended."""

    tolerance: float
    """A step must gain this share of the objective."""
    catch_up: int
    """At its present rate, the descent must beat the best within so many steps."""


_START = Pace(tolerance=1e-4, catch_up=25)
"""Starts need only be ranked, and the thinning blurs far larger gains than that."""


@dataclass(frozen=True, eq=False)
class Basin:
    """Where one descent ended."""

    objective: float
    iterate: Iterate
    errors: np.ndarray
    """How badly each row is described there."""
    usage: np.ndarray
    """The diagonal of SᵀS."""
    spacing: np.ndarray
    """Each archetype's distance from the nearest other."""

    @classmethod
    def of(cls, run: Alternation, sample: Sample) -> Self:
        """The place at which a `run` on `sample` stands."""
        usage = sample.w @ np.square(run.s_update.S)
        return cls(run.objective, run.iterate, run.s_update.errors(), usage, spacing(run.A))

    def holds(self, A: np.ndarray) -> bool:
        """Whether each archetype is much nearer to one of A, (K, d), than to its own neighbours."""
        return bool((cdist(self.iterate.A, A).min(axis=1) <= 0.25 * self.spacing).all())


def explore(
    problem: Problem, sample: Sample, ridge: float, stake: float, rng: np.random.Generator
) -> list[Basin]:
    """Run starts until they agree, stop gaining, or have spent their effort.

    `stake` is the share of the objective that is not forced, and so the most that a basin can gain.
    Return the best basin, followed by the next best.
    """
    K, searching, auto = problem.K, problem.n_init is None, problem.init == "auto"
    run = Alternation(problem, sample, _fresh_start(problem, sample, 0, rng), ridge)
    basins = [descend(problem, run, _START, []) or Basin.of(run, sample)]
    if K == 1 or (searching and auto and stake < _SAME_BASIN):
        return basins
    allowed = stake * _effort(problem) / step_cost(sample, K) if searching else np.inf
    effort, idle, most_idle = run.effort, 0.0, _IDLE_SHARE * K**2 * allowed
    agreed, rivals, at_once = True, 0, 1 + K // _ARCHETYPES_PER_MOVE
    moves = 0  # since the last gain
    for number in range(1, problem.n_init or _MOST_STARTS):
        best, opened = basins[0], number >= _OPENING
        spent = effort >= allowed or (opened and idle >= most_idle)
        patience = min(max(K // 5, _FEWEST_MOVES) + rivals, _PATIENCE) if spent else _PATIENCE
        if searching and opened and (agreed or (moves if auto else number - _OPENING) >= patience):
            break
        if moving := auto and ((opened and number % 3) or (spent and not agreed)):
            start = _with_some_moved(problem, sample, best, at_once, moves, ridge, rng)
        else:
            start = _fresh_start(problem, sample, number, rng)
        run = Alternation(problem, sample, start, ridge)
        found = descend(problem, run, _START, basins) or Basin.of(run, sample)
        gain = (best.objective - found.objective) / problem.scale(best.objective)
        agreed &= abs(gain) <= _SAME_BASIN
        effort, idle = effort + run.effort, idle + run.effort
        if gain > -CLOSE and not any(basin.holds(found.iterate.A) for basin in basins):
            rivals, idle = rivals + 1, 0.0
        if gain > _SAME_BASIN:
            moves, idle = 0, 0.0
        elif moving and at_once > 1:
            at_once //= 2
        elif moving:
            moves += 1
        basins = basins if found in basins else _distinct(problem, [*basins, found])
    return basins


def descend(problem: Problem, run: Alternation, pace: Pace, known: list[Basin]) -> Basin | None:
    """Run until the gains are small, or too small to beat the first of the `known` basins.

    If the run is seen to enter one of them, it ends there, and that basin is returned.
    """
    run.run(2, 0.0)
    while run.effort < _LONGEST:
        scale = problem.scale(run.objective)
        if run.run(1, pace.tolerance * scale):
            break
        for basin in known:
            if 0 < run.objective - basin.objective < _NEARING * scale and basin.holds(run.A):
                return basin
        recent = run.values[-3:]
        hope = run.objective - pace.catch_up * abs(recent[0] - recent[-1]) / (len(recent) - 1)
        if known and hope > known[0].objective - _SAME_BASIN * scale:
            break
    return None


def standing_at(sample: Sample, C: np.ndarray) -> Iterate:
    """The iterate with this C, (K, sample rows), and multipliers of zero."""
    return Iterate(C @ sample.X, np.zeros((len(sample.design.mean), len(C))), C)


def _fresh_start(
    problem: Problem, sample: Sample, number: int, rng: np.random.Generator
) -> Iterate:
    """The start with this number. Before those of `first_guess`, "auto" tries the corner rows."""
    if problem.init == "auto" and 1 < problem.K <= min(sample.X.shape):
        if number == 0:
            return standing_at(sample, one_row_each(sample, corner_rows(sample, problem.K)))
        number -= 1
    return standing_at(sample, first_guess(problem, sample, number, rng))


def _with_some_moved(
    problem: Problem,
    sample: Sample,
    basin: Basin,
    count: int,
    attempt: int,
    ridge: float,
    rng: np.random.Generator,
) -> Iterate:
    """Move `count` archetypes to rows that are badly described.

    The first attempt takes those that would be missed least to the rows most wanted. Later ones
    move a single one: they go through the others, and draw the row.
    """
    A, C = basin.iterate.A, basin.iterate.C.copy()
    order = np.argsort(basin.usage * basin.spacing**2, kind="stable")
    if attempt:
        C[order[attempt % len(A)]] = one_row_each(sample, [draw(sample, basin.errors**2, rng)])
    else:
        wanted = _most_wanted(problem, sample, basin, ridge)[:count].tolist()
        C[order[: len(wanted)]] = one_row_each(sample, wanted)
    moved = C @ sample.X
    return Iterate(moved, warm_start(basin.iterate.U, A, moved, ridge), C)


def _most_wanted(problem: Problem, sample: Sample, basin: Basin, ridge: float) -> np.ndarray:
    """The rows that are worst described, beginning with those whose residual most others share."""
    A, there = basin.iterate.A, SampleSUpdate(sample, problem.K, ridge, problem.base.unit)
    there.use(A)
    there.solve(basin.iterate.U)
    there.products()  # which fills any gaps
    worst = np.argsort(-basin.errors, kind="stable")[:_WORST_ROWS]
    own = (there.X[worst] - there.S[worst] @ A).T
    shared = sample.w @ np.square((there.X @ own - there.S @ (A @ own)).clip(0.0))
    return worst[np.argsort(-shared * reciprocal(np.square(own).sum(axis=0)), kind="stable")]


def _distinct(problem: Problem, basins: list[Basin]) -> list[Basin]:
    """The best basin, and the next best that are unlike it and each other."""
    best, *others = sorted(basins, key=lambda basin: basin.objective)
    limit, kept = best.objective + _KEPT_MARGIN * problem.scale(best.objective), [best]
    for basin in others:
        if basin.objective < limit and not any(each.holds(basin.iterate.A) for each in kept):
            kept.append(basin)
    return kept[:_KEPT]


def _effort(problem: Problem) -> float:
    """The seconds that starts may take, as `step_cost` counts them."""
    d = problem.base.row_size if problem.wide else problem.base.shape[1]
    one_pass = 2e-9 * problem.n_rows * (d + 8 * problem.K)
    least = _FAIR_SECONDS if problem.fairness.design.levels else _PLAIN_SECONDS
    return least + min(_MOST_EXTRA_SECONDS, 10 * one_pass)


def spacing(A: np.ndarray) -> np.ndarray:
    """The distance, (K,), of each of the archetypes A, (K, d), from the nearest other."""
    return (cdist(A, A) + np.diag(np.full(len(A), np.inf))).min(axis=1)
