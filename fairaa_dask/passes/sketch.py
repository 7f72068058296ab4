"""The reads for rows too long to hold: one sketches them all, and one forms archetypes of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
from scipy.sparse import csc_array

from fairaa_dask.numerics.feature_maps import LinearMap
from fairaa_dask.numerics.rows import Rows, uniform
from fairaa_dask.passes.reader import Accumulator, Scan


@dataclass(frozen=True, eq=False)
class Sketch:
    """What is kept of n long rows X, (n, d), in the fitted space."""

    rows: Rows
    """The rows, whose features are only their coordinates Y, (n, r), along a few axes."""
    lengths: np.ndarray
    """The squared length of each whole row, of shape (n,)."""
    products: np.ndarray
    """YᵀX under the rows' weights, of shape (r, d)."""
    share: float
    """The probability with which a row of the data is among these."""


@dataclass(frozen=True, eq=False)
class SketchScan(Scan[Sketch]):
    """Sketches along `axes`, (r, d), a random `share` of the unsampled rows with weight."""

    feature_map: LinearMap
    axes: np.ndarray
    share: float
    seed: int
    """That of the random sample, so that a row is drawn by the same number for both."""
    sampled: np.ndarray
    """The IDs of that sample, which is left out. The axes hold part of its rows' own noise, so
    their coordinates are too large, and would bias the regression on them."""

    def start(self) -> Accumulator[Sketch]:
        return _SketchAccumulator(self)

    @staticmethod
    def combine(parts: Sequence[Sketch]) -> Sketch:
        return Sketch(
            Rows.join([part.rows for part in parts]),
            np.concatenate([part.lengths for part in parts]),
            reduce(add, (part.products for part in parts)),
            parts[0].share,
        )


class _SketchAccumulator(Accumulator[Sketch]):
    def __init__(self, scan: SketchScan) -> None:
        self._scan, self._products = scan, np.zeros(scan.axes.shape)
        self._rows: list[Rows] = []
        self._lengths: list[np.ndarray] = []

    def add(self, rows: Rows) -> None:
        kept = (rows.w > 0) & (uniform(self._scan.seed, rows.ids) < self._scan.share)
        kept &= ~np.isin(rows.ids, self._scan.sampled)
        rows = rows if kept.all() else rows[kept]
        X = self._scan.feature_map.lazy(rows.X)
        Y = X @ self._scan.axes.T
        self._products += (Y.T * rows.w) @ X
        self._rows.append(Rows(rows.ids, Y, rows.z, rows.w))
        self._lengths.append(X.squared_lengths())

    def result(self) -> Sketch:
        rows, lengths = Rows.join(self._rows), np.concatenate(self._lengths)
        return Sketch(rows, lengths, self._products, self._scan.share)


@dataclass(frozen=True, eq=False)
class ArchetypesScan(Scan[np.ndarray]):
    """CX in the data's own units, (K, d), for a C of shape (K, rows of the source)."""

    feature_map: LinearMap
    C: csc_array

    def start(self) -> Accumulator[np.ndarray]:
        return _ArchetypesAccumulator(self)

    @staticmethod
    def combine(parts: Sequence[np.ndarray]) -> np.ndarray:
        return reduce(add, parts)


class _ArchetypesAccumulator(Accumulator[np.ndarray]):
    def __init__(self, scan: ArchetypesScan) -> None:
        self._scan = scan
        self._total = np.zeros((scan.C.shape[0], len(scan.feature_map.centre)))

    def add(self, rows: Rows) -> None:
        entries = self._scan.C[:, rows.ids].tocoo()
        for k, i, share in zip(entries.row, entries.col, entries.data, strict=True):
            self._total[k] += share * self._scan.feature_map.filled(rows.X[i])

    def result(self) -> np.ndarray:
        return self._total
