"""What a survey calls its columns and their values, for everything that a person reads."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

_LONGEST = 50
"""A longer label is cut in the middle, since the items of one question differ at their end."""


@dataclass(frozen=True)
class Codebook:
    """The labels that a file gave to its columns and codes, of which there may be none.

    Categories and groups need no look-up, as they are read as their labels.
    """

    variable_labels: Mapping[str, str] = field(default_factory=dict)
    """The whole text of a column's question or variable label, by the column's name."""
    value_labels: Mapping[str, Mapping[float, str]] = field(default_factory=dict)
    """The label of each point on a numeric column's scale."""
    categories: Mapping[str, tuple[str, object]] = field(default_factory=dict)
    """The column and the category of each one-hot feature."""

    def label(self, name: str) -> str:
        """Return the short label of a column, an attribute or a feature, or else its name."""
        column, category = self.categories.get(name, (name, None))
        if column not in self._short:
            return name
        return self._short[column] if category is None else f"{self._short[column]}: {category}"

    def answer(self, name: str, value: float) -> str | None:
        """Return the label of the whole number nearest to a value of a feature, if it has one."""
        return self.value_labels.get(name, {}).get(round(value, 0))

    @cached_property
    def _short(self) -> dict[str, str]:
        """The labels on one line. Those that would read alike begin with their column's name."""
        short = {name: _shortened(text) for name, text in self.variable_labels.items()}
        uses = Counter(short.values())
        return {name: x if uses[x] == 1 else f"{name} {x}" for name, x in short.items()}


def _shortened(text: str) -> str:
    text = " ".join("".join(x if x.isprintable() else " " for x in text).split())
    if len(text) <= _LONGEST:
        return text
    start, end = text[: _LONGEST // 2], text[-(_LONGEST // 2) :]
    return f"{start.rpartition(' ')[0] or start} … {end.partition(' ')[2] or end}"
