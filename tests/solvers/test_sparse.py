"""Fits of sparse and of wide data, against dense NumPy and the descent in all columns."""

import dask
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.sparse import csr_array

from fairaa_dask import AA, FairAA
from fairaa_dask.inputs.data import Decoder
from fairaa_dask.numerics.c_update.anchored import update_anchored_C
from fairaa_dask.numerics.wide.sparse import CentredSparse, sparse_moments
from fairaa_dask.numerics.wide.subspace import Stack, Subspace, principal_axes
from fairaa_dask.solvers import sample

pytestmark = [
    pytest.mark.filterwarnings("ignore::fairaa_dask.errors.DataWarning"),
    pytest.mark.usefixtures("few_trees"),
]
N, D, K = 600, 520, 3
rng = np.random.default_rng(0)
MIXTURES = rng.dirichlet([0.3] * K, N)
COUNTS = rng.poisson(MIXTURES @ rng.lognormal(-3, 1.5, (K, D))).astype(float)
Z = (MIXTURES[:, 0] + rng.normal(0, 0.5, N) > 0.4).astype(int)
W = rng.integers(0, 4, N).astype(float)
FAR = np.column_stack([1e9 + rng.normal(size=N), COUNTS[:, 1:]])
HOLED = np.where(rng.random((N, D)) < 2e-5, np.nan, COUNTS)
IN_PASSES = {"fairaa.sample-rows": 200, "fairaa.span-bytes": 2**17}
SMALL_POOL = IN_PASSES | {"fairaa.pool-rows": 30}


def fitted(X, config, weights=None, fairness=None, equalize="means", **options):
    model = FairAA(K, equalize=equalize, random_state=0, n_init=2, **options)
    with dask.config.set(config):
        if fairness is not None:
            model.set_params(fairness=fairness)
        return model.fit(X, sensitive_features=Z, sample_weight=weights)


@pytest.mark.parametrize(
    ("X", "options"),
    [
        (COUNTS.astype(np.float32), {"fairness": 0}),
        (FAR, {"weights": W}),
        (FAR, {"standardize": True}),
        (COUNTS, {"blind": True}),
        (COUNTS, {"trim": 0.02}),
        (HOLED, {"missing": "mean"}),
        (HOLED, {"missing": "drop"}),
    ],
    ids=["plain", "weighted", "standardized", "blind", "trim", "mean", "drop"],
)
def test_a_sparse_fit_is_the_dense_fit(X, options):
    sparse, dense = (fitted(each, IN_PASSES, **options) for each in (csr_array(X), X))
    assert sparse.converged_
    assert sparse.rss_ == pytest.approx(dense.rss_, rel=2e-5)
    np.testing.assert_allclose(sparse.coefficients_, dense.coefficients_, atol=0.02)
    np.testing.assert_allclose(
        sparse.transform(csr_array(X), sensitive_features=Z),
        sparse.transform(X, sensitive_features=Z),
        atol=1e-6,
    )


@pytest.mark.parametrize("config", [{}, IN_PASSES, SMALL_POOL], ids=["whole", "passes", "atoms"])
@pytest.mark.parametrize("form", [csr_array, lambda X: X + 1], ids=["sparse", "dense"])
def test_a_wide_fit_is_exact_and_as_good_as_a_descent_in_all_columns(config, form, monkeypatch):
    X = form(FAR)
    model, X = fitted(X, config, W), csr_array(X).toarray()
    C, S, origin = model.arch_coefficients_.toarray(), model.coefficients_, X[0]
    assert model.converged_
    assert C.min() >= 0
    np.testing.assert_allclose(C.sum(axis=1), 1, atol=1e-12)
    np.testing.assert_allclose(model.archetypes_, C @ X, rtol=1e-12, atol=1e-7)
    residuals = X - origin - S @ (C @ (X - origin))
    assert model.rss_ == pytest.approx(W @ np.square(residuals).sum(axis=1), rel=1e-7)
    means = [np.average(S[group == Z], axis=0, weights=W[group == Z]) for group in (0, 1)]
    np.testing.assert_allclose(*means, atol=2e-5)

    monkeypatch.setattr(sample, "_WIDE_COLUMNS", np.inf)
    assert model.rss_ < 1.001 * fitted(X, {}, W, tol=1e-7).rss_


