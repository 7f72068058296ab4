"""The plain fit that a fair one is compared with. It is made on the sample, with no read of X."""

from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from fairaa_dask.fit.result import FitResult, Training
from fairaa_dask.io.profiles import PlainFit
from fairaa_dask.numerics.model import Fairness, Model
from fairaa_dask.passes.mixing import MixingScan
from fairaa_dask.progress import Progress
from fairaa_dask.solvers.alternation import step_cost
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.sample import Sample
from fairaa_dask.solvers.starts import best_start

_FRESH_STARTS, _CHEAP_STEP, _TOL = 4, 0.004, 1e-3


def plain_fit(result: FitResult, training: Training) -> tuple[Model, PlainFit]:
    """The plain model, each archetype numbered as its nearest fair one, and its figures."""
    if training.plain is None:
        Progress(result.reading.verbose).say(
            "Fitting a plain model on the sample, to compare with."
        )
        training.plain = _fit_plain(result, training.problem)
    return training.plain


def _fit_plain(result: FitResult, problem: Problem) -> tuple[Model, PlainFit]:
    base, fair = problem.base, result.model
    sample = Sample.of(base, base.rows.none(), Fairness.none())
    rows = replace(base.rows, w=sample.w)

    def measured(model: Model) -> tuple[float, float]:
        sums = MixingScan(model, base.observed).over(rows).sums
        observed = base.observed.centred_on(base.observed.complete(rows.z), rows.w)
        return sums.rss(sample.tss, model.A), observed.gap(sums.group_sums)

    # Starting from the fair archetypes finds the fit that is most alike. Fresh starts guard
    # against its being a poor local minimum, which would make fairness look cheap.
    plain = replace(problem, fairness=Fairness.none(), lam=np.inf, tol=_TOL)
    attempts = [replace(plain, init=fair.A)]
    if step_cost(sample, problem.K) < _CHEAP_STEP:
        attempts.append(replace(plain, init="auto", n_init=_FRESH_STARTS))
    models = [_solved(attempt, sample, fair.A) for attempt in attempts]
    (rss, gap), model = min(zip(map(measured, models), models, strict=True), key=lambda x: x[0])

    # Both errors are taken on the same rows, so most of the sample's own noise cancels.
    cost = max(0.0, measured(fair)[0] - rss) / sample.tss
    return model, PlainFit(min(1.0, result.outcome.explained_variance_ratio + cost), gap)


def _solved(problem: Problem, sample: Sample, like: np.ndarray) -> Model:
    found, ridge = best_start(problem, sample)
    order = linear_sum_assignment(cdist(like, found.A, "sqeuclidean"))[1]
    return Model(problem.base.space, problem.fairness, found.A[order], found.U, ridge)
