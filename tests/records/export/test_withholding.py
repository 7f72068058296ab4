"""A fair model's export holds nothing beside the mixtures that tells a row's group."""

import shutil
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from fairaa_dask import FairAA, load
from fairaa_dask.records import export, row_order

pytestmark = pytest.mark.usefixtures("few_trees")
N = 600
SHARES = ["archetype_0", "archetype_1", "leading_archetype"]
TELLS = "The order of the rows tells 'sex'"


def rows(sex):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((len(sex), 2)), columns=["a", "b"])
    return frame.assign(sex=np.asarray(sex), pid=[f"p{x}" for x in rng.permutation(len(sex))])


def at_random(n=N):
    return np.random.default_rng(1).choice(["f", "m"], n)


def saved(frame, **own):
    model = FairAA(2, equalize="means", n_init=1, random_state=0, **own)
    model.fit(frame, sensitive_features="sex").save("r", overwrite=True)
    return model


def test_errors_outliers_and_the_attribute_come_only_when_asked_at_the_export(fairaa):
    rows(at_random()).to_csv("a.csv", index=False)
    fairaa(
        "fit a.csv -k 2 --sensitive sex --id pid --trim .02 --keep-errors --keep-sensitive --out r"
    )
    said = fairaa("export r --out s.csv")
    assert pd.read_csv("s.csv").columns.tolist() == ["sample", "pid", *SHARES]
    assert pd.read_csv("s.csv")["sample"].tolist() == list(range(N))
    assert "Warning" not in said
    for flag, column in {
        "errors": "squared_error",
        "outliers": "outlier",
        "sensitive": "sex",
    }.items():
        assert f"--keep-{flag}" in said
        fairaa(f"export r --keep-{flag} --out {flag}.csv")
        assert set(pd.read_csv(f"{flag}.csv")) == {"sample", "pid", column, *SHARES}
    fairaa("export r --what members --out m.csv")
    assert set(pd.read_csv("m.csv")) == {"archetype", "weight", "sample", "pid"}
    fairaa("transform r a.csv --out t.csv")
    assert pd.read_csv("t.csv").columns.tolist() == ["sample", "pid", *SHARES]
    fairaa("transform r a.csv --keep-errors --keep-outliers --out u.csv")
    assert {"squared_error", "outlier"} < set(pd.read_csv("u.csv"))
    fairaa("transform r a.csv --out t")
    assert "written with that option" in fairaa("export t --keep-errors --out v.csv", fails=True)


@pytest.mark.parametrize("attribute", ["--sensitive sex", "--sensitive-from-file --exclude sex"])
@pytest.mark.usefixtures("in_passes")
def test_one_file_per_sex(fairaa, monkeypatch, attribute):
    frame = rows(np.repeat(["f", "m"], N))
    for sex, own in frame.groupby("sex"):
        own.to_csv(f"{sex}.csv", index=False)
    fairaa(f"fit f.csv m.csv -k 2 {attribute} --id pid --out r")
    fairaa("export r --keep-order --out ordered.csv")
    ordered = pd.read_csv("ordered.csv", index_col="pid")
    assert ordered.index.tolist() == frame.pid.tolist()
    assert "shuffled" in fairaa("export r --out whole.csv")

    monkeypatch.setattr(export, "_BLOCK_VALUES", 1)
    monkeypatch.setattr(export.shuffling, "_SORTED_BYTES", 1000)
    fairaa("export r --work-dir work --out split.csv")
    assert Path("split.csv").read_text() == Path("whole.csv").read_text()
    assert not list(Path("work").iterdir())
    fairaa("transform r f.csv m.csv --out new.csv")
    for found in (pd.read_csv(name, index_col="pid") for name in ("whole.csv", "new.csv")):
        assert found.columns.tolist() == SHARES
        assert_allclose(found.loc[frame.pid], ordered[SHARES], atol=1e-6)
        male = frame.set_index("pid").sex[found.index].to_numpy() == "m"
        assert roc_auc_score(male, range(len(male))) == pytest.approx(0.5, abs=0.06)
        assert (male[1:] == male[:-1]).mean() == pytest.approx(0.5, abs=0.06)
    fairaa("export r --what members --out members.csv")
    assert set(pd.read_csv("members.csv")) == {"archetype", "weight", "pid"}

    fairaa(f"fit f.csv m.csv -k 2 {attribute} --exclude pid --equalize means --out bare")
    assert "Warning: The order of the rows tells" in fairaa("export bare --out bare.csv")
    assert pd.read_csv("bare.csv").columns.tolist() == ["sample", *SHARES]


