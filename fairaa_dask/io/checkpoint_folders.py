"""Where a checkpoint's files are kept. A file appears whole or not at all."""

import io
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

from fairaa_dask.errors import FairAAError, StoreError
from fairaa_dask.io.claims import remove_folder
from fairaa_dask.io.locations import Location, filesystem, is_url, resolve
from fairaa_dask.io.syncing import replacing

Fill = Callable[[IO[bytes]], None]

_ONE_MACHINE = {"localflock", "nolock", "local_lock=all", "local_lock=flock", "nobrl"}
"""Mount options of Lustre, NFS and SMB under which other machines do not see a lock."""


class Folder(ABC):
    def __init__(self, location: Location) -> None:
        self.location = resolve(location)

    def __str__(self) -> str:
        return self.location

    def names(self) -> list[str]:
        """In order. A folder that does not exist is empty."""
        with self._trying("list"), suppress(FileNotFoundError):
            return sorted(self._names())
        return []

    def read(self, name: str) -> bytes | None:
        with self._trying("read"), suppress(FileNotFoundError):
            return self._read(name)
        return None

    def write(self, name: str, fill: Fill, *, replace: bool = True) -> bool:
        """Return False if, without `replace`, another writer came first."""
        with self._trying("write"), suppress(FileExistsError):
            self._write(name, fill, replace)
            return True
        return False

    def remove(self, name: str) -> None:
        with self._trying("tidy"), suppress(FileNotFoundError):
            self._remove(name)

    def remove_folder(self, name: str) -> None:
        with self._trying("tidy"), suppress(FileNotFoundError):
            remove_folder(f"{self.location}/{name}")

    @contextmanager
    def locked(self) -> Iterator[bool]:
        """Keep other runs out if the storage has locks that end with their holder, and say so."""
        yield False

    @contextmanager
    def _trying(self, verb: str) -> Iterator[None]:
        try:
            yield
        except FairAAError:
            raise
        except OSError as error:
            raise StoreError(f"Cannot {verb} the checkpoint at {self}: {error}") from error

    @abstractmethod
    def _names(self) -> list[str]: ...

    @abstractmethod
    def _read(self, name: str) -> bytes: ...

    @abstractmethod
    def _write(self, name: str, fill: Fill, replace: bool) -> None: ...

    @abstractmethod
    def _remove(self, name: str) -> None: ...


def open_folder(location: Location) -> Folder:
    return _Remote(location) if is_url(resolve(location)) else _Local(location)


class _Local(Folder):
    @property
    def _path(self) -> Path:
        return Path(self.location)

    def _names(self) -> list[str]:
        return [entry.name for entry in self._path.iterdir()]

    def _read(self, name: str) -> bytes:
        return (self._path / name).read_bytes()

    def _write(self, name: str, fill: Fill, replace: bool) -> None:
        target = self._path / name
        with replacing(target) as draft:
            with draft.open("wb") as file:
                fill(file)
            if not replace and target.exists():
                raise FileExistsError(target)

    def _remove(self, name: str) -> None:
        (self._path / name).unlink()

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
        """Return False unless the file system has locks that every machine sees."""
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
        mounts = {Path(mount.mountpoint): mount.opts for mount in psutil.disk_partitions(all=True)}
        above = (folder for folder in (self._path, *self._path.parents) if folder in mounts)
        return set(next(map(mounts.__getitem__, above), "").split(","))


class _Remote(Folder):
    """Object storage, where one upload is atomic and can mostly be made on condition of absence."""

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._files, self._root = filesystem(location)
        self._conditional = True

    def _names(self) -> list[str]:
        paths = self._files.ls(self._root, detail=False)
        return [path.removeprefix(self._root).strip("/") for path in paths]

    def _read(self, name: str) -> bytes:
        return bytes(self._files.cat_file(f"{self._root}/{name}"))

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
        if not replace and self._files.exists(path):
            raise FileExistsError(path)
        self._files.pipe_file(path, buffer.getvalue())

    def _remove(self, name: str) -> None:
        self._files.rm_file(f"{self._root}/{name}")
