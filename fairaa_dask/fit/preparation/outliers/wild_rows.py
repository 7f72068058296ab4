"""Finding the rows that `trim="auto"` sets aside: each alone holds most of a column's variance.

Such a row becomes an archetype. A fair model must then give the other groups a share of that
archetype too, which moves their rows far from where they are. The search uses only the columns'
moments, the random sample and the farthest rows, so it costs no read.
"""

from dataclasses import dataclass

import numpy as np

from fairaa_dask.numerics.feature_maps import LinearMap
from fairaa_dask.numerics.model import OutlierRule
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes.statistics import ColumnStatistics

_FEWEST_ROWS = 10
"""Fewer other rows do not show what is usual in a column."""
_MANY_VALUES = 20
_PER_COLUMN = 5
"""The most wild entries in one column. More are a code for a missing value, or a kind of row."""
_GAPS = (3.0, 30.0, 300.0)
"""A wild entry is this many times as far from the median as any usual one, unlike a long tail.

The first serves, unless it takes too many rows, as it does in a wide table of skewed columns.
"""
_WIDER = 10.0
"""The factor on the gap in a column that has few values, or that is mostly zeros."""
_ROWS_ALLOWED = (5, 20)
_SHARE_ALLOWED = 0.01
"""Between those bounds, this share of the rows can be wild."""
_MARGIN = 0.9
"""The rule begins at this share of a wild entry's deviation, so that rounding is moot."""


@dataclass(frozen=True, eq=False)
class _WildColumn:
    """The wild entries of one column."""

    index: int
    median: float
    rows: np.ndarray
    """Their positions among the known rows."""
    deviation: float
    """The least of their distances from the median."""
    gap: float
    """How far they stand apart, on the scale of `_GAPS`."""


def wild_rule(
    statistics: ColumnStatistics, probabilities: np.ndarray, far: Rows, earlier: OutlierRule | None
) -> tuple[OutlierRule, np.ndarray] | None:
    """Return the rule that sets the wild rows aside, and their entries, or None if there are none.

    `probabilities` are those of the sample in `statistics`, and `far` holds the farthest rows. The
    entries have the shape (rows, 3): each row's number, a column, and the value there. The rule
    also covers the rows that `earlier` set aside.
    """
    sample, columns = statistics.sample, statistics.columns
    random = np.flatnonzero(~np.isin(sample.ids, far.ids))
    extremes = [f.reduce(rows.X) for rows in (sample, far) if len(rows) for f in (np.fmin, np.fmax)]
    reach = np.fmax.reduce(np.abs(np.array(extremes, np.float64) - columns.mean))
    w = np.append(sample.w[random], far.w)
    stands_for = np.append(1 / probabilities[random], np.ones(len(far)))
    suspects = np.flatnonzero(2 * _PER_COLUMN * w.max() * reach**2 > columns.squares)
    suspects = suspects[~columns.constant[suspects]]
    ids, z = np.append(sample.ids[random], far.ids), np.vstack([sample.z[random], far.z])

    def values(j: int) -> np.ndarray:
        return np.append(sample.X[random, j], far.X[:, j]).astype(np.float64)

    judged = (_wild_column(j, values(j), w, stands_for, columns.squares[j]) for j in suspects)
    found = [each for each in judged if each]
    allowed = np.clip(_SHARE_ALLOWED * len(ids), *_ROWS_ALLOWED)
    for gap in _GAPS:
        chosen = _covering([each for each in found if each.gap >= gap])
        rows = {row: each.index for each in reversed(chosen) for row in each.rows.tolist()}
        if len(rows) <= allowed:
            break
    codes = z[:, np.flatnonzero(statistics.attributes.levels)]
    if not 0 < len(rows) <= allowed or not _spares_every_group(codes, list(rows)):
        return None
    entries = np.array([(ids[row], j, values(j)[row]) for row, j in rows.items()])
    return _rule(chosen, len(columns.mean), earlier), entries


def _wild_column(
    j: int, x: np.ndarray, w: np.ndarray, stands_for: np.ndarray, squares: float
) -> _WildColumn | None:
    """Return the most entries of column `j` that are wild together, if any are.

    `x`, `w` and `stands_for` have the shape (rows,): each known row's value, its weight, and how
    many rows it represents. `squares` is the column's sum of squared deviations over all rows.
    """
    present = np.flatnonzero(~np.isnan(x))
    x, w, estimated = x[present], w[present], (w * stands_for)[present]
    if len(x) <= _FEWEST_ROWS:
        return None
    ordered = np.sort(x)
    median = float(ordered[len(x) // 2])
    distinct = np.count_nonzero(np.diff(ordered)) + 1
    deviations = np.abs(x - median)
    farthest = np.argsort(-deviations, kind="stable")
    for count in range(min(_PER_COLUMN, len(x) - _FEWEST_ROWS), 0, -1):
        wild, rest = farthest[:count], farthest[count:]
        least, usual = deviations[wild[-1]], deviations[rest[0]]
        many = distinct - count >= _MANY_VALUES
        spread = distinct - count > 2 and 2 * np.count_nonzero(deviations[rest]) > len(rest)
        if not (many or spread):  # a flag, a one-hot column or a sparse count
            continue
        sparse = median == 0 and not spread
        gap = least / usual / count / (1.0 if many and not sparse else _WIDER)
        if gap < _GAPS[0]:
            continue
        mean = np.average(x[rest], weights=estimated[rest])
        held = w[wild] * (x[wild] - mean) ** 2
        if held.min() > estimated[rest] @ (x[rest] - mean) ** 2 and 2 * held.sum() > squares:
            return _WildColumn(j, median, present[wild], least, gap)
    return None


def _covering(found: list[_WildColumn]) -> list[_WildColumn]:
    """Keep only the columns that add a row, beginning with the one that stands farthest apart."""
    kept, rows = [], set[int]()
    for each in sorted(found, key=lambda each: -each.gap):
        if not rows.issuperset(each.rows.tolist()):
            kept.append(each)
            rows.update(each.rows.tolist())
    return kept


def _spares_every_group(codes: np.ndarray, rows: list[int]) -> bool:
    """Whether every group in `codes`, (rows, attributes), has a row beside `rows`."""
    return all(np.isin(each[rows], np.delete(each, rows)).all() for each in codes.T)


def _rule(found: list[_WildColumn], d: int, earlier: OutlierRule | None) -> OutlierRule:
    """The rule that limits each of these columns, as a model whose one archetype is the median."""
    centre, factor = np.zeros((2, d))
    if earlier:
        centre[:], factor[:] = earlier.feature_map.centre, earlier.feature_map.factor
    for each in found:
        centre[each.index], factor[each.index] = each.median, 1 / (_MARGIN * each.deviation)
    return OutlierRule(LinearMap(centre, factor), np.zeros((1, d)), ridge=1.0, cutoff=1.0)
