"""Messages name options as Python takes them, and this module rewrites those as flags.

`missing='drop'` becomes --missing drop. Values are quoted for a shell, so advice can be pasted.
"""

import ast
import csv
import io
import shlex
from collections.abc import Mapping
from typing import Any

import click

from fairaa_dask.errors import around_options

_FLAGS = {
    "n": "-n",
    "n_archetypes": "-k",
    "n_landmarks": "--landmarks",
    "n_resamples": "--bootstrap",
    "random_state": "--seed",
    "sample_dims": "--sample-dim",
    "sample_weight": "--weights",
    "sensitive_features": "--sensitive",
    "use_rep": "--var",
}
"""The options whose flag is not their name in Python with dashes for underscores."""


def spelled(text: str) -> str:
    """Rewrite the options in a message as the running program's flags, and leave all else."""
    return "".join(
        as_flags(part) if is_option else part for part, is_option in around_options(text)
    )


def as_flags(named: str) -> str:
    """Rewrite one option between backticks, or return it as it is if no command has it."""
    name, equals, source = named.strip("`").partition("=")
    flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
    if (option := _options().get(flag)) is None:
        return named
    if not equals:
        return flag
    try:
        value = ast.literal_eval(source)
    except (ValueError, SyntaxError):  # such as inf, or a placeholder in capitals
        value = source
    if option.is_flag or value is None:
        return flag if value else f"no {flag}"
    return " ".join(
        f"{flag}{'=' if text.startswith('-') else ' '}{shlex.quote(text)}"
        for text in _arguments(option, value)
    )


def _options() -> dict[str, click.Option]:
    """Return the options of all commands by their flags. The running command's own prevail."""
    context = click.get_current_context()
    commands = [*getattr(context.find_root().command, "commands", {}).values(), context.command]
    options = (x for command in commands for x in command.params if isinstance(x, click.Option))
    return {flag: option for option in options for flag in option.opts}


def _arguments(option: click.Option, value: Any) -> list[str]:
    """Return what follows each use of a flag that gives `option` this value."""
    # Every option whose metavar ends in ",..." is split at commas, like a line of CSV.
    join = _csv if (option.metavar or "").endswith(",...") else ",".join
    if isinstance(value, Mapping):
        return [f"{join(_texts(key))}={join(_texts(own))}" for key, own in value.items()]
    if option.name == "na":
        return [_csv([marker]) for marker in _texts(value)]
    if option.name == "sep" and value == "\t":
        return ["tab"]
    return _texts(value) if option.multiple and join is not _csv else [join(_texts(value))]


def _texts(value: Any) -> list[str]:
    return [str(each) for each in (value if isinstance(value, list | tuple) else [value])]


def _csv(fields: list[str]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields)
    return line.getvalue()
