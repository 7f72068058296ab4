"""Finding table files from paths, globs and folders, and opening them as text or for DuckDB."""

import glob
import gzip
import importlib
import os
import re
import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TextIO
from urllib.parse import unquote

import duckdb
from dask.system import CPU_COUNT

from fairaa_dask.errors import InputError, StoreError
from fairaa_dask.inputs.tables.other_formats import why_no_table
from fairaa_dask.storage.locations import Location, is_url

_TABLE = re.compile(r"\.((csv|tsv|tab)(\.gz)?|((snappy|zstd|gz)\.)?parquet|parq|pq)$", re.I)
_PLAIN_TEXT = re.compile(r"\.txt(\.gz)?$", re.I)
_WORKBOOK = re.compile(r"\.(xls[xmb]?|ods)$", re.I)
_STATISTICAL = re.compile(r"\.(dta|z?sav|xpt|sas7bdat)$", re.I)
_SUFFIXES = (_TABLE, _WORKBOOK, _PLAIN_TEXT, _STATISTICAL)
"""The names of tables. Of a folder's files, those of the first kind that it holds are read."""
_ARRAYS = re.compile(r"\.(zarr|zarr\.zip|nc4?|cdf|netcdf|h5|hdf5?|np[yz])$", re.I)
_ARCHIVE = re.compile(r"\.(zip|bz2|xz|zst|7z|rar|tar|tgz|tar\.gz)$", re.I)
_ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray")
_NETCDF_MAGIC = (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF")
_SPSS_MAGIC = (b"$FL2", b"$FL3")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_TABLE_LOGS = {
    "Delta Lake": "_delta_log",
    "Hudi": ".hoodie",
    "Iceberg": "metadata/*.metadata.json*",
}
"""What marks the folder of a table format in which a log says which rows still count."""


# Each thread holds its own buffers of the file, and more than this outrun the writer anyway.
_MAX_THREADS = 8


@dataclass(frozen=True)
class TableFile:
    """A local file of delimited text or Parquet, a workbook, or a file of Stata, SPSS or SAS."""

    path: Path
    partitions: tuple[tuple[str, str], ...] = ()
    """The columns that folders named `column=value` stand for."""
    original: Path | None = None
    """The user's file, if `path` is a copy of it in a format that DuckDB reads."""

    def __str__(self) -> str:
        return str(self.original or self.path)

    def read_from(self, copy: Path) -> "TableFile":
        """Return a file that has this one's name, and the content of `copy`."""
        return replace(self, path=copy, original=self.path)

    @property
    def is_workbook(self) -> bool:
        return bool(_WORKBOOK.search(self.path.name))

    @property
    def statistical_format(self) -> str:
        """The suffix that is usual for the file, if it is of Stata, SPSS or SAS, or empty."""
        if _magic(self.path) in _SPSS_MAGIC:
            return "sav"
        suffix = _STATISTICAL.search(self.path.name)
        return suffix[1].lower().removeprefix("z") if suffix else ""

    @property
    def is_parquet(self) -> bool:
        return _magic(self.path) == b"PAR1" or self.path.suffix.lower() == ".parquet"

    @property
    def is_gzipped(self) -> bool:
        return _magic(self.path).startswith(b"\x1f\x8b")

    def spellings(self) -> list[str]:
        """List what the file may be called as a group, from the shortest to its whole path."""
        parts = (self.original or self.path).absolute().parts
        tails = ["/".join(parts[-count:]) for count in range(1, len(parts))]
        stem = parts[-1]
        for suffix in (_WORKBOOK, _STATISTICAL, _TABLE, _PLAIN_TEXT):
            stem = suffix.sub("", stem)
        return [stem, *tails]


def is_table(path: Location) -> bool:
    """Whether `path` is a file, glob or folder of tables, and not a Zarr store or NetCDF file."""
    if is_url(_text(path)):
        return has_table_name(_text(path))
    place = Path(_text(path))
    if place.is_dir():
        return not _is_zarr(place) and any(has_table_name(file.name) for file in _walk(place))
    if place.is_file():
        return not _ARRAYS.search(place.name) and _magic(place) not in _NETCDF_MAGIC
    if matches := _matches(place):
        return is_table(matches[0])
    return place.exists() or has_table_name(place.name)


def find_files(inputs: Sequence[Location]) -> tuple[list[TableFile], list[str]]:
    """Return the files in the order given, and notes on a folder's files that are not read."""
    files: list[TableFile] = []
    notes: list[str] = []
    for given in inputs:
        if is_url(_text(given)):
            raise InputError(f"Tables are read from local files only. Download {given} first.")
        place = Path(_text(given))
        places = [place] if place.exists() else _matches(place)
        if not places:
            raise StoreError(f"There is no file at {given}.")
        root = place if place.exists() else _fixed_part(place)
        for found in places:
            paths = _tables_in(found, notes) if found.is_dir() else [found]
            files += [TableFile(path, _partitions(path, root)) for path in paths]
    _check(files)
    return files, notes


def file_labels(files: Sequence[TableFile], *, with_suffix: bool = False) -> list[str]:
    """Return the shortest names that tell the files apart."""
    spellings = [file.spellings()[with_suffix:] for file in files]
    for level in range(max(map(len, spellings))):
        labels = [options[min(level, len(options) - 1)] for options in spellings]
        if len(set(labels)) == len(labels):
            break
    return labels


def _check(files: Sequence[TableFile]) -> None:
    """Refuse files that are no readable tables, or that are given twice."""
    if not files:
        raise InputError("No table was given.")
    seen = set()
    for file in files:
        if not file.path.is_file():
            raise InputError(f"{file} is a pipe or a device. Save the table to a file first.")
        if not is_table(file.path):
            raise InputError(f"{file} holds arrays, not a table. `fairaa fit` reads it as it is.")
        if _ARCHIVE.search(file.path.name):
            raise InputError(f"{file} is packed, and only gzip is read. Unpack it first.")
        if not os.access(file.path, os.R_OK):
            raise StoreError(f"Cannot read {file}: permission denied.")
        if not file.path.stat().st_size:
            raise InputError(f"{file} is empty.")
        with open_text(file, "latin-1", newline="") as text:
            if why := why_no_table(file.path.name, text.read(256).encode("latin-1")):
                raise InputError(f"{file} {why}")
        if file.path.resolve() in seen:
            raise InputError(f"{file} is given twice, so its rows would count twice.")
        seen.add(file.path.resolve())
    _refuse_logged_tables(files)


def _refuse_logged_tables(files: Sequence[TableFile]) -> None:
    """Refuse a Parquet file that lies in a Delta Lake, Hudi or Iceberg table."""
    own_folders = {file.path.resolve().parent for file in files if file.is_parquet}
    for folder in sorted({above for own in own_folders for above in (own, *own.parents)}):
        for name, log in _TABLE_LOGS.items():
            if any(folder.glob(log)):
                raise InputError(
                    f"{folder} is a table in the {name} format, whose Parquet files also hold "
                    "deleted and outdated rows. Export its current rows to a Parquet or CSV file "
                    "outside that folder."
                )


def _tables_in(folder: Path, notes: list[str]) -> list[Path]:
    """List the tables in and below a folder, and add a note that names the other files."""
    if _is_zarr(folder):
        raise InputError(f"{folder} is a Zarr store, not a table. `fairaa fit` reads it as it is.")
    everything = sorted(_walk(folder), key=_natural)
    for pattern in _SUFFIXES:
        if tables := [path for path in everything if pattern.search(path.name)]:
            if others := [path.name for path in everything if not pattern.search(path.name)]:
                more = f" and {len(others) - 5} more" if len(others) > 5 else ""
                notes.append(f"Not read in {folder}: {', '.join(others[:5])}{more}.")
            return tables
    raise InputError(f"{folder} holds no file named like a table. Name the files themselves.")


def _walk(folder: Path) -> Iterator[Path]:
    """Yield every file but those that Spark, Excel and file managers leave beside the data."""
    for entry in folder.iterdir():
        if entry.name.startswith((".", "~$")):
            continue
        if entry.name.startswith("_") and not _TABLE.search(entry.name) and "=" not in entry.name:
            continue
        if not entry.is_dir():
            yield entry
        elif not _is_zarr(entry):
            yield from _walk(entry)


def _matches(pattern: Path) -> list[Path]:
    found = glob.glob(str(pattern), recursive=True)  # noqa: PTH207 (the pattern may be absolute)
    # Excel keeps ~$book.xlsx beside a workbook that is open.
    return sorted((x for x in map(Path, found) if not x.name.startswith("~$")), key=_natural)


def _fixed_part(pattern: Path) -> Path:
    """Return the deepest folder of a glob that has no wildcard."""
    return next(parent for parent in pattern.parents if not glob.has_magic(str(parent)))


def _partitions(path: Path, root: Path) -> tuple[tuple[str, str], ...]:
    """Return the column and value of each folder named `column=value` below `root`."""
    pairs = [part.split("=", 1) for part in path.relative_to(root).parts[:-1] if "=" in part]
    return tuple(
        (unquote(key), "" if value == _HIVE_NULL else unquote(value)) for key, value in pairs
    )


def _natural(path: Path) -> list[str | int]:
    """Sort part.2 before part.10, the order in which they were written."""
    pieces = re.split(r"([0-9]+)", str(path))
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def _text(location: Location) -> str:
    return os.path.expanduser(os.fspath(location).removeprefix("file://"))  # noqa: PTH111


def has_table_name(name: str) -> bool:
    """Whether the name ends like that of a table in any format."""
    return any(pattern.search(name) for pattern in _SUFFIXES)


def _is_zarr(folder: Path) -> bool:
    return any((folder / mark).exists() for mark in _ZARR_METADATA)


def _magic(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(4)
    except OSError:
        return b""


@contextmanager
def open_text(file: TableFile, encoding: str | None, newline: str | None) -> Iterator[TextIO]:
    """Open a file as text, gzipped or not, and explain a wrong encoding or damage."""
    codec = encoding or "utf-8-sig"
    try:
        if file.is_gzipped:
            with gzip.open(file.path, "rt", encoding=codec, newline=newline) as text:
                yield text
        else:
            with file.path.open(encoding=codec, newline=newline) as text:
                yield text
    except UnicodeError:
        raise wrong_encoding(file, encoding) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise StoreError(f"{file} is damaged or cut short: {error}") from error


def plain_copy(file: TableFile, encoding: str | None, lines: slice, copy: Path) -> None:
    """Write the file again in the one form that DuckDB always reads: UTF-8, with line feeds.

    Only `lines` are copied. Those above are left empty, so that line numbers hold.
    """
    with (
        open_text(file, encoding, newline=None) as text,
        copy.open("w", encoding="utf-8", newline="\n") as out,
    ):
        out.writelines("\n" for _ in islice(text, lines.start))
        if lines.stop is None:
            shutil.copyfileobj(text, out, 2**20)
        else:
            out.writelines(islice(text, lines.stop - lines.start))


def require(library: str, extra: str, file: TableFile) -> None:
    """Raise unless the optional library that reads `file` is installed."""
    try:
        importlib.import_module(library.replace("-", "_"))
    except ImportError as error:
        raise InputError(
            f"Reading {file} needs {library}. Run: pip install 'fairaa-dask[{extra}]'"
        ) from error


def wrong_encoding(file: TableFile, encoding: str | None) -> InputError:
    return InputError(
        f"{file} is not {encoding or 'UTF-8'} text. Name its encoding with --encoding, "
        "such as cp1252, latin-1 or utf-16."
    )


def connect(scratch: Path) -> duckdb.DuckDBPyConnection:
    """Start DuckDB so that it stays offline, keeps the rows' order and bounds its memory."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "enable_external_file_cache": False,
            "preserve_insertion_order": True,
            "temp_directory": str(scratch / "duckdb"),
            "threads": min(_MAX_THREADS, CPU_COUNT),
        }
    )
    connection.sql("SET enable_progress_bar = false")
    connection.sql("SET streaming_buffer_size = '64MB'")
    return connection


def literal_path(path: Path) -> str:
    """Escape a path, since DuckDB takes it for a glob and data[1].csv would read data1.csv."""
    return glob.escape(str(path.absolute()))
