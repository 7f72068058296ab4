import asyncio
import gc
import os
import threading

import dask
import pytest
import zarr
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from fairaa_dask import classifiers

# Nothing that a test starts may look for cloud credentials outside this machine.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# The imported libraries are a million objects, and a full collection takes half a second to go
# through them. So collections are rarer here, and pass over what the imports made.
gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def _quick_storage():
    """Spare the tests' tiny stores some costs that no test looks at.

    No test cuts the power, and those of syncing watch the calls, which are still made. Zarr hands
    each file and each codec's work to another thread, which takes a third of its time here, and
    to indent JSON it needs Python's slow encoder.
    """
    to_thread = asyncio.to_thread

    async def in_zarrs_own_thread(function, *args, **kwargs):
        if threading.current_thread().name == "zarr_io":
            return function(*args, **kwargs)
        return await to_thread(function, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch, zarr.config.set({"json_indent": None}):
        patch.setattr(os, "fsync", os.fstat)
        patch.setattr(asyncio, "to_thread", in_zarrs_own_thread)
        yield


def pytest_collection_finish():
    gc.freeze()
    if "PYTEST_XDIST_WORKER" in os.environ:  # the other workers have the other cores
        threadpool_limits(1)


@pytest.fixture(scope="module")
def few_trees():
    """Boost for four rounds, since boosting is three quarters of a default fit or an audit.

    Such a classifier may miss a leak, so no module that relies on a low score may use this.
    """

    def shortened(booster):
        return lambda **options: booster(**options | {"max_iter": 4, "learning_rate": 0.5})

    with pytest.MonkeyPatch.context() as patch:
        for kind in ("Classifier", "Regressor"):
            name = f"HistGradientBoosting{kind}"
            patch.setattr(classifiers, name, shortened(getattr(classifiers, name)))
        yield


@pytest.fixture
def in_passes():
    """Budgets so small that a few thousand rows take the path of data larger than memory."""
    with dask.config.set({"fairaa.sample-rows": 500, "fairaa.span-bytes": 32_000}):
        yield


@pytest.fixture(params=["in the sample", "in passes"])
def either_path(request):
    if request.param == "in passes":
        request.getfixturevalue("in_passes")
