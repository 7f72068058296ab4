"""The same population raises no alarm, and each kind of change is caught and named."""

from functools import cache

import numpy as np
import pytest

from fairaa_dask import AA, FairAA, KernelAA, drift
from tests.evaluation.drift.customers import KINDS, customers, fitted

pytestmark = pytest.mark.filterwarnings("ignore::fairaa_dask.errors.DataWarning")


@cache
def model_of(rows, seed=0):
    return fitted(customers(rows, seed), **KINDS[seed % len(KINDS)])


def topics(found):
    return {(each.topic, each.name) for each in found.changes}


def assert_each_change_is_named(model, rows, seed):
    X = customers(rows, seed)
    assert drift(model, X.assign(age=X["age"] + 12)).columns == ["age"]
    found = drift(model, X.assign(income=X["income"] / 1000))
    assert found.columns == ["income"]
    assert "as if in another unit" in found.changes[0].sentence
    [segments] = drift(model, customers(rows, seed, mix=(1.5, 0.2, 0.2))).of("segments")
    moved = max(segments.shares, key=lambda each: abs(each.new - each.fit))
    assert segments.drifted
    assert moved.label in segments.sentence


def test_fresh_rows_raise_no_alarm():
    runs = [(model_of(n, seed), 200) for n in (100, 2000) for seed in (0, 1) for _ in range(2)]
    runs.append((model_of(100, 1), 20_000))
    assert not [
        x for i, run in enumerate(runs) if (x := drift(run[0], customers(run[1], 9 + i)).changes)
    ]


def test_a_shift_a_unit_and_the_segments_are_named():
    assert_each_change_is_named(model_of(2000), 200, 5)


@pytest.mark.slow
@pytest.mark.parametrize("fit_rows", [100, 2000])
@pytest.mark.parametrize(("rows", "batches"), [(200, 4), (200_000, 1)])
def test_at_most_one_run_in_twenty_is_a_false_alarm(fit_rows, rows, batches):
    alarms = [
        drift(model_of(fit_rows, seed), customers(rows, 100 * (1 + batch) + seed)).drifted
        for seed in range(20)
        for batch in range(batches)
    ]
    print(f"{sum(alarms)} of {len(alarms)} runs raised an alarm.")
    assert np.mean(alarms) <= 0.05


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "runs"), [(200, 9), (200_000, 2)])
def test_every_change_is_named_in_every_run(rows, runs):
    for seed in range(runs):
        assert_each_change_is_named(model_of(2000, seed), rows, 500 + seed)


def test_gaps_labels_and_groups_are_named():
    X = customers(1000, 7)
    X = X[(X["sex"] == "f") | (X.index % 3 == 0)].astype({"region": str, "sex": str})
    X.loc[X.index[::8], "region"], X.loc[X.index[1::5], "visits"] = "abroad", np.nan
    X.loc[X.index[::10], "sex"] = "x"
    found = drift(model_of(2000), X)
    assert topics(found) == {("unseen labels", "region"), ("gaps", "visits"), ("groups", "sex")}
    assert "'x' has 10." in str(found)


def test_columns_that_no_longer_go_together_lower_the_explained_variance():
    rng = np.random.default_rng(0)
    X = rng.dirichlet([0.4] * 3, 800) @ rng.normal(size=(3, 6)) + rng.normal(0, 0.1, (800, 6))
    found = drift(AA(3, n_init=1, random_state=0).fit(X[:500]), rng.permuted(X[500:], axis=0))
    assert ("explained variance", None) in topics(found)
    assert not found.columns


def test_a_fit_that_learnt_noise_is_allowed_for():
    X = np.random.default_rng(0).normal(size=(1100, 300))
    model = AA(4, n_init=1, random_state=0).fit(X[:100])
    found = drift(model, X[100:])
    assert not found.drifted
    assert "That fall does not count" in str(found)
    assert "Of 300 numeric columns, 44 are judged only by their means" in str(found)
    unbinned = {f"feature {j}" for j in range(300)} - {x.name for x in found.of("values")}
    X[100:, int((name := min(unbinned)).split()[1])] += 1
    assert drift(model, X[100:]).columns == [name]


@pytest.mark.parametrize(
    "params", [{"trim": 0.05}, {"kind": KernelAA, "missing": "mean", "n_landmarks": 30}], ids=str
)
def test_a_unit_is_named_by_other_models(params):
    model, X = fitted(customers(300, 0), **params), customers(300, 1)
    assert not drift(model, X).drifted
    assert drift(model, X.assign(age=X["age"] * 365)).columns == ["age"]


def test_a_leak_that_has_grown_is_found():
    rng = np.random.default_rng(0)
    X, z = rng.dirichlet([0.5] * 3, 1200), rng.integers(2, size=1200)
    model = FairAA(3, max_leak=0.05, n_init=1, random_state=0)
    model.fit(X[:600], sensitive_features=z[:600])
    assert not drift(model, X[600:], sensitive_features=z[600:]).drifted
    telling = (X[600:, 0] > np.median(X[:, 0])).astype(int)
    assert topics(drift(model, X[600:], sensitive_features=telling)) == {("leak", "z")}


def test_a_fit_without_errors_notices_rows_that_it_cannot_explain():
    """Its errors fall into no bins. Shuffling each column leaves every column as it was."""
    rng = np.random.default_rng(0)
    X = np.vstack([np.eye(3), rng.dirichlet([0.3] * 3, 1_200)])
    model = AA(archetypes=np.eye(3)).fit(X)
    assert not drift(model, X).drifted
    found = drift(model, rng.permuted(X, axis=0))
    assert "explained variance" in {each.topic for each in found.checks if each.drifted}
