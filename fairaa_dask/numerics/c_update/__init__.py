"""The C update, and the top-k selection of the rows that are candidates for it.

With S fixed the objective is ⟨P, AAᵀ⟩ − 2⟨Q, A⟩, so archetype k's target is a_k + (Q_k − P_k A) /
P_kk. It moves to the point of the rows' convex hull nearest that target. Wide rows need
another way to that point, which is in `anchored`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairaa_dask.numerics.active_set import solve_on_simplex, workspace
from fairaa_dask.numerics.compiled import Matrix, OutMatrix, Vector, kernel
from fairaa_dask.numerics.products import multiply
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.simd import pad

_ENTERING_ROWS = 24
"""The rows that may join an archetype in one step. More save steps, but make each one dearer."""


@kernel()
def _add_lowest(scores: Vector, limit: float, room: int, chosen: np.ndarray, first: int) -> int:
    """Write from `chosen[first]` on the rows of the `room` lowest scores below `limit`, in order.

    Equal scores nearly always mean equal rows, so only the first is taken. Return the count.
    """
    count, values, rows = 0, np.empty(room), chosen[first:]
    for i in range(len(scores)):
        if scores[i] < limit:
            place, end = 0, count
            while place < end:
                middle = (place + end) >> 1
                place, end = (middle + 1, end) if values[middle] < scores[i] else (place, middle)
            if place < count and values[place] == scores[i]:
                continue
            count = min(count + 1, room)
            for step in range(count - 1 - place):
                j = np.uint64(count - 2 - step)
                values[j + np.uint64(1)], rows[j + np.uint64(1)] = values[j], rows[j]
            values[place], rows[place] = scores[i], i
            if count == room:
                limit = values[count - 1]
    return count


@kernel(eager=True)
def lowest_rows(scores: Matrix, count: int) -> np.ndarray:
    """Find the `count` rows with the lowest distinct scores along each direction.

    `scores` has shape (K, rows). The result has shape (K, count), and is filled up with −1.
    """
    chosen = np.empty((len(scores), count), np.int64)
    for k in range(len(scores)):
        for place in range(_add_lowest(scores[k], np.inf, count, chosen[k], 0), count):
            chosen[k, place] = -1
    return chosen


@kernel()
def _gram(X: Matrix) -> np.ndarray:
    """XXᵀ, four entries at a time so that the additions do not wait for each other."""
    G = np.empty((len(X), len(X)))
    for i in range(len(X)):
        for a in range(0, i + 1, 4):
            b, c, d = min(a + 1, i), min(a + 2, i), min(a + 3, i)  # at the end, i is done again
            with_a = with_b = with_c = with_d = 0.0
            for j in range(X.shape[1]):
                with_a, with_b = with_a + X[i, j] * X[a, j], with_b + X[i, j] * X[b, j]
                with_c, with_d = with_c + X[i, j] * X[c, j], with_d + X[i, j] * X[d, j]
            G[i, a], G[i, b], G[i, c], G[i, d] = with_a, with_b, with_c, with_d
        for a in range(i):
            G[a, i] = G[i, a]
    return G


@kernel(eager=True)
def _move(
    k: int, X: Matrix, P: Matrix, Q: Matrix, all_scores: OutMatrix, C: OutMatrix, A: OutMatrix
) -> None:
    """Project archetype k's target on the hull of its members and the best-scoring other rows.

    X has shape (rows, d). The projection goes to A, (K, d), and its mixture to C, (K, rows).
    """
    target, scores, weights, out = np.empty(A.shape[1]), all_scores[k], C[k], A[k]
    for j in range(len(target)):
        target[j] = Q[k, j] / P[k, k]
    for other in range(len(A)):
        share = P[k, other] / P[k, k] if other != k else 0.0
        for j in range(len(target)):
            target[j] -= share * A[other, j]

    chosen, count, worst = np.empty(len(X) + _ENTERING_ROWS, np.int64), 0, -np.inf
    for i in range(len(X)):
        if weights[i] > 0.0:
            chosen[count], worst, scores[i] = i, max(worst, scores[i]), np.inf
            count += 1
    count += _add_lowest(scores, worst, _ENTERING_ROWS, chosen, count)

    # Measured from the target, the problem is min ‖s · offsets‖², with no cancellation.
    offsets, s = np.empty((count, X.shape[1])), np.empty(count)
    for i in range(count):
        row = chosen[i]
        s[i] = weights[row]
        for j in range(X.shape[1]):
            offsets[i, j] = X[row, j] - target[j]
    G, nearest = _gram(offsets), np.inf
    for i in range(count):
        nearest = min(nearest, G[i, i])
    if nearest > 0.0:
        for i in range(count):
            for j in range(count):
                G[i, j] += nearest
        order, L, work = workspace(count)
        solve_on_simplex(G, np.zeros(count), s, order, L, work)
    else:
        found = False
        for i in range(count):
            s[i] = 1.0 if G[i, i] == 0.0 and not found else 0.0
            found |= G[i, i] == 0.0

    for j in range(len(out)):
        out[j] = 0.0
    for i in range(count):
        row, share = chosen[i], s[i]
        weights[row] = share
        if share > 0.0:
            for j in range(X.shape[1]):
                out[j] += share * X[row, j]


def scores_along(directions: np.ndarray, X: np.ndarray) -> np.ndarray:
    """The products, (K, rows), of `directions`, (K, d), with the rows X, (rows, d)."""
    W = pad(directions.T)
    scores = np.empty((len(X), W.shape[1]))
    multiply(X, W, scores)
    return np.ascontiguousarray(scores.T[: len(directions)])


def own_slopes(P: np.ndarray, Q: np.ndarray, A: np.ndarray, ahead: np.ndarray) -> np.ndarray:
    """Each archetype's row of PA − Q, (K, d), at its place in A while the others are at `ahead`."""
    return np.asarray(P @ ahead - Q + P.diagonal()[:, None] * (A - ahead))


