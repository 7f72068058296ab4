"""Simulate a default `fairaa fit` of 1 TB on 100 workers, with the audit and the writing of S.

First the command really runs, on two workers and 10 GB in the page cache. Of each read it records
the parameters, a task's result, and the workers' time for a block. Each read is then made again on
a larger store whose chunk files are empty. The graph, the parameters, the scheduler, the client and
the joining of results are the real ones, but a task sleeps for its blocks' time and returns the
recorded result. The time that the real command spent outside its reads is added. To check the
method, the real run is simulated too, at its own size on two workers.

Left out are the storage, which must keep up with the workers; the network's latency; starting the
workers and loading compiled code there; and any pass that more rows might add. The 100 workers are
threads of one process on this machine, so their own overheads count in full and one after another.

The real store takes 10 GB in --dir and is kept. The result needs 1.3 GB more while this runs.
"""

import asyncio
import contextlib
import io
import logging
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import dask
import zarr
from distributed import Client, LocalCluster, Worker

from benchmarks.processes import measure
from benchmarks.reporting import Check, figure, parser, print_table, progress, report, scratch
from benchmarks.stores import CHUNK_ROWS, MIXTURE, ROW_BYTES, mixture_store, seconds_to_sum
from fairaa_dask import cli
from fairaa_dask.cli.cluster import connected
from fairaa_dask.execution.graphs import reduce_blocks
from fairaa_dask.execution.preflight import check_cluster
from fairaa_dask.inputs.adapters import as_data
from fairaa_dask.inputs.data import Block
from fairaa_dask.passes import attributes, reader

ROWS, SMALL_ROWS = 40_000_000, 150_000
TERABYTE, WORKERS, TARGET_SECONDS = 1e12, 100, 90
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
# Each worker samples its own process many times a second, and 100 of them would do little else.
UNWATCHED = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.memory.monitor-interval": "1h",
}
IMPORTS = "import fairaa_dask.cli, fairaa_dask.evaluation.auditor, fairaa_dask.loading, distributed"


@dataclass(frozen=True)
class Timed:
    """The result of some tasks, with their time, their rows and the first task's own result."""

    result: Any
    seconds: float
    rows: int
    example: Any


@dataclass(frozen=True)
class Recorded:
    """One read of the real run: the arguments of `reduce_blocks`, and what it cost."""

    function: Callable[..., Any]
    combine: Callable[..., Any]
    options: dict[str, Any]
    seconds: float
    seconds_a_row: float
    example: Any

    @property
    def name(self) -> str:
        if not self.options.get("features", True):
            return "the groups alone"
        if self.options.get("identities"):
            return "writing S"
        part = f", 1/{step} of the rows" if (step := self.options["part"].step) else ""
        return type(self.function.scans[0]).__name__ + part


def timed(function: Callable[..., Any], blocks: Iterable[Block]) -> Timed:
    began, blocks = time.perf_counter(), list(blocks)
    result = function(blocks)
    return Timed(result, time.perf_counter() - began, sum(map(len, blocks)), result)


def join_timed(combine: Callable[..., Any], parts: list[Timed]) -> Timed:
    seconds, rows = sum(part.seconds for part in parts), sum(part.rows for part in parts)
    return Timed(combine([part.result for part in parts]), seconds, rows, parts[0].example)


def asleep(read: Recorded, blocks: Iterable[Block]) -> Any:
    time.sleep(read.seconds_a_row * sum(map(len, blocks)))
    return read.example


def join_examples(combine: Callable[..., Any], parts: list[Any]) -> Any:
    """Do the work of joining. Copies of one sample would pile up, so only one goes on."""
    combine(parts)
    return parts[0]


def command(store: Path, out: Path) -> float:
    """Run `fairaa fit` in this process, on its cluster, and return the seconds."""
    options = ["-k", MIXTURE.k, "--sensitive", "group", "--seed", 0, "--quiet", "--overwrite"]
    began = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        cli.main(list(map(str, ["fit", store, *options, "--out", out])), standalone_mode=False)
    return time.perf_counter() - began


def real_run(store: Path, small: Path, work: Path) -> tuple[float, list[Recorded]]:
    """The command's seconds on two workers of one thread, and its reads."""
    reads = []

    def recording(data: Any, function: Any, combine: Any, advance: Any, **options: Any) -> Any:
        began, task, join = (
            time.perf_counter(),
            partial(timed, function),
            partial(join_timed, combine),
        )
        total = reduce_blocks(data, task, join, advance, **options)
        cost = time.perf_counter() - began, total.seconds / total.rows
        reads.append(Recorded(function, combine, options, *cost, total.example))
        return total.result

    values = dict.fromkeys(["scheduler", "scheduler_file", "wait", "memory_limit"])
    with connected(values | {"workers": 2, "threads": 1, "quiet": True}):
        command(small, work / "small.zarr")  # loads the compiled code
        seconds_to_sum(store)  # brings it into the page cache
        with (
            mock.patch.object(reader, "reduce_blocks", recording),
            mock.patch.object(attributes, "reduce_blocks", recording),
        ):
            return command(store, work / "result.zarr"), reads


