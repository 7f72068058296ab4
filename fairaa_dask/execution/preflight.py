"""Checks on a cluster's workers that take a moment, made before a pass that may take hours."""

import asyncio
import uuid
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

from fairaa_dask.errors import StoreError
from fairaa_dask.execution.schedulers import (
    active_client,
    load_release,
    load_release_once,
    refuse_problems,
    talking,
    wait_for_a_worker,
)
from fairaa_dask.inputs.arrays import DaskArray, RowArray
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.zarr_arrays import Handle, ZarrArray, handles_in
from fairaa_dask.storage.leases import Lease, leased
from fairaa_dask.storage.locations import Location, resolve

_SAME_STORAGE = "Every worker needs the same files under the same path or URL."
_TABLES = " A table is converted into `work_dir`, which they must share too."


def check_cluster(data: Data | None = None, *, out: Location | None = None) -> None:
    """Raise unless the workers run this release, see `data` as we do and can write `out`.

    It does nothing without a client, or for data in memory, which workers never see.
    """
    client = active_client()
    if client is None or (data is not None and data.X.on_driver):
        return
    wait_for_a_worker(client)
    load_release(client)
    if data is not None:
        handles = [handle for array in data.arrays for handle in _handles(array)]
        seen = [(handle, handle.digest()) for handle in handles]
        _ask_workers(
            client, partial(_compare, seen), _SAME_STORAGE + _TABLES * bool(data.provenance.table)
        )
    if out is not None:
        check_writing(resolve(out), str(out), _SAME_STORAGE)


def check_writing(target: str, what: str, advice: str) -> None:
    """Raise unless the workers, if any, see a folder that we make beside `target`, and write."""
    if (client := active_client()) is None:
        return
    wait_for_a_worker(client)
    load_release_once(client)
    with ExitStack() as stack:
        try:
            folder = stack.enter_context(leased(target))
        except OSError as error:
            raise StoreError(f"Cannot write {what}: {error}") from error
        _ask_workers(client, partial(_write_in, folder, what), advice)


def _handles(array: RowArray) -> Iterable[Handle]:
    """The Zarr arrays that workers must open to read `array`."""
    if isinstance(array, ZarrArray) and not array.on_driver:
        return [array.handle]
    return handles_in(array.array) if isinstance(array, DaskArray) else []


def _ask_workers(client: Any, check: Callable[[], str], advice: str) -> None:
    """Run `check` on every worker, and raise if any of them names a problem."""
    with talking(client):
        refuse_problems(client.run(_in_a_thread, check, on_error="return"), advice)


async def _in_a_thread(check: Callable[[], str]) -> str:
    return await asyncio.to_thread(check)


def _compare(seen: list[tuple[Handle, str]]) -> str:
    """Say which array this worker sees otherwise than the driver does, or return ""."""
    for handle, digest in seen:
        try:
            if handle.digest() != digest:
                return f"sees other data at {handle}"
        except OSError as error:
            return f"cannot read the data: {error}"
    return ""


def _write_in(folder: Lease, what: str) -> str:
    """Say why this worker cannot write in the driver's folder, or return ""."""
    try:
        if not folder.intact:
            return f"cannot write {what}: it does not see the folder that this machine sees"
        folder.write(uuid.uuid4().hex, b"fairaa")
    except OSError as error:
        return f"cannot write {what}: {error}"
    return ""
