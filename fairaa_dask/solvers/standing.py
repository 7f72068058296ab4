"""The solver for archetypes that stand still, such as known end members. It finds S alone.

`Problem.init` holds the archetypes. They are not made of rows, so their C is empty.
"""

import numpy as np
from scipy.sparse import csr_array

from fairaa_dask.solvers import few_pass
from fairaa_dask.solvers.alternation import Correction, DualTerms, SampleSUpdate
from fairaa_dask.solvers.few_pass import State
from fairaa_dask.solvers.problem import Point, Problem
from fairaa_dask.solvers.sample import Sample

MAX_ITER = few_pass.MAX_ITER
solve, describe = few_pass.solve, few_pass.describe


def start(problem: Problem) -> State:
    """The state whose passes move only U."""
    assert isinstance(problem.init, np.ndarray)
    return state_at(problem, problem.sample(), problem.init)


def state_at(
    problem: Problem, sample: Sample, A: np.ndarray, correction: Correction | None = None
) -> State:
    """The state that holds A, (K, d), still, with the ridge and the U that suit the sample."""
    S, X = mixtures(problem, sample, A, problem.ridge(sample.w.sum() * problem.base.unit))
    ridge = problem.ridge(float(sample.w @ np.square(X - S @ A).sum(axis=1)))
    U = multipliers(problem, sample, A, ridge, correction)
    archetypes = problem.base.feature_map.linear.restored(A)
    point = Point(A, U, csr_array((problem.K, problem.n_rows)), archetypes)
    return State(point, None, ridge, problem.base.rows.none(), hull_gap=0.0)


def mixtures(
    problem: Problem, sample: Sample, A: np.ndarray, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """The sample's S, (rows, K), at A, (K, d), and its rows, (rows, d), with SA in any gaps."""
    s_update = SampleSUpdate(sample, problem.K, ridge, problem.base.unit)
    s_update.use(A)
    s_update.solve(multipliers(problem, sample, A, ridge))
    s_update.products()
    return s_update.S, s_update.X


def multipliers(
    problem: Problem,
    sample: Sample,
    A: np.ndarray,
    ridge: float,
    correction: Correction | None = None,
) -> np.ndarray:
    """The sample's U, (m, K), for archetypes A, (K, d), found by lowering the ridge in stages.

    With K > d + 1 a small ridge leaves the dual a near kink, which Newton's method finds only from
    close by. A `correction` makes U suit all rows.
    """
    U, unit = np.zeros((len(sample.design.mean), problem.K)), problem.base.unit
    if not sample.design.levels:
        return U
    terms = correction.dual if correction else DualTerms(0.0, 1 / problem.lam)
    largest = max(ridge, 0.1 * np.square(A).sum(1).max())
    for stage in np.geomspace(largest, ridge, 2 + int(np.log(largest / ridge) / np.log(4))):
        s_update = SampleSUpdate(sample, problem.K, stage, unit)
        s_update.use(A)
        U = s_update.solve_dual(U, terms, 1e-6 * stage * sample.design.weight, 1e-6)[0]
    return U
