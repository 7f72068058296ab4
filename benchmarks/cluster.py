"""A fit on worker processes against local threads: time, scaling, memory and traffic (Linux).

From the costs that it measures, it also projects 1 TB on 100 workers. The store takes 10 GB in
--dir and is kept. Each result needs 1.3 GB more while this runs.
"""

import logging
import os
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import dask
import psutil
from distributed import Client, default_client

from benchmarks.overheads import empty_pass
from benchmarks.reporting import Check, figure, parser, print_table, progress, report, scratch
from benchmarks.stores import MIXTURE, ROW_BYTES, mixture_store, open_store, seconds_to_sum
from fairaa_dask import FairAA
from fairaa_dask.cli.cluster import connected

ROWS, SMALL_ROWS = 40_000_000, 150_000
TERABYTE, WORKERS = 1e12, 100


@dataclass(frozen=True)
class Read:
    """What one read of X cost. `driver_cpu` is that of the scheduler and the client."""

    stage: str
    seconds: float
    driver_cpu: float
    worker_cpu: float
    traffic: int
    tasks: int


@dataclass(frozen=True)
class Run:
    seconds: float
    reads: list[Read]
    sum_seconds: float = 0
    spilled: int = 0
    restarts: int = 0
    peak_bytes: int = 0

    def per_pass(self, cost: str) -> float:
        return statistics.median(getattr(read, cost) for read in self.reads if read.stage == "pass")


def loopback_bytes() -> int:
    """Every byte between the processes of a local cluster, and any other program's meanwhile."""
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


class Meter(logging.Handler):
    """Takes readings when the package logs a finished read."""

    def __init__(self, client: Client | None) -> None:
        super().__init__()
        self.reads: list[Read] = []
        self._client = client
        self._workers = [psutil.Process(pid) for pid in pids(client)]
        self._last = self._totals()

    def _totals(self) -> tuple[float, float, int, int]:
        scheduler = self._client and self._client.cluster.scheduler
        return (
            thread_seconds(self._client),
            sum(sum(worker.cpu_times()[:2]) for worker in self._workers if worker.is_running()),
            loopback_bytes(),
            scheduler.n_tasks if scheduler else 0,
        )

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "stage"):
            before, self._last = self._last, self._totals()
            spent = (now - then for now, then in zip(self._last, before, strict=True))
            self.reads.append(Read(record.stage, record.seconds, *spent))


def thread_seconds(client: Client | None) -> float:
    """CPU time of the thread that runs the scheduler and the client."""
    return client.run_on_scheduler(time.thread_time) if client else 0


def pids(client: Client | None) -> list[int]:
    return [nanny.pid for nanny in client.cluster.workers.values()] if client else []


@contextmanager
def metered(client: Client | None) -> Iterator[Meter]:
    logger, meter = logging.getLogger("fairaa_dask"), Meter(client)
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(meter)
    try:
        yield meter
    finally:
        logger.removeHandler(meter)
        logger.setLevel(level)


def fit_and_save(store: Path, work: Path, client: Client | None) -> tuple[float, list[Read]]:
    X, groups = open_store(store)
    with scratch(work) as folder, metered(client) as meter:
        start = time.perf_counter()
        model = FairAA(n_archetypes=MIXTURE.k, equalize="means", random_state=0)
        model.fit(X, sensitive_features=groups).save(Path(folder, "result.zarr"))
        return time.perf_counter() - start, meter.reads


def warm_up(store: Path) -> None:
    """Load the compiled kernels in every process."""
    X, groups = open_store(store)
    model = FairAA(n_archetypes=MIXTURE.k, equalize="means", n_init=1, random_state=0)
    model.fit(X, sensitive_features=groups)


def on_threads(store: Path, small: Path, work: Path) -> Run:
    progress("two threads")
    with dask.config.set(num_workers=2):
        warm_up(small)
        return Run(*fit_and_save(store, work, None))


def pin(pid: int, cores: Sequence[int]) -> None:
    for thread in psutil.Process(pid).threads():
        os.sched_setaffinity(thread.id, cores)


def spilled_bytes(dask_worker) -> int:
    return dask_worker.data.cumulative_metrics.get(("disk-write", "bytes"), 0)


def peak_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def on_workers(count: int, store: Path, small: Path, work: Path) -> Run:
    """As `--workers COUNT --threads 1 --memory-limit 1GiB`, with all of it on `count` cores."""
    progress(f"{count} worker(s)")
    allowed = sorted(os.sched_getaffinity(0))
    values = dict.fromkeys(["scheduler", "scheduler_file", "wait"])
    with connected(
        values | {"workers": count, "threads": 1, "memory_limit": "1GiB", "quiet": True}
    ):
        client = default_client()
        warm_up(small)
        seconds_to_sum(small)
        first = pids(client)
        try:
            for pid in (os.getpid(), *first):
                pin(pid, allowed[:count])
            seconds, reads = fit_and_save(store, work, client)
            spilled = sum(client.run(spilled_bytes).values())
            restarts, peak = len(set(pids(client)) - set(first)), max(map(peak_bytes, pids(client)))
            return Run(seconds, reads, seconds_to_sum(store), spilled, restarts, peak)
        finally:
            pin(os.getpid(), allowed)


