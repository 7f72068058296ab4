"""Roles of columns, missing values and warnings."""

import numpy as np
import pytest

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.encoder.options import TableOptions

PEOPLE = """\
key,age,pay,town,w,sex,blank
007,30,10,b,1,f,
008,NA,20,a,2,m,
009,50,60,,3,f,
010,70,40,a,1,,
011,10,30,a,,m,
"""
ROLES = {"id": "key", "weights": "w", "sensitive": "sex"}


def column(values, name="z"):
    return f"a,{name}\n" + "".join(f"{n % 3},{value}\n" for n, value in enumerate(values))


def test_default_features_and_reasons(read):
    result = read(PEOPLE, missing="drop", **ROLES)
    assert result.features == ["age", "pay"]
    assert result.summary.left_out == {
        "key": "the ID",
        "w": "the weights",
        "sex": "a sensitive attribute",
        "town": "text",
        "blank": "it has no values",
    }


def test_missing_is_refused_with_counts(read):
    with pytest.raises(
        InputError, match=r"3 of 5 rows, first in data row 2.*'age' \(1\).*`missing="
    ):
        read(PEOPLE, missing="error", **ROLES)


def test_drop_keeps_source_rows_and_identities(read):
    result = read(PEOPLE, missing="drop", **ROLES)
    assert result.rows == [[30, 10], [50, 60]]
    assert result.column("sample") == [0, 2]
    assert result.column("key") == ["007", "009"]
    assert result.column("w") == [1, 3]
    assert result.data.sex.attrs["labels"] == ["f"]
    assert result.summary.missing == {"age": 1, "sex": 1, "w": 1}
    assert result.summary.rows_dropped == 3


def test_mean_fills_features_but_never_attributes_or_weights(read):
    result = read(PEOPLE, missing="mean", categorical="town", **ROLES)
    assert result.features == ["age", "pay", "town=a", "town=b"]
    expected = [[30, 10, 0, 1], [(30 + 3 * 50) / 4, 20, 1, 0], [50, 60, 2 / 3, 1 / 3]]
    np.testing.assert_allclose(result.rows, expected)
    assert (result.summary.values_filled, result.summary.rows_dropped) == (2, 2)


def test_columns_set_the_order_and_exclude_wins(read):
    result = read("a,b,c\n1,2,3\n", columns=(" C", "b", "a"), exclude="b")
    assert (result.features, result.rows) == (["c", "a"], [[3, 1]])


def test_only_categorical_features(read):
    result = read("c\n10\n9\n10\n", categorical="c")
    assert (result.features, result.rows) == (["c=9", "c=10"], [[0, 1], [1, 0], [0, 1]])


def test_numeric_marker_matches_any_spelling(read):
    result = read(column(["-999.0", " ?", "5", "n/a"]), na=("-999", "?"), missing="drop")
    assert result.rows == [[2, 5]]


def test_empty_marker_frees_the_usual_ones(read):
    assert read(column(["NA", "ZA"]), na=("",), sensitive="z").groups("z") == ["NA", "ZA"]


@pytest.mark.parametrize(
    ("values", "kind", "labels"),
    [
        ([10, 9, -1], "auto", [-1, 9, 10]),
        (["True", "false", "TRUE"], "auto", [False, True]),
        (["0.0", "1.0", "1"], "auto", [0, 1]),
        ([1.0, 2.0, 3.0], "auto", [1, 2, 3]),
        ([0.5, 1.5, 0.5], "auto", [0.5, 1.5]),
        (["01", "1", "02"], "auto", ["01", "02", "1"]),
        ([0.5, 1.5, 2], "groups", [0.5, 1.5, 2.0]),
        ([1, 2, "3+"], "groups", ["1", "2", "3+"]),
        ([0.5, 1.5, 2], "auto", None),
        ([1, 2, 3], "continuous", None),
    ],
)
def test_kind_of_attribute(read, values, kind, labels):
    z = read(column(values), sensitive="z", sensitive_kind=kind).data.z
    assert repr(z.attrs.get("labels")) == repr(labels)
    if labels is None:
        assert (z.dtype, z.values.tolist()) == (np.float64, values)


def test_continuous_attribute_with_decimal_commas(read):
    assert read("a;z\n1;0,5\n2;1,5\n3;2\n", sensitive="z").column("z") == [0.5, 1.5, 2]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (column([1, 2, "x"]), {}, r"'z'.*'x' in data row 3.*`na=\['x'\]`"),
        (column([1.5, 2.5, "x"]), {"sensitive": "z"}, "'x' in data row 3"),
        (column("xyz"), {"sensitive": "z", "sensitive_kind": "continuous"}, "must hold numbers"),
        (column("xyz"), {"columns": "z"}, "`categorical="),
        (column([1, -2]), {"weights": "z"}, "data row 2.*negative"),
        (column(range(1001)), {"sensitive": "z"}, "1,000.*`sensitive_kind='continuous'`"),
        (column(range(5000)), {"categorical": "z"}, "1,000"),
        (column(["", ""]), {"columns": ("a", "z"), "missing": "mean"}, "no values in 'z'"),
        (column(["", ""]), {"sensitive": "z", "missing": "drop"}, "No row is left"),
        (column([1], "gender"), {"sensitive": "gendre"}, "`sensitive_f.*Did you mean 'gender'"),
        (column([1]), {"exclude": "q"}, "no column 'q'"),
        (column([1]), {"sensitive_from_file": True}, "two files"),
    ],
)
def test_refusals(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


@pytest.mark.parametrize("options", [{"sep": ";;"}, {"encoding": "klingon"}])
def test_bad_options_name_themselves(options):
    with pytest.raises(InputError, match="`" + next(iter(options))):
        TableOptions(**options)


def test_the_whole_column_decides_whether_it_is_numeric(read):
    late_numbers = read(column([""] * 1500 + [4] * 10), missing="drop")
    assert late_numbers.data.X[:, 1].values.tolist() == [4] * 10
    late_text = read(column([1, ""] * 750 + ["x"] * 751), missing="drop")
    assert (late_text.features, len(late_text.rows)) == (["a"], 2251)
    with pytest.raises(InputError, match="'x' in data row 1 "):
        read(column(["x"] * 1500 + [1] * 1501))


def test_codes_with_underscores_are_text(read):
    assert read(column(["2020_01", "2020_02"])).features == ["a"]


@pytest.mark.parametrize(
    ("content", "options", "warning"),
    [
        (column([5, -999, 2000, -999]), {}, "(2 in 'z'). If it is one, say `na=[-999]`"),
        (column(["m", "?", "f"]), {"sensitive": "z"}, "'?' counts as a value"),
        (column(["5 cm", "6 ft"]), {}, "numbers with a unit"),
        (column([1, "?", "?"]), {}, "1 of its values are numbers"),
        ("a,b\n1,1\n3,2\n2,1\n1,3\n7,7\n", {}, "looks like the total"),
    ],
)
def test_warnings(read, content, options, warning):
    assert warning in read(content, **options).warnings


def test_ordinary_data_draw_no_warning(read):
    rng = np.random.default_rng(0)
    rows = "".join(f"{a},{b}\n" for a, b in rng.integers(0, 100, (500, 2)))
    assert read("paid,width\n" + rows).summary.warnings == ()


def test_a_wrong_name_in_a_wide_table_shows_its_late_columns_of_text(read):
    header = ",".join(f"m{n}" for n in range(40))
    with pytest.raises(InputError, match=r"21 more\. Of the rest, these hold text: 'Gender'\."):
        read(f"{header},Gender\n{'1,' * 40}f\n{'2,' * 40}m\n", sensitive="sex")
