"""The S update of a slab of rows, and the default solver's pass, which reduces it to sums."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from fairaa_dask.numerics.c_update import TopK, TopKCollector
from fairaa_dask.numerics.design import Design, add_group_sums
from fairaa_dask.numerics.gaps import Gaps, fill_gaps
from fairaa_dask.numerics.model import Model, Sums
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.s_update import rows_below
from fairaa_dask.numerics.simd import padded
from fairaa_dask.numerics.slabs import ModelTerms, RunningSums, slab_of
from fairaa_dask.passes.reader import Accumulator, Scan, T


class SUpdate:
    """Solves slabs of rows for one model, in buffers that it reuses.

    With `summing` it also adds up `sums`. `directions` are projected on in the same
    product as the archetypes. If the model's feature map ignores gaps, the sums and the products
    are those of the completed rows.
    """

    def __init__(
        self, model: Model, *, summing: bool = False, directions: np.ndarray | None = None
    ) -> None:
        self._feature_map, self._terms = model.feature_map, ModelTerms(model, directions)
        self.sums = RunningSums.of(model, summing=summing)
        self._S = np.empty((0, padded(len(model.A))))
        self._products = np.empty((0, self._terms.W.shape[1]))

    def mix(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The rows' S, (rows, width), and their products with the archetypes and directions.

        The products have `width` columns for each of the two. Both arrays last until the next call.
        """
        if len(rows) > len(self._S):
            self._S = np.empty((len(rows), self._S.shape[1]))
            self._products = np.empty((len(rows), self._products.shape[1]))
        S, products = self._S[: len(rows)], self._products[: len(rows)]
        slab_of(self._feature_map, rows).solve(self._terms, S, products, self.sums)
        return S, products

    def products(self, rows: Rows) -> np.ndarray:
        """The products that `mix` gives, for which only rows with gaps need their S."""
        return slab_of(self._feature_map, rows).products(self._terms)

    def completed(self, rows: Rows) -> Rows:
        """The rows with sA in the gaps that the model ignores, in the data's own units.

        Their X is float64 if there were any such gaps.
        """
        feature_map = self._feature_map.linear
        if (gaps := feature_map.gaps(rows.X)) is None:
            return rows
        estimates, S = np.zeros(rows.X.shape), self.mix(rows)[0]
        fill_gaps(*Gaps.of(gaps).places, self._terms.AT, S, rows.w, feature_map.units, estimates)
        return replace(rows, X=np.where(gaps, feature_map.centre + estimates, rows.X))


@dataclass(frozen=True, eq=False)
class ModelScan(Scan[T]):
    """A scan that applies a model to the rows, in whatever form that model can take them."""

    model: Model

    @property
    def takes_sparse(self) -> bool:
        return self.model.takes_sparse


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
class SUpdateScan(ModelScan[PassResult]):
    """The default solver's pass: the S update of every row, reduced to sums and candidates."""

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
            if self._scan.sparse_rows:
                rows, scores, found = rows[found].as_sparse(), scores[found], np.arange(len(found))
            self._collector.add(rows, found, scores)

    def result(self) -> PassResult:
        K, found, model = self._K, self._s_update.sums, self._scan.model
        group_sums = found.ES if self._sees_truth else self._group_sums
        Q, ZS = (
            model.feature_map.push(found.QT.T[:K].copy()),
            model.fairness.design.ZS(found.ES[:, :K]),
        )
        sums = Sums(found.P[:K, :K], Q, ZS, found.H, group_sums[:, :K], found.filled)
        return PassResult(sums, self._collector.result() if self._collector else None)
