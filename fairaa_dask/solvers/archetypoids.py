"""The solver that makes every archetype one real row: the default one, with swaps as its C update.

It starts from ordinary archetypes on the sample, and one read brings their nearest rows. Each pass
then judges a set of rows on all the data, and brings the rows that could replace one of them.
"""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from fairaa_dask.errors import InputError
from fairaa_dask.numerics.c_update import entry_scores
from fairaa_dask.numerics.model import Model
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes.archetypoids import (
    BLOCK_WEIGHTS,
    CandidatesScan,
    SwapPassScan,
    SwapRanking,
    may_be_archetypoids,
)
from fairaa_dask.passes.s_update import Search
from fairaa_dask.solvers import few_pass
from fairaa_dask.solvers.alternation import Iterate
from fairaa_dask.solvers.few_pass import EvaluatedPoint, State
from fairaa_dask.solvers.pool import SampleBasis, with_candidates
from fairaa_dask.solvers.problem import Pass, Problem, Solution, Steps
from fairaa_dask.solvers.sample import Sample
from fairaa_dask.solvers.starts import best_start
from fairaa_dask.solvers.starts.guesses import one_row_each
from fairaa_dask.solvers.swaps import RowSet, SwapSearch

MAX_ITER = few_pass.MAX_ITER
_CANDIDATES = 32
"""The most rows that a read brings for each score. A search would try hardly any more."""
_PROXIMAL_WEIGHT = 0.1
"""Favours nearer rows once a pass has rejected a set. A second rejection ends the swaps."""
_SAME = 1e-9
"""Rows that differ by less than this share of their values are equal but for rounding."""

describe = few_pass.describe


def start(problem: Problem) -> State:
    """The state before the first read, whose trial is the sample's ordinary archetypes."""
    none = problem.base.rows.none()
    sample = Sample.of(problem.base, none, problem.fairness)
    if problem.base.complete:
        _check_enough(problem, _eligible(problem, sample))
    iterate, ridge = best_start(problem, sample)
    search = _search(problem, sample, iterate.A, np.zeros(iterate.A.shape))
    return State(SampleBasis.bare(problem, sample).point(iterate), search, ridge, none)


def solve(problem: Problem, state: State) -> Steps[Solution]:
    """Minimise ‖X − SCX‖² + λ‖ZS‖² with a single 1 in each row of C."""
    if state.best is None:
        state = yield from _first_rows(problem, state)
    while state.search is not None and not state.done:
        tried, pool = yield from _judge(problem, state, f"pass {len(state.losses) + 1}")
        earlier, state = state.best, few_pass.keep_better(problem, state, tried)
        state = _swap(problem, replace(state, pool=pool), tried, earlier)
        yield state
    solution = yield from few_pass.solve(problem, state)  # only U still moves
    sample = Sample.of(problem.base, state.pool, problem.fairness)
    sample = replace(sample, X=sample.X[_eligible(problem, sample)])
    gap = few_pass.frank_wolfe_gap(sample, solution.point.A, solution.sums)
    return replace(solution, hull_gap=gap)


def plain_on_sample(problem: Problem, sample: Sample, others: np.ndarray) -> Model:
    """Plain archetypoids among the sample's rows and the rows `others`, (K, d), with no read."""
    n, K = len(sample.X), len(others)
    ordinary, ridge = best_start(problem, sample)
    eligible = np.append(_eligible(problem, sample), n + np.arange(K))
    sample = _with_weightless(sample, others)
    search = SwapSearch(problem, sample.in_own_span(), eligible, ridge)
    found = search.from_archetypes(np.pad(ordinary.C, [(0, 0), (0, K)]), ordinary.U)
    return Model(
        problem.base.feature_map, problem.fairness, sample.X[found.positions], found.U, ridge
    )


def cost_of_rival_rows(problem: Problem, solution: Solution) -> float | None:
    """The share of the variance that is lost if the sample's other rows replace all K chosen ones.

    It takes no read. It is None if there are not that many other rows.
    """
    sample, point = (
        Sample.of(problem.base, problem.base.rows.none(), problem.fairness),
        solution.point,
    )
    eligible = _eligible(problem, sample)
    eligible = eligible[
        cdist(sample.X, point.A).min(axis=1)[eligible] > _SAME * np.abs(point.A).max()
    ]
    if len(eligible) < problem.K or not sample.tss:
        return None
    chosen = len(sample.X) + np.arange(problem.K)
    searched = _with_weightless(sample, point.A).in_own_span()
    search = SwapSearch(problem, searched, eligible, solution.ridge)
    return search.cost_of_replacing(chosen, point.U) / sample.tss


def _with_weightless(sample: Sample, X: np.ndarray) -> Sample:
    """The sample followed by the rows X, (rows, d), which may be chosen but count for nothing."""
    return replace(
        sample,
        X=np.vstack([sample.X, X]),
        z=np.vstack([sample.z, sample.z[[0] * len(X)]]),
        w=np.append(sample.w, np.zeros(len(X))),
        gaps=None if sample.gaps is None else np.vstack([sample.gaps, np.zeros(X.shape, bool)]),
    )


