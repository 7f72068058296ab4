"""Write the checkpoints of this release that every later release must resume from.

    python -m tests.fit.checkpoints.golden

Run it once for each format version. It replaces releases/format-N, so never for a published one.
"""

import dataclasses
import json
import shutil
import warnings
from pathlib import Path

import dask
import numpy as np

import fairaa_dask
from fairaa_dask.fit.checkpoint_format import STORED
from fairaa_dask.storage.checkpoints import Header
from fairaa_dask.storage.migrations import FORMAT_VERSION
from tests.fit.checkpoints.drivers import mixtures
from tests.fit.checkpoints.stops import stopped_at_read

RELEASES = Path(__file__).with_name("releases")

# Settings are spelled out, so that a later release's defaults do not matter.
_SHARED = {"n_archetypes": 3, "random_state": 0, "n_init": 1, "max_iter": 50, "tol": 1e-5}
_MEANS = {"equalize": "means"}
_KERNEL = {"blind": True, "kernel": "rbf", "kernel_params": {"gamma": 0.01}, "n_landmarks": 12}
_GRADIENTS = {"solver": "pgd", "fairness": 1.0, "max_iter": 4}
_CASES = {
    "second-read": ("FairAA", _MEANS, 2),
    "second-pass": ("FairAA", {"standardize": True, **_MEANS}, 4),
    "finished": ("FairAA", _MEANS, None),
    "hidden": ("FairAA", {"equalize": "auto"}, 4),
    "hidden-finished": ("FairAA", {"equalize": "auto"}, None),
    "kernel": ("FairKernelAA", _KERNEL, 5),
    "gradients": ("FairAA", _GRADIENTS, 6),
    "gradients-finished": ("FairAA", _GRADIENTS, None),
}
"""The estimator, its settings, and the read at which it is stopped."""


def stored_format():
    fields = {name: sorted(stored.fields) for name, stored in STORED.items()}
    fields["Header"] = sorted(field.name for field in dataclasses.fields(Header))
    return {"version": FORMAT_VERSION, "fields": fields}


def fit(release, case, checkpoint):
    estimator = getattr(fairaa_dask, case["estimator"])(**case["params"], checkpoint=checkpoint)
    with np.load(release / "data.npz") as data, dask.config.set({"fairaa.sample-rows": 100}):
        return estimator.fit(data["X"], sensitive_features=data["z"])


def solvers_objective(model):
    """The objective before any mixer, which a checkpoint does not hold and is learnt again."""
    if not model.hiding_:
        return model.objective_
    tss = model.rss_ / (1 - model.explained_variance_ratio_)
    return model.rss_ - model.hiding_.cost * tss


def write(release):
    shutil.rmtree(release, ignore_errors=True)
    release.mkdir(parents=True)
    X, z = mixtures(400)
    np.savez(release / "data.npz", X=X.astype(np.float32), z=z.astype(np.int8))
    cases = {}
    for name, (estimator, params, stop) in _CASES.items():
        case = {"estimator": estimator, "params": _SHARED | params, "stop": stop}
        if stop:
            with stopped_at_read(stop):
                fit(release, case, release / name)
        model = fit(release, case, None if stop else release / name)
        (release / name / ".lock").unlink()
        cases[name] = case | {"objective": solvers_objective(model)}
        if model.hiding_:
            cases[name] |= {"archetypes": model.archetypes_.tolist(), "cost": model.hiding_.cost}
        else:
            cases[name]["first_rows"] = model.coefficients_[:3].tolist()
    manifest = {"format": stored_format(), "cases": cases}
    (release / "manifest.json").write_text(json.dumps(manifest, indent=1) + "\n")


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        write(RELEASES / f"format-{FORMAT_VERSION}")
