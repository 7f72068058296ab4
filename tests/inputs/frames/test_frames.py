"""Frames, and scikit-learn's tools."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import sklearn
import xarray as xr
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fairaa_dask import AA, FairAA, KernelAA
from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.inputs.adapters import as_data

FEATURES = list("abcd")
FRAMES = {
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.convert_dtypes(),
    "polars": lambda frame: pl.from_pandas(frame).with_columns(pl.col("sex").cast(pl.Categorical)),
    "dask": lambda frame: dd.from_pandas(frame, npartitions=3),
}


def model(**params):
    return FairAA(3, n_init=1, random_state=0, **params)


@pytest.mark.parametrize("kind", FRAMES)
def test_names_and_columns_give_the_numpy_result(kind, people):
    people.loc[5, "b"], people.loc[9, "sex"] = np.nan, None
    X, z, w = (people[name].to_numpy() for name in (FEATURES, "sex", "w"))
    S = model(missing="drop").fit_transform(X, sensitive_features=z, sample_weight=w)
    frame, named = FRAMES[kind](people), model(missing="drop", scale="none")
    named.fit(frame, sensitive_features=["sex"], sample_weight="w")
    assert named.feature_names_in_.tolist() == FEATURES
    assert_allclose(np.asarray(named.transform(frame)), S, atol=1e-5)
    beside = {"sensitive_features": frame["sex"], "sample_weight": frame["w"]}
    found = model(missing="drop", scale="none").fit_transform(frame[FEATURES], **beside)
    assert_allclose(np.asarray(found), S, atol=1e-5)


@pytest.mark.parametrize("kind", ["pandas", "dask", "xarray"])
@pytest.mark.parametrize("argument", ["sensitive_features", "sample_weight"])
def test_indexes_that_disagree_raise(kind, argument, people):
    X, other = people[FEATURES], people.w[::-1]
    X, other = (xr.DataArray(X), xr.DataArray(other)) if kind == "xarray" else (X, other)
    with pytest.raises(InputError, match=r"indexes .* disagree: row 0"):
        AA(2).fit(FRAMES["dask"](X) if kind == "dask" else X, **{argument: other})


def test_wrong_names(people):
    with pytest.raises(InputError, match=r"nothing named 'gender'.*'sex'"):
        model().fit(people, sensitive_features="gender")
    with pytest.warns(DataWarning, match="Left out 'sex': text"):
        AA(2).fit(people)
    with pytest.raises(InputError, match="no column 'a'"):
        model().fit(people, sensitive_features="sex").transform(people.drop(columns="a"))


def test_an_index_that_is_the_attribute_is_not_kept(people):
    X = people[FEATURES].set_index(people.sex.rename("group"))
    assert not as_data(X, people.sex.to_numpy()).identities


def test_sparse_data_stay_sparse(people):
    frame = people[FEATURES].astype(pd.SparseDtype(float, 0))
    assert scipy.sparse.issparse(as_data(frame).X.values)


def test_a_matrix_in_a_frame_is_taken_as_it_stands(people):
    X = people[FEATURES].to_numpy()
    K = pd.DataFrame(X @ X.T, columns=people.sex.to_numpy())
    kernel = KernelAA(3, kernel="precomputed", n_init=1, random_state=0)
    assert kernel.fit(K).rss_ == pytest.approx(kernel.fit(K.to_numpy()).rss_)
    with pytest.raises(InputError, match="'sex' must hold numbers"):
        AA(2).fit(X).transform(people[["a", "b", "c", "sex"]])


def test_feature_weights_equal_scaled_columns(people):
    weighted = AA(3, scale="none", random_state=0).fit(people[FEATURES], feature_weights={"b": 4})
    assert weighted.rss_ == pytest.approx(
        AA(3, scale="none", random_state=0).fit(people[FEATURES] * [1, 2, 1, 1]).rss_
    )


def test_pipeline_routes_the_attribute(people):
    X, z = people[FEATURES], people.sex
    S = model().fit_transform(StandardScaler().fit_transform(X), sensitive_features=z)
    with sklearn.config_context(enable_metadata_routing=True):
        fair = model().set_fit_request(sensitive_features=True)
        fair.set_transform_request(sensitive_features=True)
        pipeline = make_pipeline(StandardScaler(), fair, LinearRegression())
        found = pipeline.fit(X, people.a, sensitive_features=z).predict(X, sensitive_features=z)
    assert_allclose(found, LinearRegression().fit(S, people.a).predict(S), atol=1e-6)


def test_grid_search_by_name_and_by_routing(people):
    search = GridSearchCV(model(), {"n_archetypes": [1, 3]}, cv=2, error_score="raise")
    by_name = search.fit(people.drop(columns="w"), sensitive_features="sex").best_score_
    with sklearn.config_context(enable_metadata_routing=True):
        search.estimator.set_fit_request(sensitive_features=True)
        search.estimator.set_score_request(sensitive_features=True)
        search.fit(people[FEATURES], sensitive_features=people.sex)
    assert search.best_params_ == {"n_archetypes": 3}
    assert search.best_score_ == pytest.approx(by_name)


def test_names_out_refuse_the_columns_of_another_frame(people):
    fair = model().fit(people[[*FEATURES, "sex"]], sensitive_features="sex")
    with pytest.raises(ValueError, match="input_features is not equal"):
        fair.get_feature_names_out(["p", "q", "r", "s", "sex"])


def test_set_output_and_names_out(people):
    people.index, names = people.index + 100, ["fairaa0", "fairaa1", "fairaa2"]
    people.loc[103, "a"] = np.nan
    fair = model(missing="drop").set_output(transform="pandas")
    S = fair.fit_transform(people, sensitive_features="sex")
    assert S.index.equals(people.dropna().index)
    assert S.columns.tolist() == fair.get_feature_names_out(people.columns).tolist() == names
    assert fair.set_output(transform="polars").transform(people).shape == (119, 3)
