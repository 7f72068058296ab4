"""The S update of a slab of rows, and the default solver's pass, which reduces it to sums."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add

import numpy as np

from fairaa_dask.numerics.c_update import TopK, TopKCollector
from fairaa_dask.numerics.design import Design, add_group_sums
from fairaa_dask.numerics.gaps import fill_gaps, solve_rows_with_gaps
from fairaa_dask.numerics.model import Model, Sums
from fairaa_dask.numerics.products import add_sums, multiply
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.s_update import RowProblem, centre_rows, rows_below, scan_rows, solve_rows
from fairaa_dask.numerics.simd import pad, padded
from fairaa_dask.numerics.wide.sparse import CentredSparse
from fairaa_dask.passes.reader import Accumulator, Scan


class SUpdate:
    """Solves slabs of rows for one model, in buffers that it reuses.

    With `summing` it also adds up P, Q, ES and H. `directions` are projected on in the same
    product as the archetypes. If the model's space ignores gaps, the sums and the products are
    those of the completed rows.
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
        self.filled = 0.0
        """The weighted sum of the squares of all that was put in gaps."""
        self._S, self._products = np.empty((0, width)), np.empty((0, self._W.shape[1]))

    def mix(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The rows' S, (rows, width), and their products with the archetypes and directions.

        The products have `width` columns for each of the two. Both arrays last until the next call.
        The rows may be sparse, with finite values, if the model's space is linear.
        """
        if len(rows) > len(self._S):
            self._S = np.empty((len(rows), self._S.shape[1]))
            self._products = np.empty((len(rows), self._W.shape[1]))
        S, products = self._S[: len(rows)], self._products[: len(rows)]
        space, fairness, start = self._model.space, self._model.fairness, 0
        if rows.sparse:
            self._mix_sparse(rows, S, products)
            return S, products
        if (gaps := space.gaps(rows.X)) is not None:
            self._mix_with_gaps(rows, gaps, S, products)
            return S, products
        layout = fairness.design.layout
        scan = partial(scan_rows, *self._problem, layout, self._shifts, space.centre, self._W)
        for part in space.parts(rows):
            at = slice(start, start := start + len(part))
            X, z = space.lift(part.X), fairness.z(part)
            scan(X, z, part.w, products[at], S[at], self.P, self.QT, self.ES, self.H)
        return S, products

    def products(self, rows: Rows) -> np.ndarray:
        """The products that `mix` gives, for which only rows with gaps need their S."""
        space = self._model.space
        if rows.sparse:
            return np.asarray(CentredSparse.of(rows.X, space.centre) @ self._W)
        if space.gaps(rows.X) is not None:
            return self.mix(rows)[1]
        products = np.empty((len(rows), self._W.shape[1]))
        for at, centred in space.centred_parts(rows):
            multiply(centred, self._W, products[at])
        return products

    def completed(self, rows: Rows) -> Rows:
        """The rows with sA in the gaps that the model ignores, in the data's own units.

        Their X is float64 if there were any such gaps.
        """
        space = self._model.space.linear
        if (gaps := space.gaps(rows.X)) is None:
            return rows
        estimates = np.zeros(rows.X.shape)
        fill_gaps(gaps, self._AT, self.mix(rows)[0], rows.w, space.units, estimates)
        return replace(rows, X=np.where(gaps, space.centre + estimates, rows.X))

    @cached_property
    def _AT(self) -> np.ndarray:
        return pad(self._model.A.T)

    def _mix_sparse(self, rows: Rows, S: np.ndarray, products: np.ndarray) -> None:
        """Do the steps of `scan_rows` with sparse products."""
        X, fairness = CentredSparse.of(rows.X, self._model.space.centre), self._model.fairness
        products[:] = X @ self._W
        shared = *self._problem, fairness.design.layout, self._shifts
        solve_rows(*shared, products, fairness.z(rows), rows.w, False, S, self.ES, self.H)
        if len(self.P):
            weighted = S.T * rows.w
            self.P += weighted @ S
            self.QT += (weighted @ X).T

    def _mix_with_gaps(
        self, rows: Rows, gaps: np.ndarray, S: np.ndarray, products: np.ndarray
    ) -> None:
        """Do the steps of `scan_rows`, and complete the rows between their solve and their sums."""
        space, fairness, w = self._model.space.linear, self._model.fairness, rows.w
        X, z = np.empty(rows.X.shape), fairness.z(rows)
        centre_rows(rows.X, space.centre, X)
        multiply(X, self._W, products)
        shared = self._AT, self._problem, fairness.design.layout, self._shifts
        solve_rows_with_gaps(gaps, *shared, products, z, w, False, S, self.ES, self.H)
        self.filled += fill_gaps(gaps, self._AT, S, w, space.units, X)
        multiply(X, self._W, products)
        if len(self.P):
            add_sums(X, S, w, self.P, self.QT)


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
    sparse_rows: bool = False
    """Whether the rows that the search finds are kept sparse, however they were read."""

    @property
    def takes_sparse(self) -> bool:
        return self.model.takes_sparse and (not self.search or self.sparse_rows)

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
        self._sees_truth = fairness.sees_truth
        self._group_sums = np.zeros((len(scan.observed.mean), width))

    def add(self, rows: Rows) -> None:
        S, products = self._s_update.mix(rows)
        observed, width = self._scan.observed, S.shape[1]
        if not self._sees_truth:
            add_group_sums(observed.layout, observed.complete(rows.z), rows.w, S, self._group_sums)
        if self._collector:
            found = rows_below(products, width, self._collector.limits)
            scores = products[:, width : width + self._K]
            if self._scan.sparse_rows and not rows.sparse:
                rows, scores, found = rows[found].as_sparse(), scores[found], np.arange(len(found))
            self._collector.add(rows, found, scores)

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
            s_update.filled,
        )
        return PassResult(sums, self._collector.result() if self._collector else None)
