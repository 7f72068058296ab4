import dask.array as da
import numpy as np
import pandas as pd
import pytest

from fairaa_dask import AA, FairAA
from fairaa_dask.errors import InputError
from fairaa_dask.estimators.base import result_of
from tests.oracles import mixture, rss

pytestmark = pytest.mark.usefixtures("few_trees")
X, z = mixture(2000)


def spoilt(values, *changes):
    values = np.array(values, float)
    for place, value in changes:
        values[place] = value
    return values


@pytest.mark.usefixtures("in_passes")
@pytest.mark.parametrize("wrap", [np.asarray, lambda x: da.from_array(x, (170, 2))])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_the_first_bad_value_is_named(wrap, value, word):
    bad = wrap(spoilt(X, ((1900, 0), value), ((700, 4), value), ((700, 3), value)))
    with pytest.raises(InputError, match=f"{word} in row 700, column 3"):
        AA(3).fit(bad)
    with pytest.raises(InputError, match=f"{word} in row (700|1900), column"):
        np.asarray(AA(2, n_init=1).fit(X).transform(bad))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"X": X[:0], "sensitive_features": z[:0]}, "no rows"),
        ({"X": X[:, :0]}, "no columns"),
        ({"X": X[:, 0]}, "two dimensions"),
        ({"X": X.astype(str)}, "numbers"),
        ({"X": X * 1e200}, "too large"),
        ({"X": X[:2], "sensitive_features": [0, 1]}, "3 archetypes are more than"),
        ({"sensitive_features": None}, "needs a sensitive attribute"),
        ({"sensitive_features": z[1:]}, "1,999 values, but X has 2,000 rows"),
        ({"sensitive_features": spoilt(z, (9, np.nan))}, "missing in row 9"),
        ({"sensitive_features": ["a", "b", None, "a"] * 500}, "missing in row 2"),
        ({"sensitive_features": pd.array([1, 0, 1, pd.NA] * 500)}, "missing in row 3"),
        ({"sensitive_features": spoilt(X[:, 0], (9, np.inf))}, "infinity"),
        ({"sensitive_features": ["f"] * 2000}, r"single group \('f'\)"),
        ({"sensitive_features": np.arange(2000)}, "looks like an ID"),
        ({"sample_weight": z}, "single group"),
        ({"sample_weight": np.ones(5)}, "5 values"),
        ({"sample_weight": spoilt(z + 1, (4, -1))}, "row 4 is negative"),
        ({"sample_weight": spoilt(z + 1, (4, np.nan))}, "row 4 is not finite"),
        ({"sample_weight": 0 * z}, "All weights are zero"),
    ],
)
def test_bad_data(arguments, cause):
    with pytest.raises(InputError, match=cause):
        FairAA(3).fit(**{"X": X, "sensitive_features": z, **arguments})


def unreadable(n, d):
    def fail(block):
        raise AssertionError("X was read")

    return da.zeros((n, d), chunks=-1).map_blocks(fail, dtype=float, meta=np.empty((0, 0)))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"n_archetypes": 0}, "at least 1"),
        ({"n_archetypes": 2.5}, "whole number"),
        ({"n_archetypes": 257}, "limit is 256"),
        ({"fairness": 1, "lam": 1}, "only one"),
        ({"lam": -1}, "at least 0"),
        ({"fairness": np.nan}, "at least 0"),
        ({"tol": -1}, "tol"),
        ({"max_iter": 0}, "max_iter"),
        ({"init": "kmeans"}, "furthest_sum"),
        ({"init": np.zeros((3, 2))}, "2 features"),
        ({"missing": "zero"}, "error, ignore, drop, mean"),
        ({"standardize": "no"}, "True or False"),
        ({"random_state": -1}, "random_state"),
        ({"sensitive_kind": {"age": "groups"}}, "age"),
    ],
)
def test_bad_settings_are_refused_before_any_read(settings, cause):
    with pytest.raises(InputError, match=cause):
        FairAA(**settings).fit(unreadable(2000, 5), sensitive_features=z)


@pytest.mark.parametrize(
    ("K", "d", "groups", "cause"),
    [
        (2, 2_000_001, 2, "limit is 2,000,000"),
        (200, 1_000_000, 2, "cannot fit"),
        (2, 5, 1001, "1,000 groups"),
        (250, 5, 900, "cannot fit"),
    ],
)
def test_limits_are_enforced_before_any_read(K, d, groups, cause):
    with pytest.raises(InputError, match=cause):
        FairAA(K).fit(unreadable(9000, d), sensitive_features=np.arange(9000) % groups)


def test_transform_wants_what_the_fit_saw():
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = FairAA(2, n_init=1).fit(frame, sensitive_features=z)
    for rows, groups, cause in [
        (frame, None, "needs each row's"),
        (frame, z + 1, "group 2, which the fit did not see"),
        (da.from_array(X), da.from_array(z + 1), "group 2, which the fit did not see"),
        (X[:, :4], z, "4 features"),
        (frame.rename(columns={"a": "f"}), z, "no column 'a'"),
    ]:
        with pytest.raises(InputError, match=cause):
            model.transform(rows, sensitive_features=groups)


@pytest.mark.parametrize(
    ("values", "kind", "groups"),
    [
        (z * 2.5, "auto", (0.0, 2.5)),
        (z == 1, "auto", (False, True)),
        (np.arange(2000) % 3 * 0.5, "auto", None),
        (np.arange(2000) % 3 * 0.5, "groups", (0.0, 0.5, 1.0)),
        (np.arange(2000), "continuous", None),
        (pd.Categorical(np.where(z, "é", "b"), ["unused", "é", "b"]), "auto", ("b", "é")),
    ],
)
def test_kinds_of_attribute(values, kind, groups):
    model = FairAA(2, equalize="means", sensitive_kind=kind, n_init=1).fit(
        X, sensitive_features=values
    )
    assert result_of(model).attributes[0].groups == groups
    assert model.group_gap_ <= 1e-5


@pytest.mark.usefixtures("either_path")
def test_missing_values_are_dropped_or_filled():
    holed = spoilt(X, (np.s_[::7, 1], np.nan), (np.s_[3::11, 4], np.nan))
    groups = spoilt(z, (5, np.nan))
    kept = ~np.isnan(holed).any(axis=1) & ~np.isnan(groups)
    dropped = FairAA(3, equalize="means", missing="drop", random_state=0).fit(
        holed, sensitive_features=groups
    )
    clean = FairAA(3, equalize="means", random_state=0).fit(X[kept], sensitive_features=z[kept])
    assert len(dropped.coefficients_) == kept.sum()
    assert dropped.rss_ == pytest.approx(clean.rss_, rel=2e-4)

    filled = AA(3, missing="mean", random_state=0).fit(holed)
    assert filled.rss_ == pytest.approx(rss(filled, pd.DataFrame(holed).pipe(_filled)))
    with pytest.raises(InputError, match="missing in row 5"):
        FairAA(3, equalize="means", missing="mean").fit(holed, sensitive_features=groups)
    with pytest.raises(InputError, match="No row is left"):
        AA(3, missing="drop").fit(spoilt(X, (np.s_[:, 2], np.nan)))


def _filled(frame):
    return frame.fillna(frame.mean()).to_numpy()
