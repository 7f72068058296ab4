"""A row that can get no mixture keeps its place in S as NaN, and counts nowhere."""

import json

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from fairaa_dask import FairAA, audit, describe, load, nearest, plot
from fairaa_dask.errors import DataWarning, InputError
from tests.oracles import mixture

pytestmark = pytest.mark.usefixtures("few_trees")
QUICK = {"n_init": 1, "random_state": 0, "fairness": 100}
FLAGS = "-k 3 --sensitive sex --id pid --n-init 1 --seed 0 --fairness 100"
EMPTY = [0, 7, 8, 299]
FEATURES = list("abcde")


@pytest.fixture
def people():
    X, z = mixture(300)
    return pd.DataFrame(X, columns=FEATURES).assign(sex=np.where(z, "f", "m"), w=1.0 + z)


@pytest.fixture
def holed(people):
    people.loc[[0, 299], "sex"] = None
    people.loc[7, FEATURES] = np.nan
    people.loc[8, "w"] = np.nan
    people.loc[20:40, "a"] = np.nan
    return people


def empty_rows(S):
    assert_array_equal(np.isnan(S).any(axis=1), np.isnan(S).all(axis=1))
    return np.flatnonzero(np.isnan(np.asarray(S)[:, 0])).tolist()


@pytest.mark.parametrize("lazy", [False, True])
def test_ignore_keeps_a_place_for_every_row(holed, lazy, tmp_path):
    def fitted(frame):
        X = da.from_array(frame[FEATURES].to_numpy(), 100) if lazy else frame[FEATURES]
        model = FairAA(3, missing="ignore", keep_errors=True, **QUICK)
        return X, model.fit(X, sensitive_features=frame["sex"], sample_weight=frame["w"])

    (X, model), (_, usable) = fitted(holed), fitted(holed.drop(EMPTY).reset_index(drop=True))
    S = np.asarray(model.coefficients_)
    assert empty_rows(S) == empty_rows(np.asarray(model.squared_errors_)[:, None]) == EMPTY
    assert_allclose(np.delete(S, EMPTY, 0), usable.coefficients_, atol=0.02)
    assert empty_rows(model.transform(X, sensitive_features=holed["sex"])) == [0, 7, 299]
    assert empty_rows(model.transform(X[:1], sensitive_features=holed["sex"][:1])) == [0]

    model.save(tmp_path / "r.zarr", keep_sensitive=True)
    assert_array_equal(load(tmp_path / "r.zarr").coefficients_, S)
    kept = holed.drop(EMPTY)
    w = S[kept.index] * kept[["w"]].to_numpy()
    rows = holed[["b", "w"]][:: 1 if lazy else -1]
    loaded = describe(load(tmp_path / "r.zarr"), rows, sample_weight="w")
    for found in (describe(model, holed["b"]), loaded):
        assert (found.attrs["n_matched"], found.attrs["n_only_in_data"]) == (296, 4)
        assert_allclose(found["mean"][:, 0], kept["b"] @ w / w.sum(axis=0))


def test_the_commands_keep_those_rows_with_their_ids(holed, command):
    holed.assign(pid=np.arange(300) + 1000).to_csv("t.csv", index=False)
    command("convert t.csv --sensitive sex --id pid --weights w --missing ignore --out t.zarr")
    for source in ("t.zarr", "t.csv --id pid --weights w"):
        flags = f"{FLAGS.replace('--id pid', '')} --missing ignore --keep-sensitive --overwrite"
        flags += " --no-audit" * (source == "t.zarr")
        facts = json.loads(command(f"fit {source} {flags} --out r.zarr --json").stdout)
        assert (facts["n_samples"], facts["n_dropped"]) == (296, 4)
        command("export r.zarr --keep-sensitive --keep-order --out r.csv --overwrite")
        table = pd.read_csv("r.csv").set_index("pid")
        assert len(table) == 300
        assert (table.index[table["leading_archetype"].isna()] - 1000).tolist() == EMPTY
    command("export r.zarr --what shuffled --out s.csv")
    assert pd.read_csv("s.csv").notna().all(axis=1).tolist() == [True] * 296
    assert "297 rows (3 left empty)" in command("transform r.zarr t.csv --out n.csv").output
    assert "296 rows were matched" in command("describe r.zarr t.csv --weights w").output.replace(
        "\n", " "
    )
    dropped = command("transform r.zarr t.csv --missing drop --out d.csv").output
    assert "276 rows (24 dropped)" in dropped
    assert len(pd.read_csv("d.csv")) == 276


