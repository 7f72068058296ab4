"""Writing to disk atomically: a draft is synced first and renamed last, so no part is ever seen.

Every single file goes through `replacing`. Stores, which are folders, go through
`publishing.publishing`, which uses the same checks and syncs.
"""

import errno
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fairaa_dask.errors import FairAAError, StoreError
from fairaa_dask.storage.locations import Location

_NAME_CHARACTERS = 50
"""A draft's name keeps this much of its target's, to stay within 255 bytes in any script."""

_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO)


def draft_prefix(target: Path) -> str:
    """Return how the names of the drafts of `target` begin."""
    return f".{target.name[-_NAME_CHARACTERS:]}."


@contextmanager
def replacing(target: Path, tag: str | None = None) -> Iterator[Path]:
    """Yield a hidden path to write, which replaces `target` if the block ends without an error.

    `tag` sets this draft's name apart from those of other writers, and is random by default.
    """
    draft = target.with_name(f"{draft_prefix(target)}{tag or uuid.uuid4().hex}.part")
    try:
        yield draft
        sync(draft)
        draft.replace(target)
        sync(target.parent)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def attempting(action: str) -> Iterator[None]:
    """Turn an OSError in the block into a StoreError that says "Cannot `action`", and why."""
    try:
        yield
    except FairAAError:
        raise
    except OSError as error:
        raise StoreError(f"Cannot {action}: {error}") from error


def check_creatable(folder: Path, what: Location) -> None:
    """Raise unless files can be made in `folder`, which need not exist yet."""
    nearest = next(each for each in (folder, *folder.parents) if each.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise StoreError(f"Cannot write {what}: {nearest} is not a writable folder.")


def sync(path: Path) -> None:
    """Wait until a file's bytes, or a folder's names, are on the disk."""
    if not path.is_dir():
        _fsync(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
        return
    try:
        _fsync(path, os.O_RDONLY)
    except OSError as error:  # Windows and some network file systems cannot sync a folder at all
        if error.errno in _DISK_FAULTS:
            raise


def _fsync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
