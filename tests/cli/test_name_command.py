"""Names that were given once are kept with the result."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from fairaa_dask import AA, load

ROWS = pd.DataFrame(np.random.default_rng(0).random((40, 2)), columns=["a", "b"])


@pytest.fixture
def result(command):
    ROWS.to_csv("rows.csv", index=False)
    AA(2, n_init=1, random_state=0).fit(ROWS).save("r.zarr")


def test_names_are_stored_and_used_by_later_commands(command, result):
    before = load("r.zarr")
    assert "Archetype 1 (" in command("name r.zarr").stdout
    assert "Big, spender (" in command("name r.zarr Saver 'Big, spender'").stdout
    assert "Saver leads" in command("transform r.zarr rows.csv --out s.csv").stdout
    expected = np.array(["Saver", "Big, spender"])[before.predict(ROWS)]
    assert pd.read_csv("s.csv")["leading_archetype"].tolist() == expected.tolist()
    assert load("r.zarr").model_id_ == before.model_id_
    assert "Saver" in xr.open_zarr("r.zarr").attrs["fairaa_json"]

    assert "2 archetypes need 2 names" in command("name r.zarr Saver", status=2).stderr
    command("name r.zarr --clear")
    assert load("r.zarr").archetype_names_ is None


def test_the_first_names_given_to_another_command_are_kept(command, result):
    assert (
        "now has these names" in command("export r.zarr --archetype-names x,y --out 1.csv").stderr
    )
    assert "keeps its own" in command("export r.zarr --archetype-names p,q --out 2.csv").stderr
    assert "p" in pd.read_csv("2.csv")
    assert load("r.zarr").archetype_names_ == ("x", "y")


def test_a_store_that_xarray_appended_to_keeps_what_was_added(command, result):
    xr.Dataset({"mine": ("archetype", [1, 2])}, attrs={"by": "me"}).to_zarr("r.zarr", mode="a")
    command("name r.zarr x y")
    assert load("r.zarr").archetype_names_ == ("x", "y")
    assert xr.open_zarr("r.zarr").attrs["by"] == "me"


@pytest.mark.parametrize("version", [1, 2])
def test_a_store_of_an_earlier_release_can_be_named(command, version):
    shutil.unpack_archive(Path(__file__).parents[1] / "golden" / f"format-{version}.zip")
    command("name fair x y z")
    assert load("fair").archetype_names_ == ("x", "y", "z")
