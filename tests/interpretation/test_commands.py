"""`fairaa describe` and `fairaa nearest`, from files to files."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from scipy.spatial.distance import cdist

from fairaa_dask import AA, describe, load

QUICK = {"random_state": 0, "n_init": 1}


@pytest.fixture
def survey(people, command):
    """A result of a table with an ID, weights and a dropped row, and its rows' answers."""
    table = people.assign(w=1.0 + np.arange(len(people)) % 3)
    table.iloc[3, 0] = np.nan
    table.to_csv("people.csv")
    model = AA(3, missing="drop", scale="none", **QUICK).fit(table, sample_weight="w")
    model.save("result.zarr")
    size = np.where(people["a"] > people["a"].median(), "=tall", "short")
    answers = pd.DataFrame({"=size": size, "pay": people["b"] ** 2, "w": table["w"]})
    answers.iloc[10, :2] = None
    return model, answers


def test_a_table_is_matched_by_the_fits_id_and_weighed_by_its_weights(survey, command):
    model, answers = survey
    answers[::-1].to_csv("answers.csv")
    printed = command(
        "describe result.zarr answers.csv --out d.zarr --archetype-names x,y,z"
    ).stdout
    expected = describe(model.set_archetype_names(list("xyz")), answers.drop(columns="w"))
    stored = load("d.zarr")
    xr.testing.assert_allclose(stored, expected)
    xr.testing.assert_allclose(xr.open_zarr("d.zarr").compute(), expected)
    assert stored.attrs == expected.attrs
    assert stored["variable"].values.tolist() == ["=size==tall", "=size=short", "pay"]
    first = printed.split("\ny\n")[1].splitlines()[1].split()
    best = expected.sel(archetype=1).sortby("rank").isel(variable=0)
    assert first[:2] == [best["variable"].item(), f"{best['correlation'].item():+.2f}"]
    assert "119 rows were matched by 'person'" in printed
    assert "Filled" not in printed

    found = json.loads(
        command("describe result.zarr answers.csv --json --top 1 --out d.csv").stdout
    )
    assert [row["rank"] for row in found["leading"]] == [1, 1, 1]
    assert (found["n_matched"], found["n_only_in_data"]) == (119, 1)
    table = pd.read_csv("d.csv")
    np.testing.assert_allclose(table["mean"], expected["mean"].values.ravel())
    np.testing.assert_allclose(table["fdr"], expected["fdr"].values.ravel())
    assert table["caveat"][0] == expected.attrs["caveat"] == found["caveat"]
    assert found["caveat"] in printed
    assert table["variable"][0] == "'=size==tall"


def test_a_place_that_may_not_be_written_is_refused_first(survey, command):
    survey[1].to_csv("answers.csv")
    assert (
        "never replaced" in command("describe result.zarr answers.csv --out result.zarr", 2).stderr
    )
    assert "exists" in command("describe result.zarr answers.csv --out people.csv", 2).stderr
    assert "never replaced" in command("nearest result.zarr people.csv --out people.csv", 2).stderr
    assert "No such option" in command("describe result.zarr answers.csv --missing drop", 2).stderr


def test_files_without_an_id_go_by_position(people, command, agrees):
    people.iloc[3, 0] = np.nan
    people[:50].to_csv("one.csv", index=False)
    people[50:].to_csv("two.csv", index=False)
    command(
        "fit one.csv two.csv -k 3 --missing drop --scale none "
        "--seed 0 --n-init 1 --out result.zarr -q"
    )
    model, kept = load("result.zarr"), people.dropna()
    command("describe result.zarr one.csv two.csv --out d.zarr")
    agrees(load("d.zarr"), model.coefficients_, kept)
    command("convert one.csv two.csv --missing mean --out filled.zarr")
    command("describe result.zarr filled.zarr --out d.zarr --overwrite")
    agrees(load("d.zarr"), model.coefficients_, kept)
    assert "another order" in command("describe result.zarr two.csv one.csv", 2).stderr
    assert "50 rows and the fit had 120" in command("describe result.zarr one.csv", 2).stderr

    command("nearest result.zarr one.csv two.csv -n 2 --out near.parquet")
    found = pd.read_parquet("near.parquet")
    order = np.argsort(cdist(model.archetypes_, people), axis=1)[:, :2].ravel()
    assert found["sample"].tolist() == order.tolist()
    assert found["source_file"].tolist() == np.where(order < 50, "one.csv", "two.csv").tolist()


