"""Reading from the XML of an .xlsx file what calamine does not tell of a sheet.

Without these facts, a formula that was never calculated would be a gap or a zero, and a table's
row of totals would be data. Tags match in any namespace, since strict Open XML has its own.
"""

import posixpath
import re
from dataclasses import dataclass, field
from typing import IO
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile, is_zipfile

from xlsxwriter.utility import xl_cell_to_rowcol, xl_rowcol_to_cell

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.tables.source import TableFile

Cell = tuple[int, int]
"""A row and a column, from 0."""

_WORKBOOK = "xl/workbook.xml"
_NOT_CALCULATED = re.compile(rb"fullCalcOnLoad=.(1|true)")
"""Marks a workbook from a program that saves nothing, or 0, as the result of every formula."""
_MOST_EMPTY_CELLS = 30_000_000
"""calamine holds the whole rectangle around a sheet's values, at 32 bytes a cell."""


@dataclass
class SheetFacts:
    """What a sheet holds besides its values. Nothing is known of other formats than .xlsx."""

    uncalculated: list[Cell] = field(default_factory=list)
    hidden_rows: int = 0
    totals: set[int] = field(default_factory=set)
    """The rows that the sheet's tables declare as their totals."""


def facts_of(file: TableFile, title: str) -> SheetFacts:
    """Read the facts of a sheet, and refuse one whose values lie too far apart to load."""
    if not is_zipfile(file.path):
        return SheetFacts()
    with ZipFile(file.path) as archive:
        if _WORKBOOK not in archive.namelist():
            return SheetFacts()
        workbook = archive.read(_WORKBOOK)
        [sheet] = [x for x in fromstring(workbook).iterfind("*/{*}sheet") if x.get("name") == title]
        part = _linked(archive, _WORKBOOK, sheet)
        with archive.open(part) as xml:
            calculated = not _NOT_CALCULATED.search(workbook)
            facts, tables = _read_sheet(xml, f"the sheet {title!r} of {file}", calculated)
        for link in tables:
            table = fromstring(archive.read(_linked(archive, part, link)))
            if table.get("totalsRowCount", "0") != "0":
                facts.totals.add(xl_cell_to_rowcol(table.attrib["ref"].rpartition(":")[2])[0])
    return facts


def _linked(archive: ZipFile, part: str, link: Element) -> str:
    """Return the name of the file in the archive to which an element of `part` refers."""
    folder, name = posixpath.split(part)
    [key] = [value for attribute, value in link.items() if attribute.endswith("}id")]
    links = fromstring(archive.read(f"{folder}/_rels/{name}.rels"))
    [target] = [each.attrib["Target"] for each in links if each.get("Id") == key]
    return posixpath.normpath(posixpath.join("/", folder, target)).lstrip("/")


def _read_sheet(xml: IO[bytes], place: str, calculated: bool) -> tuple[SheetFacts, list[Element]]:
    """Return the facts that a sheet's own XML holds, and its links to its tables."""
    facts, tables = SheetFacts(), []
    row, values, bottom, right = -1, 0, 0, 0
    for _, element in iterparse(xml):
        if element.tag.endswith("}tablePart"):
            tables.append(element)
        if not element.tag.endswith("}row"):
            continue
        # A row or a cell that does not give its place follows the one before it.
        row, column = int(element.get("r", row + 2)) - 1, -1
        namespace, before = element.tag.removesuffix("row"), values
        for cell in element:
            column = xl_cell_to_rowcol(name)[1] if (name := cell.get("r")) else column + 1
            if not len(cell):
                continue
            values, bottom, right = values + 1, row, max(right, column)
            result = cell.findtext(f"{namespace}v")
            if cell.get("t") != "e" and cell.find(f"{namespace}f") is not None:
                is_absent = result is None or (not result and cell.get("t") != "str")
                if is_absent or (not calculated and result in ("", "0")):
                    facts.uncalculated.append((row, column))
        facts.hidden_rows += element.get("hidden") in ("1", "true") and values > before
        element.clear()
    if (bottom + 1) * (right + 1) - values > max(_MOST_EMPTY_CELLS, values):
        raise InputError(
            f"The values in {place} reach as far as {xl_rowcol_to_cell(bottom, right)}, and most "
            "cells in between are empty. Clear the cells outside the table, or save it as CSV."
        )
    return facts, tables
