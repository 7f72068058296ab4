"""The commands read AnnData in an .h5ad file or a Zarr store as they would the plain array."""

import sys
from itertools import product
from pathlib import Path

import dask
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy.sparse import csc_matrix, csr_matrix

from fairaa_dask import load

FAIR = "-k 3 --sensitive sex --weights w --out out.zarr"


def write(cells, name):
    cells.write_zarr(name) if name.endswith("zarr") else cells.write_h5ad(name, compression="gzip")


@pytest.mark.filterwarnings("ignore:.*are not stored")
@pytest.mark.parametrize("name", ["cells.h5ad", "cells.zarr"])
@pytest.mark.parametrize("stored", [np.asarray, csr_matrix, csc_matrix])
def test_dense_and_sparse_files(name, stored, cells, fairaa, assert_plain_model):
    cells.X = stored(cells.X)
    write(cells, name)
    with dask.config.set({"fairaa.span-bytes": 8_000}):
        fairaa(f"fit {name} {FAIR}")
    assert_plain_model(model := load("out.zarr"))
    assert list(model.feature_names_in_) == list("abcd")
    assert list(model.to_xarray()["id"].values) == list(cells.obs_names)


@pytest.mark.parametrize(("var", "factor"), [("obsm/X_pca", 3), ("counts", 2)])
def test_another_matrix_needs_no_x(var, factor, cells, fairaa, assert_plain_model):
    cells.X = None
    write(cells, "cells.h5ad")
    assert "layers/counts" in fairaa(f"fit cells.h5ad {FAIR}", fails=True)
    fairaa(f"fit cells.h5ad --var {var} {FAIR}")
    assert_plain_model(load("out.zarr"), factor)


def test_arrays_of_a_store_can_be_named_by_their_paths(cells, fairaa, assert_plain_model):
    write(cells, "cells.zarr")
    fairaa("fit cells.zarr -k 3 --sensitive obs/sex/codes --weights obs/w --out out.zarr")
    assert_plain_model(load("out.zarr"), ids=False)


@pytest.mark.filterwarnings("ignore:.*are not stored")
@pytest.mark.parametrize("stored", [np.asarray, csr_matrix])
def test_the_raw_matrix_of_a_store(stored, cells, fairaa, assert_plain_model):
    cells.X = stored(cells.X)
    cells.raw = cells
    write(cells[:, :2].copy(), "cells.zarr")
    fairaa(f"fit cells.zarr --var raw/X {FAIR}")
    assert_plain_model(model := load("out.zarr"))
    assert list(model.feature_names_in_) == list("abcd")


def with_categorical_indexes(root, anndata):
    for table in (root["obs"], root["var"]):
        names = pd.Index(anndata.io.read_elem(table["_index"]), dtype=object)
        anndata.io.write_elem(table, "_index", pd.Categorical(names, names[::-1]))


def with_attributes_as_bytes(root, anndata):
    def convert(_, element):
        for name, value in element.attrs.items():
            if np.asarray(value).dtype.kind in "OU":
                element.attrs[name] = np.array(value, "S")

    convert("/", root)
    root.visititems(convert)


def as_version_7(root, anndata):
    """Categorical columns are codes that refer to their labels, and arrays have no encoding."""
    obs = root["obs"]
    sex = anndata.io.read_elem(obs["sex"])
    anndata.io.write_elem(obs, "sex", sex.codes)
    anndata.io.write_elem(obs.create_group("__categories"), "sex", np.array(sex.categories, object))
    in_hdf5 = isinstance(root, h5py.File)
    obs["sex"].attrs["categories"] = obs["__categories/sex"].ref if in_hdf5 else "__categories/sex"
    for element in (root, obs["sex"], obs["w"]):
        del element.attrs["encoding-type"], element.attrs["encoding-version"]
    obs.attrs["encoding-version"] = root["var"].attrs["encoding-version"] = "0.1.0"


