"""Numbers as people write them: read where that has one meaning, and refused where it has two."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fairaa_dask import AA
from fairaa_dask.errors import InputError


def table(cells, beside="2", sep=","):
    text = io.StringIO()
    csv.writer(text, delimiter=sep).writerows([("a", "b"), *((cell, beside) for cell in cells)])
    return text.getvalue()


SPELLED = {
    "−5 –6 7": [-5, -6, 7],
    "(303) 303- (1,200.50)": [-303, -303, -1200.5],
    "1,234.5 1,234 987": [1234.5, 1234, 987],
    "1,234,567 1,234 12": [1234567, 1234, 12],
    "12,34,567 5 6": [1234567, 5, 6],
    "2.124,30 1.000 7,5": [2124.3, 1000, 7.5],
    "1'234.5 1\xa0234 1\u202f234\u202f567": [1234.5, 1234, 1234567],
    "$12 -$3.50 $(4) ($1,000.00) 7": [12, -3.5, -4, -1000, 7],
    "12,50\xa0€ 3€ -1,25€": [12.5, 3, -1.25],
    "12% 0.5% -7%": [0.12, 0.005, -0.07],
    "39,1 40,25 7": [39.1, 40.25, 7],
    "5cm 6.5\xa0cm 7cm": [5, 6.5, 7],
    "1year 10,5\xa0years 3years": [1, 10.5, 3],
    "１２ '5 6": [12, 5, 6],
    "TRUE false True": [1, 0, 1],
    "#DIV/0! 4 #REF! -nan 5": [np.nan, 4, np.nan, np.nan, 5],
}


@pytest.mark.parametrize("sep", ",;")
@pytest.mark.parametrize(("cells", "numbers"), SPELLED.items())
def test_a_spelling_with_one_meaning_is_read(read, cells, numbers, sep):
    assert_array_equal(read(table(cells.split(" "), sep=sep)).data.X[:, 0], numbers)


@pytest.mark.parametrize(("cells", "numbers"), SPELLED.items())
def test_a_frame_reads_the_same_spellings(cells, numbers):
    model = AA(1).fit(pd.DataFrame({"a": cells.split(" "), "b": 2}))
    assert model.archetypes_[0, 0] == pytest.approx(np.nanmean(numbers))


def test_another_column_settles_the_mark(read):
    assert read(table(["1,234", "987"], "0.5")).data.X[:, 0].values.tolist() == [1234, 987]
    assert read(table(["1.234", "987"], "0,5", ";")).data.X[:, 0].values.tolist() == [1234, 987]


def test_a_spelling_far_down_is_read_too(read):
    X = read(table(["5", "7"] * 1500 + ["(1,200.5)"])).data.X
    assert X[-2:, 0].values.tolist() == [7, -1200.5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (table(["1,234", "987"]), "decimal mark or a thousands separator"),
        (table(["5", "7"] * 1500 + ["1,234"]), "data row 3,001.*decimal mark or a thousands"),
        (table(["1.102", "1,234", "0.987"]), "decimal mark or a thousands separator"),
        (table(["1.5", "2,5", "3.5"]), "'2,5' in data row 2"),
        (table(["1,2", "1,3", "2"]), "'1,2' in data row 1"),
        (table(["12%", "15", "9%"]), "with % and without it"),
        (table(["12", "15 kg", "9"]), "with kg and without it, such as '15 kg' in data row 2"),
        (table(["$12", "€15", "$9"]), "with . and ."),
        (table(["(-5)", "1", "2"]), "plain digits"),
        (table(["1_5", "1", "2"]), "'1_5'"),
    ],
)
def test_a_spelling_with_two_meanings_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_new_rows_must_have_the_unit_of_the_fit(read):
    encoder = read(table(["5 cm", "6 cm"])).summary.encoder
    assert read(table(["7"]), encoder=encoder).rows == [[7, 2]]
    with pytest.raises(InputError, match="is in mm, but was fitted in cm"):
        read(table(["70 mm"]), encoder=encoder)


def test_text_with_decimal_commas_may_stand_beside_a_sheets_true_numbers(read, tmp_path):
    pd.DataFrame({"a": ["39,15", 40.5, "1.200,5"], "b": 1.234}).to_excel(
        tmp_path / "t.xlsx", index=False
    )
    assert read(tmp_path / "t.xlsx").rows == [[39.15, 1.234], [40.5, 1.234], [1200.5, 1.234]]


def test_labels_that_look_like_numbers_keep_their_spelling(read):
    result = read(table(["1,000", "$5", "10%", "true"]), categorical="a")
    assert result.features[1:] == ["a=$5", "a=1,000", "a=10%", "a=true"]


def test_durations_are_seconds_in_any_unit_and_format(read, tmp_path):
    frame = pd.DataFrame({"wait": pd.to_timedelta([90, -4, 86_400.5], "s"), "b": [2, 7, 3]})
    model = AA(2, random_state=0).fit(frame)
    encoder = read(frame.to_csv(index=False)).summary.encoder
    for unit in ("ns", "us", "ms"):
        given = frame.assign(wait=frame.wait.dt.as_unit(unit))
        given.to_parquet(tmp_path / "t.parquet")
        assert_allclose(model.transform(given), model.coefficients_)
        for options in ({}, {"encoder": encoder}):
            assert read(tmp_path / "t.parquet", **options).rows == [[90, 2], [-4, 7], [86_400.5, 3]]
    assert read(frame.to_csv(index=False)).rows == [[90, 2], [-4, 7], [86_400.5, 3]]
