"""Damage to a table file that DuckDB would read past, as it checks no checksum."""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow.parquet as pq

from fairaa_dask.errors import StoreError
from fairaa_dask.io.stores import reading
from fairaa_dask.io.tables.files import TableFile
from fairaa_dask.io.tables.source import Source
from fairaa_dask.io.tables.text import open_text

# Small enough to stay in the processor's cache.
_BLOCK_SIZE = 2**18


def check_intact(source: Source, columns: Sequence[str]) -> None:
    """Read a text file to its end, or the `columns` of a Parquet file, and raise at any damage."""
    if source.dialect:
        _check_text(source.file, source.dialect.encoding)
    else:
        _check_pages(source, columns)


def _check_text(file: TableFile, encoding: str | None) -> None:
    """Refuse NULs, which a crash leaves in place of lost rows. Reading checks a gzip's CRC."""
    if not any("\0" in block for block in _blocks(file, encoding)):
        return
    line = 1
    for block in _blocks(file, encoding):
        before, found, _ = block.partition("\0")
        line += before.count("\n")
        if found:
            break
    raise StoreError(
        f"{file} has NUL bytes in line {line:,}, as a crash or an unfinished copy leaves, so rows "
        "may be lost. Copy or save the file again."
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
