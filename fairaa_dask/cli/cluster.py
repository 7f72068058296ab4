"""These options say where a command runs, and `connected` starts or joins that cluster."""

import json
import logging
import math
import os
import signal
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from fairaa_dask.cli.options import Command, all_of
from fairaa_dask.errors import ClusterError, InputError

_LEAST_MEMORY = 2**28
"""A limit under 256 MiB is refused, since a worker's imports would leave it no room."""

_LOOPBACK = "127.0.0.1"
_COUNT = click.IntRange(1, 1024)
_OPTIONS = (
    click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at this address."),
    click.option(
        "--scheduler-file", metavar="FILE", help="Run on the cluster whose scheduler wrote FILE."
    ),
    click.option("--workers", metavar="N", type=_COUNT, help="Start N worker processes here."),
    click.option(
        "--threads",
        metavar="N",
        type=_COUNT,
        help="Threads in each of --workers, or in this process. By default, all cores are used.",
    ),
    click.option("--memory-limit", metavar="SIZE", help="For each of --workers, as in 2GiB."),
    click.option(
        "--wait",
        metavar="SECONDS",
        type=click.FloatRange(0, 1e7, min_open=True),
        help="How long to wait for the scheduler, and for a worker when there is none. "
        "By default, 60.",
    ),
)


def cluster_options(command: Command) -> Command:
    """Add the options that say where the work runs."""
    return all_of(command, *_OPTIONS)


@contextmanager
def connected(values: Mapping[str, Any]) -> Iterator[None]:
    """Run the block where a command's `values` say: on a cluster, or on local threads."""
    import dask

    _check(values)
    with ExitStack() as stack:
        if values["wait"]:
            stack.enter_context(dask.config.set({"fairaa.wait": values["wait"]}))
        if values["workers"] or values["scheduler"] or values["scheduler_file"]:
            client = _client(values, stack)
            if not values.get("quiet"):
                _announce(client)
        elif values["threads"]:
            stack.enter_context(dask.config.set(num_workers=values["threads"]))
        yield


def _check(values: Mapping[str, Any]) -> None:
    """Raise if the options that say where to run are invalid or contradict each other."""
    places = ("scheduler", "scheduler_file", "workers")
    given = [f"--{name.replace('_', '-')}" for name in places if values[name] is not None]
    if len(given) > 1:
        raise InputError(f"{' and '.join(given)} each say where to run. Give one of them.")
    if math.isnan(values["wait"] or 0):
        raise InputError("--wait must be a number of seconds.")
    if "" in (values["scheduler"], values["scheduler_file"]):
        raise InputError(f"{given[0]} is empty.")
    if values["threads"] and given and not values["workers"]:
        raise InputError(f"--threads cannot change the workers of {given[0]}; it suits --workers.")
    if values["memory_limit"] is not None:
        if not values["workers"]:
            raise InputError("--memory-limit is the limit of each of --workers N; give that too.")
        _bytes(values["memory_limit"])


def _bytes(size: str) -> int:
    from dask.utils import parse_bytes

    with suppress(ValueError, OverflowError):
        if (count := parse_bytes(size)) >= _LEAST_MEMORY:
            return count
    raise InputError(f"--memory-limit must be a size of 256MiB or more, as in 2GiB, not {size!r}.")


def _client(values: Mapping[str, Any], stack: ExitStack) -> Any:
    """Return a client of a new local cluster or of the named scheduler, which `stack` closes."""
    from distributed import Client

    # Dask logs a traceback for each fault that it mends or that we report.
    for logger in map(logging.getLogger, ("distributed", "tornado", "bokeh")):
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
    if values["workers"]:
        client = Client(_local_cluster(values, stack))
    else:
        client = _connect(values["scheduler"] or _address_in(values["scheduler_file"]))
    stack.callback(_close, client)
    return client


def _close(client: Any) -> None:
    with suppress(OSError):  # a scheduler that has gone cannot say goodbye
        client.close(timeout=3)


