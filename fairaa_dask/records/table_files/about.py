"""What a file says beside its table, in the formats that have a place for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from fairaa_dask.records.identity import Identity


@dataclass(frozen=True, kw_only=True)
class About:
    """A table's title, the model that it comes from, and what a workbook shows beside it."""

    title: str = "table"
    identity: Identity | None = None
    notes: tuple[str, ...] = ()
    """Sentences on how to read the tables."""
    sheets: Mapping[str, pa.Table] = field(default_factory=dict)
    """Further tables, by their titles."""

    @property
    def lines(self) -> list[str]:
        """The identity and the notes, for a person to read."""
        return [*([self.identity.line()] if self.identity else []), *self.notes]
