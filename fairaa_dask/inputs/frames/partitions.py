"""Reading a Dask frame, whose features must keep the order in which its attributes were read."""

import zlib
from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import zarr

from fairaa_dask.errors import DataChangedError, StoreError
from fairaa_dask.inputs.arrays import DaskArray
from fairaa_dask.inputs.encoder.table import HEAD_ROWS
from fairaa_dask.inputs.frames import FIX_THE_ORDER, is_dask_frame
from fairaa_dask.inputs.frames.order import RowOrder
from fairaa_dask.inputs.frames.table import Frame, FrameCoder
from fairaa_dask.inputs.private_apis import same_partitions, shuffles_in
from fairaa_dask.storage.format import reading
from fairaa_dask.storage.leases import shared_folder
from fairaa_dask.storage.locations import Location, open_store

_HEAD_PARTITIONS = 8
"""Those that give their first rows. Few do, so that the driver holds no part of X that grows."""
_COPY_CHUNK_ROWS = 2**18
"""Bounds the chunks of a partition's copy, since a codec takes a whole chunk at once."""


def read_partitions(
    frame: Any, coder: FrameCoder, others: Sequence[Any], work_dir: Location | None
) -> Frame:
    """Read a Dask frame once, for all but its features.

    Those of `others` that are Dask series from the same partitions share the read. The features
    stay lazy, unless their order varies between reads: then they are copied into `work_dir`.
    """
    parts, meta = _delayed([frame]), np.empty((0, coder.width), coder.dtype)
    companions = [x for x in others if is_dask_frame(x) and same_partitions(frame, x)]
    shuffles = shuffles_in(parts[0])
    if companions:
        together = _delayed([frame, *companions])
        # Dask's optimiser is free to give a companion a shuffle of its own.
        shared = len(shuffles_in(together[0])) == len(shuffles)
        parts, companions = (together, companions) if shared else (parts, [])
    copy = _Copy(work_dir) if any(shuffles.values()) else None
    read = dask.delayed(_read_partition)
    found = dask.compute(*(read(part, coder, copy, i) for i, part in enumerate(parts)))
    checksums, (scan, *later), heads, beside, *columns = zip(*found, strict=True)

    def block(i: int) -> da.Array:
        X = dask.delayed(_read_again)(copy or parts[i], coder, checksums[i], i)
        return da.from_delayed(X, (len(beside[i]), coder.width), meta=meta)

    blocks = [block(i) for i, rows in enumerate(beside) if len(rows)]
    X = DaskArray(da.concatenate(blocks) if blocks else da.from_array(meta, chunks=-1))
    for each in later:
        scan.merge(each)
    whole = _joined(beside)
    shuffles = {} if not shuffles or _settles_order(whole.index) else shuffles
    return Frame(
        X,
        whole,
        scan,
        head=_joined(heads[:_HEAD_PARTITIONS]),
        companions={id(x): _joined(own) for x, own in zip(companions, columns, strict=True)},
        order=RowOrder(shuffles, True, [len(part) for part in beside]),
        index_restarts=all(part.index.equals(pd.RangeIndex(len(part))) for part in beside),
    )


def _joined(parts: Sequence[Any]) -> Any:
    """Join partitions, less the empty ones, which may have another kind of index."""
    return pd.concat([part for part in parts if len(part)] or parts[:1])


def _delayed(frames: Sequence[Any]) -> list[Any]:
    """Return, for each partition, a delayed tuple of that partition of every frame.

    Optimised apart, the frames would be cut and shuffled apart.
    """
    options = {"enforce_metadata": False, "transform_divisions": False, "clear_divisions": True}
    together = frames[0].map_partitions(_tupled, *frames[1:], meta=pd.DataFrame(), **options)
    return list(together.to_delayed())


def _tupled(*parts: Any) -> tuple[Any, ...]:
    return parts


def _read_partition(
    parts: tuple[Any, ...], coder: FrameCoder, copy: "_Copy | None", number: int
) -> tuple[Any, ...]:
    """Read partition `number` of each frame, and write its features to `copy`, if any.

    Return the features' checksum, their scan, the first rows of an early partition, the columns
    beside the features, and each other frame's partition.
    """
    X, beside, scan = coder(parts[0])
    if copy and X.size:
        copy.write(number, X)
    # A view would keep the whole partition alive.
    head = parts[0].iloc[: HEAD_ROWS * (number < _HEAD_PARTITIONS)]
    return _checksum(X), scan, *(part.copy() for part in (head, beside, *parts[1:]))


def _checksum(X: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(X).ravel().data)


def _read_again(source: Any, coder: FrameCoder, checksum: int, number: int) -> np.ndarray:
    """Return a partition's (rows, d) features from it or a `_Copy`, or raise if they changed."""
    X = source.read(number) if isinstance(source, _Copy) else coder(source[0], counts=False)[0]
    X = np.ascontiguousarray(X)
    if _checksum(X) != checksum:
        raise DataChangedError(
            f"The data have changed since they were first read, in partition {number:,} of the "
            "frame: its source was rewritten, or a step gives other rows or another order at each "
            f"read, as a random one does. {FIX_THE_ORDER}."
        )
    return X


def _settles_order(index: pd.Index) -> bool:
    """Tell whether the index fixes the order of shuffled rows, as `set_index` on a key does.

    An index without a name may just number the shuffled rows.
    """
    return None not in index.names and index.is_monotonic_increasing and index.is_unique


class _Copy:
    """Keeps each partition's features in a work folder, until nothing refers to this object."""

    def __init__(self, work_dir: Location | None) -> None:
        self.folder = shared_folder(work_dir)
        self.location = f"{self.folder.name}/frame.zarr"

    def __getstate__(self) -> dict[str, Any]:
        return {"location": self.location}  # a worker's copy of a graph must not own the folder

    def write(self, number: int, X: np.ndarray) -> None:
        try:
            store = open_store(f"{self.location}/{number}", read_only=False)
            chunks = min(len(X), _COPY_CHUNK_ROWS), X.shape[1]
            # The task is run again if its worker is lost.
            zarr.create_array(store, data=X, chunks=chunks, compressors=None, overwrite=True)
        except OSError as error:
            raise StoreError(
                f"The frame's rows come in another order at each read, and cannot be copied to "
                f"{self.location}: {error}. Name a work_dir that has room and that every worker "
                f"sees. {FIX_THE_ORDER}, and no copy is needed."
            ) from error

    def read(self, number: int) -> np.ndarray:
        with reading(f"the copy of the frame at {self.location}"):
            return np.asarray(zarr.open_array(open_store(f"{self.location}/{number}"), mode="r")[:])
