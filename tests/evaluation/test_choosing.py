"""The held-out error judges hidden values fairly, and the suggested K's reason fits the figures."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from fairaa_dask import load, sweep
from fairaa_dask.evaluation.suggestion import suggest

BARE = {"random_state": 0, "n_init": 2, "audit": False, "stability": 0, "significance": False}


def planted(n=400, noise=0.5, seed=0):
    """Return noisy mixtures of three corners, and the error of knowing each row's true mixture."""
    rng = np.random.default_rng(seed)
    X = rng.dirichlet([0.4] * 3, n) @ np.random.default_rng(0).normal(0, 2, (3, 20))
    X += rng.normal(0, noise, X.shape)
    return X, noise**2 / X.var(axis=0).mean()


def errors(result):
    return result.held_out_error.values.ravel()


X, FLOOR = planted()


@pytest.fixture(scope="module")
def swept():
    return sweep(X, [1, 2, 3, 4, 8], **BARE | {"stability": 1})


def test_the_error_stops_at_the_noise_while_the_explained_variance_goes_on(swept):
    one, two, three, _, eight = errors(swept)
    assert one == pytest.approx(1, abs=0.02)
    assert two > 2 * three
    assert FLOOR < three < 1.2 * FLOOR
    assert eight > FLOOR > 1 - swept.explained_variance_ratio.sel(k=8)
    assert swept.suggested_k == 3
    assert f"{three:.1%}" in swept.reason
    assert f"{swept.model(3).coefficients_.mean(axis=0).min():.1%}" in swept.reason


def test_use_and_instability_are_those_of_the_models(swept):
    for k in (2, 3, 8):
        model, cell = swept.model(k), swept.sel(k=k, fairness=0)
        assert cell.smallest_usage == pytest.approx(model.coefficients_.mean(axis=0).min())
        A = model.archetypes_ / np.sqrt(X.var(axis=0).sum())
        nearest = np.sort(np.linalg.norm(A[:, None] - A, axis=2))[:, 1]
        assert cell.instability == pytest.approx((cell.movement.values[:k] / nearest).max())
    assert swept.instability.sel(k=3) < 0.2 < 0.5 < swept.instability.sel(k=8)


def test_the_standard_errors_match_the_spread_over_new_data():
    draws = [sweep(planted(100, seed=seed)[0], [2, 3], **BARE) for seed in range(10)]
    figures = xr.concat([xr.Dataset(each.data_vars) for each in draws], "draw").squeeze()
    error = figures.held_out_error
    assert 0.5 < error.sel(k=3).std() / figures.held_out_se.sel(k=3).mean() < 2
    assert 0.5 < error.diff("k").std() / figures.held_out_paired_se.sel(k=2).mean() < 2


def test_noise_gets_no_suggestion_however_much_of_it_is_explained():
    result = sweep(np.random.default_rng(1).normal(size=(60, 200)), [2, 6, 12], **BARE)
    assert result.explained_variance_ratio.max() > 0.2
    assert errors(result).min() > 0.99
    assert result.suggested_k is None
    assert result.elbow is None
    assert "No K predicts" in result.reason


def test_a_category_does_not_give_itself_away():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.choice(["x", "y"], 300) for name in "abcdefgh"})
    assert errors(sweep(frame, 6, categorical=list(frame), **BARE)) > 0.98
    assert errors(sweep(pd.get_dummies(frame, dtype=float), 6, **BARE)) < 0.8


def test_a_blind_model_cannot_predict_independent_values():
    noise = np.random.default_rng(0).normal(size=(300, 4))
    z = noise[:, 0] > 0
    assert errors(sweep(noise, 3, sensitive_features=z, blind=True, **BARE)) > 0.98


def test_weights_scales_and_gaps_are_respected(swept):
    junk = np.random.default_rng(1).normal(0, 2, (100, 20))
    w = np.r_[np.ones(len(X)), np.full(len(junk), 1e-6)]
    weighted = sweep(np.vstack([X, junk]), 3, sample_weight=w, **BARE)
    assert errors(weighted) == pytest.approx(errors(swept)[2], rel=0.15)

    same, rescaled = (sweep(X * by, 3, standardize=True, **BARE) for by in (1, 2 ** np.arange(20)))
    assert errors(same) == pytest.approx(errors(rescaled), rel=1e-3)

    gaps = np.where(np.random.default_rng(2).random(X.shape) < 0.3, np.nan, X)
    assert FLOOR < errors(sweep(gaps, 3, missing="ignore", **BARE)) < 1.35 * FLOOR


def test_columns_that_are_empty_or_constant_are_not_hidden(swept):
    padded = np.hstack([X, np.full((len(X), 2), np.nan), np.ones((len(X), 2))])
    field = xr.DataArray(padded.reshape(-1, 4, 6), dims=("time", "lat", "lon"))
    result = sweep(field, 3, sample_dims="time", **BARE)
    assert errors(result) == pytest.approx(errors(swept)[2], rel=0.01)


def test_outliers_are_not_judged():
    wild = X.copy()
    wild[:4, 0] = -999
    assert errors(sweep(wild, 3, trim=0.02, **BARE)) < 1.2 * FLOOR


