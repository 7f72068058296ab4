"""A fair fit sets aside a row that alone holds most of a column's variance, and names it."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from fairaa_dask import AA, FairAA, FairKernelAA, load
from fairaa_dask.cli import main
from fairaa_dask.errors import DataWarning, InputError
from tests.fit.checkpoints.stops import stopped_at_read

pytestmark = pytest.mark.usefixtures("few_trees")
FAST = {"n_init": 2, "tol": 1e-5, "random_state": 0}
N = 2000


def mixtures():
    rng = np.random.default_rng(0)
    X = rng.dirichlet([0.4] * 3, N) @ rng.normal(0, 2, (3, 6)) + rng.normal(0, 0.1, (N, 6))
    return X, rng.integers(2, size=N)


def set_aside(model):
    rows = model.to_xarray()
    return np.flatnonzero(rows["outlier"]).tolist() if "outlier" in rows else []


@pytest.mark.parametrize(
    ("value", "dtype", "options"),
    [
        (300, float, {"standardize": True, "equalize": "means"}),
        (-1e9, float, {"equalize": "means"}),
        (9.97e36, np.float32, {"standardize": True}),
    ],
)
@pytest.mark.usefixtures("either_path")
def test_the_rest_fit_as_without_the_row(value, dtype, options):
    X, z = mixtures()
    X[7, 2] = value
    X, kept = X.astype(dtype), np.arange(N) != 7
    clean = FairAA(3, **options, **FAST).fit(X[kept], sensitive_features=z[kept])
    with pytest.warns(DataWarning, match=r"1 wild row: row 7 has \S+ in column 2"):
        model = FairAA(3, **options, **FAST).fit(X, sensitive_features=z)
    assert set_aside(model) == [7]
    assert cdist(clean.archetypes_, model.archetypes_).min(axis=1).max() < 0.1
    explained = model.explained_variance_ratio_
    assert explained == pytest.approx(clean.explained_variance_ratio_, abs=0.01)
    assert model.score(X, sensitive_features=z) == pytest.approx(explained, abs=0.01)
    np.testing.assert_allclose(model.coefficients_.sum(axis=1), 1, atol=1e-5)


@pytest.mark.usefixtures("either_path")
@pytest.mark.slow
def test_several_wild_rows_do_not_hide_each_other():
    X, z = mixtures()
    X[[3, 4], 0], X[5, 0], X[6], X[8, 4], X[9, 4] = 99999, 1e15, -5e3, 400, np.nan
    age = np.random.default_rng(1).random(N)
    with pytest.warns(DataWarning, match="5 wild rows"):
        model = FairAA(3, missing="mean", **FAST).fit(X, sensitive_features={"z": z, "age": age})
    assert set_aside(model) == [3, 4, 5, 6, 8]


@pytest.mark.usefixtures("either_path")
def test_rare_flags_sparse_counts_and_long_tails_stay_and_cost_no_read():
    (X, z), rng = mixtures(), np.random.default_rng(1)
    X[:, 0] = np.arange(N) == 1
    X[:, 1] = 500 * (np.arange(N) == 2)
    X[:, 2] = rng.poisson(0.05, N)
    X[:, 3] = rng.lognormal(0, 1, N)
    X[3, 2], X[4:8, 3] = 900, (600, 250, 110, 50)
    models = [
        FairAA(3, equalize="means", standardize=True, **FAST, **own) for own in ({}, {"trim": 0})
    ]
    with pytest.warns(DataWarning):
        auto, untrimmed = (model.fit(X, sensitive_features=z) for model in models)
    assert not set_aside(auto)
    assert auto.n_passes_ == untrimmed.n_passes_
    assert np.array_equal(auto.archetypes_, untrimmed.archetypes_)


def test_a_many_valued_column_may_have_one_commonest_value():
    X, z = mixtures()
    X[:, 0] = 1
    X[:60, 0], X[7, 0] = np.geomspace(2, 4000, 60), 40_000
    with pytest.warns(DataWarning, match="row 7 has 40000"):
        FairAA(3, equalize="means", standardize=True, **FAST).fit(X, sensitive_features=z)


def test_a_wide_table_of_skewed_columns_loses_only_its_wild_row():
    rng = np.random.default_rng(0)
    X = rng.lognormal(0, 1.5, (60, 300))
    X[11, 5] = 1e8
    with pytest.warns(DataWarning, match="wild row"):
        model = FairAA(2, **FAST).fit(X, sensitive_features=np.arange(60) % 2)
    assert set_aside(model) == [11]


@pytest.mark.usefixtures("in_passes")
def test_sparse_rows_and_kernels():
    X, z = mixtures()
    X[7, 2] = 1e6
    wide = csr_array(np.hstack([X, np.zeros((N, 300))]))
    for model, rows in ((FairAA(3, **FAST), wide), (FairKernelAA(3, n_landmarks=20, **FAST), X)):
        with pytest.warns(DataWarning, match="row 7 has 1000000"):
            assert set_aside(model.fit(rows, sensitive_features=z)) == [7]


@pytest.mark.filterwarnings("ignore::fairaa_dask.errors.DataWarning")
def test_a_plain_fit_keeps_the_row_unless_asked_and_so_does_a_trim_of_zero():
    X, z = mixtures()
    X[7, 2] = 300
    assert AA(3, **FAST).fit(X).archetypes_.max() > 250
    assert not set_aside(FairAA(3, equalize="means", trim=0, **FAST).fit(X, sensitive_features=z))
    assert set_aside(AA(3, trim="auto", **FAST).fit(X)) == [7]


@pytest.mark.filterwarnings("ignore::fairaa_dask.errors.DataWarning")
@pytest.mark.usefixtures("in_passes")
def test_a_checkpoint_resumes_as_the_model_that_it_began_as(tmp_path):
    X, z = mixtures()
    X[7, 2] = 300

    def fit(name, **own):
        return FairAA(3, equalize="means", checkpoint=tmp_path / name, **FAST, **own).fit(
            X, sensitive_features=z
        )

    with stopped_at_read(6):
        fit("new")
    with pytest.warns(DataWarning, match="row 7 has 300"):
        assert set_aside(fit("new")) == [7]
    with pytest.raises(InputError, match="whether trim is 'auto' was True"):
        fit("new", trim=0)


@pytest.mark.filterwarnings("default::fairaa_dask.errors.DataWarning")
def test_the_command_names_the_row_but_not_its_group(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, z = mixtures()
    X[2, 0], X[7, 2] = np.nan, 123456
    pd.DataFrame(X, columns=list("abcdef")).assign(sex=z).to_csv("a.csv", index=False)
    line = "fit a.csv -k 3 --sensitive sex --missing drop --n-init 1 --no-audit --json --out r"
    stated = json.loads(CliRunner().invoke(main, line.split()).stdout)["outliers"]
    assert stated["wild"] == [{"row": 7, "column": "c", "value": 123456}]
    assert not stated["groups"]
    loaded = load("r")
    assert loaded._result.outliers.sentence() == stated["sentence"]
    rows = loaded.to_xarray().compute()
    assert rows["sample"][rows["outlier"]].values.tolist() == [7]
    assert loaded.score(pd.read_csv("a.csv")) == pytest.approx(
        loaded.explained_variance_ratio_, abs=0.01
    )
