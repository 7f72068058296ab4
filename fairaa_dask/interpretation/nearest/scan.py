"""A read that finds the rows which lie nearest to each archetype in the fitted space."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from fairaa_dask.numerics.feature_maps import FeatureMap
from fairaa_dask.numerics.kernels import KernelMap
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes.reader import Accumulator, Scan

_KERNEL_RESOLUTION = 2.0**-32
"""A kernel's squared distances are rounded to this share of the archetypes' squared length. Their
last bits vary with a row's place in a matrix product, and must not decide between equal rows."""


@dataclass(frozen=True, eq=False)
class Neighbours:
    """Each archetype's nearest rows, the nearest first. The arrays have the shape (K, ≤ n)."""

    n: int
    squared_distances: np.ndarray
    rows: np.ndarray
    """Each row's number in the data."""
    gaps: np.ndarray
    """The number of each row's features that are missing."""

    @classmethod
    def among(
        cls, n: int, squared_distances: np.ndarray, rows: np.ndarray, gaps: np.ndarray
    ) -> "Neighbours":
        """Keep the `n` nearest of some candidates. In a tie, the earlier is first."""
        order = np.argsort(squared_distances, axis=1, kind="stable")[:, :n]
        arrays = np.broadcast_arrays(squared_distances, rows, gaps)
        return cls(n, *(np.take_along_axis(each, order, axis=1) for each in arrays))


@dataclass(frozen=True, eq=False)
class NeighboursScan(Scan[Neighbours]):
    """The `n` rows nearest to each of the archetypes A, of shape (K, d), in `feature_map`.

    A missing value counts as its column's mean.
    """

    feature_map: FeatureMap
    A: np.ndarray
    n: int

    def start(self) -> Accumulator[Neighbours]:
        return _NeighboursAccumulator(self)

    @staticmethod
    def combine(parts: Sequence[Neighbours]) -> Neighbours:
        columns = zip(*((x.squared_distances, x.rows, x.gaps) for x in parts), strict=True)
        return Neighbours.among(parts[0].n, *map(np.hstack, columns))

    def squared_distances(self, X: np.ndarray) -> np.ndarray:
        """Return ‖a − φ(x)‖², of shape (K, rows), for X of shape (rows, columns)."""
        feature_map, points = self.feature_map, self.feature_map.embed(X)
        squares = np.asarray(
            cdist(self.A, points, "sqeuclidean") + feature_map.unspanned(X, points)
        )
        if isinstance(feature_map, KernelMap):
            step = _KERNEL_RESOLUTION * (np.square(self.A).sum(axis=1).max() or 1.0)
            squares = np.round(squares / step) * step
        return squares


class _NeighboursAccumulator(Accumulator[Neighbours]):
    def __init__(self, scan: NeighboursScan) -> None:
        self._scan = scan
        self._counted = ~np.isnan(scan.feature_map.linear.centre)
        self._found: list[Neighbours] = []

    def add(self, rows: Rows) -> None:
        scan = self._scan
        for part in scan.feature_map.parts(rows):
            gaps = (np.isnan(part.X) & self._counted).sum(axis=1)
            found = Neighbours.among(scan.n, scan.squared_distances(part.X), part.ids, gaps)
            self._found = [scan.combine([*self._found, found])]

    def result(self) -> Neighbours:
        return self._found[0]
