"""The S and C updates in turn on the sample, with momentum. None of this reads X.

`Alternation._step` is one round. Its S update solves each row exactly, and finds the multipliers U
by Newton's method. Shapes use n for the sample's rows, and m for the rows of Z.

Rows with gaps are completed afresh by each S update. The hull from which the C update chooses then
moves with the archetypes, so a descent ends at a fixed point, and may rise a little on its way.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fairaa_dask.execution.halves import Halves
from fairaa_dask.numerics.c_update import lowest_rows, scores_along, update_C
from fairaa_dask.numerics.dual import newton_step, typical_jacobian
from fairaa_dask.numerics.gaps import Gaps, fill_gaps, solve_rows_with_gaps
from fairaa_dask.numerics.products import add_sums, multiply
from fairaa_dask.numerics.s_update import MAX_MAPPED, RowProblem, solve_rows
from fairaa_dask.numerics.simd import pad, padded
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.sample import Sample

_MOST_STALLS = 4
"""Newton steps that gain nothing and do not halve the residual: the rest of it is rounding."""
_WINDOW = 3
"""The steps over which gains are averaged, since momentum makes single ones uneven."""
_WORKING_ROWS = 40
"""Each archetype's rows in the working set. More would go stale later, but slow every step."""
_WORKING_VALUES = 2**23
"""On wide data the working set is cut to about this many values, 64 MB."""
_REFRESH = _WINDOW
"""The steps between choices of the working set, each of which scores the whole sample. With one in
every window, no descent ends while rows outside the set could help."""
_FIRST_PRECISION = 1e-4
"""The share of TSS to which a start's first dual is solved. Its archetypes are only a guess."""
_DUAL_SHARE_OF_GAIN = 0.05
"""The dual's error may be this share of the last step's gain, too little to hide the next."""
_DUAL_SHARE_OF_TOLERANCE = 0.1
"""Nor need its error be below this share of the gain at which the descent stops."""
_GAP_RANGE = (1e-7, 1e-2)
"""Bounds on the residual asked of a step: above rounding, yet close enough to steer C."""
_SOLVES_PER_STEP = 5
"""The solves of all rows that count as one step's effort, where U is hard to find."""
_MOST_SOLVES = 600
"""The solves after which one climb of the dual gives up. It only guards against a stall."""
_SEARCH_STEPS = 30
"""The most trials in one line search, enough to change the length by many powers of ten."""
_SLOPE_RANGE = (-0.25, 0.7)
"""A line search ends at a slope within these shares of the first. A loose range saves solves."""
_SECANT_RANGE = (0.1, 0.7)
"""A trial stays within these shares of the bracket, so that the bracket always shrinks."""
_DAMPING = 0.8
"""Multiplies the momentum when gaps spoil a step, since it can drive their hull round a cycle."""
_SHARED_STEP = 4e-3
"""From this `step_cost` on, a second thread saves more than it takes to wake it."""
_STEPS_RANGE = (15, 1000)
"""Bounds on the steps between passes: enough to repay a pass, and not without end."""


@dataclass(frozen=True, eq=False)
class Iterate:
    """A point on the sample: A, (K, d), U, (m, K), and a dense C, (K, n + atoms)."""

    A: np.ndarray
    U: np.ndarray
    C: np.ndarray
    converged: bool = False
    """Whether the sample's own objective is known to have nothing more to gain there."""


@dataclass(frozen=True, eq=False)
class DualTerms:
    """The dual's terms beyond those of the rows: 2⟨U, offset⟩ − ⟨penalty, U ∘ U⟩.

    Each field is a number or, like U and ZS, has shape (m, K).
    """

    offset: np.ndarray | float
    penalty: np.ndarray | float

    def value(self, U: np.ndarray, ZS: np.ndarray) -> float:
        return float(np.vdot(U, 2 * (ZS + self.offset) - self.penalty * U))

    def residual(self, U: np.ndarray, ZS: np.ndarray) -> np.ndarray:
        return ZS + self.offset - self.penalty * U


