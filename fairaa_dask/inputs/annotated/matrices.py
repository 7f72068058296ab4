"""The matrices of AnnData as sources of rows: dense or sparse, in memory, in HDF5 or in Zarr."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse
import zarr

from fairaa_dask.deferred import h5py
from fairaa_dask.errors import InputError
from fairaa_dask.inputs.array_files import Hdf5Array
from fairaa_dask.inputs.arrays import Piece, RowArray, SlicedArray, SparsePiece
from fairaa_dask.inputs.values import grown_chunks, row_array
from fairaa_dask.inputs.zarr_arrays import ZarrArray
from fairaa_dask.settings import setting
from fairaa_dask.storage.format import reading


def stored_array(array: h5py.Dataset | zarr.Array) -> SlicedArray:
    """Wrap an array of an AnnData file, without reading it."""
    return ZarrArray(array, unpack=False) if isinstance(array, zarr.Array) else Hdf5Array(array)


def matrix_rows(matrix: Any, key: str) -> RowArray:
    """Wrap the (n, d) element `key` of an AnnData object or file, without reading it."""
    if isinstance(matrix, pd.DataFrame):
        if text := list(matrix.select_dtypes(exclude=["number", "bool"])):
            raise InputError(f"The column {text[0]!r} of {key} does not hold numbers.")
        return row_array(matrix.to_numpy(np.float64, na_value=np.nan))
    if isinstance(matrix, h5py.Dataset | zarr.Array):
        return stored_array(matrix)
    if not isinstance(getattr(matrix, "group", None), h5py.Group | zarr.Group):
        return row_array(matrix)
    parts = tuple(stored_array(matrix.group[x]) for x in ("data", "indices", "indptr"))
    return SparseArray(key, matrix.shape, parts, by_rows=matrix.format == "csr")


class SparseArray(SlicedArray):
    """Stands for a stored sparse matrix, whose `parts` are its data, indices and indptr.

    A line is a row of a CSR matrix, or a column of a CSC matrix, which is copied before it is read
    by rows. anndata's slices and lazy arrays are not used, since they load the whole indptr in each
    task and do not check the indices. `folder` is a temporary one that must last as long as this.
    """

    def __init__(
        self,
        key: str,
        shape: tuple[int, int],
        parts: tuple[SlicedArray, ...],
        *,
        by_rows: bool = True,
        folder: object = None,
    ) -> None:
        self.key, self.shape, self.parts = key, shape, parts
        self.by_rows, self.folder = by_rows, folder
        data, indices, indptr = parts
        self.dtype, self.on_driver = data.dtype, data.on_driver
        if self.on_driver and not by_rows:
            raise InputError(
                f"{key} is stored by columns (CSC), and is copied into rows only from a file that "
                "is open for reading alone. Open it with backed='r', or load it."
            )
        self.starts = indptr.piece(0, indptr.shape[0]).whole().astype(np.int64)
        lines = shape[0 if by_rows else 1]
        ordered = len(self.starts) == lines + 1 and (np.diff(self.starts) >= 0).all()
        if not ordered or self.starts[0] or not data.shape == indices.shape == (self.starts[-1],):
            raise InputError(f"The sparse matrix {key} is damaged: its indptr does not fit it.")
        self.row_starts = self.starts if by_rows else None

    @property
    def row_chunks(self) -> int:
        return 1 if self.by_rows else self.shape[0]

    def streams(self, budget: int) -> bool:
        return self.by_rows

    def piece(self, start: int, stop: int) -> Piece:
        assert self.by_rows, "a CSC matrix is read through its copy"
        return self._lines(start, stop)

    def _lines(self, start: int, stop: int) -> _Lines:
        data, indices, indptr = self.parts
        first, last = int(self.starts[start]), int(self.starts[stop])
        entries = (data.piece(first, last), indices.piece(first, last)) if last > first else ()
        shape = stop - start, self.shape[1 if self.by_rows else 0]
        return _Lines(self.key, shape, self.dtype, indptr.piece(start, stop + 1), entries)

    def to_dask(self) -> da.Array:
        n, length = shape = self.shape if self.by_rows else self.shape[::-1]
        step = grown_chunks(shape, (1, length), self.dtype.itemsize, setting("span-bytes"))[0]
        pieces = [self._lines(start, min(start + step, n)) for start in range(0, n, step)]
        lines = da.concatenate(
            [da.from_delayed(dask.delayed(x.whole)(), x.shape, self.dtype) for x in pieces]
        )
        return lines if self.by_rows else lines.T

    def check_intact(self) -> None:
        for part in self.parts:
            part.check_intact()


@dataclass(frozen=True, eq=False)
class _Lines(Piece):
    """Stands for a range of a sparse matrix's lines, which it yields as sparse rows."""

    key: str
    shape: tuple[int, int]
    dtype: np.dtype
    indptr: Piece
    entries: tuple[Piece, ...]
    """The values and their indices, or nothing if the lines hold only zeros."""

    def slabs(self, rows: int) -> Iterator[Any]:
        return self._read().slabs(rows)

    def whole(self) -> np.ndarray:
        return self._read().whole()

    def _read(self) -> SparsePiece:
        starts, entries = self.indptr.whole(), [piece.whole() for piece in self.entries]
        data, indices = entries or (np.empty(0, self.dtype), np.empty(0, np.int32))
        with reading(f"the sparse matrix {self.key}"):
            if starts[-1] - starts[0] != len(data):
                raise ValueError("its indptr has changed since it was opened")
            starts = (starts - starts[0]).astype(np.int32 if len(data) < 2**31 else np.int64)
            lines = scipy.sparse.csr_array((data, indices, starts), self.shape)
            lines.check_format()  # an index out of range would write outside the dense rows
        return SparsePiece.of(lines, 0, self.shape[0])
