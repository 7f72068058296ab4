"""The package may be called inside a worker's task, even when such tasks hold every thread."""

import joblib
import numpy as np
import pytest
from distributed import Event, wait

from fairaa_dask import load
from tests.execution import faults
from tests.execution.calls import audit_and_sweep, fit_and_save, transform
from tests.execution.fits import BUDGETS, coefficients

# Only a deadlock comes near this many seconds.
PATIENCE = 120


@pytest.fixture
def client(client):
    """A call in a task has its worker's settings."""
    client.run(faults.configure, BUDGETS)
    return client


def on_every_thread(client, function, *args):
    """Each worker has one thread, and no call begins until both are taken."""

    def call(index, names):
        Event(names[index]).set()
        Event(names[1 - index]).wait()
        return function(*(arg[index] if isinstance(arg, list) else arg for arg in args))

    names = [f"{function.__name__}-{index}" for index in (0, 1)]
    futures = [
        client.submit(call, index, names, workers=[worker], pure=False)
        for index, worker in enumerate(client.nthreads())
    ]
    wait(futures, timeout=PATIENCE)
    return client.gather(futures)


def test_fit_save_and_transform(client, reference, tmp_path):
    outs = [tmp_path / "a.zarr", tmp_path / "b.zarr"]
    for S in (
        *on_every_thread(client, fit_and_save, reference.store, outs),
        *on_every_thread(client, transform, reference.store, reference.result),
    ):
        np.testing.assert_array_equal(S, coefficients(reference.result))


@pytest.mark.slow
def test_audit_and_sweep_through_joblib(client, reference):
    with joblib.parallel_config(backend="dask"):
        found = joblib.Parallel(timeout=PATIENCE, batch_size=1)(
            joblib.delayed(audit_and_sweep)(reference.store, reference.result) for _ in range(2)
        )
    assert len({verdict for verdict, _ in found}) == 1
    for _, archetypes in found:
        np.testing.assert_array_equal(archetypes, load(reference.result).archetypes_)
