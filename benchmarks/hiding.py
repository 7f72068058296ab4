"""What a default fair fit reveals of new rows, and what it costs in variance, time and memory.

    python -m benchmarks.hiding [--only tables|few|singly|quick|large|whole]

The tables, their splits and the classifiers that read the attribute back are those of
``benchmarks.leak``. Each figure is a mean over five seeds. The large store is kept in --dir.
"""

import json
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks import datasets, reporting
from benchmarks.datasets import Dataset
from benchmarks.fits import FAIRAA, warm_up
from benchmarks.leak import judge, read_back
from benchmarks.processes import measure
from benchmarks.reporting import Check
from benchmarks.stores import MIXTURE, ROW_BYTES, mixture_store, seconds_to_sum
from fairaa_dask import FairAA
from fairaa_dask.errors import DataWarning

SEEDS = 5
OVER_CHANCE, OVER_CHANCE_ON_FEW, MOST_SINGLY = 0.04, 0.06, 0.55
LEAST_VARIANCE = {"Adult, 5 numeric columns": 0.59, "Adult, with one-hot columns": 0.565}
MOST_LOST = {"ANSUR I": 0.015, "Adult, fitted on 1,000 rows": 0.06}
MORE_SECONDS, MAX_SLOWDOWN, MORE_READS, MAX_MIB = 1.5, 1.5, 1, 1024
MOST_READS, MOST_SUMS, MOST_COST = 4, 5, 0.015

Split = tuple[Dataset, Dataset]


@dataclass(frozen=True)
class Figures:
    """Means over the seeds, for rows that the fit never saw."""

    read_back: float
    margin: float
    chance: float
    stated: float
    """Chance plus the fit's own ``leak_``."""
    explained: float
    read_back_at_means: float
    """With equalize="means", for the first seed alone."""
    explained_at_means: float

    @classmethod
    def of(cls, split: Callable[[int], Split], seeds: int) -> "Figures":
        found = [judge(*split(seed), random_state=seed) for seed in range(seeds)]
        first = judge(*split(0), equalize="means")
        others = [explained_at_means(*split(seed), seed) for seed in range(1, seeds)]
        chance = first.read_back.chance
        return cls(
            read_back=np.mean([each.read_back.score for each in found]),
            margin=np.mean([each.read_back.margin for each in found]),
            chance=chance,
            stated=chance + np.mean([each.model.leak_ for each in found]),
            explained=np.mean([each.explained for each in found]),
            read_back_at_means=first.read_back.score,
            explained_at_means=np.mean([first.explained, *others]),
        )

    def checks(self, work: str, over_chance: float, interval: bool) -> Iterator[Check]:
        """Compare with the targets. With ``interval``, the read back may miss by its margin."""
        yield Check(
            work,
            f"read back within {over_chance} of chance" + ", give or take its interval" * interval,
            f"{self.read_back:.3f} ± {self.margin:.3f}, chance {self.chance:.3f}; the fit states "
            f"{self.stated:.3f}; at ZS = 0, {self.read_back_at_means:.3f}",
            self.read_back - self.chance <= over_chance + self.margin * interval,
        )
        measured = f"{self.explained:.3f}; at ZS = 0, {self.explained_at_means:.3f}"
        if least := LEAST_VARIANCE.get(work):
            yield Check(work, f"explained at least {least}", measured, self.explained >= least)
        elif most := MOST_LOST.get(work):
            met = self.explained_at_means - self.explained <= most
            yield Check(work, f"explained at most {most} less than at ZS = 0", measured, met)
        else:
            yield Check(work, "explained variance is stated", measured, True)


def explained_at_means(train: Dataset, new: Dataset, seed: int) -> float:
    model = FairAA(train.k, equalize="means", random_state=seed)
    model.fit(train.X, sensitive_features=train.groups)
    return model.score(new.X, sensitive_features=new.groups)


def adult_by_race() -> Split:
    train, new = (replace(x, groups=x.groups[:, 1]) for x in datasets.adult_split(race=True))
    return train, new


