"""A command stops cleanly on Ctrl-C or SIGTERM, and says how to resume."""

import _thread
import functools
import shlex
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, cast

import click

from fairaa_dask.cli.options import Command
from fairaa_dask.errors import FairAAError, StoreError

_STOPS = (signal.SIGINT, signal.SIGTERM)
_REPEAT_AFTER = 0.1
"""Seconds in which the main thread leaves the finaliser that swallowed an interrupt."""


def resumable(command: Command) -> Command:
    """Add --checkpoint, and say how to go on after Ctrl-C or SIGTERM."""

    @functools.wraps(command)
    def stoppable(**values: Any) -> None:
        with stopping_on_signals(_how_to_resume(values["checkpoint"])):
            command(**values)

    option = click.option(
        "--checkpoint",
        metavar="DIR",
        help="Save the progress here after each pass. The same command, run again, resumes.",
    )
    return cast(Command, option(stoppable))


@contextmanager
def stopping_on_signals(advice: str) -> Iterator[None]:
    """Unwind the block, which cancels its tasks, and exit as a shell expects: 128 + the signal.

    A second signal ends the process at once.
    """
    received: list[signal.Signals] = []

    def stop(number: int, _frame: FrameType | None) -> None:
        received.append(signal.Signals(number))
        for each in _STOPS:
            signal.signal(each, signal.SIG_DFL)
        raise KeyboardInterrupt

    def repeat_if_swallowed(unraisable: Any) -> None:
        """Interrupt again if Python dropped the interrupt, as it does in a finaliser."""
        if received and isinstance(unraisable.exc_value, KeyboardInterrupt):
            signal.signal(received[0], stop)
            threading.Timer(_REPEAT_AFTER, _thread.interrupt_main, [received[0]]).start()
        else:
            earlier_hook(unraisable)

    earlier_hook, sys.unraisablehook = sys.unraisablehook, repeat_if_swallowed
    in_main_thread = threading.current_thread() is threading.main_thread()
    earlier = {each: signal.signal(each, stop) for each in _STOPS if in_main_thread}
    try:
        yield
    except BaseException as error:
        # A library may turn the interrupt into an error of its own.
        if not received:
            raise
        click.echo(f"\nStopped by {received[0].name}. {advice}", err=True)
        raise click.exceptions.Exit(128 + received[0]) from error
    finally:
        sys.unraisablehook = earlier_hook
        for each, handler in earlier.items():
            signal.signal(each, handler)


@contextmanager
def keeping_status_one() -> Iterator[None]:
    """Let no failure in the block end with status 1, which a command keeps for its verdict.

    Python and click would give that status to a crash, to Ctrl-C and to a closed pipe.
    """
    try:
        yield
    except (FairAAError, click.ClickException, click.exceptions.Exit):
        raise
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except OSError as error:
        raise StoreError(str(error)) from error
    except Exception:
        traceback.print_exc()
        sys.exit(2)


def command_line() -> str:
    """Return the running command as it can be typed again."""
    return shlex.join(["fairaa", *sys.argv[1:]])


def _how_to_resume(checkpoint: str | None) -> str:
    if checkpoint is None:
        return "Nothing was saved. With --checkpoint DIR, a stopped run can resume."
    return f"To resume, run the same command again:\n  {command_line()}"
