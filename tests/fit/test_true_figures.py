"""Every reported figure is the one that X and the returned factors give, or the fit says not."""

import warnings
from functools import partial

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import pairwise_kernels

from fairaa_dask import AA, FairAA, FairKernelAA, KernelAA
from fairaa_dask.errors import DataWarning, InputError
from tests.oracles import gap, mixture, rss

pytestmark = pytest.mark.usefixtures("few_trees")
X, Z = mixture(600, 4)
IN_PASSES = {"fairaa.sample-rows": 200, "fairaa.span-bytes": 8_000}


def powers(low, high):
    return st.integers(low, high).map(lambda n: 10.0**n)


def drawn_rows(n, scale, offset, wild):
    x = X[:n] + offset
    x[7, 2] += wild
    return x * scale


def drawn_weights(n, unit):
    return np.random.default_rng(0).integers(1, 4, n) * unit


def fit_with_warnings(model, *args, **kwargs):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(*args, **kwargs)
    return " ".join(str(each.message) for each in caught)


@given(
    estimator=st.sampled_from([AA, partial(FairAA, equalize="means")]),
    scale=powers(-30, 30),
    offset=st.just(0.0) | powers(0, 7),
    wild=st.just(0.0) | powers(3, 9),
    weight_unit=powers(-30, 30),
    in_passes=st.booleans(),
)
@example(AA, 1.0, 0.0, 1e9, 1.0, False)
@example(AA, 1.0, 0.0, 1e9, 1.0, True)
@example(FairAA, 1e-30, 1e7, 0.0, 1e30, True)
@example(FairAA, 1e30, 0.0, 1e9, 1e-30, False)
@example(FairAA, 1.0, 0.0, 1e9, 1.0, True)
@settings(max_examples=12)
def test_linear_figures(estimator, scale, offset, wild, weight_unit, in_passes):
    x, w = drawn_rows(len(X), scale, offset, wild), drawn_weights(len(X), weight_unit)
    model = estimator(3, trim=0, n_init=1, random_state=0)
    with dask.config.set(IN_PASSES if in_passes else {}):
        said = fit_with_warnings(model, x, sensitive_features=Z, sample_weight=w)

    error, tss = rss(model, x, w), np.sum(w @ (x - np.average(x, axis=0, weights=w)) ** 2)
    assert model.rss_ == pytest.approx(error, rel=1e-5, abs=0)
    assert model.objective_ == model.rss_
    assert estimator is FairAA or model.loss_[-1] == model.rss_
    assert model.explained_variance_ratio_ == pytest.approx(1 - error / tss, abs=1e-8)
    score = model.score(x, sensitive_features=Z, sample_weight=w)
    assert score == pytest.approx(1 - error / tss, abs=1e-8)
    assert model.group_gap_ == pytest.approx(gap(model.coefficients_, Z, w), abs=1e-9)
    if getattr(model, "equalize", None) == "means":
        assert model.group_gap_ <= 1e-5 or "constraint ZS = 0" in said


@given(
    estimator=st.sampled_from([KernelAA, FairKernelAA, partial(FairKernelAA, equalize="means")]),
    kernel=st.sampled_from(["rbf", "laplacian", "poly", "cosine", "linear"]),
    scale=powers(-8, 8),
    offset=st.just(0.0) | powers(0, 7),
    wild=st.just(0.0) | powers(3, 9),
    weight_unit=powers(-6, 6),
)
def test_kernel_figures(estimator, kernel, scale, offset, wild, weight_unit):
    x, z, w = drawn_rows(80, scale, offset, wild), Z[:80], drawn_weights(80, weight_unit)
    model = estimator(3, kernel=kernel, trim=0, n_init=1, random_state=0)
    try:
        said = fit_with_warnings(model, x, sensitive_features=z, sample_weight=w)
    except InputError as error:
        said = str(error)
    if "cannot tell the rows apart" in said:
        assert kernel in ("poly", "cosine")
        return

    seen = x - np.median(x, axis=0) if kernel in ("rbf", "laplacian", "linear") else x
    gram = pairwise_kernels(seen, metric=kernel, **model.kernel_params_).astype(np.longdouble)
    residual = np.eye(80) - model.coefficients_ @ model.arch_coefficients_.toarray()
    centring = np.eye(80) - w / w.sum()
    error, tss = (float(w @ ((M @ gram) * M).sum(axis=1)) for M in (residual, centring))
    assert model.rss_ == pytest.approx(error, rel=1e-3, abs=0) or "may be off" in said
    assert model.explained_variance_ratio_ == pytest.approx(1 - error / tss, abs=1e-4)
    assert model.group_gap_ == pytest.approx(gap(model.coefficients_, z, w), abs=1e-9)
    if getattr(model, "equalize", None) == "means":
        assert model.group_gap_ <= 1e-5 or "constraint ZS = 0" in said


def test_the_error_beside_a_wild_value_counts_the_observed_cells():
    x = drawn_rows(len(X), 1.0, 0.0, 1e9)
    x[::9, 0] = np.nan
    model = FairAA(3, trim=0, missing="ignore", n_init=1, random_state=0)
    with dask.config.set(IN_PASSES):
        fit_with_warnings(model, x, sensitive_features=Z)
    error = np.nansum(np.square(x - model.inverse_transform(model.coefficients_)))
    assert model.rss_ == pytest.approx(error, rel=1e-5)


