"""The kernels that search for a leaf's best split, and that place each group's threshold."""

import numpy as np

from fairaa_dask.numerics.compiled import IntegerMatrix, Integers, Matrix, Vector, kernel

LEAST_ROWS = 8
"""In a leaf. With fewer, rounding each group's count to whole rows would leak too much."""


@kernel(eager=True)
def fineness_rise(weight: float, share: float) -> float:
    """The rise in fineness when a leaf of this weight is split with `share` of it on the left."""
    return np.sqrt(weight) * (np.sqrt(share) + np.sqrt(max(0.0, 1 - share)) - 1)


@kernel()
def _merit(left: np.ndarray, share: float, extra: float, room: float) -> float:
    """The fall in error per rise in fineness plus `extra`, from the left side's centred sum."""
    rise, length = fineness_rise(1.0, share) + extra, 0.0
    for value in left:
        length += value * value
    return length / (share * (1 - share) * rise) if 1e-9 < rise <= room else 0.0


@kernel()
def _totals(groups: np.ndarray, w: np.ndarray, count: int) -> np.ndarray:
    totals = np.zeros(count)
    for i in range(len(w)):
        totals[groups[i]] += w[i]
    return totals


@kernel(eager=True)
def centred_by_group(V: Matrix, groups: Integers, w: Vector, count: int) -> np.ndarray:
    """V, of shape (n, r), less the weighted mean of each row's group."""
    means, totals, centred = np.zeros((count, V.shape[1])), _totals(groups, w, count), V.copy()
    for i in range(len(V)):
        for j in range(V.shape[1]):
            means[groups[i], j] += w[i] / totals[groups[i]] * V[i, j]
    for i in range(len(V)):
        for j in range(V.shape[1]):
            centred[i, j] -= means[groups[i], j]
    return centred


@kernel(eager=True)
def rank_cuts(
    orders: IntegerMatrix, centred: Matrix, groups: Integers, w: Vector, room: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each order of the n rows, the best share at which to cut every group within itself.

    Return each one's merit, its share, and the direction from its left mean to its right.
    """
    (count, n), r = orders.shape, centred.shape[1]
    merits, shares, differences = np.zeros(count), np.zeros(count), np.zeros((count, r))
    totals = _totals(groups, w, groups.max() + 1)
    for k in range(count):
        # The groups' ranks are merged by putting each row into one of n equal bins of rank.
        sums, rows, reached = np.zeros((n, r)), np.zeros(n, np.int64), np.zeros(len(totals))
        for i in orders[k]:
            g = groups[i]
            place = min(n - 1, int((reached[g] + w[i] / 2) / totals[g] * n))
            reached[g] += w[i]
            rows[place] += 1
            for j in range(r):
                sums[place, j] += w[i] * centred[i, j]
        left, on_left = np.zeros(r), 0
        for place in range(n - 1):
            on_left += rows[place]
            for j in range(r):
                left[j] += sums[place, j]
            if LEAST_ROWS <= on_left <= n - LEAST_ROWS and rows[place]:
                merit = _merit(left, (place + 1) / n, 0.0, room)
                if merit > merits[k]:
                    merits[k], shares[k] = merit, (place + 1) / n
                    for j in range(r):
                        differences[k, j] = -left[j]
    return merits, shares, differences


@kernel(eager=True)
def shared_cut(
    order: Integers, centred: Matrix, groups: Integers, w: Vector, prices: Vector, room: float
) -> tuple[float, float, float, int, np.ndarray]:
    """The best cut of the n rows in `order` at one threshold for both groups.

    A cut that makes the groups' shares of the leaves differ more, beyond half a row, is charged for
    that leak. `prices`, of shape (2,), turn each group's weight into fineness. Return the merit,
    the share on the left, the charge, the last position on the left, and the direction from the
    left mean to the right one.
    """
    n, r = centred.shape
    totals, sizes = _totals(groups, w, 2) * prices, _totals(groups, np.ones(n), 2)
    whole = totals[0] - totals[1]
    slack = max(totals[0] / max(sizes[0], 1.0), totals[1] / max(sizes[1], 1.0))
    best, best_share, best_charge, last = 0.0, 0.0, 0.0, 0
    share, imbalance, left, difference = 0.0, 0.0, np.zeros(r), np.zeros(r)
    for position in range(n - LEAST_ROWS):
        i = order[position]
        share += w[i]
        imbalance += w[i] * prices[groups[i]] * (1 - 2 * groups[i])
        for j in range(r):
            left[j] += w[i] * centred[i, j]
        charge = max(0.0, abs(imbalance) + abs(whole - imbalance) - abs(whole) - slack)
        if position + 1 >= LEAST_ROWS and charge < room:
            merit = _merit(left, share, charge, room)
            if merit > best:
                best, best_share, best_charge, last = merit, share, charge, position
                for j in range(r):
                    difference[j] = -left[j]
    return best, best_share, best_charge, last, difference


@kernel(eager=True)
def group_quantiles(
    order: Integers, scores: Vector, groups: Integers, w: Vector, count: int, share: float
) -> np.ndarray:
    """Each of `count` groups' threshold, which has `share` of its weight below, to half a row.

    It lies midway between two of the group's `scores`, which `order` sorts. A group with no row
    on one of the sides gets NaN, and so a coin.
    """
    totals, reached = _totals(groups, w, count), np.zeros(count)
    below, above = np.full(count, np.nan), np.full(count, np.nan)
    for i in order:
        g = groups[i]
        if reached[g] + w[i] / 2 <= share * totals[g]:
            below[g] = scores[i]
        elif above[g] != above[g]:
            above[g] = scores[i]
        reached[g] += w[i]
    return (below + above) / 2
