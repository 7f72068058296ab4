"""Splitting the lines of a text file into rows, to learn its form before DuckDB reads it.

DuckDB's sniffer finds the separator. Its other guesses are not used: it skips the data rows above
a ragged one, takes # for a comment and reads a lone row of data as the header.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.encoder.entries import LOOKALIKE, PADDING, matches
from fairaa_dask.inputs.encoder.table import HEAD_ROWS
from fairaa_dask.inputs.tables.files import TableFile, literal_path, open_text, wrong_encoding
from fairaa_dask.inputs.tables.source import MAX_COLUMNS, check_width

_HEAD_CHARACTERS = 2**20
"""Bounds the memory of a wide file's first lines."""
_SNIFFED_LINES = 100
"""The lines from which DuckDB guesses the separator. Its time and memory grow with them."""
# DuckDB's guess costs memory for each field, which is gigabytes for a table that is far too wide.
_SNIFFED_FIELDS = 2 * MAX_COLUMNS
_SEPARATORS = {"\t": "tab", ";": "';'", ",": "','", "|": "'|'"}
_UTF8_MARK_AS_LATIN1 = "ï»¿"


@dataclass(frozen=True)
class Row:
    """A row of a text file, split into trimmed fields."""

    fields: list[str]
    start: int
    end: int
    """The lines that it spans, counted from the top of the file, as in a slice."""

    @property
    def filled(self) -> int:
        return sum(map(bool, self.fields))

    @property
    def reach(self) -> int:
        """The number of fields up to the last that is not empty."""
        return next((n for n in range(len(self.fields), 0, -1) if self.fields[n - 1]), 0)

    def padded(self, width: int) -> list[str]:
        """Return exactly `width` fields."""
        return (self.fields + [""] * width)[:width]


def are_numbers(texts: Sequence[str]) -> np.ndarray:
    """Tell which texts are numbers in any spelling, as a boolean array of shape (texts,)."""
    return matches(pa.array(texts, pa.string()), LOOKALIKE)


def commonest(counts: Iterable[int]) -> int:
    """Return the most frequent count, and of several the one that occurs last."""
    return Counter(reversed(list(counts))).most_common(1)[0][0]


def set_apart(rows: Sequence[Row]) -> list[bool]:
    """Tell for each row whether more empty lines stand above it than above the others."""
    gaps = [below.start - above.end for above, below in pairwise(rows)]
    usual = min(gaps, default=0)
    return [False, *(gap > usual for gap in gaps)]


def first_lines(file: TableFile, encoding: str | None, skip: int) -> list[str]:
    """Read the `skip` lines that are skipped, and enough further ones to judge the file by."""
    lines: list[str] = []
    size = 0
    with open_text(file, encoding, newline="") as text:
        for line in islice(text, skip + HEAD_ROWS):
            lines.append(line)
            size += len(line)
            if size > _HEAD_CHARACTERS and len(lines) >= skip + 20:
                break
    if lines and (lines[0].count("\0") > 1 or lines[0].startswith(_UTF8_MARK_AS_LATIN1)):
        raise wrong_encoding(file, encoding)
    return lines


def split(file: TableFile, lines: Iterable[str], sep: str, offset: int) -> Iterator[Row]:
    """Yield the rows that are not empty, of lines that begin at line `offset` of the file.

    Unlike DuckDB, `csv` tells the line of each row. A fault below the first two rows ends them,
    and is left for DuckDB to report.
    """
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=sep != " ")
    start = offset
    try:
        for fields in reader:
            check_width(file, len(fields))
            row = Row([field.strip(PADDING) for field in fields], start, offset + reader.line_num)
            start = row.end
            if any(row.fields):
                yield row
    except csv.Error as error:
        if start < offset + 2:
            raise InputError(f"Cannot read line {start + 1} of {file}: {error}.") from None


