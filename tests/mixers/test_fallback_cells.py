"""Where many rows have categories that differ much by group, the default turns to cells."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from fairaa_dask import load
from tests.mixers.populations import fit, leak


def categories(n, seed=0):
    """Three one-hot variables, whose eight labels have quite other shares in the two groups."""
    rng, shares = np.random.default_rng(seed), np.random.default_rng(7).dirichlet([1] * 8, (3, 2))
    z = rng.integers(2, size=n)
    labels = [(rng.random((n, 1)) > each.cumsum(axis=1)[z]).sum(axis=1) for each in shares]
    return np.hstack([np.eye(8)[each] for each in labels]), z


def test_cells_hide_the_groups_and_are_stored(tmp_path):
    (X, z), (new, new_z) = categories(24_000), categories(8_000, 1)
    model = fit(X, z, K=9)
    S = model.transform(new, sensitive_features=new_z)
    assert 100 <= len(np.unique(S, axis=0)) <= 1_000
    assert "mixtures, which all groups share alike" in str(model.hiding_)
    assert leak(model, new, new_z) < 0.04
    errors = X - model.coefficients_ @ model.archetypes_
    assert model.rss_ == pytest.approx(np.square(errors).sum())

    model.save(tmp_path / "model")
    again = load(tmp_path / "model").transform(csr_array(new), sensitive_features=new_z)
    np.testing.assert_array_equal(again, S)
