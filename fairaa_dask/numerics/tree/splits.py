"""The tree that sends each row to one of a few leaves, and the leak that a count of them shows.

Every split sends the same share of each group to the left, so a row's leaf says next to nothing
of its group. Split i divides one leaf: its left part keeps the leaf's number, and its right part
becomes leaf i + 1. The first splits of a tree are therefore a tree themselves.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial.distance import pdist

from fairaa_dask.numerics.compiled import IntegerMatrix, Integers, Matrix, Vector, kernel
from fairaa_dask.numerics.design import reciprocal
from fairaa_dask.numerics.rows import uniform_at
from fairaa_dask.numerics.simd import WIDTH, fma, load, mul, pad, total


@dataclass(frozen=True, eq=False)
class SplitTree:
    """The splits of a tree, in the order in which they were made."""

    parents: np.ndarray
    """The leaf that each split divides, of shape (splits,)."""
    directions: np.ndarray
    """What a row's coordinates are multiplied by to give its score, of shape (splits, r)."""
    thresholds: np.ndarray
    """Each group's highest score on the left, of shape (splits, groups). NaN means a coin."""
    shares: np.ndarray
    """The share of every group that goes left, of shape (splits,)."""
    jitter: float
    """The range of the random number that is added to a row's score to break ties."""

    @property
    def n_leaves(self) -> int:
        """The number of leaves."""
        return len(self.parents) + 1

    def leaves_of(self, V: np.ndarray, groups: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Each row's leaf, from its coordinates, (n, r), its group and its draw in [0, 1)."""
        splits = self._next, self._padded_directions, self.thresholds, self.shares
        return _route(pad(V), groups, draws, *splits, self.jitter)

    def first(self, count: int) -> Self:
        """The tree of the first `count` splits."""
        arrays = ("parents", "directions", "thresholds", "shares")
        return replace(self, **{name: getattr(self, name)[:count] for name in arrays})

    def ancestors(self, count: int) -> np.ndarray:
        """For each leaf, the one that holds it after the first `count` splits."""
        ancestors = np.arange(self.n_leaves)
        while (late := ancestors > count).any():
            ancestors[late] = self.parents[ancestors[late] - 1]
        return ancestors

    def merged(self, values: np.ndarray, count: int) -> np.ndarray:
        """`values`, of shape (leaves, ...), summed into the leaves of the first `count` splits."""
        sums = np.zeros((count + 1, *values.shape[1:]))
        np.add.at(sums, self.ancestors(count), values)
        return sums

    @cached_property
    def _padded_directions(self) -> np.ndarray:
        return pad(self.directions)

    @cached_property
    def _next(self) -> np.ndarray:
        """The split that follows each one on its left and right, (splits, 2). A leaf c is ~c."""
        following = ~np.column_stack([self.parents, np.arange(1, self.n_leaves)])
        made_by: dict[int, tuple[int, int]] = {}
        for split, leaf in enumerate(self.parents.tolist()):
            if leaf in made_by:
                following[made_by[leaf]] = split
            made_by[leaf], made_by[split + 1] = (split, 0), (split, 1)
        return following


def best_accuracy(counts: np.ndarray) -> float:
    """The highest balanced accuracy with which any classifier tells two groups apart by the leaf.

    `counts`, of shape (leaves, groups), holds each group's weight in each leaf.
    """
    shares = counts * reciprocal(counts.sum(axis=0))
    return 0.5 + float(pdist(shares.T, "cityblock").max(initial=0.0)) / 4


@kernel()
def _goes_right(score: float, threshold: float, share: float, draw: float, split: int) -> bool:
    """Whether a row goes right: by its score, or without a threshold by a coin of this split."""
    if threshold == threshold:
        return score > threshold
    return uniform_at(split, np.int64(draw * 2.0**53)) >= share


@kernel(eager=True)
def right_of_split(
    scores: Vector, groups: Integers, draws: Vector, thresholds: Vector, share: float, split: int
) -> np.ndarray:
    """Which of a leaf's n rows go right at one split. `thresholds` has the shape (groups,)."""
    right = np.empty(len(scores), np.bool_)
    for i in range(len(scores)):
        right[i] = _goes_right(scores[i], thresholds[groups[i]], share, draws[i], split)
    return right


@kernel(eager=True)
def _route(
    V: Matrix,
    groups: Integers,
    draws: Vector,
    following: IntegerMatrix,
    directions: Matrix,
    thresholds: Matrix,
    shares: Vector,
    jitter: float,
) -> np.ndarray:
    """Send n rows down the tree, and return their leaves.

    The rows descend together, a level at a time, so that the processor overlaps them. V and the
    directions are padded to whole registers.
    """
    leaves, splits = np.zeros(len(V), np.int64), np.zeros(len(V), np.int64)
    pending, count = np.arange(len(V)), len(V) if len(shares) else 0
    while count:
        for position in range(count):
            i, split = np.uint64(pending[position]), np.uint64(splits[position])
            terms = mul(load(directions, (split, 0)), load(V, (i, 0)))
            for j in range(WIDTH, V.shape[1], WIDTH):
                terms = fma(load(directions, (split, j)), load(V, (i, j)), terms)
            group = np.uint64(groups[i])
            score, threshold = total(terms) + jitter * draws[i], thresholds[split, group]
            right = _goes_right(score, threshold, shares[split], draws[i], splits[position])
            splits[position] = following[split, np.uint64(right)]
        # A loop of its own, so that no row above has to wait for the score of the one before.
        still = 0
        for position in range(count):
            row, node = pending[position], splits[position]
            pending[np.uint64(still)], splits[np.uint64(still)] = row, node
            leaves[np.uint64(row)] = ~node
            still += node >= 0
        count = still
    return leaves
