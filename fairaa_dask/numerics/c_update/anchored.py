"""The C update for rows that are known by a few coordinates and the length of their remainder.

The remainders of wide rows are nearly orthogonal to each other. A change Δc of an archetype's
mixture thus moves it out of the subspace by a squared distance of about Σ D_i Δc_i², where D_i is
the squared length of row i's remainder, and the point nearest to a target t solves

    min over the simplex of  ‖Yᵀc − t‖² + Σ D_i (c_i − anchor_i)²

Averaging removes noise, so c may have thousands of rows, which an active-set method would add one
by one. But the dual has only r + 1 unknowns, v. With z_i = (y_i, 1), c_i = max(0, anchor_i − z_i·v
/ D_i), and Newton's method on v finds the whole support at once.
"""

import numpy as np
import scipy
from scipy.linalg.lapack import dposv

from fairaa_dask.numerics.c_update import own_slopes

_ENTERING_ROWS = 128
"""The rows that may join an archetype in one step, beyond half as many as it has."""
_NEWTON_STEPS = 60
"""Two or three usually do. Rows with hardly any remainder enter one at a time, and need more."""
_GAP_SHARE = 0.02
"""Newton's method stops once the duality gap is this share of what it has gained."""


def update_anchored_C(
    Y: np.ndarray,
    P: np.ndarray,
    Q: np.ndarray,
    C: np.ndarray,
    ahead: np.ndarray,
    anchor: np.ndarray,
    costs: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Lower ⟨P, AAᵀ⟩ − 2⟨Q, A⟩ + ⟨costs, (C − anchor)²⟩, with A = CY, and return C and A.

    Y has shape (n, r), and C, `anchor` and `costs` have (K, n). The rest is as in `update_C`.
    """
    scores = own_slopes(P, Q, C @ Y, ahead) @ Y.T + costs * (C - anchor)
    C, A = C.copy(), ahead.copy()
    for k, c in enumerate(C):
        rows = _promising(scores[k], c > 0)
        target = A[k] + (Q[k] - P[k] @ A) / P[k, k]
        Z = np.ones((len(rows), Y.shape[1] + 1))
        np.subtract(Y[rows], target, out=Z[:, :-1])
        c[rows] = _nearest(Z, costs[k, rows] / P[k, k], anchor[k, rows], c[rows])
        A[k] = c[rows] @ Y[rows]
    return C, A


def _promising(scores: np.ndarray, support: np.ndarray) -> np.ndarray:
    """The positions of the `support`, a mask of shape (n,), and of the lowest other `scores`."""
    count = _ENTERING_ROWS + int(1.5 * np.count_nonzero(support))
    if count >= len(scores):
        return np.arange(len(scores))
    return np.sort(np.argpartition(np.where(support, -np.inf, scores), count)[:count])


def _nearest(Z: np.ndarray, D: np.ndarray, anchor: np.ndarray, c: np.ndarray) -> np.ndarray:
    """Improve `c`, (rows,). Z, (rows, r + 1), has each row less the target, and 1."""

    def objective(c: np.ndarray) -> float:
        return float(np.square(c @ Z[:, :-1]).sum() + D @ np.square(c - anchor))

    first = least = objective(c)
    v = _on_support(Z, D, anchor, c > 0)
    unclipped = anchor - Z @ v / D
    for _ in range(_NEWTON_STEPS):
        clipped = np.maximum(unclipped, 0.0)
        if clipped.any() and (value := objective(trial := clipped / clipped.sum())) < least:
            c, least = trial, value
        dual = D @ (anchor**2 - clipped**2) - v[:-1] @ v[:-1] - 2 * v[-1]
        if least - dual <= _GAP_SHARE * (first - least) + 1e-12 * first:
            break
        step = _on_support(Z, D, anchor, unclipped >= min(0.0, unclipped.max())) - v
        change = Z @ step
        if not (length := _step_length(v, step, unclipped, change, D)):
            break
        v, unclipped = v + length * step, unclipped - length * change / D
    return c


def _on_support(Z: np.ndarray, D: np.ndarray, anchor: np.ndarray, free: np.ndarray) -> np.ndarray:
    """The dual's maximum, (r + 1,), if just the rows `free` have weights, of any sign."""
    roots = np.sqrt(D[free])
    scaled = Z[free] / roots[:, None]
    H, right = scaled.T @ scaled, (anchor[free] * roots) @ scaled
    H.reshape(-1)[: -1 : len(H) + 1] += 1.0
    right[-1] -= 1.0
    _, v, failed = dposv(H, right)
    return np.asarray(np.linalg.lstsq(H, right)[0] if failed else v)


def _step_length(
    v: np.ndarray, step: np.ndarray, unclipped: np.ndarray, change: np.ndarray, D: np.ndarray
) -> float:
    """The share of `step`, at most 1, at which the dual is highest. `change` is Z times `step`."""
    level, curvature, rates = v[:-1] @ step[:-1] + step[-1], step[:-1] @ step[:-1], change / D

    def slope(length: float) -> float:
        used = np.maximum(unclipped - length * rates, 0.0)
        return float(used @ change - level - length * curvature)

    if slope(1.0) >= 0:
        return 1.0
    return (
        float(scipy.optimize.brentq(slope, 0.0, 1.0, xtol=1e-14, rtol=1e-4, disp=False))
        if slope(0) > 0
        else 0.0
    )
