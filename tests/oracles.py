"""The model written densely, as the paper has it, to compare the package against."""

import cvxpy as cp
import numpy as np


def mixture(n=3000, d=5, K=3, groups=2, noise=0.1, seed=0):
    """Noisy mixtures of K corners, whose shares differ by group."""
    rng = np.random.default_rng(seed)
    corners = 3 * rng.normal(size=(K, d))
    z = rng.integers(groups, size=n)
    shares = rng.gamma(rng.uniform(0.3, 1.0, (groups, K))[z])
    shares /= shares.sum(axis=1, keepdims=True)
    return shares @ corners + noise * rng.normal(size=(n, d)), z


def corners(d=5, K=3, seed=0):
    """The corners of `mixture` for the same arguments."""
    return 3 * np.random.default_rng(seed).normal(size=(K, d))


def dense_Z(z, w=None, *, balanced=False):
    """The paper's Z for one attribute, or with `balanced` the one that `fairness` stands for."""
    w = np.ones(len(z)) if w is None else w
    if z.dtype.kind == "f":
        Z = z[None] - np.average(z, weights=w)
        return Z / np.sqrt(np.average(Z[0] ** 2, weights=w)) if balanced else Z
    one_hot = (z == np.unique(z)[:, None]).astype(float)
    shares = np.average(one_hot, axis=1, weights=w)[:, None]
    if len(one_hot) == 2:
        Z = (one_hot - shares)[1:]
        return Z / np.sqrt(shares.prod()) if balanced else Z
    return (one_hot - shares) / (np.sqrt(shares) if balanced else 1)


def gap(S, z, w=None):
    w = np.ones(len(z)) if w is None else w
    if z.dtype.kind == "f":
        return np.abs(dense_Z(z, w, balanced=True) * w @ S).max() / w.sum()
    means = [np.average(S[z == g], axis=0, weights=w[z == g]) for g in np.unique(z)]
    return np.abs(means - np.average(S, axis=0, weights=w)).max()


def rss(model, X, w=None):
    """From S and C, in the data's own units."""
    residual = X - np.asarray(model.coefficients_) @ (model.arch_coefficients_ @ X)
    return float(np.sum((np.ones(len(X)) if w is None else w) @ residual**2))


def best_S(X, A, Z=None, lam=np.inf, w=None):
    """The S update by a general convex solver. Returns S and the objective."""
    w = np.ones(len(X)) if w is None else w
    S = cp.Variable((len(X), len(A)), nonneg=True)
    objective = cp.sum_squares(cp.multiply(np.sqrt(w)[:, None], X - S @ A))
    constraints = [cp.sum(S, axis=1) == 1]
    if Z is not None and lam == np.inf:
        constraints.append((Z * w) @ S == 0)
    elif Z is not None:
        objective += lam * cp.sum_squares((Z * w) @ S)
    problem = cp.Problem(cp.Minimize(objective), constraints)
    problem.solve(solver=cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11)
    return S.value, problem.value


def best_C(X, S, w):
    """The C update by a general convex solver. Returns C and the weighted error."""
    C = cp.Variable((S.shape[1], len(X)), nonneg=True)
    A = cp.Variable((S.shape[1], X.shape[1]))
    error = cp.sum_squares(cp.multiply(np.sqrt(w)[:, None], X - S @ A))
    problem = cp.Problem(cp.Minimize(error), [cp.sum(C, axis=1) == 1, A == C @ X])
    problem.solve(solver=cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11)
    return C.value, problem.value


def assert_on_simplex(rows, atol=1e-9):
    rows = rows.toarray() if hasattr(rows, "toarray") else np.asarray(rows)
    assert rows.min() >= 0
    np.testing.assert_allclose(rows.sum(axis=1), 1, atol=atol, rtol=0)
