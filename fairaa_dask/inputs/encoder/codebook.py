"""What a survey calls its columns and their values, for everything that a person reads."""

from collections import Counter
from collections.abc import Iterable, Mapping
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
    value_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The label of each point on a numeric column's scale, by that number as text."""
    categories: Mapping[str, tuple[str, object]] = field(default_factory=dict)
    """The column and the category of each one-hot feature."""

    def label(self, name: str) -> str:
        """Return the short label of a column, an attribute or a feature, or else its name."""
        column, category = self.categories.get(name, (name, None))
        if column not in self._short:
            return name
        short = self._short[column]
        return short if category is None else f"{short}{':' * short[-1].isalnum()} {category}"

    def answer(self, name: str, value: float) -> str | None:
        """Return the label of the whole number nearest to a value of a feature, if it has one."""
        found = self.value_labels.get(name, {}).get(f"{value:z.0f}")
        return found and _shortened(found)

    def in_full(self, names: Iterable[str]) -> str:
        """Write a sentence for each of these columns that has a label, with all of its text."""
        known = (name for name in dict.fromkeys(names) if name in self._short)
        return "".join(f" {x} is “{_one_line(self.variable_labels[x])}”." for x in known)

    def is_cut(self, name: str) -> bool:
        """Tell whether `label` leaves out some of a column's text."""
        return len(_one_line(self.variable_labels.get(name, ""))) > _LONGEST

    def scales(self, names: Iterable[str]) -> str:
        """Write a sentence on the ends of each scale on which these features are answered."""
        sharing: dict[str, list[str]] = {}
        for name in (x for x in names if len(self.value_labels.get(x, ())) > 1):
            labels = self.value_labels[name]
            ends = (f"{x} is “{_shortened(labels[x])}”" for x in sorted(labels, key=float))
            lowest, *_, highest = ends
            sharing.setdefault(f"{lowest} and {highest}", []).append(name)
        if len(sharing) == 1:
            return f" On the scale of the answers, {next(iter(sharing))}."
        return "".join(
            f" In “{self.label(own[0])}”{f' and {len(own) - 1} more' * (len(own) > 1)}, {ends}."
            for ends, own in sharing.items()
        )

    @cached_property
    def _short(self) -> dict[str, str]:
        """The labels on one line. Those that would read alike begin with their column's name."""
        short = {name: _shortened(text) for name, text in self.variable_labels.items()}
        uses = Counter(short.values())
        return {name: x if uses[x] == 1 else f"{name} {x}" for name, x in short.items() if x}


def _one_line(text: str) -> str:
    return " ".join("".join(x if x.isprintable() else " " for x in text).split())


def _shortened(text: str) -> str:
    if len(text := _one_line(text)) <= _LONGEST:
        return text
    start, end = text[: _LONGEST // 2], text[-(_LONGEST // 2) :]
    return f"{start.rpartition(' ')[0] or start} … {end.partition(' ')[2] or end}"
