"""Wherever an input has names, they are matched or a mismatch is reported."""

import warnings

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose

from fairaa_dask import AA, FairAA, audit, load, sweep
from fairaa_dask.cli import main
from fairaa_dask.errors import DataWarning, InputError

pytestmark = [
    pytest.mark.filterwarnings("error::fairaa_dask.errors.DataWarning"),
    pytest.mark.usefixtures("few_trees"),
]

rng = np.random.default_rng(0)
Z = np.arange(120) % 2
X = rng.dirichlet([0.5] * 3, 120) @ rng.normal(size=(3, 3)) + rng.normal(0, 0.1, (120, 3))
FRAME, SEX = pd.DataFrame(X, columns=list("abc")), pd.Series(Z, name="sex")
FAST = {"n_init": 1, "random_state": 0}
METHODS = [FairAA.transform, FairAA.score, audit]


@pytest.fixture(scope="module")
def model():
    return FairAA(3, equalize="means", **FAST).fit(FRAME, sensitive_features=SEX)


@pytest.mark.parametrize("labels", [["fairaa0", "fairaa1", "fairaa2"], [0, 1, 2]])
@pytest.mark.parametrize(
    "form",
    [
        pd.DataFrame,
        lambda S: pl.from_pandas(S.rename(columns=str)),
        lambda S: pa.table(S.rename(columns=str)),
        lambda S: dd.from_pandas(S, npartitions=2),
        xr.DataArray,
        lambda S: xr.DataArray(S, dims=("sample", "archetype")).T.chunk(),
    ],
    ids=["pandas", "Polars", "Arrow", "Dask", "xarray", "xarray transposed"],
)
def test_mixtures_are_matched_to_archetypes_by_label(model, form, labels):
    S = pd.DataFrame(model.coefficients_, columns=labels).iloc[:, [2, 0, 1]]
    assert_allclose(model.inverse_transform(form(S)), model.coefficients_ @ model.archetypes_)


def test_mixtures_with_other_labels_are_taken_by_position_with_a_warning(model):
    S = pd.DataFrame(model.coefficients_, columns=["young", "old", "rich"])
    with pytest.warns(DataWarning, match="do not name the archetypes"):
        assert_allclose(model.inverse_transform(S), model.coefficients_ @ model.archetypes_)


@pytest.mark.parametrize("labels", [list("abc"), [1990, 2000, 2010], ["a", 1, 2.5]])
def test_reordered_or_renamed_columns_are_refused(labels, tmp_path):
    frame = pd.DataFrame(X, columns=labels).assign(sex=Z)
    model = FairAA(2, equalize="means", **FAST).fit(frame, sensitive_features="sex")
    model.save(tmp_path / "model.zarr")
    model = load(tmp_path / "model.zarr")
    assert_allclose(model.transform(frame), model.coefficients_, atol=1e-9)
    if labels == list("abc"):  # names that are all text are looked up
        assert_allclose(model.transform(frame.iloc[:, ::-1]), model.coefficients_, atol=1e-9)
        refused = {"no column 'a'": frame.rename(columns={"a": 7})}
    else:
        refused = {
            "another order": frame.iloc[:, ::-1],
            "not seen: '7'": frame.rename(columns={labels[0]: 7}),
        }
    for method in METHODS:
        for cause, changed in refused.items():
            with pytest.raises(InputError, match=cause):
                method(model, changed)


def test_names_on_one_side_only_are_reported(model):
    with pytest.warns(DataWarning, match="X has no feature names"):
        assert_allclose(model.transform(X, sensitive_features=Z), model.coefficients_, atol=1e-9)
    counted = AA(2, **FAST).fit(pd.DataFrame(X))
    assert_allclose(counted.transform(X), counted.transform(pd.DataFrame(X)))
    for labelled in (FRAME, pd.DataFrame(X)[[2, 1, 0]]):
        with pytest.warns(DataWarning, match="fitted without them"):
            counted.transform(labelled)


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, xr.DataArray])
def test_starting_archetypes_must_have_the_columns_of_the_data(form, tmp_path):
    AA(3, init=form(FRAME[:3]), **FAST).fit(FRAME).save(tmp_path / "model.zarr")
    assert_allclose(load(tmp_path / "model.zarr").init, X[:3])
    reordered = form(FRAME[:3][list("cab")])
    with pytest.raises(InputError, match=r"columns of init.*another order"):
        AA(3, init=reordered).fit(FRAME)
    with pytest.raises(InputError, match=r"columns of init.*another order"):
        sweep(FRAME, 3, init=reordered)


def test_feature_weights_must_follow_labels_that_are_not_text():
    frame, weights = pd.DataFrame(X, columns=[5, 6, 7]), pd.Series([1, 2, 3], [7, 6, 5])
    with pytest.raises(InputError, match=r"feature_weights.*another order"):
        AA(2).fit(frame, feature_weights=weights)


@pytest.mark.parametrize("method", METHODS[:2])
def test_an_attribute_of_another_name_is_reported(model, method):
    expected = method(model, FRAME, sensitive_features=SEX)
    assert_allclose(method(model, FRAME, sensitive_features=Z), expected)
    with pytest.warns(DataWarning, match="'race' is taken for the model's 'sex'"):
        assert_allclose(method(model, FRAME, sensitive_features=SEX.rename("race")), expected)


@pytest.mark.parametrize("cause", ["dropped", "no weight"])
def test_a_group_whose_rows_did_not_count_is_unseen(cause, tmp_path):
    absent = np.arange(len(X)) < 10
    z = {"age": rng.random(len(X)), "sex": Z, "site": np.where(absent, "b", np.where(Z, "a", "c"))}
    rows = np.where(absent[:, None] & (cause == "dropped"), np.nan, X)
    given = {"sensitive_features": z, "sample_weight": ~absent if cause == "no weight" else None}
    fitted = FairAA(2, missing="drop", **FAST).fit(rows, **given)
    fitted.save(tmp_path / "model.zarr")
    for model in (fitted, load(tmp_path / "model.zarr")):
        assert_allclose(np.sum(model.coefficients_, axis=1), 1)
        assert_allclose(model.score(rows, **given), model.explained_variance_ratio_)
        for method in METHODS:
            weights = {} if method is FairAA.transform else {"sample_weight": 1}
            with pytest.raises(InputError, match="group 'b', which the fit did not see"):
                method(model, X, sensitive_features=z, **weights)
        with pytest.raises(InputError, match="group 'b', which the fit did not see"):
            model.transform(da.from_array(X), sensitive_features=z).compute()


def test_a_tables_attribute_of_another_name_is_reported(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.zarr")
    FRAME.assign(race=Z).to_csv("new.csv", index=False)
    warnings.simplefilter("always", DataWarning)
    done = CliRunner().invoke(main, "transform model.zarr new.csv --sensitive race --out new.zarr")
    assert done.exit_code == 0
    assert "'race' is taken for the model's attribute 'sex'" in done.output
