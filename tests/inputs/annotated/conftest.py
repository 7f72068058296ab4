import numpy as np
import pandas as pd
import pytest

from fairaa_dask import FairAA


@pytest.fixture
def anndata():
    return pytest.importorskip("anndata")


def text(values):
    """Labels as objects, since anndata 0.12.6 cannot write the text type of pandas 3."""
    return pd.Index(list(values), dtype=object)


@pytest.fixture
def X(people):
    """Counts with many zeros, and a run of rows that hold nothing else."""
    X = np.maximum(people[list("abcd")].to_numpy() - 5, 0)
    X[30:70] = 0
    return X


@pytest.fixture
def cells(anndata, X, people):
    """X is the data. The layer and the components have its shape, but other values."""
    columns = {"sex": pd.Categorical(people["sex"], text("fm")), "w": people["w"].to_numpy()}
    obs = pd.DataFrame(columns, text(f"cell{i}" for i in range(len(X))))
    var = pd.DataFrame(index=text("abcd"))
    return anndata.AnnData(X, obs, var, layers={"counts": 2 * X}, obsm={"X_pca": 3 * X})


@pytest.fixture
def assert_plain_model(X, people):
    """Compare a model with that of the plain numbers, times `factor`."""

    def check(model, factor=1):
        plain = FairAA(3, equalize="means", random_state=0, n_init=1)
        plain.fit(factor * X, sensitive_features=people["sex"], sample_weight=people["w"])
        np.testing.assert_allclose(model.archetypes_, plain.archetypes_, atol=1e-6)
        np.testing.assert_allclose(model.coefficients_, plain.coefficients_, atol=1e-6)
        return plain

    return check
