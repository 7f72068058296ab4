"""Several files, folders, globs and Parquet."""

import datetime
import gzip
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from fairaa_dask.errors import FairAAError, InputError
from fairaa_dask.inputs.tables.files import is_table


@pytest.fixture
def parquet(tmp_path):
    def parquet(**columns):
        pq.write_table(pa.table(columns), tmp_path / "table.parquet")
        return tmp_path / "table.parquet"

    return parquet


@pytest.fixture
def two_files(write):
    return [write("a,B\n1,2\n,0\n3,4\n", "in/men.csv"), write(" b ;A\n6,5;5\n", "in/women.csv")]


def test_files_match_by_name_and_rows_keep_their_origin(read, two_files):
    result = read(two_files, missing="drop")
    assert (result.features, result.rows) == (["a", "B"], [[1, 2], [3, 4], [5, 6.5]])
    assert result.column("sample") == [0, 2, 3]
    assert result.data.attrs["identities"] == ["source_file", "source_row"]
    assert result.column("source_file") == ["men.csv", "men.csv", "women.csv"]
    assert result.column("source_row") == [0, 2, 0]


def test_file_as_attribute_is_no_identity(read, two_files):
    result = read(two_files, missing="drop", sensitive_from_file=True)
    assert result.groups("file") == ["men", "men", "women"]
    assert result.data.attrs["identities"] == []
    assert "order of the rows" in " ".join(result.summary.lines())


def test_files_of_one_name_are_told_apart(read, write):
    files = [write("a\n1\n", "m/x.csv"), write("a\n2\n", "f/x.csv")]
    assert read(files, sensitive_from_file=True).groups("file") == ["m/x.csv", "f/x.csv"]


@pytest.mark.parametrize("pattern", ["in", "in/*.csv", "**/part*"])
def test_folder_and_glob_read_parts_in_their_order(read, write, tmp_path, pattern):
    for n in (10, 2, 1):
        write(f"a\n{n}\n", f"in/part.{n}.csv")
    write("", "in/_SUCCESS"), write("x", "in/._part.1.csv"), write("About", "in/README.txt")
    assert is_table(tmp_path / pattern)
    assert read(tmp_path / pattern).rows == [[1], [2], [10]]


def test_a_feature_must_be_in_every_file(read, write):
    files = [write("a\n1\n", "1.csv"), write("a,b,note\n2,3,x\n", "2.csv")]
    with pytest.raises(InputError, match=r"1\.csv has no 'b'.*`exclude"):
        read(files)
    assert read(files, exclude="b").rows == [[1], [2]]


def test_names_and_paths_stay_text(read, write):
    write("a\n0\n", "k=1/it's 1.csv")
    name = 'x"); DROP TABLE t; --$path'
    path = write('a,"' + name.replace('"', '""') + "\"\n1,2\n3,'\n", "k=1/it's [1].csv")
    result = read(path, na="'", missing="drop")
    assert (result.features, result.rows) == (["a", name], [[1, 2]])


def test_refused_inputs(read, write, tmp_path):
    table = write("a\n1\n")
    for inputs, message in [
        ([write(b"PK\x03\x04", "book.ods")], "has a password, or is no workbook"),
        ([table, table], "twice"),
        ([tmp_path / "absent.csv"], "no file"),
        ([write(b"PAR1 cut", "cut.parquet")], "as Parquet"),
        ([write(b"PK", "table.csv.zip")], "Unpack"),
    ]:
        with pytest.raises(FairAAError, match=message):
            read(inputs)


def test_is_table(write, tmp_path):
    zarr.create_group(tmp_path / "store")
    write("a\n1\n", "store/notes.csv")
    tables = [write("1,2\n", "adult.data"), write("", "book.xlsx"), tmp_path / "absent.csv"]
    others = [tmp_path / "store", write(b"\x89HDF\r\n", "grid"), write("", "g.nc"), "s3://b/x.zarr"]
    assert [is_table(path) for path in tables + others] == [True] * 3 + [False] * 4


