"""Codes for missing values are named in every kind of input, and the advice makes them gaps."""

import ast
import os
import re
import shlex
import warnings
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from fairaa_dask import AA, KernelAA, describe, load
from fairaa_dask.cli import main
from fairaa_dask.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

N = 400
QUICK = {"random_state": 0, "n_init": 1, "max_iter": 2}


def said(X, kind=AA, **params):
    """Fit, and return each warning of a code under the code that it names."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        kind(2, **QUICK, **params).fit(X)
    texts = [str(each.message) for each in caught if "looks like a code" in str(each.message)]
    return {float(text.split()[0]): text for text in texts}


def advised(text):
    """The parameters that a warning gives for Python."""
    call = ast.parse(f"f({', '.join(re.findall('`(.*?)`', text))})", mode="eval").body
    return {each.arg: ast.literal_eval(each.value) for each in call.keywords}


def coded(rng, values, code, share=0.08):
    return np.where(rng.random(np.shape(values)) < share, code, values)


def genotypes(d=12):
    """The last markers are so rare that nobody has two copies."""
    rng = np.random.default_rng(0)
    return coded(rng, rng.binomial(2, [0.4] * (d - 2) + [0.01] * 2, (N, d)), -1).astype(np.int8)


SUSPECTS = {
    "one genotype": (lambda r: coded(r, r.binomial(2, 0.4, N), -1), {-1}),
    "inbred lines": (lambda r: coded(r, 2 * r.binomial(1, 0.4, N), -1), {-1}),
    "genotypes with 9": (lambda r: coded(r, r.binomial(2, 0.4, (N, 5)), 9), {9}),
    "answers": (lambda r: coded(r, r.integers(1, 6, N), -1), {-1}),
    "counts": (lambda r: coded(r, r.poisson(1, (N, 4)), -1), {-1}),
    "ages": (lambda r: coded(r, r.integers(18, 90, N), -7), {-7}),
    "readings": (lambda r: coded(r, r.normal(900, 200, N), -200), {-200}),
    "temperatures": (lambda r: coded(r, r.normal(10, 9, N), -200), {-200}),
    "yes, no, refused": (lambda r: coded(r, coded(r, r.integers(1, 3, N), 7), 9), {7, 9}),
    "incomes": (
        lambda r: coded(r, coded(r, r.integers(9000, size=N), 77777), 99999),
        {77777, 99999},
    ),
    "signs": (lambda r: r.choice([-1, 1], (N, 5)), set()),
    "votes": (lambda r: r.choice([-1, 0, 1], (N, 5)), set()),
    "a scale about 0": (lambda r: r.integers([-2, -2, -2, -1], 3, (N, 4)), set()),
    "a scale without 0": (lambda r: r.choice([-2, -1, 1, 2], N), set()),
    "a thin tail": (lambda r: np.rint(r.normal(2, 1, (N, 6))).clip(-1), set()),
    "balances": (lambda r: np.rint(r.normal(300, 400, (N, 5))), set()),
    "a fee among zeros": (lambda r: coded(r, np.zeros(N), -25), set()),
    "a fee and payments": (
        lambda r: coded(r, coded(r, np.zeros(N), r.integers(99, size=N)), -25),
        set(),
    ),
    "steps of 25": (lambda r: 25 * r.integers(-1, 8, N), set()),
    "total losses": (lambda r: r.normal(0, 0.6, N).clip(-1), set()),
    "a scale to 9": (lambda r: r.integers(1, [8, 9, 10], (N, 3)), set()),
    "odd answers": (lambda r: r.choice([1, 3, 5, 7, 9], N), set()),
    "sparse counts": (lambda r: r.negative_binomial(1, 0.5, (N, 200)), set()),
    "percentages": (lambda r: r.integers(100, size=N), set()),
}


@pytest.mark.parametrize("case", SUSPECTS)
def test_codes_are_named_and_real_values_are_not(case):
    rng, (draw, codes) = np.random.default_rng(1), SUSPECTS[case]
    assert set(said(np.column_stack([draw(rng), rng.normal(size=N)]))) == codes


@pytest.mark.parametrize(
    "given",
    [
        np.asarray,
        csr_array,
        pd.DataFrame,
        lambda X: da.from_array(X, 150),
        lambda X: zarr.create_array({}, data=X),
    ],
    ids=["numpy", "sparse", "frame", "dask", "zarr"],
)
def test_the_advice_gives_the_model_of_the_data_with_gaps(given):
    X = genotypes()
    [(code, text)] = said(given(X)).items()
    assert code == -1
    assert "and 7 more" in text
    gapped = np.where(X == -1, np.nan, X)
    params = advised(text) | {"missing": "ignore"}
    assert not said(given(X), **params)
    model = AA(2, **QUICK, **params).fit(given(X))
    expected = AA(2, **QUICK, missing="ignore").fit(given(gapped))
    assert_allclose(model.archetypes_, expected.archetypes_, atol=1e-6)
    assert_allclose(model.transform(given(X)), expected.transform(given(gapped)), atol=1e-6)


@pytest.mark.usefixtures("in_passes")
@pytest.mark.parametrize("code", [-1, 0])
def test_a_wide_sparse_matrix_in_passes(code):
    rng = np.random.default_rng(0)
    X = coded(rng, rng.binomial(2, 0.1, (700, 260)), -1, 0.02)
    model = AA(2, **QUICK, na=code, missing="mean").fit(csr_array(X))
    expected = AA(2, **QUICK, missing="mean").fit(np.where(np.isin(X, code), np.nan, X))
    assert model.rss_ == pytest.approx(expected.rss_, rel=1e-3)


def test_a_description_leaves_out_the_models_codes():
    X = genotypes()
    model = AA(2, **QUICK, na=-1, missing="ignore").fit(X)
    xr.testing.assert_allclose(describe(model, X), describe(model, np.where(X < 0, np.nan, X)))


def test_a_value_that_is_real_in_another_column_stays_there():
    rng = np.random.default_rng(0)
    X = np.column_stack([coded(rng, rng.integers(1, 6, N), -1), rng.choice([-1, 1], N)])
    params = advised(said(X)[-1])
    assert params == {"na": ["0=-1"], "missing": "ignore"}
    gapped = np.where((X == -1) & [True, False], np.nan, X)
    expected = AA(2, **QUICK, missing="ignore").fit(gapped)
    assert_allclose(AA(2, **QUICK, **params).fit(X).archetypes_, expected.archetypes_)


@pytest.mark.parametrize(
    ("dtype", "code"), [("f4", -999.9), ("f4", 9.969209968386869e36), ("f8", -3003.450012207031)]
)
def test_the_advice_spells_a_code_exactly(dtype, code):
    X = np.random.default_rng(0).random((N, 2)).astype(dtype)
    X[:9, 0] = code
    [text] = said(X).values()
    assert not said(X, **advised(text))


def test_the_advice_suits_a_kernel_and_a_logged_column():
    X = genotypes()[:100]
    assert not said(X, KernelAA, **advised(said(X, KernelAA)[-1]))
    assert set(said(X, log=list(range(12)))) == {-1}


def run(line):
    done = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


@pytest.mark.parametrize("name", ["in.npy", "in.nc", "in.h5ad", "in.csv"])
def test_the_commands_advice_works_and_is_remembered(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = genotypes()
    if name == "in.h5ad":
        index = [pd.Index(map(str, range(size)), dtype=object) for size in X.shape]
        tables = (pd.DataFrame(index=each) for each in index)
        pytest.importorskip("anndata").AnnData(csr_array(X), *tables).write_h5ad(name)
    np.save("in.npy", X)
    xr.DataArray(X, name="X").to_netcdf("in.nc")
    pd.DataFrame(X).add_prefix("rs").to_csv("in.csv", index=False)
    fit = f"fit {name} -k 2 --seed 0 --n-init 1 --no-audit --out r.zarr --overwrite"
    [advice] = re.findall(r"-1 looks like a code.* give (.*)[.]", run(fit))
    flags = advice.replace(" and ", " ")
    assert "looks like a code" not in run(f"{fit} {flags}")
    model = load("r.zarr")
    assert model.archetypes_.min() > -0.01
    run(f"transform r.zarr {name} --out s.zarr")
    assert_allclose(zarr.open_array("s.zarr/coefficients"), model.coefficients_, atol=1e-5)


def test_a_checkpoint_is_not_resumed_with_other_codes(tmp_path):
    params = QUICK | {"missing": "ignore", "checkpoint": tmp_path / "saved"}
    AA(2, na=-1, **params).fit(genotypes())
    with pytest.raises(InputError, match="codes in na"):
        AA(2, na=[-1, 2], **params).fit(genotypes())


@pytest.mark.parametrize(("na", "cause"), [("?", "only numbers"), ("age=9", "column 'age'")])
def test_a_marker_that_cannot_apply_is_refused(na, cause):
    with pytest.raises(InputError, match=cause):
        AA(2, na=na).fit(genotypes())


@pytest.mark.skipif("FAIRAA_DATA" not in os.environ, reason="FAIRAA_DATA is not set")
def test_the_codes_of_a_health_survey():
    file = Path(os.environ["FAIRAA_DATA"]) / "nhanes" / "nhanes_2015_2016.csv"
    if not file.exists():
        pytest.skip(f"{file} is absent")
    found = said(pd.read_csv(file), missing="ignore")
    assert set(found) == {7, 9, 77, 999}
    assert {"ALQ101=9", "DMDEDUC2=9"} < set(advised(found[9])["na"])
    assert "DMDHHSIZ" not in found[7]  # households of seven
