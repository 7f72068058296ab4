"""Scores, intervals and verdicts against scikit-learn and the dense formulas."""

from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import balanced_accuracy_score, r2_score

from fairaa_dask.classifiers import Target, squared_mmd
from fairaa_dask.evaluation.auditor import verdict_of
from fairaa_dask.evaluation.choosing import elbow
from fairaa_dask.inputs.attributes import Attribute
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.records.audit import Probes, Score, Verdict


def target_of(z, w=None, groups=None):
    n = len(z)
    sample = Rows(np.arange(n), np.zeros((n, 1)), z[:, None], np.ones(n) if w is None else w)
    return Target.of(Attribute("z", groups), z, sample, np.ones(n), seed=0)


def test_scores_are_scikit_learns():
    rng = np.random.default_rng(0)
    z, w = rng.choice(3, 900, p=[0.7, 0.2, 0.1]), rng.uniform(0.5, 2, 900)
    guesses = np.where(rng.random(900) < 0.5, z, 0)
    expected = balanced_accuracy_score(z, guesses, sample_weight=w)
    assert target_of(z, w, (0, 1, 2)).estimate(guesses).value == pytest.approx(expected)
    target = target_of(rng.normal(size=900), w)
    guesses = target.y + rng.normal(0, 0.5, 900)
    expected = r2_score(target.y, guesses, sample_weight=w)
    assert target.estimate(guesses).value == pytest.approx(expected)


@pytest.mark.parametrize("continuous", [False, True])
def test_the_standard_error_is_the_spread_over_fresh_draws(continuous):
    rng, estimates = np.random.default_rng(1), []
    for _ in range(300):
        if continuous:
            target = target_of(z := rng.normal(size=400))
            guesses = (z / 2 + rng.normal(0, 0.5, 400) - z.mean()) / z.std()
        else:
            target = target_of((rng.random(400) < 0.2).astype(float), groups=(0, 1))
            guesses = np.where(rng.random(400) < 0.7, target.y, 1 - target.y)
        estimates.append(target.estimate(guesses))
    stated = np.mean([np.linalg.norm(each.influence) for each in estimates])
    assert stated == pytest.approx(np.std([each.value for each in estimates]), rel=0.15)


def dense_mmd(S, z):
    def mean(a, b):
        return np.exp(-cdist(S[z == a], S[z == b], "sqeuclidean")).mean()

    pairs = combinations(np.unique(z), 2)
    return np.mean([mean(a, a) + mean(b, b) - 2 * mean(a, b) for a, b in pairs])


def test_mmd_is_the_dense_statistic():
    rng = np.random.default_rng(2)
    z = rng.choice(3, 700, p=[0.6, 0.3, 0.1])
    S = np.array([rng.dirichlet([1 + group, 1, 1]) for group in z])
    assert squared_mmd(S, target_of(z, groups=(0, 1, 2))) == pytest.approx(dense_mmd(S, z))


def test_sampling_does_not_inflate_the_mmd():
    rng = np.random.default_rng(3)
    z = rng.integers(100, size=100_000)
    target = target_of(z, groups=tuple(range(100)))
    # Left uncorrected, 40 rows of each group would give about 0.013.
    assert squared_mmd(rng.dirichlet([1, 1, 1], len(z))[target.rows], target) < 0.003


@pytest.mark.parametrize(
    ("linear", "trees", "excess", "verdict"),
    [
        (0.9, 0.9, 0.021, Verdict.MORE_THAN_X),
        (0.521, 0.9, 0.019, Verdict.LINEAR),
        (0.519, 0.521, -0.3, Verdict.NONLINEAR),
        (0.519, 0.519, -0.3, Verdict.NO_LEAK),
        (0.5, 0.5, 0.1, Verdict.NO_LEAK),
    ],
)
def test_the_verdict_is_the_first_that_applies(linear, trees, excess, verdict):
    def above(low):
        return Score(low + 0.05, low, low + 0.1)

    assert verdict_of(Probes(above(linear), above(trees)), above(excess), 0.5) == verdict


@pytest.mark.parametrize(
    ("ks", "explained", "expected"),
    [
        (range(2, 8), [0.5, 0.75, 0.9, 0.905, 0.91, 0.912], 4),
        (range(1, 7), [0.0, 0.7, 0.85, 0.99, 0.991, 0.991], 4),
        ([8, 2, 6, 4], [0.92, 0.3, 0.9, 0.6], 6),
        (range(2, 7), [0.5, 0.9, 0.88, 0.91, 0.91], 3),
        (range(2, 8), [0.1, 0.2, 0.3, 0.4, 0.5, 0.6], None),
        (range(2, 11), 1 - 0.7 ** np.arange(2, 11), None),
        (range(2, 11), 1 - 1 / np.arange(2, 11), None),
        (range(3, 7), [0.9990, 0.9999, 1.0, 1.0], None),
        ([2, 3], [0.5, 0.9], None),
    ],
)
def test_elbow(ks, explained, expected):
    assert elbow(ks, explained) == expected
