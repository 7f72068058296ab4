"""Reading a new file in the terms of an earlier one."""

import pandas as pd
import pytest

from fairaa_dask.errors import InputError, StoreError
from fairaa_dask.inputs.encoder import Encoder

STORED = {
    "form": {
        "encoding": "latin-1",
        "sep": ";",
        "decimal": ",",
        "skip_rows": 1,
        "names": ["key", "a", "c", "z", "w"],
        "na": ["-999"],
    },
    "numeric": ["a"],
    "categorical": [{"column": "c", "labels": ["x", "y"]}],
    "dtype": "float64",
    "missing": "mean",
    "fill": [2.0, 0.5, 0.5],
    "sensitive": [{"array": "z", "column": "z", "kind": "groups", "labels": [1, 2]}],
    "id": "key",
    "weights": "w",
}
ENCODER = Encoder.from_json(STORED)


def test_stored_form_is_stable(read):
    result = read(
        "Nr;Größe;Art;Gruppe;Gewicht\n1;1,5;x;1;1\n2;2,5;y;2;1\n".encode("latin-1"),
        **{key: value for key, value in STORED["form"].items() if key != "decimal"},
        id="key",
        weights="w",
        sensitive="z",
        categorical="c",
        missing="mean",
    )
    assert result.data.attrs["table"] == STORED | {
        "infers": True,
        "ordinal": {},
        "no_data": {},
        "units": {},
        "as_is": [],
        "constant": [],
        "id_is_declared": True,
        "descriptions": {},
        "value_labels": {},
        "order": ["a", "c"],
    }


NEW_FILES = {
    "the same form": "Nr;Größe;Art;Gruppe;Gewicht\n8;1,125;y;2;1\n9;-999;y;2;\n".encode("latin-1"),
    "without its first line": "8;1,125;y;2;1\n9;-999;y;2;1\n",
    "commas": "8,1.125,y,2,1\n9,-999,y,2,1\n",
    "a header, another order, no ID or weights": "Z,C,extra,A\n2.0,y,5,1.125\n2.0,y,6,\n",
    "UTF-8 with a mark": "\ufeffa,c,z\n1.125,y,2\nNA,y,2\n",
    "UTF-8 with tabs": "a\tc\tz\n1.1250\ty\t2\nNA\ty\t2\n",
}


@pytest.mark.parametrize("content", NEW_FILES.values(), ids=NEW_FILES)
def test_new_file_needs_no_options(read, content):
    result = read(content, encoder=ENCODER)
    assert result.features == ["a", "c=x", "c=y"]
    assert result.rows == [[1.125, 0, 1], [2, 0, 1]]
    assert (result.column("z"), result.data.z.attrs["labels"]) == ([1, 1], [1, 2])


def test_new_parquet_file(read, tmp_path):
    pd.DataFrame({"z": [1], "c": ["x"], "a": [-999], "key": [5]}).to_parquet(tmp_path / "n.parquet")
    result = read(tmp_path / "n.parquet", encoder=ENCODER)
    assert (result.rows, result.column("key")) == ([[2, 1, 0]], [5])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("c,z\nx,1\n", {}, "no column 'a', which the model needs"),
        ("a,c\n1,x\n", {}, "no column 'z'.*`sensitive_features`"),
        ("a,c,z\n1,q,1\n", {}, "'c' holds 'q', a category.*'x', 'y'"),
        ("a,c,z\n1,x,3\n", {}, "'z' holds '3', a group"),
        ("a,c,z\nbig,x,1\n", {}, "'big' in data row 1"),
        ("a,c,z\n,x,1\n", {"missing": "error"}, "missing in 1 of 1 rows"),
        ("a,c,z\n1,x,1\n", {"exclude": "a"}, "would change the features"),
    ],
)
def test_refusals(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, encoder=ENCODER, **options)


def test_attribute_may_be_unneeded_or_renamed(read):
    assert read("a,c\n1,x\n", encoder=ENCODER, need_sensitive=False).data.attrs["sensitive"] == []
    assert read("a,c,g\n1,x,2\n", encoder=ENCODER, sensitive="g").groups("z") == [2]


def test_model_whose_attribute_is_the_file(read, write):
    files = [write("a\n1\n", "men.csv"), write("a\n2\n", "women.csv")]
    encoder = read(files, sensitive_from_file=True).summary.encoder
    assert read(write("a\n3\n", "new/Women.tsv"), encoder=encoder).groups("file") == ["women"]
    assert read("a,g\n3,men\n", encoder=encoder, sensitive="g").groups("file") == ["men"]
    assert read(files, encoder=encoder, need_sensitive=False).data.attrs["identities"] == []
    with pytest.raises(InputError, match=r"one of 'men', 'women'.*`sensitive_features`"):
        read("a\n3\n", encoder=encoder)


def test_a_damaged_encoder_is_refused():
    with pytest.raises(StoreError, match="damaged"):
        Encoder.from_json(STORED | {"numeric": 3})