def adult_by_sex_and_age() -> Split:
    """Adult with its first column, age, as a second attribute: four bands of equal size."""
    train, new = datasets.adult_split()
    edges = np.quantile(train.X[:, 0], [0.25, 0.5, 0.75])
    train, new = (
        Dataset(x.X[:, 1:], np.column_stack([x.groups, edges.searchsorted(x.X[:, 0])]), x.k)
        for x in (train, new)
    )
    return train, new


def tables(small: bool) -> Iterator[Check]:
    splits = {
        "ANSUR II": lambda: datasets.held_out(datasets.ansur2()),
        "ANSUR I": lambda: datasets.held_out(datasets.ansur(complete=True)),
        "NHANES": lambda: datasets.held_out(datasets.nhanes_by_sex()),
        "Adult, 5 numeric columns": datasets.adult_split,
        "Adult, with one-hot columns": lambda: datasets.adult_split(one_hot=True),
        "Adult, by race": adult_by_race,
        "Adult, by sex × age bands": adult_by_sex_and_age,
    }
    for work in list(splits)[: 1 if small else None]:
        reporting.progress(work)
        split = splits[work]()
        figures = Figures.of(lambda _, split=split: split, 1 if small else SEEDS)
        yield from figures.checks(work, OVER_CHANCE, interval=True)


def few(small: bool) -> Iterator[Check]:
    """Fit on a few of Adult's rows, which differ with the seed."""
    train, new = datasets.adult_split()
    for rows in (300,) if small else (1_000, 300):

        def split(seed: int, rows: int = rows) -> Split:
            some = np.random.default_rng(seed).permutation(len(train.X))[:rows]
            tested = slice(1_000 if small else None)
            return (
                Dataset(train.X[some], train.groups[some], train.k),
                Dataset(new.X[tested], new.groups[tested], new.k),
            )

        reporting.progress(work := f"Adult, fitted on {rows:,} rows")
        figures = Figures.of(split, 1 if small else SEEDS)
        yield from figures.checks(work, OVER_CHANCE_ON_FEW, interval=False)


def singly(small: bool) -> Iterator[Check]:
    """Transform new rows one at a time, with no IDs."""
    (train, new), rows, scores = datasets.adult_split(), 200 if small else 5_000, []
    for seed in range(1 if small else SEEDS):
        model = FairAA(train.k, random_state=seed).fit(train.X, sensitive_features=train.groups)
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            S = [
                model.transform(new.X[[i]], sensitive_features=new.groups[[i]]) for i in range(rows)
            ]
        scores.append(read_back(np.vstack(S), new.groups[:rows]).score)
    work, score = f"{rows:,} Adult rows, one at a time", np.mean(scores)
    yield Check(work, f"read back at most {MOST_SINGLY}", f"{score:.3f}", score <= MOST_SINGLY)


def quick(rows: int) -> Iterator[Check]:
    """Time fits in memory of smooth rows, and of the same rows rounded so that they are tied."""
    smooth = datasets.Mixture(columns=10, k=4).draw(rows)
    warm_up(equalize="auto")
    for kind, X in (("smooth", smooth.X), ("tied", smooth.X.round())):

        def seconds(equalize: str, seed: int, X: np.ndarray = X) -> float:
            start = time.perf_counter()
            model = FairAA(smooth.k, equalize=equalize, random_state=seed)
            model.fit(X, sensitive_features=smooth.groups)
            return time.perf_counter() - start

        seconds("auto", 0)  # loads the classifiers and the kernels
        auto, means = (np.mean([seconds(x, i) for i in range(SEEDS)]) for x in ("auto", "means"))
        measured = f"{auto - means:.2f} s more: {auto:.2f} s against {means:.2f} s"
        target, met = f"at most {MORE_SECONDS} s more than ZS = 0", auto - means <= MORE_SECONDS
        yield Check(f"{rows:,} × 10, {kind}", target, measured, met, timed=True)