def as_version_6(root, anndata):
    """Tables are structured arrays, with their labels in uns."""
    obs, X = anndata.io.read_elem(root["obs"]), anndata.io.read_elem(root["X"])
    root.clear()
    root.attrs.clear()
    columns = [np.array(obs.index, "S"), obs["sex"].cat.codes, obs["w"]]
    root["obs"] = np.rec.fromarrays(columns, names="index,sex,w")
    root["var"] = np.rec.fromarrays([np.array(list("abcd"), "S")], names="index")
    root["uns/sex_categories"] = np.array(["f", "m"], "S")
    for part in ("data", "indices", "indptr"):
        root[f"X/{part}"] = getattr(X, part)
    root["X"].attrs.update(h5sparse_format="csr", h5sparse_shape=X.shape)


@pytest.mark.filterwarnings("ignore:.*are not stored", "ignore::anndata.OldFormatWarning")
@pytest.mark.parametrize(
    ("name", "change"),
    [
        *product(["cells.h5ad", "cells.zarr"], [with_categorical_indexes, as_version_7]),
        *product(["cells.h5ad"], [with_attributes_as_bytes, as_version_6]),
    ],
)
def test_what_anndata_reads_is_read(name, change, anndata, cells, fairaa, assert_plain_model):
    cells.X = csr_matrix(cells.X)
    write(cells, name)
    if name.endswith("zarr"):
        Path(name, ".zmetadata").unlink(missing_ok=True)
        change(zarr.open_group(name, mode="r+", use_consolidated=False), anndata)
        read = anndata.read_zarr(name)
    else:
        with h5py.File(name, "r+") as file:
            change(file, anndata)
        read = anndata.read_h5ad(name)
    assert list(read.obs["sex"]) == list(cells.obs["sex"])

    fairaa(f"fit {name} {FAIR}")
    assert_plain_model(model := load("out.zarr"))
    assert list(model.feature_names_in_) == list("abcd")
    ids = model.to_xarray()[read.obs.index.name or "id"]
    assert list(ids.values) == list(cells.obs_names)
    S = model.transform(cells)
    np.testing.assert_allclose(S, model.coefficients_, atol=1e-6)
    assert "sex" in fairaa(f"describe out.zarr {name} --var obs")


def test_a_missing_label_is_no_group(cells, fairaa):
    cells.obs.loc["cell7", "sex"] = np.nan
    write(cells, "cells.h5ad")
    assert fairaa(f"fit cells.h5ad {FAIR} --missing drop --json")["n_dropped"] == 1


def test_mistakes_are_named(cells, fairaa, monkeypatch):
    write(cells, "cells.h5ad")
    Path("cut.h5ad").write_bytes(Path("cells.h5ad").read_bytes()[:-100])
    for given, cause in {
        "cells.h5ad --var X_umap": "X, obsm/X_pca, layers/counts",
        "cells.h5ad --sensitive batch": "It has: 'sex', 'w'",
        "cells.h5ad --weights sex": "must hold numbers",
        "cells.h5ad --sample-dim obs": "not for AnnData",
        "cells.h5ad cells.h5ad": "one input",
        "cut.h5ad": "truncated",
        "absent.h5ad": "No such file",
    }.items():
        assert cause in fairaa(f"fit {given} -k 3 --out out.zarr", fails=True)

    h5py.File("empty.h5ad", "w").close()
    assert "not AnnData" in fairaa(f"fit empty.h5ad {FAIR}", fails=True)
    monkeypatch.setitem(sys.modules, "anndata.io", None)
    assert "fairaa-dask[anndata]" in fairaa(f"fit cells.h5ad {FAIR}", fails=True)


@pytest.mark.parametrize(("part", "cause"), [("indices", "must be < 4"), ("indptr", "damaged")])
def test_a_damaged_sparse_matrix_is_refused(part, cause, cells, fairaa):
    cells.X = csr_matrix(cells.X)
    write(cells, "cells.h5ad")
    with h5py.File("cells.h5ad", "r+") as file:
        file["X"][part][20] = 10_000
    assert cause in fairaa(f"fit cells.h5ad {FAIR}", fails=True)
