"""A worker that cannot do the work is named before the first pass.

Each process has a `memory://` filesystem of its own, as a host has without the shared mount.
"""

import logging
import re
import subprocess
import sys
import uuid
from contextlib import ExitStack

import dask
import pytest
import xarray as xr
import zarr
from distributed import Client

from fairaa_dask import load
from fairaa_dask.errors import ClusterError, DataChangedError
from fairaa_dask.execution import schedulers as remote
from tests.execution import faults
from tests.execution.fits import ROWS, estimator, fairaa, fit, fit_words, write_data


@pytest.fixture
def private():
    return f"memory://{uuid.uuid4().hex}"


@pytest.fixture
def no_reads(caplog):
    caplog.set_level(logging.INFO, "fairaa_dask")
    yield
    assert not [record for record in caplog.get_records("call") if hasattr(record, "stage")]


def test_another_release(client, worker, reference, no_reads):
    client.run(faults.pretend_release, "0.0.1", workers=[worker])
    with pytest.raises(ClusterError, match=f"Worker {worker} has fairaa-dask 0.0.1"):
        fit(reference.store)


def test_another_release_that_joins_after_the_checks(client, reference, tmp_path):
    model = load(reference.result)
    client.run(faults.pretend_release, "0.0.1")
    with pytest.raises(ClusterError, match=r"Worker tcp://\S+ has fairaa-dask 0.0.1"):
        model.save(tmp_path / "result.zarr")
    assert not any(tmp_path.iterdir())


def test_a_worker_that_cannot_load_the_solver(client, worker, reference, no_reads):
    client.run(faults.break_the_solver, workers=[worker])
    model, group = load(reference.result), zarr.open_group(reference.store, mode="r")
    cause = f"Worker {worker} cannot load the compiled solver .*NUMBA_CACHE_DIR"
    with pytest.raises(ClusterError, match=cause):
        fit(reference.store)
    with pytest.raises(ClusterError, match=cause):
        model.score(group["X"], sensitive_features=group["z"])
    with pytest.raises(ClusterError, match=cause):
        model.transform(group["X"], sensitive_features=group["z"])


@pytest.mark.slow
def test_a_new_scheduler_imports_nothing_when_a_graph_arrives(reference, tmp_path, monkeypatch):
    """It would import in its event loop, and answer nobody while the kernels compile."""

    def imported():
        return {name for name in sys.modules if name.startswith("fairaa_dask")}

    def watched(client, *args):
        before.append(client.run_on_scheduler(imported))
        return run(client, *args)

    file, before, run = str(tmp_path / "scheduler.json"), [], remote.run_on_cluster
    monkeypatch.setattr(remote, "run_on_cluster", watched)
    words = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:
        for role in (["scheduler", "--port", "0"], ["worker", "--no-nanny"]):
            command = [sys.executable, "-m", "dask", *role, *words, "--scheduler-file", file]
            process = subprocess.Popen(command)
            stack.enter_context(process)
            stack.callback(process.kill)
        client = stack.enter_context(Client(scheduler_file=file, timeout=120))
        fit(reference.store).save(tmp_path / "result.zarr")
        assert before[0] == client.run_on_scheduler(imported)


def test_a_worker_that_cannot_see_the_store(client, worker, private, no_reads):
    write_data(private)
    client.run(write_data, private, 0, workers=[min(client.nthreads())])
    with pytest.raises(ClusterError, match=f"Worker {worker} cannot read .*cannot be seen here"):
        fit(private)


def test_xarray_does_not_read_zeros_on_such_a_worker(client, private, no_reads):
    dataset = xr.Dataset(
        {"X": (("sample", "feature"), [[1.0, 2.0]] * 8), "z": ("sample", [0, 1] * 4)}
    )
    dataset.to_zarr(private, consolidated=False)
    lazy = xr.open_zarr(private, consolidated=False)
    with pytest.raises(ClusterError, match=r"cannot be seen here. 2 of 2 workers fail"):
        estimator().fit(lazy.X, sensitive_features=lazy.z)


def test_a_worker_that_sees_other_data(client, worker, private, no_reads):
    write_data(private)
    client.run(write_data, private, 0, workers=[min(client.nthreads())])
    client.run(write_data, private, 1, workers=[worker])
    with pytest.raises(ClusterError, match=f"Worker {worker} sees other data at memory://"):
        fit(private)


def test_unchecked_workers_that_cannot_see_the_store(client, reference, private):
    group = zarr.open_group(write_data(private), mode="r")
    with pytest.raises(DataChangedError, match=r"On worker tcp://\S+ .*cannot be seen here"):
        load(reference.result).score(group["X"], sensitive_features=group["z"])


def test_a_worker_that_cannot_write_the_output(client, worker, reference, tmp_path, no_reads):
    client.run(faults.refuse_files_over, 0, workers=[worker])
    out = tmp_path / "result.zarr"
    done = fairaa(*fit_words(reference.store, out), "--scheduler", client.scheduler.address)
    assert done.exit_code == 2
    assert f"Worker {worker} cannot write {out}" in done.stderr
    assert not any(tmp_path.iterdir())


def test_workers_that_do_not_share_the_output(client, reference, private, no_reads):
    words = fit_words(reference.store, f"{private}/result.zarr")
    done = fairaa(*words, "--scheduler", client.scheduler.address)
    assert done.exit_code == 2
    assert re.search(r"Worker \S+ cannot write .* does not see the folder", done.stderr)


def test_a_worker_that_cannot_write_the_work_folder(client, worker, tmp_path, no_reads):
    store = write_data(tmp_path / "columns.zarr", chunks=(ROWS, 2))
    client.run(faults.refuse_files_over, 0, workers=[worker])
    with (
        dask.config.set({"fairaa.stream-bytes": 10**5}),
        pytest.raises(ClusterError, match=f"Worker {worker} cannot write the work .*`work_dir`"),
    ):
        fit(store, work_dir=tmp_path / "work")
    assert not any((tmp_path / "work").iterdir())
