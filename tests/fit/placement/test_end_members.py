"""`enclose`, known archetypes, and the remark on ordinary fits whose sources lie outside."""

import os
import warnings
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment, nnls
from scipy.spatial.distance import cdist

from fairaa_dask import AA, FairAA, KernelAA, load, sweep
from fairaa_dask.errors import DataWarning, InputError

V = np.random.default_rng(0).random((3, 12))
COLUMNS, NAMES = list("abcdefghijkl"), ["sand", "silt", "clay"]


def planted(n=800, cap=0.8, noise=0.01, sources=V):
    rng = np.random.default_rng(1)
    S = rng.dirichlet(np.ones(len(sources)), 3 * n)
    S = S[S.max(axis=1) <= cap][:n]
    return S @ sources + noise * rng.normal(size=(n, sources.shape[1]))


def error(A, sources=V):
    order = linear_sum_assignment(cdist(sources, A))[1]
    return np.linalg.norm(A[order] - sources) / np.linalg.norm(sources - sources.mean(axis=0))


def by_scipy(X, sources):
    system = np.vstack([sources.T, np.full(len(sources), 1e5)])
    return np.array([nnls(system, np.append(x, 1e5))[0] for x in X])


@pytest.fixture(scope="module")
def enclosing():
    return AA(3, enclose=True, random_state=0).fit(planted())


@pytest.mark.filterwarnings("error")
def test_the_sources_are_found_though_no_row_is_pure(enclosing):
    assert error(enclosing.archetypes_) < 0.05
    expected = by_scipy(planted(), enclosing.archetypes_)
    np.testing.assert_allclose(enclosing.coefficients_, expected, atol=1e-4)
    assert enclosing.rss_ == pytest.approx(
        np.square(planted() - expected @ enclosing.archetypes_).sum(), rel=1e-4
    )


def test_they_are_found_out_of_core_in_few_reads(in_passes):
    X = planted(3000)
    model = AA(3, enclose=True, random_state=0).fit(da.from_array(X, chunks=(1000, -1)))
    assert error(model.archetypes_) < 0.06
    assert model.n_passes_ <= 4
    assert model.score(X) == pytest.approx(model.explained_variance_ratio_)


def test_a_fair_fit_finds_them_behind_a_shift_between_groups(either_path):
    group = np.arange(1600) % 2
    X = planted(1600) + np.outer(group - 0.5, 0.3 * (V[0] - V[1]) + 0.2)
    model = FairAA(3, enclose=True, equalize="means", random_state=0)
    S = model.fit_transform(X, sensitive_features=group)
    assert error(model.archetypes_) < 0.08
    np.testing.assert_allclose(S[::2].mean(axis=0), S[1::2].mean(axis=0), atol=1e-5)


def test_gaps_are_left_out():
    X = planted()
    X[np.random.default_rng(2).random(X.shape) < 0.1] = np.nan
    assert error(AA(3, enclose=True, missing="ignore", random_state=0).fit(X).archetypes_) < 0.06


def test_percentages_stay_percentages():
    sources = V * (V > 0.3)
    sources = 100 * sources / sources.sum(axis=1, keepdims=True)
    X = planted(noise=0.3, sources=sources).clip(0)
    X = pd.DataFrame(100 * X / X.sum(axis=1, keepdims=True), columns=COLUMNS)
    A = AA(3, enclose=True, random_state=0).fit(X).archetypes_
    assert A.min() >= 0
    np.testing.assert_allclose(A.sum(axis=1), 100)
    assert error(A, sources) < 0.08


def test_data_far_from_the_origin_are_not_taken_for_percentages():
    assert error(AA(3, enclose=True, random_state=0).fit(planted() + 1e4).archetypes_ - 1e4) < 0.05


def test_heavy_tails_do_not_collapse_the_simplex():
    X = np.random.default_rng(0).standard_t(2, (400, 4)) * [5, 3, 1, 1]
    with warnings.catch_warnings(action="ignore"):
        assert AA(3, enclose=True, random_state=0).fit(X).explained_variance_ratio_ > 0.3


def test_a_column_without_weight_gets_its_sources_values_too():
    model = AA(3, enclose=True, random_state=0).fit(planted(), feature_weights=[0] + [1] * 11)
    assert error(model.archetypes_) < 0.05


def test_they_have_no_members_even_when_loaded(enclosing, tmp_path):
    enclosing.save(tmp_path / "model.zarr")
    loaded = load(tmp_path / "model.zarr")
    assert loaded.enclose
    np.testing.assert_array_equal(loaded.transform(V), enclosing.transform(V))
    with pytest.raises(AttributeError, match="no members"):
        _ = loaded.arch_coefficients_


