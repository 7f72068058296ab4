"""The package's exceptions and warnings, and how their messages name an option."""

import importlib
import re
from collections.abc import Iterator
from typing import Any

_STRING = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_QUOTED_OR_OPTION = re.compile(
    rf"(?<!\w)(?:{_STRING}|“[^”\n]*”)(?!\w)|(?P<option>`[a-z_]+(?:=(?:{_STRING}|[^`'\"\n])+)?`)"
)


def option(name: str, value: object) -> str:
    """Write an option and its value for a message, as Python takes them: `missing='drop'`.

    A message names an option between backticks, with or without a value, and never as a flag.
    The command rewrites such names as its own flags when it prints them.
    """
    return f"`{name}={value!r}`"


def required(module: str, extra: str, purpose: str) -> Any:
    """Import an optional library, or raise an error that names the extra which installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {module}. Run: pip install 'fairaa-dask[{extra}]'"
        ) from error


def around_options(text: str) -> Iterator[tuple[str, bool]]:
    """Cut a message into parts, and say of each whether it names an option, backticks included.

    What stands in quotes is the user's own text, and names none.
    """
    start = 0
    for found in _QUOTED_OR_OPTION.finditer(text):
        if found["option"]:
            yield from ((text[start : found.start()], False), (found["option"], True))
            start = found.end()
    yield text[start:], False


class FairAAError(Exception):
    """The base of all errors that a user can mend. Commands print it and exit with status 2."""


class InputError(FairAAError, ValueError):
    """The data or a setting cannot be used."""


class InputTypeError(InputError, TypeError):
    """The data are of a kind that cannot be used."""


class StoreError(FairAAError, OSError, ValueError):
    """A store cannot be read or written, or is not what it should be."""


class DataChangedError(StoreError):
    """The data are no longer those that the first read saw."""


class ClusterError(FairAAError, RuntimeError):
    """The scheduler or its workers cannot do the work."""


class DataWarning(UserWarning):
    """The data were used, but something about them deserves a look."""
