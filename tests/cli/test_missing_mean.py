"""A table, its converted store and the same frame share one way to fill and to scale."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from fairaa_dask import FairAA, load
from fairaa_dask.inputs.encoder.summary import Conversion
from tests.oracles import mixture

STOPPED_FIT = Path(__file__).parents[1] / "fit/checkpoints/table-with-gaps-0.1.0.zip"
"""A table, and the checkpoint of its fit by release 0.1.0 after one iteration. Never rewrite it."""


def people():
    X, z = mixture(300)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(X, columns=list("abcde")).assign(sex=z, w=rng.uniform(0.2, 3, 300))
    frame["town"] = rng.choice(["x", "y", None], 300)
    return frame.assign(a=frame.a.mask(rng.random(300) < 0.5))


def one_hot(frame):
    towns = pd.get_dummies(frame.town, prefix="town", prefix_sep="=", dtype=float)
    return frame[list("abcde")].join(towns.mask(frame.town.isna(), axis=0))


@pytest.mark.parametrize(
    "extras", [pytest.param("", marks=pytest.mark.slow), "--weights w --categorical town"]
)
@pytest.mark.slow
def test_a_table_its_store_and_its_frame_give_one_model(command, extras):
    frame = people()
    frame.to_csv("t.csv", index=False)
    X, w = (one_hot(frame), frame.w) if extras else (frame[list("abcde")], None)
    model = FairAA(3, missing="mean", standardize=True, random_state=0)
    model.fit(X, sensitive_features=frame.sex, sample_weight=w)
    weights = np.ones(300) if w is None else w.to_numpy()
    # Each column has unit variance over its observed rows, and a filled value adds none.
    tss = (weights @ X.notna().to_numpy()).sum()

    table = f"t.csv --columns a,b,c,d,e --missing mean {extras}"
    command(f"convert {table} --sensitive sex --out d.zarr")
    for given in (table, "d.zarr"):
        options = f"{given} -k 3 --sensitive sex --standardize --seed 0 --no-audit --overwrite"
        facts = json.loads(command(f"fit {options} --json --out r.zarr").stdout)
        assert facts["tss"] == pytest.approx(tss)
        assert facts["rss"] == pytest.approx(model.rss_, rel=1e-6)
        assert facts["n_filled"] == frame.a.isna().sum() + frame.town.isna().sum() * bool(extras)
        assert_allclose(facts["archetypes"], model.archetypes_, atol=1e-6)
        assert_allclose(xr.open_zarr("r.zarr").coefficients, model.coefficients_, atol=1e-6)
    command(f"sweep {options} --stability 0 --out s.zarr")
    assert load("s.zarr").model(3).rss_ == pytest.approx(model.rss_, rel=1e-6)

    stored = xr.open_zarr("d.zarr")
    assert_allclose(stored.X_observed, X)
    assert_allclose(stored.X, X.fillna(X.mul(weights, axis=0).sum() / (weights @ X.notna())))


def test_new_rows_are_filled_with_the_means_of_the_fit(command):
    frame = people().drop(columns=["w", "town"])
    frame.to_csv("t.csv", index=False)
    new = frame[:20].assign(a=frame.a[:20] + 5)
    new.assign(sex=new.sex.astype("Int64").mask(new.index == 0)).to_csv("new.csv", index=False)
    quick = "--equalize means --n-init 1 --no-audit"
    command(f"fit t.csv -k 3 --sensitive sex --missing mean {quick} --seed 0 --out r.zarr")
    command("convert new.csv --sensitive sex --missing mean --out new.zarr")
    expected = load("r.zarr").transform(new[1:].fillna(frame.mean()))
    for given in ("new.csv", "new.zarr"):
        assert "(1 dropped)" in command(f"transform r.zarr {given} --out s.zarr --overwrite").stdout
        assert_allclose(xr.open_zarr("s.zarr").coefficients, expected, atol=1e-9)


def test_a_store_that_does_not_record_its_gaps_is_fitted_with_a_warning(command, monkeypatch):
    people().to_csv("t.csv", index=False)
    with monkeypatch.context() as patch:
        as_json = Conversion.to_json
        patch.setattr(
            Conversion,
            "to_json",
            lambda x: {k: v for k, v in as_json(x).items() if k != "gaps_kept"},
        )
        command("convert t.csv --columns a,b,c --missing mean --out d.zarr")
    result = command("fit d.zarr -k 2 --standardize --json --out r.zarr")
    assert "Convert the table again" in result.stderr
    assert json.loads(result.stdout)["tss"] == pytest.approx(3 * 300)


def test_a_checkpoint_of_a_table_with_its_gaps_filled_resumes(command):
    shutil.unpack_archive(STOPPED_FIT)
    options = "--sensitive sex --missing mean -k 3 --seed 0 --checkpoint checkpoint --no-audit"
    result = command(f"fit gaps.csv {options} --json --out r.zarr")
    assert "at iteration 2" in result.stderr
    facts = json.loads(result.stdout)
    assert facts["rss"] == pytest.approx(27.82713)  # as the release found when it was not stopped
    assert facts["n_filled"] == 11

    table = pd.read_csv("gaps.csv")
    table.assign(a=table.a + 1).to_csv("gaps.csv", index=False)
    assert "changed" in command(f"fit gaps.csv {options} --out other.zarr", status=2).stderr
