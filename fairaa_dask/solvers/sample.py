"""The weighted sample that stands in for the data between passes.

It has three kinds of rows. Random rows carry the weight of all the rows that they stand for. The
rows farthest from the mean, and the pool of rows that could make archetypes, carry their own.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fairaa_dask.numerics.design import Design, reciprocal
from fairaa_dask.numerics.feature_maps import FeatureMap, LinearMap
from fairaa_dask.numerics.model import Fairness
from fairaa_dask.numerics.rows import LONG_ROW, Rows, as_dense
from fairaa_dask.numerics.wide.subspace import Block, principal_axes

_CALIBRATED_COLUMNS = 16
"""The most columns whose moments are matched. Each one makes the weights more uneven."""
_CANDIDATES = 256
"""The most rows that a pass brings for an archetype. More save passes, but enlarge the pool."""
_SPARSE_ENTRY_COST = 3
"""The dense values that a non-zero is worth, in memory and in time, since it has an index."""
_WIDE_COLUMNS = 512
"""From this width on, and with many columns for each axis, a descent in a subspace is quicker."""
_WIDE_ROWS = 128
"""Fewer rows are cheap to descend on as they are, and hardly more than a subspace's axes."""
_COLUMNS_PER_AXIS = 8
_TYPICAL_ROWS, _TYPICAL_VALUES = (16, 128), 2**21
"""So many rows show what is typical. Between these bounds, they hold about so many values."""
_THINNED_GROUP_ROWS = 40
"""The rows that each group keeps in a thinned sample, so that its constraint is not noise."""


