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
from fairaa_dask.numerics.design import add_group_sums
from fairaa_dask.numerics.s_update import RowProblem, add_hessian, shift_rows, solve_rows
from fairaa_dask.numerics.s_update.maps import verify_rows
from fairaa_dask.numerics.simd import WIDTH, below, fma, keep, load, mul, splat, store, total

_TILE = 32
"""Rows that are solved together. Their maps stay in the first-level cache."""
_ROUNDS = 6
"""The rounds of pivoting after which a row is left to the slower active-set method."""
_LEAST_KNOWN = 1e-4
"""A gap that leaves under this share of the curvature along its column makes a map too inexact."""

_at = np.uint64
"""Makes an index that Numba need not test for a sign."""


class Gaps(NamedTuple):
    """The missing entries of some rows. Those of `rows[i]` are `columns[ends[i]:ends[i + 1]]`."""

    rows: np.ndarray
    ends: np.ndarray
    columns: np.ndarray

    @classmethod
    def of(cls, mask: np.ndarray) -> Self:
        """List the entries that `mask`, (rows, d), marks."""
        places = np.flatnonzero(mask)
        rows, ends = np.empty((2, len(places) + 1), np.int64)
        count = _by_row(mask.shape[1], places, rows, ends)
        return cls(rows[:count], ends[: count + 1], places)