@pytest.mark.parametrize(
    ("x", "settings"),
    [
        (X, {"kernel_params": {"gamma": 1e-14}}),
        (X * 1e-8, {"kernel_params": {"gamma": 1.0}}),
        (np.add(X, [1e7, 0, 0, 0]), {"kernel": "cosine"}),
    ],
    ids=["tiny gamma", "tiny unit", "offset"],
)
def test_a_kernel_that_cannot_tell_the_rows_apart_is_refused(x, settings):
    with pytest.raises(InputError, match="cannot tell the rows apart"):
        FairKernelAA(3, **settings).fit(x[:100], sensitive_features=Z[:100])


def test_the_score_of_a_precomputed_kernel_comes_with_a_warning():
    gram = pairwise_kernels(X[:120], metric="rbf")
    model = KernelAA(3, kernel="precomputed", random_state=0).fit(gram[:100, :100])
    with pytest.warns(DataWarning, match="may be too high"):
        model.score(gram[100:, :100])


def test_the_score_of_rows_far_from_the_fit():
    model, far = AA(3, random_state=0).fit(X), X + 1e9
    error = np.square(far - model.inverse_transform(model.transform(far))).sum()
    assert model.score(far) == pytest.approx(1 - error / (len(X) * X.var(axis=0).sum()), rel=1e-5)


def test_an_unmet_constraint_is_named():
    with dask.config.set(IN_PASSES), pytest.warns(ConvergenceWarning, match="constraint ZS = 0"):
        FairAA(3, equalize="means", max_iter=1, random_state=0).fit(X, sensitive_features=Z)


@pytest.mark.parametrize("strength", [{}, {"lam": 1.0}, {"fairness": 10.0}], ids=str)
@pytest.mark.parametrize("far", ["one cell", "one group"])
def test_a_fair_fit_of_far_values_converges(far, strength):
    x = X.copy()
    x[7 if far == "one cell" else Z == 1, 2] += 1e6
    model = FairAA(5, equalize="means", trim=0, random_state=0, n_init=2, **strength)
    fit_with_warnings(model, x, sensitive_features=Z)
    assert model.converged_
    assert model.rss_ == pytest.approx(rss(model, x), rel=1e-6)
    assert strength or gap(model.coefficients_, Z) <= 1e-5


@pytest.mark.parametrize(
    ("x", "weight", "cause"),
    [
        (X, 1e-200, "weights add up to"),
        (X, 1e200, "weights add up to"),
        (X * 1e-200, 1.0, "too small"),
        (X * 1e100, 1.0, "too large"),
    ],
)
def test_magnitudes_beyond_double_precision_are_refused(x, weight, cause):
    with pytest.raises(InputError, match=cause):
        FairAA(3).fit(x, sensitive_features=Z, sample_weight=np.full(len(X), weight))


@pytest.mark.parametrize("value", [-2147483648, -999, 9.969209968386869e36, 123456789])
@pytest.mark.parametrize(
    "wrap",
    [np.asarray, np.float32, lambda x: da.from_array(x, 100), lambda x: pd.DataFrame(x)],
    ids=["NumPy", "float32", "Dask", "frame"],
)
def test_an_undeclared_wild_value_is_named(value, wrap):
    x = X.copy()
    x[123, 2] = value
    warned = pytest.warns(DataWarning, match=r"code for a missing value.*in column '?2")
    with dask.config.set(IN_PASSES), warned:
        AA(2, n_init=1, random_state=0).fit(wrap(x))


def test_cells_of_a_grid_that_never_have_data_are_named():
    field = xr.DataArray(X.reshape(-1, 2, 2).copy(), dims=("time", "y", "x"), name="sst")
    field[:, 1, 0] = -32768
    with pytest.warns(DataWarning, match=r"-32768 looks like a code.*sst\[y=1, x=0\]"):
        AA(2, random_state=0).fit(field, sample_dims="time")


def test_the_zeros_of_a_sparse_column_are_not_called_wild():
    x = X.copy()
    x[:, 0] = 0
    x[:3, 0] = 0.5, 0.5001, 0.9
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataWarning)
        assert AA(2, n_init=1, random_state=0).fit(x).converged_


def test_skewed_and_counted_values_are_not_called_wild():
    rng = np.random.default_rng(0)
    x = np.column_stack(
        [rng.lognormal(8, 1.5, 5000), rng.integers(100, size=5000), rng.random(5000)]
    )
    x[:, 2] = x[:, 2] < 0.001
    assert not fit_with_warnings(AA(3, random_state=0), x)


def test_a_column_that_empties_every_row_is_named():
    frame = pd.DataFrame(X, columns=list("abcd")).assign(c=np.nan)
    with pytest.raises(InputError, match="Column 2 of X is missing in every row"):
        AA(3, missing="drop").fit(frame.to_numpy())
    with pytest.warns(DataWarning, match="Left out 'c': it has no values"):
        AA(3, missing="drop").fit(frame)
