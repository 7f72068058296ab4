"""Writing one sheet of a workbook as CSV, which is then read like any other.

Line n of the CSV is row n of the sheet. calamine reads the values, and gives an error value as an
empty cell. `sheet_facts` finds in an .xlsx file what calamine does not tell.
"""

import csv
import datetime
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from fairaa_dask.errors import InputError, StoreError
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.encoder.wording import listed
from fairaa_dask.inputs.recipe import fold
from fairaa_dask.inputs.tables.files import TableFile, require
from fairaa_dask.inputs.tables.source import Roles, Source
from fairaa_dask.inputs.tables.text.rows import are_numbers
from fairaa_dask.inputs.tables.workbooks.sheet_facts import Cell, SheetFacts, cell_name, facts_of
from fairaa_dask.storage.format import reading


@dataclass(frozen=True)
class Sheet:
    """A sheet that is written as CSV, with what the CSV cannot show."""

    file: TableFile
    title: str
    is_alone: bool
    """Whether the workbook has no other sheet."""
    margin: int
    """The empty columns on the left, which the CSV lacks."""
    merged: list[tuple[Cell, Cell]]
    """The first and the last cell of each merged range that has a value."""
    facts: SheetFacts

    def checked(self, source: Source, roles: Roles) -> Source:
        """Refuse cells without a clear value in the columns in use, and add the sheet's notes."""
        assert source.dialect
        place = f"the sheet {self.title!r} of {self.file}"
        rows = range(source.dialect.skip, source.dialect.end or 2**31)
        used = {
            self.margin + index: name
            for index, (own, name) in enumerate(zip(source.own_names, source.names, strict=False))
            if (roles.may_use(name) if own else roles.names(name))
        }

        def in_use(cell: Cell) -> bool:
            return cell[0] in rows and cell[0] not in self.facts.totals and cell[1] in used

        for first, last in self.merged:
            spanned = range(first[1], last[1] + 1)
            names = source.own_names[first[1] - self.margin : last[1] + 1 - self.margin]
            if len(spanned) == 1 or not used.keys() & spanned:
                continue
            if first[0] in rows or (first[0] == rows.start - 1 and not all(names)):
                raise InputError(
                    f"The cells {cell_name(first)}:{cell_name(last)} in {place} are merged across "
                    "columns. Give each column a cell of its own, or delete the row if it is a "
                    "note or a heading."
                )
        if cell := next(filter(in_use, self.facts.uncalculated), None):
            raise InputError(
                f"The cell {cell_name(cell)} in {place} has a formula that was never calculated. "
                f"Open the workbook in a spreadsheet program and save it, or leave "
                f"{used[cell[1]]!r} out with --exclude."
            )

        notes, warnings = [f"Read {place}."] * (not self.is_alone), []
        if any(in_use(last) and first[1] == last[1] for first, last in self.merged):
            notes.append(f"Cells that are merged down a column of {place} count in each row.")
        if self.facts.totals:
            notes.append(f"Skipped row {min(self.facts.totals) + 1:,} of {place} as its totals.")
        if errors := list(filter(in_use, self.facts.errors)):
            warnings.append(
                f"Error values in {place} ({len(errors):,}, first in {cell_name(errors[0])}) count "
                "as missing."
            )
        if hidden := self.facts.hidden_rows:
            warnings.append(f"The hidden or filtered rows of {place} ({hidden:,}) are read too.")
        return replace(
            source, notes=(*notes, *source.notes), warnings=(*source.warnings, *warnings)
        )


def write_sheet(file: TableFile, options: TableOptions, copy: Path) -> Sheet:
    """Write the sheet that the options name, or the only one, to `copy` as CSV in UTF-8."""
    require("python-calamine", "excel", file)
    from python_calamine import CalamineError, CalamineWorkbook

    with reading(f"{file} as a workbook"), file.path.open("rb") as stream:
        try:
            book = CalamineWorkbook.from_filelike(stream)
        except CalamineError as error:
            raise StoreError(
                f"{file} is damaged, has a password, or is no workbook. Save it again without a "
                "password or, if it is text, rename it to .csv."
            ) from error
        cells, facts = _choose(file, book, options.sheet)
        # The rows are spelled twice, which spares holding them all.
        rows = partial(_rows, cells, facts, options.decimal or ".")
        ranges = dict(cells.merged_cell_ranges or ())
        columns, merged = set(), []
        for number, row in enumerate(rows()):
            columns.update(filled := [place for place, text in enumerate(row) if text])
            merged += [(x, ranges[x]) for place in filled if (x := (number, place)) in ranges]
        if not columns:
            raise InputError(f"The sheet {cells.name!r} of {file} is empty.")
        used = slice(min(columns), max(columns) + 1)
        with copy.open("w", encoding="utf-8", newline="") as text:
            csv.writer(text).writerows(row[used] for row in rows())
    is_alone = len(book.sheet_names) == 1
    return Sheet(file.read_from(copy), cells.name, is_alone, used.start, merged, facts)


def _choose(file: TableFile, book: Any, wanted: str | None) -> tuple[Any, SheetFacts]:
    """Load a sheet by its name or its number from 1, or else the one visible sheet with numbers."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    titles = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
    if wanted is not None:
        known = {str(number): title for number, title in enumerate(titles, 1)}
        known |= {fold(each.name): each.name for each in sheets}
        if fold(str(wanted)) not in known:
            names = listed((each.name for each in sheets), 20)
            raise InputError(f"{file} has no sheet {wanted!r}. Its sheets are {names}.")
        titles = [known[fold(str(wanted))]]
    # The facts come first, since they tell of a sheet that is too large to load.
    facts = {title: facts_of(file, title) for title in titles}
    loaded = [book.get_sheet_by_name(title) for title in titles]
    filled = list(filter(_holds_numbers, loaded)) or [x for x in loaded if x.start] or loaded[:1]
    if len(filled) > 1:
        names = listed((each.name for each in filled), 20)
        raise InputError(f"{file} has several sheets: {names}. Choose one with --sheet.")
    return filled[0], facts[filled[0].name]


def _holds_numbers(cells: Any) -> bool:
    return any(are_numbers([_text(x, ".") for x in row]).any() for row in cells.iter_rows())


def _rows(cells: Any, facts: SheetFacts, decimal: str) -> Iterator[list[str]]:
    """Yield each row as text. A cell that is merged down a column counts in each of its rows."""
    margin = [""] * (cells.start[1] if cells.start else 0)
    starts = defaultdict(list)
    for (top, left), (bottom, right) in cells.merged_cell_ranges or ():
        if left == right:
            starts[top].append((left, bottom))
    carried: dict[int, tuple[str, int]] = {}
    # calamine yields the empty rows above the values, but not the empty columns on their left.
    for number, row in enumerate(cells.iter_rows()):
        texts = margin + [_text(value, decimal) for value in row]
        carried = {column: each for column, each in carried.items() if each[1] >= number}
        for column, (text, _) in carried.items() if any(texts) else ():
            texts[column] = text
        for column, bottom in starts.get(number, ()):
            if column < len(texts) and texts[column]:
                carried[column] = (texts[column], bottom)
        yield [""] * len(texts) if number in facts.totals else texts


def _text(value: object, decimal: str) -> str:
    """Spell a cell's value, on one line and with all its digits, whatever its format shows."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return " ".join(str(value).splitlines()).strip()