@kernel(eager=True)
def _by_row(d: int, places: OutIntegers, rows: OutIntegers, ends: OutIntegers) -> int:
    """Turn `places` in rows of `d` entries into columns, fill `rows` and `ends`, and count rows."""
    count, last, ends[0] = 0, -1, 0
    for position in range(len(places)):
        i = places[position] // d
        count, last = count + (i != last), i
        rows[count - 1], ends[count] = i, position + 1
        places[position] -= i * d
    return count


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

    `AT` is Aᵀ, of shape (d, width). Rows without gaps take the fast path. Unless `S` holds a guess
    the others do too, without weight, since their mixture with gaps at the mean is a good one.
    """
    G, tables, slack = problem
    w_complete, fast = w.copy(), np.delete(np.arange(len(w)), gaps.rows) if warm else slice(None)
    w_complete[gaps.rows], found = 0.0, S[fast]
    solve_rows(*problem, layout, shifts, B[fast], z[fast], w_complete[fast], warm, found, ES, H)
    S[fast] = found
    maps = tables if isinstance(tables, np.ndarray) else np.empty((0, 0, 0))
    B, z, w, found = (each.take(gaps.rows, axis=0) for each in (B, z, w, S))
    _solve_incomplete(
        gaps.ends, gaps.columns, AT, G, maps, slack, layout, shifts, B, z, w, found, H
    )
    add_group_sums(layout, z, w, found, ES)
    S[gaps.rows] = found


@kernel(allocates=False)
def _product(AT: Matrix, j: int, values: Matrix, i: int, support: int) -> float:
    """Column j of the archetypes times row i of `values`, on a `support`. All is −1."""
    products = splat(0.0)
    for lane in range(0, AT.shape[1], WIDTH):
        kept = keep(load(values, (i, lane)), support >> min(lane, 63))
        products = fma(kept, load(AT, (j, lane)), products)
    return total(products)


@kernel(allocates=False)
def _leave_out(
    AT: Matrix,
    at: Integers,
    columns: Integers,
    supports: np.ndarray,
    own: np.ndarray,
    changes: np.ndarray,
) -> None:
    """Take one of `columns` out of the map of each row in `at`, by Sherman and Morrison's formula.

    `own`, (rows, K + 1, width), holds the maps, with y in place of the constant term. A row whose
    map would be inexact loses its support. `changes`, (rows, width + 2), is room for the change of
    y along the column, the factor by which the gap amplifies that, and the gap's present estimate.
    """
    K, width = own.shape[1] - 1, own.shape[2]
    for lane in range(0, width, WIDTH):
        for position in range(len(at)):
            i, j, change = _at(at[position]), _at(columns[position]), splat(0.0)
            for k in range(K):
                change = fma(splat(AT[j, k]), load(own, (i, k, lane)), change)
            store(changes, (i, lane), change)
    for position in range(len(at)):
        i, j, lost, estimate = _at(at[position]), _at(columns[position]), splat(0.0), splat(0.0)
        for lane in range(0, width, WIDTH):
            a = keep(load(AT, (j, lane)), supports[i] >> lane)
            lost = fma(a, load(changes, (i, lane)), lost)
            estimate = fma(a, load(own, (i, K, lane)), estimate)
        known = 1.0 - total(lost)
        changes[i, width], changes[i, width + 1] = 1.0 / known, total(estimate)
        supports[i] *= known > _LEAST_KNOWN
    for lane in range(0, width, WIDTH):
        for position in range(len(at)):
            i = _at(at[position])
            change = mul(load(changes, (i, lane)), splat(changes[i, width]))
            for k in range(K):
                share = splat(changes[i, k] if supports[i] >> k & 1 else 0.0)
                store(own, (i, k, lane), fma(share, change, load(own, (i, k, lane))))
            y = fma(splat(changes[i, width + 1]), change, load(own, (i, K, lane)))
            store(own, (i, K, lane), y)


@kernel(allocates=False)
def _pivot_with_gaps(
    ends: Integers,
    columns: Integers,
    AT: Matrix,
    maps: Cube,
    b: Matrix,
    S: np.ndarray,
    supports: np.ndarray,
    own: np.ndarray,
    changes: np.ndarray,
    lists: np.ndarray,
) -> None:
    """Pivot a tile's rows from their guesses in `S` until y ≥ 0, and leave y there.

    The rows advance together, a round and a gap at a time, so that the processor overlaps them.
    Each leaves its map in `own`, and its support, or 0 if it found none, in `supports`.
    """
    K, width, count = own.shape[1] - 1, own.shape[2], 0
    pending, at, their_columns = lists[0], lists[1], lists[2]
    for i in range(len(S)):
        supports[i] = 0
        if len(maps) and ends[i + 1] - ends[i] <= K:
            for lane in range(0, width, WIDTH):
                supports[i] |= below(splat(0.0), load(S, (i, lane))) << lane
            pending[count], count = i, count + 1
    for _ in range(_ROUNDS):
        for lane in range(0, width, WIDTH):
            for position in range(count):
                i = _at(pending[position])
                support, at[position] = supports[i], pending[position]
                y = load(maps, (support, K, lane))
                for k in range(K):
                    slope = load(maps, (support, k, lane))
                    store(own, (i, k, lane), slope)
                    y = fma(splat(b[i, k]), slope, y)
                store(own, (i, K, lane), y)
        lacking = count
        for gap in range(K):
            before, lacking = lacking, 0
            for position in range(before):
                row = at[position]
                at[_at(lacking)] = row
                their_columns[_at(lacking)] = columns[min(ends[row] + gap, len(columns) - 1)]
                lacking += ends[row] + gap < ends[row + 1]
            if lacking == 0:
                break
            _leave_out(AT, at[:lacking], their_columns, supports, own, changes)
        before, count = count, 0
        for position in range(before):
            i, negative = _at(pending[position]), 0
            for lane in range(0, width, WIDTH):
                y = load(own, (i, K, lane))
                store(S, (i, lane), y)
                negative |= below(y, splat(0.0)) << lane
            negative *= supports[i] != 0
            supports[i] ^= negative
            pending[_at(count)] = i
            count += negative != 0
    for position in range(count):
        supports[pending[position]] = 0


@kernel(allocates=False)
def _complete(
    ends: Integers, columns: Integers, AT: Matrix, S: Matrix, supports: Integers, b: np.ndarray
) -> None:
    """Make b, (rows, width), that of the rows with sA in their gaps."""
    i = 0
    for position in range(ends[0], ends[len(S)]):
        i += position == ends[i + 1]
        j = columns[position]
        value = splat(_product(AT, j, S, i, supports[i]))
        for lane in range(0, b.shape[1], WIDTH):
            store(b, (i, lane), fma(value, load(AT, (j, lane)), load(b, (i, lane))))


@kernel(allocates=False)
def _without(columns: Integers, AT: Matrix, G: Matrix, out: np.ndarray) -> None:
    """Write to `out`, (K, width), the G_i of a row that lacks these `columns`."""
    for k in range(len(G)):
        for lane in range(0, G.shape[1], WIDTH):
            entries = load(G, (k, lane))
            for position in range(len(columns)):
                j = columns[position]
                entries = fma(splat(-AT[j, k]), load(AT, (j, lane)), entries)
            store(out, (k, lane), entries)


@kernel(eager=True)
def _solve_incomplete(
    all_ends: Integers,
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
    S: OutMatrix,
    H: OutCube,
) -> None:
    """Solve rows that all have gaps from their guesses in `S`, and add to `H`, unless it is empty.

    The `maps`, if there are any, serve a row with at most K gaps.
    """
    K, width = G.shape
    b, changes, own_G = np.empty((_TILE, width)), np.empty((_TILE, width + 2)), np.empty((K, width))
    own, lists = np.empty((_TILE, K + 1, width)), np.empty((5, _TILE), np.int64)
    supports, places = lists[3], lists[4]
    order, L, work = workspace(K)
    for start in range(0, len(B), _TILE):
        rows, ends = slice(start, start + _TILE), all_ends[start:]
        S_tile, z_tile, B_tile = S[rows], z[rows], B[rows]
        shift_rows(layout, z_tile, shifts, B_tile, b)
        _pivot_with_gaps(ends, columns, AT, maps, b, S_tile, supports, own, changes, lists)
        if len(maps):  # a row's mixture is optimal if it is so for the completed row
            _complete(ends, columns, AT, S_tile, supports, b)
            verify_rows(G, b, S_tile, supports, slack)
        for i in range(len(S_tile)):
            places[i] = i
            if supports[i] == 0:
                shift_rows(layout, z_tile[i : i + 1], shifts, B_tile[i : i + 1], b)
                _without(columns[ends[i] : ends[i + 1]], AT, G, own_G)
                p, supports[i] = solve_on_simplex(own_G, b[0], S_tile[i], order, L, work), -1
                if len(H):
                    jacobian(p, order, L, work, own[i])
        if len(H):
            add_hessian(layout, z_tile, w[rows], own, places, supports, H)


@kernel(eager=True)
def fill_gaps(
    rows: Integers,
    ends: Integers,
    columns: Integers,
    AT: Matrix,
    S: Matrix,
    w: Vector,
    units: Vector,
    X: OutMatrix,
) -> float:
    """Write SA, times each column's entry of `units`, to the `Gaps` of X, (rows, d).

    `AT` is Aᵀ, of shape (d, width), and S has (rows, width). Return the weighted sum of the squares
    of SA over the gaps, by which the completed rows' ‖X‖² exceeds that of the observed cells.
    """
    squares = 0.0
    for place in range(len(rows)):
        for position in range(ends[place], ends[place + 1]):
            i, j = rows[place], columns[position]
            value = _product(AT, j, S, i, -1)
            X[i, j] = value * units[j]
            squares += w[i] * value * value
    return squares


@kernel(eager=True)
def add_filled_products(
    rows: Integers, ends: Integers, columns: Integers, X: Matrix, W: Matrix, B: OutMatrix
) -> None:
    """Add to B = XW, (rows, width), the terms of what has since been put in the `Gaps` of X."""
    for place in range(len(rows)):
        for position in range(ends[place], ends[place + 1]):
            i, j = rows[place], columns[position]
            for lane in range(0, B.shape[1], WIDTH):
                store(B, (i, lane), fma(splat(X[i, j]), load(W, (j, lane)), load(B, (i, lane))))
