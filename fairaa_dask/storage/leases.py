"""Temporary folders that carry their owner's name, so that those of a killed run can be cleared.

A `Lease` is a hidden folder beside a store, for its draft. A work folder holds copies of the data.
Neither is a lock, so there is none to go stale. An owner on this machine is looked up among the
processes, and one elsewhere shows that it lives by a heartbeat.
"""

import os
import re
import shutil
import socket
import tempfile
import threading
import time
import uuid
import warnings
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path, PurePath
from typing import Any

import psutil

from fairaa_dask.errors import DataWarning, StoreError
from fairaa_dask.settings import setting
from fairaa_dask.storage.files import attempting, draft_prefix, replacing
from fairaa_dask.storage.locations import Location, exists, filesystem, is_url, resolve

LEASE_FILE = "claim"
"""A lease holds this file from its start until someone begins to remove it."""

HEARTBEAT_FILE = "beat"
"""The file in which a lease's owner keeps writing the time."""

_HEARTBEATS = 5
"""Heartbeats per `lease-seconds`, so that a few may be late before the owner is taken for dead."""

_THREADS = 16
"""Requests in flight at once. More would hide more latency, and load the storage more."""

OWNER = r"[0-9a-f]{8}-\d+-\d+"
"""Matches what `this_process` returns."""

_TIME = re.compile(rb"\d{10,}(\.\d+)?")
_ABANDONED_AFTER = 600
"""Seconds of silence after which another machine's lease is dead: far more than clocks differ."""

_in_use: set[str] = set()
"""The names of the leases that this process holds."""

_TOUCHED = "_touched"
"""The suffix of a work folder whose owner, while it lives, keeps setting its modification time."""

_TOUCH_SECONDS = 600
"""Seconds between those updates: rare enough to cost nothing, and far below `_SILENT_SECONDS`."""

_SILENT_SECONDS = 2 * 24 * 3600
"""After this, another machine's work folder is taken for dead. A job may be suspended for a day."""

_live: weakref.WeakValueDictionary[str, tempfile.TemporaryDirectory[str]] = (
    weakref.WeakValueDictionary()
)
"""The work folders that this process still uses."""


@dataclass(frozen=True)
class Lease:
    """A hidden folder beside a store, whose name says which process owns it."""

    location: str

    @property
    def name(self) -> str:
        return self.location.rpartition("/")[2]

    def read(self, name: str) -> bytes | None:
        """Return the bytes of a file in the folder, or None if there is no such file."""
        fs, path = filesystem(self.location)
        try:
            return bytes(fs.cat_file(f"{path}/{name}"))
        except FileNotFoundError:
            return None

    def write(self, name: str, content: bytes) -> None:
        fs, path = filesystem(self.location)
        fs.pipe_file(f"{path}/{name}", content)

    def delete(self, name: str) -> None:
        remove_files(self.location, [f"{filesystem(self.location)[1]}/{name}"])

    @property
    def intact(self) -> bool:
        """Whether the folder is whole, as nobody has begun to remove it."""
        return self.read(LEASE_FILE) is not None

    @property
    def abandoned(self) -> bool:
        """Whether the owner has given the folder up, has ended, or has long been silent."""
        owner = self.name.split(".")[-3]
        if owner.startswith(f"{_machine()}-{os.getpid()}-"):
            return self.name not in _in_use
        if (ended := has_ended(owner)) is not None:
            return ended
        last = (self.read(HEARTBEAT_FILE) or owner.rpartition("-")[2].encode()).strip()
        return bool(_TIME.fullmatch(last)) and time.time() - float(last) > _ABANDONED_AFTER

    def remove_if_possible(self) -> None:
        """Remove the folder, and leave to a later run whatever cannot be removed now."""
        with suppress(OSError):
            self.remove()

    def remove(self) -> None:
        self.delete(LEASE_FILE)
        remove_folder(self.location)


