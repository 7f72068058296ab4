"""The cost of a fit against the cost of reading X; growth with cores and rows; time to start.

The two stores take 11 GB in --dir and are kept. They must fit in the page cache. Times are medians.
"""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.fits import FAIRAA, fit_command, same_memory_check
from benchmarks.probes import Timings
from benchmarks.processes import measure
from benchmarks.reporting import Check, cores, figure, parser, progress, report, scratch
from benchmarks.stores import mixture_store

ROWS = 40_000_000
SMALL_ROWS = 150_000
PARTS = ("fit", "cores", "memory", "help", "compile")


def probe(*arguments: object, **options: Any) -> Any:
    command = [sys.executable, "-m", "benchmarks.probes", *arguments]
    return json.loads(measure(command, **options).stdout)


def time_stores(stores: Sequence[Path], repeats: int, n_cores: int) -> list[Timings]:
    progress(f"timing sums and fits, cores: {n_cores}")
    return [Timings(**each) for each in probe("time", repeats, *stores, cores=n_cores)]


def ratio_check(work: str, limit: float, ours: Sequence[float], base: Sequence[float]) -> Check:
    ratio = median(ours) / median(base)
    measured = f"{figure(ratio)}: {figure(median(ours))} s against {figure(median(base))} s"
    return Check(work, f"at most {limit:g}", measured, ratio <= limit, timed=True)


def fit_checks(rows: int, large: Timings, tenth: Timings) -> Iterator[Check]:
    work = f"a fair `fit` of {rows:,} rows"
    outcome = f"{'converged' if large.converged else 'not converged'}, {large.n_passes} reads"
    yield Check(work, "converged", outcome, large.converged)
    yield ratio_check("one solver pass ÷ `X.sum()`", 1.75, large.passes, large.sums)
    yield ratio_check(f"{work} ÷ `X.sum()`", 15, large.fits, large.sums)
    yield ratio_check(f"{work} ÷ one of {rows // 10:,}", 11, large.fits, tenth.fits)


def cores_check(store: Path, two: Timings, repeats: int) -> Check:
    work, target = "two cores against one", "at least 1.7 times as fast"
    if cores() < 2:
        return Check(work, target, "this machine has one core", met=None)
    (one,) = time_stores([store], repeats, n_cores=1)
    speed_up = median(one.fits) / median(two.fits)
    measured = f"{figure(speed_up)}; `X.sum()` gains {figure(median(one.sums) / median(two.sums))}"
    return Check(work, target, measured, speed_up >= 1.7, timed=True)


def memory_check(rows: int, stores: Sequence[Path], folder: Path) -> Check:
    with scratch(folder) as work:
        large, tenth = (fit_command(store, Path(work, store.name)) for store in stores)
    return same_memory_check(f"`fairaa fit`, {rows:,} rows against {rows // 10:,}", large, tenth)


def help_check(repeats: int) -> Check:
    commands = [*FAIRAA, "--help"], [sys.executable, "-c", "import numpy"]
    rounds = [[measure(command).seconds for command in commands] for _ in range(repeats)]
    ours, numpy = zip(*rounds, strict=True)
    return ratio_check('`fairaa --help` ÷ `python -c "import numpy"`', 2, ours, numpy)


def compile_checks(dtype: str, folder: Path, empty_cache: bool) -> Iterator[Check]:
    progress(f"counting compilations for {dtype}")
    with scratch(folder) as cache:
        env = {"NUMBA_CACHE_DIR": cache} if empty_cache else {}
        first, others = probe("compile", dtype, env=env)
        later = sum(probe("compile", dtype, env=env))
    work, counts = f"functions compiled after one fit of {dtype}", f"{others}; {first} by that fit"
    yield Check(f"{work}, by other kinds of fit", "none", counts, others == 0, timed=True)
    yield Check(f"{work}, in a later process", "none", str(later), later == 0)


def run(parts: Sequence[str], rows: int, repeats: int, folder: Path, small: bool) -> list[Check]:
    def stores() -> list[Path]:
        return [mixture_store(folder, rows), mixture_store(folder, rows // 10)]

    checks: list[Check] = []
    if "fit" in parts or "cores" in parts:
        large, tenth = time_stores(stores(), repeats, n_cores=2)
        checks += fit_checks(rows, large, tenth)
        if "cores" in parts:
            checks.append(cores_check(stores()[0], large, repeats))
    if "memory" in parts:
        checks.append(memory_check(rows, stores(), folder))
    if "help" in parts:
        checks.append(help_check(3 * repeats))
    if "compile" in parts:
        # Compiling from nothing takes too long for the small form.
        for dtype in ("float32",) if small else ("float32", "float64"):
            checks += compile_checks(dtype, folder, empty_cache=not small)
    return checks


def main(argv: Sequence[str] | None = None) -> int:
    options = parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="default: all")
    options.add_argument("--rows", type=int, help=f"in the large store (default: {ROWS:,})")
    options.add_argument("--repeats", type=int, help="of each timing (default: 3)")
    args = options.parse_args(argv)
    rows = args.rows or (SMALL_ROWS if args.small else ROWS)
    repeats = args.repeats or (1 if args.small else 3)
    return report(run(args.parts, rows, repeats, args.dir, args.small), args.small)


if __name__ == "__main__":
    sys.exit(main())
