"""The first screen and the segments say what pandas finds, and the ruling follows the evidence."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fairaa_dask import AA
from fairaa_dask.estimators.base import result_of
from fairaa_dask.evaluation.ruling import Hidden, rulings
from fairaa_dask.records.audit import (
    BALANCED_ACCURACY,
    AttributeAudit,
    Audit,
    Probes,
    Score,
    Verdict,
)
from fairaa_dask.records.hiding import Asked, Hiding, Reading, SmallGroup
from fairaa_dask.records.leak import Leak
from fairaa_dask.report import page
from tests.report.reading import section, table_rows, words


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    kind = rng.choice(3, 300, p=[0.5, 0.3, 0.2])
    age, hours = rng.normal(np.array([[25, 50, 45], [30, 45, 60]])[:, kind], 4).round()
    job = np.array(["clerk", "manager", "farmer"])[kind]
    sex = np.where(rng.random(300) < 0.2 + 0.3 * kind, "f", "m")
    return pd.DataFrame({"age": age, "hours": hours, "job": job, "sex": sex})


@pytest.fixture(scope="module")
def personas(people):
    model = AA(3, categorical=["job"], n_init=1, random_state=0)
    return model.fit(people, sensitive_features="sex")


def test_each_persona_has_its_size_and_what_sets_its_rows_apart(personas, people):
    source = page(personas)
    assert result_of(personas).identity.line() in words(source.partition("<section")[0])
    items = re.findall("<li>.*?</li>", section(source, "overview"), re.S)
    for item, (k, own) in zip(items, people.groupby(personas.predict(people)), strict=True):
        size = f"{len(own)} rows, {len(own) / 300:.1%} of all rows"
        assert words(item).startswith(f"{k} Archetype {k} {size}")
        job = own["job"].mode()[0]
        assert f"job {job} 100% (all: {(people['job'] == job).mean():.0%})" in words(item)
        hours, usual = own["hours"].median(), people["hours"].median()
        side = "more" if hours > usual else "less"
        assert f'{side}">hours {hours:.0f} (all: {usual:.0f})' in item


def test_the_segments_are_tabulated_by_group_and_by_variable(personas, people):
    source, segment = page(personas), personas.predict(people)
    sizes = {name: cells for name, *cells in table_rows(source, "fa-values fa-sizes")}
    for sex, counts in pd.crosstab(people["sex"], segment).iterrows():
        assert sizes[sex] == [f"{count / counts.sum():.1%} {count}" for count in counts]
    typical = {name: cells for name, *cells in table_rows(source, "fa-values fa-typical")}
    expected = [people["age"].median(), *people["age"].groupby(segment).median()]
    assert list(map(float, typical["age"])) == pytest.approx(expected, abs=0.5)


def test_twelve_archetypes_have_twelve_colours_and_tables_that_fit_a_page():
    X = np.random.default_rng(0).random((60, 4))
    source = page(AA(12, n_init=1, tol=0.5, random_state=0).fit(X))
    assert len(set(re.findall(r"background:(#\w+)", section(source, "overview")))) == 12
    heads = re.findall("<thead>.*?</thead>", section(source, "archetypes"), re.S)
    assert [head.count("fa-badge") for head in heads] == [6, 6]


def score(value, margin=0.01):
    return Score(value, value - margin, value + margin)


def measured(value, margin=0.01, **fields):
    reading = Reading("sex", Asked.GROUPS, score(value, margin), 0.5)
    return {"hiding": Hiding(("sex",), "", 300, (reading,), **fields)}


def audited(value, chance=0.5, name="sex"):
    """An audit of other rows, as its explained variance tells."""
    verdict = Verdict.NONLINEAR if value > chance + 0.05 else Verdict.NO_LEAK
    on_S, on_X = Probes(score(chance), score(value)), Probes(score(0.9), score(0.9))
    found = AttributeAudit(name, verdict, BALANCED_ACCURACY, 300, (), chance, on_S, on_X)
    return {"audit": Audit(0.1, (found,), None, 0)}


BOUND = {"leak": Leak(0.1, 0.6, 0.6, 0.6, 9, 0.01, ("sex",))}


@pytest.mark.parametrize(
    ("found", "hidden", "said"),
    [
        ({}, Hidden.UNKNOWN, "holds no test"),
        ({"hiding": Hiding(("sex",), "", 20, ())}, Hidden.UNKNOWN, "holds no test"),
        (measured(0.51), Hidden.YES, "right 51.0% of the time (likely range: 50.0% to 52.0%)"),
        (measured(0.52), Hidden.YES, "a trace may remain"),
        (measured(0.52, 0.08), Hidden.PERHAPS, "44.0% to 60.0%"),
        (measured(0.56, 0.03), Hidden.NEARLY, "56.0%"),
        (measured(0.7), Hidden.NO, "70.0%"),
        (measured(0.5, small_groups=(SmallGroup("x", 3, None),)), Hidden.PARTLY, "include x"),
        (measured(0.5, crossings_covered=False), Hidden.PARTLY, "read another"),
        (measured(0.5) | audited(0.7), Hidden.NO, "an audit of other rows"),
        (measured(0.5) | audited(0.535), Hidden.NEARLY, "53.5%"),
        (measured(0.5) | audited(0.5), Hidden.YES, "agrees"),
        (measured(0.52, 0.08) | audited(0.5), Hidden.YES, "other rows"),
        (measured(0.7) | audited(0.5), Hidden.NO, "70.0%"),
        (audited(0.8), Hidden.NO, "the original data give 90.0%. This is a plain fit"),
        (BOUND, Hidden.BOUNDED, "right 60.0% of the time"),
        (BOUND | audited(0.6), Hidden.BOUNDED, "other rows"),
        (BOUND | audited(0.7), Hidden.NO, "promised less"),
        (BOUND | audited(0.45, chance=0.2), Hidden.NO, "promised less"),
    ],
)
def test_the_ruling_follows_the_gravest_evidence(personas, found, hidden, said):
    [ruling] = rulings(replace(result_of(personas), **found))
    assert (ruling.question, ruling.hidden) == ("Is “sex” hidden?", hidden)
    assert said in " ".join(ruling.evidence)


def test_an_attribute_that_only_the_audit_had_is_ruled_on_by_itself(personas):
    own, other = rulings(replace(result_of(personas), **measured(0.5), **audited(0.8, name="age")))
    assert (own.hidden, other.hidden) == (Hidden.YES, Hidden.NO)
    assert "not asked to hide it" in other.evidence[-1]
