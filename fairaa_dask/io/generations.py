"""S between the steps of the gradient solver: one numbered Zarr group for each step.

A step reads one generation and writes the next, so a task can be run twice and an interrupted step
loses nothing.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import zarr
from zarr.core.sync import sync

from fairaa_dask.errors import StoreError
from fairaa_dask.io.locations import Location, open_store, resolve
from fairaa_dask.io.stores import create_array, create_group, reading
from fairaa_dask.io.zarr_arrays import Handle

_CHUNK_VALUES = 2**19
_PREFIX = "S-"


class LostGenerationError(StoreError):
    """A stored S cannot be read. An earlier generation may still be whole."""


@dataclass(frozen=True, eq=False)
class Generation:
    """Each span of rows begins a chunk of its own, so no two tasks write the same chunk."""

    handle: Handle
    edges: np.ndarray
    height: int

    @classmethod
    def create(cls, folder: Location, number: int, edges: Sequence[int], K: int) -> "Generation":
        """Make room for the spans between `edges`, over any remains of an interrupted step."""
        sizes = np.diff(edges)
        height = -(-sizes.max() // -(-sizes.max() * K // _CHUNK_VALUES))
        shape = (height * (-(-sizes // height)).sum(), K)
        with _writing(_place(folder, number)):
            group = create_group(_place(folder, number))
            attrs = {"edges": [int(edge) for edge in edges]}
            array = create_array(group, "S", ("row", "archetype"), shape, "f8", (height, K), attrs)
        return cls(Handle.of(array), np.array(edges), int(height))

    @classmethod
    def open(cls, folder: Location, number: int) -> "Generation":
        with _reading(_place(folder, number)):
            array = zarr.open_array(open_store(_place(folder, number)), path="S", mode="r")
            return cls(Handle.of(array), np.array(array.attrs["edges"]), array.chunks[0])

    def cursor(self) -> "Cursor":
        return Cursor(self)


class Cursor:
    """One task's way through a generation, in the order of the rows. It holds one chunk."""

    def __init__(self, generation: Generation) -> None:
        self._handle, self._height = generation.handle, generation.height
        self._edges = generation.edges
        chunks = -(-np.diff(self._edges) // self._height)
        self._offsets = self._height * (chunks.cumsum() - chunks) - self._edges[:-1]
        self._held, self._values = slice(0, 0), np.empty((0, 0))

    @cached_property
    def _array(self) -> zarr.Array:
        return self._handle.open()

    def read(self, ids: np.ndarray) -> np.ndarray:
        parts = []
        for region, _, places in self._by_chunk(ids):
            if region != self._held:
                with _reading(str(self._handle)):
                    self._held, self._values = region, np.asarray(self._array[region])
            parts.append(self._values.take(places, axis=0))
            if np.isnan(parts[-1][0, 0]):
                raise LostGenerationError(f"The solver's S in {self._handle} has lost a chunk.")
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def write(self, ids: np.ndarray, S: np.ndarray) -> None:
        for region, rows, places in self._by_chunk(ids):
            if region != self._held:
                self.flush()
                self._held, self._values = region, np.zeros((self._height, S.shape[1]))
            self._values[places] = S[rows]

    def flush(self) -> None:
        if len(self._values):
            with _writing(str(self._handle)):
                self._array[self._held] = self._values

    def _by_chunk(self, ids: np.ndarray) -> Iterator[tuple[slice, slice, np.ndarray]]:
        """Each chunk's region, which of `ids` lie in it, and where."""
        places = ids + self._offsets[np.searchsorted(self._edges, ids, "right") - 1]
        start = 0
        while start < len(ids):
            first = int(places[start] - places[start] % self._height)
            rows = slice(start, start := int(np.searchsorted(places, first + self._height)))
            yield slice(first, first + self._height), rows, places[rows] - first


def keep_only(folder: Location, numbers: Collection[int]) -> None:
    """Remove the other generations in `folder`, and nothing else."""
    store = open_store(folder, read_only=False)

    async def remove() -> None:
        for name in [name async for name in store.list_dir("")]:
            suffix = name.removeprefix(_PREFIX)
            if suffix != name and suffix.isdecimal() and int(suffix) not in numbers:
                await store.delete_dir(name)

    with _writing(str(folder)):
        sync(remove())


def _place(folder: Location, number: int) -> str:
    return f"{resolve(folder)}/{_PREFIX}{number}"


@contextmanager
def _reading(place: str) -> Iterator[None]:
    try:
        with reading(f"the solver's S in {place}"):
            yield
    except StoreError as error:
        raise LostGenerationError(str(error)) from error


@contextmanager
def _writing(place: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"Cannot write the solver's S to {place}: {error}. It needs 16 bytes for each row and "
            "archetype, in a folder that all workers see: the checkpoint if there is one, and else "
            "--work-dir (work_dir in Python)."
        ) from error
