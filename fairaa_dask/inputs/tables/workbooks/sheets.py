"""One sheet of a workbook, whose values calamine reads, written as CSV."""

import csv
import datetime
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import python_calamine as calamine
from xlsxwriter.utility import xl_range, xl_rowcol_to_cell

from fairaa_dask.errors import InputError, StoreError
from fairaa_dask.inputs.encoder import fold
from fairaa_dask.inputs.encoder.plan import first_counts
from fairaa_dask.inputs.encoder.wording import listed
from fairaa_dask.inputs.tables.source import Roles, TableFile
from fairaa_dask.inputs.tables.text import TextSource
from fairaa_dask.inputs.tables.text.rows import are_numbers
from fairaa_dask.inputs.tables.workbooks.sheet_facts import Cell, SheetFacts, facts_of
from fairaa_dask.storage.format import reading

_POINTED = re.compile(r"\s*[-+]?((?P<doubtful>[1-9][0-9]{0,2}\.[0-9]{3})|[0-9]*\.[0-9]+)\s*")
"""A number with a point, which in 1.234 may also separate thousands."""


class Sheet:
    """The sheet that is `wanted`, by name or by number from 1, or else the one with numbers."""

    def __init__(self, file: TableFile, wanted: str | None) -> None:
        with reading(f"{file} as a workbook"), file.path.open("rb") as stream:
            try:
                book = calamine.CalamineWorkbook.from_filelike(stream)
            except calamine.CalamineError as error:
                raise StoreError(
                    f"{file} is damaged, has a password, or is no workbook. Save it again without "
                    "a password or, if it is text, rename it to .csv."
                ) from error
            self.cells, self.facts = _choose(file, book, wanted)
        self.place = f"the sheet {self.cells.name!r} of {file}"
        self.is_alone = len(book.sheet_names) == 1
        self.merged: dict[Cell, Cell] = {}
        """The first and the last cell of each merged range that has a value."""
        self.left = (self.cells.start or (0, 0))[1]
        """The empty columns that calamine leaves out. It does yield the empty rows at the top."""
        if not self.cells.start:
            raise InputError(f"The sheet {self.cells.name!r} of {file} is empty.")

    def write(self, copy: Path, decimal: str) -> None:
        """Write the sheet as CSV, in which line n is row n, and an error value is a gap."""
        with copy.open("w", encoding="utf-8", newline="") as text:
            csv.writer(text).writerows(self._rows(decimal))

    def _rows(self, decimal: str) -> Iterator[Iterable[str]]:
        """Yield each row as text. A cell merged down a column counts in each of its rows."""
        ranges = dict(self.cells.merged_cell_ranges or ())
        carried: dict[int, tuple[str, int]] = {}
        for row, values in enumerate(self.cells.iter_rows()):
            texts = {column: _text(x, decimal) for column, x in enumerate(values, self.left)}
            for column, text in texts.items():
                if text and (end := ranges.get((row, column))):
                    self.merged[row, column] = end
                    carried |= {column: (text, end[0])} if end[1] == column else {}
            if any(texts.values()):
                texts |= {column: text for column, (text, last) in carried.items() if row <= last}
            yield () if row in self.facts.totals else texts.values()

    def doubtful_number(self, source: TextSource, roles: Roles) -> str | None:
        """Find a number such as 1.234 that is stored as text, unless another shows a decimal point.

        In the copy it would pass for a true number, whose point is beyond doubt.
        """
        names = source.names[: source.body.width]
        used = [n for n, x in enumerate(names) if roles.may_use(x) and fold(x) not in roles.others]
        numeric = [n for n in used if first_counts([source], names[n]).is_numeric]
        found = None
        for row in islice(self.cells.iter_rows(), source.body.start, source.body.end):
            texts = (row[n] for n in numeric if isinstance(row[n], str))
            for number in filter(None, map(_POINTED.fullmatch, texts)):
                if not number["doubtful"]:
                    return None
                found = found or number["doubtful"]
        return found

    def checked(self, source: TextSource, roles: Roles) -> TextSource:
        """Refuse cells without a clear value in the columns in use, and add the sheet's notes."""
        facts, place = self.facts, self.place
        rows = range(source.body.start, source.body.end or 2**31)
        names = dict(enumerate(source.names[: source.body.width], self.left))
        unnamed = {n for n, name in names.items() if source.is_unnamed(name)}
        used = {n for n, x in names.items() if (roles.names if n in unnamed else roles.may_use)(x)}

        def in_use(cell: Cell) -> bool:
            return cell[0] in rows and cell[0] not in facts.totals and cell[1] in used

        for (top, left), (bottom, right) in self.merged.items():
            spanned = set(range(left, right + 1))
            is_unclear = top in rows or (top == rows.start - 1 and spanned & unnamed)
            if is_unclear and left < right and spanned & used and top not in facts.totals:
                raise InputError(
                    f"The cells {xl_range(top, left, bottom, right)} in {place} are merged across "
                    "columns. Give each column a cell of its own, or delete the row if it is a "
                    "note or a heading."
                )
        if cell := next(filter(in_use, facts.uncalculated), None):
            raise InputError(
                f"The cell {xl_rowcol_to_cell(*cell)} in {place} has a formula that was never "
                "calculated. Open the workbook in a spreadsheet program and save it, or leave "
                f"{names[cell[1]]!r} out with `exclude`."
            )

        notes, warnings = [f"Read {place}."] * (not self.is_alone), list(source.warnings)
        if any(in_use(last) and first[1] == last[1] for first, last in self.merged.items()):
            notes.append(f"Cells that are merged down a column of {place} count in each row.")
        if facts.totals:
            notes.append(f"Skipped row {min(facts.totals) + 1:,} of {place} as its totals.")
        if hidden := facts.hidden_rows:
            warnings.append(f"The hidden or filtered rows of {place} ({hidden:,}) are read too.")
        return replace(source, notes=(*notes, *source.notes), warnings=tuple(warnings))


def _choose(file: TableFile, book: Any, wanted: str | None) -> tuple[Any, SheetFacts]:
    sheets = [x for x in book.sheets_metadata if x.typ == calamine.SheetTypeEnum.WorkSheet]
    titles = [x.name for x in sheets if x.visible == calamine.SheetVisibleEnum.Visible]
    if wanted is not None:
        known = {str(number): title for number, title in enumerate(titles, 1)}
        known |= {fold(each.name): each.name for each in sheets}
        if fold(str(wanted)) not in known:
            names = listed((each.name for each in sheets), 20)
            raise InputError(f"{file} has no sheet {wanted!r}. Its sheets are {names}.")
        titles = [known[fold(str(wanted))]]
    # The facts come first, since they tell of a sheet that is too large to load.
    facts = {title: facts_of(file, title) for title in titles}
    loaded = [book.get_sheet_by_name(title, load_merged_cells=True) for title in titles]
    filled = list(filter(_holds_numbers, loaded)) or [x for x in loaded if x.start] or loaded[:1]
    if len(filled) > 1:
        names = listed((each.name for each in filled), 20)
        raise InputError(f"{file} has several sheets: {names}. Choose one with `sheet`.")
    return filled[0], facts[filled[0].name]


def _holds_numbers(cells: Any) -> bool:
    return any(are_numbers([_text(x, ".") for x in row]).any() for row in cells.iter_rows())


def _text(value: object, decimal: str) -> str:
    """Spell a cell's value, on one line and with all its digits, whatever its format shows."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return " ".join(str(value).splitlines()).strip()
