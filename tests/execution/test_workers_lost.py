"""Workers die, and the result is that of an uninterrupted run, or a clear error."""

import shutil
import threading
import time

import dask
import pytest
from distributed import Client

from fairaa_dask import load
from fairaa_dask.errors import ClusterError, StoreError
from fairaa_dask.execution.schedulers import run
from tests.execution import faults
from tests.execution.fits import contents, fit


@pytest.mark.parametrize(
    ("stage", "deaths"),
    [
        ("pass", 1),
        pytest.param("write", 1, marks=pytest.mark.slow),
        pytest.param("pass", 2, marks=pytest.mark.slow),
    ],
    ids=["one mid-pass", "one while S is written", "all, and replaced"],
)
def test_killed_workers(client, reference, tmp_path, stage, deaths):
    before = set(client.nthreads())
    client.run(faults.die_in, stage, tmp_path, deaths)
    fit(reference.store).save(tmp_path / "result.zarr")
    reference.assert_same(tmp_path / "result.zarr")
    assert len(list(tmp_path.glob("death-*"))) == deaths
    assert len(before - set(client.nthreads())) == deaths


@pytest.mark.slow
def test_a_task_that_kills_too_many(client, cluster, reference, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster.scheduler, "allowed_failures", 0)
    client.run(faults.die_in, "pass", tmp_path, 1)
    with pytest.raises(ClusterError, match=r"died on the same task.*tcp://127.0.0.1.*memory"):
        fit(reference.store)


def test_workers_whose_disk_fills_while_s_is_written(client, reference, tmp_path):
    out = shutil.copytree(reference.result, tmp_path / "result.zarr")
    model, before = load(reference.result), contents(tmp_path)
    client.run(faults.refuse_files_over, 10_000)
    with pytest.raises(StoreError, match=r"Cannot write .*result.zarr: On worker tcp://"):
        model.save(out, overwrite=True)
    assert contents(tmp_path) == before
    assert list(tmp_path.iterdir()) == [out]


def test_no_workers_from_the_start(empty_cluster, reference):
    with (
        Client(empty_cluster),
        dask.config.set({"fairaa.wait": 0.3}),
        pytest.raises(ClusterError, match=f"{empty_cluster.scheduler_address} has had no workers"),
    ):
        fit(reference.store)


@pytest.mark.slow
def test_a_worker_that_comes_late(empty_cluster, reference, tmp_path):
    with Client(empty_cluster):
        threading.Timer(0.3, empty_cluster.scale, [1]).start()
        fit(reference.store).save(tmp_path / "result.zarr")
    reference.assert_same(tmp_path / "result.zarr")


def test_all_workers_leave_for_good(empty_cluster, reference, tmp_path):
    with Client(empty_cluster) as client:
        empty_cluster.scale(1)
        client.wait_for_workers(1, timeout=60)
        model = load(reference.result)
        assert model.coefficients_[0].sum().compute() == pytest.approx(1)
        empty_cluster.scale(0)
        while client.nthreads():
            time.sleep(0.02)
        with dask.config.set({"fairaa.wait": 0.3}), pytest.raises(ClusterError, match="no workers"):
            model.save(tmp_path / "result.zarr")
    assert not any(tmp_path.iterdir())


def test_the_scheduler_stops_during_a_read(empty_cluster):
    address = empty_cluster.scheduler_address
    empty_cluster.scheduler_comm.timeout = 0.1  # or closing the fixture would wait for it
    with Client(address), pytest.raises(ClusterError, match=f"Lost the scheduler at {address}"):  # noqa: PT012
        threading.Timer(0.3, empty_cluster.sync, [empty_cluster.scheduler.close]).start()
        run({"never": (int,)}, "never", [], lambda share: None, on_driver=False)
