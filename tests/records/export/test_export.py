"""Exported files, read back with pandas."""

import os
import subprocess
import sys
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fairaa_dask import AA, load
from fairaa_dask.errors import InputError
from fairaa_dask.records import export
from fairaa_dask.storage.leases import replacing_as_owner

NAMES = ["=1+1", "+x", "-y", "@z", 'é, "q"\nr']


@pytest.fixture
def table(people, fairaa, monkeypatch):
    monkeypatch.setattr(export, "_BLOCK_VALUES", 1)
    people["who/#"] = [*NAMES, *map("p{}".format, range(5, 120))]
    people.loc[[6, 7], "a"] = np.nan
    people = people.rename(columns={"b": "=b"})
    people.to_parquet("a.parquet")
    fairaa("fit a.parquet -k 3 --sensitive sex --id who/# --missing drop --keep-sensitive --out r")
    return people


def test_coefficients(table, fairaa):
    S, kept = np.asarray(load("r").coefficients_), table.dropna()
    for out, read in {"s.parquet": pd.read_parquet, "s.csv.gz": pd.read_csv}.items():
        assert "118 rows" in fairaa(f"export r --keep-sensitive --out {out}")
        found = read(out)
        assert_allclose(found.filter(regex="^archetype_"), S, atol=1e-15)
        assert_array_equal(found.leading_archetype, S.argmax(axis=1))
        assert_array_equal(found["sample"], kept.index)
        assert found.sex.tolist() == kept.sex.tolist()
        guarded = [f"'{name}" for name in NAMES[:4]] + NAMES[4:]
        assert found["who/#"][:5].tolist() == (NAMES if "parquet" in out else guarded)


def test_members_make_the_archetypes(table, fairaa):
    fairaa("export r --what members --out m.parquet")
    fairaa("export r --what archetypes --out a.csv")
    members, archetypes = pd.read_parquet("m.parquet"), pd.read_csv("a.csv", index_col=0)
    rows = table.loc[members["sample"]].reset_index()
    assert members["who/#"].tolist() == rows["who/#"].tolist()
    assert archetypes.columns.tolist() == ["a", "'=b", "c", "d", "w"]
    parts = rows[["a", "=b", "c", "d", "w"]].mul(members.weight, axis=0)
    assert_allclose(parts.groupby(members.archetype).sum(), archetypes)


def test_a_grid_in_many_blocks(sea, fairaa, monkeypatch):
    monkeypatch.setattr(export, "_BLOCK_VALUES", 1)
    with dask.config.set({"fairaa.span-bytes": 8000}):
        model = AA(3, random_state=0).fit(sea.chunk(time=16), sample_dims="time")
        model.save("r")
    fairaa("export r --out s.csv")
    found = pd.read_csv("s.csv", parse_dates=["time"])
    assert_array_equal(found.time, sea.time)
    assert_allclose(found.filter(regex="^archetype_"), model.coefficients_, atol=1e-12)
    fairaa("export r --what archetypes --out a.tsv")
    cells = pd.read_csv("a.tsv", sep="\t", index_col=["lat", "lon"])
    assert_allclose(cells.archetype_1.unstack(), model.archetype_maps_[1])


def test_nothing_is_lost(table, fairaa):
    Path("s.csv").write_text("mine")
    assert "--overwrite" in fairaa("export r --out s.csv", fails=True)
    assert ".parquet" in fairaa("export r --out s.xls", fails=True)
    Path("r/coefficients/c/0/0").write_bytes(b"damaged")
    assert "Cannot read" in fairaa("export r --out s.csv --overwrite", fails=True)
    assert Path("s.csv").read_text() == "mine"
    assert not list(Path().glob(".*draft"))


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet", "a.xlsx", "a.sav"])
def test_the_fitted_table_is_never_replaced(people, fairaa, name):
    if name == "a.xlsx":
        people.to_excel(name, index=False, startrow=2)
    elif name == "a.sav":
        pyreadstat.write_sav(people, name)
    else:
        (people.to_parquet if "parquet" in name else people.to_csv)(name, index=False)
    if name == "a.csv":
        Path(name).write_text(f"A title\n\n{Path(name).read_text()}")
    fairaa(f"fit {name} -k 2 --sensitive sex --equalize means --out r")
    AA(2, n_init=1).fit(people[list("abcd")]).save("framed")
    fairaa(f"transform r {name} --out t")
    Path(f"moved-{name}").write_bytes(content := Path(name).read_bytes())
    for line in (
        f"export r --out {name}",
        f"export r --what archetypes --out moved-{name}",
        f"export framed --out {name}",
        f"export t --out {name}",
        f"transform r moved-{name} --out {name}",
    ):
        assert "never replaced" in fairaa(f"{line} --overwrite", fails=True)
    assert Path(name).read_bytes() == Path(f"moved-{name}").read_bytes() == content
    for what in ("archetypes", "coefficients", "members", "shuffled", "archetypes"):
        fairaa(f"export r --what {what} --out own-{name} --overwrite")
    for _ in range(2):
        fairaa(f"export r --out results/{name} --overwrite")


def test_a_table_without_a_header_is_known_by_its_name(people, fairaa):
    people[list("abcd")].to_csv("a.csv", header=False, index=False)
    fairaa("fit a.csv --names a,b,c,d -k 2 --out r")
    assert "never replaced" in fairaa("export r --out a.csv --overwrite", fails=True)


