"""The reads that sum over a model's final mixtures, for its error and its group means."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairaa_dask.mixers import mixture_function
from fairaa_dask.numerics.design import Design, add_group_sums
from fairaa_dask.numerics.gaps import fill_gaps
from fairaa_dask.numerics.model import Model, Sums
from fairaa_dask.numerics.products import add_sums
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.simd import pad, padded
from fairaa_dask.numerics.wide.sparse import CentredSparse
from fairaa_dask.passes.reader import Accumulator, Scan
from fairaa_dask.passes.s_update import PassResult, SUpdateScan


@dataclass(frozen=True, eq=False)
class MixtureSumsScan(Scan[PassResult]):
    """SᵀS and SᵀX for the mixtures of any mixer, and the sums of S in the `observed` groups."""

    model: Model
    observed: Design

    @property
    def takes_sparse(self) -> bool:
        return self.model.takes_sparse

    def start(self) -> Accumulator[PassResult]:
        return _MixtureSumsAccumulator(self.model, self.observed)

    combine = staticmethod(SUpdateScan.combine)


class _MixtureSumsAccumulator(Accumulator[PassResult]):
    def __init__(self, model: Model, observed: Design) -> None:
        self._model, self._observed, self._mix = model, observed, mixture_function(model)
        width, lifted = padded(len(model.A)), len(model.space.centre)
        self._P, self._QT = np.zeros((width, width)), np.zeros((lifted, width))
        self._group_sums, self._filled = np.zeros((len(observed.mean), width)), 0.0

    def add(self, rows: Rows) -> None:
        space, observed, w = self._model.space, self._observed, rows.w
        S, gaps = pad(self._mix(rows)), space.gaps(rows.X)
        if observed.levels:
            add_group_sums(observed.layout, observed.complete(rows.z), w, S, self._group_sums)
        if rows.sparse:
            self._P += (S.T * w) @ S
            self._QT += ((S.T * w) @ CentredSparse.of(rows.X, space.centre)).T
            return
        if gaps is not None:
            AT, units = pad(self._model.A.T), space.linear.units
        for at, X in space.centred_parts(rows):
            if gaps is not None:
                self._filled += fill_gaps(gaps[at], AT, S[at], w[at], units, X)
            add_sums(X, S[at], w[at], self._P, self._QT)

    def result(self) -> PassResult:
        K, none = len(self._model.A), np.zeros(0)
        P, Q = self._P[:K, :K], self._model.space.push(self._QT.T[:K].copy())
        return PassResult(Sums(P, Q, none, none, self._group_sums[:, :K], self._filled), None)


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
        residual = self._model.space.embed(rows.X) - self._mix(rows) @ self._model.A
        if (gaps := self._model.space.gaps(rows.X)) is not None:
            residual[gaps] = 0.0
        self._total += float(rows.w @ np.einsum("ij,ij->i", residual, residual))

    def result(self) -> float:
        return self._total
