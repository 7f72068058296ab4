"""Faults that `client.run` plants in a worker's process, and `mend` takes out again."""

import os
import resource
import signal
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import dask
import fsspec

import fairaa_dask
from fairaa_dask.inputs.zarr_arrays import Handle
from fairaa_dask.passes.s_update import SUpdate

_STAGES = {"pass": (SUpdate, "mix"), "write": (Handle, "__setitem__")}
_undo = []


def _replace(owner, name, value):
    _undo.append(partial(setattr, owner, name, getattr(owner, name)))
    setattr(owner, name, value)


def mend():
    while _undo:
        _undo.pop()()
    _limit_files(resource.getrlimit(resource.RLIMIT_FSIZE)[1])


def _before(stage, action):
    owner, name = _STAGES[stage]
    original = getattr(owner, name)

    def wrapped(*args):
        action()
        return original(*args)

    _replace(owner, name, wrapped)


def die_in(stage, folder, deaths):
    """SIGKILL at the second call in `stage`, until `folder` records as many deaths."""
    calls = []

    def die():
        calls.append(None)
        for number in range(deaths if len(calls) > 1 else 0):
            try:
                Path(folder, f"death-{number}").touch(exist_ok=False)
            except FileExistsError:
                continue
            os.kill(os.getpid(), signal.SIGKILL)

    _before(stage, die)


def dawdle(stage, seconds):
    _before(stage, lambda: time.sleep(seconds))


def pretend_release(release):
    from fairaa_dask.execution import schedulers as remote

    _replace(fairaa_dask, "__version__", release)
    _replace(remote, "__version__", release)


def configure(settings):
    _undo.append(partial(dask.config.set(settings).__exit__, None, None, None))


def configure_s3(options):
    fsspec.config.conf["s3"] = options
    _undo.append(partial(fsspec.config.conf.pop, "s3"))


def break_the_solver():
    """Importing the estimators fails, as it does where Numba cannot keep its cache."""

    def fail(name):
        raise RuntimeError("cannot cache function: no locator available")

    _replace(fairaa_dask, "__getattr__", fail)


def _limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))


def refuse_files_over(size):
    """The kernel refuses the write, as it does on a full disk, also for root."""
    _limit_files(size)


def crawl(folder, blocks):
    """The first task ends once another is under way. Any other takes 40 s."""
    (block,) = blocks
    with suppress(FileExistsError):
        Path(folder, "first").touch(exist_ok=False)
        while not any(Path(folder).glob("running-*")):
            time.sleep(0.01)
        return
    mark = Path(folder, f"running-{block.index}")
    mark.touch()
    try:
        for _ in block.X.slabs(1):
            time.sleep(0.01)
        Path(folder, f"finished-{block.index}").touch()
    finally:
        mark.unlink()
