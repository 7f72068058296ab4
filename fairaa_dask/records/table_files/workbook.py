"""Writing tables as the sheets of an Excel workbook, in which no text becomes a formula."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from fairaa_dask.errors import InputError, required
from fairaa_dask.records.table_files.about import About
from fairaa_dask.records.table_files.cells import ADVICE, as_cells
from fairaa_dask.records.table_files.streamed import TITLE_ROWS
from fairaa_dask.storage.leases import work_folder

MOST_ROWS = 2**20 - 1
"""The rows that a sheet holds below its header."""
_MOST_COLUMNS = 2**14
_BATCH_ROWS = 10_000
_WIDTHS = (19, 50)
"""A column is as wide as its name, within these numbers of characters. A time needs the first."""
_OPTIONS = {
    "nan_inf_to_errors": True,
    "default_date_format": "yyyy-mm-dd hh:mm:ss",
    "constant_memory": True,
    "use_zip64": True,
}


def write_workbook(tables: Iterator[pa.Table], path: Path, about: About) -> None:
    """Write the table, the further sheets, and a last sheet that names the model."""
    import xlsxwriter

    sheets = {about.title: pa.concat_tables(tables), **about.sheets}
    if about.lines:
        sheets["about"] = pa.table({"About this workbook": about.lines})
    for title, table in sheets.items():
        if len(table) > MOST_ROWS or table.num_columns > _MOST_COLUMNS:
            raise InputError(
                f"The sheet {title!r} would have {len(table):,} rows and {table.num_columns:,} "
                f"columns, and Excel allows {MOST_ROWS:,} and {_MOST_COLUMNS:,}. {ADVICE}"
            )
    sheets = {title: as_cells(table) for title, table in sheets.items()}
    try:
        with (
            work_folder(None) as folder,
            xlsxwriter.Workbook(path, _OPTIONS | {"tmpdir": folder}) as book,
        ):
            book.set_properties({"comments": about.identity.line() if about.identity else ""})
            for title, table in sheets.items():
                _write_sheet(book, title, table)
    except xlsxwriter.exceptions.FileCreateError as error:
        raise OSError(str(error)) from error


def workbook_names(path: Path) -> list[str]:
    """Return the cells in the first rows of every sheet, among which are the columns' names."""
    calamine = required("python_calamine", "excel", f"Replacing {path}")
    with calamine.CalamineWorkbook.from_path(path) as book:
        sheets = (book.get_sheet_by_name(x, load_merged_cells=False) for x in book.sheet_names)
        rows, *others = (sheet.to_python(nrows=TITLE_ROWS) for sheet in sheets)
    # The further sheets of an export name every feature, and are no data.
    rows += [row for top in others if top and top[0][0] != "archetype" for row in top]
    return [str(cell).removesuffix(".0") for row in rows for cell in row]


def _write_sheet(book: Any, title: str, table: pa.Table) -> None:
    sheet, bold = book.add_worksheet(title), book.add_format({"bold": True})
    # By default Excel shows an ID of 12 digits as 1.2E+11, and reads an edited 007 as 7.
    whole, text = (book.add_format({"num_format": code}) for code in "0@")
    for place, field in enumerate(table.schema):
        form = (
            whole if pa.types.is_integer(field.type) else text if field.type == "string" else None
        )
        sheet.set_column(place, place, min(max(len(field.name) + 2, _WIDTHS[0]), _WIDTHS[1]), form)
        sheet.write_string(0, place, field.name, bold)
    sheet.freeze_panes(1, 0)
    # The general `write` takes some texts for formulas or links.
    writers = [sheet.write_string if x.type == "string" else sheet.write for x in table.schema]
    batches = (batch.to_pydict().values() for batch in table.to_batches(_BATCH_ROWS))
    for row, values in enumerate((x for batch in batches for x in zip(*batch, strict=True)), 1):
        for place, value in enumerate(values):
            if value is not None:
                writers[place](row, place, value)
