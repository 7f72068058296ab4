"""A kernel's feature space: choosing its landmarks, centring it, and what it captures."""

import warnings
from dataclasses import replace

import numpy as np

from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.fit.options import Spec
from fairaa_dask.numerics.feature_maps import LinearMap
from fairaa_dask.numerics.kernels import (
    PRECOMPUTED,
    SHIFT_FREE,
    Kernel,
    KernelMap,
    check_symmetric,
    choose_landmarks,
    inverse_root,
    kernel_inputs,
)
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes.reader import MemoryReader, Reader
from fairaa_dask.passes.statistics import ColumnStatistics, TraceScan

_EXACT_ROWS = 1_024
"""Up to this many rows all are landmarks, which is exact and still takes well under a second."""
_LANDMARKS = 512
"""The default beyond that. A read costs in proportion to it."""
_POOR_SHARE = 0.9
"""Landmarks that capture less of the kernel's variance limit the fit enough to warn of it."""
_LEAST_VARIANCE = 1e-9
"""As a share of Σ k(x, x). It leaves the kernel's variance some six digits above rounding."""
_CAPTURE_ROWS = 4_096
"""Enough rows to estimate the captured share to about a percent."""


def default_landmarks(n: int) -> int:
    """The number of landmarks for `n` rows, if the user gives none."""
    return n if n <= _EXACT_ROWS else _LANDMARKS


def kernel_map(
    spec: Spec,
    seed: int,
    inputs: LinearMap,
    sample: Rows,
    far: Rows,
    statistics: ColumnStatistics,
    reader: Reader | MemoryReader,
) -> tuple[KernelMap, float, float]:
    """Choose the landmarks, and centre the kernel with one read.

    Return the space, the kernel's total variance, and the share of it that the space holds. The
    total counts what the landmarks miss, so the error does too. The share is estimated on `sample`,
    whose weights stand for all rows; over all rows it would cost r² each.
    """
    options = spec.core.kernel
    assert options is not None
    function, count = options.function, options.n_landmarks
    centred = spec.encoder.scaled or function in SHIFT_FREE
    seen = kernel_inputs(inputs, centred, sample.X)
    kernel = Kernel.of(function, options.params, seen, sample.w)
    chosen = rows = Rows.join([sample, far[~np.isin(far.ids, sample.ids)]])
    count = count or (len(rows) if function == PRECOMPUTED else default_landmarks(statistics.rows))
    if count < len(rows):
        chosen = rows[_landmark_rows(rows, inputs, statistics, count, seed)]

    if function == PRECOMPUTED:
        landmarks, basis = np.zeros((0, 0)), _precomputed_basis(rows, chosen)
    else:
        landmarks = kernel_inputs(inputs, centred, chosen.X)
        basis = inverse_root(kernel(landmarks, landmarks))
    feature_map = KernelMap(np.zeros(len(basis)), inputs, centred, kernel, landmarks, basis)
    lost = _mean_missed(feature_map, sample, chosen, complete=len(sample) == statistics.rows)

    [sums] = reader.scan([TraceScan(feature_map)], "scout", "centring the kernel")
    weight = statistics.attributes.weight
    feature_map = replace(feature_map, centre=sums[:-1] / weight)
    mean = feature_map.push(feature_map.centre)
    tss = float(sums[-1] - weight * mean @ mean)
    if statistics.columns.constant.all():
        return feature_map, 0.0, 1.0
    if tss <= _LEAST_VARIANCE * sums[-1]:
        raise InputError(
            "The kernel cannot tell the rows apart: its values for different rows agree to nine "
            "digits or more, and the rest is rounding. Use a larger gamma, or "
            "`standardize=True` so that no column's unit or offset hides the differences."
        )
    captured = float(np.clip(1 - weight * lost / tss, 0.0, 1.0))
    if captured < _POOR_SHARE:
        warnings.warn(
            f"The {len(chosen):,} landmarks capture only {captured:.0%} of the kernel's variance. "
            "Raise `n_landmarks`, or use a wider kernel (a smaller gamma).",
            DataWarning,
            stacklevel=2,
        )
    return feature_map, tss, captured


def _precomputed_basis(rows: Rows, chosen: Rows) -> np.ndarray:
    """The map, of shape (n, r), from a row of a precomputed matrix to the landmarks' span.

    Such a row is k(x, ·) for all rows, so the map is zero but at the landmarks.
    """
    check_symmetric(rows.X[:, rows.ids])
    root = inverse_root(chosen.X[:, chosen.ids].astype(np.float64))
    basis = np.zeros((rows.X.shape[1], root.shape[1]))
    basis[chosen.ids] = root
    return basis


def _mean_missed(feature_map: KernelMap, sample: Rows, chosen: Rows, *, complete: bool) -> float:
    """The mean of k(x, x) − ‖φ(x)‖², which no positive semi-definite kernel makes negative.

    The landmarks miss nothing of themselves, so they would flatter a sample that holds them.
    """
    others = sample[~np.isin(sample.ids, chosen.ids)]
    if not complete and len(others):
        sample = others[np.arange(0, len(others), -(-len(others) // _CAPTURE_ROWS))]
    lengths = feature_map.diagonal(sample.X, sample.ids)
    missed = lengths - np.square(feature_map.embed(sample.X)).sum(axis=1)
    if (missed < -0.01 * (np.abs(lengths) + np.abs(lengths).mean())).any():
        row = sample.ids[missed.argmin()]
        raise InputError(
            f"The kernel matrix is not positive semi-definite: row {row} is more similar to the "
            "landmarks than its similarity to itself allows."
        )
    return float(np.average(missed, weights=sample.w))


def _landmark_rows(
    rows: Rows, inputs: LinearMap, statistics: ColumnStatistics, count: int, seed: int
) -> np.ndarray:
    """The positions in `rows` of `count` landmarks, among which every group has one."""
    groups = [
        np.flatnonzero(rows.z[:, u] == code)
        for u, levels in enumerate(statistics.attributes.levels)
        if levels
        for code in np.unique(rows.z[:, u])
    ]
    return choose_landmarks(inputs.embed(rows.X), groups, count, np.random.default_rng(seed))
