"""Two-sample tests of shares and of means. A change must be beyond chance, and large enough.

Each function tests many figures at once, and divides its `level` among them (Bonferroni).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri, rel_entr

from fairaa_dask.numerics.design import reciprocal
from fairaa_dask.numerics.moments import Moments

LEVEL = 0.005
"""The chance of a false alarm that each of six families of checks may have."""

_LEAST_H = 0.15
"""The least change of a share that counts, as Cohen's h: from 50% to 57.5%, or 10% to 15%."""
_LEAST_SHIFT = 0.2
"""The least change of a mean that counts, in standard deviations. Its h is about the same."""
_ROUNDING = 1e-6
"""Means that differ by less than this share of their size may be one number in two precisions."""


@dataclass(frozen=True, eq=False)
class SampleSizes:
    """The effective numbers of rows behind some figures, for the fit's and for the new ones."""

    fit: np.ndarray
    new: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, w: np.ndarray, fit_rows: float | np.ndarray) -> Self:
        """Size the means of the new rows' `values`, (rows, figures), in which NaN is left out.

        Unequal weights make Kish's number smaller than the count. Where the heavy rows are also
        the unusual ones, a mean varies still more, and that is taken to hold for the fit's too.
        """
        values = np.ascontiguousarray(values, np.float32 if values.dtype == bool else None)
        once, twice = Moments.of(values, w), Moments.of(values, w * w)
        squares = twice.squares + twice.weight * np.square(twice.mean - once.mean)
        effect = np.maximum(1.0, squares * reciprocal(twice.weight * once.variance))
        return cls(fit_rows / effect, once.weight**2 * reciprocal(twice.weight) / effect)


def changed_shares(
    fit: np.ndarray, new: np.ndarray, sizes: SampleSizes, level: float, slack: float = 0.0
) -> np.ndarray:
    """Return Cohen's h for each share that has changed, by the G-test, and 0 for the others.

    The fit's shares are known only to within `slack`.
    """
    fit = np.clip(fit + np.clip(new - fit, -slack, slack), 0, 1)
    new = np.clip(new, 0, 1)
    h = 2 * np.abs(np.arcsin(np.sqrt(new)) - np.arcsin(np.sqrt(fit)))
    pooled = (sizes.fit * fit + sizes.new * new) * reciprocal(sizes.fit + sizes.new)
    G = np.zeros(len(h))
    for share, n in ((fit, sizes.fit), (new, sizes.new)):
        half_row = reciprocal(2 * n)  # Yates's correction
        share = share + np.clip(pooled - share, -half_row, half_row)
        G += 2 * (rel_entr(n * share, n * pooled) + rel_entr(n * (1 - share), n * (1 - pooled)))
    known = (sizes.fit > 0) & (sizes.new > 0)
    return np.where(known & (h >= _LEAST_H) & (_critical(level, len(h)) ** 2 < G), h, 0.0)


def changed_means(
    means: np.ndarray, deviations: np.ndarray, sizes: SampleSizes, level: float
) -> np.ndarray:
    """Tell which means have changed. `means` and `deviations` are the fit's and the new, (2, d).

    The larger deviation stands for both, since few rows mostly miss a long tail.
    """
    shift = np.abs(means[1] - means[0])
    error = deviations.max(axis=0) * np.sqrt(reciprocal(sizes.fit) + reciprocal(sizes.new))
    least = np.maximum(_LEAST_SHIFT * deviations[0], _ROUNDING * np.abs(means[0]))
    known = (sizes.fit > 0) & (sizes.new > 1)
    return np.asarray(known & (shift > least) & (shift > _critical(level, len(shift)) * error))


def _critical(level: float, count: int) -> float:
    """Return the z that any of `count` two-sided tests exceeds with a chance of `level` at most."""
    return float(-ndtri(level / 2 / max(1, count)))
