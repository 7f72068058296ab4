"""A row's noise goes by its ID, its values or its position, and only the model can tell it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from fairaa_dask import load
from fairaa_dask.cli import main
from fairaa_dask.errors import DataWarning
from fairaa_dask.estimators.base import result_of
from tests.mixers.populations import counts, fit, read_back, table

pytestmark = [
    pytest.mark.filterwarnings("error:These few rows"),
    pytest.mark.usefixtures("few_trees"),
]

MIXERS = {"transport": {}, "cells": {"max_leak": 0.2}}
PEOPLE = table(*counts(190))
IDS = 1_000_003 + 37 * np.arange(190)


@pytest.fixture(scope="module", params=MIXERS)
def params(request):
    return MIXERS[request.param]


@pytest.fixture(scope="module")
def with_ids(params):
    return fit(PEOPLE.assign(pid=IDS), "sex", id="pid", **params)


def ones(count):
    """Copies of a common row, whose mixtures differ only by their random numbers."""
    return table(np.ones((count, 3)), 0)


def distinct(S):
    return len(np.unique(np.round(S, 9), axis=0))


def assert_same(S, expected):
    np.testing.assert_allclose(S, expected, atol=1e-9)


def test_a_row_with_an_id_has_one_mixture_in_any_batch(with_ids):
    rows, S = PEOPLE.assign(pid=IDS), with_ids.coefficients_
    assert distinct(np.c_[PEOPLE, S]) > distinct(PEOPLE.to_numpy())
    for batch in np.split(np.random.default_rng(0).permutation(190), [1, 2, 60]):
        assert_same(with_ids.transform(rows.iloc[batch]), S[batch])
    assert_same(with_ids.transform(rows.set_index("pid")), S)


@pytest.mark.parametrize(
    "written",
    [
        lambda ids: ids.astype(float),
        lambda ids: ids.astype(np.uint32),
        lambda ids: ids.astype(str),
        lambda ids: [f" {each}.0" for each in ids],
        lambda ids: pd.array(ids, "Int64"),
        lambda ids: pd.Categorical(ids),
    ],
    ids=["floats", "unsigned", "text", "floats as text", "nullable", "categories"],
)
def test_an_id_is_the_same_however_it_is_written(with_ids, written):
    assert_same(with_ids.transform(PEOPLE.assign(pid=written(IDS))), with_ids.coefficients_)


@pytest.mark.parametrize(
    "ids", [2**62 + IDS, 2**63 + IDS.astype(np.uint64), -IDS], ids=["19 digits", "uint64", "minus"]
)
def test_a_long_or_negative_id_is_the_same_as_text(with_ids, ids):
    S = with_ids.transform(PEOPLE.assign(pid=ids))
    assert_same(with_ids.transform(PEOPLE.assign(pid=ids.astype(str))), S)


@pytest.mark.parametrize("ids", [IDS, IDS * 2.0**36, IDS.astype(str)], ids=["int", "large", "text"])
@pytest.mark.parametrize("odd", ["repeated", "empty"])
def test_a_repeated_or_empty_id_changes_no_other_row(with_ids, ids, odd):
    S = with_ids.transform(PEOPLE.assign(pid=ids))
    changed = pd.Series(ids).shift(-1).where(PEOPLE.index == 0, ids)
    changed = changed.where(PEOPLE.index > 0) if odd == "empty" else changed
    assert_same(with_ids.transform(PEOPLE.assign(pid=changed))[1:], S[1:])


def test_a_name_that_resembles_an_empty_value_is_an_id(with_ids):
    rows = ones(2).assign(pid=["Nat", "Nan"])
    assert_same(with_ids.transform(rows[::-1])[::-1], with_ids.transform(rows))


@pytest.fixture(scope="module")
def transport():
    return fit(PEOPLE.assign(pid=IDS), "sex", id="pid")


def test_rows_with_empty_ids_share_their_noise_with_nobody(transport):
    numbered, empty = ones(60).assign(pid=np.arange(60)), ones(60).assign(pid=np.nan)
    other_batch = empty.assign(a=np.r_[2.0, np.ones(59)])
    S = [transport.transform(each)[1:] for each in (numbered, empty, other_batch)]
    assert distinct(np.vstack(S)) > 0.9 * 3 * 59
    assert_same(transport.transform(empty)[1:], S[1])


def test_single_rows_with_empty_ids_get_fresh_numbers(transport):
    with pytest.warns(DataWarning, match="fresh random numbers"):
        S = [transport.transform(ones(1).assign(pid="")) for _ in range(10)]
    assert distinct(np.vstack(S)) > 5


@pytest.mark.parametrize("share", [3, 1])
def test_an_id_that_too_many_rows_share_is_taken_as_empty(share, tmp_path):
    nobody = np.arange(190) % share == 0
    rows = PEOPLE.assign(pid=np.where(nobody, "guest", IDS.astype(str)))
    with pytest.warns(DataWarning, match=f"ID of row 0 is that of {nobody.mean():.0%} of the rows"):
        model = fit(rows, "sex", id="pid")
    empty = fit(rows.assign(pid=rows["pid"].mask(nobody, "")), "sex", id="pid")
    assert_same(model.coefficients_, empty.coefficients_)
    model.save(tmp_path / "model.zarr")
    assert_same(load(tmp_path / "model.zarr").transform(rows), model.coefficients_)
    with pytest.warns(DataWarning, match="fresh random numbers"):
        model.transform(rows[:1])


def test_training_rows_with_empty_ids_get_their_mixtures_again():
    rows = PEOPLE.assign(pid=np.where(IDS % 3 == 0, np.nan, IDS))
    model = fit(rows, "sex", id="pid")
    assert model.hiding_.people == 190
    assert_same(model.transform(rows), model.coefficients_)
    assert model.score(rows) == pytest.approx(model.explained_variance_ratio_)


@pytest.mark.parametrize(
    "index", [pd.Index(IDS, name="pid"), pd.Index([f"p{i}" for i in IDS], name="pid")]
)
def test_a_named_index_that_is_unique_is_an_id(index):
    rows = PEOPLE.set_axis(index)
    model = fit(rows, "sex")
    assert_same(model.transform(rows[9:4:-1]), model.coefficients_[9:4:-1])


DAYS = pd.date_range("2020", periods=190, name="day")
NO_IDS = {
    "unnamed": pd.Index(IDS),
    "counter": pd.RangeIndex(190, name="row"),
    "shuffled counter": pd.Index(np.random.default_rng(0).permutation(250)[:190], name="row"),
    "repeats": pd.Index(IDS // 500, name="site"),
    "times": DAYS,
    "zoned times": DAYS.tz_localize("UTC"),
    "dates": pd.Index(DAYS.date, name="day"),
    "dates as text": DAYS.strftime("%d/%m/%Y"),
    "months": pd.period_range("2000", periods=190, freq="M", name="month"),
    "durations": DAYS - DAYS[0],
}


@pytest.mark.parametrize("index", NO_IDS)
def test_single_rows_under_an_index_that_is_no_id_get_fresh_numbers(index):
    model = fit(PEOPLE.set_axis(NO_IDS[index]), "sex")
    with pytest.warns(DataWarning, match="fresh random numbers"):
        S = [model.transform(ones(1).set_axis(NO_IDS[index][:1])) for _ in range(8)]
    assert distinct(np.vstack(S)) > 4


@pytest.mark.parametrize("declared", [None, "id"])
def test_an_unnamed_index_does_not_stand_in_for_an_id_called_id(declared):
    model = fit(PEOPLE.set_axis(pd.Index(IDS, name="id")), "sex", id=declared)
    with pytest.warns(DataWarning, match="fresh random numbers"):
        model.transform(ones(1).set_axis([5]))


def test_rows_whose_values_tell_them_apart_have_one_mixture_in_any_batch():
    rows = PEOPLE.assign(d=np.random.default_rng(0).normal(size=190) / 100)
    model = fit(rows, "sex", scale="none")
    assert model.hiding_.leading_changes > 0
    assert_same(model.transform(rows[9:4:-1]), model.coefficients_[9:4:-1])
    single = model.transform(rows.astype({"d": np.float32}))
    np.testing.assert_allclose(single, model.coefficients_, atol=1e-5)


def test_a_small_table_without_ids_gets_its_own_mixtures_again():
    model = fit(PEOPLE[:30], "sex")
    assert_same(model.transform(PEOPLE[:30]), model.coefficients_)


@pytest.fixture(scope="module", params=MIXERS)
def without_ids(request):
    return fit(*counts(3_000), **{"transport": {}, "cells": {"max_leak": 0.03}}[request.param])


def in_batches(model, X, z, size):
    batches = (slice(start, start + size) for start in range(0, len(X), size))
    return np.vstack([model.transform(X[at], sensitive_features=z[at]) for at in batches])


def test_batches_of_fifty_hide_as_well_as_one_batch(without_ids):
    X, z = counts(8_000, 1)
    S = in_batches(without_ids, X, z, 50)
    assert read_back(S, z) < read_back(in_batches(without_ids, X, z, len(X)), z) + 0.025
    assert_same(in_batches(without_ids, X[:100], z[:100], 50), S[:100])


@pytest.mark.slow
def test_rows_scored_one_at_a_time_hide_as_well_as_one_batch(without_ids):
    X, z = counts(5_000, 1)
    with pytest.warns(DataWarning, match="fresh random numbers"):
        S = in_batches(without_ids, X, z, 1)
    assert read_back(S, z) < read_back(in_batches(without_ids, X, z, len(X)), z) + 0.05


def test_the_seed_and_the_ids_do_not_give_the_random_numbers(params, with_ids):
    """A change too small to move the model gives other numbers, and no change gives the same."""
    rows = PEOPLE.assign(pid=IDS)
    nudged = rows.assign(a=rows["a"] + 1e-6 * (rows.index == rows["a"].argmax()))
    same, other = (fit(each, "sex", id="pid", **params) for each in (rows, nudged))
    np.testing.assert_array_equal(same.coefficients_, with_ids.coefficients_)
    np.testing.assert_allclose(other.archetypes_, with_ids.archetypes_, atol=1e-3)
    moved = np.abs(other.coefficients_ - with_ids.coefficients_).max(axis=1) > 0.01
    assert moved.mean() > 0.05


@pytest.mark.slow
def test_only_the_model_holds_the_secret(params, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PEOPLE.assign(pid=IDS).to_csv("people.csv", index=False)
    options = "".join(f" --max-leak {each}" for each in params.values())
    printed = ""
    for command in (
        f"fit people.csv -k 3 --sensitive sex --id pid --seed 0 --no-audit --out r.zarr{options}",
        "export r.zarr --out r.csv",
        "report r.zarr --out r.html",
    ):
        result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        printed += result.output
    model = load("r.zarr")
    shared = [(tmp_path / name).read_text(encoding="utf-8") for name in ("r.csv", "r.html")]
    secret = result_of(model).model.mixer.draws.secret
    shared.append(str(model.to_xarray().to_dict(data=False)))
    for text in (printed, *shared, repr(model), repr(model.hiding_), model._repr_html_()):
        assert str(secret) not in text
        assert f"{secret:x}" not in text
    again = pickle.loads(pickle.dumps(model)).transform(pd.read_csv("people.csv"))
    np.testing.assert_allclose(again, model.coefficients_, atol=1e-6)
