import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairaa_dask.numerics.design import Design
from fairaa_dask.numerics.dual import newton_step
from fairaa_dask.numerics.moments import AttributeMoments
from fairaa_dask.numerics.s_update import RowProblem, solve_rows
from fairaa_dask.numerics.simd import pad
from tests.oracles import assert_on_simplex, best_S


def solve(X, A, ridge=1e-9, *, maps=True, design=None, z=None, U=None, w=None, guess=None):
    design, K = design or Design.without_attributes(), len(A)
    problem = RowProblem.of(A, ridge, None if maps else 0)
    z = design.complete(np.zeros((len(X), 0)) if z is None else z)
    shifts = pad(design.shifts(np.zeros((len(design.mean), K)) if U is None else U))
    S = pad(np.zeros((len(X), K)) if guess is None else guess)
    ES, H = np.zeros_like(shifts), np.zeros((len(design.blocks), K, S.shape[1]))
    w = np.ones(len(X)) if w is None else w
    solve_rows(*problem, design.layout, shifts, pad(X @ A.T), z, w, guess is not None, S, ES, H)
    assert not S[:, K:].any()
    return S[:, :K], design.ZS(ES[:, :K]), H


@pytest.mark.parametrize("maps", [True, False])
@pytest.mark.parametrize(("K", "d"), [(1, 3), (2, 1), (4, 6), (8, 10), (11, 12), (20, 25)])
def test_rows_match_a_convex_solver(K, d, maps):
    rng = np.random.default_rng(K)
    X, A = rng.normal(size=(40, d)), rng.normal(size=(K, d))
    S = solve(X, A, maps=maps)[0]
    expected, objective = best_S(X, A)
    assert_on_simplex(S)
    np.testing.assert_allclose(S, expected, atol=5e-4)
    assert np.square(X - S @ A).sum() <= objective + 1e-6


@given(
    K=st.integers(1, 16),
    d=st.integers(1, 8),
    spread=st.sampled_from([0, 1, 3]),
    ridge=st.sampled_from([1e-2, 1e-6, 1e-9]),
    repeated=st.booleans(),
    warm=st.booleans(),
    seed=st.integers(0, 99),
)
def test_rows_are_optimal_however_bad_the_archetypes(K, d, spread, ridge, repeated, warm, seed):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(K, d)) * 10 ** (spread * rng.random((K, 1)))
    A[-1] = A[0] if repeated else A[-1]
    X = np.vstack([rng.normal(size=(300, d)), A])
    S = solve(X, A, ridge, guess=rng.dirichlet(np.ones(K), len(X)) if warm else None)[0]
    assert_on_simplex(S)
    gradient = (S @ A - X) @ A.T + ridge * S
    frank_wolfe = (gradient * S).sum(axis=1) - gradient.min(axis=1)
    assert frank_wolfe.max() <= 1e-3 * ridge + 1e-11 * np.square(A).sum(axis=1).max()


@pytest.mark.parametrize("maps", [True, False])
@pytest.mark.parametrize("levels", [(2,), (5,), (0,), (3, 0, 2), (0, 0)])
def test_newton_step_solves_the_system_of_finite_differences(levels, maps):
    rng, n, K = np.random.default_rng(0), 300, 4
    X, A, w = rng.normal(size=(n, 5)), 2 * rng.normal(size=(K, 5)), rng.uniform(0.5, 2, n)
    z = np.column_stack([rng.integers(g, size=n) if g else rng.normal(1, 2, n) for g in levels])
    z = z.astype(float)
    design = AttributeMoments.of(levels, z, w).design(balanced=True)
    U = 0.1 * rng.normal(size=(len(design.mean), K))

    def at(U):
        return solve(X, A, maps=maps, design=design, z=z, U=U, w=w)

    S, ZS, H = at(U)
    np.testing.assert_allclose(ZS, (design.expand(z).T * w) @ S, atol=1e-10)
    step = newton_step(design, H, ZS, 3.0, np.zeros((K, K)))
    curvature = (at(U - 1e-6 * step)[1] - at(U + 1e-6 * step)[1]) / 2e-6
    np.testing.assert_allclose(curvature + 3.0 * step, ZS, atol=1e-4 * np.abs(ZS).max())
