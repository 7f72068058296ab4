"""Running a graph on Dask's own choice of scheduler: the active client, else local threads.

A cluster's workers may come and go, but no wait is for good. All that relies on the private parts
of Distributed stands at the end of this file.
"""

import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, TypeVar
from weakref import WeakSet

import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.system import CPU_COUNT
from dask.tokenize import normalize_token
from dask.typing import Key

from fairaa_dask import __version__
from fairaa_dask.errors import ClusterError, FairAAError, StoreError
from fairaa_dask.progress import Advance
from fairaa_dask.settings import setting

T = TypeVar("T")
_RETRIES = 2
"""How often a failed task runs again. That outlasts a passing fault, yet reports a real one soon.
"""
_thread = threading.local()
_loaded: WeakSet[Any] = WeakSet()
_TICK = 0.2
"""The seconds between updates of progress, short enough to look continuous."""
_COUNT_INTERVAL = 1.0
"""The seconds between counts of the workers, each of which is a request to the scheduler."""
_WIND_DOWN = 3.0
"""The seconds that cancelled tasks get to stop. An interrupt takes at most about this long."""
_LEAST_TIMEOUT = 30
"""The seconds that a busy scheduler gets to answer, however short the user's wait."""


def run(
    graph: Mapping[Key, Any],
    result: Key,
    steps: Sequence[Key],
    advance: Advance,
    *,
    on_driver: bool,
    in_order: bool = False,
) -> Any:
    """Compute `result`, reporting the share of `steps` that is done.

    With `in_order`, a cluster begins the steps in turn, but any other task first.
    Data that are in the driver's memory are computed on where they are, not sent to workers.
    After an error or an interrupt the other tasks have stopped by the time this raises.
    """
    client = active_client()
    if client is not None and not on_driver:
        load_release_once(client)
        turns = {key: turn for turn, key in enumerate(steps, 1)}
        priority = {"priority": lambda key: len(turns) - turns.get(key, 0)} if in_order else {}
        with dask.annotate(**priority):
            return run_on_cluster(client, graph, result, steps, advance)
    waiting = set(steps)

    def finished(key: Key, *_: Any) -> None:
        if key in waiting:
            waiting.remove(key)
            advance(1 - len(waiting) / len(steps))

    # Unless one is configured, asking Dask for its scheduler would only import Distributed.
    configured = client is None and dask.config.get("scheduler", None)
    get = (get_scheduler() if configured else None) or dask.threaded.get
    with Callback(posttask=finished):
        if get is not dask.threaded.get or dask.config.get("pool", None):
            return get(graph, result)
        with _threads() as pool:
            return get(graph, result, pool=pool)


def active_client() -> Any:
    """The `distributed.Client` that Dask would use, or None."""
    if "distributed" not in sys.modules:  # it is slow to import, and nobody has made a client
        return None
    owner = getattr(get_scheduler(), "__self__", None)
    return owner if isinstance(owner, sys.modules["distributed"].Client) else None


def run_on_cluster(
    client: Any, graph: Mapping[Key, Any], result: Key, steps: Sequence[Key], advance: Advance
) -> Any:
    """Compute `result` on the cluster, and cancel the rest after an error or an interrupt."""
    from distributed import as_completed

    with talking(client):
        keys = [result, *steps]
        final, *watched = client.get(_FreshGraph(graph), keys, sync=False, retries=_RETRIES)
    # A step that is no longer held leaves its worker's memory once it has been combined.
    held = {future.key: future for future in watched}
    pending = as_completed(watched, loop=client.loop)
    del watched

    def report() -> None:
        for future in pending.next_batch(block=False):
            held.pop(future.key, None)
        if steps:
            advance(1 - len(held) / len(steps))

    with _seceded():
        try:
            _wait(client, final, report)
            value = _result(client, final)
        except BaseException:
            _cancel(client, [final, *held.values()], steps)
            raise
    advance(1.0)
    return value


