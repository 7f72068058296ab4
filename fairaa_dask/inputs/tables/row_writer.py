"""Writing an array of a data store that grows as the rows arrive."""

from collections.abc import Mapping
from functools import partial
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
        tail = () if width is None else (width,)
        dims = ("sample", "feature")[: 1 + len(tail)]
        self._create = partial(create_array, group, name, dims, (0, *tail), dtype, attrs=attrs)
        held = np.dtypes.StringDType() if dtype is str else dtype
        self._buffer, self._filled = np.empty((rows_per_chunk, *tail), held), 0
        self._array: zarr.Array | None = None

    def append(self, rows: np.ndarray) -> None:
        """Add rows of shape (rows,) or (rows, width)."""
        while len(rows):
            count = min(len(rows), len(self._buffer) - self._filled)
            self._buffer[self._filled : self._filled + count] = rows[:count]
            self._filled, rows = self._filled + count, rows[count:]
            if self._filled == len(self._buffer):
                self._flush()

    def close(self) -> None:
        """Write the rest. An array of less than a chunk gets one of its own size."""
        self._flush()

    def _flush(self) -> None:
        rows, self._filled = self._buffer[: self._filled], 0
        if self._array is None:
            self._array = self._create(rows.shape)
        self._array.append(rows)
