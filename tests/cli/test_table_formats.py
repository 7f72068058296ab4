"""Every format of a table gives the commands the same model as its CSV."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import fairaa_dask

LABELS = {"sex": {1: "m", 2: "f"}, "town": {1: "Ayr", 2: "Bath", 3: "Cork"}}
OPTIONS = "-k 3 --sensitive sex --categorical town --missing mean --seed 0 --n-init 1 --no-audit"


def write_workbook(coded, path):
    with pd.ExcelWriter(path) as book:
        coded.head().to_excel(book, sheet_name="Pilot")
        coded.replace(LABELS).to_excel(book, sheet_name="Main", index=False, startrow=2)


FORMATS = {
    "t.xlsx --sheet Main": write_workbook,
    "t.dta": lambda coded, path: pyreadstat.write_dta(coded, path, variable_value_labels=LABELS),
    "t.sav": lambda coded, path: pyreadstat.write_sav(coded, path, variable_value_labels=LABELS),
}


@pytest.fixture
def coded(command):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(40, 3)).round(6), columns=[*"abc"])
    frame = frame.assign(sex=rng.integers(1, 3, 40), town=rng.integers(1, 4, 40))
    frame.loc[3, "b"] = np.nan
    frame.replace(LABELS).to_csv("t.csv", index=False)
    return frame


def test_each_format_gives_the_model_and_the_mixtures_of_the_csv(command, coded):
    command(f"fit t.csv {OPTIONS} --out csv.zarr")
    command("transform csv.zarr t.csv --out expected.csv")
    expected = fairaa_dask.load("csv.zarr").archetypes_
    for given, write in FORMATS.items():
        write(coded, given.split()[0])
        command(f"fit {given} {OPTIONS} --out other.zarr --overwrite")
        np.testing.assert_array_equal(fairaa_dask.load("other.zarr").archetypes_, expected)
        command(f"transform csv.zarr {given} --out found.csv --overwrite")
        pd.testing.assert_frame_equal(pd.read_csv("found.csv"), pd.read_csv("expected.csv"))


def test_a_sweep_reads_a_workbook(command, coded):
    write_workbook(coded, "t.xlsx")
    sweep = f"sweep {OPTIONS} --equalize means --no-significance --stability 0"
    command(f"{sweep} t.csv --out a.zarr")
    command(f"{sweep} t.xlsx --sheet Main --out b.zarr")
    a, b = (fairaa_dask.load(name) for name in ("a.zarr", "b.zarr"))
    np.testing.assert_array_equal(a.model(3).archetypes_, b.model(3).archetypes_)