def _local_cluster(values: Mapping[str, Any], stack: ExitStack) -> Any:
    """Start worker processes on loopback, which run until `stack` closes."""
    import dask
    from dask.system import CPU_COUNT
    from distributed import LocalCluster

    limit = values["memory_limit"]
    settings = {
        # The nanny's 64 KiB makes a worker give back, and fault in again, every buffer of a pass.
        "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
        # On a busy machine a dead worker's replacement needs more than Dask's 15 s to start.
        "distributed.deploy.lost-worker-timeout": "10 minutes",
    }
    stack.callback(_restore_environment, dict(os.environ))
    stack.enter_context(dask.config.set(settings))
    with _children_deaf_to_ctrl_c():
        cluster = LocalCluster(
            n_workers=values["workers"],
            threads_per_worker=values["threads"] or max(1, CPU_COUNT // values["workers"]),
            memory_limit="auto" if limit is None else _bytes(limit),
            host=_LOOPBACK,
            dashboard_address=f"{_LOOPBACK}:0",
            worker_dashboard_address=f"{_LOOPBACK}:0",
            silence_logs=logging.CRITICAL,
        )
        return stack.enter_context(cluster)


def _restore_environment(before: Mapping[str, str]) -> None:
    """Undo what a nanny does, which sets its worker's variables in this process."""
    for name in set(os.environ) - set(before):
        del os.environ[name]
    os.environ.update(before)


@contextmanager
def _children_deaf_to_ctrl_c() -> Iterator[None]:
    """Block SIGINT for the processes that start in the block.

    A terminal sends Ctrl-C to the workers too, and each would print a traceback. Threads that start
    in the block inherit the mask, and so do all processes that they start.
    """
    if os.name != "posix":
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # its start would lift the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _address_in(file: str) -> str:
    """Wait a bounded time for a scheduler file, unlike Dask, and return its address."""
    from fairaa_dask.execution.schedulers import patience

    deadline = time.monotonic() + patience()
    while True:
        try:
            return str(json.loads(Path(file).expanduser().read_bytes())["address"])
        except (OSError, ValueError, LookupError, TypeError) as error:
            if time.monotonic() > deadline:
                cause = error.strerror if isinstance(error, OSError) else "it is not Dask's JSON"
                raise ClusterError(
                    f"Found no scheduler's address in {file} within {patience():g} s: {cause}. "
                    "Start the scheduler, or allow more time with --wait SECONDS."
                ) from None
        time.sleep(0.2)


def _connect(address: str) -> Any:
    """Return a client of the scheduler at `address`, or raise an error that says why not."""
    import asyncio

    import dask
    from distributed import Client

    from fairaa_dask.execution.schedulers import patience

    if address.startswith("tls://") and not dask.config.get("distributed.comm.tls.ca-file"):
        raise ClusterError(
            f"The scheduler at {address} needs TLS, and Dask's configuration names no "
            "certificates. Set distributed.comm.tls.ca-file, .client.cert and .client.key."
        )
    try:
        asyncio.run(asyncio.wait_for(_greet(address, patience()), patience() + 1))
        return Client(address, timeout=patience())
    except Exception as error:  # a bad address, a refusal and a failed handshake each have a type
        cause = str(error.__cause__ or error).rstrip(".") or "no answer"
        raise ClusterError(
            f"Cannot reach the scheduler at {address}: {cause}. Check the address and the TLS "
            f"settings, or allow more than {patience():g} s with --wait SECONDS."
        ) from error


async def _greet(address: str, seconds: float) -> None:
    """Try a handshake first, since a client would wait for good on a port that stays silent."""
    from distributed import Security
    from distributed.comm import connect

    comm = await connect(address, seconds, **Security().get_connection_args("client"))
    await comm.close()


def _announce(client: Any) -> None:
    click.echo(f"Scheduler: {client.scheduler.address}", err=True)
    with suppress(KeyError):  # a scheduler need not serve one
        click.echo(f"Dashboard: {client.dashboard_link}", err=True)
