"""Writing an array of a data store that grows as the rows arrive."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import zarr
from numpy.typing import DTypeLike

from fairaa_dask.storage.format import create_array

# The size of a chunk of X trades the memory of each reader against the number of files.
CHUNK_BYTES = 16 * 2**20
# Keeps the chunks of the text arrays beside a narrow X small too.
_MAX_CHUNK_ROWS = 2**20


def chunk_rows(width: int, dtype: DTypeLike) -> int:
    """Return the number of rows in a chunk of an X with `width` columns."""
    return min(_MAX_CHUNK_ROWS, max(1, CHUNK_BYTES // (max(1, width) * np.dtype(dtype).itemsize)))


class RowWriter:
    """A writer of an array of shape (n,) or (n, width) that writes each chunk once and whole."""

    def __init__(
        self,
        group: zarr.Group,
        name: str,
        dtype: DTypeLike,
        rows_per_chunk: int,
        width: int | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self._group, self._name, self._dtype, self._attrs = group, name, dtype, attrs
        self._row_shape = () if width is None else (width,)
        held = np.dtypes.StringDType() if dtype is str else dtype
        self._buffer = np.empty((rows_per_chunk, *self._row_shape), held)
        self._filled = self._written = 0
        self._array: zarr.Array | None = None

    def append(self, rows: np.ndarray) -> None:
        """Add rows of shape (rows,) or (rows, width)."""
        while len(rows):
            count = min(len(rows), len(self._buffer) - self._filled)
            self._buffer[self._filled : self._filled + count] = rows[:count]
            self._filled += count
            rows = rows[count:]
            if self._filled == len(self._buffer):
                self._flush()

    def close(self) -> None:
        """Write the rest. Less than a chunk gets one of its own size."""
        array = self._flush() if self._filled or self._array is None else self._array
        if array.shape[0] > self._written:
            array.resize((self._written, *self._row_shape))

    def _flush(self) -> zarr.Array:
        stop = self._written + self._filled
        if self._array is None:
            shape = (stop, *self._row_shape)
            dims = ("sample", "feature")[: len(shape)]
            self._array = create_array(
                self._group, self._name, dims, shape, self._dtype, shape, self._attrs
            )
        elif stop > self._array.shape[0]:
            # Zarr lists every chunk to resize an array, so it grows by doubling.
            self._array.resize((2 * self._written, *self._row_shape))
        self._array[self._written : stop] = self._buffer[: self._filled]
        self._written, self._filled = stop, 0
        return self._array
