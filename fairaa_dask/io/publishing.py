"""Writing a store so that a reader finds the old one or the whole new one, never a part."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import zarr

from fairaa_dask.errors import FairAAError, StoreError
from fairaa_dask.io.claims import claimed
from fairaa_dask.io.locations import Location, filesystem, is_url, open_store, resolve
from fairaa_dask.io.seals import SEAL, checksums, documents
from fairaa_dask.io.stores import FORMAT_VERSION, KIND
from fairaa_dask.io.swapping import is_awaited, recover, root_attributes, swap

_LOOKS = 20
"""Each look that fails takes another run's swap, or a `zarr.json` that has no attributes."""


def check_target(location: Location, kind: str, *, overwrite: bool) -> None:
    """Raise unless a store of this kind may be written at `location`.

    What a killed run left there is first finished or cleared.
    """
    target = resolve(location)
    with _writing(location):
        (_check_bucket if is_url(target) else _check_folder)(location, target)
        recover(target)
        _is_taken(location, kind, overwrite)


@contextmanager
def publishing(location: Location, kind: str, *, overwrite: bool) -> Iterator[zarr.Group]:
    """Give an empty group to fill, and move it to `location` when the block ends well."""
    check_target(location, kind, overwrite=overwrite)
    target, sealed = resolve(location), False
    with (
        _writing(location),
        claimed(target, keep=lambda draft: sealed and is_awaited(draft, target)) as draft,
    ):
        group = zarr.create_group(
            open_store(f"{draft.location}/new", read_only=False),
            zarr_format=3,
            attributes={KIND: kind, "format_version": FORMAT_VERSION, "complete": False},
        )
        yield group
        _seal(group)
        sealed = True
        swap(draft, target, partial(_is_taken, location, kind, overwrite))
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
    with claimed(target):  # only a write shows whether one is allowed
        pass


def _is_taken(location: Location, kind: str, overwrite: bool) -> bool:
    """Whether a result is at `location`. It raises if what is there must not be replaced."""
    attributes, entries = _look(resolve(location))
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
    if others := sorted(entries - {"zarr.json", *attributes.get("members", ())}):
        raise StoreError(
            f"{location} holds {', '.join(others)}, which fairaa did not write, so it is not "
            "replaced. Move that away first."
        )
    return not (unfinished and is_url(location)) or bool(attributes.get("replaced_by"))


def _look(target: str) -> tuple[dict[str, Any], set[str]]:
    """The root attributes and the entries of one store, though other runs may be replacing it."""
    for _ in range(_LOOKS):
        attributes, entries = root_attributes(target), _entries(target)
        between_renames = not attributes and "zarr.json" in entries
        if not between_renames and attributes == root_attributes(target):
            break
    return attributes, entries


def _entries(target: str) -> set[str]:
    fs, path = filesystem(target)
    try:
        return {Path(entry).name for entry in fs.ls(path, detail=False)}
    except FileNotFoundError:
        return set()


def _seal(group: zarr.Group) -> None:
    members = sorted(group.keys())
    group.update_attributes({"members": members, "complete": True})
    group.update_attributes({SEAL: checksums(documents(group, members))})
    with warnings.catch_warnings():
        # xarray warns without consolidated metadata, and Zarr 3 warns with it.
        warnings.filterwarnings("ignore", message="Consolidated metadata")
        zarr.consolidate_metadata(group.store)
