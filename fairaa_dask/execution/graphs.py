"""The one place where Dask graphs are built: a fresh one for each read.

A task reads its own rows and computes on them, so no block of X crosses the network, and the
parameters sit in one node that all tasks share. The tasks that make a block of a Dask array are
fused into the task that uses it, so the scheduler tracks one task however small the chunks.
"""

import itertools
import math
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, TypeVar

import dask.array as da
import numpy as np
import psutil
from dask.core import flatten
from dask.task_spec import Alias, DataNode, List, Task, TaskRef
from dask.typing import Key

from fairaa_dask import __version__
from fairaa_dask.execution.schedulers import (
    active_client,
    is_shuffle,
    load_release_once,
    on_a_worker,
    run,
    stop_if_cancelled,
)
from fairaa_dask.inputs.arrays import LoadedPiece, Piece, RowArray, SlicedArray
from fairaa_dask.inputs.data import Block, BlockRun, Data
from fairaa_dask.inputs.zarr_arrays import Handle
from fairaa_dask.numerics.rows import LONG_ROW
from fairaa_dask.progress import Advance

_DEPTH = 5
"""The levels fused: enough to read, decode, slice and join chunks. Deeper work runs in parallel."""
T = TypeVar("T")
Graph = dict[Key, Any]
Outputs = Mapping[str, tuple[tuple[int, ...], np.dtype]]
"""For each array that a function of rows returns, its trailing shape and its dtype."""
Arrays = dict[str, Any]
"""Some rows of several arrays, by the arrays' names."""

ALL_BLOCKS = slice(None)
_FAN_IN = 8
"""The results that one task combines. More make a shallower tree, but wait longer in memory."""
_BLOCKS_PER_TASK = 4
"""The blocks that share a task, which spares the scheduler but coarsens the progress."""
_TASKS_PER_ROOT = 5
"""A read of s blocks has at most this many times √s tasks: some 600 for 1 TB. The scheduler's time
then grows slowly, and there are still enough tasks for the cluster that such a store calls for."""
_LIGHT_TASKS_PER_ROOT = 2
"""The same for a read without X, in which a task's overhead counts for more."""
_MANY_BLOCKS = (_BLOCKS_PER_TASK * _TASKS_PER_ROOT) ** 2
"""The blocks beyond which those bounds take effect."""
_FETCHES_AT_ONCE = 8
"""The pieces that a task requests together: two blocks' X, and a few arrays beside each."""
_FEWEST_TASKS = 32
"""Blocks share tasks only while this many remain, so that every core has work."""


