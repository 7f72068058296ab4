import numpy as np
import pandas as pd
import pytest

from fairaa_dask import AA
from tests.cli.conftest import command

__all__ = ["command"]


@pytest.fixture(scope="session")
def X():
    """120 rows of four features, around three corners."""
    rng = np.random.default_rng(0)
    X = rng.dirichlet([0.4] * 3, 120) @ rng.normal(0, 2, (3, 4)) + rng.normal(0, 0.1, (120, 4))
    X.flags.writeable = False
    return X


@pytest.fixture(scope="session")
def model(X):
    return AA(3, random_state=0, n_init=1).fit(X)


@pytest.fixture
def people(X):
    names = pd.Index([f"p{i}" for i in range(len(X))], name="person")
    return pd.DataFrame(X.copy(), names, list("abcd"))


@pytest.fixture(scope="session")
def agrees():
    """Compare what `describe` returned with NumPy, one variable and archetype at a time."""

    def check(described, S, Y, w=None, tolerance=1e-9):
        S, Y = np.asarray(S, float), np.asarray(Y, float).reshape(len(S), -1)
        w = np.ones(len(S)) if w is None else np.asarray(w, float)
        mean, correlation = np.full((2, S.shape[1], Y.shape[1]), np.nan)
        overall, count = np.full(Y.shape[1], np.nan), np.zeros(Y.shape[1], int)
        for j, column in enumerate(Y.T):
            rows = ~np.isnan(column) & (w > 0)
            count[j], y = rows.sum(), column[rows]
            for k, s in enumerate(S[rows].T if rows.any() else ()):
                overall[j] = np.average(y, weights=w[rows])
                if s.any():
                    mean[k, j] = np.average(y, weights=w[rows] * s)
                if np.ptp(s) and np.ptp(y):
                    c = np.cov(s, y - y[0], aweights=w[rows])
                    correlation[k, j] = c[0, 1] / np.sqrt(c[0, 0] * c[1, 1])
        expected = {"mean": mean, "correlation": correlation, "overall": overall, "count": count}
        for name, values in expected.items():
            found = described[name].values.reshape(values.shape)
            np.testing.assert_allclose(found, values, tolerance, tolerance, err_msg=name)
        ranks = described["rank"].values.reshape(mean.shape)
        for rank, r in zip(ranks, np.nan_to_num(correlation, nan=-2), strict=True):
            assert sorted(rank) == list(range(1, len(r) + 1))
            assert (np.diff(r[rank.argsort()]) <= tolerance).all()

    return check
