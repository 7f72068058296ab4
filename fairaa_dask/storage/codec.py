"""Plain records: JSON and named arrays, which is all that our stores hold."""

import io
import json
import math
import re
from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass, field
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
import zarr
from scipy.sparse import csr_array

from fairaa_dask.storage.format import read_array, write_array

# MERGED: Trees of dataclasses and arrays as one file: a ZIP archive of JSON and `.npy` members.
# MERGED:
# MERGED: Nothing is pickled. A file can only name classes that the reader lists, and ZIP's checksums expose
# MERGED: damage to any member.


@dataclass(frozen=True)
class StoredClass:
    """How the objects of one class are stored, in words that outlive any renaming in the code."""

    cls: type
    fields: Mapping[str, str]
    """For each stored field, the attribute that holds it and the argument that restores it."""


Classes = Mapping[str, StoredClass]
"""The classes that a tree may hold, by their stored names."""

_TREE = "tree.json"


class DamagedError(Exception):
    """The bytes are not a whole tree."""


def write_tree(file: IO[bytes], tree: Any, classes: Classes) -> None:
    encoder = _Encoder({each.cls: (name, each.fields) for name, each in classes.items()})
    text = json.dumps(encoder.encode(tree), allow_nan=False)
    with ZipFile(file, "w") as archive:
        archive.writestr(_TREE, text)
        for name, array in encoder.arrays.values():
            with archive.open(name, "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_tree(content: bytes, classes: Classes) -> Any:
    try:
        with ZipFile(io.BytesIO(content)) as archive:
            return _Decoder(archive, classes).decode(json.loads(archive.read(_TREE)))
    except MemoryError:
        raise
    except Exception as error:  # a flipped bit can make a parser raise anything
        raise DamagedError(str(error) or type(error).__name__) from error


@dataclass
class _Encoder:
    """Whatever JSON cannot hold exactly becomes an object of one key, which names its type."""

    layouts: dict[type, tuple[str, Mapping[str, str]]]
    arrays: dict[int, tuple[str, np.ndarray]] = field(default_factory=dict)
    """By identity, so that an array which several nodes share is stored once."""

    def encode(self, value: Any) -> Any:
        match value:
            case np.ndarray():
                name, _ = self.arrays.setdefault(id(value), (f"{len(self.arrays)}.npy", value))
                return {"array": name}
            case np.generic():
                return {"scalar": [value.dtype.str, self.encode(value.item())]}
            case float() if not math.isfinite(value):
                return {"float": str(value)}
            case None | int() | float() | str():
                return value
            case list():
                return [self.encode(item) for item in value]
            case tuple():
                return {"tuple": self.encode(list(value))}
            case dict():
                return {"dict": self._items(value)}
            case csr_array():
                return {"csr": self.encode([value.data, value.indices, value.indptr, value.shape])}
        if type(value) not in self.layouts:
            raise TypeError(f"{type(value).__qualname__} is not part of the checkpoint format.")
        name, fields = self.layouts[type(value)]
        return {name: {key: self.encode(getattr(value, own)) for key, own in fields.items()}}

    def _items(self, values: dict[str, Any]) -> dict[str, Any]:
        if not all(isinstance(key, str) for key in values):
            raise TypeError("The keys of a stored dict must be text.")
        return {key: self.encode(item) for key, item in values.items()}


@dataclass
class _Decoder:
    archive: ZipFile
    classes: Classes
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        [(tag, content)] = node.items()
        match tag:
            case "array":
                return self._array(content)
            case "scalar":
                return np.dtype(content[0]).type(self.decode(content[1]))
            case "float":
                return float(content)
            case "tuple":
                return tuple(self.decode(content))
            case "csr":
                *parts, shape = self.decode(content)
                return csr_array(tuple(parts), shape)
        values = {key: self.decode(item) for key, item in content.items()}
        if tag == "dict":
            return values
        stored = self.classes[tag]
        return stored.cls(**{stored.fields[key]: item for key, item in values.items()})

    def _array(self, name: str) -> np.ndarray:
        if name not in self.arrays:
            # Only a read to the member's end compares its checksum.
            self.arrays[name] = np.load(io.BytesIO(self.archive.read(name)), allow_pickle=False)
        return self.arrays[name]


@dataclass(frozen=True, eq=False)
class Variable:
    dims: tuple[str, ...]
    values: np.ndarray
    attrs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Record:
    attrs: dict[str, Any] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)

    def add(self, name: str, dims: str, values: Any) -> None:
        """`dims` are the names of the dimensions, with spaces between them."""
        self.variables[name] = Variable(tuple(dims.split()), np.asarray(values))

    def __getitem__(self, name: str) -> np.ndarray:
        return self.variables[name].values


def free_name(name: str, taken: Container[str]) -> str:
    """Return `name`, with as many underscores appended as keep it out of `taken`."""
    while name in taken:
        name += "_"
    return name


def store_name(name: str, taken: Collection[str]) -> str:
    """`name`, or a similar one that is free and that Zarr, xarray and any file system take."""
    name = re.sub(r"^[_.]+|\.+$", "", re.sub(r"[^\w.-]", "_", name[:60])) or "unnamed"
    used = {"zarr.json", *map(str.casefold, taken)}
    folded = name.casefold()
    return name + free_name(folded, used).removeprefix(folded)


def plain(value: Any) -> Any:
    """`value` as strict JSON, which has no NumPy types, no NaN (null) and no infinity ("inf")."""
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
    return json.dumps(plain(value), indent=2, allow_nan=False)


def write_record(group: zarr.Group, record: Record) -> None:
    for name, variable in record.variables.items():
        write_array(group, name, variable.dims, variable.values, plain(variable.attrs))
    group.update_attributes(plain({**record.attrs, "record": list(record.variables)}))


def read_record(group: zarr.Group) -> Record:
    record = Record(dict(group.attrs))
    for name in record.attrs.pop("record"):
        values, array = read_array(group, name), group[name]
        dims = getattr(array.metadata, "dimension_names", None) or ()
        record.variables[name] = Variable(tuple(dims), values, dict(array.attrs))
    return record
