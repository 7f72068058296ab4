"""`missing="ignore"`, against a convex solver and against sums over the observed cells."""

import json

import cvxpy as cp
import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from fairaa_dask import AA, FairAA, KernelAA, audit, load
from fairaa_dask.cli import main
from fairaa_dask.errors import InputError
from fairaa_dask.estimators.base import result_of
from fairaa_dask.numerics.gaps import Gaps, solve_rows_with_gaps
from fairaa_dask.numerics.moments import AttributeMoments
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.s_update import RowProblem
from fairaa_dask.numerics.simd import pad, padded
from fairaa_dask.passes.s_update import SUpdate
from tests.oracles import assert_on_simplex, corners, dense_Z, gap, mixture

pytestmark = pytest.mark.usefixtures("few_trees")
WHOLE, Z = mixture(1500, d=10)
X = np.where(np.random.default_rng(1).random(WHOLE.shape) < 0.25, np.nan, WHOLE)
W = np.random.default_rng(2).integers(4, size=len(X)).astype(float)
IGNORE = {"missing": "ignore", "random_state": 0, "n_init": 2}
MEANS = {"equalize": "means"}


def least_observed_error(X, A, Z=None):
    S = cp.Variable((len(X), len(A)), nonneg=True)
    error = cp.sum_squares(cp.multiply(~np.isnan(X), np.nan_to_num(X) - S @ A))
    constraints = [cp.sum(S, axis=1) == 1] + ([] if Z is None else [Z @ S == 0])
    problem = cp.Problem(cp.Minimize(error), constraints)
    problem.solve(solver=cp.CLARABEL)
    return problem.value


def residuals(model, X):
    return X - model.inverse_transform(model.coefficients_)


@pytest.mark.parametrize(("estimator", "K"), [(AA, 3), (FairAA, 3), (AA, 13)])
def test_mixtures_are_those_of_a_convex_solver(estimator, K):
    rows, z = mixture(120, d=16, K=K, noise=0.5)
    rows[np.random.default_rng(0).random(rows.shape) < 0.15] = np.nan
    rows[0, 1:], rows[0, 0] = np.nan, 1.0  # too few cells to settle its mixture
    fair = {"equalize": "means"} if estimator is FairAA else {}
    model = estimator(K, **IGNORE, **fair).fit(rows, sensitive_features=z)
    least = least_observed_error(
        rows, model.archetypes_, dense_Z(z) if estimator is FairAA else None
    )
    assert_on_simplex(model.coefficients_)
    assert np.nansum(residuals(model, rows) ** 2) == pytest.approx(least, rel=1e-4)
    assert estimator is AA or gap(model.coefficients_, z) < 1e-5


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("settings", [{"lam": 0.0}, {}, MEANS, {"blind": True}], ids=str)
def test_figures_count_the_observed_cells(settings):
    given = {"sensitive_features": Z, "sample_weight": W}
    model = FairAA(3, standardize=True, **IGNORE, **settings).fit(X, **given)
    cells = np.ma.masked_invalid(X)
    variance = np.ma.average((cells - np.ma.average(cells, 0, W)) ** 2, 0, W).data
    rss = np.nansum(W[:, None] * residuals(model, X) ** 2 / variance)
    assert model.converged_
    assert model.rss_ == pytest.approx(rss, rel=1e-9)
    assert model.explained_variance_ratio_ == pytest.approx(1 - rss / (W @ ~cells.mask).sum())
    assert model.score(X, **given) == pytest.approx(model.explained_variance_ratio_)
    assert model.group_gap_ == pytest.approx(gap(model.coefficients_, Z, W), abs=1e-9)
    assert settings != MEANS or model.group_gap_ < 1e-5
    if settings:  # the archetypes' gaps are completed by the solver's mixtures, before any mixer
        completed = np.where(cells.mask, model.inverse_transform(model.coefficients_), X)
        assert_allclose(model.archetypes_, model.arch_coefficients_ @ completed, atol=5e-3)


@pytest.mark.usefixtures("in_passes")
def test_cells_and_outliers_count_the_observed_cells(tmp_path):
    rows = X.copy()
    rows[:10, 0] = 500.0
    model = FairAA(3, max_leak=0.05, trim=0.01, **IGNORE).fit(rows, sensitive_features=Z)
    model.save(tmp_path / "r.zarr")
    outlier = xr.open_zarr(tmp_path / "r.zarr").outlier.values
    assert outlier[:10].all()
    assert model.rss_ == pytest.approx(np.nansum(residuals(model, rows)[~outlier] ** 2), rel=1e-9)
    loaded = load(tmp_path / "r.zarr")
    assert_allclose(loaded.transform(rows, sensitive_features=Z), model.coefficients_)
    assert loaded.score(rows, sensitive_features=Z) == pytest.approx(
        model.explained_variance_ratio_
    )


