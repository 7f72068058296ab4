"""`missing="ignore"`: planted archetypes, hidden cells of NHANES, and the cost on a large store.

The large row keeps two stores of 2.6 GB each in --dir, and its times are medians of three
runs. The sparse row fits counts that have no gaps. Use --only to run some of the four parts.
"""

import json
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial
from operator import attrgetter
from pathlib import Path

import numpy as np
import zarr
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from benchmarks import wide
from benchmarks.cliffs import timed
from benchmarks.datasets import NO_REAL_DATA, has_real_data, nhanes
from benchmarks.fits import EQUAL_MEANS, FAIRAA, warm_up
from benchmarks.processes import Usage, measure
from benchmarks.reporting import Check, figure, parser, progress, report, scratch
from benchmarks.speed import ratio_check
from benchmarks.stores import CHUNK_ROWS, MIXTURE, mixture_store, seconds_to_sum
from fairaa_dask import AA

K, COLUMNS = 4, 20
MARGINS = {0.3: 0.01, 0.6: 0.02}
"""For each share of missing cells, how much farther from the corners the archetypes may lie."""
MAX_READS = 15
PARTS = ("planted", "nhanes", "large", "sparse")


def hidden(X: np.ndarray, share: float, seed: int = 1) -> np.ndarray:
    """X with each cell missing by its own draw."""
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def distance(A: np.ndarray, corners: np.ndarray) -> float:
    """‖A − T‖ / ‖T − mean(T)‖, after matching the archetypes A to the corners T, both (K, d)."""
    squares = cdist(A, corners, "sqeuclidean")
    error = squares[linear_sum_assignment(squares)].sum()
    return float(np.sqrt(error) / np.linalg.norm(corners - corners.mean(axis=0)))


def planted_checks(rows: int) -> Iterator[Check]:
    rng = np.random.default_rng(0)
    corners = rng.normal(0, 2, (K, COLUMNS))
    X = rng.dirichlet([0.4] * K, rows) @ corners + rng.normal(0, 0.15, (rows, COLUMNS))
    whole = distance(AA(K, random_state=0).fit(X).archetypes_, corners)
    for share, margin in MARGINS.items():
        progress(work := f"{rows:,} planted rows, {share:.0%} missing")
        ignoring, filling = (
            AA(K, missing=missing, random_state=0).fit(hidden(X, share))
            for missing in ("ignore", "mean")
        )
        ours, mean = (distance(model.archetypes_, corners) for model in (ignoring, filling))
        yield Check(
            f"{work}: distance",
            f"at most {margin} above that without gaps",
            f'{ours:.3f}, against {whole:.3f} without gaps and {mean:.3f} for "mean"',
            ours <= whole + margin,
        )
        reads, met = ignoring.n_passes_, ignoring.converged_ and ignoring.n_passes_ <= MAX_READS
        yield Check(f"{work}: reads", f"converged in at most {MAX_READS}", str(reads), met)


def nhanes_check() -> Check:
    work, target = "NHANES: error on a hidden tenth of the cells", 'lower than for "mean"'
    if not has_real_data():
        return Check(work, target, NO_REAL_DATA, None)
    truth = nhanes()
    X = hidden(truth, 0.1)
    kept = ~np.isnan(X).all(axis=1)
    truth, X = truth[kept], X[kept]

    def error(estimates: np.ndarray) -> float:
        residuals = (estimates - truth) / np.nanstd(truth, axis=0)
        return float(np.sqrt(np.nanmean(residuals[np.isnan(X)] ** 2)))

    models = (AA(K, missing=each, standardize=True, random_state=0) for each in ("ignore", "mean"))
    ours, mean = (error(model.inverse_transform(model.fit_transform(X))) for model in models)
    measured = (
        f'{ours:.3f} deviations, against {mean:.3f} for "mean" and '
        f"{error(np.nanmean(X, axis=0)):.3f} for the columns' means, on {len(X):,} rows"
    )
    return Check(work, target, measured, ours < mean)


