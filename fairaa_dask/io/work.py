"""Scratch folders for copies of the data, removed when their owner is done or found dead."""

import os
import re
import shutil
import tempfile
import threading
import time
import weakref
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from fairaa_dask.errors import StoreError
from fairaa_dask.io.claims import OWNER, claimed, claims_beside, has_ended, this_process
from fairaa_dask.io.locations import Location, is_url, resolve

_TOUCHED = "_touched"
"""Ends the name of a folder whose owner, while it lives, keeps setting its modification time."""

_TOUCH_SECONDS = 600
_SILENT_SECONDS = 2 * 24 * 3600
"""After this, another machine's folder is taken for dead. A job may be suspended for a day."""

_live: weakref.WeakValueDictionary[str, tempfile.TemporaryDirectory[str]] = (
    weakref.WeakValueDictionary()
)


def work_folder(work_dir: Location | None) -> tempfile.TemporaryDirectory[str]:
    """Make a fresh folder in `work_dir`, or in the system's temporary folder."""
    if work_dir is not None and is_url(work_dir):
        raise StoreError(f"This work needs a folder on disk, which {resolve(work_dir)} is not.")
    try:
        parent = Path(tempfile.gettempdir() if work_dir is None else resolve(work_dir))
        parent.mkdir(parents=True, exist_ok=True)
        _clear_abandoned(parent)
        prefix = f"fairaa-{this_process()}-"
        folder = tempfile.TemporaryDirectory(_TOUCHED, prefix, parent, ignore_cleanup_errors=True)
    except OSError as error:
        raise StoreError(f"Cannot use {work_dir} as the work folder: {error}") from error
    _live[folder.name] = folder
    _keep_touching(os.getpid())
    return folder


@cache
def _keep_touching(pid: int) -> None:
    """Start the one thread of this process that shows its folders to be in use."""

    def touch() -> None:
        while True:
            time.sleep(_TOUCH_SECONDS)
            for name in _live.copy():
                with suppress(OSError):
                    os.utime(name)

    threading.Thread(target=touch, name="fairaa-work", daemon=True).start()


def _clear_abandoned(parent: Path) -> None:
    for folder in parent.glob("fairaa-*"):
        if match := re.fullmatch(rf"fairaa-({OWNER})-\w+", folder.name):
            ended = has_ended(match[1])
            with suppress(OSError):
                if ended or (ended is None and _is_silent(folder)):
                    shutil.rmtree(folder, ignore_errors=True)


def _is_silent(folder: Path) -> bool:
    return folder.name.endswith(_TOUCHED) and time.time() - folder.stat().st_mtime > _SILENT_SECONDS


class RemoteFolder:
    """A work folder under a URL, for a cluster that shares nothing but object storage."""

    def __init__(self, work_dir: Location) -> None:
        beside, stack = f"{resolve(work_dir)}/fairaa", ExitStack()
        try:
            self.name = stack.enter_context(claimed(beside)).location
        except OSError as error:
            raise StoreError(f"Cannot use {work_dir} as the work folder: {error}") from error
        self.cleanup = weakref.finalize(self, stack.close)
        with suppress(OSError):
            for claim in claims_beside(beside):
                if claim.abandoned:
                    claim.remove_if_possible()
