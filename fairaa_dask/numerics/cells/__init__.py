"""The cells of a model with `max_leak`: the groups that share them, and a row's coordinates."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fairaa_dask.numerics.cells.tree import CellTree
from fairaa_dask.numerics.compiled import Integers, Matrix, OutMatrix, Vector, kernel
from fairaa_dask.numerics.rows import Rows, uniform

BANDS = 4
"""A continuous attribute is cut into this many bands. More would leave each too few rows."""
_OWN_SHARE = 0.3
"""The share of a row itself in its coordinates. The rest is its mixture's point, sA, which alone
would not separate the rows that sit on one archetype."""
_FLAT = 1e-12
"""An axis of the archetypes' span with less than this share of the most variance is rounding."""
_TIE_STREAM = 0x7135
"""Changes the seed, so that a row's tie-breaker is independent of its draw for the sample."""


@dataclass(frozen=True, eq=False)
class Grouping:
    """The groups that must not be told apart: the crossings of all attributes' groups or bands."""

    levels: tuple[int, ...]
    """For each attribute, the number of its groups or bands."""
    cuts: tuple[np.ndarray, ...]
    """For each attribute, the upper ends of all bands but the last. None of groups has any."""

    @classmethod
    def of(cls, levels: tuple[int, ...], sample: Rows) -> Self:
        """Cut each attribute whose `levels` are 0 into bands of about equal weight in `sample`."""
        cuts = tuple(
            np.zeros(0) if count else _band_cuts(z, sample.w)
            for count, z in zip(levels, sample.z.T, strict=True)
        )
        return cls(tuple(n or len(ends) + 1 for n, ends in zip(levels, cuts, strict=True)), cuts)

    @property
    def n_groups(self) -> int:
        """The number of crossings, those without a row too."""
        return math.prod(self.levels)

    @property
    def has_bands(self) -> bool:
        return any(len(ends) for ends in self.cuts)

    def banded(self, z: np.ndarray) -> np.ndarray:
        """`z`, of shape (rows, attributes), with each continuous value replaced by its band."""
        columns = zip(self.cuts, z.T, strict=True)
        return np.column_stack(
            [ends.searchsorted(x) * 1.0 if len(ends) else x for ends, x in columns]
        )

    def crossed(self, z: np.ndarray) -> np.ndarray:
        """The number of each row's group, of shape (rows,)."""
        return np.ravel_multi_index(tuple(self.banded(z).T.astype(np.int64)), self.levels)

    def by_attribute(self, values: np.ndarray) -> list[np.ndarray]:
        """`values`, of shape (..., groups), added up for each attribute to (..., its levels)."""
        table, count = values.reshape(*values.shape[:-1], *self.levels), len(self.levels)
        axes = range(-count, 0)
        return [table.sum(axis=tuple(other for other in axes if other != own)) for own in axes]


def _band_cuts(values: np.ndarray, w: np.ndarray) -> np.ndarray:
    """The weighted quantiles that end the bands. Ties may leave fewer, but never none."""
    cuts = np.quantile(values, np.arange(1, BANDS) / BANDS, weights=w, method="inverted_cdf")
    below_top = values.max(where=values < values.max(), initial=values.min())
    return np.unique(np.minimum(cuts, below_top))


@dataclass(frozen=True, eq=False)
class CellModel:
    """What takes a row from its mixture at ZS = 0 to its cell, and from there to its final one."""

    grouping: Grouping
    seen: np.ndarray
    """Which groups had a row in the fit, of shape (groups,)."""
    basis: np.ndarray
    """As `span_basis` gives it. It is stored, since another machine may choose other signs."""
    seed: int
    tree: CellTree
    mixtures: np.ndarray
    """Each cell's mixture, of shape (cells, K)."""


def span_basis(A: np.ndarray) -> np.ndarray:
    """The matrix, (r, K), that turns a point's products with A, (K, d), into its coordinates.

    They are on orthogonal axes of the archetypes' affine span, all in one unit, in which no
    archetype is much farther than 1 from their mean.
    """
    centred = A - A.mean(axis=0)
    variances, axes = np.linalg.eigh(centred @ centred.T)
    kept = variances > _FLAT * variances[-1]
    return np.ascontiguousarray((axes[:, kept] / np.sqrt(variances[kept] * variances[-1])).T)


def tie_breakers(seed: int, rows: Rows) -> np.ndarray:
    """Each row's own number in [0, 1), fixed by its identity or else by its position."""
    return uniform(seed ^ _TIE_STREAM, rows.ids if rows.keys is None else rows.keys)


@kernel(eager=True)
def blend(fitted: Matrix, own: Matrix) -> np.ndarray:
    """The coordinates, (rows, r), on which cells are cut, from those of each row's sA and its own.

    A row counts as no farther than 1 from its sA, so that wild values cannot claim the splits.
    """
    V = np.empty(fitted.shape, np.float32)
    for i in range(len(V)):
        length = 0.0
        for j in range(own.shape[1]):
            length += (own[i, j] - fitted[i, j]) ** 2
        share = _OWN_SHARE if length <= 1.0 else _OWN_SHARE / np.sqrt(length)
        for j in range(own.shape[1]):
            V[i, j] = fitted[i, j] + share * (own[i, j] - fitted[i, j])
    return V


@kernel(eager=True)
def add_at(sums: OutMatrix, places: Integers, w: Vector, values: Matrix) -> None:
    """Add the leading columns of each row of `values`, times its weight, to its row of `sums`."""
    for i in range(len(places)):
        for j in range(sums.shape[1]):
            sums[places[i], j] += w[i] * values[i, j]
