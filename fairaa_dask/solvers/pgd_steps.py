"""One iteration of the paper's solver: a projected gradient step on S, and then on C.

    S ← Π(S − α ∇S)        ∇S = 2(S·CXXᵀCᵀ − XXᵀCᵀ + λZᵀZS)
    C ← Π(C − β ∇C)        ∇C = 2(SᵀS·CXXᵀ − SᵀXXᵀ)

Π projects each row onto the simplex. An iteration takes two passes: a line search, and the step.
"""

from dataclasses import dataclass, replace

import numpy as np

from fairaa_dask.numerics.model import Fairness, Model
from fairaa_dask.numerics.products import gradient_A, onto_simplex
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.spaces import Space
from fairaa_dask.passes.products import InMemory, Products, Shelf, StepScan, TrialScan
from fairaa_dask.solvers.pool import with_candidates
from fairaa_dask.solvers.problem import Pass, Steps, T

_TRIALS = (0.2, 1.0, 5.0, 25.0)
"""The step sizes that one read tries on S, as multiples of the last. Under a strong penalty most
steps are short, and the progress comes from a rare long one."""
_C_TRIALS = 16


@dataclass(frozen=True, eq=False)
class Objective:
    """‖X − SCX‖² + λ‖ZS‖² on some rows: all of them, or the sample."""

    space: Space
    fairness: Fairness
    lam: float
    """0 for a plain model."""
    tss: float
    newcomers: int
    """The most rows that one read brings for an archetype."""
    support: int
    """The most rows that an archetype is made of."""

    def __call__(self, A: np.ndarray, sums: Products) -> float:
        rss = self.tss + float(np.vdot(sums.StS @ A - 2 * sums.StX, A))
        return max(0.0, rss) + self.lam * float(np.square(sums.ZS).sum())


@dataclass(frozen=True, eq=False)
class State:
    """All that is needed to go on, apart from an S that is in Zarr."""

    members: Rows
    """The rows that the archetypes are made of."""
    C: np.ndarray
    """Its columns for `members`. The others are zero."""
    A: np.ndarray
    U: np.ndarray
    """λZS."""
    ridge: float
    """For the exact S that the first iteration starts from."""
    alpha: float
    beta: float
    sums: Products | None = None
    S: np.ndarray | None = None
    """Only when all rows are on the driver. Otherwise S is the generation `len(losses)`."""
    losses: tuple[float, ...] = ()
    converged: bool = False
    done: bool = False


def iteration(f: Objective, state: State, old: Shelf | None, new: Shelf) -> Steps[State]:
    """Step S from `old` into `new`, then step C. Neither step can raise the objective."""
    A, model = state.A, Model(f.space, f.fairness, state.A, state.U, state.ridge)

    title = f"iteration {len(state.losses) + 1}"
    steps = tuple(state.alpha * multiple for multiple in _TRIALS) if old else (state.alpha,)
    trials = yield Pass(TrialScan(model, old, steps), f"{title}: line search")
    alpha, sums = min(zip(steps, trials, strict=True), key=lambda trial: f(A, trial[1]))
    if state.sums is not None and not f(A, sums) < f(A, state.sums):
        alpha, sums = 0.0, state.sums

    # A row whose entry of ∇C is above those of all members cannot enter the projection.
    slope = gradient_A(sums.StS, sums.StX, A)
    limits = np.where(state.C > 0, slope @ f.space.embed(state.members.X).T, -np.inf).max(axis=1)
    scan = StepScan(model, old, new, alpha, slope, limits, f.newcomers)
    lowest = yield Pass(scan, f"{title}: step")
    state = _step_C(f, state, sums, with_candidates(state.members, lowest.rows))

    return replace(
        state,
        U=f.lam * sums.ZS,
        alpha=alpha or state.alpha * _TRIALS[0] ** 2,
        sums=sums,
        S=new.S if isinstance(new, InMemory) else None,
        losses=(*state.losses, f(state.A, sums)),
    )


def _step_C(f: Objective, state: State, sums: Products, rows: Rows) -> State:
    """Projected gradient steps among `rows`: the members, then those of the lowest ∇C.

    With these rows on the driver a trial costs no read, so several steps are taken. Each
    archetype's is divided by its share of SᵀS, or a rarely used archetype would hardly move.
    """
    X, A, beta = f.space.embed(rows.X), state.A, state.beta
    C = np.hstack([state.C, np.zeros((len(A), len(rows) - len(state.members)))])
    usage = np.maximum(sums.StS.diagonal(), 1e-12 * sums.StS.trace())[:, None]
    value, gradient = f(A, sums), gradient_A(sums.StS, sums.StX, A) @ X.T
    for _ in range(_C_TRIALS):
        moved = onto_simplex(C - beta / usage * gradient, f.support)
        if np.abs(moved - C).max() < 1e-13:
            break
        if (reached := f(ahead := moved @ X, sums)) < value:
            C, A, value, beta = moved, ahead, reached, 1.5 * beta
            gradient = gradient_A(sums.StS, sums.StX, A) @ X.T
        else:
            beta /= 2
    used = np.flatnonzero(C.any(axis=0))
    safe = 1 / (float(np.vdot(X, X)) or 1.0) / len(A)
    return replace(state, members=rows[used], C=C[:, used], A=A, beta=max(beta, safe))


def over(rows: Rows, steps: Steps[T]) -> T:
    """Take `steps` to their end, serving every pass from rows that are in memory."""
    try:
        request = next(steps)
        while True:
            request = steps.send(request.scan.over(rows))
    except StopIteration as end:
        result: T = end.value
        return result
