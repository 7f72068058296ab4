"""The audit's figures beside the verdict agree with ones that are computed here from S."""

from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

from fairaa_dask import AA, FairAA, KernelAA, audit
from fairaa_dask.errors import InputError
from fairaa_dask.estimators.base import spec_of
from fairaa_dask.evaluation.advice import advice_for
from fairaa_dask.records.audit import AttributeAudit, Audit, Probes, Score, Verdict

pytestmark = pytest.mark.usefixtures("few_trees")
QUICK = {"random_state": 0, "n_init": 1}
FEATURES = ["visits", "calls", "noise"]


@pytest.fixture(scope="module")
def people():
    """Counts, so that rows tie. Only the visits depend on sex, and the outcome on the visits."""
    rng = np.random.default_rng(0)
    male = rng.integers(2, size=1_200)
    visits = rng.binomial(3, 0.3 + 0.4 * male)
    return pd.DataFrame(
        {
            "visits": visits,
            "calls": rng.binomial(3, 0.5, len(male)),
            "noise": rng.binomial(1, 0.5, len(male)),
            "sex": np.array(["f", "m"])[male],
            "hired": visits + rng.normal(0, 0.5, len(male)) > 2.3,
        }
    )


@pytest.fixture(scope="module")
def fair(people):
    return FairAA(3, scale="none", equalize="means", **QUICK).fit(
        people[[*FEATURES, "sex"]], sensitive_features="sex"
    )


@pytest.fixture(scope="module")
def found(fair, people):
    return audit(fair, people, outcome="hired")


def scored(X, plain, S, verdict=Verdict.NONLINEAR):
    """An audit in which both classifiers get these scores, each to within 0.01."""

    def score(value):
        return Score(value, value - 0.01, value + 0.01)

    on_X, on_plain, on_S = (Probes(score(x), score(x)) for x in (X, plain, S))
    sex = AttributeAudit("sex", verdict, "balanced accuracy", 8_000, (), 0.5, on_S, on_X)
    return Audit(0.5, (replace(sex, on_plain=on_plain, excess_over_plain=score(S - plain)),), "", 0)


def test_a_fall_and_a_rise_read_differently():
    fall, rise = scored(0.99, 0.99, 0.54), scored(0.78, 0.78, 0.79)
    assert fall.verdict == rise.verdict
    assert str(fall).splitlines()[1:3] == [
        "  'sex': a small leak",
        "    0.54 from this fit, against 0.99 from a plain fit and 0.99 from X; chance is 0.50",
    ]
    assert "'sex': a large leak" in str(rise)
    assert '"fa-mixed">“sex”: a small leak' in fall._repr_html_()
    assert '"fa-bad">“sex”: a large leak' in rise._repr_html_()


def test_a_small_leak_above_a_plain_fits_is_not_the_milder_one():
    worse = scored(0.9, 0.52, 0.58)
    assert "leaks more of 'sex' than a plain fit does: 0.58 against 0.52" in str(worse)
    assert '"fa-bad">“sex”: a small leak' in worse._repr_html_()
    assert worse.to_json()["attributes"][0]["more_than_plain"] is True


def test_a_score_below_chance_is_no_success():
    below, level = (scored(0.8, 0.8, S, Verdict.NO_LEAK) for S in (0.41, 0.5))
    assert "'sex': inconclusive, with a score below chance" in str(below)
    assert "no extra safety" in below._repr_html_()
    assert '"fa-good"' not in below._repr_html_()
    assert '"fa-good">“sex”: no leak found' in level._repr_html_()


def test_an_audit_without_the_later_fields_still_loads_and_prints():
    stored = scored(0.6, 0.7, 0.8).to_json()
    first = ("name", "verdict", "measure", "n_rows", "chance", "on_S", "on_X")
    attributes = [{key: stored["attributes"][0][key] for key in first}]
    old = Audit.from_json(
        {"explained_variance": 0.5, "attributes": attributes, "advice": None, "seed": 0}
    )
    assert "0.80 from this fit, against 0.60 from X" in str(old)
    assert "plain fit" not in old._repr_html_()


