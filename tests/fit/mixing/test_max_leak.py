"""`max_leak` bounds what any classifier learns from a mixture, by counts made here from S."""

import pickle
import re
from itertools import combinations

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from fairaa_dask import FairAA, FairKernelAA, load
from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.fit.mixtures import mixture_function

FAST = {"n_init": 1, "tol": 1e-3, "random_state": 0}


def people(n=3000, groups=2, seed=0):
    """Rows with many ties, whose groups differ in both mean and spread."""
    rng = np.random.default_rng(seed)
    z = rng.integers(groups, size=n)
    return np.round(rng.normal(size=(n, 3)) * (1 + z[:, None] / groups) + z[:, None] / groups), z


def best_accuracy(S, z, w=None):
    """That of a look-up table from the mixture, for the worst pair of groups."""
    cell = pd.DataFrame(np.asarray(S)).groupby(list(range(S.shape[1]))).ngroup().to_numpy()
    w = np.ones(len(z)) if w is None else w
    shares = [np.bincount(cell, w * (z == g)) / w[z == g].sum() for g in np.unique(z)]
    return max(0.5 + np.abs(p - q).sum() / 4 for p, q in combinations(shares, 2))


def check_count(model, z, w=None):
    """The bound is a count over cells, some of which may share a mixture."""
    counted = best_accuracy(model.coefficients_, z, w)
    assert counted <= model.leak_bound_ + 1e-12
    assert model.leak_bound_ <= 0.5 + model.max_leak
    distinct = len(np.unique(np.asarray(model.coefficients_), axis=0))
    assert distinct == model.n_cells_
    assert counted == pytest.approx(model.leak_bound_, abs=1e-12)


@pytest.mark.parametrize("groups", [2, 4])
@pytest.mark.usefixtures("either_path")
def test_every_figure_is_that_of_the_final_mixtures(groups):
    X, z = people(groups=groups)
    w = np.random.default_rng(1).uniform(0.5, 2, len(X))
    model = FairAA(4, max_leak=0.05, **FAST).fit(X, sensitive_features=z, sample_weight=w)
    S = model.coefficients_
    check_count(model, z, w)
    assert model.n_cells_ >= 4
    assert np.array_equal(model.transform(X, sensitive_features=z), S)
    assert model.rss_ == pytest.approx(w @ np.square(X - S @ model.archetypes_).sum(axis=1))
    score = model.score(X, sensitive_features=z, sample_weight=w)
    assert score == pytest.approx(model.explained_variance_ratio_)
    means = [np.average(S[z == g], axis=0, weights=w[z == g]) for g in range(groups)]
    assert model.group_gap_ == pytest.approx(np.abs(means - np.average(S, 0, w)).max())


@pytest.mark.parametrize("groups", [2, 10])
def test_new_rows_of_a_known_population_leak_no_more_than_the_budget(groups):
    rng = np.random.default_rng(0)
    points, chances = rng.normal(size=(40, 3)), rng.dirichlet(np.full(40, 0.7), groups)
    copies = 4000 // groups  # of each point in each group, to spread over the tie-breakers
    everyone, their_groups = np.indices((groups, 40, copies)).reshape(3, -1)[[1, 0]]
    found = []
    for seed in range(6):
        z = np.arange(2000 * groups) % groups
        drawn = (rng.random((len(z), 1)) > chances.cumsum(axis=1)[z]).sum(axis=1)
        model = FairAA(3, max_leak=0.03, **FAST | {"random_state": seed})
        model.fit(points[drawn], sensitive_features=z)
        S = model.transform(points[everyone], sensitive_features=their_groups)
        found.append(best_accuracy(S, their_groups, chances[their_groups, everyone]))
    assert 0.51 < np.mean(found) <= 0.535


def test_splits_are_undone_when_the_rows_that_were_not_gathered_leak():
    X, z = people(6000)
    for seed in range(4):
        with dask.config.set({"fairaa.cell-bytes": 40_000}):
            model = FairAA(3, max_leak=0.04, **FAST | {"random_state": seed})
            check_count(model.fit(X, sensitive_features=z), z)


@pytest.mark.usefixtures("in_passes")
def test_the_fit_is_the_same_on_any_scheduler_and_takes_two_more_reads():
    X, z = people()
    lazy, fits = da.from_array(X, (700, 3)), []
    for scheduler in ("synchronous", "threads"):
        with dask.config.set(scheduler=scheduler):
            model = FairAA(3, max_leak=0.05, **FAST).fit(lazy, sensitive_features=z)
            fits.append(model.coefficients_.compute())
    assert np.array_equal(*fits)
    unbounded = FairAA(3, equalize="means", **FAST).fit(lazy, sensitive_features=z)
    assert model.n_passes_ == unbounded.n_passes_ + 2


