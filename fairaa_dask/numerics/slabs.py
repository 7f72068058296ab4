"""The S update's arithmetic on a slab of rows, behind one interface for every way to hold them.

A slab is dense, sparse, or has gaps that the model leaves out of the error. `slab_of` tells which,
so that no pass has to. Shapes use `width` for K, padded to whole registers.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from fairaa_dask.numerics.feature_maps import FeatureMap
from fairaa_dask.numerics.gaps import Gaps, add_filled_products, fill_gaps, solve_rows_with_gaps
from fairaa_dask.numerics.model import Model
from fairaa_dask.numerics.products import add_sums, multiply
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.s_update import RowProblem, centre_rows, scan_rows, solve_rows
from fairaa_dask.numerics.simd import pad, padded
from fairaa_dask.numerics.wide.sparse import CentredSparse


class ModelTerms:
    """A model in the form that the kernels take, with any further `directions`, (K, d)."""

    def __init__(self, model: Model, directions: np.ndarray | None = None) -> None:
        self.model, self.problem = model, RowProblem.of(model.A, model.ridge)
        design = model.fairness.design
        self.shifts = design.layout, pad(design.shifts(model.U))
        along = [model.A] if directions is None else [model.A, directions]
        self.W = np.hstack([pad(model.feature_map.pull(matrix).T) for matrix in along])
        """What a centred row is multiplied by: `width` columns for A, and for the directions."""

    @cached_property
    def AT(self) -> np.ndarray:
        """Aᵀ, of shape (d, width)."""
        return pad(self.model.A.T)


@dataclass(eq=False)
class RunningSums:
    """The weighted sums over the slabs so far, from which `Sums` follow."""

    P: np.ndarray
    """SᵀS, of shape (width, width)."""
    QT: np.ndarray
    """XᵀS, of shape (lifted, width), before X is scaled."""
    ES: np.ndarray
    H: np.ndarray
    filled: float = 0.0
    """The weighted sum of the squares of all that was put in gaps."""

    @classmethod
    def of(cls, model: Model, *, summing: bool = True) -> Self:
        """Zeros. Unless `summing`, all but ES have no rows, and the kernels pass them by."""
        K, design, width = len(model.A), model.fairness.design, padded(len(model.A))
        return cls(
            np.zeros((width * summing, width)),
            np.zeros((len(model.feature_map.centre) * summing, width)),
            np.zeros((len(design.mean), width)),
            np.zeros((len(design.blocks) * summing, K, width)),
        )


@dataclass(eq=False)
class Slab(ABC):
    """Some rows, as a model's feature map sees them."""

    feature_map: FeatureMap
    rows: Rows

    @abstractmethod
    def products(self, terms: ModelTerms) -> np.ndarray:
        """The centred rows times `terms.W`."""

    @abstractmethod
    def solve(self, terms: ModelTerms, S: np.ndarray, B: np.ndarray, sums: RunningSums) -> None:
        """Write the rows' mixtures to S, (rows, width), and their `products` to B, and add up."""

    @abstractmethod
    def add_sums(self, A: np.ndarray, S: np.ndarray, sums: RunningSums) -> None:
        """Add to P and QT the terms of any mixtures S, (rows, width), of archetypes A, (K, d)."""


def slab_of(feature_map: FeatureMap, rows: Rows) -> Slab:
    """The slab for these rows. Sparse ones must have finite values, and a linear map."""
    if rows.sparse:
        return _SparseSlab(feature_map, rows)
    gaps = feature_map.gaps(rows.X)
    return _DenseSlab(feature_map, rows) if gaps is None else _GappedSlab(feature_map, rows, gaps)


class _DenseSlab(Slab):
    """One kernel centres, solves and sums each tile while it is in cache."""

    def products(self, terms: ModelTerms) -> np.ndarray:
        B = np.empty((len(self.rows), terms.W.shape[1]))
        for at, centred in self.feature_map.centred_parts(self.rows):
            multiply(centred, terms.W, B[at])
        return B

    def solve(self, terms: ModelTerms, S: np.ndarray, B: np.ndarray, sums: RunningSums) -> None:
        scan, start = (
            partial(scan_rows, *terms.problem, *terms.shifts, self.feature_map.centre, terms.W),
            0,
        )
        for part in self.feature_map.parts(self.rows):
            at = slice(start, start := start + len(part))
            X, z = self.feature_map.lift(part.X), terms.model.fairness.z(part)
            scan(X, z, part.w, B[at], S[at], sums.P, sums.QT, sums.ES, sums.H)

    def add_sums(self, A: np.ndarray, S: np.ndarray, sums: RunningSums) -> None:
        for at, centred in self.feature_map.centred_parts(self.rows):
            add_sums(centred, S[at], self.rows.w[at], sums.P, sums.QT)


class _SparseSlab(Slab):
    """Its products take time in proportion to the non-zeros."""

    @cached_property
    def _centred(self) -> CentredSparse:
        return CentredSparse.of(self.rows.X, self.feature_map.centre)

    def products(self, terms: ModelTerms) -> np.ndarray:
        return self._centred @ terms.W

    def solve(self, terms: ModelTerms, S: np.ndarray, B: np.ndarray, sums: RunningSums) -> None:
        B[:], z = self.products(terms), terms.model.fairness.z(self.rows)
        solve_rows(*terms.problem, *terms.shifts, B, z, self.rows.w, False, S, sums.ES, sums.H)
        if len(sums.P):
            self.add_sums(terms.model.A, S, sums)

    def add_sums(self, A: np.ndarray, S: np.ndarray, sums: RunningSums) -> None:
        weighted = S.T * self.rows.w
        sums.P += weighted @ S
        sums.QT += (weighted @ self._centred).T


@dataclass(eq=False)
class _GappedSlab(Slab):
    """Its products and sums are those of the rows once SA has been put in their `gaps`."""

    gaps: np.ndarray

    def products(self, terms: ModelTerms) -> np.ndarray:
        S, B = (np.empty((len(self.rows), x.shape[1])) for x in (terms.problem.G, terms.W))
        self.solve(terms, S, B, RunningSums.of(terms.model, summing=False))
        return B

    def solve(self, terms: ModelTerms, S: np.ndarray, B: np.ndarray, sums: RunningSums) -> None:
        X, z, w = np.empty(self.rows.X.shape), terms.model.fairness.z(self.rows), self.rows.w
        centre_rows(self.rows.X, self.feature_map.centre, X)
        multiply(X, terms.W, B)
        gaps = Gaps.of(self.gaps)
        shared = gaps, terms.AT, terms.problem, *terms.shifts
        solve_rows_with_gaps(*shared, B, z, w, False, S, sums.ES, sums.H)
        sums.filled += fill_gaps(*gaps.places, terms.AT, S, w, self.feature_map.linear.units, X)
        add_filled_products(*gaps.places, X, terms.W, B)
        if len(sums.P):
            add_sums(X, S, w, sums.P, sums.QT)

    def add_sums(self, A: np.ndarray, S: np.ndarray, sums: RunningSums) -> None:
        AT, units, w = pad(A.T), self.feature_map.linear.units, self.rows.w
        for at, centred in self.feature_map.centred_parts(self.rows):
            places = Gaps.of(self.gaps[at]).places
            sums.filled += fill_gaps(*places, AT, S[at], w[at], units, centred)
            add_sums(centred, S[at], w[at], sums.P, sums.QT)
