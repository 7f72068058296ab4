"""The audit and the sweep of fits that hide the attribute, and of continuous attributes."""

from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_score
from sklearn.tree import DecisionTreeClassifier

from fairaa_dask import AA, FairAA, audit, load, plot, sweep
from fairaa_dask.cli.sweep_summary import sweep_lines
from fairaa_dask.errors import DataWarning
from fairaa_dask.estimators.base import result_of
from fairaa_dask.fit.summary import summary_of
from fairaa_dask.records.audit import Audit, Score, Verdict
from tests.internals import change_result

QUICK = {"random_state": 0, "n_init": 1}


def counts(n, seed=0):
    """Tied rows, on which equal means write the group into the mixtures."""
    rng = np.random.default_rng(seed)
    z = rng.integers(2, size=n)
    return rng.binomial(4, 0.42 + 0.16 * z[:, None], (n, 3)).astype(float), {"sex": z}


def read_back(S, z):
    trees = DecisionTreeClassifier(min_samples_leaf=3, random_state=0)
    return cross_val_score(trees, S, z, cv=2, scoring="balanced_accuracy").mean()


@pytest.fixture(scope="module")
def sweeps():
    X, z = counts(1_000)
    options = {"sensitive_features": z, "fairness": [0, np.inf], "stability": 1, **QUICK}
    options["significance"] = False
    return [
        sweep(X, [2, 3, 4], equalize=x, audit=x == "auto", **options) for x in ("auto", "means")
    ]


@pytest.fixture
def hiding(sweeps):
    return copy(sweeps[0].model(3, np.inf)), *counts(1_000)


def test_a_default_fit_passes_its_audit_on_its_own_rows_and_on_new_ones(hiding):
    model, X, z = hiding
    own = audit(model, X, sensitive_features=z)
    assert (own.worst.finding, own.advice, own.worst.cautions()) == ("no leak found", None, [])
    assert own.worst.stated[0].score == model.hiding_.worst.score
    assert Audit.from_json(own.to_json()) == own
    X, z = counts(2_000, seed=1)
    new = audit(model, X, sensitive_features=z)
    assert not new.leak
    assert new.worst.stated is None


def test_it_warns_of_a_leak_on_rows_of_another_population(hiding):
    model, X, z = hiding
    found = audit(model, X + 2 * z["sex"][:, None], sensitive_features=z)
    assert found.worst.size == "large"
    assert "tried to hide 'sex'" in found.advice


def test_it_never_passes_what_the_fit_failed_to_hide(hiding):
    model, X, z = hiding
    failure = replace(model.hiding_.worst, score=Score(0.7, 0.66, 0.74))
    change_result(model, hiding=replace(model.hiding_, readings=(failure,)))
    found = audit(model, X, sensitive_features=z)
    assert (found.verdict, found.worst.size) == (Verdict.HELD_OUT, "moderate")
    assert "0.70 (0.66 to 0.74) for sex" in str(found)


def test_the_rows_of_an_unchecked_fit_cannot_clear_it():
    X, z = counts(150)
    model = FairAA(3, **QUICK).fit(X, sensitive_features=z)
    found = audit(model, X, sensitive_features=z)
    assert found.worst.finding.startswith("inconclusive")
    assert '"fa-good"' not in found._repr_html_()


def test_a_person_is_not_recognised_from_their_other_rows():
    X, z = counts(400)
    people = pd.DataFrame(X, columns=list("abc")).assign(**z, pid=np.arange(400) * 37 + 1_000)
    visits = pd.concat([people] * 8, ignore_index=True)
    model = FairAA(3, id="pid", **QUICK).fit(visits, sensitive_features="sex")
    assert read_back(model.coefficients_, visits["sex"]) > 0.8  # by recognising people
    found = audit(model, visits)
    assert (found.verdict, found.worst.n_rows) == (Verdict.NO_LEAK, 400)


@pytest.mark.parametrize(("tail", "sign"), [("highest", 1), ("lowest", -1)])
def test_a_tail_that_stands_out_is_a_leak_though_the_value_is_not_read(tail, sign):
    rng = np.random.default_rng(0)
    age, X = rng.uniform(20, 80, 4_000), rng.normal(size=(4_000, 2))
    X[:, 0] += 1.0 * (sign * (age - 50) > 28.2)
    found = audit(AA(3, **QUICK).fit(X), X, sensitive_features={"age": age}).worst
    assert found.on_S.best.value < 0.02
    assert found.verdict == Verdict.PART
    assert f"for the {tail} 3% of age" in found.comparison
    assert found.deciding.score.low < 0.69  # Φ(1/2), which the best classifier reaches


