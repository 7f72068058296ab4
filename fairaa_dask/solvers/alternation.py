"""Alternating the S and C updates on the sample, with momentum."""

from dataclasses import dataclass

import numpy as np

from fairaa_dask.numerics.c_update import lowest_rows, scores_along, update_C
from fairaa_dask.numerics.dual import newton_step, typical_jacobian
from fairaa_dask.numerics.products import add_sums, multiply
from fairaa_dask.numerics.s_update import RowProblem, solve_rows
from fairaa_dask.numerics.simd import pad, padded
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.sample import Sample

# MERGED: The S update on the sample: exact rows, and Newton's method on the multipliers U.


_SEARCH_STEPS, _MOST_SOLVES = 30, 600
_MOST_STALLS = 4
"""Newton steps that gain nothing and do not halve the residual: the rest of it is rounding."""


@dataclass(frozen=True, eq=False)
class DualTerms:
    """The dual's terms that do not depend on S: 2⟨U, offset⟩ − ⟨penalty, U ∘ U⟩."""

    offset: np.ndarray | float
    penalty: np.ndarray | float

    def value(self, U: np.ndarray, ZS: np.ndarray) -> float:
        return float(np.vdot(U, 2 * (ZS + self.offset) - self.penalty * U))

    def residual(self, U: np.ndarray, ZS: np.ndarray) -> np.ndarray:
        return ZS + self.offset - self.penalty * U


def warm_start(U: np.ndarray, old: np.ndarray, new: np.ndarray, ridge: float) -> np.ndarray:
    """A guess of the multipliers for the archetypes `new`, from those for `old`.

    U acts mostly as a shift of each group's rows, U = V Aᵀ, and V changes slowly. When K > d + 1
    the dual has a kink along all such U, and Newton's method is slow from anywhere off it.
    """
    if not U.size or old is new:
        return U
    centre = old.sum(axis=0) / len(old)
    G = (old - centre) @ (old - centre).T
    G.reshape(-1)[:: len(G) + 1] += 10 * ridge + 1e-12 * G.trace()
    change = (
        np.linalg.solve(G, (U - U.sum(axis=1, keepdims=True) / len(G)).T).T
        @ (old - centre)
        @ (new - old).T
    )
    return U + change - change.sum(axis=1, keepdims=True) / len(G)


