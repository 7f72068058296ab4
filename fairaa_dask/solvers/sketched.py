"""The start for rows so long that the driver can hold, and a pass can bring, only a few.

An archetype of such rows averages many of them, and passes would find those a few at a time. But a
long row is known well by its coordinates along the data's principal axes and the length of the
rest, because the rests of different rows are nearly orthogonal. So all rows are modelled by short
ones, in which each rest lies along an axis of its own, and those are fitted in memory.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, diags_array, hstack

from fairaa_dask.numerics.feature_maps import LinearMap
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes.sketch import Sketch
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.sample import BaseSample, Budget

_MOST_ROWS = 2**17
"""The most rows that are sketched, which bounds the memory and the time on the driver."""
_LEAST_REST = 0.1
"""A rest is estimated, and is at least this share of what lay outside the sample's axes."""


def is_worth_a_sketch(base: BaseSample, budget: Budget, K: int, n: int) -> bool:
    """Whether the pool is too small for the rows of K archetypes, and all n can be sketched."""
    few = budget.candidates(K) < replace(budget, pool=2**62).candidates(K)
    return few and n <= _MOST_ROWS and base.is_wide(K) and base.size_share == 1


def modelled(problem: Problem, sketch: Sketch) -> tuple[Problem, np.ndarray]:
    """The problem on the short rows, and the r axes, (r, d), of their first coordinates.

    The sample's axes are noisy. Better ones span the regression of X on the sketch's coordinates,
    which also says where each sketched row lies along them.
    """
    base, rows = problem.base, sketch.rows
    regression = np.linalg.pinv((rows.X.T * rows.w) @ rows.X, 1e-12, hermitian=True)
    basis, triangle = np.linalg.qr(sketch.products.T)
    axes, along = basis.T, rows.X @ regression @ triangle.T
    least = _LEAST_REST * (sketch.lengths - np.vecdot(rows.X, rows.X))
    rests = np.maximum(sketch.lengths - np.vecdot(along, along), least)

    held = base.operand @ basis
    held_rests = base.feature_map.linear.squared_lengths(base.rows.X) - np.vecdot(held, held)
    others = ~np.isin(rows.ids, base.rows.ids)
    rows = Rows.join([replace(base.rows, X=held), replace(rows, X=along)[others]])
    rests = np.sqrt(np.append(held_rests, rests[others]).clip(0.0))
    rows = replace(rows, X=hstack([csr_array(rows.X), diags_array(rests)], format="csr"))

    n, width = rows.X.shape
    unchanged = LinearMap(np.zeros(width), np.ones(width))
    short = BaseSample.of(rows, np.ones(n), rows.none(), unchanged, base.observed, n)
    init = problem.init
    if isinstance(init, np.ndarray):
        init = np.pad(init @ basis, ((0, 0), (0, n)))
    return replace(problem, base=short, init=init, sketch=None), axes
