"""A read that adds up any function of the rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes.reader import Accumulator, Scan


@dataclass(frozen=True, eq=False)
class SumScan(Scan[np.ndarray]):
    """The sum, over all slabs, of the array that `function` gives for each."""

    function: Callable[[Rows], np.ndarray]

    def start(self) -> Accumulator[np.ndarray]:
        return _SumAccumulator(self.function)

    @staticmethod
    def combine(parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.sum(parts, axis=0)


class _SumAccumulator(Accumulator[np.ndarray]):
    def __init__(self, function: Callable[[Rows], np.ndarray]) -> None:
        self._function = function
        self._total: Any = 0.0

    def add(self, rows: Rows) -> None:
        self._total = self._total + self._function(rows)

    def result(self) -> np.ndarray:
        return np.asarray(self._total)
