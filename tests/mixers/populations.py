"""Known populations from which tests draw new rows, and classifiers that the package does not use.

Each population is a function of the number of rows and a seed, and returns X and the groups.
"""

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.neighbors import KDTree

from fairaa_dask import FairAA

FAST = {"n_init": 1, "tol": 1e-3, "random_state": 0}
_SPREADS = np.array([2.0, 1.5, 1.0, 0.3])


def fit(X, z, K=3, weights=None, **params):
    return FairAA(K, **FAST | params).fit(X, sensitive_features=z, sample_weight=weights)


def alike(n, seed=0, groups=2):
    """The groups do not differ."""
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, 4)) * _SPREADS, rng.integers(groups, size=n)


def shifted(n, seed=0):
    X, z = alike(n, seed)
    return X + z[:, None] * [3.0, 1.0, 0.0, 0.0], z


def spreads(n, seed=0, groups=2):
    """The means are equal, and the last group is three times as wide as the first."""
    X, z = alike(n, seed, groups)
    return X * (1 + 2 * z / (groups - 1))[:, None], z


def counts(n, seed=0):
    """Small counts, so that most rows are tied with many others."""
    rng = np.random.default_rng(seed)
    z = rng.integers(2, size=n)
    return rng.poisson(np.array([[1.0, 0.6, 1.5], [1.6, 1.0, 0.9]])[z]) * 1.0, z


def clusters(n, seed=0):
    """Four tight clusters, which the groups fill in other shares."""
    rng = np.random.default_rng(seed)
    z = rng.integers(2, size=n)
    shares = np.array([[0.45, 0.3, 0.15, 0.1], [0.15, 0.2, 0.25, 0.4]])
    cluster = (rng.random((n, 1)) > shares.cumsum(axis=1)[z]).sum(axis=1)
    centres = np.array([[0, 0, 0], [5, 0, 1], [0, 4, 0], [3, 3, -1]])
    return centres[cluster] + 0.25 * rng.normal(size=(n, 3)), z


def panel(people, visits, seed=0):
    """A table in which each person, `pid`, has nearly the same row at every visit."""
    X, z = spreads(people, seed)
    person = np.tile(np.arange(people), visits)
    X = X[person] + 0.05 * np.random.default_rng([seed, 1]).normal(size=(len(person), 4))
    return table(X, z[person]).assign(pid=person + 10**6 * seed)


def table(X, z):
    return pd.DataFrame(X, columns=list("abcdefgh")[: X.shape[1]]).assign(sex=z)


def read_back(S, z):
    """The better balanced accuracy of a forest and of nearest neighbours, on halves of the rows."""
    S, z, half = np.asarray(S), np.unique(z, return_inverse=True)[1], len(z) // 2
    forest = ExtraTreesClassifier(10, min_samples_leaf=10, class_weight="balanced", random_state=0)
    near = z[KDTree(S[:half]).query(S[half:], 25, return_distance=False)]
    votes = (near[:, :, None] == np.arange(z.max() + 1)).sum(axis=1) / np.bincount(z[:half])
    guesses = forest.fit(S[:half], z[:half]).predict(S[half:]), votes.argmax(axis=1)
    return max(balanced_accuracy_score(z[half:], each) for each in guesses)


def leak(model, X, z):
    """How far above chance the groups are read from the mixtures of these rows."""
    return read_back(model.transform(X, sensitive_features=z), z) - 1 / len(np.unique(z))
