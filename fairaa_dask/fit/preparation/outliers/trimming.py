"""Deciding on the sample, once and for all, which rows `trim` sets aside.

A robust loss would not do: an archetype that sits on a wild row leaves that row no error.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fairaa_dask.fit.preparation.outliers.filtering import squared_errors
from fairaa_dask.numerics.design import reciprocal
from fairaa_dask.numerics.feature_maps import LinearMap
from fairaa_dask.numerics.model import OutlierRule
from fairaa_dask.numerics.moments import Moments, squared_lengths
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.starts import best_start

_REFITS = 3
"""Each lets the archetypes move out to good rows that the first, cautious cut had set aside."""
_SPREAD = 0.9
"""The quantile of a column's absolute deviations that is its unit. A median would often be 0."""
_STARTS = 4
_TOL = 1e-3
"""These fits only rank the rows by their error, so they get few starts and a loose tolerance."""
_EXACT = 1e-6
"""An error below this share of a typical row's squared length makes no outlier."""


def outlier_rule(
    sample: Rows, feature_map_of: Callable[[Moments], LinearMap], K: int, trim: float, seed: int
) -> OutlierRule:
    """The rule that sets aside the share `trim` of the sample's weight.

    `feature_map_of` gives the feature map for columns with the given moments.
    """
    sample = replace(sample, z=np.zeros((len(sample), 0)))
    distances = _robust_distances(sample.X)
    kept = sample[distances <= upper_end(distances, sample.w, 1 - 2 * trim)]
    feature_map, rule = feature_map_of(Moments.of(kept.X, kept.w)), None
    for _ in range(1 + _REFITS):
        rule = _fitted(kept, feature_map, min(K, len(kept)), rule, seed)
        errors = squared_errors(rule, sample)
        rule = replace(rule, cutoff=max(rule.cutoff, upper_end(errors, sample.w, 1 - trim)))
        kept = sample[errors <= rule.cutoff]
    assert rule is not None
    return rule


def _robust_distances(X: np.ndarray) -> np.ndarray:
    """Each row's squared distance from the columns' medians, in robust units."""
    medians, units = np.zeros((2, X.shape[1]))
    for j, column in enumerate(X.T):
        if len(column := column[~np.isnan(column)]):
            medians[j] = np.median(column)
            deviations = np.abs(column - medians[j])
            if deviations.any():  # a column of mostly zeros has its unit from the other values
                units[j] = np.quantile(deviations, _SPREAD) or np.median(deviations[deviations > 0])
    return squared_lengths(X, medians, reciprocal(units))


def upper_end(values: np.ndarray, w: np.ndarray, share: float) -> float:
    """A value with `share` of the weight below it, clear of any row's so that rounding is moot."""
    last = np.quantile(values, share, weights=w, method="inverted_cdf")
    clear = last + 1e-9 * abs(last)
    return float(
        clear + min(values.min(where=values > clear, initial=np.inf) - clear, abs(last)) / 2
    )


def _fitted(
    rows: Rows, feature_map: LinearMap, K: int, previous: OutlierRule | None, seed: int
) -> OutlierRule:
    """A plain model of `rows`, as a rule whose cut-off is the least that is allowed."""
    problem = replace(Problem.plain(rows, feature_map, K, _TOL, seed), n_init=_STARTS)
    if previous and len(previous.A) == K:
        problem = replace(problem, init=previous.A)
    found, ridge = best_start(problem, problem.sample())
    return OutlierRule(feature_map, found.A, ridge, _EXACT * problem.base.unit)
