"""Fit with fairaa-dask as a user does: from Python, or with the command."""

import json
import sys
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Any

import dask

import fairaa_dask
from benchmarks.datasets import Dataset
from benchmarks.processes import Usage, measure
from benchmarks.reporting import Check, progress
from benchmarks.stores import MIXTURE

FAIRAA = (sys.executable, "-m", "fairaa_dask")

# The strength of fairness is the paper's λ throughout the benchmarks, with these two ends.
PLAIN, EXACT = 0.0, inf
EQUAL_MEANS = ("--equalize", "means")
"""Ends a command's fair fit at ZS = 0, so that only the solver is measured."""
MAX_GAP = 1e-5

# A thorough fit is the reference where no best objective is known.
THOROUGH_TOL_DIVISOR = 100
THOROUGH_SAMPLE_FACTOR = 4
THOROUGH = f"a run with tol ÷ {THOROUGH_TOL_DIVISOR} and {THOROUGH_SAMPLE_FACTOR} times the sample"


@dataclass(frozen=True)
class CommandFit:
    """One run of ``fairaa fit``."""

    usage: Usage
    result: Path
    n_passes: int
    converged: bool


def describe(lam: float) -> str:
    return {PLAIN: "plain", EXACT: "ZS = 0"}.get(lam, f"lam = {lam:g}")


def fit(data: Dataset, lam: float, seed: int = 0, **settings: Any) -> Any:
    """Return the fitted estimator. A fair one keeps all rows and stops at equal means."""
    settings |= {"n_archetypes": data.k, "random_state": seed}
    if lam == PLAIN:
        return fairaa_dask.AA(**settings).fit(data.X)
    settings = {"equalize": "means", "trim": 0} | settings
    model = fairaa_dask.FairAA(lam=None if lam == EXACT else lam, **settings)
    return model.fit(data.X, sensitive_features=data.groups)


def fit_thoroughly(data: Dataset, lam: float, seed: int = 0) -> Any:
    with dask.config.set({"fairaa.sample-factor": THOROUGH_SAMPLE_FACTOR}):
        return fit(data, lam, seed, tol=_thorough_tol())


def fit_command(store: Path, result: Path, thorough: bool = False) -> CommandFit:
    """Fit a mixture store under the exact constraint, and write the result."""
    progress(f"fitting {store.name}{' thoroughly' if thorough else ''}")
    command = [*FAIRAA, "fit", store, "-k", MIXTURE.k, "--sensitive", "group", "--out", result]
    command += [*EQUAL_MEANS, "--seed", 0, "--json"]
    env = {}
    if thorough:
        command += ["--tol", _thorough_tol()]
        env["DASK_FAIRAA__SAMPLE_FACTOR"] = str(THOROUGH_SAMPLE_FACTOR)
    usage = measure(command, env)
    summary = json.loads(usage.stdout)
    return CommandFit(usage, result, summary["n_passes"], summary["converged"])


def warm_up(**settings: Any) -> None:
    """Fill the cache of compiled code, so that no measured fit pays for the compiler."""
    fit(MIXTURE.draw(300), EXACT, **settings)


def gap_check(work: str, gap: float) -> Check:
    return Check(
        f"{work}: gap of the stored S", f"at most {MAX_GAP:g}", f"{gap:.1e}", gap <= MAX_GAP
    )


def same_memory_check(work: str, large: CommandFit, tenth: CommandFit) -> Check:
    change = large.usage.peak_bytes / tenth.usage.peak_bytes - 1
    measured = f"{change:+.0%}: {large.usage.peak_mib:.0f} against {tenth.usage.peak_mib:.0f} MiB"
    return Check(
        f"{work}: peak memory", "the same within 25%", measured, abs(change) <= 0.25, timed=True
    )


def _thorough_tol() -> float:
    return fairaa_dask.FairAA(n_archetypes=1).tol / THOROUGH_TOL_DIVISOR
