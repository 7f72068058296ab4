import os
from unittest import mock

import dask
import pytest

from tests.execution import faults
from tests.execution.fits import BUDGETS, Reference, fit, write_data
from tests.processes import forked_workers, on_loopback
from tests.storage.s3 import serving


@pytest.fixture(autouse=True)
def budgets():
    with dask.config.set(BUDGETS):
        yield


@pytest.fixture(scope="package")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    with dask.config.set(BUDGETS, scheduler="threads"):
        model = fit(write_data(folder / "data.zarr"))
        model.save(folder / "result.zarr")
    assert model.n_passes_ > 3
    return Reference(folder / "data.zarr", folder / "result.zarr")


@pytest.fixture(scope="package")
def s3_server():
    with serving() as server:
        yield server


@pytest.fixture
def s3(s3_server):
    s3_server.failures = 0
    yield s3_server
    s3_server.fails, s3_server.code = None, "InternalError"


@pytest.fixture(scope="package")
def cluster(s3_server):
    """Two worker processes, each with a nanny that replaces it when it dies."""
    from distributed import LocalCluster

    with (
        mock.patch.dict(os.environ),
        forked_workers(),
        dask.config.set({"distributed.worker.profile.enabled": False}),
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10 minutes"}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            env=s3_server.environment,
            **on_loopback(),
        ) as cluster,
    ):
        yield cluster


@pytest.fixture
def client(cluster):
    from distributed import Client

    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=120)
        yield client
        client.run(faults.mend, on_error="ignore")


@pytest.fixture
def worker(client):
    """The address of one of the two."""
    return max(client.nthreads())


@pytest.fixture
def empty_cluster():
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=0,
        processes=False,
        protocol="tcp",
        **on_loopback(),
    ) as cluster:
        yield cluster
