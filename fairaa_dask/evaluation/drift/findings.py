"""What a comparison of new rows with a fit found, as an object, as text and as JSON."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from fairaa_dask.inputs.encoder.wording import counted
from fairaa_dask.records.identity import Identity
from fairaa_dask.storage.codec import plain, to_json

_PRINTED = 12
"""The most changes that the text spells out."""


class Topic(StrEnum):
    """What a check compares."""

    VALUES = "values"
    GAPS = "gaps"
    UNSEEN_LABELS = "unseen labels"
    DROPPED_ROWS = "dropped rows"
    OUTLIERS = "outliers"
    SEGMENTS = "segments"
    EXPLAINED_VARIANCE = "explained variance"
    GROUPS = "groups"
    LEAK = "leak"


@dataclass(frozen=True)
class Compared:
    """One figure, of the fit's rows and of the new ones. A figure that is unknown is None."""

    label: str
    fit: float | None
    new: float | None


@dataclass(frozen=True)
class DriftCheck:
    """The comparison of one column, of one attribute, or of the rows as a whole."""

    topic: Topic
    name: str | None
    """The column or the attribute."""
    drifted: bool
    sentence: str
    figures: tuple[Compared, ...] = ()
    shares: tuple[Compared, ...] = ()
    """How the rows' weight falls into the segments, the groups, the labels or bins of values."""


@dataclass(frozen=True, repr=False)
class Drift:
    """How new rows differ from those that a model was fitted to. Print it, or use `drifted`."""

    identity: Identity
    """That of the model."""
    data: str | None
    """The name of the new rows' file, if they came from one."""
    date: str
    n_rows: int
    """The new rows that could be used."""
    n_fit_rows: int
    checks: tuple[DriftCheck, ...]
    notes: tuple[str, ...]
    """Sentences on what was not checked, and on the figures that are estimates."""

    @property
    def drifted(self) -> bool:
        """Whether any check found a change."""
        return bool(self.changes)

    @property
    def changes(self) -> list[DriftCheck]:
        """The checks that found a change, with those of single columns first."""
        return [each for each in self.checks if each.drifted]

    @property
    def columns(self) -> list[str]:
        """The names of the columns whose values, gaps or labels have changed."""
        of_columns = (Topic.VALUES, Topic.GAPS, Topic.UNSEEN_LABELS)
        return list(dict.fromkeys(x.name for x in self.changes if x.name and x.topic in of_columns))

    def of(self, *topics: str) -> list[DriftCheck]:
        """Return the checks of these topics."""
        return [each for each in self.checks if each.topic in topics]

    def headline(self) -> str:
        """Say in a sentence whether the rows have changed."""
        rows = counted(self.n_rows, "row" if self.data else "new row")
        rows += f" of {self.data}" if self.data else ""
        if not self.drifted:
            return f"No drift: none of {len(self.checks):,} checks found a change in the {rows}."
        count = f"{len(self.changes):,} of {len(self.checks):,}"
        return f"Drift: {count} checks found a change in the {rows}."

    def to_json(self) -> dict[str, Any]:
        """Return everything as the dicts and lists of strict JSON."""
        found = {"drifted": self.drifted, "columns": self.columns, **to_json(self)}
        return dict(plain(found))

    def __repr__(self) -> str:
        changes = [f"  - {each.sentence}" for each in self.changes]
        if more := changes[_PRINTED:]:
            changes[_PRINTED:] = [f"  - And {len(more):,} more."]
        whole = self.of(Topic.EXPLAINED_VARIANCE, Topic.SEGMENTS, Topic.GROUPS, Topic.LEAK)
        steady = [f"  - {each.sentence}" for each in whole if not each.drifted]
        if columns := sum(each.name not in self.columns for each in self.of(Topic.VALUES)):
            steady.append(f"  - The values of {counted(columns, 'column')}.")
        steady = ["No change found in:" if changes else "Compared:"] * bool(steady) + steady
        lines = [self.headline(), *changes, *steady, *self.notes, f"{self.identity.line()}."]
        return "\n".join(lines)
