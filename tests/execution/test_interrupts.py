"""An interrupt stops the tasks that are running, not only those that wait."""

import threading
import time
from functools import partial

import dask
import pytest
import zarr

from fairaa_dask.execution.graphs import reduce_blocks
from fairaa_dask.inputs.adapters import as_data
from fairaa_dask.inputs.zarr_arrays import Handle
from tests.execution.faults import crawl
from tests.execution.fits import fit


def interrupt(share):
    if share > 0:
        raise KeyboardInterrupt


@pytest.mark.parametrize("place", ["threads", "cluster"])
def test_running_tasks_are_cancelled(place, request, reference, tmp_path):
    if place == "cluster":
        request.getfixturevalue("client")
    data = as_data(zarr.open_array(reference.store / "X", mode="r"))
    with dask.config.set(num_workers=6), pytest.raises(KeyboardInterrupt):
        reduce_blocks(data, partial(crawl, tmp_path), len, interrupt)
    assert [path.name for path in tmp_path.iterdir()] == ["first"]


def test_no_thread_writes_into_a_draft_that_was_removed(reference, tmp_path, monkeypatch):
    model = fit(reference.store)
    both, first = threading.Barrier(2, timeout=60), threading.Lock()

    def late_write(handle, region, values):
        array = handle.open()
        both.wait()
        if first.acquire(blocking=False):
            raise KeyboardInterrupt
        time.sleep(0.3)
        array[region] = values

    monkeypatch.setattr(Handle, "__setitem__", late_write)
    with dask.config.set(num_workers=2), pytest.raises(KeyboardInterrupt):
        model.save(tmp_path / "result.zarr")
    time.sleep(0.5)
    assert not any(tmp_path.iterdir())
