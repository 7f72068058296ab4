"""Whether the order of a result's rows, or of their IDs, tells the rows' groups.

It is tested as S is written, on short stretches of rows from all over the data, since the store
holds no attribute by which an export could test it later.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy

from fairaa_dask.inputs.encoder import ROW_NUMBERS
from fairaa_dask.inputs.labels import may_number_rows
from fairaa_dask.records.rows import COEFFICIENTS, COMPUTED, RowArrays, given_name

ORDER_TEST = "fairaa_order_test"
"""The attribute of the array of S that holds an `OrderTest`, as JSON text."""

_STRETCHES, _STRETCH_ROWS = 8192, 8
"""Neighbours within a stretch show short runs, and the stretches together show long ones."""
_FEWEST_IDS = 10
"""A column with fewer distinct values names kinds of rows, and not rows."""
_BANDS = 4
"""A continuous attribute is tested in this many bands of equal size."""
_FALSE_ALARMS = 1e-3
"""About this share of random orders is taken to tell an attribute."""
_LAGS = (1, 2)
_WINDOWS = (2, 8, 32, 128, 512)
_LEAST_EFFECT = 0.02
"""A weaker pattern is harmless even where it is certain: it gives a few points above chance."""
_ROWS_PER_WINDOW = 5
"""The chi-squared test needs a group to expect this many rows in each window."""
_SORTED_ROWS = 3
"""Sorted rows tell their groups once two groups have this many, even if too few for a test."""


@dataclass(frozen=True)
class OrderTest:
    """The attributes that can be read from where a row stands."""

    by_position: list[str]
    """Those that the rows' order tells."""
    by_identity: dict[str, list[str]]
    """For each identity whose sorted order tells any, those attributes."""
    has_ids: bool
    """Whether the rows can be found without their order."""

    @classmethod
    def of(cls, rows: RowArrays, tested: Mapping[str, np.ndarray]) -> Self:
        """Test `rows`, given the values of their `tested_arrays` at the positions to test."""
        frame = pd.DataFrame({name: values.tolist() for name, values in tested.items()})
        names = [name for name in frame if name not in rows.sensitive]
        ids = [name for name in names if "units" not in rows.attrs.get(name, {})]  # not times
        distinct = len(frame.drop_duplicates(ids)) if ids else 0
        has_ids = distinct >= min(len(frame), _FEWEST_IDS)
        if len(ids) == 1 and may_number_rows(tested[ids[0]].dtype, rows.attrs.get(ids[0], {})):
            has_ids = distinct == len(frame)  # joined frames count their rows several times over

        by_position, by_identity = [], dict[str, list[str]]()
        for key in rows.sensitive:
            attribute = rows.attrs[key]["long_name"]
            if "labels" not in rows.attrs[key]:
                frame[key] = np.ceil(_BANDS * frame[key].rank(pct=True))
            else:  # a row without a mixture has the code -1
                frame[key] = frame[key].where(frame[key] >= 0)
            # One person's rows share a group, which is no pattern of the order.
            if _tells((frame.drop_duplicates([*ids, key]) if has_ids else frame)[key]):
                by_position.append(attribute)
            for name in names:
                if _tells(_sorted_by(frame, name)[key]):
                    label = given_name(name, rows.attrs.get(name, {}))
                    by_identity.setdefault(label, []).append(attribute)
        return cls(by_position, by_identity, has_ids)

    def as_attrs(self) -> dict[str, Any]:
        """Return the attributes that store this in the array of S."""
        return {ORDER_TEST: json.dumps(asdict(self))}

    @classmethod
    def read(cls, attrs: Mapping[str, Any]) -> Self | None:
        """Return the test in the attributes of the array of S, or None if none was made."""
        return cls(**json.loads(attrs[ORDER_TEST])) if ORDER_TEST in attrs else None


def tested_arrays(rows: RowArrays) -> dict[str, np.ndarray]:
    """Return the positions to test in each attribute and identity, if there is a test."""
    if not rows.sensitive:
        return {}
    positions = _tested_rows(len(rows.arrays[COEFFICIENTS]))
    return {name: positions for name in rows.arrays if name not in (*COMPUTED, *ROW_NUMBERS)}


def _tested_rows(n: int) -> np.ndarray:
    """Return the positions to test among `n` rows, in ascending order. Both ends are among them."""
    if n <= _STRETCHES * _STRETCH_ROWS:
        return np.arange(n)
    starts = np.linspace(0, n - _STRETCH_ROWS, _STRETCHES).astype(np.int64)
    return np.add.outer(starts, np.arange(_STRETCH_ROWS)).ravel()


def _sorted_by(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    """Sort by an identity. An ID counts once, and the rows of a kind come in a random order."""
    rows = frame.drop_duplicates(name)
    if len(rows) < _FEWEST_IDS:
        rows = frame.sample(frac=1, random_state=0)
    return rows.sort_values(name, kind="stable")


def _tells(groups: pd.Series) -> bool:
    """Whether a sequence of groups is clearly unlike a random order of them."""
    codes = pd.factorize(groups.dropna())[0]
    if len(counts := np.bincount(codes)) < 2:
        return False
    if np.count_nonzero(np.diff(codes)) < len(counts) and np.sort(counts)[-2] >= _SORTED_ROWS:
        return True
    tests = [_runs(codes, counts, lag) for lag in _LAGS]
    tests += [_drift(codes, counts, windows) for windows in _WINDOWS if windows < len(codes)]
    p_values, effects = np.hstack(tests)
    return bool(((p_values < _FALSE_ALARMS / len(p_values)) & (effects > _LEAST_EFFECT)).any())


def _runs(codes: np.ndarray, counts: np.ndarray, lag: int) -> np.ndarray:
    """Test whether each group has too few or too many runs, among rows that are `lag` apart.

    The result has the shape (2, groups): the exact p-value, and the size of the autocorrelation.
    """
    n, codes = len(codes), np.concatenate([codes[start::lag] for start in range(lag)])
    runs = np.bincount(codes[np.diff(codes, prepend=-1) != 0])
    at_random = scipy.stats.hypergeom(n, n - counts + 1, counts)
    p_values = 2 * np.minimum(at_random.cdf(runs), at_random.sf(runs - 1))
    return np.array([p_values, np.abs(1 - runs * n / (counts * (n - counts + 1)))])


def _drift(codes: np.ndarray, counts: np.ndarray, windows: int) -> np.ndarray:
    """Test whether each group's share differs between so many windows of consecutive rows.

    The result has the shape (2, groups): the p-value, and the variance over the windows of the
    group's density less that of the other rows.
    """
    n, found = len(codes), np.zeros((windows, len(counts)))
    np.add.at(found, (np.arange(n) * windows // n, codes), 1)
    expected, others = np.outer(found.sum(axis=1), counts / n), 1 - counts / n
    statistics = ((found - expected) ** 2 / expected).sum(axis=0) / others
    enough = np.minimum(counts, n - counts) >= _ROWS_PER_WINDOW * windows
    p_values = np.where(enough, scipy.stats.chi2.sf(statistics, windows - 1), 1.0)
    return np.array([p_values, (statistics - windows + 1) / (counts * others)])