def test_the_draft_of_a_killed_export_is_removed_by_the_next(people, fairaa):
    AA(2, n_init=1).fit(people[list("abcd")]).save("r")
    code = (
        "import os, pathlib; from fairaa_dask.storage.leases import replacing_as_owner\n"
        "with replacing_as_owner(pathlib.Path('killed.csv')) as draft: draft.touch(); os._exit(1)"
    )
    subprocess.run([sys.executable, "-c", code], check=False)
    Path(f".s.csv.{'0' * 32}.part").touch()  # as release 0.1 names it
    elsewhere = [Path(f".s.csv.00000000-1-1.{x}.part") for x in "ab"]
    for path in (*elsewhere, mine := Path(".download.part")):
        path.touch()
    os.utime(elsewhere[0], (0, 0))
    assert len(list(Path().glob(".*.part"))) == 5
    fairaa("export r --out s.csv")
    assert set(Path().glob(".*.part")) == {mine, elsewhere[1]}
    with replacing_as_owner(Path("s.csv")) as live:
        live.touch()
        fairaa("export r --out s.csv --overwrite")
        assert set(Path().glob(".*.part")) == {live, mine, elsewhere[1]}


def test_shuffled_holds_the_mixtures_and_nothing_else(people, fairaa, monkeypatch):
    monkeypatch.setattr(export, "_BLOCK_VALUES", 40)
    monkeypatch.setattr(export.shuffling, "_SORTED_BYTES", 300)
    rows = people.iloc[np.repeat(np.arange(12), 20 + np.arange(12))]
    with dask.config.set({"fairaa.span-bytes": 2000}):
        model = AA(3, random_state=0, n_init=1).fit(da.from_array(rows.iloc[:, :4].to_numpy(), 50))
        model.save("r")
    S, found = np.asarray(load("r").coefficients_), []
    for out in ("a.parquet", "b.parquet"):
        assert f"{len(S)} rows" in fairaa(f"export r --what shuffled --out {out}")
        table = pd.read_parquet(out)
        assert table.columns.tolist() == [
            *map("archetype_{}".format, range(3)),
            "leading_archetype",
        ]
        found.append(table.to_numpy()[:, :3])
        assert sorted(found[-1].tolist()) == sorted(S.tolist())
        assert_array_equal(table.leading_archetype, found[-1].argmax(axis=1))
        # The source is sorted. In a random order, about a tenth of the neighbours are equal.
        assert (found[-1][1:] == found[-1][:-1]).all(axis=1).mean() < 0.3
    assert not np.array_equal(*found)


def test_outliers_are_marked(people, fairaa):
    people.loc[9, "a"] = 1000.0
    people.to_parquet("a.parquet")
    fairaa("fit a.parquet -k 3 --sensitive sex --trim 0.02 --out r")
    fairaa("export r --keep-outliers --out s.csv")
    marked = pd.read_csv("s.csv").outlier
    assert marked.dtype == bool
    assert marked[9]
    assert marked.sum() <= 4


def test_names_reach_every_table(people, fairaa):
    people.to_parquet("a.parquet")
    fairaa("fit a.parquet -k 3 --sensitive sex --archetype-names Saver,=Spender,sample --out r")
    model = load("r")
    names = np.array(model.archetype_names_)
    assert names.tolist() == ["Saver", "=Spender", "sample"]
    assert model.to_xarray()["archetype_name"].values.tolist() == names.tolist()
    for what in ("coefficients", "archetypes", "members"):
        fairaa(f"export r --what {what} --out {what}.parquet")
    S, found = np.asarray(model.coefficients_), pd.read_parquet("coefficients.parquet")
    assert_array_equal(found[["Saver", "=Spender", "sample_"]], S)
    assert_array_equal(found.leading_archetype, names[S.argmax(axis=1)])
    for found in map(pd.read_parquet, ("archetypes.parquet", "members.parquet")):
        assert_array_equal(found.archetype_name, names[found.archetype])
    fairaa("export r --archetype-names x,y,@z --out s.csv")
    assert list(pd.read_csv("s.csv").columns[-4:]) == ["x", "y", "'@z", "leading_archetype"]
    fairaa("transform r a.parquet --out t.csv")
    assert "Saver" in pd.read_csv("t.csv")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a"], "need 2 names, not 1"),
        (["a", " a"], "both be named 'a'"),
        (["a", ""], "one line of text"),
        (["a", "b\nc"], "one line of text"),
        (["a", "b" * 81], "longer than 80"),
        ("ab", "as a list"),
    ],
)
def test_unusable_names_are_refused(names, message):
    model = AA(2, n_init=1).fit(np.eye(3)).set_archetype_names(["x", "y"])
    with pytest.raises(InputError, match=message):
        model.set_archetype_names(names)
    assert model.archetype_names_ == ("x", "y")


def test_intervals(people, fairaa):
    people.to_parquet("a.parquet")
    fairaa("fit a.parquet -k 3 --sensitive sex --bootstrap 20 --out r")
    assert "90% intervals, from 20 refits" in fairaa("export r --what intervals --out i.csv")
    model, found = load("r"), pd.read_csv("i.csv")
    assert found.feature.tolist() == 3 * list(model.feature_names_in_)
    assert_allclose(found.value, model.archetypes_.ravel())
    for bound in ("lower", "upper"):
        assert_allclose(found[bound], model.intervals_[bound].values.ravel())
