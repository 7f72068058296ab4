"""Commands print through `say`, because standard output can fail like any file."""

import click

from fairaa_dask.errors import StoreError


def say(text: str, written: str | None = None) -> None:
    """Print `text`. `written` names what the command has saved, which a failure here leaves be."""
    try:
        click.echo(text)
    except BrokenPipeError:
        raise  # click ends quietly, as a pipeline expects
    except OSError as error:
        saved = f" {written} is written and whole." if written else ""
        raise StoreError(f"Cannot print to standard output: {error.strerror}.{saved}") from error


def warn(message: object, *_: object, **__: object) -> None:
    """Print a warning as one line on standard error. It can stand in for `warnings.showwarning`."""
    click.echo(f"Warning: {message}", err=True)
