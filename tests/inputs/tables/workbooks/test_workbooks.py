"""Excel workbooks, as people save them."""

import datetime
import sys
import zipfile

import openpyxl
import pandas as pd
import pytest
import xlsxwriter
import xlwt

from fairaa_dask.errors import InputError, StoreError

TABLE = [["site", "a", "b"], ["x", 1.5, 60], ["x", 1 / 8, 72.25], ["y", -2e-9, 80]]
ROWS = [row[1:] for row in TABLE[1:]]
CALCULATED = (b' fullCalcOnLoad="1"', b"")
STRICT = [
    (b"schemas.openxmlformats.org/" + old, b"purl.oclc.org/ooxml/" + new)
    for old, new in [
        (b"spreadsheetml/2006/main", b"spreadsheetml/main"),
        (b"officeDocument/2006/relationships", b"officeDocument/relationships"),
    ]
]


@pytest.fixture
def book(tmp_path):
    """Save rows as a workbook, change it with `edit`, and replace bytes in its XML."""

    def book(rows=TABLE, *, merge=(), edit=None, xml=(), name="book.xlsx", **cells):
        workbook = openpyxl.Workbook()
        sheet = workbook.active
        for row in rows:
            sheet.append(row)
        for place, value in cells.items():
            sheet[place] = value
        for cell_range in merge:
            sheet.merge_cells(cell_range)
        if edit:
            edit(workbook)
        workbook.save(path := tmp_path / name)
        with zipfile.ZipFile(path) as archive:
            parts = {part: archive.read(part) for part in archive.namelist()}
        for old, new in xml:
            assert any(old in content for content in parts.values())
            parts = {part: content.replace(old, new) for part, content in parts.items()}
        with zipfile.ZipFile(path, "w") as archive:
            for part, content in parts.items():
                archive.writestr(part, content)
        return path

    return book


@pytest.mark.parametrize(
    "form",
    [
        {"name": "BOOK.XLSX"},
        {"rows": [['The "big\nsurvey'], [], *TABLE], "merge": ["A1:C2"]},
        {"rows": [[], *([None] * 4 + row for row in TABLE)]},
        {"rows": [*TABLE[:2], [], [" "], *TABLE[2:]], "H30": ""},
        {"B2": " 1.5", "C2": "60", "B1": "a\n"},
        {"A3": None, "merge": ["A2:A3"]},
        {"rows": [["site", "size"], [None, "a", "b"], *TABLE[1:]], "merge": ["A1:A2", "B1:C1"]},
        {"xml": [(b'ref="A1:C4"', b'ref="A1:B2"')]},
        {"C2": "=B2*40", "xml": [(b"<v />", b"<v>60</v>")]},
        {"E3": "#REF!"},
        {"xml": STRICT},
        {"rows": [*TABLE, ["Total", 1.625, 212.25]]},
        {"rows": [*TABLE, ["Total", "=SUM(B2:B4)", "=SUM(C2:C4)"]]},
        {"rows": [*TABLE, [], ["Measured in May"]], "merge": ["A6:C6"]},
        {"rows": [TABLE[0], [None, "cm", "kg"], *TABLE[1:]]},
    ],
)
def test_a_sheet_gives_its_table(read, book, form):
    result = read(book(**form), sensitive="site")
    assert (result.features, result.rows) == (["a", "b"], ROWS)
    assert result.groups("site") == ["x", "x", "y"]
    assert result.summary.files == (form.get("name", "book.xlsx"),)


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"C2": "=B2*40"}, r"C2 in the sheet 'Sheet' of .*book.xlsx .* never calculated"),
        # R's openxlsx marks the result as text, and stores none.
        (
            {"C2": "=B2*40", "xml": [(b'"C2">', b'"C2" t="str">'), (b"<v />", b""), CALCULATED]},
            "C2 .* never calculated",
        ),
        ({"C2": "=B2*40", "xml": STRICT}, "C2 .* never calculated"),
        ({"XFD900000": 1}, "as far as XFD900000"),
        ({"C2": "=B2*40", "xml": [(b"<v />", b"<v>0</v>")]}, "C2 .* never calculated"),
        ({"B3": datetime.date(2024, 5, 1)}, "'2024-05-01' in data row 2 of .*book.xlsx"),
        ({"B3": "1,5"}, "`decimal=','"),
        ({"merge": ["B3:C3"]}, "B3:C3 .* merged across"),
        ({"merge": ["B1:C1"]}, "B1:C1 .* merged across"),
        ({"rows": []}, "is empty"),
    ],
)
def test_a_cell_without_a_clear_value_is_refused(read, book, form, message):
    with pytest.raises(InputError, match=message):
        read(book(**form), sensitive="site", missing="mean")


def test_error_values_are_gaps_that_are_told(read, book):
    result = read(book(B3="#DIV/0!", C4="#N/A"), missing="drop")
    assert result.rows == ROWS[:1]
    assert result.summary.missing == {"a": 1, "b": 1}


@pytest.mark.parametrize("function", ["sum", "max", "std_dev"])
def test_the_totals_that_a_table_declares_are_no_data(read, tmp_path, function):
    columns = [{"header": name, "total_function": function, "total_value": 9} for name in "ab"]
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as workbook:
        table = {"data": ROWS, "columns": columns, "total_row": True}
        workbook.add_worksheet().add_table("C2:D6", table)
    result = read(path)
    assert result.rows == ROWS
    assert any("row 6" in line and "totals" in line for line in result.summary.lines())


