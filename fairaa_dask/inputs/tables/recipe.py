"""The options that a conversion takes, the summary that it returns, and quoting for messages."""

import codecs
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, get_args

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.attribute_kinds import KINDS, KindSetting
from fairaa_dask.inputs.recipe import Missing, Recipe, Unseen
from fairaa_dask.storage.codec import to_json

_LISTS = ("names", "na", "columns", "exclude", "categorical", "sensitive")


@dataclass(frozen=True)
class Guesses:
    """Asks that text be taken for categories, and these columns for their roles if they exist."""

    ids: tuple[str, ...] = ()
    """The first of these that every file has is the ID."""
    weights: str | None = None


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """The options of `fairaa convert`. None and () stand for an option that was not given."""

    encoding: str | None = None
    sep: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    sheet: str | None = None
    names: tuple[str, ...] = ()
    na: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    id: str | None = None
    weights: str | None = None
    categorical: tuple[str, ...] = ()
    sensitive: tuple[str, ...] = ()
    sensitive_from_file: bool = False
    sensitive_kind: KindSetting = "auto"
    predates_attribute_rules: bool = False
    """Whether the table is read for a checkpoint of release 0.1, and so as that release read it."""
    missing: Missing | None = None
    unseen: Unseen | None = None
    guesses: Guesses | None = None

    def __post_init__(self) -> None:
        for name in _LISTS:
            given = getattr(self, name) or ()
            values = (given,) if isinstance(given, str) else tuple(map(str, given))
            object.__setattr__(self, name, values)
        _check_choice("--decimal", self.decimal, (".", ","))
        _check_choice("--missing", self.missing, get_args(Missing))
        _check_choice("--unseen", self.unseen, get_args(Unseen))
        kinds = self.sensitive_kind
        for kind in [kinds] if isinstance(kinds, str) else kinds.values():
            _check_choice("--sensitive-kind", kind, KINDS)
        if self.sep is not None and (len(self.sep) != 1 or self.sep in '"\r\n'):
            raise InputError(f"--sep must be one character, such as ';' or tab, not {self.sep!r}.")
        if self.skip_rows is not None and self.skip_rows < 0:
            raise InputError(f"--skip-rows cannot be negative, and is {self.skip_rows}.")
        if self.encoding is not None:
            _check_encoding(self.encoding)

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding or "utf-8").name in ("utf-8", "utf-8-sig")


def _check_choice(option: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise InputError(f"{option} must be one of {listed(choices)}, not {value!r}.")


def _check_encoding(encoding: str) -> None:
    try:
        "text".encode(encoding)
    except LookupError:
        raise InputError(
            f"--encoding {encoding!r} is not known. Common ones are cp1252, latin-1 and utf-16."
        ) from None


def listed(values: Iterable[object], most: int = 8) -> str:
    """Quote the first few values for a message."""
    items = list(values)
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(shown(item) for item in items[:most]) + rest


def shown(value: object) -> str:
    """Quote a value for a message, with control characters spelled out."""
    return repr(value[:60] + "…" if isinstance(value, str) and len(value) > 60 else value)


@dataclass(frozen=True)
class Conversion:
    """The summary of a conversion, which is printed and kept in the data store."""

    files: tuple[str, ...]
    rows_read: int
    rows_kept: int
    rows_dropped: int
    values_filled: int
    gaps_kept: bool
    """Whether the store has NaN for the filled values, in X or beside it. Older stores lack it."""
    missing: dict[str, int]
    """The count of missing values in each used column that has any."""
    unseen: dict[str, int]
    """The count of categories that the recipe lacks, in each column that has any."""
    features: tuple[str, ...]
    sensitive: tuple[str, ...]
    """The names of the attributes' arrays."""
    left_out: dict[str, str]
    """Each column that is not a feature, and why."""
    columns: tuple[str, ...]
    """All the columns, in the files' order, which the features do not keep."""
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    recipe: Recipe

    def lines(self) -> list[str]:
        """Write the summary for a person, without the warnings."""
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
        """Return everything but the recipe, which has a JSON form of its own."""
        return {key: value for key, value in to_json(self).items() if key != "recipe"}


def unseen_warning(counts: Mapping[str, int]) -> str:
    """Write the warning about categories that a fit did not see, from their count by column."""
    columns = ", ".join(f"{count:,} in {name!r}" for name, count in counts.items())
    return f"Categories that the fit did not see count as missing values: {columns}."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
