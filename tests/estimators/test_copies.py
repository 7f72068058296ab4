"""What a model keeps when it is pickled, copied, or saved again."""

import copy
import pickle

import dask.array as da
import joblib
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from fairaa_dask import AA, FairAA, load, plot, sweep
from fairaa_dask.errors import DataChangedError, DataWarning, FairAAError, InputError
from tests.processes import local_client

pytestmark = pytest.mark.usefixtures("few_trees")
# Under 200 rows, the default mixer is learnt without the slow test of its leak.
rng = np.random.default_rng(0)
X = rng.dirichlet([0.5] * 3, 180) @ rng.normal(size=(3, 4)) + rng.normal(0, 0.1, (180, 4))
AGE = rng.random(180)
FAST = {"n_init": 1, "random_state": 0}


def fit(rows=X, age=AGE):
    return FairAA(3, **FAST).fit(rows, sensitive_features=age)


def exposed(pickled):
    """How many of the rows' values are in a pickle. The first age is a model's origin."""
    values = np.r_[X.ravel(), AGE[1:], AGE[1:] - AGE[0]]
    return sum(value.tobytes() in pickled for value in values)


ARCHETYPE_VALUES = 3 * 4
"""An archetype can be a single row."""


@pytest.mark.parametrize("source", ["memory", "Zarr"])
def test_a_pickle_holds_no_rows_and_still_transforms_plots_and_saves(source, tmp_path):
    given = {"X": X, "age": AGE}
    if source == "Zarr":
        given = {name: zarr.create_array(tmp_path / name, data=x) for name, x in given.items()}
    model = fit(*given.values())
    joblib.dump(model, tmp_path / "model.joblib")
    assert exposed((tmp_path / "model.joblib").read_bytes()) <= ARCHETYPE_VALUES
    assert exposed(pickle.dumps(model)) <= ARCHETYPE_VALUES

    again = joblib.load(tmp_path / "model.joblib")
    assert_allclose(again.transform(X, sensitive_features=AGE), model.coefficients_, atol=1e-9)
    assert plot.simplex(again).axes
    again.save(tmp_path / "model.zarr")
    assert_array_equal(load(tmp_path / "model.zarr").coefficients_, model.coefficients_)


def test_a_pickle_leaves_out_a_lazy_source_that_may_hold_the_data(tmp_path):
    model = fit(da.from_array(X, (100, 4)))
    pickled = pickle.dumps(model)
    assert exposed(pickled) <= ARCHETYPE_VALUES
    again = pickle.loads(pickled)
    with pytest.raises(FairAAError, match="holds no S"):
        _ = again.coefficients_
    assert plot.simplex(again).axes
    with pytest.warns(DataWarning, match="holds no S"):
        again.save(tmp_path / "model.zarr")
    S = load(tmp_path / "model.zarr").transform(X, sensitive_features=AGE)
    assert_allclose(S, model.coefficients_, atol=1e-9)


def test_a_copy_keeps_the_attribute_and_a_pickle_does_not(tmp_path):
    model = fit()
    with pytest.raises(InputError, match="holds no attribute"):
        pickle.loads(pickle.dumps(model)).save(tmp_path / "model.zarr", keep_sensitive=True)
    for each in (model, copy.copy(model), copy.deepcopy(model)):
        each.save(tmp_path / "model.zarr", keep_sensitive=True, overwrite=True)
        assert_allclose(zarr.open_array(tmp_path / "model.zarr" / "z")[:], AGE)


def test_a_model_comes_back_from_a_worker():
    def fitted(rows, age):
        return FairAA(3, n_init=1, random_state=0).fit(rows, sensitive_features=age)

    with local_client(1, 2) as client:
        model = client.submit(fitted, X, AGE).result()
    assert_allclose(model.coefficients_, fit().coefficients_, atol=1e-6)


def test_a_sweep_computes_the_mixtures_of_a_cell_only_when_asked():
    rows = X.copy()
    result = sweep(rows, [2, 3], sensitive_features=AGE, audit=False, stability=0, **FAST)
    S = result.model(3).coefficients_
    assert_array_equal(S, fit().coefficients_)
    rows += 1
    assert_array_equal(result.model(3).coefficients_, S)
    with pytest.raises(DataChangedError):
        _ = result.model(2).coefficients_
    pickled = pickle.dumps(result)
    assert exposed(pickled) <= 2 * ARCHETYPE_VALUES
    assert S.tobytes() not in pickled


class Tagged(AA):
    def __init__(self, n_archetypes=3, *, tag="mine"):
        super().__init__(n_archetypes, missing="error", **FAST)
        self.tag = tag


def test_a_fitted_attribute_cannot_be_assigned():
    model = Tagged().fit(X)
    fitted = [name for name in dir(model) if name.endswith("_") and not name.startswith("_")]
    assert {"archetypes_", "rss_", "coefficients_"} < set(fitted)
    for name in fitted:
        with pytest.raises(AttributeError, match=name):
            setattr(model, name, None)
    model.own_ = 1
    assert model.fit(2 * X).archetypes_.shape == (3, X.shape[1])


def test_a_subclass_with_a_parameter_of_its_own_loads_as_its_base(tmp_path):
    model = Tagged().fit(X)
    model.save(tmp_path / "model.zarr")
    again = load(tmp_path / "model.zarr")
    assert again.get_params() == AA(3, missing="error", **FAST).get_params()
    assert_allclose(again.transform(X), model.coefficients_, atol=1e-9)


def test_a_loaded_model_can_be_saved_onto_its_own_store(tmp_path, monkeypatch):
    model = fit()
    model.save(tmp_path / "model.zarr")
    again = load(tmp_path / "model.zarr")
    monkeypatch.chdir(tmp_path)
    for place in (tmp_path / "model.zarr", "model.zarr/", "other.zarr"):
        again.save(place, overwrite=True)
        assert_array_equal(again.coefficients_, model.coefficients_)
        assert_array_equal(load(place).coefficients_, model.coefficients_)
