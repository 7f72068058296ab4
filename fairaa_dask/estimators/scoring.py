"""The explained variance of a fitted model on any rows."""

import warnings
from typing import Any

import numpy as np

from fairaa_dask.errors import DataWarning
from fairaa_dask.estimators.mixtures import Mixtures
from fairaa_dask.numerics.design import Design
from fairaa_dask.numerics.landmarks import PRECOMPUTED, KernelSpace
from fairaa_dask.numerics.model import Model
from fairaa_dask.numerics.spaces import LinearSpace
from fairaa_dask.passes.mixing import Findings, MixingScan
from fairaa_dask.passes.reader import Scan
from fairaa_dask.passes.scouting import MomentsScan, TraceScan


def explained_variance(mixtures: Mixtures) -> float:
    """1 − RSS/TSS in the fitted space, with TSS about these rows' own mean. It takes one read."""
    found, moments = mixtures.scan(variance_scans(mixtures.model), "score", "scoring")
    return variance_ratio(mixtures.model, found, moments)


def variance_scans(model: Model) -> list[Scan[Any]]:
    """The scans whose two results `variance_ratio` takes."""
    mixing, space = MixingScan(model, Design.without_attributes()), model.space
    if isinstance(space, KernelSpace):
        if space.kernel.function == PRECOMPUTED:
            warnings.warn(
                "A precomputed matrix lacks k(x, x) for new rows, so the explained variance counts "
                "only what the landmarks span, and may be too high.",
                DataWarning,
                stacklevel=2,
            )
        return [mixing, TraceScan(space, training=False)]
    return [mixing, MomentsScan(np.asarray)]


def variance_ratio(model: Model, found: Findings, moments: Any) -> float:
    space = model.space
    weight, offset = found.sums.P.sum(), found.sums.Q.sum(axis=0)
    if isinstance(space, LinearSpace):
        shift = np.nan_to_num(moments.mean - space.centre)
        squares = (moments.squares + moments.weight * shift**2) * space.factor**2
        # A missing value sits at the centre. Taken apart like this, no digits cancel.
        spread = moments.squares + moments.weight * shift**2 * (1 - moments.weight / weight)
        spread[moments.constant & np.isclose(moments.weight, weight, 1e-12, 0)] = 0.0
        known = ~np.isnan(space.centre)
        total, tss = squares[known].sum(), (spread * space.factor**2)[known].sum()
    else:
        mean = space.push(space.centre)
        total = moments[-1] - 2 * mean @ offset - weight * mean @ mean
        tss = total - offset @ offset / weight
        tss *= tss > 1e-14 * total
    rss = max(0.0, found.sums.rss(total, model.A))
    if tss <= 0:  # as scikit-learn scores a constant target
        return float(rss <= 1e-12 * total)
    return float(1 - rss / tss)
