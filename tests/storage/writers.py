"""Small stores whose every value tells which run wrote it, and processes that write them."""

import os
import signal
from itertools import count

import numpy as np

from fairaa_dask.storage.format import create_array, open_complete, read_array
from fairaa_dask.storage.leases import work_folder
from fairaa_dask.storage.publishing import publishing
from tests.processes import forkserver

KIND = "result"


def fill(group, run):
    group.attrs["run"] = run
    for name in ("shared", f"only_{run}"):
        create_array(group, name, ["sample"], [4], float, [2 if name == "shared" else 4])[:] = run


def write(location, run, overwrite=False):
    with publishing(location, KIND, overwrite=overwrite) as group:
        fill(group, run)


def author(location):
    """The one run that wrote all of a complete store."""
    group = open_complete(location, KIND)
    run = group.attrs["run"]
    assert sorted(group.array_keys()) == [f"only_{run}", "shared"]
    for name in group.array_keys():
        np.testing.assert_array_equal(read_array(group, name), [run] * 4)
    return run


def _run(environment, function, args):
    os.environ.update(environment)
    function(*args)


def started(function, *args):
    process = forkserver.Process(target=_run, args=(dict(os.environ), function, args))
    process.start()
    return process


def write_until_killed(location, run, step):
    """SIGKILL before the `step`th change to a folder."""
    steps = count()

    def counted(change):
        def call(*args, **kwargs):
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return change(*args, **kwargs)

        return call

    for name in ("rename", "replace", "rmdir", "unlink", "remove"):
        setattr(os, name, counted(getattr(os, name)))
    write(location, run, overwrite=True)


def hold_a_work_folder(parent):
    with work_folder(parent):
        signal.raise_signal(signal.SIGKILL)
