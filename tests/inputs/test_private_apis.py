"""The undocumented names of Dask, xarray and Zarr on which the adapters rely still mean the same.

A failure here after an upgrade is mended in fairaa_dask/inputs/private_apis.py.
"""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from fairaa_dask.inputs import private_apis as apis


@pytest.fixture
def frame():
    return dd.from_pandas(pd.DataFrame({"key": np.arange(12) % 5, "x": np.arange(12.0)}), 3)


@pytest.fixture
def stored(tmp_path):
    xr.Dataset({"X": (("n", "d"), np.ones((4, 2)))}).to_zarr(tmp_path, consolidated=False)
    return zarr.open_array(tmp_path / "X")


@pytest.mark.parametrize("method", ["disk", "tasks", "p2p"])
def test_a_shuffle_shows_in_what_tasks_call(frame, method):
    array = frame.shuffle("key", shuffle_method=method).to_dask_array() + 1
    for values in (array, *dask.optimize(array)):
        assert set(apis.shuffles_in(values).values()) == {method == "disk"}


def test_no_name_makes_a_shuffle(frame):
    assert not apis.shuffles_in(frame.set_index("x", sorted=True) - frame.key.mean())
    assert not apis.shuffles_in(da.from_array(np.ones(4), 2, name="shuffle-transfer-1"))


@pytest.mark.parametrize(("method", "broadcast"), [("p2p", False), ("tasks", True)])
def test_a_join_shows_in_what_tasks_call(frame, method, broadcast):
    other = frame.repartition(npartitions=2)
    joined = frame.merge(other, on="key", shuffle_method=method, broadcast=broadcast)
    assert apis.shuffles_in(joined)


def test_a_column_shares_the_partitions_of_its_own_frame_only(frame):
    assert apis.same_partitions(frame[["x"]], frame["key"] + 1)
    assert not apis.same_partitions(frame, frame.shuffle("key")["x"])
    assert not apis.same_partitions(frame, dd.from_pandas(pd.Series(range(12)), 3))


def test_xarray_shows_what_it_has_not_loaded(stored, tmp_path):
    variable = xr.open_zarr(tmp_path, chunks=None, consolidated=False)["X"].variable
    assert not apis.is_in_memory(variable)
    assert apis.zarr_behind(variable[1:]).shape == stored.shape
    assert apis.is_in_memory(variable.load())
    assert apis.zarr_behind(variable) is None


def test_a_dask_graph_shows_its_zarr_arrays(stored, tmp_path):
    plain, decoded = da.from_zarr(stored), xr.open_zarr(tmp_path, consolidated=False)["X"].data
    for array, undecoded in ((plain * 2, True), (decoded, False)):
        assert [(x.shape, raw) for x, raw in apis.zarr_sources(array)] == [((4, 2), undecoded)]
        assert apis.viewed_zarr(array) is None
    assert apis.viewed_zarr(plain) is stored


def test_a_store_can_be_read_without_an_event_loop(stored):
    found = apis.sync(stored.store.get("zarr.json", apis.default_buffer_prototype()))
    assert b'"shape"' in found.to_bytes()
