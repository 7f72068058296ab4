"""A result's segments. They cost no read of X.

What their rows are like comes from the sample. Their sizes are counted on S wherever that is
computed anyway, in memory or as it is saved, and until then the sample estimates them too.
"""

from dataclasses import replace

import numpy as np

from fairaa_dask.execution.halves import each_column
from fairaa_dask.fit.descriptions.members import described_by_members
from fairaa_dask.fit.divisions import GROUP_ROWS, divisions, most_telling
from fairaa_dask.fit.mixtures import ComputedRows
from fairaa_dask.fit.preparation import Prepared
from fairaa_dask.fit.result import FitResult
from fairaa_dask.fit.segments.counting import SegmentCounter
from fairaa_dask.inputs.encoder import unlogged
from fairaa_dask.mixers import mixture_function
from fairaa_dask.numerics.compiled import one_blas_thread
from fairaa_dask.records.rows import RowArrays
from fairaa_dask.records.segments import Profile, Segments, leading


def segments_of(result: FitResult) -> Segments | None:
    """Return the segments of the fitted rows, or None if the result has neither them nor S.

    A store that holds S and no segments gets their sizes from a read of S.
    """
    rows = result.rows
    if result.segments:
        return result.segments
    if result.training is None:
        if not (isinstance(rows, RowArrays) and rows.arrays):
            return None
        counter = SegmentCounter()
        return replace(counter.segments(counter.of_rows(rows)), usage=result.usage)
    if isinstance(rows, ComputedRows):
        return with_tally(result, counter_of(result).of_rows(rows))
    return _from_sample(result)


def counter_of(result: FitResult) -> SegmentCounter:
    """Return the counter for a fresh fit's rows, which knows the groups to show."""
    assert result.training is not None
    sample = result.training.prepared.sample.weighted
    return SegmentCounter(divisions(result.attributes, result.group_shares, sample))


def with_tally(result: FitResult, tally: np.ndarray) -> Segments:
    """Return a fresh fit's segments, given what `counter_of` tallied over all its rows."""
    counted, sampled = counter_of(result).segments(tally), _from_sample(result)
    return replace(counted, usage=result.usage, weighted=sampled.weighted, profile=sampled.profile)


def _from_sample(result: FitResult) -> Segments:
    """Give the sample its mixtures, and describe the rows that each archetype leads there."""
    training = result.training
    assert training is not None
    if training.segments is None:
        prepared, counter = training.prepared, counter_of(result)
        sample, n = prepared.sample.weighted, prepared.source.n_kept
        with one_blas_thread():
            S = mixture_function(result.model)(sample).astype(sample.X.dtype)
        z = [x + each.origin for x, each in zip(sample.z.T, result.attributes, strict=True)]
        counts, segment = 1 / prepared.sample.probabilities, leading(S)
        tally = counter.tally(S, sample.w, *z, counts=counts * n / counts.sum())
        support = None if len(sample) == n else np.bincount(segment, minlength=S.shape[1])
        training.segments = replace(
            counter.segments(tally, support),
            usage=result.usage,
            weighted=result.weighted,
            profile=None if described_by_members(result) else _profile(result, prepared, segment),
        )
    return training.segments


def _profile(result: FitResult, prepared: Prepared, segment: np.ndarray) -> Profile:
    """Describe the sample's rows, which lie in these segments, (rows,)."""
    sample, moments = prepared.sample.weighted, prepared.moments.columns
    columns = np.sort(most_telling(result.archetypes_as_read, moments))
    logged = np.flatnonzero(np.isin(columns, result.log)).tolist()
    X = unlogged(sample.X[:, columns].astype(np.float64), logged)
    mean, variance = moments.mean[columns], moments.variance[columns]
    is_share = ((X == 1) | (X == 0) | np.isnan(X)).all(axis=0)
    is_share &= np.isclose(variance, mean * (1 - mean), 1e-4, 1e-12)  # beyond the sample too
    members = [np.flatnonzero(segment == k) for k in range(len(result.archetypes))]
    members.append(np.arange(len(segment)))

    def in_segments(j: int) -> list[float]:
        column = np.ascontiguousarray(X[:, j])
        return [_typical(column[rows], sample.w[rows], is_share[j]) for rows in members]

    typical = np.reshape(
        each_column(in_segments, range(len(columns)), len(X)), (-1, len(members))
    ).T
    return Profile(
        columns,
        tuple(map(result.feature_name, columns.tolist())),
        tuple(is_share.tolist()),
        typical=typical[:-1],
        overall=np.where(is_share, mean, typical[-1]),
        archetypes=result.archetypes[:, columns],
        sample_rows=None if len(sample) == prepared.moments.n_weighted else len(sample),
        omits_outliers=result.outliers is not None,
    )


def _typical(values: np.ndarray, w: np.ndarray, is_share: bool) -> float:
    """Return the weighted mean of `values`, (rows,), if that `is_share`, or else their median."""
    present = ~np.isnan(values)
    if len(values := values[present]) < GROUP_ROWS:
        return np.nan
    return (
        float(np.average(values, weights=w[present])) if is_share else _median(values, w[present])
    )


def _median(values: np.ndarray, w: np.ndarray) -> float:
    """Return the weighted median. If two values split the weight in half, it lies between them."""
    order = values.argsort()
    reached = np.cumsum(w[order])
    middle = reached.searchsorted(reached[-1] / 2 * np.array([1 - 1e-12, 1 + 1e-12]))
    return float(values[order[middle]].mean())
