"""Stata and SPSS files: their value labels, missing codes and types."""

import datetime
import sys

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from fairaa_dask.errors import InputError, StoreError
from fairaa_dask.inputs.tables import statistical

SURVEY = pd.DataFrame({"age": [30.0, 99, 50, 41], "mood": [1.0, 2, 3, 3], "sex": [2.0, 1, 1, 2]})
LABELS = {
    "age": {99: "refused"},
    "mood": {1: "low", 2: "fair", 3: "high"},
    "sex": {1: "mâle", 2: "female", 9: "unknown"},
}


@pytest.fixture(params=["survey.dta", "SURVEY.SAV"])
def save(request, tmp_path):
    def save(frame=SURVEY, labels=LABELS):
        write = pyreadstat.write_dta if request.param.endswith("dta") else pyreadstat.write_sav
        write(frame, path := tmp_path / request.param, variable_value_labels=labels)
        return path

    return save


def test_labels_name_groups_and_categories(read, save, monkeypatch):
    monkeypatch.setattr(statistical, "_BATCH_ENTRIES", 4)
    result = read(save(), sensitive="sex", categorical="mood", exclude="age")
    assert result.groups("sex") == ["female", "mâle", "mâle", "female"]
    assert result.features == ["mood=fair", "mood=high", "mood=low"]
    assert result.rows == [[0, 0, 1], [1, 0, 0], [0, 1, 0], [0, 1, 0]]


def test_a_labelled_code_for_no_answer_is_a_gap_for_the_model_too(read, save, write):
    result = read(save(), missing="drop")
    assert (result.features, result.rows) == (["age"], [[30], [50], [41]])
    assert "Read as missing in 'age': 99 = 'refused'." in result.summary.lines()
    assert "mood" in result.summary.left_out
    assert read(write("age\n99\n7\n"), encoder=result.summary.encoder).rows == [[7]]


def test_a_model_that_took_a_code_as_a_number_still_does(read, save):
    encoder = read(save(labels={}), columns=["age", "mood"]).summary.encoder
    again = read(save(), encoder=encoder)
    assert again.rows == SURVEY[["age", "mood"]].values.tolist()
    assert "used as numbers: 99 = 'refused'" in again.warnings


def test_another_partly_labelled_number_is_never_guessed(read, save):
    path = save(labels={**LABELS, "age": {30: "or younger"}})
    with pytest.raises(InputError, match=r"'age' has .* 30 = 'or younger'.*na={'age': '30'}"):
        read(path)
    assert read(path, na="age=30", missing="drop").rows == [[99], [50], [41]]
    assert read(path, columns="age").rows == [[30], [99], [50], [41]]


def test_variables_that_share_a_run_of_labels_are_numbers(read, save):
    answers = pd.DataFrame({"q1": [1.0, 3, 2, 9], "q2": [2.0, 2, 1, 3], "q3": [3.0, 1, 1, 2]})
    parents = {"mother": [1.0, 2, 2, 3], "father": [3.0, 1, 2, 2]}
    labels = {name: {1: "nie", 2: "oft", 3: "immer", 9: "verweigert"} for name in answers}
    labels |= {name: {1: "Chad", 2: "Peru", 3: "Laos"} for name in parents}
    result = read(save(answers.assign(**parents), labels), missing="drop")
    assert (result.features, result.rows) == (["q1", "q2", "q3"], answers[:3].values.tolist())
    assert any("on a scale: 1 = 'nie'" in line for line in result.summary.lines())


@pytest.mark.parametrize(
    ("measure", "features"), [("ordinal", [*"abcx"]), ("scale", [*"abcx"]), ("nominal", ["x"])]
)
def test_the_measure_of_spss_decides(read, tmp_path, measure, features):
    frame = pd.DataFrame({name: [1.0, 3, 2, 2] for name in "abcx"})
    pyreadstat.write_sav(
        frame,
        path := tmp_path / "survey.sav",
        variable_value_labels=dict.fromkeys("abc", LABELS["mood"]),
        variable_measure=dict.fromkeys("abc", measure),
    )
    assert read(path).features == features


@pytest.mark.parametrize(
    ("labelled", "plain", "gaps"),
    [
        ([1, 2, 3, 4, 5, 8, 9], [], [8, 9]),
        ([1, 2, 3, 4, 5, 6, 7, 9], [], [9]),
        ([*range(11), 77, 88, 99], [], [77, 88, 99]),
        ([-9, -1, 1, 2, 3], [], [-9, -1]),
        ([-9, -2, -1, 0, 1, 2], [], [-9]),
        ([1, 7, 99], [2, 6], [99]),
        ([998, 999], [18, 90], [998, 999]),
        ([-9], [18, 90], [-9]),
        ([*range(1, 10)], [], []),
        ([-1, 1], [], []),
        ([-100, -50, 0, 50, 100], [], []),
        ([1, 3, 5, 7, 9], [], []),
        ([1, 2, 3, 5, 6], [], []),
        ([1, 9], [2, 3], []),
        ([1, 5, 9], [2, 6], []),
        ([-5, 5], [-2, 3], []),
        ([5, 15, 30, 75], [], []),
        ([77], [18, 90], []),
    ],
)
def test_only_codes_apart_from_a_scale_are_gaps(read, tmp_path, labelled, plain, gaps):
    values = [*labelled, *plain] * 2
    pyreadstat.write_sav(
        pd.DataFrame({"q": np.array(values, float)}),
        path := tmp_path / "survey.sav",
        variable_value_labels={"q": dict(zip(labelled, "abcdefghijklmnop", strict=False))},
        variable_measure={"q": "ordinal"},
    )
    assert read(path, missing="drop").rows == [[x] for x in values if x not in gaps]


