"""The reads that sum over a model's final mixtures, for its error and its group means."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairaa_dask.mixers import mixture_function
from fairaa_dask.numerics.design import Design, add_group_sums
from fairaa_dask.numerics.model import Model, Sums
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.simd import pad
from fairaa_dask.numerics.slabs import RunningSums, slab_of
from fairaa_dask.passes.reader import Accumulator, Scan
from fairaa_dask.passes.s_update import ModelScan, PassResult, SUpdateScan


@dataclass(frozen=True, eq=False)
class MixtureSumsScan(ModelScan[PassResult]):
    """SᵀS and SᵀX for the mixtures of any mixer, and the sums of S in the `observed` groups."""

    observed: Design

    def start(self) -> Accumulator[PassResult]:
        return MixtureSums(self.model, self.observed)

    combine = staticmethod(SUpdateScan.combine)


class MixtureSums(Accumulator[PassResult]):
    """One task's running sums for a `MixtureSumsScan`."""

    def __init__(self, model: Model, observed: Design) -> None:
        self._model, self._observed, self._mix = model, observed, mixture_function(model)
        self._sums = RunningSums.of(model)
        self._group_sums = np.zeros((len(observed.mean), len(self._sums.P)))

    def add(self, rows: Rows) -> None:
        self.mix(rows)

    def mix(self, rows: Rows) -> np.ndarray:
        """Add the rows, and return their S, of shape (rows, K)."""
        S, observed = pad(self._mix(rows)), self._observed
        if observed.levels:
            add_group_sums(observed.layout, observed.complete(rows.z), rows.w, S, self._group_sums)
        slab_of(self._model.feature_map, rows).add_sums(self._model.A, S, self._sums)
        return S[:, : len(self._model.A)]

    def result(self) -> PassResult:
        K, found, none = len(self._model.A), self._sums, np.zeros(0)
        P, Q = found.P[:K, :K], self._model.feature_map.push(found.QT.T[:K].copy())
        return PassResult(Sums(P, Q, none, none, self._group_sums[:, :K], found.filled), None)


@dataclass(frozen=True, eq=False)
class ResidualScan(Scan[float]):
    """Σ w_i ‖x_i − s_i A‖² in the fitted space, with each difference taken before it is squared."""

    model: Model

    def start(self) -> Accumulator[float]:
        return _ResidualAccumulator(self.model)

    @staticmethod
    def combine(parts: Sequence[float]) -> float:
        return sum(parts)


class _ResidualAccumulator(Accumulator[float]):
    def __init__(self, model: Model) -> None:
        self._model, self._mix, self._total = model, mixture_function(model), 0.0

    def add(self, rows: Rows) -> None:
        self._total += float(rows.w @ self._model.row_errors(rows, self._mix(rows)))

    def result(self) -> float:
        return self._total
