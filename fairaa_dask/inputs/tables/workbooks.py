"""Writing one sheet of an Excel workbook as CSV, which is then read like any other.

Line n of the CSV is row n of the sheet. openpyxl streams the values. It does not tell merged cells,
hidden rows, or formulas that were never calculated, so those are read from the sheet's XML.
"""

import csv
import datetime
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import iterparse

import pyarrow as pa

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.encoder.cells import LOOKALIKE, Cells, matches
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.encoder.wording import listed
from fairaa_dask.inputs.recipe import fold
from fairaa_dask.inputs.tables.files import TableFile, require
from fairaa_dask.inputs.tables.source import Roles, Source
from fairaa_dask.storage.format import reading

_XML = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_NOT_CALCULATED = re.compile(rb"fullCalcOnLoad=.(1|true)")
"""Marks a workbook from a program that saves nothing, or 0, as the result of every formula."""
_FORMULA = "=formula"
"""The text in place of a formula that has no result."""


@dataclass(frozen=True)
class _Range:
    """A rectangle of cells, whose rows and columns count from 1, and its name, such as B2:C3."""

    name: str
    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def of(cls, name: str) -> "_Range":
        from openpyxl.utils import range_boundaries

        return cls(name, *range_boundaries(name))


@dataclass
class Sheet:
    """A sheet that is written as CSV, with what the CSV cannot show."""

    file: TableFile
    title: str
    is_alone: bool
    """Whether the workbook has no other sheet."""
    margin: int = 0
    """The empty columns on the left, which the CSV lacks."""
    hidden_rows: int = 0
    filled_cells: int = 0
    """The cells that took their value from a merged cell above."""
    merged: list[_Range] = field(default_factory=list)
    flaws: dict[tuple[int, str], int] = field(default_factory=dict)
    """For a column and the text of an error or `_FORMULA`, the last row that holds it."""

    def checked(self, source: Source, roles: Roles) -> Source:
        """Refuse cells without a clear value in the columns in use, and add the sheet's notes."""
        from openpyxl.utils import get_column_letter

        assert source.dialect
        header, place = source.dialect.skip, f"the sheet {self.title!r} of {self.file}"
        used = {
            self.margin + index + 1: name
            for index, (own, name) in enumerate(zip(source.own_names, source.names, strict=False))
            if (roles.may_use(name) if own else roles.names(name))
        }
        for cells in self.merged:
            spanned = range(cells.left, cells.right + 1)
            if len(spanned) > 1 and cells.top >= header and used.keys() & spanned:
                mend = (
                    f"If the columns' names are in the row below, say --skip-rows {header}."
                    if cells.top == header
                    else "If that row is a note or a heading, delete it."
                )
                raise InputError(
                    f"The cells {cells.name} in {place} are merged across columns. "
                    f"Give each column a cell of its own. {mend}"
                )
        for (column, text), row in self.flaws.items():
            if row < header or column not in used:
                continue
            cell, name = f"The cell {get_column_letter(column)}{row} in {place}", used[column]
            if text == _FORMULA:
                raise InputError(
                    f"{cell} has a formula that was never calculated. Open the workbook in Excel "
                    f"and save it, or leave {name!r} out with --exclude."
                )
            if not Cells.of(pa.array([text]), source.spelling.in_column(name)).missing.all():
                raise InputError(
                    f"{cell} has the error {text}. Mend it, or say --na '{text}' if the value is "
                    f"missing, or leave {name!r} out with --exclude."
                )
        notes = [f"Read {place}."] * (not self.is_alone)
        if self.filled_cells:
            notes.append(f"Cells that are merged down a column of {place} count in each row.")
        hidden = f"The hidden or filtered rows of {place} ({self.hidden_rows:,}) are read too."
        return replace(
            source,
            notes=(*notes, *source.notes),
            warnings=(*source.warnings, *[hidden] * bool(self.hidden_rows)),
        )


