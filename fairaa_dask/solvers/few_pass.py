"""The default solver: exact S and C updates in turn, with as few reads of X as it can manage.

The S update is a pass over all rows. The C update needs no read: it descends on the sample, whose
gradients are corrected to agree with that pass. docs/model.md gives the mathematics.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fairaa_dask.numerics.c_update import TopK, entry_scores, scores_along
from fairaa_dask.numerics.design import reciprocal
from fairaa_dask.numerics.dual import newton_step, typical_curvature, typical_jacobian
from fairaa_dask.numerics.model import Sums
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.wide.subspace import Stack, Subspace
from fairaa_dask.passes.s_update import PassResult, Search, SUpdateScan
from fairaa_dask.passes.sketch import ArchetypesScan
from fairaa_dask.solvers.alternation import (
    Alternation,
    Correction,
    DualTerms,
    SampleSUpdate,
    steps_allowed,
)
from fairaa_dask.solvers.pool import SampleBasis, trimmed, wide_pool, with_candidates
from fairaa_dask.solvers.problem import Pass, Point, Problem, Solution, Steps
from fairaa_dask.solvers.sample import Sample, not_among
from fairaa_dask.solvers.sketched import ShortRows
from fairaa_dask.solvers.starts import best_start
from fairaa_dask.solvers.wide import descend_wide

MAX_ITER = 100
_CONSTRAINT_TOLERANCE = 3e-6
"""The largest dual residual, as a difference of means, at which a fit may stop. It is a third of
the gap that the manual promises, which leaves room for S in single precision."""
_SURE_GAIN, _SURE_GAP = 50, 1e-3
"""A last move may go unchecked if it promises at most so many tolerances, from within this gap."""
_TRUSTED_DISTANCE = 1.5
"""A part is trusted in full while its gradient's squared distance from the sample's is at most so
many times the sample's variance. At 2, the part would be as far from the truth as the sample."""
_FIRST_PROXIMAL_WEIGHT = 0.02
"""After a first rejected pass. Small, since it grows at each further rejection."""
_LEAST_PROXIMAL_WEIGHT = 1e-6
"""Keeps an archetype that the sample's rows do not use from drifting."""
_DUAL_PROXIMAL_WEIGHT = 1e-3
"""The corrected sample may be unable to meet the constraint, and then only this bounds U."""
_PROXIMAL_GROWTH = 4
"""Multiplies the proximal weight after a rejected pass, so that few passes are wasted."""
_PROXIMAL_DECAY = 3
"""Divides it after an accepted pass. It is below the growth, so that the two cannot cycle."""
_DESCENT_PRECISION = 100
"""The sample's descent stops this far inside the tolerance, since its small gains add up."""
_NEGLIGIBLE_SHARE = 3e-4
"""It also stops at a step that adds this share of its gain, since the next pass redirects it."""
_CONSTRAINT_MARGIN = 30
"""The sample meets the constraint this much more closely, to leave room for sampling error."""
_WIDE_CANDIDATES = 2048
"""The most rows that a pass brings for an archetype of wide data, which averages many."""
_KNOWN_CANDIDATES = 8
"""On wide data, at most one in so many of a pass's candidates is a row that is held already."""
_BACKTRACK_RANGE = (0.05, 0.7)
"""The shares of an overshot step on U that the next may take, so it shrinks but still moves."""


@dataclass(frozen=True, eq=False)
class EvaluatedPoint:
    """A point, with what the S update of all rows gave there."""

    point: Point
    sums: Sums
    dual_value: float
    """RSS + ε‖S‖² + 2⟨U, ZS⟩ − ‖U‖²/λ."""
    residual: np.ndarray
    """ZS − U/λ, of shape (m, K), which is zero at the right U."""
    newton: np.ndarray
    """The Newton step for U, of shape (m, K)."""

    @property
    def shortfall(self) -> float:
        """What `dual_value` would gain if U were right."""
        return float(np.vdot(self.residual, self.newton))

    @property
    def merit(self) -> float:
        """The figure by which points compare. RSS alone would reward breaking the constraint."""
        return self.dual_value + 2 * self.shortfall

    def projected(self, subspace: Subspace) -> "EvaluatedPoint":
        """The same point and sums, with A and Q in the coordinates of `subspace`."""
        point = replace(self.point, A=subspace.project(self.point.A))
        return replace(self, point=point, sums=replace(self.sums, Q=subspace.project(self.sums.Q)))


