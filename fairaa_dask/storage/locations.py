"""Reaching a path or a URL as an fsspec filesystem or a Zarr store, with retries.

An error that may be transient is retried a bounded number of times. Credentials never appear in a
URL and are never sent to workers.
"""

import asyncio
import atexit
import errno
import os
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import MappingProxyType
from typing import Any, TypeVar

import dask
import fsspec
from fsspec.config import apply_config
from zarr.abc.store import Store
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore

from fairaa_dask.errors import InputError, StoreError
from fairaa_dask.settings import setting

T = TypeVar("T")
_ANSWERS = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError)
_MISTAKES = (PermissionError, ValueError, TypeError, NotImplementedError, MemoryError)
_PERMANENT = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.ENOSYS)
"""The storage is full, is read-only, or lacks the operation, so that no retry can succeed.

EINVAL is not among them: s3fs also gives it for an upload that was damaged or cut short.
"""

_FIRST_PAUSE = 0.1
"""Seconds before the first retry. It doubles each time, so a brief fault costs little."""

_LONGEST_PAUSE = 10
"""The pauses stop growing at this many seconds, so that a long outage's end is soon noticed."""

Location = str | os.PathLike[str]
Options = Mapping[str, Any]
_NONE: Options = MappingProxyType({})
_SECRET_IN_URL = re.compile(r"://[^/@]*:[^/]*@|^s3a?://[^/@]*:.*@|\?.*(sig|token|key|cred)", re.I)
_SECRET_OPTION = re.compile(r"key|secret|token|passw|credential|auth|connection_string", re.I)
_NOT_SECRET = ("SSEKMSKeyId", "BucketKeyEnabled")
"""S3's options that say how to encrypt. Without them a worker would use the bucket's default."""


def is_url(location: Location) -> bool:
    """Say whether a location needs fsspec. One letter before "://" is a Windows drive."""
    return os.fspath(location).removeprefix("file://").find("://") > 1


def resolve(location: Location) -> str:
    """Spell a location so that it means the same in a worker with another working folder.

    Its parts are separated by "/", on Windows too.
    """
    text = os.fspath(location).removeprefix("file://")
    if not is_url(text):
        if text.startswith("/") and Path(text[1:]).drive.endswith(":"):  # from file:///C:/data
            text = text[1:]
        return Path(text).expanduser().resolve().as_posix()
    if _SECRET_IN_URL.search(text):
        raise InputError(
            f"The {text.partition(':')[0]}:// URL holds credentials, which would be sent to "
            "workers and shown in messages. Put them in the environment instead."
        )
    return text.rstrip("/")


class Filesystem:
    """An fsspec filesystem whose methods try again after an error that may pass.

    Use calls that are whole and safe to repeat, such as `cat_file` and `pipe_file`, not `open`.
    """

    def __init__(self, fs: fsspec.AbstractFileSystem) -> None:
        self._fs = fs

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self._fs, name)
        return lambda *args, **kwargs: retried(partial(method, *args, **kwargs))

    def exists(self, path: str) -> bool:
        """Say whether a path exists. fsspec's own method takes any failure for a no."""
        try:
            self.info(path)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True


def filesystem(location: Location) -> tuple[Filesystem, str]:
    """Return the filesystem that holds a path or a URL, and the path in it.

    No listing is cached.
    """
    where = resolve(location)
    if not is_url(where):
        return Filesystem(fsspec.filesystem("file", auto_mkdir=True)), where
    fs, path = fsspec.url_to_fs(where, **_options(_filesystem_class(where)))
    return Filesystem(_with_one_attempt(fs)), path


def open_store(location: Location, *, read_only: bool = True) -> Store:
    """Return the Zarr store at a path or a URL."""
    where = resolve(location)
    if is_url(where):
        return _remote_store(where, read_only)
    return LocalStore(where, read_only=read_only)


class RemoteStore(FsspecStore):
    """A Zarr store at a URL that retries transient errors, and is pickled without credentials."""

    @classmethod
    def of(cls, store: FsspecStore) -> "RemoteStore":
        """Return a `RemoteStore` for the same place as a store that the user opened."""
        fs = store.fs
        if _is_s3(fs):  # the user's own filesystem keeps its retries
            fs = _with_one_attempt(type(fs)(*fs.storage_args, **_options(fs, fs.storage_options)))
            _close_at_exit(fs)
        return cls(fs, read_only=store.read_only, path=store.path)

    def __str__(self) -> str:
        return str(getattr(self.fs, "sync_fs", self.fs).unstrip_protocol(self.path))

    def __reduce__(self) -> tuple[Any, ...]:
        fs = getattr(self.fs, "sync_fs", self.fs)
        given = _without_secrets(_changes(fs.storage_options, _options(fs)))
        given.pop("asynchronous", None)
        # What is only configured here yields to what is configured on the worker.
        defaults = _without_secrets(apply_config(fs, {}))
        return _remote_store, (str(self), self.read_only, given, defaults)

    async def get(self, *args: Any, **kwargs: Any) -> Any:
        return await retried_async(partial(super().get, *args, **kwargs))

    async def set(self, *args: Any, **kwargs: Any) -> None:
        await retried_async(partial(super().set, *args, **kwargs))

    async def delete(self, key: str) -> None:
        await retried_async(partial(super().delete, key))

    async def exists(self, key: str) -> bool:
        return await retried_async(partial(super().exists, key))

    def list_dir(self, prefix: str) -> AsyncIterator[str]:
        return _listed(partial(super().list_dir, prefix))

    def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        return _listed(partial(super().list_prefix, prefix))


