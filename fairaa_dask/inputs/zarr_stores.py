"""From a user's Zarr store, and the names of its arrays, to `Data`."""

import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import zarr
from zarr.abc.store import Store
from zarr.errors import ContainsArrayError
from zarr.storage import ZipStore

from fairaa_dask.errors import InputError, StoreError
from fairaa_dask.inputs.attributes import AttributeColumn
from fairaa_dask.inputs.data import Data, Provenance
from fairaa_dask.inputs.encoder import DECLARED_ID, ROW_NUMBERS
from fairaa_dask.inputs.labels import identity_name, kept_attrs
from fairaa_dask.inputs.matrices import checked
from fairaa_dask.inputs.values import attribute_column, columns_of, dimensions, with_sources
from fairaa_dask.inputs.zarr_arrays import ZarrArray
from fairaa_dask.storage.format import KIND, checked_complete, reading, with_own_attributes
from fairaa_dask.storage.locations import Location, is_url, open_store, resolve

NODE_METADATA = ("zarr.json", ".zgroup", ".zarray")
"""The files that mark a folder as a Zarr group or array."""


def open_node(location: Location) -> zarr.Group | zarr.Array:
    """Open a group or a bare array. Consolidated metadata can be stale, so it is not used."""
    with reading(str(location)):
        try:
            store, root = _store_and_root(location)
            try:
                return zarr.open_array(store, path=root, mode="r")
            except (FileNotFoundError, ValueError) as failure:
                try:
                    group = zarr.open_group(store, path=root, mode="r", use_consolidated=False)
                except ContainsArrayError:  # so the first failure says what is wrong with it
                    raise failure from None
        except (FileNotFoundError, NotADirectoryError):
            raise StoreError(f"There is no Zarr group or array at {location}.") from None
    group = with_own_attributes(group)
    kind = group.attrs.get(KIND)
    return group if kind is None else checked_complete(group, location, str(kind))


def _store_and_root(location: Location) -> tuple[Store, str]:
    """Return the store at `location` and the path of its root, which a zip may hold in a folder."""
    where = resolve(location)
    if not where.lower().endswith(".zip") or is_url(where) or Path(where).is_dir():
        return open_store(location), ""
    with zipfile.ZipFile(where) as archive:
        places = [name.rpartition("/") for name in archive.namelist()]
    nodes = {folder for folder, _, name in places if name in NODE_METADATA}
    root = min(nodes, key=len, default="")
    if root and not all(f"{node}/".startswith(f"{root}/") for node in nodes):
        raise InputError(f"{location} holds several Zarr stores. Zip one by itself.")
    return ZipStore(where, mode="r"), root


def open_data(
    location: Location,
    var: str | None = None,
    sensitive: Sequence[str] = (),
    weights: str | None = None,
    *,
    exact: bool = False,
) -> Data:
    """Open a Zarr store as `Data`. X is the array `var` of a group, or a bare array itself.

    In a converted table the names are those of its columns or, if `exact`, of its arrays.
    """
    node = open_node(location)
    if isinstance(node, zarr.Array):
        if name := next(filter(None, (var, weights, *sensitive)), None):
            raise InputError(
                f"{location} is a bare array, so it has no {name!r}. Put X and the arrays that go "
                "with it in one Zarr group."
            )
        return checked(Data(ZarrArray(node)))
    X, tables = member(node, var or "X", location), {}
    if converted := node.attrs.get(KIND) == "data" and "conversion" in node.attrs:
        tables = {key: node.attrs[key] for key in ("table", "conversion")}
        sensitive = sensitive if exact else [_array_of(node, name) for name in sensitive]
        weights = _array_of(node, weights) if weights else str(node.attrs["weights"] or "")
    beside = _beside(node, X, sensitive, weights, location)
    names = {x: _column_of(array) if converted else x for x, array in beside.items()}
    columns = [column for x in sensitive for column in _attribute_columns(names[x], beside[x])]
    if converted:  # the conversion has settled the kinds, and gave labels to all groups
        columns = [replace(x, kind="continuous") if x.floats else x for x in columns]
    data = Data(
        ZarrArray(X),
        tuple(columns),
        ZarrArray(beside[weights]) if weights else None,
        _feature_names(node, X),
        provenance=Provenance.named(
            [names[x] for x in sensitive], names.get(weights or ""), **tables
        ),
    )
    data = with_sources(checked(data), beside)
    return _with_identities(data, _identities(node, X, converted), sensitive)


