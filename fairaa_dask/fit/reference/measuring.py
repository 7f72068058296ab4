"""Making a fit's `Reference` from its sample, with no read of X."""

import numpy as np

from fairaa_dask.execution.halves import each_column
from fairaa_dask.fit.divisions import most_telling
from fairaa_dask.fit.preparation import Prepared
from fairaa_dask.fit.reference import Distribution, Reference
from fairaa_dask.fit.reference.poor_fit import row_variance
from fairaa_dask.fit.result import FitResult
from fairaa_dask.mixers import mixture_function
from fairaa_dask.numerics.compiled import one_blas_thread

_EMPTY = Distribution((), ())
_ERROR_DIGITS = 6
"""Smaller shares of the variance are the solver's rounding."""


def reference_of(result: FitResult) -> Reference:
    """Return the reference that is made from the sample, or else the one that was stored."""
    if (training := result.training) is None:
        assert result.reference is not None
        return result.reference
    if training.reference is None:
        training.reference = _measured(result, training.prepared)
    return training.reference


def _measured(result: FitResult, prepared: Prepared) -> Reference:
    rows, moments = prepared.sample.weighted, prepared.moments
    w = rows.w / rows.w.max()
    columns, errors = [], _EMPTY
    if not result.spec.core.precomputed:
        is_numeric = np.ones(rows.X.shape[1], bool)
        for block in result.provenance.one_hot:
            is_numeric[block] = False
        numeric = np.where(is_numeric, result.archetypes_as_read, np.nan)
        columns = sorted(most_telling(numeric, moments.columns).tolist())
        if variance := row_variance(result):
            with one_blas_thread():
                squares = result.model.row_errors(rows, mixture_function(result.model)(rows))
            errors = Distribution.of(np.round(squares / variance, _ERROR_DIGITS), w)
    gaps = (1 - moments.columns.weight / moments.attributes.weight).clip(0)
    gaps *= (moments.columns.absent > 0) & ~np.isnan(result.archetypes[0])
    return Reference(
        rows=round(float(w.sum() ** 2 / (w @ w)), 1),
        is_complete=len(rows) == moments.n_weighted,
        columns=tuple(columns),
        values=tuple(each_column(lambda j: Distribution.of(rows.X[:, j], w), columns, len(rows))),
        attributes=tuple(
            _EMPTY if each.groups else Distribution.of(z + each.origin, w)
            for each, z in zip(result.attributes, rows.z.T, strict=True)
        ),
        errors=errors,
        gaps=gaps if gaps.any() else None,
    )
