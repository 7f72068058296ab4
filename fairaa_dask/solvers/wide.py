"""The descent on a wide sample, in a subspace that grows where the descent needs it.

The subspace holds the sample's principal axes, the archetypes and the gradient, so at the start the
objective and its slope are exact in it. A round descends there, at a cost that does not depend on
d, and only estimates how far the archetypes stray outside. Then their true place joins the
subspace, which takes two products with the wide rows, and the objective is exact again.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fairaa_dask.numerics.c_update.anchored import update_anchored_C
from fairaa_dask.numerics.wide.subspace import Subspace
from fairaa_dask.solvers.alternation import (
    Alternation,
    Correction,
    Iterate,
    steps_allowed,
)
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.sample import Sample

_ROUNDS = 5
"""The most rounds on one gradient. Each adds K axes, and the gradient goes stale."""
_ROUND_SHARE = 0.05
"""The rounds end with one that promises under this share of all their gain."""
_STEP_SHARE = 0.01
"""A round ends at a step that adds this share of its gain, which is only an estimate."""
_STEP_PRECISION = 30
"""It also ends at steps this far inside the tolerance, since small gains add up."""
_LEAST_REMAINDER = 1e-7
"""As a share of a row's squared length. It keeps the C update's dual well conditioned."""
_STIFFNESS_RANGE = (0.3, 100.0)
"""Bounds on the factor by which a round's estimate of the straying is corrected for the next."""


@dataclass(frozen=True, eq=False)
class WideDescent:
    """Where the rounds ended."""

    iterate: Iterate
    """With A in all d columns."""
    gain: float
    subspace: Subspace
    sample: Sample
    """The sample in the subspace."""
    alternation: Alternation
    """It stands at `iterate`, in the subspace."""

    @property
    def objective(self) -> float:
        return self.alternation.objective + self._outside

    @property
    def rss(self) -> float:
        return self.alternation.rss + self._outside

    @property
    def _outside(self) -> float:
        """The part of the sample's error that lies outside the subspace."""
        return float(self.sample.w @ self.subspace.remainders[: len(self.sample.w)])


def descend_afresh(
    problem: Problem,
    sample: Sample,
    subspace: Subspace,
    start: Iterate,
    ridge: float,
    tolerance: float,
) -> WideDescent:
    """Add the archetypes of `start` and the sample's gradient there to `subspace`, and descend."""
    subspace = subspace.including(start.A)
    narrow, seen = replace(sample, X=subspace.coordinates), subspace.project(start.A)
    there = Alternation(problem, narrow, replace(start, A=seen), ridge)
    there.settle(tolerance, np.inf)
    weighted = there.s_update.S.T * sample.w
    subspace = subspace.including(weighted @ there.s_update.S @ start.A - weighted @ subspace.X)
    start = replace(start, U=there.iterate.U)
    return descend_wide(problem, sample, subspace, start, ridge, tolerance)


def descend_wide(
    problem: Problem,
    sample: Sample,
    subspace: Subspace,
    start: Iterate,
    ridge: float,
    tolerance: float,
    correct: Callable[[Sample, Subspace], Correction] | None = None,
) -> WideDescent:
    """Descend from `start`, whose archetypes and gradient lie in `subspace`.

    The subspace's rows are the sample's, and then any atoms. `correct` gives the correction of the
    sample's objective in a subspace. Then, if the problem has short rows, the S update runs on
    those, and the subspace must begin with their axes.
    """
    n, fine = len(sample.w), tolerance / _STEP_PRECISION

    def standing_at(iterate: Iterate) -> tuple[Sample, _Anchored, float]:
        narrow = replace(sample, X=subspace.coordinates[:n])
        if correct and problem.short:
            narrow = problem.short.sample(problem.fairness, len(subspace.axes))
        correction = correct(narrow, subspace) if correct else Correction.none(problem)
        run = _Anchored(problem, narrow, subspace, iterate, ridge, correction)
        return narrow, run, run.evaluate(fine)

    best, stiffness = start, 1.0
    narrow, run, first = standing_at(best)
    least = first
    for _ in range(_ROUNDS):
        run.stiffness = stiffness
        run.run(steps_allowed(problem, narrow), fine, _STEP_SHARE)
        found, promised = run.iterate, run.gain
        A = found.C @ subspace.X
        stiffness = run.stiffness_for(A - found.A @ subspace.axes)
        subspace, trial = subspace.including(A), replace(found, A=A)
        narrow, run, value = standing_at(trial)
        if value <= least:
            best, least = trial, value
        else:
            narrow, run, _ = standing_at(best)
        if promised <= max(_ROUND_SHARE * (first - least), tolerance / 3):
            break
    return WideDescent(best, first - least, subspace, narrow, run)


class _Anchored(Alternation):
    """A descent in a subspace, in which leaving the first C costs what it would outside."""

    def __init__(
        self,
        problem: Problem,
        sample: Sample,
        subspace: Subspace,
        start: Iterate,
        ridge: float,
        correction: Correction,
    ) -> None:
        start = replace(start, A=subspace.project(start.A))
        super().__init__(problem, sample, start, ridge, correction)
        self._Y, self._anchor = subspace.coordinates, start.C
        least = _LEAST_REMAINDER * (subspace.X.lengths + problem.base.unit)
        self._remainders = np.maximum(subspace.remainders, least)
        self.stiffness = 1.0
        """How much farther the archetypes stray than if the rows' remainders were orthogonal."""
        self._P: np.ndarray | None = None
        self._costs = np.zeros(start.C.shape)

    @property
    def iterate(self) -> Iterate:
        """With a C over all rows of the subspace."""
        return Iterate(self._A, self._U_at(self._A), self._C)

    def evaluate(self, tolerance: float) -> float:
        """Solve for S and U at the start, and return the objective there, less a constant."""
        fixed_S = self._update_S(self._A, tolerance)
        self._fixed_S, self._U = fixed_S, fixed_S.U
        self.values = [fixed_S.value(self._A)] * 2
        return self.values[0]

    def stiffness_for(self, strayed: np.ndarray) -> float:
        """The `stiffness` that would have foreseen the archetypes' move outside, (K, d)."""
        if self._P is None or not (estimate := self._cost(self._C)) > 0:
            return self.stiffness
        actual = float(np.vdot(self._P @ strayed, strayed))
        return float(np.clip(self.stiffness * actual / estimate, *_STIFFNESS_RANGE))

    def _cost(self, C: np.ndarray) -> float:
        return float(np.vdot(self._costs, np.square(C - self._anchor)))

    def _update_C(
        self, P: np.ndarray, Q: np.ndarray, ahead: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if self._P is None:
            self._P, self._costs = P, self.stiffness * np.outer(P.diagonal(), self._remainders)
        return update_anchored_C(self._Y, P, Q, self._C, ahead, self._anchor, self._costs)