@dataclass(frozen=True, eq=False)
class State:
    """Everything that the solver needs to go on."""

    trial: Point
    """The point that the next pass evaluates."""
    search: Search | None
    """The candidate rows that it looks for. None once A has settled and only U still moves."""
    ridge: float
    pool: Rows
    """The rows beyond the sample that archetypes may be made of."""
    best: EvaluatedPoint | None = None
    proximal_weight: float = 0.0
    """The weight of a term that holds A near the best point after a pass was rejected."""
    losses: tuple[float, ...] = ()
    hull_gap: float = np.nan
    converged: bool = False
    done: bool = False


def start(problem: Problem) -> State:
    """The state before the first pass: the best of many starts on the sample."""
    if problem.short:
        return _short_start(problem, problem.short)
    sample = problem.sample()
    iterate, ridge = best_start(problem, sample)
    trial = SampleBasis.bare(problem, sample).point(iterate)
    if problem.base.complete and iterate.converged:
        return State(trial, None, ridge, problem.base.rows.none())
    slopes, _, X = _sample_gradients(problem, sample, trial, ridge)
    if problem.wide:
        search = _wide_search(problem, slopes, slopes @ X.T)
        return State(trial, search, ridge, problem.base.rows.none())
    return State(trial, _search(problem, X, slopes), ridge, problem.base.rows.none())


def _short_start(problem: Problem, short: ShortRows) -> State:
    """The best of many starts on the short rows. Its A is an estimate until it is `_formed`.

    The first pass is to bring the rows that weigh most in the archetypes.
    """
    small, r = problem.shortened(), len(short.axes)
    sample = small.sample(embedded=not small.wide)
    iterate, ridge = best_start(small, sample)
    A, C = iterate.A[:, :r] @ short.axes, SampleBasis.bare(small, sample).C(iterate)
    trial = Point(A, iterate.U, C, problem.base.feature_map.linear.restored(A))
    narrow, size = short.sample(problem.fairness, r), problem.budget.candidates(problem.K)
    slopes = _sample_gradients(problem, narrow, replace(trial, A=iterate.A[:, :r]), ridge)[0]
    search = Search(slopes @ short.axes, entry_scores(slopes @ narrow.X.T, size + 1), size)
    return State(trial, search, ridge, problem.base.rows.none())


def _formed(problem: Problem, point: Point) -> Steps[Point]:
    """The point with A = CX, which takes a read."""
    feature_map = problem.base.feature_map.linear
    archetypes = yield Pass(ArchetypesScan(feature_map, point.C.tocsc()), "forming the archetypes")
    archetypes[:, np.isnan(feature_map.centre)] = np.nan
    return replace(point, A=feature_map.embed(archetypes), archetypes=archetypes)


def solve(problem: Problem, state: State) -> Steps[Solution]:
    """Minimise ‖X − SCX‖² + λ‖ZS‖². S is never held, only sums over it."""
    if state.best is None and state.search is not None:
        if problem.short:
            state = replace(state, trial=(yield from _formed(problem, state.trial)))
        for part in problem.parts:
            state = yield from approach(problem, state, part)
    while not state.done:
        tried, candidates = yield from update_S(problem, state, "pass")
        earlier, state = state.best, keep_better(problem, state, tried)
        if state.search is not None:
            state = update_C(problem, state, tried, earlier, candidates)
        else:  # the archetypes have settled, but the constraint is not yet met
            state = update_U(problem, state, tried)
        yield state
    found = _solution(state)
    if problem.base.complete and np.isnan(found.hull_gap):  # no C update was needed
        return replace(found, hull_gap=frank_wolfe_gap(problem.sample(), found.point.A, found.sums))
    return found


