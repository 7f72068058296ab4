"""Hiding several attributes, a continuous one by its bands, and groups that are small."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsRegressor

from fairaa_dask.errors import DataWarning, InputError
from tests.mixers.populations import alike, fit, leak, read_back, spreads


def at_sites(n, seed=0, sites=2):
    """The first feature tells a row's sex only to someone who knows its site."""
    X, sex = alike(n, seed)
    site = np.random.default_rng([seed, 1]).integers(sites, size=n)
    X[:, 0] += 4 * ((sex + site) % 2)
    return X, pd.DataFrame({"sex": sex, "site": site})


def test_attributes_are_hidden_in_combination():
    (X, z), (new, groups) = at_sites(4_000), at_sites(8_000, 1)
    model, means = fit(X, z), fit(X, z, equalize="means")
    given_site = [
        read_back(np.c_[each.transform(new, sensitive_features=groups), groups["site"]], groups.sex)
        for each in (model, means)
    ]
    assert given_site[0] < 0.55 < 0.7 < given_site[1]
    assert [each.name for each in model.hiding_.readings] == ["sex", "site", "sex × site"]
    assert "not covered" not in str(model.hiding_)


@pytest.mark.slow
def test_combinations_with_too_few_rows_are_said_not_to_be_covered():
    X, z = at_sites(400, sites=6)
    hiding = fit(X, z).hiding_
    assert "Combinations of the attributes are not covered" in str(hiding)
    assert hiding.worst.name != "sex × site"


def test_a_combination_that_the_fit_never_saw_gets_a_mixture():
    X, z = at_sites(190)
    seen = (z["sex"] + z["site"] < 2).to_numpy()
    S = fit(X[seen], z[seen]).transform(X[~seen], sensitive_features=z[~seen])
    np.testing.assert_allclose(S.sum(axis=1), 1)


def aged(n, seed=0):
    """One feature rises with age, and another sets the oldest 3% apart."""
    X, age = alike(n, seed)[0], np.random.default_rng([seed, 1]).uniform(20, 80, n)
    X[:, 0] += (age - 50) / 10
    X[:, 1] += 2 * (age - 77).clip(0)
    return X, pd.Series(age, name="age")


@pytest.mark.slow
def test_neither_the_value_nor_a_tail_of_a_continuous_attribute_is_read_back():
    (X, age), (new, ages) = aged(8_000), aged(20_000, 1)
    model, means = fit(X, age), fit(X, age, equalize="means")
    S = model.transform(new, sensitive_features=ages)
    assert read_back(means.transform(new, sensitive_features=ages), ages > 78.2) > 0.75
    assert read_back(S, ages > 78.2) < 0.6
    assert read_back(S, ages < 21.8) < 0.6
    assert read_back(S, np.digitize(ages, [35, 50, 65])) < 0.28
    guesses = KNeighborsRegressor(100).fit(S[:10_000], ages[:10_000]).predict(S[10_000:])
    assert r2_score(ages[10_000:], guesses) < 0.01
    for figure in ("the value of age", "the lowest 3% of age", "the highest 3% of age"):
        assert figure in str(model.hiding_)


@pytest.mark.parametrize("params", [{}, {"max_leak": 0.3}], ids=["transport", "cells"])
@pytest.mark.parametrize("edge", [40, 40.1, 2021])
def test_a_band_includes_its_lower_edge(params, edge):
    X, z = spreads(190)
    age = pd.Series(edge + np.random.default_rng(0).uniform(0.5, 20, 190) * (2 * z - 1), name="age")
    model = fit(X, age, bands={"age": [edge]}, **params)
    below, at, above = (
        model.transform(X, sensitive_features=age * 0 + edge + step) for step in (-1e-9, 0, 1e-9)
    )
    np.testing.assert_allclose(at, above, atol=1e-6)
    assert np.abs(at - below).max() > 0.1
    assert params or f"under {edge}; {edge} and over" in str(model.hiding_)


@pytest.mark.parametrize(
    ("bands", "message"),
    [
        ([25, 60], "must be a dict"),
        ({"age": "old"}, "must be a dict"),
        ({"age": []}, "edges"),
        ({"age": [60, 25]}, "above the one before"),
        ({"age": [25, 25]}, "above the one before"),
        ({"age": [25, np.nan]}, "each a number"),
        ({"height": [170]}, r"names 'height'.*\['age'\]"),
        ({"sex": [1]}, "To cut an attribute into bands, say"),
        ({"age": [1960, 1990]}, r"all rows in one band.*from 2\d\.\d+ to 7\d"),
    ],
)
def test_bad_bands_are_refused(bands, message):
    X, age = aged(100)
    with pytest.raises(InputError, match=message):
        fit(X, pd.DataFrame({"age": age, "sex": np.arange(100) % 2}), bands=bands)


def with_a_small_group(n, seed=0):
    X, z = alike(n, seed)
    small = np.arange(n) % 50 == 0
    X[small] = X[small] / 3 + [4, 3, 0, 0]
    return X, pd.Series(np.where(small, "few", np.array(["many", "most"])[z]), name="group")


@pytest.mark.slow
def test_a_small_group_is_named_with_a_figure_of_its_own():
    model, (new, groups) = fit(*with_a_small_group(5_000)), with_a_small_group(20_000, 1)
    [small] = model.hiding_.small_groups
    assert (small.name, small.people) == ("group = few", 100)
    assert str(small) in str(model.hiding_)
    found = read_back(model.transform(new, sensitive_features=groups), groups == "few")
    assert small.reading.score.low - 0.03 < found < small.reading.score.high + 0.03


@pytest.mark.slow
def test_max_leak_names_a_small_group_that_its_bound_leaves_out():
    X, z = with_a_small_group(5_000)
    with pytest.warns(DataWarning, match="few"):
        model = fit(X, z, max_leak=0.03)
    assert "few" in model._repr_html_()
    new, groups = with_a_small_group(8_000, 1)
    assert leak(model, new[groups != "few"], groups[groups != "few"]) < 0.04


def test_blind_with_max_leak_and_two_attributes_names_what_to_use():
    with pytest.raises(InputError, match=r"leave out `blind`.*or leave out `max_leak`"):
        fit(*at_sites(1_000), blind=True, max_leak=0.1)
