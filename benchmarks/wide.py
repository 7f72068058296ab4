"""Fit sparse and wide data, beside scikit-learn's `TruncatedSVD(50)` on the same matrix.

    python -m benchmarks.wide [--only memory|store]

The counts are Poisson draws from mixtures of K profiles, with genes and cells of unequal size. The
dense rows are such mixtures plus noise. Each matrix is fitted in a process of its own, plain and
fair, and again thoroughly: another seed, 20 starts, four times the sample and `tol=1e-7`. Times are
the medians of three runs on all cores. The AnnData stores are fitted by a fair `fairaa fit`.
"""

import json
import resource
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import numpy as np
import pandas as pd
import psutil
import scipy.sparse
import zarr
from anndata import AnnData
from anndata.io import sparse_dataset, write_elem
from sklearn.decomposition import TruncatedSVD

from benchmarks import reporting
from benchmarks.fits import EQUAL_MEANS
from benchmarks.processes import measure
from benchmarks.reporting import Check, figure
from benchmarks.single_cell import names
from fairaa_dask import AA, FairAA

MAX_RATIO, MAX_EXCESS, MAX_GIB_BEYOND, MAX_STORE_GIB = 5, 1e-3, 1.5, 2
RUNS, BLOCK = 3, 20_000


@dataclass(frozen=True)
class Shape:
    n: int
    d: int
    K: int
    depth: int = 0
    """A typical row's total count, or 0 for dense data."""

    def small(self) -> "Shape":
        return Shape(min(self.n // 10, 3_000), self.d // 25, 3, self.depth // 25)


MATRICES = Shape(20_000, 15_000, 6, 940), Shape(50_000, 20_000, 8, 660), Shape(3_500, 20_000, 5)
STORES = Shape(1_000_000, 20_000, 8, 660), Shape(1_000_000, 20_000, 8, 150)


def draw(shape: Shape, rows: int, seed: int) -> tuple[Any, np.ndarray]:
    """Some rows, and a group for each that goes with its first share."""
    K, d, fixed, rng = shape.K, shape.d, np.random.default_rng(0), np.random.default_rng([1, seed])
    S = rng.dirichlet([0.3] * K, rows)
    z = (rng.random(rows) < 0.3 + 0.4 * S[:, 0]).astype(np.int8)
    if not shape.depth:
        return S @ fixed.standard_normal((K, d)) + rng.standard_normal((rows, d)), z
    profiles = fixed.lognormal(0, 1.5, d) * fixed.lognormal(0, 1, (K, d))
    totals = rng.poisson(S * shape.depth * rng.lognormal(0, 0.3, (rows, 1))).T
    cells = np.concatenate([np.repeat(np.arange(rows, dtype=np.int32), each) for each in totals])
    counts = (rng.multinomial(m.sum(), p / p.sum()) for m, p in zip(totals, profiles, strict=True))
    every = np.arange(d, dtype=np.int32)
    genes = np.concatenate([rng.permutation(np.repeat(every, each)) for each in counts])
    return scipy.sparse.csr_array((np.ones(len(cells), np.float32), (cells, genes)), (rows, d)), z


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    """The median seconds of `run`, and its last result."""
    seconds = []
    for _ in range(RUNS):
        start, result = time.perf_counter(), None
        result = run()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def fit_saved(folder: Path, K: int) -> dict[str, Any]:
    """Measure the fits of the matrix in `folder`. It runs in a process of its own."""
    sparse = (folder / "X.npz").exists()
    X = scipy.sparse.load_npz(folder / "X.npz") if sparse else np.load(folder / "X.npy")
    z, before = np.load(folder / "z.npy"), psutil.Process().memory_info().rss
    fits = {
        "plain": lambda **options: AA(K, **options).fit(X),
        "fair": lambda **options: FairAA(K, equalize="means", trim=0, **options).fit(
            X, sensitive_features=z
        ),
    }
    found: dict[str, Any] = {}
    for name, fit in fits.items():
        seconds, model = timed(lambda fit=fit: fit(random_state=0))
        found[name] = {"seconds": seconds, "rss": model.rss_, "converged": model.converged_}
        del model
    found["beyond"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    found["svd"] = timed(lambda: TruncatedSVD(50, random_state=0).fit(X))[0]
    with dask.config.set({"fairaa.sample-factor": 4}):
        for name, fit in fits.items():
            found[name]["thorough"] = fit(random_state=1, n_init=20, tol=1e-7).rss_
    return found


def matrix_checks(folder: Path, shape: Shape) -> list[Check]:
    folder.mkdir()
    X, z = draw(shape, shape.n, 0)
    np.save(folder / "z.npy", z)
    work = f"{shape.n:,} × {shape.d:,}"
    if shape.depth:
        scipy.sparse.save_npz(folder / "X.npz", X, compressed=False)
        work = f"CSR {work} at {X.nnz / shape.n / shape.d:.1%}, K = {shape.K}"
    else:
        np.save(folder / "X.npy", X)
        work = f"dense {work}, K = {shape.K}"
    del X
    reporting.progress(work)
    command = [sys.executable, "-m", "benchmarks.wide", "--saved", folder, "-k", shape.K]
    found, checks = json.loads(measure(command).stdout), []
    for name in ("plain", "fair"):
        fit, label = found[name], f"{work}, {name}"
        ratio, excess = fit["seconds"] / found["svd"], fit["rss"] / fit["thorough"] - 1
        speed = f"{figure(ratio)} ({figure(fit['seconds'])} s ÷ {figure(found['svd'])} s)"
        target, good = (
            f"converged, within {MAX_EXCESS:.1%}",
            fit["converged"] and excess < MAX_EXCESS,
        )
        checks += [
            Check(label, f"at most {MAX_RATIO} × the SVD", speed, ratio <= MAX_RATIO, timed=True),
            Check(label, target, f"{excess:+.4%} beside the thorough run", good),
        ]
    if shape.depth:
        beyond, target = found["beyond"] / 2**30, f"under {MAX_GIB_BEYOND} GiB beyond the data"
        checks.append(Check(work, target, f"{beyond:.2f} GiB", beyond < MAX_GIB_BEYOND, timed=True))
    return checks


def write_store(path: Path, shape: Shape) -> int:
    """Write counts as an AnnData store, block by block, and return their number of non-zeros."""
    group, groups, entries = zarr.open_group(path, mode="w", zarr_format=2), [], 0
    no_cells, genes = (
        pd.DataFrame(index=names("cell", 0)),
        pd.DataFrame(index=names("gene", shape.d)),
    )
    write_elem(group, "/", AnnData(obs=no_cells, var=genes))
    for start in range(0, shape.n, BLOCK):
        X, z = draw(shape, min(BLOCK, shape.n - start), start)
        if start:
            sparse_dataset(group["X"]).append(X)
        else:
            write_elem(group, "X", X, dataset_kwargs={"indptr_dtype": np.int64})
        groups.append(z)
        entries += X.nnz
    write_elem(
        group, "obs", pd.DataFrame({"batch": np.concatenate(groups)}, names("cell", shape.n))
    )
    return entries


def store_checks(folder: Path, shapes: Sequence[Shape]) -> list[Check]:
    checks, sizes, times = [], [], []
    for i, shape in enumerate(shapes):
        path, out = folder / f"cells-{i}.zarr", folder / f"result-{i}.zarr"
        reporting.progress(f"writing {path.name}")
        sizes.append(write_store(path, shape))
        options = ["-k", shape.K, "--sensitive", "batch", "--seed", 0, "--json", "--out", out]
        options += [*EQUAL_MEANS, "--trim", 0]
        usage = measure([sys.executable, "-m", "fairaa_dask", "fit", path, *options])
        fit, peak = json.loads(usage.stdout), usage.peak_bytes / 2**30
        times.append(usage.seconds / fit["n_passes"])
        work = f"a store of {shape.n:,} × {shape.d:,} with {sizes[-1]:,} non-zeros, K = {shape.K}"
        target, reads = (
            f"under {MAX_STORE_GIB} GiB",
            f"{fit['n_passes']} reads, {usage.seconds:.0f} s",
        )
        checks += [
            Check(work, target, f"{peak:.2f} GiB", peak < MAX_STORE_GIB, timed=True),
            Check(work, "converged", reads, fit["converged"]),
        ]
    work, ratio = f"the store with {sizes[1] / sizes[0]:.0%} of the non-zeros", times[1] / times[0]
    target = "at most half the command's time for each read"
    return [*checks, Check(work, target, f"{ratio:.0%}", ratio <= 0.5, timed=True)]


def main(argv: Sequence[str] | None = None) -> int:
    parser = reporting.parser(__doc__)
    parser.add_argument("--only", choices=("memory", "store"), help="run one part")
    parser.add_argument("--saved", type=Path, help="measure one saved matrix, and print JSON")
    parser.add_argument("-k", type=int, help="the archetypes for --saved")
    args, checks = parser.parse_args(argv), []
    if args.saved:
        print(json.dumps(fit_saved(args.saved, args.k)))
        return 0
    matrices, stores = (
        [s.small() if args.small else s for s in each] for each in (MATRICES, STORES)
    )
    with reporting.scratch(args.dir) as folder:
        for i, shape in enumerate(matrices if args.only != "store" else ()):
            checks += matrix_checks(Path(folder) / str(i), shape)
        if args.only != "memory":
            checks += store_checks(Path(folder), stores)
    return reporting.report(checks, args.small)


if __name__ == "__main__":
    sys.exit(main())
