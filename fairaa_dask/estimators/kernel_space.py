"""Choosing a kernel's landmarks, and measuring how much of the data they span."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.estimators.options import DataOptions
from fairaa_dask.numerics.landmarks import (
    PRECOMPUTED,
    SHIFT_FREE,
    Kernel,
    KernelSpace,
    check_symmetric,
    choose_landmarks,
    inverse_root,
    kernel_inputs,
)
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.spaces import LinearSpace
from fairaa_dask.passes.scouting import TraceScan
from fairaa_dask.passes.survey import Survey

_EXACT_ROWS, _LANDMARKS = 1_024, 512
_POOR_SHARE = 0.9
_LEAST_VARIANCE = 1e-9
"""As a share of Σ k(x, x). It leaves the kernel's variance some six digits above rounding."""
_PROBED_ROWS = 4_096


def default_landmarks(n: int) -> int:
    return n if n <= _EXACT_ROWS else _LANDMARKS


def kernel_space(
    options: DataOptions,
    inputs: LinearSpace,
    sample: Rows,
    far: Rows,
    survey: Survey,
    read: Callable[[TraceScan], np.ndarray],
) -> tuple[KernelSpace, float, float]:
    """Return the space, the kernel's total variance, and the share of it that the space holds.

    The total counts what the landmarks miss, so the error does too. The share is estimated on
    `sample`, whose weights stand for all rows; over all rows it would cost r² each.
    """
    assert options.kernel is not None
    function, count = options.kernel.function, options.kernel.n_landmarks
    centred = options.standardize or function in SHIFT_FREE
    seen = kernel_inputs(inputs, centred, sample.X)
    kernel = Kernel.of(function, options.kernel.params, seen, sample.w)
    chosen = rows = Rows.join([sample, far[~np.isin(far.ids, sample.ids)]])
    count = count or (len(rows) if function == PRECOMPUTED else default_landmarks(survey.rows))
    if count < len(rows):
        chosen = rows[_spread(rows, inputs, survey, count, options.seed)]

    if function == PRECOMPUTED:
        landmarks, basis = np.zeros((0, 0)), _precomputed_basis(rows, chosen)
    else:
        landmarks = kernel_inputs(inputs, centred, chosen.X)
        basis = inverse_root(kernel(landmarks, landmarks))
    space = KernelSpace(np.zeros(len(basis)), inputs, centred, kernel, landmarks, basis)
    lost = _mean_missed(space, sample, chosen, complete=len(sample) == survey.rows)

    sums, weight = read(TraceScan(space)), survey.attributes.weight
    space = replace(space, centre=sums[:-1] / weight)
    mean = space.push(space.centre)
    tss = float(sums[-1] - weight * mean @ mean)
    if survey.columns.constant.all():
        return space, 0.0, 1.0
    if tss <= _LEAST_VARIANCE * sums[-1]:
        raise InputError(
            "The kernel cannot tell the rows apart: its values for different rows agree to nine "
            "digits or more, and the rest is rounding. Use a larger gamma, or standardize "
            "(--standardize) so that no column's unit or offset hides the differences."
        )
    captured = float(np.clip(1 - weight * lost / tss, 0.0, 1.0))
    if captured < _POOR_SHARE:
        warnings.warn(
            f"The {len(chosen):,} landmarks capture only {captured:.0%} of the kernel's variance. "
            "Use more (--landmarks, n_landmarks) or a wider kernel (a smaller gamma).",
            DataWarning,
            stacklevel=2,
        )
    return space, tss, captured


def _precomputed_basis(rows: Rows, chosen: Rows) -> np.ndarray:
    """A row of the matrix is k(x, ·) for all rows, so the basis is zero but at the landmarks."""
    check_symmetric(rows.X[:, rows.ids])
    root = inverse_root(chosen.X[:, chosen.ids].astype(np.float64))
    basis = np.zeros((rows.X.shape[1], root.shape[1]))
    basis[chosen.ids] = root
    return basis


def _mean_missed(space: KernelSpace, sample: Rows, chosen: Rows, *, complete: bool) -> float:
    """The mean of k(x, x) − ‖φ(x)‖², which no positive semi-definite kernel makes negative.

    The landmarks miss nothing of themselves, so they would flatter a sample that holds them.
    """
    others = sample[~np.isin(sample.ids, chosen.ids)]
    if not complete and len(others):
        sample = others[np.arange(0, len(others), -(-len(others) // _PROBED_ROWS))]
    lengths = space.diagonal(sample.X, sample.ids)
    missed = lengths - np.square(space.embed(sample.X)).sum(axis=1)
    if (missed < -0.01 * (np.abs(lengths) + np.abs(lengths).mean())).any():
        row = sample.ids[missed.argmin()]
        raise InputError(
            f"The kernel matrix is not positive semi-definite: row {row} is more similar to the "
            "landmarks than its similarity to itself allows."
        )
    return float(np.average(missed, weights=sample.w))


def _spread(rows: Rows, inputs: LinearSpace, survey: Survey, count: int, seed: int) -> np.ndarray:
    groups = [
        np.flatnonzero(rows.z[:, u] == code)
        for u, levels in enumerate(survey.attributes.levels)
        if levels
        for code in np.unique(rows.z[:, u])
    ]
    return choose_landmarks(inputs.embed(rows.X), groups, count, np.random.default_rng(seed))
