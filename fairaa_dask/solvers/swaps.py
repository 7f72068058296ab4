"""The search among the sample's rows for the K that make the best archetypes. It reads no X.

It swaps one row at a time, and judges every swap by an exact S update of the sample.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy.spatial.distance import cdist

from fairaa_dask.numerics.c_update import lowest_rows
from fairaa_dask.passes.archetypoids import SwapRanking
from fairaa_dask.solvers.alternation import (
    Correction,
    SampleSUpdate,
    step_cost,
    warm_start,
)
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.sample import Sample

_SECONDS = 3.0
"""The effort allowed for one search, as `step_cost` counts it. A descent is never cut short."""
_SOLVES_PER_SET = 5
"""The solves of all rows that count as trying one set."""
_ROUNDS = 140
"""That effort should pay for this many rounds of swaps, which decides how many rows each tries."""
_BREADTH_RANGE = (3, 8)
"""Bounds on the rows that a round tries for an archetype. Restarts gain more than further rows."""
_LAST_ROUNDS = 6
_LAST_BREADTH_RANGE = (3, 96)
"""The same for the last descent, which tries more rows in case the ranking has missed one."""
_PATIENCE = 24
"""The restarts without a gain that end a search."""
_LATER_SHARE = 0.3
"""A search after a pass starts from a good set, so it gets only this share of the effort."""
_NEAR_ROWS = 8
"""A restart near the best set draws each of its rows from so many of the best replacements."""


@dataclass(frozen=True, eq=False)
class RowSet:
    """K of the sample's rows as archetypes, with what the S update gave there."""

    positions: np.ndarray
    """The rows' places in the sample, of shape (K,)."""
    U: np.ndarray
    value: float
    """The objective with its ridge. Under a correction, it is off by a constant."""
    slopes: np.ndarray
    """(PA − Q)_k / P_kk, of shape (K, d)."""
    tolerance: float
    """The least by which another set's value must be lower, for that set to count as better."""


