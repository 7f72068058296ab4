"""The step before the solver that sets outliers aside, and what a result says of them.

`trimming`, `wild_rows` and `accommodating` each make a rule from the sample, and `filtering`
applies a rule as rows are read.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.fit import validation
from fairaa_dask.fit.options import CoreOptions
from fairaa_dask.fit.preparation.outliers.accommodating import ellipsoids
from fairaa_dask.fit.preparation.outliers.ellipsoids import Ellipsoids
from fairaa_dask.fit.preparation.outliers.filtering import OutlierCounts, TrimmingFilter
from fairaa_dask.fit.preparation.outliers.trimming import outlier_rule
from fairaa_dask.fit.preparation.outliers.wild_rows import wild_rule
from fairaa_dask.fit.preparation.sampling import Drawn, Sampling
from fairaa_dask.inputs.attributes import Attribute
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.encoder import unlogged
from fairaa_dask.numerics.feature_maps import LinearMap
from fairaa_dask.numerics.model import OutlierRule
from fairaa_dask.numerics.moments import Moments
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes.reader import Reader, RowFilter
from fairaa_dask.passes.sums import SumScan
from fairaa_dask.records.outliers import OutlierCount, Outliers, WildEntry

_WILD_ROUNDS = 3
"""The most searches for wild rows that may find some. Each of those costs reads."""


def measures_of(data: Data, columns: Moments) -> np.ndarray:
    """Return the features that `accommodate` goes by: those that have values and are no labels."""
    is_measure = columns.weight > 0
    for category in data.provenance.one_hot:
        is_measure[category] = False
    if not is_measure.any():
        raise InputError("`accommodate` needs numeric features, and all of these are categories.")
    return np.flatnonzero(is_measure)


@dataclass(frozen=True, eq=False)
class FoundOutliers:
    """The rule that sets rows aside and the rows that it met, or nothing if none are."""

    rule: OutlierRule | None = None
    counts: np.ndarray | None = None
    """As `OutlierCounts` gives them."""
    wild_entries: np.ndarray | None = None
    """As `wild_rule` gives them, if those are the outliers."""
    ellipsoids: Ellipsoids | None = None
    """What `accommodate` has in place of `rule`. It chooses among the fitted rows, and no model
    applies it to new ones, whose groups may not be known."""

    def filtering(self, row_filter: RowFilter) -> RowFilter:
        """Return `row_filter`, followed by what sets the fitted rows' outliers aside."""
        return TrimmingFilter.around(row_filter, self.ellipsoids or self.rule)

    def record(
        self,
        attributes: Sequence[Attribute],
        data: Data,
        source_rows: Callable[[np.ndarray], np.ndarray],
    ) -> Outliers | None:
        """The counts by group or, with a warning, the wild entries under their `source_rows`."""
        if self.counts is None:
            return None
        groups = (f"{each.name}={group}" for each in attributes for group in each.groups or ())
        columns = zip(["all rows", *groups], *self.counts.astype(int).tolist(), strict=True)
        total, *by_group = (OutlierCount(*column) for column in columns)
        if self.wild_entries is None:
            return Outliers(total, tuple(by_group))
        rows, features = self.wild_entries[:, :2].T.astype(np.int64)
        values = np.zeros((len(rows), data.X.shape[1]))
        values[np.arange(len(rows)), features] = self.wild_entries[:, 2]
        labels = data.column_labels or range(data.X.shape[1])
        entries = zip(source_rows(rows), features, unlogged(values, data.log), strict=True)
        wild = sorted((int(row), labels[int(j)], float(x[j])) for row, j, x in entries)
        found = Outliers(total, (), tuple(WildEntry(*entry) for entry in wild))
        warnings.warn(found.sentence(), DataWarning, stacklevel=2)
        return found


@dataclass(eq=False)
class OutlierSearch:
    """Decides on a sample which rows are outliers, and then draws the sample again without them."""

    options: CoreOptions
    row_filter: RowFilter
    """What a read does to the rows before any is set aside."""
    sampling: Sampling
    found: FoundOutliers = field(default_factory=FoundOutliers)
    _wild: list[np.ndarray] = field(default_factory=list)

    def trims(
        self, drawn: Drawn, data: Data, feature_map_of: Callable[[Moments], LinearMap]
    ) -> bool:
        """Make the rule for the share that `trim` or `accommodate` gives, and tell if one does."""
        options, found = self.options, drawn.statistics
        if options.trim:
            seed = self.sampling.seed
            rule = outlier_rule(drawn.weighted, feature_map_of, options.K, options.trim, seed)
            self.found = FoundOutliers(rule)
        elif options.accommodate and options.sets_share_aside:
            terms = measures_of(data, found.columns), found.attributes.levels, options.accommodate
            self.found = FoundOutliers(
                ellipsoids=ellipsoids(found.sample, drawn.probabilities, *terms)
            )
        return options.sets_share_aside

    def finds_wild_rows(self, drawn: Drawn, far: Rows) -> bool:
        """Add any wild rows among the sample and the `far` rows to the rule, and tell if so."""
        if not self.options.wild_rows or self.found.ellipsoids or len(self._wild) == _WILD_ROUNDS:
            return False
        if more := wild_rule(drawn.statistics, drawn.probabilities, far, self.found.rule):
            self._wild.append(more[1])
            self.found = FoundOutliers(more[0], wild_entries=np.vstack(self._wild))
        return bool(more)

    def draw_again(self, reader: Reader) -> tuple[Reader, Drawn]:
        """Return the reader that follows the rule, and its sample. That read counts outliers."""
        validation.check_outlier_name(reader.data)
        reader = replace(reader, row_filter=self.found.filtering(self.row_filter))
        counting = SumScan(OutlierCounts(tuple(each.levels for each in reader.attributes)))
        others = {"outliers": counting, **self.sampling.others}
        drawn = replace(self.sampling, others=others, title="setting outliers aside").draw(reader)
        self.found = replace(self.found, counts=drawn.others["outliers"])
        return reader, drawn