@contextmanager
def leased(target: str, keep: Callable[[Lease], bool] = lambda _: False) -> Iterator[Lease]:
    """Yield a new folder beside `target`, and remove it at the end unless `keep` says otherwise."""
    parent, name = _parent_and_name(target)
    lease = Lease(f"{parent}/.{name}.{this_process()}.{uuid.uuid4().hex[:6]}.draft")
    _in_use.add(lease.name)
    written = False
    try:
        lease.write(LEASE_FILE, b"A run of fairaa is writing here, or was killed while it did.\n")
        written = True
        with _heartbeat(lease):
            yield lease
    finally:
        try:
            if not keep(lease):
                _remove_or_warn(lease, written)
        finally:
            _in_use.discard(lease.name)


def leases_beside(target: str) -> list[Lease]:
    """List the leases that any run, live or dead, has beside `target`."""
    parent, name = _parent_and_name(target)
    pattern = re.compile(rf"\.{re.escape(name)}\.{OWNER}\.[0-9a-f]+\.draft")
    fs, path = filesystem(f"{parent}/")
    try:
        found = fs.ls(path, detail=False) if is_url(target) else list(Path(path).iterdir())
    except (FileNotFoundError, PermissionError):
        return []
    names = {Path(entry).name for entry in found}
    return [Lease(f"{parent}/{name}") for name in sorted(names) if pattern.fullmatch(name)]


def replacing_as_owner(target: Path) -> AbstractContextManager[Path]:
    """Like `replacing`, but first remove the drafts that killed runs left in the same folder.

    A draft's name says which process owns it. One that names no owner is taken for dead.
    """
    ownerless = re.compile(rf"{re.escape(draft_prefix(target))}[0-9a-f]{{32}}\.part")
    for draft in target.parent.glob(".*.part"):
        with suppress(OSError):
            if match := re.fullmatch(rf".+\.({OWNER})\.[0-9a-f]+\.part", draft.name):
                silent = time.time() - draft.stat().st_mtime > _ABANDONED_AFTER
                if (ended := has_ended(match[1])) or (ended is None and silent):
                    draft.unlink()
            elif ownerless.fullmatch(draft.name):
                draft.unlink()
    return replacing(target, f"{this_process()}.{uuid.uuid4().hex[:6]}")


def work_folder(work_dir: Location | None) -> tempfile.TemporaryDirectory[str]:
    """Make a fresh folder in `work_dir`, or in the system's temporary folder."""
    if work_dir is not None and is_url(work_dir):
        raise StoreError(f"This work needs a folder on disk, which {resolve(work_dir)} is not.")
    with attempting(f"use {work_dir} as the work folder"):
        parent = Path(tempfile.gettempdir() if work_dir is None else resolve(work_dir))
        parent.mkdir(parents=True, exist_ok=True)
        _clear_abandoned(parent)
        prefix = f"fairaa-{this_process()}-"
        folder = tempfile.TemporaryDirectory(_TOUCHED, prefix, parent, ignore_cleanup_errors=True)
    _live[folder.name] = folder
    _keep_touching(os.getpid())
    return folder


class _RemoteFolder:
    """A work folder under a URL, for a cluster that shares nothing but object storage."""

    def __init__(self, work_dir: Location) -> None:
        beside, stack = f"{resolve(work_dir)}/fairaa", ExitStack()
        with attempting(f"use {work_dir} as the work folder"):
            self.name = stack.enter_context(leased(beside)).location
        self.cleanup = weakref.finalize(self, stack.close)
        with suppress(OSError):
            for lease in leases_beside(beside):
                if lease.abandoned:
                    lease.remove_if_possible()


SharedFolder = tempfile.TemporaryDirectory[str] | _RemoteFolder


def shared_folder(work_dir: Location | None) -> SharedFolder:
    """Make a fresh work folder for the workers too, so `work_dir` may be a URL."""
    return _RemoteFolder(work_dir) if work_dir and is_url(work_dir) else work_folder(work_dir)