def _first_rows(problem: Problem, state: State) -> Steps[State]:
    """Replace the ordinary archetypes of the trial by the best rows that a search finds."""
    tried, pool = yield from _judge(problem, state, "finding the nearest rows")
    sample = Sample.of(problem.base, pool, problem.fairness)
    _check_enough(problem, eligible := _eligible(problem, sample))
    _, ordinary = SampleBasis.around(problem, sample, state.trial)
    if problem.base.complete:
        searched, correction = sample.in_own_span(), None
    else:
        at_trial = replace(state, best=tried), [(1.0, tried)]
        searched, correction = sample, few_pass.sample_correction(problem, sample, *at_trial)
    search = SwapSearch(problem, searched, eligible, state.ridge, correction)
    found = search.from_archetypes(ordinary.C, ordinary.U)
    return _trying(problem, replace(state, pool=pool), sample, found)


def _judge(problem: Problem, state: State, title: str) -> Steps[tuple[EvaluatedPoint, Rows]]:
    """Evaluate the trial in one pass. Return it, and the pool with that pass's candidates."""
    steps = few_pass.update_S(problem, replace(state, search=None), title)
    scan = next(steps).scan
    if not problem.base.complete:
        scan = SwapPassScan(scan, _candidates_scan(problem, state))
    try:
        steps.send((yield Pass(scan, title)))
    except StopIteration as end:
        tried, candidates = end.value
    return tried, with_candidates(state.pool, candidates.rows) if candidates else state.pool


def _swap(
    problem: Problem, state: State, tried: EvaluatedPoint, earlier: EvaluatedPoint | None
) -> State:
    """Swap rows of the best set for others of the sample and the pool, or else go on to settle U.

    `tried` is the last pass's point, and `earlier` the best before it.
    """
    best = state.best
    assert best is not None
    settled = replace(state, search=None)
    if tried is not best:
        if state.proximal_weight:
            return few_pass.update_U(problem, settled, best)
        state = replace(state, proximal_weight=_PROXIMAL_WEIGHT)
    if problem.base.complete:  # the first search saw every row
        return few_pass.update_U(problem, settled, best)

    sample = Sample.of(problem.base, state.pool, problem.fairness)
    points = few_pass.secant(best, earlier if tried is best else tried)
    correction = few_pass.sample_correction(problem, sample, state, points)
    positions = np.array([np.argmax(sample.ids == row) for row in best.point.C.indices])
    eligible = _eligible(problem, sample, positions)
    search = SwapSearch(problem, sample, eligible, state.ridge, correction)
    found = search.from_rows(positions, best.point.U)
    if set(sample.ids[found.positions]) in [set(each.point.C.indices) for each in (best, tried)]:
        return few_pass.update_U(problem, settled, best)
    return _trying(problem, state, sample, found)


def _trying(problem: Problem, state: State, sample: Sample, found: RowSet) -> State:
    """The state whose next pass evaluates `found`. The pool keeps its rows and the best set's."""
    A, C = sample.X[found.positions], one_row_each(sample, found.positions.tolist())
    trial = SampleBasis.bare(problem, sample).point(Iterate(A, found.U, C))
    used = [point.C.indices for point in (trial, state.best.point if state.best else trial)]
    pool = state.pool[np.isin(state.pool.ids, used)]
    search = _search(problem, Sample.of(problem.base, pool, problem.fairness), A, found.slopes)
    return replace(state, trial=trial, search=search, pool=pool)


def _search(problem: Problem, sample: Sample, A: np.ndarray, slopes: np.ndarray) -> Search:
    """Ask the next read only for rows that beat the sample's, by the ranking at A and `slopes`."""
    if problem.base.complete:
        return Search(slopes, np.zeros(0), 0)
    eligible = _eligible(problem, sample)
    size = min(_CANDIDATES, max(1, problem.budget.candidates(problem.K) // len(BLOCK_WEIGHTS)))
    if len(eligible) < problem.K:  # then the read must show whether the data have enough
        size = max(size, problem.K)
    scores = SwapRanking.of(A, slopes).scores(sample.X)[eligible]
    return Search(slopes, entry_scores(scores.T, size), size)


def _candidates_scan(problem: Problem, state: State) -> CandidatesScan:
    assert state.search is not None
    ranking = SwapRanking.of(state.trial.A, state.search.directions)
    return CandidatesScan(problem.base.feature_map, ranking, state.search.limits, state.search.size)


def _eligible(problem: Problem, sample: Sample, chosen: np.ndarray | None = None) -> np.ndarray:
    """The positions of the sample's rows that may be archetypoids.

    Of equal rows only one counts: that among the positions `chosen`, or else the first.
    """
    contents = [hash(x.tobytes()) for part in sample.parts for x in part.X]
    allowed = np.concatenate(
        [may_be_archetypoids(x, problem.base.feature_map) for x in sample.parts]
    )
    ordered = [*np.flatnonzero(allowed)[::-1], *(() if chosen is None else chosen)]
    return np.array(sorted({contents[i]: i for i in ordered}.values()), np.intp)


def _check_enough(problem: Problem, eligible: np.ndarray) -> None:
    if len(eligible) < problem.K:
        raise InputError(
            f"{problem.K} archetypoids need as many different rows, and the data have "
            f"{len(eligible)} that can serve. A row cannot if it lacks a value, has the weight 0 "
            "or is an outlier. Use fewer archetypes, or leave out columns with gaps."
        )
