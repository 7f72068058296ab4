"""Files whose rows are not the ones that their writer meant."""

import gzip
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

# Long enough that a look at the first lines does not reach the end.
ROWS = "a,b,note\n" + "".join(f"{n}.5,{n % 7},é\n" for n in range(20_000))


@pytest.fixture
def refusal(command):
    def refused(arguments):
        message = command(f"convert {arguments} --out d.zarr", status=2).stderr
        assert not Path("d.zarr").exists()
        return message

    return refused


@pytest.mark.parametrize(
    ("name", "log"),
    [
        ("Delta Lake", "_delta_log/00000000000000000000.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Iceberg", "metadata/00001-a1.metadata.json"),
    ],
)
def test_a_table_with_a_log_is_refused_by_name(refusal, name, log):
    Path("lake/t/data").mkdir(parents=True)
    pd.DataFrame({"a": [1.0, 2.0]}).to_parquet("lake/t/data/0.parquet")
    Path("lake/t", log).parent.mkdir()
    Path("lake/t", log).write_text("{}")
    for given in ("lake", "lake/t", "lake/t/data", "lake/**/*.parquet", "lake/t/data/0.parquet"):
        assert f"t is a table in the {name} format" in refusal(given)


def test_a_gzip_with_a_changed_digit_is_refused(command, refusal):
    packed = gzip.compress(ROWS.encode(), compresslevel=0)
    Path("t.csv.gz").write_bytes(packed.replace(b"\n15000.5", b"\n95000.5"))
    assert "t.csv.gz is damaged" in refusal("t.csv.gz")
    Path("t.csv.gz").write_bytes(packed[:-4])
    assert "t.csv.gz is damaged" in refusal("t.csv.gz")
    Path("t.csv.gz").write_bytes(packed + gzip.compress(b"-1,-2,x\n"))
    command("convert t.csv.gz --out d.zarr")
    assert zarr.open_array("d.zarr/X")[-2:].tolist() == [[19_999.5, 0], [-1, -2]]


def test_a_parquet_page_with_a_flipped_bit_is_refused(command, refusal):
    table = pa.table({"a": [n + 0.5 for n in range(3000)], "b": range(3000)})
    plain = {"compression": "none", "use_dictionary": False}
    pq.write_table(table, "t.parquet", write_page_checksum=True, **plain)
    content = bytearray(Path("t.parquet").read_bytes())
    content[16_000] ^= 1
    Path("t.parquet").write_bytes(content)
    assert "checksum" in refusal("t.parquet")
    command("convert t.parquet --columns b --out d.zarr")
    assert zarr.open_array("d.zarr/X")[:, 0].tolist() == list(range(3000))


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (ROWS + "\0" * 4096, "20,002"),
        ("a,b\n1,2.25\n3,4.\0", "3"),
        (ROWS.replace("é\n15000.5,6,", "\0" * 12), "15,001"),
    ],
    ids=["after the rows", "in place of digits", "in place of a row"],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_text_with_nuls_is_refused(refusal, text, line, encoding):
    Path("t.csv").write_bytes(text.encode(encoding))
    assert f"NUL bytes from line {line}," in refusal(f"t.csv --encoding {encoding}")


def test_a_stray_nul_in_a_text_loses_nothing(command):
    Path("t.csv").write_text("a,note\n1,x\0y\n2,z\n")
    command("convert t.csv --out d.zarr")
    assert zarr.open_array("d.zarr/X")[:].tolist() == [[1], [2]]


@pytest.mark.parametrize("cell", ["1_5", "+-1", " +-1", "1.2_5", "1e1_0"])
def test_a_cell_that_only_resembles_a_number_is_refused(refusal, cell):
    frame = pd.DataFrame({"a": ["1", "2", "+3", cell], "b": 1})
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet")
    for name in ("t.csv", "t.parquet"):
        assert f"has {cell.strip()!r} in data row 4" in refusal(name)


@pytest.mark.parametrize("sep", [",", ";", "\t"])
def test_far_too_many_columns_are_refused(refusal, sep):
    Path("t.csv").write_text("A title\n" + (sep.join(["1"] * 30_000) + "\n") * 3)
    assert "has 30,000 columns" in refusal("t.csv")


def test_the_column_that_leaves_no_row_is_named(refusal):
    Path("t.csv").write_text("a,b,c\n1,,\n2,,5\n")
    assert "no values in 'b'." in refusal("t.csv --columns a,b,c --missing drop")
