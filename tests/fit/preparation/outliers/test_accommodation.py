"""`accommodate`, against SciPy and pandas."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.spatial.distance import cdist
from scipy.stats import percentileofscore

from fairaa_dask import AA, FairAA, load
from fairaa_dask.cli import main
from fairaa_dask.errors import InputError
from fairaa_dask.estimators.base import result_of
from fairaa_dask.fit.preparation.outliers.ellipsoids import Ellipsoid

FAST = {"n_init": 1, "random_state": 0}
MEASURES = ["arm", "leg", "hip"]
rng = np.random.default_rng(0)
SEX = np.repeat(["f", "m"], [100, 60])
BODIES = rng.normal(size=(160, 3)) @ [[9, 6, 1], [0, 5, 2], [0, 0, 7]] + 300
BODIES[SEX == "m"] = BODIES[SEX == "m"] * [1.1, 1.3, 0.9]
PEOPLE = pd.DataFrame(BODIES.round(), columns=MEASURES).assign(sex=SEX)


def squared_distances(X, covariance=None):
    covariance = np.cov(X.T) if covariance is None else covariance
    return cdist(X, [X.mean(axis=0)], "mahalanobis", VI=np.linalg.inv(covariance))[:, 0] ** 2


def set_aside(model):
    return model.to_xarray()["outlier"].values


@pytest.fixture(scope="module")
def model():
    return AA(3, archetypoids=True, accommodate=0.95, **FAST).fit(PEOPLE, sensitive_features="sex")


def test_the_farthest_of_each_group_are_set_aside_and_the_rest_fitted(model):
    for sex, count in [("f", 5), ("m", 3)]:
        farthest = squared_distances(PEOPLE[MEASURES].to_numpy()[sex == SEX]).argsort()[-count:]
        assert set(np.flatnonzero(set_aside(model)[sex == SEX])) == set(farthest)
    rest = AA(3, archetypoids=True, **FAST).fit(PEOPLE[~set_aside(model)][MEASURES])
    assert_allclose(model.explained_variance_ratio_, rest.explained_variance_ratio_, atol=1e-3)
    assert_allclose(model.transform(PEOPLE[MEASURES]), model.coefficients_, atol=1e-9)


@pytest.mark.parametrize("group", ["all rows", "sex=f", "sex=m"])
def test_percentiles_and_coverage_are_of_everyone(model, group):
    rows = PEOPLE[MEASURES][(group == "all rows") | (group[-1] == SEX)]
    found, A = model.accommodation_.loc[group], model.archetypes_
    within = (rows >= A.min(axis=0)) & (rows <= A.max(axis=0))
    assert_allclose(found["share_covered"], [*within.mean(), within.all(axis=1).mean()])
    for j, name in enumerate(MEASURES):
        expected = percentileofscore(rows[name], A[:, j], kind="mean")
        assert_allclose(found.filter(like="percentile").loc[name], expected)


def test_weights_count_as_repeated_rows_and_a_gap_counts_against_nobody():
    rows, w = PEOPLE[MEASURES].mask(rng.random((160, 3)) < 0.03), rng.integers(1, 4, 160)
    model = AA(3, accommodate=0.9, log="leg", **FAST).fit(rows, sample_weight=w)
    assert 0.08 < w[set_aside(model)].sum() / w.sum() <= 0.1
    repeated, A = rows.loc[rows.index.repeat(w)], model.archetypes_
    outside = (repeated < A.min(axis=0) - 1e-9) | (repeated > A.max(axis=0) + 1e-9)
    expected = [*(1 - outside.sum() / repeated.count()), 1 - outside.any(axis=1).mean()]
    assert_allclose(model.accommodation_["share_covered"], expected)


def test_a_row_with_a_gap_has_the_distance_of_its_other_measures():
    covariance, X = np.cov(BODIES.T), BODIES.copy()
    whitening = np.linalg.cholesky(np.linalg.inv(covariance))
    X[:, 1] = np.nan
    found = Ellipsoid(np.zeros(0), BODIES.mean(axis=0), whitening, 1.0).squared_distances(X)
    assert_allclose(found, squared_distances(BODIES[:, ::2]) * 3 / 2)


def test_a_small_group_takes_the_pooled_covariance_and_a_sum_of_measures_does_no_harm():
    X, z = np.c_[BODIES[:100], BODIES[:100].sum(axis=1)], np.arange(100) >= 90
    model = AA(2, accommodate=0.9, **FAST).fit(X, sensitive_features=z)
    pooled = np.cov(np.vstack([x - x.mean(axis=0) for x in (BODIES[:90], BODIES[90:100])]).T)
    farthest = squared_distances(BODIES[90:100], pooled).argmax()
    assert_array_equal(np.flatnonzero(set_aside(model)[z]), [farthest])


def test_out_of_core_the_share_holds_for_rows_outside_the_sample(in_passes, tmp_path):
    X, z = np.random.default_rng(1).normal(size=(6000, 30)), np.arange(6000) % 2
    model = FairAA(2, accommodate=0.9, equalize="means", tol=1e-2, checkpoint=tmp_path, **FAST)
    found = model.fit(da.from_array(X, (3000, 30)), sensitive_features=z).accommodation_
    # The sample's own distances would set 30% aside.
    assert 0.05 < set_aside(model).mean() < 0.15
    within = (model.archetypes_.min(axis=0) <= X) & (model.archetypes_.max(axis=0) >= X)
    assert_allclose(found.loc["all rows", "share_covered"][:-1], within.mean(axis=0))

    model.fit(da.from_array(X, (3000, 30)), sensitive_features=z)  # from the checkpoint
    assert_frame_equal(model.accommodation_, found)


def test_with_1_nobody_is_set_aside():
    model = AA(2, accommodate=1, **FAST).fit(BODIES)
    assert "outlier" not in model.to_xarray()
    assert len(model.accommodation_) == 4


@pytest.mark.parametrize(
    ("options", "rows", "cause"),
    [
        ({"accommodate": 95}, 160, "a share from 0.5 to 1"),
        ({"accommodate": 0.9, "trim": 0.01}, 160, "both set rows aside"),
        ({"accommodate": 0.9}, 9, "needs 10 rows without gaps"),
    ],
)
def test_what_cannot_be_accommodated_is_refused(options, rows, cause):
    with pytest.raises(InputError, match=cause):
        AA(2, **options).fit(BODIES[:rows])


def test_the_summary_says_whether_rival_rows_are_as_good():
    corners = np.eye(3)[:, :2] * 10
    X = np.vstack([corners, rng.dirichlet([30] * 3, 20) @ corners])
    clear = result_of(AA(3, archetypoids=True, **FAST).fit(X)).rival_rows
    twice = result_of(AA(3, archetypoids=True, **FAST).fit(np.r_[X, corners + 0.01])).rival_rows
    assert clear.cost > 0.5
    assert clear.sentence().startswith("The choice of rows matters")
    assert abs(twice.cost) < 1e-3
    assert twice.sentence().startswith("Several sets of rows are about as good")


def test_the_commands_print_store_and_export_the_coverage(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PEOPLE.to_csv("people.csv", index=False)
    fit = "fit people.csv -k 3 --archetypoids --accommodate 0.95 --sensitive sex --plain"
    text = CliRunner().invoke(main, f"{fit} --seed 0 --n-init 1 --out r.zarr").stdout
    expected = model.accommodation_
    assert f"{expected.share_covered['sex=m', 'all measures']:.1%} of sex=m" in text
    assert isinstance(load("r.zarr"), AA)
    assert_frame_equal(load("r.zarr").accommodation_, expected)
    CliRunner().invoke(main, "export r.zarr --what accommodation --out a.csv")
    assert_frame_equal(pd.read_csv("a.csv", index_col=[0, 1]), expected, check_dtype=False)
