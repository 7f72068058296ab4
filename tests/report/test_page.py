import base64
import copy
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner

from fairaa_dask import AA, load
from fairaa_dask.cli import main
from fairaa_dask.estimators.base import result_of
from fairaa_dask.fit.descriptions import descriptions
from fairaa_dask.fit.result import Invocation
from fairaa_dask.report import page as page_of
from fairaa_dask.report import reproduction, write_report
from tests.internals import change_result
from tests.report.reading import described, words


def test_the_page_answers_its_questions(page, model):
    text = words(page.read_text("utf-8"))
    assert f"They explain {model.explained_variance_ratio_:.1%} of the variance" in text
    assert re.search(r"An estimated \d+\.\d points of explained variance", text)
    assert re.search(r"estimated on a sample of \d+ rows", text)
    assert f"{model.audit_.attributes[0].on_S.trees.value:.2f}" in text
    assert f"after {model.n_iter_} iteration" in text
    for picture in ("profiles", "mean mixture", "simplex", "against chance"):
        assert picture in described(page.read_text("utf-8"))
    assert "convergence" not in described(page.read_text("utf-8"))


def test_it_is_self_contained_and_names_stay_text(page, table):
    source = page.read_text("utf-8")
    assert not re.search("<(script|u)>", source)
    assert "<script>alert(1)</script>" in words(source)
    assert "{{ 7 * 7 }} $a$" in words(source)
    links = re.findall(r'(?:src|srcset|href)="([^"]*)"', source)
    assert all(link.startswith(("data:", "#")) for link in links)
    images = [base64.b64decode(link.partition(",")[2]) for link in links if "svg+xml" in link[:30]]
    drawn = {text for image in images for text in ElementTree.fromstring(image).itertext()}
    assert {*table[0].columns[:3], *table[1]} <= drawn


def test_the_python_call_reproduces_the_model(table, tmp_path):
    X, z = table
    AA(2, standardize=True, tol=1e-4).fit(X, sensitive_features=z).save(tmp_path / "result.zarr")
    model, names = load(tmp_path / "result.zarr"), {"X": X, "z": z}
    exec(reproduction.of_model(result_of(model)).text, names)
    np.testing.assert_array_equal(names["model"].archetypes_, model.archetypes_)


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("", "--seed 5 'a b.csv'"),
        (" --seed 5", "'a b.csv' --seed 5"),
        (" --seed=5", "'a b.csv' --seed=5"),
    ],
)
def test_a_command_gets_the_seed_that_it_drew(model, given, shown, tmp_path):
    model = copy.copy(model)
    change_result(model, invocation=Invocation(f"fairaa fit 'a b.csv'{given}"))
    assert "The fit ran with random_state=5" in words(page_of(model))
    model.save(tmp_path / "r.zarr")
    CliRunner().invoke(main, ["report", f"{tmp_path}/r.zarr", "--out", f"{tmp_path}/r.html"])
    text = words((tmp_path / "r.html").read_text("utf-8"))
    assert f"fairaa fit {shown} The data" in text
    assert "fit with --max-leak" in text


def test_an_older_result_gets_the_sections_that_it_can_support(model, tmp_path):
    model.save(tmp_path / "result.zarr")
    old = load(tmp_path / "result.zarr")
    change_result(old, summary=None, training=None, audit=None)
    source = page_of(old)
    assert "holds no summary" in words(source)
    assert "This was not tested" not in words(source)  # the fit tested itself
    change_result(old, hiding=None)
    assert "This was not tested" in words(page_of(old))
    assert descriptions(result_of(model))[0].text in words(source)
    assert "simplex" in described(source)
    assert "two dimensions" not in described(source)


def test_a_plain_fit_of_a_grid_that_stopped_early_says_so():
    field = xr.DataArray(np.random.default_rng(0).normal(size=(30, 3, 4)), dims=("t", "y", "x"))
    with pytest.warns(UserWarning, match="did not converge"):
        source = page_of(AA(2, max_iter=1, tol=0).fit(field, sample_dims="t"))
    assert "It stopped at its limit of 1 iteration," in words(source)
    assert "reveal" not in words(source)
    assert "A map of" in described(source)
    assert "convergence" in described(source)


def test_a_sweeps_page_lists_every_model_and_shows_the_suggested_one(swept, table, tmp_path):
    swept.save(tmp_path / "sweep.zarr")
    source = page_of(load(tmp_path / "sweep.zarr"))
    assert f"The suggested model: {swept.suggested_k} archetypes" in words(source)
    assert swept.reason in words(source)
    assert "hidden values" in described(source)
    for value in swept["explained_variance_ratio"].values.ravel():
        assert f"{value:.1%}" in words(source)
    assert "against leakage" in described(source)
    assert "sweep(X, [2, 3, 4], sensitive_features=z, fairness=[0.0, float(" in words(source)
    assert "One model in full: 2 archetypes" in words(page_of(swept.sel(k=2, fairness=0)))


def test_only_a_report_is_replaced_unasked(page, model, tmp_path):
    result, notes = str(page.with_name("result.zarr")), tmp_path / "notes.html"
    notes.write_text("mine")
    refused = {notes: "is not a report", tmp_path: "is a folder", result: "is the input"}
    for out, message in refused.items():
        done = CliRunner().invoke(main, ["report", result, "--out", str(out)])
        assert (done.exit_code, message in done.output) == (2, True)
    assert notes.read_text() == "mine"
    write_report(model, notes, overwrite=True)
    write_report(model, notes)
    assert "3 fair archetypes of 900 rows" in notes.read_text("utf-8")


def test_notebook_displays_give_the_figures_and_escape_names(model, swept):
    of_model, of_audit, of_sweep = (each._repr_html_() for each in (model, model.audit_, swept))
    assert f"{model.explained_variance_ratio_:.1%}" in of_model
    assert descriptions(result_of(model))[2].text in words(of_model)
    assert f"“<u>kind</u>”: {model.audit_.verdict.words}" in words(of_audit)
    assert of_sweep.count("</tr>") == 7
    assert not re.search("<(script|u)>", of_model + of_audit + of_sweep)