def update_S(
    problem: Problem, state: State, title: str
) -> Steps[tuple[EvaluatedPoint, TopK | None]]:
    """Solve every row's mixture at the trial point, in one pass.

    Return the point with its sums, and the rows that could improve the archetypes.
    """
    found: PassResult = yield Pass(_scan(problem, state), f"{title} {len(state.losses) + 1}")
    return _evaluated(problem, state, found.sums), found.candidates


def approach(problem: Problem, state: State, part: slice) -> Steps[State]:
    """Move the archetypes by what a `part` of the blocks shows, whose sums stand for all rows'.

    That estimate cannot be compared with another, so the state still has no best point.
    """
    title = f"reading 1/{part.step} of the rows"
    found: PassResult = yield Pass(_scan(problem, state), title, part)
    assert found.candidates is not None
    tried = _evaluated(problem, state, _for_all_rows(problem, found.sums))
    trust, rss = _trust(problem, state, tried.sums)
    state = replace(state, best=tried, pool=with_candidates(state.pool, found.candidates.rows))
    return replace(_move(problem, state, [(trust, tried)], problem.tolerance(rss))[0], best=None)


def _for_all_rows(problem: Problem, sums: Sums) -> Sums:
    """A part's sums, scaled to the weight of all rows, and with Z centred on the part's mean."""
    per_weight = float(reciprocal(sums.P.sum()))
    ZS = sums.ZS - np.outer(sums.ZS.sum(axis=1), per_weight * sums.P.sum(axis=0))
    factor = problem.base.observed.weight * per_weight
    return Sums(*(factor * each for each in vars(replace(sums, ZS=ZS)).values()))


def _trust(problem: Problem, state: State, sums: Sums) -> tuple[float, float]:
    """How far to go by a part's `sums` at the trial point, from 0 to 1, and the sample's RSS there.

    In sorted data a few blocks are unlike the rest. Their gradient is then farther from the
    sample's than the sample's own error can explain, and the sample is the better guide.
    """
    sample, A = Sample.of(problem.base, state.pool, problem.fairness), state.trial.A
    s_update = SampleSUpdate(sample, problem.K, state.ridge, problem.base.unit)
    s_update.use(A)
    s_update.solve(state.trial.U)
    P, Q = s_update.products()
    errors, S = s_update.errors().clip(0.0), s_update.S
    random = sample.w - np.concatenate([rows.w for rows in sample.parts])
    variance = (sample.w * random) @ (errors * np.einsum("ik,ik->i", S, S))
    distance = np.square(sums.slope(A) - (P @ A - Q)).sum()
    trust = min(1.0, _TRUSTED_DISTANCE * variance / distance) if distance else 1.0
    return float(trust), float(sample.w @ errors)


def _scan(problem: Problem, state: State) -> SUpdateScan:
    search = None if problem.base.complete else state.search
    model, sparse = problem.model(state.trial, state.ridge), problem.size_share < 1
    return SUpdateScan(model, problem.base.observed, search, sparse_rows=sparse)


def _evaluated(problem: Problem, state: State, sums: Sums) -> EvaluatedPoint:
    """The trial point, given the `sums` of the S update there."""
    point, design, terms = state.trial, problem.fairness.design, DualTerms(0.0, 1 / problem.lam)
    value = sums.rss(problem.tss, point.A) + state.ridge * float(sums.P.trace())
    newton = residual = terms.residual(point.U, sums.ZS)
    if design.levels:
        jacobian = typical_jacobian(point.A, state.ridge + problem.base.unit)
        newton = newton_step(design, sums.H, residual, terms.penalty, jacobian)
    value += terms.value(point.U, sums.ZS)
    return EvaluatedPoint(point, sums, value, residual, newton)


