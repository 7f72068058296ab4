"""Stata and SPSS files: their value labels, missing codes and types."""

import datetime
import sys

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from fairaa_dask.errors import InputError, StoreError
from fairaa_dask.inputs.tables import value_labels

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
    monkeypatch.setattr(value_labels, "_BATCH_CELLS", 4)
    result = read(save(), sensitive="sex", categorical="mood", exclude="age")
    assert result.groups("sex") == ["female", "mâle", "mâle", "female"]
    assert result.features == ["mood=fair", "mood=high", "mood=low"]
    assert result.rows == [[0, 0, 1], [1, 0, 0], [0, 1, 0], [0, 1, 0]]


def test_a_partly_labelled_number_is_never_guessed(read, save):
    path = save()
    with pytest.raises(InputError, match=r"'age' has .* 99 = 'refused'.*--na age=99"):
        read(path)
    for na in ("refused", "age=99"):
        result = read(path, na=na, missing="drop")
        assert (result.features, result.rows) == (["age"], [[30], [50], [41]])
        assert result.summary.left_out["mood"] == "text, such as '1 = low'"


def test_codes_are_numbers_when_asked_for_with_a_warning(read, save):
    path = save()
    result = read(path, columns=["age", "mood"])
    again = read(path, recipe=result.summary.recipe)
    assert result.rows == again.rows == SURVEY[["age", "mood"]].values.tolist()
    assert "used as numbers: 99 = 'refused'" in result.warnings
    assert "used as numbers: 99 = 'refused'" in again.warnings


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
    with pytest.raises(InputError, match="--encoding"):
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
