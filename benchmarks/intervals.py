"""How often 90% bootstrap intervals hold the archetypes of a very large fit.

The data are mixtures of K = 4 planted corners, with normal noise. Each of several populations is
fitted once on 1,000,000 rows, and on small draws with intervals. The coverage is the share of the
large fit's values that lie in their intervals.
"""

import sys
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from benchmarks.reporting import Check, parser, progress, report
from fairaa_dask import AA, bootstrap

K = 4
POPULATIONS = [(20, 0.15), (20, 0.6), (5, 0.15)]
"""The columns, and the noise's standard deviation."""


def draw(corners: np.ndarray, noise: float, n: int, rng: np.random.Generator) -> np.ndarray:
    return rng.dirichlet([0.4] * K, n) @ corners + rng.normal(0, noise, (n, corners.shape[1]))


def coverage(X: np.ndarray, large: np.ndarray, resamples: int) -> float:
    model = AA(K, random_state=0).fit(X)
    found = bootstrap(model, resamples)
    large = large[linear_sum_assignment(cdist(model.archetypes_, large))[1]]
    return float(((found["lower"] <= large) & (large <= found["upper"])).mean())


def main(argv: Sequence[str] | None = None) -> int:
    args = parser(__doc__).parse_args(argv)
    rows, sizes, seeds, resamples = (1_000_000, (300, 3_000), 10, 100)
    if args.small:
        rows, sizes, seeds, resamples = 10_000, (300,), 1, 20
    checks = []
    for columns, noise in POPULATIONS[: 1 if args.small else None]:
        found: dict[int, list[float]] = {n: [] for n in sizes}
        for seed in range(seeds):
            progress(f"{columns} columns, noise {noise}, seed {seed}")
            rng = np.random.default_rng([columns, seed])
            corners = rng.normal(0, 2, (K, columns))
            large = AA(K, random_state=0).fit(draw(corners, noise, rows, rng)).archetypes_
            for n in sizes:
                found[n].append(coverage(draw(corners, noise, n, rng), large, resamples))
        for n, shares in found.items():
            work, share = f"{n:,} × {columns}, noise {noise}: coverage", np.mean(shares)
            checks.append(Check(work, "at least 80%", f"{share:.0%}", share >= 0.8))
    return report(checks, args.small)


if __name__ == "__main__":
    sys.exit(main())
