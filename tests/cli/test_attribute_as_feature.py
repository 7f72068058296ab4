"""A fair fit leaves out a feature that is the sensitive attribute, under any name or coding."""

import shutil
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fairaa_dask import AA, FairAA, load
from fairaa_dask.errors import DataWarning, InputError

pytestmark = pytest.mark.usefixtures("few_trees")
QUICK = {"n_init": 1, "random_state": 0, "fairness": 10}
FLAGS = "-k 2 --n-init 1 --fairness 10 --no-audit --out r.zarr"
OLD_FITS = Path(__file__).parents[1] / "fit/checkpoints/attribute-rules-0.1.0.zip"
"""A table, and the checkpoints of two fits of it by release 0.1.0. Never rewrite it."""


@pytest.fixture
def people():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((300, 3)), columns=["a", "b", "c"])
    return frame.assign(sex=np.repeat([1, 2], 150))


@pytest.mark.parametrize(
    ("form", "blind"),
    [
        ("series", False),
        ("series", True),
        ("array", False),
        ("labels", True),
        ("dask", False),
        ("dataset", True),
    ],
)
def test_the_fit_is_that_of_the_other_columns(people, form, blind):
    lazy, z = dd.from_pandas(people, 2), people["sex"]
    X, given = {
        "series": (people, z),
        "array": (people, z.to_numpy()),
        "labels": (people, {"gender": z.map({1: "f", 2: "m"})}),
        "dask": (lazy, lazy["sex"]),
        "dataset": (people.to_xarray(), z.to_xarray()),
    }[form]
    dims = "index" if form == "dataset" else None
    with pytest.warns(DataWarning, match="Left out 'sex'") as caught:
        model = FairAA(2, blind=blind, scale="none", **QUICK).fit(
            X, sensitive_features=given, sample_dims=dims
        )
    assert len(caught) == 1
    without = people.drop(columns="sex")
    expected = FairAA(2, blind=blind, scale="none", **QUICK).fit_transform(
        without, sensitive_features=z
    )
    for new in (X, without.to_xarray() if dims else without):
        assert_allclose(model.transform(new, sensitive_features=given), expected, atol=1e-6)


def test_recodings_go_and_near_copies_stay(people):
    rng = np.random.default_rng(1)
    race, age = rng.choice(list("wxyz"), 300), rng.uniform(20, 70, 300)
    frame = people[["a", "b"]].assign(
        race=race,
        age=age,
        race_code=pd.factorize(race)[0],
        is_x=race == "x",
        race_name=pd.Series(race).str.upper(),
        months=12 * age,
        nearly_x=(race == "x") ^ (np.arange(300) == 299),
        constant=1.0,
    )
    with pytest.warns(DataWarning, match="'race_code' .the sensitive attribute 'race' in another"):
        model = FairAA(2, categorical=["race_name", "race"], **QUICK).fit(
            frame, sensitive_features=["race", "age"]
        )
    assert list(model.feature_names_in_) == ["a", "b", "nearly_x", "constant"]


def test_a_persons_traits_are_no_recoding_of_their_age(people):
    visits = people.iloc[np.repeat(np.arange(30), 10)].drop(columns="sex")
    assert FairAA(2, **QUICK).fit(visits, sensitive_features="c").n_features_in_ == 2


def test_a_plain_fit_keeps_the_column_and_a_fair_one_needs_another(people):
    assert AA(2, n_init=1).fit(people, sensitive_features=people["sex"]).n_features_in_ == 4
    with pytest.raises(InputError, match="No column is left"):
        FairAA(2).fit(people[["sex"]], sensitive_features=people["sex"])


@pytest.mark.parametrize("listing", ["--columns a,b,c,sex", "--categorical sex --blind"])
def test_a_command_that_lists_the_attribute_leaves_it_out(people, listing, command):
    people.to_csv("t.csv", index=False)
    summary = command(f"fit t.csv --sensitive sex {listing} {FLAGS}").output
    assert "Left out 'sex': a sensitive attribute." in summary
    assert list(load("r.zarr").feature_names_in_) == ["a", "b", "c"]
    command(f"transform r.zarr t.csv {listing.removesuffix('--blind')} --out new.csv")


def test_a_tables_recodings_are_left_out(people, command):
    people.assign(gender=people["sex"].map({1: "f", 2: "m"})).to_csv("t.csv", index=False)
    summary = command(f"fit t.csv --sensitive gender {FLAGS}").output
    assert "Left out 'sex': the sensitive attribute 'gender' in another form." in summary
    command(f"fit t.csv --sensitive sex --categorical gender {FLAGS} --overwrite")
    assert list(load("r.zarr").feature_names_in_) == ["a", "b", "c"]

    for sex, rows in people.groupby("sex"):
        rows.to_csv(f"{sex}.csv", index=False)
    command(f"fit 1.csv 2.csv --sensitive-from-file {FLAGS} --overwrite")
    assert list(load("r.zarr").feature_names_in_) == ["a", "b", "c"]


def test_a_checkpoint_of_the_first_release_resumes_as_the_model_that_it_was(command):
    """It had 25 ages as groups, and three codes as floats both continuous and as a feature."""
    shutil.unpack_archive(OLD_FITS)
    attributes = "--columns a,b,code --sensitive age --sensitive code"
    command(f"fit people.csv {attributes} {FLAGS} --fairness 5 --checkpoint command")
    assert load("r.zarr").objective_ == pytest.approx(76.29800358181875)

    people = pd.read_csv("people.csv")
    Path("python/sample.zip").unlink()  # so that the kinds are decided again
    model = FairAA(2, fairness=5, n_init=1, checkpoint="python")
    model.fit(people[["a", "b", "code"]], sensitive_features=people[["age", "code"]])
    assert model.objective_ == pytest.approx(76.29800358181875, rel=1e-3)


@pytest.mark.parametrize("blind", [False, True])
def test_a_column_of_an_array_that_is_the_attribute_has_no_weight(people, blind):
    X, z = people.to_numpy(), people["sex"].to_numpy()
    with pytest.warns(DataWarning, match="no weight to column 3"):
        model = FairAA(3, blind=blind, **QUICK).fit(X, sensitive_features=z)
    without = FairAA(3, blind=blind, **QUICK).fit(X[:, :3], sensitive_features=z)
    assert model.rss_ == pytest.approx(without.rss_, rel=1e-3)

    changed = np.column_stack([X[:, :3], 3 - X[:, 3]])
    S = model.transform(changed, sensitive_features=None if blind else z)
    assert_allclose(S, model.coefficients_, atol=1e-9)
