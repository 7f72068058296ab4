"""The names that a user gives to archetypes."""

from collections import Counter
from typing import Any

from fairaa_dask.errors import InputError, InputTypeError
from fairaa_dask.storage.codec import Record
from fairaa_dask.storage.locations import Location
from fairaa_dask.storage.publishing import publish_attributes

NAMES = "archetype_names"
"""The attribute of a store that holds the names, if the archetypes have any."""

NAME = "archetype_name"
"""The column of a table, or the coordinate of a Dataset, that holds them."""

_LONGEST = 80
"""A name heads a column and a plot's panel, where a longer one would not fit."""


def checked_names(names: Any, K: int) -> tuple[str, ...] | None:
    """Return one distinct name for each of K archetypes, or None for no names."""
    if names is None:
        return None
    if isinstance(names, str | dict | set) or not hasattr(names, "__iter__"):
        raise InputTypeError(
            f"Give the archetypes' names as a list, in their order, not {names!r}."
        )
    names = list(names)
    if len(names) != K:
        raise InputError(f"{K} archetypes need {K} names, not {len(names)}.")
    for name in names:
        if not isinstance(name, str) or not name.strip() or not name.strip().isprintable():
            raise InputError(f"An archetype's name must be one line of text, not {name!r}.")
        if len(name) > _LONGEST:
            raise InputError(f"The name {name[:20]!r}… is longer than {_LONGEST} characters.")
    found = tuple(str(name).strip() for name in names)
    if repeated := [name for name, count in Counter(found).items() if count > 1]:
        raise InputError(f"Two archetypes cannot both be named {repeated[0]!r}.")
    return found


def store_names(store: Location, names: tuple[str, ...] | None) -> None:
    """Put names that were checked into a result or a store of mixtures, or remove those it has."""
    publish_attributes(store, {NAMES: names})


def read_names(record: Record) -> tuple[str, ...] | None:
    """Return the names that a stored record holds, if any."""
    return checked_names(record.attrs.get(NAMES), len(record["archetype"]))
