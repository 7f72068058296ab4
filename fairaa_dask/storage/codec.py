"""Turning Python values into what is stored, and back. Nothing is ever pickled.

`to_json` and `from_json` convert the typed dataclasses that go into a store's attributes. A
`Record` is a set of named arrays with attributes, stored as a Zarr group. A tree is any nesting of
listed classes and arrays, stored to the last bit in a checkpoint's ZIP file, whose checksums expose
damage to any member.
"""

import base64
import hashlib
import io
import json
import math
import re
import zlib
from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import IO, Any, TypeVar, Union, get_args, get_origin, get_type_hints
from zipfile import ZipFile

import numpy as np
import zarr
from scipy.sparse import csr_array

from fairaa_dask.storage.format import Variable, read_arrays, write_array
from fairaa_dask.storage.migrations import lift_identity

T = TypeVar("T")
_NAME_CHARACTERS = 60
"""An array's name is cut to this length, to stay within a file name's 255 bytes in any script."""

_DIGEST_DIGITS = 12
_TREE = "tree.json"
_hints_of: Callable[[type], dict[str, Any]] = cache(get_type_hints)


def to_json(value: Any) -> Any:
    """Convert a dataclass, or any value within one, to the dicts and lists of JSON.

    The field names are the keys. An array is stored as its shape and its little-endian float64
    bytes, deflated and in base64, since a JSON list would take a line of metadata for each number.
    Scalars are left as they are: `plain` makes them strict JSON.
    """
    if is_dataclass(value):
        return {each.name: to_json(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, np.ndarray):
        data = base64.b64encode(zlib.compress(value.astype("<f8").tobytes())).decode()
        return {"shape": list(value.shape), "integers": value.dtype.kind == "i", "packed": data}
    if isinstance(value, Mapping):
        return {key: to_json(item) for key, item in value.items()}
    return [to_json(item) for item in value] if isinstance(value, tuple | list) else value


def from_json(cls: type[T], stored: Mapping[str, Any], *, strict: bool = False) -> T:
    """Build a dataclass from what `to_json` gave, guided by the type hints of its fields.

    A hint may be a scalar, an enum, `np.ndarray`, a dataclass, `X | None`, `tuple[X, ...]`, a list
    or a mapping. An absent field takes its default. An unknown key is ignored, or with `strict`
    raises TypeError.
    """
    hints = _hints_of(cls)
    if strict and (unknown := stored.keys() - hints.keys()):
        raise TypeError(f"{cls.__name__} has no field {min(unknown)!r}")
    return cls(**{key: _typed(hints[key], stored[key], strict) for key in hints if key in stored})


def _typed(hint: Any, stored: Any, strict: bool) -> Any:
    """Convert one stored value to the type that its hint names."""
    if stored is None:
        return None
    origin, parts = get_origin(hint), [part for part in get_args(hint) if part is not NoneType]
    if origin in (Union, UnionType) and len(parts) == 1:
        return _typed(parts[0], stored, strict)
    if origin in (tuple, list):
        if not isinstance(stored, list | tuple):
            raise TypeError(f"{stored!r} is not a list")
        return origin(_typed(parts[0], item, strict) for item in stored)
    if origin in (dict, Mapping):
        return {key: _typed(parts[1], item, strict) for key, item in dict(stored).items()}
    if hint is np.ndarray:
        array = np.frombuffer(zlib.decompress(base64.b64decode(stored["packed"])), "<f8")
        return array.reshape(stored["shape"]).astype(np.int64 if stored["integers"] else np.float64)
    if isinstance(hint, type) and is_dataclass(hint):
        return from_json(hint, {**stored}, strict=strict)
    return hint(stored) if isinstance(hint, type) and issubclass(hint, Enum) else stored


def plain(value: Any) -> Any:
    """Convert a value to strict JSON: no NumPy types, null for NaN, and "inf" for infinity."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if isinstance(value, str | int | float | None) else str(value)


def as_json(value: Any) -> str:
    """Return a value as indented, strict JSON text."""
    return json.dumps(plain(value), indent=2, allow_nan=False)


def free_name(name: str, taken: Container[str]) -> str:
    """Return `name`, with as many underscores appended as keep it out of `taken`."""
    while name in taken:
        name += "_"
    return name


def store_name(name: str, taken: Collection[str]) -> str:
    """Return `name`, or a similar free one, that Zarr, xarray and any file system accept."""
    name = re.sub(r"[^\w.-]", "_", name[:_NAME_CHARACTERS]).lstrip("_.").rstrip(".") or "unnamed"
    used = {"zarr.json", *map(str.casefold, taken)}
    folded = name.casefold()
    return name + free_name(folded, used).removeprefix(folded)


@dataclass(eq=False)
class Record:
    """The contents of a Zarr group, held in memory: attributes and named arrays."""

    attrs: dict[str, Any] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)

    def add(self, name: str, dims: str, values: Any) -> None:
        """Add an array. `dims` holds the names of its dimensions, separated by spaces."""
        self.variables[name] = Variable(tuple(dims.split()), np.asarray(values))

    def __getitem__(self, name: str) -> np.ndarray:
        return self.variables[name].values

    def digest(self) -> str:
        """Return a short digest of the numeric arrays, by which a model is known.

        The secret behind the rows' random numbers is an attribute, so it is no part of it.
        """
        digest = hashlib.sha256()
        for name in sorted(self.variables):
            if self[name].dtype.kind in "biuf":
                digest.update(np.ascontiguousarray(self[name], "<f8").data)
        return digest.hexdigest()[:_DIGEST_DIGITS]

    def add_notes(self, **notes: Any) -> None:
        """Add to the attribute "notes" those of these values and dataclasses that are not empty."""
        self.attrs.setdefault("notes", {}).update({k: to_json(x) for k, x in notes.items() if x})

    def note(self, name: str, cls: type[T]) -> T | None:
        """Return the dataclass that `add_notes` stored under this name, if it stored one."""
        stored = self.attrs["notes"].get(name)
        return from_json(cls, stored) if stored else None


def write_record(group: zarr.Group, record: Record) -> None:
    """Write a record's arrays and attributes into a Zarr group."""
    for name, variable in record.variables.items():
        write_array(group, name, variable.dims, variable.values, plain(variable.attrs))
    group.update_attributes(plain({**record.attrs, "record": list(record.variables)}))


def read_record(group: zarr.Group) -> Record:
    """Read the record that `write_record` put into a Zarr group."""
    attrs: dict[str, Any] = dict(group.attrs)
    names = attrs.pop("record")
    record = Record(attrs, read_arrays(group, names))
    lift_identity(record.attrs, record.digest)
    return record


@dataclass(frozen=True)
class StoredClass:
    """How the objects of one class are stored, in words that outlive any renaming in the code."""

    cls: type
    fields: Mapping[str, str]
    """For each stored field, the attribute that holds it and the argument that restores it."""


Classes = Mapping[str, StoredClass]
"""The classes that a tree may hold, by their stored names."""


class DamagedError(Exception):
    """Raised when bytes do not hold a whole, undamaged tree."""


def write_tree(file: IO[bytes], tree: Any, classes: Classes) -> None:
    """Write nested values as a ZIP archive of `tree.json` and one `.npy` member for each array."""
    arrays: dict[int, tuple[str, np.ndarray]] = {}  # by identity, so a shared one is stored once
    text = json.dumps(_encode(tree, arrays, classes), allow_nan=False)
    with ZipFile(file, "w") as archive:
        archive.writestr(_TREE, text)
        for name, array in arrays.values():
            with archive.open(name, "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_tree(content: bytes, classes: Classes) -> Any:
    """Read what `write_tree` wrote, building only the listed classes, or raise `DamagedError`."""
    try:
        with ZipFile(io.BytesIO(content)) as archive:
            # Only a read to a member's end compares its checksum.
            array = cache(lambda name: np.load(io.BytesIO(archive.read(name)), allow_pickle=False))
            return _decode(json.loads(archive.read(_TREE)), array, classes)
    except MemoryError:
        raise
    except Exception as error:  # a flipped bit can make a parser raise anything
        raise DamagedError(str(error) or type(error).__name__) from error


def _encode(value: Any, arrays: dict[int, tuple[str, np.ndarray]], classes: Classes) -> Any:
    """Convert a tree to JSON, and collect its arrays with their names in `arrays`.

    Whatever JSON cannot hold exactly becomes an object with one key, which names its type.
    """
    match value:
        case np.ndarray():
            name, _ = arrays.setdefault(id(value), (f"{len(arrays)}.npy", value))
            return {"array": name}
        case np.generic():
            return {"scalar": [value.dtype.str, _encode(value.item(), arrays, classes)]}
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | int() | float() | str():
            return value
        case list():
            return [_encode(item, arrays, classes) for item in value]
        case tuple():
            return {"tuple": _encode(list(value), arrays, classes)}
        case dict():
            if not all(isinstance(key, str) for key in value):
                raise TypeError("The keys of a stored dict must be text.")
            return {"dict": {key: _encode(item, arrays, classes) for key, item in value.items()}}
        case csr_array():
            parts = [value.data, value.indices, value.indptr, value.shape]
            return {"csr": _encode(parts, arrays, classes)}
    for name, stored in classes.items():
        if type(value) is stored.cls:
            values = {key: getattr(value, own) for key, own in stored.fields.items()}
            return {name: {key: _encode(item, arrays, classes) for key, item in values.items()}}
    raise TypeError(f"{type(value).__qualname__} is not part of the checkpoint format.")


def _decode(node: Any, array: Callable[[str], np.ndarray], classes: Classes) -> Any:
    """Rebuild a tree from the JSON that `write_tree` made. `array` gives an array by its name."""
    if isinstance(node, list):
        return [_decode(item, array, classes) for item in node]
    if not isinstance(node, dict):
        return node
    [(tag, content)] = node.items()
    match tag:
        case "array":
            return array(content)
        case "scalar":
            return np.dtype(content[0]).type(_decode(content[1], array, classes))
        case "float":
            return float(content)
        case "tuple":
            return tuple(_decode(content, array, classes))
        case "csr":
            *parts, shape = _decode(content, array, classes)
            return csr_array(tuple(parts), shape)
    values = {key: _decode(item, array, classes) for key, item in content.items()}
    if tag == "dict":
        return values
    stored = classes[tag]
    return stored.cls(**{stored.fields[key]: item for key, item in values.items()})
