"""Quoting values, names and settings for a message."""

import re
import shlex
from collections.abc import Iterable, Sequence

_EMAIL = re.compile(r"[\w.+-]+@[\w-]+\.[\w.-]+")
_IN_PYTHON = {"weights": "sample_weight", "sensitive": "sensitive_features"}


def listed(values: Iterable[object], most: int = 8) -> str:
    """Quote the first few values for a message."""
    items = list(values)
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(shown(item) for item in items[:most]) + rest


def shown(value: object) -> str:
    """Quote a value for a message, with control characters spelled out and no e-mail address."""
    if not isinstance(value, str):
        return repr(value)
    return repr(_EMAIL.sub("…@…", value[:60]) + "…" * (len(value) > 60))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def setting_text(name: str, value: str | Sequence[str], *, in_python: bool) -> str:
    """Write a setting and its value, or its list of values, as the user would type them."""
    if in_python:
        return f"{_IN_PYTHON.get(name, name)}={value if isinstance(value, str) else list(value)!r}"
    flag = f"--{name.replace('_', '-')}"
    if not isinstance(value, str):
        value = ",".join('"' + x.replace('"', '""') + '"' if "," in x else x for x in value)
    return f"{flag}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"
