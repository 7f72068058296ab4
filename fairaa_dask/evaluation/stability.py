"""How far the archetypes move when the sample's rows are drawn again."""

from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from fairaa_dask.fit.result import FitResult
from fairaa_dask.numerics.compiled import one_blas_thread
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.sample import Sample
from fairaa_dask.solvers.starts import best_start

_TOL = 1e-4
_STREAM = 0x57AB


def movement(result: FitResult, resamples: int) -> np.ndarray:
    """Each archetype's mean distance from its match in refits on bootstrap resamples.

    The unit is the rows' root-mean-square distance from their mean, in the fitted space. Each
    refit has fresh starts, so an archetype that depends on the start moves too. X is not read.
    """
    assert result.training is not None
    problem, A = result.training.problem, result.model.A
    problem = replace(problem, tol=max(problem.tol, _TOL))
    unit = (problem.tss / problem.base.observed.weight) ** 0.5 or 1.0
    with one_blas_thread():
        sample = Sample.of(problem.base, problem.base.rows.none(), problem.fairness)
        if not problem.base.complete:
            # The sample lacks most of the data's extreme rows, and that is no instability.
            A = best_start(replace(problem, init=A), sample)[0].A
        moves = [_distances(A, _refit(problem, sample, number)) for number in range(resamples)]
    return np.mean(moves, axis=0) / unit


def _refit(problem: Problem, sample: Sample, number: int) -> np.ndarray:
    rng, n = np.random.default_rng([problem.seed, _STREAM, number]), len(sample.X)
    counts = np.bincount(rng.integers(n, size=n), minlength=n)
    drawn = np.flatnonzero(counts)
    w = (sample.w * counts)[drawn]
    w *= sample.w.sum() / w.sum()
    resample = sample.subset(drawn, w)
    return best_start(replace(problem, seed=int(rng.integers(2**31))), resample)[0].A


def _distances(A: np.ndarray, refitted: np.ndarray) -> np.ndarray:
    distances = cdist(A, refitted)
    return distances[linear_sum_assignment(distances**2)]
