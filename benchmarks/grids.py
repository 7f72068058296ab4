"""Fit a wide grid, chunked by time and by cell, and measure the peak memory and the reads.

    python -m benchmarks.grids

The field is float32, 10,000 times on 250 x 400 cells (4 GB), uncompressed: noisy mixtures of eight
smooth maps, with a tenth of the cells missing as land. Each fit is `fairaa fit` with K = 8. It is
compared with a thorough one: another seed, 20 starts, four times the sample and `--tol 1e-7`.
"""

import json
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import zarr

from benchmarks import reporting
from benchmarks.processes import measure
from benchmarks.reporting import Check

K, NOISE = 8, 0.3
MAX_GIB, MAX_READS, MAX_EXCESS = 1, 5, 1e-3
THOROUGH = ["--seed", 1, "--n-init", 20, "--tol", 1e-7]
FULL, SMALL = (10_000, 250, 400), (400, 25, 40)


def chunkings(shape: tuple[int, int, int]) -> dict[str, tuple[int, int, int]]:
    times, height, width = shape
    return {"time": (40, height, width), "cell": (times, height // 10, width // 10)}


def patterns(height: int, width: int) -> np.ndarray:
    y, x = np.meshgrid(np.linspace(0, 1, height), np.linspace(0, 1, width), indexing="ij")
    waves = np.random.default_rng(0).uniform(2, 20, (K, 3))
    maps = np.stack([np.sin(a * x + c) * np.cos(b * y) for a, b, c in waves])
    return np.where((x < 0.25) & (y < 0.4), np.nan, maps).astype(np.float32)


def write_grid(path: Path, shape: tuple[int, int, int], chunks: tuple[int, int, int]) -> None:
    """The mixtures are the same whatever the chunks. The noise is drawn for each chunk."""
    rng = np.random.default_rng(1)
    maps, S = patterns(*shape[1:]), rng.dirichlet([0.5] * K, shape[0]).astype(np.float32)
    field = zarr.create_group(path).create_array(
        "sst",
        shape=shape,
        chunks=chunks,
        dtype="float32",
        compressors=None,
        fill_value=np.nan,
        dimension_names=("time", "lat", "lon"),
        config={"write_empty_chunks": True},
    )
    for index in np.ndindex(*field.cdata_shape):
        t, y, x = (slice(i * size, (i + 1) * size) for i, size in zip(index, chunks, strict=True))
        block = np.tensordot(S[t], maps[:, y, x], 1)
        field[t, y, x] = block + NOISE * rng.standard_normal(block.shape, np.float32)


def worst_error(result: Path, maps: np.ndarray) -> float:
    """The largest root-mean-square distance from a true map to its nearest archetype."""
    found = np.asarray(zarr.open_array(result / "archetypes", mode="r")[...])
    return max(min(np.sqrt(np.nanmean((a - true) ** 2)) for a in found) for true in maps)


def checks(folder: Path, shape: tuple[int, int, int], name: str) -> list[Check]:
    store, out = folder / "grid.zarr", folder / f"{name}.zarr"
    reporting.progress(f"writing the grid chunked by {name}")
    write_grid(store, shape, chunkings(shape)[name])
    options = ["-k", K, "--sample-dim", "time", "--work-dir", folder, "--json"]
    command = [sys.executable, "-m", "fairaa_dask", "fit", store, *options]
    usage = measure([*command, "--seed", 0, "--out", out])
    thorough = measure(
        [*command, *THOROUGH, "--out", folder / f"thorough-{name}.zarr"],
        {"DASK_FAIRAA__SAMPLE_FACTOR": "4"},
    )
    shutil.rmtree(store)
    fit, peak = json.loads(usage.stdout), usage.peak_bytes / 2**30
    work = f"{shape[0]:,} times × {shape[1] * shape[2]:,} cells, chunked by {name}"
    reads, excess = fit["n_passes"], fit["rss"] / json.loads(thorough.stdout)["rss"] - 1
    speed = f"{reads} reads, {usage.seconds:.0f} s"
    quality = (
        f"{excess:+.4%} beside the thorough run, maps within "
        f"{worst_error(out, patterns(*shape[1:])):.2f} rms"
    )
    is_good = fit["converged"] and excess < MAX_EXCESS
    found = [
        Check(work, f"under {MAX_GIB:g} GiB", f"{peak:.2f} GiB", peak < MAX_GIB, timed=True),
        Check(work, f"at most {MAX_READS} reads", speed, reads <= MAX_READS, timed=True),
        Check(work, f"converged, within {MAX_EXCESS:.1%}", quality, is_good),
    ]
    reporting.progress(f"{peak:.2f} GiB, {speed}, {quality}")
    return found


def main(argv: Sequence[str] | None = None) -> int:
    args = reporting.parser(__doc__).parse_args(argv)
    shape = SMALL if args.small else FULL
    with reporting.scratch(args.dir) as folder:
        found = [x for name in chunkings(shape) for x in checks(Path(folder), shape, name)]
    return reporting.report(found, args.small)


if __name__ == "__main__":
    sys.exit(main())
