"""The commands write their pages through this module, so that advice in them names flags."""

import shlex
from collections.abc import Sequence
from typing import Any

from fairaa_dask.cli.spelling import as_flags
from fairaa_dask.report import Choices, write_page


def write_report(result: Any, path: str, *, overwrite: bool, **choices: Any) -> None:
    """Write the report on a model or a sweep. `choices` are fields of `Choices`."""
    chosen = Choices(**choices, spell=as_flags, complete=_completed)
    write_page(result, path, chosen, overwrite=overwrite)


def _completed(command: str, needed: Sequence[str]) -> str:
    """Add to a command line those of the `needed` options that it does not set."""
    words = shlex.split(command)
    for flag, *value in (shlex.split(as_flags(named)) for named in needed):
        if not any(word.partition("=")[0] == flag for word in words):
            words[2:2] = [flag, *value]  # at the end it could follow "--", and be an input
    return shlex.join(words)
