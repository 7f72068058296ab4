"""The time of a fair fit with one wild cell, against the same fit without it.

The data are 2,000 noisy mixtures of 6 columns in two groups, and K is 5. Times are CPU seconds.
"""

import sys
import time
import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.fits import gap_check, warm_up
from benchmarks.reporting import Check, figure, parser, progress, report
from fairaa_dask import FairAA
from fairaa_dask.errors import DataWarning

ROWS, COLUMNS, K = 2_000, 6, 5


def mixtures(seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    corners, groups = 3 * rng.normal(size=(K, COLUMNS)), rng.integers(2, size=ROWS)
    shares = rng.gamma(rng.uniform(0.3, 1.0, (2, K))[groups])
    shares /= shares.sum(axis=1, keepdims=True)
    return shares @ corners + 0.1 * rng.normal(size=(ROWS, COLUMNS)), groups


def timed_fit(X: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """The seconds that a fit takes, and its gap as recomputed from S."""
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        S = FairAA(K, random_state=0).fit_transform(X, sensitive_features=groups)
    seconds = time.process_time() - start
    return seconds, max(np.abs(S[groups == g].mean(0) - S.mean(0)).max() for g in (0, 1))


def checks(seeds: range, powers: Sequence[int]) -> Iterator[Check]:
    data = [mixtures(seed) for seed in seeds]
    clean = [timed_fit(X, groups)[0] for X, groups in data]
    for power in powers:
        progress(work := f"one cell of 1e{power}")
        for X, _ in data:
            X[7, 2] = 10.0**power
        seconds, gaps = np.transpose([timed_fit(X, groups) for X, groups in data])
        ratio = (seconds / clean).max()
        measured = f"{figure(ratio)} at worst over {len(seeds)} data sets"
        yield Check(work, "at most 5 times the time without it", measured, ratio <= 5, timed=True)
        yield gap_check(work, gaps.max())


def main(argv: Sequence[str] | None = None) -> int:
    args = parser(__doc__).parse_args(argv)
    warm_up()
    found = checks(range(1), [3, 9]) if args.small else checks(range(5), range(3, 10))
    return report(list(found), args.small)


if __name__ == "__main__":
    sys.exit(main())
