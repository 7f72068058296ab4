"""The paper's experiments, plain against fair, in its three measures; then targets on its data.

The targets are the best known kernel objectives on `moons`, and for solver="pgd" the objectives of
the authors' package, `archetypes` 0.12.2. Each is recomputed from X, S and C, and with several
seeds the worst is judged. The tables are found through FAIRAA_DATA.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np
from sklearn.metrics.pairwise import rbf_kernel

import fairaa_dask
from benchmarks import datasets
from benchmarks.datasets import Dataset
from benchmarks.fits import EXACT, PLAIN, describe, fit
from benchmarks.quality import quarter_budget
from benchmarks.reporting import Check, parser, print_table, progress, report
from benchmarks.scoring import imbalance, score


def moons() -> Dataset:
    return replace(datasets._paper("moons"), k=8)


@dataclass(frozen=True)
class Experiment:
    """``lam`` is the paper's, and ``gamma`` is that of an RBF kernel."""

    load: Callable[[], Dataset]
    lam: float
    gamma: float | None = None


EXPERIMENTS = {
    "toy": Experiment(datasets.toy, 1),
    "blobs": Experiment(datasets.blobs, 1),
    "moons": Experiment(moons, 0.3, gamma=1.0),
    "ansur": Experiment(datasets.ansur, 1.5),
}
MOONS_BEST = {(1.0, PLAIN): 16.554, (1.0, 0.3): 69.12, (0.5, PLAIN): 6.022, (0.5, 0.3): 49.66}
ARCHETYPES_PACKAGE = {
    ("toy", PLAIN): 0.56,
    ("toy", 1): 33.98,
    ("blobs", PLAIN): 106.86,
    ("blobs", 1): 842.38,
    ("ansur", 1.5): 0.51547,  # as a share of TSS
}


def fit_kernel(data: Dataset, lam: float, gamma: float, seed: int = 0) -> Any:
    settings = {"n_archetypes": data.k, "kernel_params": {"gamma": gamma}, "random_state": seed}
    if lam == PLAIN:
        return fairaa_dask.KernelAA(**settings).fit(data.X)
    settings |= {"lam": None if lam == EXACT else lam, "equalize": "means", "trim": 0}
    model = fairaa_dask.FairKernelAA(**settings)
    return model.fit(data.X, sensitive_features=data.groups)


def measures(name: str) -> Iterator[list[str]]:
    experiment = EXPERIMENTS[name]
    data, gamma = experiment.load(), experiment.gamma
    for lam in (PLAIN, experiment.lam, EXACT):
        progress(f"{name}, {describe(lam)}")
        model = fit_kernel(data, lam, gamma) if gamma else fit(data, lam)
        audit = fairaa_dask.audit(model, data.X, sensitive_features=data.groups)
        (found,) = audit.attributes
        values = audit.explained_variance, found.mmd, found.logistic_accuracy, found.majority_share
        yield [name, describe(lam), *(f"{value:.3f}" for value in values), audit.verdict]


def moons_check(gamma: float, lam: float, seeds: range) -> Check:
    data, best = moons(), MOONS_BEST[gamma, lam]
    gram, work = rbf_kernel(data.X, gamma=gamma), f"moons, γ = {gamma:g}, {describe(lam)}"
    progress(work)

    def objective(seed: int) -> float:
        model = fit_kernel(data, lam, gamma, seed)
        S = model.coefficients_
        residual = np.eye(len(S)) - S @ model.arch_coefficients_.toarray()
        return float(np.vdot(residual @ gram, residual)) + lam * imbalance(data.groups, S)[0]

    worst = max(map(objective, seeds))
    measured = f"{worst:.5g} ({worst / best - 1:+.3%})"
    return Check(work, f"within 0.5% of {best:g}, or lower", measured, worst <= 1.005 * best)


def pgd_check(name: str, lam: float, seeds: range, *, passes: bool) -> Check:
    """These tables fit in memory, where both solvers read them once. Passes must be forced."""
    data, theirs = EXPERIMENTS[name].load(), ARCHETYPES_PACKAGE[name, lam]
    work = f"pgd, {name}, {describe(lam)}" + ", a quarter of the rows in memory" * passes
    progress(work)

    def objective(model: Any) -> float:
        found = score(data.X, data.groups, model.coefficients_, model.arch_coefficients_)
        return found.objective(lam) / (found.tss if name == "ansur" else 1)

    with dask.config.set(quarter_budget(len(data.X)) if passes else {}):
        worst = max((fit(data, lam, seed, solver="pgd") for seed in seeds), key=objective)
        cost = f"{worst.n_iter_} iterations" + ", not converged" * (not worst.converged_)
        if passes:
            cost += f", {worst.n_passes_} reads; the default solver {fit(data, lam).n_passes_}"
    ours = objective(worst)
    measured = f"{ours:.5g} ({ours / theirs:.3f} times); {cost}"
    return Check(work, f"at most 1.01 times {theirs:g}", measured, ours <= 1.01 * theirs)


def checks(seeds: range, small: bool) -> Iterator[Check]:
    for gamma, lam in [(0.5, PLAIN)] if small else MOONS_BEST:
        yield moons_check(gamma, lam, seeds)
    for name, lam in [("blobs", 1)] if small else ARCHETYPES_PACKAGE:
        yield pgd_check(name, lam, seeds, passes=False)
        if lam != PLAIN:
            yield pgd_check(name, lam, seeds[:1], passes=True)


def main(argv: Sequence[str] | None = None) -> int:
    options = parser(__doc__)
    options.add_argument("--only", choices=("table", "targets"), help="default: both")
    options.add_argument("--seeds", type=int, help="seeds for each target (default: 5)")
    args = options.parse_args(argv)
    if not datasets.has_real_data():
        options.error(datasets.NO_REAL_DATA)
    if args.only != "targets":
        rows = [row for name in (["toy"] if args.small else EXPERIMENTS) for row in measures(name)]
        header = ["data", "model", "explained variance", "squared MMD", "logistic accuracy"]
        print_table([*header, "largest group's share", "audit"], rows)
    if args.only == "table":
        return 0
    return report(checks(range(args.seeds or (1 if args.small else 5)), args.small), args.small)


if __name__ == "__main__":
    sys.exit(main())
