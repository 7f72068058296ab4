"""The held-out error is a model's error on hidden entries of rows that it was not fitted to.

A new row's own error would fall with every archetype, since the row chooses its mixture. Here the
mixture is chosen without the entries it must predict, so an archetype that fits noise does harm.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fairaa_dask.evaluation.groups import group_offsets, indicators
from fairaa_dask.fit.placement import placement_of
from fairaa_dask.fit.result import FitResult
from fairaa_dask.numerics.compiled import one_blas_thread
from fairaa_dask.numerics.design import Design, reciprocal
from fairaa_dask.numerics.feature_maps import LinearMap
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.solvers.alternation import Alternation, Iterate, SampleSUpdate
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.sample import Sample
from fairaa_dask.solvers.standing import mixtures
from fairaa_dask.solvers.starts.guesses import first_guess

FOLDS = 4
"""Each fold of rows is judged by a refit to the others. More would cost a refit each."""
_MOST_ROWS = 3_000
_MOST_VALUES = 2**20
"""The sample is thinned to about so many rows, and to fewer of wide data, to bound the time."""
_ROWS_PER_ARCHETYPE = 20
"""However wide the data are, it keeps this many rows for each archetype."""
_FEWEST_ROWS = 20
"""Fewer rows would give no standard error worth stating."""
_ROUNDS = 10
"""A row hides one part in so many of its variables at a time, and so keeps nearly all it says."""
_ENOUGH_VARIABLES = 100
"""Once a row has hidden so many variables, more rounds would add time but little precision."""
_STEPS, _TOL = 40, 1e-4
"""A refit starts beside its optimum, so it stops after these steps or at this relative gain."""
_LEAST_VARIANCE = 1e-6
"""Added to the mixtures' variance in every direction, since in some they do not vary at all."""
_STREAM = 0x41DE
"""Joined to the seed, this makes the folds independent of the fit's own draws."""


