"""Writing a store so that a reader finds the old one or the whole new one, never a part."""

import errno
import json
import os
import random
import re
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import zarr

from fairaa_dask.errors import FairAAError, StoreError
from fairaa_dask.settings import setting
from fairaa_dask.storage.files import sync
from fairaa_dask.storage.format import (
    CELLS,
    KIND,
    MANIFEST,
    SWEEP,
    create_group,
    marks,
    own_attributes,
    seal,
)
from fairaa_dask.storage.leases import Lease, in_parallel, leased, leases_beside, remove_files
from fairaa_dask.storage.locations import Location, filesystem, is_url, resolve

# MERGED: Putting a finished draft in a store's place: by renaming, or by copying where nothing renames.
# MERGED:
# MERGED: A draft's folder holds the store as `new`. `check` raises unless the target may be replaced, and
# MERGED: says whether there is anything to replace.
# MERGED: What is at the place where a store is to be written, and whether it may be replaced.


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


def swap(draft: Lease, target: str, check: Check) -> None:
    if is_url(target):
        _take_turn(draft, target)
        _copy(draft, draft, target, replacing=check())
    else:
        _rename(draft, Path(target), check)


def is_awaited(draft: Lease, target: str) -> bool:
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
    for draft in leases_beside(target):
        with suppress(PermissionError):  # it is another user's
            if draft.abandoned:
                _finish(draft, target)
                if not is_awaited(draft, target):
                    draft.remove_if_possible()


def _finish(draft: Lease, target: str) -> None:
    if not is_awaited(draft, target):
        return
    if is_url(target):
        with leased(target) as own:
            _take_turn(own, target)
            if is_awaited(draft, target) and draft.intact:
                _copy(draft, own, target, replacing=True)
    else:
        with suppress(FileNotFoundError):  # another run was quicker
            _moved_in(Path(draft.location, "new"), Path(target))


def _still_ours(claim: Lease, target: str) -> None:
    if not claim.intact:
        raise StoreError(
            f"Cannot write {target}: its draft was removed, by hand or by another run that took "
            "this one for dead. Run it again."
        )


def _rename(draft: Lease, target: Path, check: Check) -> None:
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


def _take_turn(own: Lease, target: str) -> None:
    """Be the only run that copies to `target`: say so first, and then look for others who do."""
    while True:
        own.write(_TURN, b"{}")
        rivals = [claim for claim in leases_beside(target) if claim != own and _copying(claim)]
        if not rivals:
            return
        own.delete(_TURN)
        _outwait(rivals[0])
        time.sleep(random.SystemRandom().uniform(0, 0.3))  # two that gave way must not meet again


def _copying(claim: Lease) -> bool:
    return claim.read(_TURN) is not None and claim.intact and not claim.abandoned


def _outwait(rival: Lease) -> None:
    """A rival that has fallen silent loses its draft, and with it the means to copy any more."""
    beat, heard = rival.read("beat"), time.monotonic()
    while _copying(rival):
        time.sleep(0.2)
        if (latest := rival.read("beat")) != beat:
            beat, heard = latest, time.monotonic()
        elif time.monotonic() - heard > setting("lease-seconds"):
            rival.delete("claim")
            rival.remove_if_possible()


def _copy(draft: Lease, own: Lease, target: str, *, replacing: bool) -> None:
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


def _unmarked_root(draft: Lease, target: str, replacing: bool) -> bytes:
    old, new = root_attributes(target), root_attributes(f"{draft.location}/new")
    attributes = {
        **{name: new[name] for name in (KIND, "format_version")},
        "complete": False,
        "members": sorted({*old.get("members", ()), *new["members"]}),
        "replaced_by": draft.name if replacing else None,
    }
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()


_LOOKS = 20
"""Each look that fails takes another run's swap, or a `zarr.json` that has no attributes."""

_NAMED = 5
"""How many of a user's files a refusal names."""

_IN_A_MEMBER = re.compile(r"(zarr(\.json)?|c(/\d+)*|)(\.[0-9a-f]{32}\.partial)?")
"""Metadata, a chunk, a link to the member's folder, or what a killed worker left of a file."""


def is_taken(location: Location, kind: str, overwrite: bool) -> bool:
    """Whether a result is at `location`. It raises if what is there must not be replaced."""
    attributes, entries, others = _look(resolve(location))
    if not entries:
        return False
    if attributes.get(KIND) != kind:
        raise StoreError(
            f"{location} exists and is not a fairaa {kind} store, so it is never replaced. "
            "Choose another place."
        )
    unfinished = attributes.get("complete") is False
    if not overwrite and not unfinished:
        raise StoreError(
            f"{location} exists already. Replace it with --overwrite (overwrite=True in Python)."
        )
    if others := others | (entries - {"zarr.json", *attributes.get("members", ())}):
        more = f" and {len(others) - _NAMED:,} more" if len(others) > _NAMED else ""
        raise StoreError(
            f"{location} holds {', '.join(sorted(others)[:_NAMED])}{more}, which fairaa did not "
            "write, so it is not replaced. Move that away first."
        )
    return not (unfinished and is_url(location)) or bool(attributes.get("replaced_by"))