@pytest.mark.parametrize(("S", "words"), [(0.58, "not clearly above"), (0.7, "own population")])
def test_the_advice_under_a_bound_compares_the_score_with_it(S, words):
    advice = advice_for(scored(0.9, 0.9, S).worst, spec_of(FairAA(max_leak=0.1)), constrained=True)
    assert "an expected score of 0.60" in advice
    assert words in advice


def test_the_plain_column_is_what_a_plain_model_scores(found, people):
    X = people[FEATURES]
    plain = audit(AA(3, random_state=0).fit(X), X, sensitive_features=people["sex"]).worst
    assert found.worst.on_plain.best.value == pytest.approx(plain.on_S.best.value, abs=0.02)
    assert found.worst.more_than_plain
    assert not plain.more_than_plain
    assert "leave out `equalize='means'`" in found.advice
    assert Audit.from_json(found.to_json()) == found


def test_the_explained_variance_by_group(found, fair, people):
    X = people[FEATURES].to_numpy()
    errors = pd.Series(np.square(X - fair.coefficients_ @ fair.archetypes_).sum(axis=1))
    spread = pd.Series(np.square(X - X.mean(axis=0)).sum(axis=1))
    expected = 1 - errors.groupby(people["sex"]).sum() / spread.groupby(people["sex"]).sum()
    shares = {each.group: each.explained_variance for each in found.worst.by_group}
    assert shares == pytest.approx(expected.to_dict(), abs=1e-6)


def test_gaps_that_the_model_ignores_count_in_no_groups_variance():
    rng = np.random.default_rng(3)
    X, z = rng.dirichlet([0.5] * 3, 200) @ rng.normal(size=(3, 5)), np.arange(200) % 2
    X[::3, 0] = np.nan
    model = FairAA(2, missing="ignore", equalize="means", **QUICK).fit(X, sensitive_features=z)
    errors = np.nansum(np.square(X - model.coefficients_ @ model.archetypes_), axis=1)
    spread = np.nansum(np.square(X - np.nanmean(X, axis=0)), axis=1)
    groups = audit(model, X, sensitive_features=z).worst.by_group
    expected = 1 - np.bincount(z, errors) / np.bincount(z, spread)
    assert [each.explained_variance for each in groups] == pytest.approx(expected, abs=1e-5)


def test_equal_rows_have_no_variance_to_explain(fair, people):
    equal = people[:100].assign(visits=1, calls=1, noise=1)
    assert [each.explained_variance for each in audit(fair, equal).worst.by_group] == [0, 0]


def test_a_kernels_variance_by_group_counts_what_the_landmarks_miss(people):
    X, one = people[FEATURES][:200], np.arange(200) % 2
    with pytest.warns(UserWarning, match="landmarks capture only"):
        model = KernelAA(3, n_landmarks=5, **QUICK).fit(X)
    twice = audit(
        model, pd.concat([X, X], ignore_index=True), sensitive_features=np.r_[one, 1 - one]
    )
    shares = [each.explained_variance for each in twice.worst.by_group]
    assert shares == pytest.approx([model.explained_variance_ratio_] * 2, abs=1e-6)


def test_the_rows_whose_leading_archetype_depends_on_their_group(found, fair, people):
    other = people["sex"].map({"f": "m", "m": "f"})
    changed = fair.transform(people[FEATURES], sensitive_features=other)
    expected = np.mean(np.argmax(changed, axis=1) != fair.coefficients_.argmax(axis=1))
    assert found.worst.leading_changes == pytest.approx(expected)
    assert expected > 0.05


def test_the_telling_feature_is_named_with_its_known_score(found):
    [telling] = found.worst.telling_features
    assert telling.name == "visits"
    assert telling.score.low < 0.784 < telling.score.high  # P(Binomial(3, 0.7) ≥ 2)


