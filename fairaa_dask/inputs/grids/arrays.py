"""Arrays of many dimensions, seen side by side as one matrix of samples by grid points.

Each has its sample dimensions first. A *sheet* is what it holds at one index of the very first.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import dask.array as da
import numpy as np

from fairaa_dask.inputs.arrays import Copier, DaskArray, MemoryArray, Piece, RowArray, SlicedArray
from fairaa_dask.inputs.values import grown_chunks
from fairaa_dask.settings import setting


def flatten(parts: Sequence[RowArray], sample_shape: Sequence[int]) -> RowArray:
    """Return `parts`, whose leading dimensions are `sample_shape`, as one (n, d) matrix."""
    sheet_rows = math.prod(sample_shape[1:])
    in_memory = [part.values for part in parts if isinstance(part, MemoryArray)]
    if len(in_memory) == len(parts):
        return MemoryArray(_side_by_side(in_memory, sheet_rows))
    sliced = not in_memory and all(isinstance(part, SlicedArray) for part in parts)
    return (_SlicedGrid if sliced else _Grid)(parts, sheet_rows)


def _side_by_side(parts: Sequence[np.ndarray], sheet_rows: int) -> np.ndarray:
    """Join arrays of shape (sheets, ...) as one of shape (sheets * sheet_rows, grid points)."""
    matrices = [part.reshape(len(part) * sheet_rows, -1) for part in parts]
    return matrices[0] if len(matrices) == 1 else np.hstack(matrices)


def _height(part: RowArray) -> int:
    return int(np.max(part.row_chunks))


class _Grid(RowArray):
    """Shows arrays of many dimensions as one (n, d) matrix, which is read through Dask."""

    def __init__(self, parts: Sequence[RowArray], sheet_rows: int) -> None:
        self.parts, self.sheet_rows = parts, sheet_rows
        width = sum(math.prod(part.shape[1:]) for part in parts) // sheet_rows
        self.shape = parts[0].shape[0] * sheet_rows, width
        self.dtype = np.result_type(*(part.dtype for part in parts))
        self.on_driver = any(p.on_driver for p in parts if not isinstance(p, MemoryArray))
        self.block_bytes = setting("span-bytes")  # so that the chunks are the same at every read

    @property
    def row_chunks(self) -> int | tuple[int, ...]:
        return tuple(self.to_dask().chunks[0])

    def streams(self, budget: int) -> bool:
        if len(self.parts) == 1:
            return self.parts[0].streams(budget)
        band = max(map(_height, self.parts)) * self.sheet_rows * self.shape[1]
        return bool(band * self.dtype.itemsize <= budget)

    def to_dask(self) -> da.Array:
        return da.concatenate([self._matrix(self._lazy(part)) for part in self.parts], axis=1)

    def _lazy(self, part: RowArray) -> da.Array:
        if not isinstance(part, MemoryArray):
            return part.to_dask()
        ones = [1] * len(part.shape)
        chunks = grown_chunks(part.shape, ones, part.dtype.itemsize, self.block_bytes)
        return da.from_array(part.values, chunks, name=False)

    def _matrix(self, array: da.Array) -> da.Array:
        """Reshape one part to (n, its grid points), with whole sheets in each chunk."""
        sheets = array.rechunk((array.chunks[0], *array.shape[1:]), method="tasks")
        return sheets.reshape(self.shape[0], -1)

    def copied(self, copy: Copier, rows: int) -> RowArray:
        sheets = max(1, rows // self.sheet_rows)
        copies = [copy(DaskArray(self._lazy(part)), sheets) for part in self.parts]
        self.check_intact()
        return _SlicedGrid(copies, self.sheet_rows)

    def check_intact(self) -> None:
        for part in self.parts:
            part.check_intact()


class _SlicedGrid(_Grid, SlicedArray):
    """Shows stored arrays as one (n, d) matrix, of which each task reads its own sheets."""

    @property
    def row_chunks(self) -> int:
        return max(map(_height, self.parts)) * self.sheet_rows

    def piece(self, start: int, stop: int) -> Piece:
        first, last = start // self.sheet_rows, -(-stop // self.sheet_rows)
        pieces = [part.piece(first, last) for part in self.parts if isinstance(part, SlicedArray)]
        return _GridPiece(pieces, self.sheet_rows, start % self.sheet_rows, stop - start)


@dataclass(frozen=True, eq=False)
class _GridPiece(Piece):
    """Stands for `count` rows of a grid, which begin `skip` rows into the first sheet."""

    pieces: list[Piece]
    sheet_rows: int
    skip: int
    count: int

    def slabs(self, rows: int) -> Iterator[np.ndarray]:
        start, stop = self.skip, self.skip + self.count
        for parts in self._sheets(max(1, rows // self.sheet_rows)):
            matrix = _side_by_side(parts, self.sheet_rows)
            wanted = matrix[max(0, start) : max(0, stop)]
            yield from (wanted[offset : offset + rows] for offset in range(0, len(wanted), rows))
            start, stop = start - len(matrix), stop - len(matrix)

    def _sheets(self, step: int) -> Iterator[list[np.ndarray]]:
        """Yield the same sheets of every part, at most `step` at a time."""
        if len(self.pieces) == 1:
            return ([sheets] for sheets in self.pieces[0].slabs(step))
        # Variables may be chunked unlike each other, so their slabs would not line up.
        whole = [piece.whole() for piece in self.pieces]
        return ([x[at : at + step] for x in whole] for at in range(0, len(whole[0]), step))
