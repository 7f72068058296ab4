"""A file and its frame give one model, and a fitted model takes either as it is."""

import re

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls

from fairaa_dask import AA, FairAA, KernelAA, audit, load, sweep
from fairaa_dask.errors import DataWarning, InputError

pytestmark = pytest.mark.usefixtures("few_trees")
QUICK = {"n_init": 1, "random_state": 0}
FIT = "-k 3 --n-init 1 --seed 0 -q --out result.zarr"
LIBRARIES = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "dask": lambda frame: dd.from_pandas(frame, npartitions=3),
}


@pytest.fixture
def people():
    rng, n = np.random.default_rng(0), 120
    return pd.DataFrame(
        {
            "job": rng.choice(["clerk", "cook", "pilot"], n, p=[0.6, 0.35, 0.05]),
            "age": rng.integers(18, 90, n) / 32,
            "region": rng.choice([1, 2, 10], n),
            "income": np.round(rng.lognormal(0, 0.5, n), 3),
            "sex": rng.choice(["f", "m"], n),
        }
    )


def by_hand(people):
    coded = pd.get_dummies(people, columns=["job", "region"], prefix_sep="=", dtype=float)
    return coded.drop(columns="sex")


def stored_S(path):
    return zarr.open_group(path, mode="r")["coefficients"][:]


@pytest.mark.parametrize("library", LIBRARIES)
def test_categorical_columns_are_fitted_as_dummies(people, library):
    expected = FairAA(scale="none", **QUICK).fit(by_hand(people), sensitive_features=people.sex)
    frame = LIBRARIES[library](people.assign(name=[f"p{i}" for i in range(len(people))]))
    model = FairAA(categorical=["job", "region"], scale="none", **QUICK)
    with pytest.warns(DataWarning, match="Left out 'name'"):
        model.fit(frame, sensitive_features="sex")
    assert model.feature_names_in_.tolist() == ["job", "age", "region", "income"]
    assert model.n_features_in_ == 4
    assert_array_equal(model.archetype_maps_.feature, by_hand(people).columns)
    assert_allclose(model.archetypes_, expected.archetypes_, atol=1e-6)
    assert_allclose(np.asarray(model.transform(frame)), expected.coefficients_, atol=1e-6)
    assert len(model.get_feature_names_out(people.columns)) == 3


def test_a_file_and_its_frame_give_one_model_that_takes_either(people, command):
    people.loc[3, ["job", "age"]] = "only in a dropped row", np.nan
    people.loc[5, "region"] = np.nan
    people.to_csv("people.csv", index=False)
    command(f"fit people.csv --categorical job,region --sensitive sex --missing drop {FIT}")
    from_file = load("result.zarr")
    from_frame = FairAA(**from_file.get_params()).fit(people, sensitive_features="sex")
    assert_array_equal(from_frame.feature_names_in_, from_file.feature_names_in_)
    assert_allclose(from_frame.archetypes_, from_file.archetypes_, atol=1e-9)
    from_frame.save("frame.zarr")
    command("transform frame.zarr people.csv --out new.zarr -q")
    assert_allclose(stored_S("new.zarr"), from_frame.coefficients_, atol=1e-9)
    assert_allclose(load("frame.zarr").transform(people), from_frame.coefficients_, atol=1e-9)


def test_a_model_of_a_file_reads_a_raw_frame_as_it_read_the_file(people, command):
    people["job"], people["sex"] = " " + people.job, people.sex + " "
    people["age"] = people.age.astype(str).mask(people.index == 1, "?")
    people.loc[2, "income"], people.loc[4, "job"], people.loc[6, "sex"] = 10, " ?", "?"
    people["key"] = np.arange(len(people)) + 500
    people.to_csv("people.csv", index=False)
    options = "--categorical job,region --sensitive sex --id key --na ? --na income=10"
    command(f"fit people.csv {options} --missing drop {FIT}")
    model, raw = load("result.zarr"), pd.read_csv("people.csv")
    raw = raw[raw.columns[::-1]].rename(columns={"job": "Job"}).assign(note="text", extra=1.5)
    assert len(model.coefficients_) == len(people) - 4
    for library in LIBRARIES.values():
        assert_allclose(np.asarray(model.transform(library(raw))), model.coefficients_, atol=1e-9)
    assert model.score(raw) == pytest.approx(model.explained_variance_ratio_)
    with pytest.raises(InputError, match="no column 'region', which the model needs"):
        model.transform(raw.drop(columns="region"))
    with pytest.raises(InputError, match="'judge', a category that the model was not fitted with"):
        model.transform(raw.assign(Job="judge"))


def test_a_frame_that_is_coded_already_is_still_taken(people):
    model = AA(categorical=["job", "region"], **QUICK).fit(people.drop(columns="sex"))
    assert_allclose(model.transform(by_hand(people)), model.coefficients_, atol=1e-9)


def test_a_model_of_numbers_skips_the_other_columns_of_a_frame(people):
    model = AA(**QUICK).fit(people[["age", "income"]])
    assert_allclose(model.transform(people), model.coefficients_, atol=1e-9)


