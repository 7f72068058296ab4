"""One table, as people save it: the same values, or a message that names the cause."""

import csv
import gzip
import io
import random

import pytest

from fairaa_dask.errors import FairAAError, InputError
from fairaa_dask.inputs.tables import source

CLEAN = "height,mass,sex\n1.5,60,f\n-1.75,72.25,m\n2,80,é\n"
ROWS = [[1.5, 60], [-1.75, 72.25], [2, 80]]
BODY = CLEAN.partition("\n")[2]
NAMES = ("height", "mass", "sex")
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
QUOTED = "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines())

FORMS = {
    "clean": (CLEAN, {}),
    "bom": ("\ufeff" + QUOTED, {}),
    "crlf": (CLEAN.replace("\n", "\r\n"), {}),
    "cr": (CLEAN.replace("\n", "\r"), {}),
    "cr cr lf": (CLEAN.replace("\n", "\r\r\n"), {}),
    "header from Windows": (CLEAN.replace("\n", "\r\n", 1), {}),
    "no last line end": (CLEAN.rstrip(), {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "pipes": (CLEAN.replace(",", "|"), {}),
    "spaces": (CLEAN.replace(",", " "), {"sep": " "}),
    "decimal commas": (GERMAN, {}),
    "quoted decimal commas": (QUOTED.replace(".", ","), {}),
    "quoted": (QUOTED, {}),
    "padded quotes": (QUOTED.replace(",", " , "), {}),
    "trailing separators in some rows": (CLEAN.replace("f\n", "f,,,\n"), {}),
    "padded": (CLEAN.replace(",", " , "), {}),
    "no-break space": (CLEAN.replace("60", "60\xa0"), {}),
    "exponent": (CLEAN.replace("60", "+6.0E1"), {}),
    "decomposed accent": (CLEAN.replace("é", "e\u0301"), {}),
    "empty rows": ("\n" + CLEAN.replace("f\n", "f\n\n  \n,,\n") + ",,\n\n", {}),
    "trailing separators": (CLEAN.replace("\n", ",,\n"), {}),
    "trailing separators below the header": ("height,mass,sex\n" + BODY.replace("\n", ",\n"), {}),
    "trailing separator in the header": ("height,mass,sex,\n" + BODY, {}),
    "title": ("Survey, 2024\n\n" + CLEAN, {}),
    "padded title": ("Survey,,\n,,\n" + CLEAN, {}),
    "title with loose quotes": ('"Big" survey\n' + CLEAN, {}),
    "title of two lines": ('"Big\nsurvey"\n' + CLEAN, {}),
    "separator line": ("sep=;\n" + GERMAN, {}),
    "units": (CLEAN.replace("sex\n", "sex\nm,kg,\n"), {}),
    "code fence": ("```csv\n" + CLEAN + "```\n", {}),
    "totals": (CLEAN + "1.75,212.25,Total\n", {}),
    "skipped lines": ('"open,a,b\n1,2,3,4\n' + CLEAN, {"skip_rows": 2}),
    "names": (BODY, {"names": NAMES}),
    "names and a title": ("|1x3 validator\n" + BODY, {"names": NAMES}),
    "names and the same header": (CLEAN.upper().replace(BODY.upper(), BODY), {"names": NAMES}),
    "names for another header": ("a,b,c\n" + BODY, {"names": NAMES, "skip_rows": 1}),
    "pandas index": (",height,mass,sex\n0,1.5,60,f\n1,-1.75,72.25,m\n2,2,80,é\n", {}),
    "gzip": (gzip.compress(CLEAN.encode()), {}),
    "cp1252": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "utf-16": (CLEAN.replace(",", "\t").encode("utf-16"), {"encoding": "utf-16"}),
    "gzipped latin-1": (gzip.compress(CLEAN.encode("latin-1")), {"encoding": "latin-1"}),
}


@pytest.mark.parametrize(("content", "options"), FORMS.values(), ids=FORMS)
def test_form_gives_the_clean_result(read, content, options):
    result = read(content, sensitive="sex", **options)
    assert result.features == ["height", "mass"]
    assert result.rows == ROWS
    assert result.groups("sex") == ["f", "m", "é"]
    assert result.column("sample") == [0, 1, 2]


REFUSED = {
    "no header": (BODY, "no header.*`names`"),
    "no header, whole numbers": ("1,2,3\n4,5,6\n", "no header.*`names`"),
    "latin-1": (CLEAN.encode("latin-1"), "`encoding`"),
    "utf-16": (CLEAN.encode("utf-16"), "`encoding`"),
    "utf-16 without a mark": ("a,b\n1,2\n".encode("utf-16-le"), "`encoding`"),
    "either separator": ("a,b;c\n1,x;2\n4,y;5\n", "`sep="),
    "spaces": (CLEAN.replace(",", " "), "`sep=' '`"),
    "comma before three digits": ("a;b\n1,234;2\n5,678;3\n", "'1,234'.*`decimal=','"),
    "point before three digits": ("a;b\n1.234;2\n678;3\n", r"'1.234'.*`decimal='\.'"),
    "decimal commas or choices": ('a,b\n"1,5",2\n"2,3",4\n', "'1,5'.*`decimal=','"),
    "both marks": ("a;b\n1,5;2.5\n2,5;3.5\n", "'1,5'.*`decimal"),
    "infinity": (CLEAN.replace("80", "inf"), "'mass' has inf in data row 3"),
    "short row": (CLEAN + "\n3,4\n", "fewer fields in line 6"),
    "long row": (CLEAN + "3,4,m,5\n", "more fields|fewer fields"),
    "row names": ('"a","b"\n"r1",1,2\n"r2",3,4\n', "more fields in line 2"),
    "open quote": (CLEAN.replace(",f", ',"f'), "quote"),
    "text after a quote": (CLEAN.replace("72.25", '"72"25'), "quote in line 3"),
    "same names": ("a,A \n1,2\n", "same name"),
    "empty": ("", "is empty"),
    "only commas": (",,,\n,,,\n", "is empty"),
    "only semicolons": (";;\r\n;;\r\n", "is empty"),
    "header only": ("a,b\n", "no data rows"),
    "text only": ("a,b\nx,y\nz,w\n", "No column is left"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-12], "cut short"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_doubtful_form_is_refused_with_its_cause(read, tmp_path, content, message):
    with pytest.raises(FairAAError, match=message):
        read(content)
    assert not list(tmp_path.glob("stores/*"))


@pytest.mark.parametrize(
    "header", ["h;w", "h, cm;w, kg", "Height, in cm, of 2024\nh;w", "Länder, 2024;\nh;w"]
)
def test_decimal_commas_do_not_pass_for_separators(read, header):
    assert read(f"{header}\n1,5;2,5\n4,1;5,2\n").rows == [[1.5, 2.5], [4.1, 5.2]]


def test_decimal_commas_do_not_pass_for_separators_without_a_header(read):
    assert read("1,5;2,5\n4,1;5,2\n", names=("h", "w")).rows == [[1.5, 2.5], [4.1, 5.2]]


@pytest.mark.parametrize("sep", ";\t|")
def test_commas_in_a_remark_do_not_pass_for_separators(read, sep):
    text = "Survey\na;remark\n1.5;none\n0.25;red, green, blue, and more\n7;none\n"
    assert read(text.replace(";", sep)).rows == [[1.5], [0.25], [7]]


def test_the_advice_on_separators_works(read):
    assert read("a,b;c\n1,x;2\n4,y;5\n", sep=";").rows == [[2], [5]]
    assert read("a,b;c\n1,x;2\n4,y;5\n", sep=",").rows == [[1], [4]]


def test_title_is_reported(read):
    summary = read("|1x3 validator\n" + BODY, names=NAMES).summary
    assert any("line 1" in line and "|1x3 validator" in line for line in summary.lines())


def test_numbers_as_names_need_evidence(read):
    wide = "country,15,65\nx,1,2\ny,3,4\n"
    with pytest.raises(InputError, match=r"line 1 holds numbers.*`skip_rows=0`"):
        read(wide)
    assert read(wide, id="country").features == ["15", "65"]
    assert read(wide, skip_rows=0).rows == [[1, 2], [3, 4]]
    assert "`names`" in read("0,1,2\n.5,.6,.7\n").warnings


def test_hash_starts_no_comment(read):
    assert read("tag,a\n#1,2\n#2,3\nx,4\n").rows == [[2], [3], [4]]


def test_marked_utf8_is_not_taken_for_latin1(read):
    with pytest.raises(InputError, match="`encoding`"):
        read("\ufeff" + CLEAN, encoding="latin-1")


LONG = "a,b,note\n" + "".join(f"{n},{n}.5,x\n" for n in range(70_000))


@pytest.mark.parametrize("tail", ['7,8,"two\nlines"\n9,9,x\n', "7,8,x\r\n9,9,x\n"])
def test_oddity_far_down_loses_and_repeats_no_row(read, tail):
    assert read(LONG + tail, as_is="a").data.X[:, 0].values.tolist() == [*range(70_000), 7, 9]


def test_a_line_break_in_quotes_at_the_end_of_a_block_loses_no_row(read, monkeypatch):
    monkeypatch.setattr(source, "_MAX_BATCH_ROWS", 4)
    notes = [f'"x\n\n{n},{n}"' if n % 3 else f'{n} ft 2"' for n in range(20)]
    result = read("a,note\n" + "".join(f"{n}.5,{x}\n" for n, x in enumerate(notes)), id="note")
    assert result.rows == [[n + 0.5] for n in range(20)]
    assert result.column("note")[3:5] == ['3 ft 2"', "x\n\n4,4"]


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        (b"1,oops,x\n", "'b'.*'oops' in data row 70,001"),
        (b"1,2,\xe9\n", "`encoding`"),
        (b"1,2,x,y\n", "more fields in line 70,002"),
        (b"1,2,x,,,y\n", "more fields in line 70,002"),
        (b"1,2", "fewer fields in line 70,002"),
        (b'1,2,"a\nb"\n1,2,"x\n3,4,y\n', "quote"),
    ],
)
def test_fault_far_down_is_found(read, tail, message):
    with pytest.raises(InputError, match=message):
        read(LONG.encode() + tail)


@pytest.mark.parametrize("seed", range(10))
def test_reads_back_what_the_csv_module_wrote(read, seed):
    rng = random.Random(seed)
    notes = ["plain", "a,b", "a;b", 'say "hi"', "two\nlines", "#", "it's", "\\", "é"]
    rows = [[rng.choice(notes), rng.gauss(0, 1e3), rng.randrange(9)] for _ in range(12)]
    text = io.StringIO()
    csv.writer(
        text,
        delimiter=rng.choice(",;\t"),
        lineterminator=rng.choice(["\n", "\r\n"]),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    ).writerows([["note", "a", "b"], *rows])
    result = read(text.getvalue(), id="note")
    assert result.rows == [row[1:] for row in rows]
    assert result.column("note") == [row[0] for row in rows]


def test_a_file_without_a_row_is_called_empty(read):
    with pytest.raises(InputError, match=r"is empty\.$"):
        read("\n \n\n")
    with pytest.raises(InputError, match="is empty below the 2 lines"):
        read("a,b\n1,2\n", skip_rows=2)
