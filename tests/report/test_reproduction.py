"""The code that a report shows gives the same model."""

import html
import re
import shlex
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_array_equal
from sklearn.metrics.pairwise import laplacian_kernel

from fairaa_dask import AA, FairAA, FairKernelAA, KernelAA, audit, load, sweep
from fairaa_dask.cli import main
from fairaa_dask.report import write_report

rng = np.random.default_rng(0)
X = rng.dirichlet([0.5] * 3, 80) @ rng.normal(size=(3, 4)) + rng.normal(0, 0.1, (80, 4))
Z, W = np.arange(80) % 3, rng.random(80)
FRAME = pd.DataFrame(X, columns=list("abcd"))
GRID = xr.DataArray(X.reshape(80, 2, 2), {"lat": [0, 70]}, ("time", "lat", "lon"))
WEIGHTS = {"sample_weight": W, "feature_weights": [1, 2, 3, 9]}
SUPPLIED = {"z": Z, "audited": {"z": Z, "w": W}, "init": X[:2], "kernel": laplacian_kernel}


@pytest.fixture
def shown(tmp_path, monkeypatch):
    """A result's code, and the variables that its report tells the reader to supply."""

    def read(result):
        write_report(result, tmp_path / "report.html")
        section = (tmp_path / "report.html").read_text("utf-8").partition('id="reproduce"')[2]
        code = html.unescape(re.search("<pre><code>(.*?)</code>", section, re.S)[1])
        names = re.findall(r"as <code>(\w+)</code>", section)
        return code, {name: (SUPPLIED | WEIGHTS)[name] for name in names if name != "X"}

    return read


CASES = {
    "weights": (AA(2, standardize=True, n_init=2, tol=1e-3), X, WEIGHTS),
    "columns by name": (
        FairAA(2, fairness=2.0, sensitive_kind={"sex": "continuous"}, init="random", n_init=1),
        FRAME.assign(sex=Z, w=W),
        {"sensitive_features": "sex", "sample_weight": "w"},
    ),
    "starting archetypes": (
        FairAA(2, lam=0.1, solver="pgd", init=X[:2], max_iter=5, missing="mean"),
        np.where(X.max() == X, np.nan, X),
        {"sensitive_features": Z},
    ),
    "grid": (AA(2, n_init=1), GRID, {"sample_dims": "time", "feature_weights": "coslat"}),
    "samples last": (AA(2, n_init=1), xr.DataArray(FRAME).T, {"sample_dims": "dim_0"}),
    "kernel function": (KernelAA(2, kernel=laplacian_kernel, n_init=1), X, {}),
    "kernel parameters": (
        FairKernelAA(2, blind=True, kernel_params={"gamma": np.float64(0.1)}, n_landmarks=20),
        X,
        {"sensitive_features": Z},
    ),
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("case", CASES)
def test_the_code_gives_the_same_model(case, shown, tmp_path):
    model, rows, arguments = CASES[case]
    model.fit(rows, **arguments).save(tmp_path / "model.zarr")
    code, names = shown(model)
    assert shown(load(tmp_path / "model.zarr"))[0] == code
    exec(code, names := names | {"X": rows})
    assert_array_equal(names["model"].archetypes_, model.archetypes_)
    assert_array_equal(names["model"].coefficients_, model.coefficients_)


def test_the_code_gives_the_same_audit(shown):
    model = FairAA(2, n_init=1).fit(X, sensitive_features=Z, sample_weight=W)
    found = audit(model, X, sensitive_features=SUPPLIED["audited"], sample_weight=W, random_state=3)
    code, names = shown(model)
    exec(code, names := names | {"X": X})
    assert names["model"].audit_.to_json() == found.to_json()


def test_the_code_gives_the_same_sweep(shown):
    options = {"lam": [0, 1], "audit": False, "stability": 1, "n_init": 1}
    result = sweep(X, [2, 3], sensitive_features=Z, **WEIGHTS, **options)
    code, names = shown(result)
    exec(code, names := names | {"X": X})
    xr.testing.assert_identical(names["result"], result)


def test_a_command_whose_input_follows_two_dashes_runs_again(tmp_path, monkeypatch):
    def run(command):
        monkeypatch.setattr(sys, "argv", shlex.split(command))
        done = CliRunner().invoke(main, sys.argv[1:])
        assert done.exit_code == 0, done.output
        return load("model.zarr")

    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("-rows.csv", index=False)
    model = run("fairaa fit -k 2 --out model.zarr --overwrite -- -rows.csv")
    run("fairaa report model.zarr")
    command = re.search("<pre><code>(.*?)</code>", (tmp_path / "report.html").read_text("utf-8"))[1]
    assert_array_equal(run(command).archetypes_, model.archetypes_)