@dataclass(frozen=True, eq=False)
class HiddenEntries:
    """The rows, folds and hidden entries on which all the models of a sweep are compared."""

    rows: Rows
    """The rows as the source has them."""
    X: np.ndarray
    """The same rows in the fitted space, (rows, d), with 0 in their gaps."""
    w: np.ndarray
    """The weights, (rows,), by which they stand for all the data."""
    positions: np.ndarray
    """Their places in the fit's sample, of shape (rows,)."""
    folds: np.ndarray
    """Each row's fold, of shape (rows,)."""
    rounds: np.ndarray
    """The round in which each entry, (rows, d), is hidden, or -1 if it never is."""

    @classmethod
    def of(cls, result: FitResult, most_archetypes: int) -> Self | None:
        """Draw them from the sample of a fit, with no read of X.

        Return None for a kernel model, whose error is not one of entries, and for data with one
        variable or too few rows.
        """
        assert result.training is not None
        problem, feature_map = result.training.problem, result.model.feature_map
        if not isinstance(feature_map, LinearMap):
            return None
        sample, rng = problem.sample(), np.random.default_rng([problem.seed, _STREAM])
        size = min(_MOST_ROWS, _MOST_VALUES // sample.X.shape[1])
        sample, positions = sample.thinned(max(size, _ROWS_PER_ARCHETYPE * most_archetypes), 0, rng)
        variables = _variables(sample.X, result.provenance.one_hot)
        if variables.max() < 1 or len(positions) < max(_FEWEST_ROWS, 2 * most_archetypes):
            return None
        rounds = _rounds(variables, len(positions), rng)
        if sample.gaps is not None:
            rounds[sample.gaps] = -1
        # Dealing the rows out group by group gives every refit its share of each group.
        order = np.lexsort((rng.random(len(positions)), sample.strata))
        folds = np.argsort(order) % FOLDS
        return cls(problem.base.rows[positions], sample.X, sample.w, positions, folds, rounds)

    def errors(self, result: FitResult) -> np.ndarray:
        """Return each row's squared error, (rows,), on its hidden entries."""
        assert result.training is not None
        problem, errors = result.training.problem, np.zeros(len(self.w))
        sample = problem.sample()
        with one_blas_thread():
            for fold in range(FOLDS):
                judged = self.folds == fold
                w = self.w[~judged] * (self.w.sum() / self.w[~judged].sum())
                refit = _Refit.of(problem, sample.subset(self.positions[~judged], w), result)
                errors[judged] = self._errors_of(refit, judged)
        return errors

    def share(self, errors: np.ndarray) -> tuple[float, float]:
        """Return `errors`, (rows,), as a share of the variance, with its standard error.

        The variance is the error of the columns' means on the same entries. Given the difference of
        two models' errors, it gives that of the paired difference.
        """
        of_means = np.einsum("ij,ij,ij->i", self.X, self.X, self.rounds >= 0)
        total = float(self.w @ of_means) or 1.0
        ratio = float(self.w @ errors) / total
        return ratio, float(np.linalg.norm(self.w * (errors - ratio * of_means))) / total

    def _errors_of(self, refit: "_Refit", judged: np.ndarray) -> np.ndarray:
        """Hide the entries of the `judged` rows round by round, and sum their squared errors."""
        rows, X, rounds = self.rows[judged], self.X[judged], self.rounds[judged]
        errors = np.zeros(len(X))
        for number in range(rounds.max() + 1):
            hidden = rounds == number
            # Hidden in the source's rows, an entry cannot help to predict the attribute either.
            residuals = X - refit.predict(replace(rows, X=np.where(hidden, np.nan, rows.X)))
            errors += np.einsum("ij,ij,ij->i", residuals, residuals, hidden)
        return errors


@dataclass(frozen=True, eq=False)
class _Refit:
    """A model that was fitted without one fold, and predicts the gaps in that fold's rows."""

    problem: Problem
    A: np.ndarray
    ridge: float
    offsets: np.ndarray
    """Of shape (m, d): the mean residual that fairness leaves, for each column of `indicators`."""
    prior: np.ndarray
    """Of shape (K, K). ‖s · prior‖² is the squared Mahalanobis distance of a mixture s from the
    fitted rows' mixtures, times the variance of an entry's residual."""

    @classmethod
    def of(cls, problem: Problem, sample: Sample, result: FitResult) -> Self:
        """Refit a model to `sample`, and measure how its mixtures and residuals are spread."""
        A, S, X = _refitted(problem, sample, result)
        w, residuals = sample.w / sample.w.sum(), X - S @ A
        E = indicators(sample.z, problem.fairness.design)
        offsets = group_offsets(E, residuals, w)
        observed = np.ones_like(X, bool) if sample.gaps is None else ~sample.gaps
        offsets *= reciprocal(w @ observed)  # a gap was completed, and so has no residual
        residuals -= E @ offsets
        entries = w @ (observed & (np.ptp(X, axis=0) > 0)).sum(axis=1)
        noise = w @ np.einsum("ij,ij,ij->i", residuals, residuals, observed) / (entries or 1.0)
        usage = w @ S
        variances, directions = np.linalg.eigh((S - usage).T * w @ (S - usage))
        whitening = directions * np.sqrt(noise / (variances + _LEAST_VARIANCE))
        return cls(problem, A, result.model.ridge, offsets, (np.eye(len(A)) - usage) @ whitening)

    def predict(self, rows: Rows) -> np.ndarray:
        """Return SA, (rows, d), for the most probable mixtures given the entries that `rows` have.

        Least squares alone would be wild where an archetype stands out in the hidden variable only.
        The prior enters as K more columns, which every row has and in which it is 0. A fair model
        shifts a row by its offset here, since its U suits whole rows and would shift this too far.
        """
        K, fairness, none = len(self.A), self.problem.fairness, rows.none()
        feature_map, more = self.problem.base.feature_map, ((0, 0), (0, K))
        X = feature_map.embed(rows.X) - indicators(fairness.z(rows), fairness.design) @ self.offsets
        gaps = np.isnan(rows.X)
        X, gaps = np.pad(np.where(gaps, 0.0, X), more), np.pad(gaps, more)
        z, strata = np.zeros((len(X), 0)), np.zeros(len(X), np.intp)
        sample = Sample(X, z, rows.w, strata, Design.without_attributes(), (none, none), gaps)
        update = SampleSUpdate(sample, K, self.ridge, self.problem.base.unit)
        update.use(np.hstack([self.A, self.prior]))
        update.solve(np.zeros((0, K)))
        return update.S @ self.A


def _variables(X: np.ndarray, one_hot: Sequence[slice]) -> np.ndarray:
    """Number the variable of each column of X, (rows, d), or give -1 if the column never varies.

    The columns of a category, each range of `one_hot`, are one variable: any of them would give
    the others away.
    """
    first = np.arange(X.shape[1])
    for category in one_hot:
        first[category] = category.start
    varies, variables = np.ptp(X, axis=0) > 0, np.full(X.shape[1], -1)
    variables[varies] = np.unique(first[varies], return_inverse=True)[1]
    return variables


def _rounds(variables: np.ndarray, n_rows: int, rng: np.random.Generator) -> np.ndarray:
    """Deal each row's variables out to the rounds, and return every entry's round, (rows, d)."""
    count = int(variables.max()) + 1
    dealt = (np.arange(count) % _ROUNDS).astype(np.int8)
    dealt[dealt >= np.ceil(_ROUNDS * _ENOUGH_VARIABLES / count)] = -1
    rounds = rng.permuted(np.tile(dealt, (n_rows, 1)), axis=1)[:, variables]
    rounds[:, variables < 0] = -1
    return rounds


def _refitted(problem: Problem, sample: Sample, result: FitResult) -> tuple[np.ndarray, ...]:
    """Refit a model to `sample`, and return A, (K, d), S, (rows, K), and the completed rows.

    The new archetypes are made of those rows alone. They start nearest to the old ones, since a
    fresh start might judge another local minimum than the one that the user gets.
    """
    fitted, core = result.model, result.spec.core
    C = first_guess(replace(problem, init=fitted.A), sample, 0, np.random.default_rng(problem.seed))
    run = Alternation(problem, sample, Iterate(C @ sample.X, fitted.U, C), fitted.ridge)
    run.run(3, 0.0)
    tolerance = _TOL * problem.scale(run.objective)
    run.run(_STEPS, tolerance)
    if not core.has_members:
        A = placement_of(core).moved(problem, sample, run.A)
        return A, *mixtures(problem, sample, A, fitted.ridge)
    run.settle(tolerance, _TOL)
    return run.iterate.A, run.s_update.S, run.s_update.X