def test_an_open_document_sheet_gives_its_table(read, tmp_path):
    frame = pd.DataFrame(TABLE[1:], columns=TABLE[0]).assign(day=pd.Timestamp("2024-05-01"))
    frame.to_excel(path := tmp_path / "book.ods", index=False, startrow=2, startcol=1)
    result = read(path, sensitive="site", id="day")
    assert (result.rows, result.groups("site")) == (ROWS, ["x", "x", "y"])
    assert result.column("day") == ["2024-05-01"] * 3


def test_a_sheet_in_the_old_format_gives_its_table(read, tmp_path):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("Data")
    sheet.write_merge(2, 3, 1, 1, "x")
    for row, values in enumerate(TABLE, 1):
        for column, value in enumerate(values, 1):
            if value != "x":
                sheet.write(row, column, value)
    workbook.save(path := tmp_path / "book.xls")
    result = read(path, sensitive="site")
    assert (result.rows, result.groups("site")) == (ROWS, ["x", "x", "y"])


def test_two_levels_of_names_from_pandas_are_joined(read, tmp_path):
    names = pd.MultiIndex.from_product([["left", "right"], ["x", "y"]])
    frame = pd.DataFrame([row * 2 for row in ROWS], columns=names)
    frame.to_excel(tmp_path / "t.xlsx"), frame.to_csv(tmp_path / "t.csv")
    for result in (read(tmp_path / "t.xlsx"), read(tmp_path / "t.csv")):
        assert result.features == ["left - x", "left - y", "right - x", "right - y"]
        assert result.rows == frame.values.tolist()


def test_the_advice_on_cells_works(read, book):
    assert read(book(C2="=B2*40"), exclude="b").features == ["a"]
    assert read(book(C2="#REF!"), columns="a").features == ["a"]
    assert read(book(B2="1,5"), decimal=",").rows == ROWS


def test_a_text_with_a_point_before_three_digits_is_not_guessed(read, book):
    path = book(C2="1.234")
    with pytest.raises(InputError, match=r"'1.234' may have.*`decimal='\.'`.*`decimal=','`"):
        read(path)
    for mark, value in {".": 1.234, ",": 1234}.items():
        result = read(path, decimal=mark)
        assert result.rows == [[1.5, value], *ROWS[1:]]
        assert read(path, encoder=result.summary.encoder).rows == result.rows
    assert read(path, id="b").column("b")[0] == "1.234"
    for cells in ({"C2": 1.234}, {"C2": "1.234", "B2": "1.5"}):
        assert read(book(**cells)).rows[0] == [1.5, 1.234]


def test_a_calculated_formula_may_give_zero_or_nothing(read, book):
    saved = [
        CALCULATED,
        (b"<f>0</f><v />", b"<f>0</f><v>0</v>"),
        (b'<c r="C3">', b'<c r="C3" t="str">'),
    ]
    assert read(book(C2="=0", C3='=""', xml=saved), missing="drop").rows == [[1.5, 0], ROWS[2]]


def test_dates_are_no_features_and_hidden_rows_are_told(read, book):
    def hide(workbook):
        workbook.active.row_dimensions[3].hidden = True

    days = {f"D{row}": datetime.datetime(2024, 1, row) for row in (2, 3, 4)}
    result = read(book(D1="day", edit=hide, **days))
    assert result.rows == ROWS
    assert result.summary.left_out["day"] == "text"
    assert "hidden or filtered rows" in result.warnings


def test_one_of_several_sheets_must_be_chosen(read, book):
    def add(workbook):
        workbook.create_sheet("Empty", 0)
        workbook.create_sheet("Notes", 0).append(["Source", "The survey of 2024"])
        workbook.create_sheet("Lists").append(["hidden", 1])
        workbook["Lists"].sheet_state = "hidden"

    def add_more(workbook):
        sheet = workbook.create_sheet("Wave 2")
        sheet["A1"], sheet["A2"] = "c", 7

    assert read(book(edit=add)).rows == ROWS
    path = book(edit=add_more)
    assert read(path, sheet="wave 2").rows == read(path, sheet="2").rows == [[7]]
    with pytest.raises(InputError, match=r"'Sheet', 'Wave 2'.*`sheet`"):
        read(path)
    with pytest.raises(InputError, match="no sheet 'Wave 3'"):
        read(path, sheet="Wave 3")


def test_workbooks_in_a_folder_are_groups(read, book, write, tmp_path):
    book(name="f.xlsx"), book(name="m.xlsx"), write("lock", "~$f.xlsx")
    result = read(tmp_path / "*.xlsx", sensitive_from_file=True)
    assert (result.rows, result.groups("file")) == (ROWS * 2, [*"fffmmm"])


def test_an_encoder_from_another_form_reads_a_workbook(read, book):
    text = "t;t;t\nb;a;é\n1,5;2,5;x\n".encode("cp1252")
    encoder = read(text, encoding="cp1252", sep=";", skip_rows=1).summary.encoder
    assert read(book(), encoder=encoder).rows == [row[::-1] for row in ROWS]


def test_unreadable_workbooks_are_explained(read, book, write, monkeypatch):
    with pytest.raises(StoreError, match="is damaged"):
        read(write(book().read_bytes()[:-200], "cut.xlsx"))
    with pytest.raises(StoreError, match=r"rename it to \.csv"):
        read(write("a\tb\n1\t2\n", "text.xls"))
    path = book()
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(InputError, match=r"fairaa-dask\[excel\]"):
        read(path)


def test_a_time_at_midnight_is_its_date(read, tmp_path):
    days = [datetime.datetime(2024, 3, 1), datetime.datetime(2024, 3, 2, 8, 30)]
    pd.DataFrame({"day": days, "a": [1.5, 2.5]}).to_excel(tmp_path / "days.xlsx", index=False)
    result = read(tmp_path / "days.xlsx", id="day")
    assert result.column("day") == ["2024-03-01", "2024-03-02 08:30:00"]