class _FreshGraph(dict[Key, Any]):
    """A graph that is like no other. Dask would hash every task to name it, which takes seconds."""


normalize_token.register(_FreshGraph, lambda graph: uuid.uuid4().hex)


def patience() -> float:
    """How many seconds a cluster may go without a worker, or without an answer."""
    return float(setting("wait"))


@contextmanager
def talking(client: Any) -> Iterator[None]:
    """Turn the many ways in which a scheduler can go away into one error."""
    address = getattr(client.scheduler, "address", "its address")
    try:
        yield
    except FairAAError:
        raise
    except Exception as error:
        if client.status == "running" and not isinstance(error, OSError | CancelledError):
            raise
        raise ClusterError(
            f"Lost the scheduler at {address}: it has stopped, restarted or cannot be reached."
        ) from error


def wait_for_a_worker(client: Any) -> None:
    """Return once the cluster has a worker, or raise when the patience runs out."""
    deadline = time.monotonic() + patience()
    while not _count_workers(client):
        if time.monotonic() > deadline:
            raise ClusterError(
                f"The scheduler at {client.scheduler.address} has had no workers for "
                f"{patience():g} s. Start some, or allow more time with `wait=SECONDS` "
                "(the Dask setting fairaa.wait in Python)."
            )
        time.sleep(_TICK)


def _seceded() -> AbstractContextManager[Any]:
    """A task that waits for other tasks gives up its worker's thread, which they may need."""
    from distributed import worker_client

    worker, _ = _this_task()
    return nullcontext() if worker is None else worker_client()


def _wait(client: Any, final: Any, report: Callable[[], None]) -> None:
    """Wait for the future `final`, while reporting progress and checking that workers remain."""
    done, counted = threading.Event(), time.monotonic()
    final.add_done_callback(lambda _: done.set())
    while not task_is_cancelled():
        if done.wait(_TICK):
            return
        report()
        if time.monotonic() - counted > _COUNT_INTERVAL:
            wait_for_a_worker(client)
            counted = time.monotonic()
    raise CancelledError


def _result(client: Any, final: Any) -> Any:
    """Fetch the value of the finished future `final`, or raise an error that says why not."""
    from distributed import KilledWorker

    while True:
        try:
            if final.status == "error":
                return final.result()
            # The worker that holds the result may die before it is fetched, and be the last.
            with talking(client), suppress(TimeoutError):
                return _ask(client, client.gather, final)
        except KilledWorker as error:
            raise ClusterError(
                f"{error.allowed_failures + 1} workers died on the same task, the last of them "
                f"{error.last_worker.address}. The usual cause is too little memory for each "
                "thread; the workers' logs tell."
            ) from error
        except ImportError as error:
            raise ClusterError(f"A worker lacks a package that the work needs: {error}") from error
        wait_for_a_worker(client)


def _cancel(client: Any, futures: list[Any], steps: Sequence[Key]) -> None:
    """Cancel, and give running tasks a moment to stop: their folder may be removed next."""
    keys, deadline = set(steps), time.monotonic() + _WIND_DOWN
    with suppress(Exception):  # the error that led here is the one to report
        # Dask's own `cancel` trips over dependent tasks that no client holds.
        for future in futures:
            future.release()
        while time.monotonic() < deadline:
            running = client.sync(client.run, _running, callback_timeout=_WIND_DOWN)
            if not any(keys.intersection(each) for each in running.values()):
                return
            time.sleep(0.05)


def on_a_worker(release: str, task: Callable[[], T]) -> T:
    """Run a task. Its worker may have joined after the checks, so errors name the worker."""
    worker, _ = _this_task()
    if release != __version__:
        raise ClusterError(
            f"Worker {getattr(worker, 'address', '')} has fairaa-dask {__version__}. "
            f"Install fairaa-dask {release} there."
        )
    if worker is None:
        return task()
    try:
        return task()
    except OSError as error:
        kind = type(error) if isinstance(error, FairAAError) else OSError
        failure: Exception = kind(f"On worker {worker.address}: {error}")
    except FairAAError as error:
        failure = type(error)(*error.args)
    # Without its causes: if one of them cannot be pickled, Dask sends a bare Exception instead.
    raise failure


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
    """Raise if this task is no longer wanted. Dask cannot stop one, so long ones call this."""
    abandoned = getattr(_thread, "abandoned", None)
    if abandoned.is_set() if abandoned else task_is_cancelled():
        raise CancelledError


