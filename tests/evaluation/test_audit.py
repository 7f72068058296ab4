"""The audit finds what was planted, and nothing else."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.exceptions import NotFittedError

from fairaa_dask import AA, FairAA, FairKernelAA, audit, load
from fairaa_dask.errors import InputError
from fairaa_dask.estimators.base import result_of
from fairaa_dask.evaluation.auditor import Auditor
from fairaa_dask.records.audit import Verdict

QUICK = {"random_state": 0, "n_init": 1}


def triangle(n, seed=0):
    rng = np.random.default_rng(seed)
    return rng.dirichlet([1, 1, 1], n) @ [[0, 0], [1, 2], [2, 0]] + rng.normal(0, 0.01, (n, 2))


@pytest.fixture(scope="module")
def X():
    return triangle(1_100)


@pytest.fixture(scope="module")
def halves(X):
    return (X[:, 0] > 1).astype(int)


@pytest.fixture
def plain(X):
    return AA(3, **QUICK).fit(X)


def test_a_linear_leak(plain, X, halves):
    found = audit(plain, X, sensitive_features=halves)
    assert found.verdict == Verdict.LINEAR
    assert found.leak
    assert found.attributes[0].on_S.linear.low > 0.95
    assert found.explained_variance == pytest.approx(plain.explained_variance_ratio_, abs=1e-9)
    assert "plain fit, which hides nothing" in found.advice
    assert "`" not in found.advice


def test_a_planted_nonlinear_leak(X):
    distance = np.linalg.norm(X - X.mean(axis=0), axis=1)
    inner = distance < np.median(distance)
    model = FairAA(3, equalize="means", **QUICK).fit(X, sensitive_features=inner)
    found = audit(model, X, sensitive_features=inner)
    assert model.group_gap_ < 1e-5
    assert found.verdict == Verdict.NONLINEAR
    assert found.attributes[0].on_S.trees.low > 0.85


def test_independent_noise_is_no_leak(plain, X):
    rng = np.random.default_rng(1)
    noise = {
        "coin": rng.integers(2, size=len(X)),
        "rare": rng.random(len(X)) < 0.05,
        "thirty": rng.integers(30, size=len(X)),
        "number": rng.normal(size=len(X)),
    }
    found = audit(plain, X, sensitive_features=noise)
    assert [each.verdict for each in found.attributes] == [Verdict.NO_LEAK] * 4
    assert [each.chance for each in found.attributes] == [0.5, 0.5, 1 / 30, 0.0]
    assert not found.leak
    assert found.advice is None


def test_tied_rows_write_the_attribute_into_S_and_blind_mends_it():
    rng = np.random.default_rng(2)
    z = rng.integers(2, size=1_500)
    X = rng.binomial(3, 0.42 + 0.16 * z[:, None], (len(z), 2)).astype(float)
    seeing = FairAA(3, equalize="means", **QUICK).fit(X, sensitive_features=z)
    found = audit(seeing, X, sensitive_features=z)
    assert found.verdict == Verdict.MORE_THAN_X
    assert "leave out `equalize='means'`" in found.advice
    assert "max_leak" not in found.advice
    blind = FairAA(3, blind=True, **QUICK).fit(X, sensitive_features=z)
    assert audit(blind, X, sensitive_features=z).attributes[0].excess.value < 0.02


def test_a_continuous_attribute_scores_its_known_r_squared(plain, X):
    signal = (X[:, 0] - X[:, 0].mean()) / X[:, 0].std()
    z = 1e9 + signal + np.random.default_rng(3).normal(size=len(X))
    [found] = audit(plain, X, sensitive_features=z).attributes
    assert (found.measure, found.verdict, found.mmd) == ("R²", Verdict.LINEAR, None)
    assert found.on_S.linear.low < 0.5 < found.on_S.linear.high


def test_a_leak_among_many_groups(plain, X):
    cells = pd.qcut(X[:, 0], 25, labels=False)
    [found] = audit(plain, X, sensitive_features=cells).attributes
    assert found.verdict == Verdict.LINEAR
    assert found.on_S.trees.low > 0.3


def test_one_telling_column_among_many_is_found():
    rng = np.random.default_rng(4)
    X, z = rng.normal(size=(300, 1_100)), rng.integers(2, size=300)
    X[:, 700] = 1e-6 * z
    [found] = audit(AA(2, tol=1e-2, **QUICK).fit(X), X, sensitive_features=z).attributes
    assert found.on_X.trees.low > 0.9
    assert found.verdict == Verdict.NO_LEAK


def test_too_few_rows(plain, X, halves):
    found = audit(plain, X[:40], sensitive_features=halves[:40])
    assert found.verdict == Verdict.TOO_FEW_ROWS
    assert not found.leak
    assert found.attributes[0].on_S is None
    assert plain.audit_ == found


def test_tiny_groups_are_named_and_hide_no_leak(plain, X, halves):
    z = {"few": np.arange(len(X)) < 5, "side": np.where(np.arange(len(X)) < 5, 7, halves)}
    found = audit(plain, X, sensitive_features=z)
    assert [each.verdict for each in found.attributes] == [Verdict.TOO_FEW_ROWS, Verdict.LINEAR]
    assert found.verdict == Verdict.LINEAR
    assert "not probed, for too few rows: '7'" in str(found)


def test_the_sample_is_bounded_and_covers_a_small_group(plain):
    X = triangle(60_000)
    rare = X[:, 1] > np.sort(X[:, 1])[-51]
    [found] = audit(plain, X, sensitive_features=rare).attributes
    assert found.n_rows <= 8_000
    assert found.groups_left_out == ()
    assert found.on_S.linear.low > 0.9
    assert found.majority_share == pytest.approx(1 - 50 / 60_000, abs=1e-4)


def test_weights_decide_which_rows_count(plain, X, halves):
    telling = np.arange(len(X)) % 2 == 0
    z = np.where(telling, halves, np.random.default_rng(5).integers(2, size=len(X)))
    verdicts = [
        audit(plain, X, sensitive_features=z, sample_weight=np.where(rows, 1.0, 1e-6)).verdict
        for rows in (telling, ~telling)
    ]
    assert verdicts == [Verdict.LINEAR, Verdict.NO_LEAK]


def test_the_same_answer_in_and_out_of_core_from_one_read(X, halves, tmp_path):
    reads = []

    def counted(block):
        reads.append(len(block))
        return block

    lazy = da.from_array(X, (77, 2)).map_blocks(counted, meta=X[:0])
    stored = zarr.create_array(tmp_path / "X.zarr", data=X, chunks=(130, 2))
    with dask.config.set({"fairaa.sample-rows": 300, "fairaa.span-bytes": 4_096}):
        model = FairAA(3, equalize="means", **QUICK).fit(X, sensitive_features=halves)
        answers = [audit(model, each, sensitive_features=halves) for each in (X, lazy, stored)]
    answers.append(Auditor.from_training(result_of(model)).audited(result_of(model)).audit)
    assert sum(reads) == len(X)
    assert answers[0].attributes[0].n_rows < 400
    for answer in answers[1:]:
        assert answer.attributes == answers[0].attributes
        assert answer.explained_variance == pytest.approx(answers[0].explained_variance)


def test_an_audit_survives_save_and_load_and_can_be_repeated(X, halves, tmp_path):
    X, z = X[:300], np.array(["é", "<b>"])[halves[:300]]
    model = FairKernelAA(3, n_landmarks=30, equalize="means", **QUICK).fit(X, sensitive_features=z)
    assert model.audit_ is None
    found = audit(model, X, sensitive_features=z)
    model.save(tmp_path / "result.zarr")
    loaded = load(tmp_path / "result.zarr")
    assert loaded.audit_ == found
    assert audit(loaded, X, sensitive_features=z).attributes == found.attributes
    assert model.fit(X, sensitive_features=z).audit_ is None


@pytest.mark.slow
def test_an_attribute_that_the_fit_was_not_given(X, halves):
    age = np.random.default_rng(6).normal(size=len(X))
    model = FairAA(3, **QUICK).fit(X, sensitive_features={"age": age})
    found = audit(model, X, sensitive_features={"side": halves, "age": age})
    verdicts = {each.name: each.verdict for each in found.attributes}
    assert verdicts == {"age": Verdict.NO_LEAK, "side": Verdict.LINEAR}
    assert found.explained_variance == pytest.approx(model.explained_variance_ratio_)
    assert "not asked to hide 'side'" in found.advice
    with pytest.raises(InputError, match=r"depends on \['age'\]"):
        audit(model, X, sensitive_features={"side": halves})


def test_a_frame_gives_its_attribute_by_name(X, halves):
    frame = pd.DataFrame(X[:300], columns=["x", "y"]).assign(side=halves[:300])
    model = FairAA(3, fairness=0, **QUICK).fit(frame, sensitive_features="side")
    found = audit(model, frame)
    assert (found.worst.name, found.verdict) == ("side", Verdict.LINEAR)


@pytest.mark.parametrize("unit", [1e-200, 1e100])
def test_the_unit_of_the_weights_does_not_matter(plain, X, halves, unit):
    weights = np.full(200, unit)
    found = audit(plain, X[:200], sensitive_features=halves[:200], sample_weight=weights)
    assert found.verdict == Verdict.LINEAR


def test_new_rows_that_lack_a_group(X, halves):
    z = np.where(np.arange(len(X)) < 600, np.array(["b", "c"])[halves], "a")
    model = FairAA(3, fairness=0.01, **QUICK).fit(X, sensitive_features=z)
    found = audit(model, X[:600], sensitive_features=z[:600])
    assert found.attributes[0].groups_left_out == ("a",)
    assert found.verdict == Verdict.LINEAR
    assert "leave out `fairness`" in found.advice


@pytest.mark.parametrize(("missing", "rows"), [("drop", 270), ("mean", 300)])
def test_missing_values_follow_the_model(X, halves, missing, rows):
    X = X[:300].copy()
    X[::10, 1] = np.nan
    model = AA(3, missing=missing, **QUICK).fit(X)
    [found] = audit(model, X, sensitive_features=halves[:300]).attributes
    assert (found.n_rows, found.verdict) == (rows, Verdict.LINEAR)


def test_mistakes_are_named(plain, X, halves):
    with pytest.raises(InputError, match="pass `sensitive_features`"):
        audit(plain, X)
    with pytest.raises(InputError, match="fitted model first"):
        audit(X, plain, sensitive_features=halves)
    with pytest.raises(InputError, match="features"):
        audit(plain, X[:, :1], sensitive_features=halves)
    with pytest.raises(InputError, match="`sensitive_kind` names 'sdie'"):
        audit(plain, X, sensitive_features={"side": halves}, sensitive_kind={"sdie": "groups"})
    with pytest.raises(NotFittedError):
        audit(AA(), X, sensitive_features=halves)