def test_an_ordinary_fit_says_that_the_sources_may_lie_outside():
    with pytest.warns(DataWarning, match=r"outside the data.* (7|8)\d% pure.*`enclose=True`"):
        AA(3, random_state=0).fit(planted())


@pytest.mark.filterwarnings("error")
def test_it_does_not_say_so_of_pure_rows_a_flat_gaussian_cloud_or_independent_counts():
    rng = np.random.default_rng(0)
    AA(3, random_state=0).fit(rng.dirichlet([0.4] * 3, 800) @ V + rng.normal(0, 0.01, (800, 12)))
    AA(3, random_state=0).fit(rng.normal(size=(800, 2)) @ V[:2] + rng.normal(0, 0.01, (800, 12)))
    AA(3, random_state=0).fit(rng.poisson([0.3, 1, 1], (2000, 3)))


@pytest.mark.skipif("FAIRAA_DATA" not in os.environ, reason="FAIRAA_DATA is not set")
def test_it_does_not_say_so_of_the_penguins():
    [path] = Path(os.environ["FAIRAA_DATA"], "penguins").glob("*.csv")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for K in (3, 4):
            AA(K, random_state=0).fit(pd.read_csv(path).filter(regex="_(mm|g)$"))
    assert not [each for each in caught if "enclose" in str(each.message)]


def test_enclosing_a_gaussian_cloud_is_called_doubtful():
    with pytest.warns(DataWarning, match="hardly determine"):
        AA(3, enclose=True, random_state=0).fit(np.random.default_rng(0).normal(size=(500, 5)))


@pytest.mark.parametrize("K", [4, 5])
def test_more_sources_than_the_rows_show_are_called_doubtful(K):
    with pytest.warns(DataWarning, match="hardly determine"):
        AA(K, enclose=True, random_state=0).fit(planted())


def test_a_sweep_finds_the_number_of_sources():
    found = sweep(
        planted(300), range(2, 5), enclose=True, stability=1, significance=False, random_state=0
    )
    assert found.suggested_k == 3


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KernelAA(3, enclose=True), "`enclose` cannot be combined with `kernel`"),
        (AA(3, enclose=True, archetypoids=True), "cannot be combined"),
        (AA(3, enclose=True, archetypes=V), "stay as they are given"),
        (AA(4, archetypes=V), "has 3 rows, and `n_archetypes` is 4"),
        (AA(3, archetypes=V[:, :5]), "has 5 columns, and X has 12"),
        (AA(2, archetypes=pd.DataFrame({"a": ["1", "<0.1"]}, ["x", "y"])), "'y' has no number"),
    ],
)
def test_what_cannot_be_done_is_refused(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(planted(50))


def test_known_archetypes_unmix_by_column_name_and_are_saved(tmp_path):
    X, sources = planted(50), pd.DataFrame(V, NAMES, COLUMNS).assign(a=[1.0, 2.0, 3.0], b=0.5)
    frame = pd.DataFrame(X, columns=COLUMNS).assign(depth=np.arange(50.0) ** 2).iloc[:, ::-1]
    AA.from_archetypes(sources).save(tmp_path / "model.zarr")
    model = load(tmp_path / "model.zarr")
    np.testing.assert_array_equal(model.archetypes_, sources)
    assert model.archetype_names_ == tuple(NAMES)
    np.testing.assert_allclose(model.transform(frame), by_scipy(X, sources.to_numpy()), atol=1e-6)
    with pytest.raises(InputError, match="'c'"):
        model.transform(frame.drop(columns="c"))


def test_a_fit_keeps_known_archetypes_and_scales_by_the_data(either_path):
    X = planted()
    model = AA.from_archetypes(pd.DataFrame(V, NAMES, COLUMNS))
    S = model.fit_transform(pd.DataFrame(X, columns=COLUMNS).iloc[:, ::-1])
    order = [COLUMNS.index(name) for name in model.feature_names_in_]
    np.testing.assert_array_equal(model.archetypes_, V[:, order])
    np.testing.assert_allclose(S, by_scipy(X / X.std(axis=0), V / X.std(axis=0)), atol=1e-4)


def test_fewer_rows_than_known_archetypes_can_be_fitted():
    S = AA.from_archetypes(V).fit_transform(planted(2))
    np.testing.assert_allclose(S, by_scipy(planted(2), V), atol=1e-4)


def test_more_corners_than_the_rows_have_room_for_are_refused():
    with pytest.raises(InputError, match=r"vary in 2\. Use at most 3"):
        AA(4, enclose=True).fit(planted(50, noise=0))
