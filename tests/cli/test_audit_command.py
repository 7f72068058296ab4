"""`fairaa audit` gives what `audit` gives on the same rows."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

from fairaa_dask import AA, FairAA, audit, load
from fairaa_dask.cli import main

pytestmark = pytest.mark.usefixtures("few_trees")
QUICK = {"random_state": 0, "n_init": 1}


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def people(seed):
    rng = np.random.default_rng(seed)
    male = rng.integers(2, size=400)
    a, b = rng.binomial(3, 0.42 + 0.16 * male, (2, len(male)))
    hired = np.where(a + rng.normal(size=len(a)) > 2, "yes", "no")
    return pd.DataFrame({"a": a, "b": b, "sex": np.array(["f", "m"])[male], "hired": hired})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    people(0).to_csv(folder / "old.csv", index=False)
    people(1).to_csv(folder / "new.csv", index=False)
    (folder / "notes.txt").write_text("mine")
    options = ("-k", 3, "--sensitive", "sex", "--seed", 0, "--n-init", 1, "--no-audit")
    options += ("--equalize", "means")
    assert run("fit", folder / "old.csv", *options, "--out", folder / "fair.zarr").exit_code == 0
    return folder


def test_new_rows_of_a_table_with_an_outcome(folder):
    options = ("--outcome", "hired", "--top", 0.3, "--positive", "No", "--json", "--strict")
    done = run("audit", folder / "fair.zarr", folder / "new.csv", *options)
    loaded = load(folder / "fair.zarr")
    expected = audit(loaded, people(1), outcome="hired", top=0.3, positive="no").to_json()
    assert (done.exit_code, expected["leak"], expected["outcome"]["top"]) == (1, True, 0.3)
    printed = json.loads(done.stdout)["audit"]
    assert printed["attributes"] == expected["attributes"]
    assert printed["outcome"] == expected["outcome"]
    assert "Warning: This fair fit leaks more of 'sex' than a plain fit does" in done.stderr
    assert "Sensitive: 'hired'" not in done.stderr
    assert load(folder / "fair.zarr").audit_ is None


def test_the_report_includes_it(folder, tmp_path):
    options = ("--outcome", "hired", "--report", tmp_path / "page.html")
    done = run("audit", folder / "fair.zarr", folder / "new.csv", *options)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert done.exit_code == 0
    assert "'sex': a large leak" in done.stdout
    assert "false positive gap by" in page
    assert "A plain fit gives less away." in page
    assert "Every figure but the audit's is of the 400 rows that were fitted." in page
    assert "Predicting the outcome “hired”" in page
    assert "The audit was made by this command" in page


@pytest.mark.parametrize("source", ["new.csv", "new.zarr"])
@pytest.mark.slow
def test_a_model_from_python_takes_its_attribute_from_the_flag(folder, tmp_path, source):
    old, new = people(0), people(1)
    X, male = new[["a", "b"]].to_numpy(float), (new["sex"] == "m").astype(int)
    new.assign(sex=male).to_csv(tmp_path / "new.csv", index=False)
    arrays = {"X": (("sample", "feature"), X), "sex": ("sample", male)}
    xr.Dataset(arrays).to_zarr(tmp_path / "new.zarr", consolidated=False)
    options = ("--sensitive", "sex", "--json", *("--columns", "a,b") * source.endswith("csv"))
    for model in AA(3, **QUICK), FairAA(3, **QUICK):
        z = (old["sex"] == "m").to_numpy(int) if isinstance(model, FairAA) else None
        model.fit(old[["a", "b"]].to_numpy(float), sensitive_features=z)
        model.save(tmp_path / "model.zarr", overwrite=True)
        done = run("audit", tmp_path / "model.zarr", tmp_path / source, *options)
        [printed] = json.loads(done.stdout)["audit"]["attributes"]
        expected = audit(model, X, sensitive_features=male).to_json()["attributes"][0]
        assert (printed["name"], printed["on_S"]) == ("sex", expected["on_S"])


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--outcome", "a", "is a feature of the model"),
        ("--outcome", "hird", "Did you mean 'hired'?"),
        ("--top", "20", "--top is a share between 0 and 1"),
        ("--top", "0.1", "Give --outcome too"),
        ("--report", "new.csv", "--report new.csv is the input"),
        ("--report", "old.csv", "never replaced"),
        ("--report", "notes.txt", "is not a report"),
    ],
)
def test_a_mistake_is_one_message(folder, monkeypatch, flag, value, message):
    monkeypatch.chdir(folder)
    done = run("audit", "fair.zarr", "new.csv", flag, value)
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_plain_model_is_audited_by_the_file_that_each_row_came_from(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = people(0).sort_values("sex", kind="stable", ignore_index=True)
    for sex, rows in table.groupby("sex"):
        rows[["a", "b"]].to_csv(f"{sex}.csv", index=False)
    assert run("fit", "f.csv", "m.csv", "-k", 3, "--seed", 0, "--out", "p.zarr").exit_code == 0
    done = run("audit", "p.zarr", "f.csv", "m.csv", "--sensitive-from-file", "--json")
    expected = audit(load("p.zarr"), table, sensitive_features=table["sex"].rename("file"))
    assert json.loads(done.stdout)["audit"]["attributes"] == expected.to_json()["attributes"]
    assert "two files or more" in run("audit", "p.zarr", "f.csv", "--sensitive-from-file").stderr
