"""Writing a store atomically, so that whoever opens it finds the old one or the whole new one.

The store is written as `new` inside a draft, which is a `Lease` beside the target. On disk it is
then renamed into place. Object storage cannot rename, so there it is copied, while the target is
flagged as incomplete. The next run finishes a swap that a killed run began.
"""

import errno
import json
import os
import random
import re
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import zarr
from zarr.storage import LocalStore

from fairaa_dask.errors import StoreError
from fairaa_dask.settings import setting
from fairaa_dask.storage.files import attempting, check_creatable, sync
from fairaa_dask.storage.format import (
    CELLS,
    KIND,
    MANIFEST,
    SWEEP,
    amend,
    create_group,
    marks,
    own_attributes,
    seal,
)
from fairaa_dask.storage.leases import (
    HEARTBEAT_FILE,
    LEASE_FILE,
    Lease,
    in_parallel,
    leased,
    leases_beside,
    remove_files,
)
from fairaa_dask.storage.locations import Location, filesystem, is_url, open_store, resolve

Writing = Callable[[Location, str], AbstractContextManager[zarr.Group]]
"""A way to write a store of some kind at a location: `publishing` or `writing_in_place`."""

Check = Callable[[], bool]
"""A function that raises unless the target may be replaced, and says if a store is there."""

DESKTOP_FILE = re.compile(r"\.DS_Store|Thumbs\.db|desktop\.ini|\._.+")
"""Matches what a file manager leaves in a folder that it shows, which is safe to delete."""

_ROOT = "zarr.json"
_TURN = "copying"
"""The file by which a draft announces that its owner is copying to the target."""

_POLL_SECONDS = 0.2
"""Seconds between looks at a run that is copying, which trades delay against requests."""

_BACKOFF_SECONDS = 0.3
"""The longest random pause after giving way, so that two runs that both did so do not meet again.
"""

_INSPECTIONS = 20
"""The most attempts to see a store hold still. Each failure takes another run's swap.

The bound matters for a `zarr.json` that has no attributes, which always looks like a swap.
"""

_NAMED = 5
"""A refusal names this many of the user's files, to keep the message short."""

_IN_A_MEMBER = re.compile(r"(zarr(\.json)?|c(/\d+)*|)(\.[0-9a-f]{32}\.partial)?")
"""Matches our files in an array: metadata, a chunk, a link, or a killed worker's partial file."""


@contextmanager
def publishing(location: Location, kind: str, *, overwrite: bool = False) -> Iterator[zarr.Group]:
    """Yield an empty group to fill, and move it to `location` unless the block raises."""
    check_target(location, kind, overwrite=overwrite)
    target, complete = resolve(location), False
    with (
        attempting(f"write {location}"),
        leased(target, keep=lambda draft: complete and is_awaited(draft, target)) as draft,
    ):
        new = f"{draft.location}/new"
        group = create_group(new, marks(kind))
        yield group
        seal(group)
        _consolidate(group)
        if not is_url(target):
            in_parallel(sync, [Path(new), *Path(new).rglob("*")])
        complete = True
        _swap(draft, target, partial(is_taken, location, kind, overwrite))
    with suppress(OSError):  # the result is in place, whatever else is left
        recover(target)


@contextmanager
def syncing(group: zarr.Group) -> Iterator[None]:
    """While the block runs, send to the disk the chunks that a draft holds so far."""
    store = group.store
    chunks = [*store.root.glob("*/c/**/*")] if isinstance(store, LocalStore) else []
    with ThreadPoolExecutor(1, "fairaa-sync") as pool:
        synced = pool.submit(in_parallel, sync, chunks)
        yield
        synced.result()  # the system may report a failed write only once


@contextmanager
def writing_in_place(location: Location, kind: str) -> Iterator[zarr.Group]:
    """Yield an empty group to fill, for a store that lasts only as long as its work folder.

    No other run looks there, so it needs no draft, and nothing waits for it to reach the disk.
    """
    with attempting(f"write {location}"):
        group = create_group(location, marks(kind))
        yield group
        seal(group)


def publish_attributes(location: Location, changes: Mapping[str, Any]) -> None:
    """Change some attributes of one of our stores in place, and leave its arrays as they are."""
    with attempting(f"write {location}"):
        store = open_store(location, read_only=False)
        amend(group := zarr.open_group(store, mode="r+", use_consolidated=False), changes)
        _consolidate(group)


