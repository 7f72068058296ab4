"""The audit of `fairaa fit`, and `fairaa sweep`."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

from fairaa_dask import audit, load
from fairaa_dask.cli import main

pytestmark = pytest.mark.usefixtures("few_trees")
QUICK = ("--seed", "0", "--n-init", "1", "-q")
MEANS = ("--equalize", "means")


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    """Rows that tie, on which the constraint writes the attribute into S."""
    rng = np.random.default_rng(2)
    z = rng.integers(2, size=600)
    X = rng.binomial(3, 0.42 + 0.16 * z[:, None], (len(z), 2)).astype(float)
    path = tmp_path_factory.mktemp("tied") / "data.zarr"
    xr.Dataset({"X": (("sample", "feature"), X), "sex": ("sample", z)}).to_zarr(
        path, consolidated=False
    )
    return path, X, z


def test_fit_warns_of_a_leak_and_succeeds(tied, tmp_path):
    (data, X, z), out = tied, tmp_path / "result.zarr"
    result = run("fit", data, "-k", 3, "--sensitive", "sex", "--out", out, *MEANS, *QUICK)
    assert result.exit_code == 0
    assert "'sex': S reveals more than X did" in result.stdout
    assert "Warning: The audit found a leak of 'sex'" in result.stderr
    assert "leave out --equalize means" in result.stderr
    model = load(out)
    assert model.audit_.attributes == audit(model, X, sensitive_features={"sex": z}).attributes


def test_the_audit_is_in_the_json_and_costs_no_read(tied, tmp_path):
    arguments = ("fit", tied[0], "-k", 3, "--sensitive", "sex", "--json", *MEANS, *QUICK)
    audited = run(*arguments, "--out", tmp_path / "a.zarr")
    skipped = run(*arguments, "--out", tmp_path / "b.zarr", "--no-audit")
    with_audit, without = json.loads(audited.stdout), json.loads(skipped.stdout)
    assert with_audit["audit"]["leak"] is True
    assert with_audit["n_passes"] == without["n_passes"] == 1
    assert without["audit"] is None
    assert "Warning" not in skipped.stderr


def test_sweep_then_transform_with_a_cell(tied, tmp_path):
    (data, X, z), out = tied, tmp_path / "sweep.zarr"
    options = ("--sensitive", "sex", "--fairness", "0,inf", "--stability", 1, *MEANS, *QUICK)
    options += ("--no-significance",)
    result = run("sweep", data, "-k", "2:3", "--out", out, *options)
    assert result.exit_code == 0
    assert "measured on the sample" in " ".join(result.stdout.split())
    assert "at least three values of K" in result.stdout
    swept = load(out)
    assert f"{swept.model(3, 0).explained_variance_ratio_:.2%}" in result.stdout
    assert swept.verdict.sel(k=3, fairness=np.inf).item() == "S reveals more than X did"

    new = tmp_path / "new.zarr"
    assert run("transform", out / "cells/k3-fairness-inf", data, "--out", new).exit_code == 0
    expected = swept.model(3, np.inf).transform(X, sensitive_features=z)
    np.testing.assert_allclose(xr.open_zarr(new).coefficients, expected, atol=1e-12)
    refused = run("transform", out, data, "--out", tmp_path / "other.zarr")
    assert refused.exit_code == 2
    assert "Name one" in refused.stderr


def test_each_attribute_has_its_own_table_and_a_blind_gap_is_explained(tied, tmp_path):
    (_, X, z), data, out = tied, tmp_path / "data.csv", tmp_path / "sweep.zarr"
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "sex": z, "site": np.arange(len(z)) % 2})
    table[:300].to_csv(data, index=False)
    options = ("--sensitive", "sex", "--sensitive", "site", "--blind", "--stability", 0, *QUICK)
    options += ("--no-significance",)
    text = run("sweep", data, "-k", "2:3", "--out", out, *options).stdout
    swept, (models, *audits) = load(out), " ".join(text.split()).split("Audit of ")
    for name, audit_table in zip(("sex", "site"), audits, strict=True):
        cell = swept.sel(k=3, attribute=name).squeeze()
        assert audit_table.startswith(repr(name))
        assert f"inf 3 {cell.linear_score:.2f} {cell.trees_score:.2f}" in audit_table
    assert f"{cell.held_out_error:.1%} ± {100 * cell.held_out_se:.1f}" in models
    assert "A blind model balances only its prediction" in models
    assert swept.reason in audits[-1]


def test_a_plain_sweep_as_json_can_be_run_again_from_its_checkpoint(tied, tmp_path):
    out = tmp_path / "sweep.zarr"
    arguments = ("sweep", tied[0], "-k", "1,2:6:2", "--out", out, "--stability", 0, "--json")
    arguments += ("--no-significance", "--n-init", 1)
    first = run(*arguments, "--checkpoint", tmp_path / "checkpoint")
    loaded, facts = load(out), json.loads(first.stdout)
    assert [cell["k"] for cell in facts["cells"]] == [1, 2, 4, 6]
    assert facts["elbow"] == loaded.elbow == 4
    assert (facts["suggested_k"], facts["reason"]) == (loaded.suggested_k, loaded.reason)
    assert facts["cells"][1]["held_out_error"] == loaded.held_out_error.sel(k=2).item()
    again = run(*arguments, "--checkpoint", tmp_path / "checkpoint")
    assert json.loads(again.stdout)["cells"] == facts["cells"]
    assert "An earlier run wrote" in again.stderr
    assert loaded.model(2).rss_ == facts["cells"][1]["rss"]
    assert "exists already" in run(*arguments).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("-k", "2-5"), "not like 2:10"),
        (("-k", "2:5:1:1"), "not like 2:10"),
        (("-k", "5:2"), "upwards"),
        (("-k", "0:3"), "from 1 to 256"),
        (("-k", "2:99999999999"), "from 1 to 256"),
        (("-k", "2", "--fairness", "0"), "needs an attribute"),
        (("-k", "2", "--sensitive", "sex", "--fairness", "1;2"), "list of numbers"),
        (("-k", "2", "--sensitive", "sex", "--fairness", "1", "--lam", "1"), "only one"),
        (("-k", "2", "--sensitive", "sex", "--solver", "pgd"), "finite strength"),
    ],
)
def test_a_mistake_is_one_message(tied, tmp_path, arguments, message):
    result = run("sweep", tied[0], "--out", tmp_path / "sweep.zarr", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr
    assert not list(tmp_path.iterdir())
