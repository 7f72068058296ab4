"""The S update of rows with gaps, whose error counts only the cells that were observed.

Such a row has its own G_i = G − Σ a_j a_jᵀ, summed over its missing columns j. So its map on a
support is the tabulated one with a term of rank one for each gap. Its b_i needs no change, since a
gap holds 0 once the row is centred.

The row is then completed with s_i A. A completed row has no residual in its gaps, so over such rows
PA − Q is the exact gradient, and ‖X − SA‖² bounds the observed error from above as A moves.
"""

from typing import NamedTuple, Self

import numpy as np

from fairaa_dask.numerics.active_set import jacobian, solve_on_simplex, workspace
from fairaa_dask.numerics.compiled import (
    Cube,
    IntegerMatrix,
    Integers,
    Matrix,
    OutCube,
    OutIntegers,
    OutMatrix,
    Vector,
    kernel,
)
from fairaa_dask.numerics.design import LEVELS, add_group_sums, entry
from fairaa_dask.numerics.s_update import RowProblem, solve_rows
from fairaa_dask.numerics.s_update.batches import at, lowest_bit
from fairaa_dask.numerics.s_update.maps import apply_map, guess_supports, pivot_rows, verify_rows
from fairaa_dask.numerics.s_update.terms import TILE, add_hessian, pair_blocks, shift_rows
from fairaa_dask.numerics.simd import WIDTH, below, fma, keep, load, mul, splat, store, total

_ROUNDS = 6
"""The rounds of pivoting after which a row is left to the slower active-set method."""
_LEAST_KNOWN = 1e-4
"""A gap that leaves under this share of the curvature along its column makes a map too inexact."""


