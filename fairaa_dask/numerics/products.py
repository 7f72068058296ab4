"""Matrix products in which one side is only K wide, and the paper's gradients from them.

BLAS first copies the large operand into a layout of its own, and for so few columns that copy costs
several times the arithmetic. These read it in place. A row's result also never depends on which
other rows are in the call.

Each gradient is a small matrix, summed over all blocks, times the rows of one block. That is why
nothing n × n is needed. `width` is K, padded to whole vector registers.
"""

import numpy as np

from fairaa_dask.numerics.compiled import Matrix, OutMatrix, Vector, kernel
from fairaa_dask.numerics.simd import WIDTH, fma, load, pad, splat, store

_PANEL = 512
"""The rows of the narrow operand that are used at a time, few enough to stay in cache."""
_TILE = 128
"""The most rows that are summed at a time, so that they are still in cache for the second sum."""
_DENSE_WIDTH = 64
"""Among more archetypes, a row uses so few that it pays to skip its zeros in SᵀS."""


@kernel(allocates=False)
def _add_product(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """out += a b, four rows at a time so that the additions do not wait for each other."""
    last = len(a) - 1
    for first in range(0, len(b), _PANEL):  # a panel of b stays in cache while a streams by
        panel = b[first : first + _PANEL]
        offset = np.uint64(first)
        for i in range(0, len(a), 4):
            # Past the end, the last row is done again, with the same result.
            i0, i1 = np.uint64(i), np.uint64(min(i + 1, last))
            i2, i3 = np.uint64(min(i + 2, last)), np.uint64(min(i + 3, last))
            for lane in range(0, b.shape[1], WIDTH):
                sum0, sum1 = load(out, (i0, lane)), load(out, (i1, lane))
                sum2, sum3 = load(out, (i2, lane)), load(out, (i3, lane))
                for step in range(len(panel)):
                    t, right = offset + np.uint64(step), load(panel, (step, lane))
                    sum0 = fma(splat(a[i0, t]), right, sum0)
                    sum1 = fma(splat(a[i1, t]), right, sum1)
                    sum2 = fma(splat(a[i2, t]), right, sum2)
                    sum3 = fma(splat(a[i3, t]), right, sum3)
                store(out, (i0, lane), sum0)
                store(out, (i1, lane), sum1)
                store(out, (i2, lane), sum2)
                store(out, (i3, lane), sum3)


@kernel(eager=True, allocates=False)
def multiply(X: Matrix, W: Matrix, out: OutMatrix) -> None:
    """Write X W to `out`, (rows, width), where X has shape (rows, d) and W has (d, width)."""
    for i in range(len(X)):
        for lane in range(0, W.shape[1], WIDTH):
            store(out, (i, lane), splat(0.0))
    _add_product(X, W, out)


@kernel(eager=True)
def add_sums(X: Matrix, S: Matrix, w: Vector, P: OutMatrix, QT: OutMatrix) -> None:
    """Add Sᵀ diag(w) S to P, (width, width), and Xᵀ diag(w) S to QT, (d, width).

    X has shape (rows, d), S has (rows, width), and `w` has (rows,).
    """
    weighted = np.empty((_TILE, S.shape[1]))
    size = max(16, min(_TILE, 2**12 // X.shape[1]))
    for start in range(0, len(X), size):
        count = min(size, len(X) - start)
        for i in range(count):
            for lane in range(0, S.shape[1], WIDTH):
                s = load(S, (start + i, lane))
                store(weighted, (i, lane), fma(splat(w[start + i]), s, splat(0.0)))
        if S.shape[1] <= _DENSE_WIDTH:
            _add_product(S[start : start + count].T, weighted[:count], P)
        for i in range(count if S.shape[1] > _DENSE_WIDTH else 0):
            for k in range(S.shape[1]):
                for lane in range(0, S.shape[1] if S[start + i, k] else 0, WIDTH):
                    term = splat(S[start + i, k]), load(weighted, (i, lane))
                    store(P, (k, lane), fma(term[0], term[1], load(P, (k, lane))))
        _add_product(X[start : start + count].T, weighted[:count], QT)


def times(X: np.ndarray, W: np.ndarray) -> np.ndarray:
    """X W, of shape (rows, K), for a block X, (rows, d), and W, (d, K), as in XXᵀCᵀ or ZᵀZS."""
    wide = pad(W)
    product = np.empty((len(X), wide.shape[1]))
    multiply(np.ascontiguousarray(X, np.float64), wide, product)
    return product[:, : W.shape[1]]


def cross(X: np.ndarray, S: np.ndarray) -> np.ndarray:
    """XᵀS, of shape (d, K), for blocks X, (rows, d), and S, (rows, K), as in SᵀS, CX or ZS."""
    wide = pad(S)
    StS, XtS = np.zeros((wide.shape[1],) * 2), np.zeros((X.shape[1], wide.shape[1]))
    add_sums(np.ascontiguousarray(X, np.float64), wide, np.ones(len(X)), StS, XtS)
    return XtS[:, : S.shape[1]]


def error_gradient_S(S: np.ndarray, XAt: np.ndarray, AAt: np.ndarray) -> np.ndarray:
    """A block's rows, (rows, K), of 2(S·CXXᵀCᵀ − XXᵀCᵀ). The penalty adds 2λZᵀZS.

    With A = CX, `XAt` is XAᵀ, of shape (rows, K), and `AAt` is AAᵀ, of shape (K, K).
    """
    return 2 * (S @ AAt - XAt)


def gradient_A(StS: np.ndarray, StX: np.ndarray, A: np.ndarray) -> np.ndarray:
    """2(SᵀS·A − SᵀX), of shape (K, d). Times Xᵀ, it is ∇C = 2(SᵀS·CXXᵀ − SᵀXXᵀ)."""
    return 2 * (StS @ A - StX)


def onto_simplex(V: np.ndarray, most: int) -> np.ndarray:
    """Project each row of V, (K, rows), on the simplex, with at most `most` entries above 0."""
    V = V - V.max(axis=1, keepdims=True)
    order = np.argsort(-V, axis=1, kind="stable")[:, :most]
    largest = np.take_along_axis(V, order, axis=1)
    levels = (largest.cumsum(axis=1) - 1) / np.arange(1, order.shape[1] + 1)
    projected = np.zeros_like(V)
    np.put_along_axis(projected, order, np.maximum(largest - levels.max(axis=1)[:, None], 0), 1)
    return projected
