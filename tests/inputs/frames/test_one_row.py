"""One row as a dict or a Series gets the mixture that it has in a frame."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fairaa_dask import AA, FairAA
from fairaa_dask.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::fairaa_dask.errors.DataWarning")

rng = np.random.default_rng(0)
N = 150  # too few for the fit to try several mixers, and tied, so that rows get noise
PEOPLE = pd.DataFrame(
    {
        "customer": [f"c{i}" for i in range(N)],
        "visits": rng.poisson(1, N),
        "owns": rng.random(N) < 0.5,
        "likes": rng.choice(["no", "maybe", "yes"], N),
        "job": rng.choice(["cook", "nurse"], N),
        "sex": rng.choice(["f", "m"], N),
    }
)
OPTIONS = {"categorical": "job", "ordinal": {"likes": ["no", "maybe", "yes"]}, "na": "visits=99"}
ROW = PEOPLE.iloc[3].to_dict()


def fitted(rows, **options):
    model = FairAA(3, n_init=1, random_state=0, **OPTIONS, **options)
    return model.fit(rows, sensitive_features="sex")


@pytest.fixture(scope="module")
def model():
    return fitted(PEOPLE, id="customer")


def test_a_row_has_its_mixture_of_the_fit(model):
    assert model.hiding_.leading_changes > 0, "the noise must depend on the ID"
    for i in range(5):
        for row in (PEOPLE.iloc[i], PEOPLE.iloc[i].to_dict()):
            assert_allclose(model.transform(row), model.coefficients_[[i]], atol=1e-6)
    assert_array_equal(model.predict(ROW), [model.coefficients_[3].argmax()])


def test_an_entry_stands_for_the_index_that_identified_the_rows():
    model = fitted(PEOPLE.set_index("customer"))
    assert_allclose(model.transform(ROW), model.coefficients_[[3]], atol=1e-6)


@pytest.mark.parametrize(
    "change",
    [
        {"visits": None},
        {"visits": np.nan, "job": None},
        {"visits": 99},
        {"visits": "2"},
        {"visits": np.float32(2)},
        {"owns": np.True_},
        {"job": " Nurse"},
        {"likes": "YES"},
        {"sex": "F"},
        {"sex": None},
        {"customer": 7.0},
        {"unrelated": "text"},
    ],
    ids=str,
)
def test_any_entry_is_read_as_in_a_frame(model, change):
    row = ROW | change
    assert_allclose(model.transform(row), model.transform(pd.DataFrame([row])), atol=1e-6)


def test_the_attribute_may_be_given_beside_the_row(model):
    row = {name: value for name, value in ROW.items() if name != "sex"}
    for given in (ROW["sex"], {"sex": ROW["sex"]}):
        assert_allclose(model.transform(row, sensitive_features=given), model.transform(ROW))
    with pytest.raises(InputError, match="needs each row's 'sex'"):
        model.transform(row)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (ROW | {"job": "pilot"}, "'pilot', a category"),
        (ROW | {"sex": "x"}, "the group 'x'"),
        (ROW | {"visits": np.inf}, "not finite"),
        ({name: value for name, value in ROW.items() if name != "visits"}, "visits"),
    ],
)
def test_a_bad_row_is_refused_by_its_cause(model, row, cause):
    with pytest.raises(InputError, match=cause):
        model.transform(row)


def test_a_series_is_a_row_to_a_model_of_an_array():
    X = rng.random((30, 3))
    model = AA(2, n_init=1, random_state=0).fit(X)
    assert_allclose(model.transform(pd.Series(X[4])), model.coefficients_[[4]])
