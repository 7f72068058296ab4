"""Summing a fit's residuals, where TSS − (what it explains) is too coarse for its error.

One wild value can make TSS so large that its rounding exceeds the whole error.
"""

from collections.abc import Sequence
from dataclasses import replace

from fairaa_dask.fit.result import Fitted
from fairaa_dask.mixers.sums import ResidualScan
from fairaa_dask.numerics.feature_maps import LinearMap
from fairaa_dask.passes.reader import MemoryReader, Reader

_RESOLVED_SHARE = 1e-7
"""An error of at least this share of TSS keeps seven digits when it is found by subtraction."""


def is_coarse(fitted: Fitted, tss: float) -> bool:
    """Whether a linear fit's error is too small beside TSS to be found by subtraction."""
    return isinstance(fitted.model.feature_map, LinearMap) and fitted.rss < _RESOLVED_SHARE * tss


def with_exact_errors(
    fits: Sequence[Fitted], tss: float, reader: Reader | MemoryReader
) -> list[Fitted]:
    """The fits, of which any linear one with too coarse an error has it from one more read."""
    exact = list(fits)
    coarse = {i: ResidualScan(each.model) for i, each in enumerate(fits) if is_coarse(each, tss)}
    if coarse:
        errors = reader.scan([*coarse.values()], "score", "summing the residuals")
        for i, rss in zip(coarse, errors, strict=True):
            exact[i] = replace(fits[i], rss=rss, reads=reader.reads)
    return exact
