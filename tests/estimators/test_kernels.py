"""KernelAA and FairKernelAA, against objectives computed from the dense kernel matrix."""

import json
import pickle
import warnings

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls
from scipy.spatial.distance import cdist
from sklearn.datasets import make_moons
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel

from fairaa_dask import FairAA, FairKernelAA, KernelAA, load
from fairaa_dask.cli import main
from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.estimators.base import result_of

pytestmark = pytest.mark.usefixtures("few_trees")
X, z = make_moons(90, noise=0.1, random_state=0)
NEW = make_moons(20, noise=0.1, random_state=1)[0]
GRAM = rbf_kernel(X, gamma=0.5)
QUICK = {"random_state": 0, "n_init": 2}
RBF = {"kernel_params": {"gamma": 0.5}, **QUICK}
PASSES = {"fairaa.sample-rows": 200, "fairaa.span-bytes": 4096}


def dense_rss(gram, model):
    R = np.eye(len(gram)) - np.asarray(model.coefficients_) @ model.arch_coefficients_.toarray()
    return np.sum(R @ gram * R)


def dense_tss(gram):
    return gram.trace() - gram.sum() / len(gram)


def landmarks(model):
    feature_map = result_of(model).model.feature_map
    return feature_map.landmarks + feature_map.inputs.centre


@pytest.fixture(scope="module")
def rbf():
    return KernelAA(4, **RBF).fit(X)


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("rbf", {}),
        ("laplacian", {"gamma": 0.3}),
        ("chi2", {}),
        ("poly", {"degree": 2, "coef0": 0.5}),
        ("polynomial", {}),
        ("linear", {}),
        ("cosine", {}),
    ],
)
def test_all_rows_as_landmarks_give_the_dense_objective(name, params):
    rows = X - X.min(axis=0)
    model = FairKernelAA(3, lam=0.3, kernel=name, kernel_params=params, **QUICK)
    model.fit(rows, sensitive_features=z)
    gram = pairwise_kernels(rows, metric=name, **model.kernel_params_)
    rss, penalty = dense_rss(gram, model), np.sum(((z - z.mean()) @ model.coefficients_) ** 2)
    assert model.rss_ == pytest.approx(rss, rel=1e-4)
    assert model.objective_ == pytest.approx(rss + 0.3 * penalty, rel=1e-4)
    assert model.explained_variance_ratio_ == pytest.approx(1 - rss / dense_tss(gram), abs=1e-5)
    assert model.captured_variance_ > 0.9999
    assert_allclose(model.archetypes_, model.arch_coefficients_ @ rows, atol=1e-10)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("offset", [0.0, 1e8])
def test_a_linear_kernel_is_fair_aa(offset, standardize):
    rows, shared = X * [1, 5] + offset, {"standardize": standardize, "tol": 1e-9, **QUICK}
    linear = FairAA(3, equalize="means", **shared).fit(rows, sensitive_features=z)
    kernel = FairKernelAA(3, equalize="means", kernel="linear", **shared).fit(
        rows, sensitive_features=z
    )
    assert kernel.rss_ == pytest.approx(linear.rss_, rel=1e-5)
    assert_allclose(kernel.coefficients_, linear.coefficients_, atol=1e-3)
    assert kernel.group_gap_ < 1e-5


@pytest.mark.parametrize("name", ["rbf", "laplacian"])
def test_the_origin_and_the_units_do_not_matter_by_default(name):
    near, far = (KernelAA(3, kernel=name, **QUICK).fit(rows) for rows in (X, 1e3 * X + 1e10))
    assert far.rss_ == pytest.approx(near.rss_, rel=1e-5)


def test_a_wild_value_does_not_spoil_the_other_distances():
    rows = np.vstack([X, [[1e10, 0.0], [1e10, 1.0]]])
    model = KernelAA(4, **RBF).fit(rows)
    gram = np.exp(-0.5 * cdist(rows, rows, "sqeuclidean"))
    assert model.rss_ == pytest.approx(dense_rss(gram, model), rel=1e-4)


def test_the_default_width_is_the_mean_squared_distance():
    gamma = KernelAA(2, **QUICK).fit(X).kernel_params_["gamma"]
    assert gamma == pytest.approx(1 / cdist(X, X, "sqeuclidean").mean())


