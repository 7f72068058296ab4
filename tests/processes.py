"""Processes that are forked from a server which has imported the package. That saves seconds each.

A test session has one such server, so all its users share this list of imports.
"""

import multiprocessing

forkserver = multiprocessing.get_context("forkserver")
forkserver.set_forkserver_preload(
    ["fairaa_dask.cli.summary", "fairaa_dask.cli.outputs", "fairaa_dask.loading", "pytest", "s3fs"]
)
