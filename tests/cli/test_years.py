"""A year is printed without a thousands separator."""

import re
from pathlib import Path

import numpy as np
import pandas as pd


def test_the_report_prints_years_as_years(command):
    rng = np.random.default_rng(0)
    years = {name: rng.integers(1950, 2000, 200) for name in ("born", "hired")}
    pd.DataFrame(years | {"pay": rng.uniform(2e4, 9e4, 200)}).to_csv("t.csv", index=False)
    options = "--sensitive born --sensitive-kind continuous --equalize means --seed 0 --no-audit"
    command(f"fit t.csv -k 3 {options} --out r.zarr")
    command("report r.zarr")
    page = Path("report.html").read_text(encoding="utf-8")
    assert re.search(r"under 19\d\d\b", Path("r.zarr/zarr.json").read_text(encoding="utf-8"))
    assert re.search(r">19\d\d<", page)
    assert re.search(r">\d\d,\d\d\d<", page)
    assert not re.search(r"[> ]1,9\d\d\b", page)
