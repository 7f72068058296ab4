"""What the user can say of a table: how its files were saved, and what its columns mean."""

import codecs
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fairaa_dask.errors import InputError, option
from fairaa_dask.inputs.attributes.kinds import KindSetting
from fairaa_dask.inputs.encoder import Missing, Unseen
from fairaa_dask.inputs.encoder.wording import listed

_LISTS = ("names", "columns", "exclude", "categorical", "as_is", "sensitive")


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
    ordinal: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The words of each column of answers, from the lowest to the highest."""
    as_is: tuple[str, ...] = ()
    sensitive: tuple[str, ...] = ()
    sensitive_from_file: bool = False
    sensitive_kind: KindSetting = "auto"
    missing: Missing | None = None
    unseen: Unseen | None = None
    guesses: Guesses | None = None
    takes_remembered: bool = False
    """Whether a model's attributes and weights are read if the tables have them, needed or not."""
    infers: bool = True
    """Whether IDs, codes, units and spellings are inferred, or columns are taken as they stand."""

    def __post_init__(self) -> None:
        for name in _LISTS:
            object.__setattr__(self, name, _texts(getattr(self, name)))
        object.__setattr__(self, "na", na_markers(self.na))
        object.__setattr__(self, "ordinal", _orders(self.ordinal))
        if self.sep is not None and (len(self.sep) != 1 or self.sep in '"\r\n'):
            raise InputError(f"`sep` must be one character, such as ';' or tab, not {self.sep!r}.")
        if self.encoding is not None:
            _check_encoding(self.encoding)

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding or "utf-8").name in ("utf-8", "utf-8-sig")


def _texts(given: Any) -> tuple[str, ...]:
    """Return one value or several as texts."""
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return () if given is None else tuple(map(str, given if several else [given]))


def na_markers(na: Any) -> tuple[str, ...]:
    """Return the markers of missing values, with those of a dict as COLUMN=VALUE."""
    if not isinstance(na, Mapping):
        return _texts(na)
    return tuple(f"{column}={value}" for column, own in na.items() for value in _texts(own))


def _orders(ordinal: Any) -> dict[str, tuple[str, ...]]:
    if not isinstance(ordinal, Mapping):
        raise InputError("`ordinal` must be a dict, such as {'Q1': ['No', 'Maybe', 'Yes']}.")
    orders = {str(x): tuple(map(str.strip, _texts(words))) for x, words in ordinal.items()}
    for name, words in orders.items():
        if len(words) < 2 or len(set(words)) < len(words) or "" in words:
            raise InputError(
                f"`ordinal` needs two or more different words for {name!r}, from the "
                f"lowest to the highest, and has {listed(words) or 'none'}."
            )
    return orders


def _check_encoding(encoding: str) -> None:
    try:
        "text".encode(encoding)
    except LookupError:
        raise InputError(
            f"{option('encoding', encoding)} is not known. Try cp1252, latin-1 or utf-16."
        ) from None