@pytest.mark.parametrize("missing", ["mean", "ignore"])
def test_the_pattern_of_gaps_is_part_of_X(missing):
    rng = np.random.default_rng(1)
    X, z = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"]), np.arange(300) % 2
    X.loc[z == 1, "b"] = np.nan
    sex = audit(AA(3, missing=missing, **QUICK).fit(X), X, sensitive_features=z).worst
    assert sex.on_X.linear.value == 1
    assert sex.telling_features[0].name == "gaps in b"


def test_the_outcomes_accuracy_and_parity_gap(found, fair, people):
    y, outcome = people["hired"], found.outcome

    def gap(values):
        return np.ptp(pd.Series(values).groupby(people["sex"]).mean())

    assert outcome.chance == pytest.approx(1 - y.mean())
    assert outcome.parity_gaps == pytest.approx({"sex": gap(y)})
    for matrix, (linear, _) in [
        (people[FEATURES], outcome.on_X),
        (fair.coefficients_, outcome.on_S),
    ]:
        guesses = cross_val_predict(LogisticRegression(C=100), matrix, y)
        assert linear.score.value == pytest.approx(np.mean(guesses == y), abs=0.02)
        assert linear.parity_gaps["sex"] == pytest.approx(gap(guesses), abs=0.05)
    assert [each.name for each in found.attributes] == ["sex"]
    assert outcome.sentence() in " ".join(str(found).split())
    assert "selection ratio by" in found._repr_html_()


def test_the_outcomes_auc_and_selection_rates(found, people):
    y, linear = people["hired"], found.outcome.on_X[0]
    chances = cross_val_predict(LogisticRegression(), people[FEATURES], y, method="predict_proba")
    assert linear.auc.value == pytest.approx(roc_auc_score(y, chances[:, 1]), abs=0.01)
    selected = pd.Series(chances[:, 1]).rank(method="first", pct=True) > 0.8
    rates = {x: rate.value for x, rate in linear.disparities["sex"].selection_rates.items()}
    assert rates == pytest.approx(selected.groupby(people["sex"]).mean().to_dict(), abs=0.02)
    assert (found.outcome.positive, found.outcome.top) == ("True", 0.2)


def test_an_outcome_by_name_or_by_its_values(fair, people):
    some = people[:150]
    X, sex, hired = some[FEATURES], some["sex"], some["hired"]
    answers = [
        audit(fair, X.assign(sex=sex), outcome=hired),
        audit(fair, X.assign(hired=hired), sensitive_features=sex.to_numpy(), outcome="hired"),
        audit(fair, dd.from_pandas(some, npartitions=2), outcome="hired"),
    ]
    assert answers[0].outcome.on_S
    assert answers[0].outcome == answers[1].outcome == answers[2].outcome


def test_a_continuous_outcome_and_attribute():
    rng = np.random.default_rng(2)
    X = rng.random((400, 2))
    model = AA(4, **QUICK).fit(X)
    outcome = audit(model, X, sensitive_features={"age": X[:, 0]}, outcome=X[:, 0]).outcome
    assert outcome.measure == "R²"
    assert outcome.on_X[0].score.value > 0.99
    # The outer quarters of a uniform variable have means 0.75 apart, and its sd is 1/√12.
    assert outcome.on_X[0].parity_gaps["age"] == pytest.approx(0.75 * 12**0.5, abs=0.1)


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        ("visits", "is a feature of the model"),
        ("sex", "is a sensitive attribute too"),
        ("hird", "no column 'hird'"),
        (["hired", "sex"], "has 2 values"),
        (np.zeros((1_200, 2)), "one value for each row"),
    ],
)
def test_a_mistaken_outcome_is_named(fair, people, outcome, message):
    with pytest.raises(InputError, match=message):
        audit(fair, people.drop(columns="hired"), outcome=outcome)
