"""The S update: each row's exact mixture of archetypes, given A and the multipliers U.

    s_i = argmin on the simplex of  s G sᵀ − 2 b_i·s,    G = AAᵀ + εI,    b_i = A x_i − Uᵀz_i

Rows guess their supports and pivot: by a table of all supports for small K (`maps`), and otherwise
by solving eight rows' equations at a time (`lanes`). Each answer is checked against the conditions
of optimality, and a row that fails is solved singly, by the active-set method.

`scan_rows` is the body of a pass: centring, products, row solves and sums, over cache-sized tiles.
Every array that is K wide is padded with zeros to `width`, a whole number of vector registers.
"""

from typing import NamedTuple

import numpy as np

from fairaa_dask.numerics.active_set import jacobian, solve_on_simplex, workspace
from fairaa_dask.numerics.compiled import (
    IntegerMatrix,
    Integers,
    Matrix,
    OutCube,
    OutMatrix,
    Vector,
    kernel,
)
from fairaa_dask.numerics.design import add_group_sums
from fairaa_dask.numerics.products import add_sums, multiply
from fairaa_dask.numerics.s_update.batches import Systems
from fairaa_dask.numerics.s_update.lanes import solve_in_lanes
from fairaa_dask.numerics.s_update.maps import MAX_MAPPED as MAX_MAPPED
from fairaa_dask.numerics.s_update.maps import build_maps, scan_mapped, solve_mapped
from fairaa_dask.numerics.s_update.terms import add_hessian, centre_rows, shift_rows
from fairaa_dask.numerics.simd import WIDTH, below, load, pad

_PART_VALUES = 2**16
"""The values of X that are centred at a time for large K: 512 kB, which stay in cache."""
_PART_ROWS = (128, 2048)
"""Bounds on the rows of such a part. With fewer, the calls from Python would show."""
_FUSED_VALUES = 3 * _PART_VALUES
"""Up to here small K goes by parts too, so that a small table need not compile `scan_mapped`."""


class RowProblem(NamedTuple):
    """What all rows' problems share, and the first arguments of `solve_rows` and `scan_rows`.

    G has shape (K, width), and `slack` is how far from optimal a pivoted row may be. `tables` are
    the maps, or for large K the `Systems`. Without them, all rows are solved singly.
    """

    G: np.ndarray
    tables: np.ndarray | Systems | None
    slack: float

    @classmethod
    def of(cls, A: np.ndarray, ridge: float, n_rows: int | None = None) -> "RowProblem":
        """Prepare for archetypes A, (K, d). Maps are skipped if `n_rows` would not repay them."""
        K, G = len(A), A @ A.T
        diagonal = G.reshape(-1)[:: K + 1]
        # An archetype far from the rest needs a ridge that its own rounding does not swallow.
        diagonal += ridge + 1e-13 * diagonal
        G = pad(G + diagonal.min())
        tables: np.ndarray | Systems | None = None
        if K > MAX_MAPPED:
            tables = Systems(G, independent=A.shape[1] + 1 >= K)
        elif n_rows is None or 4 * n_rows >= 2**K:
            tables = build_maps(G, G.shape[1])
        return cls(G, tables, 1e-4 * ridge)


