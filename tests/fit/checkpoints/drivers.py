"""Real `fairaa` processes that suffer a fault at a chosen moment."""

import itertools
import os
import pkgutil
import resource
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import dask
import numpy as np
import zarr

from tests.processes import forkserver

BLOCKS = 4
BUDGETS = {"fairaa.sample-rows": 300, "fairaa.span-bytes": 16_000}
"""Under these, a fit of `mixtures()` takes several passes of `BLOCKS` blocks."""
READ_A_BLOCK = "fairaa_dask.passes.reader.Stream:feed"


def mixtures(rows=2_000):
    rng = np.random.default_rng(0)
    z = rng.integers(0, 2, rows)
    S = rng.gamma(np.array([[1.0, 0.6, 0.4], [0.5, 0.6, 1.0]])[z])
    X = S / S.sum(axis=1, keepdims=True) @ rng.normal(0, 3, (3, 4))
    return X + rng.normal(0, 0.3, X.shape), z


def write_store(path, X, z, chunk=500):
    group = zarr.open_group(path, mode="w")
    config = {"write_empty_chunks": True}
    group.create_array("X", data=X, chunks=(chunk, X.shape[1]), config=config)
    group.create_array("z", data=z, chunks=(chunk,), config=config)
    return path


@dataclass(frozen=True)
class Trap:
    """Just before the `call`-th call of `target`, the process gets `signal`."""

    target: str
    call: int = 1
    signal: int = signal.SIGKILL

    def set(self):
        calls = itertools.count(1)

        def spring():
            if next(calls) == self.call:
                os.kill(os.getpid(), self.signal)
                time.sleep(0.2)  # for the main thread to see it before this task ends

        before(self.target, spring)


def before(target, action, assign=setattr):
    path, name = target.split(":")
    owner = pkgutil.resolve_name(path)
    original = getattr(owner, name)

    def wrapped(*args, **kwargs):
        action()
        return original(*args, **kwargs)

    assign(owner, name, wrapped)


class Driver:
    """One run of the command, in `folder`."""

    def __init__(self, folder, args, trap=None, largest_file=None):
        self._log = Path(folder) / f"log-{time.monotonic_ns()}"
        job = str(folder), [*map(str, args)], dict(os.environ), self._log, trap, largest_file
        self.process = forkserver.Process(target=_drive, args=job)
        self.process.start()

    def wait(self):
        self.process.join(120)
        if self.process.is_alive():
            self.process.kill()
            raise TimeoutError(self.output)
        return self.process.exitcode

    def wait_until_paused(self):
        import psutil

        while psutil.Process(self.process.pid).status() != psutil.STATUS_STOPPED:
            assert self.process.is_alive(), self.output
            time.sleep(0.02)

    @property
    def output(self):
        return self._log.read_text()

    @property
    def blocks_read(self):
        return self._log.with_suffix(".blocks").stat().st_size


def _drive(folder, args, environment, log, trap, largest_file):
    from fairaa_dask.cli import main

    os.chdir(folder)
    os.environ.update(environment)
    output, blocks = (
        os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for path in (log, log.with_suffix(".blocks"))
    )
    os.dup2(output, 1)
    os.dup2(output, 2)
    before(READ_A_BLOCK, lambda: os.write(blocks, b"."))
    if trap:
        trap.set()
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    sys.argv = ["fairaa", *args]
    with dask.config.set(BUDGETS):
        main(prog_name="fairaa")
