"""Loading this release on a cluster's scheduler and workers, before they are sent a graph.

The first import compiles the kernels. Left to the arrival of a graph, it would run in the event
loop, and the process would answer nobody meanwhile.
"""

from typing import Any
from weakref import WeakSet

from fairaa_dask import __version__
from fairaa_dask.errors import ClusterError, StoreError
from fairaa_dask.passes.remote import talking

_loaded: WeakSet[Any] = WeakSet()


def load_release(client: Any) -> None:
    """Import the package on the scheduler and every worker, and raise unless it is this release."""

    # Nested, so that it is sent whole and runs where this package is absent.
    async def load() -> str:
        from asyncio import to_thread
        from importlib import import_module

        install = f"Install fairaa-dask {ours} there, as on this machine"
        try:
            package = await to_thread(import_module, "fairaa_dask")
            if package.__version__ != ours:
                return f"has fairaa-dask {package.__version__}. {install}"
            for name in package.__all__:
                await to_thread(getattr, package, name)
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
