"""`predict` and `segments_`, against pandas."""

import json
import pickle
import shutil
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from fairaa_dask import AA, FairAA, load
from fairaa_dask.cli import main
from fairaa_dask.estimators.base import result_of
from fairaa_dask.fit.segments import segments_of

FAST = {"n_init": 1, "random_state": 0}
rng = np.random.default_rng(0)
N = 3000
X = rng.dirichlet([0.9, 0.6, 0.3], N) @ rng.normal(size=(3, 4)) + rng.normal(0, 0.05, (N, 4))
Z = rng.integers(2, size=N)
PEOPLE = pd.DataFrame(X[:400], columns=list("abcd")).assign(
    job=np.where(X[:400, 0] + rng.normal(0, 0.3, 400) > X[:, 0].mean(), "nurse", "cook"),
    sex=np.array(["f", "m"])[Z[:400]],
    wt=rng.integers(1, 5, 400),
)
PEOPLE.loc[::7, "b"] = np.nan
PEOPLE.loc[5, "sex"] = None


@pytest.fixture(scope="module")
def model():
    model = FairAA(3, equalize="means", categorical="job", log="c", **FAST)
    return model.fit(PEOPLE, sensitive_features="sex", sample_weight="wt")


def test_predict_gives_the_largest_share_or_minus_one(model):
    found, S = model.predict(PEOPLE), model.coefficients_
    assert found[5] == -1
    assert_array_equal(np.delete(found, 5), np.delete(S, 5, 0).argmax(axis=1))


def test_segments_agree_with_pandas_on_rows_repeated_by_their_weights(model):
    rows = PEOPLE.assign(k=model.predict(PEOPLE)).query("k >= 0")
    repeated, found = rows.loc[rows.index.repeat(rows["wt"])], model.segments_
    assert_array_equal(found["n_rows"], rows.groupby("k").size())
    assert_array_equal(found["n_rows[sex=f]"], pd.crosstab(rows["k"], rows["sex"])["f"])
    assert_allclose(found["share_of_rows"], repeated.groupby("k").size() / len(repeated))
    by_sex = pd.crosstab(repeated["k"], repeated["sex"], normalize="columns")
    assert_allclose(found[["share_of[sex=f]", "share_of[sex=m]"]], by_sex)
    medians = repeated.groupby("k")[list("abcd")].median()
    assert_allclose(found[[f"median[{x}]" for x in "abcd"]], medians)
    nurses = (repeated["job"] == "nurse").groupby(repeated["k"]).mean()
    assert_allclose(found["share_with[job=nurse]"], nurses)
    assert_allclose(found[[f"archetype[{x}]" for x in "abcd"]], model.archetypes_[:, :4])
    assert_allclose(found["share_of_mixtures"], model.coefficients_[repeated.index].mean(axis=0))


def test_segments_are_saved_and_pickled(model, tmp_path):
    model.save(tmp_path / "model.zarr")
    for copy in (load(tmp_path / "model.zarr"), pickle.loads(pickle.dumps(model))):
        assert_frame_equal(copy.segments_, model.segments_)


def test_a_store_of_the_last_release_gets_the_sizes_from_its_s(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "golden" / "format-2.zip", tmp_path)
    old = load(tmp_path / "fair")
    assert_array_equal(old.segments_["n_rows"], np.bincount(np.argmax(old.coefficients_, axis=1)))


def test_out_of_core_they_are_estimated_and_then_counted_by_the_read_that_saves(
    in_passes, tmp_path
):
    reads = []

    def counted(block):
        reads.append(len(block))
        return block

    lazy = da.from_array(X, (1000, 4)).map_blocks(counted, meta=X[:0])
    model = AA(3, **FAST).fit(lazy, sensitive_features={"z": Z})
    reads.clear()
    estimate, predicted = model.segments_, model.predict(lazy)
    assert isinstance(predicted, da.Array)
    assert not reads
    model.save(tmp_path / "model.zarr")
    assert sum(reads) == N

    expected = pd.crosstab(predicted.compute(), Z)
    assert not estimate["counted"].any()
    assert_allclose(estimate["n_rows"], expected.sum(axis=1), atol=0.07 * N)
    for found in (model.segments_, load(tmp_path / "model.zarr").segments_):
        assert found["counted"].all()
        assert_array_equal(found[["n_rows[z=0]", "n_rows[z=1]"]], expected)


def test_a_label_s_share_is_from_0_to_1_and_that_of_all_rows_is_exact(in_passes):
    job = np.array(["cook", "nurse", "pilot"])[X[:, :3].argmax(axis=1)]
    rows = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "job": job})
    model = AA(4, categorical="job", tol=1e-2, **FAST).fit(rows)
    profile = segments_of(result_of(model)).profile
    assert profile.sample_rows < N
    assert_allclose(profile.overall[2:], pd.get_dummies(job).mean())
    assert 0 <= model.archetypes_[:, 2:].min() <= model.archetypes_[:, 2:].max() <= 1


def test_a_tiny_segment_is_not_given_by_group():
    rows = np.vstack([X[:200, :2] * [1, 0.01], [[0, 3], [0.1, 3.1]]])
    found = AA(3, **FAST).fit(rows, sensitive_features={"z": Z[:202]}).segments_
    tiny = found[found["n_rows"] == 2]
    assert len(tiny) == 1
    assert tiny[["n_rows[z=0]", "median[feature 0]"]].isna().all(axis=None)
    assert found["n_rows[z=0]"].isna().sum() == 2  # or the totals would give it away


def test_predict_keeps_the_labels_of_xarray():
    labelled = xr.DataArray(X[:50], {"day": np.arange(50) + 7}, ("day", "feature"))
    model = AA(3, **FAST).fit(labelled)
    assert_array_equal(model.predict(labelled).day, labelled.day)
    assert_array_equal(model.predict(labelled), model.coefficients_.argmax(axis=1))


def test_the_commands_print_the_segments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PEOPLE.dropna().to_csv("people.csv", index=False)
    fit = "fit people.csv -k 3 --columns a:d --sensitive sex --equalize means --no-audit"
    text = CliRunner().invoke(main, f"{fit} --seed 0 --n-init 1 --out r.zarr").stdout
    new = CliRunner().invoke(main, "transform r.zarr people.csv --out s.csv --json").stdout
    rows = pd.read_csv("people.csv").assign(k=pd.read_csv("s.csv")["leading_archetype"])
    counts, women = rows.groupby("k").size(), pd.crosstab(rows["k"], rows["sex"], normalize=1)["f"]
    for k, count in counts.items():
        size = f"Segment: {count} rows, {count / len(rows):.1%} of all rows"
        assert f"{size} ({women[k]:.1%} of sex=f, " in text
    assert [each["n_rows"] for each in json.loads(new)["segments"]] == counts.tolist()
