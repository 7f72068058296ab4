"""Writing CSV, TSV and Parquet files with Arrow, a block of rows at a time."""

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from fairaa_dask.records.table_files.about import About

TITLE_ROWS = 20
"""A header is looked for in this many rows, since titles may stand above it."""
_HEADER_BYTES = 2**24
"""Enough for the header of the widest table."""
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
"""Matches the start of a text that a spreadsheet would run as a formula."""


def write_parquet(tables: Iterator[pa.Table], path: Path, about: About) -> None:
    """Write a Parquet file, with the model's identity as JSON under the key "fairaa"."""
    first = next(tables)
    texts = [field.name for field in first.schema if field.type == pa.string()]
    metadata = {"fairaa": json.dumps(asdict(about.identity))} if about.identity else {}
    schema = first.schema.with_metadata(metadata)
    with pyarrow.parquet.ParquetWriter(path, schema, use_dictionary=texts) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table.cast(schema))


def write_text(
    tables: Iterator[pa.Table], path: Path, about: About, *, sep: str, compression: str | None
) -> None:
    """Write delimited text, which has no place for anything but the table."""
    with pa.output_stream(path, compression) as stream:
        for number, table in enumerate(tables):
            header = _without_formulas(pa.array(table.column_names)).to_pylist()
            columns = [_for_spreadsheets(column) for column in table.columns]
            options = pyarrow.csv.WriteOptions(include_header=not number, delimiter=sep)
            pyarrow.csv.write_csv(pa.table(columns, names=header), stream, options)


def parquet_names(path: Path) -> list[str]:
    """Return the names of a Parquet file's columns."""
    return list(pyarrow.parquet.read_schema(path).names)


def text_names(path: Path) -> list[str]:
    """Return the fields in the first lines of a text file, among which are its columns' names."""
    with pa.input_stream(path) as stream:
        lines = stream.read(_HEADER_BYTES).splitlines()[:TITLE_ROWS]
    start = b"\n".join(lines).decode("utf-8-sig", "replace")
    return [name.strip('" ') for name in re.split("[,;|\t\n]", start)]


def times_as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Spell times without needless decimals, with which a spreadsheet would not know them."""
    return pc.replace_substring_regex(column.cast(pa.string()), r"\.0+$", "")


def _for_spreadsheets(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert a column so that a spreadsheet reads its times as times and its text as text."""
    if pa.types.is_timestamp(column.type):
        return times_as_text(column)
    return _without_formulas(column) if column.type == pa.string() else column


def _without_formulas(texts: pa.Array) -> pa.Array:
    """Put an apostrophe before each text that a spreadsheet would run as a formula."""
    return pc.replace_substring_regex(texts, _FORMULA, r"'\1")
