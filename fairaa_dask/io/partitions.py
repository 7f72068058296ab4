"""A Dask frame as an array, whose rows keep the order of the read that gave their attributes."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import zarr

from fairaa_dask.errors import DataChangedError, StoreError
from fairaa_dask.io.arrays import DaskArray
from fairaa_dask.io.locations import Location, is_url, open_store
from fairaa_dask.io.shuffles import FIX_THE_ORDER, order_varies, shuffles_in
from fairaa_dask.io.stores import create_array, reading
from fairaa_dask.io.work import RemoteFolder, work_folder

Splitter = Callable[[pd.DataFrame], tuple[np.ndarray, pd.DataFrame]]
"""Gives a partition's features, of shape (rows, d), and the columns beside them."""

_COPY_CHUNK_ROWS = 2**18


@dataclass(frozen=True, eq=False)
class Partitions:
    """What one read of a frame leaves."""

    X: DaskArray
    beside: list[pd.DataFrame]
    """For each partition, its index and the columns beside the features."""
    companions: dict[int, Any]
    """The Dask series and frames that the same read computed, in memory, by their `id`."""
    shuffles: frozenset[str]


@dataclass(frozen=True, eq=False)
class _Summary:
    beside: list[Any]
    checksum: int


class _Copy:
    """A work folder with an array for each partition. It is removed once nothing refers to it."""

    def __init__(self, work_dir: Location | None) -> None:
        remote = work_dir is not None and is_url(work_dir)
        self.folder: TemporaryDirectory[str] | RemoteFolder
        self.folder = RemoteFolder(str(work_dir)) if remote else work_folder(work_dir)
        self.location = f"{self.folder.name}/frame.zarr"
        zarr.create_group(open_store(self.location, read_only=False), zarr_format=3)

    def __getstate__(self) -> dict[str, Any]:
        return {"location": self.location}  # a worker's copy of a graph must not own the folder

    def write(self, number: int, X: np.ndarray) -> None:
        try:
            group = zarr.open_group(open_store(self.location, read_only=False), mode="r+")
            chunks = min(len(X), _COPY_CHUNK_ROWS), X.shape[1]
            if str(number) in group:  # the task is run again after its worker was lost
                del group[str(number)]
            dims = "sample", "feature"
            create_array(group, str(number), dims, X.shape, X.dtype, chunks)[:] = X
        except OSError as error:
            raise StoreError(
                f"The frame's rows come in another order at each read, and cannot be copied to "
                f"{self.location}: {error}. Name a work_dir that has room and that every worker "
                f"sees. {FIX_THE_ORDER}, and no copy is needed."
            ) from error

    def read(self, number: int) -> np.ndarray:
        with reading(f"the copy of the frame at {self.location}"):
            array = zarr.open_array(open_store(self.location), path=str(number), mode="r")
            return np.asarray(array[:])


def read_partitions(
    frame: Any,
    others: Sequence[Any],
    split: Splitter,
    meta: np.ndarray,
    work_dir: Location | None,
) -> Partitions:
    """Read `frame` once, with those of the Dask series `others` that come from its partitions.

    `meta` is the features without rows. They are copied if their order varies between reads.
    """
    parts, companions = _delayed([frame]), [x for x in others if _same_partitions(frame, x)]
    shuffles = shuffles_in(parts[0])
    if companions:
        together = _delayed([frame, *companions])
        # Dask's optimiser is free to give a companion a shuffle of its own.
        shared = len(shuffles_in(together[0])) == len(shuffles)
        parts, companions = (together, companions) if shared else (parts, [])
    copy = _Copy(work_dir) if order_varies(shuffles) else None
    summarise = dask.delayed(_summarise)
    found = dask.compute(*(summarise(part, split, copy, i) for i, part in enumerate(parts)))
    blocks = []
    for i, (part, summary) in enumerate(zip(parts, found, strict=True)):
        if rows := len(summary.beside[0]):
            X = dask.delayed(_Copy.read)(copy, i) if copy else dask.delayed(_features)(part, split)
            same = dask.delayed(_unchanged)(X, summary.checksum, i)
            blocks.append(da.from_delayed(same, (rows, meta.shape[1]), meta=meta))
    features = DaskArray(da.concatenate(blocks) if blocks else da.from_array(meta, chunks=-1))
    features.reads_to_open = 1
    beside, *columns = map(list, zip(*(summary.beside for summary in found), strict=True))
    computed = {id(x): joined(column) for x, column in zip(companions, columns, strict=True)}
    return Partitions(features, beside, computed, shuffles)


def joined(parts: Sequence[Any]) -> Any:
    """Partitions as one frame or series. An empty one may have another kind of index."""
    return pd.concat([part for part in parts if len(part)] or parts[:1])


def _same_partitions(frame: Any, other: Any) -> bool:
    """Whether both are made, partition by partition, from one frame."""
    from dask.dataframe.dask_expr._expr import are_co_aligned  # dask.dataframe is slow to import

    ours, theirs = (
        {step._name for step in each.expr.walk() if not step.dependencies()}
        for each in (frame, other)
    )
    aligned = theirs <= ours and are_co_aligned(frame.expr, other.expr)
    return bool(aligned and frame.npartitions == other.npartitions)


def _delayed(frames: Sequence[Any]) -> list[Any]:
    """For each partition, a tuple of that of every frame. Optimised apart, they would be cut and
    shuffled apart."""
    options = {"enforce_metadata": False, "transform_divisions": False, "clear_divisions": True}
    together = frames[0].map_partitions(_tupled, *frames[1:], meta=pd.DataFrame(), **options)
    return list(together.to_delayed())


def _tupled(*parts: Any) -> tuple[Any, ...]:
    return parts


def _summarise(
    parts: tuple[Any, ...], split: Splitter, copy: _Copy | None, number: int
) -> _Summary:
    X, beside = split(parts[0])
    if copy and X.size:
        copy.write(number, X)
    # A view would keep the whole partition alive.
    return _Summary([part.copy() for part in (beside, *parts[1:])], _checksum(X))


def _features(parts: tuple[Any, ...], split: Splitter) -> np.ndarray:
    return split(parts[0])[0]


def _checksum(X: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(X).ravel().data)


def _unchanged(X: np.ndarray, checksum: int, number: int) -> np.ndarray:
    X = np.ascontiguousarray(X)
    if _checksum(X) != checksum:
        raise DataChangedError(
            f"The data have changed since they were first read, in partition {number:,} of the "
            "frame: its source was rewritten, or a step gives other rows or another order at each "
            f"read, as a random one does. {FIX_THE_ORDER}."
        )
    return X
