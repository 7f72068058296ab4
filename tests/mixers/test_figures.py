"""However many reads a mixer takes, every figure of a fit is that of its final mixtures."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import xarray as xr

from fairaa_dask import FairKernelAA, sweep
from tests.mixers.populations import FAST, alike, counts, fit, leak, spreads
from tests.oracles import assert_on_simplex, gap

pytestmark = pytest.mark.usefixtures("few_trees")


def check_figures(model, X, z, w=None):
    """Compare with dense NumPy. Gaps and rows that were set aside add nothing to the error."""
    S, w = np.asarray(model.coefficients_), np.ones(len(X)) if w is None else w
    assert_on_simplex(S)
    np.testing.assert_allclose(model.transform(X, sensitive_features=z), S, atol=1e-9)
    rows = model.to_xarray()
    kept = w * ~rows["outlier"].to_numpy() if "outlier" in rows else w
    rss = kept @ np.nansum(np.square(X - S @ model.archetypes_), axis=1)
    assert model.rss_ == pytest.approx(rss, rel=1e-6)
    assert model.objective_ == pytest.approx(rss, rel=1e-6)
    assert model.group_gap_ == pytest.approx(gap(S, z, kept), abs=1e-6)
    score = model.score(X, sensitive_features=z, sample_weight=w)
    assert score == pytest.approx(model.explained_variance_ratio_, abs=1e-6)


def counted(X):
    """X as a Dask array, and a list that grows whenever its last chunk is read."""
    reads = []

    def note(block, block_id=None):
        reads.extend([1] * block_id[0])
        return block

    halves = da.from_array(X, (-(-len(X) // 2), -1))
    return halves.map_blocks(note, meta=np.empty((0, 0))), reads


@pytest.mark.parametrize(
    ("n", "sampled", "gaps", "more_reads"),
    [
        pytest.param(180, None, False, 0, id="the sample is all the rows"),
        pytest.param(180, None, True, 0, id="the same with gaps"),
        pytest.param(190, 60, False, 1, id="one read gathers all the rows"),
        pytest.param(190, 60, True, 2, id="gaps need a read for the sums"),
        pytest.param(30_000, 24_000, False, 1, id="the sample has enough of each group"),
        pytest.param(110_000, 2_000, False, 2, id="too many rows to gather"),
    ],
)
def test_each_path_takes_its_reads_and_gives_true_figures(n, sampled, gaps, more_reads, tmp_path):
    X, z = spreads(n)
    rng = np.random.default_rng(1)
    X, w = np.where(gaps * rng.random(X.shape) > 0.95, np.nan, X), rng.uniform(0.8, 1.25, n)
    (lazy, reads), params = counted(X), {"weights": w, "missing": "ignore" if gaps else "error"}
    with dask.config.set({"fairaa.sample-rows": sampled}):
        means = fit(lazy, z, equalize="means", **params)
        assert len(reads) == means.n_passes_
        reads.clear()
        model = fit(lazy, z, **params)
    assert len(reads) == model.n_passes_ == means.n_passes_ + more_reads

    np.testing.assert_array_equal(model.archetypes_, means.archetypes_)
    lost = means.explained_variance_ratio_ - model.explained_variance_ratio_
    assert model.hiding_.cost == pytest.approx(lost, abs=1e-9)
    assert lost > 0.01
    check_figures(model, X, z, w)
    model.save(tmp_path / "model.zarr")
    stored = xr.open_zarr(tmp_path / "model.zarr")["coefficients"]
    np.testing.assert_array_equal(stored, model.coefficients_)
    if n > 1_000:
        assert leak(model, *spreads(6_000, 1)) < 0.04


def test_groups_that_need_no_moving_need_no_read_for_the_sums():
    X, z = alike(30_000)
    with dask.config.set({"fairaa.sample-rows": 24_000}):
        model, means = fit(X, z), fit(X, z, equalize="means")
    assert (model.n_passes_, model.rss_, model.hiding_.cost) == (means.n_passes_, means.rss_, 0)
    np.testing.assert_array_equal(model.coefficients_, means.coefficients_)


@pytest.mark.parametrize("sampled", [None, 60])
def test_the_figures_of_tied_rows_are_those_of_the_noise_that_they_get(sampled):
    X, z = counts(190)
    with dask.config.set({"fairaa.sample-rows": sampled}):
        model = fit(X, z)
    assert model.hiding_.leading_changes > 0
    check_figures(model, X, z)


def test_rows_that_are_trimmed_get_mixtures_and_add_no_error():
    X, z = spreads(190)
    model = fit(X, z, trim=0.1)
    assert model.to_xarray()["outlier"].sum() >= 10
    check_figures(model, X, z)


@pytest.mark.parametrize("wild", [1e6, 1e36])
def test_a_wild_row_does_not_spoil_the_mixer(wild):
    X, z = spreads(190)
    clean = fit(X[1:], z[1:])
    X[0, 0] = wild
    with pytest.warns(UserWarning, match="aside"):
        model = fit(X, z)
    check_figures(model, X, z)
    # A map from so few rows changes the error by several percent with its random axes alone.
    assert model.rss_ == pytest.approx(clean.rss_, rel=0.15)


def test_rows_without_weight_get_mixtures_and_teach_nothing():
    X, z = spreads(180)
    w = np.arange(180) % 3 * 1.0
    model = fit(X, z, weights=w)
    check_figures(model, X, z, w)
    assert model.hiding_.people == 120


@pytest.mark.parametrize("K", [1, 2, 7, pytest.param(24, marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_any_number_of_archetypes(K):
    X, z = spreads(150)
    model = fit(X, z, K)
    assert model.coefficients_.shape == (150, K)
    check_figures(model, X, z)


def test_sparse_rows_get_the_mixtures_of_dense_ones():
    rng = np.random.default_rng(0)
    z, X = rng.integers(2, size=190), np.zeros((190, 400))
    X[:, :6] = rng.poisson(0.4 + 0.4 * z[:, None], (190, 6))
    dense, sparse = fit(X, z, tol=1e-10), fit(scipy.sparse.csr_array(X), z, tol=1e-10)
    assert sparse.hiding_.leading_changes > 0
    np.testing.assert_allclose(sparse.coefficients_, dense.coefficients_, atol=1e-3)
    S = dense.transform(scipy.sparse.csr_array(X), sensitive_features=z)
    np.testing.assert_allclose(S, dense.coefficients_, atol=1e-8)
    with dask.config.set({"fairaa.sample-rows": 60}):
        check_figures(fit(scipy.sparse.csr_array(X), z), X, z)


@pytest.mark.parametrize("sampled", [None, 60])
def test_a_kernel_models_error_is_that_in_the_kernels_space(sampled):
    X, z = spreads(150)
    with dask.config.set({"fairaa.sample-rows": sampled}):
        model = FairKernelAA(3, kernel="poly", kernel_params={"degree": 2, "coef0": 1}, **FAST)
        model.fit(X, sensitive_features=z)
    params = model.kernel_params_
    gram = (params["gamma"] * X @ X.T + params["coef0"]) ** 2
    residual = np.eye(len(X)) - model.coefficients_ @ model.arch_coefficients_
    assert abs(model.hiding_.cost) > 0.01
    assert model.rss_ == pytest.approx(np.trace(residual @ gram @ residual.T), rel=1e-5)
    assert model.group_gap_ == pytest.approx(gap(model.coefficients_, z), abs=1e-6)


@pytest.mark.slow
def test_a_sweep_learns_its_mixers_from_the_sample_with_no_further_read():
    X, z = spreads(4_000)
    reads, found = {}, {}
    for equalize in ("means", "auto"):
        lazy, reads[equalize] = counted(X)
        with dask.config.set({"fairaa.sample-rows": 1_500}):
            params = FAST | {"equalize": equalize, "audit": False, "stability": 0}
            found[equalize] = sweep(lazy, [3], sensitive_features=z, fairness=[np.inf], **params)
    assert len(reads["auto"]) == len(reads["means"])
    model = found["auto"].model(3, np.inf)
    score = model.score(X, sensitive_features=z)
    assert model.explained_variance_ratio_ == pytest.approx(score, abs=0.02)
    new = spreads(4_000, 1)
    assert leak(model, *new) < 0.1 < 0.3 < leak(found["means"].model(3, np.inf), *new)
