"""A seed gives one fit on any scheduler, in any chunks, and after saving or a checkpoint."""

import pickle

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest

from fairaa_dask import load
from tests.fit.checkpoints.stops import stopped_at_read
from tests.mixers.populations import counts, fit
from tests.processes import local_client


@pytest.fixture(scope="module", params=[190, pytest.param(600, marks=pytest.mark.slow)])
def expected(request):
    """Tied rows that need a gathering read, with their fit. From 200 rows the mixer is chosen."""
    X, z = counts(request.param)
    budgets = {"fairaa.sample-rows": len(X) // 3, "fairaa.span-bytes": 1_200}
    with dask.config.set(budgets):
        with dask.config.set(scheduler="synchronous"):
            model = fit(da.from_array(X, (50, 3)), z)
        assert model.hiding_.leading_changes > 0
        yield X, z, model.coefficients_.compute(), model


def test_threads_and_a_cluster_give_the_same_fit(expected):
    X, z, S, model = expected
    with dask.config.set(scheduler="threads"):
        fits = [fit(da.from_array(X, (50, 3)), z)]
    with local_client():
        fits.append(fit(da.from_array(X, (50, 3)), z))
        np.testing.assert_array_equal(fits[1].coefficients_.compute(), S)
    np.testing.assert_array_equal(fits[0].coefficients_.compute(), S)
    assert fits[0].hiding_ == fits[1].hiding_ == model.hiding_


@pytest.mark.parametrize("chunks", [None, (77, 2)])
def test_other_chunks_give_the_same_fit_but_for_rounding(expected, chunks):
    X, z, S, model = expected
    other = fit(da.from_array(X, chunks) if chunks else X, z)
    np.testing.assert_allclose(other.coefficients_, S, atol=1e-6)
    assert other.leak_ == pytest.approx(model.leak_, abs=0.01, nan_ok=True)


def test_a_checkpoint_gives_the_same_fit_wherever_it_stopped(expected, tmp_path):
    X, z, S, model = expected
    lazy = da.from_array(X, (50, 3))
    with stopped_at_read(model.n_passes_):  # the one that gathers the mixer's rows
        fit(lazy, z, checkpoint=tmp_path / "fit")
    for _ in ("stopped", "finished"):
        again = fit(lazy, z, checkpoint=tmp_path / "fit", random_state=None)
        np.testing.assert_array_equal(again.coefficients_.compute(), S)
        assert (again.hiding_, again.rss_) == (model.hiding_, model.rss_)


@pytest.mark.parametrize("n", [190, pytest.param(300, marks=pytest.mark.slow)])
def test_a_saved_or_pickled_model_is_the_same_model(n, tmp_path):
    def people(n, seed):
        X, z = counts(n, seed)
        age = np.random.default_rng(seed).uniform(20, 70, n) + 5 * X[:, 0]
        return X, pd.DataFrame({"sex": z, "age": age})

    model, (new, groups) = fit(*people(n, 0), bands={"age": [40]}), people(100, 1)
    S = model.transform(new, sensitive_features=groups)
    model.save(tmp_path / "model.zarr")
    for copy in (load(tmp_path / "model.zarr"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.transform(new, sensitive_features=groups), S)
        assert (copy.hiding_, copy.rss_) == (model.hiding_, model.rss_)
        np.testing.assert_equal(copy.leak_, model.leak_)
        assert copy.equalize == "auto"
