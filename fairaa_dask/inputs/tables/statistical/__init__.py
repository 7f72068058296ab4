"""Reading a file of Stata, SPSS or SAS through a copy of it as a Parquet file of text.

pyreadstat reads the values, and gives declared missing codes as gaps. `value_labels` decides
whether a labelled variable is written as its codes or as its labels.
"""

import codecs
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fairaa_dask.errors import InputError, StoreError, required
from fairaa_dask.inputs.encoder import Encoder, fold
from fairaa_dask.inputs.encoder.defaults import has_id_name
from fairaa_dask.inputs.encoder.entries import Spelling
from fairaa_dask.inputs.encoder.metadata import ColumnMetadata
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.tables.parquet import open_parquet
from fairaa_dask.inputs.tables.source import Roles, Source, TableFile
from fairaa_dask.inputs.tables.statistical.value_labels import (
    LabelledVariable,
    findings,
    scales_among,
)
from fairaa_dask.storage.format import reading

SPSS_SIGNATURES = (b"$FL2", b"$FL3")
_READERS = {
    "dta": ("Stata", "read_dta"),
    "sav": ("SPSS", "read_sav"),
    "xpt": ("SAS", "read_xport"),
    "sas7bdat": ("SAS", "read_sas7bdat"),
}
_BATCH_ENTRIES = 4_000_000
"""Bounds the memory. Each batch of a compressed file unpacks the rows before it again."""
_TRANSPORT_RECORD = 80
"""A SAS transport file does not state its rows, but consists of whole records of this size."""


def open_statistical(
    file: TableFile, options: TableOptions, encoder: Encoder | None, copy: Path
) -> Source:
    """Write a file to `copy` as Parquet, and open that with what the file says of its variables."""
    kind = "sav" if file.signature in SPSS_SIGNATURES else file.path.suffix.lower().lstrip(".z")
    program, function = _READERS[kind]
    pyreadstat = required("pyreadstat", program.lower(), f"Reading {file}")
    if kind == "xpt" and file.path.stat().st_size % _TRANSPORT_RECORD:
        raise StoreError(f"{file} is cut short, or is no SAS transport file.")
    # The library knows iso8859-1, but not every alias of Python's, such as latin-1.
    encoding = options.encoding and codecs.lookup(options.encoding).name
    read = partial(getattr(pyreadstat, function), file.path, encoding=encoding)
    with reading(f"{file} as {program} data"):
        try:
            # SPSS's missing codes are listed only if they are asked for as values.
            _, meta = read(metadataonly=True, **({"user_missing": True} if kind == "sav" else {}))
            file.check_width(len(meta.column_names))
            about = {name: _metadata(meta, name) for name in meta.column_names}
            roles = Roles.of(options, encoder, meta.column_names)
            scales, spelling = scales_among(about), Spelling(na=options.na)
            wanted = [name for name in about if roles.may_use(name) or has_id_name(name)]
            variables = {
                name: LabelledVariable(name, meta, about[name], roles, spelling, name in scales)
                for name in wanted or meta.column_names[:1]
            }
            rows = _write(_frames(file, read, variables), meta.column_names, variables, copy)
        except (UnicodeError, pyreadstat.ReadstatError) as error:
            if isinstance(error, UnicodeError) or "encoding" in str(error):
                raise file.wrong_encoding(options.encoding) from None
            raise
    if rows < (meta.number_rows or 0):
        raise StoreError(f"{file} is cut short: it has {rows:,} of its {meta.number_rows:,} rows.")
    codes, notes, warnings = findings(file, list(variables.values()))
    return replace(
        open_parquet(file.read_from(copy), options, encoder, copy),
        spelling=Spelling(".", (*options.na, *codes), "seen"),
        metadata={fold(name): each for name, each in about.items()},
        notes=tuple(notes),
        warnings=tuple(warnings),
    )


def _metadata(meta: Any, name: str) -> ColumnMetadata:
    """Take one variable's metadata from pyreadstat's."""
    ranges = tuple((each["lo"], each["hi"]) for each in meta.missing_ranges.get(name, ()))
    # Stata's missing codes .a to .z are letters here, and never occur as values.
    is_text = meta.readstat_variable_types[name] == "string"
    labels = {
        code: label
        for code, label in meta.variable_value_labels.get(name, {}).items()
        if isinstance(code, str) == is_text and not any(a <= code <= b for a, b in ranges)
    }
    measure = meta.variable_measure.get(name)
    return ColumnMetadata(
        description=meta.column_names_to_labels.get(name) or "",
        value_labels=labels,
        measure=None if measure == "unknown" else measure,
    )


def _frames(
    file: TableFile, read: Callable[..., Any], variables: Mapping[str, LabelledVariable]
) -> Iterator[pd.DataFrame]:
    """Yield the variables in batches of rows."""
    size = _BATCH_ENTRIES // len(variables)
    for offset in count(0, size):
        batch = partial(read, row_offset=offset, row_limit=size)
        try:
            frame, _ = batch(usecols=list(variables))
        except OverflowError:
            frame = _with_dates_apart(file, batch, variables)
        if len(frame):
            yield frame
        if len(frame) < size:
            return


def _with_dates_apart(
    file: TableFile, read: Callable[..., Any], variables: Mapping[str, LabelledVariable]
) -> pd.DataFrame:
    """Read rows in which a date is out of range. That matters only in a variable with a role."""
    frame, _ = read(usecols=list(variables), disable_datetime_conversion=True)
    for name in (x for x, each in variables.items() if each.time_format and each.is_named):
        try:
            frame[name] = read(usecols=[name])[0][name]
        except OverflowError:
            raise InputError(
                f"A date in {name!r} of {file} lies outside the years 1 to 9999. If it stands for "
                "a missing value, declare it so in the file, or do without the variable."
            ) from None
    return frame


def _write(
    frames: Iterator[pd.DataFrame],
    names: list[str],
    used: Mapping[str, LabelledVariable],
    copy: Path,
) -> int:
    """Write a column for each name, which is empty unless it is used, and count the rows."""
    rows = 0
    with pq.ParquetWriter(copy, pa.schema([(name, pa.string()) for name in names])) as writer:
        for frame in frames:
            empty = pa.nulls(len(frame), pa.string())
            columns = [used[x].texts(frame[x]) if x in used else empty for x in names]
            writer.write_table(pa.table(columns, names=names))
            rows += len(frame)
    return rows