def test_a_table_and_its_store_give_the_model_of_their_array(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(X[:200], columns=list("abcdefghij")).to_csv("t.csv", index=False)
    CliRunner().invoke(main, "convert t.csv --missing ignore --out d.zarr")
    model = AA(3, **IGNORE).fit(X[:200])
    for given in ("t.csv", "d.zarr"):
        options = "-k 3 --missing ignore --seed 0 --n-init 2 --json --overwrite --out r.zarr"
        facts = json.loads(CliRunner().invoke(main, f"fit {given} --scale none {options}").stdout)
        assert facts["rss"] == pytest.approx(model.rss_, rel=1e-4)
        assert facts["n_filled"] == np.isnan(X[:200]).sum()


@pytest.mark.parametrize(
    "budgets", [{}, pytest.param({"fairaa.pool-rows": 6}, marks=pytest.mark.slow)], ids=str
)
def test_passes_find_the_archetypes_of_a_fit_in_memory(budgets):
    held = AA(3, **IGNORE).fit(X)
    with dask.config.set({"fairaa.sample-rows": 300, "fairaa.span-bytes": 32_000} | budgets):
        streamed = AA(3, **IGNORE).fit(da.from_array(X, (400, 10)))
    assert streamed.n_passes_ > held.n_passes_
    assert streamed.rss_ == pytest.approx(held.rss_, rel=1e-2 if budgets else 1e-3)
    assert_on_simplex(streamed.arch_coefficients_)
    assert cdist(corners(10), streamed.archetypes_).min(axis=1).max() < 0.5


@pytest.mark.parametrize("sampled", [None, 60])
def test_data_without_gaps_give_the_usual_fit(sampled):
    models = (FairAA(3, **IGNORE | {"missing": missing}) for missing in ("error", "ignore"))
    with dask.config.set({"fairaa.sample-rows": sampled}):
        usual, ignoring = (x.fit(WHOLE[:180], sensitive_features=Z[:180]) for x in models)
    assert_array_equal(ignoring.archetypes_, usual.archetypes_)
    assert_array_equal(ignoring.coefficients_, usual.coefficients_)


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_wide_data_without_gaps_give_the_usual_fit(form):
    rng = np.random.default_rng(0)
    counts = form(rng.poisson(rng.dirichlet([0.3] * 2, 130) @ rng.gamma(0.1, size=(2, 512))) * 1.0)
    usual, ignoring = (AA(2, **IGNORE | {"missing": x}).fit(counts) for x in ("error", "ignore"))
    assert_array_equal(ignoring.archetypes_, usual.archetypes_)


@pytest.mark.parametrize(("K", "levels"), [(1, (2,)), (4, (2,)), (4, (2, 0, 3)), (11, (2,))])
def test_the_maps_give_rows_with_gaps_the_active_sets_mixtures_and_curvature(K, levels):
    rng = np.random.default_rng(K)
    A, w = rng.normal(size=(K, 14)), rng.random(300)
    z = np.column_stack([rng.integers(x, size=300) * 1.0 if x else rng.random(300) for x in levels])
    mask = rng.random((300, 14)) < rng.random((300, 1)) ** 3
    rows = ~mask * (rng.dirichlet([0.5] * K, 300) @ A + rng.normal(0, 0.3, mask.shape))
    design = AttributeMoments.of(levels, z, w).design(balanced=False)
    problem, shifts = RowProblem.of(A, 1e-4), pad(rng.normal(0, 0.1, (len(design.mean), K)))

    def solved(problem, warm=False):
        S, H = pad(rng.dirichlet([1] * K, 300)), np.zeros((len(design.blocks), K, padded(K)))
        terms = design.layout, shifts, pad(rows @ A.T), z, w, warm, S, np.zeros_like(shifts), H
        solve_rows_with_gaps(Gaps.of(mask), pad(A.T), problem, *terms)
        return S, H

    exact_S, exact_H = solved(problem._replace(tables=None))
    for S, H in solved(problem), solved(problem, warm=True):
        assert_allclose(S, exact_S, atol=1e-7)
        assert_allclose(H, exact_H, atol=1e-7 * (1 + np.abs(exact_H).max()))


@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (9, 7), (5, 64), (3, 200)])
@pytest.mark.parametrize("share", [0, 0.1, 1])
def test_gaps_are_listed_by_row(shape, share):
    mask = np.asfortranarray(np.random.default_rng(0).random(shape) < share)
    gaps = Gaps.of(mask)
    assert_array_equal([gaps.rows, gaps.columns], mask.nonzero())
    assert_array_equal(gaps.starts, [0, *mask.sum(axis=1).cumsum()])


