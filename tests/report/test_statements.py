"""Every summary of a model with `max_leak` and `trim` states them, and nothing false of it."""

import html
import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from fairaa_dask import FairAA, audit, load
from fairaa_dask.cli import main
from fairaa_dask.estimators.base import result_of
from fairaa_dask.report import page, reproduction


def people(seed, rows=1_500):
    rng = np.random.default_rng(seed)
    z = rng.integers(2, size=rows)
    return pd.DataFrame(rng.normal(z[:, None], 1, (len(z), 2)), columns=["a", "b"]).assign(sex=z)


def test_the_leak_and_the_outliers_are_stated_everywhere(tmp_path, monkeypatch):
    people(0).to_csv(data := tmp_path / "people.csv", index=False)
    options = "-k 3 --sensitive sex --max-leak 0.1 --trim 0.01 --seed 0 --n-init 1 -q --overwrite"
    arguments = ["fit", str(data), *options.split(), "--out", str(tmp_path / "result.zarr")]
    printed = CliRunner().invoke(main, arguments).stdout
    facts = json.loads(CliRunner().invoke(main, [*arguments, "--json", "--no-audit"]).stdout)
    model = load(tmp_path / "result.zarr")
    assert facts["leak"]["bound"] == model.leak_bound_
    assert "inconclusive, with a score below chance" in printed
    for text in (printed, model._repr_html_(), page(model)):
        text = " ".join(html.unescape(text).split())
        assert facts["leak"]["sentence"] in text
        assert facts["outliers"]["sentence"] in text
        assert "ZS = 0" not in text
        assert "do not differ" not in text


def test_a_sweep_does_not_call_a_score_below_chance_a_success(tmp_path):
    people(0)[:400].to_csv(data := tmp_path / "people.csv", index=False)
    options = "-k 3 --sensitive sex --max-leak 0.1 --stability 0 --seed 0 --n-init 1 -q --out"
    done = CliRunner().invoke(main, ["sweep", str(data), *options.split(), f"{tmp_path}/s.zarr"])
    assert "inconclusive, with a score below chance" in done.stdout
    assert "No leak found" not in load(tmp_path / "s.zarr")._repr_html_()


def test_the_code_repeats_a_bounded_fit_and_its_audit_of_new_rows():
    old, new = people(0, 700), people(1, 300)
    age = {"age": old.pop("sex") + old["a"]}
    model = FairAA(3, max_leak=0.1, random_state=0, n_init=1).fit(old, sensitive_features=age)
    given = {"X_audited": new[["a", "b"]], "audited": {"age": new["sex"] + new["a"]}}
    found = audit(model, given["X_audited"], sensitive_features=given["audited"])
    assert found.worst.measure == "R²"  # of the value itself, and not of its bands
    names = {"X": old, "z": age, **given}
    exec(reproduction.of_model(result_of(model)).text, names)
    assert names["model"].leak_bound_ == pytest.approx(model.leak_bound_)
    assert names["model"].audit_ == found
