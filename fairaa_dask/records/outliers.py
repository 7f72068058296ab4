"""How many rows `trim` set aside, in all and by group."""

from dataclasses import dataclass

_NAMED_GROUPS = 6
"""The most groups that the sentence names, which are those that lost the largest share."""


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
class Outliers:
    """The outliers among all rows that have weight, and among those of each group."""

    total: OutlierCount
    groups: tuple[OutlierCount, ...]

    def sentence(self) -> str:
        """State the counts, beginning with the group on which trimming fell hardest."""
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
