"""What a fit claims, against values recomputed from X, S and C and against a convex solver."""

from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

from fairaa_dask import AA, FairAA
from tests.oracles import assert_on_simplex, best_C, best_S, corners, dense_Z, gap, mixture, rss
from tests.processes import local_client

pytestmark = pytest.mark.usefixtures("few_trees")
X, GROUPS = mixture(groups=4)
ATTRIBUTES = {
    "two groups": GROUPS % 2,
    "many groups": GROUPS,
    "continuous": 1e6 + X[:, 0] + np.random.default_rng(0).normal(size=len(X)),
}
W = np.random.default_rng(1).integers(4, size=len(X)).astype(float)


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("attribute", ATTRIBUTES)
@pytest.mark.parametrize("strength", [{}, {"lam": 0.003}, {"fairness": 2.0}], ids=str)
def test_figures_are_those_of_S_and_C(attribute, strength):
    z = ATTRIBUTES[attribute]
    model = FairAA(3, equalize="means", random_state=0, n_init=2, **strength)
    model.fit(X, sensitive_features=z, sample_weight=W)
    S, C = model.coefficients_, model.arch_coefficients_
    assert_on_simplex(S)
    assert_on_simplex(C)
    assert not C.toarray()[:, W == 0].any()
    np.testing.assert_allclose(model.archetypes_, C @ X, atol=1e-10)

    tss = np.sum(W @ (X - np.average(X, axis=0, weights=W)) ** 2)
    lam = strength.get("lam", strength.get("fairness", 0) * tss / W.sum() ** 2)
    penalty = lam * np.square((dense_Z(z, W, balanced="fairness" in strength) * W) @ S).sum()
    assert model.converged_
    assert model.rss_ == pytest.approx(rss(model, X, W), rel=1e-9)
    assert model.objective_ == pytest.approx(model.rss_ + penalty, rel=1e-8)
    assert model.objective_ == model.loss_[-1]
    assert model.explained_variance_ratio_ == pytest.approx(1 - model.rss_ / tss)
    assert model.group_gap_ == pytest.approx(gap(S, z, W), abs=1e-9)
    assert strength or model.group_gap_ <= 1e-5
    np.testing.assert_array_equal(model.transform(X, sensitive_features=z), S)


@pytest.mark.parametrize("budget", [{}, {"fairaa.sample-rows": 120}], ids=["sample", "passes"])
@pytest.mark.parametrize("lam", [0, 0.05, np.inf])
@pytest.mark.parametrize("K", [3, 7])
def test_S_is_what_a_convex_solver_finds(K, lam, budget):
    x, z, w = X[:400, :4], GROUPS[:400], W[:400] + 1
    with dask.config.set(budget):
        model = FairAA(K, lam=lam, random_state=0, n_init=1)
        model.fit(x, sensitive_features=z, sample_weight=w)
    S, objective = best_S(x, model.archetypes_, dense_Z(z, w), lam, w)
    assert model.objective_ == pytest.approx(objective, rel=2e-4)
    np.testing.assert_allclose(model.inverse_transform(S - model.coefficients_), 0, atol=0.03)


@pytest.mark.usefixtures("either_path")
def test_several_attributes_are_hidden_at_once():
    model = FairAA(3, equalize="means", random_state=0).fit(X, sensitive_features=ATTRIBUTES)
    gaps = [gap(model.coefficients_, z) for z in ATTRIBUTES.values()]
    assert max(gaps) <= 1e-5
    assert model.group_gap_ == pytest.approx(max(gaps), abs=1e-9)


def test_several_attributes_add_their_terms():
    model = FairAA(3, fairness=1.0, random_state=0).fit(X, sensitive_features=ATTRIBUTES)
    Z = np.vstack([dense_Z(z, balanced=True) for z in ATTRIBUTES.values()])
    penalty = X.var(axis=0).sum() / len(X) * np.square(Z @ model.coefficients_).sum()
    assert model.objective_ == pytest.approx(model.rss_ + penalty)


@pytest.mark.parametrize(
    "estimator", [AA, partial(FairAA, equalize="means")], ids=["plain", "fair"]
)
def test_passes_reach_the_optimum_of_the_whole_data(estimator, request):
    whole = estimator(3, random_state=0).fit(X, sensitive_features=GROUPS)
    request.getfixturevalue("in_passes")
    model = estimator(3, random_state=0).fit(X, sensitive_features=GROUPS)
    assert whole.n_passes_ == 1
    assert 4 <= model.n_passes_ <= 12
    assert model.objective_ == pytest.approx(whole.objective_, rel=2e-4)


