"""A fit at ZS = 0 with one wild entry, against the same fit without that entry's row.

The data are 2,000 noisy mixtures of 6 columns in two groups, and K is 5. Times are CPU seconds.
"""

import sys
import time
import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.fits import warm_up
from benchmarks.reporting import Check, figure, parser, progress, report
from fairaa_dask import FairAA
from fairaa_dask.errors import DataWarning

ROWS, COLUMNS, K = 2_000, 6, 5
WILD_ROW = 7


def mixtures(seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    corners, groups = 3 * rng.normal(size=(K, COLUMNS)), rng.integers(2, size=ROWS)
    shares = rng.gamma(rng.uniform(0.3, 1.0, (2, K))[groups])
    shares /= shares.sum(axis=1, keepdims=True)
    return shares @ corners + 0.1 * rng.normal(size=(ROWS, COLUMNS)), groups


def timed_fit(X: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """The seconds that a fit takes, and its explained variance."""
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        model = FairAA(K, equalize="means", random_state=0).fit(X, sensitive_features=groups)
    return time.process_time() - start, model.explained_variance_ratio_


def checks(seeds: range, powers: Sequence[int]) -> Iterator[Check]:
    data = [mixtures(seed) for seed in seeds]
    clean = np.transpose([timed_fit(*(np.delete(x, WILD_ROW, 0) for x in each)) for each in data])
    for power in powers:
        progress(work := f"one entry of 1e{power}")
        for X, _ in data:
            X[WILD_ROW, 2] = 10.0**power
        seconds, explained = np.transpose([timed_fit(X, groups) for X, groups in data])
        ratio, change = (seconds / clean[0]).max(), np.abs(explained - clean[1]).max()
        measured = f"{figure(ratio)} at worst over {len(seeds)} data sets"
        yield Check(work, "at most 5 times the time without it", measured, ratio <= 5, timed=True)
        yield Check(work, "explained variance within 0.01 of that", figure(change), change <= 0.01)


def main(argv: Sequence[str] | None = None) -> int:
    args = parser(__doc__).parse_args(argv)
    warm_up()
    found = checks(range(1), [3, 9]) if args.small else checks(range(5), range(3, 10))
    return report(list(found), args.small)


if __name__ == "__main__":
    sys.exit(main())
