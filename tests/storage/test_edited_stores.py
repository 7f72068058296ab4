"""A store outlives what its owner ordinarily does to it, and a write destroys nothing else."""

import json
import shutil

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner

from fairaa_dask import AA, load
from fairaa_dask.cli import main
from fairaa_dask.errors import StoreError

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("stores"), np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(60, 3)), columns=["a", "b", "c"])
    table.assign(w=rng.uniform(0.1, 9, 60)).to_csv(folder / "table.csv", index=False)
    run("convert", folder / "table.csv", "--weights", "w", "--out", folder / "data")
    run("fit", folder / "data", "-k", 2, "--seed", 0, "--out", folder / "result")
    run("transform", folder / "result", folder / "data", "--out", folder / "mixtures")
    run("sweep", folder / "data", "-k", "1:2", "--seed", 0, "--out", folder / "sweep")
    return folder


@pytest.fixture
def stores(written, tmp_path):
    return shutil.copytree(written, tmp_path / "stores")


def append(store):
    xr.Dataset({"mine": ("own", [1, 2])}, attrs={"notes": "mine"}).to_zarr(store, mode="a")


def append_with_another_stores_attributes(store):
    folder = next(parent for parent in store.parents if parent.name == "stores")
    other = xr.open_zarr(folder / ("result" if store.name == "data" else "data"))
    xr.Dataset({"mine": ("own", [1, 2])}, attrs=other.attrs).to_zarr(store, mode="a")


def write_back(store):
    xr.open_zarr(store, consolidated=False).load().assign(mine=("own", [1, 2])).to_zarr(
        store, mode="a"
    )


edits = pytest.mark.parametrize("edit", [append, append_with_another_stores_attributes, write_back])


@edits
def test_an_edited_result_loads(written, stores, edit):
    edit(stores / "result")
    model, expected = load(stores / "result"), load(written / "result")
    assert model.get_params() == expected.get_params()
    assert (model.rss_, model.group_gap_) == (expected.rss_, None)
    np.testing.assert_array_equal(model.coefficients_, expected.coefficients_)
    with pytest.raises(StoreError, match="holds mine"):
        expected.save(stores / "result", overwrite=True)


@edits
def test_an_edited_sweep_loads(written, stores, edit):
    edit(stores / "sweep")
    edit(stores / "sweep/cells/k1-fairness-0")
    sweep, expected = load(stores / "sweep"), load(written / "sweep")
    xr.testing.assert_identical(sweep, expected)
    assert sweep.model(1).rss_ == expected.model(1).rss_


@edits
def test_edited_mixtures_are_exported(written, stores, edit):
    edit(stores / "mixtures")
    run("export", stores / "mixtures", "--out", stores / "S.csv")
    S = xr.open_zarr(written / "mixtures")["coefficients"]
    np.testing.assert_allclose(pd.read_csv(stores / "S.csv").iloc[:, -3:-1], S)


@edits
def test_an_edited_data_store_keeps_its_weights(written, stores, edit):
    edit(stores / "data")
    run("fit", stores / "data", "-k", 2, "--seed", 0, "--out", stores / "again")
    assert load(stores / "again").rss_ == pytest.approx(load(written / "result").rss_)


def test_a_copy_made_by_xarray_loads(written, tmp_path):
    xr.open_zarr(written / "result").to_zarr(tmp_path / "copy")
    assert load(tmp_path / "copy").rss_ == load(written / "result").rss_


def test_a_changed_figure_is_still_refused(stores):
    zarr.open_group(stores / "result").attrs["rss"] = 0.0
    with pytest.raises(StoreError, match="'rss' is not what was written"):
        load(stores / "result")


@pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf"])
@pytest.mark.parametrize("kind", ["result", "mixtures", "sweep"])
def test_xarray_writes_a_store_as_netcdf(written, tmp_path, kind, engine):
    stored = xr.open_zarr(written / kind).load()
    stored.to_netcdf(tmp_path / "copy.nc", engine=engine)
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "copy.nc", engine=engine), stored)


def test_the_figures_can_be_read_without_this_package(written):
    attrs, model = xr.open_zarr(written / "result").attrs, load(written / "result")
    assert (attrs["rss"], attrs["converged"]) == (model.rss_, model.converged_)
    assert json.loads(attrs["fairaa_json"])["group_gap"] is None


@pytest.mark.parametrize(
    "mine",
    [
        "result/coefficients/notes.txt",
        "result/coefficients/c/0/notes.txt",
        "sweep/cells/notes.txt",
        "sweep/cells/plots/zarr.json",
        "sweep/cells/k2-fairness-0/mine/c/0",
        "sweep/cells/k2-fairness-0/loss/plot.png",
    ],
)
def test_a_file_deep_in_the_old_store_is_not_destroyed(written, stores, mine):
    kind, file = mine.partition("/")[0], stores / mine
    file.parent.mkdir(exist_ok=True, parents=True)
    file.write_text("mine")
    with pytest.raises(StoreError, match="which fairaa did not write"):
        load(written / kind).save(stores / kind, overwrite=True)
    assert file.read_text() == "mine"


def test_a_file_managers_files_are_not_in_the_way(stores):
    model = AA(3, random_state=0).fit(np.random.default_rng(0).random((30, 2)))
    (stores / "empty").mkdir()
    for folder in ("result", "result/loss", "empty"):
        (stores / folder / ".DS_Store").touch()
    model.save(stores / "result", overwrite=True)
    model.save(stores / "empty")
    assert load(stores / "result").rss_ == load(stores / "empty").rss_ == model.rss_


def test_copies_are_made_whatever_zarrs_default_format(tmp_path):
    X = np.random.default_rng(0).random((40, 2))
    pd.DataFrame(X, columns=["a", "b"]).assign(c=["p", "q"] * 20).to_csv(
        tmp_path / "table.csv", index=False
    )
    with zarr.config.set({"default_zarr_format": 2}):
        run("convert", tmp_path / "table.csv", "--categorical", "c", "--out", tmp_path / "data")
        by_column = zarr.create_array(tmp_path / "X", data=X, chunks=(40, 1))
        with dask.config.set({"fairaa.stream-bytes": 8}):
            copied = AA(2, random_state=0).fit(by_column)
    np.testing.assert_allclose(xr.open_zarr(tmp_path / "data")["X"][:, :2], X)
    assert copied.rss_ == pytest.approx(AA(2, random_state=0).fit(X).rss_)
