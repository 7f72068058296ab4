"""`n_components` gives the model of an embedding's first columns, wherever that is read."""

import pytest
import xarray as xr
from numpy.testing import assert_allclose

from fairaa_dask import AA, describe, load
from fairaa_dask.errors import DataWarning, InputError


def test_it_is_stored_and_used_again(cells, X, fairaa):
    cells.write_h5ad("cells.h5ad")
    fairaa("fit cells.h5ad -k 3 --var X_pca --n-components 2 --out r.zarr")
    model, expected = load("r.zarr"), AA(3, n_init=1, random_state=0).fit(3 * X[:, :2])
    assert_allclose(model.archetypes_, expected.archetypes_, atol=1e-6)
    assert_allclose(model.transform(cells), expected.coefficients_, atol=1e-6)
    fairaa("transform r.zarr cells.h5ad --out s.zarr")
    assert_allclose(xr.open_zarr("s.zarr")["coefficients"], expected.coefficients_, atol=1e-6)
    assert describe(model, cells, use_rep="obsm/X_pca").sizes["variable"] == 2
    assert describe(model, cells).sizes["variable"] == 4


def test_it_is_not_taken_for_the_number_of_archetypes(cells, X):
    with pytest.raises(InputError, match="X is none"):
        AA(n_components=2).fit(cells)
    with pytest.raises(InputError, match="only 4 columns"):
        AA(use_rep="X_pca", n_components=5).fit(cells)
    with pytest.warns(DataWarning, match="number of archetypes is `n_archetypes`"):
        assert AA(n_components=2, n_init=1).fit(X).archetypes_.shape == (3, 4)
