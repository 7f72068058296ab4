"""A sweep's models are the fits that one would get alone, for the reads of the slowest."""

import pickle

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

from fairaa_dask import AA, FairAA, FairKernelAA, audit, load, sweep
from fairaa_dask.errors import FairAAError, InputError, StoreError
from fairaa_dask.fit.saving import load_result
from tests.internals import stored_summary

pytestmark = pytest.mark.usefixtures("few_trees")
QUICK = {"random_state": 0, "n_init": 2}
UNTESTED = {"significance": False, **QUICK}
BARE = {"audit": False, "stability": 0, **UNTESTED}


def mixtures(n, corners=4):
    rng = np.random.default_rng(0)
    S = rng.dirichlet([0.4] * corners, n)
    X = S @ np.eye(corners, 6) + rng.normal(0, 0.02, (n, 6))
    return X, np.where(S[:, 0] + rng.normal(0, 0.2, n) > 0.3, "a", "b")


X, z = mixtures(180)


@pytest.fixture(scope="module")
def swept():
    options = {"fairness": [np.inf, 0], "stability": 1, **UNTESTED}
    return sweep(X, [4, 3], sensitive_features={"g": z}, **options)


@pytest.fixture(scope="module")
def store(swept, tmp_path_factory):
    path = tmp_path_factory.mktemp("sweep") / "sweep.zarr"
    swept.save(path)
    return path


@pytest.mark.parametrize(("k", "fairness"), [(3, 0), (4, np.inf)])
def test_a_model_is_a_fit_of_its_own(swept, k, fairness):
    alone = FairAA(k, fairness=fairness, **QUICK).fit(X, sensitive_features={"g": z})
    cell, model = swept.sel(k=k, fairness=fairness, attribute="g"), swept.model(k, fairness)
    np.testing.assert_array_equal(model.archetypes_, alone.archetypes_)
    np.testing.assert_array_equal(model.coefficients_, alone.coefficients_)
    assert cell.explained_variance_ratio == alone.explained_variance_ratio_
    assert cell.group_gap == alone.group_gap_
    assert cell.converged
    [found] = audit(alone, X, sensitive_features={"g": z}).attributes
    assert model.audit_.attributes == (found,)
    assert cell.verdict.item() == found.verdict
    assert (cell.trees_score, cell.linear_score_X) == (
        found.on_S.trees.value,
        found.on_X.linear.value,
    )


@pytest.mark.slow
def test_a_model_whose_hiding_is_checked_is_a_fit_of_its_own():
    X, z = mixtures(300)
    model = sweep(X, [3, 4], sensitive_features=z, **BARE).model(4)
    alone = FairAA(4, **QUICK).fit(X, sensitive_features=z)
    np.testing.assert_array_equal(model.coefficients_, alone.coefficients_)
    assert model.leak_ == alone.leak_


def test_models_share_their_reads():
    (X, z), reads = mixtures(2_000), []

    def counted(block):
        reads.append(len(block))
        return block

    lazy = da.from_array(X, (500, 6)).map_blocks(counted, meta=X[:0])
    with dask.config.set({"fairaa.sample-rows": 150, "fairaa.span-bytes": 2**15}):
        result = sweep(lazy, [2, 4], sensitive_features=z, stability=1, **QUICK)
        shared = sum(reads) / len(X)
        alone = [
            FairAA(k, equalize="means", **QUICK).fit(lazy, sensitive_features=z) for k in (2, 4)
        ]
    assert shared == result.attrs["n_passes"] == max(model.n_passes_ for model in alone) > 2
    at_equal_means = (result.explained_variance_ratio + result.hiding_cost).values.ravel()
    expected = [model.explained_variance_ratio_ for model in alone]
    np.testing.assert_allclose(at_equal_means, expected, rtol=1e-12)
    assert 0 < result.movement.sel(k=4).max() < 0.5


def test_the_elbow_and_stability_point_to_the_true_k():
    result = sweep(mixtures(300)[0], range(2, 7), **UNTESTED)
    assert result.elbow == 4
    assert isinstance(result.model(4), AA)
    assert "group_gap" not in result
    assert result.movement.count("archetype").values.ravel().tolist() == [2, 3, 4, 5, 6]
    worst = result.movement.max("archetype").squeeze()
    assert worst.idxmin() == 4
    assert 0 < worst.sel(k=4) < 0.1


def test_movement_does_not_depend_on_the_units():
    small, large = (sweep(X * unit, 4, stability=1, **UNTESTED).movement for unit in (1, 1024))
    xr.testing.assert_allclose(small, large, rtol=1e-3)


