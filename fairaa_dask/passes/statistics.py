"""The reads that come before the solver's passes.

The first validates X, and gathers the columns' moments and the random sample. The others need the
mean: they find the moments of predictions and of kernel features.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from fairaa_dask.numerics.kernels import KernelMap
from fairaa_dask.numerics.moments import AttributeMoments, Moments
from fairaa_dask.numerics.rows import Rows, uniform
from fairaa_dask.numerics.wide.sparse import moments_of
from fairaa_dask.passes.attributes import AttributeSummary
from fairaa_dask.passes.reader import Accumulator, Scan

NOWHERE = np.iinfo(np.int64).max
"""The row number that stands for none. It loses every comparison for the first row."""


@dataclass(frozen=True, eq=False)
class PoissonSampler:
    """Each row joins the sample by its own draw, keyed by the seed and its number."""

    seed: int
    per_row: float
    per_weight: float
    group_floors: tuple[np.ndarray, ...]

    @classmethod
    def of(
        cls, summary: AttributeSummary, size: float, group_floor: float, seed: int
    ) -> "PoissonSampler":
        """A sampler of about `size` rows, half of them by weight, and `group_floor` a group."""
        floors = tuple(group_floor / np.maximum(rows, 1) for rows in summary.group_rows)
        if size >= summary.rows:
            return cls(seed, 1.0, 0.0, floors)
        return cls(seed, size / 2 / summary.rows, size / 2 / summary.weight, floors)

    def probabilities(self, rows: Rows) -> np.ndarray:
        """Each row's probability of joining the sample, of shape (rows,)."""
        probability = self.per_row + self.per_weight * rows.w
        for u, floors in enumerate(self.group_floors):
            if floors.max(initial=0.0) > self.per_row:
                np.maximum(probability, floors[rows.z[:, u].astype(np.intp)], out=probability)
        return np.minimum(probability, 1.0) * (rows.w > 0)

    def draw(self, rows: Rows) -> Rows:
        return rows[np.flatnonzero(uniform(self.seed, rows.ids) < self.probabilities(rows))]


@dataclass(frozen=True, eq=False)
class ColumnStatistics:
    """What the first read learns about some rows."""

    columns: Moments
    attributes: AttributeMoments
    sample: Rows
    rows: int
    """The rows of positive weight."""
    first_bad: np.ndarray
    """Each column's first row with NaN and with infinity, or `NOWHERE`, in shape (2, d)."""


@dataclass(frozen=True, eq=False)
class StatisticsScan(Scan[ColumnStatistics]):
    """The first read, which gathers `ColumnStatistics`. Its sample is sparse if the slabs are."""

    sampler: PoissonSampler
    levels: tuple[int, ...]
    takes_sparse = True

    def start(self) -> Accumulator[ColumnStatistics]:
        return _StatisticsAccumulator(self)

    @staticmethod
    def combine(parts: Sequence[ColumnStatistics]) -> ColumnStatistics:
        return ColumnStatistics(
            reduce(add, (part.columns for part in parts)),
            reduce(add, (part.attributes for part in parts)),
            Rows.join([part.sample for part in parts]),
            sum(part.rows for part in parts),
            reduce(np.minimum, (part.first_bad for part in parts)),
        )


class _StatisticsAccumulator(Accumulator[ColumnStatistics]):
    def __init__(self, scan: StatisticsScan) -> None:
        self._scan = scan
        self._columns: Moments | None = None
        self._sample: list[Rows] = []
        self._beside: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, rows: Rows) -> None:
        moments = moments_of(rows.X, rows.w)
        if self._columns is None:
            self._columns, self._first_bad = moments, np.full((2, rows.X.shape[1]), NOWHERE)
        else:
            self._columns += moments
        for first, test in zip(self._first_bad, (np.isnan, np.isinf), strict=True):
            wanted = (moments.absent > 0) & (first == NOWHERE)
            if wanted.any() and (bad := test(rows.X)).any():
                new = np.flatnonzero(bad.any(axis=0) & wanted)
                first[new] = rows.ids[bad[:, new].argmax(axis=0)]
        self._sample.append(self._scan.sampler.draw(rows))
        self._beside.append((rows.z, rows.w))

    def result(self) -> ColumnStatistics:
        assert self._columns is not None
        z, w = (np.concatenate(column) for column in zip(*self._beside, strict=True))
        attributes = AttributeMoments.of(self._scan.levels, z, w)
        sample = Rows.join(self._sample)
        return ColumnStatistics(
            self._columns, attributes, sample, int(np.count_nonzero(w)), self._first_bad
        )


@dataclass(frozen=True, eq=False)
class MomentsScan(Scan[Moments]):
    """The moments of any function of the rows' features."""

    function: Callable[[np.ndarray], np.ndarray]
    takes_sparse: bool = False

    @classmethod
    def of_columns(cls) -> "MomentsScan":
        """The scan for the moments of the features themselves."""
        return cls(_unchanged, takes_sparse=True)

    def start(self) -> Accumulator[Moments]:
        return _MomentsAccumulator(self.function)

    @staticmethod
    def combine(parts: Sequence[Moments]) -> Moments:
        return reduce(add, parts)


def _unchanged(X: np.ndarray) -> np.ndarray:
    return X


class _MomentsAccumulator(Accumulator[Moments]):
    def __init__(self, function: Callable[[np.ndarray], np.ndarray]) -> None:
        self._function = function
        self._parts: list[Moments] = []

    def add(self, rows: Rows) -> None:
        self._parts = [
            MomentsScan.combine([*self._parts, moments_of(self._function(rows.X), rows.w)])
        ]

    def result(self) -> Moments:
        return MomentsScan.combine(self._parts)


@dataclass(frozen=True, eq=False)
class TraceScan(Scan[np.ndarray]):
    """Σ w k(x, L), and after it Σ w k(x, x): the mean and the trace in a kernel's space."""

    feature_map: KernelMap
    training: bool = True

    def start(self) -> Accumulator[np.ndarray]:
        return _TraceAccumulator(self)

    @staticmethod
    def combine(parts: Sequence[np.ndarray]) -> np.ndarray:
        return reduce(add, parts)


class _TraceAccumulator(Accumulator[np.ndarray]):
    def __init__(self, scan: TraceScan) -> None:
        self._feature_map, self._training = scan.feature_map, scan.training
        self._sums = np.zeros(len(scan.feature_map.centre) + 1)

    def add(self, rows: Rows) -> None:
        for part in self._feature_map.parts(rows):
            self._sums[:-1] += part.w @ self._feature_map.lift(part.X)
            self._sums[-1] += part.w @ self._feature_map.diagonal(
                part.X, part.ids if self._training else None
            )

    def result(self) -> np.ndarray:
        return self._sums