@pytest.mark.usefixtures("in_passes")
def test_data_sorted_by_group():
    X, z = people()
    X, z = X[z.argsort()], np.sort(z)
    model = FairAA(3, max_leak=0.05, **FAST).fit(da.from_array(X, (500, 3)), sensitive_features=z)
    check_count(model, z)
    assert model.n_cells_ > 20


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([f"id{i}" for i in range(3000)], name="who"),
        pd.Index(np.arange(3000) * 700 + 5, name="who"),
    ],
    ids=["text", "integers"],
)
@pytest.mark.filterwarnings("error:These few rows")
def test_a_loaded_model_gives_tied_rows_with_ids_the_same_cells_in_any_batches(index, tmp_path):
    X, z = people()
    frame = pd.DataFrame(X, index, list("abc")).assign(sex=z)
    model = FairAA(3, max_leak=0.05, **FAST).fit(frame, sensitive_features="sex")
    model.save(tmp_path / "model.zarr")
    loaded, S = load(tmp_path / "model.zarr"), model.coefficients_
    assert len(np.unique(np.c_[X, z, S], axis=0)) > len(np.unique(np.c_[X, z], axis=0))
    assert (loaded.leak_bound_, loaded.n_cells_) == (model.leak_bound_, model.n_cells_)
    assert np.array_equal(xr.open_zarr(tmp_path / "model.zarr")["coefficients"], S)
    order = np.random.default_rng(0).permutation(len(X))
    for batch in np.split(order, [1, 2, 1000]):
        assert np.array_equal(loaded.transform(frame.iloc[batch]), S[batch])
    assert np.array_equal(pickle.loads(pickle.dumps(model)).transform(frame), S)


def test_the_sample_behind_plots_and_audits_has_the_mixtures_of_its_rows():
    X, z = people()
    frame = pd.DataFrame(X, pd.Index([f"id{i}" for i in range(len(X))], name="who"))
    model = FairAA(3, max_leak=0.05, **FAST).fit(frame, sensitive_features=z)
    sample = model._result.training.prepared.sample.rows
    S = mixture_function(model._result.model)(sample)
    assert np.array_equal(S, model.coefficients_[sample.ids])


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(np.zeros(3000, int), name="who"),
        pd.Index(np.arange(3000) * 7 + 5, name="row"),
        pd.date_range("2020", periods=3000, freq="6h", name="when"),
        pd.Index([f"id{i}" for i in range(3000)]),
    ],
    ids=["repeats", "a counter", "times", "unnamed"],
)
def test_another_index_is_no_identity_and_a_small_batch_without_one_warns(index):
    X, z = people()
    frame = pd.DataFrame(X, index)
    model = FairAA(3, max_leak=0.05, **FAST).fit(X, sensitive_features=z)
    other = FairAA(3, max_leak=0.05, scale="none", **FAST).fit(frame, sensitive_features=z)
    assert np.array_equal(model.coefficients_, other.coefficients_)
    with pytest.warns(DataWarning, match="fresh random numbers"):
        model.transform(X[:1], sensitive_features=z[:1])


def test_rows_that_are_all_equal_share_one_cell(tmp_path):
    X, z = np.ones((200, 3)), np.arange(200) % 2
    with pytest.warns(DataWarning, match="Every row of X is the same"):
        model = FairAA(3, max_leak=0.05, **FAST).fit(X, sensitive_features=z)
    assert (model.n_cells_, model.leak_bound_) == (1, 0.5)
    model.save(tmp_path / "model.zarr")
    S = load(tmp_path / "model.zarr").transform(X, sensitive_features=z)
    assert np.array_equal(S, model.coefficients_)


