"""Splitting the lines of a text file into rows, to learn its separator and its other form."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise
from statistics import mode
from typing import Any

import numpy as np
import pyarrow as pa

from fairaa_dask.errors import InputError, option
from fairaa_dask.inputs.encoder.entries import LOOKALIKE, PADDING, matches
from fairaa_dask.inputs.encoder.table import HEAD_ROWS
from fairaa_dask.inputs.tables.source import TableFile

_HEAD_CHARACTERS = 2**20
"""Bounds the memory of a wide file's first lines."""
_JUDGED_LINES = 100
"""The lines that are split at every separator, to see which fits best."""
_LONGEST_FIELD = 2**21
"""A longer field is taken for a quote that was left open."""
_SEPARATORS = ",\t;|"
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
    """Return the most frequent count, of several the one that occurs last, and of none 0."""
    return mode([*counts][::-1] or [0])


def set_apart(rows: Sequence[Row]) -> list[bool]:
    """Tell for each row whether more empty lines stand above it than above the others."""
    gaps = [below.start - above.end for above, below in pairwise(rows)]
    usual = min(gaps, default=0)
    return [False, *(gap > usual for gap in gaps)]


def first_lines(file: TableFile, encoding: str | None, skip: int) -> list[str]:
    """Read enough lines to judge a file by, below the `skip` lines that are skipped."""
    lines: list[str] = []
    size = 0
    with file.open_text(encoding) as text:
        for line in islice(text, skip + HEAD_ROWS):
            lines.append(line)
            size += len(line)
            if size > _HEAD_CHARACTERS and len(lines) >= skip + 20:
                break
    if lines and (lines[0].count("\0") > 1 or lines[0].startswith(_UTF8_MARK_AS_LATIN1)):
        raise file.wrong_encoding(encoding)
    return lines[skip:]


def csv_reader(lines: Iterable[str], sep: str, *, strict: bool = False) -> Any:
    """Return a reader of `csv` that allows spaces around a field in quotes."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_FIELD))
    if strict and sep != " ":
        padded = re.compile(rf'" +(?={re.escape(sep)}|$)')
        lines = (padded.sub('"', line) for line in lines)
    return csv.reader(lines, delimiter=sep, skipinitialspace=sep != " ", strict=strict)


def split(lines: Iterable[str], sep: str, offset: int = 0) -> Iterator[Row]:
    """Yield the rows that are not empty, of lines that begin at line `offset` of their file.

    A fault ends the rows, and is left for the read of the data to report.
    """
    reader, start = csv_reader(lines, sep), offset
    with suppress(csv.Error):
        for fields in reader:
            row = Row([field.strip(PADDING) for field in fields], start, offset + reader.line_num)
            start = row.end
            if any(row.fields):
                yield row


def separator(file: TableFile, lines: list[str]) -> str:
    """Return the separator that splits the most lines evenly, unless another fits as well.

    The sniffers of `csv` and DuckDB take decimal commas, or those in a remark, for separators.
    """

    def fit(sep: str) -> tuple[bool, int, int]:
        rows = list(split(lines[:_JUDGED_LINES], sep))
        width = commonest(len(row.fields) for row in rows)
        return _has_decimal_commas(rows) and sep != ",", len(_even(rows)) * (width > 1), width

    for sep in _SEPARATORS:
        if not any(split(lines, sep)):  # as a spreadsheet saves cells that are all empty
            return sep
    if re.search(r"\.(tsv|tab)(\.gz)?$", file.path.name, re.I) and "\t" in "".join(lines):
        sep = "\t"
    else:
        sep = max(_SEPARATORS, key=fit)
    if not (table := _even(list(split(lines, sep)))):
        return sep
    width = len(table[0].fields)
    for other in _SEPARATORS + " " * (width == 1):
        counts = {"".join(row.fields).count(other) for row in table}
        if other == sep or 0 in counts or (width > 1 and len(counts) > 1):
            continue
        if other != "," or not _has_decimal_commas(table):
            raise InputError(
                f"The separator of {file} is not clear: every line holds {other!r}. Say "
                f"{option('sep', other)} if that separates the columns, or {option('sep', sep)} "
                "if it does not."
            )
    return sep


def _even(rows: Sequence[Row]) -> list[Row]:
    """Return the rows that have the commonest number of fields."""
    width = commonest(len(row.fields) for row in rows)
    return [row for row in rows if len(row.fields) == width]


def _has_decimal_commas(rows: Sequence[Row]) -> bool:
    """Whether rows that were split at another mark are a table whose commas are all in numbers.

    1,5;2,5 also splits evenly at its commas.
    """
    body = [row for row in _even(rows)[1:] if len(row.fields) > 1]
    with_comma = [field for row in body for field in row.fields if "," in field]
    return bool(with_comma) and bool(are_numbers(with_comma).all())
