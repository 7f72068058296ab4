"""The gradient solver's two reads, and the storage of S between them.

One read tries step sizes on S, and the other takes the best of them. Each iteration's S is a
numbered Zarr group. A step reads one and writes the next, so a task can be run twice and an
interrupted step loses nothing.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from operator import add

import numpy as np
import zarr
from zarr.core.sync import sync

from fairaa_dask.errors import StoreError
from fairaa_dask.inputs.zarr_arrays import Handle
from fairaa_dask.numerics.c_update import TopK, TopKCollector
from fairaa_dask.numerics.model import Model
from fairaa_dask.numerics.products import add_sums, error_gradient_S, times
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.s_update import RowProblem, centre_rows, rows_below, solve_rows
from fairaa_dask.numerics.simd import pad, padded
from fairaa_dask.passes.reader import Accumulator, Scan
from fairaa_dask.storage.format import create_array, create_group, reading
from fairaa_dask.storage.locations import Location, open_store, resolve

_CHUNK_VALUES = 2**19
"""The values in a chunk of S, 4 MB: small for a task to hold, yet worth a request."""
_PREFIX = "S-"
_TILE_VALUES = 2**16
"""The values of a tile, 512 kB, which stay in cache while every step size is tried on them."""


class LostSError(StoreError):
    """A stored S cannot be read. That of an earlier iteration may still be whole."""


@dataclass(frozen=True, eq=False)
class StoredS:
    """One iteration's S, (n, K), in a Zarr array whose chunks have `height` rows.

    Each block of rows begins a chunk of its own, so no two tasks write the same chunk.
    """

    handle: Handle
    edges: np.ndarray
    height: int

    def cursor(self) -> "Cursor":
        return Cursor(self)


class Cursor:
    """Reads or writes a `StoredS` for one task, in the order of the rows, a chunk at a time."""

    def __init__(self, stored: StoredS) -> None:
        self._handle, self._height = stored.handle, stored.height
        self._edges = stored.edges
        chunks = -(-np.diff(self._edges) // self._height)
        self._offsets = self._height * (chunks.cumsum() - chunks) - self._edges[:-1]
        self._held, self._values = slice(0, 0), np.empty((0, 0))

    @cached_property
    def _array(self) -> zarr.Array:
        return self._handle.open()

    def read(self, ids: np.ndarray) -> np.ndarray:
        """The rows of S, (len(ids), K), with these ascending numbers."""
        parts = []
        for region, _, places in self._by_chunk(ids):
            if region != self._held:
                with _reading(str(self._handle)):
                    self._held, self._values = region, np.asarray(self._array[region])
            parts.append(self._values.take(places, axis=0))
            if np.isnan(parts[-1][0, 0]):
                raise LostSError(f"The solver's S in {self._handle} has lost a chunk.")
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def write(self, ids: np.ndarray, S: np.ndarray) -> None:
        """Put S, (len(ids), K), at these ascending row numbers. `flush` must follow the last."""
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


@dataclass(frozen=True, eq=False)
class InMemory:
    """S for rows that are all on the driver, numbered from 0. It stands in for a `StoredS`."""

    S: np.ndarray

    def cursor(self) -> "InMemory":
        return self

    def read(self, ids: np.ndarray) -> np.ndarray:
        return self.S.take(ids, axis=0)

    def write(self, ids: np.ndarray, S: np.ndarray) -> None:
        self.S[ids] = S

    def flush(self) -> None:
        pass


SStorage = StoredS | InMemory
"""Where S lies between steps."""


@dataclass(frozen=True)
class SFolder:
    """The folder in which one model keeps the S of each iteration, by the iteration's number."""

    location: str
    edges: tuple[int, ...]
    """Where the blocks of rows begin and end."""
    spare: int
    """How many iterations before the latest must keep their S, for a checkpoint to fall back on."""
    resumed: tuple[int, str]
    """The iteration that this run began with, and the folder of the run that wrote its S."""

    def open(self, number: int) -> StoredS:
        """The S that this iteration wrote."""
        first, its_folder = self.resumed
        place = _place(its_folder if number == first else self.location, number)
        with _reading(place):
            array = zarr.open_array(open_store(place), path="S", mode="r")
            return StoredS(Handle.of(array), np.array(array.attrs["edges"]), array.chunks[0])

    def create(self, number: int, K: int) -> StoredS:
        """Make room for this iteration's S, (n, K), over any remains of an interrupted step."""
        place, sizes = _place(self.location, number), np.diff(self.edges)
        height = -(-sizes.max() // -(-sizes.max() * K // _CHUNK_VALUES))
        shape = (height * (-(-sizes // height)).sum(), K)
        with _writing(place):
            group = create_group(place)
            attrs = {"edges": [int(edge) for edge in self.edges]}
            array = create_array(group, "S", ("row", "archetype"), shape, "f8", (height, K), attrs)
        return StoredS(Handle.of(array), np.array(self.edges), int(height))

    def release(self, latest: int) -> None:
        """Delete the S of the iterations that are no longer needed, and nothing else."""
        store = open_store(self.location, read_only=False)
        needed = range(latest - self.spare, latest + 1)

        async def remove() -> None:
            for name in [name async for name in store.list_dir("")]:
                suffix = name.removeprefix(_PREFIX)
                if suffix != name and suffix.isdecimal() and int(suffix) not in needed:
                    await store.delete_dir(name)

        with _writing(self.location):
            sync(remove())


@dataclass(frozen=True, eq=False)
class Products:
    """All that the objective and its gradients need of S: SᵀS, (K, K), SᵀX, (K, d), ZS, (m, K)."""

    StS: np.ndarray
    StX: np.ndarray
    ZS: np.ndarray

    def __add__(self, other: "Products") -> "Products":
        return Products(self.StS + other.StS, self.StX + other.StX, self.ZS + other.ZS)


@dataclass(frozen=True, eq=False)
class TrialScan(Scan[list[Products]]):
    """A whole line search: the products of Π(S − step · ∇S) for each step. Nothing is written."""

    model: Model
    source: SStorage | None
    steps: tuple[float, ...]

    def start(self) -> Accumulator[list[Products]]:
        return _TrialAccumulator(self)

    @staticmethod
    def combine(parts: Sequence[list[Products]]) -> list[Products]:
        return [reduce(add, trials) for trials in zip(*parts, strict=True)]


@dataclass(frozen=True, eq=False)
class StepScan(Scan[TopK]):
    """Write Π(S − step · ∇S) to `target`, and find each archetype's `size` lowest entries of ∇C.

    ∇C is `gradient_A` times Xᵀ. Rows that score above `limits` are of no use, and are not sent.
    """

    model: Model
    source: SStorage | None
    target: SStorage
    step: float
    gradient_A: np.ndarray
    limits: np.ndarray
    size: int

    def start(self) -> Accumulator[TopK]:
        return _StepAccumulator(self)

    combine = staticmethod(TopK.merge)


class _Stepper:
    """Moves tiles of S against ∇S and projects them. The model's U is λZS.

    Where there is no S yet, every step leads to the exact mixtures for the model.
    """

    def __init__(self, model: Model, source: SStorage | None) -> None:
        self._model, self._cursor = model, source.cursor() if source else None
        self._At, self._AAt = pad(model.feature_map.pull(model.A).T), pad(model.A @ model.A.T)
        self._shifts = pad(model.fairness.design.shifts(model.U))
        K = len(model.A)
        self._problem = _projection(K) if source else RowProblem.of(model.A, model.ridge)
        self._no_hessian = np.zeros((0, K, padded(K)))

    def tiles(self, rows: Rows) -> Iterator[tuple[Rows, np.ndarray]]:
        """Yield each tile with its centred X, (rows, d). `moved` applies to the latest one."""
        feature_map = self._model.feature_map
        size = max(256, _TILE_VALUES // (len(feature_map.centre) + 2 * len(self._AAt)))
        for start in range(0, len(rows), size):
            tile = rows[start : start + size]
            X = np.empty((len(tile), len(feature_map.centre)))
            centre_rows(feature_map.lift(tile.X), feature_map.centre, X)
            self._z, self._w, self._XAt = self._model.fairness.z(tile), tile.w, times(X, self._At)
            if self._cursor:
                S = self._cursor.read(tile.ids)
                self._S, self._gradient = pad(S), error_gradient_S(S, self._XAt, self._AAt)
            yield tile, X

    def moved(self, step: float) -> tuple[np.ndarray, np.ndarray]:
        """Π(S − step · ∇S), (rows, width), and its sums by group, (m, width).

        The kernel subtracts the gradient's term in Zᵀ.
        """
        problem, layout = self._problem, self._model.fairness.design.layout
        if self._cursor:
            target, shifts = self._S - step * self._gradient, 2 * step * self._shifts
            S = self._S.copy()
        else:
            target, shifts, S = self._XAt, self._shifts, np.empty_like(self._XAt)
        ES, H, warm = np.zeros_like(shifts), self._no_hessian, bool(self._cursor)
        solve_rows(*problem, layout, shifts, target, self._z, self._w, warm, S, ES, H)
        return S, ES


class _TrialAccumulator(Accumulator[list[Products]]):
    def __init__(self, scan: TrialScan) -> None:
        self._scan, self._stepper = scan, _Stepper(scan.model, scan.source)
        count, m, width = len(scan.steps), len(scan.model.U), padded(len(scan.model.A))
        self._StS, self._ES = np.zeros((count, width, width)), np.zeros((count, m, width))
        self._XtS = np.zeros((count, len(scan.model.feature_map.centre), width))

    def add(self, rows: Rows) -> None:
        for tile, X in self._stepper.tiles(rows):
            for trial, step in enumerate(self._scan.steps):
                S, ES = self._stepper.moved(step)
                add_sums(X, S, tile.w, self._StS[trial], self._XtS[trial])
                self._ES[trial] += ES

    def result(self) -> list[Products]:
        model = self._scan.model
        K, feature_map, design = len(model.A), model.feature_map, model.fairness.design
        return [
            Products(StS[:K, :K].copy(), feature_map.push(XtS.T[:K].copy()), design.ZS(ES[:, :K]))
            for StS, XtS, ES in zip(self._StS, self._XtS, self._ES, strict=True)
        ]


class _StepAccumulator(Accumulator[TopK]):
    def __init__(self, scan: StepScan) -> None:
        self._step, self._stepper = scan.step, _Stepper(scan.model, scan.source)
        self._target, self._K = scan.target.cursor(), len(scan.limits)
        self._directions = pad(scan.model.feature_map.pull(scan.gradient_A).T)
        limits = np.append(scan.limits, [-np.inf] * (padded(self._K) - self._K))
        self._lowest = TopKCollector(limits, scan.size, distinct=True)

    def add(self, rows: Rows) -> None:
        for tile, X in self._stepper.tiles(rows):
            self._target.write(tile.ids, self._stepper.moved(self._step)[0][:, : self._K])
            gradient_C = times(X, self._directions)
            low = rows_below(gradient_C, 0, self._lowest.limits)
            self._lowest.add(tile, low, gradient_C[:, : self._K])

    def result(self) -> TopK:
        self._target.flush()
        return self._lowest.result()


def _place(folder: Location, number: int) -> str:
    return f"{resolve(folder)}/{_PREFIX}{number}"


@contextmanager
def _reading(place: str) -> Iterator[None]:
    try:
        with reading(f"the solver's S in {place}"):
            yield
    except StoreError as error:
        raise LostSError(str(error)) from error


@contextmanager
def _writing(place: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"Cannot write the solver's S to {place}: {error}. It needs 16 bytes for each row and "
            "archetype, in a folder that all workers see: the checkpoint if there is one, and else "
            "`work_dir`."
        ) from error


@cache
def _projection(K: int) -> RowProblem:
    """With G = I, the default solver's row problem is the projection onto the simplex."""
    identity = RowProblem.of(np.eye(K), 0.0)
    return identity._replace(slack=1e-12)
