"""A read of many blocks shares them out in runs that shrink, and a cluster begins those in turn."""

import time

import dask
import numpy as np
import pytest
import zarr

from fairaa_dask.execution.graphs import reduce_blocks
from fairaa_dask.inputs.adapters import as_data


def runs(tmp_path, blocks, **options):
    """Each task's start in time, with the numbers of its blocks."""
    X = zarr.create_array(tmp_path / "X", shape=(blocks, 1), chunks=(1, 1), dtype="f8")
    with dask.config.set({"fairaa.span-bytes": 8}):
        data = as_data(X)
    return reduce_blocks(
        data,
        lambda blocks: [(time.time(), [each.index for each in blocks])],
        lambda parts: [each for part in parts for each in part],
        lambda share: None,
        **options,
    )


@pytest.mark.parametrize("part", [slice(None), slice(1, None, 2)])
def test_every_block_is_read_once_and_the_last_runs_are_short(part, tmp_path):
    found = [numbers for _, numbers in runs(tmp_path, 901, part=part)]
    assert [i for numbers in found for i in numbers] == list(range(901))[part]
    assert len(found[-1]) == 1 < 8 <= len(found[0])


@pytest.mark.slow
def test_a_cluster_begins_the_long_runs_first(client, tmp_path):
    starts = [start for start, _ in runs(tmp_path, 901)]
    assert np.corrcoef(np.argsort(starts), np.arange(len(starts)))[0, 1] > 0.8