def large(folder: Path, rows: int) -> Iterator[Check]:
    """Run ``fairaa fit`` on the mixture store, at ZS = 0 and then with the default."""
    command = [*FAIRAA, "fit", mixture_store(folder, rows), "-k", MIXTURE.k, "--sensitive", "group"]
    command += ["--seed", 0, "--json", "--no-audit"]
    warm_up(equalize="auto")
    runs = []
    for equalize in ("means", "auto"):
        reporting.progress(f"fitting {rows:,} rows with --equalize {equalize}")
        with reporting.scratch(folder) as scratch:
            out = Path(scratch, "result.zarr")
            runs.append(measure([*command, "--equalize", equalize, "--out", out]))
    (means, auto), (before, after) = runs, (json.loads(run.stdout) for run in runs)

    work, reads = f"{rows:,} × {MIXTURE.columns}", (after["n_passes"], before["n_passes"])
    hiding = after["hiding"]
    measured = f"{hiding['leak']:.3f}, at a cost of {hiding['cost']:.3f}. {hiding['method']}"
    yield Check(work, f"leak_ at most {OVER_CHANCE}", measured, hiding["leak"] <= OVER_CHANCE)
    measured = "{} against {}".format(*reads)
    yield Check(
        work, f"at most {MORE_READS} more read", measured, reads[0] <= reads[1] + MORE_READS
    )
    peak, ratio = auto.peak_mib, auto.seconds / means.seconds
    yield Check(work, f"under {MAX_MIB:,} MiB", f"{peak:,.0f} MiB", peak < MAX_MIB, timed=True)
    measured = f"{ratio:.2f}: {auto.seconds:.0f} s against {means.seconds:.0f} s"
    target = f"at most {MAX_SLOWDOWN} times the time"
    yield Check(work, target, measured, ratio <= MAX_SLOWDOWN, timed=True)


def whole(folder: Path, rows: int) -> Iterator[Check]:
    """Run the default ``fairaa fit``, with its audit, beside Dask's ``X.sum()``."""
    store = mixture_store(folder, rows)
    command = [*FAIRAA, "fit", store, "-k", MIXTURE.k, "--sensitive", "group", "--seed", 0]
    warm_up(equalize="auto")
    summing = min(seconds_to_sum(store) for _ in range(2))  # the first fills the page cache
    with reporting.scratch(folder) as scratch:
        usage = measure([*command, "--json", "--out", Path(scratch, "result.zarr")])
    work, hiding = f"{rows:,} × {MIXTURE.columns}, all of it", json.loads(usage.stdout)["hiding"]
    met = hiding["leak"] <= OVER_CHANCE and hiding["cost"] <= MOST_COST
    measured = f"{hiding['leak']:.3f}, at a cost of {hiding['cost']:.3f}"
    target = f"leak_ at most {OVER_CHANCE}, at a cost of at most {MOST_COST}"
    yield Check(work, target, measured, met, timed=True)
    reads, sums = usage.bytes_read / (rows * ROW_BYTES), usage.seconds / summing
    measured = f"{reads:.2f}, as Linux counts bytes, in {usage.peak_mib:,.0f} MiB"
    yield Check(work, f"at most {MOST_READS} reads", measured, reads <= MOST_READS, timed=True)
    measured = f"{sums:.1f}: {usage.seconds:.1f} s against {summing:.1f} s"
    target = f"at most {MOST_SUMS} times `X.sum()`"
    yield Check(work, target, measured, sums <= MOST_SUMS, timed=True)


def main(argv: Sequence[str] | None = None) -> int:
    options = reporting.parser(__doc__)
    options.add_argument(
        "--only", nargs="+", choices=("tables", "few", "singly", "quick", "large", "whole")
    )
    args = options.parse_args(argv)
    parts = {"tables": tables(args.small), "few": few(args.small), "singly": singly(args.small)}
    if not datasets.has_real_data():
        parts = {name: iter([Check(name, "", datasets.NO_REAL_DATA, None)]) for name in parts}
    parts["quick"] = quick(300 if args.small else 50_000)
    parts["large"] = large(args.dir, 20_000 if args.small else 40_000_000)
    parts["whole"] = whole(args.dir, 20_000 if args.small else 40_000_000)
    checks = [check for name in args.only or parts for check in parts[name]]
    return reporting.report(checks, args.small)


if __name__ == "__main__":
    sys.exit(main())