def test_parquet_types(read, parquet):
    path = parquet(
        small=pa.array([1, None, 3], pa.uint8()),
        exact=[Decimal("1.25"), Decimal("2.50"), Decimal("-0.75")],
        spelled=["1.5", "2", "NA"],
        day=[datetime.date(2024, 1, n) for n in (1, 2, 3)],
        nested=[[1.0], [2.0], None],
        flag=[True, False, True],
        town=pa.array(["b", "a", "b"]).dictionary_encode(),
        key=[2**60 + 1, 2, 3],
    )
    result = read(path, sensitive=("flag", "town"), id="key", missing="mean")
    assert result.rows == [[1, 1.25, 1.5], [2, 2.5, 2], [3, -0.75, 1.75]]
    assert result.groups("flag") == [True, False, True]
    assert result.groups("town") == ["b", "a", "b"]
    assert result.column("key") == [2**60 + 1, 2, 3]


def test_float32_stays_only_if_all_are(read, parquet):
    values = np.array([0.1, 0.2, 0.7, -99.9], np.float32)
    result = read(parquet(a=values, z=values), sensitive="z", na="-99.9", missing="drop")
    assert result.data.X.dtype == np.float32
    assert result.data.X[:, 0].values.tolist() == result.column("z") == values[:3].tolist()
    assert read(parquet(a=values, b=[1, 2, 3, 4])).data.X.dtype == np.float64


def test_partitioned_parquet_from_pandas(read, tmp_path):
    frame = pd.DataFrame({"a": [1.0, 2.0, 3.0], "sex": ["m", "f x", "m"]}, index=[7, 3, 9])
    frame.to_parquet(tmp_path / "parts", partition_cols=["sex"])
    result = read(tmp_path / "parts", sensitive="sex")
    assert (result.rows, result.groups("sex")) == ([[2], [1], [3]], ["f x", "m", "m"])


def test_the_row_counter_that_dask_stores_is_no_feature(read, tmp_path):
    frame = pd.DataFrame({"a": [1.5, 2.5, 0.5, 7.5]}, index=[3, 8, 9, 20])
    dd.from_pandas(frame, npartitions=2).to_parquet(tmp_path / "parts")
    result = read(tmp_path / "parts")
    assert (result.features, result.rows) == (["a"], frame.values.tolist())
    assert "row numbers" in result.summary.left_out["__null_dask_index__"]


def test_a_named_index_is_no_feature_unless_it_is_asked_for(read, tmp_path):
    frame = pd.DataFrame({"depth": [0.5, 0.1, 2.5], "plot": [7, 2, 7], "a": [1.5, 2.5, 0.5]})
    frame.set_index(["depth", "plot"]).to_parquet(path := tmp_path / "t.parquet")
    assert read(path).features == ["a"]
    assert read(path, sensitive="plot").groups("plot") == [7, 2, 7]
    asked = read(path, columns=["depth", "a"])
    again = read(path, encoder=asked.summary.encoder)
    assert asked.rows == again.rows == frame[["depth", "a"]].values.tolist()


VCF = """##fileformat=VCFv4.2
#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT s1 s2
1 100 rs1 A G 50 PASS . GT 0/1 1/1
2 250 rs2 C T 9 PASS . GT 0/0 ./.
""".replace(" ", "\t")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("calls.vcf", VCF, "is in VCF.*plink2 --vcf"),
        ("calls.txt", VCF, "is in VCF"),
        ("calls.bgz", gzip.compress(VCF.encode(), mtime=0), "is in VCF"),
        ("genes.txt", "##gff-version 3\nchr1\t.\tgene\t1\t9\n", "genomic features"),
        ("counts", "%%MatrixMarket matrix coordinate real general\n2 2 1\n1 1 5\n", "ends in .mtx"),
        ("rows.txt", '{"a":1,"b":2}\n{"a":3,"b":4}\n', "is in JSON"),
        ("export.xls", "<html><table><tr><td>1</td></tr></table></html>", "is in HTML"),
        ("table.rds", gzip.compress(b"X\n\0\0\0\3", mtime=0), "R's own format"),
    ],
)
def test_a_file_of_another_format_is_refused_by_name(read, write, name, content, message):
    with pytest.raises(InputError, match=message):
        read(write(content, name))


def test_the_advice_on_vcf_files_works(read, write):
    # As plink2 exports the VCF above.
    raw = "FID IID PAT MAT SEX PHENOTYPE rs1_A rs2_C\n0 s1 0 0 0 -9 1 2\n0 s2 0 0 0 -9 0 NA\n"
    path = write(raw.replace(" ", "\t"), "genotypes.raw")
    result = read(path, id="IID", exclude=["FID", "PAT", "MAT", "SEX", "PHENOTYPE"], missing="mean")
    assert (result.features, result.rows) == (["rs1_A", "rs2_C"], [[1, 2], [0, 2]])
