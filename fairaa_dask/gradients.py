"""The products, gradients and objective of Alcacer and Epifanio's FairAA, on chunked arrays.

    E = ‖X − SCX‖² + λ‖ZS‖²
    ∇S = 2(S·CXXᵀCᵀ − XXᵀCᵀ + λZᵀZS)        ∇C = 2(SᵀS·CXXᵀ − SᵀXXᵀ)

X is (n, d), S is (n, K), C is (K, n) and Z is (m, n). Each may be a Dask, Zarr, xarray or NumPy
array, chunked in any way, and C may be SciPy sparse. All arithmetic is in float64.

Nothing n × n is formed. A call first sums the small matrices CX, SᵀS, SᵀX and ZS over the blocks,
in one read. A result that has n rows or columns is then a lazy Dask array. Were both stages lazy,
Dask would hold every block of X from the first until the second.
"""

import numbers
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np
import scipy.sparse

from fairaa_dask.errors import InputError
from fairaa_dask.numerics.products import cross, error_gradient_S, gradient_A, times

__all__ = ["StS", "StXXt", "XXtCt", "ZtZS", "gradient_C", "gradient_S", "objective"]

_BLOCK_BYTES = 32 * 2**20
"""The size of a block when columns must be joined. Larger means fewer tasks, but more memory."""


def XXtCt(X: Any, C: Any) -> da.Array:
    """Compute XXᵀCᵀ, as X(CX)ᵀ.

    Parameters
    ----------
    X : array of shape (n, d)
        The data.
    C : array or SciPy sparse matrix of shape (K, n)
        Each archetype's mixture of rows.

    Returns
    -------
    product : Dask array of shape (n, K)
        It is lazy; the small matrices behind it are already computed.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask.gradients import XXtCt
    >>> X = np.array([[0.0], [1.0], [4.0]])
    >>> C = np.array([[1.0, 0.0, 0.0], [0.0, 0.0, 1.0]])
    >>> XXtCt(X, C).compute().tolist()
    [[0.0, 0.0], [0.0, 4.0], [0.0, 16.0]]
    """
    X = _rows(X, "X")
    return _times(X, _CX(X, C).compute().T)


def StS(S: Any) -> np.ndarray:
    """Compute SᵀS.

    Parameters
    ----------
    S : array of shape (n, K)
        Each row's mixture of archetypes.

    Returns
    -------
    product : array of shape (K, K)
        It is computed at once, in one read of S.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask.gradients import StS
    >>> S = np.array([[1.0, 0.0], [0.5, 0.5], [0.0, 1.0]])
    >>> StS(S).tolist()
    [[1.25, 0.25], [0.25, 1.25]]
    """
    S = _rows(S, "S")
    return np.asarray(_summed(S, S).compute())


def StXXt(S: Any, X: Any) -> da.Array:
    """Compute SᵀXXᵀ, as (SᵀX)Xᵀ.

    Parameters
    ----------
    S : array of shape (n, K)
        Each row's mixture of archetypes.
    X : array of shape (n, d)
        The data.

    Returns
    -------
    product : Dask array of shape (K, n)
        It is lazy; the small matrices behind it are already computed.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask.gradients import StXXt
    >>> S = np.array([[1.0, 0.0], [0.5, 0.5], [0.0, 1.0]])
    >>> X = np.array([[0.0], [1.0], [4.0]])
    >>> StXXt(S, X).compute().tolist()
    [[0.0, 0.5, 2.0], [0.0, 4.5, 18.0]]
    """
    X = _rows(X, "X")
    return _times(X, _summed(X, _rows(S, "S", X)).compute()).T


def ZtZS(Z: Any, S: Any) -> da.Array:
    """Compute ZᵀZS, as Zᵀ(ZS).

    Parameters
    ----------
    Z : array of shape (m, n)
        The sensitive attributes. They are used as given, so centre them first.
    S : array of shape (n, K)
        Each row's mixture of archetypes.

    Returns
    -------
    product : Dask array of shape (n, K)
        It is lazy; the small matrices behind it are already computed.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask.gradients import ZtZS
    >>> Z = np.array([[-1.0, 0.0, 1.0]])
    >>> S = np.array([[1.0, 0.0], [0.5, 0.5], [0.0, 1.0]])
    >>> ZtZS(Z, S).compute().tolist()
    [[1.0, -1.0], [0.0, 0.0], [-1.0, 1.0]]
    """
    S = _rows(S, "S")
    Zt = _rows(Z, "Z", S, transposed=True)
    return _times(Zt, _summed(Zt, S).compute())


