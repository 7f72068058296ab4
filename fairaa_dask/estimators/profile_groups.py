"""Summaries by group in which no single row shows.

A result stores every row's S, so a figure that came from one row would give that row's group away.
Every figure here is a rounded mean of several rows, and small groups are pooled or left out.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fairaa_dask.io.attributes import Attribute
from fairaa_dask.io.profiles import QUANTILES, Bins, Group, Mixing, corners

BIN_ROWS, GROUP_ROWS, MOST_GROUPS = 5, 10, 12

_BINS, _GROUP_BINS, _STEPS = 1600, 60, 256


@dataclass(frozen=True, eq=False)
class Division:
    """The sample's rows in the groups that are shown."""

    name: str | None
    groups: tuple[Group, ...]
    members: tuple[np.ndarray, ...]
    n_omitted: int = 0
    codes: tuple[int, ...] = ()
    """Of the leading groups, as far as they are the attribute's own."""


def undivided(rows: int) -> Division:
    return Division(None, (Group("all rows", 1.0, None),), (np.arange(rows),))


def by_groups(attribute: Attribute, z: np.ndarray, shares: np.ndarray, colour: int) -> Division:
    """The largest groups, and a pool of the rest. Their colours begin at `colour`."""
    labels, codes = attribute.groups or (), z.astype(np.intp)
    large = np.flatnonzero(np.bincount(codes, minlength=len(labels)) >= GROUP_ROWS)
    shown = np.sort(large[np.argsort(-shares[large], kind="stable")[:MOST_GROUPS]]).tolist()
    places = shown if len(labels) <= MOST_GROUPS else range(len(shown))
    groups = [
        Group(str(labels[code]), float(shares[code]), colour + place)
        for code, place in zip(shown, places, strict=True)
    ]
    members = [np.flatnonzero(codes == code) for code in shown]
    rest, others = np.flatnonzero(~np.isin(codes, shown)), np.delete(shares, shown)
    n_others = int(np.count_nonzero(others))
    if len(rest) >= GROUP_ROWS:
        label = f"{n_others:,} other groups" if n_others > 1 else str(labels[codes[rest[0]]])
        groups.append(Group(label, float(others.sum()), None))
        members.append(rest)
        n_others = 0
    return Division(attribute.name, tuple(groups), tuple(members), n_others, tuple(shown))


def by_thirds(attribute: Attribute, z: np.ndarray, w: np.ndarray, colour: int) -> Division:
    """A continuous attribute in up to three bands, cut at round values."""
    values = z + attribute.origin
    low, *thirds, high = np.quantile(
        values, [0.1, 1 / 3, 2 / 3, 0.9], weights=w, method="inverted_cdf"
    )
    digits = 1 - int(np.floor(np.log10(high - low or z.std() or 1.0)))
    cuts: list[float] = []
    for cut in np.unique(np.round(thirds, digits)):
        band = (values <= cut) & (values > max(cuts, default=-np.inf))
        if min(band.sum(), (values > cut).sum()) >= GROUP_ROWS:
            cuts.append(cut)
    # Four digits take no separator, as they may be a year.
    ends = [f"{cut + 0.0:,.15g}" if abs(cut) >= 10_000 else f"{cut + 0.0:.15g}" for cut in cuts]
    labels = ["all rows"]
    if ends:
        between = (f"{a} to {b}" for a, b in pairwise(ends))
        labels = [f"up to {ends[0]}", *between, f"over {ends[-1]}"]
    bands = np.searchsorted(cuts, values)
    members = tuple(np.flatnonzero(bands == band) for band in range(len(labels)))
    groups = tuple(
        Group(label, round(float(w[rows].sum() / w.sum()), 2), colour + band)
        for band, (label, rows) in enumerate(zip(labels, members, strict=True))
    )
    return Division(attribute.name, groups, members)


def mixing(S: np.ndarray, w: np.ndarray, division: Division, bin_rows: int) -> Mixing:
    means = [np.average(S[rows], axis=0, weights=w[rows]) for rows in division.members]
    quantiles = [_quantiles(S[rows], w[rows], bin_rows) for rows in division.members]
    return Mixing(
        simplex=binned(S @ corners(S.shape[1]), w, division, bin_rows),
        means=_rounded(np.array(means), 1 / 1024),
        quantiles=_rounded(np.array(quantiles), 1 / _STEPS),
    )


def binned(points: np.ndarray, w: np.ndarray, division: Division, bin_rows: int) -> Bins:
    centres, weights, groups = [], [], []
    for number, (group, rows) in enumerate(zip(division.groups, division.members, strict=True)):
        rows = rows[thinned(len(rows), bin_rows * max(_GROUP_BINS, int(_BINS * group.share)))]
        bins = _equal_bins(points, rows, bin_rows) if bin_rows > 1 else list(rows[:, None])
        mass = np.array([w[members].sum() for members in bins])
        centres += [points[members].mean(axis=0) for members in bins]
        weights += list(mass / mass.mean())
        groups += [number] * len(bins)
    found = np.array(centres)
    if bin_rows > 1:
        # The range of the middle rows sets the step, so that one far row cannot blur the rest.
        span = np.ptp(np.quantile(points, [0.02, 0.98], axis=0), axis=0)
        span = np.where(span > 0, span, np.ptp(points, axis=0))
        found = _rounded(found, 2 ** np.floor(np.log2(np.where(span > 0, span, 1.0))) / _STEPS)
    return Bins(found, _rounded(np.array(weights), 1 / 8), np.array(groups))


def thinned(count: int, most: int) -> np.ndarray:
    """At most `most` positions out of `count`, always the same ones."""
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def _equal_bins(points: np.ndarray, rows: np.ndarray, size: int) -> list[np.ndarray]:
    """Halve the rows along their longer side for as long as each half keeps `size` of them."""
    count = len(rows) // size
    if count < 2:
        return [rows]
    own = points[rows]
    order = rows[own[:, np.ptp(own, axis=0).argmax()].argsort(kind="stable")]
    cut = len(rows) * (count // 2) // count
    return _equal_bins(points, order[:cut], size) + _equal_bins(points, order[cut:], size)


def _quantiles(S: np.ndarray, w: np.ndarray, window: int) -> np.ndarray:
    """For each column and quantile, the mean of the `window` rows that rank nearest to it."""
    order, window = S.argsort(axis=0), min(window, len(S))
    reached = np.cumsum(w[order], axis=0) / w.sum()
    ranks = np.array([(reached < quantile).sum(axis=0) for quantile in QUANTILES])
    first = np.clip(ranks - window // 2, 0, len(S) - window)
    ranked = np.take_along_axis(S, order, axis=0)
    return np.mean([np.take_along_axis(ranked, first + i, 0) for i in range(window)], axis=0).T


def _rounded(values: np.ndarray, step: float | np.ndarray) -> np.ndarray:
    return np.round(values / step) * step
