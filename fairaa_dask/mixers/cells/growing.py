"""Growing the tree of cells: best split first, until the leak's budget is spent.

A split is judged by the fall in squared error that it brings per rise in the tree's fineness, so
tails, where small cells are cheap and save much, are split early.
"""

import heapq
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fairaa_dask.mixers.cells.budget import LeakBudget
from fairaa_dask.mixers.cells.gathering import Points
from fairaa_dask.numerics.design import reciprocal
from fairaa_dask.numerics.tree.cuts import (
    centred_by_group,
    fineness_rise,
    group_quantiles,
    rank_cuts,
    shared_cut,
)
from fairaa_dask.numerics.tree.splits import SplitTree, right_of_split

_JITTER = 1e-7
"""As a share of the rows' spread. It is far above rounding, or a difference in the last bit at
`transform` would move a whole mass of tied rows of one group."""
_DIRECTIONS = 3
"""The leading principal directions that a split tries."""
_ROUNDS = 2
"""After the first round, directions are refined to the difference of the two children's means."""
_SEARCH_WORK, _LEAST_SEARCH_ROWS = 2**28, 1_024
"""A split's direction and share are chosen on `_SEARCH_WORK` ÷ (all rows) of the cell's rows, so
that large data, whose trees have many splits, search less for each. Thresholds use every row."""
_ANGLES = np.linspace(-np.pi / 2, np.pi / 2, 27)[1:-1]
"""How a blind split mixes its direction with the predictor's log-odds."""
_LAST_SEARCHES = 32
"""How many cells look again for a smaller split, when their best no longer fits the budget."""
_NO_GAIN = 1e-10
"""A share of the total squared error below which a split gains only rounding."""


@dataclass(frozen=True, eq=False)
class _Split:
    """A way to divide one cell."""

    merit: float
    """The fall in squared error per rise in fineness."""
    direction: np.ndarray
    share: float
    threshold: float = np.nan
    """That of all rows, if the split is blind."""
    charge: float = 0.0
    """The leak from dividing the groups unequally, as a rise in fineness for a cell of weight 1."""

    def cost(self, weight: float) -> float:
        """What this split of a cell of that weight takes from the budget's fineness."""
        return float(fineness_rise(weight, self.share) + np.sqrt(weight) * self.charge)


def grow_tree(points: Points, budget: LeakBudget) -> tuple[SplitTree, bool]:
    """Return the tree, and whether it ended for want of budget or rows rather than of gain.

    The points are reordered in place, so that each cell's rows lie together in memory.
    """
    grower = _Grower(points, budget)
    rows = {0: slice(0, len(points.w))}
    queue: list[tuple[float, int, _Split]] = []

    def consider(cell: int) -> None:
        if split := grower.best_split(rows[cell]):
            heapq.heappush(queue, (-split.merit, cell, split))

    consider(0)
    searches = 0
    while queue and searches < _LAST_SEARCHES:
        _, cell, split = heapq.heappop(queue)
        if not grower.can_afford(rows[cell], split):
            searches += 1
            consider(cell)
            continue
        new = len(rows)
        rows[cell], rows[new] = grower.divide(cell, rows[cell], split)
        consider(cell)
        consider(new)
    return grower.tree(), grower.was_limited


