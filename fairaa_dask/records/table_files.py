"""Writing a table as a CSV, TSV or Parquet file, in which a user's text stays text."""

import itertools
import re
from collections import ChainMap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from fairaa_dask.errors import InputError, StoreError
from fairaa_dask.storage.codec import free_name
from fairaa_dask.storage.files import attempting, check_creatable
from fairaa_dask.storage.leases import replacing_as_owner
from fairaa_dask.storage.locations import Location, is_url, resolve

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
"""Matches the start of a text that a spreadsheet would run as a formula."""
_HEADER_BYTES = 2**24
"""Enough for the header of the widest table."""

Columns = Iterable[tuple[str, Any]]
"""A table's columns, as pairs of a name and values."""


def check_file(out: Location, *, overwrite: bool) -> Path:
    """Return the path of `out`, or raise if a table may not be written there."""
    if is_url(resolve(out)):
        raise InputError(f"Tables are written to local files only, and {resolve(out)} is a URL.")
    path = Path(resolve(out))
    if not str(out).lower().endswith(SUFFIXES):
        raise InputError(f"The name {out} must end in one of {', '.join(SUFFIXES)}.")
    if path.exists() and not path.is_file():
        raise StoreError(f"{out} exists and is not a file, so it is never replaced.")
    if path.exists() and not overwrite:
        raise StoreError(f"{out} exists already. Replace it with `overwrite=True`.")
    check_creatable(path.parent, out)
    return path


def column_names(path: Path) -> list[str]:
    """Return the names in the header of an existing table file, or none if it is unreadable."""
    try:
        if path.suffix.lower() == ".parquet":
            return list(pyarrow.parquet.read_schema(path).names)
        with pa.input_stream(path) as stream:
            start = stream.read(_HEADER_BYTES).decode("utf-8-sig", "replace")
    except (OSError, pa.ArrowException):
        return []
    return [name.strip('" \r') for name in re.split("[,;|\t]", start.partition("\n")[0])]


def table_of(before: Columns, theirs: Columns, after: Columns = ()) -> pa.Table:
    """Put the user's columns between ours. A name of theirs that is taken gains an underscore."""
    columns, last = dict(before), dict(after)
    for name, values in theirs:
        columns[free_name(name, ChainMap(columns, last))] = values
    return pa.table({name: arrow_column(values) for name, values in (columns | last).items()})


def arrow_column(values: Any) -> pa.Array:
    """Convert an array of shape (rows,) to Arrow."""
    if not isinstance(values, np.ndarray):
        return values
    if values.dtype.kind in "OSTU":
        return pa.array(list(map(str, values.tolist())), pa.string())
    return pa.array(values, from_pandas=True)  # NaN becomes an empty cell


def write_tables(tables: Iterator[pa.Table], out: Location, *, overwrite: bool) -> int:
    """Write a stream of tables as one file, atomically, and return the number of rows."""
    path, name, first = check_file(out, overwrite=overwrite), str(out).lower(), next(tables)
    tables = itertools.chain([first], tables)
    with attempting(f"write {out}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing_as_owner(path) as draft:
            with pa.output_stream(draft, "gzip" if name.endswith(".gz") else None) as stream:
                if name.endswith(".parquet"):
                    rows = _write_parquet(tables, first.schema, stream)
                else:
                    rows = _write_text(tables, "\t" if ".tsv" in name[-7:] else ",", stream)
            check_file(out, overwrite=overwrite)  # a file may have appeared there meanwhile
    return rows


def _write_parquet(tables: Iterator[pa.Table], schema: pa.Schema, stream: pa.NativeFile) -> int:
    rows, texts = 0, [field.name for field in schema if field.type == pa.string()]
    with pyarrow.parquet.ParquetWriter(stream, schema, use_dictionary=texts) as writer:
        for table in tables:
            writer.write_table(table.cast(schema))
            rows += len(table)
    return rows


def _write_text(tables: Iterator[pa.Table], separator: str, stream: pa.NativeFile) -> int:
    rows = 0
    for number, table in enumerate(tables):
        header = _without_formulas(pa.array(table.column_names)).to_pylist()
        columns = [_for_spreadsheets(column) for column in table.columns]
        options = pyarrow.csv.WriteOptions(include_header=not number, delimiter=separator)
        pyarrow.csv.write_csv(pa.table(columns, names=header), stream, options)
        rows += len(table)
    return rows


def _for_spreadsheets(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert a column so that a spreadsheet reads its times as times and its text as text."""
    if pa.types.is_timestamp(column.type):  # with nine decimals of a second it would pass for text
        return pc.replace_substring_regex(column.cast(pa.string()), r"\.0+$", "")
    return _without_formulas(column) if column.type == pa.string() else column


def _without_formulas(texts: pa.Array) -> pa.Array:
    """Put an apostrophe before each text that a spreadsheet would run as a formula."""
    return pc.replace_substring_regex(texts, _FORMULA, r"'\1")
