"""The S update: each row's exact mixture of archetypes, given A and the multipliers U.

    s_i = argmin on the simplex of  s G sᵀ − 2 b_i·s,    G = AAᵀ + εI,    b_i = A x_i − Uᵀz_i

On a fixed support the solution is affine in b, so for small K the maps of all 2^K supports are
tabulated. A support is an integer with one bit per archetype. Its map gives a vector y that holds s
inside the support and the bounds' multipliers outside it, so the support is right exactly when y ≥
0, and the negative entries say what to swap.

`scan_rows`, near the end, is the body of a pass: centring, products, row solves and sums, fused
over cache-sized tiles. Every array that is K wide is padded with zeros to `width`, a whole number
of vector registers.
"""

from typing import NamedTuple

import numpy as np

from fairaa_dask.numerics.active_set import jacobian, solve_on_simplex, workspace
from fairaa_dask.numerics.compiled import (
    Block,
    Cube,
    IntegerMatrix,
    Matrix,
    OutCube,
    OutMatrix,
    Vector,
    kernel,
)
from fairaa_dask.numerics.design import FIRST_ROW, LEVELS, PAIRS, add_group_sums, entry
from fairaa_dask.numerics.products import add_sums, multiply
from fairaa_dask.numerics.simd import (
    WIDTH,
    below,
    fma,
    keep,
    load,
    pad,
    splat,
    store,
    total,
)

MAX_MAPPED = 12
"""The largest K whose maps (7 MB) stay in cache."""
TILE = 256
"""Rows that are solved together; their b and S stay in the first-level cache."""
_TILE_VALUES = 2**15
"""The values of X that are centred at a time: 256 kB, which stay in the second-level cache."""
_BLOCK_ROUNDS = 6
"""The rounds that swap all negative entries at once. A row that needs more may be cycling."""
_ROUNDS = 16
"""The rounds of pivoting after which a row is left to the slower active-set method."""


class RowProblem(NamedTuple):
    """What all rows' problems share, and the first arguments of `solve_rows` and `scan_rows`.

    G has shape (K, width), `maps` come from `build_maps` or are empty, and `slack` is how far from
    optimal a mapped row may be.
    """

    G: np.ndarray
    maps: np.ndarray
    slack: float

    @classmethod
    def of(cls, A: np.ndarray, ridge: float, n_rows: int | None = None) -> "RowProblem":
        """Prepare for archetypes A, (K, d). Maps are skipped if `n_rows` would not repay them."""
        K, G = len(A), A @ A.T
        diagonal = G.reshape(-1)[:: K + 1]
        # An archetype far from the rest needs a ridge that its own rounding does not swallow.
        diagonal += ridge + 1e-13 * diagonal
        G = pad(G + diagonal.min())
        mapped = K <= MAX_MAPPED and (n_rows is None or 4 * n_rows >= 2**K)
        maps = build_maps(G, G.shape[1]) if mapped else np.zeros((0, K + 1, G.shape[1]))
        return cls(G, maps, 1e-4 * ridge)


@kernel(eager=True)
def build_maps(G: Matrix, width: int) -> np.ndarray:
    """Tabulate every support's affine map, in an array of shape (2^K, K + 1, width).

    `maps[support, j]` is ∂y/∂b_j, and `maps[support, K]` is the constant term.
    """
    K = len(G)
    maps = np.zeros((1 << K, K + 1, width))
    direction = np.empty((1, width))
    for k in range(K):
        alone = 1 << k
        for j in range(K):
            maps[alone, j, j] -= 1.0
            maps[alone, k, j] += 1.0
            maps[alone, K, j] = G[k, j] - G[k, k]
        maps[alone, K, k] = 1.0
        # Each larger support is one pivot away from the support without k.
        for parent in range(1, alone):
            for lane in range(0, width, WIDTH):
                change = load(maps, (parent, K, lane))
                for j in range(K):
                    change = fma(splat(G[k, j]), load(maps, (parent, j, lane)), change)
                store(direction, (0, lane), change)
            for j in range(K + 1):
                entering = maps[parent, j, k] / direction[0, k]
                for lane in range(0, width, WIDTH):
                    old, change = load(maps, (parent, j, lane)), load(direction, (0, lane))
                    store(maps, (parent | alone, j, lane), fma(splat(-entering), change, old))
                maps[parent | alone, j, k] = entering
    return maps


