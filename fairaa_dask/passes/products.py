"""The gradient solver's two reads: one tries step sizes on S, the other takes the best of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from operator import add

import numpy as np

from fairaa_dask.io.generations import Generation, keep_only
from fairaa_dask.numerics.lanes import padded
from fairaa_dask.numerics.mixtures import RowProblem, mix_rows, pad
from fairaa_dask.numerics.model import Model
from fairaa_dask.numerics.products import error_gradient_S, times
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.shortlist import Collector, Shortlist
from fairaa_dask.numerics.skinny import add_sums
from fairaa_dask.numerics.tiles import centre_rows, rows_below
from fairaa_dask.passes.reader import Scan, Tally

_TILE_VALUES = 2**16


@dataclass(frozen=True, eq=False)
class InMemory:
    """S for rows that are all on the driver, numbered from 0. It stands in for a `Generation`."""

    S: np.ndarray

    def cursor(self) -> "InMemory":
        return self

    def read(self, ids: np.ndarray) -> np.ndarray:
        return self.S.take(ids, axis=0)

    def write(self, ids: np.ndarray, S: np.ndarray) -> None:
        self.S[ids] = S

    def flush(self) -> None:
        pass


@dataclass(frozen=True)
class GenerationFolder:
    """The folder in which one model keeps the S of each iteration, by the iteration's number."""

    location: str
    edges: tuple[int, ...]
    """Where the spans of rows begin and end."""
    spare: int
    """How many iterations before the latest must keep their S, for a checkpoint to fall back on."""
    resumed: tuple[int, str]
    """The iteration that this run began with, and the folder of the run that wrote its S."""

    def open(self, number: int) -> Generation:
        """The S that this iteration wrote."""
        first, its_folder = self.resumed
        return Generation.open(its_folder if number == first else self.location, number)

    def create(self, number: int, K: int) -> Generation:
        """Room for this iteration's S, of shape (n, K)."""
        return Generation.create(self.location, number, self.edges, K)

    def release(self, latest: int) -> None:
        """Delete the S of the iterations that are no longer needed."""
        keep_only(self.location, range(latest - self.spare, latest + 1))


Shelf = Generation | InMemory
"""Where S lies between steps."""


@dataclass(frozen=True, eq=False)
class Products:
    """All that the objective and both gradients need to know about one S."""

    StS: np.ndarray
    StX: np.ndarray
    ZS: np.ndarray

    def __add__(self, other: "Products") -> "Products":
        return Products(self.StS + other.StS, self.StX + other.StX, self.ZS + other.ZS)


@cache
def _projection(K: int) -> RowProblem:
    """With G = I, the default solver's row problem is the projection onto the simplex."""
    identity = RowProblem.of(np.eye(K), 0.0)
    return replace(identity, slack=1e-12)