def test_weights_equal_repeated_rows():
    w = np.arange(len(X)) % 3
    weighted = KernelAA(3, random_state=0).fit(X, sample_weight=w)
    repeated = KernelAA(3, random_state=0).fit(X.repeat(w, axis=0))
    assert weighted.kernel_params_ == pytest.approx(repeated.kernel_params_)
    assert weighted.rss_ == pytest.approx(repeated.rss_, rel=1e-3)


def test_new_rows_get_their_nearest_mixture_in_the_feature_space(rbf):
    C = rbf.arch_coefficients_.toarray()
    G, B = C @ GRAM @ C.T, rbf_kernel(NEW, X, gamma=0.5) @ C.T
    root = np.linalg.cholesky(G)
    system = np.vstack([root.T, np.full(4, 1e4)])
    S = np.array([nnls(system, np.append(np.linalg.solve(root, b), 1e4))[0] for b in B])
    assert_allclose(rbf.transform(NEW), S, atol=1e-3)
    rss = len(NEW) + np.sum((S @ G - 2 * B) * S)
    expected = 1 - rss / dense_tss(rbf_kernel(NEW, gamma=0.5))
    assert rbf.score(NEW) == pytest.approx(expected, abs=1e-4)
    assert_allclose(rbf.transform(X), rbf.coefficients_, atol=1e-9)
    assert rbf.score(X) == pytest.approx(rbf.explained_variance_ratio_)


def of_matrices(A, B, gamma):
    return np.exp(-gamma * cdist(A, B, "sqeuclidean"))


def of_rows(a, b, gamma):
    return np.exp(-gamma * (a - b) @ (a - b))


@pytest.mark.parametrize("function", [of_matrices, of_rows])
def test_a_callable_in_either_convention_survives_a_store(function, rbf, tmp_path):
    model = KernelAA(4, kernel=function, **RBF).fit(X)
    assert model.rss_ == pytest.approx(rbf.rss_, rel=1e-5)
    model.save(tmp_path / "model.zarr")
    loaded = load(tmp_path / "model.zarr")
    with pytest.raises(InputError, match=r"set_params\(kernel="):
        loaded.transform(NEW)
    assert_allclose(loaded.set_params(kernel=function).transform(NEW), model.transform(NEW))


@pytest.mark.parametrize("d", [1, 2, 3, 4])
def test_a_dot_product_of_rows_is_not_taken_for_one_of_matrices(d):
    rows = np.random.default_rng(0).normal(size=(12, d))
    model = KernelAA(2, kernel=lambda a, b: (a @ b + 1) ** 2, **QUICK).fit(rows)
    assert model.rss_ == pytest.approx(dense_rss((rows @ rows.T + 1) ** 2, model), rel=1e-4)


def test_a_callable_sees_the_exact_values():
    def by_code(A, B):
        assert_array_equal(A, A.round())
        return GRAM[np.ix_(A[:, 0].astype(int), B[:, 0].astype(int))]

    codes = np.append(np.arange(90), 1)
    model = KernelAA(4, kernel=by_code, **QUICK).fit(codes[:, None])
    assert model.rss_ == pytest.approx(dense_rss(GRAM[np.ix_(codes, codes)], model), rel=1e-4)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_precomputed_matrix_is_the_named_kernel(dtype, rbf, tmp_path):
    model = KernelAA(4, kernel="precomputed", **QUICK).fit(GRAM.astype(dtype))
    assert model.rss_ == pytest.approx(rbf.rss_, rel=1e-4)
    model.save(tmp_path / "model.zarr")
    against_training = rbf_kernel(NEW, X, gamma=0.5)
    for each in (model, load(tmp_path / "model.zarr")):
        assert_allclose(each.transform(against_training), rbf.transform(NEW), atol=2e-3)
        assert each.score(GRAM) == pytest.approx(model.explained_variance_ratio_, abs=1e-4)
    with pytest.raises(InputError, match="expecting 90"):
        model.transform(rbf_kernel(NEW))


def test_a_precomputed_matrix_with_few_landmarks_counts_what_they_miss():
    model = FairKernelAA(4, equalize="means", kernel="precomputed", n_landmarks=12, **QUICK)
    model.fit(GRAM, sensitive_features=z)
    assert 0.9 < model.captured_variance_ < 0.999
    L = np.flatnonzero(result_of(model).model.feature_map.basis.any(axis=1))
    spanned = GRAM[:, L] @ np.linalg.solve(GRAM[np.ix_(L, L)], GRAM[L])
    rss = dense_rss(spanned, model)
    assert model.rss_ == pytest.approx(rss + GRAM.trace() - spanned.trace())
    assert model.score(GRAM, sensitive_features=z) == pytest.approx(1 - rss / dense_tss(spanned))


