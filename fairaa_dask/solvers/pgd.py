"""The paper's solver: in each iteration a projected gradient step on S, and then on C.

    S ← Π(S − α ∇S)        ∇S = 2(S·CXXᵀCᵀ − XXᵀCᵀ + λZᵀZS)
    C ← Π(C − β ∇C)        ∇C = 2(SᵀS·CXXᵀ − SᵀXXᵀ)

Π projects each row onto the simplex. An iteration takes two passes: a line search, and the step.
The last S is replaced by the exact one for its archetypes.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from fairaa_dask.numerics.feature_maps import FeatureMap, LinearMap
from fairaa_dask.numerics.model import Fairness, Model
from fairaa_dask.numerics.products import gradient_A, onto_simplex
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes.gradient_steps import (
    InMemory,
    Products,
    SFolder,
    SStorage,
    StepScan,
    TrialScan,
)
from fairaa_dask.solvers import few_pass
from fairaa_dask.solvers.pool import with_candidates
from fairaa_dask.solvers.problem import Pass, Point, Problem, Solution, Steps, T
from fairaa_dask.solvers.sample import Sample
from fairaa_dask.solvers.standing import multipliers
from fairaa_dask.solvers.starts.guesses import first_guess

_TRIALS = (0.2, 1.0, 5.0, 25.0)
"""The step sizes that one read tries on S, as multiples of the last. Under a strong penalty most
steps are short, and the progress comes from a rare long one."""
_C_TRIALS = 16
"""The steps tried on C in an iteration. They cost no read, but gain ever less for one S."""
MAX_ITER = 1000
_WINDOW = 10
"""The iterations whose joint gain is compared with `tol`, to span the rare long steps."""
_NEWTON_READS = 60
"""The most passes for the last, exact S update. It only guards against a stall."""
_BETA_GROWTH = 1.5
"""Lengthens the step on C after a success. A failure halves it, so most trials succeed."""
_STARTS = 6
"""The starts that are compared on the sample. More find better minima, and take longer."""
_ROUND_ITERATIONS = 10
"""The iterations after which the worse half of the starts is dropped. Fewer would misjudge them."""
_ENTERING_ROWS = 32
"""The most rows that a pass brings for an archetype. More make every step on C dearer."""
_SPARE_MEMBERS = 256
"""An archetype needs d + 1 rows at most, but gradient steps spread it over more on the way."""
_RIDGE_DECAY = 30
"""Divides a ridge that costs too much. Each try takes passes, so the stages are long."""


@dataclass(frozen=True, eq=False)
class Objective:
    """‖X − SCX‖² + λ‖ZS‖² on some rows: all of them, or the sample."""

    feature_map: FeatureMap
    fairness: Fairness
    lam: float
    """0 for a plain model."""
    tss: float
    entering: int
    """The most rows that one read brings for an archetype."""
    support: int
    """The most rows that an archetype is made of."""

    def __call__(self, A: np.ndarray, sums: Products) -> float:
        rss = self.tss + float(np.vdot(sums.StS @ A - 2 * sums.StX, A))
        return max(0.0, rss) + self.lam * float(np.square(sums.ZS).sum())


@dataclass(frozen=True, eq=False)
class GradientState:
    """All that is needed to go on, apart from an S that is in Zarr."""

    members: Rows
    """The rows that the archetypes are made of."""
    C: np.ndarray
    """Its columns for `members`, of shape (K, members). The others are zero."""
    A: np.ndarray
    U: np.ndarray
    """λZS, of shape (m, K)."""
    ridge: float
    """For the exact S that the first iteration starts from."""
    alpha: float
    beta: float
    sums: Products | None = None
    S: np.ndarray | None = None
    """Only when all rows are on the driver. Otherwise S is stored under `len(losses)`."""
    losses: tuple[float, ...] = ()
    converged: bool = False
    done: bool = False


def solve(problem: Problem, state: GradientState) -> Steps[Solution]:
    """Minimise ‖X − SCX‖² + λ‖ZS‖² where the sample is all the rows, so the state can hold S."""
    rows = OnSample.of(problem)
    while not state.done:
        yield (state := _judged(problem, rows.iterate(state)))
    return (yield from _finish(problem, state))


def solve_stored(problem: Problem, state: GradientState, folder: SFolder) -> Steps[Solution]:
    """Do as `solve` does in passes over larger data, with each iteration's S in `folder`."""
    while not state.done:
        number = len(state.losses)
        old, new = folder.open(number) if number else None, folder.create(number + 1, problem.K)
        state = _judged(problem, (yield from iteration(objective(problem), state, old, new)))
        yield state
        folder.release(len(state.losses))  # only now has the new state been saved
    return (yield from _finish(problem, state))


