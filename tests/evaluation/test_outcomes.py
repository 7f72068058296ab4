"""The figures for an outcome against fairlearn and scikit-learn, on the same predictions."""

from dataclasses import replace

import numpy as np
import pytest
from fairlearn import metrics
from scipy.special import expit
from scipy.stats import binomtest, norm
from sklearn.metrics import r2_score, roc_auc_score

from fairaa_dask.classifiers import ClassifierScores, Target
from fairaa_dask.errors import InputError
from fairaa_dask.evaluation.outcomes import Membership, OutcomeAuditor, Selection
from fairaa_dask.inputs.attributes import Attribute
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.records.audit import OutcomeAudit
from fairaa_dask.storage.codec import from_json

NAMES = np.array(["a", "b", "c"])


def judged(y, predictions, groups, w=None, labels=("no", "yes"), **selection):
    """Judge the `predictions` on X, on a plain fit and on this fit, or one for all three."""
    n, outcome = len(y), Attribute("hired", labels)
    rows = Rows(np.arange(n), np.zeros((n, 1)), y[:, None], np.ones(n) if w is None else w)
    target = replace(Target.of(outcome, 1.0 * y, rows, np.ones(n), 0), balanced=False)

    def scores(predicted):
        if not labels:
            estimate = target.estimate((predicted - y.mean()) / y.std())
        else:
            chances = predicted if predicted.ndim == 2 else np.c_[1 - predicted, predicted]
            estimate = replace(target.estimate(chances.argmax(axis=1)), auc=target.auc(chances))
        return ClassifierScores(estimate, estimate)

    draws, memberships = np.random.default_rng(9).random(n), {"g": Membership(NAMES, groups)}
    judge = OutcomeAuditor(outcome, target, memberships, Selection(**selection), draws)
    return judge.audit(*map(scores, (predictions * 3)[:3]))


def population(n, seed=0, groups=3):
    """The outcome, the chance that a model gives it, the group and a survey weight."""
    rng = np.random.default_rng(seed)
    z = rng.integers(groups, size=n)
    chances = expit(rng.normal(size=n) + 0.4 * z - 1.5)
    return (rng.random(n) < chances).astype(int), chances, z, rng.lognormal(0, 0.5, n)


def test_weighted_figures_are_fairlearns():
    y, chances, z, w = population(1_500)
    found = judged(y, [chances], z, w, top=0.3).on_S[0]
    assert found.auc.value == pytest.approx(roc_auc_score(y, chances, sample_weight=w))
    selected = chances > np.quantile(chances, 0.7, weights=w, method="inverted_cdf")
    given, own = {"sensitive_features": NAMES[z], "sample_weight": w}, found.disparities["g"]
    expected = {
        "selection_ratio": metrics.demographic_parity_ratio(y, selected, **given),
        "true_positive_gap": metrics.true_positive_rate_difference(y, selected, **given),
        "false_positive_gap": metrics.false_positive_rate_difference(y, selected, **given),
        "parity_gap": metrics.demographic_parity_difference(y, chances > 0.5, **given),
    }
    assert {x: getattr(own, x).value for x in expected} == pytest.approx(expected)
    for g, name in enumerate(NAMES):
        rate = metrics.selection_rate(y[z == g], selected[z == g], sample_weight=w[z == g])
        assert own.selection_rates[name].value == pytest.approx(rate)


def test_ties_are_split_at_random_and_rates_have_wilsons_interval():
    y, _, z, _ = population(900)
    z = np.sort(z)
    found = judged(y, [np.full(900, 0.3)], z).on_S[0]
    assert found.auc.value == pytest.approx(0.5)
    for g, rate in enumerate(found.disparities["g"].selection_rates.values()):
        n = int(np.sum(z == g))
        interval = binomtest(round(rate.value * n), n).proportion_ci(method="wilson")
        assert (rate.low, rate.high) == pytest.approx(interval)
        assert rate.low < 0.2 < rate.high