def test_a_label_of_a_frame_may_be_spelled_as_a_missing_value(people, command):
    frame = people[["age", "job"]].replace("cook", "NA")
    model = AA(categorical="job", **QUICK).fit(frame)
    assert "job=NA" in model.archetype_maps_.feature
    model.save("result.zarr")
    frame.to_csv("new.csv", index=False)
    command("transform result.zarr new.csv --out new.zarr -q")
    assert_allclose(stored_S("new.zarr"), model.coefficients_, atol=1e-9)


def test_what_categorical_cannot_mean_is_refused(people):
    with pytest.raises(InputError, match="no column 'jobs'"):
        AA(categorical="jobs").fit(people)
    with pytest.raises(InputError, match="must be a pandas, Polars or Dask frame"):
        AA(categorical=[0]).fit(np.eye(4))
    stray = people.assign(age=people.age.astype(str).mask(people.index == 7, "?"))
    with pytest.raises(InputError, match=r"'age' must hold numbers, but has '\?'"):
        AA(categorical=["job", "sex"]).fit(stray)


def test_a_marker_for_one_column_leaves_the_others_alone(read):
    text = "a,b,c\n9,9,9\n1,x,2\n2,3,x\n9.0,4,NA\n"
    found = read(text, na=["A=9", "b=x", "c=", "c=9"], categorical="c", missing="ignore")
    assert found.features == ["a", "b", "c=2", "c=NA", "c=x"]
    nan = np.nan
    expected = [[nan, 9, nan, nan, nan], [1, nan, 1, 0, 0], [2, 3, 0, 0, 1], [nan, 4, 0, 1, 0]]
    assert_array_equal(found.rows, expected)
    assert "names no column" in read("a,b\n1,2\n3,4\n", na=["z=1"]).warnings


def test_a_list_of_markers_stays_with_its_column(command, write):
    write("a,b\n-1,-1\n-2,-2\n3,4\n5,6\n")
    assert "'a' 2." in command("convert table.csv --na a=-1,-2 --missing drop --out data.zarr")
    assert zarr.open_group("data.zarr").attrs["format_version"] >= 2
    assert "one number or two" in command("convert table.csv --na a=3,5 --out other.zarr", 2)


def test_ignored_gaps_stay_and_so_does_a_row_of_no_use(read):
    text = "a,b,z,w\n1,,f,1\n,,f,1\n2,3,,1\n4,5,m,\n,6,m,2\n"
    found = read(text, sensitive="z", weights="w", missing="ignore")
    assert_array_equal(found.rows, [[1, np.nan], [np.nan, np.nan], [2, 3], [4, 5], [np.nan, 6]])
    assert found.column("z") == [0, 0, -1, 1, 1]
    assert (found.summary.rows_dropped, found.summary.values_filled) == (3, 0)
    assert found.data.attrs["format_version"] >= 2


def test_a_column_of_few_whole_numbers_gets_a_note(people, read):
    people["flag"] = people.index % 2
    people = people.select_dtypes("number")
    [note] = read(people.to_csv(index=False)).summary.notes
    assert "occur in 'region'. If they are codes" in note
    assert not read(people.to_csv(index=False), categorical="region").summary.notes


def signed_log(x):
    return np.sign(x) * np.log(1 + np.abs(x))


def test_automatic_scale_gives_each_variable_a_variance_of_one(people):
    coded = by_hand(people)
    variable = coded.columns.str.split("=").str[0]
    deviation = np.sqrt(coded.var(ddof=0).groupby(variable).transform("sum"))
    expected = AA(scale="none", **QUICK).fit(coded / deviation)
    model = AA(scale="auto", categorical=["job", "region"], **QUICK).fit(people.drop(columns="sex"))
    assert_allclose(model.archetypes_, expected.archetypes_ * deviation.to_numpy(), atol=1e-5)
    assert model.rss_ / (1 - model.explained_variance_ratio_) == pytest.approx(4 * len(people))


@pytest.mark.parametrize("library", ["pandas", "dask"])
def test_log_fits_the_signed_logarithm_and_answers_in_the_original_units(people, library, tmp_path):
    frame = people[["age", "income"]].assign(income=people.income**6 - 3)
    before, logs = frame.copy(), frame.assign(income=signed_log(frame.income))
    start = frame.iloc[[frame.age.argmin(), frame.age.argmax(), frame.income.argmax()]]
    expected = AA(init=logs.loc[start.index], **QUICK).fit(logs)
    AA(log="income", init=start, **QUICK).fit(LIBRARIES[library](frame)).save(tmp_path / "m.zarr")
    model = load(tmp_path / "m.zarr")
    pd.testing.assert_frame_equal(frame, before)
    assert_allclose(signed_log(model.archetypes_[:, 1]), expected.archetypes_[:, 1], atol=1e-6)
    assert_allclose(model.transform(frame), expected.coefficients_, atol=1e-6)
    assert model.score(frame) == pytest.approx(expected.explained_variance_ratio_)
    for S in (expected.coefficients_, da.from_array(expected.coefficients_, (50, 3))):
        rows = np.array(model.inverse_transform(S))
        rows[:, 1] = signed_log(rows[:, 1])
        assert_allclose(rows, expected.inverse_transform(expected.coefficients_), atol=1e-6)