def check_target(location: Location, kind: str, *, overwrite: bool) -> None:
    """Raise unless a store of this kind may be written at `location`.

    What a killed run left there is first finished or cleared.
    """
    target = resolve(location)
    with attempting(f"write {location}"):
        _check_place(location, target)
        may_delete = not is_url(target) or _may_delete(target)
        recover(target)
        if is_taken(location, kind, overwrite) and not may_delete:
            raise StoreError(
                f"Cannot replace {location}: deleting is not allowed there. Choose another place."
            )


def is_taken(location: Location, kind: str, overwrite: bool) -> bool:
    """Say whether a store is at `location`, and raise if what is there must not be replaced."""
    attributes, entries, others = _inspect(resolve(location))
    if not entries:
        return False
    if attributes.get(KIND) != kind:
        raise StoreError(
            f"{location} exists and is not a fairaa {kind} store, so it is never replaced. "
            "Choose another place."
        )
    unfinished = attributes.get("complete") is False
    if not overwrite and not unfinished:
        raise StoreError(f"{location} exists already. Replace it with `overwrite=True`.")
    if others := others | (entries - {_ROOT, *attributes.get("members", ())}):
        more = f" and {len(others) - _NAMED:,} more" if len(others) > _NAMED else ""
        raise StoreError(
            f"{location} holds {', '.join(sorted(others)[:_NAMED])}{more}, which fairaa did not "
            "write, so it is not replaced. Move that away first."
        )
    return not (unfinished and is_url(location)) or bool(attributes.get("replaced_by"))


def recover(target: str) -> None:
    """Finish the swap that a killed run began, and clear what such runs left."""
    for draft in leases_beside(target):
        with suppress(PermissionError):  # it is another user's
            if draft.abandoned:
                _finish(draft, target)
                if not is_awaited(draft, target):
                    draft.remove_if_possible()


def is_awaited(draft: Lease, target: str) -> bool:
    """Say whether an earlier store has given way to this draft, which is not yet in its place."""
    if not is_url(target):
        halves = (Path(draft.location, half).exists() for half in ("old", "new"))
        return all(halves) and not Path(target).exists() and draft.intact
    try:
        return root_attributes(target).get("replaced_by") == draft.name
    except OSError:
        return True  # it may be the only whole copy


def root_attributes(location: str) -> dict[str, Any]:
    """Return the attributes of the store or Zarr group at `location`. Anything else has none."""
    root, manifest = _stored(location), _stored(f"{location}/{MANIFEST}")
    try:
        return own_attributes(root, manifest)
    except (ValueError, TypeError):
        return {}


def _stored(location: str) -> dict[str, Any]:
    """Read the attributes in a folder's `zarr.json`, or none if it is absent or not valid."""
    fs, path = filesystem(location)
    try:
        return dict(json.loads(fs.cat_file(f"{path}/{_ROOT}"))["attributes"])
    except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError):
        return {}


def _swap(draft: Lease, target: str, check: Check) -> None:
    """Put a complete draft in the target's place."""
    if is_url(target):
        _take_turn(draft, target)
        _copy(draft, draft, target, replacing=check())
    else:
        _rename(draft, Path(target), check)


def _finish(draft: Lease, target: str) -> None:
    """Move an abandoned draft into place, if the earlier store has already given way to it."""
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


def _still_ours(lease: Lease, target: str) -> None:
    """Raise if someone has begun to remove this lease."""
    if not lease.intact:
        raise StoreError(
            f"Cannot write {target}: its draft was removed, by hand or by another run that took "
            "this one for dead. Run it again."
        )


def _rename(draft: Lease, target: Path, check: Check) -> None:
    """Move the old store into the draft and the new one into its place, or undo that on failure.

    A rename never replaces a folder that has content, so two runs cannot mix their files.
    """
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
    """Rename `new` to `target`, or return False if another run's store is there by now."""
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
    """Wait until no other run copies to `target`.

    Each run announces itself first, and then looks for others.
    """
    while True:
        own.write(_TURN, b"{}")
        rivals = [lease for lease in leases_beside(target) if lease != own and _copying(lease)]
        if not rivals:
            return
        own.delete(_TURN)
        _wait_for(rivals[0])
        time.sleep(random.SystemRandom().uniform(0, _BACKOFF_SECONDS))


def _copying(lease: Lease) -> bool:
    return lease.read(_TURN) is not None and lease.intact and not lease.abandoned


