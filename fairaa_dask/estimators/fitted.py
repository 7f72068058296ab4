"""What a fit leaves behind, apart from S: the model, and the facts about how it came out."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.exceptions import ConvergenceWarning

from fairaa_dask.errors import DataWarning
from fairaa_dask.estimators.preparation import Prepared
from fairaa_dask.io.attributes import Attribute
from fairaa_dask.io.data import Data
from fairaa_dask.io.grid import Grid
from fairaa_dask.numerics.design import reciprocal
from fairaa_dask.numerics.landmarks import KernelSpace
from fairaa_dask.numerics.model import Model
from fairaa_dask.solvers.problem import Problem, Solution

_SMALLEST_GROUP = 10
_CONSTRAINT_MET = 1e-5
"""The largest gap that counts as ZS = 0. The solver aims at a third of it."""
_KERNEL_ROUNDING = 1e-14
"""The share of Σ k(x, x) by which rounding may move a kernel model's RSS."""


@dataclass(frozen=True)
class Outcome:
    """The figures of a fit. The names are those of the JSON summary and of the result store."""

    rss: float
    tss: float
    explained_variance_ratio: float
    objective: float
    group_gap: float | None
    frank_wolfe_gap: float
    captured_variance: float | None
    n_iter: int
    n_passes: int
    converged: bool
    n_samples: int
    n_dropped: int
    n_filled: int
    seed: int
    fingerprint: str


@dataclass(frozen=True, eq=False)
class Fitted:
    model: Model
    archetypes: np.ndarray
    """In the data's own units."""
    C: csr_array
    loss: np.ndarray
    outcome: Outcome
    attributes: tuple[Attribute, ...]
    group_shares: np.ndarray
    """For each group of each attribute in turn, its share of the weight."""
    group_means: np.ndarray
    """And its mean of S over all rows, or NaN for a tiny group."""
    usage: np.ndarray
    """The mean of S over all rows."""
    feature_names: tuple[str, ...] | None
    notes: dict[str, Any] = field(default_factory=dict)
    """JSON-plain records that are saved with the model, by name: the source's description, the
    audit, the summary that plots draw on, the command."""
    grid: Grid | None = None

    @classmethod
    def of(
        cls,
        data: Data,
        prepared: Prepared,
        problem: Problem,
        solution: Solution,
        reads: int,
        rss: float | None,
    ) -> "Fitted":
        """The result of a solver. `rss` is given if it was summed from the residuals."""
        point, sums, observed = solution.point, solution.sums, prepared.base.observed
        rss = max(0.0, sums.rss(prepared.tss, point.A)) if rss is None else rss
        objective, kept = rss + problem.penalty(sums), int(prepared.marks.counts.sum())
        _warn_of_doubts(problem, solution, rss)
        outcome = Outcome(
            rss=rss,
            tss=prepared.tss,
            explained_variance_ratio=1 - rss / prepared.tss if prepared.tss else 1.0,
            objective=objective,
            group_gap=observed.gap(sums.group_sums) if observed.levels else None,
            frank_wolfe_gap=solution.hull_gap,
            captured_variance=prepared.captured,
            n_iter=len(solution.losses),
            n_passes=reads,
            converged=solution.converged,
            n_samples=kept,
            n_dropped=prepared.n_rows - kept,
            n_filled=int(prepared.columns.absent[~np.isnan(point.archetypes[0])].sum()),
            seed=prepared.seed,
            fingerprint=prepared.marks.fingerprint,
        )
        grouped = [
            rows
            for rows, known in zip(observed.rows, prepared.attributes, strict=False)
            if known.groups
        ]
        groups = np.r_[np.zeros(0, int), *grouped]
        shares = observed.mean[groups]
        means = sums.group_sums[groups] * reciprocal(shares * observed.weight)[:, None]
        # A tiny group's mean would match its rows of S, and so give their attribute away.
        sampled = [
            np.bincount(prepared.random.z[:, u].astype(int), minlength=each.levels)
            for u, each in enumerate(prepared.attributes)
            if each.groups
        ]
        means[np.r_[np.zeros(0), *sampled] < _SMALLEST_GROUP] = np.nan
        return cls(
            model=problem.model(point, solution.ridge),
            archetypes=point.archetypes,
            C=point.C,
            loss=np.array([*solution.losses[:-1], objective]),
            outcome=outcome,
            attributes=prepared.attributes,
            group_shares=shares,
            group_means=means,
            usage=sums.P.sum(axis=0) / observed.weight,
            feature_names=data.feature_names,
            notes=dict(data.description),
            grid=data.grid,
        )


def _warn_of_doubts(problem: Problem, solution: Solution, rss: float) -> None:
    """Warn if the fit stopped early, left its constraint unmet, or cannot resolve its error."""
    gap = problem.fairness.design.as_gap(solution.sums.ZS) if np.isinf(problem.lam) else 0.0
    unmet = f" It does not meet the constraint ZS = 0: the gap is {gap:.2g}."
    if not solution.converged or gap > _CONSTRAINT_MET:
        warnings.warn(
            f"The fit of {problem.K} archetypes did not converge in {len(solution.losses)} "
            f"iterations.{unmet * (gap > _CONSTRAINT_MET)} Raise max_iter (--max-iter), or tol "
            "(--tol).",
            ConvergenceWarning,
            stacklevel=2,
        )
    space, weight = problem.base.space, problem.base.observed.weight
    if isinstance(space, KernelSpace) and problem.tss:
        mean = space.push(space.centre)
        rounding = _KERNEL_ROUNDING * (problem.tss + weight * mean @ mean)
        # An exact fit has no digits of error to lose.
        if rounding > 1e-4 * max(rss, 1e-4 * weight * problem.base.unit):
            warnings.warn(
                f"The kernel's values are so large that rss_ ({rss:.3g}) may be off by "
                f"{rounding:.1g}. Look for wild values, or standardize (--standardize).",
                DataWarning,
                stacklevel=2,
            )


@dataclass(frozen=True, eq=False)
class Training:
    """The sample and the problem behind a fit, kept in memory for summaries. Never saved."""

    prepared: Prepared
    problem: Problem
