"""How often a store is read, and what happens when it does not stay as it was."""

import shutil
from collections import Counter
from contextlib import contextmanager

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from zarr.storage import LocalStore

from fairaa_dask import AA, FairAA, FairKernelAA
from fairaa_dask.errors import DataChangedError, DataWarning, StoreError
from fairaa_dask.progress import Progress
from tests.oracles import mixture

X, z = mixture()
pytestmark = [pytest.mark.usefixtures("in_passes"), pytest.mark.usefixtures("few_trees")]


class CountingStore(LocalStore):
    reads = Counter()  # noqa: RUF012

    async def get(self, key, *args, **kwargs):
        self.reads[key] += 1
        return await super().get(key, *args, **kwargs)

    def get_sync(self, key, *args, **kwargs):
        self.reads[key] += 1
        return super().get_sync(key, *args, **kwargs)


def write(path, chunks=(250, 5), values=X, **options):
    return zarr.create_array(path, data=values, chunks=chunks, **options)


def chunk_reads():
    return {count for key, count in CountingStore.reads.items() if key.startswith("c/")}


@pytest.mark.parametrize(
    "model",
    [
        AA(3),
        FairAA(3),
        FairAA(3, blind=True),
        FairKernelAA(3, equalize="means", n_landmarks=30, tol=1e-3),
    ],
)
def test_n_passes_is_what_the_store_saw(tmp_path, model):
    write(tmp_path / "X")
    CountingStore.reads.clear()
    model.set_params(random_state=0, n_init=1)
    model.fit(zarr.open_array(CountingStore(tmp_path / "X")), sensitive_features=z)
    assert model.n_passes_ >= 4
    assert chunk_reads() == {model.n_passes_}
    model.save(tmp_path / "result")
    assert chunk_reads() == {model.n_passes_ + 1}


def test_a_store_of_columns_is_read_once_and_its_copy_is_removed(tmp_path):
    rows = AA(3, random_state=0).fit(write(tmp_path / "rows"))
    write(tmp_path / "X", (3000, 1))
    CountingStore.reads.clear()
    with dask.config.set({"fairaa.stream-bytes": 50_000}):
        model = AA(3, random_state=0, work_dir=tmp_path / "work")
        model.fit(zarr.open_array(CountingStore(tmp_path / "X")))
    assert chunk_reads() == {1}
    assert model.n_passes_ == rows.n_passes_ + 1
    assert model.objective_ == pytest.approx(rows.objective_, rel=1e-5)
    assert not list((tmp_path / "work").iterdir())


def rewrite(path):
    zarr.open_array(path)[1300, 2] += 1e-9


FAULTS = {
    "vanishes": (shutil.rmtree, DataChangedError, "vanished"),
    "loses a chunk": (lambda path: (path / "c/5/0").unlink(), DataChangedError, "changed|vanished"),
    "is rewritten": (rewrite, DataChangedError, "changed"),
    "is garbled": (lambda path: (path / "c/5/0").write_bytes(b"junk"), StoreError, "Cannot read"),
}


@pytest.mark.parametrize("compressors", ["auto", None])
@pytest.mark.parametrize(
    ("fault", "before"),
    [
        (fault, read)
        for fault in FAULTS
        for read in (1, 2, 4)
        if (fault, read) != ("is rewritten", 1)
    ],
)
def test_a_store_that_changes_is_never_fitted(tmp_path, monkeypatch, compressors, fault, before):
    array, (damage, error, cause) = write(tmp_path / "X", compressors=compressors), FAULTS[fault]
    read, reads = Progress.read, []

    @contextmanager
    def sabotaged(self, stage, title):
        reads.append(stage)
        if len(reads) == before:
            damage(tmp_path / "X")
        with read(self, stage, title) as advance:
            yield advance

    monkeypatch.setattr(Progress, "read", sabotaged)
    with pytest.raises(error, match=cause):
        AA(3, random_state=0, n_init=1).fit(array)


@pytest.mark.parametrize("compressors", ["auto", None])
def test_chunks_without_a_file_are_counted(tmp_path, compressors):
    values = X.copy()
    values[500:1000] = 2.0
    array = write(tmp_path / "X", values=values, fill_value=2.0, compressors=compressors)
    with pytest.warns(DataWarning, match="2 of the 12 chunks .* fill value 2.0"):
        model = AA(3, random_state=0).fit(array)
    np.testing.assert_allclose(model.rss_, AA(3, random_state=0).fit(values).rss_, rtol=1e-5)


@pytest.mark.parametrize("params", [{}, {"standardize": True}, {"max_leak": 0.1}, {"trim": 0.01}])
def test_long_blocks_spare_the_read_for_the_far_rows(params):
    x, z = mixture(30_000, 4, groups=2)

    def fit(block_rows):
        settings = {"fairaa.far-rows": 100, "fairaa.span-bytes": 32 * 3_000}
        with dask.config.set(settings):
            model = FairAA(3, equalize="means", n_init=1, random_state=0, **params)
            return model.fit(da.from_array(x, (block_rows, 4)), sensitive_features=z)

    long, short = fit(6_000), fit(3_000)
    assert long.n_passes_ == short.n_passes_ - 1
    np.testing.assert_allclose(long.archetypes_, short.archetypes_, atol=1e-6)