@dataclass(frozen=True)
class Budget:
    """How many rows of each kind the driver holds."""

    random: int
    per_group: int
    far: int
    pool: int

    def candidates(self, K: int, most: int = _CANDIDATES) -> int:
        """The rows that one pass may bring for each archetype."""
        return int(np.clip(self.pool // (2 * K), 1, most))

    def is_tight(self, K: int) -> bool:
        """Whether the rows are so long that a pass may bring fewer than it usually does."""
        return self.candidates(K) < _CANDIDATES


@dataclass(frozen=True, eq=False)
class BaseSample:
    """The part of the sample that never changes: the random rows and the far rows."""

    rows: Rows
    sampling_weights: np.ndarray
    """How many rows each one represents."""
    feature_map: FeatureMap
    observed: Design
    complete: bool
    """Whether these are all the rows that have weight."""

    @classmethod
    def of(
        cls,
        random: Rows,
        probabilities: np.ndarray,
        far: Rows,
        feature_map: FeatureMap,
        observed: Design,
        n: int,
    ) -> "BaseSample":
        """Join the `far` rows to the `random` ones, which were drawn with these `probabilities`."""
        extra = not_among(far, random)
        sampling_weights = np.where(np.isin(random.ids, far.ids), 1.0, 1 / probabilities)
        rows = Rows.join([random, extra]) if len(extra) else random
        sampling_weights = np.append(sampling_weights, np.ones(len(extra)))
        return cls(rows, sampling_weights, feature_map, observed, len(rows) == n)

    @cached_property
    def X(self) -> np.ndarray:
        """The rows in the fitted space, of shape (rows, d). A wide fit does without them."""
        return self.feature_map.embed(self.rows.X)

    @property
    def shape(self) -> tuple[int, int]:
        """That of X."""
        return len(self.rows), self.feature_map.embed(self.rows.X[:0]).shape[1]

    def calibrated(self, squares: np.ndarray) -> "BaseSample":
        """Reweight the random rows a little, to match the true means and sums of `squares`, (d,).

        Only the columns in which chance matters most are matched. A sample that drew too many of a
        rare kind of row would favour the wrong basin.
        """
        w, random = self.rows.w * self.sampling_weights, self.sampling_weights > 1
        count = min(_CALIBRATED_COLUMNS, int(random.sum()) // 100)
        if count == 0:
            return self
        X = self.X
        noise = np.einsum("i,ij,ij,ij,ij->j", w * random, X, X, X, X)
        columns = np.argsort(noise, kind="stable")[-count:]
        lengths = np.einsum("ij,ij->i", X, X)
        terms = np.column_stack([np.ones(len(X)), lengths, X[:, columns], X[:, columns] ** 2])
        known = np.r_[self.observed.weight, squares.sum(), np.zeros(len(columns)), squares[columns]]
        shortfall, terms, w = known - w @ terms, terms[random], w[random]
        unit = reciprocal(np.sqrt(w @ terms**2))
        terms *= unit
        gram = (terms.T * w) @ terms + 1e-4 * np.eye(len(unit))
        factor = np.clip(1 + terms @ np.linalg.solve(gram, shortfall * unit), 0.5, 2.0)
        sampling_weights = self.sampling_weights.copy()
        sampling_weights[random] = 1 + (sampling_weights[random] - 1) * factor
        return replace(self, sampling_weights=sampling_weights)

    def is_wide(self, K: int) -> bool:
        """Whether descents with K archetypes take place in a subspace. Gaps rule that out."""
        (n, d), feature_map = self.shape, self.feature_map
        large = n >= _WIDE_ROWS and d >= max(_WIDE_COLUMNS, _COLUMNS_PER_AXIS * _axes_for(K))
        return large and isinstance(feature_map, LinearMap) and not feature_map.ignores_gaps

    @cached_property
    def size_share(self) -> float:
        """The size of a row as it is best held, sparse or dense, beside that of a dense row."""
        some = self._some_rows()
        return min(1.0, _SPARSE_ENTRY_COST * (np.count_nonzero(some) / some.size + 1e-3))

    @property
    def row_size(self) -> float:
        """The dense values that a wide row of the data is worth in a pass."""
        return self.shape[1] * self.size_share

    @cached_property
    def operand(self) -> Block:
        """The X of a wide sample for use in matrix products."""
        return self.operand_of(self.rows)

    def operand_of(self, rows: Rows) -> Block:
        """Wide rows in the fitted space: sparse if that is smaller, and lazy if they are long."""
        feature_map = self.feature_map.linear
        if self.size_share < 1:
            return feature_map.lazy(rows.as_sparse().X)
        if rows.X.shape[1] >= LONG_ROW and not self.complete:
            return feature_map.lazy(rows.X)
        return self.X if rows is self.rows else feature_map.embed(rows.X)

    def axes(self, K: int) -> np.ndarray:
        """The principal axes, (r, d), along which K archetypes are first looked for."""
        if K not in self._axes:
            w = self.rows.w * self.sampling_weights
            self._axes[K] = principal_axes(self.operand, w / w.mean(), _axes_for(K))
        return self._axes[K]

    @cached_property
    def _axes(self) -> dict[int, np.ndarray]:
        return {}

    @cached_property
    def unit(self) -> float:
        """A typical row's squared distance from the others, which no outlier can inflate."""
        some = self.feature_map.embed(self._some_rows())
        centre = np.median(some, axis=0)
        if not (lengths := np.square(some - centre).sum(axis=1)).any():
            lengths = np.square(self.X - centre).sum(axis=1)
        return float(np.median(lengths[lengths > 0])) if lengths.any() else 1.0

    def _some_rows(self) -> np.ndarray:
        """Enough of the rows to tell what is typical, dense and in their own units."""
        n, d = self.rows.X.shape
        step = max(1, n // int(np.clip(_TYPICAL_VALUES // d, *_TYPICAL_ROWS)))
        return np.ascontiguousarray(as_dense(self.rows.X[::step]))


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows in the fitted space, X, (rows, d), with their attributes `z` and their weights `w`."""

    X: np.ndarray
    z: np.ndarray
    w: np.ndarray
    strata: np.ndarray
    """Each row's group, in the attribute that has the most."""
    design: Design
    """Centred on the sample's own means, so that the sample can meet the constraint."""
    parts: tuple[Rows, Rows]
    """The same rows as the source has them: the base's, then the pool's."""
    gaps: np.ndarray | None = None
    """The entries that are left out of the error, (rows, d), if there are any. X holds 0 there."""

    @classmethod
    def of(
        cls, base: BaseSample, pool: Rows, fairness: Fairness, *, embedded: bool = True
    ) -> "Sample":
        """The base and the pool together. A row of the pool stands for itself alone.

        Unless it is `embedded`, X has no columns, and a subspace is to supply them.
        """
        extra = not_among(pool, base.rows)
        sampling_weights = np.where(np.isin(base.rows.ids, pool.ids), 1.0, base.sampling_weights)
        w = np.concatenate([base.rows.w, extra.w])
        strata, totals = _strata(np.concatenate([base.rows.z, extra.z]), base.observed)
        w = _shared_out(w, np.append(sampling_weights, np.ones(len(extra))), strata, totals)
        X, z = base.X if embedded else np.zeros((len(w), 0)), fairness.z(base.rows)
        if len(extra):
            X = np.vstack([X, base.feature_map.embed(extra.X)]) if embedded else X
            z = np.vstack([z, fairness.z(extra)])
        parts, gaps = (base.rows, extra), None
        if base.feature_map.linear.ignores_gaps:
            gaps = base.feature_map.gaps(Rows.join(parts).X)
        return cls(X, z, w, strata, fairness.design.centred_on(z, w), parts, gaps)

    @cached_property
    def ids(self) -> np.ndarray:
        return np.concatenate([part.ids for part in self.parts])

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.einsum("ij,ij->i", self.X, self.X)

    @cached_property
    def tss(self) -> float:
        return float(self.w @ self.lengths)

    def in_own_span(self) -> "Sample":
        """The same distances, in no more columns than there are rows, unless there are gaps."""
        if self.X.shape[1] <= 2 * len(self.X) or self.gaps is not None:
            return self
        values, vectors = np.linalg.eigh(self.X @ self.X.T)
        return replace(self, X=np.ascontiguousarray(vectors * np.sqrt(np.maximum(values, 0.0))))

    def thinned(
        self, size: int, farthest: int, rng: np.random.Generator
    ) -> tuple["Sample", np.ndarray]:
        """Draw about `size` rows that stand for all, and return them with their positions.

        Far rows are favoured. Each group adds a few, and the `farthest` are all kept, since
        archetypes are made of them.
        """
        probabilities = (
            size * self.w * (0.5 / self.w.sum() + 0.5 * self.lengths / (self.tss or 1.0))
        )
        totals = np.bincount(self.strata, self.w)
        probabilities = np.clip(
            probabilities, _THINNED_GROUP_ROWS * self.w / totals[self.strata], 1
        )
        probabilities[np.argsort(-self.lengths, kind="stable")[:farthest]] = 1.0
        if len(self.X) <= 1.5 * max(size, probabilities.sum()):
            return self, np.arange(len(self.X))
        # Even steps through the rows in order of distance give each far cluster its exact share.
        order = np.lexsort((self.lengths, self.strata))
        ticks = np.floor(rng.random() + np.cumsum(np.append(0.0, probabilities[order])))
        kept = np.sort(order[np.diff(ticks) > 0])
        w = _shared_out(self.w[kept], 1 / probabilities[kept], self.strata[kept], totals)
        return self.subset(kept, w), kept

    def subset(self, kept: np.ndarray, w: np.ndarray) -> "Sample":
        """Some of the rows, with new weights. It serves starts, and cannot name source rows."""
        z, none = self.z[kept], self.parts[0].none()
        design = self.design.centred_on(z, w)
        gaps = None if self.gaps is None else self.gaps[kept]
        return Sample(self.X[kept], z, w, self.strata[kept], design, (none, none), gaps)

    def source_rows(self, positions: np.ndarray) -> Rows:
        """The rows at these positions, which must be in ascending order."""
        base, extra = self.parts
        late = positions >= len(base)
        return Rows.join([base[positions[~late]], extra[positions[late] - len(base)]])


def not_among(rows: Rows, others: Rows) -> Rows:
    """Those of the `rows` that the `others` lack. If that is all of them, they are not copied."""
    known = np.isin(rows.ids, others.ids)
    return rows[~known] if known.any() else rows


def _axes_for(K: int) -> int:
    """K archetypes span K − 1 axes. The rest let starts choose between other structure."""
    return 2 * K + 8


def _strata(z: np.ndarray, observed: Design) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group, from `z`, (rows, attributes), and each group's weight in the data."""
    if not observed.levels:
        return np.zeros(len(z), np.intp), np.array([observed.weight])
    codes = observed.complete(z)[:, np.argmax(observed.levels)]
    return codes.astype(np.intp), observed.weight * observed.mean[observed.constant]


def _shared_out(
    w: np.ndarray, sampling_weights: np.ndarray, strata: np.ndarray, totals: np.ndarray
) -> np.ndarray:
    """The rows' weights, (rows,), with the random ones scaled so each group has its total."""
    random, estimate = sampling_weights > 1, w * sampling_weights
    remaining = totals - np.bincount(strata, w * ~random, len(totals))
    factor = remaining * reciprocal(np.bincount(strata, estimate * random, len(totals)))
    return np.where(random, np.maximum(w, estimate * factor[strata]), w)
