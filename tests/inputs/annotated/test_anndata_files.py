"""The commands read AnnData in an .h5ad file or a Zarr store as they would the plain array."""

import sys
from pathlib import Path

import dask
import h5py
import numpy as np
import pytest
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
    assert_plain_model(load("out.zarr"))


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
        "cells.h5ad cells.h5ad": "one AnnData file",
        "cut.h5ad": "truncated",
        "absent.h5ad": "No such file",
    }.items():
        assert cause in fairaa(f"fit {given} -k 3 --out out.zarr", fails=True)

    with h5py.File("cells.h5ad", "r+") as file:
        file["obs"].attrs["encoding-version"] = "0.1.0"
    assert "write it again" in fairaa(f"fit cells.h5ad {FAIR}", fails=True)
    monkeypatch.setitem(sys.modules, "anndata.io", None)
    assert "fairaa-dask[anndata]" in fairaa(f"fit cells.h5ad {FAIR}", fails=True)


@pytest.mark.parametrize(("part", "cause"), [("indices", "must be < 4"), ("indptr", "damaged")])
def test_a_damaged_sparse_matrix_is_refused(part, cause, cells, fairaa):
    cells.X = csr_matrix(cells.X)
    write(cells, "cells.h5ad")
    with h5py.File("cells.h5ad", "r+") as file:
        file["X"][part][20] = 10_000
    assert cause in fairaa(f"fit cells.h5ad {FAIR}", fails=True)
