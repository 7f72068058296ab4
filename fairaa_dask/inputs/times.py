"""Times for a person: their parts, and their labels at the resolution of their data."""

from __future__ import annotations

import datetime
from typing import Any

import cftime
import numpy as np
import pandas as pd

from fairaa_dask.deferred import xr

FIRST_TIMES = 256
"""So many of a coordinate's times show its resolution."""
_LENGTHS = {"year": 4, "month": 7, "day": 10, "minute": 16, "second": 19, "microsecond": 26}
"""How much of an ISO text gives a time to each unit. An hour is written with its minutes."""
_ORIGIN = "0000-01-01 00:00:00.000000"


def holds_times(values: np.ndarray) -> bool:
    """Tell whether an array holds dates or times, of NumPy, pandas or a cftime calendar."""
    first = next(iter(values.flat), None)
    return isinstance(first, np.datetime64 | datetime.datetime | cftime.datetime)


def part_of_times(times: Any, part: str) -> xr.DataArray | None:
    """Return a `part` of times, such as "month" or "season", or None if they have no such part."""
    found = getattr(getattr(xr.DataArray(times), "dt", None), part, None)
    return found if isinstance(found, xr.DataArray) else None


def time_labels(times: np.ndarray, among: Any = ()) -> list[str]:
    """Write (m,) times as 2009, 2009-03, 2009-03-14 or 2009-03-14 06:00, or finer.

    The resolution is that of these times together with `among`, which are more of the same data.
    """
    own = _as_objects(times)
    known = sorted({*own, *_as_objects(among[:FIRST_TIMES])} - {pd.NaT})
    length = _LENGTHS[next(unit for unit in _LENGTHS if _suffices(unit, known))]
    return ["no label" if time is pd.NaT else _iso(time)[:length] for time in own]


def _as_objects(times: Any) -> list[Any]:
    objects = pd.DatetimeIndex(times) if np.asarray(times).dtype.kind == "M" else times
    return [pd.NaT if pd.isna(time) else time for time in objects]


def _iso(time: Any) -> str:
    return str(time.isoformat(" ", "microseconds"))[: len(_ORIGIN)]


def _suffices(unit: str, times: list[Any]) -> bool:
    """Tell whether ascending times each begin a unit, or stand for one, as mid-month stamps do.

    They stand for years, months or days if each has its own, and most steps are the shortest.
    """
    length = _LENGTHS[unit]
    if all(_iso(time)[length:] == _ORIGIN[length:] for time in times):
        return len(times) > 1 or length >= _LENGTHS["day"]  # one 1 January is not yearly data
    if length > _LENGTHS["day"] or len(times) < 3:
        return False
    counts = [
        {"year": x.year, "month": 12 * x.year + x.month, "day": x.toordinal()}[unit] for x in times
    ]
    steps = np.diff(counts)
    return bool(steps.min() > 0 and (steps == steps.min()).mean() > 0.5)
