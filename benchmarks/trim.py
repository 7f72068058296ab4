"""How near `trim=0.02` stays to planted archetypes when 1% of the rows are wild.

The data are mixtures of K = 4 corners in 20 columns. The distance is ‖A − T‖ / ‖T − mean(T)‖
between the archetypes A and the corners T, after matching.
"""

import sys
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from benchmarks.reporting import Check, figure, parser, progress, report
from fairaa_dask import AA
from fairaa_dask.errors import DataWarning

COLUMNS, K = 20, 4


def data_sets(n: int, seed: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    rng = np.random.default_rng(seed)
    corners, wild = rng.normal(0, 2, (K, COLUMNS)), rng.choice(n, n // 100, replace=False)
    clean = rng.dirichlet([0.4] * K, n) @ corners + rng.normal(0, 0.15, (n, COLUMNS))
    cells, clump = clean.copy(), clean.copy()
    cells[wild, rng.integers(COLUMNS, size=len(wild))] = -999
    clump[wild] = rng.normal(0, 15, COLUMNS) + rng.normal(0, 0.15, (len(wild), COLUMNS))
    return corners, {"clean": clean, "wild cells": cells, "one far clump": clump}


def fitted(X: np.ndarray, corners: np.ndarray, trim: float) -> tuple[float, int]:
    """The distance of a fit from the corners, and its reads."""
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        model = AA(K, trim=trim, random_state=0).fit(X)
    squares = cdist(model.archetypes_, corners, "sqeuclidean")
    spread = np.square(corners - corners.mean(axis=0)).sum()
    return np.sqrt(squares[linear_sum_assignment(squares)].sum() / spread), model.n_passes_


def checks(n: int, seeds: range) -> Iterator[Check]:
    found: dict[str, list[tuple[float, int]]] = {}
    for seed in seeds:
        progress(f"{n:,} rows, seed {seed}")
        corners, sets = data_sets(n, seed)
        found.setdefault("untrimmed", []).append(fitted(sets["clean"], corners, 0.0))
        for name, X in sets.items():
            found.setdefault(name, []).append(fitted(X, corners, 0.02))
    base, base_reads = np.mean(found.pop("untrimmed"), axis=0)
    for name, fits in found.items():
        work, (distance, reads) = f"{n:,} rows, {name}", np.mean(fits, axis=0)
        target = f"at most 1.5 times {figure(base)}, that of clean data untrimmed"
        yield Check(f"{work}: distance", target, figure(distance), distance <= 1.5 * base)
        target = f"at most 1 more than {figure(base_reads)}"
        yield Check(f"{work}: reads", target, figure(reads), reads <= base_reads + 1 + 1e-9)


def main(argv: Sequence[str] | None = None) -> int:
    args = parser(__doc__).parse_args(argv)
    sizes, seeds = ([3_000], range(1)) if args.small else ([3_000, 200_000], range(3))
    return report([check for n in sizes for check in checks(n, seeds)], args.small)


if __name__ == "__main__":
    sys.exit(main())
