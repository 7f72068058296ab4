"""These measures show how a model treats each group."""

from dataclasses import replace

import numpy as np
from sklearn.utils import gen_batches

from fairaa_dask.errors import InputError
from fairaa_dask.mixers import mixture_function
from fairaa_dask.numerics.design import Design, reciprocal
from fairaa_dask.numerics.model import Model
from fairaa_dask.numerics.rows import Rows, uniform

_BLOCK_VALUES = 2**20
"""Rows are embedded this many values at once, which is 8 MiB in double precision."""
_DIGITS = 6
"""A group's share is rounded, since a loaded kernel model's sums can differ in the last bits."""
_DRAW = 0xF11B
"""Changes the seed, so that this draw is independent of the one that chose the sample."""


def indicators(z: np.ndarray, design: Design) -> np.ndarray:
    """Return the attributes `z` as (rows, m), with a column of zeros and ones for each group."""
    units = reciprocal(np.sqrt(design.variance))
    columns = (
        values == np.arange(count) if count else (values - design.mean[at]) * units[at]
        for values, count, at in zip(z.T[:, :, None], design.levels, design.rows, strict=True)
    )
    return np.hstack([np.zeros((len(z), 0)), *columns])


def group_offsets(E: np.ndarray, X: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Regress X, (rows, d), on the `indicators` E, (rows, m), and return the offsets, (m, d)."""
    return np.asarray(np.linalg.pinv(E.T * w @ E, hermitian=True) @ (E.T * w @ X))


def row_squares(model: Model, rows: Rows, S: np.ndarray) -> np.ndarray:
    """Return each row's squared error and squared distance from the rows' mean, as (2, rows).

    Both are in the fitted space, without any entries that the model leaves out of its error.
    """
    feature_map = model.feature_map
    blocks = gen_batches(len(rows), max(1, _BLOCK_VALUES // len(feature_map.centre)))
    first = feature_map.embed(rows.X[:1])  # taken off, so that equal rows have exactly no spread
    total = sum(rows.w[at] @ (feature_map.embed(rows.X[at]) - first) for at in blocks)
    at_mean = replace(model, A=first + total / rows.w.sum())
    return np.array([model.row_errors(rows, S), at_mean.row_errors(rows, np.ones((len(S), 1)))])


def explained_by_group(squares: np.ndarray, codes: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Return 1 − RSS/TSS, (groups,), from `row_squares`. Without a TSS it is 1 if exact, or 0."""
    rss, tss = (np.bincount(codes, w * each) for each in squares)
    return np.round(1 - np.divide(rss, tss, out=1.0 * (rss > 0), where=tss > 0), _DIGITS)


def leading_changes(model: Model, rows: Rows, S: np.ndarray, u: int, seed: int) -> float | None:
    """Return the share of rows whose leading archetype changes with their group of attribute `u`.

    Each row is given one of the other groups, at random. The result is None if that makes a
    combination of attributes for which the model has no mixture.
    """
    present, places = np.unique(rows.z[:, u], return_inverse=True)
    steps = 1 + (uniform(seed ^ _DRAW, rows.ids) * (len(present) - 1)).astype(int)
    z = rows.z.copy()
    z[:, u] = present[(places + steps) % len(present)]
    try:
        changed = mixture_function(model)(replace(rows, z=z)).astype(S.dtype)
    except InputError:
        return None
    return float(np.average(changed.argmax(axis=1) != S.argmax(axis=1), weights=rows.w))
