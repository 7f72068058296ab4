"""How often a sweep suggests the planted K, what it suggests on real data, and what that costs.

The planted data are 1,000 mixtures, from Dirichlet(0.4), of K corners from N(0, 4) in 20 columns.
"""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from benchmarks import datasets
from benchmarks.reporting import Check, parser, print_table, progress, report
from fairaa_dask import sweep
from fairaa_dask.evaluation.held_out import HiddenEntries
from fairaa_dask.evaluation.table import Sweep, results_of

ROWS, COLUMNS = 1_000, 20
KS = range(2, 11)
NOISES = (0.15, 0.5, 1.0)
"""The noise's standard deviations. At 1 it is about half of the variance."""
RIGHT = 0.8


def planted(K: int, noise: float, seed: int) -> np.ndarray:
    rng = np.random.default_rng([seed, K, round(100 * noise)])
    corners = rng.normal(0, 2, (K, COLUMNS))
    return rng.dirichlet([0.4] * K, ROWS) @ corners + rng.normal(0, noise, (ROWS, COLUMNS))


def planted_check(noise: float, true_ks: Sequence[int], seeds: range, ks: range) -> Check:
    suggested = elbows = 0
    for K in true_ks:
        for seed in seeds:
            result = sweep(planted(K, noise, seed), ks, random_state=seed)
            progress(f"noise {noise}, K = {K}: {result.suggested_k}; elbow {result.elbow}")
            suggested += result.suggested_k == K
            elbows += result.elbow == K
    count = len(true_ks) * len(seeds)
    return Check(
        f"the suggested K, planted K = {true_ks[0]} to {true_ks[-1]}, noise {noise}",
        "right in at least 8 of 10",
        f"{suggested} of {count}; the elbow, {elbows}",
        suggested >= RIGHT * count,
    )


def held_out_seconds(result: Sweep) -> float:
    """The processor time of measuring all the held-out errors once more."""
    start, cells = time.process_time(), list(results_of(result).values())
    hidden = HiddenEntries.of(cells[0], max(KS))
    assert hidden is not None
    for cell in cells:
        hidden.errors(cell)
    return time.process_time() - start


def real_sets() -> Iterator[tuple[str, Any, dict[str, Any]]]:
    yield "ANSUR I", datasets.ansur(complete=True).X, {}
    second = datasets.ansur2()
    yield "ANSUR II", second.X, {}
    fair = {"sensitive_features": second.groups, "equalize": "means", "audit": False}
    yield "ANSUR II, fair by sex", second.X, fair
    yield "NHANES, with gaps", datasets.nhanes(), {"missing": "ignore", "standardize": True}


def real_rows() -> Iterator[tuple[str, ...]]:
    for name, X, params in real_sets():
        start = time.process_time()
        result = sweep(X, KS, random_state=0, **params)
        seconds = time.process_time() - start
        progress(f"{name}: {result.reason}")
        cost = f"{held_out_seconds(result):.1f} of {seconds:.1f}"
        yield name, str(result.elbow), str(result.suggested_k), cost


def main(argv: Sequence[str] | None = None) -> int:
    options = parser(__doc__)
    options.add_argument("--seeds", type=int, default=1, help="data sets for each K and noise")
    args = options.parse_args(argv)
    if args.small:
        return report([planted_check(0.5, [3, 4], range(1), range(2, 6))], args.small)
    checks = [planted_check(noise, range(3, 9), range(args.seeds), KS) for noise in NOISES]
    if datasets.has_real_data():
        print_table(("data", "elbow", "suggested K", "held-out errors, CPU seconds"), real_rows())
    return report(checks, args.small)


if __name__ == "__main__":
    sys.exit(main())
