"""What makes a command safe to stop and to run again."""

import functools
import shlex
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from fairaa_dask.cli.signals import stopping_on_signals
from fairaa_dask.cli.table_options import Command
from fairaa_dask.errors import StoreError

if TYPE_CHECKING:
    from fairaa_dask.io.checkpoints import Header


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


def _how_to_resume(checkpoint: str | None) -> str:
    if checkpoint is None:
        return "Nothing was saved. With --checkpoint DIR, a stopped run can resume."
    return f"To resume, run the same command again:\n  {shlex.join(['fairaa', *sys.argv[1:]])}"


def claim_output(out: str, kind: str, values: Mapping[str, Any], *, overwrite: bool) -> bool:
    """Raise unless `out` and the checkpoint in a command's `values` may be written.

    Return whether what is at `out` may be replaced.
    """
    from fairaa_dask.cli.outputs import check_places, check_store_name
    from fairaa_dask.io.export_files import check_creatable
    from fairaa_dask.io.locations import is_url, resolve
    from fairaa_dask.io.publishing import check_target

    checkpoint = values["checkpoint"]
    check_places(values["inputs"], out, checkpoint, values["work_dir"])
    check_store_name(out)
    if checkpoint is not None:
        if checkpoint_header(checkpoint) is None and not is_url(checkpoint):
            check_creatable(Path(resolve(checkpoint)), f"the checkpoint {checkpoint}")
        check_target(out, kind, overwrite=True)  # also ends a swap that a kill interrupted
        overwrite = overwrite or own_notes(out, checkpoint) is not None
    check_target(out, kind, overwrite=overwrite)
    return overwrite


def is_written(
    out: str, checkpoint: str | None, contents: Mapping[str, Any], load: Callable[[str], object]
) -> bool:
    """Whether a run from this checkpoint left a store with these contents, which still loads."""
    if (own_notes(out, checkpoint) or {}).get("contents") != contents:
        return False
    try:
        load(out)
    except StoreError:
        return False
    return True


def own_notes(out: str, checkpoint: str | None) -> Mapping[str, Any] | None:
    """The notes in the store at `out`, if it was written from this checkpoint."""
    from fairaa_dask.io.locations import resolve
    from fairaa_dask.io.swapping import root_attributes

    if (header := checkpoint_header(checkpoint)) is None:
        return None
    notes = root_attributes(resolve(out)).get("notes")
    return notes if isinstance(notes, dict) and notes.get("checkpoint") == header.id else None


def checkpoint_header(checkpoint: str | None) -> "Header | None":
    """What the fit that began at `checkpoint` said of itself, or None if none has begun."""
    from fairaa_dask.io.checkpoint_folders import open_folder
    from fairaa_dask.io.checkpoints import read_header

    return None if checkpoint is None else read_header(open_folder(checkpoint))
