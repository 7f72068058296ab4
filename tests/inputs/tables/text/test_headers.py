"""Headers of several rows, the exports of survey tools, and the rows below a table."""

import gzip
import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.tables.opening import open_source
from fairaa_dask.inputs.tables.source import TableFile

RNG = np.random.default_rng(0)
ANSWERS = RNG.integers(1, 6, (12, 6)).tolist()
SEXES = ["f", "m", "m"] * 4


@pytest.fixture(params=["csv", "xlsx"])
def save(request, tmp_path):
    def save(rows):
        frame, path = pd.DataFrame(rows, dtype=object), tmp_path / f"table.{request.param}"
        getattr(frame, "to_csv" if request.param == "csv" else "to_excel")(
            path, header=False, index=False
        )
        return path

    return save


QUALTRICS = {
    "StartDate": "Start Date",
    "Progress": "Progress",
    "Duration (in seconds)": "Duration (in seconds)",
    "ResponseId": "Response ID",
    "RecipientEmail": "Recipient Email",
    "LocationLatitude": "Location Latitude",
    "Q1_1": "I like the - price",
    "Q1_2": "I like the - range",
    "Q2": "Your gender",
    "Q3_Page Submit": "Timing - Page Submit",
}
IMPORT_IDS = [json.dumps({"ImportId": name}) for name in QUALTRICS]
RESPONSES = [
    ["2025-04-01", 100, 300 + 7 * a, f"R_{n}", f"p{n}@example.org", 51.5, a, b, sex, 2.5]
    for n, ((a, b, *_), sex) in enumerate(zip(ANSWERS, SEXES, strict=True))
]


@pytest.mark.parametrize(
    "more", [[list(QUALTRICS.values()), IMPORT_IDS], [list(QUALTRICS.values())], [IMPORT_IDS], []]
)
def test_qualtrics_gives_its_respondents_and_their_answers(read, save, more):
    path = save([list(QUALTRICS), *more, *RESPONSES])
    result = read(path, sensitive="Q2")
    assert (result.features, result.rows) == (["Q1_1", "Q1_2"], [row[:2] for row in ANSWERS])
    assert result.groups("Q2") == SEXES
    assert "example.org" not in "".join(result.summary.lines())
    assert read(path, columns=["Progress"]).rows == [[100]] * 12


def test_the_second_row_of_qualtrics_describes_the_columns(save, tmp_path):
    path = save([list(QUALTRICS), list(QUALTRICS.values()), IMPORT_IDS, *RESPONSES])
    source = open_source(TableFile(path), TableOptions(), None, tmp_path)
    assert source.about("q1_2").description == "I like the - range"
    assert source.about("ResponseId").origin == "respondent ID"


def test_the_columns_of_qualtrics_are_known_in_any_format(read, tmp_path):
    names = [name.replace(" ", "_").replace("(", "_").replace(")", "_") for name in QUALTRICS]
    pyreadstat.write_sav(pd.DataFrame(RESPONSES, columns=names), path := tmp_path / "t.sav")
    assert read(path).features == ["Q1_1", "Q1_2"]


def test_the_same_names_in_another_table_are_features(read):
    result = read("StartDate,Progress,Status,seed\n2025-04-01,80,2,1.5\n2025-04-02,35,7,0.5\n")
    assert result.features == ["Progress", "Status", "seed"]


def test_questions_above_answers_in_words_are_no_respondent(read, save):
    words = [[["no", "maybe", "yes"][a % 3] for a in row[:3]] for row in ANSWERS]
    path = save([["a", "b", "c"], ["Do you run?", "Do you swim?", "Do you ski?"], *words])
    assert read(path, categorical="a").features == ["a=maybe", "a=no", "a=yes"]


def test_a_first_row_of_rare_labels_is_data(read):
    text = "a,b,c\nred,New York,cook\n" + "blue,Oslo,clerk\n" * 12
    assert len(read(text, categorical=[*"abc"]).rows) == 13


QUESTIONS = ["Fruit", None, None, "Sport", None, None, "Sex"]
RANKS = [[5081 + 37 * n % 11, *row, SEXES[n]] for n, row in enumerate(ANSWERS)]


@pytest.mark.parametrize("items", [["Fig", "Pear", "Plum"], [1, 2, 3], None])
def test_surveymonkey_names_features_by_question_and_item(read, save, items):
    second = [[None, *items, *items, "Response"]] if items else []
    result = read(save([["Respondent ID", *QUESTIONS], *second, *RANKS]), sensitive="Sex")
    names = [f"{x} - {item}" for x in ("Fruit", "Sport") for item in items or [1, 2, 3]]
    assert (result.features, result.rows, result.groups("Sex")) == (names, ANSWERS, SEXES)


def test_the_ticked_boxes_of_surveymonkey_repeat_their_items(read, save):
    top = ["Respondent ID", "Collector ID", "Email Address", "Pets", None, "Age"]
    second = [None, None, None, "Cat", "Dog", "Open-Ended Response"]
    rows = [[81, 5, None, "Cat", None, 30], [17, 5, None, "Cat", "Dog", 52]]
    result = read(save([top, second, *rows]))
    assert (result.features, result.rows) == (["Age"], [[30], [52]])
    assert {"Pets - Cat", "Pets - Dog"} <= result.summary.left_out.keys()


