"""Reaching a path or a URL as an fsspec filesystem or a Zarr store.

Credentials never appear in a URL and are never sent to workers. Failed requests are repeated by the
storage's own client library.
"""

import atexit
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from http import HTTPStatus
from pathlib import Path, PurePath
from types import MappingProxyType
from typing import Any

import dask
import fsspec
from fsspec.config import apply_config
from zarr.abc.store import Store
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore

from fairaa_dask.errors import InputError, StoreError
from fairaa_dask.settings import setting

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


def data_name(places: Sequence[str]) -> str | None:
    """Name the data by the last part of their first path or URL, so that no folder is shown."""
    if not places:
        return None
    return PurePath(places[0]).name + f" and {len(places) - 1:,} more" * (len(places) > 1)


def filesystem(location: Location) -> tuple[fsspec.AbstractFileSystem, str]:
    """Return the filesystem that holds a path or a URL, and the path in it.

    No listing is cached.
    """
    where = resolve(location)
    if not is_url(where):
        return fsspec.filesystem("file", auto_mkdir=True), where
    return fsspec.url_to_fs(where, **_options(_filesystem_class(where)))


def exists(location: Location) -> bool:
    """Say whether anything is at a location. fsspec's own method may take a failure for a no."""
    fs, path = filesystem(location)
    try:
        fs.info(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def open_store(location: Location, *, read_only: bool = True) -> Store:
    """Return the Zarr store at a path or a URL."""
    where = resolve(location)
    if is_url(where):
        return _remote_store(where, read_only)
    return LocalStore(where, read_only=read_only)


class RemoteStore(FsspecStore):
    """A Zarr store at a URL that is pickled without credentials."""

    @classmethod
    def of(cls, store: FsspecStore) -> "RemoteStore":
        """Return a `RemoteStore` for the same place as a store that the user opened."""
        fs = store.fs
        if _is_s3(fs) or is_http(fs):  # a second one, with our retries and without cached listings
            fs = type(fs)(*fs.storage_args, **_options(fs, fs.storage_options))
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


def _filesystem_class(url: str) -> Any:
    """Return fsspec's class for a URL's protocol, or say what to install."""
    protocol = url.partition("://")[0].partition("::")[0]
    try:
        return fsspec.get_filesystem_class(protocol)
    except (ImportError, ValueError) as error:
        s3 = protocol in ("s3", "s3a")
        cure = "Install fairaa-dask[s3]" if s3 else str(error).rstrip(".")
        raise StoreError(f"Cannot open {url}. {cure}.") from None


def is_http(fs: Any) -> bool:
    """Say whether an fsspec filesystem, or its class, reads from a web server."""
    return "http" in fs.protocol


def _is_s3(fs: Any) -> bool:
    return "s3a" in fs.protocol


def _options(kind: Any, given: Options = _NONE, defaults: Options = _NONE) -> dict[str, Any]:
    """Return a filesystem's arguments: `given`, else fsspec's configuration here, else `defaults`.

    Nested options are merged, whereas fsspec lets an argument replace all that was configured.
    """
    configured = apply_config(kind, {})
    ours = _client_options(kind)
    return dask.config.merge(ours, defaults, configured, given, {"use_listings_cache": False})


def _client_options(kind: Any) -> dict[str, Any]:
    """Return our arguments for a filesystem's client, by which it repeats a failed request."""
    if _is_s3(kind):
        # The standard mode has one quota for all requests, which a brief outage would use up.
        retries = {"mode": "legacy", "max_attempts": setting("storage-retries")}
        # Chunks are requested together. To split each too, s3fs would first ask for its size.
        return {"config_kwargs": {"retries": retries}, "max_concurrency": 1}
    return {"get_client": _http_client} if is_http(kind) else {}


async def _http_client(**options: Any) -> Any:
    """Open a session with a web server. Unlike fsspec's own, it repeats a failed request."""
    from aiohttp import ClientConnectionError, ClientSession
    from aiohttp_retry import ExponentialRetry, RetryClient

    retries = ExponentialRetry(
        attempts=1 + setting("storage-retries"),
        statuses={HTTPStatus.TOO_MANY_REQUESTS},
        exceptions={ClientConnectionError, TimeoutError},
    )
    return RetryClient(ClientSession(**options), retry_options=retries)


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
    _close_at_exit(store.fs)
    return store


@cache
def _close_at_exit(fs: Any) -> None:
    """Close an asynchronous session at exit. fsspec leaves it open, and aiohttp then complains."""

    def close() -> None:
        with suppress(Exception):
            sync((fs._s3 if _is_s3(fs) else fs._session).close(), timeout=1)

    if _is_s3(fs) or is_http(fs):
        atexit.register(close)