def test_lam_kernels_and_blind():
    params = {"kernel": "rbf", "n_landmarks": 60, "blind": True, "standardize": True, **QUICK}
    result = sweep(X, 3, sensitive_features=z, lam=[0.5, 2], stability=1, audit=False, **params)
    alone = FairKernelAA(3, lam=2, **params).fit(X, sensitive_features=z)
    assert result.rss.dims == ("k", "lam")
    assert result.model(lam=2).objective_ == result.model(3, 2).objective_ == alone.objective_


def test_pgd():
    params = {"solver": "pgd", "fairness": 1, "tol": 1e-2, **QUICK}
    result = sweep(X, [2, 3], sensitive_features=z, **BARE | {"stability": 1} | params)
    assert result.model(3).objective_ == FairAA(3, **params).fit(X, sensitive_features=z).objective_


def test_a_grid_keeps_its_maps_through_the_store(tmp_path):
    field = xr.DataArray(X.reshape(-1, 2, 3), {"lat": [0, 60]}, ("time", "lat", "lon"))
    result = sweep(field, 3, sample_dims="time", feature_weights="coslat", **BARE)
    result.save(tmp_path / "sweep.zarr")
    alone = AA(3, **QUICK).fit(field, sample_dims="time", feature_weights="coslat")
    maps = load(tmp_path / "sweep.zarr").model().archetype_maps_
    xr.testing.assert_equal(maps, alone.archetype_maps_)


def test_it_behaves_as_a_dataset(swept):
    assert "elbow" in swept._repr_html_()
    assert swept.model(3, 0).audit_.verdict.words in swept.model(3, 0).audit_._repr_html_()
    assert isinstance(swept, xr.Dataset)
    assert swept.sel(k=3, fairness=0).model() is swept.model(3, 0)
    assert swept.copy(deep=True).isel(k=[1]).model(fairness=0) is swept.model(4, 0)
    assert swept[["rss"]].to_dataframe().shape == (4, 1)
    assert "rss" in swept[["rss"]].mean("k")._repr_html_()
    assert pickle.loads(pickle.dumps(swept)).model(3, 0).rss_ == swept.model(3, 0).rss_
    with pytest.raises(InputError, match="no longer knows its models"):
        swept[["rss"]].model(3, 0)


def test_save_and_load(swept, store):
    loaded = load(store)
    assert type(loaded) is type(swept)
    xr.testing.assert_identical(loaded, swept)
    np.testing.assert_array_equal(xr.open_zarr(store).trees_score, swept.trees_score)
    before = swept.model(3, np.inf)
    for model in (loaded.model(3, np.inf), load(store / "cells/k3-fairness-inf")):
        assert model.audit_ == before.audit_
        assert stored_summary(model) == stored_summary(before)
        S = model.transform(X, sensitive_features=z)
        np.testing.assert_array_equal(S, before.coefficients_)
        with pytest.raises(FairAAError, match="holds no S"):
            _ = model.coefficients_
    with pytest.raises(StoreError, match="cells/k4-fairness-inf"):
        load_result(store)


def test_a_selection_is_saved_and_a_replaced_store_is_noticed(swept, tmp_path):
    path, part = tmp_path / "part.zarr", swept.sel(k=3, fairness=0)
    part.save(path)
    stale = load(path)
    xr.testing.assert_identical(stale, swept.sel(k=[3], fairness=[0]))
    with pytest.raises(StoreError, match="exists already"):
        part.save(path)
    load(path).save(path, overwrite=True)
    assert load(path).model().rss_ == part.rss
    with pytest.raises(StoreError, match="replaced"):
        stale.model()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": []}, "at least one"),
        ({"k": "2:5"}, "must be a number"),
        ({"k": [2.5]}, "whole number"),
        ({"k": range(1, 10**12)}, "256 models"),
        ({"fairness": [1, -1]}, "at least 0"),
        ({"fairness": [np.nan]}, "at least 0"),
        ({"fairness": 1, "lam": 1}, "only one"),
        ({"fairness": 1, "sensitive_features": None}, "need an attribute"),
        ({"stability": -1}, "number of refits"),
        ({"standardise": True}, "'standardise'"),
        ({"n_archetypes": 3}, "as k"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        sweep(X, **{"sensitive_features": z, **arguments})


def test_an_absent_model_is_named(swept):
    with pytest.raises(InputError, match=r"k are 3, 4\. It has no model at 9"):
        swept.model(9, 0)
    with pytest.raises(InputError, match=r"fairness are 0, inf\. Say which"):
        swept.model(3)
