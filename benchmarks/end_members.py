"""How near `enclose=True` comes to planted sources, beside ParTIpy, and what it costs at scale.

The error is ‖A − V‖ / ‖V − mean V‖, with the archetypes A matched to the sources V. ParTIpy gets
the δ that the true sources show to be best, and is timed at that δ alone. Times are CPU seconds.
"""

import io
import json
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import zarr
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from benchmarks.fits import FAIRAA
from benchmarks.peers.running import install_peers
from benchmarks.processes import measure
from benchmarks.reporting import Check, parser, print_table, progress, report, scratch
from fairaa_dask import AA
from fairaa_dask.errors import DataWarning

DELTAS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9)
GENOTYPE_TARGET, CHUNK_ROWS = 0.06, 2**16
PARTIPY = """
import io, json, sys, time, numpy as np
from partipy import AA
X, k = np.load(io.BytesIO(sys.stdin.buffer.read())), int(sys.argv[1])
AA(k, delta=0.1, max_iter=10).fit(X[:100].copy())  # compiles
found = []
for delta in map(float, sys.argv[2:]):
    start = time.process_time()
    found.append((AA(k, delta=delta).fit(X.copy()).Z.tolist(), time.process_time() - start))
print(json.dumps(found))
"""


@dataclass(frozen=True)
class Planted:
    """Dirichlet(α) mixtures with no share above `cap`, of sources that are uniform in [0, 1]."""

    k: int
    cap: float
    noise: float
    alpha: float
    target: float = np.nan

    def __str__(self) -> str:
        return f"K = {self.k}, cap {self.cap:g}, noise {self.noise:g}, α = {self.alpha:g}"

    def shares(self, n: int, rng: np.random.Generator) -> np.ndarray:
        S = rng.dirichlet([self.alpha] * self.k, n)
        while (over := S.max(axis=1) > self.cap).any():
            S[over] = rng.dirichlet([self.alpha] * self.k, over.sum())
        return S

    def rows(self, V: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.shares(n, rng) @ V + self.noise * rng.normal(size=(n, V.shape[1]))

    def draw(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows X, (2000, 50), and their sources V."""
        rng = np.random.default_rng(seed)
        V = rng.random((self.k, 50))
        return self.rows(V, 2000, rng), V


PLANTED = (
    Planted(3, 1.0, 0.01, 1.0, 0.018),
    Planted(3, 0.8, 0.01, 1.0, 0.022),
    Planted(3, 0.8, 0.05, 1.0, 0.048),
    Planted(5, 0.7, 0.03, 1.0, 0.038),
    Planted(4, 0.8, 0.02, 0.4, 0.065),
    Planted(4, 1.0, 0.05, 0.3, 0.05),
)


def order(A: np.ndarray, V: np.ndarray) -> np.ndarray:
    """For each source, the archetype that matches it."""
    return linear_sum_assignment(cdist(V, A, "sqeuclidean"))[1]


def error(A: np.ndarray, V: np.ndarray) -> float:
    return float(np.linalg.norm(A[order(A, V)] - V) / np.linalg.norm(V - V.mean(axis=0)))


def fitted(X: np.ndarray, k: int, seed: int, *, enclose: bool) -> tuple[AA, float, bool]:
    """The model, the seconds that it took, and whether it named `enclose` in a warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        start = time.process_time()
        model = AA(k, enclose=enclose, random_state=seed).fit(X)
    seconds = time.process_time() - start
    return model, seconds, any("`enclose" in str(each.message) for each in caught)


def planted_rows(seeds: range) -> Iterator[Check]:
    table = []
    for case in PLANTED:
        progress(str(case))
        runs = []
        for seed in seeds:
            X, V = case.draw(seed)
            inside, _, hinted = fitted(X, case.k, seed, enclose=False)
            outside, seconds, _ = fitted(X, case.k, seed, enclose=True)
            errors = (error(each.archetypes_, V) for each in (inside, outside))
            runs.append([*errors, seconds, hinted])
        hull, enclosing, seconds, hints = np.mean(runs, axis=0)
        table.append(
            [str(case), f"{hull:.3f}", f"{hints:.0%}", f"{enclosing:.3f}", f"{seconds:.2f}"]
        )
        target = f"an error of at most {case.target}"
        yield Check(str(case), target, f"{enclosing:.3f}", enclosing <= case.target)
    print_table(("2,000 × 50", "in the hull", "names `enclose`", "enclosing", "seconds"), table)


def beside_partipy(case: Planted, seeds: range, python: Path) -> Iterator[Check]:
    ours, theirs = [], []
    for seed in seeds:
        progress(f"ParTIpy, {case}, seed {seed}")
        X, V = case.draw(seed)
        model, seconds, _ = fitted(X, case.k, seed, enclose=True)
        ours.append((error(model.archetypes_, V), seconds))
        np.save(stream := io.BytesIO(), X)
        command = [python, "-c", PARTIPY, *map(str, (case.k, *DELTAS))]
        done = subprocess.run(command, input=stream.getvalue(), stdout=subprocess.PIPE, check=True)
        found = json.loads(done.stdout.splitlines()[-1])
        theirs.append([(error(np.array(A), V), seconds) for A, seconds in found])
    (our_error, our_seconds), by_delta = np.mean(ours, axis=0), np.mean(theirs, axis=0)
    rows = [(f"{x:g}", f"{e:.3f}", f"{t:.2f}") for x, (e, t) in zip(DELTAS, by_delta, strict=True)]
    print_table((f"ParTIpy's δ; {case}", "error", "seconds"), rows)
    their_error, their_seconds = by_delta[best := by_delta[:, 0].argmin()]
    work, ratio = f"beside ParTIpy at δ = {DELTAS[best]}; {case}", our_seconds / their_seconds
    errors = f"{our_error:.3f} against {their_error:.3f}"
    yield Check(work, "a lower error", errors, our_error < their_error)
    times = f"{ratio:.2f}: {our_seconds:.2f} s against {their_seconds:.2f} s"
    yield Check(work, "a tenth of the time", times, ratio <= 0.1, timed=True)


def genotypes(seeds: range) -> Check:
    """600 people from three populations with Fst 0.1, by the model of Balding and Nichols."""
    runs = []
    for seed in seeds:
        rng, concentration = np.random.default_rng(seed), 1 / 0.1 - 1
        p = rng.uniform(0.1, 0.9, 2000)
        F = rng.beta(concentration * p, concentration * (1 - p), (3, 2000))
        S = Planted(3, 0.8, 0.0, 1.0).shares(600, rng)
        X = rng.binomial(2, S @ F).astype(float)
        models = (fitted(X, 3, seed, enclose=enclose)[0] for enclose in (False, True))
        misses = (x.coefficients_[:, order(x.archetypes_, 2 * F)] - S for x in models)
        runs.append([np.sqrt(np.square(each).mean()) for each in misses])
    hull, enclosing = np.mean(runs, axis=0)
    target, measured = (
        f"RMSE at most {GENOTYPE_TARGET}",
        f"{enclosing:.3f} ({hull:.3f} in the hull)",
    )
    return Check("shares of 600 × 2,000 genotypes", target, measured, enclosing <= GENOTYPE_TARGET)


def at_scale(n: int, folder: Path) -> Iterator[Check]:
    case, rng = Planted(5, 0.7, 0.03, 1.0), np.random.default_rng(0)
    V, runs = rng.random((case.k, 64)), []
    with scratch(folder) as work:
        progress(f"writing {n:,} rows")
        X = zarr.open_group(store := f"{work}/X.zarr", mode="w").create_array(
            "X", shape=(n, 64), chunks=(CHUNK_ROWS, 64), dtype="float32", compressors=None
        )
        for start in range(0, n, CHUNK_ROWS):
            X[start : start + CHUNK_ROWS] = case.rows(V, min(CHUNK_ROWS, n - start), rng)
        for flags in ([], ["--enclose"]):
            command = [*FAIRAA, "fit", store, "-k", case.k, "--seed", 0, "--json", *flags]
            usage = measure([*command, "--out", f"{work}/result{len(flags)}.zarr"])
            summary = json.loads(usage.stdout)
            runs.append(
                (usage.peak_mib, summary["n_passes"], error(np.array(summary["archetypes"]), V))
            )
    (_, usual, missed), (peak, reads, found) = runs
    name = f"{n:,} × 64, whose error is {found:.3f} ({missed:.3f} in the hull)"
    yield Check(name, "under 1 GiB", f"{peak:.0f} MiB", peak < 1024, timed=True)
    yield Check(name, "at most 2 more reads", f"{reads} against {usual}", reads <= usual + 2)


def main(argv: Sequence[str] | None = None) -> int:
    options, parts = parser(__doc__), ("planted", "partipy", "genotypes", "scale")
    options.add_argument("--parts", nargs="+", choices=parts, default=parts, help="default: all")
    options.add_argument(
        "--peers-python", type=Path, help="a Python that has ParTIpy; by default one is made"
    )
    args = options.parse_args(argv)
    seeds, checks = range(2 if args.small else 5), []
    fitted(PLANTED[0].draw(0)[0], 3, 0, enclose=True)  # loads the kernels
    if "planted" in args.parts:
        checks += planted_rows(seeds)
    if "partipy" in args.parts and not args.small:
        python = args.peers_python or install_peers(args.dir / "peers")
        checks += beside_partipy(PLANTED[1], seeds[:3], python)
    if "genotypes" in args.parts:
        checks.append(genotypes(seeds))
    if "scale" in args.parts:
        checks += at_scale(50_000 if args.small else 10_000_000, args.dir)
    return report(checks, args.small)


if __name__ == "__main__":
    sys.exit(main())
