"""--enclose and --archetypes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fairaa_dask import load

SOURCES = pd.DataFrame(
    {
        "SiO2": [99.5, 0.5, 46.1],
        "CaO": [0.1, 55.7, 1.2],
        "Al2O3": [0.2, 0.3, 39.9],
        "Zr": [1, 2, 3],
    },
    pd.Index(["quartz", "calcite", "clay"], name="mineral"),
)


@pytest.fixture
def shares(command):
    """Write rocks.csv, in which no rock has over 80% of one mineral, and return the shares."""
    S = np.random.default_rng(0).dirichlet(np.ones(3), 500)
    S = S[S.max(axis=1) < 0.8]
    pd.DataFrame(S @ SOURCES.to_numpy(), columns=SOURCES.columns).to_csv("rocks.csv", index=False)
    return S


def test_a_fit_names_the_flag_and_the_flag_finds_the_sources(command, shares):
    assert "--enclose looks for" in " ".join(
        command("fit rocks.csv -k 3 --seed 0 --out hull.zarr").stdout.split()
    )
    summary = json.loads(
        command("fit rocks.csv -k 3 --enclose --seed 0 --out e.zarr --json").stdout
    )
    found = np.array(summary["archetypes"])
    np.testing.assert_allclose(found[found[:, 3].argsort()], SOURCES, atol=5)
    assert "no members" in summary["remark"]
    assert "no members" in command("export e.zarr --out m.csv --what members", status=2).stderr


def test_known_archetypes_are_matched_by_name_in_a_file_as_a_spreadsheet_saves_it(command, shares):
    pd.read_csv("rocks.csv").assign(depth=np.sqrt(range(len(shares)))).to_csv("rocks.csv")
    table = SOURCES.iloc[:, ::-1].rename(columns=str.upper)
    table.to_csv("minerals.csv", sep=";", decimal=",", encoding="utf-8-sig")
    assert "calcite" in command("fit rocks.csv --archetypes minerals.csv --out a.zarr").stdout
    model = load("a.zarr")
    np.testing.assert_array_equal(model.archetypes_, SOURCES[model.feature_names_in_])
    np.testing.assert_allclose(model.coefficients_, shares, atol=1e-5)

    command("export a.zarr --out exported.csv --what archetypes")
    command("fit rocks.csv --archetypes exported.csv --exclude Zr --out b.zarr")
    assert load("b.zarr").archetype_names_ == tuple(SOURCES.index)
    np.testing.assert_allclose(load("b.zarr").coefficients_, shares, atol=1e-5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("mineral,SiO2,MgO\nquartz,99,0\ntalc,63,31\n", "MgO"),
        ("mineral,SiO2,CaO\nquartz,99,\ncalcite,1,56\n", "'quartz' has no number in column 'CaO'"),
        ("mineral,SiO2,CaO\nquartz,99,<0.1\ncalcite,1,56\n", "CaO"),
    ],
)
def test_a_faulty_file_of_archetypes_is_refused(command, shares, text, cause):
    Path("minerals.csv").write_text(text)
    assert cause in command("fit rocks.csv --archetypes minerals.csv --out a.zarr", status=2).stderr