class _Grower:
    """The splits made so far, and the search for further ones."""

    def __init__(self, points: Points, budget: LeakBudget) -> None:
        self._points, self._budget, self._blind = points, budget, budget.blind
        self._r = points.V.shape[1] - self._blind
        self._w = points.w * budget.counted[points.groups]
        self._w /= self._w.sum()
        self._search_rows = len(points.w) if self._blind else _SEARCH_WORK // len(points.w)
        self._search_rows = max(self._search_rows, _LEAST_SEARCH_ROWS)
        self._group_weights = np.bincount(points.groups, self._w)
        self._splits: list[tuple[Any, ...]] = []  # a cell, a direction, thresholds and a share
        self._fineness, self.was_limited = 1.0, False

    @cached_property
    def _variance(self) -> float:
        some = slice(self._search_rows)
        V, w = self._points.V[some, : self._r].astype(np.float64), self._points.w[some]
        return float(w @ np.square(V - w @ V / w.sum()).sum(axis=1) / w.sum())

    @property
    def _jitter(self) -> float:
        return _JITTER * (np.sqrt(self._variance) or 1.0)

    def tree(self) -> SplitTree:
        """The tree as it stands."""
        count, width = len(self._splits), 1 if self._blind else len(self._budget.sizes)
        parents, directions, thresholds, shares = ([x[i] for x in self._splits] for i in range(4))
        return SplitTree(
            np.array(parents, np.int64),
            np.reshape(directions, (count, self._points.V.shape[1])),
            np.reshape(thresholds, (count, width)),
            np.array(shares, np.float64),
            self._jitter,
        )

    def can_afford(self, rows: slice, split: _Split) -> bool:
        """Whether the budget still allows this split of the cell that holds `rows`."""
        rise = split.cost(self._w[rows].sum())
        return bool(self._fineness + rise <= self._budget.fineness + 1e-12)

    def divide(self, cell: int, rows: slice, split: _Split) -> tuple[slice, slice]:
        """Record the split, put its left rows before its right ones, and return both ranges."""
        points, number = self._points, len(self._splits)
        groups, draws = points.groups[rows].astype(np.int64), points.draws[rows]
        scores = points.V[rows] @ split.direction + self._jitter * draws
        self._fineness += split.cost(self._w[rows].sum())
        if self._blind:
            thresholds, groups = np.array([split.threshold]), np.zeros_like(groups)
        else:
            order, count = scores.argsort(), len(self._budget.sizes)
            thresholds = group_quantiles(order, scores, groups, points.w[rows], count, split.share)
            thresholds[self._budget.group_fineness < self._fineness] = np.nan
        self._splits.append((cell, split.direction, thresholds, split.share))
        right = right_of_split(scores, groups, draws, thresholds, split.share, number)
        order = right.argsort(kind="stable")
        for column in (*vars(points).values(), self._w):
            column[rows] = column[rows].take(order, axis=0)
        middle = rows.stop - np.count_nonzero(right)
        return slice(rows.start, middle), slice(middle, rows.stop)

    def best_split(self, rows: slice) -> _Split | None:
        """The best split of a cell that the budget allows, or None if there is none."""
        weight = self._w[rows].sum()
        some = rows.start + np.flatnonzero(self._w[rows][: self._search_rows])
        if len(some) < 2 or not self._r:
            return None
        V, w = self._points.V.take(some, axis=0).astype(np.float64), self._w[some]
        groups, w = self._points.groups[some].astype(np.int64), w / w.sum()
        centred = centred_by_group(V[:, : self._r].copy(), groups, w, len(self._budget.sizes))
        variances, axes = np.linalg.eigh((centred.T * w) @ centred)
        if weight * variances.sum() <= _NO_GAIN * self._variance:
            return None

        room = (self._budget.fineness - self._fineness) / np.sqrt(weight)
        search = _Search(V, centred, groups, w, self._jitter * self._points.draws[some], room)
        leading = axes.T[::-1][:_DIRECTIONS][
            variances[::-1][:_DIRECTIONS] > _NO_GAIN * variances[-1]
        ]
        # A leak is ¼ Σ |P(cell | g) − P(cell | h)|, and the budget gives its worth in fineness.
        worth = self._budget.fineness / (4 * self._budget.allowed)
        prices = worth * np.sqrt(weight) * reciprocal(self._group_weights)
        split = search.blind(leading, prices) if self._blind else search.by_ranks(leading)
        if split is None:
            self.was_limited = True
            return None
        return replace(split, merit=split.merit * np.sqrt(weight))


@dataclass(frozen=True, eq=False)
class _Search:
    """The n rows of one cell, for which directions are tried. Their weights add up to 1."""

    V: np.ndarray
    centred: np.ndarray
    """Their coordinates less their own group's mean, of shape (n, r)."""
    groups: np.ndarray
    w: np.ndarray
    jitter: np.ndarray
    room: float
    """The most that √q + √(1 − q) − 1 may be for the share q."""

    def by_ranks(self, directions: np.ndarray) -> _Split | None:
        """The best split along these directions or their refinements, at each group's quantile."""
        best = None
        for _ in range(_ROUNDS):
            orders = (directions @ self.V.T + self.jitter).argsort(axis=1)
            merits, shares, differences = rank_cuts(
                orders, self.centred, self.groups, self.w, self.room
            )
            i = merits.argmax()
            if merits[i] > (best.merit if best else 0.0):
                best = _Split(merits[i], directions[i], shares[i])
            if not len(directions := _unit_rows(differences[merits > 0])):
                break
        return best

    def blind(self, directions: np.ndarray, prices: np.ndarray) -> _Split | None:
        """The best split at one threshold for all rows, at these `prices` of `shared_cut`."""
        best = None
        for _ in range(_ROUNDS):
            spreads = (self.V[:, :-1] @ directions.T).std(axis=0) / (self.V[:, -1].std() or 1.0)
            tilted = np.column_stack(
                [
                    directions.repeat(len(_ANGLES), axis=0),
                    np.outer(spreads, np.tan(_ANGLES)).ravel(),
                ]
            )
            refined = None
            for direction in _unit_rows(tilted):
                scores = self.V @ direction + self.jitter
                order = scores.argsort()
                merit, share, charge, last, refinement = shared_cut(
                    order, self.centred, self.groups, self.w, prices, self.room
                )
                if merit > (best.merit if best else 0.0):
                    threshold = scores[order[last : last + 2]].mean()
                    best, refined = _Split(merit, direction, share, threshold, charge), refinement
            if refined is None:
                break
            directions = _unit_rows(refined[None])
        return best


def _unit_rows(directions: np.ndarray) -> np.ndarray:
    return directions / np.sqrt(np.square(directions).sum(axis=1, keepdims=True))