@kernel()
def pivot_rows(
    maps: np.ndarray, b: np.ndarray, S: np.ndarray, supports: np.ndarray, pending: np.ndarray
) -> None:
    """Improve each row's guessed support until y ≥ 0, and leave y in `S`, (rows, width).

    The rows advance together, a round at a time, so that no branch depends on the data and the
    processor overlaps the rows. Swapping all negative entries at once is quickest but can cycle, so
    later rounds swap one.
    """
    K, width, zero = maps.shape[1] - 1, maps.shape[2], splat(0.0)
    count = len(S)
    for position in range(count):
        pending[position] = position
    for round_ in range(_ROUNDS):
        unsolved = 0
        for position in range(count):
            i = np.uint64(pending[np.uint64(position)])
            support, negative = supports[i], 0
            for lane in range(0, width, WIDTH):
                y = load(maps, (support, K, lane))
                for j in range(K):
                    y = fma(splat(b[i, j]), load(maps, (support, j, lane)), y)
                store(S, (i, lane), y)
                negative |= below(y, zero) << lane
            supports[i] = support ^ (negative if round_ < _BLOCK_ROUNDS else negative & -negative)
            pending[np.uint64(unsolved)] = i
            unsolved += negative != 0
        count = unsolved


@kernel()
def verify_rows(
    G: np.ndarray, b: np.ndarray, S: np.ndarray, supports: np.ndarray, slack: float
) -> None:
    """Reduce y to s, and set the support of each row that is not optimal within `slack` to 0.

    An ill-conditioned G spoils the maps without a sign, so the test uses G itself: s is on the
    simplex, and no vertex has a lower gradient than s has.
    """
    K, width, zero = len(G), G.shape[1], splat(0.0)
    for i in range(len(S)):
        mass, faults = 0.0, 0
        for lane in range(0, width, WIDTH):
            s = keep(load(S, (i, lane)), supports[i] >> lane)
            store(S, (i, lane), s)
            mass += total(s)
            faults |= below(s, zero)
        # Two registers hold every K that has maps.
        low, high = fma(splat(-1.0), load(b, (i, 0)), zero), zero
        for j in range(K):
            low = fma(splat(S[i, j]), load(G, (j, 0)), low)
        level = fma(load(S, (i, 0)), low, zero)
        if width > WIDTH:
            high = fma(splat(-1.0), load(b, (i, WIDTH)), zero)
            for j in range(K):
                high = fma(splat(S[i, j]), load(G, (j, WIDTH)), high)
            level = fma(load(S, (i, WIDTH)), high, level)
        floor = splat(total(level) - slack)
        faults |= (below(low, floor) | below(high, floor) << WIDTH) & ((1 << K) - 1)
        supports[i] *= (faults == 0) & (abs(mass - 1.0) < 1e-11)


@kernel()
def shift_rows(
    layout: np.ndarray, z: np.ndarray, shifts: np.ndarray, B: np.ndarray, b: np.ndarray
) -> None:
    """Write b_i = B_i − Uᵀz_i, where B and b have shape (rows, width)."""
    for lane in range(0, b.shape[1], WIDTH):
        for i in range(len(B)):
            store(b, (i, lane), load(B, (i, lane)))
        for u in range(len(layout)):
            first, levels = layout[u, FIRST_ROW], layout[u, LEVELS]
            for i in range(len(B)):
                level, value = entry(levels, z[i, u])
                shift = load(shifts, (first + level, lane))
                store(b, (i, lane), fma(splat(-value), shift, load(b, (i, lane))))


@kernel()
def add_hessian(
    layout: np.ndarray,
    z: np.ndarray,
    w: np.ndarray,
    maps: np.ndarray,
    supports: np.ndarray,
    H: np.ndarray,
) -> None:
    """H += Σ w_i e_i e_iᵀ ⊗ ∂s_i/∂b_i, where the derivative is row i's map on its support."""
    for u in range(len(layout)):
        for v in range(u, len(layout)):
            levels_u, levels_v = layout[u, LEVELS], layout[v, LEVELS]
            first = layout[u, FIRST_ROW] if u == v else layout[u, PAIRS + v]
            stride = 0 if u == v else max(1, levels_v)
            for lane in range(0, H.shape[2], WIDTH):
                for i in range(len(z)):
                    level_u, value_u = entry(levels_u, z[i, u])
                    level_v, value_v = entry(levels_v, z[i, v])
                    block, support = first + level_u * stride + level_v, supports[i]
                    weight = keep(splat(w[i] * value_u * value_v), support >> lane)
                    source = max(support, 0)
                    for j in range(H.shape[1]):
                        at = (block, j, lane)
                        store(H, at, fma(weight, load(maps, (source, j, lane)), load(H, at)))


