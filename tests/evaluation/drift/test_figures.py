"""The figures are those of pandas, from one read, and what the fit keeps tells of no single row."""

import pickle
import warnings

import dask.array as da
import numpy as np
import pytest
import scipy.sparse

from fairaa_dask import AA, FairAA, drift
from fairaa_dask.errors import DataWarning
from fairaa_dask.passes import reader
from tests.evaluation.drift.customers import customers, fitted

pytestmark = pytest.mark.filterwarnings("ignore:Categories that the fit did not see")

OLD, NEW = customers(400, 0), customers(300, 1)
RNG = np.random.default_rng(0)
X = RNG.dirichlet([0.4] * 3, 3000) @ RNG.normal(size=(3, 4)) + RNG.normal(0, 0.1, (3000, 4))


@pytest.fixture(scope="module")
def weighted():
    return fitted(OLD, weighted=True, unseen="missing").set_archetype_names(["Ant", "Bee", "Cat"])


@pytest.fixture(scope="module")
def plain():
    return AA(3, n_init=1, random_state=0).fit(X[:500])


def check(found, topic, name=None):
    [only] = [each for each in found.of(topic) if each.name == name]
    return only


@pytest.mark.parametrize(("side", "table"), [("fit", OLD), ("new", NEW)], ids=["fit", "new"])
def test_every_figure_is_weighted_as_pandas_weighs_it(weighted, side, table):
    found, w = drift(pickle.loads(pickle.dumps(weighted)), NEW), table["weight"]

    def assert_equal(compared, expected):
        np.testing.assert_allclose([getattr(x, side) for x in compared], expected, atol=2e-4)

    def shares(by):
        return w.groupby(by, observed=False).sum() / w.sum()

    assert_equal(check(found, "values", "age").figures[:1], np.average(table["age"], weights=w))
    assert_equal(check(found, "gaps", "score").figures, w[table["score"].isna()].sum() / w.sum())
    assert_equal(check(found, "groups", "sex").shares, shares(table["sex"]))
    assert_equal(check(found, "segments").shares, shares(weighted.predict(table)))
    assert [x.label for x in check(found, "segments").shares] == ["Ant", "Bee", "Cat"]
    explained = weighted.score(table, sample_weight="weight")
    assert_equal(check(found, "explained variance").figures, explained)
    labels = check(found, "values", "region").shares
    seen = shares(table["region"])[[x.label for x in labels]]
    assert_equal(labels, seen / seen.sum())
    bins = check(found, "values", "age").shares
    edges = [float(x.label.split()[0]) for x in bins[1:]]
    assert_equal(bins, shares(np.digitize(table["age"], edges)))


def test_no_stored_bin_has_few_rows():
    found = drift(fitted(OLD), NEW)
    for name in ("income", "savings", "visits"):
        assert min(x.fit for x in check(found, "values", name).shares) * len(OLD) > 9.9


def test_what_was_not_compared_is_said(weighted):
    notes = " ".join(drift(weighted, NEW.drop(columns=["sex", "weight"]).head(50)).notes)
    assert "Not checked: the groups, since the new rows came without 'sex'" in notes
    assert "The fit's rows have weights and the new rows have none" in notes
    assert "With so few rows" in notes


@pytest.mark.usefixtures("in_passes")
def test_lazy_rows_are_read_once(plain, monkeypatch):
    reads, read = [], reader.reduce_blocks
    monkeypatch.setattr(reader, "reduce_blocks", lambda *a, **k: reads.append(1) or read(*a, **k))
    moved = X + np.array([0, 0, 1, 0])
    found = drift(plain, da.from_array(moved, (500, 4)))
    assert (len(reads), found.columns, found.n_rows) == (1, ["feature 2"], 3000)
    assert check(found, "values", "feature 2").figures[0].new == pytest.approx(moved[:, 2].mean())
    assert "estimated from a sample" in str(found)


def test_sparse_rows_are_compared_as_dense_ones():
    counts = np.random.default_rng(0).poisson(0.1, (200, 300)) * 1.0
    model = AA(2, n_init=1, random_state=0).fit(counts[:100])
    dense, sparse = (
        drift(model, form(counts[100:])) for form in (np.array, scipy.sparse.csr_array)
    )
    assert str(sparse) == str(dense)


def test_gaps_and_new_groups_are_no_error_in_a_strict_model():
    z = np.arange(3000) % 2
    model = FairAA(3, equalize="means", n_init=1, random_state=0)
    model.fit(X[:200], sensitive_features=z[:200])
    holed = np.where(np.arange(4) == 1, np.nan, X[200:400])
    with pytest.warns(DataWarning, match="get no mixture"):
        found = drift(model, holed, sensitive_features=z[:200] + 5)
    assert {(x.topic, x.name) for x in found.changes} == {("gaps", "feature 1"), ("groups", "z")}


def test_dropped_rows_and_a_continuous_attribute():
    age = RNG.uniform(20, 60, 3000)
    model = AA(3, missing="drop", n_init=1, random_state=0)
    model.fit(X[:300], sensitive_features={"age": age[:300]})
    holed = np.where(np.arange(3000)[:, None] % 4, X, np.nan)
    found = drift(model, holed, sensitive_features={"age": age + 20})
    assert [x.topic for x in found.changes] == ["dropped rows", "groups"]
    assert "Missing values leave out 25.0% of the rows, against 0% in the fit." in str(found)


def test_transform_says_when_rows_are_explained_much_worse(plain):
    scaled = X * [1, 1, 3, 1]
    times = plain.squared_errors(scaled[:900]).mean() / (plain.rss_ / 500)
    with pytest.warns(
        DataWarning, match=f"error is about {float(f'{times:.2g}'):g} times the fit's"
    ):
        plain.transform(scaled[:900])
    lazy = plain.transform(da.from_array(scaled, (1000, 4)))
    with pytest.warns(DataWarning, match="explained much worse"):
        lazy.compute()
    with warnings.catch_warnings(action="error"):
        plain.transform(np.vstack([X[500:], 1000 * X[:2]]))
        plain.transform(X[X[:, 0].argsort()[-200:]])
        plain.transform(da.from_array(X, (1000, 4))).compute()
