"""Quoting a user's values and names in a message, and no more of them than it needs."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from fairaa_dask.errors import option

_EMAIL = re.compile(r"[\w.+-]+@[\w-]+\.[\w.-]+")


def shown(value: object) -> str:
    """Quote a value for a message, with control characters spelled out and no e-mail address."""
    if not isinstance(value, str):
        return repr(value)
    return repr(_EMAIL.sub("…@…", value[:60]) + "…" * (len(value) > 60))


def listed(values: Iterable[Any], most: int = 8, write: Callable[[Any], str] = shown) -> str:
    """Write the first few values, and count the rest."""
    items = list(values)
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(write, items[:most])) + rest


def joined(values: Iterable[Any], write: Callable[[Any], str] = repr) -> str:
    """Write all the values as a phrase, such as 'a', 'b' and 'c'."""
    items = list(map(write, values))
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def marker_advice(text: str) -> str:
    """Advise how to make a gap of this text, unless that would quote too much of it."""
    if shown(text) != repr(text):
        return "If it is no value, empty that entry."
    return f"If it marks a missing value, say {option('na', [text])}."
