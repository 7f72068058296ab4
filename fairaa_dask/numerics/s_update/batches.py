"""The equations of eight rows' supports, solved together in the lanes of a vector register.

A support is a bit for each archetype, in words of 64. Its equations are T u = r on some of the
unknowns, the *members*, and T u − r gives the rest of y. They come in two forms:

    primal   T = G with a border of ones      r = (b, 1)     members: the support, and the border
    dual     T = ∂s/∂b on the full support    r = −s there   members: all outside the support

Each row takes the form with fewer members. Rows with about as many make a *batch*, and a member
that stands for nothing fills the shorter lists. So the batch does not affect a row's result.

`T` has shape (2, width + 8, width + 8), and `R`, which holds r, has (2, rows, width + 8). The first
axis is the form. `supports` has shape (words, rows). With `n_forms` of 1, only the primal is used.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fairaa_dask.numerics.compiled import Cube, IntegerMatrix, kernel
from fairaa_dask.numerics.s_update.terms import TILE
from fairaa_dask.numerics.simd import (
    WIDTH,
    aligned_zeros,
    count_bits,
    fma,
    gather,
    load,
    mul,
    reciprocal,
    splat,
    store,
)

PRIMAL, DUAL = 0, 1
BORDER, FILLER = 0, 1
"""The two members that are no archetypes, counted from `width`."""
MOST_MEMBERS = 96
"""A row with more is left to the active-set method, which does not factor afresh at each step."""
_WORST_CONDITION = 1e6
"""Beyond about this condition of G, the dual form is too inexact to pass the check."""
_GUIDING_RIDGE = 0.03
"""The share added to the diagonal of such a G, so that its full support gives a useful guess."""
_MOST_GUIDED = 64
"""For a larger K such guesses have so many members that the active-set method is quicker."""

at = np.uint64
"""Makes an index that Numba need not test for a sign."""


class Systems:
    """Each form's T, for G of shape (K, width).

    The dual form serves only archetypes that can be affinely `independent`, and clearly are. The
    row of its border, which it does not need, holds the full support's s at b = 0.
    """

    def __init__(self, G: np.ndarray, *, independent: bool) -> None:
        K, width = G.shape
        self.K, self._G = K, G[:, :K]
        self.T = aligned_zeros((2, width + WIDTH, width + WIDTH))
        self.T[PRIMAL, :K, :width], self.T[PRIMAL, width + BORDER, :K] = G, 1.0
        exact = independent and self._set_dual(self._G) * G.max() < _WORST_CONDITION
        self.n_forms = 2 if exact else 1
        self.can_guess = exact or K <= _MOST_GUIDED
        """Whether rows can start without a guess of their own."""

    @cached_property
    def guiding(self) -> np.ndarray:
        """T, with a dual form that is at least good enough for a first guess."""
        if self.n_forms == 1:
            self._set_dual(self._G + _GUIDING_RIDGE * np.diag(self._G.diagonal()))
        return self.T

    def _set_dual(self, G: np.ndarray) -> float:
        """Make the dual form from G, (K, K), and return its largest entry."""
        K, inverse = len(G), np.linalg.inv(G)
        sums = inverse.sum(axis=1)
        jacobian = inverse - np.outer(sums, sums / sums.sum())
        self.T[DUAL, :K, :K] = (jacobian + jacobian.T) / 2
        self.T[DUAL, BORDER - WIDTH, :K] = sums / sums.sum()
        return float(np.abs(jacobian).max())


class RowBatch(NamedTuple):
    """The room in which a batch is solved. The last axis of each array is the lane."""

    rows: np.ndarray
    forms: np.ndarray
    members: np.ndarray
    starts: np.ndarray
    """Where each member's row of T begins, if T is taken as flat; or each lane's row of R."""
    equations: np.ndarray
    """The lower triangle of T on the members, row after row, and then r as one more row."""
    solution: np.ndarray


class Queue(NamedTuple):
    """The rows of a tile that await a batch, and the room in which they are sorted."""

    rows: np.ndarray
    ordered: np.ndarray
    forms: np.ndarray
    sizes: np.ndarray
    """Each row's number of members. Like `forms`, it goes by the row's place in the tile."""
    ends: np.ndarray


@kernel()
def new_room(K: int) -> tuple[Queue, RowBatch]:
    """Allocate a queue and a batch for K archetypes."""
    most, lists = min(K + 1, MOST_MEMBERS), np.empty((5, max(TILE, MOST_MEMBERS + 2)), np.int64)
    lanes, members = np.empty((2, WIDTH), np.int64), np.empty((2, most + 1, WIDTH), np.int64)
    equations, solution = np.empty((row_start(most + 1), WIDTH)), np.empty((most, WIDTH))
    batch = RowBatch(lanes[0], lanes[1], members[0], members[1], equations, solution)
    return Queue(lists[0], lists[1], lists[2], lists[3], lists[4]), batch


@kernel()
def row_start(i: int) -> int:
    """Where row i of a lower triangle begins."""
    return i * (i + 1) >> 1


@kernel()
def every(K: int, word: int) -> int:
    """The bits of one word that stand for an archetype."""
    return -1 if K - 64 * word >= 64 else (1 << K - 64 * word) - 1


@kernel()
def lowest_bit(bits: int) -> int:
    return count_bits(~bits & bits - 1)


@kernel(allocates=False)
def sort_queue(K: int, n_forms: int, supports: IntegerMatrix, queue: Queue, count: int) -> int:
    """Choose the form of the first `count` rows, and order them by their number of members.

    Return how many of them have few enough for a batch.
    """
    rows, ordered, forms, sizes, ends = queue
    most = min(K + 1, MOST_MEMBERS)
    for size in range(most + 2):
        ends[size] = 0
    for word in range(len(supports)):
        for position in range(count):
            i = at(rows[position])
            sizes[i] = count_bits(supports[word, i]) + (sizes[i] if word else 0)
    for position in range(count):
        i = at(rows[position])
        inside = sizes[i]
        dual = (n_forms > DUAL) & (K - inside <= inside + 1)
        forms[i], sizes[i] = dual, min(K - inside if dual else inside + 1, most + 1)
        ends[at(sizes[i])] += 1
    place = 0
    for size in range(most + 2):
        ends[size], place = place, place + ends[size]
    for position in range(count):
        own = at(sizes[at(rows[position])])
        ordered[at(ends[own])] = rows[position]
        ends[own] += 1
    return ends[most]


@kernel(allocates=False)
def fill_batch(
    K: int, T: Cube, supports: IntegerMatrix, queue: Queue, first: int, count: int, batch: RowBatch
) -> int:
    """Take the sorted queue's rows from `first` on, and return the batch's number of members.

    Past `count`, the last row is taken again.
    """
    rows, forms, members, starts, equations, _ = batch
    side, last = T.shape[1], min(first + WIDTH, count) - 1
    size = queue.sizes[at(queue.ordered[at(last)])]
    for lane in range(WIDTH):
        rows[lane] = queue.ordered[at(min(first + lane, last))]
        forms[lane] = queue.forms[at(rows[lane])]
    for i in range(size):
        for lane in range(WIDTH):
            members[i, lane] = side - WIDTH + FILLER
    for lane in range(WIDTH):
        found, dual = 0, forms[lane] == DUAL
        for word in range(len(supports)):
            bits = supports[word, at(rows[lane])] ^ (every(K, word) if dual else 0)
            while bits:
                members[at(found), lane] = 64 * word + lowest_bit(bits)
                bits, found = bits & bits - 1, found + 1
        members[at(found), lane] = side - WIDTH + (FILLER if dual else BORDER)
    for i in range(size):
        for lane in range(WIDTH):
            starts[i, lane] = (forms[lane] * side + members[i, lane]) * side
    for i in range(size):
        start = load(starts, (i, 0))
        for j in range(i + 1):
            store(equations, (at(row_start(i) + j), 0), gather(members, (j, 0), T, start))
    return size


@kernel(allocates=False)
def solve_batch(size: int, R: Cube, batch: RowBatch) -> None:
    """Find the batch's `solution` by Crout's method, which leaves 1 / pivot on the diagonal.

    A filler's pivot is 0, and so is its u.
    """
    rows, forms, members, starts, E, u = batch
    for lane in range(WIDTH):
        starts[0, lane] = (forms[lane] * R.shape[1] + rows[lane]) * R.shape[2]
    start, sides = load(starts, (0, 0)), row_start(size)
    for j in range(size):
        store(E, (at(sides + j), 0), gather(members, (j, 0), R, start))
    for j in range(size):
        for k in range(j):  # until the end, u's room holds the shares of the earlier columns
            share = mul(load(E, (at(row_start(j) + k), 0)), load(E, (at(row_start(k) + k), 0)))
            store(u, (k, 0), mul(share, splat(-1.0)))
        # Four rows at a time. Past the end, the last row is done again, with the same result.
        for i in range(j, size + 1, 4):
            i0, i1 = at(row_start(i)), at(row_start(min(i + 1, size)))
            i2, i3 = at(row_start(min(i + 2, size))), at(row_start(min(i + 3, size)))
            sum0, sum1 = load(E, (i0 + at(j), 0)), load(E, (i1 + at(j), 0))
            sum2, sum3 = load(E, (i2 + at(j), 0)), load(E, (i3 + at(j), 0))
            for k in range(j):
                share = load(u, (k, 0))
                sum0 = fma(load(E, (i0 + at(k), 0)), share, sum0)
                sum1 = fma(load(E, (i1 + at(k), 0)), share, sum1)
                sum2 = fma(load(E, (i2 + at(k), 0)), share, sum2)
                sum3 = fma(load(E, (i3 + at(k), 0)), share, sum3)
            store(E, (i0 + at(j), 0), reciprocal(sum0) if i == j else sum0)
            store(E, (i1 + at(j), 0), sum1)
            store(E, (i2 + at(j), 0), sum2)
            store(E, (i3 + at(j), 0), sum3)
    for k in range(size - 1, -1, -1):
        known = splat(0.0)
        for i in range(size - 1, k, -1):
            known = fma(load(E, (at(row_start(i) + k), 0)), load(u, (at(i), 0)), known)
        rest = fma(known, splat(-1.0), load(E, (at(sides + k), 0)))
        store(u, (at(k), 0), mul(rest, load(E, (at(row_start(k) + k), 0))))


@kernel(allocates=False)
def invert_batch(size: int, batch: RowBatch) -> None:
    """Replace the batch's `equations` by minus their inverse, sweeping on each member in turn."""
    equations, column = batch.equations, batch.solution
    for k in range(size):
        for i in range(size):
            store(column, (i, 0), load(equations, (at(row_start(max(i, k)) + min(i, k)), 0)))
        factor = reciprocal(load(column, (k, 0)))
        negated = mul(factor, splat(-1.0))
        for i in range(size):
            share = mul(load(column, (i, 0)), negated)
            for j in range(i + 1):
                place = (at(row_start(i) + j), 0)
                store(equations, place, fma(share, load(column, (j, 0)), load(equations, place)))
        for i in range(size):
            place = (at(row_start(max(i, k)) + min(i, k)), 0)
            store(equations, place, negated if i == k else mul(load(column, (i, 0)), factor))


@kernel(allocates=False)
def write_y(size: int, T: Cube, R: Cube, batch: RowBatch, Y: np.ndarray) -> None:
    """Write u on the members, and T u − r elsewhere, to the batch's rows of `Y`."""
    rows, forms, members, _, _, u = batch
    for k in range(0, Y.shape[1] - WIDTH, 2 * WIDTH):
        left, right = at(k), at(k + WIDTH)
        for lane in range(WIDTH):
            row, form = at(rows[lane]), at(forms[lane])
            low = mul(load(R, (form, row, left)), splat(-1.0))
            high = mul(load(R, (form, row, right)), splat(-1.0))
            for i in range(size):
                value, member = splat(u[i, lane]), at(members[i, lane])
                low = fma(value, load(T, (form, member, left)), low)
                high = fma(value, load(T, (form, member, right)), high)
            store(Y, (row, left), low)
            store(Y, (row, right), high)
    for i in range(size):
        for lane in range(WIDTH):
            Y[at(rows[lane]), at(members[i, lane])] = u[i, lane]