def gradient_S(X: Any, S: Any, C: Any, Z: Any = None, lam: float = 0.0) -> da.Array:
    """Compute the objective's gradient in S, ∇S = 2(S·CXXᵀCᵀ − XXᵀCᵀ + λZᵀZS).

    Parameters
    ----------
    X : array of shape (n, d)
        The data.
    S : array of shape (n, K)
        Each row's mixture of archetypes.
    C : array or SciPy sparse matrix of shape (K, n)
        Each archetype's mixture of rows.
    Z : array of shape (m, n), optional
        The sensitive attributes. They are used as given, so centre them first.
    lam : float, default 0
        The penalty's weight λ. Above 0 it needs Z.

    Returns
    -------
    gradient : Dask array of shape (n, K)
        It is lazy; the small matrices behind it are already computed.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask.gradients import gradient_S
    >>> X = np.array([[0.0], [1.0], [4.0]])
    >>> S = np.array([[1.0, 0.0], [0.5, 0.5], [0.0, 1.0]])
    >>> C = np.array([[1.0, 0.0, 0.0], [0.0, 0.0, 1.0]])
    >>> Z = np.array([[-1.0, 0.0, 1.0]])
    >>> gradient_S(X, S, C, Z, lam=1.0).compute().tolist()
    [[2.0, -2.0], [0.0, 8.0], [-2.0, 2.0]]
    """
    X, S, CX = _factors(X, S, C)
    Zt = _attributes(Z, lam, X)
    A, ZS = dask.compute(CX, None if Zt is None else _summed(Zt, S))
    gradient = _by_block(error_gradient_S, len(A), S, _times(X, A.T), AAt=A @ A.T)
    return gradient if Zt is None else gradient + _times(Zt, 2 * lam * ZS)


def gradient_C(X: Any, S: Any, C: Any) -> da.Array:
    """Compute the objective's gradient in C, ∇C = 2(SᵀS·CXXᵀ − SᵀXXᵀ).

    The penalty does not depend on C.

    Parameters
    ----------
    X : array of shape (n, d)
        The data.
    S : array of shape (n, K)
        Each row's mixture of archetypes.
    C : array or SciPy sparse matrix of shape (K, n)
        Each archetype's mixture of rows.

    Returns
    -------
    gradient : Dask array of shape (K, n)
        It is lazy; the small matrices behind it are already computed.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask.gradients import gradient_C
    >>> X = np.array([[0.0], [1.0], [4.0]])
    >>> S = np.array([[1.0, 0.0], [0.5, 0.5], [0.0, 1.0]])
    >>> C = np.array([[1.0, 0.0, 0.0], [0.0, 0.0, 1.0]])
    >>> gradient_C(X, S, C).compute().tolist()
    [[0.0, 1.0, 4.0], [0.0, 1.0, 4.0]]
    """
    X, S, CX = _factors(X, S, C)
    return _times(X, gradient_A(*dask.compute(_summed(S, S), _summed(X, S).T, CX)).T).T


def objective(X: Any, S: Any, C: Any, Z: Any = None, lam: float = 0.0) -> float:
    """Compute the objective, ‖X − SCX‖² + λ‖ZS‖².

    Parameters
    ----------
    X : array of shape (n, d)
        The data.
    S : array of shape (n, K)
        Each row's mixture of archetypes.
    C : array or SciPy sparse matrix of shape (K, n)
        Each archetype's mixture of rows.
    Z : array of shape (m, n), optional
        The sensitive attributes. They are used as given, so centre them first.
    lam : float, default 0
        The penalty's weight λ. Above 0 it needs Z.

    Returns
    -------
    objective : float
        The error is summed from the residuals, so it stays accurate far from the origin.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask.gradients import objective
    >>> X = np.array([[0.0], [1.0], [4.0]])
    >>> S = np.array([[1.0, 0.0], [0.5, 0.5], [0.0, 1.0]])
    >>> C = np.array([[1.0, 0.0, 0.0], [0.0, 0.0, 1.0]])
    >>> Z = np.array([[-1.0, 0.0, 1.0]])
    >>> objective(X, S, C), objective(X, S, C, Z, lam=1.0)
    (1.0, 3.0)
    """
    X, S, CX = _factors(X, S, C)
    Zt = _attributes(Z, lam, X)
    error = _by_block(_squared_errors, 1, X, S, A=CX.compute()).sum()
    return float((error if Zt is None else error + lam * (_summed(Zt, S) ** 2).sum()).compute())