def reduce_blocks(
    data: Data,
    function: Callable[[Iterable[Block]], T],
    combine: Callable[[list[T]], T],
    advance: Advance,
    *,
    features: bool = True,
    identities: bool = False,
    part: slice = ALL_BLOCKS,
) -> T:
    """Apply `function` to runs of blocks, and combine its results in the order of the rows.

    Only the blocks in `part` are read.
    """
    shared, name = _unique("parameters"), _unique("read")
    graph: Graph = {shared: DataNode(shared, function)}
    numbers = range(len(data.edges) - 1)[part]
    # Blocks that a task streams cost no memory to put together. Those of a Dask array would.
    count, streamed = len(numbers), isinstance(data.X, SlicedArray)
    if shrinking := streamed and count > _MANY_BLOCKS:
        starts = _shrinking_runs(count, _TASKS_PER_ROOT if features else _LIGHT_TASKS_PER_ROOT)
    else:
        size = np.clip(count // _FEWEST_TASKS, 1, _BLOCKS_PER_TASK) if streamed else 1
        starts = list(range(0, count, size))
    ranges = [numbers[first:last] for first, last in itertools.pairwise([*starts, count])]
    runs = _runs(data, graph, ranges, features=features, identities=identities)
    if data.X.shape[0] == 1 and data.X.on_driver and runs and isinstance(runs[0], BlockRun):
        return function(runs[0].blocks())  # a graph would take longer than the row does
    steps: list[Key] = [(name, start) for start in starts]
    for step, each in zip(steps, runs, strict=True):
        graph[step] = Task(step, _apply, __version__, TaskRef(shared), _node(each))
    has_long_rows = data.X.shape[1] >= LONG_ROW  # their results are large, so pairs are combined
    result = _tree(graph, steps, combine, 2 if has_long_rows else _FAN_IN)
    graph = _needed(graph, [result])
    total: T = run(graph, result, steps, advance, on_driver=data.X.on_driver, in_order=shrinking)
    if has_long_rows and hasattr(psutil, "heap_trim"):
        psutil.heap_trim()  # or the C library would keep the threads' freed buffers, some 100 MB
    return total


def _shrinking_runs(count: int, tasks_per_root: int) -> list[int]:
    """The first block of each task. Later tasks are shorter, so that all workers end together."""
    left = np.linspace(1, 0, round(tasks_per_root * math.sqrt(count)), endpoint=False) ** 2
    return sorted({int(count * (1 - share)) for share in left})


def map_blocks(
    data: Data,
    function: Callable[[Block], dict[str, np.ndarray]],
    sizes: Sequence[int],
    outputs: Outputs,
) -> dict[str, da.Array]:
    """Lazy arrays with one chunk per block, of `sizes` rows. Computed together, they share a read.

    `outputs` gives the trailing shape and the dtype of each array that `function` returns.
    """
    if not data.X.on_driver and (client := active_client()) is not None:
        load_release_once(client)  # the user may be the one to compute these arrays
    shared, name = _unique("parameters"), _unique("read")
    graph: Graph = {shared: DataNode(shared, partial(_on_one_block, function))}
    singles = [range(i, i + 1) for i in range(len(sizes))]
    for i, each in enumerate(_runs(data, graph, singles, features=True, identities=True)):
        graph[name, i] = Task((name, i), _apply, __version__, TaskRef(shared), _node(each))
    graph = _needed(graph, [(name, i) for i in range(len(sizes))])
    arrays = {}
    for output, (shape, dtype) in outputs.items():
        picked = _unique("rows")
        keys: list[Any] = [(picked, i, *[0] * len(shape)) for i in range(len(sizes))]
        picks = {
            key: Task(key, dict.get, TaskRef((name, key[1])), DataNode(None, output))
            for key in keys
        }
        arrays[output] = _row_array(graph | picks, picked, sizes, shape, dtype)
    return arrays


def deferred(
    build: Callable[[], Mapping[str, da.Array]], sizes: Sequence[int], outputs: Outputs
) -> dict[str, da.Array]:
    """The arrays that `build` will return, in chunks of `sizes` rows, without calling it yet.

    Building a graph may copy the data, so `build` is called only once one is needed, and at most
    once. `outputs` gives the trailing shape and the dtype of each.
    """
    built, arrays = cache(build), {}
    for output, (shape, dtype) in outputs.items():
        name = _unique("rows")
        graph = _Graph(partial(lambda output: built()[output], output), name)
        arrays[output] = _row_array(graph, name, sizes, shape, dtype)
    return arrays


def compute(arrays: Mapping[str, da.Array], *, on_driver: bool) -> dict[str, np.ndarray]:
    """Bring arrays that are chunked by rows alone into memory, with one read."""
    graph, name = _optimised(arrays.values()), _unique("collect")
    joins = [
        Task(None, _joined, *map(TaskRef, flatten(a.__dask_keys__()))) for a in arrays.values()
    ]
    graph[name] = Task(name, list, List(*joins))
    return dict(
        zip(arrays, run(graph, name, [], lambda share: None, on_driver=on_driver), strict=True)
    )


def reduce_arrays(
    arrays: Mapping[str, da.Array],
    function: Callable[[Iterable[tuple[int, Arrays]]], T],
    combine: Callable[[list[T]], T],
    advance: Advance,
    *,
    on_driver: bool,
) -> T:
    """Apply `function` to each block of the arrays' rows, given with the position of its first.

    Combine its results in the order of the rows.
    """
    sizes = next(iter(arrays.values())).chunks[0]
    alike = [each.rechunk((sizes, *each.shape[1:]), method="tasks") for each in arrays.values()]
    graph, shared, name = _optimised(alike), _unique("parameters"), _unique("read")
    graph[shared] = DataNode(shared, partial(_on_loaded, function, tuple(arrays)))
    starts = itertools.accumulate(sizes, initial=0)
    blocks = zip(starts, *(flatten(each.__dask_keys__()) for each in alike), strict=False)
    steps: list[Key] = [(name, i) for i in range(len(sizes))]
    for step, (start, *keys) in zip(steps, blocks, strict=True):
        block = DataNode(None, start), List(*map(TaskRef, keys))
        graph[step] = Task(step, _call_on_a_worker, __version__, TaskRef(shared), *block)
    return run(graph, _tree(graph, steps, combine), steps, advance, on_driver=on_driver)


def store(array: da.Array, target: Handle, advance: Advance) -> None:
    """Write an array block by block. Each block must cover whole chunks of the target."""
    graph, name = _optimised([array]), _unique("write")
    regions = da.core.slices_from_chunks(array.chunks)
    steps: list[Key] = [(name, i) for i in range(array.npartitions)]
    for step, key, region in zip(steps, flatten(array.__dask_keys__()), regions, strict=True):
        write = DataNode(None, partial(_write, target, region))
        graph[step] = Task(step, _call_on_a_worker, __version__, write, TaskRef(key))
    run(graph, _tree(graph, steps, len), steps, advance, on_driver=False)


def _runs(
    data: Data, graph: Graph, runs: Sequence[range], *, features: bool, identities: bool
) -> list[Any]:
    """The `BlockRun` of each range of blocks, or the task that gives it.

    What such tasks depend on is added to `graph`.
    """
    edges = data.edges
    bounds = [[(edges[i], edges[i + 1]) for i in numbers] for numbers in runs]

    def pieces(array: RowArray | None) -> list[Any]:
        if array is None:
            return [None] * len(runs)
        if isinstance(array, SlicedArray):
            return list(map(array.pieces, bounds))
        loading = _loading(array, edges, graph)
        return [_call(_listed, *(loading[i] for i in numbers)) for numbers in runs]

    X, weights = pieces(data.X if features else None), pieces(data.weights)
    attributes = [pieces(column.values) for column in data.attributes]
    keyed = data.row_keys.attrs if data.row_keys and features else {}
    wanted = data.identities if identities else keyed
    names = {name: pieces(data.identities[name]) for name in wanted}

    def run_at(i: int) -> Any:
        z = _call(_listed, *(column[i] for column in attributes))
        named = _call(_by_name, tuple(names), *(column[i] for column in names.values()))
        return _call(BlockRun, runs[i], bounds[i], X[i], z, weights[i], named)

    return list(map(run_at, range(len(runs))))


def _call(function: Callable[..., Any], *args: Any) -> Any:
    """Call `function` now or, if an argument is a task, make a task that calls it.

    The scheduler walks through every task, nested ones too, but never looks into a value.
    """
    if Task in map(type, args):
        return Task(None, function, *map(_node, args))
    return function(*args)


def _node(value: Any) -> Task | DataNode:
    return value if isinstance(value, Task) else DataNode(None, value)


def _listed(*values: Any) -> list[Any]:
    return list(values)


def _by_name(names: Sequence[str], *values: Any) -> dict[str, Any]:
    return dict(zip(names, values, strict=True))


def _loading(array: RowArray, edges: Sequence[int], graph: Graph) -> list[Task]:
    """For each block, the task that computes its `Piece`."""
    whole_rows = (tuple(np.diff(edges).tolist()), *(-1 for _ in array.shape[1:]))
    blocks = array.to_dask().rechunk(whole_rows, method="tasks")
    keys = list(flatten(blocks.__dask_keys__()))
    tasks = dict(blocks.__dask_optimize__(blocks.__dask_graph__(), keys))
    graph.update(tasks)
    return [Task(None, LoadedPiece, block) for block in _fused(tasks, keys)]


def _fused(tasks: Mapping[Key, Any], blocks: Sequence[Key]) -> list[Any]:
    """For each block, one node that does all the nearby work that no other block needs."""
    users: dict[Key, set[Key]] = {}
    for key, node in tasks.items():
        for dependency in getattr(node, "dependencies", ()):
            users.setdefault(dependency, set()).add(key)
    shared = set(blocks)
    return [_fuse(tasks, block, users, shared) for block in blocks]


def _fuse(
    tasks: Mapping[Key, Any], block: Key, users: Mapping[Key, set[Key]], shared: set[Key]
) -> Any:
    """Fuse `block` with the tasks below it that nothing else uses. A shared block is left alone."""
    if block in users or not _movable(tasks, block):
        return TaskRef(block)
    own, level = {block}, {block}
    for _ in range(_DEPTH):
        needed = {key for user in level for key in tasks[user].dependencies} - own - shared
        level = {key for key in needed if users[key] <= own and _movable(tasks, key)}
        own |= level
    return Task.fuse(*(tasks[key] for key in own), key=block)


def _movable(tasks: Mapping[Key, Any], key: Key) -> bool:
    """Whether a task may be fused. A shuffle's are tied to their workers, and a future is none."""
    node = tasks.get(key)
    return type(node) in (Task, Alias, DataNode) and not is_shuffle(key)


def _needed(graph: Graph, keys: Sequence[Key]) -> Graph:
    """`graph` without the tasks that were inlined."""
    kept, waiting = {}, list(keys)
    while waiting:
        key = waiting.pop()
        if key not in kept and key in graph:
            kept[key] = graph[key]
            waiting.extend(getattr(graph[key], "dependencies", ()))
    return kept


def _tree(
    graph: Graph, keys: list[Key], combine: Callable[[list[T]], T], fan_in: int = _FAN_IN
) -> Key:
    """Combine in a tree whose shape depends on the number of keys alone."""
    while len(keys) > 1:
        name, groups = _unique("combine"), range(0, len(keys), fan_in)
        tasks = [
            Task((name, i), combine, List(*map(TaskRef, keys[i : i + fan_in]))) for i in groups
        ]
        graph.update({task.key: task for task in tasks})
        keys = [task.key for task in tasks]
    return keys[0]


def _apply(release: str, function: Callable[[Iterable[Block]], T], own: BlockRun) -> T:
    """Run a read's function on its blocks. It can be cancelled, and its errors name the worker."""
    fetcher = ThreadPoolExecutor(_FETCHES_AT_ONCE, "fairaa-fetch")  # its threads start on demand
    try:
        return on_a_worker(release, lambda: function(_fetched_ahead(own.blocks(), fetcher)))
    finally:
        fetcher.shutdown(wait=False, cancel_futures=True)


def _on_one_block(function: Callable[[Block], T], blocks: Iterable[Block]) -> T:
    [block] = blocks
    return function(block)


def _fetched_ahead(blocks: list[Block], fetcher: Executor) -> Iterator[Block]:
    """Yield the blocks. While one is in use, the next is on its way from any remote storage."""
    coming = blocks[0].fetching(fetcher)
    for block in blocks[1:]:
        current, coming = coming, block.fetching(fetcher)
        yield _stoppable(current)
    yield _stoppable(coming)


def _unique(name: str) -> str:
    return f"fairaa-{name}-{uuid.uuid4().hex}"


@dataclass(frozen=True, eq=False)
class _Stoppable(Piece):
    """A piece that checks between slabs whether its task has been cancelled."""

    piece: Piece

    def slabs(self, rows: int) -> Iterator[np.ndarray]:
        for slab in self.piece.slabs(rows):
            stop_if_cancelled()
            yield slab


def _stoppable(block: Block) -> Block:
    return block if block.X is None else replace(block, X=_Stoppable(block.X))


def _optimised(arrays: Iterable[da.Array]) -> Graph:
    """One optimised graph for all the arrays, in which they share their common tasks."""
    merged: Graph = {}
    keys: list[Key] = []
    for array in arrays:
        merged.update(array.__dask_graph__())
        keys.extend(flatten(array.__dask_keys__()))
    return dict(da.Array.__dask_optimize__(merged, keys))


def _joined(*blocks: np.ndarray) -> np.ndarray:
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def _call_on_a_worker(release: str, function: Callable[..., T], *arguments: Any) -> T:
    stop_if_cancelled()
    return on_a_worker(release, lambda: function(*arguments))


def _on_loaded(function: Callable[..., T], names: Sequence[str], start: int, blocks: Any) -> T:
    """Call a function of blocks on this one, or on none if it has no rows."""
    if not blocks[0].shape[0]:
        return function([])
    return function([(start, _by_name(names, *(LoadedPiece(each).whole() for each in blocks)))])


def _write(target: Handle, region: tuple[slice, ...], values: Any) -> None:
    target[region] = LoadedPiece(values).whole()


class _Graph(Mapping[Key, Any]):
    """The graph of the array that `build` returns, with its blocks under the name `name`."""

    def __init__(self, build: Callable[[], da.Array], name: str) -> None:
        self._build, self._key_name = build, name

    @cached_property
    def _tasks(self) -> dict[Key, Any]:
        array = self._build()
        keys = {(self._key_name, *key[1:]): key for key in flatten(array.__dask_keys__())}
        return {**array.__dask_graph__(), **{new: Alias(new, old) for new, old in keys.items()}}

    def __getitem__(self, key: Key) -> Any:
        return self._tasks[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._tasks)

    def __len__(self) -> int:
        return len(self._tasks)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._tasks,)


def _row_array(graph: Any, name: str, sizes: Sequence[int], shape: Any, dtype: Any) -> da.Array:
    """An array in chunks of `sizes` whole rows, each row of this `shape`."""
    chunks = (tuple(sizes), *((size,) for size in shape))
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))