def test_a_seed_fixes_a_sparse_fit_and_no_slab_is_made_dense(monkeypatch):
    kinds, slabs = set(), Decoder.slabs

    def recorded(decoder, block):
        for rows in slabs(decoder, block):
            kinds.add(rows.sparse)
            yield rows

    monkeypatch.setattr(Decoder, "slabs", recorded)
    first, second = (fitted(csr_array(COUNTS), IN_PASSES, equalize="auto") for _ in range(2))
    np.testing.assert_array_equal(first.coefficients_, second.coefficients_)
    assert kinds == {True}
    dense = first.transform(COUNTS, sensitive_features=Z)
    np.testing.assert_allclose(dense, first.coefficients_, atol=1e-6)
    residuals = COUNTS - first.coefficients_ @ first.archetypes_
    assert first.rss_ == pytest.approx(np.square(residuals).sum())


@pytest.mark.parametrize("rank", [0, 1, 2])
def test_wide_rows_without_noise_are_fitted_exactly(rank):
    corners = COUNTS[: rank + 1]
    shares = np.vstack(
        [np.eye(rank + 1), np.random.default_rng(1).dirichlet([1] * (rank + 1), 200)]
    )
    X = shares @ corners if rank else np.repeat(corners, 200, axis=0)
    model = AA(K, random_state=0, n_init=2).fit(X)
    np.testing.assert_allclose(model.coefficients_ @ model.archetypes_, X, atol=1e-3)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.floats(0, 1), st.sampled_from([0, 1e9]))
def test_centred_sparse_rows_act_as_the_dense_ones(seed, density, origin):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(9, 6)) * (rng.random((9, 6)) < density)
    X[:, 0], w = origin + rng.normal(size=9), np.append(0.0, rng.random(8))
    moments = sparse_moments(csr_array(X), w)
    mean = X[1] + np.average(X - X[1], axis=0, weights=w)
    np.testing.assert_allclose(moments.mean, mean, rtol=1e-15, atol=1e-14)
    np.testing.assert_allclose(moments.squares, w @ (X - mean) ** 2, atol=1e-12)

    factor, C = rng.random(6), rng.normal(size=(2, 9))
    centred, dense = CentredSparse.of(csr_array(X), mean, factor), (X - mean) * factor
    np.testing.assert_allclose(centred @ np.eye(6), dense, atol=1e-12)
    np.testing.assert_allclose(C @ centred, C @ dense, atol=1e-12)
    np.testing.assert_allclose(centred.squared_lengths(), (dense**2).sum(axis=1), atol=1e-12)


def test_a_subspace_holds_what_it_is_given_and_splits_each_rows_length():
    X = COUNTS[:50]
    directions = np.vstack([X[:2], X[0] + X[1], np.zeros(D)])
    axes = principal_axes(X, np.ones(50), 5)
    subspace = Subspace.of(Stack([X[:20], X[20:]]), axes).including(directions)
    np.testing.assert_allclose(subspace.axes @ subspace.axes.T, np.eye(7), atol=1e-12)
    np.testing.assert_allclose(subspace.project(directions) @ subspace.axes, directions, atol=1e-9)
    outside = X - subspace.coordinates @ subspace.axes
    np.testing.assert_allclose(subspace.remainders, (outside**2).sum(axis=1), atol=1e-8)


@pytest.mark.parametrize("noise", [1e-6, 1e-2, 10])
def test_the_anchored_update_reaches_a_general_solvers_minimum(noise):
    rng = np.random.default_rng(2)
    Y, target, costs = (
        rng.normal(size=(30, 4)),
        rng.normal(1, 1, (1, 4)),
        noise * (1 + rng.random((1, 30))),
    )
    C = anchor = np.eye(30)[:1]

    def objective(c):
        return np.square(c @ Y - target).sum() + (costs * (c - anchor) ** 2).sum()

    for _ in range(5):
        C, A = update_anchored_C(Y, np.eye(1), target, C, C @ Y, anchor, costs)
    simplex = {"bounds": [(0, 1)] * 30, "constraints": {"type": "eq", "fun": lambda c: c.sum() - 1}}
    assert objective(C[0]) <= minimize(objective, anchor[0], tol=1e-12, **simplex).fun + 1e-6
    assert C.min() >= 0
    assert C.sum() == pytest.approx(1)
    np.testing.assert_allclose(A, C @ Y)
