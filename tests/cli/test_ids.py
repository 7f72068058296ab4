"""A declared ID: it is no feature, it is carried to the results, and it is marked as an ID."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from anndata import AnnData

from fairaa_dask import AA


@pytest.fixture
def visits():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((60, 3)), columns=["a", "b", "c"])
    return frame.assign(pid=np.repeat(np.arange(100, 120), 3), sex=np.repeat(["f", "m"] * 10, 3))


def test_the_id_of_a_table_may_repeat_and_is_marked(visits, command):
    visits.to_csv("visits.csv", index=False)
    command("convert visits.csv --id pid --out data.zarr")
    command("fit data.zarr -k 2 --n-init 1 --out fit.zarr")
    command("transform fit.zarr visits.csv --out new.zarr")
    for store in ("fit.zarr", "new.zarr"):
        ids = xr.open_zarr(store, consolidated=False)["pid"]
        assert ids.attrs["role"] == "id"
        assert ids.values.tolist() == visits["pid"].tolist()


@pytest.mark.parametrize(("prefix", "role"), [("cell-", "id"), ("", None)])
def test_obs_names_are_an_id_unless_they_count_the_rows(prefix, role, command):
    obs = pd.DataFrame(index=pd.Index([f"{prefix}{row}" for row in range(0, 60, 2)], dtype=object))
    var = pd.DataFrame(index=pd.Index(list("abc"), dtype=object))
    cells = AnnData(np.random.default_rng(0).random((30, 3)), obs, var)
    cells.write_h5ad("cells.h5ad")
    command("fit cells.h5ad -k 2 --n-init 1 --out fit.zarr")
    assert xr.open_zarr("fit.zarr", consolidated=False)["id"].attrs.get("role") == role
    assert AA(2, n_init=1).fit(cells).to_xarray()["id"].attrs.get("role") == role
