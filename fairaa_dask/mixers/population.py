"""The rows that a mixer learns from, reduced to their coordinates in the archetypes' span."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from fairaa_dask.numerics.feature_maps import LinearMap
from fairaa_dask.numerics.mixing.draws import RowDraws
from fairaa_dask.numerics.mixing.grouping import Grouping, effective_sizes
from fairaa_dask.numerics.mixing.span import in_span, span_basis
from fairaa_dask.numerics.model import Model
from fairaa_dask.numerics.rows import Rows, uniform
from fairaa_dask.passes.reader import Accumulator
from fairaa_dask.passes.s_update import ModelScan, SUpdate
from fairaa_dask.passes.statistics import PoissonSampler

GATHER_STREAM = 0x6A74
"""Changes the seed, so that a mixer's gathered rows are independent of the solver's sample."""
_TESTED_PEOPLE = 4_000
"""The classifiers look at no more of one group, so any others are better used for learning."""


class Coordinates:
    """Gives rows' coordinates on the axes of `basis`, (r, K), without using their groups."""

    def __init__(self, model: Model, basis: np.ndarray) -> None:
        self._s_update, self._basis = SUpdate(model.without_fairness()), basis.T.copy()

    def __call__(self, rows: Rows) -> np.ndarray:
        """The coordinates, of shape (rows, r). A row with gaps is completed first."""
        return self._s_update.products(rows)[:, : len(self._basis)] @ self._basis


@dataclass(frozen=True, eq=False)
class CoordinateScan(ModelScan[Rows]):
    """Gathers the rows that `sampler` draws, with their coordinates for X and with their keys."""

    draws: RowDraws
    sampler: PoissonSampler

    @cached_property
    def basis(self) -> np.ndarray:
        """Of shape (r, K). If all archetypes coincide, it has one axis of no length."""
        basis = span_basis(self.model.A)
        return basis if len(basis) else np.zeros((1, len(self.model.A)))

    def start(self) -> Accumulator[Rows]:
        return _CoordinateAccumulator(self)

    def combine(self, parts: Sequence[Rows]) -> Rows:
        return Rows.join(parts)


class _CoordinateAccumulator(Accumulator[Rows]):
    def __init__(self, scan: CoordinateScan) -> None:
        self._scan, self._coordinates = scan, Coordinates(scan.model, scan.basis)
        self._parts: list[Rows] = []

    def add(self, rows: Rows) -> None:
        sampler = self._scan.sampler
        probabilities = sampler.probabilities(replace(rows, w=rows.untrimmed_weights))
        at = np.flatnonzero(uniform(sampler.seed, rows.ids) < probabilities)
        rows, factors = rows[at], 1 / probabilities[at]
        trimmed = factors * (rows.untrimmed_weights - rows.w)
        Y, keys = self._coordinates(rows), self._scan.draws.keys(rows)
        self._parts.append(Rows(rows.ids, Y, rows.z, factors * rows.w, keys, trimmed))

    def result(self) -> Rows:
        return Rows.join(self._parts)


@dataclass(frozen=True, eq=False)
class Population:
    """Rows that stand for all the data, with a model that mixes them as the fit mixes its rows."""

    rows: Rows
    """Their X is the coordinates, (rows, r), and rows with one key are one person."""
    model: Model
    """Its archetypes are the fit's in the same coordinates, of shape (K, r)."""
    basis: np.ndarray
    """What turns a row's products with the fit's archetypes into coordinates: shape (r, K)."""
    grouping: Grouping
    draws: RowDraws
    seed: int

    @classmethod
    def of(cls, scan: CoordinateScan, rows: Rows, grouping: Grouping, seed: int) -> Self:
        """The population of the `rows` that `scan` gathered."""
        A, r = scan.model.A, len(scan.basis)
        feature_map = LinearMap(np.zeros(r), np.ones(r))
        model = replace(
            scan.model, feature_map=feature_map, A=in_span(A, scan.basis), outliers=None
        )
        return cls(rows, model, scan.basis, grouping, scan.draws, seed)

    @property
    def weights(self) -> np.ndarray:
        """The rows' weights, (rows,). Outliers have theirs, since they get mixtures too."""
        return self.rows.untrimmed_weights

    @cached_property
    def people(self) -> np.ndarray:
        """Each row's person, (rows,), as a number from 0 in the order of their first rows."""
        assert self.rows.keys is not None
        _, first, person = np.unique(self.rows.keys, return_index=True, return_inverse=True)
        return np.asarray(first.argsort().argsort()[person])

    def sizes(self, attributes: Sequence[int]) -> np.ndarray:
        """The effective number of people in each crossing of these attributes."""
        if (key := tuple(attributes)) not in self._sizes:
            groups, count = self.grouping.crossed(self.rows.z, key), self.grouping.count(key)
            self._sizes[key] = effective_sizes(groups, self.weights, self.people, count)
        return self._sizes[key]

    @cached_property
    def _sizes(self) -> dict[tuple[int, ...], np.ndarray]:
        return {}

    def split(self, number: int) -> tuple[Self, Self]:
        """Divide each group's people at random: some to learn from, and the others to test on.

        Half are tested, or fewer if all groups are large. Each `number` gives another split.
        """
        first = np.unique(self.people, return_index=True)[1]
        draws = np.random.default_rng([self.seed, number]).random(len(first))
        groups = self.grouping.banded(self.rows.z[first])
        smallest = min(self.sizes([u]).min() for u in range(groups.shape[1]))
        every = max(2, round(smallest / _TESTED_PEOPLE))
        tested = (np.lexsort((draws, *groups.T)).argsort() % every == 0)[self.people]
        return replace(self, rows=self.rows[~tested]), replace(self, rows=self.rows[tested])
