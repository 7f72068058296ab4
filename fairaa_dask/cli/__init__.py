"""This package is the `fairaa` command. It imports the scientific stack only once one runs."""

import os
import sys
import warnings
from typing import Any

import click

from fairaa_dask import __version__
from fairaa_dask.cli.commands.audit import audit
from fairaa_dask.cli.commands.convert import convert
from fairaa_dask.cli.commands.demo import demo
from fairaa_dask.cli.commands.describe import describe
from fairaa_dask.cli.commands.drift import drift
from fairaa_dask.cli.commands.export import export
from fairaa_dask.cli.commands.fit import fit
from fairaa_dask.cli.commands.name import name
from fairaa_dask.cli.commands.nearest import nearest
from fairaa_dask.cli.commands.report import report
from fairaa_dask.cli.commands.sweep import sweep
from fairaa_dask.cli.commands.transform import transform
from fairaa_dask.cli.printing import warn
from fairaa_dask.cli.spelling import spelled
from fairaa_dask.errors import FairAAError


class _Mistake(click.ClickException):
    """This is a user's mistake, which click prints as one message with exit status 2."""

    exit_code = 2


class _Commands(click.Group):
    """This group of commands turns expected errors and warnings into short messages."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        """Run, and report a refusal by the system, such as a full disk, as one message."""
        try:
            return super().main(*args, **kwargs)
        except OSError as error:
            _Mistake(str(error)).show()
            sys.exit(_Mistake.exit_code)
        finally:
            _drop_unprintable()

    def invoke(self, ctx: click.Context) -> Any:
        """Run a command, with a user's mistake as one message and a warning as one line."""
        with warnings.catch_warnings():
            warnings.showwarning = warn
            try:
                return super().invoke(ctx)
            except FairAAError as error:
                raise _Mistake(spelled(str(error))) from error


def _drop_unprintable() -> None:
    """Discard output that cannot be flushed, which Python would complain of at exit."""
    try:
        print(end="", flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@click.group(
    cls=_Commands,
    commands=[
        demo,
        fit,
        name,
        transform,
        describe,
        nearest,
        audit,
        drift,
        sweep,
        report,
        convert,
        export,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="fairaa-dask")
def main() -> None:
    """Fair archetypal analysis for data larger than memory."""
