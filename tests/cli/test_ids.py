"""A declared ID: it is no feature, it is carried to the results, and it is marked as an ID."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from anndata import AnnData
from numpy.testing import assert_allclose

from fairaa_dask import AA, FairAA, load
from fairaa_dask.errors import InputError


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


@pytest.mark.parametrize(
    ("form", "categorical"),
    [("column", None), ("index", "site"), ("dask", "site")],
)
def test_an_id_in_python_is_no_feature_and_is_found_again(visits, form, categorical, command):
    frame = visits.assign(site=["x", "y"] * 30) if categorical else visits
    given = {"column": frame, "index": frame.set_index("pid"), "dask": dd.from_pandas(frame, 2)}
    model = FairAA(2, id="pid", categorical=categorical, n_init=1)
    model.fit(given[form], sensitive_features="sex").save("fit.zarr")
    assert model.archetypes_.shape == (2, 5 if categorical else 3)
    assert model.to_xarray()["pid"].attrs["role"] == "id"

    loaded = load("fit.zarr")
    for new in (frame, frame.set_index("pid")):
        assert_allclose(loaded.transform(new), model.coefficients_, atol=1e-9)
    anonymous = frame.drop(columns="pid")  # any noise is then drawn from something else
    assert_allclose(loaded.transform(anonymous), model.transform(anonymous), atol=1e-9)
    frame.to_csv("visits.csv", index=False)
    command("export fit.zarr --out fitted.csv")
    command("transform fit.zarr visits.csv --out new.csv")
    for file in ("fitted.csv", "new.csv"):
        assert sorted(pd.read_csv(file)["pid"]) == visits["pid"].tolist()


def test_only_the_declared_names_are_the_id(visits):
    frame = visits.assign(visit=[1, 2, 3] * 20).set_index(["sex", "visit"])
    rows = AA(2, id=["pid", "visit"], n_init=1).fit(frame).to_xarray()
    roles = {name: rows[name].attrs.get("role") for name in ("pid", "visit", "sex")}
    assert roles == {"pid": "id", "visit": "id", "sex": None}

    cells = AnnData(visits[["a", "b"]].to_numpy(), visits[["pid"]].rename("cell{}".format))
    rows = AA(2, id="pid", n_init=1).fit(cells).to_xarray()
    assert (rows["pid"].attrs["role"], rows["obs_names"].attrs) == ("id", {})


def test_an_id_that_is_not_there_is_refused(visits):
    for X in (visits[["a", "b"]], visits[["a", "b"]].to_numpy()):
        with pytest.raises(InputError, match="`id` names 'pid'"):
            AA(2, id="pid").fit(X)
