"""The read that draws the random sample and takes the columns' moments."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairaa_dask.fit.options.stages import DROPPING
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes.attributes import AttributeSummary
from fairaa_dask.passes.reader import Reader, RowFilter, Scan
from fairaa_dask.passes.statistics import ColumnStatistics, PoissonSampler, StatisticsScan
from fairaa_dask.settings import setting
from fairaa_dask.solvers.sample import Budget

_RANDOM_ROWS = (8_000, 32_000)
"""The fewest and the most random rows. More save passes, but slow every step between them."""
_ROWS_PER_RANDOM_ROW = 500
"""Between those bounds the sample grows with the data, since passes grow dearer."""
_FAR_ROWS = 1_000
"""The rows farthest from the mean. Archetypes lie among them, and chance would miss them."""
_GROUP_ROWS = 256
"""The fewest random rows of a group, which give its mean to about 1/16 of a deviation."""
_SHARE_OF_ROOM = 0.45
"""Of the bytes allowed, the random rows and the pool each get this. The rest is for far rows."""


def budget_for(summary: AttributeSummary, width: int) -> Budget:
    """The budget for rows of `width` numbers. All parts shrink together to fit the bytes.

    The longer a pass takes, the more a larger sample is worth: it saves passes.
    """
    n, groups = summary.rows, sum(each.levels for each in summary.attributes)
    factor = float(setting("sample-factor"))
    room = setting("sample-bytes") * factor / (8 * width)
    random = np.clip(n / _ROWS_PER_RANDOM_ROW, *_RANDOM_ROWS) * factor
    worth_sampling = n > min(room, 1.5 * random)
    random = max(8, min(random, _SHARE_OF_ROOM * room)) if worth_sampling else n
    random = setting("sample-rows") or random
    shrink = min(1.0, random / _RANDOM_ROWS[0])
    per_group = min(_GROUP_ROWS * shrink * factor, max(random, 0.2 * room) / max(1, groups))
    if setting("sample-rows"):
        per_group = min(per_group, random / max(1, groups) / 2)
    far = setting("far-rows") or _FAR_ROWS * shrink
    pool = setting("pool-rows") or max(16, _SHARE_OF_ROOM * room)
    return Budget(int(random), max(2, int(per_group)), max(2, int(far)), int(pool))


@dataclass(frozen=True, eq=False)
class Drawn:
    """What a read that drew a random sample found."""

    statistics: ColumnStatistics
    """The columns' moments, with the sample."""
    probabilities: np.ndarray
    """Each sampled row's probability of inclusion."""
    others: dict[str, Any]
    """The results of the other scans that shared the read, under their names."""

    @property
    def weighted(self) -> Rows:
        """The sample, with the weights by which it stands for all rows."""
        sample = self.statistics.sample
        return replace(sample, w=sample.w / self.probabilities)


@dataclass(frozen=True, eq=False)
class Sampling:
    """Draws the random sample and takes the columns' moments, in a read that serves `others`."""

    summary: AttributeSummary
    budget: Budget
    seed: int
    others: Mapping[str, Scan[Any]]
    stage: str = "survey"
    title: str = "checking the data"

    def draw(self, reader: Reader) -> Drawn:
        """Read once, and again if so many rows were dropped that the sample is too small."""
        return self.enlarged(self.once(reader), reader)

    def once(self, reader: Reader, factor: float = 1.0) -> Drawn:
        """One read, in which rows are drawn at `factor` times the rate that the budget gives."""
        sizes = factor * self.budget.random, factor * self.budget.per_group
        sampler = PoissonSampler.of(self.summary, *sizes, self.seed)
        scan = StatisticsScan(sampler, tuple(each.levels for each in self.summary.attributes))
        statistics, *results = reader.scan([scan, *self.others.values()], self.stage, self.title)
        columns = statistics.columns.without_rounding(reader.data.precision)
        statistics = replace(statistics, columns=columns, sample=statistics.sample.dense())
        found = dict(zip(self.others, results, strict=True))
        return Drawn(statistics, sampler.probabilities(statistics.sample), found)

    def enlarged(self, drawn: Drawn, reader: Reader) -> Drawn:
        """`drawn`, or a new draw if its sample has under half the rows that it should."""
        size, rows = len(drawn.statistics.sample), drawn.statistics.rows
        if size >= max(1, min(rows, self.budget.random) // 2):
            return drawn
        factor = self.summary.rows / max(1, rows) * (1 if size else 10)
        again = replace(self, others={}, title="drawing a larger sample").once(reader, factor)
        return replace(again, others=drawn.others)


def first_read(
    reader: Reader, sampling: Sampling, missing: str
) -> tuple[Reader, Drawn, np.ndarray]:
    """Draw the sample, and find a grid's columns that never have a value, which are masked.

    Return the reader for later reads, the draw, and the mask, of shape (d,).
    """
    n, d = reader.data.X.shape
    row_filter = RowFilter(missing in DROPPING, keep_gaps=missing == "ignore")
    if not reader.data.mask_empty_columns:
        reader = replace(reader, row_filter=row_filter)
        return reader, sampling.draw(reader), np.zeros(d, bool)

    # Until the mask is known, a gap cannot drop a row.
    unknown = None if row_filter.keep_gaps else np.ones(d, bool)
    reader = replace(reader, row_filter=replace(row_filter, masked=unknown))
    drawn = sampling.once(reader)
    assert reader.checksums is not None
    absent, first_infinite = drawn.statistics.columns.absent, drawn.statistics.first_bad[1]
    masked = (absent == reader.checksums.counts.sum()) & (first_infinite > n)
    reader = replace(reader, row_filter=replace(row_filter, masked=masked))
    if missing == "drop" and absent[~masked].any():
        drawn = sampling.once(reader)
    return reader, sampling.enlarged(drawn, reader), masked
