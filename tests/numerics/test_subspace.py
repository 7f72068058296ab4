"""The leading axes of a matrix, against scikit-learn's."""

import numpy as np
import pytest
from sklearn.utils.extmath import randomized_svd

from fairaa_dask.numerics.wide.subspace import leading_svd


@pytest.mark.parametrize("shape", [(200, 40), (30, 90), (50, 4), (2, 5), (9, 1)])
def test_leading_axes_are_those_of_a_randomized_svd(shape):
    X = np.random.default_rng(0).normal(size=shape) * np.geomspace(1e3, 1, shape[1])
    _, values, axes = randomized_svd(X, 3, n_iter=4, random_state=0)
    found_values, found_axes = leading_svd(X, 3, steps=4)
    np.testing.assert_allclose(found_values, values)
    np.testing.assert_allclose(found_axes, axes, atol=1e-9)
