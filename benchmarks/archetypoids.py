"""How well `archetypoids=True` chooses its rows, and what it costs beside an ordinary fit.

On ANSUR I it is compared with a fixed target, and on 300 of those rows with ADA of the package
`archetypes`, whose rows are given their exact mixtures. The cost is measured on synthetic mixtures.
"""

import io
import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy.optimize import nnls

from benchmarks import datasets
from benchmarks.peers.running import install_peers
from benchmarks.reporting import Check, parser, print_table, progress, report, spread
from fairaa_dask import AA, FairAA

K, SUBSET_ROWS, ANSUR_TARGET = 4, 300, 0.414
SUM_WEIGHT = 1e4
"""Weighs the equation that makes a mixture add up to 1, for z-scored data."""
ADA = """
import io, sys, numpy as np
from archetypes import ADA
X = np.load(io.BytesIO(sys.stdin.buffer.read()))
k, seed = map(int, sys.argv[1:])
print(ADA(k, random_state=seed).fit(X).B_.argmax(axis=1).tolist())
"""


def error_share(X: np.ndarray, rows: Sequence[int]) -> float:
    """RSS/TSS of X, (n, d), with these rows as archetypes, found by SciPy alone."""
    system = np.vstack([X[rows].T, np.full(len(rows), SUM_WEIGHT)])
    rss = sum(nnls(system, np.append(x, SUM_WEIGHT))[1] ** 2 for x in X)
    return rss / np.square(X - X.mean(axis=0)).sum()


def our_error(X: np.ndarray, seed: int) -> float:
    model = AA(K, archetypoids=True, random_state=seed).fit(X)
    return error_share(X, model.arch_coefficients_.indices)


def ada_error(python: Path, X: np.ndarray, seed: int) -> float:
    progress(f"ADA, seed {seed}")
    np.save(stream := io.BytesIO(), X)
    command = [python, "-c", ADA, str(K), str(seed)]
    printed = subprocess.run(command, input=stream.getvalue(), stdout=subprocess.PIPE, check=True)
    return error_share(X, json.loads(printed.stdout.splitlines()[-1]))


def on_ansur(seeds: range, peers_python: Path | None) -> Iterator[Check]:
    X = datasets.ansur().X
    ours = [our_error(X, seed) for seed in seeds]
    target = f"under {ANSUR_TARGET} for every seed"
    yield Check("ANSUR I: RSS/TSS", target, spread(ours), max(ours) < ANSUR_TARGET)
    if peers_python:
        X = X[np.random.default_rng(0).choice(len(X), SUBSET_ROWS, replace=False)]
        ours = [our_error(X, seed) for seed in seeds]
        theirs = [ada_error(peers_python, X, seed) for seed in seeds]
        target = f"our worst no higher than ADA's best of {spread(theirs)}"
        met = max(ours) <= min(theirs) * (1 + 1e-9)
        yield Check(f"{SUBSET_ROWS} of its rows: RSS/TSS", target, spread(ours), met)


def costs(n: int) -> Iterator[list[str]]:
    data = datasets.Mixture(columns=16, k=K).draw(n)
    for estimator, settings in ((AA, {}), (FairAA, {"equalize": "means"})):
        for archetypoids in (False, True):
            name = f"{estimator.__name__}, {'archetypoids' if archetypoids else 'ordinary'}"
            progress(name)
            model, start = (
                estimator(K, archetypoids=archetypoids, random_state=0, **settings),
                time.process_time(),
            )
            model.fit(data.X, sensitive_features=data.groups)
            seconds, error = time.process_time() - start, 1 - model.explained_variance_ratio_
            yield [name, f"{error:.5f}", str(model.n_passes_), f"{seconds:.1f}"]


def main(argv: Sequence[str] | None = None) -> int:
    options = parser(__doc__)
    options.add_argument(
        "--peers-python", type=Path, help="a Python that has `archetypes`; by default one is made"
    )
    args = options.parse_args(argv)
    n = 20_000 if args.small else 1_000_000
    AA(K, random_state=0).fit(datasets.Mixture(columns=16, k=K).draw(100).X)  # loads the kernels
    print_table((f"{n:,} × 16, K = {K}", "RSS/TSS", "reads", "CPU seconds"), list(costs(n)))
    checks = [Check("ANSUR I", "needs FAIRAA_DATA", "", None)]
    if datasets.has_real_data() and args.small:
        checks = list(on_ansur(range(1), None))
    elif datasets.has_real_data():
        checks = list(on_ansur(range(3), args.peers_python or install_peers(args.dir / "peers")))
    return report(checks, args.small)


if __name__ == "__main__":
    sys.exit(main())
