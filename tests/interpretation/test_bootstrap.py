"""Bootstrap intervals, against the mean of fits to many samples."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import expit

from fairaa_dask import AA, FairAA, KernelAA, bootstrap, load
from fairaa_dask.errors import InputError

QUICK = {"n_init": 2, "tol": 0.01, "random_state": 0}
CORNERS = np.random.default_rng(0).normal(0, 2, (3, 8))


def planted(n, seed=1):
    rng = np.random.default_rng(seed)
    return rng.dirichlet([0.4] * 3, n) @ CORNERS + rng.normal(0, 0.15, (n, 8))


def widths(found):
    return (found["upper"] - found["lower"]).values


def coverage(draw, runs=4):
    """How often intervals hold the mean of the fits to 20 draws, and the last intervals."""
    models = [AA(3, **QUICK).fit(draw(seed)) for seed in range(20)]
    orders = [linear_sum_assignment(cdist(CORNERS, x.archetypes_))[1] for x in models]
    mean = np.mean([x.archetypes_[at] for x, at in zip(models, orders, strict=True)], axis=0)
    found = [
        bootstrap(x, 20).isel(archetype=at) for x, at in zip(models[:runs], orders, strict=False)
    ]
    return np.mean([(x["lower"] <= mean) & (mean <= x["upper"]) for x in found]), found[-1]


def test_intervals_hold_the_mean_fit():
    held, found = coverage(lambda seed: planted(200, seed))
    assert 0.8 < held < 0.98
    assert "20 refits, each on a random half of the 200 rows, taken as independent" in found.note
    assert "the mean of each value over samples of this size" in found.note


def test_rows_in_time_are_drawn_in_blocks_whatever_their_order():
    X = planted(60).repeat(5, axis=0) + np.random.default_rng(0).normal(0, 0.01, (300, 8))
    days = pd.DataFrame(X, pd.date_range("2001", periods=300), list("abcdefgh"))
    bare = AA(3, **QUICK).fit(X)
    dated = bootstrap(AA(3, scale="none", **QUICK).fit(days.sample(frac=1, random_state=0)), 20)
    assert "consecutive times" in dated.note
    for found in (dated, bootstrap(bare, 20, block_length=10)):
        assert widths(found).mean() > 3 * widths(bootstrap(bare, 20)).mean()
    with pytest.raises(InputError, match="at most 30 here"):
        bootstrap(bare, block_length=100)


def test_intervals_stay_on_a_scale_and_within_a_percentage():
    X = planted(40)
    share = expit(4 * (X[:, 1] - X[:, 1].mean()))
    table = np.c_[
        np.digitize(X[:, 0], np.quantile(X[:, 0], [0.1, 0.3, 0.7, 0.9])) + 1, share, 100 * share
    ]
    found = bootstrap(AA(3, standardize=True, **QUICK).fit(table), 20)
    assert_array_equal(found["lower"].min("archetype").round(9), [1, 0, 0])
    assert_array_equal(found["upper"].max("archetype").round(9), [5, 1, 100])


def test_enclosing_archetypes_have_intervals_around_themselves():
    model = AA(3, enclose=True, **QUICK).fit(planted(200))
    found = bootstrap(model, 20)
    assert_allclose((found["lower"] + found["upper"]) / 2, model.archetypes_, atol=1e-6)
    assert 0 < widths(found).mean() < 0.3


def test_intervals_follow_the_units_the_level_and_the_seed():
    X, units = planted(150), 10.0 ** np.arange(8)
    model = AA(3, standardize=True, **QUICK).fit(X)
    found = bootstrap(model, 20)
    assert found.equals(bootstrap(model, 20))
    scaled = bootstrap(AA(3, standardize=True, **QUICK).fit(X * units), 20)
    assert_allclose(widths(scaled) / units, widths(found), rtol=0.05)
    assert (widths(bootstrap(model, 20, level=0.5)) < widths(found)).all()


@pytest.mark.parametrize(
    "model",
    [
        FairAA(
            3,
            scale="auto",
            categorical="job",
            log="pay",
            missing="ignore",
            equalize="means",
            **QUICK,
        ),
        FairAA(3, scale="auto", categorical="job", missing="mean", max_leak=0.2, **QUICK),
        FairAA(3, scale="auto", categorical="job", missing="drop", blind=True, **QUICK),
        KernelAA(3, standardize=True, categorical="job", missing="drop", n_landmarks=20, **QUICK),
    ],
    ids=["gaps and log", "max_leak", "blind", "kernel"],
)
def test_a_table_s_intervals_are_possible_values_and_are_saved(model, tmp_path):
    X, rng = planted(300), np.random.default_rng(3)
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "pay": np.exp(X[:, 2] + 6)})
    table["job"] = np.where(X[:, 3] > np.median(X[:, 3]), "cook", "clerk")
    table["sex"] = rng.choice(["f", "m"], 300, p=[0.1, 0.9])
    table.loc[::20, "a"] = np.nan
    model.fit(table, sensitive_features="sex", sample_weight=rng.integers(1, 4, 300))
    found = bootstrap(model, 20)
    assert (found["lower"] <= model.archetypes_ + 1e-9).all()
    assert (found["upper"] >= model.archetypes_ - 1e-9).all()
    assert (widths(found.sel(feature=["a", "b", "pay"])) > 0).all()
    assert found["lower"].sel(feature=["pay", "job=cook"]).min() >= 0
    assert found["upper"].sel(feature="job=cook").max() <= 1 + 1e-9
    model.save(tmp_path / "r")
    assert load(tmp_path / "r").intervals_.identical(found)
    assert model.fit(table, sensitive_features="sex").intervals_ is None


def test_large_data_are_resampled_from_the_sample_without_a_read():
    X, reads = planted(4_000), []
    lazy = da.from_array(X, (1_000, 8)).map_blocks(lambda x: reads.append(len(x)) or x)
    with dask.config.set({"fairaa.sample-rows": 300, "fairaa.far-rows": 20}):
        model = AA(3, **QUICK).fit(lazy)
    reads.clear()
    assert "half of a sample of" in bootstrap(model, 20).attrs["note"]
    assert not reads


def test_a_grid_s_intervals_are_maps():
    field = xr.DataArray(planted(200).reshape(200, 2, 4), dims=("time", "lat", "lon"))
    field[:, 0, 0] = np.nan
    found = bootstrap(AA(3, **QUICK).fit(field, sample_dims="time"), 20)
    assert found["lower"].dims == ("archetype", "lat", "lon")
    assert_array_equal(found["upper"].isnull().all("archetype"), field[0].isnull())


def test_what_cannot_be_resampled_is_refused(tmp_path):
    model = AA(3, **QUICK).fit(planted(100))
    model.save(tmp_path / "r")
    with pytest.raises(InputError, match="holds no rows to resample"):
        bootstrap(load(tmp_path / "r"))
    with pytest.raises(InputError, match="20 to 1,000 resamples"):
        bootstrap(model, 3)
    with pytest.raises(InputError, match="`level` must lie between 0 and 1"):
        bootstrap(model, level=90)
