"""What a release stored must open, whole, in every later one.

`python -m tests.golden.test_stored_results` writes the archive of the present format version, if
there is none yet. An archive is never rewritten.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

from fairaa_dask import AA, audit, drift, load
from fairaa_dask.cli import main
from fairaa_dask.estimators.base import result_of
from fairaa_dask.mixers.transport import Transport
from fairaa_dask.storage.format import open_complete
from fairaa_dask.storage.migrations import FORMAT_VERSION

HERE = Path(__file__).parent
FITS = {
    "fair": ["--sensitive", "group", "--keep-sensitive", "--standardize"],
    "blind-kernel": ["--sensitive", "group", "--blind", "--kernel", "rbf", "--landmarks", "12"],
}
MIXED = {"transport": [], "cells": ["--max-leak", "0.2"]}
"""Since format 3. They are of tied.csv, whose rows get random numbers, with IDs and without."""


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def write(folder):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(120, 3)).round(3), columns=["a", "b", "c"])
    table = table.assign(group=np.where(table["a"] > rng.normal(size=120), "p", "q"))
    table.assign(name=[f"row {i}" for i in range(120)]).to_csv(folder / "table.csv", index=False)
    run("convert", "table.csv", "--sensitive", "group", "--id", "name", "--out", "data")
    for name, options in FITS.items():
        run("fit", "table.csv", "--id", "name", "-k", 3, "--seed", 0, "--out", name, *options)
    run("sweep", "data", "--sensitive", "group", "-k", "2:3", "--seed", 0, "--out", "sweep")
    coords = {"lat": [0.0, 10.0], "lon": [1.0, 2.0, 3.0]}
    field = xr.DataArray(rng.normal(size=(30, 2, 3)), coords, ("time", "lat", "lon"), "sst")
    AA(2, random_state=0).fit(field, sample_dims="time").save("grid")

    tied = pd.DataFrame(rng.poisson(1.5, (400, 3)), columns=["a", "b", "c"])
    tied["group"] = np.where(tied["a"] + rng.normal(size=400) > 1.5, "p", "q")
    tied["age"] = (40 + 3 * tied["b"] + 10 * rng.normal(size=400)).round(2)
    tied.assign(name=[f"row {i}" for i in range(400)]).to_csv(folder / "tied.csv", index=False)
    fit = ["fit", "tied.csv", "-k", 3, "--seed", 0, "--no-audit", "--columns", "a,b,c"]
    for name, options in MIXED.items():
        both = ["--sensitive", "group", "--sensitive", "age"]
        run(*fit, *options, *both[: 2 if options else 4], "--id", "name", "--out", name)
        run(*fit, *options, "--sensitive", "group", "--out", f"{name}-by-position")


def precision(model):
    """Transport works in single precision, whose last digits differ between processors."""
    return 1e-4 if isinstance(result_of(model).model.mixer, Transport) else 1e-8


def unpacked(version, tmp_path_factory):
    folder = tmp_path_factory.mktemp("golden")
    shutil.unpack_archive(HERE / f"format-{version}.zip", folder)
    return folder


@pytest.fixture(scope="module", params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path_factory):
    return unpacked(request.param, tmp_path_factory)


@pytest.fixture(
    params=[1, *(pytest.param(x, marks=pytest.mark.slow) for x in range(2, FORMAT_VERSION + 1))]
)
def oldest_first(request, tmp_path_factory):
    """For the dear tests, which by default take only the format that is lifted farthest."""
    return unpacked(request.param, tmp_path_factory)


@pytest.fixture(scope="module", params=range(3, FORMAT_VERSION + 1))
def with_mixers(request, tmp_path_factory):
    return unpacked(request.param, tmp_path_factory)


@pytest.mark.parametrize("keys", ["", "-by-position"], ids=["by ID", "by position"])
@pytest.mark.parametrize("name", MIXED)
def test_a_mixer_draws_the_same_random_numbers_again(with_mixers, name, keys, tmp_path):
    result, table = with_mixers / f"{name}{keys}", pd.read_csv(with_mixers / "tied.csv")
    model = load(result)
    S = np.asarray(model.coefficients_)
    if name == "transport":
        assert "after adding noise" in str(model.hiding_)
        assert model.leak_ == model.hiding_.worst.excess
    else:
        assert len(np.unique(S, axis=0)) == model.n_cells_ > 1
    rows = table[["a", "b", "c"]].assign(group=table["group"] == "p").to_numpy(float)
    assert len(np.unique(np.c_[rows, S], axis=0)) > len(np.unique(rows, axis=0))
    order = slice(None) if keys else slice(None, None, -3)
    table[order].to_csv(tmp_path / "new.csv", index=False)
    run("transform", result, tmp_path / "new.csv", "--out", tmp_path / "again")
    np.testing.assert_allclose(
        xr.open_zarr(tmp_path / "again")["coefficients"], S[order], atol=precision(model)
    )


@pytest.mark.parametrize("name", MIXED)
def test_a_mixer_survives_xarray_and_netcdf(with_mixers, name, tmp_path):
    store = xr.open_zarr(with_mixers / name)
    store.to_netcdf(tmp_path / "result.nc", engine="h5netcdf")
    with xr.open_dataset(tmp_path / "result.nc", engine="h5netcdf") as copy:
        xr.testing.assert_equal(copy, store)


@pytest.mark.parametrize("name", FITS)
def test_a_result_gives_its_own_S_again(stored, name, tmp_path):
    model, table = load(stored / name), pd.read_csv(stored / "table.csv")
    X = table[["a", "b", "c"]].to_numpy()
    np.testing.assert_allclose(model.archetypes_, model.arch_coefficients_ @ X, atol=1e-10)
    run("transform", stored / name, stored / "table.csv", "--out", tmp_path / "again")
    again = xr.open_zarr(tmp_path / "again")
    np.testing.assert_allclose(again["coefficients"], model.coefficients_, atol=precision(model))
    assert again["name"].to_numpy().tolist() == table["name"].tolist()
    assert model.audit_.verdict


def test_a_result_is_scored_and_audited_again(stored):
    model, table = load(stored / "fair"), pd.read_csv(stored / "table.csv")
    explained = pytest.approx(model.explained_variance_ratio_, rel=1e-6, abs=precision(model))
    assert model.score(table) == explained
    assert audit(model, table).attributes[0].name == "group"


def test_a_result_is_compared_with_new_rows_as_far_as_it_can_be(stored):
    model, table = load(stored / "fair"), pd.read_csv(stored / "table.csv")
    found = drift(model, table)
    assert not found.drifted
    assert {"segments", "groups", "explained variance"} < {each.topic for each in found.checks}
    assert ("Not checked: how" in str(found)) == (not result_of(model).reference.has_bins)
    assert drift(model, table.assign(b=table["b"] + 2)).columns == ["b"]


def test_a_report_needs_only_the_result(oldest_first, tmp_path):
    run("report", oldest_first / "fair", "--out", tmp_path / "report.html")
    assert f"{load(oldest_first / 'fair').explained_variance_ratio_:.1%}" in (
        tmp_path / "report.html"
    ).read_text(encoding="utf-8")


def test_a_data_store_fits_as_it_did(oldest_first, tmp_path):
    old = load(oldest_first / "fair")
    options = [*FITS["fair"], "--equalize", old.equalize, "--seed", 0, "--no-audit"]
    run("fit", oldest_first / "data", "-k", 3, "--out", tmp_path / "new", *options)
    assert load(tmp_path / "new").rss_ == pytest.approx(old.rss_, rel=0.02)


def test_a_sweep_and_a_grid_keep_their_labels(stored):
    sweep = load(stored / "sweep")
    assert sweep["k"].to_numpy().tolist() == [2, 3]
    if "p_value" in sweep:  # the table's rows are Gaussian
        assert sweep.suggested_k is None
        assert "cloud" in sweep.reason
    else:
        assert sweep.suggested_k in (2, 3)
        assert "goes by the explained variance" in sweep.reason
    assert sweep.model(3, np.inf).rss_ == float(sweep["rss"].sel(k=3, fairness=np.inf))
    assert xr.open_zarr(stored / "grid")["archetypes"].dims == ("archetype", "lat", "lon")
    assert load(stored / "grid").archetype_maps_.shape == (2, 2, 3)


def keys_in(value, path=""):
    """The path of each value in nested JSON."""
    if isinstance(value, dict):
        return {x for key, item in value.items() for x in keys_in(item, f"{path}/{key}")}
    if isinstance(value, list):
        return {x for item in value for x in keys_in(item, path)}
    return set() if value is None else {path}


def stored_keys(store):
    attrs = dict(open_complete(store, "result").attrs)
    return keys_in({key: attrs[key] for key in attrs.keys() - {"checksums"}})


@pytest.mark.parametrize("name", MIXED)
def test_no_key_of_a_mixer_is_lost(with_mixers, name, tmp_path):
    load(with_mixers / name).save(tmp_path / "new")
    assert stored_keys(with_mixers / name) <= stored_keys(tmp_path / "new")


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_a_result_saved_again_is_whole_and_survives_an_append(stored, tmp_path):
    old = load(stored / "fair")
    old.save(tmp_path / "new", keep_sensitive=True)
    # A field that is renamed would be passed over in silence.
    assert stored_keys(stored / "fair") <= stored_keys(tmp_path / "new")
    xr.Dataset({"mine": ("archetype", [1, 2, 3])}).to_zarr(tmp_path / "new", mode="a")
    new = load(tmp_path / "new")
    np.testing.assert_array_equal(new.coefficients_, old.coefficients_)
    assert new.model_id_ == old.model_id_ != load(stored / "blind-kernel").model_id_


def test_a_store_can_be_replaced(oldest_first, tmp_path):
    out = shutil.copytree(oldest_first / "sweep", tmp_path / "sweep")
    load(oldest_first / "sweep").sel(k=[2]).save(out, overwrite=True)
    assert load(out)["k"].to_numpy().tolist() == [2]


if __name__ == "__main__":
    import contextlib

    archive = HERE.resolve() / f"format-{FORMAT_VERSION}"
    if not archive.with_suffix(".zip").exists():
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            write(Path(scratch))
            shutil.make_archive(str(archive), "zip")
