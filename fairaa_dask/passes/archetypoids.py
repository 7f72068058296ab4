"""The reads for archetypoids: finding rows that could replace one, and fetching the chosen rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import orth

from fairaa_dask.numerics.c_update import TopK, TopKCollector
from fairaa_dask.numerics.feature_maps import FeatureMap
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes.reader import Accumulator, Scan
from fairaa_dask.passes.s_update import PassResult, SUpdateScan

BLOCK_WEIGHTS = np.array([1.0, 0.3, 0.05])
"""What a move within the archetypes' span costs beside one out of it. With S fixed the weight is 1,
but most rows make up for such a move by changing their mixtures, so smaller ones are tried too."""


@dataclass(frozen=True, eq=False)
class SwapRanking:
    """Scores rows as replacements for each archetype, once for each of the `BLOCK_WEIGHTS`.

    With S fixed, the objective grows with ‖x − a_k‖² + 2⟨x − a_k, (PA − Q)_k⟩ / P_kk when the row x
    replaces archetype k. A score is that less a constant, so a lower one is better.
    """

    axes: np.ndarray
    """Orthonormal axes of the archetypes' affine span, of shape (d, r)."""
    linear: np.ndarray
    """The scores' terms that are linear in x, of shape (K, weights, d)."""

    @classmethod
    def of(cls, A: np.ndarray, slopes: np.ndarray) -> "SwapRanking":
        """The ranking at the archetypes A. It and the `slopes`, (PA − Q)_k / P_kk, are (K, d)."""
        axes = orth((A - A[0]).T, rcond=1e-9)
        in_span = (1 - BLOCK_WEIGHTS)[:, None] * (A @ axes @ axes.T)[:, None]
        return cls(axes, 2 * ((slopes - A)[:, None] + in_span))

    def scores(self, X: np.ndarray, archetypes: slice = slice(None)) -> np.ndarray:
        """The scores, (rows, archetypes × weights), of X, (rows, d), in the fitted space."""
        linear, Y = self.linear[archetypes], X @ self.axes
        lengths, in_span = np.einsum("ij,ij->i", X, X), np.einsum("ij,ij->i", Y, Y)
        scores = X @ linear.reshape(-1, X.shape[1]).T
        scores += np.tile(lengths[:, None] - np.outer(in_span, 1 - BLOCK_WEIGHTS), len(linear))
        return scores


def may_be_archetypoids(rows: Rows, feature_map: FeatureMap) -> np.ndarray:
    """Which of the rows, (rows,), have weight and lack no value. An outlier has no weight."""
    gaps = np.isnan(rows.X) & ~np.isnan(feature_map.linear.centre)
    return np.asarray((rows.w > 0) & ~gaps.any(axis=1))


@dataclass(frozen=True, eq=False)
class CandidatesScan(Scan[TopK]):
    """The `size` best rows that may be archetypoids, for each score, if they are below `limits`."""

    feature_map: FeatureMap
    ranking: SwapRanking
    limits: np.ndarray
    """Of shape (K × weights,)."""
    size: int

    def start(self) -> Accumulator[TopK]:
        return _CandidatesAccumulator(self)

    combine = staticmethod(TopK.merge)


class _CandidatesAccumulator(Accumulator[TopK]):
    def __init__(self, scan: CandidatesScan) -> None:
        self._feature_map, self._ranking = scan.feature_map, scan.ranking
        self._collector = TopKCollector(scan.limits, scan.size, distinct=True)

    def add(self, rows: Rows) -> None:
        for part in self._feature_map.parts(rows):
            scores = self._ranking.scores(self._feature_map.embed(part.X))
            below = np.flatnonzero(scores < self._collector.limits)
            found = np.unique(below // scores.shape[1])
            self._collector.add(
                part, found[may_be_archetypoids(part[found], self._feature_map)], scores
            )

    def result(self) -> TopK:
        return self._collector.result()


@dataclass(frozen=True, eq=False)
class SwapPassScan(Scan[PassResult]):
    """The default solver's pass, whose candidates are rows that could replace an archetypoid."""

    s_update: SUpdateScan
    candidates: CandidatesScan

    def start(self) -> Accumulator[PassResult]:
        return _SwapPassAccumulator(self)

    combine = staticmethod(SUpdateScan.combine)


class _SwapPassAccumulator(Accumulator[PassResult]):
    def __init__(self, scan: SwapPassScan) -> None:
        self._s_update, self._candidates = scan.s_update.start(), scan.candidates.start()

    def add(self, rows: Rows) -> None:
        self._s_update.add(rows)
        self._candidates.add(rows)

    def result(self) -> PassResult:
        return replace(self._s_update.result(), candidates=self._candidates.result())


@dataclass(frozen=True, eq=False)
class NumberedRowsScan(Scan[Rows]):
    """The rows that have these numbers in the source, in the source's order."""

    ids: np.ndarray

    def start(self) -> Accumulator[Rows]:
        return _NumberedRowsAccumulator(self.ids)

    @staticmethod
    def combine(parts: Sequence[Rows]) -> Rows:
        return Rows.join(parts)


class _NumberedRowsAccumulator(Accumulator[Rows]):
    def __init__(self, ids: np.ndarray) -> None:
        self._ids = ids
        self._parts: list[Rows] = []

    def add(self, rows: Rows) -> None:
        self._parts.append(rows[np.flatnonzero(np.isin(rows.ids, self._ids))])

    def result(self) -> Rows:
        return Rows.join(self._parts)
