"""First guesses of the archetypes, each as a C of shape (K, sample rows)."""

import numpy as np

from fairaa_dask.numerics.c_update import update_C
from fairaa_dask.numerics.wide.subspace import principal_axes
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.sample import Sample

_TIE = 1e-9
"""Distances within this share of each other are equal, as those between counts often are."""


def first_guess(
    problem: Problem, sample: Sample, number: int, rng: np.random.Generator
) -> np.ndarray:
    """The C, (K, sample rows), of the start with this number, as `problem.init` asks."""
    if isinstance(problem.init, np.ndarray):
        return _nearest_in_hull(sample, problem.init)
    furthest = problem.init == "furthest_sum" or (problem.init == "auto" and number == 0)
    return one_row_each(sample, _spread_rows(sample, problem.K, rng, furthest=furthest))


def one_row_each(sample: Sample, rows: list[int]) -> np.ndarray:
    """The C, (len(rows), sample rows), that makes each archetype one of `rows`."""
    C = np.zeros((len(rows), len(sample.X)))
    C[np.arange(len(rows)), rows] = 1.0
    return C


def corner_rows(sample: Sample, K: int) -> list[int]:
    """K rows that span a large simplex in the leading principal components, which hold least noise.

    Each lies farthest from the plane through those before it, as in successive projection.
    """
    Y = principal_components(sample, K)
    chosen = [_first_largest(np.vecdot(Y, Y))]
    Y -= Y[chosen[0]]
    heights, axes = np.vecdot(Y, Y), np.zeros((K, K))
    for k in range(1, K):
        chosen.append(_first_largest(heights))
        rise = Y[chosen[-1]] - axes @ Y[chosen[-1]] @ axes
        axes[k] = rise / (np.linalg.norm(rise) or 1.0)
        heights -= (Y @ axes[k]) ** 2
    return chosen


def principal_components(sample: Sample, count: int) -> np.ndarray:
    """The rows' coordinates, (rows, count), in about the span of the leading principal axes."""
    return np.asarray(sample.X @ principal_axes(sample.X, sample.w / sample.w.mean(), count).T)


def _spread_rows(sample: Sample, K: int, rng: np.random.Generator, *, furthest: bool) -> list[int]:
    """K rows far apart. Each has the largest sum of distances to those before it or, if not
    `furthest`, is drawn in proportion to its squared distance from the nearest of them."""
    X, lengths = sample.X, sample.lengths

    def distances(row: int) -> np.ndarray:
        squared = lengths + lengths[row] - 2 * (X @ X[row])
        return np.where(squared > 1e-13 * (lengths + lengths[row]), squared, 0.0)

    # The first row is only a place to measure from.
    first = distances(draw(sample, np.ones(len(X)), rng))
    chosen = [_first_largest(first) if furthest else draw(sample, first, rng)]
    nearest, summed = np.full(len(X), np.inf), np.zeros(len(X))
    while len(chosen) < K:
        squared = distances(chosen[-1])
        nearest, summed = np.minimum(nearest, squared), summed + np.sqrt(squared)
        farthest = _first_largest(summed * (nearest > 0))
        chosen.append(farthest if furthest else draw(sample, nearest, rng))
    return chosen


def _first_largest(distances: np.ndarray) -> int:
    """The first row with the largest of `distances`, (rows,), so that rounding decides no tie."""
    largest = distances.max()
    return int((distances >= largest - _TIE * abs(largest)).argmax())


def draw(sample: Sample, importance: np.ndarray, rng: np.random.Generator) -> int:
    """Draw a row with a probability in proportion to its weight times `importance`, (rows,)."""
    running = np.cumsum(sample.w * np.maximum(importance, 0) if importance.max() > 0 else sample.w)
    return min(int(np.searchsorted(running, rng.random() * running[-1], "right")), len(running) - 1)


def _nearest_in_hull(sample: Sample, targets: np.ndarray) -> np.ndarray:
    """The C, (K, sample rows), whose archetypes are nearest to `targets`, (K, d)."""
    X = sample.X
    C = one_row_each(sample, (sample.lengths - 2 * targets @ X.T).argmin(axis=1).tolist())
    A = C @ X
    for _ in range(10):
        C, A = update_C(X, np.eye(len(targets)), targets, C, A, A)
    return C
