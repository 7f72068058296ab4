"""`significance` tests whether the rows have corners, or are only a cloud.

The null hypothesis is that the rows are elliptical, like a normal or a t distribution with any
axes. Once whitened, such rows point in every direction alike. So a cloud is made by giving each
whitened row a random direction while it keeps its length, and with that the data's tails.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral

import numpy as np
from scipy.spatial import KDTree
from sklearn.utils.extmath import randomized_svd

from fairaa_dask.errors import InputError
from fairaa_dask.estimators.base import Archetypes, result_of, set_result
from fairaa_dask.evaluation.groups import group_offsets, indicators
from fairaa_dask.fit.options import Spec
from fairaa_dask.fit.result import FitResult
from fairaa_dask.numerics.compiled import one_blas_thread
from fairaa_dask.numerics.design import Design, reciprocal
from fairaa_dask.records.significance import Significance
from fairaa_dask.solvers.alternation import Alternation, Iterate
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.sample import Sample
from fairaa_dask.solvers.starts.guesses import one_row_each

RESAMPLES = 199
_RESAMPLES_RANGE = (19, 99_999)
"""With fewer clouds no p-value could reach 0.05. More would only take longer."""
_ENOUGH_AS_GOOD = 10
"""The test stops once so many clouds have fitted as well as the rows, as Besag and Clifford do."""
_MOST_ROWS, _ROWS_PER_ARCHETYPE = 2_000, 50
"""The rows that are tested, which bound the time. A large K gets more."""
_FEWEST_ROWS = 20
_THIN = 0.01
"""A component with a smaller share of the tested variance is left out. It hardly counts in the
error, and once whitened it would only blur the others' shape."""
_STEPS = 8
"""The solver's steps in each fit. The test is valid for any number, and more add little power."""
_ROUNDS = 4
"""The rounds of whitening a cloud and restoring its rows' lengths, until both nearly hold."""
_CLUSTER_COMPONENTS, _NEIGHBOUR, _CLUSTERED = 3, 5, 0.88
"""Rows are clustered if, in so many components, that neighbour lies within this share of a cloud's
distance. Uniform noise has 0.96, and the penguins and Adult have 0.6 to 0.8."""
_STREAM = 0x516F
"""Joined to the seed, this makes the clouds independent of the fit's own draws."""


def significance(model: Archetypes, n_resamples: int = RESAMPLES) -> Significance:
    """Test whether the rows have corners for the archetypes to find, or are only a cloud.

    K archetypes are fitted to the rows' leading K − 1 principal components, and to clouds with the
    same spread and tails but no corners. Two archetypes fit any line, so at K = 2 the test is of
    whether the rows end more abruptly than normal ones. It uses up to 2,000 of the rows that the
    fit kept in memory, so X is not read, and it takes them as independent. The result is also
    kept as `model.significance_`, and `save` stores it.

    Parameters
    ----------
    model : AA or FairAA
        An estimator that was fitted in this process. For a fair one, the rows are first centred
        by group, so that the groups themselves do not count as structure.
    n_resamples : int, default 199
        The most clouds to draw. The smallest possible p-value is 1 / (n_resamples + 1).

    Returns
    -------
    Significance
        Print it, or use its `p_value`. A small one does not show that K is right.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask import AA, significance
    >>> X = np.random.default_rng(0).dirichlet([1] * 3, 300)
    >>> significance(AA(3, random_state=0).fit(X)).p_value
    0.005
    """
    result = with_significance(result_of(model), n_resamples)
    set_result(model, result)
    assert result.significance is not None
    return result.significance


def check_significance(spec: Spec, n_resamples: int = RESAMPLES) -> None:
    """Raise unless a fit of this kind can be tested."""
    least, most = _RESAMPLES_RANGE
    if not isinstance(n_resamples, Integral) or not least <= n_resamples <= most:
        raise InputError(f"The test takes {least} to {most:,} resamples, not {n_resamples!r}.")
    if obstacle := obstacle_to_test(spec):
        raise InputError(obstacle)


