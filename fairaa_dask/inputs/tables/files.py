"""Finding table files from paths, globs and folders."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from fairaa_dask.errors import InputError, StoreError
from fairaa_dask.inputs.encoder.wording import listed
from fairaa_dask.inputs.grids.netcdf import is_netcdf
from fairaa_dask.inputs.tables.opening import format_named
from fairaa_dask.inputs.tables.other_formats import why_no_table
from fairaa_dask.inputs.tables.source import TableFile
from fairaa_dask.inputs.zarr_stores import NODE_METADATA
from fairaa_dask.storage.locations import Location, is_url

_ARRAYS = re.compile(r"\.(zarr|zarr\.zip|nc4?|cdf|netcdf|h5|hdf5?|np[yz])$", re.I)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_TABLE_LOGS = {
    "Delta Lake": "_delta_log",
    "Hudi": ".hoodie",
    "Iceberg": "metadata/*.metadata.json*",
}
"""What marks the folder of a table format in which a log says which rows still count."""


def is_table(path: Location) -> bool:
    """Whether `path` is a file, glob or folder of tables, and not a Zarr store or NetCDF file."""
    if is_url(_text(path)):
        return has_table_name(_text(path))
    place = Path(_text(path))
    if place.is_dir():
        return not _is_zarr(place) and any(has_table_name(file.name) for file in _walk(place))
    if place.is_file():
        return not _ARRAYS.search(place.name) and not is_netcdf(place)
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


def spellings(file: TableFile) -> list[str]:
    """List what a file may be called as a group, from the shortest to its whole path."""
    parts = Path(str(file)).absolute().parts
    found = format_named(parts[-1])
    stem = re.sub(rf"\.({found.suffix})$", "", parts[-1], flags=re.I) if found else parts[-1]
    return [stem, *("/".join(parts[-count:]) for count in range(1, len(parts)))]


def file_labels(files: Sequence[TableFile], *, with_suffix: bool = False) -> list[str]:
    """Return the shortest names that tell the files apart."""
    choices = [spellings(file)[with_suffix:] for file in files]
    for level in range(max(map(len, choices))):
        labels = [options[min(level, len(options) - 1)] for options in choices]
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
        if not os.access(file.path, os.R_OK):
            raise StoreError(f"Cannot read {file}: permission denied.")
        if not is_table(file.path):
            raise InputError(f"{file} holds arrays, not a table. `fairaa fit` reads it as it is.")
        if not file.path.stat().st_size:
            raise InputError(f"{file} is empty.")
        with file.open_text("latin-1") as text:
            if why := why_no_table(file.path.name, text.read(256).encode("latin-1")):
                raise InputError(f"{file} {why}")
        if file.path.resolve() in seen:
            raise InputError(f"{file} is given twice, so its rows would count twice.")
        seen.add(file.path.resolve())
    _refuse_logged_tables(files)


def _refuse_logged_tables(files: Sequence[TableFile]) -> None:
    """Refuse a Parquet file that lies in a Delta Lake, Hudi or Iceberg table."""
    own_folders = {file.path.resolve().parent for file in files if file.signature == b"PAR1"}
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
    ranks = {path: found.rank for path in everything if (found := format_named(path.name))}
    if not ranks:
        raise InputError(f"{folder} holds no file named like a table. Name the files themselves.")
    lowest = min(ranks.values())
    if others := [path.name for path in everything if ranks.get(path) != lowest]:
        notes.append(f"Not read in {folder}: {listed(others, 5, str)}.")
    return [path for path, rank in ranks.items() if rank == lowest]


def _walk(folder: Path) -> Iterator[Path]:
    """Yield every file but those that Spark, Excel and file managers leave beside the data."""
    for entry in folder.iterdir():
        if entry.name.startswith((".", "~$")):
            continue
        if re.fullmatch("_[^=]*", entry.name) and not has_table_name(entry.name):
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
    return format_named(name) is not None


def _is_zarr(folder: Path) -> bool:
    return any((folder / mark).exists() for mark in NODE_METADATA)
