"""Reading a sheet of a workbook through a copy of it as CSV.

`sheets` writes the copy, and `sheet_facts` finds in an .xlsx file what calamine does not tell.
"""

from dataclasses import replace
from pathlib import Path

from fairaa_dask.errors import InputError, required
from fairaa_dask.inputs.encoder import Encoder
from fairaa_dask.inputs.encoder.entries.numbers import two_readings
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
    roles = Roles.of(options, encoder, source.names)
    if not options.decimal:
        mark = decimal_mark(source, options, encoder, words_only=True)
        asks = not mark and (encoder or options).infers
        if text := asks and sheet.doubtful_number(source, roles):
            mark = encoder.form.decimal if encoder else None
            if not mark:
                raise InputError(f"In {sheet.place}, the text {two_readings(text, source)}")
        if mark == ",":
            source = written(",")  # the sheet's true numbers must be written as its text is
    return sheet.checked(source, roles)
