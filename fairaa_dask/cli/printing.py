"""Commands print through this module, which writes the options in a message as flags."""

import click

from fairaa_dask.cli.spelling import spelled
from fairaa_dask.errors import StoreError


def say(text: str, written: str | None = None) -> None:
    """Print `text`. `written` names what the command has saved, which a failure here leaves be."""
    try:
        click.echo(spelled(text))
    except BrokenPipeError:
        raise  # click ends quietly, as a pipeline expects
    except OSError as error:
        saved = f" {written} is written and whole." if written else ""
        raise StoreError(f"Cannot print to standard output: {error.strerror}.{saved}") from error


def note(text: str) -> None:
    """Print `text` on standard error, where it does not mix with a command's result."""
    click.echo(spelled(text), err=True)


def warn(message: object, *_: object, **__: object) -> None:
    """Print a warning as one line on standard error. It can stand in for `warnings.showwarning`."""
    note(f"Warning: {message}")
