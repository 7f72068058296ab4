"""P-values and false discovery rates for the correlations of `describe`, from its sums alone.

A p-value approximates the permutation test of a correlation. The usual t-test would do for normal
variables, but a rare gene or label that meets a rare archetype by chance would get a tiny p-value
from it. So the skewness that the correlation has by chance is allowed for.
"""

import numpy as np
from scipy.stats import false_discovery_control, pearson3

from fairaa_dask.passes.associations import JointMoments

_FEWEST_ROWS = 5
"""With fewer effective rows, no permutation test could give a p-value of 0.05."""


def p_values(moments: JointMoments) -> np.ndarray:
    """Return two-sided p-values, (K, d), for no relation between a share and a variable.

    Weights are taken as sampling weights, so their unit does not matter. The result is NaN where
    the correlation is, or where the rows are too few.
    """
    S, Y = (each.sums / each.sums[0].clip(np.finfo(float).tiny) for each in (moments.S, moments.Y))
    w, squares, cubes = moments.Y.sums[0]
    with np.errstate(divide="ignore", invalid="ignore"):
        # Kish's effective number of rows is too high where the heavy rows vary more than the rest.
        # A variable's own ratio is partly chance, so it may only lower that number.
        n = w**2 / squares / np.outer(S[2, 1] / S[2, 0], np.maximum(Y[2, 1] / Y[2, 0], 1))
        n = np.where(n > _FEWEST_ROWS - 1e-6, n, np.nan)
        skew = np.outer(S[3, 2] / S[2, 1] ** 1.5, Y[3, 0] / Y[2, 0] ** 1.5) * cubes / squares**1.5
        # Wallace's normal deviate for Student's t with n − 2 degrees of freedom.
        z = np.sqrt(-(n - 2.5) * np.log1p(-(moments.correlations**2)))
    # The lower tail is the upper one of the mirror image.
    return np.asarray(np.minimum(pearson3.sf(z, skew) + pearson3.sf(z, -skew), 1.0))


def false_discovery_rates(p: np.ndarray) -> np.ndarray:
    """Adjust all the p-values together, as Benjamini and Hochberg do. NaN counts as no test."""
    rates, tested = np.full(p.shape, np.nan), ~np.isnan(p)
    rates[tested] = false_discovery_control(p[tested])
    return rates