def iteration(
    f: Objective, state: GradientState, old: SStorage | None, new: SStorage
) -> Steps[GradientState]:
    """Step S from `old` into `new`, then step C. Neither step can raise the objective."""
    alpha, sums, candidates = yield from update_S(f, state, old, new)
    state = update_C(f, state, sums, with_candidates(state.members, candidates))
    return replace(
        state,
        U=f.lam * sums.ZS,
        alpha=alpha or state.alpha * _TRIALS[0] ** 2,
        sums=sums,
        S=new.S if isinstance(new, InMemory) else None,
        losses=(*state.losses, f(state.A, sums)),
    )


def update_S(
    f: Objective, state: GradientState, old: SStorage | None, new: SStorage
) -> Steps[tuple[float, Products, Rows]]:
    """S ← Π(S − α ∇S), in two passes: a line search for α, and the step that writes `new`.

    Return α, which is 0 if no step descends, the new S's products, and the rows of lowest ∇C.
    """
    A, model = state.A, Model(f.feature_map, f.fairness, state.A, state.U, state.ridge)
    title = f"iteration {len(state.losses) + 1}"
    steps = tuple(state.alpha * multiple for multiple in _TRIALS) if old else (state.alpha,)
    trials = yield Pass(TrialScan(model, old, steps), f"{title}: line search")
    alpha, sums = min(zip(steps, trials, strict=True), key=lambda trial: f(A, trial[1]))
    if state.sums is not None and not f(A, sums) < f(A, state.sums):
        alpha, sums = 0.0, state.sums

    # A row whose entry of ∇C is above those of all members cannot enter the projection.
    slope = gradient_A(sums.StS, sums.StX, A)
    limits = np.where(state.C > 0, slope @ f.feature_map.embed(state.members.X).T, -np.inf).max(
        axis=1
    )
    scan = StepScan(model, old, new, alpha, slope, limits, f.entering)
    lowest = yield Pass(scan, f"{title}: step")
    return alpha, sums, lowest.rows


def update_C(f: Objective, state: GradientState, sums: Products, rows: Rows) -> GradientState:
    """C ← Π(C − β ∇C), among `rows`: the members, then those of the lowest ∇C.

    With these rows on the driver a trial costs no read, so several steps are taken. Each
    archetype's is divided by its share of SᵀS, or a rarely used archetype would hardly move.
    """
    X, A, beta = f.feature_map.embed(rows.X), state.A, state.beta
    C = np.hstack([state.C, np.zeros((len(A), len(rows) - len(state.members)))])
    usage = np.maximum(sums.StS.diagonal(), 1e-12 * sums.StS.trace())[:, None]
    value, gradient = f(A, sums), gradient_A(sums.StS, sums.StX, A) @ X.T
    for _ in range(_C_TRIALS):
        moved = onto_simplex(C - beta / usage * gradient, f.support)
        if np.abs(moved - C).max() < 1e-13:
            break
        if (reached := f(ahead := moved @ X, sums)) < value:
            C, A, value, beta = moved, ahead, reached, _BETA_GROWTH * beta
            gradient = gradient_A(sums.StS, sums.StX, A) @ X.T
        else:
            beta /= 2
    used = np.flatnonzero(C.any(axis=0))
    safe = 1 / (float(np.vdot(X, X)) or 1.0) / len(A)
    return replace(state, members=rows[used], C=C[:, used], A=A, beta=max(beta, safe))


