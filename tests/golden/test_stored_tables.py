"""What release 0.1 made of a table keeps its meaning, though a table now has other defaults.

That release wrote the archive, which is never rewritten. Its table has an ID, -999, booleans,
durations, and labels that differ in letter case, all of which it took as they stood.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from click.testing import CliRunner
from numpy.testing import assert_allclose

from fairaa_dask import FairAA, load
from fairaa_dask.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::fairaa_dask.errors.DataWarning")

FIT = "-k 3 --sensitive sex --seed 0 -q --no-audit --out new.zarr"


@pytest.fixture(autouse=True)
def archive(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("tables-0.1.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)


def run(line):
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == 0, result.output


def test_a_model_reads_new_rows_as_it_did():
    run("transform file.zarr t.parquet -q --out new.zarr")
    S = zarr.open_group("new.zarr", mode="r")["coefficients"][:]
    assert_allclose(S, np.asarray(load("file.zarr").coefficients_), atol=1e-7)
    model = load("frame.zarr")
    S = model.transform(pd.read_parquet("t.parquet"))
    assert_allclose(S, np.asarray(model.coefficients_), atol=1e-7)
    assert (model.scale, model.missing) == ("none", "error")


def test_a_checkpoint_goes_on_by_the_rules_that_it_began_with():
    run(f"fit t.parquet --categorical job --checkpoint file-checkpoint {FIT}")
    assert_allclose(load("new.zarr").archetypes_, load("file.zarr").archetypes_, atol=1e-7)
    model = FairAA(3, categorical="job", random_state=0, checkpoint="frame-checkpoint")
    model.fit(pd.read_parquet("t.parquet"), sensitive_features="sex")
    assert_allclose(model.archetypes_, load("frame.zarr").archetypes_, atol=1e-7)


def test_a_data_store_is_not_scaled_unless_that_is_asked_for():
    run(f"fit data.zarr {FIT} --equalize means")
    model = load("new.zarr")
    assert model.feature_names_in_.tolist() == ["id", "a", "b"]
    assert (model.scale, model.missing) == ("none", "drop")
