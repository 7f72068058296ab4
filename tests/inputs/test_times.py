"""Times are written at the resolution of their data, in any calendar."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from fairaa_dask.inputs.times import time_labels


@pytest.mark.parametrize("calendar", ["standard", "360_day", "noleap"])
@pytest.mark.parametrize(
    ("step", "shift", "label"),
    [
        ("YS", "0h", "2001"),
        ("YS", "181D", "2001"),
        ("QS", "45D", "2001-02"),
        ("MS", "0h", "2001-01"),
        ("MS", "372h", "2001-01"),
        ("7D", "0h", "2001-01-01"),
        ("D", "12h", "2001-01-01"),
        ("6h", "0h", "2001-01-01 00:00"),
        ("h", "30min", "2001-01-01 00:30"),
        ("10s", "0h", "2001-01-01 00:00:00"),
    ],
)
def test_regular_times(step, shift, label, calendar):
    times = xr.date_range("2001", periods=30, freq=step, calendar=calendar)
    times = (times + pd.Timedelta(shift).to_pytimedelta()).values
    assert time_labels(times[:1], times) == [label]


def test_irregular_dates_keep_their_days():
    dates = np.array(["2001-03-14", "2002-07-02", "NaT", "2005-01-30"], "M8[s]")
    assert time_labels(dates) == ["2001-03-14", "2002-07-02", "no label", "2005-01-30"]
