"""`annotate` writes what scanpy's plots read, with the figures that NumPy and `describe` give."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_matrix

from fairaa_dask import AA, describe
from fairaa_dask.errors import InputError

anndata = pytest.importorskip("anndata")


@pytest.fixture
def cells():
    rng = np.random.default_rng(0)
    mixed = rng.dirichlet([0.4] * 3, 80) @ rng.uniform(0, 9, (3, 6))
    obs = pd.DataFrame(index=pd.Index([f"cell{i}" for i in range(80)], dtype=object))
    var = pd.DataFrame(index=pd.Index(list("abcdef"), dtype=object))
    cells = anndata.AnnData(mixed, obs, var)
    cells.raw = anndata.AnnData(csr_matrix(np.log1p(rng.poisson(mixed))), obs, var)
    return cells


def test_names_groups_and_genes_survive_a_file(cells, tmp_path):
    model = AA(3, n_init=1, random_state=0).fit(cells)
    model.annotate(cells)
    names = ["T/NK", "B cell", "Monocyte"]
    model.set_archetype_names(names).annotate(cells)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    read, S = anndata.read_h5ad(tmp_path / "cells.h5ad"), model.coefficients_
    assert list(read.obs) == ["archetypes", *(f"archetypes_{x}" for x in ("T_NK", *names[1:]))]
    assert list(read.obs["archetypes"].cat.categories) == names
    assert_array_equal(read.obs["archetypes"].cat.codes, S.argmax(axis=1))
    assert_allclose(read.obs["archetypes_B cell"], S[:, 1], atol=1e-6)

    notes, Y = read.uns["archetypes"], cells.raw.X.toarray()
    assert (notes["params"]["groupby"], notes["params"]["use_raw"]) == ("archetypes", True)
    r = np.corrcoef(S[:, 1], Y.T)[0, 1:]
    order = np.argsort(-r)
    assert list(notes["names"]["B cell"]) == list(cells.var_names[order])
    assert_allclose(notes["scores"]["B cell"], r[order], atol=1e-6)
    fdr = describe(model, cells, use_rep="raw")["fdr"][1, order]
    assert_allclose(notes["pvals_adj"]["B cell"], fdr, rtol=1e-4)
    own, rest = (np.expm1(np.average(Y, 0, w)) for w in (S[:, 1], 1 - S[:, 1]))
    assert_allclose(notes["logfoldchanges"]["B cell"], np.log2(own / rest)[order], atol=1e-5)


def test_a_users_column_is_never_replaced(cells):
    cells.obs["kind"] = "theirs"
    with pytest.raises(InputError, match="already has a column 'kind'"):
        AA(2, n_init=1).fit(cells).annotate(cells, key="kind")
    assert "X_kind" not in cells.obsm
