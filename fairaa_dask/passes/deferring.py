"""Dask arrays whose graph is built only once it is needed, since building it copies the data."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any

import dask.array as da
import numpy as np
from dask.core import flatten
from dask.task_spec import Alias
from dask.typing import Key

from fairaa_dask.passes.reader import Outputs


class _Graph(Mapping[Key, Any]):
    """The graph of the array that `build` returns, with its blocks under the name `name`."""

    def __init__(self, build: Callable[[], da.Array], name: str) -> None:
        self._build, self._name = build, name

    @cached_property
    def _tasks(self) -> dict[Key, Any]:
        array = self._build()
        keys = {(self._name, *key[1:]): key for key in flatten(array.__dask_keys__())}
        return {**array.__dask_graph__(), **{new: Alias(new, old) for new, old in keys.items()}}

    def __getitem__(self, key: Key) -> Any:
        return self._tasks[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._tasks)

    def __len__(self) -> int:
        return len(self._tasks)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._tasks,)


def deferred(
    build: Callable[[], Mapping[str, da.Array]], sizes: Sequence[int], outputs: Outputs
) -> dict[str, da.Array]:
    """The arrays that `build` will return, in chunks of `sizes` rows. It is called at most once.

    `outputs` gives the trailing shape and the dtype of each.
    """
    built, arrays = cache(build), {}
    for output, (shape, dtype) in outputs.items():
        name = f"fairaa-rows-{uuid.uuid4().hex}"
        chunks = (tuple(sizes), *((size,) for size in shape))
        graph = _Graph(partial(lambda output: built()[output], output), name)
        arrays[output] = da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))
    return arrays
