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
from fairaa_dask.numerics.simd import WIDTH, below, fma, keep, load, splat, store, total

_ROUNDS = 4
"""The rounds of pivoting after which a row is left to the slower active-set method."""
_LEAST_KNOWN = 1e-4
"""A gap that leaves under this share of the curvature along its column makes a map too inexact."""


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
    _solve_incomplete(*gaps, AT, G, maps, slack, layout, shifts, B, z, w, S, H)
    add_group_sums(layout, z, w - w_complete, S, ES)


@kernel(allocates=False)
def _product(AT: Matrix, j: int, values: Matrix, i: int, support: int) -> float:
    """Column j of the archetypes times row i of `values`, on a `support`. All is −1."""
    products = splat(0.0)
    for lane in range(0, AT.shape[1], WIDTH):
        kept = keep(load(values, (i, lane)), support >> min(lane, 63))
        products = fma(kept, load(AT, (j, lane)), products)
    return total(products)


@kernel(allocates=False)
def _leave_out(AT: Matrix, j: int, support: int, own: np.ndarray) -> bool:
    """Take column j out of a support's map, by Sherman and Morrison's formula, if that is exact.

    `own`, (K + 2, width), holds the map, and then room for the change of y along that column.
    """
    K = len(own) - 2
    for lane in range(0, own.shape[1], WIDTH):
        change = splat(0.0)
        for k in range(K):
            change = fma(splat(AT[j, k]), load(own, (k, lane)), change)
        store(own, (K + 1, lane), change)
    known = 1.0 - _product(AT, j, own, K + 1, support)
    gain, constant = 1.0 / known, _product(AT, j, own, K, support)
    for k in range(K + 1):
        share = splat(gain * (constant if k == K else own[K + 1, k] * (support >> k & 1)))
        for lane in range(0, own.shape[1], WIDTH):
            store(own, (k, lane), fma(share, load(own, (K + 1, lane)), load(own, (k, lane))))
    return known > _LEAST_KNOWN


@kernel(allocates=False)
def _pivot(
    columns: Integers, AT: Matrix, maps: Cube, b: np.ndarray, s: np.ndarray, own: np.ndarray
) -> int:
    """Pivot from the guess `s` until y ≥ 0, for a row that lacks these `columns`.

    Return the support, or 0 if none was found. Its map is left in `own`, and y in `s`, (1, width).
    """
    K, width, support = len(own) - 2, own.shape[1], 0
    for lane in range(0, width, WIDTH):
        support |= below(splat(0.0), load(s, (0, lane))) << lane
    for _ in range(_ROUNDS if len(maps) else 0):
        for lane in range(0, width, WIDTH):
            for k in range(K + 1):
                store(own, (k, lane), load(maps, (support, k, lane)))
        for position in range(len(columns)):
            if not _leave_out(AT, columns[position], support, own):
                return 0
        negative = 0
        for lane in range(0, width, WIDTH):
            y = load(own, (K, lane))
            for k in range(K):
                y = fma(splat(b[0, k]), load(own, (k, lane)), y)
            store(s, (0, lane), keep(y, support >> lane))
            negative |= below(y, splat(0.0)) << lane
        if negative == 0:
            return support
        support ^= negative
    return 0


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
    rows: Integers,
    ends: Integers,
    all_columns: Integers,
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
    """Solve each row with gaps from its guess in `S`, and add its term to `H`, unless empty.

    The `maps`, if there are any, serve a row with at most K gaps.
    """
    K, width = G.shape
    own_G, J, b = np.empty((K, width)), np.empty((1, K + 2, width)), np.empty((1, width))
    own_map, support = J[0], np.empty(1, np.int64)
    order, L, work = workspace(K)
    for place in range(len(rows)):
        i, columns = rows[place], all_columns[ends[place] : ends[place + 1]]
        own_z, s = z[i : i + 1], S[i : i + 1]
        shift_rows(layout, own_z, shifts, B[i : i + 1], b)
        _without(columns, AT, G, own_G)
        support[0] = _pivot(columns, AT, maps, b, s, own_map) if len(columns) <= K else 0
        if support[0]:
            verify_rows(own_G, b, s, support, slack)
        if support[0] == 0:
            p, support[0] = solve_on_simplex(own_G, b[0], S[i], order, L, work), -1
            if len(H):
                jacobian(p, order, L, work, own_map)
        if len(H):
            add_hessian(layout, own_z, w[i : i + 1], J, support, H)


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
