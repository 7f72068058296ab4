"""The read that gathers the rows on which the cells are grown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fairaa_dask.mixers.population import GATHER_STREAM
from fairaa_dask.numerics.mixing.draws import RowDraws
from fairaa_dask.numerics.mixing.grouping import Grouping
from fairaa_dask.numerics.mixing.span import in_span
from fairaa_dask.numerics.model import Model
from fairaa_dask.numerics.rows import Rows, uniform
from fairaa_dask.numerics.tree import blend
from fairaa_dask.passes.reader import Accumulator, Scan
from fairaa_dask.passes.s_update import SUpdate


class CellCoordinates:
    """Finds the coordinates on which cells are cut, in buffers that it reuses."""

    def __init__(self, model: Model, basis: np.ndarray) -> None:
        self._model, self.s_update = model, SUpdate(model)
        self._of_products, self._of_mixture = basis.T.copy(), in_span(model.A, basis)

    def __call__(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The rows' coordinates, (rows, r), and their products with the archetypes, (rows, ≥ K).

        A blind model's log-odds are a further, last coordinate.
        """
        (S, products), K = self.s_update.mix(rows), len(self._model.A)
        V = blend(S[:, :K] @ self._of_mixture, products[:, :K] @ self._of_products)
        if predictor := self._model.fairness.predictor:
            V = np.column_stack([V, predictor.log_odds(rows.X).astype(np.float32)])
        return V, products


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
    """Each row's own random number in [0, 1), which breaks ties. One person's rows share it."""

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
    """Of shape (r, K), in a unit in which no archetype is much farther than 1 from their mean."""
    grouping: Grouping
    probabilities: np.ndarray
    seed: int
    draws: RowDraws

    def start(self) -> Accumulator[Points]:
        return _GatherAccumulator(self)

    combine = staticmethod(Points.join)


class _GatherAccumulator(Accumulator[Points]):
    def __init__(self, scan: GatherScan) -> None:
        self._scan, self._coordinates = scan, CellCoordinates(scan.model, scan.basis)
        self._parts: list[Points] = []

    def add(self, rows: Rows) -> None:
        scan, w = self._scan, rows.untrimmed_weights
        groups = scan.grouping.crossed(rows.z)
        probabilities = scan.probabilities[groups] * (w > 0)
        at = np.flatnonzero(uniform(scan.seed ^ GATHER_STREAM, rows.ids) < probabilities)
        rows, groups, w = rows[at], groups[at].astype(np.int16), w[at] / probabilities[at]
        V = self._coordinates(rows)[0]
        self._parts.append(Points(V, groups, w, scan.draws.uniform(rows)))

    def result(self) -> Points:
        return Points.join(self._parts)
