"""Seeded fits of each estimator and solver, whose results a refactoring must not move.

    python -m tests.fit.pinned

That writes pinned.json again. Run it only for a change that is meant to move the results.
"""

import itertools
import json
import warnings
from pathlib import Path

import dask
import dask.array as da
import numpy as np

import fairaa_dask
from tests.oracles import mixture

EXPECTED = Path(__file__).with_name("pinned.json")
X, Z = mixture(900, 4, groups=3)
WEIGHTS = np.random.default_rng(1).integers(1, 4, len(X))

_MEANS = {"equalize": "means"}
_KERNEL = {"kernel_params": {"gamma": 0.02}, "n_landmarks": 24}
_GRADIENTS = {"solver": "pgd", "max_iter": 4}
_MODELS = {
    "AA": ("AA", {"standardize": True}),
    "AA by gradients": ("AA", _GRADIENTS),
    "FairAA": ("FairAA", _MEANS),
    "FairAA, blind": ("FairAA", {"blind": True, "lam": 0.01}),
    "FairAA by gradients": ("FairAA", {"fairness": 1.0, **_GRADIENTS}),
    "KernelAA": ("KernelAA", _KERNEL),
    "FairKernelAA": ("FairKernelAA", _KERNEL | _MEANS),
    # The many steps that choose between two starts magnify rounding, which differs by processor.
    "FairKernelAA by gradients": (
        "FairKernelAA",
        {"fairness": 1.0, "n_init": 1, **_KERNEL, **_GRADIENTS},
    ),
}
CASES = [f"{model}; {place}" for model, place in itertools.product(_MODELS, ["memory", "passes"])]


def figures(case):
    name, place = case.split("; ")
    estimator, params = _MODELS[name]
    model = getattr(fairaa_dask, estimator)(3, **{"n_init": 2, "random_state": 0} | params)
    budgets = {"fairaa.sample-rows": 200, "fairaa.span-bytes": 16_000} if place == "passes" else {}
    with dask.config.set(budgets), warnings.catch_warnings(action="ignore"):
        x = da.from_array(X, (300, 4)) if budgets else X
        model.fit(x, sensitive_features=Z, sample_weight=WEIGHTS)
        S = np.asarray(model.coefficients_)
    return {
        "counts": [model.n_passes_, model.n_iter_, model.converged_],
        "figures": [model.rss_, model.objective_, model.explained_variance_ratio_],
        "gap": model.group_gap_,
        "archetypes": model.archetypes_.ravel().tolist(),
        "S": S[::150].ravel().tolist(),
    }


if __name__ == "__main__":
    lines = (f"{json.dumps(case)}: {json.dumps(figures(case))}" for case in CASES)
    EXPECTED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