def store_with_gaps(complete: Path) -> Path:
    """Return the copy of a store in which 1% of the cells are missing, writing it if need be."""
    path = complete.with_stem(f"{complete.stem}-gaps")
    if not path.exists():
        progress(f"writing {path}")
        unfinished = shutil.copytree(complete, path.with_suffix(".unfinished"), dirs_exist_ok=True)
        X = zarr.open_array(unfinished / "X", mode="r+")
        for start in range(0, X.shape[0], CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            X[rows] = hidden(np.asarray(X[rows]), 0.01, start)
        unfinished.rename(path)
    return path


def timed_fit(store: Path, result: Path, missing: str) -> Usage:
    seconds_to_sum(store)  # Brings it into the page cache.
    command = [*FAIRAA, "fit", store, "-k", MIXTURE.k, "--sensitive", "group", "--out", result]
    command += [*EQUAL_MEANS, "--missing", missing, "--seed", 0, "--no-audit", "--json"]
    return measure([*command, "--overwrite"])


def large_checks(rows: int, folder: Path, runs: int) -> Iterator[Check]:
    store, work = mixture_store(folder, rows), f"{rows:,} × {MIXTURE.columns}, 1% missing"
    cases = (store, "error"), (store, "ignore"), (store_with_gaps(store), "ignore")
    with scratch(folder) as results:
        result = Path(results) / "result.zarr"
        usages = [[timed_fit(x, result, missing) for x, missing in cases] for _ in range(runs)]
    whole, idle, ours = (
        sorted(each, key=attrgetter("seconds"))[runs // 2] for each in zip(*usages, strict=True)
    )
    facts, peak = json.loads(ours.stdout), ours.peak_mib
    yield Check(f"{work}: reads", "converged", str(facts["n_passes"]), facts["converged"])
    yield Check(f"{work}: peak memory", "under 1 GiB", f"{peak:.0f} MiB", peak < 1024, timed=True)
    for what, used, most in ((work, ours, 1.5), (f"{rows:,} rows, none missing", idle, 1.05)):
        ratio = used.seconds / whole.seconds
        measured = f"{ratio:.2f}: {figure(used.seconds)} s against {figure(whole.seconds)} s"
        measured += f"; {used.cpu_seconds / whole.cpu_seconds:.2f} in CPU time"
        yield Check(
            f'{what}: time ÷ that of "error"',
            f"at most {most}",
            measured,
            ratio <= most,
            timed=True,
        )


def sparse_checks(shape: wide.Shape, runs: int) -> Iterator[Check]:
    X, _ = wide.draw(shape, shape.n, 0)
    models = [AA(shape.K, missing=each, random_state=0) for each in ("error", "ignore")]
    same = np.array_equal(*(model.fit(X).archetypes_ for model in models))  # which also compiles
    work = f"sparse {shape.n:,} × {shape.d:,}, none missing"
    yield Check(work, 'the archetypes of "error"', "the same" if same else "others", same)
    fits = [partial(model.fit, X) for model in models]
    rounds = [[timed(fit, time.perf_counter)[0] for fit in fits] for _ in range(runs)]
    whole, idle = zip(*rounds, strict=True)
    yield ratio_check(f'{work}: time ÷ that of "error"', 1.05, idle, whole)


def main(argv: Sequence[str] | None = None) -> int:
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options.add_argument("--rows", type=int, default=10_000_000, help="Of the large store.")
    args = options.parse_args(argv)
    warm_up()
    checks: list[Check] = []
    if "planted" in args.only:
        checks += planted_checks(3_000 if args.small else 200_000)
    if "nhanes" in args.only:
        checks.append(nhanes_check())
    if "large" in args.only:
        checks += large_checks(2_000 if args.small else args.rows, args.dir, 1 if args.small else 3)
    if "sparse" in args.only:
        shape = wide.MATRICES[0]
        checks += sparse_checks(shape.small(), 1) if args.small else sparse_checks(shape, 5)
    return report(checks, args.small)


if __name__ == "__main__":
    sys.exit(main())