def start(problem: Problem) -> GradientState:
    """The state before the first pass: the best of several starts, by successive halving.

    They run on the sample, by gradient steps too.
    """
    small = OnSample.of(problem)
    rng = np.random.default_rng(problem.seed)
    count = (problem.n_init or _STARTS) if isinstance(problem.init, str) else 1
    firsts = [first_guess(problem, small.sample, number, rng) for number in range(count)]
    states = [_state_at(problem, small, small.rows, C) for C in firsts]
    while len(states) > 1:
        for _ in range(_ROUND_ITERATIONS):
            states = [small.iterate(state) for state in states]
        states = sorted(states, key=lambda state: state.losses[-1])[: -(-len(states) // 2)]
    winner = _state_at(problem, small, states[0].members, states[0].C)
    if problem.base.complete:
        return winner
    return replace(winner, members=problem.base.rows[winner.members.ids])


def describe(problem: Problem, state: GradientState) -> str:
    """The objective after the latest iteration."""
    return f"objective {state.losses[-1]:.7g}"


def objective(problem: Problem) -> Objective:
    """The objective over all rows, with limits that keep the driver's rows within the budget."""
    feature_map, budget, K = problem.base.feature_map, problem.budget, problem.K
    lam = problem.lam if problem.fairness.design.levels else 0.0
    support = int(np.clip(budget.pool // K, 2, len(feature_map.centre) + _SPARE_MEMBERS))
    entering = min(_ENTERING_ROWS, budget.candidates(K))
    return Objective(feature_map, problem.fairness, lam, problem.tss, entering, support)


@dataclass(frozen=True, eq=False)
class OnSample:
    """The problem on the driver's rows, which are in the fitted space and numbered from 0."""

    sample: Sample
    rows: Rows
    f: Objective

    @classmethod
    def of(cls, problem: Problem) -> "OnSample":
        sample = problem.sample()
        n, d = sample.X.shape
        f = replace(
            objective(problem),
            feature_map=LinearMap(np.zeros(d), np.ones(d)),
            fairness=Fairness(sample.design),
            tss=problem.tss if problem.base.complete else sample.tss,
        )
        return cls(sample, Rows(np.arange(n), sample.X, sample.z, sample.w), f)

    def iterate(self, state: GradientState) -> GradientState:
        """One iteration on these rows, with S in memory."""
        old = None if state.S is None else InMemory(state.S)
        new = InMemory(np.empty((len(self.rows), len(state.A))))
        return over(self.rows, iteration(self.f, state, old, new))


def over(rows: Rows, steps: Steps[T]) -> T:
    """Take `steps` to their end, serving every pass from rows that are in memory."""
    try:
        request = next(steps)
        while True:
            request = steps.send(request.scan.over(rows))
    except StopIteration as end:
        result: T = end.value
        return result


def _state_at(problem: Problem, small: OnSample, rows: Rows, C: np.ndarray) -> GradientState:
    """The state at C, (K, rows), with the sample's U and step sizes that are safe."""
    used, design, unit = np.flatnonzero(C.any(axis=0)), small.sample.design, problem.base.unit
    A, ridge = C @ rows.X, problem.ridge(design.weight * unit)
    U = multipliers(problem, small.sample, A, ridge)
    curvature = float(np.square(A - A.mean(axis=0)).sum()) + small.f.lam * design.squared_norm
    return GradientState(rows[used], C[:, used], A, U, ridge, 0.5 / (curvature or 1.0), 0.1 / unit)


def _judged(problem: Problem, state: GradientState) -> GradientState:
    """Mark the state as converged if its last few iterations together gained under `tol`."""
    losses = state.losses
    tolerance = problem.tolerance(losses[-1])
    converged = len(losses) > _WINDOW and losses[-1 - _WINDOW] - losses[-1] <= tolerance
    return replace(state, converged=converged, done=converged or len(losses) >= problem.max_iter)


def _finish(problem: Problem, state: GradientState) -> Steps[Solution]:
    """Replace the last S by the exact one for its archetypes: a model that `transform` can apply.

    The ridge that makes each row's mixture unique costs a little of the objective. Where that is
    more than the update gains, it is lowered.
    """
    members = problem.base.rows[state.members.ids] if problem.base.complete else state.members
    point, last = _point(problem, state, members), state.losses[-1]
    in_hand = Sample.of(problem.base, members, problem.fairness)
    ridge = problem.ridge(max(0.0, last - float(np.vdot(state.U, state.U)) / problem.lam))
    exact = yield from _exact_update(problem, in_hand, point, ridge)
    while exact.losses[-1] > last + 1e-10 * problem.scale(last) and ridge > problem.ridge(0.0):
        ridge = max(ridge / _RIDGE_DECAY, problem.ridge(0.0))
        sharper = yield from _exact_update(problem, in_hand, point, ridge)
        if sharper.losses[-1] >= exact.losses[-1]:
            break
        exact = sharper
    return replace(
        exact,
        losses=(*state.losses[:-1], exact.losses[-1]),
        converged=state.converged and exact.converged,
        hull_gap=few_pass.frank_wolfe_gap(in_hand, point.A, exact.sums),
    )


def _exact_update(problem: Problem, sample: Sample, point: Point, ridge: float) -> Steps[Solution]:
    """The default solver's last stage, in which A stands still and Newton's method moves U.

    Even λZS, from the last gradient step, is too far from the right U to start from.
    """
    point = replace(point, U=multipliers(problem, sample, point.A, ridge))
    problem = replace(problem, max_iter=_NEWTON_READS, tol=1e-9)
    return (yield from few_pass.solve_S(problem, point, ridge))


def _point(problem: Problem, state: GradientState, members: Rows) -> Point:
    """The state as a `Point`, whose sparse C, (K, n), spans the source."""
    archetype, member = np.nonzero(state.C)
    entries = state.C[archetype, member], (archetype, members.ids[member])
    C = csr_array(entries, (problem.K, problem.n_rows))
    return Point(state.A, state.U, C, state.C @ problem.base.feature_map.filled(members.X))