def can_skip(lines: list[str], skip: int, sep: str) -> bool:
    """Whether DuckDB can skip these lines. Loose quotes or mixed ends make it lose rows."""
    ends = {line[len(line.rstrip("\r\n")) :] for line in lines} - {""}
    field = f'(?:"(?:[^"]|"")*"|[^"{re.escape(sep)}]*)'
    well_quoted = re.compile(f"{field}(?:{re.escape(sep)}{field})*")
    return len(ends) <= 1 and all(well_quoted.fullmatch(x.rstrip("\r\n")) for x in lines[:skip])


def separator(
    connection: duckdb.DuckDBPyConnection, file: TableFile, lines: list[str], scratch: Path
) -> str:
    """Return DuckDB's guess of the separator, and refuse it if another fits as well."""
    sep = _sniffed(connection, file, lines, scratch)
    if sep == ",":
        sep = _instead_of_comma(file, lines[:_SNIFFED_LINES])
    if not (rows := list(split(file, lines, sep, 0))):
        return sep
    width = commonest(len(row.fields) for row in rows)
    table = ["\n".join(row.fields) for row in rows if len(row.fields) == width]
    others = {**_SEPARATORS, " ": "' '"} if width == 1 else _SEPARATORS
    for other, spelled in others.items():
        counts = {line.count(other) for line in table}
        if other == sep or 0 in counts or (width > 1 and len(counts) > 1):
            continue
        if other != "," or not _has_decimal_commas(rows):
            raise InputError(
                f"The separator of {file} is not clear: every line holds {other!r}. Say "
                f"--sep {spelled} if that separates the columns, or --sep "
                f"{_SEPARATORS[sep]} if it does not."
            )
    return sep


def _instead_of_comma(file: TableFile, lines: list[str]) -> str:
    """Return a separator that fits better than the comma, or else the comma.

    DuckDB prefers the split with most fields, which commas in numbers or in a remark may give.
    """
    by_comma = _even_rows(list(split(file, lines, ",", 0)))
    for other in (x for x in "\t;|" if any(x in line for line in lines)):
        rows = list(split(file, lines, other, 0))
        if _even_rows(rows) > by_comma or _has_decimal_commas(rows):
            return other
    return ","


def _even_rows(rows: Sequence[Row]) -> int:
    """Count the rows that have the commonest number of fields, if that is more than one."""
    width = commonest(len(row.fields) for row in rows) if rows else 0
    return sum(len(row.fields) == width > 1 for row in rows)


def _has_decimal_commas(rows: Sequence[Row]) -> bool:
    """Whether rows that were split at another mark are a table whose commas are all in numbers.

    1,5;2,5 also splits evenly at its commas.
    """
    width = commonest(len(row.fields) for row in rows) if rows else 0
    body = [row for row in rows if len(row.fields) == width][1:]
    with_comma = [field for row in body for field in row.fields if "," in field]
    return width > 1 and bool(with_comma) and bool(are_numbers(with_comma).all())


def _sniffed(
    connection: duckdb.DuckDBPyConnection, file: TableFile, lines: list[str], scratch: Path
) -> str:
    if re.search(r"\.(tsv|tab)(\.gz)?$", file.path.name, re.I) and "\t" in "".join(lines):
        return "\t"
    sample = scratch / "head.csv"
    filled = [line.rstrip("\r\n") + "\n" for line in lines[:_SNIFFED_LINES] if line.strip()]
    if any(line.count(sep) > _SNIFFED_FIELDS for line in filled for sep in _SEPARATORS):
        top = next(line for line in filled if any(sep in line for sep in _SEPARATORS))
        return max(_SEPARATORS, key=top.count)
    sample.write_bytes("".join(filled).encode())
    try:
        [(sep, width)] = connection.sql(
            "SELECT Delimiter, len(Columns) FROM sniff_csv(?, all_varchar = true, header = false,"
            " null_padding = true, strict_mode = true, parallel = false, comment = '',"
            " quote = '\"', escape = '\"', hive_partitioning = false)",
            params=[literal_path(sample)],
        ).fetchall()
    except duckdb.Error:
        # The read itself will name the line that is at fault.
        return ","
    return sep if width > 1 else ","