def _look(target: str) -> tuple[dict[str, Any], set[str], set[str]]:
    """The attributes, entries and foreign files of one store, though other runs may replace it."""
    for _ in range(_LOOKS):
        attributes, entries = root_attributes(target), _entries(target)
        others = _foreign(target, attributes, _files(target)) if KIND in attributes else set()
        between_renames = not attributes and "zarr.json" in entries
        if not between_renames and attributes == root_attributes(target):
            break
    return attributes, entries, others


def _entries(target: str) -> set[str]:
    fs, path = filesystem(target)
    try:
        entries = set(fs.ls(path, detail=False)) - {f"{path}/"}  # object storage's folder marker
    except FileNotFoundError:
        return set()
    return {Path(entry).name for entry in entries if not DESKTOP_FILE.fullmatch(Path(entry).name)}


def _files(target: str) -> list[PurePosixPath]:
    """The files at any depth, by their paths from `target`."""
    fs, path = filesystem(target)
    found = (Path(file).relative_to(path) for file in fs.find(path) if not file.endswith("/"))
    return [PurePosixPath(*file.parts) for file in found if not DESKTOP_FILE.fullmatch(file.name)]


def _foreign(store: str, attributes: Mapping[str, Any], files: list[PurePosixPath]) -> set[str]:
    """Those of a store's files that we did not write. A whole folder of them is named once."""
    members, others = attributes.get("members", ()), set()
    cells: dict[str, list[PurePosixPath]] = {}
    for file in files:
        name, *rest = file.parts or ("zarr.json",)
        if name not in members:
            others |= {name} - {"zarr.json"}
        elif name == CELLS and attributes[KIND] == SWEEP and len(rest) > 1:
            cells.setdefault(f"{CELLS}/{rest[0]}", []).append(PurePosixPath(*rest[1:]))
        elif not _IN_A_MEMBER.fullmatch("/".join(rest)):
            others.add(str(file))
    if attributes.get("complete") is False:  # its cells were checked, and may be half removed
        return others
    for cell, inside in cells.items():
        own = root_attributes(f"{store}/{cell}")
        if KIND in own:
            others |= {f"{cell}/{name}" for name in _foreign(f"{store}/{cell}", own, inside)}
        else:
            others.add(cell)
    return others


def check_target(location: Location, kind: str, *, overwrite: bool) -> None:
    """Raise unless a store of this kind may be written at `location`.

    What a killed run left there is first finished or cleared.
    """
    target = resolve(location)
    with _writing(location):
        (_check_bucket if is_url(target) else _check_folder)(location, target)
        may_delete = not is_url(target) or _may_delete(target)
        recover(target)
        if is_taken(location, kind, overwrite) and not may_delete:
            raise StoreError(
                f"Cannot replace {location}: deleting is not allowed there. Choose another place."
            )


@contextmanager
def publishing(location: Location, kind: str, *, overwrite: bool) -> Iterator[zarr.Group]:
    """Give an empty group to fill, and move it to `location` when the block ends well."""
    check_target(location, kind, overwrite=overwrite)
    target, sealed = resolve(location), False
    with (
        _writing(location),
        leased(target, keep=lambda draft: sealed and is_awaited(draft, target)) as draft,
    ):
        new = f"{draft.location}/new"
        group = create_group(new, marks(kind))
        yield group
        seal(group)
        _consolidate(group)
        if not is_url(target):
            in_parallel(sync, [Path(new), *Path(new).rglob("*")])
        sealed = True
        swap(draft, target, partial(is_taken, location, kind, overwrite))
    with suppress(OSError):  # the result is in place, whatever else is left
        recover(target)


@contextmanager
def _writing(location: Location) -> Iterator[None]:
    try:
        yield
    except FairAAError:
        raise
    except OSError as error:
        raise StoreError(f"Cannot write {location}: {error}") from error


def _check_folder(location: Location, target: str) -> None:
    folder = next((parent for parent in Path(target).parents if parent.exists()), Path(target))
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise StoreError(f"Cannot write {location}: {folder} is not a writable folder.")
    if os.path.ismount(target):
        raise StoreError(f"Cannot write {location}: it is a mount point. Name a folder inside it.")


def _check_bucket(location: Location, target: str) -> None:
    if "/" not in target.partition("://")[2]:
        raise StoreError(f"Cannot write {location}: name a folder in it, as in {target}/out.zarr.")


def _may_delete(target: str) -> bool:
    """It raises if writing is not allowed, which only a write shows."""
    with leased(target) as probe:
        pass
    return not probe.intact


def _consolidate(group: zarr.Group) -> None:
    with warnings.catch_warnings():
        # xarray warns without consolidated metadata, and Zarr 3 warns with it.
        warnings.filterwarnings("ignore", message="Consolidated metadata")
        zarr.consolidate_metadata(group.store, zarr_format=3)