def update_C(
    problem: Problem,
    state: State,
    tried: EvaluatedPoint,
    earlier: EvaluatedPoint | None,
    candidates: TopK | None,
) -> State:
    """Move the archetypes from the best point, among the rows of the sample and the pool.

    `tried` is the last pass's point, and `earlier` the best before it. If the move promises less
    than the tolerance, the archetypes have settled, and only U goes on.
    """
    best, tolerance = state.best, problem.tolerance(state.losses[-1])
    assert best is not None
    accepted = best is tried
    proximal_weight = (
        state.proximal_weight / _PROXIMAL_DECAY
        if accepted
        else max(_FIRST_PROXIMAL_WEIGHT, _PROXIMAL_GROWTH * state.proximal_weight)
    )
    pool = with_candidates(state.pool, candidates.rows) if candidates else state.pool
    state = replace(state, proximal_weight=proximal_weight)
    points = secant(best, earlier if accepted else tried)
    move = partial(_move, problem, points=points, tolerance=tolerance)
    moved, gain = move(replace(state, pool=pool))
    # If the rows at hand had nothing more to give, the sample has foretold this pass rightly.
    if accepted and _is_small(problem, best, gain, tolerance) and move(state)[1] < tolerance:
        return _ended_at_trial(moved)
    # The first pass looked for rows where the sample alone pointed, unless more rows had a say.
    informed = len(state.losses) > 1 or problem.parts or problem.short or problem.base.complete
    if gain >= tolerance or not informed:
        return moved
    return update_U(problem, replace(moved, search=None), best)


def _is_small(problem: Problem, best: EvaluatedPoint, gain: float, tolerance: float) -> bool:
    """Whether a move from `best` that promises this `gain` may be the last, unchecked."""
    gap = problem.fairness.design.as_gap(best.residual)
    return problem.scored_later and gain <= _SURE_GAIN * tolerance and gap <= _SURE_GAP


def _ended_at_trial(state: State) -> State:
    """End at the trial point. It keeps the best point's sums, but for the ZS that it aims at."""
    assert state.best is not None
    sums = replace(state.best.sums, ZS=state.best.sums.ZS - state.best.residual)
    best = replace(state.best, point=state.trial, sums=sums)
    return replace(state, best=best, converged=True, done=True)


def _move(
    problem: Problem, state: State, points: list[tuple[float, EvaluatedPoint]], tolerance: float
) -> tuple[State, float]:
    """Descend from the first of `points` on the sample that they correct.

    Return the state with its next trial, search and pool, and the gain that the trial promises.
    """
    if problem.wide:
        return _move_wide(problem, state, points, tolerance)
    best, pool = points[0][1], state.pool
    sample = Sample.of(problem.base, pool, problem.fairness)
    basis, iterate = SampleBasis.around(problem, sample, best.point)
    correction = sample_correction(problem, sample, state, points)
    descent = Alternation(problem, sample, iterate, state.ridge, correction, basis.atoms)
    descent.run(steps_allowed(problem, sample), tolerance / _DESCENT_PRECISION, _NEGLIGIBLE_SHARE)
    slopes, trial = _settled_slopes(descent, tolerance), basis.point(descent.iterate)

    completed = replace(sample, X=descent.s_update.X, gaps=None)
    if not problem.base.complete:
        pool = trimmed(problem, completed, [best.point, trial], slopes)
    hull_gap = frank_wolfe_gap(completed, best.point.A, best.sums)
    search = _search(problem, completed.X, slopes)
    return replace(state, trial=trial, search=search, pool=pool, hull_gap=hull_gap), descent.gain


