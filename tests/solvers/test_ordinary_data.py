"""Data that look odd and must fit all the same."""

import numpy as np
import pytest

from fairaa_dask import AA, FairAA
from fairaa_dask.errors import DataWarning
from tests.oracles import assert_on_simplex, gap, mixture, rss

X, z = mixture(2000, 3)
pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("few_trees")]


@pytest.fixture(params=[AA, FairAA])
def fit(request, either_path):
    def checked(X, K, z=z, **settings):
        fair = {"equalize": "means"} if request.param is FairAA else {}
        model = request.param(K, random_state=0, n_init=2, **fair, **settings)
        model.fit(X, sensitive_features=z)
        assert model.converged_
        assert model.archetypes_.shape == (K, X.shape[1])
        assert_on_simplex(model.coefficients_)
        assert_on_simplex(model.arch_coefficients_)
        if not settings:
            centred = X - X.mean(axis=0)
            floor = 1e-12 * np.square(centred).sum()
            assert model.rss_ == pytest.approx(rss(model, centred), rel=1e-6, abs=floor)
        if request.param is FairAA:
            assert gap(model.coefficients_, z) <= 1e-5
        return model

    return checked


def test_one_archetype_is_the_mean(fit):
    model = fit(X, 1)
    np.testing.assert_allclose(model.archetypes_[0], X.mean(axis=0), atol=1e-3)
    assert model.explained_variance_ratio_ == pytest.approx(0, abs=1e-6)


def test_more_archetypes_than_dimensions(fit):
    assert fit(X[:, :2], 6).rss_ <= fit(X[:, :2], 3).rss_


def test_more_archetypes_than_distinct_rows(fit):
    repeated = X[np.arange(len(X)) % 3]
    assert fit(repeated, 5).explained_variance_ratio_ > 0.99


@pytest.mark.parametrize("standardize", [False, True])
def test_constant_columns_change_nothing(fit, standardize):
    padded = np.column_stack([np.full(len(X), 0.1), X, np.zeros(len(X))])
    model = fit(padded, 3, standardize=standardize)
    assert model.rss_ == pytest.approx(fit(X, 3, standardize=standardize).rss_, rel=2e-4)
    np.testing.assert_allclose(model.archetypes_[:, 0], 0.1)


def test_all_rows_the_same(fit):
    with pytest.warns(DataWarning, match="same"):
        model = fit(np.full((len(X), 2), 7.0), 3)
    np.testing.assert_allclose(model.archetypes_, 7.0)


def test_discrete_rows(fit):
    assert fit(np.round(X / 2), 4).explained_variance_ratio_ > 0.5


@pytest.mark.parametrize(("n", "K"), [(2, 1), (2, 2), (3, 3), (5, 2), (5, 5)])
def test_a_handful_of_rows(fit, n, K):
    fit(X[:n], K, np.arange(n) % 2)


@pytest.mark.parametrize("size", [1, 3])
def test_a_group_of_a_few_rows(fit, size):
    fit(X, 3, np.where(np.arange(len(X)) < size, 2, z))


def test_units_and_origin_change_nothing(fit):
    expected = pytest.approx(fit(X, 3).rss_, rel=1e-4)
    for scale, offset in [(1e-6, 0), (1e6, 0), (1, 1e6)]:
        assert fit(X * scale + offset, 3).rss_ / scale**2 == expected


@pytest.mark.parametrize("distance", [1e2, 1e6])
def test_a_few_extreme_rows_become_archetypes(fit, distance):
    spiked = np.column_stack([X, np.zeros((len(X), 2))])
    spiked[[17, 1234], [3, 4]] = distance
    with pytest.warns(DataWarning, match="makes up only"):
        model = fit(spiked, 5)
    assert (model.archetypes_[:, 3:].max(axis=0) > 0.9 * distance).all()
    if isinstance(model, AA):
        assert model.rss_ <= 1.01 * fit(X, 3).rss_


ODD = {
    "one archetype": (X[:400], z[:400], 1),
    "more archetypes than dimensions": (X[:400, :2], z[:400], 6),
    "one column": (X[:400, :1], z[:400], 2),
    "three distinct rows": (X[np.arange(400) % 3], z[:400], 5),
    "a constant column": (np.column_stack([X[:400], np.ones(400)]), z[:400], 3),
    "a group of one row": (X[:400], np.r_[2, z[1:400]], 3),
    "tiny units": (X[:400] * 1e-6, z[:400], 3),
    "a far origin": (X[:400] + 1e6, z[:400], 3),
    **{f"{n} rows, K = {K}": (X[:n], np.arange(n) % 2, K) for n, K in [(2, 1), (2, 2), (5, 5)]},
}


@pytest.mark.filterwarnings("ignore::fairaa_dask.errors.DataWarning")
@pytest.mark.parametrize("case", ODD)
def test_the_default_mixer_takes_odd_data(case):
    rows, groups, K = ODD[case]
    model = FairAA(K, random_state=0, n_init=1).fit(rows, sensitive_features=groups)
    centred = rows - rows.mean(axis=0)
    floor = 1e-12 * np.square(centred).sum()
    assert_on_simplex(model.coefficients_)
    assert model.rss_ == pytest.approx(rss(model, centred), rel=1e-6, abs=floor)


def test_many_archetypes_and_groups():
    rows, groups = mixture(2500, 20, K=14, groups=60)
    model = FairAA(14, equalize="means", random_state=0, n_init=1).fit(
        rows, sensitive_features=groups
    )
    assert gap(model.coefficients_, groups) <= 1e-5
    assert model.rss_ == pytest.approx(rss(model, rows))
