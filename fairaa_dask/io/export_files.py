"""Writing a stream of Arrow tables as one CSV, TSV or Parquet file."""

import itertools
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from fairaa_dask.errors import FairAAError, InputError, StoreError
from fairaa_dask.io.locations import Location, is_url, resolve

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def check_file(out: Location, *, overwrite: bool) -> Path:
    if is_url(resolve(out)):
        raise InputError(f"Tables are written to local files only, and {resolve(out)} is a URL.")
    path = Path(resolve(out))
    if not str(out).lower().endswith(SUFFIXES):
        raise InputError(f"The name {out} must end in one of {', '.join(SUFFIXES)}.")
    if path.exists() and not path.is_file():
        raise StoreError(f"{out} exists and is not a file, so it is never replaced.")
    if path.exists() and not overwrite:
        raise StoreError(f"{out} exists already. Replace it with --overwrite.")
    check_creatable(path.parent, out)
    return path


def check_creatable(folder: Path, what: Location) -> None:
    """Raise unless files can be made in `folder`, which need not exist yet."""
    nearest = next(each for each in (folder, *folder.parents) if each.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise StoreError(f"Cannot write {what}: {nearest} is not a writable folder.")


def write_file(tables: Iterator[pa.Table], out: Location, *, overwrite: bool) -> int:
    """Return the number of rows. The file appears only once it is whole."""
    path, name = check_file(out, overwrite=overwrite), str(out).lower()
    draft, first = path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex[:12]}.draft"), next(tables)
    tables = itertools.chain([first], tables)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with pa.output_stream(draft, "gzip" if name.endswith(".gz") else None) as stream:
            if name.endswith(".parquet"):
                rows = _write_parquet(tables, first.schema, stream)
            else:
                rows = _write_text(tables, "\t" if ".tsv" in name[-7:] else ",", stream)
        draft.replace(check_file(out, overwrite=overwrite))
    except OSError as error:
        if isinstance(error, FairAAError):
            raise
        raise StoreError(f"Cannot write {out}: {error}") from error
    finally:
        if draft.exists():
            draft.unlink()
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
        header = _inert(pa.array(table.column_names)).to_pylist()
        columns = [_for_spreadsheets(column) for column in table.columns]
        options = pyarrow.csv.WriteOptions(include_header=not number, delimiter=separator)
        pyarrow.csv.write_csv(pa.table(columns, names=header), stream, options)
        rows += len(table)
    return rows


def _for_spreadsheets(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_timestamp(column.type):  # with nine decimals of a second it would pass for text
        return pc.replace_substring_regex(column.cast(pa.string()), r"\.0+$", "")
    return _inert(column) if column.type == pa.string() else column


def _inert(texts: pa.Array) -> pa.Array:
    """An apostrophe in front keeps a spreadsheet from running text as a formula."""
    return pc.replace_substring_regex(texts, _FORMULA, r"'\1")
