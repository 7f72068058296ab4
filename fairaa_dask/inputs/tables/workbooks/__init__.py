"""Reading a sheet of a workbook through a copy of it as CSV.

`sheets` writes the copy, and `sheet_facts` finds in an .xlsx file what calamine does not tell.
"""

from dataclasses import replace
from pathlib import Path

from fairaa_dask.errors import required
from fairaa_dask.inputs.encoder import Encoder
from fairaa_dask.inputs.encoder.entries.spellings import decimal_mark
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.tables.source import Roles, Source, TableFile
from fairaa_dask.inputs.tables.text import TextSource, open_delimited


def open_workbook(
    file: TableFile, options: TableOptions, encoder: Encoder | None, copy: Path
) -> Source:
    """Open the sheet that the options name, or the only visible one that holds numbers."""
    for library in ("python_calamine", "xlsxwriter"):
        required(library, "excel", f"Reading {file}")
    from fairaa_dask.inputs.tables.workbooks.sheets import Sheet

    def written(decimal: str | None) -> TextSource:
        sheet.write(copy, decimal or ".")
        form = replace(options, encoding="utf-8", sep=",", decimal=decimal)
        return open_delimited(file.read_from(copy), form, encoder, copy)

    sheet = Sheet(file, options.sheet)
    source = written(options.decimal)
    if not options.decimal and decimal_mark(source, options, encoder, words_only=True) == ",":
        source = written(",")  # the sheet's true numbers must be written as its text is
    return sheet.checked(source, Roles.of(options, encoder, source.names))
