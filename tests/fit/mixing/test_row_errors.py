"""Each row's squared error, against dense NumPy."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy.sparse import random_array
from sklearn.metrics.pairwise import rbf_kernel

from fairaa_dask import AA, FairAA, KernelAA, load
from fairaa_dask.cli import main
from fairaa_dask.errors import InputError
from tests.oracles import mixture

pytestmark = pytest.mark.usefixtures("few_trees")
X, Z = mixture(400, 4, groups=2)
QUICK = {"n_init": 1, "random_state": 0, "keep_errors": True}
MEANS = {"equalize": "means"}


@pytest.mark.parametrize(
    ("params", "lazy"),
    [
        ({}, False),
        ({}, True),
        ({"max_leak": 0.2}, True),
        (MEANS | {"missing": "ignore"}, False),
        (MEANS | {"trim": 0.05}, True),
    ],
)
def test_errors_are_the_residuals_and_add_up_to_the_rss(params, lazy, tmp_path):
    x, w = X.copy(), np.random.default_rng(0).integers(1, 4, len(X))
    x[::7, 1] = np.nan if "missing" in params else x[::7, 1]
    given = da.from_array(x, (150, 4)) if lazy else x
    model = FairAA(3, **params, **QUICK).fit(given, sensitive_features=Z, sample_weight=w)
    expected = np.nansum((x - np.asarray(model.coefficients_) @ model.archetypes_) ** 2, axis=1)
    assert_allclose(model.squared_errors_, expected, atol=1e-9)
    assert_allclose(model.squared_errors(given, sensitive_features=Z), expected, atol=1e-9)
    model.save(tmp_path / "r")
    assert_allclose(load(tmp_path / "r").squared_errors_, expected, atol=1e-9)
    stored = xr.open_zarr(tmp_path / "r", consolidated=False)
    counted = ~stored["outlier"].values if "trim" in params else 1
    assert (w * counted) @ stored["squared_error"].values == pytest.approx(model.rss_, rel=1e-6)


def test_a_kernel_s_errors_include_what_the_landmarks_miss():
    model = KernelAA(3, kernel_params={"gamma": 0.02}, n_landmarks=15, **QUICK).fit(X)
    assert model.squared_errors_.sum() == pytest.approx(model.rss_, rel=1e-6)
    exact = KernelAA(3, kernel_params={"gamma": 0.02}, **QUICK).fit(X[:100])
    R = np.eye(100) - exact.coefficients_ @ exact.arch_coefficients_.toarray()
    expected = (R @ rbf_kernel(X[:100], gamma=0.02) @ R.T).diagonal()
    assert_allclose(exact.squared_errors_, expected, atol=1e-5)
    with pytest.raises(InputError, match="precomputed kernel"):
        KernelAA(3, kernel="precomputed", **QUICK).fit(rbf_kernel(X))


def test_sparse_rows_and_no_request():
    x = random_array((200, 300), density=0.05, format="csr", rng=0)
    model = AA(3, n_init=1, random_state=0).fit(x)
    assert model.squared_errors_ is None
    expected = np.square(x.toarray() - model.coefficients_ @ model.archetypes_).sum(axis=1)
    assert_allclose(model.squared_errors(x), expected, atol=1e-9)


def test_the_commands_export_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(X, columns=list("abcd")).to_csv("x.csv", index=False)
    for command in (
        "fit x.csv -k 3 --standardize --keep-errors --out r",
        "export r --out s.csv",
        "export r --what shuffled --out shuffled.csv",
        "transform r x.csv --keep-errors --out t.csv",
    ):
        assert CliRunner().invoke(main, command).exit_code == 0
    model = load("r")
    residual = (X - np.asarray(model.coefficients_) @ model.archetypes_) / X.std(axis=0)
    for table in map(pd.read_csv, ("s.csv", "t.csv")):
        assert_allclose(table["squared_error"], np.square(residual).sum(axis=1), atol=1e-4)
    assert "squared_error" not in pd.read_csv("shuffled.csv")
