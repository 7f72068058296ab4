"""`nearest` against all the distances, from dense NumPy."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import rbf_kernel

from fairaa_dask import AA, FairAA, KernelAA, nearest
from fairaa_dask.errors import InputError

QUICK = {"random_state": 0, "n_init": 1}


def check(found, distances, n, tolerance=1e-9):
    """Compare with the distances, of shape (K, rows), in which NaN marks a row that is dropped."""
    order = np.argsort(distances, axis=1, kind="stable")[:, :n]
    assert found["archetype"].tolist() == np.arange(len(order)).repeat(n).tolist()
    assert found["rank"].tolist() == list(range(1, n + 1)) * len(order)
    assert found["sample"].tolist() == order.ravel().tolist()
    expected = np.take_along_axis(distances, order, axis=1).ravel()
    np.testing.assert_allclose(found["distance"], expected, atol=tolerance)


@pytest.fixture(scope="module")
def kernel_model(X):
    return KernelAA(3, kernel="rbf", kernel_params={"gamma": 0.1}, **QUICK).fit(X)


@settings(max_examples=15)
@given(
    chunks=st.tuples(st.integers(15, 240), st.integers(2, 4)),
    block_bytes=st.integers(500, 9_000),
    n=st.integers(1, 40),
)
def test_any_chunking_gives_the_same_rows(model, kernel_model, X, chunks, block_bytes, n):
    twice = np.vstack([X, X])  # so that every distance is tied
    with dask.config.set({"fairaa.span-bytes": block_bytes}):
        found, by_kernel = (
            nearest(x, da.from_array(twice, chunks), n) for x in (model, kernel_model)
        )
    check(found, cdist(model.archetypes_, twice), n)
    pd.testing.assert_frame_equal(by_kernel, nearest(kernel_model, twice, n))


def test_sparse_rows(model, X):
    thinned = X * (abs(X) > 1)
    check(nearest(model, scipy.sparse.csr_array(thinned)), cdist(model.archetypes_, thinned), 5)


def test_distances_are_in_the_fitted_space_and_need_no_attribute(people):
    people["a"] = np.exp(people["a"] + 5)
    model = FairAA(3, standardize=True, log=["a"], missing="error", **QUICK)
    model.fit(people.assign(sex=np.arange(120) % 2), sensitive_features="sex")
    model.set_archetype_names(["x", "y", "z"])
    rows, A = people.to_numpy(copy=True), model.archetypes_.copy()
    rows[:, 0], A[:, 0] = np.log1p(rows[:, 0]), np.log1p(A[:, 0])
    found = nearest(model, people, 2)
    check(found, cdist(A / rows.std(axis=0), rows / rows.std(axis=0)), 2)
    assert list(found) == ["archetype", "archetype_name", "rank", "distance", "sample", "person"]
    assert found["person"].tolist() == people.index[found["sample"]].tolist()
    assert found["archetype_name"].tolist() == list("xxyyzz")


def test_a_kernels_distances_count_what_its_landmarks_do_not_span(kernel_model, X):
    new, C = X + np.random.default_rng(0).normal(0, 1, X.shape), kernel_model.arch_coefficients_
    lengths = np.diag(C @ rbf_kernel(X, gamma=0.1) @ C.T)
    squares = 1 - 2 * C @ rbf_kernel(X, new, gamma=0.1) + lengths[:, None]
    check(nearest(kernel_model, new), np.sqrt(squares), 5, 1e-3)


def test_a_precomputed_kernel(X):
    model = KernelAA(3, kernel="precomputed", **QUICK).fit(X @ X.T)
    check(nearest(model, X @ X.T), cdist(model.arch_coefficients_ @ X, X), 5, 1e-4)


@pytest.mark.parametrize("missing", ["drop", "mean", "ignore"])
def test_a_row_does_not_come_near_by_lacking_values(X, missing):
    gappy = X.copy()
    gappy[::3, 1:] = np.nan
    model = AA(3, missing=missing, **QUICK).fit(gappy)
    filled = gappy if missing == "drop" else np.where(np.isnan(gappy), np.nanmean(gappy, 0), gappy)
    found = nearest(model, gappy, 70)
    check(found, cdist(model.archetypes_, filled), 70)
    if missing != "drop":
        assert found["n_missing"].tolist() == (3 * (found["sample"] % 3 == 0)).tolist()
        assert "column's mean" in found.attrs["note"]


def test_a_grid_names_its_dates_and_land_is_no_gap(X):
    time = pd.date_range("2001-01-01", periods=len(X))
    cells = np.c_[X, np.full((len(X), 2), np.nan)].reshape(-1, 2, 3)
    field = xr.DataArray(cells, {"time": time}, ("time", "lat", "lon"))
    model = AA(3, **QUICK).fit(field, sample_dims="time")
    found = nearest(model, field.chunk(time=50))
    check(found, cdist(model.archetypes_[:, :4], X), 5)
    assert found["time"].tolist() == time[found["sample"]].tolist()
    assert "n_missing" not in found


def test_n_is_checked_and_may_exceed_the_rows(model, X):
    check(nearest(model, X[:2]), cdist(model.archetypes_, X[:2]), 2)
    for n in (0, 1.5, True, None):
        with pytest.raises(InputError, match="whole number"):
            nearest(model, X, n)
    with pytest.raises(InputError, match="expecting 4 features"):
        nearest(model, X[:, :3])
