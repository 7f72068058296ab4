"""An AnnData object, in memory, backed or lazy, gives the model of the plain array."""

import os
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy.sparse import csc_matrix, csr_matrix

from fairaa_dask import AA, FairAA, audit, load, sweep
from fairaa_dask.errors import DataChangedError, InputError
from tests.processes import local_client

NAMED = {"sensitive_features": "sex", "sample_weight": "w"}


def fitted(cells, **params):
    return FairAA(3, equalize="means", random_state=0, n_init=1, **params).fit(cells, **NAMED)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cells.h5ad"


@pytest.mark.parametrize(
    ("stored", "backed"),
    [*product([np.asarray, csr_matrix, csc_matrix], [None, "r"]), (csr_matrix, "r+")],
)
def test_in_memory_and_backed(stored, backed, anndata, cells, path, assert_plain_model):
    cells.X = stored(cells.X)
    cells.write_h5ad(path)
    cells = anndata.read_h5ad(path, backed=backed)
    plain = assert_plain_model(model := fitted(cells))
    assert list(model.feature_names_in_) == list("abcd")
    assert list(model.to_xarray()["id"].values) == list(cells.obs_names)
    assert isinstance(model.coefficients_, np.ndarray) == (backed is None)
    model.annotate(cells)
    np.testing.assert_allclose(cells.obsm["X_archetypes"], plain.coefficients_, atol=1e-6)


def test_columns_in_a_file_that_is_open_for_writing_are_refused(anndata, cells, path):
    cells.X = csc_matrix(cells.X)
    cells.write_h5ad(path)
    with pytest.raises(InputError, match="backed='r'"):
        fitted(anndata.read_h5ad(path, backed="r+"))


def test_a_store_that_is_opened_lazily(anndata, cells, tmp_path, assert_plain_model):
    cells.X = csr_matrix(cells.X)
    cells.obs["batch"] = pd.Categorical([1, 2, 3, None] * 30)
    cells.write_zarr(store := tmp_path / "cells.zarr")
    lazy = anndata.experimental.read_lazy(store)
    assert_plain_model(fitted(lazy, use_rep="X_pca"), 3)
    by_batch = FairAA(
        2, use_rep="X_pca", missing="drop", equalize="means", n_init=1, random_state=0
    )
    with pytest.raises(InputError, match="the group 4"):
        by_batch.fit(lazy, sensitive_features="batch").transform(lazy, sensitive_features=[4] * 120)

    X = anndata.io.sparse_dataset(zarr.open_group(store, mode="r")["X"])
    assert_plain_model(fitted(anndata.AnnData(X, cells.obs, cells.var)))


def test_use_rep_is_saved_and_read_again(cells, tmp_path, assert_plain_model):
    fitted(cells, use_rep="layers/counts").save(tmp_path / "model.zarr")
    plain = assert_plain_model(model := load(tmp_path / "model.zarr"), 2)
    np.testing.assert_allclose(model.transform(cells[:9]), plain.coefficients_[:9], atol=1e-6)
    assert model.score(cells, sample_weight="w") == pytest.approx(plain.explained_variance_ratio_)


def test_a_sweep_and_an_audit_read_the_representation(cells, X, people):
    cells.X = np.full(X.shape, np.nan)
    found, expected = (
        sweep(data, k=[2], stability=0, random_state=0, n_init=1, **params).model(2)
        for data, params in [(cells, {"use_rep": "X_pca"}), (3 * X, {})]
    )
    np.testing.assert_allclose(found.archetypes_, expected.archetypes_)
    of_cells = audit(found, cells, sensitive_features="sex")
    assert str(of_cells) == str(audit(expected, 3 * X, sensitive_features=people["sex"]))


def test_the_commands_remember_the_matrix(cells, path, fairaa, assert_plain_model):
    cells.write_h5ad(path)
    fairaa(
        "fit cells.h5ad -k 3 --var obsm/X_pca --sensitive sex --weights w --equalize means "
        "--out out.zarr"
    )
    plain = assert_plain_model(model := load("out.zarr"), 3)
    np.testing.assert_allclose(model.transform(cells), plain.coefficients_, atol=1e-6)
    fairaa("transform out.zarr cells.h5ad --out S.zarr")
    S = xr.open_zarr("S.zarr", consolidated=False)["coefficients"]
    np.testing.assert_allclose(S, plain.coefficients_, atol=1e-6)


