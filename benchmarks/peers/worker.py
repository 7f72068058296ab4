"""Fit one package on one data set, seed after seed, and save its factors and its times.

This file runs as a script, for the peers in an environment that holds nothing else of this
project. Its argument is a `Job` as JSON. A fit that passes the limit ends the process by SIGALRM.
"""

import json
import resource
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

WARM_UP_ROWS = 300
WARM_UP_SECONDS = 300


@dataclass(frozen=True)
class Job:
    """``folder`` holds X and groups in data.npz, and takes each fit as fit-SEED.npz."""

    package: str
    settings: dict[str, Any]
    folder: str
    k: int
    lam: float
    seeds: int
    threads: int
    limit_seconds: float
    limit_bytes: int


def fit_fairaa(job: Job, X: np.ndarray, groups: np.ndarray, seed: int) -> tuple[Any, Any]:
    from fairaa_dask import AA, FairAA

    if job.lam:
        model = FairAA(n_archetypes=job.k, lam=job.lam, trim=0, random_state=seed, **job.settings)
        model.fit(X, sensitive_features=groups)
    else:
        model = AA(n_archetypes=job.k, random_state=seed, **job.settings).fit(X)
    return model.coefficients_, model.arch_coefficients_


def fit_archetypes(job: Job, X: np.ndarray, groups: np.ndarray, seed: int) -> tuple[Any, Any]:
    from archetypes import AA, FairAA

    if job.lam:
        Z = np.eye(groups.max() + 1, dtype=X.dtype)[groups]
        Z = Z[:, 1:] if Z.shape[1] == 2 else Z
        model = FairAA(job.k, fairness_const=job.lam, random_state=seed, **job.settings)
        model.fit(X, Z=Z - Z.mean(axis=0))
    else:
        model = AA(job.k, random_state=seed, **job.settings).fit(X)
    return model.coefficients_, model.arch_coefficients_


def fit_partipy(job: Job, X: np.ndarray, groups: np.ndarray, seed: int) -> tuple[Any, Any]:
    from partipy import AA

    model = AA(job.k, seed=seed, **job.settings).fit(X)
    return model.A, model.B


def fit_spams(job: Job, X: np.ndarray, groups: np.ndarray, seed: int) -> tuple[Any, Any]:
    import spams

    # SPAMS takes no seed, holds a sample in each column, and is many times slower in float32.
    columns = X.astype(np.float64, copy=False).T
    _, S, C = spams.archetypalAnalysis(
        columns, p=job.k, returnAB=True, numThreads=job.threads, **job.settings
    )
    return S.T, C.T


FITS = {
    "fairaa-dask": fit_fairaa,
    "archetypes": fit_archetypes,
    "partipy": fit_partipy,
    "spams-bin": fit_spams,
}


def dense(factor: Any) -> np.ndarray:
    return factor.toarray() if sparse.issparse(factor) else np.asarray(factor)


def main(job: Job) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (job.limit_bytes, job.limit_bytes))
    fit = FITS[job.package]
    with np.load(Path(job.folder, "data.npz")) as data:
        X, groups = data["X"], data["groups"]

    # Imports and compilation are not timed. The rows are spread out, to take in every group.
    # Our fits compile some kernels only for many rows, so they warm up on all.
    few = slice(None, None, 1 if fit is fit_fairaa else max(1, len(X) // WARM_UP_ROWS))
    signal.alarm(WARM_UP_SECONDS)
    fit(job, X[few].copy(), groups[few], 0)
    Path(job.folder, "warmed").touch()

    spent = 0.0
    for seed in range(job.seeds):
        signal.setitimer(signal.ITIMER_REAL, job.limit_seconds)
        start = time.perf_counter()
        S, C = fit(job, X, groups, seed)
        seconds = time.perf_counter() - start
        signal.setitimer(signal.ITIMER_REAL, 0)
        saved = Path(job.folder, f"fit-{seed}.npz")
        np.savez(saved, S=dense(S), C=dense(C), seed=seed, seconds=seconds)
        spent += seconds
        if spent + seconds > job.limit_seconds:
            break


if __name__ == "__main__":
    main(Job(**json.loads(sys.argv[1])))
