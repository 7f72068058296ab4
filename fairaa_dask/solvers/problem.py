"""What a solver is given, and the point that it arrives at."""

from collections.abc import Generator
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np
from scipy.sparse import csr_array

from fairaa_dask.execution.graphs import ALL_BLOCKS
from fairaa_dask.numerics.design import Design
from fairaa_dask.numerics.feature_maps import FeatureMap
from fairaa_dask.numerics.model import Fairness, Model, Sums
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes.reader import PARTS, Scan
from fairaa_dask.solvers.sample import BaseSample, Budget, Sample
from fairaa_dask.solvers.sketched import ShortRows

T = TypeVar("T")
Steps = Generator[Any, Any, T]
"""A computation that ends with a T. It yields each `Pass` that it needs and is sent its result. A
solver's loop also yields its state after each iteration."""
_FAIR_RIDGE = 1e-3
"""ε as a share of a row's mean squared error. It smooths the dual enough for Newton's method."""
_PLAIN_RIDGE = 1e-5
"""The same share without a dual, where ε only has to make each row's mixture unique."""
_LARGE_ENTRIES = 2**28
"""From this size of X on, a read takes longer than the descents that reading it in parts adds."""
_FEWEST_PARTS = 3
"""Fewer parts would seldom spare a pass."""


def parts_of(counts: np.ndarray, width: int, sampled: int) -> tuple[slice, ...]:
    """The parts to read first, of blocks with these `counts` of rows. Small data have none.

    A part must have a few blocks, and clearly more rows than were `sampled`.
    """
    parts = [x for x in PARTS if np.count_nonzero(counts[x]) > 1 and counts[x].sum() > 2 * sampled]
    large = counts.sum() * width >= _LARGE_ENTRIES
    return tuple(parts) if large and len(parts) >= _FEWEST_PARTS and PARTS[-1] in parts else ()


@dataclass(frozen=True)
class Pass:
    """A solver's request for one read of all rows, or of those in a `part` of the blocks."""

    scan: Scan[Any]
    title: str
    """What the display of progress calls it."""
    part: slice = field(default_factory=lambda: ALL_BLOCKS)

    @property
    def stage(self) -> str:
        return "pass" if self.part == ALL_BLOCKS else "part"


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise ‖X − SCX‖² + λ‖ZS‖², with the rows of S and C on the simplex."""

    K: int
    base: BaseSample
    budget: Budget
    n_rows: int
    """Of the source, and so the width of C."""
    tss: float
    fairness: Fairness
    lam: float
    """λ for `fairness.design`. It is ∞ for the constraint ZS = 0, and for a plain model."""
    init: str | np.ndarray
    n_init: int | None
    max_iter: int
    tol: float
    seed: int
    parts: tuple[slice, ...] = ()
    """The parts of the blocks by which large data are approached, before any pass over all."""
    scored_later: bool = False
    """Whether a later read sums over the final mixtures, so that a last small move needs no
    pass of its own. The solution's sums are then those from before that move, but for ZS."""
    short: ShortRows | None = None
    """What stands for the rows, if they are too long for the sample to hold many."""

    @classmethod
    def plain(cls, rows: Rows, feature_map: FeatureMap, K: int, tol: float, seed: int) -> Self:
        """The plain problem of these rows alone, which `starts.best_start` can solve."""
        n, rows = len(rows), replace(rows, z=np.zeros((len(rows), 0)))
        observed, fairness = Design.without_attributes(rows.w.sum()), Fairness.none()
        base = BaseSample.of(rows, np.ones(n), rows.none(), feature_map, observed, n)
        budget = Budget(random=n, per_group=0, far=0, pool=n)
        tss = Sample.of(base, rows.none(), fairness).tss
        return cls(K, base, budget, n, tss, fairness, np.inf, "auto", None, 1, tol, seed)

    @property
    def wide(self) -> bool:
        """Whether descents take place in a subspace."""
        return self.base.is_wide(self.K)

    @property
    def size_share(self) -> float:
        """The size of a row of the pool beside a dense one. Only wide pools are sparse."""
        return self.base.size_share if self.wide else 1.0

    @property
    def wide_budget(self) -> Budget:
        """The budget, with as many more rows in the pool as their being sparse allows."""
        return replace(self.budget, pool=int(self.budget.pool / self.size_share))

    def sample(self, *, embedded: bool = True) -> Sample:
        """The sample as it is before any pass has brought rows."""
        return Sample.of(self.base, self.base.rows.none(), self.fairness, embedded=embedded)

    def shortened(self) -> Self:
        """The same problem on the `short` rows, which are all at hand."""
        assert self.short is not None
        init = self.short.shortened(self.init) if isinstance(self.init, np.ndarray) else self.init
        return replace(self, base=self.short.base, init=init, short=None)

    def scale(self, objective: float) -> float:
        """What tolerances are relative to: the objective, with a floor for exact fits."""
        return max(objective, 1e-5 * self.base.observed.weight * self.base.unit, 1e-8 * self.tss)

    def tolerance(self, objective: float) -> float:
        """The gain in the objective below which the fit has converged."""
        return self.tol * self.scale(objective)

    def ridge(self, rss: float) -> float:
        """The ε that makes each row's mixture unique, for a fit whose error is `rss`.

        It is tied to the error, since one outlier can swamp the total sum of squares.
        """
        share = _FAIR_RIDGE if self.fairness.design.levels else _PLAIN_RIDGE
        return max(share * rss / self.base.observed.weight, 1e-9 * self.base.unit)

    def objective(self, A: np.ndarray, sums: Sums) -> float:
        """RSS + λ‖ZS‖², or RSS alone at λ = ∞."""
        return max(0.0, sums.rss(self.tss, A)) + self.penalty(sums)

    def penalty(self, sums: Sums) -> float:
        """λ‖ZS‖², or 0 at λ = ∞."""
        return self.lam * float(np.square(sums.ZS).sum()) if np.isfinite(self.lam) else 0.0

    def model(self, point: "Point", ridge: float) -> Model:
        return Model(self.base.feature_map, self.fairness, point.A, point.U, ridge)


@dataclass(frozen=True, eq=False)
class Point:
    """The archetypes A, (K, d), their multipliers U, (m, K), and their sparse C, (K, n)."""

    A: np.ndarray
    """CX in the fitted space."""
    U: np.ndarray
    C: csr_array
    archetypes: np.ndarray
    """CX in the data's own units."""


@dataclass(frozen=True, eq=False)
class Solution:
    """Where a solver ended. `sums` are those of the exact S update at `point`, over all rows."""

    point: Point
    ridge: float
    sums: Sums
    losses: tuple[float, ...]
    converged: bool
    hull_gap: float
    """The Frank–Wolfe gap of C over the rows on the driver: at most so much more can be gained
    by moving the archetypes among them, with S as it is."""
