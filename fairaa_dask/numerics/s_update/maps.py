"""The S update for small K, by a table of every support's solution.

On a fixed support the solution is affine in b, so the maps of all 2^K supports are tabulated. A
support is an integer with one bit per archetype. Its map gives a vector y that holds s inside the
support and the bounds' multipliers outside it, so the support is right exactly when y ≥ 0, and the
negative entries say what to swap.
"""

import numpy as np

from fairaa_dask.numerics.compiled import (
    Block,
    Cube,
    IntegerMatrix,
    Matrix,
    OutCube,
    OutIntegers,
    OutMatrix,
    Vector,
    kernel,
)
from fairaa_dask.numerics.design import add_group_sums
from fairaa_dask.numerics.products import add_sums, multiply
from fairaa_dask.numerics.s_update.terms import TILE, add_hessian, centre_rows, shift_rows
from fairaa_dask.numerics.simd import WIDTH, below, fma, keep, load, mul, splat, store, total

MAX_MAPPED = 12
"""The largest K whose maps (7 MB) stay in cache."""
_TILE_VALUES = 2**15
"""The values of X that are centred at a time: 256 kB, which stay in the second-level cache."""
_BLOCK_ROUNDS = 6
"""The rounds that swap all negative entries at once. A row that needs more may be cycling."""
_ROUNDS = 16
"""The rounds of pivoting after which a row is left to the slower active-set method."""
_MASS_ERROR = 1e-11
"""A mixture whose sum is farther from 1 is rescaled, before it is tested."""


def build_maps(G: np.ndarray, width: int) -> np.ndarray:
    """Tabulate every support's affine map, in an array of shape (2^K, K + 1, width).

    `maps[support, j]` is ∂y/∂b_j, and `maps[support, K]` is the constant term.
    """
    maps = np.zeros((1 << len(G), len(G) + 1, width))
    _fill_maps(G, maps, np.empty((1, width)))
    return maps


@kernel(eager=True, allocates=False)
def _fill_maps(G: Matrix, maps: OutCube, direction: OutMatrix) -> None:
    K, width = len(G), maps.shape[2]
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


@kernel(allocates=False)
def guess_supports(K: int, warm: bool, S: Matrix, supports: np.ndarray) -> None:
    """Give each row the support of its mixture in `S` if `warm`, and otherwise the full one."""
    for i in range(len(S)):
        supports[i] = 0 if warm else (1 << K) - 1
    for lane in range(0, S.shape[1] if warm else 0, WIDTH):
        for i in range(len(S)):
            supports[i] |= below(splat(0.0), load(S, (i, lane))) << lane


@kernel(allocates=False)
def apply_map(
    maps: Cube, support: int, constant: float, b: Matrix, i: int, Y: np.ndarray, place: int
) -> int:
    """Write a support's y at `b[i]` to `Y[place]`, and return the bits of its negative entries.

    The map's constant term counts `constant` times.
    """
    K, negative = maps.shape[1] - 1, 0
    for lane in range(0, maps.shape[2], WIDTH):
        y = mul(splat(constant), load(maps, (support, K, lane)))
        for j in range(K):
            y = fma(splat(b[np.uint64(i), j]), load(maps, (support, j, lane)), y)
        store(Y, (place, lane), y)
        negative |= below(y, splat(0.0)) << lane
    return negative


@kernel(allocates=False)
def pivot_rows(
    maps: Cube, b: Matrix, S: np.ndarray, supports: np.ndarray, pending: np.ndarray, count: int
) -> None:
    """Improve the supports of the first `count` `pending` rows until y ≥ 0, and leave y in `S`.

    The rows advance together, a round at a time, so that no branch depends on the data and the
    processor overlaps the rows. Swapping all negative entries at once is quickest but can cycle, so
    later rounds swap one.
    """
    for round_ in range(_ROUNDS):
        queued, count = count, 0
        for position in range(queued):
            i = pending[np.uint64(position)]
            support = supports[np.uint64(i)]
            negative = apply_map(maps, support, 1.0, b, i, S, i)
            swapped = negative if round_ < _BLOCK_ROUNDS else negative & -negative
            supports[np.uint64(i)] = support ^ swapped
            pending[np.uint64(count)] = i
            count += negative != 0


@kernel(allocates=False)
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
        if abs(mass - 1.0) >= _MASS_ERROR and mass > 0.5:  # as a far archetype's rounding leaves it
            for j in range(K):
                S[i, j] /= mass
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
        supports[i] *= (faults == 0) & (0.5 < mass < 2.0)


@kernel(eager=True)
def solve_mapped(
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
    H: OutCube,
    unsolved: OutIntegers,
) -> int:
    """Do as `solve_rows` does, but for ES and for the rows that the maps cannot solve.

    Those get a mixture of zeros, and are listed in `unsolved`, (rows,). Return their count.
    """
    K, width = G.shape
    b, count = np.empty((TILE, width)), 0
    supports, pending = np.empty(TILE, np.int64), np.empty(TILE, np.int64)
    for start in range(0, len(B), TILE):
        rows = slice(start, start + TILE)
        S_tile, z_tile = S[rows], z[rows]
        shift_rows(layout, z_tile, shifts, B[rows], b)
        guess_supports(K, warm, S_tile, supports)
        for i in range(len(S_tile)):
            pending[i] = i
        pivot_rows(maps, b, S_tile, supports, pending, len(S_tile))
        verify_rows(G, b, S_tile, supports, slack)
        if len(H):
            add_hessian(layout, z_tile, w[rows], maps, supports, H)
        for i in range(len(S_tile)):
            if supports[i] == 0:
                unsolved[count], count = start + i, count + 1
                for lane in range(0, width, WIDTH):
                    store(S_tile, (i, lane), splat(0.0))
    return count


@kernel(eager=True)
def scan_mapped(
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
) -> np.ndarray:
    """Do as `scan_rows` does, a tile at a time, and return the rows that the maps cannot solve.

    Their mixtures are zero, so they have added nothing to the sums.
    """
    d = X.shape[1]
    size = min(len(X), max(32, min(TILE, _TILE_VALUES // d)))
    centred, unsolved, count = np.empty((size, d)), np.empty(len(X), np.int64), 0
    for start in range(0, len(X), size):
        rows = slice(start, start + size)
        tile, B, S_tile = centred[: len(X) - start], products[rows], S[rows]
        z_tile, w_tile, rest = z[rows], w[rows], unsolved[count:]
        centre_rows(X[rows], centre, tile)
        multiply(tile, W, B)
        found = solve_mapped(
            G, maps, slack, layout, shifts, B, z_tile, w_tile, False, S_tile, H, rest
        )
        for position in range(found):
            rest[position] += start
        count += found
        add_group_sums(layout, z_tile, w_tile, S_tile, ES)
        if len(P):
            add_sums(tile, S_tile, w_tile, P, QT)
    return unsolved[:count]