def test_a_missing_label_counts_as_one_missing_value(people, command):
    people.assign(town=[*"wxyz"] * 74 + [None] * 4).to_csv("t.csv", index=False)
    printed = command("fit t.csv -k 2 --categorical town --n-init 1 --out r.zarr").stdout
    assert " 4 values left out of the error" in printed


def test_plots_leave_those_rows_out(holed, tmp_path):
    model = FairAA(3, missing="ignore", **QUICK)
    model.fit(holed, sensitive_features="sex", sample_weight="w").save(tmp_path / "r.zarr")
    for each in (model, load(tmp_path / "r.zarr")):
        places, shares = plot.series(each, "sample").lines[0].get_data()
        drawn = ~np.isnan(shares)
        assert_array_equal(places[drawn], np.delete(np.arange(300), EMPTY))
        assert_allclose(shares[drawn], np.delete(model.coefficients_[:, 0], EMPTY))
        dots = [dots.get_offsets() for dots in plot.simplex(each).collections]
        assert np.isfinite(np.concatenate(dots)).all()


@pytest.mark.parametrize("missing", ["error", "ignore", "drop"])
def test_a_row_of_an_unseen_group_changes_no_other(people, missing):
    model = FairAA(3, missing=missing, **QUICK).fit(
        people.drop(columns="w"), sensitive_features="sex"
    )
    expected, new = model.transform(people), people.copy()
    new.loc[EMPTY, "sex"] = ["x", "y", "x", "x"]
    with pytest.raises(InputError, match=r"'x', which the fit did not see.*`unseen='missing'`"):
        model.transform(new)

    model.set_params(unseen="missing")
    with pytest.warns(DataWarning, match="no mixture: 4 in 'sex'") as caught:
        S = model.transform(new)
    assert (len(caught), empty_rows(S)) == (1, EMPTY)
    assert_allclose(np.delete(S, EMPTY, 0), np.delete(expected, EMPTY, 0), atol=1e-12)
    with pytest.warns(DataWarning, match="no mixture"):
        alone, score = model.transform(new[:1]), model.score(new)
    assert empty_rows(alone) == [0]
    assert score == pytest.approx(model.score(new.drop(EMPTY)))
    assert len(nearest(model, new, n=1)) == 3
    with pytest.warns(DataWarning, match="no mixture"):
        assert audit(model, new[:40]).explained_variance == pytest.approx(model.score(new[:40]))


def test_a_group_without_weight_is_unseen_too(people):
    people.loc[EMPTY, ["sex", "w"]] = "x", 0.0
    model = FairAA(3, unseen="missing", **QUICK)
    model.fit(people, sensitive_features="sex", sample_weight="w")
    with pytest.warns(DataWarning, match="4 in 'sex'"):
        assert empty_rows(model.transform(people)) == EMPTY


def test_the_command_counts_the_rows_of_unseen_groups(people, command):
    people = people.drop(columns="w").assign(pid=np.arange(300))
    people.to_csv("t.csv", index=False)
    command(f"fit t.csv {FLAGS} --missing drop --no-audit --out r.zarr")
    people.loc[7, "sex"], people.loc[3, "a"] = "x", np.nan
    people.to_csv("new.csv", index=False)
    assert "--unseen missing" in command("transform r.zarr new.csv --out n.csv", status=2).output
    said = command("transform r.zarr new.csv --unseen missing --keep-order --out n.csv").output
    assert "Read 300 rows" in said
    assert "Left out 'sex'" not in said.partition("Wrote")[0]
    assert "298 rows (1 dropped) (1 left empty)" in said
    S = pd.read_csv("n.csv").set_index("pid").filter(like="archetype_")
    assert S.index[S.isna().all(axis=1)].tolist() == [7]
    assert_allclose(
        S.dropna(), np.delete(load("r.zarr").coefficients_.compute(), [3, 7], 0), atol=1e-9
    )
    command("audit r.zarr new.csv --unseen missing")


def test_empty_rows_keep_their_places_in_data_that_must_be_copied(holed, tmp_path):
    X = zarr.create_array(tmp_path / "X.zarr", data=holed[FEATURES].to_numpy(), chunks=(300, 1))
    with dask.config.set({"fairaa.stream-bytes": 1000, "fairaa.span-bytes": 2000}):
        model = FairAA(3, missing="ignore", **QUICK).fit(X, sensitive_features=holed["sex"])
        S = model.coefficients_.compute()
    assert (len(S), empty_rows(S)) == (300, [0, 7, 299])