class SampleSUpdate:
    """Holds the sample's S, which is the guess for the next solve."""

    def __init__(self, sample: Sample, K: int, ridge: float, unit: float) -> None:
        self._sample, self._ridge, self._unit = sample, ridge, unit
        self._S, self.solves = np.empty((len(sample.X), padded(K))), 0
        self._B = np.empty_like(self._S)
        self.S, self.B = self._S[:, :K], self._B[:, :K]

    def use(self, A: np.ndarray) -> None:
        self._A, self._problem = A, RowProblem.of(A, self._ridge, len(self._S))
        multiply(self._sample.X, pad(A.T), self._B)

    def solve(self, U: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Update S for these multipliers, and return ZS and H."""
        sample, problem, design = self._sample, self._problem, self._sample.design
        K, width = problem.G.shape
        ES, H = np.zeros((len(design.mean), width)), np.zeros((len(design.blocks), K, width))
        solve_rows(
            *(problem.G, problem.maps, problem.slack, design.layout, pad(design.shifts(U))),
            *(self._B, sample.z, sample.w, self.solves > 0, self._S, ES, H),
        )
        self.solves += 1
        return design.ZS(ES[:, :K]), H

    def products(self) -> tuple[np.ndarray, np.ndarray]:
        """P = SᵀS and Q = SᵀX."""
        (K, d), width = self._A.shape, self._S.shape[1]
        P, QT = np.zeros((width, width)), np.zeros((d, width))
        add_sums(self._sample.X, self._S, self._sample.w, P, QT)
        return P[:K, :K].copy(), QT.T[:K].copy()

    def errors(self) -> np.ndarray:
        """‖x_i − s_i A‖² for each row, or the squared distance to its nearest archetype if less.

        Fairness can keep a row off an archetype that sits on it. A second one there would not help.
        """
        G = self._A @ self._A.T
        mixed = np.einsum("ik,ik->i", self.S, self.S @ G - 2 * self.B)
        return self._sample.lengths + np.minimum(mixed, (G.diagonal() - 2 * self.B).min(axis=1))

    def solve_dual(
        self, U: np.ndarray, terms: DualTerms, tolerance: float, gap: float = np.inf
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Climb the dual until a step would gain under `tolerance` and the residual is under `gap`.

        Return the best guess of U, ZS, and the dual's terms at their estimated maximum.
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
            if -0.25 * first_slope <= slope <= 0.7 * first_slope:
                break
            if slope > 0:
                low, low_slope = length, slope
            else:
                high, high_slope = length, slope
            if high == np.inf:
                length *= 4
            else:
                secant = low_slope / (low_slope - high_slope)
                length = low + (high - low) * min(max(secant, 0.1), 0.7)
        return moved, ZS, H


_SHORTLIST, _REFRESH = 96, 8
_WINDOW = 3


@dataclass(frozen=True, eq=False)
class Correction:
    """What is added to the sample's objective, so that its fixed point is the full data's."""

    P: np.ndarray | float
    Q: np.ndarray | float
    dual: DualTerms


@dataclass(frozen=True, eq=False)
class Iterate:
    """A point on the sample. C is dense over the sample's rows and any atoms after them."""

    A: np.ndarray
    U: np.ndarray
    C: np.ndarray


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
        self._correction = correction or Correction(0.0, 0.0, DualTerms(0.0, 1 / problem.lam))
        self._atoms = sample.X[:0] if atoms is None else atoms
        self.s_update = SampleSUpdate(sample, problem.K, ridge, problem.base.unit)
        self._A, self._U, self._C = start.A, start.U, start.C
        self._rows = np.arange(start.C.shape[1])
        self._before, self._streak, self._age = start.A, 0, _REFRESH
        self._U_solved_at = start.A
        self.values: list[float] = []
        """The objective, less a constant, at the start and after each step. It never rises."""
        self.rss, self._steps = np.inf, 0
        # A corrected descent reports its gain, so its first value must be exact.
        self._first_precision = 0.0 if correction else 1e-4 * sample.tss

    @property
    def iterate(self) -> Iterate:
        C = np.zeros((len(self._A), len(self._sample.X) + len(self._atoms)))
        C[:, self._rows] = self._C
        return Iterate(self._A, self._U_at(self._A), C)

    @property
    def effort(self) -> float:
        """In ordinary steps. One in which U is hard to find counts for more."""
        return max(self._steps, self.s_update.solves / 5)

    @property
    def gain(self) -> float:
        return self.values[0] - self.values[-1]

    @property
    def objective(self) -> float:
        """Without the ridge, so that descents with different ridges compare."""
        return self._sample.tss + self.values[-1] - self._ridge_term

    def run(self, steps: int, tolerance: float, share: float = 0.0) -> bool:
        """Step until a step gains under `tolerance`, or under `share` of all that was gained so far.
        Return whether that happened within `steps`."""
        limit = self.effort + steps
        while self.effort < limit:
            fresh = self._age >= _REFRESH
            if not self._step(tolerance):
                continue
            recent = self.values[-1 - _WINDOW :]
            if recent[0] - recent[-1] <= _WINDOW * max(tolerance, share * self.gain):
                if fresh:
                    return True
                self._age = _REFRESH  # rows outside the shortlist may still help
        return False

    def settle(self, tolerance: float, gap: float) -> None:
        """Make U right for the archetypes as they stand."""
        self.s_update.use(self._A)
        self._U = self.s_update.solve_dual(
            self._U_at(self._A), self._correction.dual, tolerance, gap
        )[0]
        self._U_solved_at = self._A

    def _U_at(self, A: np.ndarray) -> np.ndarray:
        return warm_start(self._U, self._U_solved_at, A, self._ridge)

    def _step(self, tolerance: float) -> bool:
        """Update S at a point ahead of A, then C. A step that does not descend is undone."""
        self._steps += 1
        momentum = self._streak / (self._streak + 3)
        ahead = self._A + momentum * (self._A - self._before)
        last_gain = self.values[-2] - self.values[-1] if self.values else 0.0

        self.s_update.use(ahead)
        precision = max(0.1 * tolerance, 0.05 * last_gain if self.values else self._first_precision)
        gap = float(np.clip(np.sqrt(precision / (self._sample.tss or 1.0)), 1e-7, 1e-2))
        U, _, dual = self.s_update.solve_dual(
            self._U_at(ahead), self._correction.dual, precision, gap
        )
        P_rows, Q_rows = self.s_update.products()
        P, Q = P_rows + self._correction.P, Q_rows + self._correction.Q
        ridge_term = self._ridge * float(P_rows.trace())

        def value(A: np.ndarray) -> float:
            return float(np.vdot(P @ A - 2 * Q, A)) + ridge_term + dual

        if not self.values:
            self.values.append(value(ahead))
        elif not momentum and (error := value(ahead) - self.values[-1]) > 0:
            # The dual was short of its maximum then, so every earlier value was too low.
            self.values = [earlier + error for earlier in self.values]
        self._revive_unused(P, Q)
        if self._age >= _REFRESH:
            self._shortlist(P @ ahead - Q)
        self._age += 1
        C, A = update_C(self._X, P, Q, self._C, self._A, ahead)

        if (reached := value(A)) > self.values[-1] and momentum:
            self._streak = 0
            return False
        overshot = np.vdot(P @ (ahead - A), A - self._A) > 0
        self._streak = 0 if overshot else self._streak + 1
        self._before, self._A, self._C = self._A, A, C
        self._U, self._U_solved_at = U, ahead
        self.values.append(min(reached, self.values[-1]))
        self.rss = self._sample.tss + float(np.vdot(P_rows @ A - 2 * Q_rows, A))
        self._ridge_term = ridge_term
        return True

    def _revive_unused(self, P: np.ndarray, Q: np.ndarray) -> None:
        """Aim each archetype that no row uses at one of the rows that are worst described."""
        tiny = 1e-14 * P.trace() / len(self._sample.X)
        if P.diagonal().min() > tiny:
            return
        unused = np.flatnonzero(P.diagonal() <= tiny)
        worst = np.resize(np.argsort(-self.s_update.errors(), kind="stable"), len(unused))
        P[unused], P[:, unused] = 0.0, 0.0
        P[unused, unused], Q[unused] = tiny, tiny * self._sample.X[worst]
        self._age = _REFRESH

    def _shortlist(self, slopes: np.ndarray) -> None:
        """Narrow the C update to the support and the rows of lowest gradient, for a few steps."""
        X, C, self._age = self._sample.X, self.iterate.C, 0
        kept = C.sum(axis=0) > 0
        kept[len(X) :] = True
        best = lowest_rows(scores_along(slopes, X), min(_SHORTLIST, max(8, 2**23 // slopes.size)))
        kept[best[best >= 0]] = True
        self._rows = np.flatnonzero(kept)
        self._C, self._X = (
            np.ascontiguousarray(C[:, self._rows]),
            X[self._rows[self._rows < len(X)]],
        )
        if len(self._atoms):
            self._X = np.vstack([self._X, self._atoms])


def step_cost(sample: Sample, K: int) -> float:
    """Roughly the seconds that a step takes. It comes from sizes, never from a clock, so that a
    seed fixes the result."""
    rows, d = sample.X.shape
    row_solve = 40 + K**2 / 2 if K <= 12 else 3 * K**2
    solves = 3 if sample.design.levels else 1
    return 1.5e-4 * solves + 1e-9 * rows * (solves * row_solve + d * max(K, 8) / 8)


def steps_allowed(problem: Problem, sample: Sample) -> int:
    """Steps between two passes: about the time of two passes, or half a second if that is more."""
    by_time = 0.5 / step_cost(sample, problem.K)
    return int(np.clip(max(by_time, problem.n_rows / len(sample.X)), 15, 1000))
