"""Copies arrays whose rows cannot be streamed into row blocks in a work folder."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

from fairaa_dask.errors import FairAAError, StoreError
from fairaa_dask.execution.graphs import store
from fairaa_dask.execution.preflight import check_writing
from fairaa_dask.inputs.arrays import RowArray
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.values import CHUNKS_A_BLOCK, grown_chunks
from fairaa_dask.inputs.zarr_arrays import Handle, ZarrArray
from fairaa_dask.progress import Progress
from fairaa_dask.storage.format import create_array, create_group
from fairaa_dask.storage.leases import SharedFolder, shared_folder
from fairaa_dask.storage.locations import Location

_ADVICE = "Name another folder with `work_dir`."
_BLOCKS_A_CHUNK = 4
"""Up to this many blocks may each decode the same chunk of an array beside X, to spare a copy."""
_BLOCK_BYTES_A_VALUE = 32
"""A shared chunk is also let be if it has at most one value for so many bytes of a block's budget,
since it is then cheap to decode beside the block's X."""


@dataclass(eq=False)
class Staged:
    """Holds data that can be read by rows, and the folder of any copy that this took.

    The copy is removed by `close`, or once nothing refers to this object.
    """

    data: Data
    reads: int = 0
    folder: SharedFolder | None = None

    def close(self) -> None:
        if self.folder is not None:
            self.folder.cleanup()

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker's copy of a graph must not own the folder.
        return type(None), ()


def stage(data: Data, work_dir: Location | None, progress: Progress) -> Staged:
    """Return `data` so that it can be read by rows, with copies in `work_dir` where needed."""
    staged = Staged(data, data.X.reads_to_open)
    numbers = itertools.count(1)

    def copy(array: RowArray, rows: int, title: str = "copying X into row blocks") -> RowArray:
        if staged.folder is None:
            staged.folder = shared_folder(work_dir)
            folder = staged.folder.name
            check_writing(f"{folder}/copy", f"the work folder {folder}", _ADVICE)
        location = f"{staged.folder.name}/{next(numbers)}.zarr"
        return _copy(array, rows, data.block_bytes, location, progress, title)

    def beside(array: RowArray) -> RowArray:
        """Copy an array beside X if many blocks would each decode the same large chunk."""
        rows = staged.data.edges[1]
        limit = max(_BLOCKS_A_CHUNK * rows, data.block_bytes // _BLOCK_BYTES_A_VALUE)
        if isinstance(array, ZarrArray) and array.row_chunks > limit and not array.on_driver:
            return copy(array, rows, "copying an array beside X")
        return array

    try:
        if not data.streams and not data.X.on_driver:
            X = data.X.copied(copy, data.block_rows)
            staged.data, staged.reads = replace(data, X=X), staged.reads + 1
        staged.data = staged.data.map_beside(beside)
    except BaseException:
        staged.close()
        raise
    return staged


def _copy(
    array: RowArray, rows: int, block_bytes: int, location: str, progress: Progress, title: str
) -> RowArray:
    """Copy an (n, ...) array to `location`, in chunks of `rows` rows.

    Each strip of columns is cut into row blocks. No strip needs another, so nothing is shuffled.
    """
    source = array.to_dask()
    height = rows * max(1, round(source.chunksize[0] / rows))
    strip = min(height, source.shape[0]), *map(int, source.chunksize[1:])
    budget = CHUNKS_A_BLOCK * block_bytes  # a strip fills a whole block
    width = grown_chunks((strip[0], *source.shape[1:]), strip, source.dtype.itemsize, budget)[1:]
    dtype = str if source.dtype.kind in "OSTU" else source.dtype.newbyteorder("=")
    dims = [f"dim_{axis}" for axis in range(source.ndim)]
    try:
        group = create_group(location)
        target = create_array(group, "values", dims, source.shape, dtype, (rows, *width))
        with progress.read("copy", title) as advance:
            blocks = source.rechunk((height, *width), method="tasks")
            store(blocks, Handle.of(target), advance)
    except OSError as error:
        if isinstance(error, FairAAError):
            raise
        size = source.nbytes / 1e9
        raise StoreError(
            f"Cannot write the {size:.1f} GB copy of the data to {location}: {error}. {_ADVICE}"
        ) from error
    array.check_intact()
    return ZarrArray(target)
