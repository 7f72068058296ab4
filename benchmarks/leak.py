"""What a fit with max_leak reveals of new rows, and what it costs in variance, time and memory.

    python -m benchmarks.leak [--only adult|blind|tables|large]

"Read back" is the best balanced accuracy of boosted trees, nearest neighbours, a small neural
network and a look-up table. They are trained on one half of the rows that the fit never saw, and
tested on the other. The large store is kept in --dir.
"""

import json
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors
from sklearn.neural_network import MLPClassifier
from sklearn.utils.class_weight import compute_sample_weight

from benchmarks import datasets, reporting
from benchmarks.datasets import Dataset
from benchmarks.fits import EQUAL_MEANS, FAIRAA, warm_up
from benchmarks.processes import measure
from benchmarks.reporting import Check
from benchmarks.stores import MIXTURE, mixture_store
from fairaa_dask import FairAA

MAX_LEAK = 0.03
MAX_READ_BACK, MAX_OVER_CHANCE, MAX_PARITY_GAP = 0.535, 0.04, 0.03
LEAST_VARIANCE = {"5 numeric columns": 0.58, "with one-hot columns": 0.56}
MOST_LOST_WHEN_BLIND = dict(zip(LEAST_VARIANCE, (0.05, 0.035), strict=True))
NEIGHBOURS = 25

LARGE_LEAK, MAX_MIB, MORE_READS, MAX_SLOWDOWN = 0.02, 1024, 2, 1.75


@dataclass(frozen=True)
class ReadBack:
    """The best classifier's balanced accuracy, with half the width of its 95% interval."""

    score: float
    margin: float
    chance: float

    def __str__(self) -> str:
        return f"{self.score:.3f} ± {self.margin:.3f}"


@dataclass(frozen=True)
class Judged:
    """A fit, with its mixtures S of new rows, what they reveal and the variance they explain."""

    model: FairAA
    S: np.ndarray
    read_back: ReadBack
    explained: float

    def __str__(self) -> str:
        cells = f", {self.model.n_cells_} cells" if self.model.n_cells_ else ""
        return f"{self.explained:.3f} (read back {self.read_back.score:.3f}{cells})"


def halves(labels: np.ndarray) -> list[np.ndarray]:
    """The positions of two random halves, with each label shared equally."""
    return train_test_split(np.arange(len(labels)), test_size=0.5, stratify=labels, random_state=0)


def guesses(S: np.ndarray, z: np.ndarray, new: np.ndarray) -> Iterator[np.ndarray]:
    """Each classifier's guess at the groups of ``new``. All weigh the groups equally."""
    w = compute_sample_weight("balanced", z)
    yield HistGradientBoostingClassifier(random_state=0).fit(S, z, w).predict(new)

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        network = MLPClassifier((32, 32), max_iter=100, random_state=0)
        network.fit((S - S.mean(axis=0)) / S.std(), z, sample_weight=w)
    yield network.predict((new - S.mean(axis=0)) / S.std())

    votes = np.eye(z.max() + 1)[z] * w[:, None]
    nearest = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(S).kneighbors(new)[1]
    yield votes[nearest].sum(axis=1).argmax(axis=1)

    distinct, entries = np.unique(np.vstack([S, new]).round(9), axis=0, return_inverse=True)
    table = np.zeros((len(distinct), votes.shape[1]))
    np.add.at(table, entries[: len(S)], votes)
    yield table[entries[len(S) :]].argmax(axis=1)


def read_back(S: np.ndarray, z: np.ndarray) -> ReadBack:
    train, test = halves(z)
    sizes = np.bincount(z[test])
    recalls = max(
        (
            np.bincount(z[test], each == z[test]) / sizes
            for each in guesses(S[train], z[train], S[test])
        ),
        key=np.mean,
    )
    error = np.sqrt((recalls * (1 - recalls) / sizes).sum()) / len(sizes)
    return ReadBack(recalls.mean(), 1.96 * error, 1 / len(sizes))


def judge(train: Dataset, new: Dataset, **settings: object) -> Judged:
    """Fit on one set of rows, and measure on the other."""
    model = FairAA(train.k, **{"random_state": 0, **settings})
    model.fit(train.X, sensitive_features=train.groups)
    S = model.transform(new.X, sensitive_features=None if model.blind else new.groups)
    rss, tss = (((new.X - fitted) ** 2).sum() for fitted in (S @ model.archetypes_, new.X.mean(0)))
    crossed = np.unique(new.groups, axis=0, return_inverse=True)[1]
    return Judged(model, S, read_back(S, crossed), 1 - rss / tss)


@cache
def judge_adult(setting: str, **settings: object) -> Judged:
    return judge(*datasets.adult_split(one_hot="one-hot" in setting), **settings)


def parity_gap(S: np.ndarray) -> tuple[float, float]:
    """The accuracy of boosted trees that predict income in adult.test, and their parity gap."""
    income, sex = datasets.adult_income(), datasets.adult_split()[1].groups
    train, test = halves(2 * income + sex)
    trees = HistGradientBoostingClassifier(random_state=0).fit(S[train], income[train])
    high = trees.predict(S[test])
    rates = np.bincount(sex[test], high) / np.bincount(sex[test])
    return (high == income[test]).mean(), np.ptp(rates)