@pytest.mark.parametrize("items", ["xyz", [1, 2, 3], None])
def test_names_over_several_columns_need_no_survey_tool(read, save, items):
    second = [[None, *items, *items, None]] if items else []
    result = read(save([["key", *QUESTIONS], *second, *RANKS]), sensitive="Sex", id="key")
    assert (result.rows, result.groups("Sex")) == (ANSWERS, SEXES)


def test_a_model_of_the_items_alone_still_finds_them(read, write):
    items = ",".join(["", *"abcdef", "Response"])
    rows = "".join(",".join(map(str, row)) + "\n" for row in RANKS)
    encoder = read(f"{items}\n{rows}", sensitive="Response", id="column 1").summary.encoder
    path = write(f"Respondent ID,Fruit,,,Sport,,,Sex\n{items}\n{rows}")
    result = read(path, encoder=encoder)
    assert (result.rows, result.column("column 1")) == (ANSWERS, [row[0] for row in RANKS])


def test_spanning_names_above_numbers_alone_are_asked_about(read):
    text = "a,,,b,,\n" + "".join(",".join(map(str, row)) + "\n" for row in ANSWERS)
    with pytest.raises(InputError, match="If line 1 is, say `skip_rows=0`"):
        read(text)
    result = read(text, skip_rows=0)
    assert (result.features[2:4], result.rows) == (["a - 3", "b - 1"], ANSWERS)


@pytest.mark.parametrize(
    "names", [range(2000, 2006), [1990, 2000, 2005, 2010, 2019, 2020], range(400, 412, 2)]
)
def test_years_and_equal_steps_are_names(read, save, names):
    titles = [["Data Source", "Made up"], [], ["Last Updated", "2025-01-01"], []]
    rows = [[f"Land {n}", *row] for n, row in enumerate(ANSWERS)]
    result = read(save([*titles, ["Country", *names], *rows]))
    assert (result.features, result.rows) == (list(map(str, names)), ANSWERS)


def test_years_below_spanning_names_are_joined_with_them(read):
    result = read("land,Men,,Women,\n,2019,2020,2019,2020\nx,1.5,2,3,4\ny,0.5,6,7,1\n")
    assert result.features == ["Men - 2019", "Men - 2020", "Women - 2019", "Women - 2020"]


@pytest.mark.parametrize(
    "text",
    [
        "ann@example.org,1950,2010\nbo@example.org,1931,1999\n",
        "1,2,3,4,5,6\n2,1,3,6,5,4\n6,2,3,4,5,1\n",
        "ann@example.org,1900,2150\nbo@example.org,3100,750\n",
    ],
)
def test_a_first_row_of_data_is_not_taken_for_a_series_or_quoted(read, text):
    with pytest.raises(InputError, match="no header") as refusal:
        read(text)
    assert "example.org" not in str(refusal.value)
    names = [*"abcdef"][: text.partition("\n")[0].count(",") + 1]
    assert len(read(text, names=names).rows) == text.count("\n")


@pytest.mark.parametrize(
    "first", ["f,refused,unknown", ",refused,refused", ",<5,>90", ",3 kg,12 cm", ",n.d.,"]
)
def test_a_first_row_of_odd_values_is_not_dropped_as_a_header(read, first):
    with pytest.raises(InputError, match="data row 1"):
        read(f"sex,a,b\n{first}\nf,1.5,2\nm,0.5,7\nf,3,1\n")


TABLE = "who,a,b\nAnn,1.5,20\nBo,0.5,70\nCy,4,30\n"
ROWS = [[1.5, 20], [0.5, 70], [4, 30]]


@pytest.mark.parametrize(
    "below",
    [
        "Total,6,120\n",
        "Grand total:,$6.00,\n,,\n",
        "Mean,2,40\nSD,1.8,26.5\n",
        "Sum,6,120\nMax,4,70\n\nMade up, in May\n",
        'Source: the "big" survey, of 2024, in May, by post\n',
        "* provisional,,\n",
        "\nAll rights reserved\n",
        "(3 rows)\n",
    ],
)
@pytest.mark.parametrize("encode", [str.encode, lambda text: gzip.compress(text.encode())])
def test_totals_and_notes_below_a_table_are_skipped_and_told(read, below, encode):
    result = read(encode(TABLE + below))
    assert result.rows == ROWS
    assert any(line.startswith("Skipped line") for line in result.summary.lines())


def test_totals_far_down_are_checked_against_every_row(read):
    values = RNG.integers(0, 99, (3_000, 2)) + 0.5
    rows = [*(["x", *row] for row in values), ["Summe", *values.sum(axis=0)]]
    text = pd.DataFrame(rows, columns=[*"wab"]).to_csv(index=False, sep=";", decimal=",")
    assert read(text.encode("utf-16"), encoding="utf-16").rows == values.tolist()
    assert read(text).rows == values.tolist()


def test_a_last_row_that_is_only_called_total_is_data(read):
    assert read(TABLE + "Total,3,11\n").rows == [*ROWS, [3, 11]]
    assert read(TABLE + "Max,0,0\nTotal,6,120\n").rows == [*ROWS, [0, 0]]


def test_a_last_row_near_the_means_is_not_skipped(write, tmp_path):
    text = "rating,year,heat\nGood,1994,36.8\nPoor,2015,37.4\nAverage,2001,36.9\n"
    source = open_source(TableFile(write(text)), TableOptions(), None, tmp_path)
    assert source.first_values("rating").to_pylist() == ["Good", "Poor", "Average"]


def test_a_last_line_that_is_cut_short_is_no_note(read):
    with pytest.raises(InputError, match="fewer fields in line 5"):
        read(TABLE + "Dee")