def write_sheet(file: TableFile, options: TableOptions, copy: Path) -> Sheet:
    """Write the sheet that the options name, or the only one, to `copy` as CSV in UTF-8."""
    require("openpyxl", "excel", file)
    from openpyxl.reader.excel import ExcelReader

    with (
        reading(f"{file} as an Excel workbook"),
        file.path.open("rb") as stream,
        # openpyxl warns of the styles and extensions that it would lose if it saved the file.
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        reader = ExcelReader(stream, read_only=True, data_only=True, keep_links=False)
        reader.read()
        cells = _choose(file, reader.wb.worksheets, options.sheet)
        sheet = Sheet(file.read_from(copy), cells.title, len(reader.wb.worksheets) == 1)
        parts = {each.name: link.target for each, link in reader.parser.find_sheets()}
        fresh = _NOT_CALCULATED.search(reader.archive.read(reader.parser.workbook_part_name))
        with reader.archive.open(parts[sheet.title]) as xml:
            _read_layout(xml, sheet, calculated=not fresh)
        _write(_rows(cells, sheet, options.decimal or "."), sheet, copy)
    return sheet


def _choose(file: TableFile, sheets: list[Any], wanted: str | None) -> Any:
    """Find a sheet by its name or its number from 1, or else the one visible sheet with numbers."""
    for sheet in sheets:
        # The size that a sheet states may be wrong, and would cut rows off.
        sheet.reset_dimensions()
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    if wanted is not None:
        known = {str(number): sheet for number, sheet in enumerate(visible, 1)}
        known |= {fold(sheet.title): sheet for sheet in sheets}
        if fold(str(wanted)) not in known:
            titles = listed((sheet.title for sheet in sheets), 20)
            raise InputError(f"{file} has no sheet {wanted!r}. Its sheets are {titles}.")
        return known[fold(str(wanted))]
    filled = [x for x in visible if _holds(x, LOOKALIKE)] or [x for x in visible if _holds(x, ".")]
    if len(filled) > 1:
        titles = listed((sheet.title for sheet in filled), 20)
        raise InputError(f"{file} has several sheets: {titles}. Choose one with --sheet.")
    return (filled or visible)[0]


def _holds(sheet: Any, pattern: str) -> bool:
    """Whether the text of any cell matches a regular expression."""
    rows = ([_text(value, ".") for value in row if value is not None] for row in sheet.values)
    return any(matches(pa.array(row), pattern).any() for row in rows if row)


def _read_layout(xml: IO[bytes], sheet: Sheet, *, calculated: bool) -> None:
    """Record the merged cells, the hidden rows and the formulas without a result."""
    for _, element in iterparse(xml):
        if element.tag == f"{_XML}mergeCell":
            sheet.merged.append(_Range.of(element.attrib["ref"]))
        elif element.tag == f"{_XML}row":
            if element.get("hidden") in ("1", "true") and element.find(f"*/{_XML}v") is not None:
                sheet.hidden_rows += 1
            for cell in element.iterfind(f"*[{_XML}f]"):
                result = cell.findtext(f"{_XML}v")
                is_blank = not result and cell.get("t") != "str"
                if is_blank or (not calculated and result in (None, "", "0")):
                    at = _Range.of(cell.attrib["r"])
                    sheet.flaws[at.left, _FORMULA] = at.top
            element.clear()


def _rows(cells: Any, sheet: Sheet, decimal: str) -> Iterator[list[str]]:
    """Yield each row as text. A cell that is merged down a column counts in each of its rows."""
    starts = {(each.top, each.left): each for each in sheet.merged}
    sheet.merged = []
    carried: dict[int, tuple[str, int]] = {}
    for number, row in enumerate(cells.iter_rows(), 1):
        texts = [_text(cell.value, decimal) for cell in row]
        carried = {column: each for column, each in carried.items() if each[1] >= number}
        if carried and any(texts):
            texts += [""] * (max(carried) - len(texts))
            for column, (text, _) in carried.items():
                texts[column - 1] = text
            sheet.filled_cells += len(carried)
        for column, (cell, text) in enumerate(zip(row, texts, strict=False), 1):
            if cell.data_type == "e":
                sheet.flaws[column, text] = number
            if text and (merged := starts.get((number, column))):
                sheet.merged.append(merged)
                if merged.left == merged.right:
                    carried[column] = (text, merged.bottom)
        yield texts


def _text(value: object, decimal: str) -> str:
    """Spell a cell's value, on one line and with all its digits, whatever its format shows."""
    if value is None:
        return ""
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    # _x000D_ is how a workbook holds a carriage return.
    return " ".join(str(value).replace("_x000D_", "").splitlines()).strip()


def _write(rows: Iterator[list[str]], sheet: Sheet, copy: Path) -> None:
    """Write the rows equally wide, without the empty columns on either side."""
    used: set[int] = set()
    ragged = copy.with_suffix(".ragged")
    with ragged.open("w+", encoding="utf-8", newline="") as first:
        writer = csv.writer(first)
        for row in rows:
            filled = [place for place, text in enumerate(row) if text]
            used.update(filled)
            writer.writerow(row[: filled[-1] + 1] if filled else [])
        if not used:
            raise InputError(f"The sheet {sheet.title!r} of {sheet.file} is empty.")
        sheet.margin, end = min(used), max(used) + 1
        first.seek(0)
        with copy.open("w", encoding="utf-8", newline="") as second:
            padded = (row + [""] * (end - len(row)) for row in csv.reader(first))
            csv.writer(second).writerows(row[sheet.margin :] for row in padded)
    ragged.unlink()
