"""Workbooks, SPSS and Parquet files, read back with other libraries."""

import datetime
import json
import re
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from python_calamine import CalamineWorkbook

from fairaa_dask import load
from fairaa_dask.errors import InputError
from fairaa_dask.records import export, table_files
from fairaa_dask.records.identity import Identity
from fairaa_dask.records.table_files import write_tables
from fairaa_dask.records.table_files.about import About

TEXTS = ["=1+1", "{=A1}", "+x", "@z", "007", "1E5", "SEPT2", "http://a.b", 'é, "q"\nr', "<r>&</r>"]


def written(path, about=None, **columns):
    write_tables(iter([pa.table(columns)]), path, overwrite=True, about=about)
    return path


def read_back(path):
    if str(path).endswith(".sav"):
        frame, meta = pyreadstat.read_sav(path)
        return frame.set_axis(meta.column_labels, axis=1)
    if str(path).endswith(".xlsx"):
        sheet = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False)
        names, *rows = sheet.to_python(empty_as_none=True)
        return pd.DataFrame(rows, columns=names)
    return pd.read_parquet(path) if str(path).endswith(".parquet") else pd.read_csv(path)


def test_a_result_in_every_format(people, fairaa):
    people.assign(who=[f"{n:03}" for n in range(120)]).to_csv("a.csv", index=False)
    names = "--archetype-names Saver,=Spender,all"
    fairaa(f"fit a.csv -k 3 --sensitive sex --equalize means --id who {names} --out r")
    model, columns = load("r"), names.split()[1].split(",")
    S, segments = np.asarray(model.coefficients_), model.segments_.reset_index()
    for suffix in ("xlsx", "sav", "parquet"):
        assert "120 rows" in fairaa(f"export r --out s.{suffix}")
        found = read_back(f"s.{suffix}")
        assert found.who.tolist() == [f"{n:03}" for n in range(120)]
        assert_allclose(found[columns].astype(float), S, atol=1e-15)
        assert "sex" not in found
        fairaa(f"export r --what segments --out g.{suffix}")
        assert_frame_equal(read_back(f"g.{suffix}"), segments, check_dtype=False)
    fairaa("export r --what segments --out g.csv")
    assert read_back("g.csv").n_rows.tolist() == np.bincount(S.argmax(axis=1)).tolist()

    sheets = pd.read_excel("s.xlsx", sheet_name=None, engine="openpyxl")
    assert list(sheets) == ["rows", "archetypes", "segments", "about"]
    assert sheets["archetypes"].archetype_name.tolist() == columns
    assert_allclose(sheets["archetypes"].iloc[:, 2:], model.archetypes_)
    assert_frame_equal(sheets["segments"], segments, check_dtype=False)
    identity = json.loads(pq.read_schema("s.parquet").metadata[b"fairaa"])
    assert (identity["data"], identity["date"]) == ("a.csv", datetime.date.today().isoformat())
    line = Identity(**identity).line()
    assert sheets["about"].iloc[0, 0] == " ".join(pyreadstat.read_sav("s.sav")[1].notes) == line

    fairaa("transform r a.csv --out t.xlsx")
    new = pd.read_excel("t.xlsx", sheet_name=None, engine="openpyxl")
    assert new["about"].iloc[0, 0] == line
    assert new["segments"].n_rows.tolist() == segments.n_rows.tolist()
    fairaa("export r --what shuffled --out t.xlsx --overwrite")
    assert openpyxl.load_workbook("t.xlsx").sheetnames == ["rows", "about"]


def test_too_many_rows_are_refused_before_any_is_read(people, fairaa, monkeypatch):
    people.to_csv("a.csv", index=False)
    fairaa("fit a.csv -k 2 --out r")
    writer = table_files.WRITERS[".xlsx"]
    monkeypatch.setitem(table_files.WRITERS, ".xlsx", writer._replace(most_rows=119))
    monkeypatch.delattr(export._Rows, "read")
    monkeypatch.delattr("fairaa_dask.fit.saving.mixtures_of")
    for line in ("export r", "export r --what shuffled", "transform r a.csv"):
        assert "119 rows, not 120" in fairaa(f"{line} --out s.xlsx", fails=True)
    assert not Path("s.xlsx").exists()


@pytest.mark.parametrize("suffix", ["xlsx", "sav"])
def test_text_long_ids_and_times_keep_their_values(tmp_path, suffix):
    n, days = len(TEXTS), pd.date_range("2024-05-01 06:00", periods=len(TEXTS))
    columns = {
        "=text": TEXTS,
        "long": [10**15 + 1 + k for k in range(n)],
        "short": [10**14 + 1 + k for k in range(n)],
        "day": days,
        "early": pd.date_range("1850-01-01", periods=n),
        "instant": days + pd.Timedelta(1, "us"),
        "flag": [True, False] * (n // 2),
    }
    found = read_back(written(tmp_path / f"t.{suffix}", **columns))
    for name, values in columns.items():
        as_text = name in ("long", "early", "instant")
        assert found[name].tolist() == list(map(str, values) if as_text else values)


def test_no_cell_of_a_workbook_is_a_formula_or_a_link(tmp_path):
    path = written(tmp_path / "t.xlsx", **{"=text": TEXTS, "id": [10**14] * len(TEXTS)})
    texts, ids = openpyxl.load_workbook(path).active.columns
    assert {(cell.data_type, cell.hyperlink) for cell in texts} == {("s", None)}
    assert {cell.number_format for cell in ids[1:]} == {"0"}


def test_spss_names_are_valid_and_the_originals_are_their_labels(tmp_path):
    names = ["a b", "A_b", "2nd", "_", "with", "Größe.", "年" * 40, "年" * 41, "median[m²]", "$x"]
    about = About(identity=Identity("0" * 12, "2025-01-31", "年" * 60))
    path = written(tmp_path / "t.sav", about, **{name: [1.5] for name in names})
    _, meta = pyreadstat.read_sav(path)
    assert meta.column_labels == names
    assert meta.column_names[:6] == ["a_b", "A_b_2", "v2nd", "v", "with_2", "Größe"]
    assert len({name.casefold() for name in meta.column_names}) == len(names)
    for name in meta.column_names:
        assert re.fullmatch(r"[^\W\d_](\w*[^\W_])?", name)
        assert len(name.encode()) <= 64
    assert "".join(meta.notes).endswith("年" * 60)


@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [
        ("t.xlsx", {"a": np.zeros(2**20)}, "1,048,576 rows"),
        ("t.xlsx", {str(n): pa.nulls(1) for n in range(2**14 + 1)}, "16,385 columns"),
        ("t.xlsx", {"a": ["x" * 32_768]}, "'a' has over 32,767"),
        ("t.sav", {"a": ["é" * 16_384]}, "'a' has over 32,767"),
        ("t.sav", {"a": ["x\0y"]}, "NUL"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(tmp_path, name, columns, message):
    with pytest.raises(InputError, match=f"{message}.*Write a .csv"):
        written(tmp_path / name, **columns)
    assert not list(tmp_path.iterdir())


def test_a_missing_library_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(InputError, match=r"fairaa-dask\[spss\]"):
        written(tmp_path / "t.sav", a=[1])
