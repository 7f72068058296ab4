"""One random table gives one model in every form, and each model takes every form."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import zarr
from numpy.testing import assert_allclose

from fairaa_dask import FairAA, load

pytestmark = pytest.mark.filterwarnings("ignore::fairaa_dask.errors.DataWarning")

SCALE = ["never", "sometimes", "often"]
FIT = "-k 3 --n-init 1 --seed 0 -q --no-audit --overwrite --sensitive sex --out result.zarr"
FILES = ("t.csv", "t.parquet", "t.xlsx")


def random_table(rng):
    """Return a table as people keep it, and the features that it means, in the model's order."""
    n = int(rng.integers(60, 160))

    def sometimes(values, other, share=0.08):
        return pd.Series(values).mask(rng.random(n) < share, other)

    job, often = rng.choice(["Cook", "Pilot", "Nurse"], n), rng.integers(0, 3, n)
    level, pay = sometimes(rng.normal(40, 9, n).round(2), np.nan, 0.15), rng.integers(9, 4e5, n) / 4
    meant = {
        "age": rng.integers(18, 90, n),
        "mass": sometimes(rng.normal(70, 9, n).round(3), np.nan),
        "level": level,
        "pay": pay,
        "member": rng.random(n) < 0.4,
        "walks": often + 1,
    }
    written = meant | {
        "level": level.fillna(rng.choice([-999, -9999])),
        "pay": [f"${amount:,.2f}" for amount in pay],
        "walks": np.array(SCALE)[often],
        "job": sometimes(job, pd.Series(np.char.upper(job))),
        "sex": sometimes(rng.choice(["female", "male"], n), "Male."),
        "note": [f"seen on day {day}" for day in range(n)],
        "customer_id": rng.choice(10**6, n, replace=False),
    }
    table = pd.DataFrame(written)[rng.permutation(list(written))]
    numbers = pd.DataFrame(meant)[[name for name in table if name in meant]]
    return table, numbers.join(pd.get_dummies(job).add_prefix("job=")).astype(float)


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_every_form_of_a_table_gives_one_model(command, seed):
    rng = np.random.default_rng(seed)
    table, meant = random_table(rng)
    missing = [None, "drop", "mean", "ignore"][seed]
    equalize = "means" if missing else "auto"
    table.to_csv("t.csv", index=False)
    table.to_parquet("t.parquet")
    table.to_excel("t.xlsx", index=False)
    options = f"--categorical auto --ordinal walks={','.join(SCALE)}"
    options += f" --missing {missing}" if missing else ""
    command(f"convert t.csv {options} --sensitive sex --out t.zarr")
    models = {}
    for source in (*(f"{file} {options}" for file in FILES), "t.zarr"):
        command(
            f"fit {source} --equalize {equalize} {FIT.replace('result', f'result{len(models)}')}"
        )
        models[source] = load(f"result{len(models)}.zarr")
    frames = {
        "pandas": table,
        "nullable": table.convert_dtypes(),
        "arrow": table.convert_dtypes(dtype_backend="pyarrow"),
        "polars": pl.from_pandas(table),
        "dask": dd.from_pandas(table, npartitions=int(rng.integers(2, 6))),
    }
    params = {"n_init": 1, "equalize": equalize, "random_state": 0, "missing": missing or "ignore"}
    for kind, frame in frames.items():
        model = FairAA(categorical="auto", ordinal={"walks": SCALE}, **params)
        models[kind] = model.set_params(missing=missing).fit(frame, sensitive_features="sex")

    kept = meant.dropna() if missing == "drop" else meant
    variable = kept.columns.str.partition("=").get_level_values(0)
    weights = 1 / kept.var(ddof=0).groupby(variable).transform("sum").to_numpy()
    sex = table.sex.replace("Male.", "male").to_numpy()
    expected = FairAA(**params).fit(
        meant.to_numpy(), sensitive_features=sex, feature_weights=weights
    )
    first = models[f"t.csv {options}"]
    assert_allclose(
        first.archetypes_ * weights**0.5, expected.archetypes_ * weights**0.5, atol=1e-3
    )
    S = np.asarray(first.coefficients_)
    for form, model in models.items():
        assert model.archetype_maps_.feature.values.tolist() == list(meant), form
        assert_allclose(model.archetypes_, first.archetypes_, 1e-6, 1e-6, err_msg=form)
        assert_allclose(np.asarray(model.coefficients_), S, atol=1e-6, err_msg=form)
        assert (
            model.to_xarray().customer_id.values.tolist() == table.customer_id[kept.index].tolist()
        )
    for frame in frames.values():
        assert_allclose(np.asarray(first.transform(frame)), S, atol=1e-6)
    models["polars"].save("frame.zarr")
    for file in FILES:
        command(f"transform frame.zarr {file} --out new.zarr --overwrite -q")
        assert_allclose(zarr.open_group("new.zarr", mode="r")["coefficients"][:], S, atol=1e-6)
