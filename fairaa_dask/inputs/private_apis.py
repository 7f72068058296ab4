"""Every use that the input adapters make of names that Dask, xarray and Zarr do not document.

Any release may change them, and most would then fail silently: a lost chunk would go
unnoticed. tests/inputs/test_private_apis.py therefore has a test for each.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import dask
import dask.array as da
import zarr
from zarr.core.buffer import default_buffer_prototype as default_buffer_prototype
from zarr.core.sync import sync as sync

from fairaa_dask.deferred import xr


def same_partitions(frame: Any, other: Any) -> bool:
    """Tell whether two Dask frames or series are made, partition by partition, from one frame."""
    from dask.dataframe.dask_expr._expr import are_co_aligned  # dask.dataframe is slow to import

    ours, theirs = (
        {step._name for step in each.expr.walk() if not step.dependencies()}
        for each in (frame, other)
    )
    aligned = theirs <= ours and are_co_aligned(frame.expr, other.expr)
    return bool(aligned and frame.npartitions == other.npartitions)


def shuffles_in(values: Any) -> dict[Any, bool]:
    """Find the shuffles of frames that computing `values` would run, by what their tasks call.

    Each is True if it goes through local files, from which rows arrive in no fixed order.
    """
    if not dask.is_dask_collection(values) or "dask.dataframe" not in sys.modules:
        return {}
    from dask.dataframe.dask_expr._shuffle import SimpleShuffle
    from dask.dataframe.multi import _concat_wrapper as broadcast_join
    from dask.dataframe.shuffle import collect
    from distributed.shuffle._merge import merge_unpack
    from distributed.shuffle._shuffle import shuffle_unpack

    exchanges = collect, SimpleShuffle._shuffle_group, broadcast_join, shuffle_unpack, merge_unpack
    graph = values.__dask_graph__()
    layers = [x for x in getattr(graph, "layers", {}).values() if x.is_materialized()]
    return {
        key[0] if isinstance(key, tuple) else key: function is collect
        for layer in (layers if hasattr(graph, "layers") else [graph])
        for key, task in layer.items()
        for function in _called(task)
        if any(function is each for each in exchanges)
    }


def _called(task: Any) -> Iterator[Any]:
    """Yield the function of a task, with those of the tasks that Dask has fused into it."""
    if callable(task) and hasattr(task, "func"):
        task = task.func, *task.args
    if isinstance(task, tuple) and task and callable(task[0]):
        yield task[0]
        for part in task[1:]:
            for inner in part.values() if isinstance(part, dict) else [part]:
                yield from _called(inner)


def is_in_memory(variable: xr.Variable) -> bool:
    """Tell whether xarray holds the values of `variable`, and not a promise to read them."""
    return bool(variable._in_memory)


def zarr_behind(source: Any) -> zarr.Array | None:
    """Return the Zarr array, if any, within a lazy xarray variable or a source in a Dask graph."""
    source = source._data if isinstance(source, xr.Variable) else source
    # xarray wraps the array once for each step of indexing and decoding.
    while source is not None and not isinstance(source, zarr.Array):
        inner = (getattr(source, field, None) for field in ("_array", "array", "value"))
        source = next((each for each in inner if each is not None), None)
    return source


def zarr_sources(array: da.Array) -> Iterator[tuple[zarr.Array, bool]]:
    """Yield each Zarr array in a Dask graph, and whether it is read without xarray's decoding."""
    for name, layer in getattr(array.dask, "layers", {}).items():
        for source in layer.values() if str(name).startswith("original-") else ():
            if (found := zarr_behind(source)) is not None:
                yield found, found is getattr(source, "value", source)


def viewed_zarr(array: da.Array) -> zarr.Array | None:
    """Return the Zarr array if `array` is `dask.array.from_zarr` of one, and nothing more."""
    if not array.name.startswith("from-zarr") or len(array.dask.layers) != 2:
        return None
    plain = (x for x, undecoded in zarr_sources(array) if undecoded and x.shape == array.shape)
    return next(plain, None)
