"""Classifiers of our own cannot read the groups of new rows, where at equal means they can.

On 8,000 rows the better of them scores up to about 0.02 above chance by luck alone. The limits are
wider than that by what a map that was learnt from a few thousand rows leaves.
"""

import dask
import dask.array as da
import numpy as np
import pytest

from benchmarks.datasets import Mixture
from fairaa_dask import FairAA, FairKernelAA
from fairaa_dask.mixers import choosing
from tests.mixers.populations import (
    FAST,
    alike,
    clusters,
    counts,
    fit,
    leak,
    panel,
    read_back,
    shifted,
    spreads,
    table,
)

NEW = 8_000
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("population", "K"),
    [
        (counts, 3),
        pytest.param(clusters, 3, marks=slow),
        (spreads, 3),
        pytest.param(counts, 2, marks=slow),
        pytest.param(spreads, 7, marks=slow),
        pytest.param(spreads, 16, marks=slow),
    ],
)
def test_the_groups_are_not_read_back_where_equal_means_show_them(population, K):
    (X, z), new = population(6_000), population(NEW, 1)
    model, means = fit(X, z, K), fit(X, z, K, equalize="means")
    assert leak(means, *new) > 0.3
    assert (found := leak(model, *new)) < 0.06
    assert model.leak_ == pytest.approx(found, abs=0.045)
    S = model.transform(new[0], sensitive_features=new[1])
    assert len(np.unique(S, axis=0)) > NEW / 2
    assert model.score(new[0], sensitive_features=new[1]) > 0.7 * means.explained_variance_ratio_


@pytest.mark.parametrize("n", [150, 3_000])
def test_groups_that_do_not_differ_lose_almost_nothing(n):
    (X, z), (new, groups) = alike(n), alike(NEW, 1)
    model, means = fit(X, z), fit(X, z, equalize="means")
    scores = [each.score(new, sensitive_features=groups) for each in (model, means)]
    assert scores[0] > scores[1] - 0.015


@pytest.mark.parametrize("n", [pytest.param(1_000, marks=slow), 3_000])
def test_a_pure_shift_is_undone_as_well_as_equal_means_undo_it(n):
    (X, z), (new, groups) = shifted(n), shifted(NEW, 1)
    model, means = fit(X, z), fit(X, z, equalize="means")
    scores = [each.score(new, sensitive_features=groups) for each in (model, means)]
    assert scores[0] > scores[1] - 0.015
    assert leak(model, new, groups) < 0.04 < 0.2 < read_back(new, groups) - 0.5


def test_data_sorted_by_group():
    X, z = spreads(6_000)
    X, z = X[z.argsort()], np.sort(z)
    with dask.config.set({"fairaa.sample-rows": 500, "fairaa.span-bytes": 32_000}):
        model = fit(da.from_array(X, (1_000, 4)), z)
    assert leak(model, *spreads(NEW, 1)) < 0.06


def test_many_groups():
    (X, z), new = spreads(6_000, groups=6), spreads(NEW, 1, groups=6)
    assert leak(fit(X, z), *new) < 0.04 < 0.1 < leak(fit(X, z, equalize="means"), *new)


def test_groups_too_small_to_check_are_still_moved():
    X, z = spreads(2_400)
    hiding = fit(X, z * 100 + np.arange(2_400) % 100).hiding_
    assert "unchecked" in hiding.sentence()
    assert "one distribution" in hiding.method


@slow
def test_weights_say_which_population_is_hidden():
    """Half of one group's rows are far too narrow, and have next to no weight."""
    X, z = spreads(8_000)
    odd = (z == 1) & (np.arange(8_000) % 2 == 0)
    X[odd] /= 10
    model = fit(X, z, weights=np.where(odd, 1e-3, 1.0))
    assert leak(model, *spreads(NEW, 1)) < 0.06
    assert model.hiding_.by_rows.excess > 0.15


def with_gaps(n, seed=0):
    """Only the pattern of the gaps tells the groups apart."""
    X, z = alike(n, seed)
    chances = np.array([[0.05, 0.3, 0.02, 0.02], [0.4, 0.05, 0.02, 0.02]])[z]
    return np.where(np.random.default_rng([seed, 1]).random(X.shape) < chances, np.nan, X), z


