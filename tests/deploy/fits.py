"""The fit that every example runs, and what its result must look like."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import zarr

# Well above the solver's in-memory sample, so that the fit needs passes on the workers.
ROWS = 50_000
FIT_OPTIONS = ("-k", "4", "--sensitive", "group", "--seed", "0")

COUNT_TASKS = """
import sys
from distributed import Client
with Client(sys.argv[1], timeout=60) as client:
    client.wait_for_workers(2, timeout=120)
    print(sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()))
"""


def tasks_run(host, scheduler, **settings):
    """Wait for two workers, and count the tasks that they have run."""
    return int(host.run(sys.executable, "-c", COUNT_TASKS, scheduler, **settings))


def read(store, name):
    return zarr.open_group(store, mode="r")[name][:]


@dataclass
class Sample:
    store: Path
    local_result: Path

    def assert_fitted(self, result):
        """The result is a fair mixture, and the one that local threads give."""
        S, group = read(result, "coefficients").astype(float), read(self.store, "group")
        assert S.shape == (ROWS, 4)
        assert S.min() >= 0
        np.testing.assert_allclose(S.sum(axis=1), 1, atol=1e-6)
        for value in np.unique(group):
            assert np.abs(S[group == value].mean(axis=0) - S.mean(axis=0)).max() <= 0.02
        np.testing.assert_allclose(S, read(self.local_result, "coefficients"), rtol=0, atol=1e-6)