def test_a_label_tells_a_top_code_from_no_answer(read, save):
    labels = {"age": {99: "99 or older"}, "mood": {1: "low", 2: "high", 3: "Don't know"}}
    result = read(save(labels=labels), columns=["age", "mood"], missing="drop")
    assert result.rows == [[30, 1], [99, 2]]


def test_codes_that_share_a_label_stay_apart(read, save):
    path = save(labels={"mood": {1: "other", 2: "other"}})
    assert read(path, sensitive="mood").groups("mood") == ["other (1)", "other (2)", "3", "3"]


def test_whole_numbers_are_groups_and_ids(read, save):
    ids = [12345678901234 + n for n in range(4)]
    result = read(save(SURVEY.assign(key=np.array(ids, float)), {}), sensitive="mood", id="key")
    assert (result.groups("mood"), result.column("key")) == ([1, 2, 3, 3], ids)


def test_declared_missing_codes_of_spss_are_gaps(read, tmp_path):
    frame = pd.DataFrame({"age": [30, 98, 99, -1, 40, 50], "town": [*"aaaa", "?", "b"]})
    declared = {"age": [{"lo": 98, "hi": 99}, -1], "town": ["?"]}
    path = tmp_path / "survey.zsav"
    pyreadstat.write_sav(
        frame, path, compress=True, missing_ranges=declared, variable_value_labels=LABELS
    )
    result = read(path, sensitive="town", missing="drop")
    assert (result.rows, result.summary.missing) == ([[30], [50]], {"age": 3, "town": 1})


def test_a_wrong_encoding_is_named_and_can_be_overridden(read, tmp_path):
    pyreadstat.write_sav(pd.DataFrame({"a": [1, 2], "s": ["éa", "b"]}), path := tmp_path / "s.sav")
    path.write_bytes(path.read_bytes().replace("éa".encode(), "éab".encode("latin-1")))
    with pytest.raises(InputError, match="`encoding`"):
        read(path, sensitive="s")
    assert read(path, sensitive="s", encoding="latin-1").groups("s") == ["éab", "b"]


def test_extended_missing_codes_of_stata_are_gaps(read, tmp_path):
    pyreadstat.write_dta(
        pd.DataFrame({"age": [30, "a", 50, np.nan]}),
        path := tmp_path / "survey.dta",
        missing_user_values={"age": ["a"]},
        variable_value_labels={"age": {"a": "refused"}},
    )
    assert read(path, missing="drop").rows == [[30], [50]]


@pytest.mark.parametrize("version", [114, 118])
def test_stata_types(read, tmp_path, version):
    days = pd.to_datetime([datetime.date(2024, month, 1) for month in (1, 2, 3)])
    frame = pd.DataFrame(
        {
            "single": np.float32([1.1, 2, 3]),
            "small": pd.array([1, None, 3], "Int8"),
            "town": pd.Categorical(["é", "b", "é"]),
            "day": days,
            "month": days,
        }
    )
    path, dates = tmp_path / "types.dta", {"day": "td", "month": "tm"}
    frame.to_stata(path, write_index=False, version=version, convert_dates=dates)
    result = read(path, sensitive="town", missing="mean")
    assert (result.features, result.rows) == (["single", "small"], [[1.1, 1], [2, 2], [3, 3]])
    assert result.groups("town") == ["é", "b", "é"]


def test_unreadable_files_are_explained(read, save, monkeypatch):
    path = save(pd.concat([SURVEY] * 200), {})
    whole = path.read_bytes()
    for size in (20, len(whole) // 2):
        path.write_bytes(whole[:size])
        with pytest.raises(StoreError, match=path.name):
            read(path)
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    extra = "stata" if path.suffix == ".dta" else "spss"
    with pytest.raises(InputError, match=rf"fairaa-dask\[{extra}\]"):
        read(path)


@pytest.mark.parametrize("suffix", ["xpt", "sas7bdat"])
def test_sas_files_give_their_table(read, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(statistical, "_BATCH_ENTRIES", 8)
    frame = pd.DataFrame({"a": [0.1, 0, np.nan, -7.25, 3], "sex": [*"fmmff"], "month": 23376.0})
    frame["day"] = datetime.date(2024, 5, 1)
    write = pyreadstat.write_xport if suffix == "xpt" else pyreadstat.write_sas7bdat
    write(frame, path := tmp_path / f"T.{suffix.upper()}", variable_format={"month": "MONYY7."})
    result = read(path, sensitive="sex", missing="drop")
    assert (result.rows, result.groups("sex")) == ([[0.1], [0], [-7.25], [3]], [*"fmff"])
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(StoreError, match=path.name):
        read(path)


def test_a_date_out_of_range_matters_only_where_it_is_used(read, tmp_path):
    frame = pd.DataFrame({"a": [1.5, 0.5], "born": [100.0, 9_999_999], "seen": [0.0, 1]})
    formats = {"born": "%td", "seen": "%td"}
    pyreadstat.write_dta(frame, path := tmp_path / "t.dta", variable_format=formats)
    result = read(path, id="seen")
    assert (result.rows, result.column("seen")) == ([[1.5], [0.5]], ["1960-01-01", "1960-01-02"])
    with pytest.raises(InputError, match="A date in 'born'"):
        read(path, id="born")


def test_labels_that_are_numbers_make_no_numeric_feature(read, tmp_path):
    table = pd.DataFrame({"a": [1.5, 2.5, 4.0, 3.0], "size": [1, 2, 3, 1]})
    labels = {"size": {1: "10", 2: "25", 3: "other"}}
    table.to_stata(tmp_path / "sizes.dta", write_index=False, value_labels=labels)
    assert read(tmp_path / "sizes.dta").features == ["a"]
