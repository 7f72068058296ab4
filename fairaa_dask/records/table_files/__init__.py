"""Writing a table to a file, in the format that its name stands for. A user's text stays text.

To add a format, write a function that writes its files, and list it in `WRITERS`.
"""

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fairaa_dask.errors import FairAAError, InputError, StoreError, required
from fairaa_dask.records.table_files.about import About
from fairaa_dask.records.table_files.cells import ADVICE
from fairaa_dask.records.table_files.spss import spss_names, write_spss
from fairaa_dask.records.table_files.streamed import (
    parquet_names,
    text_names,
    write_parquet,
    write_text,
)
from fairaa_dask.records.table_files.workbook import MOST_ROWS, workbook_names, write_workbook
from fairaa_dask.storage.codec import free_name
from fairaa_dask.storage.files import attempting, check_creatable
from fairaa_dask.storage.leases import replacing_as_owner
from fairaa_dask.storage.locations import Location, is_url, resolve

Columns = Iterable[tuple[str, Any]]
"""A table's columns, as pairs of a name and values."""


class Writer(NamedTuple):
    """How the files of one format are written."""

    write: Callable[[Iterator[pa.Table], Path, About], None]
    """Takes the table in blocks of rows, of which there is at least one."""
    names: Callable[[Path], list[str]]
    """Reads the columns' names from an existing file, which may be a user's data."""
    needs: tuple[str, str] | None = None
    """An optional library, and the extra that installs it."""
    most_rows: float = np.inf
    has_sheets: bool = False


WRITERS = {
    ".csv": Writer(partial(write_text, sep=",", compression=None), text_names),
    ".tsv": Writer(partial(write_text, sep="\t", compression=None), text_names),
    ".csv.gz": Writer(partial(write_text, sep=",", compression="gzip"), text_names),
    ".tsv.gz": Writer(partial(write_text, sep="\t", compression="gzip"), text_names),
    ".parquet": Writer(write_parquet, parquet_names),
    ".xlsx": Writer(write_workbook, workbook_names, ("xlsxwriter", "excel"), MOST_ROWS, True),
    ".sav": Writer(write_spss, spss_names, ("pyreadstat", "spss")),
}
SUFFIXES = tuple(WRITERS)


def writer_of(out: Location) -> Writer:
    """Return the writer that the end of a file's name stands for."""
    for suffix, writer in WRITERS.items():
        if str(out).lower().endswith(suffix):
            return writer
    raise InputError(f"The name {out} must end in one of {', '.join(SUFFIXES)}.")


def check_file(out: Location, *, overwrite: bool, rows: int = 0) -> Path:
    """Return the path of `out`, or raise if a table of that many `rows` cannot be written there."""
    writer = writer_of(out)
    if writer.needs:
        required(*writer.needs, f"Writing {out}")
    if rows > writer.most_rows:
        raise InputError(f"{out} can hold {writer.most_rows:,} rows, not {rows:,}. {ADVICE}")
    return writable_path(out, overwrite=overwrite)


def writable_path(out: Location, *, overwrite: bool) -> Path:
    """Return the path of `out`, or raise if no file may be written there."""
    if is_url(resolve(out)):
        raise InputError(f"Exports are written to local files only, and {resolve(out)} is a URL.")
    if (path := Path(resolve(out))).exists() and not path.is_file():
        raise StoreError(f"{out} exists and is not a file, so it is never replaced.")
    if path.exists() and not overwrite:
        raise StoreError(f"{out} exists already. Replace it with `overwrite=True`.")
    check_creatable(path.parent, out)
    return path


def column_names(path: Path) -> list[str]:
    """Return what may be the names of an existing file's columns, or none if it is damaged."""
    read = writer_of(path).names if path.name.lower().endswith(SUFFIXES) else text_names
    try:
        return read(path)
    except FairAAError:
        raise
    except Exception:  # each library has its own errors
        return []


def table_of(before: Columns, theirs: Columns, after: Columns = ()) -> pa.Table:
    """Put the user's columns between ours. A name of theirs that is taken gains an underscore."""
    columns, last = dict(before), dict(after)
    for name, values in theirs:
        columns[free_name(name, ChainMap(columns, last))] = values
    return pa.table({name: arrow_column(values) for name, values in (columns | last).items()})


def frame_table(frame: pd.DataFrame) -> pa.Table:
    """Convert the columns of a frame, without its index."""
    return table_of(
        (
            (str(name), pa.array(x) if isinstance(x.dtype, pd.Int64Dtype) else x.to_numpy())
            for name, x in frame.items()
        ),
        (),
    )


def arrow_column(values: Any) -> pa.Array:
    """Convert an array of shape (rows,) to Arrow."""
    if not isinstance(values, np.ndarray):
        return values
    if values.dtype.kind in "OSTU":
        return pa.array(list(map(str, values.tolist())), pa.string())
    return pa.array(values, from_pandas=True)  # NaN becomes an empty cell


def write_tables(
    tables: Iterator[pa.Table], out: Location, *, overwrite: bool, about: About | None = None
) -> int:
    """Write a stream of tables as one file, atomically, and return the number of rows."""
    path, sizes = check_file(out, overwrite=overwrite), []

    def counted() -> Iterator[pa.Table]:
        for table in tables:
            sizes.append(len(table))
            yield table

    with attempting(f"write {out}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing_as_owner(path) as draft:
            writer_of(out).write(counted(), draft, about or About())
            check_file(out, overwrite=overwrite)  # a file may have appeared there meanwhile
    return sum(sizes)