@kernel(eager=True)
def solve_rows(
    G: Matrix,
    maps: Cube,
    slack: float,
    layout: IntegerMatrix,
    shifts: Matrix,
    B: Matrix,
    z: Matrix,
    w: Vector,
    warm: bool,
    S: OutMatrix,
    ES: OutMatrix,
    H: OutCube,
) -> None:
    """Solve for `S` from B = XAᵀ, and add the rows' terms to `ES` and, unless it is empty, `H`.

    B and S have shape (rows, width), `z` has (rows, attributes), `shifts` and ES have (m, width),
    and H has (blocks, K, width). With `warm`, `S` holds a guess.
    """
    K, width = G.shape
    b, J = np.empty((TILE, width)), np.empty((1, K, width))
    supports, pending = np.empty(TILE, np.int64), np.empty(TILE, np.int64)
    everywhere = np.full(1, -1, np.int64)
    order, L, work = workspace(K)
    for start in range(0, len(B), TILE):
        rows = slice(start, start + TILE)
        S_tile, z_tile, w_tile = S[rows], z[rows], w[rows]
        shift_rows(layout, z_tile, shifts, B[rows], b)
        supports[:] = 0 if warm or not len(maps) else (1 << K) - 1
        if len(maps):
            for lane in range(0, width if warm else 0, WIDTH):
                for i in range(len(S_tile)):
                    supports[i] |= below(splat(0.0), load(S_tile, (i, lane))) << lane
            pivot_rows(maps, b, S_tile, supports, pending)
            verify_rows(G, b, S_tile, supports, slack)
            if len(H):
                add_hessian(layout, z_tile, w_tile, maps, supports, H)
        for i in range(len(S_tile)):
            if supports[i] == 0:
                if len(maps) or not warm:
                    S_tile[i] = 0.0
                p = solve_on_simplex(G, b[i], S_tile[i], order, L, work)
                if len(H):
                    jacobian(p, order, L, work, J[0])
                    add_hessian(layout, z_tile[i : i + 1], w_tile[i : i + 1], J, everywhere, H)
    add_group_sums(layout, z, w, S, ES)


@kernel(eager=True)
def centre_rows(X: Block, centre: Vector, out: OutMatrix) -> None:
    """Write X − centre to `out`, (rows, d). A missing value becomes 0, its column's mean."""
    for i in range(len(X)):
        for j in range(X.shape[1]):
            value = X[i, j] - centre[j]
            out[i, j] = value if value == value else 0.0


@kernel(eager=True)
def scan_rows(
    G: Matrix,
    maps: Cube,
    slack: float,
    layout: IntegerMatrix,
    shifts: Matrix,
    centre: Vector,
    W: Matrix,
    X: Block,
    z: Matrix,
    w: Vector,
    products: OutMatrix,
    S: OutMatrix,
    P: OutMatrix,
    QT: OutMatrix,
    ES: OutMatrix,
    H: OutCube,
) -> None:
    """Fill `products` = (X − centre) W and `S`, and add to the sums that are not empty.

    X has shape (rows, d). W, (d, a multiple of width), begins with Aᵀ, and further directions may
    follow. P = SᵀS is (width, width) and QT = XᵀS is (d, width). The rest is as in `solve_rows`.
    """
    d = X.shape[1]
    size = min(len(X), max(32, min(TILE, _TILE_VALUES // d)))
    centred = np.empty((size, d))
    for start in range(0, len(X), size):
        count = min(size, len(X) - start)
        rows = slice(start, start + count)
        centre_rows(X[rows], centre, centred)
        multiply(centred[:count], W, products[rows])
        solve_rows(
            G, maps, slack, layout, shifts, products[rows], z[rows], w[rows], False, S[rows], ES, H
        )
        if len(P):
            add_sums(centred[:count], S[rows], w[rows], P, QT)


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
