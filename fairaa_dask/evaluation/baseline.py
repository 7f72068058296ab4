"""The audit compares a fair model with a plain one, which is fitted to the audit's own sample."""

from dataclasses import replace

import numpy as np

from fairaa_dask.numerics.feature_maps import FeatureMap
from fairaa_dask.numerics.model import Model
from fairaa_dask.numerics.rows import Rows, uniform
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.starts import best_start

_MOST_ROWS = 8_000
_MOST_VALUES = 2**21
"""The plain fit sees at most so many rows, and fewer of wide data, which bounds its time."""
_ROWS_PER_ARCHETYPE = 10
"""However wide the data are, it sees this many rows for each archetype."""
_TOL = 1e-2
"""It serves only to compare with, so it gets a loose tolerance."""
_DRAW = 0xBA5E
"""Changes the seed, so that this draw is independent of the one that chose the sample."""


def plain_model(feature_map: FeatureMap, K: int, rows: Rows, seed: int) -> Model:
    """Fit K plain archetypes in `feature_map` to `rows`, whose weights stand for all the data.

    The fair model's own archetypes play no part, so a loaded model gets the same baseline as a
    fresh one, and the models of a sweep can share it.
    """
    width = max(rows.X.shape[1], len(feature_map.centre))
    most = max(_ROWS_PER_ARCHETYPE * K, min(_MOST_ROWS, _MOST_VALUES // width))
    rows = rows[np.sort(np.argsort(uniform(seed ^ _DRAW, rows.ids))[:most])]
    problem = Problem.plain(replace(rows, w=rows.w / rows.w.mean()), feature_map, K, _TOL, seed)
    found, ridge = best_start(problem, problem.sample())
    return Model(feature_map, problem.fairness, found.A, found.U, ridge)