def test_inverse_transform_estimates_the_gaps_of_new_rows():
    model = AA(3, standardize=True, **IGNORE).fit(WHOLE[:500])
    estimates = model.inverse_transform(model.transform(X))
    assert np.sqrt(np.mean((estimates - WHOLE)[np.isnan(X)] ** 2)) < 0.15  # the noise is 0.1
    rows = Rows(np.arange(len(X)), X, np.zeros((len(X), 0)), np.ones(len(X)))
    completed = SUpdate(result_of(model).usable_model).completed(rows)
    assert_allclose(completed.X, np.where(np.isnan(X), estimates, X), atol=1e-9)
    means = np.where(np.isnan(X), WHOLE[:500].mean(axis=0), X)
    assert_allclose(
        model.set_params(missing="mean").transform(X), model.transform(means), atol=1e-9
    )


def test_the_error_of_a_nearly_exact_fit_leaves_out_the_gaps():
    exact = np.vstack([corners(10), np.where(np.isnan(X), np.nan, mixture(1500, 10, noise=0)[0])])
    model = AA(3, **IGNORE).fit(exact)
    assert model.rss_ == pytest.approx(np.nansum(residuals(model, exact) ** 2), rel=1e-3)
    assert model.explained_variance_ratio_ > 1 - 1e-7


def test_rows_that_cannot_be_used_are_empty_and_counted(tmp_path):
    rows, z, w = X[:200].copy(), Z[:200].astype(float), np.ones(200)
    rows[3], z[5], w[8] = np.nan, np.nan, np.nan
    store = zarr.open_group(tmp_path / "in.zarr")
    store["X"], store["z"], store["w"] = rows, z, w
    command = f"fit {tmp_path}/in.zarr -k 3 --sensitive z --weights w --missing ignore --n-init 1"
    done = CliRunner().invoke(main, f"{command} --no-audit --json --out {tmp_path}/r.zarr")
    assert json.loads(done.stdout)["n_dropped"] == 3
    stored = xr.open_zarr(tmp_path / "r.zarr")
    assert_array_equal(np.flatnonzero(np.isnan(stored.coefficients[:, 0])), [3, 5, 8])
    again = load(tmp_path / "r.zarr").transform(rows, sensitive_features=z)
    assert_allclose(
        np.delete(again, 8, axis=0), np.delete(stored.coefficients, 8, axis=0), atol=1e-6
    )


def test_a_grid_tells_masked_cells_from_gaps():
    values = X[:200].copy()
    values[:, 4], values[7] = np.nan, np.nan
    maps = xr.DataArray(values.reshape(200, 2, 5), dims=("time", "y", "x"))
    grid = AA(3, **IGNORE).fit(maps, sample_dims="time")
    table = AA(3, **IGNORE).fit(np.delete(values, 4, axis=1))
    assert grid.rss_ == pytest.approx(table.rss_, rel=1e-4)
    assert np.isnan(np.reshape(grid.archetypes_, (3, 10))).sum(axis=0).tolist()[3:6] == [0, 3, 0]


@pytest.mark.usefixtures("in_passes")
def test_an_interrupted_fit_resumes_to_the_same_model(tmp_path, monkeypatch):
    def fit(checkpoint):
        return FairAA(3, checkpoint=checkpoint, **IGNORE, **MEANS).fit(X, sensitive_features=Z)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr("fairaa_dask.progress.Progress.iteration", interrupt)
        with pytest.raises(KeyboardInterrupt):
            fit(tmp_path / "checkpoint")
    resumed, whole = fit(tmp_path / "checkpoint"), fit(None)
    assert_array_equal(resumed.loss_, whole.loss_)
    assert_array_equal(resumed.coefficients_, whole.coefficients_)


def test_the_audit_scores_the_observed_cells():
    rows, z = X[:200], Z[:200].astype(object)
    z[0] = None
    model = AA(3, **IGNORE).fit(rows, sensitive_features=z)
    found = audit(model, rows, sensitive_features=z)
    assert found.explained_variance == pytest.approx(model.explained_variance_ratio_)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KernelAA(3, missing="ignore"), "A kernel cannot be combined"),
        (AA(3, missing="ignore", solver="pgd"), "pgd'` cannot be combined"),
        (AA(3), "For data with missing values, use `missing='ignore'`"),
    ],
)
def test_what_cannot_ignore_gaps_is_refused(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(X)
