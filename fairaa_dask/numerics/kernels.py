"""Kernel maps. With landmarks L, φ(x) = k(x, L) · k(L, L)^(−1/2) makes the problem linear."""

import inspect
import numbers
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from math import isfinite
from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.spatial.distance import cdist

from fairaa_dask.errors import InputError
from fairaa_dask.numerics.feature_maps import FeatureMap, LinearMap
from fairaa_dask.numerics.rows import Rows

KERNELS = ("rbf", "laplacian", "chi2", "poly", "polynomial", "linear", "cosine")
"""scikit-learn's kernels that are positive semi-definite."""
PRECOMPUTED = "precomputed"
CALLABLE = "callable"
"""Stands for a user's function in a store."""

SHIFT_FREE = ("rbf", "laplacian", "linear")
"""Kernels whose archetypes do not depend on the origin. They get centred rows, for accuracy."""

_UNIT_DIAGONAL = ("rbf", "laplacian", "chi2")
_SMALLEST_EIGENVALUE = 1e-6
"""Directions below this share of the spread are dropped, since their inverse magnifies noise."""
_CLEARLY_NEGATIVE = 1e-4
"""A negative eigenvalue beyond this share of the largest is more than float32's rounding."""
_REMOTE = 1e5
"""The γ‖y‖² beyond which the Gaussian's expanded exponent would lose five digits or more."""


