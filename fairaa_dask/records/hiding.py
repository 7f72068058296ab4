"""What a fit with `equalize="auto"` measured of its own leak, and the sentences that say so."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from fairaa_dask.records.audit import Score

CLEAR_LEAK = 0.04
"""An interval that lies wholly this far above chance shows that the attribute was not hidden."""

FOR_A_BOUND = "For a bound that holds against any classifier, use `max_leak`."
MEASURED = f"This is measured, with a 95% interval. {FOR_A_BOUND}"


class Asked(StrEnum):
    """What a classifier was asked to tell."""

    GROUPS = "groups"
    """A row's group or band, of one attribute or of their crossing."""
    PART = "part"
    """Whether a row is in one small group or one tail."""
    VALUE = "value"
    """A continuous attribute's value. The score is R², and otherwise a balanced accuracy."""


@dataclass(frozen=True)
class Reading:
    """How well something was read back on held-out rows."""

    name: str
    asked: Asked
    score: Score
    chance: float
    untested: int = 0
    """The groups that have rows, but too few to be in the score."""

    @property
    def excess(self) -> float:
        """The score less chance."""
        return self.score.value - self.chance

    @property
    def leaks(self) -> bool:
        """Whether the score is clearly above chance."""
        return self.score.low > self.chance + CLEAR_LEAK

    def __str__(self) -> str:
        score = self.score
        if self.asked is Asked.VALUE:
            return (
                f"an R² of {score.value:z.2f} ({score.low:z.2f} to {score.high:z.2f}; chance is 0)"
            )
        return (
            f"{score.value:.1%} ({score.low:.1%} to {score.high:.1%}; chance is {self.chance:.1%})"
        )


@dataclass(frozen=True)
class SmallGroup:
    """A group with too few people to be moved as exactly as the others."""

    name: str
    people: int
    reading: Reading | None
    """How well it is told from all other rows, unless it is too small to test."""

    def __str__(self) -> str:
        figure = f"read at {self.reading}" if self.reading else "too few to check"
        return (
            f"{self.name}, which counts as {self.people:,} row{'s' * (self.people != 1)}, {figure}"
        )


@dataclass(frozen=True)
class Hiding:
    """How well classifiers read the attributes back from the mixtures of held-out rows."""

    attributes: tuple[str, ...]
    method: str
    """The mixer's sentence about itself."""
    people: int
    """The rows that the mixer was learnt from, with those of one person counted once."""
    readings: tuple[Reading, ...]
    """There are none if the rows were too few to check."""
    on_X: Reading | None = None
    """The `worst` reading, made from the features in place of the mixtures."""
    pooled: Reading | None = None
    """The same from several mixtures of one ID together, if IDs repeat."""
    pooled_rows: float | None = None
    """How many those were on average. Of large data, only some of an ID's rows are gathered."""
    by_rows: Reading | None = None
    """The same with every row counted once, if the rows have unequal weights."""
    cost: float = 0.0
    """The explained variance ratio with equal mean mixtures, less that of the final ones."""
    bands: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The names of each continuous attribute's bands."""
    small_groups: tuple[SmallGroup, ...] = ()
    """The smallest of the `n_small_groups`."""
    n_small_groups: int = 0
    crossings_covered: bool = True
    leading_changes: float | None = None
    """The share of rows whose leading archetype would change with other noise, if there is any."""

    @property
    def worst(self) -> Reading | None:
        """The reading of an attribute, or of their crossing, that is farthest above chance."""
        of_groups = (each for each in self.readings if each.asked is Asked.GROUPS)
        return max(of_groups, key=lambda each: each.excess, default=None)

    @property
    def leak(self) -> float:
        """The worst reading less chance, or NaN if the rows were too few to check."""
        return self.worst.excess if self.worst else float("nan")

    @property
    def failures(self) -> list[Reading]:
        """The readings that are clearly above chance."""
        small = (each.reading for each in self.small_groups if each.reading)
        return [each for each in (*self.readings, *small) if each.leaks]

    def sentence(self) -> str:
        """State how well the attribute was read back, and the cost, for any reader."""
        verb = "cost" if self.cost > -5e-4 else "gained"
        cost = f"{verb} {100 * abs(self.cost):.1f} points of explained variance over equal means"
        if (worst := self.worst) is None:
            return (
                f"Whether {' and '.join(self.attributes)} can be read back from the mixtures is "
                f"unchecked, since the rows or the groups are too few; hiding it {cost}."
            )
        beside = f", against {self.on_X.score.value:.1%} from X" if self.on_X else ""
        return (
            f"On held-out rows, classifiers read {worst.name} back from the mixtures with a "
            f"balanced accuracy of {worst}{beside}; hiding it {cost}."
        )

    def details(self) -> list[str]:
        """The sentences that follow the first: the method, other figures and the limits."""
        return list(self._details())

    def _details(self) -> Iterator[str]:
        if self.worst:
            yield MEASURED
        if failures := self.failures:
            yield f"The fit did not hide {' or '.join(each.name for each in failures)}."
        yield self.method
        if self.leading_changes and round(self.leading_changes, 2):
            yield (
                f"With other noise, {self.leading_changes:.0%} of the rows would have another "
                "leading archetype."
            )
        for name, bands in self.bands.items():
            yield f"The bands of {name} are: {'; '.join(bands)}."
        if others := [f"{x.name} at {x}" for x in self.readings if x is not self.worst]:
            yield f"Classifiers also read {', '.join(others)}."
        for each in self.readings:
            if each.untested:
                groups = "group that is" if each.untested == 1 else "groups that are"
                yield f"The figure for {each.name} leaves out {each.untested:,} {groups} too small."
        if self.small_groups:
            more = self.n_small_groups - len(self.small_groups)
            named = [*map(str, self.small_groups), *[f"and {more:,} more"] * bool(more)]
            yield f"Small groups are hidden less exactly: {'; '.join(named)}."
        if not self.crossings_covered:
            yield (
                "Combinations of the attributes are not covered, since they have too few rows: "
                "someone who knows one attribute of a row may be able to read another."
            )
        if self.by_rows:
            yield f"These figures use the weights. With every row as one, it is {self.by_rows}."
        if self.pooled:
            yield (
                "These figures are for one row's mixture. From several rows of one ID together, "
                f"{self.pooled_rows:.0f} on average, it is read at {self.pooled}."
            )

    def __str__(self) -> str:
        return " ".join([self.sentence(), *self.details()])
