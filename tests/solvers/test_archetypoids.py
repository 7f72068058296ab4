"""The search for archetypoids, against brute force with a convex solver."""

from itertools import combinations

import cvxpy as cp
import dask
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from fairaa_dask import AA, FairAA
from fairaa_dask.errors import InputError
from tests import oracles


def least_objective(X, K, Z=None, lam=np.inf, w=None):
    """The objective of the best K rows, by solving for S at every set of them."""
    w = np.ones(len(X)) if w is None else w
    S, A = cp.Variable((len(X), K), nonneg=True), cp.Parameter((K, X.shape[1]))
    objective = cp.sum_squares(cp.multiply(np.sqrt(w)[:, None], X - S @ A))
    constraints = [cp.sum(S, axis=1) == 1]
    if Z is not None and lam == np.inf:
        constraints.append((Z * w) @ S == 0)
    elif Z is not None:
        objective += lam * cp.sum_squares((Z * w) @ S)
    problem, values = cp.Problem(cp.Minimize(objective), constraints), []
    for rows in combinations(range(len(X)), K):
        A.value = X[list(rows)]
        values.append(problem.solve(solver=cp.CLARABEL))
    return min(values)


def rows_of(model):
    return model.arch_coefficients_.indices


def tiny(seed):
    rng = np.random.default_rng(seed)
    z = np.arange(11) % 2
    return rng.normal(size=(11, 4)) + z[:, None], z, rng.uniform(0.5, 3, 11)


@pytest.mark.parametrize(("seed", "K"), [(0, 1), (1, 2), (2, 3), (3, 4)])
def test_plain_archetypoids_are_the_best_of_all_sets(seed, K):
    X, _, w = tiny(seed)
    model = AA(K, archetypoids=True, random_state=seed).fit(X, sample_weight=w)
    assert model.rss_ == pytest.approx(least_objective(X, K, w=w), rel=1e-5)


@pytest.mark.parametrize(("seed", "lam"), [(0, np.inf), (1, np.inf), (2, 2.0)])
def test_fair_archetypoids_are_the_best_of_all_sets(seed, lam):
    X, z, _ = tiny(seed)
    model = FairAA(3, archetypoids=True, lam=lam, random_state=0).fit(X, sensitive_features=z)
    least = least_objective(X, 3, oracles.dense_Z(z), lam)
    assert model.objective_ == pytest.approx(least, rel=1e-4)


@pytest.fixture
def few_restarts(monkeypatch):
    """For the tests that do not judge how good the search is."""
    monkeypatch.setattr("fairaa_dask.solvers.swaps._PATIENCE", 2)


@pytest.mark.usefixtures("either_path", "few_restarts")
def test_the_figures_are_those_of_the_final_model():
    X, z = oracles.mixture(1200, noise=0.5)
    model = FairAA(3, equalize="means", archetypoids=True, n_init=1, random_state=0).fit(
        X, sensitive_features=z
    )
    S, A = model.coefficients_, model.archetypes_
    np.testing.assert_array_equal(A, X[rows_of(model)])
    np.testing.assert_array_equal(model.arch_coefficients_.data, np.ones(3))
    assert model.rss_ == pytest.approx(oracles.rss(model, X), rel=1e-9)
    assert model.rss_ == pytest.approx(oracles.best_S(X, A, oracles.dense_Z(z))[1], rel=1e-4)
    assert model.group_gap_ == pytest.approx(oracles.gap(S, z), abs=1e-9)
    assert model.group_gap_ < 1e-5
    assert model.converged_
    assert model.loss_[-1] == model.objective_
    slopes = S.T @ (S @ A - X)
    over_all_rows = 2 * ((slopes * A).sum(axis=1) - (slopes @ X.T).min(axis=1)).sum()
    assert 0 < model.frank_wolfe_gap_ <= over_all_rows * (1 + 1e-6)
    if model.n_passes_ == 1:
        assert model.frank_wolfe_gap_ == pytest.approx(over_all_rows)


@pytest.mark.usefixtures("in_passes")
def test_rows_that_are_neither_sampled_nor_far_are_found():
    rng = np.random.default_rng(0)
    corners = 3 * np.eye(3, 40)
    X = rng.dirichlet([0.3] * 3, 6000) @ corners + rng.normal(0, 0.4, (6000, 40))
    planted = [1234, 3456, 5678]
    X[planted] = corners  # without noise, these lie nearer the mean than most rows
    model = AA(3, archetypoids=True, random_state=0).fit(X)
    assert sorted(rows_of(model)) == planted
    assert model.n_passes_ == 4


@pytest.mark.slow
def test_passes_do_about_as_well_as_a_search_of_all_rows():
    X, _ = oracles.mixture(3000, d=10, K=4, noise=1.0)
    model = AA(4, archetypoids=True, random_state=0)
    whole = model.fit(X).rss_
    with dask.config.set({"fairaa.sample-rows": 300, "fairaa.far-rows": 10}):
        model.fit(X)
    assert model.rss_ <= 1.01 * whole
    assert (np.diff(model.loss_) <= 1e-9 * whole).all()


@pytest.mark.usefixtures("in_passes", "few_restarts")
def test_a_fit_that_is_cut_short_warns_and_still_has_real_rows():
    X, z = oracles.mixture(2000, noise=0.5)
    model = FairAA(3, equalize="means", archetypoids=True, max_iter=1, n_init=1, random_state=0)
    with pytest.warns(ConvergenceWarning, match="does not meet the constraint"):
        model.fit(X, sensitive_features=z)
    assert not model.converged_
    np.testing.assert_array_equal(model.archetypes_, X[rows_of(model)])


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("missing", ["mean", "ignore"])
def test_the_few_complete_rows_are_found_wherever_they_lie(missing):
    whole, _ = oracles.mixture(2000)
    X, complete = whole.copy(), [17, 900, 1999]
    X[np.arange(2000), np.arange(2000) % 5] = np.nan
    X[complete] = whole[complete]
    model = AA(3, archetypoids=True, missing=missing, n_init=1, random_state=0)
    assert sorted(rows_of(model.fit(X))) == complete
    with pytest.raises(InputError, match=r"4 archetypoids need .* the data have 3 that can serve"):
        model.set_params(n_archetypes=4).fit(X)


@pytest.mark.usefixtures("either_path")
def test_copies_of_a_row_count_once():
    X = np.tile(np.array([[0.0, 0], [1, 0], [0, 1], [0.2, 0.2]]), (300, 1))
    with pytest.raises(InputError, match="the data have 4"):
        AA(5, archetypoids=True, random_state=0).fit(X)
    model = AA(4, archetypoids=True, random_state=0).fit(X)
    assert len(np.unique(model.archetypes_, axis=0)) == 4


def test_wide_data():
    X, _ = oracles.mixture(9, d=60, noise=1.0)
    model = AA(3, archetypoids=True, random_state=0).fit(X)
    assert model.rss_ == pytest.approx(least_objective(X, 3), rel=1e-5)
