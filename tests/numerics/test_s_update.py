import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairaa_dask.numerics import s_update
from fairaa_dask.numerics.design import Design
from fairaa_dask.numerics.dual import newton_step
from fairaa_dask.numerics.moments import AttributeMoments
from fairaa_dask.numerics.s_update import RowProblem, scan_rows, solve_rows
from fairaa_dask.numerics.simd import pad
from tests.oracles import assert_on_simplex, best_S


def solve(X, A, ridge=1e-9, *, pivot=True, design=None, z=None, U=None, w=None, guess=None):
    design, K = design or Design.without_attributes(), len(A)
    problem = RowProblem.of(A, ridge)
    problem = problem if pivot else problem._replace(tables=None)
    z = design.complete(np.zeros((len(X), 0)) if z is None else z)
    shifts = pad(design.shifts(np.zeros((len(design.mean), K)) if U is None else U))
    S = pad(np.zeros((len(X), K)) if guess is None else guess)
    ES, H = np.zeros_like(shifts), np.zeros((len(design.blocks), K, S.shape[1]))
    w = np.ones(len(X)) if w is None else w
    solve_rows(*problem, design.layout, shifts, pad(X @ A.T), z, w, guess is not None, S, ES, H)
    assert not S[:, K:].any()
    return S[:, :K], design.ZS(ES[:, :K]), H


@pytest.mark.parametrize("pivot", [True, False])
@pytest.mark.parametrize(
    ("K", "d"), [(1, 3), (2, 1), (4, 6), (8, 10), (11, 12), (13, 14), (20, 25), (32, 40)]
)
def test_rows_match_a_convex_solver(K, d, pivot):
    rng = np.random.default_rng(K)
    X, A = rng.normal(size=(40, d)), rng.normal(size=(K, d))
    S = solve(X, A, pivot=pivot)[0]
    expected, objective = best_S(X, A)
    assert_on_simplex(S)
    np.testing.assert_allclose(S, expected, atol=5e-4)
    assert np.square(X - S @ A).sum() <= objective + 1e-6