class _Stepper:
    """Moves tiles of S against ∇S and projects them. The model's U is λZS.

    Where there is no S yet, every step leads to the exact mixtures for the model.
    """

    def __init__(self, model: Model, source: Shelf | None) -> None:
        self._model, self._cursor = model, source.cursor() if source else None
        self._At, self._AAt = pad(model.space.pull(model.A).T), pad(model.A @ model.A.T)
        self._shifts = pad(model.fairness.design.shifts(model.U))
        K = len(model.A)
        self._problem = _projection(K) if source else RowProblem.of(model.A, model.ridge)
        self._no_hessian = np.zeros((0, K, padded(K)))

    def tiles(self, rows: Rows) -> Iterator[tuple[Rows, np.ndarray]]:
        """Each tile, with its centred X. `moved` speaks of the latest one."""
        space = self._model.space
        size = max(256, _TILE_VALUES // (len(space.centre) + 2 * len(self._AAt)))
        for start in range(0, len(rows), size):
            tile = rows[start : start + size]
            X = np.empty((len(tile), len(space.centre)))
            centre_rows(space.lift(tile.X), space.centre, X)
            self._z, self._w, self._XAt = self._model.fairness.z(tile), tile.w, times(X, self._At)
            if self._cursor:
                S = self._cursor.read(tile.ids)
                self._S, self._gradient = pad(S), error_gradient_S(S, self._XAt, self._AAt)
            yield tile, X

    def moved(self, step: float) -> tuple[np.ndarray, np.ndarray]:
        """Π(S − step · ∇S), and its sums by group, padded. The kernel subtracts the term in Zᵀ."""
        problem, layout = self._problem, self._model.fairness.design.layout
        if self._cursor:
            target, shifts = self._S - step * self._gradient, 2 * step * self._shifts
            S = self._S.copy()
        else:
            target, shifts, S = self._XAt, self._shifts, np.empty_like(self._XAt)
        ES = np.zeros_like(shifts)
        mix_rows(
            *(problem.G, problem.maps, problem.slack, layout, shifts, target, self._z, self._w),
            *(bool(self._cursor), S, ES, self._no_hessian),
        )
        return S, ES


@dataclass(frozen=True, eq=False)
class TrialScan(Scan[list[Products]]):
    """A whole line search: the products of Π(S − step · ∇S) for each step. Nothing is written."""

    model: Model
    source: Shelf | None
    steps: tuple[float, ...]

    def start(self) -> Tally[list[Products]]:
        return _TrialTally(self)

    @staticmethod
    def combine(parts: Sequence[list[Products]]) -> list[Products]:
        return [reduce(add, trials) for trials in zip(*parts, strict=True)]


class _TrialTally(Tally[list[Products]]):
    def __init__(self, scan: TrialScan) -> None:
        self._scan, self._stepper = scan, _Stepper(scan.model, scan.source)
        count, m, width = len(scan.steps), len(scan.model.U), padded(len(scan.model.A))
        self._StS, self._ES = np.zeros((count, width, width)), np.zeros((count, m, width))
        self._XtS = np.zeros((count, len(scan.model.space.centre), width))

    def add(self, rows: Rows) -> None:
        for tile, X in self._stepper.tiles(rows):
            for trial, step in enumerate(self._scan.steps):
                S, ES = self._stepper.moved(step)
                add_sums(X, S, tile.w, self._StS[trial], self._XtS[trial])
                self._ES[trial] += ES

    def result(self) -> list[Products]:
        model = self._scan.model
        K, space, design = len(model.A), model.space, model.fairness.design
        return [
            Products(StS[:K, :K].copy(), space.push(XtS.T[:K].copy()), design.ZS(ES[:, :K]))
            for StS, XtS, ES in zip(self._StS, self._XtS, self._ES, strict=True)
        ]


@dataclass(frozen=True, eq=False)
class StepScan(Scan[Shortlist]):
    """Write Π(S − step · ∇S) to `target`, and find each archetype's `size` lowest entries of ∇C.

    ∇C is `gradient_A` times Xᵀ. Rows that score above `limits` are of no use, and are not sent.
    """

    model: Model
    source: Shelf | None
    target: Shelf
    step: float
    gradient_A: np.ndarray
    limits: np.ndarray
    size: int

    def start(self) -> Tally[Shortlist]:
        return _StepTally(self)

    combine = staticmethod(Shortlist.merge)


class _StepTally(Tally[Shortlist]):
    def __init__(self, scan: StepScan) -> None:
        self._step, self._stepper = scan.step, _Stepper(scan.model, scan.source)
        self._target, self._K = scan.target.cursor(), len(scan.limits)
        self._directions = pad(scan.model.space.pull(scan.gradient_A).T)
        limits = np.append(scan.limits, [-np.inf] * (padded(self._K) - self._K))
        self._lowest = Collector(limits, scan.size, distinct=True)

    def add(self, rows: Rows) -> None:
        for tile, X in self._stepper.tiles(rows):
            self._target.write(tile.ids, self._stepper.moved(self._step)[0][:, : self._K])
            gradient_C = times(X, self._directions)
            low = rows_below(gradient_C, 0, self._lowest.limits)
            self._lowest.add(tile, low, gradient_C[:, : self._K])

    def result(self) -> Shortlist:
        self._target.flush()
        return self._lowest.result()