def _move_wide(
    problem: Problem, state: State, points: list[tuple[float, EvaluatedPoint]], tolerance: float
) -> tuple[State, float]:
    """Do as `_move` does, in a subspace that holds the points and the pass's gradient."""
    base, best = problem.base, points[0][1]
    # Archetypes may use most of the random rows, which must go on standing for the others.
    pool = not_among(state.pool, base.rows)
    sample = Sample.of(base, pool, problem.fairness, embedded=False)
    held = [base.operand, base.operand_of(pool)]
    basis, iterate = SampleBasis.around(problem, sample, best.point, Stack(held))
    directions = [best.sums.slope(iterate.A), *(each.point.A for _, each in points)]
    axes = problem.short.axes if problem.short else base.axes(problem.K)
    subspace = Subspace.of(Stack([*held, basis.atoms]), axes, *directions)

    def correct(narrow: Sample, subspace: Subspace) -> Correction:
        seen = [(share, each.projected(subspace)) for share, each in points]
        return sample_correction(problem, narrow, replace(state, best=seen[0][1]), seen)

    found = descend_wide(problem, sample, subspace, iterate, state.ridge, tolerance, correct)
    slopes, subspace = _settled_slopes(found.alternation, tolerance), found.subspace
    trial = basis.point(replace(found.iterate, U=found.alternation.iterate.U))

    at_hand = replace(sample, X=subspace.coordinates[: len(sample.w)])
    search = _wide_search(problem, slopes @ subspace.axes, slopes @ at_hand.X.T)
    seen = best.projected(subspace)
    hull_gap = frank_wolfe_gap(at_hand, seen.point.A, seen.sums)
    pool = wide_pool(problem, sample, [best.point, trial])
    return replace(state, trial=trial, search=search, pool=pool, hull_gap=hull_gap), found.gain


def _settled_slopes(descent: Alternation, tolerance: float) -> np.ndarray:
    """Make U right where a descent ended, and return its corrected PA − Q there, (K, d)."""
    descent.settle(tolerance / _DESCENT_PRECISION, _CONSTRAINT_TOLERANCE / _CONSTRAINT_MARGIN)
    return descent.slopes()


def update_U(problem: Problem, state: State, tried: EvaluatedPoint) -> State:
    """Stop if the best point meets the constraint, and otherwise take a Newton step on U.

    If the last step, to `tried`, overshot, the next is a shorter one in the same direction.
    """
    best = state.best
    assert best is not None
    if _meets_constraint(problem, best, problem.tolerance(state.losses[-1])):
        return replace(state, converged=True, done=True)
    step = best.newton
    if tried is not best:
        step = tried.point.U - best.point.U
        before, after = np.vdot(best.residual, step), np.vdot(tried.residual, step)
        share = np.clip(before / (before - after), *_BACKTRACK_RANGE) if before > after else 0.5
        step = step * share
    return replace(state, trial=replace(best.point, U=best.point.U + step))


def solve_S(problem: Problem, point: Point, ridge: float) -> Steps[Solution]:
    """Find the exact S for archetypes that stand still, by moving U alone."""
    state = State(trial=point, search=None, ridge=ridge, pool=problem.base.rows.none())
    while not state.done:
        tried, _ = yield from update_S(problem, state, "exact S, pass")
        state = update_U(problem, keep_better(problem, state, tried), tried)
    return _solution(state)


def describe(problem: Problem, state: State) -> str:
    """The objective and the gap at the best point so far."""
    assert state.best is not None
    observed = problem.base.observed
    gap = f", gap {observed.gap(state.best.sums.group_sums):.2g}" if observed.levels else ""
    return f"objective {state.losses[-1]:.7g}{gap}"


def frank_wolfe_gap(sample: Sample, A: np.ndarray, sums: Sums) -> float:
    """The most that moving the archetypes A, of shape (K, d), among the sample's rows can gain."""
    slopes = sums.slope(A)
    gaps = np.einsum("kd,kd->k", slopes, A) - scores_along(slopes, sample.X).min(axis=1)
    return 2 * float(np.maximum(gaps, 0.0).sum())


def _solution(state: State) -> Solution:
    assert state.best is not None
    point, sums = state.best.point, state.best.sums
    return Solution(point, state.ridge, sums, state.losses, state.converged, state.hull_gap)


def keep_better(problem: Problem, state: State, tried: EvaluatedPoint) -> State:
    """Count an iteration, and make `tried` the best point unless it is worse."""
    best = tried if state.best is None or _is_better(problem, state, tried) else state.best
    losses = (*state.losses, problem.objective(best.point.A, best.sums))
    return replace(state, best=best, losses=losses, done=len(losses) >= problem.max_iter)


