"""A blind model uses a prediction of the attribute, so its S is a function of X."""

import dask
import dask.array as da
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import scale

from fairaa_dask import AA, FairAA, FairKernelAA, load

BLIND = {"blind": True, "random_state": 0, "n_init": 2}


def table(kind, n=500):
    rng = np.random.default_rng(0)
    X = rng.dirichlet([1, 1, 1], n) @ rng.normal(size=(3, 4)) + rng.normal(0, 0.05, (n, 4))
    hint = scale(X[:, 0]) + rng.normal(size=n)
    return X, {"two": hint > 0.5, "three": np.digitize(hint, [-0.7, 0.7]), "number": hint}[kind]


def gap(S, z):
    if z.dtype.kind == "f":
        return np.abs(scale(z) @ S).max() / len(z)
    return max(np.abs(S[z == group].mean(axis=0) - S.mean(axis=0)).max() for group in set(z))


@pytest.mark.parametrize("kind", ["two", "three", "number"])
def test_S_is_uncorrelated_with_the_prediction_and_the_gap_is_the_true_one(kind):
    X, z = table(kind)
    model = FairAA(3, **BLIND).fit(X, sensitive_features=z)
    S = model.coefficients_
    if kind == "number":
        predicted = Ridge().fit(scale(X), z).predict(scale(X))[:, None]
    else:
        predicted = LogisticRegression(max_iter=300).fit(scale(X), z).predict_proba(scale(X))
    assert np.abs(scale(predicted).T @ S).max() / len(X) < 1e-4
    assert model.group_gap_ == pytest.approx(gap(S, z), abs=1e-9)
    assert model.group_gap_ < gap(AA(3, random_state=0).fit_transform(X), z) / 5


@pytest.mark.parametrize(
    "model", [FairAA(3, **BLIND), FairKernelAA(3, n_landmarks=40, **BLIND)], ids=["linear", "rbf"]
)
def test_transform_needs_no_attribute_even_after_load(model, tmp_path):
    X, z = table("two")
    S = model.fit_transform(X, sensitive_features=z)
    model.save(tmp_path / "blind.zarr")
    np.testing.assert_allclose(model.transform(X, sensitive_features=~z), S, atol=1e-9)
    np.testing.assert_allclose(load(tmp_path / "blind.zarr").transform(X[::-1]), S[::-1], atol=1e-9)


def test_out_of_core_with_two_attributes():
    X, z = table("three", 4_000)
    both = {"group": z, "age": X[:, 1] + np.random.default_rng(1).normal(size=len(X))}
    with dask.config.set({"fairaa.sample-rows": 1_000, "fairaa.span-bytes": 2**14}):
        model = FairAA(3, **BLIND).fit(da.from_array(X, (300, 4)), sensitive_features=both)
        S = model.coefficients_.compute()
    assert model.converged_
    assert model.n_passes_ > 2
    assert model.group_gap_ == pytest.approx(max(gap(S, each) for each in both.values()), abs=1e-9)
    assert model.group_gap_ < 0.02
    np.testing.assert_allclose(model.transform(X), S, atol=1e-9)
