"""Scratch folders for copies of the data, removed when their owner is done or found dead."""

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
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePath
from typing import Any

import psutil

from fairaa_dask.errors import DataWarning, StoreError
from fairaa_dask.settings import setting
from fairaa_dask.storage.locations import Location, filesystem, is_url, resolve

# MERGED: Temporary folders that carry their owner's name, so that a killed run's can be cleared.
# MERGED:
# MERGED: Nothing here is a lock, so there is none to go stale. An owner on this machine is looked up among
# MERGED: the processes. One elsewhere writes the time into its folder now and then.


OWNER = r"[0-9a-f]{8}-\d+-\d+"
_ABANDONED_AFTER = 600
"""Seconds of silence from another machine: far more than two clocks should differ by."""

_in_use: set[str] = set()


def _machine() -> str:
    """Names the processes that this one can look up. A container has its own."""
    facts = socket.gethostname()
    with suppress(OSError):
        facts += Path("/proc/sys/kernel/random/boot_id").read_text()
        facts += str(Path("/proc/self/ns/pid").readlink())
    return f"{zlib.crc32(facts.encode()):08x}"


def this_process() -> str:
    return f"{_machine()}-{os.getpid()}-{int(time.time())}"


def has_ended(owner: str) -> bool | None:
    """None if the process is on another machine."""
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


def in_parallel(call: Callable[[Any], Any], items: Iterable[Any]) -> None:
    """Object storage is slow to answer, and quick to answer many."""
    pool = ThreadPoolExecutor(16)
    try:
        list(pool.map(call, items))
    finally:
        pool.shutdown(cancel_futures=True)


def remove_files(location: str, paths: Iterable[str]) -> None:
    fs, _ = filesystem(location)

    def remove(path: str) -> None:
        with suppress(FileNotFoundError):
            fs.rm_file(path)

    in_parallel(remove, paths)


def remove_folder(location: str) -> None:
    """Remove a folder with all that it holds. fsspec's `rm` would take its name for a pattern."""
    if not is_url(location):
        shutil.rmtree(location, ignore_errors=True)  # as much as can be
        with suppress(FileNotFoundError):
            shutil.rmtree(location)  # says why anything is left
        return
    fs, path = filesystem(location)
    remove_files(location, fs.find(path))
    if fs.exists(path):  # this storage has real folders
        for folder in sorted({path, *fs.find(path, withdirs=True)}, reverse=True):
            fs.rmdir(folder)


@dataclass(frozen=True)
class Lease:
    """A hidden folder beside a store."""

    location: str

    @property
    def name(self) -> str:
        return self.location.rpartition("/")[2]

    def read(self, name: str) -> bytes | None:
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
        """Whether nobody has begun to remove it."""
        return self.read("claim") is not None

    @property
    def abandoned(self) -> bool:
        owner = self.name.split(".")[-3]
        if owner.startswith(f"{_machine()}-{os.getpid()}-"):
            return self.name not in _in_use
        if (ended := has_ended(owner)) is not None:
            return ended
        last = (self.read("beat") or owner.rpartition("-")[2].encode()).strip()
        return time.time() - float(last) > _ABANDONED_AFTER if _is_time(last) else False

    def remove_if_possible(self) -> None:
        """What cannot be removed now is left to a later run."""
        with suppress(OSError):
            self.remove()

    def remove(self) -> None:
        self.delete("claim")
        remove_folder(self.location)


def _is_time(text: bytes) -> bool:
    return re.fullmatch(rb"\d{10,}(\.\d+)?", text) is not None


def _parent_and_name(target: str) -> tuple[str, str]:
    """With forward slashes, which Windows takes too."""
    parent, _, name = (target if is_url(target) else PurePath(target).as_posix()).rpartition("/")
    return parent, name


def leases_beside(target: str) -> list[Lease]:
    parent, name = _parent_and_name(target)
    pattern = re.compile(rf"\.{re.escape(name)}\.{OWNER}\.[0-9a-f]+\.draft")
    fs, path = filesystem(f"{parent}/")
    try:
        found = fs.ls(path, detail=False) if is_url(target) else list(Path(path).iterdir())
    except (FileNotFoundError, PermissionError):
        return []
    names = {Path(entry).name for entry in found}
    return [Lease(f"{parent}/{name}") for name in sorted(names) if pattern.fullmatch(name)]


@contextmanager
def leased(target: str, keep: Callable[[Lease], bool] = lambda _: False) -> Iterator[Lease]:
    """A new folder beside `target`. It is removed at the end, unless `keep` says otherwise."""
    parent, name = _parent_and_name(target)
    claim = Lease(f"{parent}/.{name}.{this_process()}.{uuid.uuid4().hex[:6]}.draft")
    _in_use.add(claim.name)
    written = False
    try:
        claim.write("claim", b"A run of fairaa is writing here, or was killed while it did.\n")
        written = True
        with _beating(claim):
            yield claim
    finally:
        try:
            if not keep(claim):
                _remove_or_warn(claim, written)
        finally:
            _in_use.discard(claim.name)


def _remove_or_warn(claim: Lease, written: bool) -> None:
    try:
        claim.remove()
    except OSError as error:
        if written:
            warnings.warn(
                f"The hidden folder {claim.location} could not be removed ({error}). It may hold "
                "a copy of the data or of the result: have it deleted.",
                DataWarning,
                stacklevel=2,
            )


@contextmanager
def _beating(claim: Lease) -> Iterator[None]:
    over, interval = threading.Event(), setting("lease-seconds") / 5

    def beat() -> None:
        while not over.wait(interval):
            with suppress(OSError):
                claim.write("beat", f"{time.time():.3f}".encode())

    thread = threading.Thread(target=beat, name="fairaa-claim", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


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
            self.name = stack.enter_context(leased(beside)).location
        except OSError as error:
            raise StoreError(f"Cannot use {work_dir} as the work folder: {error}") from error
        self.cleanup = weakref.finalize(self, stack.close)
        with suppress(OSError):
            for claim in leases_beside(beside):
                if claim.abandoned:
                    claim.remove_if_possible()
