"""The p-values of `describe`, against SciPy and against permutations."""

import dask
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy import stats

from fairaa_dask import AA, describe

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_a_variable_without_skew_has_the_t_test(model):
    rng, S = np.random.default_rng(0), model.coefficients_
    values = stats.norm.ppf(np.linspace(0.005, 0.995, len(S)))
    order = (S[:, :1] * np.linspace(0, 2, 30) + rng.normal(size=(len(S), 30))).argsort(axis=0)
    Y = values[order.argsort(axis=0)]
    described = describe(model, np.column_stack([Y, np.ones(len(S))]))
    expected = stats.pearsonr(S.T[:, None], Y.T[None], axis=-1).pvalue
    assert expected.min() < 1e-8
    assert_allclose(described["p_value"][:, :-1], expected, rtol=0.01)
    adjusted = stats.false_discovery_control(expected, axis=None).reshape(expected.shape)
    assert_allclose(described["fdr"][:, :-1], adjusted, rtol=0.01)
    assert described[["p_value", "fdr"]].isel(variable=-1).isnull().all().to_array().all()


def test_rare_genes_make_no_discoveries_by_chance():
    rng = np.random.default_rng(1)
    model = AA(3, random_state=0, n_init=1).fit(rng.dirichlet([0.05, 1, 1], 400))
    Y = scipy.sparse.random_array((400, 3_000), density=0.01, format="csr", rng=rng)
    described = describe(model, Y).dropna("variable")
    t = described["correlation"] * np.sqrt(398 / (1 - described["correlation"] ** 2))
    assert (stats.false_discovery_control(2 * stats.t.sf(abs(t), 398), axis=None) < 0.05).sum() > 20
    assert (described["fdr"] < 0.05).sum() == 0
    assert 0.03 < (described["p_value"] < 0.05).mean() < 0.07


def test_weights_are_sampling_weights_in_any_unit_and_chunking(model):
    rng = np.random.default_rng(2)
    w = np.exp(2 * model.coefficients_[:, 0] + rng.normal(0, 0.3, 120))
    Y = rng.exponential(size=(120, 2_000))
    Y[rng.random(Y.shape) < 0.1] = np.nan
    p = describe(model, Y, sample_weight=w)["p_value"]
    assert (abs((p < 0.05).mean("variable") - 0.05) < 0.02).all()
    with dask.config.set({"fairaa.span-bytes": 4_000}):
        again = describe(model, scipy.sparse.csr_array(Y[:, :20]), sample_weight=w * 1e120)
    assert_allclose(again["p_value"], p[:, :20], rtol=1e-8)


def test_too_few_rows_give_no_p_value(model, X):
    y = np.where(np.arange(120) < 4, X[:, 0], np.nan)
    described = describe(model, y)
    assert described["correlation"].notnull().all()
    assert described["p_value"].isnull().all()
