"""The private parts of Distributed that the package relies on still mean what they did."""

import threading

import dask.array as da
import pytest
from distributed import Client, Worker

from fairaa_dask.execution import schedulers

# Only a failure comes near this many seconds.
PATIENCE = 60
started, seen_cancelled = threading.Event(), threading.Event()


@pytest.fixture
def client(empty_cluster):
    """One worker in this process, so that its tasks share the events above."""
    empty_cluster.scale(1)
    with Client(empty_cluster) as client:
        client.wait_for_workers(1, timeout=PATIENCE)
        yield client


def whereabouts():
    worker, key = schedulers._this_task()
    return isinstance(worker, Worker), key, schedulers._running(worker)


def until_cancelled():
    if not schedulers.task_is_cancelled():
        started.set()
    for _ in range(100 * PATIENCE):
        if schedulers.task_is_cancelled():
            seen_cancelled.set()
        if seen_cancelled.wait(0.01):
            return


def test_the_scheduler_counts_its_workers(client):
    assert schedulers._count_workers(client) == 1


def test_a_task_finds_its_worker_and_is_listed_as_running(client):
    assert schedulers._this_task()[0] is None
    assert client.submit(whereabouts, key="probe").result() == (True, "probe", ["probe"])


def test_a_task_learns_that_it_was_cancelled(client):
    future = client.submit(until_cancelled)
    assert started.wait(PATIENCE)
    future.release()
    assert seen_cancelled.wait(PATIENCE)


@pytest.mark.parametrize("method", ["p2p", "tasks"])
def test_a_shuffle_is_known_by_its_keys(method):
    array = da.ones((8, 8), chunks=(8, 1)).rechunk((1, 8), method=method)
    assert any(map(schedulers.is_shuffle, array.__dask_graph__())) == (method == "p2p")
