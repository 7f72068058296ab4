"""Archetypoids together with the other options, stores, checkpoints, sweeps and the command."""

import shutil
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from click.testing import CliRunner

from fairaa_dask import AA, FairAA, FairKernelAA, KernelAA, load, sweep
from fairaa_dask.cli import main
from fairaa_dask.errors import InputError
from fairaa_dask.estimators.base import result_of
from fairaa_dask.fit.summary import summary_of
from tests import oracles
from tests.fit.checkpoints.stops import stopped_at_read
from tests.processes import local_client

pytestmark = pytest.mark.usefixtures("few_trees")
X, z = oracles.mixture(900, noise=0.3)
REAL = {"archetypoids": True, "n_init": 1, "random_state": 0}


@pytest.fixture(autouse=True)
def _few_restarts(monkeypatch):
    """Restarts take most of the time. The solver's own tests judge how good the search is."""
    monkeypatch.setattr("fairaa_dask.solvers.swaps._PATIENCE", 2)


def real_rows(model, X):
    """Check that each archetype is another row of X, to the last bit, and return those rows."""
    C = model.arch_coefficients_
    assert C.data.tolist() == [1.0] * C.shape[0]
    assert len(set(C.indices)) == C.shape[0]
    np.testing.assert_array_equal(model.archetypes_, np.asarray(X)[C.indices])
    np.testing.assert_array_equal(model.archetypoid_rows_, C.indices)
    return C.indices


@pytest.mark.parametrize(
    ("dtype", "either_path"),
    [(np.float32, "in passes"), (np.float64, "in the sample")],
    indirect=["either_path"],
)
def test_values_are_exact_under_log_and_scaling(dtype, either_path):
    amounts = np.exp(X).astype(dtype)
    model = AA(3, log=[0, 1, 2, 3, 4], standardize=True, **REAL).fit(amounts)
    by_hand = AA(3, standardize=True, **REAL).fit(np.log1p(amounts))
    np.testing.assert_array_equal(real_rows(model, amounts), by_hand.arch_coefficients_.indices)
    assert model.n_passes_ == by_hand.n_passes_ + 1


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("barred", ["mean", "ignore", "drop", "weight"])
def test_the_best_rows_are_passed_over_if_they_have_a_gap_or_no_weight(barred):
    data, w = np.column_stack([X, np.zeros(len(X))]), np.ones(len(X))
    data[:3, :5] = 1.1 * oracles.corners()
    if barred == "weight":
        w[:3], barred = 0, "error"
    else:
        data[:3, 5] = np.nan
    model = AA(3, missing=barred, **REAL).fit(data, sample_weight=w)
    assert real_rows(model, data).min() >= 3
    assert model.score(data, sample_weight=w) == pytest.approx(model.explained_variance_ratio_)


@pytest.mark.usefixtures("either_path")
def test_no_outlier_is_chosen():
    data = X.copy()
    data[::150, 2] = 80
    model = AA(3, trim=0.02, **REAL).fit(data)
    outlier = model.to_xarray()["outlier"].values
    assert outlier[::150].all()
    assert not outlier[real_rows(model, data)].any()


@pytest.mark.usefixtures("in_passes")
@pytest.mark.parametrize(
    "model",
    [
        FairAA(3, fairness=1.0, **REAL),
        FairAA(3, blind=True, **REAL),
        FairAA(3, max_leak=0.1, **REAL),
        FairKernelAA(3, n_landmarks=20, kernel_params={"gamma": 0.02}, equalize="means", **REAL),
    ],
    ids=["finite", "blind", "max_leak", "kernel"],
)
def test_every_kind_of_fairness(model):
    real_rows(model.fit(X, sensitive_features=z), X)
    assert model.converged_
    assert model.group_gap_ == pytest.approx(oracles.gap(model.coefficients_, z), abs=1e-9)
    assert model.score(X, sensitive_features=z) == pytest.approx(model.explained_variance_ratio_)


def test_a_linear_kernel_and_sparse_input_choose_the_same_rows():
    few = X[:60]
    expected = set(real_rows(AA(3, **REAL).fit(few), few))
    assert set(real_rows(KernelAA(3, kernel="linear", **REAL).fit(few), few)) == expected
    assert set(real_rows(AA(3, **REAL).fit(scipy.sparse.csr_array(few)), few)) == expected
    gram = few @ few.T
    assert set(real_rows(KernelAA(3, kernel="precomputed", **REAL).fit(gram), gram)) == expected


def test_a_masked_cell_of_a_grid_is_no_gap():
    field = np.column_stack([X[:60], np.full(60, np.nan)])
    grid = xr.DataArray(field.reshape(60, 2, 3), dims=("time", "lat", "lon"))
    real_rows(AA(3, **REAL).fit(grid, sample_dims="time"), field)


