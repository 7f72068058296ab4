"""The map from rows to the space in which archetypes are fitted: φ(x) = (lift(x) − centre) · T.

T is never applied to a slab. It is folded into the small matrices on either side of a pass:
`pull` takes directions back through it, and `push` takes sums forward.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import issparse

from fairaa_dask.errors import InputError
from fairaa_dask.numerics.design import reciprocal
from fairaa_dask.numerics.moments import Moments
from fairaa_dask.numerics.rows import Rows, as_dense
from fairaa_dask.numerics.s_update import centre_rows
from fairaa_dask.numerics.wide.dense import CentredDense
from fairaa_dask.numerics.wide.sparse import CentredSparse

_LARGE_CONSTANT = 1e3
"""A constant column is scaled down to this size, so that its rounding stays small beside 1."""
_PART_VALUES, _PART_ROWS = 2**15, 64
"""Rows are centred so many values at a time, which stay in cache, but at least so many rows."""
_MIXED_VALUES = 2**22
"""The most values that a product with C copies at a time."""


@dataclass(frozen=True, eq=False)
class FeatureMap(ABC):
    """A map φ from rows to d coordinates. `centre` has shape (lifted,), and T has (lifted, d)."""

    centre: np.ndarray

    @abstractmethod
    def lift(self, X: np.ndarray) -> np.ndarray:
        """Turn X, (rows, columns), into what the compiled pass takes, (rows, lifted)."""

    @abstractmethod
    def pull(self, A: np.ndarray) -> np.ndarray:
        """Take directions A, (K, d), back to A Tᵀ, (K, lifted)."""

    @abstractmethod
    def push(self, Q: np.ndarray) -> np.ndarray:
        """Take sums Q, (K, lifted), forward to Q T, (K, d). It may overwrite Q."""

    @property
    @abstractmethod
    def linear(self) -> "LinearMap":
        """The map of the data's own columns: this one, or a kernel's inputs."""

    def unspanned(self, X: np.ndarray, points: np.ndarray) -> np.ndarray | float:
        """The squared length, (rows,), that the rows X lose in their embedded `points`."""
        return 0.0

    def filled(self, X: np.ndarray) -> np.ndarray:
        """X, (rows, columns), in its own units, with each missing value at its column's mean."""
        X, centre = as_dense(X), self.linear.centre
        return np.where(np.isnan(X) | np.isnan(centre), centre, X)

    def mixed(self, C: np.ndarray, X: np.ndarray) -> np.ndarray:
        """C, (K, rows), times the `filled` X, (rows, columns). It reads only the rows in use."""
        used, total = np.flatnonzero(C.any(axis=0)), np.zeros((len(C), X.shape[1]))
        for part in np.array_split(used, 1 + len(used) * X.shape[1] // _MIXED_VALUES):
            mixed = C[:, part] @ X[part]
            total += C[:, part] @ self.filled(X[part]) if np.isnan(mixed).any() else mixed
        total[:, np.isnan(self.linear.centre)] = np.nan
        return total

    def gaps(self, X: np.ndarray) -> np.ndarray | None:
        """Which entries of X, (rows, columns), are left out of the error, or None if none is."""
        if not self.linear.ignores_gaps:
            return None
        if issparse(X) and not np.isnan(X.data).any():
            return None
        gaps = np.isnan(as_dense(X))
        if (masked := np.isnan(self.centre)).any():
            gaps &= ~masked
        return gaps if gaps.any() else None

    def ignoring_gaps(self) -> "FeatureMap":
        """The same map, under which a missing value is left out of the error."""
        raise InputError(
            "A kernel needs every value of a row, so it cannot leave gaps out. Use "
            "`missing='mean'` or `missing='drop'`, or a model without a kernel."
        )

    def parts(self, rows: Rows) -> Iterator[Rows]:
        """Cut a slab into parts whose lifted form stays in cache."""
        yield rows

    def centred_parts(self, rows: Rows) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield places in dense `rows`, each with lift(x) − centre there, in a buffer in cache."""
        step, start = max(_PART_ROWS, _PART_VALUES // len(self.centre)), 0
        buffer = np.empty((min(step, len(rows)), len(self.centre)))
        for part in self.parts(rows) if len(rows) else ():
            X = self.lift(part.X)
            for first in range(0, len(X), step):
                centred = buffer[: min(step, len(X) - first)]
                centre_rows(X[first : first + step], self.centre, centred)
                yield slice(start, start := start + len(centred)), centred

    def embed(self, X: np.ndarray) -> np.ndarray:
        """φ of each row of X, (rows, columns), as float64 of shape (rows, d)."""
        X = as_dense(X)
        centred = np.empty((len(X), len(self.centre)))
        if len(X):
            centre_rows(self.lift(X), self.centre, centred)
        return self.push(centred)


@dataclass(frozen=True, eq=False)
class LinearMap(FeatureMap):
    """The data's own columns, centred and scaled. A masked column has the centre NaN."""

    factor: np.ndarray
    ignores_gaps: bool = False
    """Whether a missing value is left out of the error, rather than taken as its column's mean."""

    @property
    def units(self) -> np.ndarray:
        """What one step along each coordinate is in the data's units, or 0 if it has no weight."""
        return reciprocal(self.factor)

    def restored(self, A: np.ndarray) -> np.ndarray:
        """The points A, (K, d), in the data's own units. A column without weight is at its mean."""
        return self.centre + A * self.units

    def ignoring_gaps(self) -> "LinearMap":
        return replace(self, ignores_gaps=True)

    def operand(self, X: np.ndarray) -> np.ndarray | CentredSparse:
        """φ of each row of X, (rows, d), for use in matrix products. Sparse rows stay sparse."""
        return CentredSparse.of(X, self.centre, self.factor) if issparse(X) else self.embed(X)

    def lazy(self, X: np.ndarray) -> CentredDense | CentredSparse:
        """The same operand, for which dense rows are not copied but centred in each product."""
        centred = CentredSparse.of if issparse(X) else CentredDense
        return centred(X, self.centre, self.factor)

    def squared_lengths(self, X: np.ndarray) -> np.ndarray:
        """‖φ(x)‖² for each row of X, (rows, d), which may be sparse."""
        return self.lazy(X).squared_lengths()

    def lift(self, X: np.ndarray) -> np.ndarray:
        return X

    def pull(self, A: np.ndarray) -> np.ndarray:
        return A * self.factor

    def push(self, Q: np.ndarray) -> np.ndarray:
        Q *= self.factor
        return Q

    @property
    def linear(self) -> "LinearMap":
        return self


@dataclass(frozen=True, eq=False)
class Scaling:
    """How columns are scaled: by their deviation if `standardize`, and by any weights, (d,)."""

    standardize: bool
    feature_weights: np.ndarray | None = None
    shared: Sequence[slice] = ()
    """The columns of each of these ranges are scaled together, to a total variance of 1."""

    def weighted(self, weights: np.ndarray) -> "Scaling":
        """The same scaling with these further weights, (d,), for the columns."""
        own = 1.0 if self.feature_weights is None else self.feature_weights
        return replace(self, feature_weights=own * weights)

    def feature_map(self, columns: Moments, masked: np.ndarray | bool = False) -> LinearMap:
        """The map for columns with these moments. It leaves out those that are `masked`."""
        factor = np.ones(len(columns.mean))
        if self.standardize:
            constant = _LARGE_CONSTANT / np.maximum(_LARGE_CONSTANT, np.abs(columns.mean))
            factor = np.where(columns.constant, constant, reciprocal(np.sqrt(columns.variance)))
        for category in self.shared:
            if not columns.constant[category].all():
                factor[category] = columns.variance[category].sum() ** -0.5
        if self.feature_weights is not None:
            factor *= np.sqrt(self.feature_weights)
        return LinearMap(np.where(masked, np.nan, columns.mean), factor)