@settings(max_examples=60)
@given(
    K=st.integers(1, 16) | st.sampled_from([24, 33, 64, 65, 130]),
    d=st.integers(1, 8) | st.just(40),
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


@pytest.mark.parametrize("pivot", [True, False])
@pytest.mark.parametrize("levels", [(2,), (5,), (0,), (3, 0, 2), (0, 0)])
def test_newton_step_solves_the_system_of_finite_differences(levels, pivot):
    rng, n, K = np.random.default_rng(0), 300, 4
    X, A, w = rng.normal(size=(n, 5)), 2 * rng.normal(size=(K, 5)), rng.uniform(0.5, 2, n)
    z = np.column_stack([rng.integers(g, size=n) if g else rng.normal(1, 2, n) for g in levels])
    z = z.astype(float)
    design = AttributeMoments.of(levels, z, w).design(balanced=True)
    U = 0.1 * rng.normal(size=(len(design.mean), K))

    def at(U):
        return solve(X, A, pivot=pivot, design=design, z=z, U=U, w=w)

    S, ZS, H = at(U)
    parts = [z[:, [u]] == np.arange(g) if g else z[:, [u]] for u, g in enumerate(levels)]
    stand_in = np.ones((n, 0 if any(levels) else 1))
    Z = ((np.hstack([*parts, stand_in]) - design.mean) * design.scale).T
    np.testing.assert_allclose(ZS, (Z * w) @ S, atol=1e-10)
    step = newton_step(design, H, ZS, 3.0, np.zeros((K, K)))
    curvature = (at(U - 1e-6 * step)[1] - at(U + 1e-6 * step)[1]) / 2e-6
    np.testing.assert_allclose(curvature + 3.0 * step, ZS, atol=1e-4 * np.abs(ZS).max())


def large_problem(K, d, levels=(3, 0), n=600):
    """Rows near the archetypes' hull, so that supports of all sizes occur, and their attributes."""
    rng = np.random.default_rng([K, d])
    A, w = rng.normal(size=(K, d)), rng.uniform(0.5, 2, n)
    X = rng.dirichlet(np.full(K, 0.5), n) @ A + 10 ** rng.uniform(-2, 0.5, (n, 1)) * rng.normal(
        size=(n, d)
    )
    z = np.column_stack([rng.integers(g, size=n) if g else rng.normal(1, 2, n) for g in levels])
    design = AttributeMoments.of(levels, z.astype(float), w).design(balanced=True)
    U = 0.02 * rng.normal(size=(len(design.mean), K))
    return X, A, {"design": design, "z": z.astype(float), "U": U, "w": w}


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize(
    ("K", "d", "levels"),
    [
        (13, 20, (3, 0)),
        (16, 20, (2,)),
        (20, 30, (80,)),
        (20, 4, (3, 0)),
        (64, 70, (2,)),
        (70, 12, (2,)),
        (210, 220, (2,)),
    ],
)
def test_rows_in_lanes_have_the_mixtures_and_sums_of_rows_solved_singly(K, d, levels, warm):
    X, A, fair = large_problem(K, d, levels, n=301)
    guess = solve(X, A + 0.05, 1e-3)[0] if warm else None
    found = solve(X, A, 1e-3, guess=guess, **fair)
    for ours, expected in zip(found, solve(X, A, 1e-3, pivot=False, **fair), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-8 * np.abs(expected).max())


@pytest.mark.parametrize(("K", "d"), [(13, 20), (32, 64), (20, 6)])
def test_few_rows_are_left_to_be_solved_singly(K, d, monkeypatch):
    left = []
    monkeypatch.setattr(s_update, "_solve_singly", lambda *args: left.extend(args[6]))
    X, A, _ = large_problem(K, d)
    solve(X, A, 1e-3)
    assert len(left) <= (0.1 * len(X) if d < K else 0)


@pytest.mark.parametrize(("K", "d"), [(13, 20), (24, 30), (20, 4)])
def test_a_mixture_does_not_depend_on_the_other_rows(K, d):
    X, A, _ = large_problem(K, d)
    S, order = solve(X, A, 1e-4)[0], np.random.default_rng(0).permutation(len(X))
    np.testing.assert_array_equal(solve(X[order], A, 1e-4)[0], S[order])
    np.testing.assert_allclose(solve(X[5:6], A, 1e-4)[0], S[5:6], atol=1e-9)
    X[:256:3] *= 1e200
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(solve(X, A, 1e-4)[0][256:], S[256:])


@pytest.mark.parametrize("fused", [0, np.inf])
@pytest.mark.parametrize(("K", "d"), [(4, 6), (12, 5), (13, 300), (20, 4)])
def test_a_scan_gives_the_sums_of_all_rows_however_they_were_solved(K, d, fused, monkeypatch):
    monkeypatch.setattr("fairaa_dask.numerics.s_update._FUSED_VALUES", fused)
    X, A, fair = large_problem(K, d)
    design, w, centre = fair["design"], fair["w"], np.arange(d, dtype=float)
    expected, ZS, expected_H = solve(X, A, pivot=False, **fair)
    W, shifts = np.hstack([pad(A.T), pad(-A.T)]), pad(design.shifts(fair["U"]))
    width = shifts.shape[1]
    products, S = np.empty((len(X), 2 * width)), np.empty((len(X), width))
    P, QT = np.zeros((width, width)), np.zeros((d, width))
    ES, H = np.zeros_like(shifts), np.zeros_like(expected_H)
    shared = *RowProblem.of(A, 1e-9), design.layout, shifts, centre, W
    scan_rows(*shared, X + centre, fair["z"], w, products, S, P, QT, ES, H)
    assert_on_simplex(S)
    np.testing.assert_allclose(products, X @ W, atol=1e-9)
    np.testing.assert_allclose(S[:, :K] @ A, expected @ A, atol=1e-5)
    np.testing.assert_allclose(P, (S.T * w) @ S, atol=1e-9)
    np.testing.assert_allclose(QT, (X.T * w) @ S, atol=1e-9)
    np.testing.assert_allclose(ES[:3].sum(axis=0), w @ S, atol=1e-9)
    np.testing.assert_allclose(design.ZS(ES[:, :K]), ZS, atol=1e-2)
