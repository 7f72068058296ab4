"""What an author can choose, and what a lay reader then meets."""

import copy
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

from fairaa_dask import AA, describe, load, sweep
from fairaa_dask.cli import main
from fairaa_dask.errors import InputError, InputTypeError
from fairaa_dask.estimators.base import result_of
from fairaa_dask.fit.descriptions import descriptions
from fairaa_dask.records.intervals import Intervals
from fairaa_dask.report import pictures, write_report
from tests.internals import change_result
from tests.report.reading import described, drawn, table_rows, visible, words

IMAGE = pictures._image
QUICK = {"random_state": 0, "n_init": 1}


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=400)
    job = np.array(["clerk", "manager", "farmer"])[kind]
    job[0] = "soldier"
    age, hours = rng.normal(np.array([[25, 50, 45], [30, 45, 60]])[:, kind], 4)
    return pd.DataFrame({"age": age, "hours": hours, "job": job})


@pytest.fixture(scope="module")
def personas(people):
    return AA(3, categorical=["job"], scale="auto", **QUICK).fit(people)


@pytest.fixture
def report(tmp_path, monkeypatch):
    """Write a report and return it. Of its pictures, only those that `draw` names are drawn."""
    picture = pictures.picture_of
    monkeypatch.setattr(pictures, "_image", IMAGE)

    def write(result, draw="^$", **choices):
        def some(text, *arguments, **options):
            blank = pictures.Picture(text, "data:,", "data:,")
            return picture(text, *arguments, **options) if re.search(draw, text) else blank

        monkeypatch.setattr(pictures, "picture_of", some)
        write_report(result, tmp_path / "report.html", **choices)
        return (tmp_path / "report.html").read_text("utf-8")

    return write


def test_the_page_and_the_notebook_share_the_descriptions_and_values(personas, people, report):
    for source in (report(personas), personas._repr_html_()):
        assert all(each.text in words(source) for each in descriptions(result_of(personas)))
        assert "soldier" not in source
        rows = {name: cells for name, *cells in table_rows(source, "fa-values")}
        expected = [people["age"].mean(), *personas.archetypes_[:, 0]]
        assert list(map(float, rows["age"])) == pytest.approx(expected, abs=0.5)
        assert rows["farmer"][0] == f"{(people['job'] == 'farmer').mean():.0%}"


def test_the_title_the_names_and_the_features_are_the_authors(personas, report):
    names = ["<b>Ant</b>", "Bee", "Cat"]
    source = report(personas, "profiles", title="A & <B>", names=names, features=["job", "age"])
    assert "<h1>A &amp; &lt;B&gt;</h1>" in source
    assert "<b>Ant</b> makes up" in words(source)
    assert "Archetype 0" not in source
    shown = [row[0] for row in table_rows(source, "fa-values")[1:]]
    assert shown == ["job", "clerk", "farmer", "manager", "age"]
    assert "Bee" in drawn(source)
    assert "hours" not in drawn(source)
    assert personas.archetype_names_ is None


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"features": ["agee"]}, "no feature named 'agee'"),
        ({"features": []}, "name at least one"),
        ({"names": ["one"]}, "need 3 names"),
        ({"title": " "}, "title must be some text"),
        ({"described": xr.Dataset()}, "must be the output of describe"),
    ],
)
def test_a_bad_choice_is_refused_and_nothing_is_written(personas, tmp_path, choices, message):
    with pytest.raises((InputError, InputTypeError), match=message):
        write_report(personas, tmp_path / "report.html", **choices)
    assert not list(tmp_path.iterdir())


def test_intervals_stand_beneath_the_values(personas, report):
    model, A = copy.copy(personas), personas.archetypes_
    numeric = np.arange(6) < 2
    intervals = Intervals(A - 3 * numeric, A + 5 * numeric, 0.9, 50, 400, 400, True)
    change_result(model, intervals=intervals)
    text = words(report(model))
    assert f"{A[1, 0]:.0f} {A[1, 0] - 3:.0f} to {A[1, 0] + 5:.0f}" in text
    assert intervals.sentence() in text


