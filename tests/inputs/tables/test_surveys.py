"""A survey's labels reach what a person reads, and its weights count as repeated rows."""

import html
import json

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyreadstat
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose

from fairaa_dask import AA, audit, describe, load, plot
from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.inputs.encoder.codebook import Codebook
from fairaa_dask.report.displays import display

SCALE = dict(enumerate(["Never", "Rarely", "Sometimes", "Often", "Always"], 1))
LONG = "Thinking of the last twelve months, how often did you travel to work by bicycle?"
QUESTIONS = {"q1": "Eats <b>out</b>", "q2": "Reads", "q3": LONG, "job": "Work", "sex": "Gender"}
FIT = "-k 3 --n-init 1 --seed 0 -q --no-audit --equalize means --out r.zarr"


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(1, 6, (150, 3)), columns=["q1", "q2", "q3"])
    others = {name: rng.integers(1, 3, 150) for name in ("job", "sex")}
    return rows.assign(**others, w=1 + 3 * (rows.q1 > 3) + rng.integers(0, 2, 150))


def texts(ax):
    found = np.ravel(ax)[0].figure.findobj(Text)
    return " | ".join(" ".join(each.get_text().split()) for each in found)


def write_labelled(survey, name):
    labels = dict.fromkeys(["q1", "q2", "q3"], SCALE)
    labels |= {"job": {1: "clerk", 2: "cook"}, "sex": {1: "Man", 2: "Woman"}}
    write = pyreadstat.write_sav if name.endswith("sav") else pyreadstat.write_dta
    write(survey, name, column_labels=QUESTIONS, variable_value_labels=labels)


def write_qualtrics(survey, name):
    words = survey.replace(dict.fromkeys(["q1", "q2", "q3"], SCALE))
    words = words.replace({"job": {1: "clerk", 2: "cook"}, "sex": {1: "Man", 2: "Woman"}})
    header = [{x: QUESTIONS.get(x, x) for x in words}, dict.fromkeys(words, '{"ImportId": "Q"}')]
    pd.concat([pd.DataFrame(header), words]).to_csv(name, index=False)


@pytest.mark.parametrize("name", ["s.sav", "s.dta", "qualtrics.csv"])
def test_the_summary_has_the_questions_and_the_nearest_answers(survey, command, name):
    (write_qualtrics if name.endswith("csv") else write_labelled)(survey, name)
    order = f"--ordinal 'q*={','.join(SCALE.values())}'" * name.endswith("csv")
    summary = " ".join(command(f"fit {name} {order} --sensitive sex --weights w {FIT}").split())
    model = load("r.zarr")
    k = model.archetypes_[:, 0].argmax()
    value, mean = model.archetypes_[k, 0], np.average(survey.q1, weights=survey.w)
    trait = f"Eats <b>out</b> {value:.1f} “{SCALE[round(value)]}” (all: {mean:.1f})"
    assert trait in summary
    assert trait in model.descriptions_[k]
    assert f"q3 is “{LONG}”. sex is “Gender”." in summary


def test_labels_reach_describe_the_plots_and_the_page(survey, command):
    write_labelled(survey, "s.sav")
    command(f"fit s.sav --sensitive sex --categorical job --exclude w {FIT}")
    model = load("r.zarr")
    assert "Work: cook" in command("describe r.zarr s.sav --out d.zarr")
    described = load("d.zarr")
    assert described.label.sel(variable="sex=Man") == "Gender: Man"
    assert describe(model, survey[["q2", "w"]]).label.values.tolist() == ["Reads", "w"]
    assert "Work: cook" in texts(plot.associations(described))
    profiles = texts(plot.profiles(model))
    assert all(x in profiles for x in ("Reads", "Work cook", "1 is “Never” and 5 is “Always”"))
    assert "by Gender" in texts(plot.composition(model))
    assert "Gender" in texts(plot.simplex(model))
    page = display(model)
    assert html.escape(QUESTIONS["q1"]) in page
    assert f"<small>{SCALE[round(model.archetypes_[0, 1])]}</small>" in page


def test_labels_that_would_read_alike_keep_their_names():
    book = Codebook({"a": "Why?", "b": "Why?", "c": "one\ntwo"}, {"c": {"0": "No"}})
    assert list(map(book.label, "abcd")) == ["a Why?", "b Why?", "one two", "d"]
    assert [book.answer("c", x) for x in (-0.2, 0.7, np.nan)] == ["No", None, None]


@pytest.fixture(scope="module")
def weighted(survey):
    return AA(3, n_init=1, random_state=0).fit(
        survey.drop(columns="job"), sensitive_features="sex", sample_weight="w"
    )


def test_a_score_and_an_audit_find_the_column_of_weights(survey, weighted, command):
    repeated = survey.loc[survey.index.repeat(survey.w)].drop(columns="w")
    expected = weighted.score(repeated)
    assert expected != pytest.approx(weighted.score(survey.drop(columns="w")), abs=1e-3)
    assert weighted.score(survey) == pytest.approx(expected)
    few = survey[:40]  # too few for classifiers, which would only take time
    assert audit(weighted, few).explained_variance == pytest.approx(weighted.score(few))
    with pytest.warns(DataWarning, match="these rows have none"):
        audit(weighted, few.drop(columns="w"))
    weighted.save("r.zarr")
    few.to_csv("new.csv", index=False)
    printed = command("audit r.zarr new.csv --json -q")
    found = json.JSONDecoder().raw_decode(printed, printed.index("{"))[0]["audit"]
    assert found["explained_variance"] == pytest.approx(weighted.score(few))


def test_means_by_other_groups_are_those_of_repeated_rows(survey, weighted, tmp_path):
    rows = survey.index.repeat(survey.w)
    S = pd.DataFrame(weighted.coefficients_).loc[rows]
    expected = S.groupby(survey.job[rows].to_numpy()).mean().to_numpy()
    weighted.save(tmp_path / "r.zarr")
    loaded = load(tmp_path / "r.zarr")
    for model, w in ((weighted, None), (loaded, survey.w)):
        bars = plot.composition(model, survey.job, sample_weight=w).containers
        assert_allclose([[bar.get_width() for bar in own[:2]] for own in bars], expected.T)
        lines = plot.series(model, survey.job, sample_weight=w).lines
        assert_allclose(lines[0].get_ydata(), expected[:, 0])
    with pytest.warns(DataWarning, match="rows count equally"):
        plot.composition(loaded, survey.job)
    with pytest.raises(InputError, match="the fit's own weights"):
        plot.composition(loaded, "sex", sample_weight=survey.w)
