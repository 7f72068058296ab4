"""The costs that do not come from the rows: starting the command, and scheduling a large pass.

The pass is that of a 1 TB store of which only the metadata exist. Its graph is the real one, and a
real scheduler runs it on two worker processes, but its tasks read nothing. The scheduler and the
client share this process, whose CPU time is what is measured.
"""

import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import zarr
from distributed import default_client
from tlz import count

from benchmarks.processes import measure
from benchmarks.reporting import Check, figure, parser, progress, report, scratch
from benchmarks.stores import MIXTURE, ROW_BYTES
from fairaa_dask.cli.cluster import connected
from fairaa_dask.execution.graphs import reduce_blocks
from fairaa_dask.inputs.adapters import as_data

LIBRARIES = "import dask.array, xarray, zarr, sklearn.base, numba, duckdb"
CHUNK_ROWS = 2**16


def start(folder: Path, runs: int) -> Check:
    table = pd.DataFrame(np.random.default_rng(0).random((100, 4)), columns=list("abcd"))
    table.to_csv(folder / "rows.csv", index=False)
    fit = [sys.executable, "-m", "fairaa_dask", "fit", folder / "rows.csv", "-k", 3, "--overwrite"]
    commands = [*fit, "--out", folder / "result.zarr"], [sys.executable, "-c", LIBRARIES]
    measure(commands[0])  # compiles
    times = [[measure(command).seconds for command in commands] for _ in range(runs)]
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    measured = f"{ours / theirs:.2f}: {figure(ours)} s against {figure(theirs)} s"
    work = "`fairaa fit` of 100 rows ÷ importing its libraries"
    return Check(work, "at most 0.9", measured, ours <= 0.9 * theirs, timed=True)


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
    args = parser(__doc__).parse_args(argv)
    with scratch(args.dir) as folder:
        progress("starting the command")
        checks = [start(Path(folder), 1 if args.small else 9)]
        progress("scheduling")
        checks += [scheduling(Path(folder), *((1e9, 1) if args.small else (1e12, 3)))]
    return report(checks, args.small)


if __name__ == "__main__":
    sys.exit(main())
