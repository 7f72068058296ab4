"""One step away from the headline: stores with codecs, large K, and the first run's compiling.

The three stores take 6 GB in --dir and are kept. They must fit in the page cache. Times of stores
are medians, and the others the best of the repeats, in CPU time. Whatever is compared takes turns.
"""

import io
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from benchmarks.datasets import Dataset, Mixture
from benchmarks.fits import EXACT, PLAIN, THOROUGH, describe, fit, fit_thoroughly
from benchmarks.processes import ROOT, measure
from benchmarks.reporting import Check, figure, parser, progress, report, scratch
from benchmarks.speed import ratio_check
from benchmarks.stores import MIXTURE, mixture_store, open_store, seconds_to_sum
from fairaa_dask.numerics.moments import AttributeMoments
from fairaa_dask.numerics.s_update import RowProblem, solve_rows
from fairaa_dask.numerics.simd import pad

PARTS = ("stores", "rows", "tall", "many", "compile")
ROW_LIMITS = {13: 2, 20: 4, 32: 9}
RELEASE = "f365d37"

# Libraries are imported beforehand, so that the first run less a later one is the compiling.
FIRST_RUN = """
import sys, time
import dask.array, numba, numpy, pandas, sklearn.linear_model, xarray, zarr
sys.path.insert(0, sys.argv[1])
start = time.process_time()
from fairaa_dask import AA
AA(3, random_state=0).fit(numpy.random.default_rng(0).normal(size=(20_000, 8)))
print(time.process_time() - start)
"""


def timed(work: Callable[[], Any], clock: Callable[[], float]) -> tuple[float, Any]:
    start = clock()
    result = work()
    return clock() - start, result


def best_of(repeats: int, works: Sequence[Callable[[], Any]]) -> list[tuple[float, Any]]:
    """Each work's least CPU time and its result."""
    rounds = [[timed(work, time.process_time) for work in works] for _ in range(repeats)]
    return [min(runs, key=lambda run: run[0]) for runs in zip(*rounds, strict=True)]


def recoded(bare: Path, suffix: str, floats: Any, labels: Any) -> Path:
    """Return a copy of the bare store with these codecs, writing it unless it is there."""
    path = bare.with_name(f"{bare.stem}-{suffix}.zarr")
    if not path.exists():
        progress(f"writing {path}")
        unfinished = path.with_suffix(".unfinished")
        root = zarr.open_group(unfinished, mode="w")
        for name, array, codecs in zip(
            ("X", "group"), open_store(bare), (floats, labels), strict=True
        ):
            copy = root.create_array(
                name,
                shape=array.shape,
                dtype=array.dtype,
                chunks=array.chunks,
                compressors=codecs,
            )
            for start in range(0, array.shape[0], array.chunks[0]):
                rows = slice(start, start + array.chunks[0])
                copy[rows] = array[rows]
        unfinished.rename(path)
    return path


def store_checks(folder: Path, rows: int, repeats: int) -> Iterator[Check]:
    bare = mixture_store(folder, rows)
    ours = recoded(bare, "checksummed", [Crc32cCodec()], [ZstdCodec(level=1), Crc32cCodec()])
    default = recoded(bare, "default", "auto", "auto")
    fits = [
        partial(fit, Dataset(*open_store(store), k=MIXTURE.k), EXACT)
        for store in (bare, ours, default)
    ]
    progress("timing the stores")
    works = [*fits, partial(seconds_to_sum, default)]
    models = [work() for work in works][:3]  # This also brings the stores into the page cache.
    rounds = [[timed(work, time.perf_counter)[0] for work in works] for _ in range(repeats)]
    on_bare, on_ours, on_default, sums = zip(*rounds, strict=True)
    same = all(np.isclose(model.objective_, models[0].objective_, rtol=1e-9) for model in models)
    yield Check(
        f"a fair fit of {rows:,} rows, in all three stores",
        "converged, to one objective",
        f"{models[2].n_passes_} reads, to {models[2].objective_:.7g}",
        same and all(model.converged_ for model in models),
    )
    yield ratio_check("a fit of a checksummed store ÷ a bare one", 1.15, on_ours, on_bare)
    yield ratio_check("a fit with Zarr's default compression ÷ its `X.sum()`", 7, on_default, sums)


def s_update_of(k: int, rows: int, with_hessian: bool) -> Callable[[], None]:
    """The S update of a mixture's rows for its fitted archetypes, from no guess, as in a pass."""
    data = Mixture(k=k).draw(rows)
    centre, z, w = data.X.mean(axis=0, dtype=float), data.groups[:, None] * 1.0, np.ones(rows)
    model = fit(data, PLAIN, n_init=1)
    A, design = model.archetypes_ - centre, AttributeMoments.of((2,), z, w).design(balanced=True)
    problem, B = RowProblem.of(A, 1e-3 * model.rss_ / rows), pad((data.X - centre) @ A.T)
    S, shifts = np.empty_like(B), np.zeros((2, B.shape[1]))
    sums = np.zeros_like(shifts), np.zeros((2 * with_hessian, k, B.shape[1]))
    return partial(solve_rows, *problem, design.layout, shifts, B, z, w, False, S, *sums)


