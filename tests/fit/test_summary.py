"""The stored summary is right, small, and shows no single row."""

import json

import dask
import numpy as np
import pytest
from scipy.stats import percentileofscore

from fairaa_dask import AA, FairAA, FairKernelAA, load
from fairaa_dask.records.summary import QUANTILES, Summary, corners
from fairaa_dask.storage.codec import from_json
from tests.internals import stored_summary

pytestmark = pytest.mark.usefixtures("few_trees")


def mixed(rows, columns=5, groups=2, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.integers(0, groups, rows)
    S = rng.gamma(rng.uniform(0.3, 2, (groups, 3))[z])
    X = S / S.sum(axis=1, keepdims=True) @ rng.normal(size=(3, columns))
    return X + 0.05 * rng.normal(size=X.shape), z


def stored(model):
    return from_json(Summary, json.loads(json.dumps(stored_summary(model), allow_nan=False)))


def fair(X, z, K=3, equalize="means", **data):
    return FairAA(K, equalize=equalize, random_state=0).fit(X, sensitive_features=z, **data)


def test_percentiles_are_those_of_the_data():
    X, z = mixed(600)
    model = fair(X, z)
    features = stored(model).features
    assert sorted(features.columns) == list(range(5))
    expected = [percentileofscore(X[:, j], model.archetypes_[:, j]) for j in features.columns]
    np.testing.assert_allclose(features.percentiles.T, expected, atol=0.4)


def test_a_trace_of_a_rare_flag_is_not_a_high_percentile():
    X, _ = mixed(500)
    X[:, 0] = np.arange(500) < 10
    features = stored(AA(1).fit(X)).features
    assert features.percentiles[0, list(features.columns).index(0)] == pytest.approx(50, abs=1)


def test_the_telling_features_are_kept_out_of_very_many():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 20_000))
    X[:20, 12_345] += 1000
    X[20:, 777] += 1000
    model = AA(2, random_state=0, n_init=1).fit(X)
    assert {777, 12_345} <= set(stored(model).features.columns)
    assert len(json.dumps(stored_summary(model))) < 10_000


def test_figures_by_group_match_the_rows_and_their_weights():
    X, z = mixed(1500, groups=3)
    w = np.random.default_rng(1).integers(1, 4, len(X))
    model = fair(X, z, equalize="auto", sample_weight=w)
    mixing = stored(model).splits[0].fitted
    for g in range(3):
        S, own = np.repeat(model.coefficients_[z == g], w[z == g], 0), mixing.simplex.groups == g
        np.testing.assert_allclose(mixing.means[g], S.mean(axis=0), atol=1e-9)
        np.testing.assert_allclose(mixing.quantiles[g], np.quantile(S, QUANTILES, 0).T, atol=0.015)
        centre = np.average(mixing.simplex.centres[own], 0, mixing.simplex.weights[own])
        np.testing.assert_allclose(centre, S.mean(axis=0) @ corners(3), atol=0.01)


@pytest.mark.parametrize(("sample_rows", "within"), [(None, 1e-3), (1000, 0.01)])
def test_the_plain_estimate_is_near_a_real_plain_fit(sample_rows, within):
    X, z = mixed(4000)
    with dask.config.set({"fairaa.sample-rows": sample_rows}):
        model = fair(X, z)
    plain, profile = AA(3, random_state=0).fit(X, sensitive_features=z), stored(model)
    assert profile.complete == (sample_rows is None)
    assert plain.explained_variance_ratio_ > model.explained_variance_ratio_ + 3 * within
    assert profile.plain.explained_variance_ratio == pytest.approx(
        plain.explained_variance_ratio_, abs=within
    )
    assert profile.plain.group_gap == pytest.approx(plain.group_gap_, abs=3 * within)
    assert stored(plain).plain is None


def test_no_bin_is_a_single_row_not_even_a_far_one():
    X, z = mixed(300, columns=2)
    X[0] = 500
    split = stored(fair(X, z)).splits[0]
    assert np.abs(split.projection.centres).max() < 105
    for bins in (split.projection, split.fitted.simplex, split.plain.simplex):
        np.testing.assert_array_equal(np.bincount(bins.groups), np.bincount(z) // 5)


def test_tiny_groups_are_left_out_or_pooled():
    X, z = mixed(300)
    z[:2] = 2, 3
    split = stored(AA(3).fit(X, sensitive_features=z)).splits[0]
    assert ([group.label for group in split.groups], split.n_omitted) == (["0", "1"], 2)
    assert len(split.fitted.means) == 2
    z[:12] = np.arange(2, 14) // 2 + 1
    split = stored(AA(3).fit(X, sensitive_features=z)).splits[0]
    assert [group.label for group in split.groups] == ["0", "1", "6 other groups"]
    assert split.groups[-1].share == pytest.approx(12 / 300)


def test_a_thousand_groups_stay_small():
    X, _ = mixed(12_000)
    model = AA(3, n_init=1).fit(X, sensitive_features=np.arange(len(X)) % 1000)
    assert len(stored(model).splits[0].groups) == 13
    assert len(json.dumps(stored_summary(model))) < 40_000


def test_a_continuous_attribute_is_stored_only_as_round_bands():
    X, z = mixed(600)
    age = np.linspace(18.123, 77.987, len(X))
    splits = stored(fair(X, {"kind": z, "age": age, "paid": (age > 70) * age})).splits
    quartiles = ["under 33", "33 to under 48", "48 to under 63", "63 and over"]
    assert [group.label for group in splits[1].groups] == quartiles
    assert [group.label for group in splits[2].groups] == ["under 70", "70 and over"]
    colours = [group.colour for split in splits for group in split.groups]
    assert len(set(colours)) == len(colours)


@pytest.mark.filterwarnings("ignore:Every row")
@pytest.mark.parametrize("shape", [(1, 3), (4, 1), (30, 3)], ids=str)
def test_data_with_nothing_in_them_still_have_a_summary(shape):
    profile = stored(AA(1).fit(np.ones(shape)))
    assert (profile.features.percentiles == 50).all()
    assert np.isfinite(profile.splits[0].projection.centres).all()


def test_a_saved_kernel_model_keeps_its_summary(tmp_path):
    X, z = mixed(200)
    X[::7, 1] = np.nan
    model = FairKernelAA(3, missing="mean", random_state=0).fit(X, sensitive_features=z)
    model.save(tmp_path / "result.zarr")
    assert stored_summary(load(tmp_path / "result.zarr")) == stored_summary(model)
    assert stored(model).plain.explained_variance_ratio > model.explained_variance_ratio_
