"""Damage to a table file that DuckDB would read past, as it checks no checksum."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import pyarrow.parquet as pq

from fairaa_dask.errors import StoreError
from fairaa_dask.io.stores import reading
from fairaa_dask.io.tables.files import TableFile
from fairaa_dask.io.tables.source import Source
from fairaa_dask.io.tables.text import open_text

# Small enough to stay in the processor's cache.
_BLOCK_SIZE = 2**18


def checked(source: Source, columns: Sequence[str]) -> Source:
    """Read a text file to its end, or the `columns` of a Parquet file, and raise at any damage.

    Reading checks a gzip's CRC. The source that is returned knows whether its digits are plain.
    """
    if (dialect := source.dialect) is None:
        _check_pages(source, columns)
        return source
    plain, last = not source.constants, ""
    for number, block in enumerate(_blocks(source.file, dialect.encoding)):
        # One NUL amid the text is a stray character. A run of them stands for lost bytes.
        if "\0" in block and "\0\0" in last + block:
            raise _has_nuls(source.file, dialect.encoding)
        last = block[-1]
        has_header = number == 0 and dialect.skip > 0
        rows = re.split(r"\r\n?|\n", block, maxsplit=dialect.skip)[-1] if has_header else block
        plain = plain and "_" not in rows and "+" not in rows
    if last == "\0":
        raise _has_nuls(source.file, dialect.encoding)
    return replace(source, plain_digits=plain)


def _has_nuls(file: TableFile, encoding: str | None) -> StoreError:
    line = 1
    for block in _blocks(file, encoding):
        before, found, _ = block.partition("\0")
        line += before.count("\n")
        if found:
            break
    return StoreError(
        f"{file} has NUL bytes from line {line:,}, as a crash or an unfinished copy leaves, so "
        "rows may be lost. Copy or save the file again."
    )


def _blocks(file: TableFile, encoding: str | None) -> Iterator[str]:
    # Latin-1 passes the bytes of UTF-8 through as they are. DuckDB judges those.
    with open_text(file, encoding or "latin-1", newline="\n") as text:
        yield from iter(partial(text.read, _BLOCK_SIZE), "")


def _check_pages(source: Source, columns: Sequence[str]) -> None:
    with reading(f"{source.file} as Parquet"), source.file.path.open("rb") as stream:
        parquet = pq.ParquetFile(stream, page_checksum_verification=True, buffer_size=_BLOCK_SIZE)
        names = parquet.schema_arrow.names
        if used := [names[place] for place in map(source.place, columns) if place < len(names)]:
            parquet.scan_contents(used)
