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
