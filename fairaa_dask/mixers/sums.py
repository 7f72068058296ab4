"""The read that sums over a model's final mixtures, from which its error and group means follow."""

from dataclasses import dataclass

import numpy as np

from fairaa_dask.mixers import mixer_of
from fairaa_dask.numerics.design import Design, add_group_sums
from fairaa_dask.numerics.model import Model, Sums
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.simd import pad, padded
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
        self._model, self._observed, self._mix = model, observed, mixer_of(model).apply(model)
        self._P, self._Q = np.zeros((len(model.A),) * 2), np.zeros(model.A.shape)
        self._group_sums, self._filled = np.zeros((len(observed.mean), padded(len(model.A)))), 0.0

    def add(self, rows: Rows) -> None:
        space, observed = self._model.space, self._observed
        for part in space.parts(rows):
            S = self._mix(part)
            X = space.linear.operand(part.X) if part.sparse else space.embed(part.X)
            if (gaps := space.gaps(part.X)) is not None:
                X += (estimates := gaps * (S @ self._model.A))
                self._filled += float(part.w @ np.square(estimates).sum(axis=1))
            weighted = S.T * part.w
            self._P += weighted @ S
            self._Q += weighted @ X
            if observed.levels:
                z = observed.complete(part.z)
                add_group_sums(observed.layout, z, part.w, pad(S), self._group_sums)

    def result(self) -> PassResult:
        none, group_sums = np.zeros(0), self._group_sums[:, : len(self._P)]
        return PassResult(Sums(self._P, self._Q, none, none, group_sums, self._filled), None)
