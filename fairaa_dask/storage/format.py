"""The format that all our Zarr stores share: a kind, a version, checksums and a `complete` flag.

Chunks carry their own checksums. A model's numbers are in the metadata too, so each attribute and
each array's layout has one as well; they are separate so that a user may add attributes and arrays.

Appending with xarray replaces the root's attributes, so an empty group, the manifest, holds a copy.
NetCDF takes only numbers and text, so the other values are one JSON text.
"""

import asyncio
import json
import uuid
import zlib
from collections.abc import Awaitable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import zarr
from numpy.typing import ArrayLike, DTypeLike
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import StorePath, WrapperStore

from fairaa_dask.errors import FairAAError, StoreError
from fairaa_dask.storage.locations import Location, open_store
from fairaa_dask.storage.migrations import FORMAT_VERSION, check_version, lifted_store

T = TypeVar("T")

KIND = "fairaa_kind"
"""The root attribute that says which kind of store this is."""

SWEEP = "sweep"
"""The kind of store that a sweep writes."""

CELLS = "cells"
"""The group of a sweep's store that holds one result for each model."""

RESULT, MIXTURES = "result", "mixtures"
"""The kinds of store that `fit` and `transform` write."""

ASSOCIATIONS = "associations"
"""The kind of store that `describe` writes."""

DATA = "data"
"""The kind that `convert` writes."""

MANIFEST = "_manifest"
"""The group that holds a copy of the root's attributes. No array of ours begins with "_"."""

STORE_ID = "fairaa_store_id"
"""An attribute of both root and manifest, which shows whether the root's attributes are ours."""

_JSON = "fairaa_json"
CHECKSUMS = "checksums"
_LAYOUT = (
    "shape",
    "data_type",
    "chunk_grid",
    "chunk_key_encoding",
    "fill_value",
    "codecs",
    "dimension_names",
)
"""The fields of an array's metadata that decide how its chunks are read."""

ARRAY_ID = "fairaa_id"
"""An attribute of each of our arrays. It says that no chunk may be absent, and exposes a swap."""

_CHUNK_VALUES = 2**21
"""`write_array` puts about this many values in a chunk, which trades memory against many files."""


@dataclass(frozen=True, eq=False)
class Variable:
    """An array in memory, with the names of its dimensions and its attributes."""

    dims: tuple[str, ...]
    values: np.ndarray
    attrs: Mapping[str, Any] = field(default_factory=dict)


def open_complete(location: Location, *kinds: str) -> zarr.Group:
    """Open one of our stores, if it is of one of `kinds`, complete, undamaged and not too new."""
    with reading(str(location)):
        try:
            group = zarr.open_group(open_store(location), mode="r", use_consolidated=False)
        except FileNotFoundError:
            raise StoreError(f"There is no Zarr group at {location}.") from None
    return checked_complete(with_own_attributes(group), location, *kinds)


def checked_complete(group: zarr.Group, location: Location, *kinds: str) -> zarr.Group:
    """Return the open store at `location` in today's form, or raise as `open_complete` does."""
    kind = group.attrs.get(KIND)
    if kind not in kinds:
        found = f"a fairaa {kind} store" if kind else "not a store that fairaa wrote"
        raise StoreError(f"{location} is {found}; a {' or '.join(kinds)} store is needed.")
    check_version(group.attrs, location)
    if group.attrs.get("complete") is not True:
        raise StoreError(f"{location} is not complete: the run that wrote it did not finish.")
    _verify_checksums(group, location)
    return _with_attributes(group, lifted_store(group.attrs))


def read_array(group: zarr.Group, name: str) -> np.ndarray:
    """Read one of our arrays whole. Text comes back as Python strings."""
    return read_arrays(group, [name])[name].values


def read_arrays(group: zarr.Group, names: Sequence[str]) -> dict[str, Variable]:
    """Read several of our arrays whole, side by side, so that the waits for storage overlap."""

    async def read(name: str) -> Variable:
        with reading(f"{name!r} in {group.store_path}"):
            array = await zarr.AsyncGroup(group.metadata, group.store_path).getitem(name)
            assert isinstance(array, zarr.AsyncArray)
            if array.size and not await _has_every_chunk(array):
                raise StoreError(f"{group.store_path} is damaged: chunks of {name!r} are missing.")
            values = np.asarray(await array.getitem(...))
        dims = getattr(array.metadata, "dimension_names", None) or ()
        values = values.astype(object) if values.dtype.kind == "T" else values
        return Variable(tuple(dims), values, dict(array.attrs))

    return dict(zip(names, _together(map(read, names)), strict=True))


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turn any error in the block into a StoreError that names `what` was being read.

    Codecs raise errors of any type, so all but a lack of memory are caught.
    """
    try:
        yield
    except (FairAAError, MemoryError):
        raise
    except Exception as error:
        raise StoreError(f"Cannot read {what}: {type(error).__name__}: {error}") from error


def with_own_attributes(group: zarr.Group) -> zarr.Group:
    """Return a view of a group for reading, with the root attributes as we wrote them."""
    with reading(str(group.store_path)):
        manifest = _member_metadata(group, [MANIFEST]).get(MANIFEST, {})
        return _with_attributes(group, own_attributes(group.attrs, manifest.get("attributes", {})))


def _with_attributes(group: zarr.Group, attributes: dict[str, Any]) -> zarr.Group:
    metadata = replace(group.metadata, attributes=attributes)
    return zarr.Group(zarr.AsyncGroup(metadata, group.store_path))


def own_attributes(root: Mapping[str, Any], manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Return a store's attributes, given those of its root and of its manifest, if it has one.

    It raises ValueError if their JSON text is damaged.
    """
    if KIND in root and root.get("complete") is False:  # a manifest may be the last store's
        return dict(root)
    replaced = STORE_ID in manifest and root.get(STORE_ID) != manifest[STORE_ID]
    attributes = dict(manifest if replaced else root)
    others = json.loads(attributes.pop(_JSON, "{}"))
    return {**attributes, **others}


