"""The layout of the data store, and what a conversion leaves behind."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest

from fairaa_dask.errors import InputError, StoreError
from fairaa_dask.inputs.encoder import Encoder
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.tables import convert
from fairaa_dask.inputs.tables import row_writer as rows
from fairaa_dask.storage.format import open_complete
from fairaa_dask.storage.publishing import publishing


@pytest.mark.parametrize("categorical", [(), ("c",)])
def test_many_chunks_agree_with_pandas(tmp_path, monkeypatch, categorical):
    monkeypatch.setattr(rows, "CHUNK_BYTES", 300_000)
    rng = np.random.default_rng(0)
    n = 70_001
    frame = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"]).mask(rng.random((n, 2)) < 0.1)
    frame = frame.assign(c=rng.choice(list("xyz"), n), z=rng.choice(["f", "m", None], n))
    frame.rename_axis("key").to_csv(tmp_path / "t.csv")
    options = TableOptions(id="key", sensitive="z", categorical=categorical, missing="mean")
    summary = convert(tmp_path / "t.csv", tmp_path / "t.zarr", options)

    kept = frame.dropna(subset="z")
    expected = pd.get_dummies(kept[["a", "b", *categorical]], dtype=float)
    group = open_complete(tmp_path / "t.zarr", "data")
    np.testing.assert_allclose(group["X"][:], expected.fillna(expected.mean()), rtol=1e-11)
    np.testing.assert_array_equal(group["z"][:], kept.z == "m")
    width = expected.shape[1]
    assert group["X"].chunks == (300_000 // (8 * width), width)
    for name in ("sample", "key"):
        np.testing.assert_array_equal(group[name][:], kept.index)
    for name in ("X", "sample", "key", "z"):
        assert group[name].chunks[0] == group["X"].chunks[0]
        assert group[name].nchunks_initialized == group[name].nchunks > 1
    assert group.attrs["conversion"] == json.loads(json.dumps(summary.to_json()))
    assert Encoder.from_json(group.attrs["table"]) == summary.encoder


def test_awkward_names_get_safe_arrays(read):
    result = read(
        "a,sample,x,m/f,..\n1,s,2,m,u\n", id="sample", weights="x", sensitive=("m/f", "..")
    )
    attrs = result.data.attrs
    arrays = [*attrs["identities"], attrs["weights"], *attrs["sensitive"]]
    assert arrays == ["sample_column", "x_column", "m_f", "column"]
    assert [result.data[name].attrs["long_name"] for name in arrays] == ["sample", "x", "m/f", ".."]
    assert (result.column("sample"), result.column("sample_column")) == ([0], ["s"])


def test_failure_keeps_the_old_store_and_cleans_up(write, tmp_path):
    out, work = tmp_path / "out" / "t.zarr", tmp_path / "work"
    convert(write("a\n1\n"), out, work_dir=work)
    with pytest.raises(StoreError, match="overwrite=True"):
        convert(write("a\n2\n"), out)
    replacing = partial(publishing, overwrite=True)
    with pytest.raises(InputError):
        convert(write("a\n2\n3\nx\n"), out, writing=replacing, work_dir=work)
    assert open_complete(out, "data")["X"][:].tolist() == [[1]]
    assert (list(work.iterdir()), list(out.parent.iterdir())) == ([], [out])
