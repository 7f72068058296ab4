"""Fits of rows so long that the driver holds few, against fits that hold them all."""

from functools import cache

import dask
import numpy as np
import pytest
import xarray as xr

from fairaa_dask import AA, FairAA
from fairaa_dask.fit.preparation import reads
from fairaa_dask.numerics.feature_maps import LinearMap
from fairaa_dask.solvers import sample
from tests.fit.checkpoints.stops import slow_except, stopped_at_read

N, D, K = 600, 520, 3
rng = np.random.default_rng(0)
MIXTURES = rng.dirichlet([0.5] * K, N)
X = (MIXTURES @ rng.normal(size=(K, D)) + rng.normal(5, 0.5, (N, D))).astype(np.float32)
X[:, :7] = np.nan
FIELD = xr.DataArray(X, dims=("time", "place"))
Z = (MIXTURES[:, 0] + rng.normal(0, 0.5, N) > 0.4).astype(int)
FEW_ROWS = {"fairaa.sample-rows": 150, "fairaa.pool-rows": 30, "fairaa.span-bytes": 2**19}


@pytest.fixture(autouse=True)
def _rows_count_as_long(monkeypatch):
    monkeypatch.setattr(sample, "LONG_ROW", D)


def fitted(config=FEW_ROWS, **options):
    with dask.config.set(config):
        return AA(K, random_state=0, n_init=1, **options).fit(FIELD, sample_dims="time")


@cache
def in_memory():
    return fitted({}, tol=1e-7)


@cache
def sketched():
    return fitted()


def assert_is_the_optimum(model):
    A, S = model.arch_coefficients_ @ X.astype(float), np.asarray(model.coefficients_)
    assert model.converged_
    np.testing.assert_allclose(model.archetypes_, A, rtol=1e-12)
    assert model.rss_ == pytest.approx(np.nansum((X - S @ A) ** 2), rel=1e-7)
    assert model.rss_ < 1.001 * in_memory().rss_


def test_a_sketch_reaches_the_optimum():
    assert_is_the_optimum(sketched())


@pytest.mark.slow
def test_a_sketch_spares_reads(monkeypatch):
    """It does so once the rows are many beside the sample."""
    rng = np.random.default_rng(1)
    many = rng.dirichlet([0.5] * K, 3000) @ rng.normal(size=(K, D)) + rng.normal(5, 0.5, (3000, D))
    with dask.config.set(FEW_ROWS):
        model = AA(K, random_state=0, n_init=1).fit(many)
        monkeypatch.setattr(sample.Budget, "is_tight", lambda *_: False)
        without = AA(K, random_state=0, n_init=1).fit(many)
    assert model.n_passes_ < without.n_passes_
    assert model.rss_ < 1.001 * without.rss_


def test_a_sketch_of_some_of_the_rows_serves_too(monkeypatch):
    monkeypatch.setattr(reads, "_SKETCHED_ROWS", N // 2)
    assert_is_the_optimum(fitted())


def test_given_archetypes_are_the_start_and_keep_their_order():
    given = np.nan_to_num(np.asarray(in_memory().archetypes_))[::-1]
    np.testing.assert_allclose(fitted(init=given).archetypes_[:, 7:], given[:, 7:], atol=0.1)


def test_a_fair_fit_of_long_rows_has_equal_means():
    with dask.config.set(FEW_ROWS):
        model = FairAA(K, equalize="means", random_state=0, n_init=1)
        S = model.fit(X[:, 7:], sensitive_features=Z).coefficients_
    np.testing.assert_allclose(S[Z == 0].mean(axis=0), S[Z == 1].mean(axis=0), atol=1e-5)


@pytest.mark.parametrize("read", slow_except([2, 3, 4, 5], 4))
def test_a_stopped_fit_resumes_to_the_same_bits(read, tmp_path):
    with stopped_at_read(read):
        fitted(checkpoint=tmp_path)
    resumed, expected = fitted(checkpoint=tmp_path), sketched()
    np.testing.assert_array_equal(resumed.archetypes_, expected.archetypes_)
    assert resumed.n_passes_ == expected.n_passes_


def test_lazily_centred_rows_act_as_the_embedded_ones():
    centre, factor, rows = X[0].astype(float), rng.random(D), X[:300]
    lazy, dense = LinearMap(centre, factor).lazy(rows), np.nan_to_num((rows - centre) * factor)
    W, C = rng.normal(size=(D, 2)), rng.normal(size=(2, 300))
    np.testing.assert_allclose(lazy @ W, dense @ W, atol=1e-10)
    for weights in (C, C * (np.arange(300) % 7 == 0), 0 * C):
        np.testing.assert_allclose(weights @ lazy, weights @ dense, atol=1e-10)
    np.testing.assert_allclose(lazy.squared_lengths(), (dense**2).sum(axis=1))