def marks(kind: str) -> dict[str, Any]:
    """Return the root attributes with which a store of this kind begins."""
    return {KIND: kind, "format_version": FORMAT_VERSION, "complete": False}


def create_group(location: Location, attrs: Mapping[str, Any] | None = None) -> zarr.Group:
    """Create an empty group at a place of our own, over anything that is left there."""
    store = open_store(location, read_only=False)
    # In Zarr's format 2, xarray would show zeros as NaN where the fill value is 0.
    return zarr.create_group(store, zarr_format=3, overwrite=True, attributes=dict(attrs or {}))


def create_subgroup(group: zarr.Group, name: str, attrs: Mapping[str, Any]) -> zarr.Group:
    """Create an empty group inside `group`."""
    created = _for_creating(group).create_group(name, attributes=dict(attrs))
    return zarr.Group(zarr.AsyncGroup(created.metadata, group.store_path / name))


def create_array(
    group: zarr.Group,
    name: str,
    dims: Sequence[str],
    shape: Sequence[int],
    dtype: DTypeLike,
    chunks: Sequence[int],
    attrs: Mapping[str, Any] | None = None,
    fill: Any = None,
) -> zarr.Array:
    """Create an array that xarray can open, and in which a lost or damaged chunk shows.

    Pass `str` as the dtype for text. Floats are left uncompressed: they barely shrink, and
    decoding would cost more than the rest of a pass.
    """
    floats = dtype is not str and np.dtype(dtype).kind == "f"
    created = _for_creating(group).create_array(
        name,
        shape=tuple(int(size) for size in shape),
        dtype=str if dtype is str else np.dtype(dtype),
        chunks=tuple(max(1, int(size)) for size in chunks),
        fill_value=_unlikely_value(dtype) if fill is None else fill,
        compressors=[Crc32cCodec()] if floats else [ZstdCodec(level=1), Crc32cCodec()],
        dimension_names=tuple(dims),
        attributes={**(attrs or {}), ARRAY_ID: uuid.uuid4().hex},
    )
    metadata: Any = created.metadata
    place = group.store_path / name
    return zarr.Array(zarr.AsyncArray(metadata, place, {"write_empty_chunks": True}))


