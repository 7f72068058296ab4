"""`fairaa drift`, as a scheduled job uses it."""

import contextlib
import json
import os
import re
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

from fairaa_dask import AA, load
from fairaa_dask.cli import main
from tests.evaluation.drift.customers import customers

FIT = "-k 3 --sensitive sex --equalize means --no-audit --n-init 1 --seed 0 -q"


def fairaa(line, status=0):
    done = CliRunner().invoke(main, line, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("drift")):
        columns = ["age", "visits", "sex", "weight"]
        old, new = customers(400, 0)[columns], customers(150, 1)[columns]
        old.to_csv("march.csv", index=False)
        new.to_csv("april.csv", index=False)
        new.assign(age=new["age"] * 12).to_csv("months.csv", index=False)
        fairaa(f"fit march.csv {FIT} --weights weight --archetype-names '<b>Ant,Bee,Cat' --out m")
        yield


def test_the_same_population_ends_with_status_0():
    found, april = json.loads(fairaa("drift m april.csv --json").stdout), pd.read_csv("april.csv")
    assert (found["drifted"], found["columns"], found["data"]) == (False, [], "april.csv")
    assert found["identity"]["model_id"] == load("m").model_id_
    mean = np.average(april["age"], weights=april["weight"])
    assert found["checks"][0]["figures"][0]["new"] == pytest.approx(mean)


def test_drift_ends_with_status_1_and_has_a_page():
    said = fairaa("drift m months.csv --report drift.html", 1).stdout
    assert re.search("'age' is .* Its values are about 1[123] times the fit's, as if in", said)
    page = Path("drift.html").read_text(encoding="utf-8")
    assert "<b>Ant" not in page
    assert page.count("<img") == 4
    for words in (load("m").model_id_, "to march.csv", "150 rows of months.csv", "<b>Ant"):
        assert words in unescape(page)


def test_no_failure_ends_with_status_1(monkeypatch):
    fairaa("drift m absent.csv", 2)
    for failure, status in (
        (RuntimeError(), 2),
        (BrokenPipeError(), 2),
        (KeyboardInterrupt(), 130),
    ):

        def fail(path, failure=failure):
            raise failure

        monkeypatch.setattr("fairaa_dask.fit.saving.load_result", fail)
        fairaa("drift m april.csv", status)


def test_transform_warns_of_a_changed_unit():
    assert "explained much worse" in fairaa("transform m months.csv --out s.zarr").stderr


def test_a_plain_model_takes_the_attributes_that_the_input_has():
    table = pd.read_csv("march.csv")
    rows = {"sex": ("sample", (table["sex"] == "f") * 1), "w": ("sample", table["weight"])}
    data = xr.Dataset({"X": (("sample", "feature"), table[["age", "visits"]]), **rows})
    data.to_zarr("data.zarr", consolidated=False)
    fairaa(f"fit data.zarr {FIT} --fairness 0 --weights w --out of-arrays")
    said = fairaa("drift of-arrays data.zarr").stdout
    assert "Among the groups of 'sex'" in said
    assert "weights" not in said

    model = AA(2, n_init=1, random_state=0)
    model.fit(table.drop(columns="weight"), sensitive_features="sex").save("of-frame")
    assert "Among the groups of 'sex'" in fairaa("drift of-frame april.csv").stdout
    table.drop(columns="sex").to_csv("bare.csv", index=False)
    assert "came without 'sex'" in fairaa("drift of-frame bare.csv").stdout


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("FAIRAA_DATA"), reason="FAIRAA_DATA is not set")
def test_adults_test_file_is_quiet_and_a_shifted_copy_is_not():
    adult = Path(os.environ["FAIRAA_DATA"], "adult")
    names = "age,work,w,edu,years,marital,job,relation,race,sex,gain,loss,hours,country,income"
    columns = "--columns age,years,hours,gain --categorical work,marital,job --na ?"
    fairaa(
        f"fit {adult}/adult.data --names {names} {columns} -k 5 --sensitive sex --seed 0 --out a"
    )
    fairaa(f"drift a {adult}/adult.test")
    test = pd.read_csv(adult / "adult.test", names=names.split(","), skiprows=1)
    test.assign(age=test["age"] + 5).to_csv("older.csv", header=False, index=False)
    assert json.loads(fairaa("drift a older.csv --json", 1).stdout)["columns"] == ["age"]