@dataclass(frozen=True)
class Kernel:
    """A name from `KERNELS`, or a function of two matrices of rows, or of two rows."""

    function: str | Callable[..., Any]
    params: dict[str, Any] = field(default_factory=dict)
    rowwise: bool = False

    @classmethod
    def of(cls, function: Any, params: dict[str, Any], X: np.ndarray, w: np.ndarray) -> "Kernel":
        """The kernel, with a width that `params` do not give taken from the sample `X`."""
        if callable(function):
            return cls(function, params, _takes_single_rows(function, params, X))
        if "gamma" in _parameter_names(function) and params.get("gamma") is None:
            params = {**params, "gamma": _default_gamma(function, X, w)}
        return cls(function, params)

    def __call__(self, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
        return self.against(Y)(X)

    def against(self, Y: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """The function k(·, Y), which takes rows of shape (rows, d) to (rows, len(Y))."""
        if self.function == "rbf":
            return _Gaussian(Y, self.params["gamma"])
        return partial(self._between, Y=Y)

    def _between(self, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
        function = self.function if callable(self.function) else _named(self.function)
        try:
            if self.rowwise:
                values: Any = [[function(x, y, **self.params) for y in Y] for x in X]
            else:
                values = function(X, Y, **self.params)
            values = np.ascontiguousarray(values.toarray() if issparse(values) else values, "f8")
        except (ValueError, TypeError) as error:
            raise InputError(f"The kernel cannot be computed on these data: {error}") from error
        if values.shape[:2] != (len(X), len(Y)) or values.size != len(X) * len(Y):
            raise InputError(
                "A kernel function must give one number for two rows, or an (m, n) matrix for "
                "matrices of m and n rows."
            )
        if not np.isfinite(values).all():
            raise InputError("The kernel gives NaN or infinity on these data.")
        return values.reshape(len(X), len(Y))

    def diagonal(self, X: np.ndarray) -> np.ndarray:
        """k(x, x), of shape (rows,), for X of shape (rows, d)."""
        size = 1 if self.rowwise else 128
        parts = (X[start : start + size] for start in range(0, len(X), size))
        return np.concatenate([self._between(part, part).diagonal() for part in parts])


def check_parameters(function: str, params: Mapping[str, Any]) -> None:
    """Refuse parameters that the named kernel does not take, or that are out of their range."""
    names = _parameter_names(function)
    if unknown := sorted(set(params) - set(names)):
        raise InputError(
            f"The {function} kernel has no parameter {unknown[0]!r}; "
            f"it takes {', '.join(names) or 'none'}."
        )
    for name, value in params.items():
        if name != "gamma" or value is not None:
            _check_parameter(name, value)


def _named(name: str) -> Callable[..., Any]:
    """scikit-learn's kernel of this name. Its module is slow to import, so that waits until now."""
    from sklearn.metrics.pairwise import kernel_metrics

    return kernel_metrics()[name]


def _parameter_names(name: str) -> list[str]:
    if name == PRECOMPUTED:
        return []
    parameters = inspect.signature(_named(name)).parameters
    return [parameter for parameter in parameters if parameter in ("gamma", "degree", "coef0")]


def _check_parameter(name: str, value: Any) -> None:
    """Refuse a value outside the range that keeps the kernels positive semi-definite."""
    number = isinstance(value, numbers.Real) and not isinstance(value, bool) and isfinite(value)
    if name == "gamma" and not (number and value > 0):
        raise InputError(f"gamma must be a positive, finite number, not {value!r}.")
    if name == "degree" and not (number and value >= 1 and value == int(value)):
        raise InputError(f"degree must be a whole number of at least 1, not {value!r}.")
    if name == "coef0" and not (number and value >= 0):
        raise InputError(f"coef0 must be a finite number of at least 0, not {value!r}.")


def _takes_single_rows(function: Callable[..., Any], params: dict[str, Any], X: np.ndarray) -> bool:
    """Whether a kernel function takes rows, as in KernelPCA, and not matrices, as in SVC.

    The second matrix must not be square, or `x @ y` would pass for a function of matrices.
    """
    count = 4 if X.shape[1] == 3 else 3
    try:
        return np.shape(function(X[[0, -1]], X[[0] * count], **params)) != (2, count)
    except Exception:  # a function of rows can fail on matrices in any way
        return True


def _default_gamma(name: str, X: np.ndarray, w: np.ndarray) -> float:
    """One over a typical distance: the mean between rows for L2, and from the mean otherwise."""
    mean = np.average(X, axis=0, weights=w)
    if name == "rbf":
        spread = 2 * (X - mean) ** 2
    elif name in ("laplacian", "chi2"):
        spread = np.abs(X - mean)
    else:
        spread = X**2
    return 1 / (float(np.average(spread.sum(axis=1), weights=w)) or 1.0)


class _Gaussian:
    """exp(−γ‖x − y‖²), whose exponent is one product of rows extended by their squared lengths.

    That product cancels for a y that lies very many widths from the rest, such as a wild value.
    Its distances are taken directly.
    """

    def __init__(self, Y: np.ndarray, gamma: float) -> None:
        self._gamma, self._origin = gamma, np.median(Y, axis=0)
        centred = Y - self._origin
        lengths = np.einsum("ij,ij->i", centred, centred)
        self._right = gamma * np.vstack([2 * centred.T, -np.ones(len(Y)), -lengths])
        self._remote = np.flatnonzero(gamma * lengths > _REMOTE)
        self._remote_rows = Y[self._remote]

    def __call__(self, X: np.ndarray) -> np.ndarray:
        left = np.ones((len(X), len(self._right)))
        centred = np.subtract(X, self._origin, out=left[:, :-2])
        left[:, -2] = np.einsum("ij,ij->i", centred, centred)
        exponent = left @ self._right
        if len(self._remote):
            exponent[:, self._remote] = -self._gamma * cdist(X, self._remote_rows, "sqeuclidean")
        return np.exp(exponent, out=exponent)


@dataclass(frozen=True, eq=False)
class KernelMap(FeatureMap):
    """The map to a kernel's Nyström features, from the landmarks L.

    `centre`, (landmarks,), is the mean of k(x, L). `basis`, (landmarks, rank), is k(L, L)^(−1/2)
    less its tiny eigenvalues.
    """

    inputs: LinearMap
    standardized: bool
    """Whether the kernel sees centred rows."""
    kernel: Kernel
    landmarks: np.ndarray
    basis: np.ndarray

    def lift(self, X: np.ndarray) -> np.ndarray:
        if self.kernel.function == PRECOMPUTED:
            return X
        return self._against_landmarks(kernel_inputs(self.inputs, self.standardized, X))

    @cached_property
    def _against_landmarks(self) -> Callable[[np.ndarray], np.ndarray]:
        return self.kernel.against(self.landmarks)

    def pull(self, A: np.ndarray) -> np.ndarray:
        return A @ self.basis.T

    def push(self, Q: np.ndarray) -> np.ndarray:
        return Q @ self.basis

    @property
    def linear(self) -> LinearMap:
        return self.inputs

    def parts(self, rows: Rows) -> Iterator[Rows]:
        size = max(64, 2**17 // len(self.centre))
        return (rows[start : start + size] for start in range(0, len(rows), size))

    def unspanned(self, X: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The archetypes lie in the span of the landmarks, and a row may reach out of it."""
        spanned = np.square(points + self.push(self.centre)).sum(axis=1)
        return np.asarray(np.maximum(self.diagonal(X, None) - spanned, 0.0))

    def diagonal(self, X: np.ndarray, ids: np.ndarray | None) -> np.ndarray:
        """k(x, x) for each row. `ids` are the rows' numbers if they are training rows."""
        if self.kernel.function in _UNIT_DIAGONAL:
            return np.ones(len(X))
        if self.kernel.function != PRECOMPUTED:
            return self.kernel.diagonal(kernel_inputs(self.inputs, self.standardized, X))
        if ids is not None:
            return X[np.arange(len(X)), ids]
        # A new precomputed row comes without k(x, x), so what lies outside the span is unknown.
        return np.square(X @ self.basis).sum(axis=1)


def kernel_inputs(inputs: LinearMap, centred: bool, X: np.ndarray) -> np.ndarray:
    """The rows X, (rows, d), as the kernel sees them: filled, scaled, and centred if asked.

    Rows that are not centred keep their exact values, which a kernel may use as codes.
    """
    return inputs.embed(X) if centred else np.nan_to_num(inputs.filled(X)) * inputs.factor


def check_symmetric(gram: np.ndarray) -> None:
    """Refuse a square kernel matrix that is further from symmetric than rounding explains."""
    if np.abs(gram - gram.T).max() > 1e-5 * np.abs(gram).max():
        raise InputError("The kernel matrix is not symmetric.")


def inverse_root(gram: np.ndarray) -> np.ndarray:
    """T, (landmarks, rank), with Tᵀ · gram · T = I on the directions that are not rounding."""
    check_symmetric(gram)
    values, vectors = np.linalg.eigh(gram)
    if values[0] < -_CLEARLY_NEGATIVE * np.abs(values).max():
        raise InputError(
            "The kernel matrix is not positive semi-definite: its eigenvalues run from "
            f"{values[0]:.3g} to {values[-1]:.3g}."
        )
    if not gram.any():
        return np.zeros((len(gram), 1))
    # Far from the origin, the largest eigenvalue only says where the mean is. The scale that
    # matters is the spread about the mean.
    centred = gram - gram.mean(axis=0) - gram.mean(axis=1)[:, None] + gram.mean()
    spread = min(values[-1], np.linalg.norm(centred))
    # One wild row could set that spread alone, but not the median distance between two rows.
    distances = gram.diagonal()[1:] + gram.diagonal()[:-1] - 2 * gram.diagonal(1)
    if (distances > 0).any():
        spread = min(spread, len(gram) * np.median(distances[distances > 0]))
    kept = values > max(_SMALLEST_EIGENVALUE * spread, 1e-14 * values[-1])
    return vectors[:, kept] / np.sqrt(values[kept])


def choose_landmarks(
    points: np.ndarray, groups: list[np.ndarray], count: int, rng: np.random.Generator
) -> np.ndarray:
    """Pick `count` of the `points`, (rows, d): one of each group, extremes, then a spread.

    An extreme is the row farthest from those chosen. The rest are drawn in proportion to that
    distance, which covers the data better than a plain random choice.
    """
    chosen = [int(rng.choice(members)) for members in groups][: count // 2]
    lengths = np.einsum("ij,ij->i", points, points)
    chosen = list(dict.fromkeys(chosen)) or [int(lengths.argmax())]
    nearest, extremes = np.full(len(points), np.inf), len(chosen) + count // 8
    for position in range(count):
        if position == len(chosen):
            if not nearest.any():
                break
            drawn = np.searchsorted(
                np.cumsum(np.sqrt(nearest)), rng.random() * np.sqrt(nearest).sum()
            )
            chosen.append(
                int(nearest.argmax() if position < extremes else min(drawn, len(points) - 1))
            )
        row = chosen[position]
        distance = lengths - 2 * (points @ points[row]) + lengths[row]
        distance[distance <= 1e-13 * (lengths + lengths[row])] = 0.0
        np.minimum(nearest, distance, out=nearest)
    return np.unique(chosen)
