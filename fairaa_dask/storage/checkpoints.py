"""The files of a checkpoint, on disk or in object storage: a header, and the trees of one fit.

A file appears whole or not at all. No file refers to a newer one, and the first run to write the
header decides the seed. So where storage has no locks, two runs of one fit compute the same states,
and neither harms the other.
"""

import io
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Any

import psutil

from fairaa_dask.errors import StoreError
from fairaa_dask.storage.codec import Classes, DamagedError, read_tree, write_tree
from fairaa_dask.storage.files import attempting, replacing
from fairaa_dask.storage.leases import remove_folder
from fairaa_dask.storage.locations import Location, exists, filesystem, is_url, resolve
from fairaa_dask.storage.migrations import FORMAT_VERSION, check_version, lifted_header

Fill = Callable[[IO[bytes]], None]
"""A function that writes a file's contents to the stream that it is given."""

_ONE_MACHINE = {"localflock", "nolock", "local_lock=all", "local_lock=flock", "nobrl"}
"""Mount options of Lustre, NFS and SMB under which other machines do not see a lock."""

HEADER, SAMPLE = "fit.zip", "sample.zip"
START_AFRESH = "To start afresh, delete it or name another folder."
_OURS = re.compile(r"(fit|sample|read-\w+|state-\d+)\.zip|S-[0-9a-f]+")
_HARMLESS = re.compile(r"\..*|lost\+found|fairaa-.*|")
"""Names that may lie in an empty checkpoint folder.

They are hidden files, a fresh volume's `lost+found`, our work folders, and the marker that an
object store keeps for a folder.
"""