def test_the_whole_encoder_is_the_same_in_a_command_a_sweep_and_an_audit(people, command):
    people["income"] = np.round(people.income**4 * 1000)
    people.to_csv("people.csv", index=False)
    line = f"fit people.csv --categorical job,region --sensitive sex --scale auto {FIT}"
    assert "Heavily skewed: 'income'." in command(line)
    summary = command(f"{line} --log Income --overwrite --checkpoint state")
    assert "skewed" not in summary
    assert re.search(r"income [0-9.,]+ \(typical: ", summary)
    model = load("result.zarr")
    params = {name: model.get_params()[name] for name in ("categorical", "log", "scale")}
    swept = sweep(
        people,
        3,
        sensitive_features="sex",
        stability=0,
        audit=False,
        significance=False,
        **params,
        **QUICK,
    )
    assert_allclose(swept.model(3).archetypes_, model.archetypes_, rtol=1e-6, atol=1e-9)
    found = audit(model, people, random_state=0)
    assert found.explained_variance == pytest.approx(model.explained_variance_ratio_)
    assert "columns in log" in command(f"{line} --overwrite --checkpoint state", 2)


def test_an_unseen_category_is_a_gap_in_its_own_row_alone(people, command):
    frame = people.drop(columns="sex")
    model = AA(categorical=["job", "region"], scale="none", missing="error", **QUICK).fit(frame)
    new = frame.assign(job=frame.job.mask(frame.index < 2, "judge"))
    A = model.archetypes_[:, ~model.archetype_maps_.indexes["feature"].str.startswith("job")]
    known = by_hand(people).filter(regex="^(?!job)").to_numpy()
    expected = np.array(model.coefficients_)
    for row in range(2):  # a heavy last equation makes the mixture sum to 1
        expected[row] = nnls(np.vstack([A.T, [1e4] * 3]), [*known[row], 1e4])[0]
    model.save("result.zarr")
    model.set_params(unseen="missing")
    for library in ("pandas", "dask"):
        with pytest.warns(DataWarning, match="did not see count as missing values: 2 in 'job'"):
            S = model.transform(LIBRARIES[library](new))
        assert_allclose(np.asarray(S), expected, atol=1e-4)
    with pytest.warns(DataWarning), pytest.raises(InputError, match="NaN"):
        model.transform(new.assign(age=np.nan))
    new.to_csv("new.csv", index=False)
    assert "--unseen missing" in command("transform result.zarr new.csv --out new.zarr -q", 2)
    assert "2 in 'job'" in command("transform result.zarr new.csv --out new.zarr --unseen missing")
    assert_allclose(stored_S("new.zarr"), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (AA(scale="auto", standardize=True), "set only one"),
        (AA(scale=True), "`scale` must be one of auto"),
        (AA(log="wage"), "'wage', which is no numeric feature"),
        (AA(log="region=1", categorical="region"), "not for one-hot"),
        (AA(unseen="skip"), "`unseen` must be one of"),
        (KernelAA(unseen="missing"), "Add `missing='mean'`"),
        (KernelAA(kernel="precomputed", log=[0]), "`log` cannot be combined"),
    ],
)
def test_an_encoder_that_cannot_work_is_refused(people, model, message):
    with pytest.raises(InputError, match=message):
        model.fit(people[["age", "region"]])


def test_the_cells_of_a_file_are_found_again_for_its_frame_in_another_order(people, command):
    people = pd.concat([people] * 5, ignore_index=True).assign(key=np.arange(600) * 7)
    people.to_csv("people.csv", index=False)
    encoder = "--categorical job,region --log income --scale auto --id key"
    command(f"fit people.csv {encoder} --sensitive sex --max-leak 0.1 --trim 0.02 --no-audit {FIT}")
    model = load("result.zarr")
    assert model.n_cells_ > 2
    assert_allclose(model.transform(people[::-1])[::-1], model.coefficients_, atol=1e-9)


def test_ignored_gaps_are_the_same_in_a_file_its_store_and_its_frame(people, command):
    people.loc[::9, "job"], people.loc[::7, "income"], people.loc[4, "sex"] = None, np.nan, None
    people.to_csv("people.csv", index=False)
    shared = "--sensitive sex --missing ignore"
    command(f"convert people.csv --categorical job {shared} --out data.zarr")
    params = {"categorical": "job", "log": "income", "scale": "auto", "missing": "ignore"}
    expected = FairAA(**params, **QUICK).fit(people, sensitive_features="sex")
    for source in ("people.csv --categorical job", "data.zarr"):
        command(f"fit {source} {shared} --log income --scale auto --no-audit --overwrite {FIT}")
        model = load("result.zarr")
        assert_allclose(model.archetypes_, expected.archetypes_, atol=1e-6)
        assert_allclose(model.transform(people), expected.coefficients_, atol=1e-6)
