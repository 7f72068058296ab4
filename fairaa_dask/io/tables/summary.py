"""The account of a conversion."""

from dataclasses import asdict, dataclass
from typing import Any

from fairaa_dask.io.tables.options import listed
from fairaa_dask.io.tables.recipe import Recipe, plain


@dataclass(frozen=True)
class Conversion:
    files: tuple[str, ...]
    rows_read: int
    rows_kept: int
    rows_dropped: int
    values_filled: int
    gaps_kept: bool
    """Whether the store has NaN for the filled values, in X or beside it. Older stores lack it."""
    missing: dict[str, int]
    """The count of missing values in each used column that has any."""
    features: tuple[str, ...]
    sensitive: tuple[str, ...]
    """The names of the attributes' arrays."""
    left_out: dict[str, str]
    """Each column that is not a feature, and why."""
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    recipe: Recipe

    def lines(self) -> list[str]:
        """The summary for a person, without the warnings."""
        lines = [
            f"Read {_count(self.rows_read, 'row')} from {_count(len(self.files), 'file')}.",
            f"{_count(len(self.features), 'feature')}: {listed(self.features)}.",
        ]
        for attribute in self.recipe.sensitive:
            if attribute.array in self.sensitive:
                groups = f"{_count(len(attribute.labels), 'group')}: {listed(attribute.labels)}"
                name = repr(attribute.column) if attribute.column else "the file"
                lines.append(f"Sensitive: {name}, {groups if attribute.labels else 'continuous'}.")
        if self.missing:
            counts = [f"{name!r} {count:,}" for name, count in self.missing.items()]
            more = f" and {_count(len(counts) - 8, 'more column')}" if len(counts) > 8 else ""
            lines.append(f"Missing values: {', '.join(counts[:8])}{more}.")
        if self.rows_dropped:
            dropped = _count(self.rows_dropped, "row")
            lines.append(f"Dropped {dropped} with missing values, and kept {self.rows_kept:,}.")
        if self.values_filled:
            lines.append(f"Filled {_count(self.values_filled, 'value')} with the column's mean.")
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.left_out.items():
            by_reason.setdefault(reason, []).append(repr(name))
        lines += [f"Left out {', '.join(names)}: {why}." for why, names in by_reason.items()]
        return lines + list(self.notes)

    def to_json(self) -> dict[str, Any]:
        """Everything but the recipe, which has a JSON form of its own."""
        return {key: plain(value) for key, value in asdict(self).items() if key != "recipe"}


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
