"""The rows that `trim` set aside: how many, in all and by group, or which wild ones."""

from dataclasses import dataclass

_NAMED_GROUPS = 6
"""The most groups that the sentence names, which are those that lost the largest share."""
_NAMED_ENTRIES = 5


@dataclass(frozen=True)
class OutlierCount:
    """The outliers among some rows."""

    name: str
    outliers: int
    rows: int

    @property
    def share(self) -> float:
        return self.outliers / max(1, self.rows)


@dataclass(frozen=True)
class WildEntry:
    """A value that holds most of its column's variance."""

    row: int
    """The row's number in the source, from 0."""
    column: str | int
    value: float

    def __str__(self) -> str:
        return f"row {self.row} has {self.value:.10g} in column {self.column!r}"


@dataclass(frozen=True)
class Outliers:
    """The outliers among all rows that have weight, and among those of each group."""

    total: OutlierCount
    groups: tuple[OutlierCount, ...]
    """Empty beside `wild`, since the counts would tell the groups of the rows that it names."""
    wild: tuple[WildEntry, ...] = ()
    """The entries for which `trim="auto"` set rows aside."""

    def sentence(self) -> str:
        """State the counts, beginning with the group on which trimming fell hardest."""
        if self.wild:
            return self._of_wild_rows()
        total, groups = self.total, sorted(self.groups, key=lambda group: -group.share)
        text = (
            f"Outliers: {total.outliers:,} of {total.rows:,} rows ({total.share:.1%}). They have "
            "mixtures, but do not shape the archetypes or count in the explained variance."
        )
        if not groups:
            return text
        named = (f"{x.name} {x.outliers:,} ({x.share:.1%})" for x in groups[:_NAMED_GROUPS])
        rest = "; no other group lost a larger share" * (len(groups) > _NAMED_GROUPS)
        return f"{text} By group: {', '.join(named)}{rest}."

    def _of_wild_rows(self) -> str:
        count, named = self.total.outliers, self.wild[:_NAMED_ENTRIES]
        more = f", and there are {count - len(named):,} more" * (count > len(named))
        return (
            f"Set aside {count:,} wild row{'s' * (count != 1)}: {', '.join(map(str, named))}{more} "
            "(rows count from 0). Such a value alone holds most of its column's variance. Its row "
            "has a mixture, but does not shape the archetypes or count in the explained variance. "
            "Correct the value if it is wrong; `trim=0` keeps every row."
        )