@dataclass(frozen=True)
class Header:
    """What identifies a checkpoint's fit. It is written first and never changes."""

    id: str
    seed: int
    settings: dict[str, Any]
    data: dict[str, Any]
    package_version: str
    format_version: int = FORMAT_VERSION
    defaults: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    """For some parameters, the default and the value that this fit has in its place."""
    draws: dict[str, Any] | None = None
    """The source of the rows' random numbers, unless the fit's sample decides it."""
    note: str = ""
    """What the user is told of these on resuming."""

    def applied_to(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return the parameters with this fit's own values for those left to their defaults."""
        own = {x: value for x, (usual, value) in self.defaults.items() if params.get(x) == usual}
        return {**params, **own}


class Folder:
    """The place where a checkpoint's files are kept. Any failure of storage is a `StoreError`.

    This class suits object storage, where an upload is atomic and can usually require a free name.
    """

    def __init__(self, location: Location) -> None:
        self.location = resolve(location)
        self._files, self._root = filesystem(location)
        self._conditional = True

    def __str__(self) -> str:
        return self.location

    def names(self) -> list[str]:
        """List the entries in order. A folder that does not exist is empty."""
        with self._trying("list"), suppress(FileNotFoundError):
            return sorted(self._names())
        return []

    def read(self, name: str) -> bytes | None:
        """Return a file's bytes, or None if there is no such file."""
        with self._trying("read"), suppress(FileNotFoundError):
            return bytes(self._files.cat_file(f"{self._root}/{name}"))
        return None

    def write(self, name: str, fill: Fill, *, replace: bool = True) -> bool:
        """Write a file atomically. Return False if, without `replace`, it exists already."""
        with self._trying("write"), suppress(FileExistsError):
            self._write(name, fill, replace)
            return True
        return False

    def remove(self, name: str) -> None:
        with self._trying("tidy"), suppress(FileNotFoundError):
            self._files.rm_file(f"{self._root}/{name}")

    def remove_folder(self, name: str) -> None:
        with self._trying("tidy"), suppress(FileNotFoundError):
            remove_folder(f"{self.location}/{name}")

    @contextmanager
    def locked(self) -> Iterator[bool]:
        """Keep other runs out, if the storage has locks, and yield whether it has."""
        yield False

    def _trying(self, verb: str) -> AbstractContextManager[None]:
        return attempting(f"{verb} the checkpoint at {self}")

    def _names(self) -> list[str]:
        paths = self._files.ls(self._root, detail=False)
        return [path.removeprefix(self._root).strip("/") for path in paths]

    def _write(self, name: str, fill: Fill, replace: bool) -> None:
        fill(buffer := io.BytesIO())
        path = f"{self._root}/{name}"
        if not replace and self._conditional:
            try:
                self._files.pipe_file(path, buffer.getvalue(), mode="create")
            except (FileExistsError, PermissionError):
                raise
            except OSError:  # some servers answer 501, or a 412 that does not say why
                self._conditional = False
            else:
                return
        if not replace and exists(f"{self.location}/{name}"):
            raise FileExistsError(path)
        self._files.pipe_file(path, buffer.getvalue())


@dataclass(frozen=True)
class CheckpointFiles:
    """Saves and loads the trees of one fit. Each carries the header's id, so a stray file shows."""

    folder: Folder
    header: Header
    classes: Classes

    def load(self, name: str) -> Any:
        """Return the tree in a file, or None if there is no such file, or raise `DamagedError`."""
        if (content := self.folder.read(name)) is None:
            return None
        match read_tree(content, self.classes):
            case [self.header.id, tree]:
                return tree
        raise DamagedError("it belongs to another fit")

    def save(self, name: str, tree: Any, *, replace: bool = True) -> bool:
        """Write a tree. Return False if, without `replace`, another run wrote the file first."""
        return self.folder.write(
            name,
            lambda file: write_tree(file, [self.header.id, tree], self.classes),
            replace=replace,
        )

    def states(self) -> list[int]:
        """Return the numbers of the saved states, the latest first."""
        return _state_numbers(self.folder.names())

    def tidy(self, latest: int) -> None:
        """Remove the saved reads, and the states older than the one before `latest`.

        Later states stay, as they may belong to a run that is ahead of this one.
        """
        names = self.names("state-", "read-")
        earlier = [number for number in _state_numbers(names) if number < latest]
        reads = [name for name in names if name.startswith("read-")]
        for name in [*map(state_name, earlier[1:]), *reads]:
            self.folder.remove(name)

    def names(self, *prefixes: str) -> list[str]:
        """List the checkpoint's own files whose names begin with one of the prefixes."""
        ours = filter(_OURS.fullmatch, self.folder.names())
        return [name for name in ours if name.startswith(prefixes)]

    def remove(self, *prefixes: str) -> None:
        """Remove the checkpoint's own files whose names begin with one of the prefixes."""
        # The header goes last, as the others mean nothing without it.
        for name in sorted(self.names(*prefixes), key=HEADER.__eq__):
            (self.folder.remove if name.endswith(".zip") else self.folder.remove_folder)(name)


def open_folder(location: Location) -> Folder:
    """Return the `Folder` for a path or a URL, which need not exist yet."""
    return Folder(location) if is_url(resolve(location)) else _Local(location)


def read_header(folder: Folder) -> Header | None:
    """Return the folder's header, or None if no fit has begun there."""
    names = [name for name in folder.names() if not _HARMLESS.fullmatch(name)]
    if (content := folder.read(HEADER)) is None:
        if all(map(_OURS.fullmatch, names)) and names:
            raise StoreError(f"The checkpoint at {folder} has lost {HEADER}. {START_AFRESH}")
        if names:
            raise StoreError(
                f"{folder} is not a checkpoint, and not empty. Name a new or empty folder."
            )
        return None
    try:
        stored = read_tree(content, {})
    except DamagedError as error:
        raise StoreError(
            f"The checkpoint at {folder} is damaged in {HEADER} ({error}). {START_AFRESH}"
        ) from error
    check_version(stored, f"The checkpoint at {folder}")
    return Header(**lifted_header(stored))


def header_at(location: Any) -> Header | None:
    """Return the header of the fit that began at `location`, if that is a place and one has."""
    is_place = isinstance(location, str | os.PathLike) and os.fspath(location)
    return read_header(open_folder(location)) if is_place else None


def as_begun(params: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a fit's parameters as they hold for its checkpoint, if it has begun one."""
    header = header_at(params.get("checkpoint"))
    return header.applied_to(params) if header else params


def settle_header(folder: Folder, proposed: Header) -> Header:
    """Return the folder's header, after writing `proposed` if it has none."""
    while (header := read_header(folder)) is None:
        if folder.write(HEADER, lambda file: write_tree(file, asdict(proposed), {}), replace=False):
            return proposed
    return header


def state_name(number: int) -> str:
    """Return the name of the file that holds the state after `number` iterations."""
    return f"state-{number:06}.zip"


def read_name(key: str) -> str:
    """Return the name of the file that holds the result of a finished read of X."""
    return f"read-{key}.zip"


def _state_numbers(names: list[str]) -> list[int]:
    matches = (re.fullmatch(r"state-(\d+)\.zip", name) for name in names)
    return sorted((int(match[1]) for match in matches if match), reverse=True)


class _Local(Folder):
    """A folder on a file system, where renaming is atomic and `flock` usually works."""

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._path = Path(self.location)

    def _names(self) -> list[str]:
        return [entry.name for entry in self._path.iterdir()]

    def _write(self, name: str, fill: Fill, replace: bool) -> None:
        target = self._path / name
        with replacing(target) as draft:
            with draft.open("wb") as file:
                fill(file)
            if not replace and target.exists():
                raise FileExistsError(target)

    @contextmanager
    def locked(self) -> Iterator[bool]:
        with self._trying("write"):
            self._path.mkdir(parents=True, exist_ok=True)
            lock = (self._path / ".lock").open("ab")
        with lock:
            if alone := self._acquire(lock):
                for draft in self._path.glob(".*.zip.*.part"):  # their writers were killed
                    self.remove(draft.name)
            yield alone

    def _acquire(self, lock: IO[bytes]) -> bool:
        """Take the lock or raise, and return whether every machine can see that it is taken."""
        if sys.platform == "win32":
            return False
        import fcntl

        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreError(
                f"Another run is using the checkpoint at {self}. Wait for it, or stop it."
            ) from None
        except OSError:
            return False
        return not _ONE_MACHINE & self._mount_options()

    def _mount_options(self) -> set[str]:
        """Return the options with which the folder's file system is mounted."""
        mounts = {Path(mount.mountpoint): mount.opts for mount in psutil.disk_partitions(all=True)}
        above = (folder for folder in (self._path, *self._path.parents) if folder in mounts)
        return set(next(map(mounts.__getitem__, above), "").split(","))