def write_array(
    group: zarr.Group,
    name: str,
    dims: Sequence[str],
    values: ArrayLike,
    attrs: Mapping[str, Any] | None = None,
) -> None:
    """Store an array that is in memory, in chunks of whole rows."""
    data = np.asarray(values)
    text = data.dtype.kind in "UTO"
    row = max(1, int(np.prod(data.shape[1:])))
    chunks = (min(len(data), _CHUNK_VALUES // row), *data.shape[1:]) if data.ndim else ()
    fill: Any = None  # it must differ from some value: see `_unlikely_value`
    if data.dtype.kind == "b":
        fill = not data.any()
    elif data.dtype.kind == "f" and np.isnan(data).all():
        fill = np.inf
    dtype = str if text else data.dtype
    array = create_array(group, name, dims, data.shape, dtype, chunks, attrs, fill)
    array[...] = data.astype(np.dtypes.StringDType()) if text else data


def seal(group: zarr.Group) -> None:
    """Mark a filled store as complete, with its list of members, checksums and manifest."""
    members = _member_metadata(group, sorted(set(sync(_entries(group))) - {"zarr.json"}))
    attributes = {**group.attrs, "members": [*members, MANIFEST], "complete": True}
    attributes[STORE_ID] = uuid.uuid4().hex
    attributes[CHECKSUMS] = _checksums(attributes, members)
    create_subgroup(group, MANIFEST, _for_netcdf(attributes))
    group.attrs.put(attributes if attributes[KIND] == DATA else _for_netcdf(attributes))


def amend(group: zarr.Group, changes: Mapping[str, Any]) -> None:
    """Change some attributes of a sealed store, which is open for writing.

    The manifest and the root are each replaced whole, so a reader finds the old or the new values.
    """
    attributes = {**with_own_attributes(group).attrs, **changes}
    if CHECKSUMS in attributes:
        attributes[CHECKSUMS] = attributes[CHECKSUMS] | _checksums(changes, {})
    if MANIFEST in group:
        group[MANIFEST].attrs.put(_for_netcdf(attributes))
    if group.attrs.get(STORE_ID) == attributes.get(STORE_ID):  # else the root's are the user's
        group.attrs.put(_for_netcdf(attributes))


def _for_netcdf(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes in a form that NetCDF can hold. True and false also show as 1 and 0."""
    shown = {name: value for name, value in attributes.items() if _fits_netcdf(value)}
    others = {name: value for name, value in attributes.items() if name not in shown}
    flags = {name: int(value) for name, value in others.items() if isinstance(value, bool)}
    return {**shown, **flags, _JSON: json.dumps(others)}


def _fits_netcdf(value: Any) -> bool:
    return type(value) in (str, float) or (type(value) is int and abs(value) < 2**63)


def _member_metadata(group: zarr.Group, members: Sequence[str]) -> dict[str, Any]:
    """Read the stored `zarr.json` of each of these members that exists."""

    async def read(name: str) -> Any:
        stored = await (group.store_path / name / "zarr.json").get(default_buffer_prototype())
        return None if stored is None else json.loads(stored.to_bytes())

    found = zip(members, _together(map(read, members)), strict=True)
    return {name: document for name, document in found if document}


async def _entries(group: zarr.Group) -> list[str]:
    """List the names in a group's folder. Zarr's own listing would parse each member."""
    return [name async for name in group.store.list_dir(group.path)]


def _together(steps: Iterable[Awaitable[T]]) -> list[T]:
    """Run steps side by side in Zarr's event loop, and raise the error of the first that fails."""

    async def run() -> list[Any]:
        return await asyncio.gather(*steps, return_exceptions=True)

    results = sync(run())
    for error in (x for x in results if isinstance(x, BaseException)):
        raise error
    return results


def _checksums(root: Mapping[str, Any], members: Mapping[str, Any]) -> dict[str, int]:
    """Compute the checksums of a store's metadata.

    The keys are "ARRAY" for a layout, "ARRAY/NAME" for an attribute and "/NAME" for the root's.
    """
    parts = {f"/{name}": value for name, value in root.items() if name != CHECKSUMS}
    for node, document in members.items():
        parts |= {f"{node}/{name}": value for name, value in document.get("attributes", {}).items()}
        parts[node] = {key: document.get(key) for key in _LAYOUT}
    return {
        name: zlib.crc32(json.dumps(value, sort_keys=True).encode())
        for name, value in parts.items()
    }


class _WithParents(WrapperStore[Any]):
    """A store in which a new member's parents exist already.

    Zarr would try to create them, with a hard link, which many file systems lack.
    """

    async def set_if_not_exists(self, key: str, value: Any) -> None:
        pass


def _for_creating(group: zarr.Group) -> zarr.Group:
    """Return a view of a group in which creating a member needs no hard link."""
    place = StorePath(_WithParents(group.store), group.path)
    return zarr.Group(zarr.AsyncGroup(group.metadata, place))


def _unlikely_value(dtype: DTypeLike) -> Any:
    """Choose a fill value that the data are unlikely to hold.

    When xarray writes an array again, it deletes the chunks that hold only the fill value.
    """
    kind = np.dtype(dtype).kind
    if kind in "iu":
        limits = np.iinfo(np.dtype(dtype).name)
        return limits.min or limits.max
    return np.nan if kind == "f" else None


async def _has_every_chunk(array: zarr.AsyncArray[Any]) -> bool:
    """Ask for each chunk by name, since a listing may be refused or stop at a symbolic link."""
    keys = map(array.metadata.encode_chunk_key, np.ndindex(array.cdata_shape))
    return all(await asyncio.gather(*((array.store_path / key).exists() for key in keys)))


def _verify_checksums(group: zarr.Group, location: Location) -> None:
    """Raise if any metadata that we wrote differ from their stored checksum."""
    stored, members = group.attrs.get(CHECKSUMS, {}), group.attrs.get("members")
    if not isinstance(stored, dict) or not isinstance(members, list):
        raise StoreError(f"{location} is damaged: its list of contents is unreadable.")
    with reading(str(location)):
        found = _checksums(group.attrs, _member_metadata(group, list(map(str, members))))
    for name, checksum in stored.items():
        array = name.partition("/")[0]
        # An array without our id was removed or replaced on purpose, so it is not ours.
        ours = not array or f"{array}/{ARRAY_ID}" in found
        if ours and found.get(name) != checksum:
            raise StoreError(
                f"{location} is damaged or was edited: the metadata {name.lstrip('/')!r} is not "
                "what was written."
            )