def test_what_cannot_work_is_refused():
    with pytest.raises(InputError, match="needs the default solver"):
        AA(3, solver="pgd", **REAL).fit(X)
    with pytest.raises(InputError, match="`archetypoids` must be True or False"):
        AA(3, archetypoids="yes").fit(X)


def test_a_saved_model_keeps_its_rows_and_an_old_one_is_ordinary(tmp_path):
    model = FairAA(3, **REAL).fit(X[:100], sensitive_features=z[:100])
    model.save(tmp_path / "model.zarr")
    loaded = load(tmp_path / "model.zarr")
    assert loaded.archetypoids is True
    np.testing.assert_array_equal(real_rows(loaded, X), real_rows(model, X))
    shutil.unpack_archive(Path(__file__).parents[2] / "golden" / "format-1.zip", tmp_path)
    old = load(tmp_path / "fair")
    assert (old.archetypoids, old.archetypoid_rows_) == (False, None)


@pytest.mark.usefixtures("in_passes")
def test_a_stopped_fit_resumes_to_the_same_result(tmp_path):
    def fitted(**params):
        return FairAA(3, equalize="means", **REAL | params).fit(X, sensitive_features=z)

    whole = fitted()
    for read in (5, 1):  # after the first iteration, twice
        with stopped_at_read(read):
            fitted(checkpoint=tmp_path)
    for _ in range(2):  # the second time, every iteration is done already
        resumed = fitted(checkpoint=tmp_path)
        np.testing.assert_array_equal(resumed.coefficients_, whole.coefficients_)
        np.testing.assert_array_equal(resumed.loss_, whole.loss_)
        assert resumed.n_passes_ == whole.n_passes_
        assert resumed.frank_wolfe_gap_ == whole.frank_wolfe_gap_
    with pytest.raises(InputError, match="archetypoids was True and is now False"):
        fitted(checkpoint=tmp_path, archetypoids=False)


@pytest.mark.usefixtures("in_passes")
def test_a_sweep_shares_its_reads_and_gives_the_single_fits():
    result = sweep(X, k=[2, 3], stability=0, **REAL)
    alone = [AA(K, **REAL).fit(X) for K in (2, 3)]
    for K, model in zip((2, 3), alone, strict=True):
        np.testing.assert_array_equal(real_rows(result.model(K), X), real_rows(model, X))
    assert result.attrs["n_passes"] == max(model.n_passes_ for model in alone)


@pytest.mark.slow
@pytest.mark.usefixtures("in_passes")
def test_a_cluster_gives_the_same_result():
    def fitted():
        lazy = da.from_array(np.abs(X), (300, -1))
        return FairAA(3, log=[0], **REAL).fit(lazy, sensitive_features=z)

    local = fitted()
    with local_client(1, 2, processes=True):
        remote = fitted()
    np.testing.assert_array_equal(real_rows(remote, np.abs(X)), real_rows(local, np.abs(X)))
    assert remote.rss_ == local.rss_


@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_the_command_exports_each_archetypes_row_and_id(missing, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(np.exp(X[:80] / 3).round(3), columns=list("abcde"))
    table.iloc[::2, 1] = np.nan
    table.assign(who=[f"P{i}" for i in range(80)]).to_csv("people.csv", index=False)
    options = f"--id who --missing {missing} --log a --standardize --archetypoids --seed 0"
    printed = ""
    for command in (
        f"fit people.csv -k 3 {options} --out fit.zarr",
        "export fit.zarr --what members --out members.csv",
    ):
        run = CliRunner().invoke(main, command.split())
        assert run.exit_code == 0, run.output
        printed += run.output
    members, rows = pd.read_csv("members.csv"), real_rows(load("fit.zarr"), table)
    assert members["sample"].tolist() == rows.tolist()
    assert members["who"].tolist() == [f"P{row}" for row in rows]
    assert (rows % 2 == 1).all()
    assert all(f"who P{row}\n" in printed for row in rows)


def test_a_finished_fit_that_is_run_again_still_names_its_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(X[:80], columns=list("abcde")).assign(who=[f"P{i}" for i in range(80)])
    table.to_csv("people.csv", index=False)
    command = "fit people.csv -k 3 --id who --archetypoids --seed 0 --checkpoint c --out fit.zarr"
    first, again = (CliRunner().invoke(main, command.split()) for _ in range(2))
    assert again.exit_code == 0, again.output
    assert "An earlier run wrote" in again.stderr
    assert again.stdout == first.stdout
    assert again.stdout.count("is a real row: who P") == 3


def test_the_cost_of_fairness_is_measured_against_plain_archetypoids():
    few, groups = X[:40], z[:40]
    fair = FairAA(3, **REAL).fit(few, sensitive_features=groups)
    compared = summary_of(result_of(fair)).plain.explained_variance_ratio
    assert compared == pytest.approx(AA(3, **REAL).fit(few).explained_variance_ratio_, abs=1e-5)
