"""Convert a large CSV file, against DuckDB's own scan of it.

    python -m benchmarks.convert [--gigabytes 5] [--repeats 3]

The file has an integer ID, 30 columns of decimals and a text attribute. The scan takes the maximum
of every column, so it parses them all and keeps nothing. Each run is a fresh process, timed from
after its imports, with the file in the page cache.

CPU time bounds a conversion. It costs more than the scan because it also checks the rows, gathers
each column's statistics, and stores them.
"""

import multiprocessing
import resource
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import duckdb

from benchmarks import reporting
from benchmarks.reporting import Check

FEATURES = 30
ROW_BYTES = 287
MAX_GIB = 1.0
MAX_RATIO = 2.0


@dataclass(frozen=True)
class Run:
    rows: int
    seconds: float
    cpu_seconds: float
    peak_gib: float


def write_csv(path: Path, rows: int) -> None:
    values = ", ".join(
        f"(hash(i * {FEATURES} + {j}) % 20000000)::BIGINT / 100000 - 100 AS x{j}"
        for j in range(FEATURES)
    )
    table = f"SELECT i AS id, {values}, if(hash(-i) % 2, 'f', 'm') AS sex FROM range({rows}) t(i)"
    draft = path.with_suffix(".draft")
    with connect() as connection:
        query = f"SELECT id, round(COLUMNS('x[0-9]+'), 5) AS '\\0', sex FROM ({table})"
        connection.sql(query).write_csv(str(draft))
    draft.rename(path)


def connect() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"threads": reporting.cores()})
    connection.sql("SET enable_progress_bar = false")
    return connection


def measured(work: Callable[[], int]) -> Run:
    wall, cpu = time.perf_counter(), time.process_time()
    rows = work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return Run(rows, time.perf_counter() - wall, time.process_time() - cpu, peak)


def scan(path: Path) -> Run:
    query = "SELECT count(*), max(COLUMNS(*)) FROM read_csv(?)"
    return measured(lambda: connect().sql(query, params=[str(path)]).fetchall()[0][0])


def conversion(path: Path) -> Run:
    from fairaa_dask.inputs.encoder.options import TableOptions
    from fairaa_dask.inputs.tables import convert

    out, options = path.with_suffix(".zarr"), TableOptions(id="id", sensitive=("sex",))
    try:
        return measured(lambda: convert(path, out, options, work_dir=path.parent).rows_kept)
    finally:
        shutil.rmtree(out, ignore_errors=True)


def fresh_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn"))


def main(argv: Sequence[str] | None = None) -> int:
    parser = reporting.parser(__doc__)
    parser.add_argument("--gigabytes", type=float, default=5.0, help="the file's size (default: 5)")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each kind (default: 3)")
    args = parser.parse_args(argv)
    rows = int((0.01 if args.small else args.gigabytes) * 1e9 / ROW_BYTES)
    args.dir.mkdir(parents=True, exist_ok=True)
    path = args.dir / f"table-{rows}.csv"
    if not path.exists():
        reporting.progress(f"Writing {path}")
        with fresh_process() as pool:
            pool.submit(write_csv, path, rows).result()

    runs: dict[Callable[[Path], Run], list[Run]] = {scan: [], conversion: []}
    for _ in range(1 if args.small else args.repeats):
        for work, results in runs.items():
            with fresh_process() as pool:
                results.append(pool.submit(work, path).result())
            reporting.progress(f"{work.__name__}: {results[-1]}")
    reporting.print_table(
        ("work", "seconds", "CPU seconds", "peak GiB"),
        [
            (
                work.__name__,
                reporting.spread([run.seconds for run in results]),
                reporting.spread([run.cpu_seconds for run in results]),
                reporting.spread([run.peak_gib for run in results]),
            )
            for work, results in runs.items()
        ],
    )
    return reporting.report(checks(path, rows, runs[scan], runs[conversion]), args.small)


def checks(path: Path, rows: int, scans: list[Run], conversions: list[Run]) -> list[Check]:
    work = f"converting {path.stat().st_size / 1e9:.2f} GB of CSV"
    peak = max(run.peak_gib for run in conversions)
    ours, theirs = (statistics.median(run.seconds for run in runs) for runs in (conversions, scans))
    ratio, kept = ours / theirs, conversions[0].rows
    return [
        Check(work, f"{rows:,} rows", f"{kept:,}", kept == rows == scans[0].rows),
        Check(work, f"under {MAX_GIB} GiB", f"{peak:.2f} GiB", peak < MAX_GIB, timed=True),
        Check(
            work, f"at most {MAX_RATIO:g} × the scan", f"{ratio:.2f} ×", ratio <= MAX_RATIO, True
        ),
    ]


if __name__ == "__main__":
    sys.exit(main())
