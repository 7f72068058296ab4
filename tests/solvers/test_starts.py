"""The search for a basin, on corners that are known, and with any number of threads."""

import dask
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from fairaa_dask import AA, FairAA
from fairaa_dask.solvers import alternation


def mixtures(n, d, K, noise):
    rng = np.random.default_rng(0)
    corners = rng.normal(size=(K, d))
    return rng.dirichlet([0.3] * K, n) @ corners + rng.normal(0, noise, (n, d)), corners


@pytest.mark.parametrize(("d", "K"), [(30, 12), (100, 4)], ids=["many corners", "reduced"])
def test_one_start_finds_every_corner(d, K):
    X, corners = mixtures(1000, d, K, 0.1)
    found = AA(K, n_init=1, random_state=0).fit(X).archetypes_
    assert sorted(cdist(found, corners).argmin(axis=1)) == list(range(K))


@pytest.mark.parametrize("gaps", [0, 0.03])
def test_threads_that_share_the_sample_change_no_bit(gaps, monkeypatch):
    X, _ = mixtures(301, 6, 3, 0.1)
    X[np.random.default_rng(1).random(X.shape) < gaps] = np.nan

    def fitted(threads):
        model = FairAA(3, equalize="means", missing="ignore", n_init=1, random_state=0)
        with dask.config.set(num_workers=threads):
            return model.fit(X, sensitive_features=np.arange(len(X)) % 2)

    whole = fitted(2)
    monkeypatch.setattr(alternation, "_SHARED_STEP", 0.0)
    alone, shared = fitted(1), fitted(2)
    np.testing.assert_array_equal(shared.coefficients_, alone.coefficients_)
    assert shared.rss_ == pytest.approx(whole.rss_, rel=1e-5)