def test_a_sample_stands_for_large_data():
    X, floor = planted(20_000)
    with dask.config.set({"fairaa.sample-rows": 1_000}):
        assert 0.95 * floor < errors(sweep(X, 3, **BARE)) < 1.25 * floor


def test_each_strength_is_judged_as_it_was_fitted():
    z = X[:, X.var(axis=0).argmax()] > np.median(X[:, X.var(axis=0).argmax()])
    result = sweep(X, [2, 3], sensitive_features=z, fairness=[0, np.inf], equalize="means", **BARE)
    plain, fair = result.held_out_error.sel(k=3).values
    assert plain < 1.2 * FLOOR
    assert fair == pytest.approx(1 - result.model(3, np.inf).explained_variance_ratio_, abs=0.1)
    assert f"{plain:.1%}" in result.sel(fairness=0).reason
    assert result.reason == result.sel(fairness=np.inf).reason != result.sel(fairness=0).reason


def test_with_nothing_to_hide_the_reason_says_so():
    kernel = sweep(X[:150], [2, 3, 4], kernel="linear", **BARE)
    assert "held_out_error" not in kernel
    assert kernel.suggested_k == 3
    assert kernel.reason.startswith("A kernel model has no values to hide")
    for little in (X[:, :1], X[:12]):
        assert "has no error on hidden values" in sweep(little, [1, 2], **BARE).reason


def test_a_store_and_a_selection_have_their_suggestion(swept, tmp_path):
    swept.sel(k=[2, 3, 4]).save(tmp_path / "sweep.zarr")
    assert load(tmp_path / "sweep.zarr").suggested_k == 3
    assert swept.sel(k=[2, 1]).suggested_k == 2
    assert "still falling at K = 2, the largest tried" in swept.sel(k=[1, 2]).reason
    assert swept.sel(k=3).suggested_k is None
    assert swept.sel(k=3).reason.startswith("Only K = 3 was tried")


SMOOTH = [0.30, 0.40, 0.48, 0.54, 0.59]
FALLING = [0.8, 0.7, 0.6, 0.5, 0.4]


@pytest.mark.parametrize(
    ("given", "k", "words"),
    [
        ({"held_out_error": FALLING}, 6, "still falling at K = 6, the largest tried (40.0%"),
        ({"held_out_error": [0.8, 0.7, 0.6, 0.65, 0.7]}, 4, "lowest at K = 4 (60.0%"),
        ({"held_out_error": [0.8, 0.7, 0.6, 0.595, 0.59]}, 4, "(to 59.0% at K = 6, the largest"),
        ({"held_out_error": [0.8, 0.7, 0.695, 0.6, 0.5999]}, 5, "levels off at K = 5"),
        ({"held_out_error": [0.5, 0.1, 0.008, 0.001, 0.0009]}, 5, "levels off at K = 5"),
        (
            {"held_out_error": FALLING, "held_out_paired_se": [0.1, 0.1, 0.1, 0.15, 0]},
            5,
            "within one standard error of the lowest (40.0% at K = 6)",
        ),
        (
            {"held_out_error": FALLING, "instability": [0, 0, 0, 0.6, 0.9]},
            4,
            "favours K = 6 (40.0% of the variance), but that model has an archetype that is unst",
        ),
        (
            {"held_out_error": FALLING, "smallest_usage": [0.2, 0.2, 0.2, 0.2, 0.001]},
            5,
            "hardly used (0.10% of the mixtures)",
        ),
        ({"held_out_error": FALLING, "instability": [0.9] * 5}, 6, "Take care"),
        (
            {"held_out_error": [1.0] * 5, "explained_variance_ratio": [0.5, 0.9, 0.95, 0.97, 0.98]},
            3,
            "elbow at K = 3",
        ),
        (
            {"held_out_error": [0.97] * 5, "instability": [0, 0, 0, 0, 0.9]},
            5,
            "say little about each other (the error on hidden values is at best 97.0%",
        ),
        ({"held_out_error": [1.0] * 5, "instability": [0.9] * 5}, None, "No K predicts"),
        (
            {"held_out_error": [0.5] * 5, "explained_variance_ratio": [0.6, 0.9, 0.92, 0.94, 0.95]},
            3,
            "though archetypes beyond 2 do little",
        ),
        (
            {"held_out_error": FALLING, "explained_variance_ratio": [0.6, 0.998, 0.999, 1, 1]},
            3,
            "add less than one point each",
        ),
        ({}, 6, "still rising at K = 6"),
        ({"instability": [0, 0, 0, 0, 0.9]}, 5, "unstable"),
    ],
)
def test_the_reason_fits_the_figures(given, k, words):
    figures = {"explained_variance_ratio": SMOOTH, "smallest_usage": [0.1] * 5}
    if "held_out_error" in given:
        figures |= {"held_out_se": [1e-3] * 5, "held_out_paired_se": [1e-3] * 5}
    table = xr.Dataset({x: ("k", v) for x, v in (figures | given).items()}, {"k": range(2, 7)})
    found = suggest(table)
    assert found.k == k
    assert words in found.reason
    assert found.reason.count(". ") <= 1