def arrays_in(node: zarr.Group | zarr.Array, location: Location) -> dict[str, zarr.Array]:
    """Return a group's arrays by name, or a bare array as X."""
    with reading(str(location)):
        return {"X": node} if isinstance(node, zarr.Array) else dict(node.arrays())


def member(group: zarr.Group, name: str, location: Location) -> zarr.Array:
    """Return the array `name` of a group, or raise an error that lists the arrays it has."""
    with reading(str(location)):
        try:
            found = group.get(name)
        except ValueError:  # not a name that Zarr allows
            found = None
        if isinstance(found, zarr.Array):
            return found
        listed = ", ".join(sorted(group.array_keys())) or "none"
    raise InputError(f"{location} has no array {name!r}. Its arrays are: {listed}.")


def _beside(
    group: zarr.Group,
    X: zarr.Array,
    sensitive: Sequence[str],
    weights: str | None,
    location: Location,
) -> dict[str, zarr.Array]:
    """Return the arrays of the attributes and the weights, which must run along X's rows."""
    if len(set(sensitive)) < len(sensitive):
        raise InputError("The same attribute is named twice.")
    beside = {name: member(group, name, location) for name in (*sensitive, weights) if name}
    rows = dimensions(X)[:1]
    for name, array in beside.items():
        if X.ndim == 2 and rows != [None] and dimensions(array) == dimensions(X)[1:] != rows:
            raise InputError(f"{name!r} runs along the columns of X, not along its rows.")
    return beside


def _column_of(array: zarr.Array) -> str:
    """Return the name of the column that an array of a converted table came from."""
    return str(array.attrs.get("long_name", array.basename))


def _array_of(group: zarr.Group, column: str) -> str:
    """Name the array of a converted table that holds `column`, whatever its letter case."""
    arrays = {str(x.attrs.get("long_name")).casefold(): name for name, x in group.arrays()}
    return arrays.get(column.strip().casefold(), column)


def _attribute_columns(name: str, array: zarr.Array) -> list[AttributeColumn]:
    """Return one attribute for an (n,) array, or one for each column of a matrix."""
    if array.ndim != 2:
        return [attribute_column(name, array)]
    columns = columns_of(ZarrArray(array))
    return [attribute_column(f"{name}[{u}]", column) for u, column in enumerate(columns)]


def _coordinate(group: zarr.Group, name: str | None, size: int) -> zarr.Array | None:
    """Return the group's array `name` if it has the shape (size,)."""
    found = group.get(name) if name else None
    return found if isinstance(found, zarr.Array) and found.shape == (size,) else None


def _feature_names(group: zarr.Group, X: zarr.Array) -> tuple[str, ...] | None:
    """Read the d names of X's columns from their coordinate, if there is one."""
    names = _coordinate(group, dimensions(X)[1] or "feature", X.shape[1]) if X.ndim == 2 else None
    if names is None:
        return None
    d = X.shape[1]
    values = ZarrArray(names, coordinate=True).piece(0, d).whole().tolist() if d else []
    return tuple(name.decode() if isinstance(name, bytes) else str(name) for name in values)


def _identities(group: zarr.Group, X: zarr.Array, converted: bool) -> dict[str, zarr.Array]:
    """Return the arrays that name the rows, under the names that a result gives them."""
    stored: Any = group.attrs["identities"] if converted else dimensions(X)[:1]
    listed = [*stored, *str(X.attrs.get("coordinates", "")).split()]
    found = {"sample": member(group, "sample", "The store")} if converted else {}
    for array in (_coordinate(group, name, X.shape[0]) for name in listed):
        if array is not None and dimensions(array)[0] in (None, dimensions(X)[0]):
            name = _column_of(array) if converted else array.basename
            name = f"{name}_" if name in found else identity_name(name, [*listed, *found])
            found[name] = array
    return found


def _with_identities(data: Data, arrays: dict[str, zarr.Array], sensitive: Sequence[str]) -> Data:
    """Return `data` with `arrays` as the names of its rows, less the attributes.

    In a converted table, the one that does not number the rows is the column of its ID.
    """
    arrays = {name: array for name, array in arrays.items() if array.basename not in sensitive}
    attrs = {name: kept_attrs(array.attrs) for name, array in arrays.items()}
    encoder = data.provenance.encoder
    for name, array in arrays.items():
        if encoder and encoder.id_is_declared and array.basename not in ROW_NUMBERS:
            attrs[name] |= DECLARED_ID
    return replace(
        data,
        identities={name: ZarrArray(array, coordinate=True) for name, array in arrays.items()},
        identity_attrs=attrs,
    )