def test_the_audit_its_parity_gaps_and_the_pictures_use_the_fits_bands():
    rng = np.random.default_rng(0)
    X = rng.random((600, 2))
    age, hired = {"age": 20 + 60 * rng.random(600)}, X[:, 0] > 0.5
    model = FairAA(3, equalize="means", bands={"age": [25, 60]}, **QUICK)
    found = audit(model.fit(X, sensitive_features=age), X, sensitive_features=age, outcome=hired)
    bands = ("under 25", "25 to under 60", "60 and over")
    assert found.worst.bands == bands
    assert "the highest 3% of age" in found.worst.groups_left_out
    assert tuple(x.label for x in summary_of(result_of(model)).splits[0].groups) == bands
    rates = pd.Series(hired).groupby(np.digitize(age["age"], [25, 60])).mean()
    assert found.outcome.parity_gaps["age"] == pytest.approx(np.ptp(rates))


def test_k_is_chosen_as_with_equal_means(sweeps):
    hidden, means = sweeps
    for name in ("elbow_k", "held_out_error", "instability", "smallest_usage"):
        assert_allclose(hidden[name], means[name], atol=1e-8)
    assert hidden.suggested_k == means.suggested_k
    assert hidden.reason.startswith(means.reason)
    curves = [plot.elbow(each, ax=Figure().subplots()).lines[1].get_ydata() for each in sweeps]
    assert_allclose(*curves)
    assert "leak" not in means


def test_the_table_states_each_models_leak_and_cost(sweeps):
    hidden, means = sweeps
    model, cell = hidden.model(3, np.inf), hidden.sel(k=3, fairness=np.inf)
    score = model.hiding_.worst.score
    assert (cell.leak, cell.explained_variance_ratio) == (
        model.leak_,
        model.explained_variance_ratio_,
    )
    cost = means.model(3, np.inf).explained_variance_ratio_ - model.explained_variance_ratio_
    assert cell.hiding_cost.item() == pytest.approx(cost)
    assert hidden.leak.sel(fairness=0).isnull().all()
    for text in ("\n".join(sweep_lines(hidden)), hidden._repr_html_()):
        assert f"{score.low:.1%} to {score.high:.1%}" in text
    drawn = plot.tradeoff(hidden.sel(k=3), ax=Figure().subplots()).lines[-1].get_xdata()
    assert drawn[-1] == pytest.approx(score.value)


def test_a_model_from_a_stored_sweep_hides_the_attribute(sweeps, tmp_path):
    (X, z), scores = counts(3_000, seed=1), []
    for each in sweeps:
        part = each.sel(k=[3], fairness=[np.inf])
        part.save(tmp_path / "sweep.zarr", overwrite=True)
        loaded = load(tmp_path / "sweep.zarr")
        xr.testing.assert_identical(loaded, part)
        scores.append(
            read_back(loaded.model(3, np.inf).transform(X, sensitive_features=z), z["sex"])
        )
    assert scores[0] < 0.57
    assert scores[1] > 0.85


def test_a_group_outside_the_bound_is_named_wherever_the_bound_is(tmp_path):
    X, z = counts(1_500)
    z = {"site": np.where(np.arange(1_500) < 12, "Oslo", np.array(["Rome", "Bonn"])[z["sex"]])}
    options = {
        "max_leak": [0.05, 0.1],
        "audit": False,
        "stability": 0,
        "significance": False,
        **QUICK,
    }
    with pytest.warns(DataWarning, match="Oslo"):
        result = sweep(X, 3, sensitive_features=z, **options)
    result.drop_vars("leak_left_out").save(tmp_path / "older.zarr")
    for each in (result, load(tmp_path / "older.zarr")):
        assert "Oslo" in " ".join(sweep_lines(each))
        assert "Oslo" in each._repr_html_()
        assert "Oslo" in plot.tradeoff(each, ax=Figure().subplots()).get_xlabel()
