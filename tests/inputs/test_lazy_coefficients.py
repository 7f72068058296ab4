"""S of a store that is chunked by column, which must be copied before its rows can be read."""

import dask
import zarr
from numpy.testing import assert_allclose

from fairaa_dask import AA


def test_only_computing_the_coefficients_copies_the_data(people, tmp_path):
    X, work = people[list("abcd")].to_numpy(), tmp_path / "work"
    stored = zarr.create_array(tmp_path / "X", data=X, chunks=(120, 1))
    with dask.config.set({"fairaa.stream-bytes": 1_000, "fairaa.span-bytes": 1_000}):
        model = AA(3, n_init=1, random_state=0, work_dir=work).fit(stored)
    S, labelled = model.coefficients_, model.to_xarray()
    assert S[:10].shape == (10, 3)
    assert labelled.coefficients.shape == S.shape == (120, 3)
    assert not list(work.iterdir())
    assert_allclose(S.compute(), model.transform(X), atol=1e-9)
    assert_allclose(S[:10].compute(), model.transform(X[:10]), atol=1e-9)
    assert len(list(work.iterdir())) == 1
