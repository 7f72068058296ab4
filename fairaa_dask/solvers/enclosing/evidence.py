"""Whether the rows look like mixtures of sources, and whether those lie beyond the archetypes."""

from dataclasses import replace

import numpy as np

from fairaa_dask.errors import InputError
from fairaa_dask.solvers.enclosing.cloud import Cloud
from fairaa_dask.solvers.enclosing.likelihood import Simplex, likeliest_simplex, sharpened
from fairaa_dask.solvers.enclosing.limits import Limits
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.sample import Sample

_MOST_ROWS, _MOST_VALUES = 1_000, 2**19
"""The sample is thinned to about so many rows, and to fewer of wide data, to bound the time."""
_MOST_COLUMNS = 2**14
"""Of much longer rows, so many random columns show the shares well enough, in far less memory."""
_ROWS_PER_CORNER = 40
"""With fewer rows for each archetype, chance alone could draw faces."""
_PILED_UP, _OUTSIDE = 0.1, -0.01
"""Rows pile up if this share of them would need a share below that of some archetype."""
_FLAT = 0.5
"""Mixtures of K sources vary in K − 1 directions. The next has at most this share of the last."""
_MOST_NOISE = 0.25
"""As a share of the rows' deviation in any direction. More would blur the faces away."""
_ONLY_NOISE, _LIKE_NEXT = 0.4, 0.8
"""A direction shows no source if this share of its variance is noise, or if the next direction has
this share of its variance. Few rows in many columns show it only in the second way."""
_GAIN = 0.04
"""For each direction, what a row's log-likelihood must gain over that in a Gaussian cloud."""
_MOST_ALPHA = 3.0
"""Rows thin out before they reach a face whose α is larger, and so hardly show where it is."""
_PURE = 0.88
"""An archetype with this share of one source is as good as that source."""


def purity(problem: Problem, A: np.ndarray) -> float | None:
    """The mean share that ordinary archetypes A, (K, d), have of the source nearest to each.

    It is None unless the rows are clearly mixtures of K sources that the archetypes fall short of.
    The cheap tests come first, and end it for nearly all other data.
    """
    K, d = A.shape
    if problem.fairness.design.levels:  # fairness moves archetypes for reasons of its own
        return None
    if not 3 <= K <= d or min(len(problem.base.rows), _MOST_ROWS) < _ROWS_PER_CORNER * K:
        return None
    if d > 2 * _MOST_COLUMNS:
        return purity(*_in_fewer_columns(problem, A))
    sample = _thinned(problem)
    shares = (sample.X - A[-1]) @ np.linalg.pinv(A[:-1] - A[-1])
    outside = np.minimum(shares.min(axis=1), 1 - shares.sum(axis=1)) < _OUTSIDE
    if sample.w @ outside < _PILED_UP * sample.w.sum():
        return None
    try:
        cloud = Cloud.of(problem, sample, A)
    except InputError:  # the rows vary in fewer directions than K sources would give
        return None
    if not _is_flat(cloud):
        return None
    simplex = likeliest_simplex(
        cloud.within(problem, Limits.of(problem.base)), cloud.coordinates(A)
    )
    found = float(simplex.shares(cloud.coordinates(A)).max(axis=0).mean())
    return found if found < _PURE and _has_faces(simplex) else None


def shows_faces(problem: Problem, A: np.ndarray) -> bool:
    """Whether the rows end at the faces of the enclosing simplex A, (K, d), and so determine it."""
    if problem.K == 1:
        return True
    cloud = Cloud.of(problem, _thinned(problem), A).within(problem, Limits.of(problem.base))
    if cloud.noise.diagonal().max() > _ONLY_NOISE or cloud.next_variance > _LIKE_NEXT:
        return False  # the other directions would still gain enough over a Gaussian
    return _has_faces(sharpened(cloud, Simplex(cloud.coordinates(A), np.zeros(problem.K))))


def _in_fewer_columns(problem: Problem, A: np.ndarray) -> tuple[Problem, np.ndarray]:
    """The problem and its archetypes A, (K, d), in `_MOST_COLUMNS` random columns."""
    base, whole = problem.base, problem.base.feature_map.linear
    kept = np.sort(np.random.default_rng(problem.seed).permutation(A.shape[1])[:_MOST_COLUMNS])
    feature_map = replace(whole, centre=whole.centre[kept], factor=whole.factor[kept])
    rows = replace(base.rows, X=base.rows.X.take(kept, axis=1))
    return replace(problem, base=replace(base, rows=rows, feature_map=feature_map)), A[:, kept]


def _is_flat(cloud: Cloud) -> bool:
    """Whether the rows lie near their plane, and that is more than the r widest columns."""
    in_plane = np.square(cloud.axes).sum(axis=0)
    columns = (in_plane / (in_plane + cloud.column_noise)).sum()
    sharp = cloud.noise.diagonal().max() <= _MOST_NOISE**2
    return bool(sharp and cloud.next_variance <= _FLAT and columns > len(cloud.axes) + 0.5)


def _has_faces(simplex: Simplex) -> bool:
    """Whether a simplex describes its cloud clearly better than a Gaussian, with no vague face."""
    gain = simplex.likelihood / simplex.vertices.shape[1] + 1 / 2
    return bool(gain > _GAIN and simplex.log_alpha.max() < np.log(_MOST_ALPHA))


def _thinned(problem: Problem) -> Sample:
    rows = min(_MOST_ROWS, _MOST_VALUES // problem.base.shape[1])
    rng = np.random.default_rng(problem.seed)
    return problem.sample().thinned(max(rows, _ROWS_PER_CORNER * problem.K), 0, rng)[0]
