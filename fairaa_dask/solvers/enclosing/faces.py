"""The density of rows across one face of a simplex, once noise has blurred it.

Near the face on which a share s is 0, a Dirichlet density goes as s^(α − 1). With Gaussian noise,
and t for the measured share in units of that noise, it becomes

    h(α, t) = ∫ u^(α − 1) exp(−(t − u)²/2) du / Γ(α),    over u > 0.

For even mixtures, α = 1, that is the normal distribution function of t, up to a constant.
"""

from functools import cache

import numpy as np
import scipy
from scipy.special import digamma, gammaln

LOG_ALPHA_RANGE = np.log(0.05), np.log(10.0)
"""From nearly all rows being pure to a cloud in the middle, whose faces no row comes near."""
_NODES = np.linspace(-8, 3, 111)
"""For the integral over log u, on an arcsinh scale that reaches a small α's long left tail."""
_GRID = np.linspace(-12, 12, 769)
"""The values of arcsinh t at which h is tabulated."""
_TAIL_START, _TAIL_POWER = -3.0, 4.0
"""Farther outside, the density falls as a power, so that a stray row cannot drag a face to it."""


def log_density(alpha: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """log h, with its derivatives in t and in α. The arguments are broadcast together."""
    a, t = (each[..., None] for each in np.broadcast_arrays(alpha, t))
    peak = (t + np.sqrt(t * t + 4 * a)) / 2
    width = 1 / np.sqrt(peak**2 + a)
    log_u = np.log(peak) + width * np.sinh(_NODES)
    noise = np.exp(log_u) - t
    terms = a * log_u - noise**2 / 2 + np.log(width * np.cosh(_NODES) * (_NODES[1] - _NODES[0]))
    top = terms.max(axis=-1)  # SciPy's logsumexp would take as long as the rest of a step
    shares = np.exp(terms - top[..., None])
    total = shares.sum(axis=-1)
    by_t, by_alpha = np.vecdot(shares, noise) / total, np.vecdot(shares, log_u) / total
    return top + np.log(total) - gammaln(alpha), by_t, by_alpha - digamma(alpha)


def tabulated(log_alpha: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, ...]:
    """log h with its heavy tail, and its derivatives in t and in log α, each of shape (K, rows).

    `log_alpha` has the shape (K,), and `t` has (K, rows).
    """
    at, change = _table()(log_alpha), _table()(log_alpha, 1)
    place = np.clip((np.arcsinh(t) - _GRID[0]) / (_GRID[1] - _GRID[0]), 0, len(_GRID) - 1.001)
    below = place.astype(np.intp)
    place -= below
    below += len(_GRID) * np.arange(len(t))[:, None]
    columns = (each.ravel() for each in (at[:, 0], at[:, 1], change[:, 0]))
    return tuple(each[below] + place * np.diff(each)[below] for each in columns)


@cache
def _table() -> "scipy.interpolate.CubicSpline":
    """The function from log α to log h and its derivative in t on the grid: (2, grid points)."""
    log_alpha, t = np.linspace(*LOG_ALPHA_RANGE, 12), np.sinh(_GRID)
    value, slope, _ = log_density(np.exp(log_alpha)[:, None], np.maximum(t, _TAIL_START))
    beyond = 1 + slope * np.maximum(_TAIL_START - t, 0) / _TAIL_POWER
    rows = value - _TAIL_POWER * np.log(beyond), slope / beyond
    return scipy.interpolate.CubicSpline(log_alpha, np.stack(rows, axis=1))
