"""The cells that `equalize="auto"` falls back on, where many rows defeat every transport map."""

from collections.abc import Callable
from typing import Self

import numpy as np

from fairaa_dask.mixers.cells import CellMixer
from fairaa_dask.mixers.cells.budget import LeakBudget
from fairaa_dask.mixers.cells.gathering import Points
from fairaa_dask.mixers.cells.growing import grow_tree
from fairaa_dask.mixers.population import Coordinates, Population
from fairaa_dask.numerics.design import reciprocal
from fairaa_dask.numerics.mixing.span import NearestMixtures, in_span
from fairaa_dask.numerics.model import Model
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.tree import blend

_LEAK = 0.03
"""What a classifier may gain over a balanced accuracy of ½."""
_FEWEST_CELLS = 100
"""Fewer would make the mixtures too coarse."""


class FallbackCells(CellMixer):
    """Cells that are cut on a row's plain mixture, and whose leak is measured and not counted."""

    takes_sparse = True

    @staticmethod
    def suits(population: Population) -> bool:
        """Whether the rows allow enough cells. Cells would leave the trend within a band."""
        grouping = population.grouping
        if grouping.has_bands or grouping.n_groups > _FEWEST_CELLS:
            return False
        return _budget(population).fineness ** 2 >= _FEWEST_CELLS

    @classmethod
    def learn(cls, population: Population) -> Self:
        """Grow the tree on these rows, and give each cell the mixture nearest to its rows' mean."""
        rows, B, grouping = population.rows, population.model.A, population.grouping
        nearest = NearestMixtures(B, population.model.ridge)
        V, groups = _blended(rows.X, B, nearest), grouping.crossed(rows.z)
        ties = population.draws.uniform(rows)
        points = Points(V, groups, population.weights, ties).shuffled(population.seed)
        tree = grow_tree(points, _budget(population))[0]

        cells = tree.leaves_of(V, groups, ties)
        totals, *sums = (np.bincount(cells, rows.w * x, tree.n_leaves) for x in (1.0, *rows.X.T))
        mixtures = nearest((np.array(sums) * reciprocal(totals)).T @ B.T).copy()
        seen = np.ones(grouping.n_groups, bool)  # any other group's rows go by coins
        return cls(grouping, seen, population.basis, tree, mixtures, population.draws)

    def apply(self, model: Model) -> Callable[[Rows], np.ndarray]:
        coordinates, B = Coordinates(model, self.basis), in_span(model.A, self.basis)
        nearest = NearestMixtures(B, model.ridge)
        return lambda rows: self.mixtures[
            self.cells_of(rows, _blended(coordinates(rows), B, nearest))
        ]


def _budget(population: Population) -> LeakBudget:
    return LeakBudget.of(_LEAK, population.sizes(range(len(population.grouping.levels))))


def _blended(Y: np.ndarray, B: np.ndarray, nearest: NearestMixtures) -> np.ndarray:
    """What the cells are cut on, (n, r), for coordinates Y, (n, r), and archetypes B, (K, r)."""
    unit = np.linalg.norm(B[:, -1] - B[:, -1].mean()) or 1.0
    return np.asarray(blend(nearest(Y @ B.T) @ B / unit, Y / unit))
