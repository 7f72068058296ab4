"""The reads that solve every row's mixture of archetypes.

They are the default solver's pass, the read that gives S, and the squared error summed row by row,
for fits whose error is lost in the rounding of TSS.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np

from fairaa_dask.numerics.c_update import TopK, TopKCollector
from fairaa_dask.numerics.design import Design, add_group_sums
from fairaa_dask.numerics.model import Model, Sums
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.s_update import RowProblem, rows_below, scan_rows
from fairaa_dask.numerics.simd import pad, padded
from fairaa_dask.passes.reader import Accumulator, Scan


class SUpdate:
    """Solves slabs of rows for one model, in buffers that it reuses.

    With `summing` it also adds up P, Q, ES and H. `directions` are projected on in the same
    product as the archetypes.
    """

    def __init__(
        self, model: Model, *, summing: bool = False, directions: np.ndarray | None = None
    ) -> None:
        space, design = model.space, model.fairness.design
        self._model, self._problem = model, RowProblem.of(model.A, model.ridge)
        self._shifts = pad(design.shifts(model.U))
        along = [model.A] if directions is None else [model.A, directions]
        self._W = np.hstack([pad(space.pull(matrix).T) for matrix in along])
        K, width = self._problem.G.shape
        self.P = np.zeros((width * summing, width))
        self.QT = np.zeros((len(space.centre) * summing, width))
        self.ES = np.zeros((len(design.mean), width))
        self.H = np.zeros((len(design.blocks) * summing, K, width))
        self._S, self._products = np.empty((0, width)), np.empty((0, self._W.shape[1]))

    def mix(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The rows' S, (rows, width), and their products with the archetypes and directions.

        The products have `width` columns for each of the two. Both arrays last until the next call.
        """
        if len(rows) > len(self._S):
            self._S = np.empty((len(rows), self._S.shape[1]))
            self._products = np.empty((len(rows), self._W.shape[1]))
        S, products = self._S[: len(rows)], self._products[: len(rows)]
        space, fairness, start = self._model.space, self._model.fairness, 0
        layout = fairness.design.layout
        scan = partial(scan_rows, *self._problem, layout, self._shifts, space.centre, self._W)
        for part in space.parts(rows):
            at = slice(start, start := start + len(part))
            X, z = space.lift(part.X), fairness.z(part)
            scan(X, z, part.w, products[at], S[at], self.P, self.QT, self.ES, self.H)
        return S, products


@dataclass(frozen=True, eq=False)
class Search:
    """Asks for the `size` lowest rows along each of `directions`, (K, d), below `limits`, (K,)."""

    directions: np.ndarray
    limits: np.ndarray
    size: int


@dataclass(frozen=True, eq=False)
class PassResult:
    """What a pass gives: the sums over all rows, and the rows that its search found."""

    sums: Sums
    candidates: TopK | None


@dataclass(frozen=True, eq=False)
class SUpdateScan(Scan[PassResult]):
    """The default solver's pass: the S update of every row, reduced to sums and candidates."""

    model: Model
    observed: Design
    """The true attributes, whose gap is reported whether or not the model acts on them."""
    search: Search | None = None

    def start(self) -> Accumulator[PassResult]:
        return _SUpdateAccumulator(self)

    @staticmethod
    def combine(parts: Sequence[PassResult]) -> PassResult:
        lists = [part.candidates for part in parts if part.candidates is not None]
        sums = reduce(add, (part.sums for part in parts))
        return PassResult(sums, TopK.merge(lists) if lists else None)


class _SUpdateAccumulator(Accumulator[PassResult]):
    def __init__(self, scan: SUpdateScan) -> None:
        self._scan, self._K = scan, len(scan.model.A)
        search, fairness, width = scan.search, scan.model.fairness, padded(self._K)
        self._s_update = SUpdate(
            scan.model, summing=True, directions=search.directions if search else None
        )
        self._collector = None
        if search:
            limits = np.append(search.limits, [-np.inf] * (width - self._K))
            self._collector = TopKCollector(limits, search.size, distinct=True)
        self._sees_truth = bool(fairness.design.levels) and fairness.predictor is None
        self._group_sums = np.zeros((len(scan.observed.mean), width))

    def add(self, rows: Rows) -> None:
        S, products = self._s_update.mix(rows)
        observed, width = self._scan.observed, S.shape[1]
        if not self._sees_truth:
            add_group_sums(observed.layout, observed.complete(rows.z), rows.w, S, self._group_sums)
        if self._collector:
            found = rows_below(products, width, self._collector.limits)
            self._collector.add(rows, found, products[:, width : width + self._K])

    def result(self) -> PassResult:
        K, s_update, model = self._K, self._s_update, self._scan.model
        group_sums = s_update.ES if self._sees_truth else self._group_sums
        ZS = model.fairness.design.ZS(s_update.ES[:, :K])
        sums = Sums(
            s_update.P[:K, :K],
            model.space.push(s_update.QT.T[:K].copy()),
            ZS,
            s_update.H,
            group_sums[:, :K],
        )
        return PassResult(sums, self._collector.result() if self._collector else None)


@dataclass(frozen=True, eq=False)
class ResidualScan(Scan[float]):
    """Σ w_i ‖x_i − s_i A‖² in the fitted space, with each difference taken before it is squared."""

    model: Model

    def start(self) -> Accumulator[float]:
        return _ResidualAccumulator(self.model)

    @staticmethod
    def combine(parts: Sequence[float]) -> float:
        return sum(parts)


class _ResidualAccumulator(Accumulator[float]):
    def __init__(self, model: Model) -> None:
        self._model, self._s_update, self._total = model, SUpdate(model), 0.0

    def add(self, rows: Rows) -> None:
        A = self._model.A
        residual = self._model.space.embed(rows.X) - self._s_update.mix(rows)[0][:, : len(A)] @ A
        self._total += float(rows.w @ np.einsum("ij,ij->i", residual, residual))

    def result(self) -> float:
        return self._total
