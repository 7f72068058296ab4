"""Processes that are forked from a server which has imported the package. That saves seconds each.

A test session has one such server, so all its users share this list of imports.
"""

import logging
import multiprocessing
import os
from contextlib import contextmanager, nullcontext
from multiprocessing.forkserver import ensure_running
from unittest import mock

import dask

_OURS = ["fairaa_dask.cli.summary", "fairaa_dask.cli.outputs", "fairaa_dask.loading"]

forkserver = multiprocessing.get_context("forkserver")
forkserver.set_forkserver_preload([*_OURS, "distributed", "pytest", "s3fs"])


def forked_workers():
    """Return the context in which Dask's workers come from that server too."""
    ensure_running()  # before Dask replaces the list of imports with its own
    return dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})


def on_loopback():
    """Return the options of a quiet `LocalCluster` whose every server binds to loopback."""
    return {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.CRITICAL,
    }


@contextmanager
def local_client(workers=2, threads=1, *, processes=False):
    """Yield the client of a loopback cluster, whose workers are threads or forked `processes`."""
    from distributed import Client, LocalCluster

    sizes = {"n_workers": workers, "threads_per_worker": threads, "processes": processes}
    with (
        mock.patch.dict(os.environ),  # a nanny sets variables
        forked_workers() if processes else nullcontext(),
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(**sizes, protocol="tcp", **on_loopback()) as cluster,
        Client(cluster) as client,
    ):
        yield client