class SwapSearch:
    """Finds good sets among the rows at the positions `eligible`, of which no two are equal."""

    def __init__(
        self,
        problem: Problem,
        sample: Sample,
        eligible: np.ndarray,
        ridge: float,
        correction: Correction | None = None,
    ) -> None:
        self._problem, self._sample, self._eligible, self._ridge = problem, sample, eligible, ridge
        self._correction = correction or Correction.none(problem)
        self._s_update = SampleSUpdate(sample, problem.K, ridge, problem.base.unit)
        self._allowed = _SECONDS / step_cost(sample, problem.K)
        each = self._allowed / problem.K
        self._breadth = int(np.clip(each / _ROUNDS, *_BREADTH_RANGE))
        self._last_breadth = int(np.clip(each / _LAST_ROUNDS, *_LAST_BREADTH_RANGE))
        self._known: dict[frozenset[int], float] = {}
        """The value of each set that was tried, or a lower bound on it."""

    @property
    def _effort(self) -> float:
        """The sets tried so far. One whose U is hard to find counts more."""
        return max(len(self._known), self._s_update.solves / _SOLVES_PER_SET)

    def from_archetypes(self, C: np.ndarray, U: np.ndarray) -> RowSet:
        """The best set that is found from ordinary archetypes, whose C is (K, sample rows).

        Descents start from their nearest rows, from the rows with the largest S, and from their
        heaviest members.
        """
        X = self._sample.X
        A = C @ X
        self._s_update.use(A)
        self._s_update.solve(U)
        distances = self._sample.lengths - 2 * A @ X.T
        # Many rows can share the largest S, and the nearest of them is the best start.
        nearness = 1e-6 * distances / (np.abs(distances).max() or 1.0)
        starts = [
            self._judged(self._lowest(costs), U, A)
            for costs in (distances, nearness - self._s_update.S.T, nearness - C)
        ]
        return self._search(sorted(starts, key=lambda start: start.value), 1.0)

    def from_rows(self, positions: np.ndarray, U: np.ndarray) -> RowSet:
        """The best set that is found from the rows at `positions`, (K,), with multipliers U."""
        return self._search([self._judged(positions, U, self._sample.X[positions])], _LATER_SHARE)

    def cost_of_replacing(self, positions: np.ndarray, U: np.ndarray) -> float:
        """How much worse than the rows at `positions`, (K,), the eligible rows near them serve."""
        A = self._sample.X[positions]
        start = self._judged(self._lowest(self._sample.lengths - 2 * A @ self._sample.X.T), U, A)
        return self._search([start], _LATER_SHARE).value - self._judged(positions, U, A).value

    def _search(self, starts: list[RowSet], share: float) -> RowSet:
        """Descend from the starts, and then from the best set so far with some rows replaced.

        It may spend this `share` of the effort and of the patience.
        """
        rng = np.random.default_rng(self._problem.seed)
        best, failures = self._descend(starts.pop(0), self._breadth), 0
        while failures < share * _PATIENCE and self._effort < share * self._allowed:
            start = starts.pop(0) if starts else self._restart(best, rng, near=failures % 2 == 0)
            found = self._descend(start, self._breadth, first=int(rng.integers(self._problem.K)))
            found = self._in_order_of(found, best)
            gained = found.value < best.value - best.tolerance
            best, failures = (found, 0) if gained else (best, failures + 1)
        return self._descend(best, self._last_breadth)

    def _descend(self, best: RowSet, breadth: int, first: int = 0) -> RowSet:
        """Give each archetype in turn the best of `breadth` other rows, until none gains."""
        K, k, unchanged = self._problem.K, first, 0
        while unchanged < K:
            before = best
            for row in self._replacements(before, k, breadth):
                best = self._better(best, np.where(np.arange(K) == k, row, before.positions))
            k, unchanged = (k + 1) % K, unchanged + 1 if best is before else 0
        return best

    def _restart(self, best: RowSet, rng: np.random.Generator, *, near: bool) -> RowSet:
        """The set with every row replaced by one that is `near`, or with two replaced by any."""
        positions, K = best.positions.copy(), self._problem.K
        for k in rng.permutation(K)[: K if near else 2].tolist():
            rows = self._replacements(best, k, _NEAR_ROWS) if near else self._eligible
            if len(rows := np.setdiff1d(rows, positions)):
                positions[k] = rng.choice(rows)
        return self._judged(positions, best.U, self._sample.X[best.positions])

    def _in_order_of(self, found: RowSet, other: RowSet) -> RowSet:
        """`found`, numbered as the nearest rows of `other`, since a correction goes by number."""
        X = self._sample.X
        order = scipy.optimize.linear_sum_assignment(cdist(X[other.positions], X[found.positions]))[
            1
        ]
        if (np.diff(order) > 0).all():
            return found
        return self._judged(found.positions[order], found.U[:, order], X[found.positions[order]])

    def _replacements(self, current: RowSet, k: int, count: int) -> np.ndarray:
        """The positions of the `count` most promising rows for archetype k, the best first."""
        others = self._eligible[~np.isin(self._eligible, current.positions)]
        if len(others) <= count:
            return others
        ranking = SwapRanking.of(self._sample.X[current.positions], current.slopes)
        scores = ranking.scores(self._sample.X, slice(k, k + 1))[others]
        in_turn = lowest_rows(np.ascontiguousarray(scores.T), count).T.ravel()
        return others[list(dict.fromkeys(in_turn[in_turn >= 0].tolist()))[:count]]

    def _lowest(self, costs: np.ndarray) -> np.ndarray:
        """K different positions: each archetype's cheapest by `costs`, (K, sample rows)."""
        chosen: list[int] = []
        for own in costs[:, self._eligible]:
            own[chosen] = np.inf
            chosen.append(int(own.argmin()))
        return self._eligible[chosen]

    def _better(self, best: RowSet, positions: np.ndarray) -> RowSet:
        """The set of the rows at `positions`, (K,), if it beats `best`, and otherwise `best`."""
        bar = best.value - best.tolerance
        if self._known.get(frozenset(positions.tolist()), -np.inf) >= bar:
            return best
        found = self._judged(positions, best.U, self._sample.X[best.positions], bar)
        return found if found.value < bar else best

    def _judged(
        self, positions: np.ndarray, U: np.ndarray, solved_at: np.ndarray, bar: float = np.inf
    ) -> RowSet:
        """Solve for S at these rows, from the multipliers U of the archetypes `solved_at`, (K, d).

        Any U gives a lower bound on the value, so U is left as it is if that is above `bar`.
        """
        A, terms = self._sample.X[positions], self._correction.dual
        U = warm_start(U, solved_at, A, self._ridge)
        self._s_update.use(A)
        found = self._summed(positions, U, terms.value(U, self._s_update.solve(U)[0]))
        if U.size and found.value < bar:
            U, _, dual = self._s_update.solve_dual(U, terms, found.tolerance / 10)
            found = self._summed(positions, U, dual)
        self._known[frozenset(positions.tolist())] = found.value
        return found

    def _summed(self, positions: np.ndarray, U: np.ndarray, dual: float) -> RowSet:
        """The set with its value and slopes at the last S. `dual` is the dual's own terms."""
        A, (P, Q) = self._sample.X[positions], self._s_update.products()
        total, ridge_term = self._sample.tss + self._s_update.filled, self._ridge * float(P.trace())
        rss = total + float(np.vdot(P @ A - 2 * Q, A))
        tolerance = max(self._problem.tolerance(rss), 1e-13 * total)
        P, Q = P + self._correction.P, Q + self._correction.Q
        value = total + float(np.vdot(P @ A - 2 * Q, A)) + ridge_term + dual
        usage = np.maximum(P.diagonal(), 1e-12 * P.trace())
        return RowSet(positions, U, value, (P @ A - Q) / usage[:, None], tolerance)