@pytest.mark.usefixtures("either_path")
def test_weights_are_repeated_rows():
    rows = np.repeat(np.arange(len(X)), W.astype(int))
    settings = {"standardize": True, "lam": 0.01, "random_state": 0, "tol": 1e-7}
    weighted = FairAA(3, **settings).fit(X, sensitive_features=GROUPS, sample_weight=W)
    repeated = FairAA(3, **settings).fit(X[rows], sensitive_features=GROUPS[rows])
    assert weighted.objective_ == pytest.approx(repeated.objective_, rel=1e-5)
    ordered = [np.sort(model.archetypes_, axis=0) for model in (weighted, repeated)]
    np.testing.assert_allclose(*ordered, atol=0.02)


def test_standardize_is_a_fit_of_z_scores():
    scaled = X * [1, 10, 100, 1e3, 1e-3]
    scores = (scaled - scaled.mean(axis=0)) / scaled.std(axis=0)
    model = AA(3, standardize=True, random_state=0).fit(scaled)
    assert model.rss_ == pytest.approx(AA(3, random_state=0).fit(scores).rss_, rel=1e-6)
    assert model.rss_ == pytest.approx(rss(model, scores))
    np.testing.assert_allclose(model.archetypes_, model.arch_coefficients_ @ scaled)


@pytest.mark.usefixtures("in_passes")
def test_chunks_and_schedulers_do_not_move_the_result():
    def fit(chunks):
        return FairAA(3, equalize="means", n_init=2, random_state=0).fit(
            da.from_array(X, chunks), sensitive_features=GROUPS
        )

    first = fit((500, 5))
    for chunks in [(3000, 5), (77, 2), ((0, 2999, 1, 0), (5,))]:
        assert fit(chunks).objective_ == pytest.approx(first.objective_, rel=1e-5)
    with dask.config.set(scheduler="synchronous"):
        assert fit((500, 5)).objective_ == first.objective_
    with local_client(1, 2):
        assert fit((500, 5)).objective_ == first.objective_


@pytest.mark.usefixtures("either_path")
def test_a_seed_fixes_the_result():
    first, again = (
        FairAA(4, equalize="means", n_init=3, random_state=5).fit(X, sensitive_features=GROUPS)
        for _ in range(2)
    )
    np.testing.assert_array_equal(first.coefficients_, again.coefficients_)


@pytest.mark.parametrize(("equalize", "rounding"), [("means", 0), ("auto", 1e-6)])
def test_a_row_does_not_depend_on_its_batch(equalize, rounding):
    model = FairAA(7, equalize=equalize, random_state=0, n_init=1)
    model.fit(X, sensitive_features=GROUPS % 2)
    for rows in [slice(0, 1), slice(1000, 1777), slice(None, None, -3)]:
        S = model.transform(X[rows], sensitive_features=GROUPS[rows] % 2)
        np.testing.assert_allclose(S, model.coefficients_[rows], rtol=0, atol=rounding)


@pytest.mark.usefixtures("either_path")
def test_a_fit_that_would_never_end_stops_and_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = FairAA(3, equalize="means", tol=0, max_iter=3, n_init=1, random_state=0).fit(
            X, sensitive_features=GROUPS
        )
    assert (model.converged_, model.n_iter_, len(model.loss_)) == (False, 3, 3)
    assert model.rss_ == pytest.approx(rss(model, X))


def test_archetypes_may_use_more_rows_than_the_pool_holds():
    wide, _ = mixture(600, 300, noise=3.0)
    whole = AA(3, random_state=0).fit(wide)
    with dask.config.set({"fairaa.sample-rows": 100, "fairaa.pool-rows": 36}):
        model = AA(3, random_state=0).fit(wide)
    assert model.arch_coefficients_.nnz > 36
    assert_on_simplex(model.arch_coefficients_)
    np.testing.assert_allclose(model.archetypes_, model.arch_coefficients_ @ wide, atol=1e-7)
    assert model.rss_ == pytest.approx(rss(model, wide), rel=1e-8)
    assert model.rss_ == pytest.approx(whole.rss_, rel=2e-3)


@pytest.mark.parametrize(
    "init", ["furthest_sum", "random", X[:3]], ids=["furthest", "random", "rows"]
)
def test_each_kind_of_start_finds_the_corners(init):
    best, model = AA(3, random_state=0).fit(X), AA(3, init=init, random_state=1).fit(X)
    assert model.rss_ == pytest.approx(best.rss_, rel=1e-4)
    # Each true corner has an archetype within a few times the noise, of sd 0.1.
    assert cdist(corners(), model.archetypes_).min(axis=1).max() < 0.35


@pytest.mark.parametrize("budget", [{}, {"fairaa.sample-rows": 120}], ids=["sample", "passes"])
def test_C_is_what_a_convex_solver_finds(budget):
    x, w = X[:400, :4], W[:400] + 1
    with dask.config.set(budget):
        model = AA(3, tol=1e-8, random_state=0).fit(x, sample_weight=w)
    C, objective = best_C(x, model.coefficients_, w)
    assert model.rss_ == pytest.approx(objective, rel=1e-6)
    np.testing.assert_allclose(model.archetypes_, C @ x, atol=1e-3)