def obstacle_to_test(spec: Spec) -> str | None:
    """Say why a fit of this kind cannot be tested, if it cannot."""
    if spec.core.kernel:
        return "A kernel bends any cloud into a shape with corners, so `significance` cannot apply."
    return "`significance` needs at least two archetypes." if spec.core.K < 2 else None


def with_significance(result: FitResult, n_resamples: int = RESAMPLES) -> FitResult:
    """Return the result with the test of its rows."""
    check_significance(result.spec, n_resamples)
    if result.training is None:
        raise InputError(
            "A loaded or unpickled model holds no rows to test. Call significance after fit and "
            "before save, which stores it as significance_."
        )
    if (found := tested(result, n_resamples)) is None:
        raise InputError(
            f"`significance` needs {_FEWEST_ROWS} rows that vary, and two for each archetype."
        )
    return replace(result, significance=found)


def centres_groups(result: FitResult) -> bool:
    """Tell whether a fresh fit equalises the groups' means, which the test then takes off."""
    assert result.training is not None
    problem = result.training.problem
    return bool(problem.fairness.design.levels and np.isinf(problem.lam))


def is_clustered(result: FitResult) -> bool:
    """Tell whether a fresh fit's rows lie much nearer to their neighbours than a cloud's rows do.

    Clusters and categories are no cloud, and yet they need not have corners.
    """
    assert result.training is not None
    rng = np.random.default_rng([result.training.problem.seed, _STREAM])
    with one_blas_thread():
        X, w = _centred_rows(result, _MOST_ROWS, rng)
        if len(X) < _FEWEST_ROWS or not np.ptp(X, axis=0).any():
            return False
        W = _whitened_components(X, w, _CLUSTER_COMPONENTS)[0]
        sets = [W, *(_cloud(W, w, rng) for _ in range(_RESAMPLES_RANGE[0]))]
    own, *clouds = (np.median(KDTree(x).query(x, [1 + _NEIGHBOUR])[0]) for x in sets)
    return bool(W.shape[1] > 1 and own < min(*clouds, _CLUSTERED * np.mean(clouds)))


def tested(result: FitResult, n_resamples: int) -> Significance | None:
    """Test the rows of a fresh fit, unless they are too few or do not vary."""
    assert result.training is not None
    problem, K = result.training.problem, len(result.archetypes)
    rng = np.random.default_rng([problem.seed, _STREAM, K])
    with one_blas_thread():
        X, w = _centred_rows(result, max(_MOST_ROWS, _ROWS_PER_ARCHETYPE * K), rng)
        if len(X) < max(_FEWEST_ROWS, 2 * K) or not np.ptp(X, axis=0).any():
            return None
        W, deviations = _whitened_components(X, w, K - 1)
        measure: Callable[[np.ndarray], float] = partial(_flatness, w)
        if len(deviations) > 1:
            measure = partial(_unexplained, problem, w, deviations)
        observed, clouds, as_good = measure(W), list[float](), 0
        while len(clouds) < n_resamples and as_good < _ENOUGH_AS_GOOD:
            clouds.append(measure(_cloud(W, w, rng)))
            as_good += clouds[-1] <= observed
    stopped = as_good == _ENOUGH_AS_GOOD
    return Significance(
        p_value=as_good / len(clouds) if stopped else (as_good + 1) / (len(clouds) + 1),
        n_archetypes=K,
        n_rows=len(X),
        n_components=len(deviations),
        n_resamples=len(clouds),
        statistic=observed,
        expected=float(np.median(clouds)),
        within_groups=centres_groups(result),
    )


