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
    """The share of the resamples' spread that an interval is meant to hold, such as 0.9."""
    n_resamples: int
    n_rows: int
    """How many rows were resampled: all of them, or the fit's sample."""
    whole: bool
    """Whether those were all the rows."""

    def sentence(self) -> str:
        """Say what was resampled."""
        rows = f"all {self.n_rows:,} rows" if self.whole else f"a sample of {self.n_rows:,} rows"
        return f"{self.level:.0%} intervals, from {self.n_resamples} resamples of {rows}."

    def add_to(self, record: Record) -> None:
        """Store the intervals in a result's record."""
        facts = ("level", "n_resamples", "n_rows", "whole")
        record.attrs["intervals"] = {name: getattr(self, name) for name in facts}
        record.add("archetypes_lower", "archetype feature", self.lower)
        record.add("archetypes_upper", "archetype feature", self.upper)

    @classmethod
    def read(cls, record: Record) -> Self | None:
        """Return the intervals that a record holds, if any."""
        facts = record.attrs.get("intervals")
        return facts and cls(record["archetypes_lower"], record["archetypes_upper"], **facts)