@dataclass(frozen=True, eq=False)
class Correction:
    """What is added to the sample's objective, so that its fixed point is the full data's."""

    P: np.ndarray | float
    Q: np.ndarray | float
    dual: DualTerms

    @classmethod
    def none(cls, problem: Problem) -> "Correction":
        """What leaves the sample's own objective."""
        return cls(0.0, 0.0, DualTerms(0.0, 1 / problem.lam))


class FixedS(NamedTuple):
    """The objective as a function of A, once S and U are fixed. It is what the C update lowers.

    P, (K, K), and Q, (K, d), are the sample's SᵀS and SᵀX with the correction added.
    """

    U: np.ndarray
    StS: np.ndarray
    StX: np.ndarray
    P: np.ndarray
    Q: np.ndarray
    ridge_term: float
    dual: float
    filled: float
    """What completing the rows has added to ‖X‖²."""

    def value(self, A: np.ndarray) -> float:
        explained = float(np.vdot(self.P @ A - 2 * self.Q, A)) + self.filled
        return explained + self.ridge_term + self.dual


class Alternation:
    """One descent on the sample, which can be taken further at any time."""

    def __init__(
        self,
        problem: Problem,
        sample: Sample,
        start: Iterate,
        ridge: float,
        correction: Correction | None = None,
        atoms: np.ndarray | None = None,
    ) -> None:
        self._problem, self._sample, self._ridge = problem, sample, ridge
        self._correction = correction or Correction.none(problem)
        self._atoms = sample.X[:0] if atoms is None else atoms
        self.s_update = SampleSUpdate(sample, problem.K, ridge, problem.base.unit)
        self._A, self._U, self._C = start.A, start.U, start.C
        self._rows = np.arange(start.C.shape[1])
        self._before, self._streak, self._age = start.A, 0, _REFRESH
        self._U_solved_at, self._most_momentum = start.A, 1.0
        self.values: list[float] = []
        """The objective, less a constant, at the start and after each step. Only gaps raise it."""
        self._steps = 0
        # A corrected descent reports its gain, so its first value must be exact.
        self._first_precision = 0.0 if correction else _FIRST_PRECISION * sample.tss

    @property
    def iterate(self) -> Iterate:
        C = np.zeros((len(self._A), len(self._sample.X) + len(self._atoms)))
        C[:, self._rows] = self._C
        return Iterate(self._A, self._U_at(self._A), C)

    @property
    def A(self) -> np.ndarray:
        """The archetypes as they stand, of shape (K, d)."""
        return self._A

    @property
    def effort(self) -> float:
        """The work done so far, in ordinary steps. One in which U is hard to find counts more."""
        return max(self._steps, self.s_update.solves / _SOLVES_PER_STEP)

    @property
    def gain(self) -> float:
        return self.values[0] - self.values[-1]

    @property
    def objective(self) -> float:
        """The objective without the ridge, so that descents with different ridges compare."""
        return self._sample.tss + self.values[-1] - self._fixed_S.ridge_term

    @property
    def rss(self) -> float:
        """The sample's error at the archetypes as they stand, with the S of the last step."""
        fixed_S, A = self._fixed_S, self._A
        explained = float(np.vdot(fixed_S.StS @ A - 2 * fixed_S.StX, A))
        return self._sample.tss + fixed_S.filled + explained

    def run(self, steps: int, tolerance: float, share: float = 0.0) -> bool:
        """Step until a step gains under `tolerance`, or under `share` of all the gain so far.

        Return whether that happened within `steps`.
        """
        limit = self.effort + steps
        while self.effort < limit:
            if not self._step(tolerance):
                continue
            recent = self.values[-1 - _WINDOW :]
            if max(recent) - min(recent) <= _WINDOW * max(tolerance, share * abs(self.gain)):
                return True
        return False

    def settle(self, tolerance: float, gap: float) -> None:
        """Make U right for the archetypes as they stand."""
        self.s_update.use(self._A)
        self._U = self.s_update.solve_dual(
            self._U_at(self._A), self._correction.dual, tolerance, gap
        )[0]
        self._U_solved_at = self._A

    def slopes(self) -> np.ndarray:
        """PA − Q with its correction, (K, d), for the S that was last solved."""
        P, Q = self.s_update.products()
        return np.asarray((P + self._correction.P) @ self._A - Q - self._correction.Q)

    def _U_at(self, A: np.ndarray) -> np.ndarray:
        return warm_start(self._U, self._U_solved_at, A, self._ridge)

    def _step(self, tolerance: float) -> bool:
        """Update S at a point ahead of A, then C. Return False, and stay, if that is no descent."""
        self._steps += 1
        momentum = min(self._streak / (self._streak + 3), self._most_momentum)  # Nesterov's
        ahead = self._A + momentum * (self._A - self._before)

        fixed_S = self._update_S(ahead, tolerance)
        if not self.values:
            self.values.append(fixed_S.value(ahead))
        elif not momentum and (error := self._value(fixed_S, ahead, self._C) - self.values[-1]) > 0:
            # The dual was short of its maximum then, so every earlier value was too low.
            self.values = [earlier + error for earlier in self.values]
        self._revive_unused(fixed_S.P, fixed_S.Q)
        C, A = self._update_C(fixed_S.P, fixed_S.Q, ahead)

        if (reached := self._value(fixed_S, A, C)) > self.values[-1] and momentum:
            self._streak = 0
            self._most_momentum *= 1.0 if self._sample.gaps is None else _DAMPING
            return False
        receding = self._sample.gaps is not None and reached > self.values[-1]
        overshot = np.vdot(fixed_S.P @ (ahead - A), A - self._A) > 0
        self._streak = 0 if overshot or receding else self._streak + 1
        self._before, self._A, self._C = self._A, A, C
        self._fixed_S, self._U, self._U_solved_at = fixed_S, fixed_S.U, ahead
        self.values.append(reached if receding else min(reached, self.values[-1]))
        return True

    def _value(self, fixed_S: FixedS, A: np.ndarray, C: np.ndarray) -> float:
        return fixed_S.value(A) + self._cost(C)

    def _cost(self, C: np.ndarray) -> float:
        """The objective's term in C itself, which only a descent in a subspace has."""
        return 0.0

    def _update_S(self, A: np.ndarray, tolerance: float) -> FixedS:
        """Solve for S and U at the archetypes A, (K, d), as precisely as the last gain merits."""
        wanted = self._first_precision
        if self.values:
            wanted = _DUAL_SHARE_OF_GAIN * abs(self.values[-2] - self.values[-1])
        precision, correction = max(_DUAL_SHARE_OF_TOLERANCE * tolerance, wanted), self._correction
        gap = min(max((precision / (self._sample.tss or 1.0)) ** 0.5, _GAP_RANGE[0]), _GAP_RANGE[1])
        self.s_update.use(A)
        U, _, dual = self.s_update.solve_dual(self._U_at(A), correction.dual, precision, gap)
        P, Q = self.s_update.products()
        ridge_term, filled = self._ridge * float(P.trace()), self.s_update.filled
        return FixedS(U, P, Q, P + correction.P, Q + correction.Q, ridge_term, dual, filled)

    def _update_C(
        self, P: np.ndarray, Q: np.ndarray, ahead: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The next C, (K, working set), and A, (K, d), from the sums of the S solved at `ahead`."""
        if self._age >= _REFRESH:
            self._choose_working_set(P @ ahead - Q)
        if self._age == 0 or self._sample.gaps is not None:
            X = self.s_update.X
            self._X = np.vstack([X[self._rows[self._rows < len(X)]], self._atoms])
        self._age += 1
        return update_C(self._X, P, Q, self._C, self._A, ahead)

    def _revive_unused(self, P: np.ndarray, Q: np.ndarray) -> None:
        """Aim each archetype that no row uses at one of the rows that are worst described."""
        tiny = 1e-14 * P.trace() / len(self._sample.X)
        if P.diagonal().min() > tiny:
            return
        unused = np.flatnonzero(P.diagonal() <= tiny)
        worst = np.resize(np.argsort(-self.s_update.errors(), kind="stable"), len(unused))
        P[unused], P[:, unused] = 0.0, 0.0
        P[unused, unused], Q[unused] = tiny, tiny * self.s_update.X[worst]
        self._age = _REFRESH

    def _choose_working_set(self, slopes: np.ndarray) -> None:
        """Narrow the C update to the support and the rows of lowest gradient, for a few steps."""
        X, used, self._age = self.s_update.X, self._C.any(axis=0), 0
        count = min(_WORKING_ROWS, max(8, _WORKING_VALUES // slopes.size))
        best = lowest_rows(scores_along(slopes, X), count)
        kept = np.zeros(len(X) + len(self._atoms), bool)
        kept[self._rows[used]] = kept[best[best >= 0]] = kept[len(X) :] = True
        rows = np.flatnonzero(kept)
        C = np.zeros((len(slopes), len(rows)))
        C[:, rows.searchsorted(self._rows[used])] = self._C[:, used]
        self._rows, self._C = rows, C


class SampleSUpdate:
    """The S update of the sample. It keeps S, (n, K), as the guess for the next solve."""

    def __init__(self, sample: Sample, K: int, ridge: float, unit: float) -> None:
        self._sample, self._ridge, self._unit = sample, ridge, unit
        self._S, self.solves = np.empty((len(sample.X), padded(K))), 0
        self._B = np.empty_like(self._S)
        self.S, self.B = self._S[:, :K], self._B[:, :K]
        self._halves = Halves(len(sample.X), split=step_cost(sample, K) >= _SHARED_STEP)
        self._gaps = {}
        if sample.gaps is not None:
            self._gaps = {part.start: Gaps.of(sample.gaps[part]) for part in self._halves.parts}
        self.X = sample.X if sample.gaps is None else sample.X.copy()
        """The sample's rows, (n, d), as `products` last completed them."""
        self.filled = 0.0
        """The weighted sum of the squares of what it put in their gaps."""

    def use(self, A: np.ndarray) -> None:
        """Take the archetypes A, of shape (K, d), for the solves that follow."""
        self._A, self._problem = A, RowProblem.of(A, self._ridge, len(self._S))
        self._AT = pad(A.T)
        self._halves.map(lambda part: multiply(self._sample.X[part], self._AT, self._B[part]))

    def solve(self, U: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Update S for U, (m, K), and return ZS, (m, K), and H, (blocks, K, width)."""
        sample, problem, design = self._sample, self._problem, self._sample.design
        K, width = problem.G.shape
        shifts, warm = pad(design.shifts(U)), self.solves > 0

        def solved(part: slice) -> tuple[np.ndarray, np.ndarray]:
            ES, H = np.zeros((len(design.mean), width)), np.zeros((len(design.blocks), K, width))
            rows = self._B[part], sample.z[part], sample.w[part], warm, self._S[part], ES, H
            if self._gaps:
                gaps = self._gaps[part.start]
                solve_rows_with_gaps(gaps, self._AT, problem, design.layout, shifts, *rows)
            else:
                solve_rows(problem.G, problem.tables, problem.slack, design.layout, shifts, *rows)
            return ES, H

        ES, H = self._halves.sums(solved)
        self.solves += 1
        return design.ZS(ES[:, :K]), H

    def products(self) -> tuple[np.ndarray, np.ndarray]:
        """P = SᵀS, of shape (K, K), and Q = SᵀX, of shape (K, d), over the completed rows."""
        (K, d), width = self._A.shape, self._S.shape[1]

        def summed(part: slice) -> tuple[np.ndarray, np.ndarray, float]:
            X, S, w, filled = self.X[part], self._S[part], self._sample.w[part], 0.0
            if self._gaps:
                filled = fill_gaps(*self._gaps[part.start].places, self._AT, S, w, np.ones(d), X)
            P, QT = np.zeros((width, width)), np.zeros((d, width))
            add_sums(X, S, w, P, QT)
            return P, QT, filled

        P, QT, self.filled = self._halves.sums(summed)
        return P[:K, :K].copy(), QT.T[:K].copy()

    def errors(self) -> np.ndarray:
        """‖x_i − s_i A‖², (n,), or the squared distance to the nearest archetype if that is less.

        Fairness can keep a row off an archetype that sits on it. A second one there would not help.
        """
        G, B, lengths = self._A @ self._A.T, self.B, self._sample.lengths
        if self._sample.gaps is not None:
            B, lengths = self.X @ self._A.T, np.einsum("ij,ij->i", self.X, self.X)
        mixed = np.einsum("ik,ik->i", self.S, self.S @ G - 2 * B)
        return lengths + np.minimum(mixed, (G.diagonal() - 2 * B).min(axis=1))

    def solve_dual(
        self, U: np.ndarray, terms: DualTerms, tolerance: float, gap: float = np.inf
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Climb the dual until a step would gain under `tolerance`, with a residual under `gap`.

        Return the best guess of U and its ZS, both (m, K), and the dual's terms at their estimated
        maximum.
        """
        design = self._sample.design
        ZS, H = self.solve(U)
        if not design.levels:
            return U, ZS, 0.0
        jacobian = typical_jacobian(self._A, self._ridge + self._unit)
        limit = self.solves + _MOST_SOLVES
        least_gap, stalls = np.inf, 0
        while True:
            residual = terms.residual(U, ZS)
            step = newton_step(design, H, residual, terms.penalty, jacobian)
            gain = float(np.vdot(residual, step))
            reached = design.as_gap(residual)
            stalls = 0 if reached < least_gap / 2 or gain > tolerance else stalls + 1
            least_gap = min(least_gap, reached)
            solved = gain <= tolerance and (reached <= gap or stalls >= _MOST_STALLS)
            if solved or not gain > 0 or self.solves >= limit:
                break
            U, ZS, H = self._search(U, step, gain, terms)
        return U, ZS, terms.value(U, ZS) + gain

    def _search(
        self, U: np.ndarray, step: np.ndarray, first_slope: float, terms: DualTerms
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Go along `step` until the slope is small. It only falls, so a sign change brackets it."""
        low, low_slope, high, high_slope, length = 0.0, first_slope, np.inf, 0.0, 1.0
        for _ in range(_SEARCH_STEPS):
            moved = U + length * step
            ZS, H = self.solve(moved)
            slope = float(np.vdot(terms.residual(moved, ZS), step))
            if _SLOPE_RANGE[0] * first_slope <= slope <= _SLOPE_RANGE[1] * first_slope:
                break
            if slope > 0:
                low, low_slope = length, slope
            else:
                high, high_slope = length, slope
            if high == np.inf:
                length *= 4
            else:
                secant = low_slope / (low_slope - high_slope)
                length = low + (high - low) * min(max(secant, _SECANT_RANGE[0]), _SECANT_RANGE[1])
        return moved, ZS, H


def warm_start(U: np.ndarray, old: np.ndarray, new: np.ndarray, ridge: float) -> np.ndarray:
    """Guess the multipliers, (m, K), for the archetypes `new`, (K, d), from U at `old`.

    U acts mostly as a shift of each group's rows, U = V Aᵀ, and V changes slowly. When K > d + 1
    the dual has a kink along all such U, and Newton's method is slow from anywhere off it.
    """
    if not U.size or old is new:
        return U
    centre = old.sum(axis=0) / len(old)
    G = (old - centre) @ (old - centre).T
    G.reshape(-1)[:: len(G) + 1] += 10 * ridge + 1e-12 * G.trace()
    V = np.linalg.solve(G, (U - U.sum(axis=1, keepdims=True) / len(G)).T).T @ (old - centre)
    change = V @ (new - old).T
    return U + change - change.sum(axis=1, keepdims=True) / len(G)


def steps_allowed(problem: Problem, sample: Sample) -> int:
    """Steps between two passes: about the time of two passes, or half a second if that is more."""
    by_time = 0.5 / step_cost(sample, problem.K)
    return int(np.clip(max(by_time, problem.n_rows / len(sample.X)), *_STEPS_RANGE))


def step_cost(sample: Sample, K: int) -> float:
    """Roughly the seconds that a step takes: an overhead per solve, and nanoseconds per row.

    It comes from sizes, never from a clock, so that a seed fixes the result.
    """
    rows, d = sample.X.shape
    row_solve = 40 + K**2 / 2 if K <= MAX_MAPPED else 3 * K**2
    if sample.gaps is not None:
        row_solve += (300 + 10 * K**2) * sample.gaps.any(axis=1).mean()
    solves = 3 if sample.design.levels else 1
    return 1.5e-4 * solves + 1e-9 * rows * (solves * row_solve + d * max(K, 8) / 8)
