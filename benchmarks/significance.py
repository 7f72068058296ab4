"""How often `significance`, a sweep and `describe` find something, where it is and is not there.

The data have 1,000 rows and 10 columns. A cloud is normal, or t with 3 degrees of freedom, with
deviations from 3 down to 0.5 along random axes. A simplex mixes K corners from the unit cube
evenly, with noise of 0.05. Each kind is drawn 40 times for each K from 3 to 5.

`describe` gets 2,000 variables of each kind that are drawn apart from the rows, and the blood
cells' genes in ten random orders of the cells.
"""

import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks import datasets
from benchmarks.reporting import Check, parser, progress, report
from fairaa_dask import AA, describe, significance, sweep
from fairaa_dask.errors import DataWarning

ROWS, COLUMNS = 1_000, 10
LEVEL = 0.05


def normal_cloud(rng: np.random.Generator, K: int) -> np.ndarray:
    axes = np.linalg.qr(rng.normal(size=(COLUMNS, COLUMNS)))[0]
    return rng.normal(size=(ROWS, COLUMNS)) * np.linspace(3, 0.5, COLUMNS) @ axes


def t_cloud(rng: np.random.Generator, K: int) -> np.ndarray:
    return normal_cloud(rng, K) / np.sqrt(rng.chisquare(3, (ROWS, 1)) / 3)


def simplex(rng: np.random.Generator, K: int) -> np.ndarray:
    X = rng.dirichlet([1] * K, ROWS) @ rng.random((K, COLUMNS))
    return X + rng.normal(0, 0.05, X.shape)


def rejections(ks: Sequence[int], runs: int) -> Iterator[Check]:
    for number, draw in enumerate((normal_cloud, t_cloud, simplex)):
        for K in ks:
            progress(work := f"significance, {draw.__name__.replace('_', ' ')}, K = {K}")
            count = 0
            for seed in range(runs):
                X = draw(np.random.default_rng([number, K, seed]), K)
                count += significance(AA(K, n_init=1, random_state=seed).fit(X)).p_value <= LEVEL
            target, met = "at most 10%", count <= 0.1 * runs
            if draw is simplex:
                target, met = "at least 95%", count >= 0.95 * runs
            yield Check(work, f"rejects in {target}", f"{count} of {runs}", met)


def suggestions(runs: int) -> Iterator[Check]:
    noises = {
        "normal noise in 3 columns": lambda rng: rng.normal(size=(ROWS, 3)),
        "uniform noise in 3 columns": lambda rng: rng.random((ROWS, 3)),
        "a t cloud": lambda rng: t_cloud(rng, 0),
    }
    for name, draw in noises.items():
        progress(work := f"a sweep of K = 2 to 7 on {name}")
        options = {"stability": 0, "n_init": 1}
        sweeps = (
            sweep(draw(np.random.default_rng(seed)), range(2, 8), random_state=seed, **options)
            for seed in range(runs)
        )
        count = sum(each.suggested_k is not None for each in sweeps)
        yield Check(work, "a K in at most 10%", f"{count} of {runs}", count <= 0.1 * runs)


def level_check(name: str, described: Sequence[Any]) -> Check:
    p = np.concatenate([each["p_value"].values.ravel() for each in described])
    share = np.mean(p[~np.isnan(p)] < LEVEL)
    found = sum(int((each["fdr"] < LEVEL).sum()) for each in described)
    by_t_test = 0
    for each in described:
        r, df = (each["correlation"].dropna("variable").values, int(each["count"].max()) - 2)
        t_test = 2 * stats.t.sf(np.abs(r) * np.sqrt(df / (1 - r**2)), df)
        by_t_test += int((stats.false_discovery_control(t_test, axis=None) < LEVEL).sum())
    measured = f"{share:.1%}; {found} at an fdr under 0.05, and {by_t_test} by the t-test"
    return Check(f"describe, {name}", "3% to 7% under 0.05", measured, 0.03 <= share <= 0.07)


def levels(real: bool) -> Iterator[Check]:
    rng, shape = np.random.default_rng(0), (ROWS, 2_000)
    X = rng.dirichlet([0.1, 0.4, 0.4, 1], ROWS) @ rng.random((4, COLUMNS))
    model = AA(4, random_state=0).fit(X + rng.normal(0, 0.05, X.shape))
    unrelated = {
        "normal variables": rng.normal(size=shape),
        "counts of rare and common genes": rng.poisson(np.geomspace(0.002, 5, shape[1]), shape),
        "labels": pd.DataFrame(
            rng.choice(list("abcd"), (ROWS, 500), p=[0.6, 0.3, 0.09, 0.01])
        ).add_prefix("q"),
    }
    for name, variables in unrelated.items():
        yield level_check(name, [describe(model, variables)])
    weights = rng.lognormal(0, 0.8, ROWS)
    described = describe(model, rng.exponential(size=shape), sample_weight=weights)
    yield level_check("skewed variables with survey weights", [described])
    if real:
        cells = datasets.blood_cells()
        model = AA(4, random_state=0).fit(cells.obsm["X_pca"])
        shuffled = (cells.raw.X[rng.permutation(len(cells))] for _ in range(10))
        yield level_check("the blood cells' genes", [describe(model, x) for x in shuffled])


def main(argv: Sequence[str] | None = None) -> int:
    args = parser(__doc__).parse_args(argv)
    ks, runs, sweeps = ([3], 10, 1) if args.small else ([3, 4, 5], 40, 20)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # that the sources may lie outside the rows
        real = datasets.has_real_data() and not args.small
        checks = [*rejections(ks, runs), *suggestions(sweeps), *levels(real)]
    return report(checks, args.small)


if __name__ == "__main__":
    sys.exit(main())
