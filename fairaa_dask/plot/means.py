"""These functions average S by a coordinate or by groups, in one read and in bounded memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairaa_dask.errors import InputError
from fairaa_dask.fit.result import FitResult
from fairaa_dask.plot.coordinates import Batch, Coordinate, batches
from fairaa_dask.records.rows import COEFFICIENTS

_MOST_LABELS = 10_000
"""More distinct labels than this are no groups, and their sums would grow with the rows."""

_MISSING_TIME = np.iinfo(np.int64).min
"""What stands for a missing time among stored integers."""


@dataclass(frozen=True, eq=False)
class Binned:
    """The mean of S in each bin that holds a row, in ascending order of the bins."""

    centres: np.ndarray
    """Of shape (bins, coordinates). Where nothing was merged, these are the rows' own values."""
    positions: np.ndarray
    """The mean of each coordinate over a bin's rows, of the same shape."""
    means: np.ndarray
    """Of shape (bins, K)."""
    counts: np.ndarray
    merged: bool
    """Whether rows with different values share a bin."""


def binned(result: FitResult, axes: Sequence[Coordinate], most: int) -> Binned:
    """Average S over rows that share their values of `axes`, in at most `most` bins along each.

    The range is unknown until the last row. So the bins' widths are powers of two, and double
    whenever there are too many, which merges whole bins.
    """
    m, widths = len(axes), np.zeros(len(axes))
    keys, sums = np.zeros((0, m)), np.zeros((0, 1 + m + len(result.archetypes)))
    for batch in batches(result, [name for axis in axes for name in axis.stored]):
        places = np.column_stack([_numbers(axis, batch) for axis in axes])
        rows = np.column_stack([np.ones(len(places)), places, batch[COEFFICIENTS]])
        known = np.isfinite(places).all(axis=1)
        keys, sums = np.vstack([keys, places[known]]), np.vstack([sums, rows[known]])
        for i in range(m):
            widths[i] = _width(np.unique(keys[:, i]), widths[i], most)
            keys[:, i] = _snapped(keys[:, i], widths[i])
        totals = pd.DataFrame(sums).groupby(list(keys.T)).sum()
        keys, sums = totals.index.to_frame().to_numpy(float), totals.to_numpy()
    if not len(keys):
        raise InputError(f"No row has a value of {axes[0].name or 'that coordinate'}.")
    means = sums[:, 1:] / sums[:, :1]
    positions = np.where(widths > 0, means[:, :m], keys)
    return Binned(keys, positions, means[:, m:], sums[:, 0].astype(int), bool(widths.any()))


def sums_by_group(result: FitResult, groups: Coordinate) -> pd.DataFrame:
    """Return the sums of S, of shape (groups, K), by label. Rows without one are under NaN."""
    parts: list[pd.DataFrame] = []
    for batch in batches(result, groups.stored):
        values = groups.decoded(groups.values(batch))
        labels = pd.Index(values.astype(object) if values.dtype.kind == "T" else values)
        parts.append(pd.DataFrame(batch[COEFFICIENTS], labels, dtype=np.float64))
        parts = [pd.concat(parts).groupby(level=0, dropna=False, sort=False).sum()]
        if len(parts[0]) > _MOST_LABELS:
            raise InputError(
                f"There are over {_MOST_LABELS:,} different labels, which are too many for groups."
            )
    return parts[0]


def _numbers(axis: Coordinate, batch: Batch) -> np.ndarray:
    values = axis.values(batch)
    return np.where(values == _MISSING_TIME, np.nan, values) if axis.is_time else values * 1.0


def _width(distinct: np.ndarray, width: float, most: int) -> float:
    """Widen the bins until the sorted `distinct` values fill at most `most`. 0 is for no bins."""
    while len(distinct := np.unique(_snapped(distinct, width))) > most:
        width = 2 * width or 2.0 ** np.ceil(np.log2(np.median(np.diff(distinct))))
    return width


def _snapped(values: np.ndarray, width: float) -> np.ndarray:
    """Move each value to the centre of its bin."""
    return (np.floor(values / width) + 0.5) * width if width else values