def test_several_attributes_are_crossed_and_a_new_crossing_is_refused():
    X, z = people(4000, groups=3)
    both = {"sex": z % 2, "town": z // 2}
    model = FairAA(3, max_leak=0.06, **FAST).fit(X, sensitive_features=both)
    check_count(model, z)
    with pytest.raises(InputError, match="combination of groups that the fit never saw"):
        model.transform(X, sensitive_features={"sex": z % 2, "town": z % 2})


@pytest.mark.usefixtures("either_path")
def test_a_continuous_attribute_is_hidden_in_bands_and_not_written_into_them(tmp_path):
    X, _ = people(4000)
    age = np.random.default_rng(1).permutation(np.repeat(np.arange(8.0), 500)) + 100
    X[:, 0] += age / 4
    model = FairAA(3, max_leak=0.06, sensitive_kind="continuous", **FAST)
    model.fit(X, sensitive_features={"age": age})
    edges = model._result.attributes[0].edges
    assert len(edges) == 3
    band = np.digitize(age, edges)
    check_count(model, band)
    model.save(tmp_path / "model.zarr")
    within = np.append(np.subtract(edges, 0.1), 200)[band]
    S = load(tmp_path / "model.zarr").transform(X, sensitive_features={"age": within})
    assert np.array_equal(S, model.coefficients_)
    gap = np.abs((age - age.mean()) @ S).max() / len(S) / age.std()
    assert model.group_gap_ == pytest.approx(gap)
    assert "bands" in model._result.leak.sentence()


def test_a_tiny_group_is_left_out_of_the_bound_and_named():
    X, z = people()
    z[:20] = 2
    model = FairAA(3, max_leak=0.05, **FAST).fit(X, sensitive_features=z)
    S, (group,) = model.coefficients_, model._result.leak.left_out
    assert model.n_cells_ > 16
    assert best_accuracy(S[20:], z[20:]) <= model.leak_bound_ + 1e-12 <= 0.55
    error, spread = (X - S @ model.archetypes_)[:20], (X - X.mean(axis=0))[:20]
    assert group.explained_variance == pytest.approx(1 - (error**2).sum() / (spread**2).sum())
    assert "2 (20 rows; counted" in model._result.leak.sentence()


def test_a_blind_model_needs_no_attribute(tmp_path):
    X, z = people()
    model = FairAA(3, max_leak=0.05, blind=True, **FAST).fit(X, sensitive_features=z)
    check_count(model, z)
    assert model.n_cells_ > 10
    model.save(tmp_path / "model.zarr")
    assert np.array_equal(load(tmp_path / "model.zarr").transform(X), model.coefficients_)


def test_a_blind_model_keeps_its_budget_on_fresh_rows():
    def draw(n, seed):
        rng = np.random.default_rng(seed)
        z, X = rng.integers(2, size=n), rng.normal(size=(n, 3))
        X[:, 0] = 30.0 * (rng.random(n) < 0.005 + 0.01 * z)  # a far tail, mostly of one group
        X[:, 1] += 2 * z
        return X, z

    (new, groups), leaks = draw(100_000, 99), []
    for X, z in (draw(4_000, seed) for seed in range(4)):
        model = FairAA(3, max_leak=0.05, blind=True, **FAST).fit(X, sensitive_features=z)
        check_count(model, z)
        leaks.append(best_accuracy(model.transform(new), groups))
    assert 0.52 < np.mean(leaks) <= 0.55


def test_a_kernel_model():
    X, z = people(1500)
    model = FairKernelAA(3, max_leak=0.05, n_landmarks=30, **FAST).fit(X, sensitive_features=z)
    check_count(model, z)
    assert model.score(X, sensitive_features=z) == pytest.approx(model.explained_variance_ratio_)


@pytest.mark.usefixtures("in_passes")
def test_a_checkpoint_gives_the_same_cells_and_refuses_another_budget(tmp_path):
    X, z = people()
    model = FairAA(3, max_leak=0.05, checkpoint=tmp_path / "saved", **FAST)
    first, again = (model.fit_transform(X, sensitive_features=z * 0.5 + X[:, 0]) for _ in range(2))
    assert np.array_equal(first, again)
    with pytest.raises(InputError, match=r"max_leak was 0\.05 and is now None"):
        model.set_params(max_leak=None).fit(X, sensitive_features=z * 0.5 + X[:, 0])


def test_too_few_rows_name_a_budget_that_would_do():
    X, z = people(300)
    with pytest.warns(DataWarning, match="fewer than the 6 archetypes") as caught:
        FairAA(6, max_leak=0.04, **FAST).fit(X, sensitive_features=z)
    message = next(str(each.message) for each in caught if "cells" in str(each.message))
    budget = float(re.findall(r"max_leak=([\d.]+\d)", message)[-1])
    assert FairAA(6, max_leak=budget, **FAST).fit(X, sensitive_features=z).n_cells_ >= 6
    with pytest.raises(InputError, match="allows no split"):
        FairAA(6, max_leak=0.01, **FAST).fit(X, sensitive_features=z)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"fairness": 1.0}, "cannot be combined"),
        ({"lam": 1.0}, "cannot be combined"),
        ({"solver": "pgd"}, "default solver"),
        ({"blind": True}, "two groups"),
        ({"max_leak": 0.53}, "between 0 and 0.5"),
        ({"max_leak": 0}, "between 0 and 0.5"),
    ],
)
def test_what_cannot_work_is_refused(params, message):
    X, z = people(groups=3)
    with pytest.raises(InputError, match=message):
        FairAA(**{"max_leak": 0.03} | params).fit(X, sensitive_features=z)
