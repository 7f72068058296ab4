"""Wide rows seen along a few orthonormal axes, to which more can be added."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from fairaa_dask.numerics.design import reciprocal
from fairaa_dask.numerics.wide.dense import CentredDense
from fairaa_dask.numerics.wide.sparse import CentredSparse

Block = np.ndarray | CentredDense | CentredSparse
_SPARE_AXES = 10
"""The axes beyond those wanted that a power iteration carries, so that it converges sooner."""
_POWER_STEPS = 2
"""Enough to find the strong axes. A descent adds whatever else it needs."""
_INDEPENDENT = 1e-6
"""A direction with less than this share of its length outside the other axes adds none."""


@dataclass(frozen=True, eq=False)
class Stack:
    """Stands for blocks of rows, dense or sparse, as one (n, d) matrix on either side of `@`."""

    blocks: Sequence[Block]
    __array_ufunc__ = None  # so that NumPy leaves `array @ self` to this class

    def __matmul__(self, W: np.ndarray) -> np.ndarray:
        return np.vstack([_times(block, W) for block in self.blocks])

    def __rmatmul__(self, C: np.ndarray) -> np.ndarray:
        parts = np.split(C, np.cumsum([len(block) for block in self.blocks[:-1]], dtype=int), 1)
        return np.sum(
            [_mixed(part, block) for part, block in zip(parts, self.blocks, strict=True)], 0
        )

    @cached_property
    def lengths(self) -> np.ndarray:
        """Each row's squared length, of shape (n,)."""
        return np.concatenate(
            [
                np.vecdot(block, block)
                if isinstance(block, np.ndarray)
                else block.squared_lengths()
                for block in self.blocks
            ]
        )


@dataclass(frozen=True, eq=False)
class Subspace:
    """The rows X, (n, d), with their `coordinates`, (n, r), along orthonormal `axes`, (r, d)."""

    X: Stack
    axes: np.ndarray
    coordinates: np.ndarray

    @classmethod
    def of(cls, X: Stack, axes: np.ndarray, *directions: np.ndarray) -> "Subspace":
        """The span of the orthonormal `axes` and of `directions`, each of shape (any, d)."""
        for each in directions:
            axes = np.vstack([axes, _new_axes(each, axes)])
        return cls(X, axes, np.ascontiguousarray(X @ axes.T))

    def including(self, directions: np.ndarray) -> "Subspace":
        """This subspace with further axes, after its own, so that it holds `directions`."""
        if not len(new := _new_axes(directions, self.axes)):
            return self
        coordinates = np.ascontiguousarray(np.hstack([self.coordinates, self.X @ new.T]))
        return Subspace(self.X, np.vstack([self.axes, new]), coordinates)

    def project(self, directions: np.ndarray) -> np.ndarray:
        """The coordinates, (K, r), of `directions`, (K, d)."""
        return np.asarray(directions @ self.axes.T)

    @property
    def remainders(self) -> np.ndarray:
        """Each row's squared distance from the subspace, of shape (n,)."""
        return np.maximum(self.X.lengths - np.vecdot(self.coordinates, self.coordinates), 0.0)


def principal_axes(X: Block, w: np.ndarray, count: int) -> np.ndarray:
    """Orthonormal axes, (count, d), near the leading ones of X, (n, d), weighted by `w`."""
    scores = np.random.default_rng(0).standard_normal((count, len(X))) * np.sqrt(w)
    for _ in range(_POWER_STEPS):
        scores = _orthonormal(_times(X, _orthonormal(scores @ X).T).T * np.sqrt(w)) * np.sqrt(w)
    return _orthonormal(scores @ X)


def leading_svd(X: np.ndarray, count: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The leading singular values, (count,), and axes, (count, d), of X, (n, d), by power `steps`.

    They are those of scikit-learn's `randomized_svd`, whose import would outlast a small fit.
    """
    tall = X.T if len(X) < X.shape[1] else X
    basis = np.random.RandomState(0).normal(size=(tall.shape[1], count + _SPARE_AXES)).T
    for _ in range(steps):
        basis = _orthonormal(basis @ tall.T @ tall)
    scores = _orthonormal(basis @ tall.T)
    turn, values, short = np.linalg.svd(scores @ tall, full_matrices=False)
    long, short = turn.T[:count] @ scores, short[:count]
    left, axes = (long, short) if tall is X else (short, long)
    signs = np.sign(np.take_along_axis(left, np.abs(left).argmax(axis=1)[:, None], axis=1))
    return values[:count], signs * axes


def _times(X: Block, W: np.ndarray) -> np.ndarray:
    """X W, of shape (n, r). BLAS takes half the time when the narrow operand is on the left."""
    return (W.T @ X.T).T if isinstance(X, np.ndarray) else X @ W


def _mixed(C: np.ndarray, X: Block) -> np.ndarray:
    """C X, of shape (K, d). A C with few entries reads only its own rows of a dense X."""
    few = isinstance(X, np.ndarray) and np.count_nonzero(C) < len(X)
    return np.asarray((csr_array(C) if few else C) @ X)


def _orthonormal(directions: np.ndarray) -> np.ndarray:
    """Orthonormal rows whose span holds that of `directions`, however unequal their sizes."""
    return np.ascontiguousarray(np.linalg.qr(directions.T)[0].T)


def _new_axes(directions: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Orthonormal axes for what `directions`, (any, d), have outside the orthonormal `axes`."""
    directions = directions * reciprocal(np.linalg.norm(directions, axis=1))[:, None]
    for _ in range(2):  # the second round removes the first one's rounding
        directions = directions - directions @ axes.T @ axes
        values, vectors = np.linalg.eigh(directions @ directions.T)
        kept = values > _INDEPENDENT**2
        directions = (vectors[:, kept] / np.sqrt(values[kept])).T @ directions
    return directions
