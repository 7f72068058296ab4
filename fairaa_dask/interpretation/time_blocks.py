"""Rows in time are resampled in blocks of consecutive times, since neighbours are alike."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fairaa_dask.errors import InputError
from fairaa_dask.fit.descriptions.members import coordinates_of
from fairaa_dask.fit.result import FitResult
from fairaa_dask.passes.identities import identity_at
from fairaa_dask.solvers.sample import Sample

_TIME_NAMES = ("time", "date", "datetime", "timestamp", "year", "month", "week", "day")
_FEWEST_BLOCKS = 10
"""With fewer, there are too few different halves. As few times are taken for labels, like waves."""


@dataclass(frozen=True, eq=False)
class TimeBlocks:
    """The runs of `length` consecutive times, whose rows are drawn or left out together."""

    times: np.ndarray
    """Each row's place among the distinct times, from 0, of shape (rows,)."""
    length: int

    @classmethod
    def of(cls, result: FitResult, sample: Sample, length: int | None) -> Self | None:
        """Find the blocks of a fit's sample, or None if its rows are to be drawn one by one.

        With a `length`, rows without times are taken to be in the order of time.
        """
        if (times := _times(result, sample.ids)) is None:
            if length is None:
                return None
            times = sample.ids
            if not result.training or not result.training.problem.base.complete:
                length = max(1, round(length * len(times) / (np.ptp(times) + 1)))
        times = np.unique(times, return_inverse=True)[1]
        most = (times.max() + 1) // _FEWEST_BLOCKS
        if length is not None and length > most:
            raise InputError(
                f"`block_length` must leave {_FEWEST_BLOCKS} blocks, so it is at most {most} here."
            )
        if not most:
            return None
        return cls(times, length or min(most, _length(sample.X @ result.model.A.T, times)))

    def draws(self, rng: np.random.Generator) -> np.ndarray:
        """Return a uniform number for each row, (rows,), which the rows of a block share.

        The blocks begin at a random time, and the last one goes on at the start.
        """
        count = self.times.max() + 1
        return rng.random(count)[(self.times + rng.integers(count)) % count // self.length]


def _times(result: FitResult, ids: np.ndarray) -> np.ndarray | None:
    """Return values, (rows,), that sort the source's rows `ids` by time, if they have times."""
    order = np.argsort(ids)
    coordinates, places = coordinates_of(result, ids[order])
    for name, (array, attrs) in coordinates.items():
        dated = array.dtype.kind == "M" or " since " in str(attrs.get("units"))
        if dated or name.casefold() in _TIME_NAMES:
            values = identity_at(array, attrs, places)
            # Text need not sort as its dates do, so it keeps the order of the rows.
            sortable = not isinstance(values[0], str | bytes)
            return np.asarray(pd.factorize(values, sort=sortable)[0][order.argsort()])
    dims = result.grid.sample_dims if result.grid else ()
    return ids if len(dims) == 1 and dims[0].casefold() in _TIME_NAMES else None


def _length(scores: np.ndarray, times: np.ndarray) -> int:
    """Choose the length for the most persistent of the rows' `scores`, (rows, K).

    This is the rule that is best for the mean of an autoregression of order one.
    """
    series = pd.DataFrame(scores).groupby(times).mean().to_numpy()
    series, n = series - series.mean(axis=0), len(series)
    variances = np.square(series).sum(axis=0).clip(np.finfo(float).tiny)
    r = float(((series[1:] * series[:-1]).sum(axis=0) / variances).max())
    if r < 2 / n**0.5:  # chance explains it
        return 1
    return int(np.ceil((2 * r / (1 - r**2)) ** (2 / 3) * (1.5 * n) ** (1 / 3)))
