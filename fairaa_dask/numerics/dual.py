"""Newton's method for the multipliers U of the fairness term.

λ‖ZS‖² is the maximum over U of 2⟨U, ZS⟩ − ‖U‖²/λ. With S minimised out that is concave in U, with
slope 2(ZS − U/λ) and curvature −2(H + I/λ), where H = Σ w_i z_i z_iᵀ ⊗ ∂s_i/∂b_i.
"""

import numpy as np

from fairaa_dask.numerics.compiled import (
    Cube,
    IntegerMatrix,
    Matrix,
    OutCube,
    OutMatrix,
    Vector,
    kernel,
)
from fairaa_dask.numerics.design import Design

_LEAST_DAMPED_SHARE = 1e-7
"""The share of rows that damps H at a residual of zero, so that it can always be inverted."""


def typical_curvature(design: Design, A: np.ndarray, unit: float) -> np.ndarray:
    """The size, (m, K), that H's diagonal has when rows use all the archetypes A, (K, d).

    `unit` is a typical row's ‖x‖².
    """
    spread = design.weight * design.variance * design.scale**2
    return spread[:, None] / (np.einsum("kd,kd->k", A, A) + unit)


def typical_jacobian(A: np.ndarray, ridge: float) -> np.ndarray:
    """∂s/∂b, of shape (K, K), for a row that uses all the archetypes A, of shape (K, d)."""
    G = A @ A.T
    diagonal = G.reshape(-1)[:: len(G) + 1]
    diagonal += ridge + 1e-13 * diagonal
    inverse = np.linalg.inv(G + diagonal.min())
    sums = inverse.sum(axis=1)
    return inverse - np.outer(sums, sums / sums.sum())


def newton_step(
    design: Design,
    H: np.ndarray,
    residual: np.ndarray,
    penalty: np.ndarray | float,
    jacobian: np.ndarray,
) -> np.ndarray:
    """Solve (H + penalty + damping) ΔU = residual for ΔU. Both have shape (m, K).

    `H` holds the uncentred blocks, (blocks, K, width), and `jacobian` has shape (K, K). H vanishes
    where every row of a group sits on one face, so it is damped in proportion to the residual:
    cautious far from the solution, and quadratic near it. The damping is the curvature that a share
    of the rows would add if they had the typical `jacobian`. A diagonal one would overshoot without
    bound between two archetypes that lie close together and far from the rest.
    """
    m, K = residual.shape
    damped_rows = (_LEAST_DAMPED_SHARE + design.as_gap(residual)) * design.weight * design.variance
    H = H.copy()
    H[:m, :, :K] += damped_rows[:, None, None] * jacobian
    diagonal = design.scale[:, None, None] ** 2 * H[:m, :, :K]
    entries = diagonal.reshape(m, -1)[:, :: K + 1]
    damping = penalty + 1e-10 * np.abs(entries)
    damping[damping == 0] = 1.0  # rows of Z that are zero
    entries += damping
    first, last = design.constant.start, design.constant.stop
    inverse, residual = np.linalg.inv(diagonal), residual.copy()
    system, work = (H, design.blocks, design.mean, design.scale, first, last), np.zeros((4, m, K))
    _conjugate_gradients(*system, damping, inverse, residual, work)
    return work[0]


@kernel(allocates=False)
def _inner(a: Matrix, b: Matrix) -> float:
    result = 0.0
    for j in range(len(a)):
        for k in range(a.shape[1]):
            result += a[j, k] * b[j, k]
    return result


@kernel(allocates=False)
def _add_product(blocks: Cube, block: int, x: Matrix, i: int, y: np.ndarray, j: int) -> None:
    """y[j] += blocks[block] x[i]."""
    for k in range(x.shape[1]):
        value = 0.0
        for other in range(x.shape[1]):
            value += blocks[block, k, other] * x[i, other]
        y[j, k] += value


@kernel(eager=True, allocates=False)
def _conjugate_gradients(
    H: Cube,
    blocks: IntegerMatrix,
    mean: Vector,
    scale: Vector,
    constant_start: int,
    constant_stop: int,
    damping: Matrix,
    inverse_diagonal: Cube,
    r: OutMatrix,
    work: OutCube,
) -> None:
    """Solve Newton's system for x, (m, K), preconditioned by H's diagonal blocks.

    The residual `r` is used up. `work`, (4, m, K), holds zeros, and x is left in its first part.
    For one attribute the rest of H has rank 2K at most, so the steps do not grow with the groups,
    and nothing mK × mK is formed.
    """
    m, K = r.shape
    x, direction, shifts, image = work[0], work[1], work[2], work[3]
    first = previous = 0.0
    for step in range(min(4 * m * K, 8 * K + 100)):
        image[:] = 0.0
        for j in range(m):
            _add_product(inverse_diagonal, j, r, j, image, j)
        size = _inner(r, image)
        first = size if step == 0 else first
        if not size > 1e-12 * first:
            break
        for k in range(K):
            offset = 0.0
            for j in range(m):
                direction[j, k] = image[j, k] + (size / previous * direction[j, k] if step else 0.0)
                shifts[j, k] = scale[j] * direction[j, k]
                offset += mean[j] * shifts[j, k]
            for j in range(constant_start, constant_stop):
                shifts[j, k] -= offset
        image[:] = 0.0
        for block in range(len(blocks)):
            i, j = blocks[block, 0], blocks[block, 1]
            _add_product(H, block, shifts, i, image, j)
            if i != j:
                _add_product(H, block, shifts, j, image, i)
        for k in range(K):
            offset = 0.0
            for j in range(constant_start, constant_stop):
                offset += image[j, k]
            for j in range(m):
                centred = scale[j] * (image[j, k] - mean[j] * offset)
                image[j, k] = centred + damping[j, k] * direction[j, k]
        curvature = _inner(direction, image)
        if not curvature > 0.0:
            break
        for j in range(m):
            for k in range(K):
                x[j, k] += size / curvature * direction[j, k]
                r[j, k] -= size / curvature * image[j, k]
        previous = size
