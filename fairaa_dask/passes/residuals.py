"""The squared error summed row by row, for fits whose error is lost in the rounding of TSS."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairaa_dask.numerics.model import Model
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes.mixing import Mixer
from fairaa_dask.passes.reader import Scan, Tally


@dataclass(frozen=True, eq=False)
class ResidualScan(Scan[float]):
    """Σ w_i ‖x_i − s_i A‖² in the fitted space, with each difference taken before it is squared."""

    model: Model

    def start(self) -> Tally[float]:
        return _ResidualTally(self.model)

    @staticmethod
    def combine(parts: Sequence[float]) -> float:
        return sum(parts)


class _ResidualTally(Tally[float]):
    def __init__(self, model: Model) -> None:
        self._model, self._mixer, self._total = model, Mixer(model), 0.0

    def add(self, rows: Rows) -> None:
        A = self._model.A
        residual = self._model.space.embed(rows.X) - self._mixer.mix(rows)[0][:, : len(A)] @ A
        self._total += float(rows.w @ np.einsum("ij,ij->i", residual, residual))

    def result(self) -> float:
        return self._total
