"""`trim` keeps outlying rows from shaping the archetypes, and still gives them mixtures."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from fairaa_dask import AA, FairAA, KernelAA, load
from fairaa_dask.errors import DataWarning, InputError

FAST = {"n_init": 2, "tol": 1e-4, "random_state": 0}
WILD = np.arange(0, 3000, 100)


def planted(kind="cells"):
    rng = np.random.default_rng(0)
    corners = rng.normal(0, 2, (3, 6))
    X = rng.dirichlet([0.4] * 3, 3000) @ corners + rng.normal(0, 0.1, (3000, 6))
    if kind == "cells":
        X[WILD, rng.integers(6, size=len(WILD))] = -999
    else:
        X[WILD] += 30
    return X, corners, rng.integers(2, size=3000)


@pytest.mark.parametrize("kind", ["cells", "clump"])
@pytest.mark.usefixtures("either_path")
def test_outliers_are_marked_and_count_for_nothing(kind):
    X, corners, z = planted(kind)
    model = FairAA(3, equalize="means", trim=0.02, standardize=True, **FAST).fit(
        X, sensitive_features=z
    )
    outlier, S = model.to_xarray()["outlier"].values, model.coefficients_
    assert outlier[WILD].all()
    assert outlier.mean() == pytest.approx(0.02, abs=0.012)
    assert cdist(corners, model.archetypes_).min(axis=1).max() < 0.5
    assert not outlier[model.arch_coefficients_.tocoo().col].any()
    np.testing.assert_allclose(S.sum(axis=1), 1)
    error = (X - S @ model.archetypes_)[~outlier] / X[~outlier].std(axis=0)
    assert model.rss_ == pytest.approx(np.square(error).sum())
    means = [S[~outlier & (z == g)].mean(axis=0) for g in (0, 1)]
    np.testing.assert_allclose(*means, atol=1e-4)
    counts = model._result.outliers
    assert [each.outliers for each in counts.groups] == np.bincount(z[outlier]).tolist()
    assert f"{outlier.sum()} of 3,000 rows" in counts.sentence()


@pytest.mark.usefixtures("in_passes")
def test_the_rule_is_saved_and_checkpointed(tmp_path):
    X, _, _ = planted()
    model = AA(3, trim=0.02, checkpoint=tmp_path / "saved", **FAST)
    first, again = (model.fit(X).to_xarray() for _ in range(2))
    assert first.equals(again)
    model.save(tmp_path / "model.zarr")
    loaded = load(tmp_path / "model.zarr")
    assert np.array_equal(loaded.to_xarray()["outlier"], first["outlier"])
    assert loaded._result.outliers == model._result.outliers
    assert loaded.score(X) == pytest.approx(model.explained_variance_ratio_)
    with pytest.raises(InputError, match="Every one of these rows is an outlier"):
        loaded.score(X[WILD])


def test_the_leak_is_counted_on_the_outliers_too():
    X, _, z = planted()
    z[WILD] = 1
    model = FairAA(3, trim=0.02, max_leak=0.05, **FAST).fit(X, sensitive_features=z)
    cell = np.unique(model.coefficients_, axis=0, return_inverse=True)[1].ravel()
    first, second = (np.bincount(cell, z == g) / (z == g).sum() for g in (0, 1))
    assert 0.5 + np.abs(first - second).sum() / 4 == pytest.approx(model.leak_bound_)
    assert model.explained_variance_ratio_ > 0.9


def test_a_kernel_model_is_trimmed_by_its_features():
    X, _, _ = planted()
    model = KernelAA(3, trim=0.02, n_landmarks=20, **FAST).fit(X)
    assert model.to_xarray()["outlier"].values[WILD].all()
    with pytest.raises(InputError, match="precomputed"):
        KernelAA(kernel="precomputed", trim=0.02).fit(np.eye(9))


@pytest.mark.parametrize("trim", [-0.1, 0.25, 2, "0.1"])
def test_a_trim_that_is_no_small_share_is_refused(trim):
    with pytest.raises(InputError, match="`trim` must be"):
        AA(trim=trim).fit(np.eye(9))


@pytest.mark.filterwarnings("ignore:.*looks like a code")
def test_an_archetype_of_one_wild_row_is_warned_of_by_that_row():
    X = np.random.default_rng(0).random((2000, 3))
    X[17, 1] = 500
    with pytest.warns(DataWarning, match=r"makes up only 0\.\d+% .* of rows? 17\b.*`trim="):
        AA(3, **FAST).fit(X)


def test_an_archetype_of_a_rare_category_is_warned_of_by_that_category():
    frame = pd.DataFrame(np.random.default_rng(0).random((2000, 2)), columns=["age", "pay"])
    frame["job=pilot"] = np.arange(2000) < 4
    with pytest.warns(DataWarning, match=r"job=pilot, which is 0\.20% of rows.*`scale='auto'`"):
        AA(4, standardize=True, **FAST).fit(frame)
