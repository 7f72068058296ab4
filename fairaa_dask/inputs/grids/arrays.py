"""Arrays of many dimensions, seen side by side as one matrix of samples by cells.

Each has its sample dimensions first. A *sheet* is what it holds at one index of the very first.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import dask.array as da
import numpy as np

from fairaa_dask.inputs.arrays import Copier, DaskArray, MemoryArray, Piece, RowArray, SlicedArray
from fairaa_dask.inputs.private_apis import slices_from_chunks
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


def _as_rows(sheets: np.ndarray, sheet_rows: int) -> np.ndarray:
    """Reshape (sheets, ...) to (sheets * sheet_rows, cells)."""
    return sheets.reshape(len(sheets) * sheet_rows, math.prod(sheets.shape[1:]) // sheet_rows)


def _side_by_side(parts: Sequence[np.ndarray], sheet_rows: int) -> np.ndarray:
    matrices = [_as_rows(part, sheet_rows) for part in parts]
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
        """Reshape one part to (n, its cells), with whole sheets in each chunk."""
        if array.ndim == 1:
            return array[:, None]
        sheets = array.rechunk((array.chunks[0], *array.shape[1:]), method="tasks")
        heights = tuple(height * self.sheet_rows for height in array.chunks[0])
        return sheets.map_blocks(
            _as_rows,
            self.sheet_rows,
            drop_axis=list(range(2, array.ndim)),
            chunks=(heights, (math.prod(array.shape[1:]) // self.sheet_rows,)),
            meta=np.empty((0, 0), array.dtype),
        )

    def copied(self, copy: Copier, rows: int) -> RowArray:
        sheets = max(1, rows // self.sheet_rows)
        copies = [
            _copy_tiles(self._lazy(part), copy, sheets, self.block_bytes) for part in self.parts
        ]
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


def _copy_tiles(array: da.Array, copy: Copier, sheets: int, block_bytes: int) -> RowArray:
    """Copy each chunk's cells as a strip of their own.

    Putting cells in C order would need chunks that lie far apart to be in memory together. A read
    of the copy holds whole sheets anyway, and puts the tiles back in place.
    """
    if array.ndim <= 2:
        return copy(DaskArray(array), sheets)
    tile = grown_chunks(
        array.shape, list(map(int, array.chunksize)), array.dtype.itemsize, block_bytes
    )[1:]
    if tile != array.chunksize[1:]:
        array = array.rechunk((array.chunks[0], *tile), method="tasks")
    strips = [
        array.blocks[(slice(None), *index)].reshape(len(array), -1)
        for index in np.ndindex(*array.numblocks[1:])
    ]
    stored = copy(DaskArray(da.concatenate(strips, axis=1)), sheets)
    assert isinstance(stored, SlicedArray)
    return _Tiled(stored, array.chunks[1:])


class _Tiled(SlicedArray):
    """Stands for an array that is stored as a matrix, with each sheet's tiles in a row."""

    def __init__(self, stored: SlicedArray, tiles: tuple[tuple[int, ...], ...]) -> None:
        self.stored, self.tiles = stored, tiles
        self.shape, self.dtype = (stored.shape[0], *map(sum, tiles)), stored.dtype

    @property
    def row_chunks(self) -> int | tuple[int, ...]:
        return self.stored.row_chunks

    def piece(self, start: int, stop: int) -> Piece:
        return _TiledPiece(self.stored.piece(start, stop), self.tiles)

    def to_dask(self) -> da.Array:
        strips = self.stored.to_dask().rechunk({1: -1}, method="tasks")
        return strips.map_blocks(
            _untiled,
            self.tiles,
            new_axis=list(range(2, len(self.shape))),
            chunks=(strips.chunks[0], *self.shape[1:]),
            meta=np.empty((0,) * len(self.shape), self.dtype),
        )

    def check_intact(self) -> None:
        self.stored.check_intact()


@dataclass(frozen=True, eq=False)
class _TiledPiece(Piece):
    """Stands for a range of a `_Tiled` array, and puts its tiles in place as it is read."""

    strips: Piece
    tiles: tuple[tuple[int, ...], ...]

    def slabs(self, rows: int) -> Iterator[np.ndarray]:
        return (_untiled(strips, self.tiles) for strips in self.strips.slabs(rows))


def _untiled(strips: np.ndarray, tiles: tuple[tuple[int, ...], ...]) -> np.ndarray:
    """Turn (sheets, cells), stored tile by tile, back into (sheets, ...)."""
    sheets, start = np.empty((len(strips), *map(sum, tiles)), strips.dtype), 0
    for region in slices_from_chunks(tiles):
        tile = sheets[(slice(None), *region)]
        stop = start + math.prod(tile.shape[1:])
        tile[...], start = strips[:, start:stop].reshape(tile.shape), stop
    return sheets
