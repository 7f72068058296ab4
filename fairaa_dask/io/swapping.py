"""Putting a finished draft in a store's place: by renaming, or by copying where nothing renames.

A draft's folder holds the store as `new`. `check` raises unless the target may be replaced, and
says whether there is anything to replace.
"""

import errno
import json
import random
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from fairaa_dask.errors import StoreError
from fairaa_dask.io.claims import Claim, claimed, claims_beside, in_parallel, remove_files
from fairaa_dask.io.locations import filesystem, is_url
from fairaa_dask.io.manifests import KIND, MANIFEST, own_attributes
from fairaa_dask.io.syncing import sync
from fairaa_dask.settings import setting

Check = Callable[[], bool]

DESKTOP_FILE = re.compile(r"\.DS_Store|Thumbs\.db|desktop\.ini|\._.+")
"""What a file manager leaves in a folder that it shows. It is nobody's work."""

_ROOT, _TURN = "zarr.json", "copying"


def root_attributes(location: str) -> dict[str, Any]:
    """Those of the store or Zarr group at `location`. Anything else has none."""
    root, manifest = _stored(location), _stored(f"{location}/{MANIFEST}")
    try:
        return own_attributes(root, manifest)
    except (ValueError, TypeError):
        return {}


def _stored(location: str) -> dict[str, Any]:
    fs, path = filesystem(location)
    try:
        return dict(json.loads(fs.cat_file(f"{path}/{_ROOT}"))["attributes"])
    except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError):
        return {}


def swap(draft: Claim, target: str, check: Check) -> None:
    if is_url(target):
        _take_turn(draft, target)
        _copy(draft, draft, target, replacing=check())
    else:
        _rename(draft, Path(target), check)


def is_awaited(draft: Claim, target: str) -> bool:
    """Whether an earlier result has given way to this draft, which is not yet in its place."""
    if not is_url(target):
        halves = (Path(draft.location, half).exists() for half in ("old", "new"))
        return all(halves) and not Path(target).exists() and draft.intact
    try:
        return root_attributes(target).get("replaced_by") == draft.name
    except OSError:
        return True  # it may be the only whole copy


def recover(target: str) -> None:
    """Finish the swap that a killed run began, and clear what such runs left."""
    for draft in claims_beside(target):
        with suppress(PermissionError):  # it is another user's
            if draft.abandoned:
                _finish(draft, target)
                if not is_awaited(draft, target):
                    draft.remove_if_possible()


def _finish(draft: Claim, target: str) -> None:
    if not is_awaited(draft, target):
        return
    if is_url(target):
        with claimed(target) as own:
            _take_turn(own, target)
            if is_awaited(draft, target) and draft.intact:
                _copy(draft, own, target, replacing=True)
    else:
        with suppress(FileNotFoundError):  # another run was quicker
            _moved_in(Path(draft.location, "new"), Path(target))


def _still_ours(claim: Claim, target: str) -> None:
    if not claim.intact:
        raise StoreError(
            f"Cannot write {target}: its draft was removed, by hand or by another run that took "
            "this one for dead. Run it again."
        )


def _rename(draft: Claim, target: Path, check: Check) -> None:
    """A rename never replaces a folder that has content, so two runs cannot mix their files."""
    new, old = Path(draft.location, "new"), Path(draft.location, "old")
    try:
        while True:
            _still_ours(draft, str(target))
            if check():
                if old.exists():  # another run has slipped in since we moved the first away
                    old.rename(old.with_name(f"older-{time.time_ns()}"))
                with suppress(FileNotFoundError):
                    target.rename(old)
            if _moved_in(new, target):
                return
    except BaseException:
        if old.exists() and not target.exists():
            old.rename(target)
        raise


def _moved_in(new: Path, target: Path) -> bool:
    with suppress(FileNotFoundError):
        for entry in target.iterdir():
            if DESKTOP_FILE.fullmatch(entry.name):
                entry.unlink(missing_ok=True)
    with suppress(OSError):
        target.rmdir()
    try:
        new.rename(target)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            return False
        raise
    sync(target.parent)  # before the old store is removed
    return True


def _take_turn(own: Claim, target: str) -> None:
    """Be the only run that copies to `target`: say so first, and then look for others who do."""
    while True:
        own.write(_TURN, b"{}")
        rivals = [claim for claim in claims_beside(target) if claim != own and _copying(claim)]
        if not rivals:
            return
        own.delete(_TURN)
        _outwait(rivals[0])
        time.sleep(random.SystemRandom().uniform(0, 0.3))  # two that gave way must not meet again


def _copying(claim: Claim) -> bool:
    return claim.read(_TURN) is not None and claim.intact and not claim.abandoned


def _outwait(rival: Claim) -> None:
    """A rival that has fallen silent loses its draft, and with it the means to copy any more."""
    beat, heard = rival.read("beat"), time.monotonic()
    while _copying(rival):
        time.sleep(0.2)
        if (latest := rival.read("beat")) != beat:
            beat, heard = latest, time.monotonic()
        elif time.monotonic() - heard > setting("lease-seconds"):
            rival.delete("claim")
            rival.remove_if_possible()


def _copy(draft: Claim, own: Claim, target: str, *, replacing: bool) -> None:
    """Unmark the target, empty it, copy the arrays, and copy the root with its mark last."""
    fs, path = filesystem(target)
    _, source = filesystem(f"{draft.location}/new")
    keys = [key.removeprefix(source) for key in fs.find(source)]
    own.write(_TURN, _unmarked_root(draft, target, replacing))
    _still_ours(own, target)
    fs.cp_file(f"{filesystem(own.location)[1]}/{_TURN}", f"{path}/{_ROOT}")
    remove_files(target, set(fs.find(path)) - {f"{path}/{_ROOT}"})
    in_parallel(lambda key: fs.cp_file(source + key, path + key), set(keys) - {f"/{_ROOT}"})
    copied = set(fs.find(path))
    _still_ours(own, target)
    _still_ours(draft, target)
    if not copied.issuperset(path + key for key in keys):
        raise StoreError(f"Cannot write {target}: files vanished as they were copied there.")
    fs.cp_file(f"{source}/{_ROOT}", f"{path}/{_ROOT}")


def _unmarked_root(draft: Claim, target: str, replacing: bool) -> bytes:
    old, new = root_attributes(target), root_attributes(f"{draft.location}/new")
    attributes = {
        **{name: new[name] for name in (KIND, "format_version")},
        "complete": False,
        "members": sorted({*old.get("members", ()), *new["members"]}),
        "replaced_by": draft.name if replacing else None,
    }
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()