def serve(address: str, count: int) -> None:
    """Run so many workers of one thread, until the scheduler closes."""

    async def worker() -> None:
        async with Worker(address, nthreads=1, memory_limit=0, dashboard=False, **LOOPBACK) as each:
            await each.finished()

    async def workers() -> None:
        await asyncio.gather(*(worker() for _ in range(count)))

    logging.disable(logging.CRITICAL)
    with dask.config.set(UNWATCHED):
        asyncio.run(workers())


@contextlib.contextmanager
def cluster_of(count: int) -> Iterator[Client]:
    with (
        LocalCluster(n_workers=0, silence_logs=logging.CRITICAL, **LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        context = multiprocessing.get_context("spawn")
        process = context.Process(target=serve, args=(cluster.scheduler_address, count))
        process.start()
        try:
            client.wait_for_workers(count, timeout=120)
            yield client
        finally:
            process.kill()
            process.join()


def hollow_store(path: Path, rows: int) -> Path:
    """Write a store of the real one's layout, whose chunk files are empty."""
    root = zarr.open_group(path, mode="w")
    for name, rest, dtype in (("X", (MIXTURE.columns,), "float32"), ("group", (), "int8")):
        array = root.create_array(
            name, shape=(rows, *rest), chunks=(CHUNK_ROWS, *rest), dtype=dtype
        )
        for i in range(array.nchunks):
            file = path / name / array.metadata.encode_chunk_key((i, *[0] * len(rest)))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
    return path


def simulated(reads: list[Recorded], rows: int, workers: int, work: Path) -> list[float]:
    """The seconds to open and check a store of so many rows, and then those of each read."""
    progress(f"simulating {rows * ROW_BYTES / 1e9:,.3g} GB on {workers} workers")
    root = zarr.open_group(hollow_store(work / f"hollow-{workers}.zarr", rows), mode="r")
    with cluster_of(workers):
        check_cluster()  # loads the package
        began = time.perf_counter()
        data = as_data(root["X"], root["group"])
        check_cluster(data, out=work / "simulated.zarr")
        for array in data.arrays:
            array.check_intact()
        seconds = [time.perf_counter() - began]
        for read in reads:
            began, join = time.perf_counter(), partial(join_examples, read.combine)
            reduce_blocks(data, partial(asleep, read), join, lambda share: None, **read.options)
            seconds.append(time.perf_counter() - began)
            progress(f"{read.name}: {seconds[-1]:.1f} s")
    return seconds


def main(argv: Sequence[str] | None = None) -> int:
    args = parser(__doc__).parse_args(argv)
    rows, workers = (SMALL_ROWS, 4) if args.small else (ROWS, WORKERS)
    goal = 10 * rows if args.small else int(TERABYTE / ROW_BYTES)
    store, small = mixture_store(args.dir, rows), mixture_store(args.dir, SMALL_ROWS)
    with scratch(args.dir) as folder:
        progress("the real run")
        seconds, reads = real_run(store, small, Path(folder))
        check = simulated(reads, rows, 2, Path(folder))
        large = simulated(reads, goal, workers, Path(folder))
    outside = seconds - sum(read.seconds for read in reads)
    imports = measure([sys.executable, "-c", IMPORTS]).seconds
    steps = [
        ("importing", imports, imports, imports, 0),
        ("the driver, outside the reads", outside, outside, outside, 0),
        ("listing and checking the store", 0, check[0], large[0], 0),
    ]
    for read, *times in zip(reads, check[1:], large[1:], strict=True):
        share = 1 / (read.options.get("part", slice(None)).step or 1)
        steps.append((read.name, read.seconds, *times, read.seconds_a_row * goal * share / workers))
    header = "step", "real, 2 workers", "simulated, 2", f"simulated, {workers}", "of which asleep"
    print_table(header, [(name, *(f"{x:.1f} s" for x in times)) for name, *times in steps])
    real, again, total = (sum(step[column] for step in steps) for column in (1, 2, 3))
    checks = [
        Check(
            "the simulation of the real run",
            "within 10% of its time",
            f"{figure(again)} s against {figure(real)} s",
            abs(again / real - 1) <= 0.1,
            timed=True,
        ),
        Check(
            f"{goal * ROW_BYTES / 1e12:.3g} TB on {workers} workers, simulated",
            f"at most {TARGET_SECONDS} s",
            f"{figure(total)} s",
            total <= TARGET_SECONDS,
            timed=True,
        ),
    ]
    return report(checks, args.small)


if __name__ == "__main__":
    sys.exit(main())