def test_the_intervals_hold_the_populations_values():
    y, chances, z, _ = population(400_000, groups=2)
    selected, given = chances > np.quantile(chances, 0.8), [(z == g) & (y == 1) for g in (0, 1)]
    truth = [
        roc_auc_score(y, chances),
        selected[z == 0].mean() / selected[z == 1].mean(),
        selected[given[1]].mean() - selected[given[0]].mean(),
    ]
    held = []
    for seed in range(1, 41):
        y, chances, z, w = population(600, seed, 2)
        found = judged(y, [chances], z, w).on_S[0]
        own = found.disparities["g"]
        scores = found.auc, own.selection_ratio, own.true_positive_gap
        held.append([x.low <= true <= x.high for x, true in zip(scores, truth, strict=True)])
    assert (np.mean(held, axis=0) >= 0.9).all()


def test_a_group_that_is_never_selected_and_one_without_positives():
    y, chances, z, _ = population(600, groups=2)
    own = judged(y * z, [chances * z], z).on_S[0].disparities["g"]
    assert own.selection_ratio.value == own.selection_ratio.low == 0
    assert 0 < own.selection_ratio.high < 0.1
    assert (own.four_fifths, own.true_positive_gap) == ("missed", None)


def test_the_sentence_says_what_is_gained_and_lost():
    y, chances, z, _ = population(6_000)
    noise = np.random.default_rng(1).random(len(y))
    found = judged(y, [chances, chances, noise], z)
    ratios = [x.disparities["g"].selection_ratio.value for x in found.best]
    assert (
        f"raises the selection ratio by 'g' from {ratios[0]:.2f} to {ratios[2]:.2f}"
        in found.sentence()
    )
    assert "lowers the true positive gap by 'g'" in found.sentence()
    areas = roc_auc_score(y, chances), roc_auc_score(y, noise)
    assert found.sentence().endswith(f"and lowers the AUC from {areas[0]:.2f} to {areas[1]:.2f}.")
    assert judged(y, [chances], z).sentence().count("makes no clear change") == 2


def test_a_continuous_outcome():
    _, chances, z, w = population(800)
    y = 50 * chances + np.random.default_rng(1).normal(0, 5, 800)
    found = judged(y, [50 * chances], z, w, labels=None)
    means = [np.average(50 * chances[z == g], weights=w[z == g]) for g in range(3)]
    gap = np.ptp(means) / np.sqrt(np.cov(y, aweights=w, ddof=0))
    assert found.on_S[0].score.value == pytest.approx(r2_score(y, 50 * chances, sample_weight=w))
    own = found.on_S[0].disparities["g"].parity_gap
    assert own.low < own.value == pytest.approx(gap)
    assert list(found.table()) == ["better model", "R²", "gap in mean prediction by 'g'"]


def test_three_classes_have_a_mean_auc_and_no_selection():
    rng = np.random.default_rng(2)
    y, z = rng.integers(3, size=(2, 500))
    chances = norm.cdf(np.eye(3)[y] + rng.normal(size=(500, 3)))
    chances /= chances.sum(axis=1, keepdims=True)
    found = judged(y, [chances], z, labels=(1, 2, 3))
    assert found.on_S[0].auc.value == pytest.approx(roc_auc_score(y, chances, multi_class="ovr"))
    assert list(found.table()) == ["better model", "AUC", "parity gap by 'g'"]


@pytest.mark.parametrize(
    ("labels", "positive", "expected"),
    [
        ((0, 1), None, "1"),
        (("Yes", "no"), None, "Yes"),
        (("approved", "denied"), None, "denied"),
        ((0.0, 1.0), "0", "0.0"),
    ],
)
def test_the_positive_class(labels, positive, expected):
    y, chances, z, _ = population(300)
    assert judged(y, [chances], z, labels=labels, positive=positive).positive == expected
    with pytest.raises(InputError, match="It is 'maybe', and the outcome has"):
        judged(y, [chances], z, labels=labels, positive="maybe")


def test_an_outcome_of_an_earlier_release_is_shown_as_it_was_stored():
    linear = {"model": "linear", "score": {"value": 0.8, "low": 0.7, "high": 0.9}}
    sources = {x: [linear | {"parity_gaps": {"g": 0.25}}] for x in ("on_X", "on_plain", "on_S")}
    stored = {"name": "hired", "measure": "accuracy", "n_rows": 99, "chance": 0.6, **sources}
    found = from_json(OutcomeAudit, stored)
    assert found.table()["parity gap by 'g'"] == ["0.250"] * 3
    assert "0.800 (0.70 to 0.90)" in "".join(found.lines())
