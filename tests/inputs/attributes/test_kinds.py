"""Whether an attribute is groups or a quantity, which is the same in a frame and in its file."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from fairaa_dask import AA, FairAA, load
from fairaa_dask.errors import InputError
from fairaa_dask.estimators.base import result_of
from tests.cli.conftest import command

__all__ = ["command"]

N = 2000
rng = np.random.default_rng(0)
TABLE = pd.DataFrame(rng.random((N, 2)), columns=["a", "b"])
BELL = rng.normal(45, 12, N).round()
EVEN = rng.integers(18, 80, N)
NUMBERED = rng.integers(1, 31, N)
BY_SIZE = np.repeat(np.arange(25), np.arange(128, 31, -4))


def continuous(model):
    return [each.groups is None for each in result_of(model).attributes]


@pytest.mark.parametrize("dtype", [int, float])
@pytest.mark.parametrize(
    ("quantities", "groups"),
    [
        (
            {"RIDAGEYR": EVEN, "donor_age_at_visit": EVEN, "v7": BELL},
            {"race": NUMBERED % 5 + 1, "age": NUMBERED % 20, "v8": NUMBERED},
        ),
        (
            {"age": EVEN, "income": EVEN * 1000 + np.arange(N)},
            {"v7": BY_SIZE, "donor": 100 + NUMBERED, "siteID": BELL, "age_group": NUMBERED},
        ),
    ],
)
def test_the_kind_follows_the_values_and_the_name(quantities, groups, dtype, command):
    names, expected = [*quantities, *groups], [True] * len(quantities) + [False] * len(groups)
    frame = TABLE.join(pd.DataFrame(quantities | groups).astype(dtype))
    assert continuous(AA(1, n_init=1).fit(frame, sensitive_features=names)) == expected
    frame.to_csv("t.csv", index=False)
    command(f"convert t.csv --sensitive {' --sensitive '.join(names)} --out t.zarr")
    stored = xr.open_zarr("t.zarr", consolidated=False)
    assert ["labels" not in stored[name].attrs for name in names] == expected


@pytest.mark.parametrize("values", [EVEN, 100 + NUMBERED])
def test_a_doubt_is_an_error_that_names_the_option(values, command):
    frame = TABLE.assign(v7=values)
    with pytest.raises(InputError, match=r"sensitive_kind=\{'v7'"):
        FairAA(2).fit(frame, sensitive_features="v7")
    frame.to_csv("t.csv", index=False)
    refused = command("fit t.csv -k 2 --sensitive v7 --out r.zarr", status=2)
    assert "--sensitive-kind v7=continuous" in refused.output


def test_numbered_arrays_and_categorical_columns_are_groups():
    for z in (NUMBERED, NUMBERED.astype(float), pd.Series(BELL, name="age", dtype="category")):
        assert continuous(AA(1, n_init=1).fit(TABLE, sensitive_features=z)) == [False]


@pytest.mark.usefixtures("either_path")
def test_codes_that_a_gap_made_floats_all_get_equal_means():
    z = (NUMBERED % 5 + 1).astype(float)
    X = TABLE.to_numpy() + 0.3 * (z[:, None] == 3)  # no trend in the code
    z[0] = np.nan
    model = FairAA(2, fairness=1e6, missing="drop", n_init=1, random_state=0)
    means = pd.DataFrame(model.fit_transform(X, sensitive_features=z)).groupby(z[1:]).mean()
    assert np.ptp(means.to_numpy(), axis=0).max() < 1e-3


@pytest.mark.parametrize(
    "kinds", ["V7=continuous --sensitive-kind v8=groups", "groups --sensitive-kind v7=continuous"]
)
def test_each_attribute_can_have_its_kind_and_a_store_keeps_it(kinds, command):
    TABLE.assign(v7=NUMBERED % 5, v8=NUMBERED)[:100].to_csv("t.csv", index=False)
    both = "--sensitive v7 --sensitive v8"
    command(f"convert t.csv --sensitive-kind {kinds} {both} --out t.zarr")
    quick = "-k 2 --fairness 1 --n-init 1 --tol 0.5 --no-audit"
    command(f"fit t.zarr {quick} {both} --out stored.zarr")
    command(f"fit t.csv {quick} --sensitive-kind {kinds} {both} --out direct.zarr")
    assert continuous(load("stored.zarr")) == continuous(load("direct.zarr")) == [True, False]
    misspelt = command(f"convert t.csv {both} --sensitive-kind v9=groups --out u.zarr", status=2)
    assert "'v9'" in misspelt.output
