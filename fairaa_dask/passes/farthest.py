"""The rows farthest from the mean, among which archetypes are likely to lie.

`FarthestRowsScan` needs the mean, and so a read of its own. `FarCandidatesScan` shares the first
read: it keeps rows that are far from an estimate of the mean, and a bound on all the others. If the
bound shows that no row was missed, the second read is spared, and the rows are the same.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from fairaa_dask.numerics.c_update import TopK, TopKCollector
from fairaa_dask.numerics.feature_maps import LinearMap, Scaling
from fairaa_dask.numerics.moments import Moments
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.wide.sparse import moments_of
from fairaa_dask.passes.reader import Accumulator, Scan

_SPARE = 2
"""The candidates for each row that is wanted. The surplus allows for the estimate's error."""
_ROWS_PER_CANDIDATE = 25
"""With fewer rows in a block, the candidates would be too large a part of the data to send."""
_ESTIMATING_SHARE = 0.25
"""The mean is estimated from this share of each slab, which is quicker and close enough."""
_ROUNDING = 1 + 1e-9
"""Widens a bound by more than the rounding of any distance."""


@dataclass(frozen=True, eq=False)
class FarthestRowsScan(Scan[TopK]):
    """The `size` rows farthest from the mean. None is nearer than the squared distance `reach`."""

    feature_map: LinearMap
    size: int
    reach: float
    takes_sparse = True

    @classmethod
    def beyond(cls, feature_map: LinearMap, sample: Rows, size: int) -> "FarthestRowsScan":
        """The scan that skips rows nearer than the sample's own `size`-th farthest."""
        lengths = np.sort(feature_map.squared_lengths(sample.X))
        return cls(feature_map, size, lengths[-size] if len(lengths) >= size else 0.0)

    def start(self) -> Accumulator[TopK]:
        return _FarthestRowsAccumulator(self)

    combine = staticmethod(TopK.merge)

    def among(self, candidates: "FarCandidates") -> TopK | None:
        """What a read would find, or None unless it is certain to be among the `candidates`."""
        found = self.over(candidates.rows)
        if len(found.rows) < self.size:
            return None
        return (
            found if np.sqrt(-found.scores.max()) > candidates.radius_in(self.feature_map) else None
        )


class _FarthestRowsAccumulator(Accumulator[TopK]):
    def __init__(self, scan: FarthestRowsScan) -> None:
        self._feature_map = scan.feature_map
        self._collector = TopKCollector(np.array([-scan.reach]), scan.size, distinct=False)

    def add(self, rows: Rows) -> None:
        scores = -self._feature_map.squared_lengths(rows.X)
        far = np.flatnonzero(scores <= self._collector.limits[0])
        self._collector.add(rows, far, scores[:, None])

    def result(self) -> TopK:
        return self._collector.result()


@dataclass(frozen=True, eq=False)
class FarCandidates:
    """Some far `rows`. All other rows with weight lie within `radius` of the map's centre."""

    rows: Rows
    feature_map: LinearMap
    radius: float
    moments: Moments
    """Those of some of the rows that were seen, from which the next feature map is estimated."""

    def radius_in(self, feature_map: LinearMap) -> float:
        """A distance under another feature map that none of the other rows exceeds."""
        with np.errstate(all="ignore"):  # bad values are refused only after the first read
            stretch = np.fmax.reduce(feature_map.factor / self.feature_map.factor, initial=0.0)
            shift = np.nansum(
                np.square((feature_map.centre - self.feature_map.centre) * feature_map.factor)
            )
            return float(_ROUNDING * (stretch * self.radius + np.sqrt(shift)))


@dataclass(frozen=True, eq=False)
class FarCandidatesScan(Scan[FarCandidates]):
    """Candidates for the `size` rows farthest from a mean that is not yet known."""

    scaling: Scaling
    size: int
    takes_sparse = True

    def is_worthwhile(self, block_rows: int) -> bool:
        """Whether the candidates are few beside a block of so many rows."""
        return block_rows >= _ROWS_PER_CANDIDATE * _SPARE * self.size

    def start(self) -> Accumulator[FarCandidates]:
        return _FarCandidatesAccumulator(self)

    def combine(self, parts: Sequence[FarCandidates]) -> FarCandidates:
        rows = Rows.join([part.rows for part in parts])
        return self.farthest(rows, reduce(add, (part.moments for part in parts)), parts)

    def farthest(
        self, rows: Rows, moments: Moments, bounds: Sequence[FarCandidates]
    ) -> FarCandidates:
        """Keep the farthest `rows` by these moments. `bounds` cover the rows left out before."""
        with np.errstate(all="ignore"):
            feature_map = self.scaling.feature_map(moments)
        distances, count = np.sqrt(feature_map.squared_lengths(rows.X)), _SPARE * self.size
        cutoff = np.partition(distances, -count - 1)[-count - 1] if len(rows) > count else 0.0
        radius = np.max([cutoff, *(each.radius_in(feature_map) for each in bounds)])
        return FarCandidates(rows[distances > radius], feature_map, float(radius), moments)


class _FarCandidatesAccumulator(Accumulator[FarCandidates]):
    def __init__(self, scan: FarCandidatesScan) -> None:
        self._scan = scan
        self._kept: FarCandidates | None = None
        self._fresh: list[Rows] = []

    def add(self, rows: Rows) -> None:
        some = rows[: math.ceil(_ESTIMATING_SHARE * len(rows))]
        moments = moments_of(some.X, some.w)
        if (kept := self._kept) is None:
            self._kept = self._scan.farthest(rows[rows.w > 0], moments, [])
            return
        self._kept = replace(kept, moments=kept.moments + moments)
        far = np.sqrt(kept.feature_map.squared_lengths(rows.X)) > kept.radius
        if (far := far & (rows.w > 0)).any():
            self._fresh.append(rows[far])
        if sum(map(len, self._fresh)) > self._scan.size:
            self._kept, self._fresh = self.result(), []

    def result(self) -> FarCandidates:
        kept = self._kept
        assert kept is not None
        return self._scan.farthest(Rows.join([kept.rows, *self._fresh]), kept.moments, [kept])
