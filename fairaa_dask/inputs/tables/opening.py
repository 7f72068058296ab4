"""The formats of table files, and opening a file in any of them as a `Source`.

To add a format, write a function that opens a file as a `Source`, and list it in `TABLE_FORMATS`.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from fairaa_dask.inputs.encoder import Encoder, fold
from fairaa_dask.inputs.encoder.entries.spellings import with_spelling
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.tables.parquet import open_parquet
from fairaa_dask.inputs.tables.source import Source, TableFile
from fairaa_dask.inputs.tables.statistical import SPSS_SIGNATURES, open_statistical
from fairaa_dask.inputs.tables.surveys import tool_columns
from fairaa_dask.inputs.tables.text import open_delimited
from fairaa_dask.inputs.tables.workbooks import open_workbook


class TableFormat(NamedTuple):
    """How the files of a format are recognised and opened."""

    suffix: str
    """A regular expression for the end of their names."""
    open: Callable[[TableFile, TableOptions, Encoder | None, Path], Source]
    """Takes the file, the options, the encoder of a model if any, and a path for a copy."""
    rank: int
    """Of a folder's files, those of the lowest rank are read."""
    signatures: tuple[bytes, ...] = ()
    """First bytes that show the format under any name."""


TABLE_FORMATS = (
    TableFormat(r"(csv|tsv|tab)(\.gz)?", open_delimited, 0),
    TableFormat(r"((snappy|zstd|gz)\.)?parquet|parq|pq", open_parquet, 0, (b"PAR1",)),
    TableFormat(r"xls[xmb]?|ods", open_workbook, 1),
    TableFormat(r"txt(\.gz)?", open_delimited, 2),
    TableFormat(r"dta|z?sav|xpt|sas7bdat", open_statistical, 3, SPSS_SIGNATURES),
)


def format_named(name: str) -> TableFormat | None:
    """Return the format that the end of a file's name stands for, if any."""
    return next((x for x in TABLE_FORMATS if re.search(rf"\.({x.suffix})$", name, re.I)), None)


def open_source(
    file: TableFile, options: TableOptions, encoder: Encoder | None, scratch: Path
) -> Source:
    """Open a file as the options say, or as an encoder remembers. Any unknown file is text."""
    signature = file.signature
    signed = (each for each in TABLE_FORMATS if signature in each.signatures)
    found = next(signed, format_named(file.path.name) or TABLE_FORMATS[0])
    na = (*(encoder.form.na if encoder else ()), *options.na)
    source = found.open(file, replace(options, na=na), encoder, scratch / uuid4().hex)
    # Old exports of Qualtrics call the tool's columns V1, V2, …, and name them in the second row.
    titles = {
        source.about(name).description if re.fullmatch(r"V[0-9]+", name) else name: name
        for name in source.names
    }
    added = {
        fold(titles[title]): replace(source.about(titles[title]), origin=origin)
        for title, origin in tool_columns(list(titles)).items()
    }
    return with_spelling(replace(source, metadata={**source.metadata, **added}), options, encoder)
