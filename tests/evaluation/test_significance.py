"""The test for corners finds simplices, and keeps its level on clouds."""

import json

import numpy as np
import pandas as pd
import pytest

from fairaa_dask import AA, FairAA, KernelAA, load, significance, sweep
from fairaa_dask.errors import InputError
from tests.cli.conftest import command

__all__ = ["command"]
QUICK = {"random_state": 0, "n_init": 1, "tol": 0.01}


def simplex(K, n=200):
    rng = np.random.default_rng(K)
    return rng.dirichlet([1] * K, n) @ np.eye(K, 6) + rng.normal(0, 0.03, (n, 6))


def t_cloud(seed, n=200):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, 4)) * [3, 2, 1, 0.5] / np.sqrt(rng.chisquare(3, (n, 1)))


@pytest.mark.parametrize("K", [2, 3, 5])
def test_a_simplex_beats_every_cloud(K):
    found = significance(AA(K, **QUICK).fit(simplex(K)), 19)
    assert (found.p_value, found.n_components) == (0.05, K - 1)
    assert found.statistic < 0.75 * found.expected
    assert "the least that this many resamples can give" in found.sentence()


def test_a_square_has_four_corners_in_two_components():
    X = np.random.default_rng(0).random((300, 5)) * [1, 1, 0.02, 0.02, 0.02]
    found = significance(AA(4, **QUICK).fit(X), 19)
    assert (found.p_value, found.n_components) == (0.05, 2)


def test_heavy_tails_are_no_corners():
    found = [significance(AA(3, **QUICK).fit(t_cloud(seed)), 19) for seed in range(20)]
    p = np.array([each.p_value for each in found])
    assert np.sum(p <= 0.05) <= 2
    assert 0.35 < p.mean() < 0.7
    assert found[p.argmax()].sentence().startswith("There is no evidence")


def test_the_groups_of_a_fair_model_are_no_structure():
    rng = np.random.default_rng(0)
    z = rng.integers(3, size=300)
    X = rng.normal(size=(300, 3)) + 6 * np.eye(3)[z]
    assert significance(AA(3, **QUICK).fit(X), 19).p_value == 0.05
    fair = significance(FairAA(3, equalize="means", **QUICK).fit(X, sensitive_features=z), 19)
    assert fair.p_value > 0.05
    assert "centred by group" in fair.sentence()


def test_weights_decide_which_rows_count():
    X = np.vstack([simplex(3), np.random.default_rng(1).normal(size=(200, 6))])
    first = np.arange(400) < 200
    models = (AA(3, **QUICK).fit(X, sample_weight=np.where(x, 1, 1e-6)) for x in (first, ~first))
    assert [significance(model, 19).p_value == 0.05 for model in models] == [True, False]


@pytest.mark.parametrize("kind", ["normal", "uniform"])
def test_a_sweep_of_noise_has_neither_a_k_nor_an_elbow(kind):
    X = getattr(np.random.default_rng(0), kind)(size=(300, 3))
    result = sweep(X, range(2, 7), stability=0, **QUICK)
    assert (result.suggested_k, result.elbow) == (None, None)
    assert "structureless cloud" in result.reason
    assert result.drop_vars("p_value").suggested_k == 4


def test_two_clusters_are_no_cloud_though_they_have_no_corners():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 6)) + rng.choice([-3, 3], (200, 1))
    result = sweep(X, [3, 4], stability=0, **QUICK)
    assert result["clustered"]
    assert result.suggested_k is not None
    assert result.sel(k=3).reason.startswith("Only K = 3")


def test_the_commands_print_and_store_it(command):
    pd.DataFrame(simplex(3, 100)).add_prefix("x").to_csv("rows.csv", index=False)
    options = "rows.csv --seed 0 --n-init 1 -q"
    printed = command(f"fit {options} -k 3 --significance --json --out r.zarr").stdout
    stored = load("r.zarr").significance_
    assert json.loads(printed)["significance"]["p_value"] == stored.p_value == 0.005
    with pytest.raises(InputError, match="holds no rows to test"):
        significance(load("r.zarr"))
    printed = command(f"sweep {options} -k 1,3 --stability 0 --out s.zarr").stdout
    assert "p-value" in printed
    assert "Suggested: K = 3" in printed
    np.testing.assert_array_equal(load("s.zarr")["p_value"].values.ravel(), [np.nan, 0.01])
    assert load("s.zarr").model(3).significance_.p_value == 0.01


@pytest.mark.parametrize(
    ("model", "rows", "resamples", "message"),
    [
        (AA(1), 50, 19, "at least two archetypes"),
        (KernelAA(3), 50, 19, "A kernel bends"),
        (AA(3), 12, 19, "needs 20 rows"),
        (AA(3), 50, 5, "19 to 99,999 resamples"),
    ],
)
def test_what_cannot_be_tested_is_refused(model, rows, resamples, message):
    with pytest.raises(InputError, match=message):
        significance(model.set_params(**QUICK).fit(t_cloud(0, rows)), resamples)