def this_process() -> str:
    """Return an owner's name for this process: its machine, its pid and the present time."""
    return f"{_machine()}-{os.getpid()}-{int(time.time())}"


def has_ended(owner: str) -> bool | None:
    """Say whether an owner's process has ended, or return None if it is on another machine."""
    machine, pid, since = owner.split("-")
    if machine != _machine():
        return None
    try:
        process = psutil.Process(int(pid))
        # A much younger process has inherited the number.
        younger = process.create_time() > int(since) + _ABANDONED_AFTER
        return bool(younger or process.status() == psutil.STATUS_ZOMBIE)
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def remove_folder(location: str) -> None:
    """Remove a folder with all that it holds. fsspec's `rm` would take its name for a pattern."""
    if not is_url(location):
        # As much as can be, in threads, since each removal may wait for the disk.
        found = () if Path(location).is_symlink() else os.walk(location, topdown=False)
        in_parallel(partial(shutil.rmtree, ignore_errors=True), [each[0] for each in found])
        with suppress(FileNotFoundError):
            shutil.rmtree(location)  # says why anything is left
        return
    fs, path = filesystem(location)
    remove_files(location, fs.find(path))
    if exists(location):  # this storage has real folders
        for folder in sorted({path, *fs.find(path, withdirs=True)}, reverse=True):
            fs.rmdir(folder)


def remove_files(location: str, paths: Iterable[str]) -> None:
    """Remove those of these files that exist, by their paths in `location`'s filesystem."""
    fs, _ = filesystem(location)

    def remove(path: str) -> None:
        with suppress(FileNotFoundError):
            fs.rm_file(path)

    in_parallel(remove, paths)


def in_parallel(call: Callable[[Any], Any], items: Iterable[Any]) -> None:
    """Call a function on each item in threads, so that the waits for storage overlap."""
    pool = ThreadPoolExecutor(_THREADS)
    try:
        list(pool.map(call, items))
    finally:
        pool.shutdown(cancel_futures=True)


def _machine() -> str:
    """Return an id for the set of processes that this one can look up. A container has its own."""
    facts = socket.gethostname()
    with suppress(OSError):
        facts += Path("/proc/sys/kernel/random/boot_id").read_text()
        facts += str(Path("/proc/self/ns/pid").readlink())
    return f"{zlib.crc32(facts.encode()):08x}"


def _parent_and_name(target: str) -> tuple[str, str]:
    """Split a location into its parent, with forward slashes even on Windows, and its name."""
    parent, _, name = (target if is_url(target) else PurePath(target).as_posix()).rpartition("/")
    return parent, name


def _remove_or_warn(lease: Lease, written: bool) -> None:
    try:
        lease.remove()
    except OSError as error:
        if written:
            warnings.warn(
                f"The hidden folder {lease.location} could not be removed ({error}). It may hold "
                "a copy of the data or of the result: have it deleted.",
                DataWarning,
                stacklevel=2,
            )


@contextmanager
def _heartbeat(lease: Lease) -> Iterator[None]:
    """Keep writing the time into a lease, from a thread, until the block ends."""
    over, interval = threading.Event(), setting("lease-seconds") / _HEARTBEATS

    def renew() -> None:
        while not over.wait(interval):
            with suppress(OSError):
                lease.write(HEARTBEAT_FILE, f"{time.time():.3f}".encode())

    thread = threading.Thread(target=renew, name="fairaa-lease", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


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
    """Remove the work folders in `parent` whose owners have ended or have long been silent."""
    for folder in parent.glob("fairaa-*"):
        if match := re.fullmatch(rf"fairaa-({OWNER})-\w+", folder.name):
            ended = has_ended(match[1])
            with suppress(OSError):
                if ended or (ended is None and _is_silent(folder)):
                    shutil.rmtree(folder, ignore_errors=True)


def _is_silent(folder: Path) -> bool:
    return folder.name.endswith(_TOUCHED) and time.time() - folder.stat().st_mtime > _SILENT_SECONDS
