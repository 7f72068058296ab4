"""The costs that do not come from the rows: starting, compiling, and scheduling a large pass.

Compiling is the CPU time by which a first fit exceeds the second. Its target is set against release
0.1.0, so give --release a checkout of that: `git worktree add FOLDER bf9cf41`.

The pass is that of a 1 TB store of which only the metadata exist. Its graph is the real one, and a
real scheduler runs it on two worker processes, but its tasks read nothing. The scheduler and the
client share this process, whose CPU time is what is measured.
"""

import shutil
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import zarr
from distributed import default_client
from tlz import count

from benchmarks.processes import ROOT, measure
from benchmarks.reporting import Check, figure, parser, progress, report, scratch
from benchmarks.stores import MIXTURE, ROW_BYTES
from fairaa_dask.cli.cluster import connected
from fairaa_dask.execution.graphs import reduce_blocks
from fairaa_dask.inputs.adapters import as_data

LIBRARIES = "import dask.array, xarray, zarr, sklearn.base, numba, duckdb"
CHUNK_ROWS = 2**16
PARTS = ("start", "compile", "schedule")


def small_fits(folder: Path) -> dict[str, list[object]]:
    """Write tables of 100 rows, and return the command for each kind of default fit."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((100, 4)), columns=list("abcd"))
    tables = {
        "plain": table,
        "fair": table.assign(group=rng.choice(["x", "y"], len(table))),
        "plain with gaps": table.mask(rng.random(table.shape) < 0.05),
    }
    commands = {}
    for kind, rows in tables.items():
        rows.to_csv(file := folder / f"{kind}.csv", index=False)
        # With -P, the package comes from PYTHONPATH and not from the working folder.
        commands[kind] = [sys.executable, "-P", "-m", "fairaa_dask", "fit", file, "-k", 3]
        commands[kind] += ["--seed", 0, "--out", folder / "result.zarr", "--overwrite"]
    commands["fair"] += ["--sensitive", "group"]
    return commands


def start(folder: Path, runs: int) -> Iterator[Check]:
    fits, here = small_fits(folder), {"PYTHONPATH": str(ROOT)}
    commands = [sys.executable, "-c", LIBRARIES], fits["plain"], fits["fair"]
    measure(fits["fair"], here)  # compiles
    times = [[measure(command, here).seconds for command in commands] for _ in range(runs)]
    theirs, *ours = map(statistics.median, zip(*times, strict=True))
    for kind, seconds in zip(("plain", "fair"), ours, strict=True):
        measured = f"{seconds / theirs:.2f}: {figure(seconds)} s against {figure(theirs)} s"
        work = f"`fairaa fit` of 100 rows, {kind} ÷ importing its libraries"
        yield Check(work, "at most 0.9", measured, seconds <= 0.9 * theirs, timed=True)


def seconds_to_compile(command: Sequence[object], package: Path, folder: Path) -> float:
    """The CPU time by which a fit with an empty cache of kernels exceeds the next one."""
    shutil.rmtree(folder / "result.zarr", ignore_errors=True)  # another release may have written it
    with scratch(folder) as cache:
        env = {"PYTHONPATH": str(package), "NUMBA_CACHE_DIR": str(cache)}
        first, second = measure(command, env), measure(command, env)
    return first.cpu_seconds - second.cpu_seconds


def compiling(folder: Path, release: Path | None, runs: int) -> Iterator[Check]:
    packages = [ROOT, release.resolve()] if release else [ROOT]
    for kind, command in small_fits(folder).items():
        if kind == "plain with gaps":
            command += ["--missing", "ignore"]  # which was not the default in 0.1.0
        times = [[seconds_to_compile(command, x, folder) for x in packages] for _ in range(runs)]
        ours, *theirs = map(statistics.median, zip(*times, strict=True))
        measured, met = f"{figure(ours)} CPU s", None
        for before in theirs:
            measured = f"{ours / before:.2f}: {measured} against {figure(before)}"
            met = ours <= 0.5 * before
        work = f"compiling before a first fit of 100 rows, {kind}"
        yield Check(work, "at most half of 0.1.0's", measured, met, timed=True)


def empty_pass(folder: Path, size: float, runs: int) -> tuple[float, int, int]:
    """The CPU seconds, the tasks and the blocks of a pass over `size` bytes that reads nothing."""
    store, rows = zarr.open_group(folder / "empty.zarr", mode="w"), int(size / ROW_BYTES)
    shape, chunks = (rows, MIXTURE.columns), (CHUNK_ROWS, MIXTURE.columns)
    X = store.create_array("X", shape=shape, chunks=chunks, dtype="float32")
    z = store.create_array("z", shape=shape[:1], chunks=chunks[:1], dtype="int8")
    data, seconds = as_data(X, z), []
    values = dict.fromkeys(["scheduler", "scheduler_file", "wait", "memory_limit"])
    with connected(values | {"workers": 2, "threads": 1, "quiet": True}):
        for _ in range(runs):
            began = time.process_time()
            blocks = reduce_blocks(data, count, sum, lambda share: None)
            seconds.append(time.process_time() - began)
        tasks = default_client().cluster.scheduler.n_tasks // runs
    return statistics.median(seconds), tasks, blocks


def scheduling(folder: Path, size: float, runs: int) -> Check:
    median, tasks, blocks = empty_pass(folder, size, runs)
    work = f"the scheduler's and client's CPU time in a pass of {size / 1e12:g} TB"
    measured = f"{figure(median)} s, for {tasks:,} tasks and {blocks:,} blocks"
    return Check(work, "under 10 s", measured, median < 10, timed=True)


def main(argv: Sequence[str] | None = None) -> int:
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options.add_argument("--release", type=Path, help="A checkout of 0.1.0, to compile beside.")
    options.add_argument("--runs", type=int, default=3, help="How often each fit is compiled.")
    args = options.parse_args(argv)
    checks: list[Check] = []
    with scratch(args.dir) as name:
        folder = Path(name).resolve()
        if "start" in args.only:
            progress("starting the command")
            checks += start(folder, 1 if args.small else 9)
        if "compile" in args.only:
            progress("compiling")
            checks += compiling(folder, args.release, 1 if args.small else args.runs)
        if "schedule" in args.only:
            progress("scheduling")
            checks.append(scheduling(folder, *((1e9, 1) if args.small else (1e12, 3))))
    return report(checks, args.small)


if __name__ == "__main__":
    sys.exit(main())
