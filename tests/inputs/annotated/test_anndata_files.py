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
from fairaa_dask.inputs.annotated import annotated_data, loaded_obs
from fairaa_dask.inputs.annotated.files import opened_anndata
from fairaa_dask.inputs.grids.labelled import Layout

FAIR = "-k 3 --sensitive sex --weights w --equalize means --out out.zarr"


def write(cells, name):
    cells.write_zarr(name) if name.endswith("zarr") else cells.write_h5ad(name, compression="gzip")


@pytest.mark.filterwarnings("ignore:.*are not stored")
@pytest.mark.parametrize(
    ("name", "stored"),
    [("cells.h5ad", np.asarray), ("cells.zarr", csr_matrix), ("cells.h5ad", csc_matrix)],
)
def test_dense_and_sparse_files(name, stored, cells, fairaa, assert_plain_model):
    cells.X = stored(cells.X)
    write(cells, name)
    with dask.config.set({"fairaa.span-bytes": 8_000}):
        fairaa(f"fit {name} {FAIR}")
    assert_plain_model(model := load("out.zarr"))
    assert list(model.feature_names_in_) == list("abcd")
    assert list(model.to_xarray()["id"].values) == list(cells.obs_names)


def test_another_matrix_needs_no_x(cells, fairaa, assert_plain_model):
    cells.X = None
    write(cells, "cells.h5ad")
    assert "layers/counts" in fairaa(f"fit cells.h5ad {FAIR}", fails=True)
    fairaa(f"fit cells.h5ad --var counts {FAIR}")
    assert_plain_model(load("out.zarr"), 2)


def test_arrays_of_a_store_can_be_named_by_their_paths(cells, fairaa, assert_plain_model):
    write(cells, "cells.zarr")
    fairaa("fit cells.zarr -k 3 --sensitive obs/sex/codes --weights obs/w --equalize means --out o")
    assert_plain_model(load("o"))


@pytest.mark.filterwarnings("ignore:.*are not stored")
def test_the_raw_matrix_of_a_store(cells, fairaa, assert_plain_model):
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
def test_what_anndata_reads_is_read(name, change, anndata, cells, X, fairaa):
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

    with opened_anndata(name) as source:
        data = annotated_data(source, "sex", "w", Layout())
        assert list(loaded_obs(source)["sex"]) == list(cells.obs["sex"])
    np.testing.assert_array_equal(data.X.piece(0, len(X)).whole(), X)
    np.testing.assert_array_equal(data.weights.values, cells.obs["w"])
    [sex], ids = data.attributes, data.identities[read.obs.index.name or "id"]
    assert [sex.labels[code] for code in sex.values.values] == list(cells.obs["sex"])
    assert list(ids.piece(0, len(X)).whole()) == list(cells.obs_names)
    assert data.feature_names == tuple("abcd")


def test_a_cell_keeps_its_mixture_by_its_name_in_a_file_and_in_memory(cells, fairaa):
    write(cells, "cells.h5ad")
    fairaa("fit cells.h5ad -k 3 --sensitive sex --out out.zarr")
    model = load("out.zarr")
    np.testing.assert_allclose(model.transform(cells[60:]), model.coefficients_[60:], atol=1e-6)
    assert "sex" in fairaa("describe out.zarr cells.h5ad --var obs")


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
