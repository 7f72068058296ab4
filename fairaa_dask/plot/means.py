"""These functions average S by a coordinate or by groups, in one read and in bounded memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairaa_dask.errors import InputError
from fairaa_dask.fit.divisions import MOST_GROUPS, Division
from fairaa_dask.fit.result import FitResult
from fairaa_dask.fit.summary import mixing
from fairaa_dask.inputs.times import holds_times, time_labels
from fairaa_dask.plot.coordinates import WEIGHT, Batch, Coordinate, batches
from fairaa_dask.records.rows import COEFFICIENTS
from fairaa_dask.records.summary import Group, Split

DOTS = 3_000
"""At most this many rows of S are drawn. More would cover one another."""

_MOST_FRACTIONS = 30
"""More distinct numbers than this are a quantity and no labels, unless they are whole."""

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


@dataclass(frozen=True, eq=False)
class Grouped:
    """S by groups that the user gave: its sums over all rows, and a sample of its rows."""

    name: str
    labels: list[str]
    sums: np.ndarray
    """Of shape (groups, K)."""
    sample: np.ndarray
    """Of shape (rows, K)."""
    weights: np.ndarray
    """Those of the sampled rows, of shape (rows,)."""
    places: np.ndarray
    """The position in `labels` of each sampled row's group, of shape (rows,)."""

    @property
    def counts(self) -> np.ndarray:
        """The weight of each group, which the sums tell since each row of S sums to 1."""
        return np.asarray(self.sums.sum(axis=1))

    def split(self) -> Split:
        """Return the largest groups as the plots of dots and quantiles take them."""
        sampled, shares = np.unique(self.places), self.counts / self.counts.sum()
        shown = np.sort(sampled[np.argsort(-shares[sampled], kind="stable")[:MOST_GROUPS]])
        groups = tuple(Group(self.labels[g], shares[g], i) for i, g in enumerate(shown))
        members = tuple(np.flatnonzero(self.places == g) for g in shown)
        fitted = mixing(self.sample, self.weights, Division(groups, members), 1)
        fitted.means[:] = self.sums[shown] / self.counts[shown, None]
        omitted = len(self.labels) - len(shown)
        return Split(self.name or "group", groups, omitted, fitted, None, fitted.simplex)


def binned(result: FitResult, axes: Sequence[Coordinate], most: int, weights: Any) -> Binned:
    """Average S over rows that share their values of `axes`, in at most `most` bins along each.

    The range is unknown until the last row. So the bins' widths are powers of two, and double
    whenever there are too many, which merges whole bins. `weights` are as for `batches`.
    """
    m, widths = len(axes), np.zeros(len(axes))
    keys, sums = np.zeros((0, m)), np.zeros((0, 2 + m + len(result.archetypes)))
    for batch in batches(result, [name for axis in axes for name in axis.stored], weights):
        places = np.column_stack([_numbers(axis, batch) for axis in axes])
        rows = np.column_stack([np.ones(len(places)), places, batch[COEFFICIENTS]])
        rows = np.column_stack([rows[:, 0], batch[WEIGHT][:, None] * rows])
        known = np.isfinite(places).all(axis=1)
        keys, sums = np.vstack([keys, places[known]]), np.vstack([sums, rows[known]])
        for i in range(m):
            widths[i] = _width(np.unique(keys[:, i]), widths[i], most)
            keys[:, i] = _snapped(keys[:, i], widths[i])
        totals = pd.DataFrame(sums).groupby(list(keys.T)).sum()
        keys, sums = totals.index.to_frame().to_numpy(float), totals.to_numpy()
    if not len(keys):
        raise InputError(f"No row has a value of {axes[0].name or 'that coordinate'}.")
    means = sums[:, 2:] / sums[:, 1:2]
    positions = np.where(widths > 0, means[:, :m], keys)
    return Binned(keys, positions, means[:, m:], sums[:, 0].astype(int), bool(widths.any()))


def grouped(result: FitResult, groups: Coordinate, weights: Any) -> Grouped:
    """Add S up by the rows' labels and weights, and keep a random few of the rows."""
    sums, kept, rng = pd.DataFrame(), pd.DataFrame(), np.random.default_rng(0)
    lots = np.zeros(0)
    for batch in batches(result, groups.stored, weights):
        values = groups.decoded(groups.values(batch))
        labels = pd.Index(values.astype(object) if values.dtype.kind == "T" else values)
        rows = pd.DataFrame(batch[COEFFICIENTS], labels, dtype=np.float64)
        sums = (
            _joined(sums, rows * batch[WEIGHT][:, None])
            .groupby(level=0, dropna=False, sort=False)
            .sum()
        )
        if len(sums) > _MOST_LABELS:
            raise InputError(
                f"There are over {_MOST_LABELS:,} different labels, which are too many for groups."
            )
        lots = np.r_[lots, rng.random(len(rows))]
        drawn = np.sort(lots.argsort()[:DOTS])
        kept, lots = _joined(kept, rows.assign(w=batch[WEIGHT])).iloc[drawn], lots[drawn]
    if groups.dtype.kind == "f" and len(sums) > _MOST_FRACTIONS and (sums.index % 1 > 0).any():
        raise InputError(
            f"The labels are {len(sums):,} different numbers, which are no groups. Cut them into "
            "bands, or plot against them with series."
        )
    sums = sums.iloc[_order(sums.index, groups)]
    labels, totals = [_written(label) for label in sums.index], sums.to_numpy()
    place_of = {label: place for place, label in enumerate(labels)}
    places = np.array([place_of[_written(label)] for label in kept.index])
    w = kept.pop("w").to_numpy()
    if holds_times(times := sums.index.to_numpy()):
        labels = time_labels(times)
    return Grouped(groups.name, labels, totals, kept.to_numpy(), w, places)


def _joined(earlier: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([earlier, rows]) if len(earlier) else rows


def _order(labels: pd.Index, groups: Coordinate) -> list[int]:
    """Sort labels as their categories are, or else by value. The lack of one comes last."""
    rank = {label: place for place, label in enumerate(groups.order)}

    def key(row: int) -> tuple[Any, ...]:
        label = labels[row]
        return pd.isna(label), rank.get(label, 0), label if groups.is_number else str(label)

    return sorted(range(len(labels)), key=key)


def _written(label: Any) -> str:
    """Write a group's label. pandas makes floats of whole numbers beside a gap."""
    if pd.isna(label):
        return "no label"
    return f"{label:.15g}" if isinstance(label, float) else str(label)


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
