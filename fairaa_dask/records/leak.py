"""What a fit with `max_leak` reveals of the attribute, and the sentences that say so."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fairaa_dask.inputs.encoder.wording import listed

_NAMED_GROUPS = 12
"""The most groups outside the bound that a sentence names one by one."""


@dataclass(frozen=True)
class LeftOutGroup:
    """A group with too few rows to fill the tree's leaves evenly, and outside the bound."""

    name: str
    rows: int
    bound: float
    """The best balanced accuracy between it and the largest group, on the fitted rows."""
    explained_variance: float
    """The share of its rows' squared distance from the overall mean that the model explains."""


@dataclass(frozen=True)
class Leak:
    """How well the best classifier tells two groups apart by a row's mixture. Chance is 0.5."""

    max_leak: float
    expected: float
    """Its expected balanced accuracy on new rows from the same population, for the worst pair."""
    bound: float
    """Its balanced accuracy for the worst pair, counted on the fitted rows with their weights."""
    bound_by_rows: float
    """The same count with every row as one."""
    n_cells: int
    cost: float
    """The explained variance ratio with equal mean mixtures, less that of the leaves."""
    attributes: tuple[str, ...]
    banded: tuple[str, ...] = ()
    """The continuous attributes, each of which was cut into bands."""
    left_out: tuple[LeftOutGroup, ...] = ()
    bands: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The names of those attributes' bands, if they are known."""

    @property
    def names_left_out(self) -> str:
        """The groups that the bound does not cover, as a list in words. It may be empty."""
        return listed((x.name for x in self.left_out), _NAMED_GROUPS, str)

    def sentence(self) -> str:
        """State the leak for a reader who knows nothing of the method."""
        counted = f"{self.bound:.1%}"
        if f"{self.bound_by_rows:.1%}" != counted:
            counted += f" by weight and {self.bound_by_rows:.1%} by rows"
        name = " × ".join(self.attributes)
        name = "the attribute" if name.lower() == "group" else name
        expected = f"{100 * self.expected:.1f}".removesuffix(".0")
        text = (
            "From a row's mixture alone, the best possible classifier can be expected to tell any "
            f"two groups of {name} apart with a balanced accuracy of about "
            f"{expected}% on new rows (chance is 50%; counted on the fitted rows, {counted})"
            f"{self._exceptions()}."
        )
        for name in self.banded:
            bands = f": {'; '.join(self.bands[name])}." if self.bands else " of equal weight."
            text += (
                f" The groups of {name} are bands{bands} This says nothing of values within a band."
            )
        verb = "cost" if self.cost > -5e-4 else "gained"
        return f"{text} That {verb} {100 * abs(self.cost):.1f} points of explained variance."

    def warning(self) -> str:
        """Say which groups the bound does not cover."""
        return f"`max_leak` bounds the leak at {self.bound:.1%}{self._exceptions()}."

    def _exceptions(self) -> str:
        """The clause that names the groups outside the bound, or nothing."""
        if not self.left_out:
            return ""
        named = [
            f"{group.name} ({group.rows:,} row{'s' * (group.rows != 1)}; counted, "
            f"{group.bound:.1%}; explained variance, {group.explained_variance:.1%})"
            for group in self.left_out[:_NAMED_GROUPS]
        ]
        if more := self.left_out[_NAMED_GROUPS:]:
            named.append(f"and {len(more):,} more")
        return f", leaving out groups with too few rows to count: {', '.join(named)}"
