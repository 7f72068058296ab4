"""The default solver: exact S and C updates, with as few reads of X as it can manage.

    state = start(problem)
    while not state.done:
        state = advance(problem, state, <the result of the pass `request(problem, state)`>)

A pass makes the exact S update on all rows. Between passes the updates alternate on the sample,
whose gradients are corrected by the difference that the last pass showed. A state holds all that
is needed to go on.
"""

from dataclasses import dataclass, replace

import numpy as np

from fairaa_dask.numerics.dual import newton_step, typical_curvature, typical_jacobian
from fairaa_dask.numerics.hull import scores_along
from fairaa_dask.numerics.model import Sums
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.shortlist import entry_scores
from fairaa_dask.passes.mixing import Findings, MixingScan, Search
from fairaa_dask.solvers.alternation import Alternation, Correction, steps_allowed
from fairaa_dask.solvers.balance import DualTerms, SampleMixer
from fairaa_dask.solvers.pool import Frame, trimmed, with_candidates
from fairaa_dask.solvers.problem import Point, Problem, Solution
from fairaa_dask.solvers.sample import Sample
from fairaa_dask.solvers.starts import best_start

BALANCED = 3e-6
"""The largest dual residual, as a difference of means, at which a fit may stop."""

_FIRST_CAUTION = 0.02


@dataclass(frozen=True, eq=False)
class Visit:
    """A point, and what a pass found there."""

    point: Point
    sums: Sums
    dual_value: float
    """RSS + ε‖S‖² + 2⟨U, ZS⟩ − ‖U‖²/λ."""
    residual: np.ndarray
    newton: np.ndarray

    @property
    def shortfall(self) -> float:
        """What `dual_value` would gain if U were right."""
        return float(np.vdot(self.residual, self.newton))

    @property
    def merit(self) -> float:
        """RSS alone would reward breaking the constraint."""
        return self.dual_value + 2 * self.shortfall


@dataclass(frozen=True, eq=False)
class State:
    trial: Point
    """Where the next pass goes."""
    search: Search | None
    """The candidate rows that it looks for. None once A has settled and only U still moves."""
    ridge: float
    pool: Rows
    best: Visit | None = None
    caution: float = 0.0
    """μ, the weight of a term that holds A near the best point after a pass was rejected."""
    losses: tuple[float, ...] = ()
    hull_gap: float = np.nan
    converged: bool = False
    done: bool = False


def start(problem: Problem) -> State:
    sample = Sample.of(problem.base, problem.base.rows.none(), problem.fairness)
    iterate, ridge = best_start(problem, sample)
    trial = Frame.bare(problem, sample).point(iterate)
    slopes, _ = _sample_gradients(problem, sample, trial, ridge)
    return State(trial, _search(problem, sample, slopes), ridge, problem.base.rows.none())


def request(problem: Problem, state: State) -> MixingScan:
    search = None if problem.base.complete else state.search
    return MixingScan(problem.model(state.trial, state.ridge), problem.base.observed, search)


def advance(problem: Problem, state: State, found: Findings) -> State:
    visit = _visit(problem, state, found.sums)
    accepted = _is_better(problem, state, visit)
    best = visit if accepted or state.best is None else state.best
    other = state.best if accepted else visit
    losses = (*state.losses, problem.objective(best.point.A, best.sums))
    state = replace(state, best=best, losses=losses, done=len(losses) >= problem.max_iter)
    enough = problem.tol * problem.scale(losses[-1])

    if state.search is not None:
        pool = (
            with_candidates(state.pool, found.candidates.rows) if found.candidates else state.pool
        )
        caution = state.caution / 3 if accepted else max(_FIRST_CAUTION, 4 * state.caution)
        state, promised = _propose(
            problem, replace(state, pool=pool, caution=caution), other, enough
        )
        if promised >= enough or len(losses) == 1:
            return state
        state, visit = replace(state, search=None), best
    if _is_balanced(problem, best, enough):
        return replace(state, converged=True, done=True)
    return replace(state, trial=replace(best.point, U=_next_multipliers(best, visit)))


def solution(problem: Problem, state: State) -> Solution:
    assert state.best is not None
    point, sums = state.best.point, state.best.sums
    return Solution(point, state.ridge, sums, state.losses, state.converged, state.hull_gap)


def _visit(problem: Problem, state: State, sums: Sums) -> Visit:
    point, design, terms = state.trial, problem.fairness.design, DualTerms(0.0, 1 / problem.lam)
    value = sums.rss(problem.tss, point.A) + state.ridge * float(sums.P.trace())
    newton = residual = terms.residual(point.U, sums.ZS)
    if design.levels:
        jacobian = typical_jacobian(point.A, state.ridge + problem.base.unit)
        newton = newton_step(design, sums.H, residual, terms.penalty, jacobian)
    return Visit(point, sums, value + terms.value(point.U, sums.ZS), residual, newton)


