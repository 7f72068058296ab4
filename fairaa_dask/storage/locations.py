"""Paths and URLs, and the filesystems and Zarr stores behind them."""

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

# MERGED: Trying storage again, a bounded number of times, when an error may pass.


T = TypeVar("T")

_ANSWERS = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError)
_MISTAKES = (PermissionError, ValueError, TypeError, NotImplementedError, MemoryError)
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


def _pauses() -> list[float]:
    """The seconds before each new attempt. By default they add up to about six."""
    return [min(0.1 * 2**n, 10) for n in range(setting("storage-retries"))]


def _lasts(error: Exception) -> bool:
    """Storage clients raise errors of their own types, so only known ones count as final."""
    return isinstance(error, _ANSWERS + _MISTAKES) or getattr(error, "errno", None) in _FULL


def _final(error: Exception) -> Exception:
    return error if _lasts(error) else OSError(f"the storage keeps failing: {error}")


def retried(call: Callable[[], T]) -> T:
    """`call` must be safe to repeat. What is left after the last attempt is an OSError."""
    pauses = _pauses()
    while True:
        try:
            return call()
        except Exception as error:
            if _lasts(error) or not pauses:
                raise _final(error) from None
        time.sleep(pauses.pop(0))


async def retried_async(call: Callable[[], Awaitable[T]]) -> T:
    pauses = _pauses()
    while True:
        try:
            return await call()
        except Exception as error:
            if _lasts(error) or not pauses:
                raise _final(error) from None
        await asyncio.sleep(pauses.pop(0))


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
        """fsspec's own takes any failure for a no."""
        try:
            self.info(path)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True


def filesystem(location: Location) -> tuple[Filesystem, str]:
    """The filesystem that holds a path or a URL, and the path in it. No listing is cached."""
    where = resolve(location)
    if not is_url(where):
        return Filesystem(fsspec.filesystem("file", auto_mkdir=True)), where
    fs, path = fsspec.url_to_fs(where, **_options(_filesystem_class(where)))
    return Filesystem(_with_one_attempt(fs)), path


def _filesystem_class(url: str) -> Any:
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
    """The arguments for a filesystem: `given`, else fsspec's configuration here, else `defaults`.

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
    """s3fs's own attempts would multiply ours, and no argument sets their number."""
    if _is_s3(fs):
        fs.retries = 1
    return fs


class RemoteStore(FsspecStore):
    """A store that tries again after passing errors, and is pickled without credentials."""

    @classmethod
    def of(cls, store: FsspecStore) -> "RemoteStore":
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


async def _listed(listing: Callable[[], AsyncIterator[str]]) -> AsyncIterator[str]:
    async def whole() -> list[str]:
        return [key async for key in listing()]

    for key in await retried_async(whole):
        yield key


def _changes(options: Options, before: Options) -> dict[str, Any]:
    """The options, nested ones too, that `before` does not hold with the same value."""
    return {
        name: _changes(value, before.get(name) or {}) if isinstance(value, Mapping) else value
        for name, value in options.items()
        if name not in before or value != before[name]
    }


def _without_secrets(options: Options) -> dict[str, Any]:
    return {
        name: _without_secrets(value) if isinstance(value, Mapping) else value
        for name, value in options.items()
        if name in _NOT_SECRET
        or not (_SECRET_OPTION.search(name) or name in ("username", "session"))
    }


def _remote_store(
    url: str, read_only: bool, given: Options = _NONE, defaults: Options = _NONE
) -> Store:
    options = _options(_filesystem_class(url), given, defaults)
    store = RemoteStore.from_url(url, storage_options=options, read_only=read_only)
    if _is_s3(store.fs):
        _close_at_exit(_with_one_attempt(store.fs))
    return store


@cache
def _close_at_exit(fs: Any) -> None:
    """s3fs leaves the session of an asynchronous filesystem open, and aiohttp then complains."""

    def close() -> None:
        with suppress(Exception):
            sync(fs._s3.close(), timeout=1)

    atexit.register(close)


def open_store(location: Location, *, read_only: bool = True) -> Store:
    where = resolve(location)
    if is_url(where):
        return _remote_store(where, read_only)
    return LocalStore(where, read_only=read_only)
