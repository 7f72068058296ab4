"""How often 90% bootstrap intervals hold the mean fit over samples of the same size.

Each population is sampled and fitted 60 times. The first 20 fits get intervals from 49 refits, and
the coverage is the share of them that hold the mean of the other 59 fits' matching archetypes.

Planted rows mix four corners, with normal noise. In the series, the mixtures and the noise have an
autocorrelation of 0.8. A look-alike of the blood cells draws each kind of cell from a normal
distribution with that kind's mean and covariance.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.signal import lfilter
from scipy.spatial.distance import cdist
from scipy.stats import gamma, norm

from benchmarks import datasets
from benchmarks.reporting import Check, parser, progress, report
from fairaa_dask import AA, bootstrap

Population = Callable[[np.random.Generator], Any]
TARGET = (0.85, 0.96)
AUTOCORRELATION = 0.8


def corners(columns: int) -> np.ndarray:
    return np.random.default_rng(columns).normal(0, 2, (4, columns))


def planted(n: int, columns: int, noise: float) -> Population:
    V = corners(columns)
    return lambda rng: rng.dirichlet([0.4] * 4, n) @ V + rng.normal(0, noise, (n, columns))


def series(rng: np.random.Generator) -> pd.DataFrame:
    shocks = rng.normal(0, np.sqrt(1 - AUTOCORRELATION**2), (1_100, 24))
    normal = lfilter([1], [1, -AUTOCORRELATION], shocks, axis=0)[100:]
    S = gamma.ppf(norm.cdf(normal[:, :4]), 0.4)
    X = S / S.sum(axis=1, keepdims=True) @ corners(20) + 0.6 * normal[:, 4:]
    return pd.DataFrame(X, pd.date_range("2001", periods=len(X)))


def look_alike(X: np.ndarray, kinds: np.ndarray) -> Population:
    groups = [X[kinds == kind].astype(float) for kind in np.unique(kinds)]

    def draw(rng: np.random.Generator) -> Iterator[np.ndarray]:
        counts = rng.multinomial(len(X), [len(rows) / len(X) for rows in groups])
        for rows, count in zip(groups, counts, strict=True):
            weights = rng.normal(0, (len(rows) - 1) ** -0.5, (count, len(rows)))
            yield rows.mean(axis=0) + weights @ (rows - rows.mean(axis=0))

    return lambda rng: np.vstack(list(draw(rng)))


def populations() -> Iterator[tuple[str, Population, dict[str, Any]]]:
    for columns, noise in (20, 0.15), (20, 0.6), (5, 0.15):
        for n in 300, 3_000:
            yield f"{n:,} × {columns}, noise {noise}", planted(n, columns, noise), {}
    yield "a series of 1,000 × 20, noise 0.6", series, {}
    yield "300 × 20, noise 0.15, enclose", planted(300, 20, 0.15), {"enclose": True}
    if datasets.has_real_data():
        cells = datasets.blood_cells()
        kinds, components = cells.obs["bulk_labels"].cat.codes.to_numpy(), cells.obsm["X_pca"]
        yield "cells, 50 components", look_alike(components, kinds), {}
        yield (
            "cells, 10 components, K = 5",
            look_alike(components[:, :10], kinds),
            {"n_archetypes": 5},
        )
        yield "cells, 765 genes", look_alike(cells.X, kinds), {}


def measured(
    draw: Population, params: dict[str, Any], fits: int, runs: int, resamples: int
) -> tuple[float, float]:
    """The coverage, and the median width as a multiple of the width that the fits' spread needs."""
    params = {"n_archetypes": 4, "scale": "none", "random_state": 0} | params
    archetypes, bounds = [], []
    for seed in range(fits):
        model = AA(**params).fit(draw(np.random.default_rng([1, seed])))
        archetypes.append(model.archetypes_)
        if seed < runs:
            bounds.append(bootstrap(model, resamples).to_array().values)
    mean = archetypes[0]
    for _ in range(3):
        orders = [linear_sum_assignment(cdist(mean, A, "sqeuclidean"))[1] for A in archetypes]
        matched = np.array([A[order] for A, order in zip(archetypes, orders, strict=True)])
        mean = matched.mean(axis=0)
    others = (fits * mean - matched[:runs]) / (fits - 1)
    lower, upper = np.stack([x[:, at] for x, at in zip(bounds, orders, strict=False)], axis=1)
    needed = 2 * np.quantile(np.abs(matched - mean), 0.9, axis=0)
    return np.mean((lower <= others) & (others <= upper)), np.median((upper - lower) / needed)


def main(argv: Sequence[str] | None = None) -> int:
    options = parser(__doc__)
    options.add_argument("--only", default="", help="the populations whose name has this text")
    args, checks = options.parse_args(argv), []
    chosen = [next(populations())] if args.small else populations()
    for name, draw, params in chosen:
        if args.only in name:
            held, width = measured(draw, params, *((30, 10, 20) if args.small else (60, 20, 49)))
            progress(text := f"{held:.1%}, at {width:.2f} times the width needed")
            checks.append(Check(name, "hold 85% to 96%", text, TARGET[0] <= held <= TARGET[1]))
    return report(checks, args.small)


if __name__ == "__main__":
    sys.exit(main())
