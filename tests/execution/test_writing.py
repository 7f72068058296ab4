"""Row arrays are written by a few tasks, each chunk once, whatever the sizes of the blocks."""

import dask
import dask.array as da
import numpy as np
import pytest
import zarr

from fairaa_dask import AA
from fairaa_dask.execution import graphs
from fairaa_dask.execution.writing import LazyArrays, values_at, write_rows
from fairaa_dask.inputs.zarr_arrays import Handle


@pytest.mark.parametrize(
    "sizes", [(7,) * 5, (35,), (1,) * 35, (0, 3, 0, 11, 1, 1, 0, 9, 6, 2, 2, 0), (34, 1)]
)
def test_blocks_of_any_sizes_fill_each_chunk_once(sizes, tmp_path, monkeypatch):
    values, positions = np.arange(70.0).reshape(35, 2), np.array([0, 6, 7, 20, 34])
    target = zarr.create_array(tmp_path, shape=(35, 2), chunks=(4, 2), dtype=float)
    chunks, write = [], Handle.__setitem__

    def noted(handle, rows, block):
        chunks.extend(range(rows.start // 4, -(-rows.stop // 4)))
        write(handle, rows, block)

    monkeypatch.setattr(Handle, "__setitem__", noted)
    source = LazyArrays({"S": da.from_array(values, (sizes, 2))}, on_driver=True)
    figures = {"some": values_at("S", positions)}
    found = write_rows(source, {"S": Handle.of(target)}, figures, lambda share: None)
    assert sorted(chunks) == list(range(9))
    np.testing.assert_array_equal(target[...], values)
    np.testing.assert_array_equal(found["some"], values[positions])


@pytest.mark.parametrize("gaps", [False, True])
def test_writing_S_takes_no_more_tasks_than_a_pass(gaps, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1280, 4))
    X[rng.random(len(X)) < 0.3 * gaps, 0] = np.nan
    stored = zarr.create_array(tmp_path / "X", data=X, chunks=(10, 4))
    tasks, run = [], graphs.run
    monkeypatch.setattr(
        graphs, "run", lambda graph, *a, **k: tasks.append(len(graph)) or run(graph, *a, **k)
    )
    with dask.config.set({"fairaa.span-bytes": 320}):
        model = AA(3, missing="drop", n_init=1, random_state=0).fit(stored)
        S = np.asarray(model.coefficients_)
        model.save(tmp_path / "result.zarr")
    assert tasks[-1] == tasks[0] < 128 / 3
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "result.zarr/coefficients")[...], S)
