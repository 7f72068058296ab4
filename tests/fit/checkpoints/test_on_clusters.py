"""A fit stops on one scheduler, and goes on under another."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from tests.fit.checkpoints.drivers import mixtures, write_store
from tests.fit.checkpoints.test_commands import PLACES, S, command
from tests.fit.checkpoints.test_resuming import CASES, assert_same, fit, stop_at, uninterrupted
from tests.processes import local_client


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("case", ["fair", "gradients"])
def test_threads_hand_over_to_a_cluster(case):
    stop_at(5, case)
    with local_client():
        model = fit(**CASES[case])
    assert_same(model, uninterrupted(case))


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "send"), [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill)])
def test_a_signal_stops_worker_processes_quietly(stop, send, fairaa):
    """Ctrl-C reaches every process of the terminal's group."""
    store = write_store("data.zarr", *mixtures(40_000), chunk=500)
    args = command(store, "--seed", 0, *PLACES)
    words = [sys.executable, "-m", "fairaa_dask", *map(str, args), "--workers", "1"]
    budgets = {"DASK_FAIRAA__SAMPLE_ROWS": "300", "DASK_FAIRAA__SPAN_BYTES": "16000"}
    with subprocess.Popen(
        words, stderr=subprocess.PIPE, text=True, env=os.environ | budgets, start_new_session=True
    ) as driver:
        next(line for line in driver.stderr if line.startswith("pass 1"))
        send(driver.pid, stop)
        said = driver.stderr.read()
    assert driver.returncode == 128 + stop, said
    assert "Traceback" not in said
    assert "To resume" in said
    assert "Resuming from" in fairaa(*args)
    fairaa(*command(store, "--seed", 0, "--out", "expected.zarr"))
    np.testing.assert_allclose(S(), S("expected.zarr"), rtol=0, atol=1e-6)