def retried(call: Callable[[], T]) -> T:
    """Call a function that is safe to repeat until it succeeds or the retries run out."""
    pauses = _pauses()
    while True:
        try:
            return call()
        except Exception as error:
            time.sleep(_next_pause(error, pauses))


async def retried_async(call: Callable[[], Awaitable[T]]) -> T:
    """Do as `retried` does, for a coroutine."""
    pauses = _pauses()
    while True:
        try:
            return await call()
        except Exception as error:
            await asyncio.sleep(_next_pause(error, pauses))


def _pauses() -> list[float]:
    """Return the seconds to wait before each retry. By default they add up to about six."""
    return [min(_FIRST_PAUSE * 2**n, _LONGEST_PAUSE) for n in range(setting("storage-retries"))]


def _next_pause(error: Exception, pauses: list[float]) -> float:
    """Take the next of the pauses, or raise if none is left or a retry would be pointless.

    Storage clients raise errors of their own types, so any unknown error counts as transient.
    """
    if isinstance(error, _ANSWERS + _MISTAKES) or getattr(error, "errno", None) in _PERMANENT:
        raise error from None
    if not pauses:
        raise OSError(f"the storage keeps failing: {error}") from None
    return pauses.pop(0)


def _filesystem_class(url: str) -> Any:
    """Return fsspec's class for a URL's protocol, or say what to install."""
    protocol = url.partition("://")[0].partition("::")[0]
    try:
        return fsspec.get_filesystem_class(protocol)
    except (ImportError, ValueError) as error:
        s3 = protocol in ("s3", "s3a")
        cure = "Install fairaa-dask[s3]" if s3 else str(error).rstrip(".")
        raise StoreError(f"Cannot open {url}. {cure}.") from None


def _is_s3(fs: Any) -> bool:
    return "s3a" in fs.protocol


def _options(kind: Any, given: Options = _NONE, defaults: Options = _NONE) -> dict[str, Any]:
    """Return a filesystem's arguments: `given`, else fsspec's configuration here, else `defaults`.

    Nested options are merged, whereas fsspec lets an argument replace all that was configured.
    """
    options = dask.config.merge(
        defaults, apply_config(kind, {}), given, {"use_listings_cache": False}
    )
    if _is_s3(kind):  # botocore's own attempts would multiply ours
        configured = options.get("config_kwargs") or {}
        options["config_kwargs"] = {"retries": {"total_max_attempts": 1}, **configured}
    return options


def _with_one_attempt(fs: Any) -> Any:
    """Turn off s3fs's own retries, which would multiply ours and which no argument controls."""
    if _is_s3(fs):
        fs.retries = 1
    return fs


async def _listed(listing: Callable[[], AsyncIterator[str]]) -> AsyncIterator[str]:
    """Yield the keys of a listing, which is retried as a whole so that no key comes twice."""

    async def whole() -> list[str]:
        return [key async for key in listing()]

    for key in await retried_async(whole):
        yield key


def _changes(options: Options, before: Options) -> dict[str, Any]:
    """Return the options, nested ones too, that `before` does not hold with the same value."""
    return {
        name: _changes(value, before.get(name) or {}) if isinstance(value, Mapping) else value
        for name, value in options.items()
        if name not in before or value != before[name]
    }


def _without_secrets(options: Options) -> dict[str, Any]:
    """Return the options, nested ones too, whose names do not suggest a credential."""
    return {
        name: _without_secrets(value) if isinstance(value, Mapping) else value
        for name, value in options.items()
        if name in _NOT_SECRET
        or not (_SECRET_OPTION.search(name) or name in ("username", "session"))
    }


def _remote_store(
    url: str, read_only: bool, given: Options = _NONE, defaults: Options = _NONE
) -> Store:
    """Open the store at a URL. Unpickling a `RemoteStore` calls this on the worker."""
    options = _options(_filesystem_class(url), given, defaults)
    store = RemoteStore.from_url(url, storage_options=options, read_only=read_only)
    if _is_s3(store.fs):
        _close_at_exit(_with_one_attempt(store.fs))
    return store


@cache
def _close_at_exit(fs: Any) -> None:
    """Close an asynchronous S3 session at exit. s3fs leaves it open, and aiohttp then complains."""

    def close() -> None:
        with suppress(Exception):
            sync(fs._s3.close(), timeout=1)

    atexit.register(close)