def _squared_errors(X: np.ndarray, S: np.ndarray, A: np.ndarray) -> np.ndarray:
    """Return each row's ‖x − sA‖² as a column (rows, 1), for A of shape (K, d)."""
    residual = X - S @ A
    return np.einsum("ij,ij->i", residual, residual)[:, None]


def _summed(left: da.Array, right: da.Array) -> da.Array:
    """Return the lazy leftᵀ · right, (p, K), of (n, p) and (n, K), summed over blocks in a tree."""
    meta = np.empty((0, 0, 0))
    terms = da.blockwise(_term, "nij", left, "ni", right, "nj", adjust_chunks={"n": 1}, meta=meta)
    return terms.sum(axis=0)


def _term(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return one block's leftᵀ · right, with the shape (1, p, K) so that the terms stack."""
    return cross(left, right)[None]


def _times(tall: da.Array, small: np.ndarray) -> da.Array:
    """Return the lazy product, (n, q), of a chunked (n, p) and a matrix (p, q) in memory."""
    return _by_block(times, small.shape[1], tall, W=small)


def _by_block(
    function: Callable[..., np.ndarray], width: int, *tall: da.Array, **small: np.ndarray
) -> da.Array:
    """Map `function` over the row blocks of `tall`, to a lazy array of shape (n, width)."""
    chunks = (tall[0].chunks[0], (width,))
    return da.map_blocks(function, *tall, chunks=chunks, meta=np.empty((0, 0)), **small)


def _CX(X: da.Array, C: Any) -> da.Array:
    """Return the lazy CX, (K, d). For a sparse C it reads only the blocks that C uses."""
    if not scipy.sparse.issparse(C):
        return _summed(X, _rows(C, "C", X, transposed=True)).T
    _check_length("C", C.shape, C.shape[-1], X)
    entries = scipy.sparse.coo_array(C)
    used, places = np.unique(entries.col, return_inverse=True)
    Ct = scipy.sparse.coo_array((entries.data, (places, entries.row)), (len(used), C.shape[0]))
    members = X[used]
    return _summed(members, _rows(Ct.toarray(), "C", members)).T


def _factors(X: Any, S: Any, C: Any) -> tuple[da.Array, da.Array, da.Array]:
    """Check the shapes, and return X (n, d) and S (n, K) in the same blocks, and CX (K, d)."""
    X = _rows(X, "X")
    S, CX = _rows(S, "S", X), _CX(X, C)
    if S.shape[1] != len(CX):
        raise InputError(f"S has {S.shape[1]} archetypes, but C has {len(CX)}.")
    return X, S, CX


def _attributes(Z: Any, lam: float, X: da.Array) -> da.Array | None:
    """Check `lam`, and return Zᵀ (n, m) in the blocks of X, or None if there is no Z."""
    if not isinstance(lam, numbers.Real) or not 0 <= lam < np.inf:
        raise InputError(f"lam must be a finite number of at least 0, not {lam!r}.")
    if Z is None and lam:
        raise InputError("lam weighs ‖ZS‖², so it needs Z.")
    return None if Z is None else _rows(Z, "Z", X, transposed=True)


def _rows(
    array: Any, name: str, like: da.Array | None = None, *, transposed: bool = False
) -> da.Array:
    """Check a matrix, and return it (or its transpose) in row blocks, cut where `like` is."""
    if scipy.sparse.issparse(array):
        raise InputError(f"{name} must be dense; only C may be sparse.")
    blocks = da.asarray(array)
    if blocks.ndim != 2 or blocks.dtype.kind not in "biuf":
        raise InputError(
            f"{name} must be a matrix of real numbers, not {blocks.dtype} of shape {blocks.shape}."
        )
    if np.isnan(blocks.shape).any():
        raise InputError(f"The chunks of {name} have unknown sizes: call compute_chunk_sizes().")
    shape, blocks = blocks.shape, blocks.T if transposed else blocks
    if like is not None:
        _check_length(name, shape, len(blocks), like)
        return blocks.rechunk((like.chunks[0], -1))
    if blocks.numblocks[1] > 1:
        return blocks.rechunk(("auto", -1), block_size_limit=_BLOCK_BYTES)
    return blocks


def _check_length(name: str, shape: tuple[int, ...], length: int, like: da.Array) -> None:
    if length != len(like):
        raise InputError(
            f"{name} has the shape {shape}, but n is {len(like):,}. "
            "X is (n, d), S is (n, K), C is (K, n) and Z is (m, n)."
        )
