"""The paper's methods out of core: FairKernelAA on 2,000,000 rows, and ten pgd iterations on 3 GB.

Each is one `fairaa fit` process, which also writes and audits its result. The 3 GB store is kept in
--dir, and the gradient solver needs 2 GB more there while it runs.
"""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import zarr

from benchmarks.datasets import Mixture
from benchmarks.fits import (
    EQUAL_MEANS,
    FAIRAA,
    THOROUGH,
    THOROUGH_SAMPLE_FACTOR,
    _thorough_tol,
    gap_check,
    warm_up,
)
from benchmarks.processes import Usage, measure
from benchmarks.reporting import Check, figure, parser, progress, report, scratch
from benchmarks.scoring import imbalance, stored_coefficients
from benchmarks.stores import mixture_store

KERNEL_ROWS, LANDMARKS, MAX_KERNEL_READS = 2_000_000, 512, 15
PGD_ROWS, PGD_ITERATIONS = 12_000_000, 10
SMALL_ROWS, SMALL_LANDMARKS = 20_000, 64


def run_fit(
    store: Path, result: Path, *flags: object, env: Mapping[str, str] | None = None
) -> tuple[dict[str, Any], Usage]:
    progress(f"fitting {store.name} with {' '.join(map(str, flags))}")
    command = [*FAIRAA, "fit", store, "-k", 8, "--sensitive", "group", "--seed", 0, "--json"]
    usage = measure([*command, *EQUAL_MEANS, "--out", result, *flags], env)
    return json.loads(usage.stdout), usage


def memory_check(work: str, usage: Usage, gib: float) -> Check:
    measured = f"{usage.peak_mib:.0f} MiB, in {figure(usage.seconds)} s"
    met = usage.peak_mib < 1024 * gib
    return Check(f"{work}: peak memory", f"under {gib:g} GiB", measured, met, timed=True)


def kernel_checks(rows: int, landmarks: int, folder: Path) -> Iterator[Check]:
    data, store = Mixture(columns=32).draw(rows), folder / "narrow.zarr"
    group = zarr.open_group(store, mode="w")
    group.create_array("X", data=data.X, chunks=(2**17, 32), compressors=None)
    group.create_array("group", data=data.groups, chunks=(2**17,))

    work = f"FairKernelAA, {rows:,} × 32, {landmarks} landmarks"
    flags = ("--kernel", "rbf", "--landmarks", landmarks)
    fit, usage = run_fit(store, folder / "kernel.zarr", *flags)
    yield memory_check(work, usage, 1.5)
    yield Check(
        f"{work}: reads of X",
        f"converged in at most {MAX_KERNEL_READS}",
        f"{'converged' if fit['converged'] else 'not converged'}, {fit['n_passes']} reads",
        fit["converged"] and fit["n_passes"] <= MAX_KERNEL_READS,
    )
    yield gap_check(work, imbalance(data.groups, stored_coefficients(folder / "kernel.zarr"))[1])

    # Another sample would give another default width, and so another objective.
    flags += ("--gamma", fit["kernel_params"]["gamma"], "--tol", _thorough_tol(), "--no-audit")
    env = {"DASK_FAIRAA__SAMPLE_FACTOR": str(THOROUGH_SAMPLE_FACTOR)}
    thorough, _ = run_fit(store, folder / "thorough.zarr", *flags, env=env)
    excess = fit["rss"] / thorough["rss"] - 1
    measured = f"{excess:+.3%}; the landmarks capture {fit['captured_variance']:.1%}"
    yield Check(f"{work}: objective", f"within 0.1% of {THOROUGH}", measured, excess <= 0.001)


def pgd_checks(store: Path, folder: Path) -> Iterator[Check]:
    flags = ("--solver", "pgd", "--fairness", 1, "--max-iter", PGD_ITERATIONS, "--tol", 0)
    fit, usage = run_fit(store, folder / "pgd.zarr", *flags, "--work-dir", folder)
    work = f"{PGD_ITERATIONS} pgd iterations, {fit['n_samples']:,} × {fit['n_features_in']}"
    yield memory_check(work, usage, 1)
    loss = fit["loss"]
    yield Check(
        f"{work}: objective",
        "never rises",
        f"{loss[0]:.6g} to {loss[-1]:.6g}, in {fit['n_passes']} reads",
        len(loss) == PGD_ITERATIONS and all(after <= before for before, after in pairwise(loss)),
    )


def main(argv: Sequence[str] | None = None) -> int:
    options = parser(__doc__)
    options.add_argument("--only", choices=("kernel", "pgd"), help="default: both")
    args = options.parse_args(argv)
    warm_up()
    checks: list[Check] = []
    with scratch(args.dir) as work:
        if args.only != "pgd":
            sizes = (SMALL_ROWS, SMALL_LANDMARKS) if args.small else (KERNEL_ROWS, LANDMARKS)
            checks += kernel_checks(*sizes, Path(work))
        if args.only != "kernel":
            store = mixture_store(args.dir, SMALL_ROWS if args.small else PGD_ROWS)
            checks += pgd_checks(store, Path(work))
    return report(checks, args.small)


if __name__ == "__main__":
    sys.exit(main())