def lopsided():
    gram = GRAM.copy()
    gram[40, 41] += 0.3
    return gram


@pytest.mark.parametrize("n_landmarks", [None, 5])
@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (cdist(X, X), "not positive semi-definite"),
        (-GRAM, "not positive semi-definite"),
        (GRAM - np.diag(np.arange(90) == 40), "not positive semi-definite"),
        (lopsided(), "not symmetric"),
        (GRAM[:, :80], "square matrix in memory"),
        (da.from_array(GRAM), "square matrix in memory"),
    ],
)
def test_a_matrix_that_is_no_kernel_is_refused(matrix, message, n_landmarks):
    with pytest.raises(InputError, match=message):
        KernelAA(2, kernel="precomputed", n_landmarks=n_landmarks, **QUICK).fit(matrix)


@pytest.mark.parametrize(
    ("kernel", "params", "message"),
    [
        ("sigmoid", None, "positive semi-definite ones"),
        ("rbf", {"degree": 2}, "no parameter 'degree'; it takes gamma"),
        ("rbf", {"gamma": "scale"}, "gamma must be"),
        ("rbf", {"gamma": 0}, "gamma must be"),
        ("poly", {"degree": 2.5}, "degree must be"),
        ("poly", {"coef0": -1}, "coef0 must be"),
        ("chi2", None, "negative"),
        (cdist, None, "not positive semi-definite"),
        (lambda a, b: a[0] * b[1], None, "not symmetric"),
        (lambda a, b: a * b, None, "one number for two rows"),
        (lambda a, b: np.nan, None, "NaN"),
        (of_rows, None, "cannot be computed.*gamma"),
    ],
)
def test_a_bad_kernel_is_named(kernel, params, message):
    with pytest.raises(InputError, match=message):
        KernelAA(2, kernel=kernel, kernel_params=params).fit(X[:20])


@pytest.mark.parametrize("budget", [{}, PASSES], ids=["in memory", "passes"])
def test_few_landmarks_give_the_nystrom_objective_plus_the_missed_trace(budget):
    rows, groups = make_moons(800, noise=0.1, random_state=0)
    model = FairKernelAA(4, equalize="means", kernel_params={"gamma": 1.0}, n_landmarks=16, **QUICK)
    with dask.config.set(budget):
        model.fit(da.from_array(rows, (130, 1)), sensitive_features=groups)
    L, gram = landmarks(model), rbf_kernel(rows, gamma=1.0)
    cross = rbf_kernel(rows, L, gamma=1.0)
    spanned = cross @ np.linalg.solve(rbf_kernel(L, gamma=1.0), cross.T)
    missed = gram.trace() - spanned.trace()
    assert len(L) == 16
    assert model.rss_ == pytest.approx(dense_rss(spanned, model) + missed, rel=1e-6)
    assert model.captured_variance_ == pytest.approx(1 - missed / dense_tss(gram), abs=0.01)
    assert model.converged_
    assert model.group_gap_ < 1e-5
    assert (model.n_passes_ > 1) == bool(budget)


def test_landmarks_cover_a_rare_group_and_the_extremes():
    rows, groups = np.random.default_rng(0).normal(size=(3000, 2)), np.zeros(3000, int)
    rows[1234], groups[[7, 2500]] = 9.0, 1
    model = KernelAA(2, n_landmarks=24, **QUICK)
    with dask.config.set(PASSES):
        model.fit(rows, sensitive_features=groups)
    chosen = cdist(landmarks(model), rows).argmin(axis=1)
    assert 1234 in chosen
    assert groups[chosen].any()


def test_default_budgets_on_more_rows_than_the_sample():
    rows = np.random.default_rng(0).normal(size=(15_000, 2)).astype(np.float32)
    model = KernelAA(2, n_landmarks=32, **QUICK).fit(rows)
    assert model.n_passes_ > 3
    assert model.score(rows) == pytest.approx(model.explained_variance_ratio_)


@pytest.mark.parametrize(("n", "count"), [(1000, 1000), (1100, 512)])
def test_the_default_number_of_landmarks(n, count):
    rows = np.random.default_rng(0).normal(size=(n, 1))
    assert len(landmarks(KernelAA(1, **QUICK).fit(rows))) == count


