"""The read that counts all rows by cell and group."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from fairaa_dask.mixers.cells import CellMixer
from fairaa_dask.mixers.cells.gathering import CellCoordinates
from fairaa_dask.numerics.model import Model
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.tree import add_at
from fairaa_dask.passes.reader import Accumulator, Scan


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
    cells: CellMixer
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
        cells, K = scan.cells, len(scan.model.A)
        self._scan, self._grouping = scan, cells.grouping
        self._coordinates, count = CellCoordinates(scan.model, cells.basis), cells.tree.n_leaves
        self._sizes = np.zeros((count, cells.grouping.n_groups, 3))
        self._products = np.zeros((count, K))
        self._values = np.zeros((count, len(cells.grouping.levels)))
        self._left_out = [np.zeros((0, 4 + K))]

    def add(self, rows: Rows) -> None:
        (V, products), w = self._coordinates(rows), rows.untrimmed_weights
        cells, groups = self._scan.cells.cells_of(rows, V), self._grouping.crossed(rows.z)
        places, sizes = (
            cells * self._grouping.n_groups + groups,
            np.column_stack([w, w > 0, rows.w]),
        )
        add_at(self._sizes.reshape(-1, 3), places, np.ones(len(w)), sizes)
        add_at(self._products, cells, rows.w, products)
        add_at(self._values, cells, rows.w, rows.z)
        if len(at := np.flatnonzero(~self._scan.counted[groups] & (rows.w > 0))):
            completed = self._coordinates.s_update.completed(rows[at])  # as the products are
            lengths = np.square(self._scan.model.feature_map.embed(completed.X)).sum(axis=1)
            products = products[at, : self._products.shape[1]]
            self._left_out.append(
                np.column_stack([cells[at], groups[at], rows.w[at], lengths, products])
            )

    def result(self) -> CellTotals:
        left_out = np.concatenate(self._left_out)
        return CellTotals(self._sizes, self._products, self._values, left_out)