def solve_rows(
    G: np.ndarray,
    tables: np.ndarray | Systems | None,
    slack: float,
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
    """Solve for `S` from B = XAᵀ, and add the rows' terms to `ES` and, unless it is empty, `H`.

    B and S have shape (rows, width), `z` has (rows, attributes), `shifts` and ES have (m, width),
    and H has (blocks, K, width). With `warm`, `S` holds a guess.
    """
    unsolved = np.empty(len(B), np.int64)
    problem, rows = (G, tables, slack, layout, shifts), (B, z, w)
    if isinstance(tables, np.ndarray):
        unsolved = unsolved[: solve_mapped(*problem, *rows, warm, S, H, unsolved)]
    elif tables is not None and (warm or tables.can_guess):
        count = solve_in_lanes(tables, slack, layout, shifts, *rows, warm, S, H, unsolved)
        unsolved = unsolved[:count]
    else:
        unsolved = np.arange(len(B))
        if not warm:
            S[:] = 0.0
        if tables is not None and len(H):  # the lanes add to H far more quickly, given the answers
            _solve_singly(G, layout, shifts, *rows, unsolved, S, H[:0])
            return solve_rows(*problem, *rows, True, S, ES, H)
    if len(unsolved):
        _solve_singly(G, layout, shifts, B, z, w, unsolved, S, H)
    if len(layout):
        add_group_sums(layout, z, w, S, ES)


def scan_rows(
    G: np.ndarray,
    tables: np.ndarray | Systems | None,
    slack: float,
    layout: np.ndarray,
    shifts: np.ndarray,
    centre: np.ndarray,
    W: np.ndarray,
    X: np.ndarray,
    z: np.ndarray,
    w: np.ndarray,
    products: np.ndarray,
    S: np.ndarray,
    P: np.ndarray,
    QT: np.ndarray,
    ES: np.ndarray,
    H: np.ndarray,
) -> None:
    """Fill `products` = (X − centre) W and `S`, and add to the sums that are not empty.

    X has shape (rows, d). W, (d, a multiple of width), begins with Aᵀ, and further directions may
    follow. P = SᵀS is (width, width) and QT = XᵀS is (d, width). The rest is as in `solve_rows`.
    """
    shared, d = (G, tables, slack, layout, shifts), X.shape[1]
    if isinstance(tables, np.ndarray) and X.size > _FUSED_VALUES:
        unsolved = scan_mapped(*shared, centre, W, X, z, w, products, S, P, QT, ES, H)
        if len(unsolved):
            _solve_singly(G, layout, shifts, products, z, w, unsolved, S, H)
            found, weights, centred = S[unsolved], w[unsolved], np.empty((len(unsolved), d))
            add_group_sums(layout, z[unsolved], weights, found, ES)
            if len(P):
                centre_rows(X[unsolved], centre, centred)
                add_sums(centred, found, weights, P, QT)
        return
    size = min(max(_PART_VALUES // d, _PART_ROWS[0]), _PART_ROWS[1])
    buffer = np.empty((min(size, len(X)), d))
    for start in range(0, len(X), size):
        rows, centred = slice(start, start + size), buffer[: len(X) - start]
        centre_rows(X[rows], centre, centred)
        multiply(centred, W, products[rows])
        solve_rows(*shared, products[rows], z[rows], w[rows], False, S[rows], ES, H)
        if len(P):
            add_sums(centred, S[rows], w[rows], P, QT)


@kernel(eager=True)
def _solve_singly(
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
    """Solve these `rows` from their guesses in `S`, or from zeros, and add their terms to H."""
    K, width = G.shape
    b, J, everywhere = np.empty((1, width)), np.empty((1, K, width)), np.empty(1, np.int64)
    everywhere[0] = -1
    order, L, work = workspace(K)
    for i in rows:
        own = z[i : i + 1]
        shift_rows(layout, own, shifts, B[i : i + 1], b)
        p = solve_on_simplex(G, b[0], S[i], order, L, work)
        if len(H):
            jacobian(p, order, L, work, J[0])
            add_hessian(layout, own, w[i : i + 1], J, everywhere, H)


@kernel(eager=True)
def rows_below(scores: Matrix, first: int, limits: Vector) -> np.ndarray:
    """The rows with any score below its limit. The scores begin at column `first`.

    `limits` has shape (width,), and `scores` has (rows, first + width).
    """
    found, count = np.empty(len(scores), np.int64), 0
    for i in range(len(scores)):
        hits = 0
        for lane in range(0, len(limits), WIDTH):
            hits |= below(load(scores, (i, first + lane)), load(limits, (lane,)))
        found[np.uint64(count)] = i
        count += hits != 0
    return found[:count]