def test_the_output_of_describe_is_shown_if_it_is_this_models(personas, people, report, tmp_path):
    other = pd.DataFrame({"tiredness": people["hours"] * 10, "calm": -people["hours"]})
    found, k = describe(personas, other), personas.archetypes_[:, 1].argmax()
    own = found.sel(variable="tiredness", archetype=k)
    stated = f"{own['mean']:.0f} (all: {own['overall']:.0f})"
    source = report(personas, "go with", described=found, names=["Ant", "Bee", "Cat"])
    assert all(text in drawn(source) for text in ("tiredness", stated, "Bee"))
    assert found.attrs["note"] in words(source)
    for K, message in ((3, "made from another model"), (2, "has 3 archetypes")):
        with pytest.raises(InputError, match=message):
            report(AA(K, **QUICK).fit(people[["age", "hours"]]), described=found)

    personas.save(result := tmp_path / "result.zarr")
    other.to_csv(table := tmp_path / "other.csv", index=False)
    store, page = tmp_path / "described.zarr", tmp_path / "page.html"
    for arguments in (
        ["describe", result, table, "--out", store],
        ["report", result, "--described", store, "--features", "age, job", "--out", page],
    ):
        done = CliRunner().invoke(main, list(map(str, arguments)))
        assert done.exit_code == 0, done.output
    assert "400 rows were matched" in words(page.read_text("utf-8"))


def test_single_rows_are_shown_only_on_request(people, report, tmp_path):
    dated = people[["age", "hours"]].set_axis(pd.date_range("2020", periods=len(people)))
    AA(3, **QUICK).fit(dated).save(tmp_path / "result.zarr")
    model = load(tmp_path / "result.zarr")
    private, public = (report(model, "simplex", real_dots=real) for real in (False, True))
    assert "centre of at least 5" in drawn(private)
    assert "series" not in described(private)
    assert "would show single rows" in words(private)
    assert "Each dot is a row" in drawn(public)
    assert "series" in described(public)


def test_a_grid_gets_its_series_or_maps_unless_that_would_read_X(report):
    coords = {"time": pd.date_range("2020", periods=20), "lat": [0, 1, 2], "lon": [0, 1, 2, 3]}
    field = xr.DataArray(np.random.default_rng(0).normal(size=(20, 3, 4)), coords)
    source = report(AA(2, **QUICK).fit(field, sample_dims="time"))
    assert "series" in described(source)
    assert "led by 2020-01-" in words(source)
    mapped = AA(2, **QUICK).fit(field, sample_dims=["lat", "lon"])
    assert "A map of each archetype&#39;s share" in described(report(mapped))
    lazy = report(AA(2, **QUICK).fit(field.chunk(time=5), sample_dims="time"))
    assert "series" not in described(lazy)
    assert "it would read X" in words(lazy)


def test_archetypoids_are_called_real_rows_and_named_only_on_request(people, report):
    table = people[["age", "hours"]].set_axis([f"person{i}" for i in range(len(people))])
    model = AA(3, archetypoids=True, **QUICK).fit(table)
    assert "Each archetype is one real row" in words(private := report(model))
    assert not re.search(r"person\d", private)
    row = model.arch_coefficients_.toarray()[0].argmax()
    assert f"Archetype 0 is id person{row}," in words(report(model, real_dots=True))


def test_a_lay_reader_meets_no_code_and_no_symbols(page, swept, report):
    for source in (page.read_text("utf-8"), report(swept, "hidden|leakage")):
        text = f"{words(visible(source))} {drawn(source)}"
        assert not re.search(r"ZS|\bS\b|from X|--\w|\w_\w|\w=\w|\(X", text)
        assert "<code>" not in visible(source)
        assert "<code>" in source


def test_a_blind_sweep_of_two_attributes_answers_for_each(people, report):
    X, rng = people[["age", "hours"]], np.random.default_rng(1)
    z = pd.DataFrame({"old": X["age"] > 40, "coin": rng.integers(2, size=len(X))})
    options = {"fairness": [0, np.inf], "blind": True, "stability": 0, **QUICK}
    found = sweep(X, [3], sensitive_features=z, **options)
    for source in (report(found), found._repr_html_()):
        headings, plain, _ = table_rows(source, "fa-cells")
        assert headings[-2:] == ["“old” revealed?", "“coin” revealed?"]
        assert plain[-2].startswith("Yes")
        assert not plain[-1].startswith("Yes")
        assert not re.search(r"exact\b|do not differ|every group has the same", words(source))
