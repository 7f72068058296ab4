"""Bootstrap intervals for the archetypes' values. The names here are the stored format."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from fairaa_dask.storage.codec import Record


@dataclass(frozen=True, eq=False)
class Intervals:
    """The bounds of each archetype's values, each of shape (K, d), in the data's own units."""

    lower: np.ndarray
    upper: np.ndarray
    level: float
    """How often an interval should hold its target, such as 0.9."""
    n_resamples: int
    resample_rows: int
    """The rows in each resample."""
    source_rows: int
    """The rows that they were drawn from: all that were fitted, or else the fit's sample."""
    whole: bool
    """Whether those were all the rows."""
    block_length: int | None = None
    """The consecutive times that were drawn together for a half, or 0 if rows had no times.

    It is absent from intervals that came from small resamples with replacement.
    """

    def sentence(self) -> str:
        """Say what was resampled, and what the intervals are for."""
        source = f"{'the' if self.whole else 'a sample of'} {self.source_rows:,} rows"
        start = f"{self.level * 100:g}% intervals, from {self.n_resamples:,} refits, each on"
        if self.block_length is None:
            return (
                f"{start} {self.resample_rows:,} rows drawn with replacement from {source}. They "
                "can be far too wide or too narrow; fit again for better ones."
            )
        drawn = ", taken as independent"
        if self.block_length > 1:
            drawn = f", in blocks of {self.block_length:,} consecutive times"
        return (
            f"{start} a random half of {source}{drawn}. They are for the mean of each value over "
            "samples of this size; with many more rows, archetypes can lie elsewhere."
        ) + " A sample may make them wider than they need be." * (not self.whole)

    def add_to(self, record: Record) -> None:
        """Store the intervals in a result's record."""
        facts = (each.name for each in fields(self) if each.name not in ("lower", "upper"))
        record.attrs["intervals"] = {name: getattr(self, name) for name in facts}
        record.add("archetypes_lower", "archetype feature", self.lower)
        record.add("archetypes_upper", "archetype feature", self.upper)

    @classmethod
    def read(cls, record: Record) -> Self | None:
        """Return the intervals that a record holds, if any."""
        facts = record.attrs.get("intervals")
        return facts and cls(record["archetypes_lower"], record["archetypes_upper"], **facts)