def update_C(
    X: np.ndarray, P: np.ndarray, Q: np.ndarray, C: np.ndarray, A: np.ndarray, ahead: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Improve A = CX one archetype after another, and return the new C and A.

    X has shape (rows, d), C has (K, rows), P has (K, K), and Q, A and `ahead` have (K, d). The
    archetypes not yet moved are taken at `ahead`, the point at which P and Q were summed.
    """
    scores = scores_along(own_slopes(P, Q, A, ahead), X)
    C, A = C.copy(), ahead.copy()
    for k in range(len(A)):
        _move(k, X, P, Q, scores, C, A)
    return C, A


@dataclass(frozen=True, eq=False)
class TopK:
    """The `size` lowest rows for each column of `scores`, (rows, K), in the source's order.

    With `distinct`, only the first of equal scores counts, so that copies of one row cannot fill
    the list.
    """

    rows: Rows
    scores: np.ndarray
    size: int
    distinct: bool

    @staticmethod
    def merge(parts: Sequence["TopK"]) -> "TopK":
        """Join lists that follow each other in the source, and cut the result to size."""
        scores = np.concatenate([part.scores for part in parts])
        size, distinct = parts[0].size, parts[0].distinct
        kept = np.zeros(len(scores), bool)
        if distinct:
            best = lowest_rows(np.ascontiguousarray(scores.T), size)
            kept[best[best >= 0]] = True
        else:
            kept[np.argsort(scores, axis=0, kind="stable")[:size]] = True
        masks = np.split(kept, np.cumsum([len(part.rows) for part in parts[:-1]]))
        rows = Rows.join([part.rows[mask] for part, mask in zip(parts, masks, strict=True)])
        return TopK(rows, scores[kept], size, distinct)


def entry_scores(scores: np.ndarray, size: int) -> np.ndarray:
    """The scores to beat, (K,), to be among the `size` lowest distinct `scores`, (K, rows)."""
    last = lowest_rows(np.ascontiguousarray(scores), size)[:, -1]
    found = np.flatnonzero(last >= 0)
    limits = np.full(len(scores), np.inf)
    limits[found] = scores[found, last[found]]
    return limits


class TopKCollector:
    """Builds a `TopK` slab by slab. Its `limits`, (K,), fall, so that ever fewer rows qualify."""

    def __init__(self, limits: np.ndarray, size: int, *, distinct: bool) -> None:
        self.limits = limits.copy()
        self._size, self._distinct = size, distinct
        self._parts: list[TopK] = []
        self._fresh = 0

    def add(self, rows: Rows, found: np.ndarray, scores: np.ndarray) -> None:
        """Take the `rows` and `scores`, (rows, K), at the places `found`, if they have weight."""
        if self._parts and not len(found):
            return
        found = found[rows.w[found] > 0]
        self._parts.append(TopK(rows[found], scores[found], self._size, self._distinct))
        self._fresh += len(found)
        if self._fresh > self._size * scores.shape[1]:
            merged = self.result()
            self._parts, self._fresh = [merged], 0
            limits = self.limits[: scores.shape[1]]
            if self._distinct:
                np.minimum(limits, entry_scores(merged.scores.T, self._size), out=limits)
            else:  # a later row that only ties would lose
                last = np.sort(merged.scores, axis=0)[self._size - 1]
                np.minimum(limits, np.nextafter(last, -np.inf), out=limits)

    def result(self) -> TopK:
        return TopK.merge(self._parts)
