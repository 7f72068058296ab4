"""Export 40,000,000 rows of S, as Parquet and as CSV, and measure the peak memory.

    python -m benchmarks.export

The result is a fit at ZS = 0 with K = 8 of the large mixture store. Both are kept in --dir.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import pyarrow.parquet

from benchmarks import reporting
from benchmarks.fits import EQUAL_MEANS, FAIRAA
from benchmarks.processes import measure
from benchmarks.reporting import Check
from benchmarks.stores import mixture_store

MAX_MIB = 1024


def result_store(folder: Path, rows: int) -> Path:
    path = folder / f"result-{rows / 1e6:g}M.zarr"
    if not path.exists():
        store = mixture_store(folder, rows)
        reporting.progress(f"fitting {path}")
        command = [*FAIRAA, "fit", store, "-k", 8, "--sensitive", "group", *EQUAL_MEANS]
        measure([*command, "--seed", 0, "--out", path])
    return path


def count_rows(path: Path) -> int:
    if path.suffix == ".parquet":
        return pyarrow.parquet.read_metadata(path).num_rows
    with path.open("rb") as file:
        return sum(block.count(b"\n") for block in iter(lambda: file.read(2**24), b"")) - 1


def checks(result: Path, rows: int, suffix: str) -> list[Check]:
    with reporting.scratch(result.parent) as folder:
        out = Path(folder, f"S.{suffix}")
        usage = measure([*FAIRAA, "export", result, "--out", out])
        written, size = count_rows(out), out.stat().st_size
    work = f"exporting {rows:,} rows as {suffix}"
    measured = f"{usage.peak_mib:,.0f} MiB ({size / 1e9:.2g} GB in {usage.seconds:.0f} s)"
    return [
        Check(work, "every row", f"{written:,}", written == rows),
        Check(work, f"under {MAX_MIB:,} MiB", measured, usage.peak_mib < MAX_MIB, timed=True),
    ]


def main(argv: Sequence[str] | None = None) -> int:
    args = reporting.parser(__doc__).parse_args(argv)
    rows = 20_000 if args.small else 40_000_000
    result = result_store(args.dir, rows)
    found = [check for suffix in ("parquet", "csv") for check in checks(result, rows, suffix)]
    return reporting.report(found, args.small)


if __name__ == "__main__":
    sys.exit(main())