def row_checks(rows: int, repeats: int) -> Iterator[Check]:
    progress("timing rows")
    for with_hessian, kind in (False, "plain"), (True, "fair"):
        works = [s_update_of(k, rows, with_hessian) for k in (12, *ROW_LIMITS)]
        base, *others = (1e9 * seconds / rows for seconds, _ in best_of(3 * repeats, works))
        for (k, limit), ours in zip(ROW_LIMITS.items(), others, strict=True):
            work = f"a row's {kind} S update at K = {k} ÷ K = 12"
            measured = f"{figure(ours / base)}: {figure(ours)} ns against {figure(base)} ns"
            yield Check(work, f"at most {limit}", measured, ours <= limit * base, timed=True)


def quality_check(work: str, data: Dataset, lam: float, model: Any) -> Check:
    excess = model.objective_ / fit_thoroughly(data, lam).objective_ - 1
    outcome = f"{'converged' if model.converged_ else 'not converged'}, {excess:+.3%}"
    target = f"converged, within 0.1% of {THOROUGH}"
    return Check(work, target, outcome, bool(model.converged_ and excess <= 1e-3))


def growth_checks(
    fewer: Dataset, more: Dataset, lam: float, limit: float, repeats: int
) -> Iterator[Check]:
    """Compare fits that differ in K."""
    work = f"a fit of {len(more.X):,} × {more.X.shape[1]}, {describe(lam)}, at K = {more.k}"
    progress(f"timing {work}")
    for data in fewer, more:  # Whatever must be compiled is compiled here.
        fit(Dataset(data.X[:300], data.groups[:300], data.k), lam, n_init=1)
    works = [partial(fit, data, lam) for data in (fewer, more)]
    (base, _), (ours, model) = best_of(repeats, works)
    yield ratio_check(f"{work} ÷ K = {fewer.k}", limit, [ours], [base])
    yield quality_check(work, more, lam, model)


def surplus_checks(data: Dataset) -> Iterator[Check]:
    """State a fair fit with K far above d + 1, where the ridge alone makes a mixture unique."""
    work = f"a fit of {len(data.X):,} × {data.X.shape[1]}, ZS = 0, at K = {data.k}"
    progress(f"timing {work}")
    seconds, model = timed(partial(fit, data, EXACT), time.process_time)
    measured = f"{figure(seconds)} s, to a gap of {model.group_gap_:.1e}"
    yield Check(work, "converged", measured, bool(model.converged_))


def seconds_to_compile(source: Path, folder: Path) -> float:
    with scratch(folder) as cache:
        run = partial(
            measure, [sys.executable, "-c", FIRST_RUN, source], {"NUMBA_CACHE_DIR": cache}
        )
        return float(run().stdout) - float(run().stdout)


def compile_check(folder: Path, repeats: int) -> Check:
    work = f"compiling for a first fit ÷ release {RELEASE}'s"
    command = ["git", "archive", RELEASE, "fairaa_dask"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        return Check(work, "at most 0.5", "this clone lacks the release", met=None)
    progress("compiling from nothing")
    with scratch(folder) as release, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(release, filter="data")
        sources = ROOT, Path(release)
        rounds = [[seconds_to_compile(each, folder) for each in sources] for _ in range(repeats)]
    ours, theirs = map(min, zip(*rounds, strict=True))
    return ratio_check(work, 0.5, [ours], [theirs])


def run(parts: Sequence[str], repeats: int, folder: Path, small: bool) -> Iterator[Check]:
    if "stores" in parts:
        yield from store_checks(folder, 70_000 if small else 8_000_000, repeats)
    if "rows" in parts:
        yield from row_checks(500 if small else 65_536, repeats)
    if "tall" in parts:
        fewer, more = (Mixture(k=k).draw(1_000 if small else 1_000_000) for k in (12, 20))
        yield from growth_checks(fewer, more, EXACT, 3, repeats)
    if "many" in parts:
        data = Mixture(columns=30).draw(100 if small else 2_000)
        fewer, more = (replace(data, k=k) for k in ((13, 16) if small else (100, 256)))
        yield from growth_checks(fewer, more, PLAIN, 8, repeats=1)
        yield from surplus_checks(replace(data, k=40 if small else 100))
    if "compile" in parts and not small:
        yield compile_check(folder, repeats)


def main(argv: Sequence[str] | None = None) -> int:
    options = parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="default: all")
    options.add_argument("--repeats", type=int, help="of each timing (default: 3)")
    args = options.parse_args(argv)
    repeats = args.repeats or (1 if args.small else 3)
    return report(run(args.parts, repeats, args.dir, args.small), args.small)


if __name__ == "__main__":
    sys.exit(main())
