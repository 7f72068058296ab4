"""Commands on table files, against fits of frames that pandas cleaned."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from fairaa_dask import FairAA, load

DATA = Path(os.environ.get("FAIRAA_DATA", ""))
public = pytest.mark.skipif("FAIRAA_DATA" not in os.environ, reason="FAIRAA_DATA is not set")


def assert_fits_like(frame, attribute, weights=None, K=3, equalize="means"):
    """The index of `frame` is each row's number in the source."""
    expected = FairAA(K, equalize=equalize, standardize=True, n_init=1, random_state=0)
    expected.fit(frame, sensitive_features=attribute, sample_weight=weights)
    found, store = load("r.zarr"), xr.open_zarr("r.zarr")
    assert found.rss_ == pytest.approx(expected.rss_, rel=1e-6)
    assert_allclose(store.coefficients, expected.coefficients_, atol=1e-4)
    assert_array_equal(store["sample"], frame.index)
    X = frame[expected.feature_names_in_].reindex(range(found.arch_coefficients_.shape[1]))
    assert_allclose(found.arch_coefficients_ @ X.to_numpy(float), found.archetypes_, atol=1e-6)
    return expected


def test_fit_and_transform_count_in_source_rows(people, fairaa, tmp_path):
    people.loc[[0, 1, 50], "b"] = np.nan
    people.assign(note="x").to_csv("a.csv", index=False, na_rep="?")
    options = "--sensitive SEX --weights w --na ? --missing drop --standardize --work-dir work"
    summary = fairaa(f"fit a.csv -k 3 {options} --out r.zarr --json")
    assert (summary["n_samples"], summary["n_dropped"]) == (117, 3)
    assert "note" in summary["conversion"]["left_out"]
    assert not list(tmp_path.glob("work/*"))
    expected = assert_fits_like(people.dropna(), "sex", "w", equalize="auto")
    people.iloc[:, ::-1].to_csv("b.csv", index=False, na_rep="?", sep=";")
    assert "117 rows (3 dropped)" in fairaa("transform r.zarr b.csv --out s.zarr")
    assert_allclose(xr.open_zarr("s.zarr").coefficients, expected.coefficients_, atol=1e-4)
    people.drop(columns="c").to_parquet("c.parquet")
    assert "no column 'c'" in fairaa("transform r.zarr c.parquet --out t.zarr", fails=True)


def test_a_converted_store_keeps_its_weights(people, fairaa):
    people.to_parquet("a.parquet")
    fairaa("convert a.parquet --sensitive sex --weights w --out d.zarr")
    fairaa("fit d.zarr -k 3 --sensitive sex --standardize --out r.zarr")
    assert_fits_like(people, "sex", "w", equalize="auto")
    for option in ("--exclude a", "--skip-rows 0", "--sensitive-from-file"):
        assert "is for CSV" in fairaa(f"fit d.zarr -k 3 {option} --out t.zarr", fails=True)
    assert "is for Zarr" in fairaa("fit a.parquet -k 3 --var a --out t.zarr", fails=True)


def test_a_python_model_transforms_a_table_with_its_own_means(people, fairaa):
    frame = people.drop(columns="w")
    model = FairAA(3, missing="mean", random_state=0).fit(frame, sensitive_features="sex")
    model.save("r.zarr")
    new = frame[:9].assign(a=[np.nan, *frame.a[1:9]])
    new.to_csv("new.csv", index=False)
    fairaa("transform r.zarr new.csv --out s.zarr")
    assert_allclose(xr.open_zarr("s.zarr").coefficients, model.transform(new), atol=1e-9)


FIT = "fit -k 4 --equalize means --standardize --out r.zarr --json"


@public
@pytest.mark.slow
def test_ansur1(fairaa):
    files = sorted((DATA / "ansur1").glob("*.csv"))
    options = "--sensitive-from-file --id subject_number --na=-999 --missing drop"
    assert fairaa(f"{FIT} {options}", *files)["n_dropped"] == 31
    parts = [pd.read_csv(file, na_values=[-999]).copy().assign(sex=file.stem) for file in files]
    assert_fits_like(pd.concat(parts, ignore_index=True).dropna().iloc[:, 1:], "sex", K=4)


@public
@pytest.mark.slow
def test_ansur2(fairaa):
    files, codes = sorted((DATA / "ansur2").glob("*.csv")), ["subjectnumericrace", "dodrace"]
    options = f"--sensitive gender --id subjectid --exclude {','.join(codes)} --encoding latin-1"
    fairaa(f"{FIT} {options}", *files)
    parts = [pd.read_csv(file, encoding="latin-1").rename(columns=str.lower) for file in files]
    frame = pd.concat(parts, ignore_index=True)
    assert_fits_like(
        frame.select_dtypes("number").drop(columns=["subjectid", *codes]), frame.gender, K=4
    )


@public
def test_adult(fairaa):
    files = [DATA / "adult" / "adult.data", DATA / "adult" / "adult.test"]
    names = "age,work,w,school,years,status,job,kin,race,sex,gain,loss,hours,land,income"
    options = f"--names {names} --na ? --sensitive sex --weights w"
    assert fairaa(f"{FIT} {options}", *files)["n_samples"] == 48_842
    parts = [
        pd.read_csv(file, names=names.split(","), skipinitialspace=True, skiprows=skip)
        for skip, file in enumerate(files)
    ]
    frame = pd.concat(parts, ignore_index=True)
    assert_fits_like(frame.select_dtypes("number"), frame.sex, "w", K=4)


@public
def test_penguins(fairaa):
    file = DATA / "penguins" / "penguins.csv"
    assert fairaa(f"{FIT} --sensitive sex --exclude year --missing drop", file)["n_dropped"] == 11
    assert_fits_like(
        pd.read_csv(file).dropna().drop(columns=["species", "island", "year"]), "sex", K=4
    )
