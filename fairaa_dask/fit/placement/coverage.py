"""The step after a fit with `accommodate`: one read that counts whom the archetypes cover."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fairaa_dask.fit.divisions import Division, divisions
from fairaa_dask.fit.preparation import Prepared
from fairaa_dask.fit.preparation.outliers import measures_of
from fairaa_dask.fit.result import FitResult
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes.reader import Reader
from fairaa_dask.passes.sums import SumScan
from fairaa_dask.records.accommodation import Accommodation, GroupCoverage


def with_coverage(results: list[FitResult], prepared: Prepared, reader: Reader) -> list[FitResult]:
    """Give each result its `accommodation`, if its fit asked for that."""
    if (share := results[0].spec.core.accommodate) is None:
        return results
    measures = measures_of(reader.data, prepared.moments.columns)
    shown = divisions(results[0].attributes, results[0].group_shares, prepared.sample.weighted)
    labels = ["all rows", *(f"{each.name}={x.label}" for each in shown for x in each.groups)]
    counters = [_Coverage.of(each, measures, shown, reader.data.dtype) for each in results]
    sums = reader.scan(list(map(SumScan, counters)), "score", "counting whom the archetypes cover")
    return [
        replace(
            result,
            accommodation=Accommodation(
                share,
                tuple(map(result.feature_name, measures.tolist())),
                result.archetypes[:, measures],
                tuple(map(_coverage, labels, own)),
            ),
            outcome=replace(result.outcome, n_passes=result.outcome.n_passes + 1),
        )
        for result, own in zip(results, sums, strict=True)
    ]


@dataclass(frozen=True, eq=False)
class _Coverage:
    """The function whose sum over slabs has the shape (1 + groups, K + 2, f + 1).

    For all rows and for each group, it holds on each measure the weight below each archetype, the
    weight within their range, and the weight that has a value. The last column is of all measures.
    """

    measures: np.ndarray
    low: np.ndarray
    high: np.ndarray
    """A value from `low` to `high`, each (K, f), equals the archetype's but for rounding."""
    divisions: Sequence[Division]

    @classmethod
    def of(
        cls, result: FitResult, measures: np.ndarray, shown: Sequence[Division], dtype: np.dtype
    ) -> Self:
        A = result.archetypes_as_read[:, measures]
        rounding = 4 * np.finfo(dtype).eps * np.abs(A)
        return cls(measures, A - rounding, A + rounding, shown)

    def __call__(self, rows: Rows) -> np.ndarray:
        members = [np.ones(len(rows), bool)]
        for each in self.divisions:
            assert each.attribute is not None
            places = each.place_of(rows.z[:, each.column] + each.attribute.origin)
            members += [places == place for place in range(len(each.groups))]
        W, X = np.array(members) * rows.untrimmed_weights, rows.X[:, self.measures]
        present, outside = ~np.isnan(X), (self.low.min(axis=0) > X) | (self.high.max(axis=0) < X)
        sums = np.zeros((len(W), len(self.low) + 2, X.shape[1] + 1))
        for k, (low, high) in enumerate(zip(self.low, self.high, strict=True)):
            sums[:, k, :-1] = (W @ (low > X) + W @ (high >= X)) / 2
        measured = present.any(axis=1)
        sums[:, -2] = W @ np.c_[present & ~outside, measured & ~outside.any(axis=1)]
        sums[:, -1] = W @ np.c_[present, measured]
        return sums


def _coverage(label: str, sums: np.ndarray) -> GroupCoverage:
    """Turn one group's sums, (K + 2, f + 1), into shares. A measure that it lacks gets NaN."""
    shares = sums[:-1] / np.where(sums[-1] > 0, sums[-1], np.nan)
    return GroupCoverage(label, 100 * shares[:-1, :-1], shares[-1, :-1], float(shares[-1, -1]))
