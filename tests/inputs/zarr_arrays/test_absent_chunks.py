"""A chunk that is not stored is reported wherever it hides, and one that is stored never is."""

import pickle
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose

from fairaa_dask import AA, FairAA
from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.inputs.adapters import as_data

pytestmark = [
    pytest.mark.filterwarnings("ignore:Consolidated metadata"),
    pytest.mark.filterwarnings("error:.* chunks of "),
]


def model(kind=AA):
    params = {"n_archetypes": 1} if kind is AA else {"n_archetypes": 2, "equalize": "means"}
    return kind(**params, n_init=1, random_state=0)


@pytest.fixture
def X():
    return np.random.default_rng(0).integers(1, 9, (45, 4))


@pytest.fixture
def store(X, tmp_path):
    dataset = xr.Dataset({"X": (("n", "d"), X), "z": ("n", 1 + np.arange(45) % 2)})
    dataset.chunk(n=10).to_zarr(tmp_path / "in.zarr")
    return tmp_path / "in.zarr"


FITS = {
    "xarray": lambda path: model().fit(xr.open_zarr(path).X),
    "xarray without Dask": lambda path: model().fit(xr.open_zarr(path, chunks=None).X[:, 1:]),
    "computed by xarray": lambda path: model().fit(xr.open_zarr(path)[["X"]] * 2, sample_dims="n"),
    "transposed": lambda path: model().fit(xr.open_zarr(path).X.T, sample_dims="n"),
}


@pytest.mark.parametrize("way", FITS)
def test_a_lost_chunk_behind_another_library_warns(way, store):
    FITS[way](store)
    (store / "X/c/2/0").unlink()
    with pytest.warns(DataWarning, match="1 of the 5 chunks of .*X") as caught:
        FITS[way](store)
    assert len(caught) == 1


def test_a_lost_chunk_of_an_attribute_behind_xarray_warns(store):
    (store / "z/c/2").unlink()
    with pytest.warns(DataWarning, match="1 of the 5 chunks of .*z"):
        model(FairAA).fit(xr.open_zarr(store), sensitive_features="z", sample_dims="n")


@pytest.mark.parametrize("index_location", ["start", "end"])
def test_a_chunk_absent_from_its_shard_warns(index_location, X, tmp_path):
    shards = {"shape": (30, 4), "index_location": index_location}
    array = zarr.create_array(tmp_path, data=X, chunks=(10, 2), shards=shards)
    model().fit(array)  # the last shard reaches beyond the array
    array[10:20, :2] = 0
    with pytest.warns(DataWarning, match="1 of the 10 chunks"):
        model().fit(array)


def test_chunks_in_a_linked_folder_are_present(X, store, tmp_path):
    (store / "X/c").rename(tmp_path / "elsewhere")
    (store / "X/c").symlink_to(tmp_path / "elsewhere")
    assert_allclose(model().fit(zarr.open_array(store / "X")).rss_, model().fit(X).rss_)


class NoListings(SimpleHTTPRequestHandler):
    def list_directory(self, path):
        self.send_error(403)

    def log_message(self, *_):
        pass


def test_a_web_server_need_not_list_chunks(X, store, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(NoListings, directory=store)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            array = zarr.open_array(f"http://127.0.0.1:{server.server_port}/X", mode="r")
            assert_allclose(model().fit(array).rss_, model().fit(X).rss_)
            (store / "X/c/2/0").unlink()
            with pytest.warns(DataWarning, match="1 of the 5 chunks"):
                model().fit(array)
        finally:
            server.shutdown()


def test_a_web_server_that_fails_once_is_asked_again(X, store, fairaa):
    failed = set()

    class Unsteady(NoListings):
        def do_GET(self):
            if self.path.endswith("/c/2/0") and not failed:
                failed.add(self.path)
                return self.send_error(503)
            return super().do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Unsteady, directory=store)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/X"
            fairaa(f"fit {url} -k 2 --out r.zarr")
            assert failed.pop()
            array = pickle.loads(pickle.dumps(as_data(zarr.open_array(url, mode="r")).X))
            assert_allclose(array.piece(0, len(X)).whole(), X)
            assert failed
        finally:
            server.shutdown()


@pytest.mark.skipif(
    "rectilinear_chunks" not in zarr.config.get("array"), reason="needs Zarr 3.2 or later"
)
def test_rectilinear_chunks_are_read_through_xarray_alone(X, fairaa):
    with zarr.config.set({"array.rectilinear_chunks": True}):
        array = zarr.create_group("in.zarr").create_array(
            "X", shape=X.shape, dtype=X.dtype, chunks=[[5, 30, 10], [4]], dimension_names="nd"
        )
        array[:] = X
        with pytest.raises(InputError, match="rectilinear chunks"):
            model().fit(array)
        assert "rectilinear chunks" in fairaa("fit in.zarr -k 2 --out r.zarr", fails=True)
        for chunks in (None, {}):
            given = xr.open_zarr("in.zarr", consolidated=False, chunks=chunks).X
            assert_allclose(model().fit(given).rss_, model().fit(X).rss_)
    for given in ("in.zarr", "in.zarr/X", "in.zarr --sample-dim n"):
        assert "Rectilinear chunk" in fairaa(f"fit {given} -k 2 --out r.zarr", fails=True)