def _wait_for(rival: Lease) -> None:
    """Wait until another run stops copying.

    One that falls silent loses its draft, and so must stop.
    """
    heartbeat, heard = rival.read(HEARTBEAT_FILE), time.monotonic()
    while _copying(rival):
        time.sleep(_POLL_SECONDS)
        if (latest := rival.read(HEARTBEAT_FILE)) != heartbeat:
            heartbeat, heard = latest, time.monotonic()
        elif time.monotonic() - heard > setting("lease-seconds"):
            rival.delete(LEASE_FILE)
            rival.remove_if_possible()


def _copy(draft: Lease, own: Lease, target: str, *, replacing: bool) -> None:
    """Flag the target as incomplete, empty it, copy the arrays, and copy the complete root last."""
    fs, path = filesystem(target)
    _, source = filesystem(f"{draft.location}/new")
    keys = [key.removeprefix(source) for key in fs.find(source)]
    own.write(_TURN, _incomplete_root(draft, target, replacing))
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


def _incomplete_root(draft: Lease, target: str, replacing: bool) -> bytes:
    """Return the root metadata that the target has during a copy, with both stores' members."""
    old, new = root_attributes(target), root_attributes(f"{draft.location}/new")
    attributes = {
        **{name: new[name] for name in (KIND, "format_version")},
        "complete": False,
        "members": sorted({*old.get("members", ()), *new["members"]}),
        "replaced_by": draft.name if replacing else None,
    }
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()


def _inspect(target: str) -> tuple[dict[str, Any], set[str], set[str]]:
    """Return the attributes, entries and foreign files of one store.

    It looks again if another run replaced the store meanwhile.
    """
    for _ in range(_INSPECTIONS):
        attributes, entries = root_attributes(target), _entries(target)
        others = _foreign(target, attributes, _files(target)) if KIND in attributes else set()
        between_renames = not attributes and _ROOT in entries
        if not between_renames and attributes == root_attributes(target):
            break
    return attributes, entries, others


def _entries(target: str) -> set[str]:
    """List the names directly in `target`, apart from a file manager's."""
    fs, path = filesystem(target)
    try:
        entries = set(fs.ls(path, detail=False)) - {f"{path}/"}  # object storage's folder marker
    except FileNotFoundError:
        return set()
    return {Path(entry).name for entry in entries if not DESKTOP_FILE.fullmatch(Path(entry).name)}


def _files(target: str) -> list[PurePosixPath]:
    """List the files at any depth, by their paths from `target`."""
    fs, path = filesystem(target)
    found = (Path(file).relative_to(path) for file in fs.find(path) if not file.endswith("/"))
    return [PurePosixPath(*file.parts) for file in found if not DESKTOP_FILE.fullmatch(file.name)]


def _foreign(store: str, attributes: Mapping[str, Any], files: list[PurePosixPath]) -> set[str]:
    """Return the files in a store that we did not write. A whole folder of them is named once."""
    members, others = attributes.get("members", ()), set()
    models: dict[str, list[PurePosixPath]] = {}
    for file in files:
        name, *rest = file.parts or (_ROOT,)
        if name not in members:
            others |= {name} - {_ROOT}
        elif name == CELLS and attributes[KIND] == SWEEP and len(rest) > 1:
            models.setdefault(f"{CELLS}/{rest[0]}", []).append(PurePosixPath(*rest[1:]))
        elif not _IN_A_MEMBER.fullmatch("/".join(rest)):
            others.add(str(file))
    if attributes.get("complete") is False:  # its models were checked, and may be half removed
        return others
    for model, inside in models.items():
        own = root_attributes(f"{store}/{model}")
        if KIND in own:
            others |= {f"{model}/{name}" for name in _foreign(f"{store}/{model}", own, inside)}
        else:
            others.add(model)
    return others


def _check_place(location: Location, target: str) -> None:
    """Raise if `target` is a bucket, a mount point, or in a folder that cannot be written."""
    if not is_url(target):
        check_creatable(Path(target).parent, location)
        if os.path.ismount(target):
            raise StoreError(
                f"Cannot write {location}: it is a mount point. Name a folder inside it."
            )
    elif "/" not in target.partition("://")[2]:
        raise StoreError(f"Cannot write {location}: name a folder in it, as in {target}/out.zarr.")


def _may_delete(target: str) -> bool:
    """Say whether deleting is allowed beside `target`, by trying it. Raise if writing is not."""
    with leased(target) as probe:
        pass
    return not probe.intact


def _consolidate(group: zarr.Group) -> None:
    with warnings.catch_warnings():
        # xarray warns without consolidated metadata, and Zarr 3 warns with it.
        warnings.filterwarnings("ignore", message="Consolidated metadata")
        zarr.consolidate_metadata(group.store, zarr_format=3)