def read_back_check(work: str, found: Judged) -> Check:
    met = found.read_back.score <= MAX_READ_BACK
    return Check(work, f"read back at most {MAX_READ_BACK}", str(found.read_back), met)


def adult(settings: Sequence[str]) -> Iterator[Check]:
    for setting in settings:
        work, least = f"Adult, {setting}", LEAST_VARIANCE[setting]
        found = judge_adult(setting, max_leak=MAX_LEAK)
        exact = judge_adult(setting, equalize="means")
        yield read_back_check(work, found)
        measured = f"{found}; at ZS = 0, {exact}"
        yield Check(work, f"explained at least {least}", measured, found.explained >= least)
        (accuracy, gap), before = parity_gap(found.S), parity_gap(exact.S)
        measured = (
            f"{gap:.3f} at accuracy {accuracy:.3f}; at ZS = 0, {before[1]:.3f} at {before[0]:.3f}"
        )
        yield Check(work, f"parity gap at most {MAX_PARITY_GAP}", measured, gap <= MAX_PARITY_GAP)


def blind(settings: Sequence[str]) -> Iterator[Check]:
    for setting in settings:
        work, most = f"Adult, {setting}, blind", MOST_LOST_WHEN_BLIND[setting]
        found = judge_adult(setting, max_leak=MAX_LEAK, blind=True)
        lost = judge_adult(setting, max_leak=MAX_LEAK).explained - found.explained
        yield read_back_check(work, found)
        yield Check(
            work, f"explained at most {most} less", f"{lost:.3f} less: {found}", lost <= most
        )


def tables(small: bool) -> Iterator[Check]:
    splits = {"ANSUR II": datasets.held_out(datasets.ansur2())}
    if not small:
        splits["ANSUR I"] = datasets.held_out(datasets.ansur(complete=True))
        splits["NHANES"] = datasets.held_out(datasets.nhanes_by_sex())
        splits["Adult, sex and race"] = datasets.adult_split(race=True)
    for name, split in splits.items():
        found, exact = judge(*split, max_leak=MAX_LEAK), judge(*split, equalize="means")
        read = found.read_back
        yield Check(
            name,
            f"read back within {MAX_OVER_CHANCE} of chance, give or take its interval",
            f"{read}, chance {read.chance:.2f}; explained {found}; at ZS = 0, {exact}",
            abs(read.score - read.chance) <= MAX_OVER_CHANCE + read.margin,
        )


def large(folder: Path, rows: int) -> Iterator[Check]:
    """Run ``fairaa fit`` on the mixture store, at ZS = 0 and then with a budget."""
    command = [*FAIRAA, "fit", mixture_store(folder, rows), "-k", MIXTURE.k, "--sensitive", "group"]
    command += ["--seed", 0, "--json", "--no-audit"]
    warm_up(max_leak=0.2)
    runs = []
    for option in (EQUAL_MEANS, ("--max-leak", LARGE_LEAK)):
        reporting.progress(f"fitting {rows:,} rows with {option[0]} {option[1]}")
        with reporting.scratch(folder) as scratch:
            runs.append(measure([*command, *option, "--out", Path(scratch, "result.zarr")]))
    (exact, bounded), (before, after) = runs, (json.loads(run.stdout) for run in runs)

    work, leak = f"{rows:,} × {MIXTURE.columns}, max_leak = {LARGE_LEAK}", after["leak"]
    explained = [each["explained_variance_ratio"] for each in (after, before)]
    measured = f"{leak['bound']:.4f}, with {leak['n_cells']:,} cells; "
    measured += "explained {:.4f}, against {:.4f} at ZS = 0".format(*explained)
    yield Check(work, "the count within the budget", measured, leak["bound"] <= 0.5 + LARGE_LEAK)
    reads = after["n_passes"], before["n_passes"]
    measured = "{} against {}".format(*reads)
    yield Check(
        work, f"at most {MORE_READS} more reads", measured, reads[0] <= reads[1] + MORE_READS
    )
    peak, ratio = bounded.peak_mib, bounded.seconds / exact.seconds
    yield Check(work, f"under {MAX_MIB:,} MiB", f"{peak:,.0f} MiB", peak < MAX_MIB, timed=True)
    measured = f"{ratio:.2f}: {bounded.seconds:.0f} s against {exact.seconds:.0f} s"
    yield Check(
        work, f"at most {MAX_SLOWDOWN} times the time", measured, ratio <= MAX_SLOWDOWN, timed=True
    )


def main(argv: Sequence[str] | None = None) -> int:
    options = reporting.parser(__doc__)
    options.add_argument("--only", nargs="+", choices=("adult", "blind", "tables", "large"))
    args = options.parse_args(argv)
    settings = list(LEAST_VARIANCE)[: 1 if args.small else None]
    parts = {"adult": adult(settings), "blind": blind(settings), "tables": tables(args.small)}
    if not datasets.has_real_data():
        parts = {name: iter([Check(name, "", datasets.NO_REAL_DATA, None)]) for name in parts}
    parts["large"] = large(args.dir, 20_000 if args.small else 40_000_000)
    checks = [check for name in args.only or parts for check in parts[name]]
    return reporting.report(checks, args.small)


if __name__ == "__main__":
    sys.exit(main())