@pytest.mark.parametrize("missing", ["ignore", pytest.param("mean", marks=slow)])
def test_gaps_whose_pattern_differs_by_group(missing):
    (X, z), new = with_gaps(4_000), with_gaps(NEW, 1)
    assert leak(fit(X, z, missing=missing, equalize="means"), *new) > 0.07
    assert leak(fit(X, z, missing=missing), *new) < 0.055


@slow
def test_a_kernel_model():
    (X, z), new = spreads(6_000), spreads(NEW, 1)
    model, means = (
        FairKernelAA(3, equalize=each, n_landmarks=200, **FAST).fit(X, sensitive_features=z)
        for each in ("auto", "means")
    )
    assert leak(model, *new) < 0.06 < 0.12 < leak(means, *new)


def new_people():
    X, z = spreads(NEW, 1)
    return table(X, z).assign(pid=10**7 + np.arange(NEW)), z


def test_visits_of_one_person_count_once_and_their_pooled_figure_is_stated():
    rows, (new, z) = panel(1_000, 20), new_people()
    model = fit(rows, "sex", id="pid")
    assert read_back(fit(rows, "sex", id="pid", equalize="means").transform(new), z) > 0.8
    # A map from 1,000 people leaves 0.57 to 0.60, whether each has one row or twenty.
    single = fit(rows[:1_000], "sex", id="pid")
    found = read_back(model.transform(new), z)
    assert found < min(0.62, read_back(single.transform(new), z) + 0.03)
    hiding = model.hiding_
    assert (hiding.people, hiding.pooled_rows) == (1_000, 20)

    visits = panel(1_000, 20, seed=1)
    by_person = table(model.transform(visits), visits["sex"]).groupby(visits["pid"])
    pooled = np.c_[by_person.mean(), by_person.var()][:, [0, 1, 2, 4, 5, 6]]
    found = read_back(pooled / pooled.std(axis=0), by_person["sex"].first())
    assert hiding.pooled.score.value == pytest.approx(found, abs=0.1)


def test_max_leak_counts_the_visits_of_one_person_once():
    """The promise is of a mean, which three fits give to about 0.01."""
    new, z = new_people()
    found = [
        read_back(fit(panel(1_000, 20, seed), "sex", id="pid", max_leak=0.03).transform(new), z)
        for seed in (0, 2, 3)
    ]
    assert np.mean(found) < 0.55


@pytest.mark.filterwarnings("ignore:With .* rows in the smallest group")
def test_max_leak_counts_the_copies_of_one_row_once():
    found = []
    for seed in (0, 2, 3):
        X, z = spreads(400, seed)
        model = fit(np.tile(X, (50, 1)), np.tile(z, 50), max_leak=0.03)
        found.append(leak(model, *spreads(NEW, 1)))
    assert np.mean(found) < 0.04


@slow
@pytest.mark.parametrize("seed", range(2))
def test_a_map_from_the_sample_of_large_data_needs_no_noise(seed):
    """Noise would cost three times as much of the variance here."""
    data = Mixture().draw(100_000)
    with dask.config.set({"fairaa.sample-rows": 32_000}):
        model = FairAA(data.k, n_init=1, random_state=seed)
        model.fit(data.X, sensitive_features=data.groups)
    means = FairAA(data.k, archetypes=model.archetypes_, equalize="means")
    means.fit(data.X, sensitive_features=data.groups)
    assert means.explained_variance_ratio_ - model.explained_variance_ratio_ < 0.015
    assert model.leak_ < 0.04


@slow
def test_large_groups_try_a_longer_map_before_noise(monkeypatch):
    tried, held_out = [], choosing.held_out
    monkeypatch.setattr(choosing, "held_out", lambda *a: tried.append(a[0]) or held_out(*a))
    monkeypatch.setattr(choosing, "_passes", lambda reading: len(tried) > 1)
    data = Mixture(columns=10, k=4).draw(10_000)
    FairAA(data.k, n_init=1, random_state=0).fit(data.X, sensitive_features=data.groups)
    short, long = (each.keywords for each in tried)
    assert short["smoothing"] == long["smoothing"] == 0
    assert short["resolution"].steps(5_000) < long["resolution"].steps(5_000)
