"""Parquet columns of lists, such as embeddings."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fairaa_dask.errors import InputError

ROWS = [[1.5, 2, 3], [4, 5, 6.25], [7, 8, 9]]
ELEMENTS = ["e[0]", "e[1]", "e[2]"]


@pytest.fixture
def parquet(tmp_path):
    def parquet(name="t.parquet", **columns):
        pq.write_table(pa.table(columns), tmp_path / name)
        return tmp_path / name

    return parquet


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float64()), pa.large_list(pa.float64()), pa.list_(pa.float32(), 3)]
)
def test_lists_are_the_features_if_no_column_is_numeric(read, parquet, kind):
    path = parquet(key=[7, 8, 9], e=pa.array(ROWS, kind), text=[*"abc"], sex=[0, 1, 0])
    result = read(path, id="key", sensitive="sex")
    assert (result.features, result.rows) == (ELEMENTS, ROWS)
    assert (result.column("key"), result.groups("sex")) == ([7, 8, 9], [0, 1, 0])
    assert result.data.X.dtype == kind.value_type.to_pandas_dtype()


def test_lists_give_the_encoder_of_their_csv(read, parquet):
    csv = read("e[0],e[1],e[2]\n1.5,2,3\n4,5,6.25\n7,8,9\n").summary.encoder
    assert read(parquet(e=ROWS)).summary.encoder == csv


def test_beside_other_features_lists_must_be_named(read, parquet):
    path = parquet(e=ROWS, a=[0, 1, 2], town=[*"xxx"])
    assert read(path).features == ["a"]
    assert read(path, exclude="a", categorical="town").features == ["town=x"]
    result = read(path, columns=["a", "e"])
    assert result.features == ["a", *ELEMENTS]
    assert result.rows == np.column_stack([[0, 1, 2], ROWS]).tolist()
    assert read(path, encoder=result.summary.encoder).rows == result.rows
    assert read(path, encoder=result.summary.encoder, columns=["a", "e"]).rows == result.rows


def test_null_lists_and_elements_are_missing(read, parquet):
    result = read(parquet(e=[None, [1, None], [3, 4]]), missing="mean")
    assert result.rows == [[2, 4], [1, 4], [3, 4]]


def test_unclear_lists_are_refused(read, parquet):
    for columns, message in [
        ({"e": [[1, 2]] * 1500 + [[1, 2, 3]]}, "equally long .* data row 1,501 .* has 3"),
        ({"e": ROWS, "f": ROWS}, "'e', 'f'.*`columns`"),
        ({"e": pa.array([None], pa.list_(pa.int8()))}, "no values"),
    ]:
        with pytest.raises(InputError, match=message):
            read(parquet(**columns))


def test_lists_of_another_length_are_refused_in_other_files(read, parquet):
    short, long = parquet("a.parquet", e=[[1, 2], [3, 5]]), parquet("b.parquet", e=ROWS)
    for columns in ((), "e"):
        for files in ([short, long], [long, short]):
            with pytest.raises(InputError, match=r"a.parquet has no (column )?'e\[2\]'"):
                read(files, columns=columns)
    with pytest.raises(InputError, match="have 3 values, and the model was fitted on 2"):
        read(long, encoder=read(short).summary.encoder)
