"""The public tables as they come, against the same tables cleaned with pandas."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fairaa_dask.errors import InputError

DATA = Path(os.environ.get("FAIRAA_DATA", ""))
pytestmark = pytest.mark.skipif(
    "FAIRAA_DATA" not in os.environ, reason="FAIRAA_DATA does not name the public data"
)


def assert_same(result, frame, attribute, groups):
    assert [name.lower() for name in result.features] == [name.lower() for name in frame]
    np.testing.assert_allclose(result.data.X, frame.to_numpy(float), rtol=1e-14)
    assert result.column("sample") == frame.index.tolist()
    assert result.groups(attribute) == groups.tolist()


def test_ansur1(read):
    files = sorted((DATA / "ansur1").glob("*.csv"))
    parts = [pd.read_csv(file, na_values=[-999]).copy().assign(sex=file.stem) for file in files]
    frame = pd.concat(parts, ignore_index=True).dropna()
    result = read(files, sensitive_from_file=True, id="subject_number", na="-999", missing="drop")
    assert_same(result, frame.iloc[:, 1:-1], "file", frame.sex)
    assert result.column("SUBJECT_NUMBER") == frame.SUBJECT_NUMBER.tolist()
    assert result.summary.rows_dropped == 31
    assert (
        read(files, sensitive_from_file=True, missing="drop").data.drop_attrs().equals(result.data)
    )


def test_ansur2(read):
    files = sorted((DATA / "ansur2").glob("*.csv"))
    parts = [pd.read_csv(file, encoding="latin-1").rename(columns=str.lower) for file in files]
    frame = pd.concat(parts, ignore_index=True)
    codes = ("subjectnumericrace", "dodrace")
    result = read(files, sensitive="gender", id="subjectid", exclude=codes, encoding="latin-1")
    numbers = frame.select_dtypes("number").drop(columns=["subjectid", *codes])
    assert_same(result, numbers, "Gender", frame.gender)
    with pytest.raises(InputError, match=r" MALE.*`encoding`"):
        read(files)


def test_adult(read):
    files = [DATA / "adult" / "adult.data", DATA / "adult" / "adult.test"]
    names = "age work w school years status job kin race sex gain loss hours land income".split()  # noqa: SIM905
    parts = [
        pd.read_csv(file, names=names, skipinitialspace=True, na_values="?", skiprows=skip)
        for skip, file in enumerate(files)
    ]
    frame = pd.concat(parts, ignore_index=True).dropna(subset="work")
    result = read(
        files, names=names, na="?", sensitive="sex", weights="w", categorical="work", missing="drop"
    )
    features = pd.get_dummies(
        frame[["age", "years", "gain", "loss", "hours", "work"]], prefix_sep="="
    )
    assert_same(result, features, "sex", frame.sex)
    assert result.column("w") == frame.w.tolist()
    assert result.summary.rows_read == 48_842


def test_penguins(read):
    file = DATA / "penguins" / "penguins.csv"
    frame = pd.read_csv(file)
    numbers = frame.select_dtypes("number")
    known = frame.dropna()
    result = read(file, sensitive="sex", missing="drop")
    assert_same(result, numbers.loc[known.index], "sex", known.sex)
    result = read(file, sensitive="species", missing="mean")
    assert_same(result, numbers.fillna(numbers.mean()), "species", frame.species)