def checks(size: int, threads: Run, one: Run, two: Run) -> Iterator[Check]:
    ratio, gain = two.seconds / threads.seconds, one.seconds / two.seconds
    yield Check(
        f"{size / 1e9:.3g} GB on two workers, against two threads",
        "at most 1.3 times the time",
        f"{ratio:.2f} times: {figure(two.seconds)} s against {figure(threads.seconds)} s",
        ratio <= 1.3,
        timed=True,
    )
    yield Check(
        "two workers on two cores, against one on one",
        "at least 1.7 times as fast",
        f"{gain:.2f} times: {figure(two.seconds)} s against {figure(one.seconds)} s; "
        f"Dask's `X.sum()` {one.sum_seconds / two.sum_seconds:.2f} times",
        gain >= 1.7,
        timed=True,
    )
    spilled, restarts = one.spilled + two.spilled, one.restarts + two.restarts
    peak = max(one.peak_bytes, two.peak_bytes) / 2**20
    yield Check(
        "1 GiB per worker",
        "no spilling and no restart",
        f"{spilled} bytes spilled, {restarts} restarts, peak {peak:.0f} MiB",
        not spilled and not restarts,
    )
    most = max(read.traffic for read in two.reads if read.stage == "pass")
    by_stage = {read.stage: read.traffic / size for read in two.reads if read.stage != "pass"}
    others = ", ".join(f"{stage} {share:.2%}" for stage, share in by_stage.items())
    yield Check(
        "bytes between workers, scheduler and driver in a pass",
        "under 1% of X",
        f"at most {most / size:.3%} ({others})",
        most < size / 100,
        timed=True,
    )


def print_projection(size: int, two: Run, goal: float, goal_tasks: int) -> None:
    """Project the run to `goal` bytes, whose passes have `goal_tasks` tasks.

    Each read takes the longer of the workers' and the scheduler's time; the rest is serial.
    """
    scale, tasks = goal / size, two.per_pass("tasks")
    per_task = two.per_pass("driver_cpu") / tasks
    serial = two.seconds - sum(read.seconds for read in two.reads)
    workers = [read.worker_cpu * scale / WORKERS for read in two.reads]
    # A task that writes S holds one block at any size, so their number grows with the data.
    counts = [read.tasks * scale if read is two.reads[-1] else goal_tasks for read in two.reads]
    scheduler = [count * per_task for count in counts]
    total = serial + sum(map(max, workers, scheduler))
    limit = "the scheduler" if sum(scheduler) > sum(workers) else "the workers"
    pass_workers = two.per_pass("worker_cpu") * scale / WORKERS
    pass_seconds = max(pass_workers, goal_tasks * per_task)
    slow_storage = max(total, serial + len(two.reads) * goal / 10e9)
    print_table(
        ("cost on two workers", "measured"),
        [
            ("tasks in a pass", f"{tasks:.0f}"),
            ("scheduler and client, CPU per task", f"{figure(1000 * per_task)} ms"),
            ("workers, CPU per task", f"{figure(1000 * two.per_pass('worker_cpu') / tasks)} ms"),
            ("a pass", f"{figure(two.per_pass('seconds'))} s"),
            (f"the driver between the {len(two.reads)} reads, in all", f"{figure(serial)} s"),
        ],
    )
    print_table(
        (
            f"projection, not measured: {goal / 1e12:g} TB on {WORKERS} workers of one thread",
            "figure",
        ),
        [
            ("a pass, on the workers", f"{figure(pass_workers)} s"),
            ("a pass, on the scheduler", f"{figure(goal_tasks * per_task)} s"),
            ("the fit and the writing of S, with as many reads", f"{figure(total)} s"),
            ("limited by", f"{limit}, if storage gives {figure(goal / 1e9 / pass_seconds)} GB/s"),
            ("with storage that gives 10 GB/s", f"{figure(slow_storage)} s"),
        ],
    )


def main(argv: Sequence[str] | None = None) -> int:
    options = parser(__doc__)
    options.add_argument("--rows", type=int, help=f"of {ROW_BYTES} bytes (default: {ROWS:,})")
    args = options.parse_args(argv)
    rows = args.rows or (SMALL_ROWS if args.small else ROWS)
    store, small = mixture_store(args.dir, rows), mixture_store(args.dir, SMALL_ROWS)
    seconds_to_sum(store)  # Brings it into the page cache, if it fits.
    threads = on_threads(store, small, args.dir)
    two, one = (on_workers(count, store, small, args.dir) for count in (2, 1))
    goal = TERABYTE / 1000 if args.small else TERABYTE
    with scratch(args.dir) as folder:
        _, goal_tasks, _ = empty_pass(Path(folder), goal, runs=1)
    print_projection(rows * ROW_BYTES, two, goal, goal_tasks)
    return report(checks(rows * ROW_BYTES, threads, one, two), args.small)


if __name__ == "__main__":
    sys.exit(main())
