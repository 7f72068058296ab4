"""The S update on the sample: exact rows, and Newton's method on the multipliers U."""

from dataclasses import dataclass

import numpy as np

from fairaa_dask.numerics.dual import newton_step, typical_jacobian
from fairaa_dask.numerics.lanes import padded
from fairaa_dask.numerics.mixtures import RowProblem, mix_rows, pad
from fairaa_dask.numerics.skinny import add_sums, multiply
from fairaa_dask.solvers.sample import Sample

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


def carried(U: np.ndarray, old: np.ndarray, new: np.ndarray, ridge: float) -> np.ndarray:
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


class SampleMixer:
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
        mix_rows(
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

    def balance(
        self, U: np.ndarray, terms: DualTerms, enough: float, gap: float = np.inf
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Climb the dual until a step would gain under `enough` and the residual is under `gap`.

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
            stalls = 0 if reached < least_gap / 2 or gain > enough else stalls + 1
            least_gap = min(least_gap, reached)
            solved = gain <= enough and (reached <= gap or stalls >= _MOST_STALLS)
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
