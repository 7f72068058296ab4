"""The arrays of a result that have one entry per row: S, and what names the rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import dask.array as da
import numpy as np
import zarr

from fairaa_dask.errors import FairAAError, StoreError
from fairaa_dask.inputs.zarr_arrays import Handle, ZarrArray
from fairaa_dask.storage.format import ARRAY_ID, create_array

COEFFICIENTS = "coefficients"

SENSITIVE = "sensitive/"
"""Begins the key of an attribute among `RowArrays`, until a store gives it a name."""
GIVEN_NAME = "fairaa_name"
"""On an array whose own name a store could not take."""

_CHUNK_BYTES = 16 * 2**20


@dataclass(frozen=True, eq=False)
class RowArrays:
    """NumPy or Dask arrays that share their first axis."""

    arrays: dict[str, Any]
    on_driver: bool
    attrs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    sensitive: tuple[str, ...] = ()
    """Those of the arrays that hold an attribute."""

    def without_sensitive(self) -> "RowArrays":
        kept = {name: array for name, array in self.arrays.items() if name not in self.sensitive}
        return RowArrays(kept, self.on_driver, self.attrs)


def given_name(stored: str, attrs: Mapping[str, Any]) -> str:
    return str(attrs.get(GIVEN_NAME, stored))


def create_rows(group: zarr.Group, rows: RowArrays) -> list[tuple[da.Array, Handle]]:
    """Create the arrays, and pair each with blocks that cover whole chunks of it."""
    pairs = []
    for name, values in rows.arrays.items():
        array = values if isinstance(values, da.Array) else da.from_array(values, 2**18, name=False)
        block, chunk = _heights(array)
        dims, rest = ("sample", "archetype")[: array.ndim], array.shape[1:]
        dtype = str if array.dtype.kind in "OSTU" else array.dtype
        target = create_array(
            group, name, dims, array.shape, dtype, (chunk, *rest), rows.attrs.get(name)
        )
        pairs.append((array.rechunk((block, *rest), method="tasks"), Handle.of(target)))
    group.update_attributes(
        {"row_arrays": list(rows.arrays), "sensitive_arrays": list(rows.sensitive)}
    )
    return pairs


def _heights(array: da.Array) -> tuple[int, int]:
    """The rows of a block, which are the array's own if it is regular, and of a stored chunk."""
    block = chunk = max(1, *array.chunks[0])
    row_bytes = int(np.prod(array.shape[1:])) * array.dtype.itemsize
    while chunk * row_bytes > _CHUNK_BYTES and chunk % 2 == 0:
        chunk //= 2
    return block, chunk


def stored_rows(group: zarr.Group) -> dict[str, zarr.Array]:
    names, arrays = group.attrs["row_arrays"], {}
    assert isinstance(names, list)
    for name in names:
        array = group.get(name)
        if not isinstance(array, zarr.Array):
            raise StoreError(f"{group.store_path} is damaged: the array {name!r} is missing.")
        arrays[name] = array
    return arrays


def read_rows(group: zarr.Group) -> RowArrays:
    """Lazy arrays, which raise if the store is damaged or replaced."""
    sensitive, arrays, attrs = group.attrs["sensitive_arrays"], {}, {}
    assert isinstance(sensitive, list)
    for name, array in stored_rows(group).items():
        arrays[name] = ZarrArray(array, unpack=False).to_dask()
        attrs[name] = {key: value for key, value in array.attrs.items() if key != ARRAY_ID}
    return RowArrays(arrays, False, attrs, tuple(sensitive))


class _NotStored(FairAAError, AttributeError):
    """Also an AttributeError, so that tools which list an estimator's attributes pass over it."""


class _Absent(dict[str, Any]):
    def __missing__(self, name: str) -> NoReturn:
        raise _NotStored(
            "This model holds no S, since it comes from a sweep's store or from a pickle. Get S "
            "from its transform method, or from fairaa transform."
        )


class NoRows(RowArrays):
    """The row arrays of a model that holds no S, such as a stored cell of a sweep."""

    def __init__(self) -> None:
        super().__init__(_Absent(), on_driver=True)

    def without_sensitive(self) -> RowArrays:
        return self
