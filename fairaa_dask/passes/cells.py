"""The reads of a fit with `max_leak`: gathering rows to grow cells on, and counting all rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Self

import numpy as np

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.attributes import Attribute
from fairaa_dask.numerics.cells import Grouping, add_at, blend, tie_breakers
from fairaa_dask.numerics.model import Model, Sums
from fairaa_dask.numerics.rows import Rows, uniform
from fairaa_dask.passes.reader import Accumulator, Scan
from fairaa_dask.passes.s_update import PassResult, SUpdate, SUpdateScan

_GATHER_STREAM = 0x6A74
"""Changes the seed, so that the gathered rows are independent of the solver's sample."""


class Router:
    """Finds the coordinates and the cells of slabs of rows, in buffers that it reuses."""

    def __init__(self, model: Model, basis: np.ndarray) -> None:
        self._model, self.s_update = model, SUpdate(model)
        self._of_products, self._of_mixture = basis.T.copy(), model.A @ model.A.T @ basis.T

    def coordinates(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The rows' coordinates, (rows, r), and their products with the archetypes, (rows, ≥ K).

        A blind model's log-odds are a further, last coordinate.
        """
        (S, products), K = self.s_update.mix(rows), len(self._model.A)
        V = blend(S[:, :K] @ self._of_mixture, products[:, :K] @ self._of_products)
        if predictor := self._model.fairness.predictor:
            V = np.column_stack([V, predictor.log_odds(rows.X).astype(np.float32)])
        return V, products

    def mix(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The mixtures of the rows' cells, (rows, K), and the products that `coordinates` gives."""
        assert self._model.cells is not None
        cells, products = self.cells(rows)
        return self._model.cells.mixtures[cells], products

    def cells(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Each row's cell, of shape (rows,), and the products that `coordinates` gives."""
        cells = self._model.cells
        assert cells is not None
        groups = np.zeros(len(rows), np.int64)
        if cells.tree.thresholds.shape[1] > 1:
            groups = cells.grouping.crossed(rows.z)
            for row in rows.ids[~cells.seen[groups] & (rows.untrimmed_weights > 0)][:1]:
                raise InputError(
                    f"Row {row} has a combination of groups that the fit never saw, so max_leak "
                    "could not hide it. Fit on rows that include it, or merge rare groups."
                )
        V, products = self.coordinates(rows)
        return cells.tree.cells_of(V, groups, tie_breakers(cells.seed, rows)), products


def group_name(grouping: Grouping, attributes: Sequence[Attribute], group: int) -> str:
    """The name of one crossing, such as "Female × age band 2"."""
    codes = zip(attributes, np.unravel_index(group, grouping.levels), strict=True)
    return " × ".join(
        str(each.groups[code]) if each.groups else f"{each.name} band {code + 1}"
        for each, code in codes
    )


@dataclass(frozen=True, eq=False)
class GroupSizes:
    """The function whose sum over slabs is each group's weight and rows, shape (2, groups)."""

    grouping: Grouping

    def __call__(self, rows: Rows) -> np.ndarray:
        groups, count = self.grouping.crossed(rows.z), self.grouping.n_groups
        return np.array([np.bincount(groups, each, count) for each in (rows.w, rows.w > 0)])


@dataclass(frozen=True, eq=False)
class Points:
    """The n rows on which a tree is grown."""

    V: np.ndarray
    """Their coordinates, of shape (n, r), in single precision."""
    groups: np.ndarray
    w: np.ndarray
    """The weights with which they stand for all rows."""
    draws: np.ndarray
    """Each row's own random number in [0, 1), which breaks ties."""

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def shuffled(self, seed: int) -> Self:
        """The same rows in a random order, so that any leading part is a sample of them."""
        order = np.random.default_rng(seed).permutation(len(self.w))
        return type(self)(*(column[order] for column in vars(self).values()))


@dataclass(frozen=True, eq=False)
class GatherScan(Scan[Points]):
    """Gathers the coordinates of random rows. `probabilities` has the shape (groups,)."""

    model: Model
    basis: np.ndarray
    grouping: Grouping
    probabilities: np.ndarray
    seed: int

    def start(self) -> Accumulator[Points]:
        return _GatherAccumulator(self)

    combine = staticmethod(Points.join)


class _GatherAccumulator(Accumulator[Points]):
    def __init__(self, scan: GatherScan) -> None:
        self._scan, self._router = scan, Router(scan.model, scan.basis)
        self._parts: list[Points] = []

    def add(self, rows: Rows) -> None:
        scan, w = self._scan, rows.untrimmed_weights
        groups = scan.grouping.crossed(rows.z)
        probabilities = scan.probabilities[groups] * (w > 0)
        at = np.flatnonzero(uniform(scan.seed ^ _GATHER_STREAM, rows.ids) < probabilities)
        rows, groups, w = rows[at], groups[at].astype(np.int16), w[at] / probabilities[at]
        V = self._router.coordinates(rows)[0]
        self._parts.append(Points(V, groups, w, tie_breakers(scan.seed, rows)))

    def result(self) -> Points:
        return Points.join(self._parts)


@dataclass(frozen=True, eq=False)
class CellTotals:
    """Sums over all rows by cell, which add up when cells are merged."""

    sizes: np.ndarray
    """Of shape (cells, groups, 3): the weight, the rows, and the weight without outliers."""
    products: np.ndarray
    """The weighted sum of the rows' products with the archetypes, of shape (cells, K)."""
    values: np.ndarray
    """The weighted sum of each attribute's values, of shape (cells, attributes)."""
    left_out: np.ndarray
    """A row for each of the few rows in groups outside the bound: its cell, its group, its weight,
    its squared length, and its K products."""


@dataclass(frozen=True, eq=False)
class CountScan(Scan[CellTotals]):
    """Counts all rows by cell and group. `counted`, shape (groups,), marks those in the bound."""

    model: Model
    counted: np.ndarray

    def start(self) -> Accumulator[CellTotals]:
        return _CountAccumulator(self)

    @staticmethod
    def combine(parts: Sequence[CellTotals]) -> CellTotals:
        *sums, left_out = zip(*(vars(part).values() for part in parts), strict=True)
        sizes, products, values = (reduce(add, column) for column in sums)
        return CellTotals(sizes, products, values, np.concatenate(left_out))


class _CountAccumulator(Accumulator[CellTotals]):
    def __init__(self, scan: CountScan) -> None:
        cells, K = scan.model.cells, len(scan.model.A)
        assert cells is not None
        self._scan, self._grouping = scan, cells.grouping
        self._router, count = Router(scan.model, cells.basis), cells.tree.n_cells
        self._sizes = np.zeros((count, cells.grouping.n_groups, 3))
        self._products = np.zeros((count, K))
        self._values = np.zeros((count, len(cells.grouping.levels)))
        self._left_out = [np.zeros((0, 4 + K))]

    def add(self, rows: Rows) -> None:
        (cells, products), w = self._router.cells(rows), rows.untrimmed_weights
        groups = self._grouping.crossed(rows.z)
        places, sizes = (
            cells * self._grouping.n_groups + groups,
            np.column_stack([w, w > 0, rows.w]),
        )
        add_at(self._sizes.reshape(-1, 3), places, np.ones(len(w)), sizes)
        add_at(self._products, cells, rows.w, products)
        add_at(self._values, cells, rows.w, rows.z)
        if len(at := np.flatnonzero(~self._scan.counted[groups] & (rows.w > 0))):
            completed = self._router.s_update.completed(rows[at])  # as the products are
            lengths = np.square(self._scan.model.space.embed(completed.X)).sum(axis=1)
            products = products[at, : self._products.shape[1]]
            self._left_out.append(
                np.column_stack([cells[at], groups[at], rows.w[at], lengths, products])
            )

    def result(self) -> CellTotals:
        left_out = np.concatenate(self._left_out)
        return CellTotals(self._sizes, self._products, self._values, left_out)


@dataclass(frozen=True, eq=False)
class CellSumsScan(Scan[PassResult]):
    """SᵀS and SᵀX for the mixtures of the rows' cells, from which the error follows."""

    model: Model

    def start(self) -> Accumulator[PassResult]:
        return _CellSumsAccumulator(self.model)

    combine = staticmethod(SUpdateScan.combine)


class _CellSumsAccumulator(Accumulator[PassResult]):
    def __init__(self, model: Model) -> None:
        assert model.cells is not None
        self._space, self._router = model.space, Router(model, model.cells.basis)
        self._P, self._Q = np.zeros((len(model.A),) * 2), np.zeros(model.A.shape)
        self._A, self._filled = model.A, 0.0

    def add(self, rows: Rows) -> None:
        for part in self._space.parts(rows):
            S, X = self._router.mix(part)[0], self._space.embed(part.X)
            if (gaps := self._space.gaps(part.X)) is not None:
                X += (estimates := gaps * (S @ self._A))
                self._filled += float(part.w @ np.square(estimates).sum(axis=1))
            self._P += (S.T * part.w) @ S
            self._Q += (S.T * part.w) @ X

    def result(self) -> PassResult:
        none = np.zeros(0)
        return PassResult(Sums(self._P, self._Q, none, none, none, self._filled), None)