class Gaps(NamedTuple):
    """The row and the column of each missing entry. Row i's are `starts[i]` to `starts[i + 1]`."""

    starts: np.ndarray
    rows: np.ndarray
    columns: np.ndarray

    @property
    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and the columns, each of shape (gaps,)."""
        return self.rows, self.columns

    @classmethod
    def of(cls, mask: np.ndarray) -> Self:
        """List the entries that `mask`, (rows, d), marks."""
        bits = np.packbits(mask, bitorder="little")
        words = np.zeros(-(-len(bits) // 8), "<i8")
        words.view(np.uint8)[: len(bits)] = bits
        rows, columns = np.empty((2, np.bitwise_count(words.view(np.uint64)).sum()), np.int64)
        gaps = cls(np.zeros(len(mask) + 1, np.int64), rows, columns)
        _list_bits(words.astype(np.int64, copy=False), mask.shape[1], *gaps)
        return gaps


@kernel(eager=True, allocates=False)
def _list_bits(
    words: Integers, d: int, starts: OutIntegers, rows: OutIntegers, columns: OutIntegers
) -> None:
    """Fill the `Gaps` of a mask with rows of `d` entries, whose bits are given 64 to a word."""
    gap = 0
    for word in range(len(words)):
        bits = words[word]
        while bits:
            place = 64 * word + lowest_bit(bits)
            i = place // d
            rows[gap], columns[gap], starts[i + 1] = i, place - i * d, gap + 1
            bits, gap = bits & bits - 1, gap + 1
    for i in range(1, len(starts)):
        starts[i] = max(starts[i], starts[i - 1])


def solve_rows_with_gaps(
    gaps: Gaps,
    AT: np.ndarray,
    problem: RowProblem,
    layout: np.ndarray,
    shifts: np.ndarray,
    B: np.ndarray,
    z: np.ndarray,
    w: np.ndarray,
    warm: bool,
    S: np.ndarray,
    ES: np.ndarray,
    H: np.ndarray,
) -> None:
    """Do as `solve_rows` does, but leave out the cells that `gaps` lists.

    `AT` is Aᵀ, of shape (d, width). Unless `S` holds a guess, a row is first solved with its gaps
    at the mean, which gives a good one.
    """
    G, tables, slack = problem
    terms = layout, shifts, B, z, w
    if isinstance(tables, np.ndarray):
        unsolved = _solve_mapped(*gaps, AT, G, tables, slack, *terms, warm, S, H)
    else:
        complete = gaps.starts[1:] == gaps.starts[:-1]
        unsolved, fast = np.flatnonzero(~complete), complete if warm else slice(None)
        found, rows = S[fast], (B[fast], z[fast], (w * complete)[fast])
        solve_rows(*problem, layout, shifts, *rows, warm, found, np.zeros_like(ES), H)
        S[fast] = found
    if len(unsolved):
        _solve_singly(gaps.starts, gaps.columns, AT, G, *terms, unsolved, S, H)
    if len(layout):
        add_group_sums(layout, z, w, S, ES)


@kernel(allocates=False)
def _product(AT: Matrix, j: int, values: Matrix, i: int, support: int) -> float:
    """Column j of the archetypes times row i of `values`, on a `support`. All is −1."""
    products = splat(0.0)
    for lane in range(0, AT.shape[1], WIDTH):
        kept = keep(load(values, (i, lane)), support >> min(lane, 63))
        products = fma(kept, load(AT, (j, lane)), products)
    return total(products)


@kernel(allocates=False)
def _add_multiple(share: float, source: Matrix, j: int, target: OutMatrix, i: int) -> None:
    """target[i] += share · source[j]."""
    for lane in range(0, target.shape[1], WIDTH):
        added = fma(splat(share), load(source, (j, lane)), load(target, (i, lane)))
        store(target, (i, lane), added)


@kernel(allocates=False)
def _leave_out(
    starts: Integers,
    columns: Integers,
    AT: Matrix,
    maps: Cube,
    support: int,
    Y: OutMatrix,
    i: int,
    V: OutMatrix,
    gains: np.ndarray,
) -> bool:
    """Correct y = `Y[i]` for the row's gaps, and return whether that was exact.

    By Sherman and Morrison's formula, each gap adds gain · v vᵀ to the support's map, where v is
    the change of y along its column. Row i's go to `V` and `gains` from place i · K on.
    """
    K, exact = maps.shape[1] - 1, True
    start = starts[at(i)]
    for gap in range(starts[at(i + 1)] - start):
        j, own = columns[at(start + gap)], i * K + gap
        apply_map(maps, support, 0.0, AT, j, V, own)
        for earlier in range(i * K, own):
            share = gains[at(earlier)] * _product(AT, j, V, earlier, support)
            _add_multiple(share, V, earlier, V, own)
        known = 1.0 - _product(AT, j, V, own, support)
        gains[at(own)], exact = 1.0 / known, exact & (known > _LEAST_KNOWN)
        _add_multiple(gains[at(own)] * _product(AT, j, Y, i, support), V, own, Y, i)
    return exact


@kernel(eager=True)
def _solve_mapped(
    all_starts: Integers,
    rows: Integers,
    columns: Integers,
    AT: Matrix,
    G: Matrix,
    maps: Cube,
    slack: float,
    layout: IntegerMatrix,
    shifts: Matrix,
    B: Matrix,
    z: Matrix,
    w: Vector,
    warm: bool,
    all_S: OutMatrix,
    H: OutCube,
) -> np.ndarray:
    """Solve the rows as `solve_mapped` does, and return those that fail, with a guess in `all_S`.

    The maps serve a row with at most K gaps.
    """
    K, width = G.shape
    b, V, gains = np.empty((TILE, width)), np.empty((TILE * K, width)), np.empty(TILE * K)
    supports, pending = np.empty(TILE, np.int64), np.empty(TILE, np.int64)
    solved, unsolved, failures = np.empty(TILE, np.int64), np.empty(len(B), np.int64), 0
    for first in range(0, len(B), TILE):
        tile = slice(first, first + TILE)
        S, z_tile, starts = all_S[tile], z[tile], all_starts[first:]
        shift_rows(layout, z_tile, shifts, B[tile], b)
        guess_supports(K, warm, S, supports)
        count = 0
        for i in range(len(S)):
            pending[at(count)], solved[i] = i, starts[i + 1] == starts[i]
            count += solved[i] | (not warm)
        pivot_rows(maps, b, S, supports, pending, count)

        count = 0
        for i in range(len(S)):
            pending[at(count)] = i
            count += (starts[i + 1] - starts[i] <= K) & (solved[i] == 0)
        for _ in range(_ROUNDS):
            queued, count = count, 0
            for position in range(queued):
                i = pending[position]
                support, negative = supports[at(i)], 0
                apply_map(maps, support, 1.0, b, i, S, i)
                exact = _leave_out(starts, columns, AT, maps, support, S, i, V, gains)
                for lane in range(0, width, WIDTH):
                    negative |= below(load(S, (i, lane)), splat(0.0)) << lane
                solved[at(i)], pending[at(count)] = exact & (negative == 0), i
                supports[at(i)] = support ^ negative * exact
                count += exact & (negative != 0)

        # A mixture is optimal exactly if it is so for the row that it completes.
        for gap in range(starts[0], starts[len(S)]):
            i, j = rows[at(gap)] - first, columns[at(gap)]
            if solved[at(i)]:
                _add_multiple(_product(AT, j, S, i, supports[at(i)]), AT, j, b, i)
        verify_rows(G, b, S, supports, slack)
        for i in range(len(S)):
            if not (solved[i] and supports[i]):
                unsolved[failures], failures, supports[i] = first + i, failures + 1, 0
                for lane in range(0, width, WIDTH):
                    store(S, (i, lane), keep(splat(1.0), below(splat(0.0), load(S, (i, lane)))))
        if len(H):
            add_hessian(layout, z_tile, w[tile], maps, supports, H)
            for gap in range(starts[0], starts[len(S)]):
                i = rows[at(gap)] - first
                if supports[at(i)]:
                    place = i * K + gap - starts[at(i)]
                    weight = w[at(first + i)] * gains[at(place)]
                    _add_outer(layout, z_tile, i, weight, V, place, supports[at(i)], H)
    return unsolved[:failures]


@kernel(allocates=False)
def _add_outer(
    layout: IntegerMatrix,
    z: Matrix,
    i: int,
    weight: float,
    V: Matrix,
    place: int,
    support: int,
    H: OutCube,
) -> None:
    """H += weight · e_i e_iᵀ ⊗ v vᵀ, where v is `V[place]` on a `support`."""
    for u in range(len(layout)):
        level_u, value_u = entry(layout[u, LEVELS], z[at(i), u])
        for v in range(u, len(layout)):
            level_v, value_v = entry(layout[v, LEVELS], z[at(i), v])
            first, stride = pair_blocks(layout, u, v)
            block, value = first + level_u * stride + level_v, value_u * value_v
            for lane in range(0, H.shape[2], WIDTH):
                scaled = mul(splat(weight * value), keep(load(V, (place, lane)), support >> lane))
                for k in range(H.shape[1]):
                    share = splat(V[at(place), k] * (support >> k & 1))
                    store(H, (block, k, lane), fma(share, scaled, load(H, (block, k, lane))))


@kernel(eager=True)
def _solve_singly(
    starts: Integers,
    columns: Integers,
    AT: Matrix,
    G: Matrix,
    layout: IntegerMatrix,
    shifts: Matrix,
    B: Matrix,
    z: Matrix,
    w: Vector,
    rows: Integers,
    S: OutMatrix,
    H: OutCube,
) -> None:
    """Solve these `rows` from their guesses in `S`, each with its G_i, and add their terms to H."""
    K, width = G.shape
    own_G, J, b = np.empty((K, width)), np.empty((1, K, width)), np.empty((1, width))
    everywhere = np.empty(1, np.int64)
    everywhere[0] = -1
    order, L, work = workspace(K)
    for i in rows:
        for k in range(K):
            for lane in range(0, width, WIDTH):
                entries = load(G, (k, lane))
                for gap in range(starts[i], starts[i + 1]):
                    j = columns[gap]
                    entries = fma(splat(-AT[j, k]), load(AT, (j, lane)), entries)
                store(own_G, (k, lane), entries)
        own_z = z[i : i + 1]
        shift_rows(layout, own_z, shifts, B[i : i + 1], b)
        p = solve_on_simplex(own_G, b[0], S[i], order, L, work)
        if len(H):
            jacobian(p, order, L, work, J[0])
            add_hessian(layout, own_z, w[i : i + 1], J, everywhere, H)


@kernel(eager=True, allocates=False)
def fill_gaps(
    rows: Integers, columns: Integers, AT: Matrix, S: Matrix, w: Vector, units: Vector, X: OutMatrix
) -> float:
    """Write SA, times each column's entry of `units`, to these places of X, (rows, d).

    `AT` is Aᵀ, of shape (d, width), and S has (rows, width). Return the weighted sum of the squares
    of SA over the gaps, by which the completed rows' ‖X‖² exceeds that of the observed cells.
    """
    squares = 0.0
    for gap in range(len(rows)):
        i, j = rows[gap], columns[gap]
        value = _product(AT, j, S, i, -1)
        X[i, j] = value * units[j]
        squares += w[i] * value * value
    return squares


@kernel(eager=True, allocates=False)
def add_filled_products(
    rows: Integers, columns: Integers, X: Matrix, W: Matrix, B: OutMatrix
) -> None:
    """Add to B = XW, (rows, width), the terms of what has since been put in the gaps of X."""
    for gap in range(len(rows)):
        _add_multiple(X[rows[gap], columns[gap]], W, columns[gap], B, rows[gap])
