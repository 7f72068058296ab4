"""What a fit keeps of its rows, so that new rows can be compared with them later.

`measuring` makes the `Reference` from the sample, and `poor_fit` warns of new rows that are
explained much worse than the fit's. The names of the fields here are a stored format.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fairaa_dask.fit.divisions import GROUP_ROWS
from fairaa_dask.inputs.attributes.bands import quantile_edges
from fairaa_dask.storage.codec import Record, from_json

_LEVELS = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
"""The quantiles near which values are cut into bins."""
_GAPS = "feature_gaps"


@dataclass(frozen=True)
class Distribution:
    """The share of some values' weight that lies below each of a few round numbers.

    At least `GROUP_ROWS` rows lie in every bin, so that no figure tells of a single row.
    """

    edges: tuple[float, ...]
    below: tuple[float, ...]

    @classmethod
    def of(cls, values: np.ndarray, w: np.ndarray) -> Self:
        """Describe `values`, (rows,), with the weights `w`. NaN is left out."""
        present = ~np.isnan(values)
        values, w = values[present].astype(np.float64), w[present]
        if len(values) < 2 * GROUP_ROWS:
            return cls((), ())
        edges = np.array(quantile_edges(values, w, _LEVELS))
        bins = len(edges) - is_below(values, edges).sum(axis=1, dtype=np.int8)
        kept, passed = list[int](), 0
        for i, count in enumerate(np.bincount(bins).cumsum()[: len(edges)].tolist()):
            if min(count - passed, len(values) - count) >= GROUP_ROWS:
                kept, passed = [*kept, i], count
        shares = np.round(np.bincount(bins, w).cumsum()[kept] / w.sum(), 4)
        return cls(tuple(edges[kept].tolist()), tuple(shares.tolist()))


def is_below(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Tell which `values`, (rows,), lie below each of `edges`, in the shape (rows, edges).

    They are compared in single precision, so that a value on an edge stays there in any format.
    """
    with np.errstate(over="ignore"):
        return np.asarray(values.astype(np.float32) < edges.astype(np.float32)[:, None]).T


@dataclass(frozen=True, eq=False)
class Reference:
    """The figures that a comparison needs, and that the rest of a result does not hold."""

    rows: float
    """The effective number of rows behind the figures, which unequal weights make smaller."""
    is_complete: bool
    """Whether the distributions are of all the fit's rows, and not of a sample."""
    columns: tuple[int, ...]
    """The numeric features that have a distribution: all, or the most telling of very many."""
    values: tuple[Distribution, ...]
    """Those features' distributions, as the fit read them."""
    attributes: tuple[Distribution, ...]
    """The distribution of each attribute. That of one with groups is empty."""
    errors: Distribution
    """That of the rows' squared errors, as shares of the variance of the average row."""
    gaps: np.ndarray | None = None
    """The share of the weight that lacks each feature, of shape (d,), unless none does."""
    unknown: tuple[str, ...] = ()
    """Those of "gaps" and "segments" whose shares among the fit's rows are not known."""
    note: str = ""
    """What a user must be told of any comparison with these figures."""

    @property
    def has_bins(self) -> bool:
        """Whether any of the distributions has bins."""
        return any(each.edges for each in (*self.values, *self.attributes, self.errors))

    def add_to(self, record: Record) -> None:
        """Add the reference to the record of a result."""
        record.add_notes(reference=replace(self, gaps=None))
        if self.gaps is not None:
            record.add(_GAPS, "feature", self.gaps)

    @classmethod
    def read(cls, record: Record) -> Self:
        """Return the reference in the record of a result."""
        found = from_json(cls, record.attrs["notes"]["reference"])
        return replace(found, gaps=record[_GAPS]) if _GAPS in record.variables else found
