"""What every method of solving rows needs: each row's b before, and its term of H afterwards."""

import numpy as np

from fairaa_dask.numerics.compiled import (
    Block,
    Cube,
    IntegerMatrix,
    Integers,
    Matrix,
    OutMatrix,
    Vector,
    kernel,
)
from fairaa_dask.numerics.design import FIRST_ROW, LEVELS, PAIRS, entry
from fairaa_dask.numerics.simd import WIDTH, fma, keep, load, splat, store

TILE = 256
"""Rows that are solved together; their b and S stay in the first-level cache."""


@kernel(eager=True, allocates=False)
def centre_rows(X: Block, centre: Vector, out: OutMatrix) -> None:
    """Write X − centre to `out`, (rows, d). A missing value becomes 0, its column's mean."""
    for i in range(len(X)):
        for j in range(X.shape[1]):
            value = X[i, j] - centre[j]
            out[i, j] = value if value == value else 0.0


@kernel(allocates=False)
def shift_rows(
    layout: np.ndarray, z: np.ndarray, shifts: np.ndarray, B: Matrix, b: np.ndarray
) -> None:
    """Write b_i = B_i − Uᵀz_i, in the first `width` columns of B and b."""
    for lane in range(0, shifts.shape[1], WIDTH):
        for i in range(len(B)):
            store(b, (i, lane), load(B, (i, lane)))
        for u in range(len(layout)):
            first, levels = layout[u, FIRST_ROW], layout[u, LEVELS]
            for i in range(len(B)):
                level, value = entry(levels, z[i, u])
                shift = load(shifts, (first + level, lane))
                store(b, (i, lane), fma(splat(-value), shift, load(b, (i, lane))))


@kernel()
def pair_blocks(layout: IntegerMatrix, u: int, v: int) -> tuple[int, int]:
    """H's first block for attributes u ≤ v, and the step from one level of u to the next."""
    if u == v:
        return layout[u, FIRST_ROW], 0
    return layout[u, PAIRS + v], max(1, layout[v, LEVELS])


@kernel(allocates=False)
def add_hessian(
    layout: IntegerMatrix,
    z: Matrix,
    w: Vector,
    maps: Cube,
    supports: Integers,
    H: np.ndarray,
) -> None:
    """H += Σ w_i e_i e_iᵀ ⊗ ∂s_i/∂b_i, where the derivative is row i's map on its support.

    A single map is the row's own.
    """
    for u in range(len(layout)):
        for v in range(u, len(layout)):
            levels_u, levels_v = layout[u, LEVELS], layout[v, LEVELS]
            first, stride = pair_blocks(layout, u, v)
            for lane in range(0, H.shape[2], WIDTH):
                for i in range(len(z)):
                    level_u, value_u = entry(levels_u, z[i, u])
                    level_v, value_v = entry(levels_v, z[i, v])
                    block, support = first + level_u * stride + level_v, supports[i]
                    weight = keep(splat(w[i] * value_u * value_v), support >> lane)
                    source = support if len(maps) > 1 else 0
                    for j in range(H.shape[1]):
                        at = (block, j, lane)
                        store(H, at, fma(weight, load(maps, (source, j, lane)), load(H, at)))
