"""A cluster gives the result of local threads, and X stays where it is read."""

import pickle

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from dask.task_spec import Task
from distributed import get_task_stream
from tlz import count

from fairaa_dask import FairAA
from fairaa_dask.execution import graphs
from fairaa_dask.inputs.adapters import as_data
from tests.execution.fits import (
    CHUNK,
    COLUMNS,
    ROWS,
    coefficients,
    estimator,
    fairaa,
    fit,
    fit_words,
    write_data,
)


def tasks_run(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_the_active_client_does_the_work(client, reference):
    before, model = tasks_run(client), fit(reference.store)
    np.testing.assert_array_equal(model.coefficients_, coefficients(reference.result))
    assert tasks_run(client) - before >= ROWS // CHUNK * (model.n_passes_ + 1)


@pytest.mark.usefixtures("client")
def test_the_default_mixtures_are_those_of_local_threads(reference):
    group = zarr.open_group(reference.store, mode="r")
    X, z = da.from_zarr(group["X"])[:180].rechunk(60), group["z"][:180]

    def mixtures(equalize):
        return np.asarray(estimator(equalize).fit_transform(X, sensitive_features=z))

    with dask.config.set({"fairaa.sample-rows": 100, "fairaa.span-bytes": 60 * COLUMNS * 8}):
        on_cluster = mixtures("auto")
        with dask.config.set(scheduler="threads"):
            np.testing.assert_array_equal(on_cluster, mixtures("auto"))
            assert not np.allclose(on_cluster, mixtures("means"))


@pytest.mark.slow
@pytest.mark.usefixtures("client", "in_passes")
def test_cells_outliers_and_gaps_are_those_of_local_threads():
    rng = np.random.default_rng(0)
    X, z = rng.dirichlet([0.4] * 3, 3000) @ rng.normal(size=(3, 5)), rng.integers(2, size=3000)
    X += rng.normal(0, 0.05, X.shape)
    X[::7, 0] = np.nan
    model = FairAA(3, max_leak=0.05, trim=0.02, missing="ignore", n_init=1, random_state=0)
    on_cluster = model.fit_transform(da.from_array(X, (500, 5)), sensitive_features=z).compute()
    with dask.config.set(scheduler="threads"):
        local = model.fit_transform(da.from_array(X, (500, 5)), sensitive_features=z).compute()
    assert model.n_cells_ > 10
    assert np.array_equal(on_cluster, local)


def test_data_in_memory_stay_on_the_driver(client, reference):
    before, group = tasks_run(client), zarr.open_group(reference.store, mode="r")
    estimator().fit(group["X"][:], sensitive_features=group["z"][:])
    assert tasks_run(client) == before


def test_fit_and_transform_commands(cluster, reference, tmp_path):
    result, new, file = tmp_path / "result.zarr", tmp_path / "new.zarr", tmp_path / "s.json"
    done = fairaa(*fit_words(reference.store, result), "--scheduler", cluster.scheduler_address)
    assert done.exit_code == 0, done.output
    assert "Dashboard: http://127.0.0.1:" in done.stderr
    assert "pass 1" in done.stderr
    reference.assert_same(result)

    file.write_text(f'{{"address": "{cluster.scheduler_address}"}}')
    done = fairaa("transform", result, reference.store, "--out", new, "--scheduler-file", file)
    assert done.exit_code == 0, done.output
    reference.assert_same(new)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.zarr", "result.zarr", "s.json"]


@pytest.mark.parametrize("opener", ["zarr", pytest.param("xarray", marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore:.*converge")
def test_no_task_hands_on_a_block_of_x(client, tmp_path, opener):
    rng = np.random.default_rng(0)
    dataset = xr.Dataset({"X": (("sample", "feature"), rng.normal(size=(2 * CHUNK, COLUMNS)))})
    dataset.to_zarr(tmp_path, encoding={"X": {"chunks": (CHUNK // 4, 4)}}, consolidated=False)
    lazy = xr.open_zarr(tmp_path, consolidated=False).X
    X = zarr.open_array(tmp_path / "X", mode="r") if opener == "zarr" else lazy
    with get_task_stream(client) as stream:
        estimator(max_iter=1).fit(X, sensitive_features=rng.integers(0, 2, 2 * CHUNK))
    names = {str(task["key"]).strip("('").split("-")[0] for task in stream.data}
    assert names - {"original"} == {"fairaa"}  # "original" is the array's handle


@pytest.mark.parametrize("lazy", [False, True], ids=["zarr", "dask"])
@pytest.mark.filterwarnings("ignore:.*converge")
def test_small_chunks_do_not_add_tasks(tmp_path, monkeypatch, lazy):
    sizes, run = [], graphs.run

    def measured(graph, *args, **kwargs):
        sizes.append((len(graph), 0 if lazy else len(pickle.dumps(graph))))
        return run(graph, *args, **kwargs)

    monkeypatch.setattr(graphs, "run", measured)
    largest = []
    for rows in (750, 250):  # both divide a block
        group = zarr.open_group(write_data(tmp_path / f"{rows}.zarr", chunks=(rows, COLUMNS)))
        X = da.from_zarr(group["X"]) + 0 if lazy else group["X"]
        estimator(max_iter=1).fit(X, sensitive_features=group["z"])
        largest.append(np.max(sizes, axis=0))
        sizes.clear()
    assert (largest[1] <= 1.01 * largest[0]).all()


@pytest.mark.filterwarnings("ignore:.*converge")
def test_workers_copy_a_store_that_is_chunked_by_column(client, tmp_path):
    store = write_data(tmp_path / "columns.zarr", chunks=(ROWS, 2))
    with dask.config.set({"fairaa.stream-bytes": 10**5}):
        fit(store, work_dir=tmp_path / "work", max_iter=1).save(tmp_path / "result.zarr")
        with dask.config.set(scheduler="threads"):
            expected = np.asarray(fit(store, max_iter=1).coefficients_)
    np.testing.assert_array_equal(coefficients(tmp_path / "result.zarr"), expected)
    assert not any((tmp_path / "work").iterdir())


@pytest.mark.slow
def test_a_graph_is_sent_without_being_hashed(client, reference, monkeypatch):
    monkeypatch.setattr(Task, "__dask_tokenize__", lambda task: pytest.fail("a task was hashed"))
    data = as_data(zarr.open_array(reference.store / "X", mode="r"))
    assert graphs.reduce_blocks(data, count, sum, lambda share: None) == len(data.edges) - 1
