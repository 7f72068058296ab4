"""A task's requests to remote storage overlap."""

import threading

import dask
import numpy as np
import zarr
from zarr.storage import FsspecStore

from fairaa_dask.execution.graphs import reduce_blocks
from fairaa_dask.inputs.adapters import as_data
from fairaa_dask.inputs.zarr_arrays import _ZarrPiece


def test_all_of_the_next_block_is_requested_while_one_is_in_use(tmp_path, monkeypatch):
    X, z = np.arange(256.0).reshape(128, 2), np.arange(128) % 2
    zarr.create_array(tmp_path / "X", data=X, chunks=(2, 2))
    zarr.create_array(tmp_path / "z", data=z, chunks=(2,))
    root = FsspecStore.from_url(f"file://{tmp_path}", read_only=True)
    with dask.config.set({"fairaa.span-bytes": 32}):
        data = as_data(*(zarr.open_array(root, path=name, mode="r") for name in "Xz"))
    # A task has two blocks of two pieces, and none is answered until all four are asked for.
    together, fetch = threading.Barrier(4, timeout=30), _ZarrPiece._fetch
    monkeypatch.setattr(_ZarrPiece, "_fetch", lambda piece: (together.wait(), fetch(piece))[1])

    def rows(blocks):
        return np.vstack([np.c_[each.X.whole(), each.attributes[0].whole()] for each in blocks])

    with dask.config.set(num_workers=1):
        found = reduce_blocks(data, rows, np.vstack, lambda share: None)
    np.testing.assert_array_equal(found, np.c_[X, z])
