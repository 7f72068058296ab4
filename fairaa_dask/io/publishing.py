"""Writing a store so that a reader finds the old one or the whole new one, never a part."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import zarr

from fairaa_dask.errors import FairAAError, StoreError
from fairaa_dask.io.claims import claimed, in_parallel
from fairaa_dask.io.locations import Location, is_url, resolve
from fairaa_dask.io.stores import create_group, marks, seal
from fairaa_dask.io.swapping import is_awaited, recover, swap
from fairaa_dask.io.syncing import sync
from fairaa_dask.io.targets import is_taken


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
        claimed(target, keep=lambda draft: sealed and is_awaited(draft, target)) as draft,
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
    with claimed(target) as probe:
        pass
    return not probe.intact


def _consolidate(group: zarr.Group) -> None:
    with warnings.catch_warnings():
        # xarray warns without consolidated metadata, and Zarr 3 warns with it.
        warnings.filterwarnings("ignore", message="Consolidated metadata")
        zarr.consolidate_metadata(group.store, zarr_format=3)
