"""The held-out error is a model's error on hidden cells of rows that it was not fitted to.

A new row's own error would fall with every archetype, since the row chooses its mixture. Here the
mixture is chosen without the cells that it must predict, so an archetype that fits noise does harm.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fairaa_dask.fit.result import FitResult
from fairaa_dask.numerics.compiled import one_blas_thread
from fairaa_dask.numerics.model import Model
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.spaces import LinearSpace
from fairaa_dask.solvers.alternation import Alternation, DualTerms, Iterate, SampleSUpdate
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.sample import Sample
from fairaa_dask.solvers.starts import first_guess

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
class HiddenCells:
    """The rows, folds and hidden cells on which all the models of a sweep are compared."""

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
    """The round in which each cell, (rows, d), is hidden, or -1 if it never is."""

    @classmethod
    def of(cls, result: FitResult, most_archetypes: int) -> Self | None:
        """Draw them from the sample of a fit, with no read of X.

        Return None for a kernel model, whose error is not one of cells, and for data with one
        variable or too few rows.
        """
        assert result.training is not None
        problem, space = result.training.problem, result.model.space
        if not isinstance(space, LinearSpace):
            return None
        sample, rng = _sample_of(problem), np.random.default_rng([problem.seed, _STREAM])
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
        """Return each row's squared error, (rows,), on its hidden cells."""
        assert result.training is not None
        problem, errors = result.training.problem, np.zeros(len(self.w))
        sample = _sample_of(problem)
        with one_blas_thread():
            for fold in range(FOLDS):
                judged = self.folds == fold
                others = sample.subset(self.positions[~judged], self._weights_of(~judged))
                refit = _refitted(problem, others, result.model)
                errors[judged] = self._errors_of(problem, refit, judged)
        return errors

    def share(self, errors: np.ndarray) -> tuple[float, float]:
        """Return `errors`, (rows,), as a share of the variance, with its standard error.

        The variance is the error of the columns' means on the same cells. Given the difference of
        two models' errors, it gives that of the paired difference.
        """
        of_means = np.einsum("ij,ij,ij->i", self.X, self.X, self.rounds >= 0)
        total = float(self.w @ of_means) or 1.0
        ratio = float(self.w @ errors) / total
        return ratio, float(np.linalg.norm(self.w * (errors - ratio * of_means))) / total

    def _errors_of(self, problem: Problem, refit: "_Refit", judged: np.ndarray) -> np.ndarray:
        """Hide the cells of the `judged` rows round by round, and sum each row's squared errors."""
        rows = replace(self.rows[judged], w=self._weights_of(judged))
        X, rounds, errors = self.X[judged], self.rounds[judged], np.zeros(len(rows))
        for number in range(rounds.max() + 1):
            hidden = rounds == number
            # Hidden in the source's rows, a cell is hidden from a blind model's predictor too.
            S, U = _mixtures(problem, refit, replace(rows, X=np.where(hidden, np.nan, rows.X)))
            residuals, refit = X - S @ refit.A, refit._replace(U=U)
            errors += np.einsum("ij,ij,ij->i", residuals, residuals, hidden)
        return errors

    def _weights_of(self, some: np.ndarray) -> np.ndarray:
        """Return the weights by which `some` of the rows stand for all the data."""
        return self.w[some] * (self.w.sum() / self.w[some].sum())


class _Refit(NamedTuple):
    """A model that was fitted without one fold: A, (K, d), U, (m, K), and its ridge."""

    A: np.ndarray
    U: np.ndarray
    ridge: float
    prior: np.ndarray
    """Of shape (K, K). ‖s · prior‖² is the squared Mahalanobis distance of a mixture s from the
    fitted rows' mixtures, times the variance of a cell's residual."""


def _mixtures(problem: Problem, refit: _Refit, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Return the most probable S, (rows, K), given the cells that `rows` have, and its U, (m, K).

    Least squares alone would be wild where an archetype stands out in the hidden variable only.
    The prior enters as K more columns, which every row has and in which it is 0. A fair model's U
    is found anew, since one that suits whole rows would shift these too far.
    """
    K, fairness, none = len(refit.A), problem.fairness, rows.none()
    space, more = problem.base.space.ignoring_gaps(), ((0, 0), (0, K))
    X, gaps, z = np.pad(space.embed(rows.X), more), space.gaps(rows.X), fairness.z(rows)
    gaps = None if gaps is None else np.pad(gaps, more)
    design, strata = fairness.design.centred_on(z, rows.w), np.zeros(len(rows), np.intp)
    sample = Sample(X, z, rows.w, strata, design, (none, none), gaps)
    update = SampleSUpdate(sample, K, refit.ridge, problem.base.unit)
    update.use(np.hstack([refit.A, refit.prior]))
    U = update.solve_dual(refit.U, DualTerms(0.0, 1 / problem.lam), _TOL * problem.tss)[0]
    return update.S, U


def _sample_of(problem: Problem) -> Sample:
    return Sample.of(problem.base, problem.base.rows.none(), problem.fairness)


def _variables(X: np.ndarray, one_hot: Sequence[slice]) -> np.ndarray:
    """Number the variable of each column of X, (rows, d), or give -1 if the column never varies.

    The columns of a category, each range of `one_hot`, are one variable: any of them would give
    the others away.
    """
    first = np.arange(X.shape[1])
    for block in one_hot:
        first[block] = block.start
    varies, variables = np.ptp(X, axis=0) > 0, np.full(X.shape[1], -1)
    variables[varies] = np.unique(first[varies], return_inverse=True)[1]
    return variables


def _rounds(variables: np.ndarray, n_rows: int, rng: np.random.Generator) -> np.ndarray:
    """Deal each row's variables out to the rounds, and return every cell's round, (rows, d)."""
    count = int(variables.max()) + 1
    dealt = (np.arange(count) % _ROUNDS).astype(np.int8)
    dealt[dealt >= np.ceil(_ROUNDS * _ENOUGH_VARIABLES / count)] = -1
    rounds = rng.permuted(np.tile(dealt, (n_rows, 1)), axis=1)[:, variables]
    rounds[:, variables < 0] = -1
    return rounds


def _refitted(problem: Problem, sample: Sample, fitted: Model) -> _Refit:
    """Refit a model to `sample`.

    The new archetypes are made of those rows alone. They start nearest to the old ones, since a
    fresh start might judge another local minimum than the one that the user gets.
    """
    C = first_guess(replace(problem, init=fitted.A), sample, 0, np.random.default_rng(problem.seed))
    run = Alternation(problem, sample, Iterate(C @ sample.X, fitted.U, C), fitted.ridge)
    run.run(3, 0.0)
    tolerance = _TOL * problem.scale(run.objective)
    run.run(_STEPS, tolerance)
    run.settle(tolerance, _TOL)
    found, S, w = run.iterate, run.s_update.S, sample.w / sample.w.sum()
    usage = w @ S
    variances, directions = np.linalg.eigh((S - usage).T * w @ (S - usage))
    noise = max(run.rss, 0.0) / sample.w.sum() / max(1, np.count_nonzero(np.ptp(sample.X, axis=0)))
    prior = (
        (np.eye(len(usage)) - usage) @ directions * np.sqrt(noise / (variances + _LEAST_VARIANCE))
    )
    return _Refit(found.A, found.U, fitted.ridge, prior)
