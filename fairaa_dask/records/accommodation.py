"""Archetypes as mannequins: whom they cover, and whether other rows would do as well.

The fields' names are a stored format.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

ALL_MEASURES = "all measures"
"""What stands for a measure's name in the table's rows of joint coverage."""

_MANY_MEASURES = 12
"""With more, the share that is covered on all of them at once says little."""
_AS_GOOD = 0.02
"""Sets of rows whose explained variances differ by less are called about as good."""


@dataclass(frozen=True)
class RivalRows:
    """The best set of archetypoids that was found among the sample's rows that were not chosen."""

    cost: float
    """The share of the variance by which its objective is worse. On a sample it may be negative."""

    def sentence(self) -> str:
        """Say whether the choice of rows is clear."""
        points = f"{100 * self.cost:.1f} points less" if self.cost >= 0.0005 else "as much"
        found = f"with none of these rows explains {points} of the variance."
        if self.cost >= _AS_GOOD:
            return f"The choice of rows matters: the best set that was found {found}"
        return f"Several sets of rows are about as good, so seeds may differ: one {found}"


@dataclass(frozen=True, eq=False)
class GroupCoverage:
    """Where K archetypes lie within one group on f measures, with those who were set aside."""

    label: str
    """It is "all rows", or an attribute and its group, such as "sex=Female"."""
    percentiles: np.ndarray
    """The percentage of the group below each archetype, with half of any ties: shape (K, f)."""
    covered: np.ndarray
    """The share from the lowest archetype to the highest, both included, of shape (f,)."""
    jointly: float
    """The share that is within that range on every measure that it has."""

    def covered_text(self, j: int) -> str:
        """Write the share that is covered on measure j, or a dash if the group lacks it."""
        return _percentage(self.covered[j])

    def percentile_text(self, k: int, j: int) -> str:
        """Write archetype k's percentile on measure j."""
        return _percentage(self.percentiles[k, j] / 100).removesuffix("%")


@dataclass(frozen=True, eq=False)
class Accommodation:
    """The share of each group that lies within the range of the archetypes."""

    share: float
    """The share of each group that was fitted, which is `accommodate`."""
    measures: tuple[str, ...]
    values: np.ndarray
    """The archetypes' measures, of shape (K, f), in the data's units."""
    groups: tuple[GroupCoverage, ...]
    """All rows, and then each attribute's groups."""

    def sentence(self) -> str:
        """Say who was fitted, and how many are covered."""
        (everyone, *groups), count = self.groups, len(self.measures)
        of = "each group" if groups else "the rows"
        fitted = f"the {self.share * 100:g}% of {of} that lie nearest by Mahalanobis distance"
        text = f"The archetypes were fitted to {fitted if self.share < 1 else 'all rows'}."
        low, high = (_percentage(end(everyone.covered)) for end in (np.nanmin, np.nanmax))
        by_group = ", ".join(f"{x.jointly:.1%} of {x.label}" for x in groups)
        text += (
            f" Their range covers {low} to {high} of all rows on a single measure, and "
            f"{everyone.jointly:.1%} on all {count:,} at once"
            if count > 1
            else f" Their range covers {low} of all rows"
        )
        many = " Few people are within range on so many measures, so fit those that matter."
        return text + f" ({by_group})" * bool(groups) + "." + many * (count > _MANY_MEASURES)

    def least_covered(self, count: int) -> np.ndarray:
        """Return, in their order, so many measures on which the fewest of all rows are covered."""
        return np.sort(np.argsort(self.groups[0].covered, kind="stable")[:count])

    def legend(self, shown: np.ndarray) -> str:
        """Say what a table of the coverage and the percentiles on these measures holds."""
        some = f" These are the {len(shown)} measures that cover least; the export has all."
        return (
            "“Covered” is the share of the group that lies from the lowest archetype to the "
            "highest, counting those who were set aside. The other columns give each archetype's "
            "percentile in the group."
        ) + some * (len(shown) < len(self.measures))

    def frame(self, names: Sequence[str] | None = None) -> pd.DataFrame:
        """Return a table with a row for each group and measure, and for all measures at once."""
        names, tables = names or [f"archetype_{k}" for k in range(len(self.values))], []
        for group in self.groups:
            columns = {"measure": self.measures, "share_covered": group.covered}
            columns |= {"lowest": self.values.min(axis=0), "highest": self.values.max(axis=0)}
            columns |= {f"percentile[{x}]": group.percentiles[k] for k, x in enumerate(names)}
            jointly = pd.DataFrame({"measure": [ALL_MEASURES], "share_covered": group.jointly})
            tables.append(pd.concat([pd.DataFrame(columns), jointly]).assign(group=group.label))
        frame = pd.concat(tables).set_index(["group", "measure"])
        frame.attrs = {"note": self.sentence()}
        return frame


def _percentage(share: float) -> str:
    """Write a share, with a second decimal where one would read as nobody or everybody."""
    return "–" if np.isnan(share) else f"{share:.{1 + (0 < min(share, 1 - share) < 0.001)}%}"