def _is_better(problem: Problem, state: State, visit: Visit) -> bool:
    best, rounding = state.best, 1e-14 * problem.tss
    if best is None:
        return True
    if state.search is not None:
        return visit.merit <= best.merit + rounding
    # With A fixed, U climbs the dual. Near the top the climb is lost in rounding.
    gap = problem.fairness.design.as_gap
    return visit.dual_value > best.dual_value + rounding or gap(visit.residual) < gap(best.residual)


def _is_balanced(problem: Problem, best: Visit, enough: float) -> bool:
    gap = problem.fairness.design.as_gap(best.residual)
    # At a finite λ, the objective lies above the dual by exactly λ‖r‖².
    excess = problem.lam * np.square(best.residual).sum() if np.isfinite(problem.lam) else 0.0
    return gap <= 1e-12 or (gap <= BALANCED and max(best.shortfall, excess) <= enough)


def _next_multipliers(best: Visit, last: Visit) -> np.ndarray:
    """A Newton step on all rows or, if the last one overshot, a shorter one."""
    if last is best:
        return best.point.U + best.newton
    step = last.point.U - best.point.U
    before, after = np.vdot(best.residual, step), np.vdot(last.residual, step)
    return best.point.U + step * (
        np.clip(before / (before - after), 0.05, 0.7) if before > after else 0.5
    )


def _propose(
    problem: Problem, state: State, other: Visit | None, enough: float
) -> tuple[State, float]:
    """Descend from the best point on the corrected sample. Also return the gain it promises."""
    assert state.best is not None
    best, sample = state.best, Sample.of(problem.base, state.pool, problem.fairness)
    frame, iterate = Frame.around(problem, sample, best.point)
    correction = _correction(problem, sample, state, _secant(best, other))
    descent = Alternation(problem, sample, iterate, state.ridge, correction, frame.atoms)
    descent.run(steps_allowed(problem, sample), enough / 100, share=3e-4)
    descent.settle(enough / 100, BALANCED / 30)
    trial = frame.point(descent.iterate)

    P, Q = descent.mixer.products()
    slopes = (P + correction.P) @ trial.A - Q - correction.Q
    pool = (
        state.pool
        if problem.base.complete
        else trimmed(problem, sample, [best.point, trial], slopes)
    )
    hull_gap = frank_wolfe_gap(sample, best.point.A, best.sums)
    search = _search(problem, sample, slopes)
    return replace(state, trial=trial, search=search, pool=pool, hull_gap=hull_gap), descent.gain


def _correction(
    problem: Problem, sample: Sample, state: State, visits: list[tuple[float, Visit]]
) -> Correction:
    """Add full − sample to both gradients, and springs that pull towards the best point.

    The spring on U is weak. It is there because the corrected sample may be unable to meet the
    constraint, and then nothing else would bound U.
    """
    assert state.best is not None
    A, U = state.best.point.A, state.best.point.U
    spring = (1e-6 + state.caution) * state.best.sums.P
    curvature = typical_curvature(problem.fairness.design, A, problem.base.unit)
    dual_spring = (0.0 if problem.base.complete else 1e-3) * curvature
    Q, offset = spring @ A, dual_spring * U
    for share, visit in visits:
        slopes, ZS = _sample_gradients(problem, sample, visit.point, state.ridge)
        Q += share * (slopes - visit.sums.slope(visit.point.A))
        offset += share * (visit.sums.ZS - ZS)
    return Correction(spring, Q, DualTerms(offset, 1 / problem.lam + dual_spring))


def _secant(best: Visit, other: Visit | None) -> list[tuple[float, Visit]]:
    """The last two passes, weighted to stand for the point on their line where the slope is 0.

    Where the sample has too little curvature its steps overshoot, pass after pass. This
    mends that, and lets even a rejected pass teach something.
    """
    if other is None:
        return [(1.0, best)]
    step, dual_step = other.point.A - best.point.A, other.point.U - best.point.U
    here, there = (
        np.vdot(visit.sums.slope(visit.point.A), step) - np.vdot(visit.residual, dual_step)
        for visit in (best, other)
    )
    share = float(np.clip(here / (here - there), 0.0, 0.5)) if there > here else 0.0
    return [(1 - share, best), (share, other)]


def _sample_gradients(
    problem: Problem, sample: Sample, point: Point, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """PA − Q and ZS as the sample has them."""
    mixer = SampleMixer(sample, problem.K, ridge, problem.base.unit)
    mixer.use(point.A)
    ZS, _ = mixer.solve(point.U)
    P, Q = mixer.products()
    return P @ point.A - Q, ZS


def _search(problem: Problem, sample: Sample, slopes: np.ndarray) -> Search:
    """Ask only for rows that beat those in hand, or candidates would outweigh a block."""
    size = problem.budget.candidates(problem.K)
    return Search(slopes, entry_scores(scores_along(slopes, sample.X), size), size)


def frank_wolfe_gap(sample: Sample, A: np.ndarray, sums: Sums) -> float:
    slopes = sums.slope(A)
    gaps = np.einsum("kd,kd->k", slopes, A) - scores_along(slopes, sample.X).min(axis=1)
    return 2 * float(np.maximum(gaps, 0.0).sum())
