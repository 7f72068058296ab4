"""Time the scoring of one row by a default fair model of Adult, as a service would call it.

    FAIRAA_DATA=FOLDER python -m benchmarks.one_row

The model has K = 6, five numeric and five categorical columns, and an ID. It is saved and loaded.
Each figure is the median CPU time of `predict` over the first 500 rows, those with gaps too.
"""

import sys
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import reporting
from benchmarks.datasets import adult_table
from benchmarks.reporting import Check
from fairaa_dask import FairAA, load

MAX_MILLISECONDS = 5
CATEGORICAL = ["workclass", "marital", "occupation", "relationship", "race"]
NUMERIC = ["age", "education_years", "capital_gain", "capital_loss", "hours"]


def timed(model: Any, rows: Sequence[Any]) -> tuple[float, list[int]]:
    """Return the median milliseconds of a call, and each row's segment."""
    seconds, segments = [], []
    for row in rows:
        start = time.process_time()
        segments += model.predict(row).tolist()
        seconds.append(time.process_time() - start)
    return 1000 * float(np.median(seconds)), segments


def main(argv: Sequence[str] | None = None) -> int:
    args = reporting.parser(__doc__).parse_args(argv)
    warnings.simplefilter("ignore")
    table = adult_table()[[*NUMERIC, *CATEGORICAL, "sex"]].head(1000 if args.small else None)
    table["customer"] = [f"c{i}" for i in range(len(table))]
    model = FairAA(6, categorical=CATEGORICAL, id="customer", random_state=0)
    with reporting.scratch(args.dir) as folder:
        model.fit(table, sensitive_features="sex").save(Path(folder, "model.zarr"))
        model = load(Path(folder, "model.zarr"))
    first = table.head(20 if args.small else 500)
    dicts, expected = first.to_dict("records"), model.predict(first).tolist()
    forms = {
        "a dict": dicts,
        "a Series": [row for _, row in first.iterrows()],
        "a frame": [pd.DataFrame([row]) for row in dicts],
    }
    checks = []
    for form, rows in forms.items():
        milliseconds, segments = timed(model, rows)
        work, measured = f"one row as {form}", f"{milliseconds:.1f} ms"
        checks.append(Check(work, "as in a batch", f"{len(rows)} rows", segments == expected))
        if form == "a frame":
            checks.append(Check(work, "none", measured, True, timed=True))
        else:
            met = milliseconds < MAX_MILLISECONDS
            checks.append(Check(work, f"under {MAX_MILLISECONDS} ms", measured, met, timed=True))
    return reporting.report(checks, args.small)


if __name__ == "__main__":
    sys.exit(main())
