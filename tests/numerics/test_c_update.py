import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairaa_dask.numerics.c_update import lowest_rows, scores_along, update_C
from tests.oracles import assert_on_simplex, best_S


@pytest.mark.parametrize(("n", "d", "reach"), [(60, 2, 5), (60, 2, 0.2), (80, 30, 0.3), (5, 9, 1)])
def test_archetypes_reach_the_projection_on_the_hull(n, d, reach):
    rng = np.random.default_rng(0)
    X, targets = rng.normal(size=(n, d)), reach * rng.normal(size=(3, d))
    X = np.vstack([X, X[:10]])
    C = np.eye(3, len(X))
    A = C @ X
    for _ in range(20):
        C, A = update_C(X, np.eye(3), targets, C, A, A)
    assert_on_simplex(C)
    np.testing.assert_allclose(A, C @ X, atol=1e-12)
    np.testing.assert_allclose(A, best_S(targets, X)[0] @ X, atol=2e-4)


@given(st.lists(st.integers(-9, 9), min_size=1, max_size=60), st.integers(1, 25))
def test_lowest_rows_are_the_first_of_each_lowest_value(values, count):
    found = lowest_rows(np.array([values], float), count)[0]
    expected = np.unique(values, return_index=True)[1][:count]
    assert found.tolist() == [*expected, *[-1] * (count - len(expected))]


@given(st.integers(1, 9), st.sampled_from([1, 7, 513, 1100]), st.integers(1, 17))
def test_skinny_products_match_numpy(n, d, K):
    rng = np.random.default_rng(n)
    X, directions = rng.normal(size=(n, d)), rng.normal(size=(K, d))
    np.testing.assert_allclose(scores_along(directions, X), directions @ X.T, atol=1e-11)