def test_nearest_prints_ids_under_the_archetypes_names(survey, people, command):
    rows = people.drop("p3")
    expected = rows.index[cdist(survey[0].archetypes_, rows).argmin(axis=1)].tolist()
    line = "nearest result.zarr people.csv --id person -n 1 --archetype-names x,y,z"
    found = json.loads(command(f"{line} --json").stdout)["nearest"]
    assert [(row["archetype_name"], row["person"]) for row in found] == list(
        zip("xyz", expected, strict=True)
    )
    assert expected[2] in command(line).stdout.split("\nz\n")[1]


@pytest.mark.parametrize("path", ["fields.nc", pytest.param("fields.zarr", marks=pytest.mark.slow)])
def test_a_grid_is_stored_as_maps(X, command, path):
    time = pd.date_range("2001-01-01", periods=len(X))
    coords = {"time": time, "lat": [1.5, 2.5], "lon": [0, 1]}
    dims, cells = ("time", "lat", "lon"), X.reshape(-1, 2, 2)
    fields = xr.Dataset({"sst": (dims, cells), "rain": (dims, cells**2, {"units": "mm"})}, coords)
    model = AA(3, **QUICK).fit(fields["sst"], sample_dims="time")
    model.save("result.zarr")
    later = fields.isel(time=slice(9, None))
    later.to_netcdf(path) if path.endswith("nc") else later.to_zarr(path, consolidated=False)

    command(f"describe result.zarr {path} --var rain --out d.zarr")
    xr.testing.assert_allclose(load("d.zarr"), describe(model, later["rain"]))
    assert load("d.zarr")["mean"].attrs == {"units": "mm"}
    command(f"describe result.zarr {path} --var rain --var sst --out d.csv")
    table, both = pd.read_csv("d.csv"), describe(model, later)
    assert list(table)[:4] == ["archetype", "lat", "lon", "variable"]
    sst = table[table["variable"] == "sst"]
    np.testing.assert_allclose(sst["correlation"], both["correlation_sst"].values.ravel())


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("path", ["cells.h5ad", pytest.param("cells.zarr", marks=pytest.mark.slow)])
def test_the_parts_of_an_anndata_file(X, command, agrees, path):
    anndata = pytest.importorskip("anndata")
    Y = X * (abs(X) > 1)
    obs = pd.DataFrame({"depth": X[:, 0]}, pd.Index([f"c{i}" for i in range(120)], dtype=object))
    var = pd.DataFrame(index=pd.Index(list("pqrs"), dtype=object))
    cells = anndata.AnnData(scipy.sparse.csr_matrix(Y), obs, var, obsm={"X_pca": X.copy()})
    cells.raw = cells
    model = AA(3, use_rep="X_pca", **QUICK).fit(cells)
    model.save("result.zarr")
    getattr(cells[::-1, :2].copy(), f"write_{path[-4:]}")(path)
    for flag, expected in {"": Y[:, :2], "--var raw": Y, "--var obs": X[:, 0]}.items():
        command(f"describe result.zarr {path} {flag} --out d.zarr --overwrite")
        agrees(load("d.zarr"), model.coefficients_, expected)
    found = json.loads(command(f"nearest result.zarr {path} -n 1 --json").stdout)["nearest"]
    assert [row["id"] for row in found] == list(obs.index[cdist(model.archetypes_, X).argmin(1)])
