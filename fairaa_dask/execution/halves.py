"""Work on rows in the driver's memory, shared between two threads.

It is for calls of about a millisecond, which a Dask graph would outlast.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import dask
from dask.system import CPU_COUNT

T = TypeVar("T")
_SHARED_VALUES = 2**18
"""From so many values on, sorting their columns is worth a second thread."""


class Halves:
    """The `parts` of n rows: two halves if they are to be `split`, and otherwise the whole.

    The parts are the same with any number of threads, and so are the sums over them.
    """

    def __init__(self, n: int, *, split: bool) -> None:
        self.parts = [slice(0, n // 2), slice(n // 2, n)] if split else [slice(0, n)]
        shared = split and (dask.config.get("num_workers", None) or CPU_COUNT) > 1
        # Its thread ends when this object is let go.
        self._pool = ThreadPoolExecutor(1, "fairaa-half") if shared else None

    def map(self, work: Callable[[slice], T]) -> list[T]:
        """The result of `work` for each part. A busy machine leaves both to the calling thread."""
        if self._pool is None:
            return [work(part) for part in self.parts]
        first, second = self.parts
        other = self._pool.submit(work, second)
        return [work(first), work(second) if other.cancel() else other.result()]

    def sums(self, work: Callable[[slice], tuple[Any, ...]]) -> list[Any]:
        """Each of the values that `work` returns, summed over the parts."""
        return [sum(rest, first) for first, *rest in zip(*self.map(work), strict=True)]


def each_column(work: Callable[[int], T], columns: Sequence[int], rows: int) -> list[T]:
    """The result of `work` for each of the `columns` of so many `rows`."""
    halves = Halves(len(columns), split=len(columns) * rows >= _SHARED_VALUES)
    found = halves.map(lambda part: [work(j) for j in columns[part]])
    return [each for half in found for each in half]
