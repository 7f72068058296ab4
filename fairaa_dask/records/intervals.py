"""Bootstrap intervals for the archetypes' values. The names here are the stored format."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fairaa_dask.storage.codec import Record


@dataclass(frozen=True, eq=False)
class Intervals:
    """The bounds of each archetype's values, each of shape (K, d), in the data's own units."""

    lower: np.ndarray
    upper: np.ndarray
    level: float
    """The share of the refits that an interval holds, such as 0.9."""
    n_resamples: int
    resample_rows: int
    """The rows in each resample."""
    source_rows: int
    """The rows that they were drawn from: all that were fitted, or else the fit's sample."""
    whole: bool
    """Whether those were all the rows."""

    def sentence(self) -> str:
        """Say what was resampled, and what the intervals allow for."""
        source = f"{'the' if self.whole else 'a sample of'} {self.source_rows:,} rows"
        return (
            f"{self.level * 100:g}% intervals, from {self.n_resamples:,} refits, each on "
            f"{self.resample_rows:,} rows drawn with replacement from {source}. They allow for "
            "chance, and in part for archetypes becoming more extreme as more rows are seen: with "
            "hundreds of times as many rows, about one value in four may fall outside."
        )

    def add_to(self, record: Record) -> None:
        """Store the intervals in a result's record."""
        facts = ("level", "n_resamples", "resample_rows", "source_rows", "whole")
        record.attrs["intervals"] = {name: getattr(self, name) for name in facts}
        record.add("archetypes_lower", "archetype feature", self.lower)
        record.add("archetypes_upper", "archetype feature", self.upper)

    @classmethod
    def read(cls, record: Record) -> Self | None:
        """Return the intervals that a record holds, if any."""
        facts = record.attrs.get("intervals")
        return facts and cls(record["archetypes_lower"], record["archetypes_upper"], **facts)
