"""The arrays of a result that have one entry per row: S, and those that identify the rows."""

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
ERROR = "squared_error"
"""The name of the array of each row's squared error, if the fit kept it."""
OUTLIER = "outlier"
"""The name of the array that marks the rows which `trim` set aside."""
COMPUTED = (COEFFICIENTS, ERROR, OUTLIER)
"""The arrays that the model gives. All others name the rows, or hold their attributes."""
SENSITIVE = "sensitive/"
"""The prefix of an attribute's key in `RowArrays`, until a store gives the array a name."""

FAIR = "fair"
"""The root attribute of a store of mixtures that says whether their model is a fair one."""

GIVEN_NAME = "fairaa_name"
"""The attribute that keeps the user's name of an array that had to be stored under another."""

_CHUNK_BYTES = 16 * 2**20
"""Stored chunks are halved down to this size, which trades reading a few rows against many files.
"""

_BLOCK_ROWS = 2**18
"""An array in memory is written in blocks of this many rows, which trades tasks against memory."""


@dataclass(frozen=True, eq=False)
class RowArrays:
    """NumPy or Dask arrays that share their first axis: S of shape (n, K), others of shape (n,)."""

    arrays: dict[str, Any]
    on_driver: bool
    attrs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    sensitive: tuple[str, ...] = ()
    """The names of the arrays that hold a sensitive attribute."""

    def without_sensitive(self) -> "RowArrays":
        kept = {name: array for name, array in self.arrays.items() if name not in self.sensitive}
        return RowArrays(kept, self.on_driver, self.attrs)


class NoRows(RowArrays):
    """The row arrays of a model that holds no S, such as a stored cell of a sweep."""

    def __init__(self) -> None:
        super().__init__(_Absent(), on_driver=True)

    def without_sensitive(self) -> RowArrays:
        return self


def as_lazy(values: Any) -> da.Array:
    """Return a row array as a Dask array, in blocks of rows if it was in memory."""
    lazy = isinstance(values, da.Array)
    return values if lazy else da.from_array(values, _BLOCK_ROWS, name=False)


def create_rows(group: zarr.Group, rows: RowArrays) -> list[Handle]:
    """Create an empty array in a group for each of the row arrays, and return their handles."""
    targets = []
    for name, values in rows.arrays.items():
        array = as_lazy(values)
        dims, chunks = ("sample", "archetype")[: array.ndim], (_height(array), *array.shape[1:])
        dtype = str if array.dtype.kind in "OSTU" else array.dtype
        target = create_array(group, name, dims, array.shape, dtype, chunks, rows.attrs.get(name))
        targets.append(Handle.of(target))
    group.update_attributes(
        {"row_arrays": list(rows.arrays), "sensitive_arrays": list(rows.sensitive)}
    )
    return targets


def read_rows(group: zarr.Group) -> RowArrays:
    """Open a store's row arrays lazily. Reading one raises if the store is damaged or replaced."""
    sensitive, arrays, attrs = group.attrs["sensitive_arrays"], {}, {}
    assert isinstance(sensitive, list)
    for name, array in stored_rows(group).items():
        arrays[name] = ZarrArray(array, unpack=False).to_dask()
        attrs[name] = {key: value for key, value in array.attrs.items() if key != ARRAY_ID}
    return RowArrays(arrays, False, attrs, tuple(sensitive))


def stored_rows(group: zarr.Group) -> dict[str, zarr.Array]:
    """Open a store's row arrays by name, and raise if one is missing."""
    names, arrays = group.attrs["row_arrays"], {}
    assert isinstance(names, list)
    for name in names:
        array = group.get(name)
        if not isinstance(array, zarr.Array):
            raise StoreError(f"{group.store_path} is damaged: the array {name!r} is missing.")
        arrays[name] = array
    return arrays


def has_mixture(S: Any) -> Any:
    """Tell which rows of S, (n, K), hold a mixture. One that could get none is NaN throughout."""
    return ~np.isnan(S[..., 0])


def with_mixtures(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return S and the other `arrays` along its rows, less the rows that hold no mixture."""
    kept = has_mixture(arrays[COEFFICIENTS])
    return {name: values if kept.all() else values[kept] for name, values in arrays.items()}


def given_name(stored: str, attrs: Mapping[str, Any]) -> str:
    """Return the name that the user gave the array which is stored as `stored`."""
    return str(attrs.get(GIVEN_NAME, stored))


def _height(array: da.Array) -> int:
    """Return the rows in a stored chunk, which divide those of the array's largest block."""
    chunk = max(1, *array.chunks[0])
    row_bytes = int(np.prod(array.shape[1:])) * array.dtype.itemsize
    while chunk * row_bytes > _CHUNK_BYTES and chunk % 2 == 0:
        chunk //= 2
    return chunk


class _NotStored(FairAAError, AttributeError):
    """Raised on asking for the S of a model that has none.

    It is also an AttributeError, so that tools which list an estimator's attributes pass over it.
    """


class _Absent(dict[str, Any]):
    """An empty dict that explains why a row array is missing."""

    def __missing__(self, name: str) -> NoReturn:
        raise _NotStored(
            "This model holds no S, since it comes from a sweep's store or from a pickle. Get S "
            "from its transform method, or from fairaa transform."
        )
