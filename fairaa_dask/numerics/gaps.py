"""The S update of rows with gaps, whose error counts only the entries that were observed.

Such a row has its own G_i = G − Σ a_j a_jᵀ, summed over its missing columns j, so the tabulated
maps do not serve it. Its b_i needs no change, since a gap holds 0 once the row is centred.

The row is then completed with s_i A. A completed row has no residual in its gaps, so over such rows
PA − Q is the exact gradient, and ‖X − SA‖² bounds the observed error from above as A moves.
"""

from typing import Annotated

import numpy as np
from numba import types

from fairaa_dask.numerics.active_set import jacobian, solve_on_simplex, workspace
from fairaa_dask.numerics.compiled import IntegerMatrix, Matrix, OutCube, OutMatrix, Vector, kernel
from fairaa_dask.numerics.design import add_group_sums
from fairaa_dask.numerics.s_update import RowProblem, add_hessian, shift_rows, solve_rows
from fairaa_dask.numerics.simd import WIDTH, fma, load, splat, store, total

Mask = Annotated[np.ndarray, types.Array(types.boolean, 2, "C", readonly=True)]


def solve_rows_with_gaps(
    gaps: np.ndarray,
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
    """Do as `solve_rows` does, but leave out the entries that `gaps`, (rows, d), marks.

    `AT` is Aᵀ, of shape (d, width). Rows without gaps take the fast path. Unless `S` holds a guess
    the others do too, without weight, since their mixture with gaps at the mean is a good one.
    """
    complete = ~gaps.any(axis=1)
    fast = np.flatnonzero(complete) if warm else slice(None)
    found = S[fast]
    solve_rows(*problem, layout, shifts, B[fast], z[fast], (w * complete)[fast], warm, found, ES, H)
    S[fast] = found
    _solve_incomplete(gaps, AT, problem.G, layout, shifts, B, z, w, S, H)
    add_group_sums(layout, z, w * ~complete, S, ES)


@kernel()
def _list_gaps(gaps: np.ndarray, i: int, columns: np.ndarray) -> int:
    """Write row i's missing columns to `columns`, and count them. No branch depends on the data."""
    count = 0
    for j in range(gaps.shape[1]):
        columns[np.uint64(count)] = j
        count += gaps[i, j]
    return count


@kernel(eager=True)
def _solve_incomplete(
    gaps: Mask,
    AT: Matrix,
    G: Matrix,
    layout: IntegerMatrix,
    shifts: Matrix,
    B: Matrix,
    z: Matrix,
    w: Vector,
    S: OutMatrix,
    H: OutCube,
) -> None:
    """Solve each row with gaps from its guess in `S`, and add its term to `H`, unless empty."""
    K, width = G.shape
    own, J, b = np.empty((K, width)), np.empty((1, K, width)), np.empty(S.shape)
    columns, everywhere = np.empty(gaps.shape[1], np.uint64), np.full(1, -1, np.int64)
    order, L, work = workspace(K)
    shift_rows(layout, z, shifts, B, b)
    for i in range(len(S)):
        count = _list_gaps(gaps, i, columns)
        if count == 0:
            continue
        for k in range(K):
            for lane in range(0, width, WIDTH):
                entries = load(G, (k, lane))
                for position in range(count):
                    j = columns[position]
                    entries = fma(splat(-AT[j, k]), load(AT, (j, lane)), entries)
                store(own, (k, lane), entries)
        p = solve_on_simplex(own, b[i], S[i], order, L, work)
        if len(H):
            jacobian(p, order, L, work, J[0])
            add_hessian(layout, z[i : i + 1], w[i : i + 1], J, everywhere, H)


@kernel(eager=True)
def fill_gaps(gaps: Mask, AT: Matrix, S: Matrix, w: Vector, units: Vector, X: OutMatrix) -> float:
    """Write SA, times each column's entry of `units`, to the `gaps` of X. Both are (rows, d).

    `AT` is Aᵀ, of shape (d, width), and S has (rows, width). Return the weighted sum of the squares
    of SA over the gaps, by which the completed rows' ‖X‖² exceeds that of the observed entries.
    """
    columns, squares = np.empty(gaps.shape[1], np.uint64), 0.0
    for i in range(len(X)):
        for position in range(_list_gaps(gaps, i, columns)):
            j, products = columns[position], splat(0.0)
            for lane in range(0, S.shape[1], WIDTH):
                products = fma(load(S, (i, lane)), load(AT, (j, lane)), products)
            value = total(products)
            X[i, j] = value * units[j]
            squares += w[i] * value * value
    return squares