def _is_better(problem: Problem, state: State, tried: EvaluatedPoint) -> bool:
    best, rounding = state.best, 1e-14 * problem.tss
    assert best is not None
    if state.search is not None:
        return tried.merit <= best.merit + rounding
    # With A fixed, U climbs the dual. Near the top the climb is lost in rounding.
    gap = problem.fairness.design.as_gap
    return tried.dual_value > best.dual_value + rounding or gap(tried.residual) < gap(best.residual)


def _meets_constraint(problem: Problem, best: EvaluatedPoint, tolerance: float) -> bool:
    gap = problem.fairness.design.as_gap(best.residual)
    # At a finite λ, the objective lies above the dual by exactly λ‖r‖².
    excess = problem.lam * np.square(best.residual).sum() if np.isfinite(problem.lam) else 0.0
    near = gap <= _CONSTRAINT_TOLERANCE and max(best.shortfall, excess) <= tolerance
    return near or gap <= 1e-12


def sample_correction(
    problem: Problem, sample: Sample, state: State, points: list[tuple[float, EvaluatedPoint]]
) -> Correction:
    """Full − sample for both gradients at the weighted `points`, plus the proximal terms."""
    assert state.best is not None
    A, U = state.best.point.A, state.best.point.U
    proximal = (_LEAST_PROXIMAL_WEIGHT + state.proximal_weight) * state.best.sums.P
    curvature = typical_curvature(problem.fairness.design, A, problem.base.unit)
    dual_proximal = (0.0 if problem.base.complete else _DUAL_PROXIMAL_WEIGHT) * curvature

    Q, offset = proximal @ A, dual_proximal * U
    for share, each in [] if problem.base.complete else points:  # all rows need no correcting
        slopes, ZS, _ = _sample_gradients(problem, sample, each.point, state.ridge)
        Q += share * (slopes - each.sums.slope(each.point.A))
        offset += share * (each.sums.ZS - ZS)
    return Correction(proximal, Q, DualTerms(offset, 1 / problem.lam + dual_proximal))


def secant(
    best: EvaluatedPoint, other: EvaluatedPoint | None
) -> list[tuple[float, EvaluatedPoint]]:
    """The last two passes, weighted to stand for the point on their line where the slope is 0.

    Where the sample has too little curvature its steps overshoot, pass after pass. This
    mends that, and lets even a rejected pass teach something.
    """
    if other is None:
        return [(1.0, best)]
    step, dual_step = other.point.A - best.point.A, other.point.U - best.point.U
    here, there = (
        np.vdot(each.sums.slope(each.point.A), step) - np.vdot(each.residual, dual_step)
        for each in (best, other)
    )
    share = float(np.clip(here / (here - there), 0.0, 0.5)) if there > here else 0.0
    return [(1 - share, best), (share, other)]


def _sample_gradients(
    problem: Problem, sample: Sample, point: Point, ridge: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sample's PA − Q, (K, d), its ZS, (m, K), and its completed rows, (n, d), at `point`."""
    s_update = SampleSUpdate(sample, problem.K, ridge, problem.base.unit)
    s_update.use(point.A)
    ZS, _ = s_update.solve(point.U)
    P, Q = s_update.products()
    return P @ point.A - Q, ZS, s_update.X


def _search(problem: Problem, X: np.ndarray, slopes: np.ndarray) -> Search:
    """Ask the next pass only for rows that beat the sample's X, (n, d), along `slopes`, (K, d).

    Without that limit, a block's candidates could outweigh the block.
    """
    size = problem.budget.candidates(problem.K)
    if problem.base.complete:  # every row is at hand, so no pass will search
        return Search(slopes, np.full(problem.K, -np.inf), size)
    return Search(slopes, entry_scores(scores_along(slopes, X), size), size)


def _wide_search(problem: Problem, slopes: np.ndarray, scores: np.ndarray) -> Search:
    """Ask for rows along `slopes`, (K, d), that beat nearly all the `scores`, (K, n), at hand.

    An archetype's own rows are many and score alike, so they would otherwise fill the list.
    """
    size = problem.wide_budget.candidates(problem.K, _WIDE_CANDIDATES)
    return Search(slopes, entry_scores(scores, max(1, size // _KNOWN_CANDIDATES)), size)
