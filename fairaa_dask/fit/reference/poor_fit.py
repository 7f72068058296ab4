"""Telling from their errors that new rows are explained much worse than the fit's were."""

import warnings
from dataclasses import dataclass, replace
from typing import Self

import dask.array as da
import numpy as np

from fairaa_dask.errors import DataWarning
from fairaa_dask.execution.graphs import Arrays
from fairaa_dask.fit.mixtures import SOME_ERRORS, ComputedRows, Mixtures
from fairaa_dask.fit.result import FitResult
from fairaa_dask.numerics.feature_maps import LinearMap
from fairaa_dask.records.rows import COEFFICIENTS

_MUCH_WORSE, _LEAST_LOSS = 1.5, 0.05
"""Much worse is so many times the fit's mean error, and this share of the variance on top."""
_STANDARD_ERRORS = 3.0
"""The mean error must be so far beyond the limit, which a few wild rows never bring about."""
_FEWEST_ROWS = 10
_CHECKED_ROWS, _CHECKED_IN_A_BLOCK = 1000, 100
"""Errors are found for about so many random rows, and for so many of each block of large data."""
_ADVICE = "Check their units. The drift check (fairaa drift) names what has changed."


def row_variance(result: FitResult) -> float | None:
    """Return the mean squared distance of the fit's rows from their mean, if the result tells."""
    outcome, feature_map = result.outcome, result.model.feature_map
    if isinstance(feature_map, LinearMap) and result.deviations is not None:
        return float(np.nansum(np.square(result.deviations * feature_map.factor)))
    if result.weighted or result.spec.core.precomputed:
        return None
    return outcome.tss / outcome.n_samples


def optimism(result: FitResult) -> float:
    """Return the factor by which new rows' errors exceed the fit's, since it learnt from its own.

    It is that of Akaike's final prediction error, for a regression of each feature on K shares.
    """
    n, K = result.outcome.n_samples, len(result.archetypes)
    return (n + K) / max(1, n - K)


@dataclass(frozen=True)
class ErrorLimit:
    """The mean squared error beyond which rows are explained much worse than the fit's."""

    variance: float
    fit_error: float
    limit: float

    @classmethod
    def of(cls, result: FitResult) -> Self | None:
        """Return the limit of a model, unless its result holds too little for one."""
        # With hardly more rows than archetypes, a fit has no errors to go by.
        is_tiny = result.outcome.n_samples <= max(_FEWEST_ROWS, 2 * len(result.archetypes))
        if is_tiny or not (variance := row_variance(result)):
            return None
        unexplained = 1 - result.outcome.explained_variance_ratio
        usual = unexplained * optimism(result)
        usual += result.outliers.total.share if result.outliers else 0.0
        return cls(variance, variance * unexplained, variance * (_MUCH_WORSE * usual + _LEAST_LOSS))

    def excess(self, errors: np.ndarray) -> str | None:
        """Say how large these squared `errors`, (rows,), are, if they are clearly beyond the limit.

        NaN is left out. Infinity marks an outlier, which counts as a row that is not explained.
        """
        errors = np.where(np.isinf(errors), self.variance, errors)[~np.isnan(errors)]
        if len(errors) < _FEWEST_ROWS:
            return None
        if errors.mean() - _STANDARD_ERRORS * errors.std() / len(errors) ** 0.5 <= self.limit:
            return None
        if errors.mean() > 1000 * self.fit_error:
            return "their mean squared error is over 1,000 times the fit's"
        times = float(f"{errors.mean() / self.fit_error:.2g}")
        return f"their mean squared error is about {times:g} times the fit's"

    def check(self, errors: np.ndarray) -> None:
        """Warn if rows with these squared `errors` are explained much worse than the fit's."""
        if excess := self.excess(errors):
            message = f"These rows are explained much worse than the fit's: {excess}. {_ADVICE}"
            warnings.warn(message, DataWarning, stacklevel=2)

    def checked_block(self, S: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Return a block of S, after a warning that is the same for all blocks, and shown once."""
        if self.excess(errors):
            message = f"A block of these rows is explained much worse than the fit's. {_ADVICE}"
            warnings.warn(message, DataWarning, stacklevel=1)
        return S


def checked_share(result: FitResult, mixtures: Mixtures) -> float:
    """Return the share of some new rows whose errors are found, to check them."""
    data = mixtures.reader.data
    if data.X.shape[0] < _FEWEST_ROWS or not ErrorLimit.of(result):
        return 0.0
    return max(_CHECKED_ROWS, _CHECKED_IN_A_BLOCK * (len(data.edges) - 1)) / data.X.shape[0]


def checked_rows(result: FitResult, mixtures: Mixtures) -> ComputedRows:
    """Return the S of new rows, and warn if they are explained much worse than the fit's.

    A lazy S warns as its blocks are computed.
    """
    rows = mixtures.rows(checked_share=checked_share(result, mixtures))
    if rows.some_errors is None or not (limit := ErrorLimit.of(result)):
        return rows
    if mixtures.in_memory:
        limit.check(rows.some_errors)
        return rows
    S = rows.arrays[COEFFICIENTS]
    S = da.blockwise(limit.checked_block, "ik", S, "ik", rows.some_errors, "i", dtype=S.dtype)
    return replace(rows, arrays={**rows.arrays, COEFFICIENTS: S})


def errors_found(start: int, arrays: Arrays) -> np.ndarray:
    """Return the few errors that were found in a block of rows."""
    return np.asarray(arrays[SOME_ERRORS][~np.isnan(arrays[SOME_ERRORS])])
