"""Running a graph on Dask's own choice of scheduler: the active client, else local threads."""

import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.system import CPU_COUNT
from dask.typing import Key

from fairaa_dask.passes import remote
from fairaa_dask.passes.releases import load_release_once
from fairaa_dask.progress import Advance

_thread = threading.local()


def active_client() -> Any:
    """The `distributed.Client` that Dask would use, or None."""
    if "distributed" not in sys.modules:  # it is slow to import, and nobody has made a client
        return None
    owner = getattr(get_scheduler(), "__self__", None)
    return owner if isinstance(owner, sys.modules["distributed"].Client) else None


def run(
    graph: Mapping[Key, Any],
    result: Key,
    steps: Sequence[Key],
    advance: Advance,
    *,
    on_driver: bool,
) -> Any:
    """Compute `result`, reporting the share of `steps` that is done.

    Data that are in the driver's memory are computed on where they are, not sent to workers.
    After an error or an interrupt the other tasks have stopped by the time this raises.
    """
    client = active_client()
    if client is not None and not on_driver:
        load_release_once(client)
        return remote.run(client, graph, result, steps, advance)
    waiting = set(steps)

    def finished(key: Key, *_: Any) -> None:
        if key in waiting:
            waiting.remove(key)
            advance(1 - len(waiting) / len(steps))

    get = (get_scheduler() if client is None else None) or dask.threaded.get
    with Callback(posttask=finished):
        if get is not dask.threaded.get or dask.config.get("pool", None):
            return get(graph, result)
        with _threads() as pool:
            return get(graph, result, pool=pool)


@contextmanager
def _threads() -> Iterator[ThreadPoolExecutor]:
    """Threads that end with the block. Dask's shared ones would go on after an interrupt."""
    abandoned = threading.Event()
    count = dask.config.get("num_workers", None) or CPU_COUNT
    pool = ThreadPoolExecutor(count, "fairaa", setattr, (_thread, "abandoned", abandoned))
    try:
        yield pool
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def stop_if_cancelled() -> None:
    """Dask cannot stop a task that has begun, so a long one calls this now and then."""
    abandoned = getattr(_thread, "abandoned", None)
    if abandoned.is_set() if abandoned else remote.task_is_cancelled():
        raise CancelledError
