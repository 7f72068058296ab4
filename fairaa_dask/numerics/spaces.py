"""The space in which archetypes are fitted: φ(x) = (lift(x) − centre) · T.

T is never applied to a block. It is folded into the small matrices on either side of a pass:
`pull` takes directions back through it, and `push` takes sums forward.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.s_update import centre_rows


@dataclass(frozen=True, eq=False)
class Space(ABC):
    centre: np.ndarray

    @abstractmethod
    def lift(self, X: np.ndarray) -> np.ndarray:
        """What the compiled pass takes in place of the rows."""

    @abstractmethod
    def pull(self, A: np.ndarray) -> np.ndarray:
        """A Tᵀ."""

    @abstractmethod
    def push(self, Q: np.ndarray) -> np.ndarray:
        """Q T. It may overwrite Q."""

    @abstractmethod
    def filled(self, X: np.ndarray) -> np.ndarray:
        """The rows in their own units, with each missing value at its column's mean."""

    def parts(self, rows: Rows) -> Iterator[Rows]:
        """A slab, cut so that its lifted form stays in cache."""
        yield rows

    def embed(self, X: np.ndarray) -> np.ndarray:
        """φ of each row, in float64."""
        centred = np.empty((len(X), len(self.centre)))
        if len(X):
            centre_rows(self.lift(X), self.centre, centred)
        return self.push(centred)


@dataclass(frozen=True, eq=False)
class LinearSpace(Space):
    """The data's own columns, centred and scaled. A masked column has the centre NaN."""

    factor: np.ndarray

    def lift(self, X: np.ndarray) -> np.ndarray:
        return X

    def pull(self, A: np.ndarray) -> np.ndarray:
        return A * self.factor

    def push(self, Q: np.ndarray) -> np.ndarray:
        Q *= self.factor
        return Q

    def filled(self, X: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(X) | np.isnan(self.centre), self.centre, X)