def load_release(client: Any) -> None:
    """Import the package on the scheduler and every worker, and raise unless it is this release.

    That takes seconds. Left to the arrival of a graph, it would run in the event loop, and the
    process would answer nobody meanwhile.
    """

    # Nested, so that it is sent whole and runs where this package is absent.
    async def load() -> str:
        from asyncio import to_thread
        from importlib import import_module

        install = f"Install fairaa-dask {ours} there, as on this machine"
        try:
            package = await to_thread(import_module, "fairaa_dask")
            if package.__version__ != ours:
                return f"has fairaa-dask {package.__version__}. {install}"
            await to_thread(lambda: [getattr(package, name) for name in package.__all__])
        except ImportError as error:
            return f"cannot import fairaa-dask ({error}). {install}"
        except Exception as error:  # Numba's errors have several types
            return (
                f"cannot load the compiled solver ({error}). "
                "It needs NUMBA_CACHE_DIR to name a folder that it can write"
            )
        return ""

    ours = __version__
    with talking(client):
        refuse_problems(client.run(load, on_error="return"))
        # The scheduler unpickles the graph.
        if problem := client.run_on_scheduler(load):
            raise ClusterError(f"The scheduler at {client.scheduler.address} {problem}.")
    _loaded.add(client)


def load_release_once(client: Any) -> None:
    """Call `load_release`, unless it has succeeded with this client."""
    if client not in _loaded:
        load_release(client)


def refuse_problems(answers: dict[str, Any], advice: str = "") -> None:
    """Raise if a worker answered with a problem. An OSError is from a worker that just left."""
    problems = {
        worker: answer if isinstance(answer, str) else f"cannot run the check ({answer!r})"
        for worker, answer in sorted(answers.items())
        if answer and (isinstance(answer, StoreError) or not isinstance(answer, OSError))
    }
    if problems:
        worker, problem = next(iter(problems.items()))
        share = f" {len(problems)} of {len(answers)} workers fail." if len(problems) > 1 else ""
        raise ClusterError(f"Worker {worker} {problem.rstrip('.')}.{share} {advice}".rstrip())


def _ask(client: Any, request: Callable[..., Any], *args: Any) -> Any:
    """Make a request of the cluster, and raise TimeoutError if no answer comes."""
    return client.sync(request, *args, callback_timeout=max(patience(), _LEAST_TIMEOUT))


# Distributed's private names. tests/execution/test_private_names.py fails if one of them changes.


def _count_workers(client: Any) -> int:
    """The number of workers that the scheduler has now."""
    with talking(client):
        return len(_ask(client, client.scheduler.ncores))


def is_shuffle(key: Key) -> bool:
    """Whether a task belongs to a peer-to-peer shuffle or rechunk."""
    return "p2p" in str(key)


def _running(dask_worker: Any) -> list[Key]:
    """The keys of the tasks that a worker is running."""
    return [task.key for task in dask_worker.state.executing]


def _this_task() -> tuple[Any, Any]:
    """The worker and the key of the task that this thread runs, if it is a worker's."""
    state = getattr(sys.modules.get("distributed.worker"), "thread_state", None)
    return getattr(state, "execution_state", {}).get("worker"), getattr(state, "key", None)


def task_is_cancelled() -> bool:
    """Whether this thread runs a worker's task that has been cancelled."""
    worker, key = _this_task()
    return worker is not None and getattr(worker.state.tasks.get(key), "state", "") == "cancelled"
