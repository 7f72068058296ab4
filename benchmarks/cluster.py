"""A fit on worker processes against local threads: time, scaling, memory and traffic (Linux).

The store takes 10 GB in --dir and is kept. Each result needs 1.3 GB more while this runs.
"""

import logging
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import dask
import psutil
from distributed import Client, default_client

from benchmarks.reporting import Check, figure, parser, progress, report, scratch
from benchmarks.stores import MIXTURE, ROW_BYTES, mixture_store, open_store, seconds_to_sum
from fairaa_dask import FairAA
from fairaa_dask.cli.cluster import connected

ROWS, SMALL_ROWS = 40_000_000, 150_000


@dataclass(frozen=True)
class Read:
    """What one read of X cost."""

    stage: str
    seconds: float
    traffic: int


@dataclass(frozen=True)
class Run:
    seconds: float
    reads: list[Read]
    sum_seconds: float = 0
    spilled: int = 0
    restarts: int = 0
    peak_bytes: int = 0


def loopback_bytes() -> int:
    """Every byte between the processes of a local cluster, and any other program's meanwhile."""
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


class Meter(logging.Handler):
    """Takes readings when the package logs a finished read."""

    def __init__(self) -> None:
        super().__init__()
        self.reads: list[Read] = []
        self._last = loopback_bytes()

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "stage"):
            before, self._last = self._last, loopback_bytes()
            self.reads.append(Read(record.stage, record.seconds, self._last - before))


def pids(client: Client | None) -> list[int]:
    return [nanny.pid for nanny in client.cluster.workers.values()] if client else []


@contextmanager
def metered() -> Iterator[Meter]:
    logger, meter = logging.getLogger("fairaa_dask"), Meter()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(meter)
    try:
        yield meter
    finally:
        logger.removeHandler(meter)
        logger.setLevel(level)


def fit_and_save(store: Path, work: Path) -> tuple[float, list[Read]]:
    X, groups = open_store(store)
    with scratch(work) as folder, metered() as meter:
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
        return Run(*fit_and_save(store, work))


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
            seconds, reads = fit_and_save(store, work)
            spilled = sum(client.run(spilled_bytes).values())
            restarts, peak = len(set(pids(client)) - set(first)), max(map(peak_bytes, pids(client)))
            return Run(seconds, reads, seconds_to_sum(store), spilled, restarts, peak)
        finally:
            pin(os.getpid(), allowed)


def checks(size: int, threads: Run, one: Run, two: Run) -> Iterator[Check]:
    ratio, gain = two.seconds / threads.seconds, one.seconds / two.seconds
    yield Check(
        f"{size / 1e9:.3g} GB on two workers, against two threads",
        "at most 1.1 times the time",
        f"{ratio:.2f} times: {figure(two.seconds)} s against {figure(threads.seconds)} s",
        ratio <= 1.1,
        timed=True,
    )
    between = threads.seconds - sum(read.seconds for read in threads.reads)
    yield Check(
        "the driver's own time, outside the reads",
        "under 1 s",
        f"{figure(between)} s",
        between < 1,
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


def main(argv: Sequence[str] | None = None) -> int:
    options = parser(__doc__)
    options.add_argument("--rows", type=int, help=f"of {ROW_BYTES} bytes (default: {ROWS:,})")
    args = options.parse_args(argv)
    rows = args.rows or (SMALL_ROWS if args.small else ROWS)
    store, small = mixture_store(args.dir, rows), mixture_store(args.dir, SMALL_ROWS)
    seconds_to_sum(store)  # Brings it into the page cache, if it fits.
    threads = on_threads(store, small, args.dir)
    two, one = (on_workers(count, store, small, args.dir) for count in (2, 1))
    return report(checks(rows * ROW_BYTES, threads, one, two), args.small)


if __name__ == "__main__":
    sys.exit(main())