def test_annotations_keep_their_rows_and_can_be_written(anndata, cells, X, path):
    cells.X = np.where(np.arange(len(X))[:, None] == 5, np.nan, X)
    model = fitted(cells, missing="drop")
    model.annotate(cells, key="fair")
    cells.write_h5ad(path)
    written = anndata.read_h5ad(path)
    expected = np.insert(model.coefficients_, 5, np.nan, axis=0)
    np.testing.assert_allclose(written.obsm["X_fair"], expected)
    np.testing.assert_array_equal(written.uns["fair"]["archetypes"], model.archetypes_)
    assert list(written.uns["fair"]["features"]) == list("abcd")


def test_a_frame_in_obsm_names_the_features(cells, X, assert_plain_model):
    cells.obsm["scores"] = pd.DataFrame(X, cells.obs_names, list("pqrs"))
    assert_plain_model(model := fitted(cells, use_rep="scores"))
    assert list(model.feature_names_in_) == list("pqrs")


def test_mistakes_are_named(cells, X):
    model = fitted(cells)
    with pytest.raises(InputError, match="another order"):
        model.transform(cells[:, ::-1])
    with pytest.raises(InputError, match="disagree"):
        model.transform(cells, sensitive_features=cells.obs["sex"][::-1])
    with pytest.raises(InputError, match="a view"):
        model.annotate(cells[:9])
    with pytest.raises(InputError, match="needs an AnnData"):
        model.annotate(X)
    with pytest.raises(InputError, match="would replace"):
        fitted(cells, use_rep="X_pca").annotate(cells, key="pca")
    with pytest.raises(InputError, match="X is not one"):
        AA(3, use_rep="X_pca").fit(X)
    cells.obsm["counts"] = X
    with pytest.raises(InputError, match="both obsm and layers"):
        fitted(cells, use_rep="counts")
    cells.var_names = list("abca")
    with pytest.raises(InputError, match="var_names_make_unique"):
        fitted(cells)


def test_a_replaced_file_is_noticed(anndata, cells, X, path):
    cells.write_h5ad(path)
    backed = anndata.read_h5ad(path, backed="r")
    S = fitted(backed).transform(backed)
    backed.file.close()
    cells.X = X + 1
    cells.write_h5ad(path)
    with pytest.raises(DataChangedError, match="has changed"):
        S.compute()


@pytest.mark.parametrize("stored", [np.asarray, csr_matrix])
def test_a_backed_file_is_found_from_another_folder(
    stored, anndata, cells, X, tmp_path, monkeypatch, assert_plain_model
):
    for folder, factor in (("other", 2), ("own", 1)):
        (tmp_path / folder).mkdir()
        monkeypatch.chdir(tmp_path / folder)
        cells.X = stored(factor * X)
        cells.write_h5ad("data.h5ad")
    backed = anndata.read_h5ad("data.h5ad", backed="r")
    for folder in (tmp_path, tmp_path / "other"):
        monkeypatch.chdir(folder)
        assert_plain_model(fitted(backed))
    Path("data.h5ad").replace(tmp_path / "own/data.h5ad")
    monkeypatch.chdir(tmp_path / "own")
    with pytest.raises(DataChangedError, match="replaced or removed"):
        fitted(backed)


@pytest.mark.slow
@pytest.mark.usefixtures("in_passes")
def test_workers_open_the_file(anndata, cells, path, assert_plain_model):
    cells.X = csr_matrix(cells.X)
    cells.write_h5ad(path)
    with local_client(1, processes=True):
        for mode in ("r", "r+"):
            backed = anndata.read_h5ad(path, backed=mode)
            plain = assert_plain_model(fitted(cells))
            fitted(backed).annotate(backed)
            np.testing.assert_allclose(backed.obsm["X_archetypes"], plain.coefficients_, atol=1e-6)
            backed.file.close()


@pytest.mark.skipif("FAIRAA_DATA" not in os.environ, reason="FAIRAA_DATA is not set")
def test_the_archetypes_of_blood_cells_are_kinds_of_cell(anndata):
    file = Path(os.environ["FAIRAA_DATA"]) / "pbmc" / "pbmc68k_reduced.h5ad"
    if not file.exists():
        pytest.skip(f"{file} is absent")
    cells = anndata.read_h5ad(file, backed="r")
    AA(4, use_rep="X_pca", random_state=0).fit(cells).annotate(cells)
    S = pd.DataFrame(cells.obsm["X_archetypes"], cells.obs_names)
    leading = S.groupby(cells.obs["bulk_labels"], observed=True).mean().idxmax(axis=1)
    assert leading[["CD14+ Monocyte", "CD19+ B", "CD4+/CD25 T Reg", "Dendritic"]].nunique() == 4