@pytest.mark.parametrize("budget", [{}, PASSES], ids=["in memory", "passes"])
def test_poor_landmarks_warn_and_do_not_flatter_themselves(budget):
    rows = np.random.default_rng(0).normal(size=(1000, 8))
    model = KernelAA(2, kernel_params={"gamma": 50.0}, n_landmarks=100, tol=1e-3, **QUICK)
    with dask.config.set(budget), pytest.warns(DataWarning, match="100 landmarks capture only"):
        model.fit(rows)
    assert model.captured_variance_ < 0.11
    assert model.explained_variance_ratio_ < 0.01


@pytest.mark.parametrize("name", ["rbf", "linear", "poly", "cosine"])
def test_identical_rows_have_nothing_to_explain(name):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = KernelAA(2, kernel=name, **QUICK).fit(np.full((9, 2), 0.3))
    assert [str(each.message) for each in caught] == ["Every row of X is the same."]
    assert model.explained_variance_ratio_ == 1.0


@pytest.mark.parametrize("name", ["rbf", "poly"])
def test_missing_values_and_scaling_come_before_the_kernel(name):
    holed = X.copy()
    holed[3, 0] = np.nan
    filled = np.where(np.isnan(holed), np.nanmean(holed, axis=0), holed)
    for standardize in (False, True):
        model = KernelAA(3, kernel=name, missing="mean", standardize=standardize, **QUICK)
        model.fit(holed)
        seen = (filled - filled.mean(axis=0)) / np.nanstd(holed, axis=0) if standardize else filled
        gram = pairwise_kernels(seen, metric=name, **model.kernel_params_)
        assert model.rss_ == pytest.approx(dense_rss(gram, model), rel=1e-4)


@pytest.mark.parametrize("settings", [{}, {"kernel": "poly", "standardize": True, "blind": True}])
def test_a_saved_or_pickled_model_transforms_alike(settings, tmp_path):
    model = FairKernelAA(3, n_landmarks=30, **settings, **QUICK).fit(X, sensitive_features=z)
    model.save(tmp_path / "model.zarr")
    given = {} if settings else {"sensitive_features": z[:20]}
    for copy in (load(tmp_path / "model.zarr"), pickle.loads(pickle.dumps(model))):
        assert_allclose(copy.transform(NEW, **given), model.transform(NEW, **given), atol=1e-12)
        assert copy.kernel_params_ == model.kernel_params_
        assert copy.captured_variance_ == model.captured_variance_


@pytest.fixture
def fit_command(tmp_path):
    zarr.save_group(str(tmp_path / "in.zarr"), X=X, moon=z)
    words = ["fit", str(tmp_path / "in.zarr"), "-k", "4", "--out", str(tmp_path / "out.zarr")]
    return lambda more: CliRunner().invoke(main, [*words, "--seed", "0", *more.split()])


def test_the_command_takes_the_kernel_flags(fit_command, tmp_path):
    done = fit_command("--kernel rbf --gamma 0.5 --landmarks 40 --sensitive moon --no-audit --json")
    assert done.exit_code == 0, done.output
    facts, model = json.loads(done.stdout), load(tmp_path / "out.zarr")
    assert (facts["estimator"], facts["kernel_params"]) == ("FairKernelAA", {"gamma": 0.5})
    assert len(landmarks(model)) == 40
    assert facts["rss"] == pytest.approx(dense_rss(GRAM, model), rel=1e-3)


def test_the_summary_gives_the_width_and_the_share_and_warns(fit_command):
    done = fit_command("--kernel rbf --landmarks 2")
    assert done.exit_code == 0, done.output
    assert f"gamma = {1 / cdist(X, X, 'sqeuclidean').mean():.4g}" in done.stdout
    assert "2, which capture" in done.stdout
    assert "landmarks capture only" in done.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--gamma 1", "need --kernel"),
        ("--kernel sigmoid", "positive semi-definite"),
        ("--kernel precomputed", "Python only"),
        ("--kernel linear --gamma 1", "no parameter 'gamma'"),
        ("--kernel rbf --gamma -1", "gamma must be"),
        ("--kernel rbf --landmarks 0", "at least 1"),
    ],
)
def test_the_command_refuses_bad_kernel_flags(fit_command, flags, message):
    done = fit_command(flags)
    assert done.exit_code == 2
    assert message in done.stderr