def _centred_rows(
    result: FitResult, most: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw rows in the fitted space, (rows, d), centred, with weights, (rows,), that sum to 1."""
    assert result.training is not None
    sample, problem = result.training.prepared.sample, result.training.problem
    # Outliers stay out, but not the rows beyond `accommodate`, since that cut would be an edge.
    rows = sample.rows
    w = (rows.w if result.model.outliers else rows.untrimmed_weights) / sample.probabilities
    w /= w.max()
    # A light row could be a corner as well as any, so it is kept only in proportion to its weight.
    usual = min(w @ w / w.sum(), np.quantile(w[w > 0], 0.9))
    kept = np.sort(rng.permutation(np.flatnonzero(usual * rng.random(len(w)) < w))[:most])
    rows, w = rows[kept], w[kept].clip(usual)
    X, w = problem.base.feature_map.embed(rows.X), w / w.sum()
    E = np.ones((len(X), 1))
    if centres_groups(result):
        E = np.hstack([E, indicators(problem.fairness.z(rows), problem.fairness.design)])
    X -= X[0].copy()  # so that equal rows have exactly no spread
    return X - E @ group_offsets(E, X, w), w


def _whitened_components(X: np.ndarray, w: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return X's leading components with unit variance, (rows, r), and their deviations, (r,).

    The deviations are scaled to a total variance of 1.
    """
    scaled = X * np.sqrt(w)[:, None]
    _, deviations, axes = randomized_svd(scaled, min(most, *X.shape), random_state=0)
    kept = deviations**2 >= _THIN * min(1, 10 / most) * (deviations @ deviations)
    deviations = deviations[kept]
    return _whitened(X @ axes[kept].T / deviations, w), deviations / np.linalg.norm(deviations)


def _whitened(Y: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Give Y, (rows, r), the mean 0 and the identity as its covariance, without turning it."""
    Y = Y - w @ Y
    variances, axes = np.linalg.eigh(Y.T * w @ Y)
    return np.asarray(Y @ (axes * reciprocal(np.sqrt(variances.clip(0))) @ axes.T))


def _cloud(W: np.ndarray, w: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw white rows like W, (rows, r), in random directions. On a line they are normal."""
    cloud, squares = rng.normal(size=W.shape), np.einsum("ij,ij->i", W, W)
    for _ in range(_ROUNDS if W.shape[1] > 1 else 0):
        cloud *= np.sqrt(squares * reciprocal(np.einsum("ij,ij->i", cloud, cloud)))[:, None]
        cloud = _whitened(cloud, w)
    return cloud if W.shape[1] > 1 else _whitened(cloud, w)


def _flatness(w: np.ndarray, W: np.ndarray) -> float:
    """Return the kurtosis less the squared skewness of white rows on a line, (rows, 1)."""
    y = W[:, 0]
    return float(w @ np.square(y * y) - (w @ (y * y * y)) ** 2)


def _unexplained(problem: Problem, w: np.ndarray, deviations: np.ndarray, W: np.ndarray) -> float:
    """Fit plain archetypes to white rows W, (rows, r), with these deviations. Return RSS/TSS."""
    n, none = len(W), problem.base.rows.none()
    design = Design.without_attributes(1.0)
    X = np.ascontiguousarray(W * deviations)
    sample = Sample(X, np.zeros((n, 0)), w, np.zeros(n, np.intp), design, (none, none))
    C = one_row_each(sample, _corner_rows(W, problem.K))
    run = Alternation(problem, sample, Iterate(C @ X, np.zeros((0, problem.K)), C), ridge=1e-7)
    run.run(_STEPS, 0.0)
    return max(0.0, run.rss)


def _corner_rows(W: np.ndarray, K: int) -> list[int]:
    """Choose K rows of W, (rows, r), each the farthest from the flat through those before it.

    Once that flat is the whole space, each is the farthest from the nearest of them.
    """
    remainders, nearest, chosen = np.c_[W, np.ones(len(W))], np.full(len(W), np.inf), []
    for k in range(K):
        lengths = np.einsum("ij,ij->i", remainders, remainders) if k <= W.shape[1] else nearest
        chosen.append(row := int(lengths.argmax()))
        if k < W.shape[1]:
            remainders -= np.outer(remainders @ remainders[row], remainders[row] / lengths[row])
        if W.shape[1] < K - 1:
            nearest = np.minimum(nearest, np.square(W - W[row]).sum(axis=1))
    return chosen