@pytest.mark.parametrize(
    "sex",
    [
        np.repeat([0, 1], 5),
        np.arange(N) // 20 % 2,
        np.arange(N) % 2,
        np.arange(N) // 2 % 2,
        np.random.default_rng(0).random(N) < np.linspace(0.2, 0.8, N),
        np.append(at_random(), ["x"] * 8),
        np.linspace(0, 1, N) + np.random.default_rng(0).normal(0, 0.3, N),
    ],
    ids=["ten rows", "runs", "couples", "pairs", "drift", "a small group last", "continuous"],
)
def test_orders_that_tell(fairaa, sex):
    saved(rows(sex).set_index("pid"))
    said = fairaa("export r --out s.csv")
    assert TELLS in said
    assert "Warning" not in said
    assert "sample" not in pd.read_csv("s.csv")


def test_random_orders_are_seldom_taken_to_tell():
    rng = np.random.default_rng(0)
    shares = [[0.5, 0.5], [0.98, 0.02], [0.05] * 20]
    orders = (rng.choice(len(p), n, p=p) for p in shares for n in (30, 2000) for _ in range(50))
    assert sum(row_order._tells(pd.Series(order)) for order in orders) <= 1


def test_short_runs_are_found_in_stretches_of_long_data(fairaa, monkeypatch):
    monkeypatch.setattr(row_order, "_STRETCHES", 40)
    frame = rows(np.repeat(at_random(), 5)).drop(columns="pid")
    frame.to_parquet("a.parquet")
    with dask.config.set({"fairaa.span-bytes": 8000}):
        fairaa("fit a.parquet -k 2 --sensitive sex --out r")
    assert f"Warning: {TELLS}" in fairaa("export r --out s.csv")


def test_the_visits_of_one_person_are_no_pattern(fairaa):
    people = rows(at_random(100))
    visits = rows(people.sex.repeat(6)).assign(pid=people.pid.repeat(6).to_numpy())
    saved(visits.set_index("pid"))
    assert fairaa("export r --out s.csv") == "Wrote 600 rows to s.csv.\n"


def test_identities_that_tell_are_named(fairaa):
    frame = rows(at_random())
    frame["pid"] = np.arange(N) + 10_000 * (frame.sex == "m")
    frame["title"] = np.where(frame.sex == "m", "Mr", np.where(frame.a > 0.5, "Ms", "Mrs"))
    saved(frame.set_index(["pid", "title"]))
    said = fairaa("export r --out s.csv")
    assert "Warning: The column 'pid' tells 'sex'" in said
    assert "Warning: The column 'title' tells 'sex'" in said
    assert TELLS not in said


def test_an_index_is_an_id_only_if_it_finds_the_rows(fairaa):
    frame = rows(at_random()).drop(columns="pid")
    saved(frame.sort_values("sex"))
    assert "shuffled and" in fairaa("export r --out sorted.csv")
    load("r").save("copy")
    said = fairaa("export copy --out copied.csv")
    assert TELLS in said
    assert "shuffled and" in said
    saved(pd.concat([own.reset_index(drop=True) for _, own in frame.groupby("sex")]))
    assert f"Warning: {TELLS}" in fairaa("export r --out joined.csv")
    saved(frame.sort_values("sex").set_index(pd.date_range("2000", periods=N)))
    assert f"Warning: {TELLS}" in fairaa("export r --out dated.csv")


def test_an_order_that_was_not_tested_is_taken_to_tell(fairaa):
    rows(at_random()).to_csv("a.csv", index=False)
    fairaa("fit a.csv -k 2 --sensitive sex --id pid --blind --out r")
    assert "unknown" in fairaa("transform r a.csv --out t.csv")
    assert pd.read_csv("t.csv").columns.tolist() == ["pid", *SHARES]
    fairaa("transform r a.csv --keep-order --out u.csv")
    assert pd.read_csv("u.csv")["sample"].tolist() == list(range(N))


@pytest.mark.parametrize("version", [1, 2])
def test_a_store_of_an_earlier_release_is_shuffled(fairaa, version):
    shutil.unpack_archive(Path(__file__).parents[2] / f"golden/format-{version}.zip")
    assert "earlier release" in fairaa("export fair --out s.csv")
    found, stored = pd.read_csv("s.csv", index_col="name"), load("fair").to_xarray().compute()
    assert {"sample", "group"}.isdisjoint(found)
    assert found.index.tolist() != stored["name"].values.tolist()
    assert_allclose(found.loc[stored["name"].values].iloc[:, :3], stored["coefficients"])


def test_a_plain_model_withholds_nothing(fairaa):
    rows(np.repeat(["f", "m"], 50)).to_csv("a.csv", index=False)
    fairaa("fit a.csv -k 2 --id pid --trim 0.02 --keep-errors --out r")
    fairaa("transform r a.csv --keep-errors --out t")
    for store in "rt":
        assert fairaa(f"export {store} --out {store}.csv") == f"Wrote 100 rows to {store}.csv.\n"
        assert {"sample", "outlier", "squared_error"} < set(pd.read_csv(f"{store}.csv"))
