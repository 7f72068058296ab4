"""Writes arrays that share their rows, and gathers figures from them in the same read.

A task goes through a run of blocks, and writes each stored chunk that it has all the rows of. The
rows of a chunk that two tasks share are handed on, and written where their results are joined. So
blocks may have any sizes, and still no two tasks write to one chunk.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import dask.array as da
import numpy as np

from fairaa_dask import __version__
from fairaa_dask.execution.graphs import Arrays, reduce_arrays
from fairaa_dask.execution.schedulers import on_a_worker, stop_if_cancelled
from fairaa_dask.inputs.zarr_arrays import Handle
from fairaa_dask.progress import Advance

T = TypeVar("T")
Stretch = tuple[int, Arrays]
"""Some consecutive rows of each array, after the position of the first."""


class RowSource(Protocol):
    """Arrays with the same rows, which tasks go through block by block."""

    def reduce(
        self,
        function: Callable[[Iterable[Stretch]], T],
        combine: Callable[[list[T]], T],
        advance: Advance,
    ) -> T:
        """Apply `function` to runs of blocks, and combine its results in the order of the rows."""


@dataclass(frozen=True, eq=False)
class LazyArrays:
    """The `RowSource` of any Dask arrays, which takes a task for each block."""

    arrays: Mapping[str, da.Array]
    on_driver: bool

    def reduce(
        self,
        function: Callable[[Iterable[Stretch]], T],
        combine: Callable[[list[T]], T],
        advance: Advance,
    ) -> T:
        return reduce_arrays(self.arrays, function, combine, advance, on_driver=self.on_driver)


@dataclass(frozen=True, eq=False)
class Figure:
    """Something that is found for each block as it is written, and then joined."""

    of_block: Callable[[int, Arrays], Any]
    join: Callable[[list[Any]], Any] = np.concatenate


def values_at(name: str, positions: np.ndarray) -> Figure:
    """The values of one array at these ascending `positions`."""

    def of_block(start: int, arrays: Arrays) -> np.ndarray:
        first, last = positions.searchsorted([start, start + len(arrays[name])])
        return np.asarray(arrays[name][positions[first:last] - start])

    return Figure(of_block)


def write_rows(
    source: RowSource,
    targets: Mapping[str, Handle],
    figures: Mapping[str, Figure],
    advance: Advance,
) -> dict[str, Any]:
    """Write each array of `source` that has a target, and return the `figures` by their names."""
    writer = _Writer(targets, figures)
    return source.reduce(writer, writer.combine, advance).figures


@dataclass(frozen=True, eq=False)
class _Written:
    """What some tasks have found, and each array's rows that they had to leave unwritten."""

    figures: dict[str, Any]
    left: dict[str, list[tuple[int, np.ndarray]]]


@dataclass(frozen=True, eq=False)
class _Writer:
    """The task that writes a run of blocks, and the one that joins the results of two or more."""

    targets: Mapping[str, Handle]
    figures: Mapping[str, Figure]

    def __call__(self, blocks: Iterable[Stretch]) -> _Written:
        done = _Written({}, {})
        for start, arrays in blocks:
            found = {name: each.of_block(start, arrays) for name, each in self.figures.items()}
            rows = {name: [(start, arrays[name])] for name in self.targets}
            done = self._joined([done, _Written(found, rows)])
        return done

    def combine(self, parts: list[_Written]) -> _Written:
        return on_a_worker(__version__, lambda: self._joined(parts))

    def _joined(self, parts: Sequence[_Written]) -> _Written:
        figures = {
            name: each.join(found)
            for name, each in self.figures.items()
            if (found := [part.figures[name] for part in parts if part.figures])
        }
        left = {
            name: _write(target, [rows for part in parts for rows in part.left.get(name, ())])
            for name, target in self.targets.items()
        }
        return _Written(figures, left)


def _write(target: Handle, pieces: list[tuple[int, np.ndarray]]) -> list[tuple[int, np.ndarray]]:
    """Write the chunks that these rows fill, and return the other rows."""
    left, n, height = [], target.shape[0], target.chunks[0]
    for start, values in _consecutive(pieces):
        stop = start + len(values)
        first = min(stop, -(-start // height) * height)
        last = stop if stop == n else max(first, stop // height * height)
        if first < last:
            stop_if_cancelled()
            target[first:last] = values[first - start : last - start]
        ends = (start, first), (last, stop)
        left += [(a, values[a - start : b - start].copy()) for a, b in ends if a < b]
    return left


def _consecutive(pieces: list[tuple[int, np.ndarray]]) -> Iterator[tuple[int, np.ndarray]]:
    """Join each piece to the one before it, if no row lies between them."""
    runs: list[tuple[int, list[np.ndarray]]] = []
    stop = None
    for start, values in pieces:
        if start != stop:
            runs.append((start, []))
        runs[-1][1].append(values)
        stop = start + len(values)
    for start, parts in runs:
        yield start, np.concatenate(parts) if parts[1:] else parts[0]
