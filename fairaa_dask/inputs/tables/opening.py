"""Opening a table file of any format as a `Source`: its columns, first rows and metadata."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from uuid import uuid4

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.encoder.entries import Entries, Spelling
from fairaa_dask.inputs.encoder.entries.numbers import EntryCounts
from fairaa_dask.inputs.encoder.entries.spellings import decimal_mark, with_spelling
from fairaa_dask.inputs.encoder.metadata import ColumnMetadata, Origin
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.encoder.selection import may_be_pattern
from fairaa_dask.inputs.encoder.table import HEAD_ROWS
from fairaa_dask.inputs.recipe import Form, Recipe, fold
from fairaa_dask.inputs.tables.files import TableFile, literal_path
from fairaa_dask.inputs.tables.lists import with_elements
from fairaa_dask.inputs.tables.source import Dialect, Roles, Source, check_width
from fairaa_dask.inputs.tables.statistical import write_variables
from fairaa_dask.inputs.tables.surveys import tool_columns
from fairaa_dask.inputs.tables.text.footers import find_footer
from fairaa_dask.inputs.tables.text.headers import find_header, given_header
from fairaa_dask.inputs.tables.text.rows import can_skip, first_lines, separator, split
from fairaa_dask.inputs.tables.workbooks import write_sheet
from fairaa_dask.storage.format import reading

READ_PARQUET = "read_parquet($path, hive_partitioning = false)"
_HEAD_CELLS = 100_000
"""Bounds the memory of a wide Parquet file's first rows."""
_UNNAMED_INDEX = re.compile(r"__index_level_[0-9]+__|__null_dask_index__")


def open_source(
    connection: duckdb.DuckDBPyConnection,
    file: TableFile,
    options: TableOptions,
    recipe: Recipe | None,
    scratch: Path,
) -> Source:
    """Open a file in the form that the options give, or that a recipe remembers."""
    source = _open(connection, file, options, recipe, scratch)
    # Old exports of Qualtrics call the tool's columns V1, V2, …, and name them in the second row.
    titles = {
        source.about(name).description if re.fullmatch(r"V[0-9]+", name) else name: name
        for name in source.names
    }
    added = {
        fold(titles[title]): replace(source.about(titles[title]), origin=origin)
        for title, origin in tool_columns(list(titles)).items()
    }
    return with_spelling(replace(source, metadata={**source.metadata, **added}), options, recipe)


def _open(
    connection: duckdb.DuckDBPyConnection,
    file: TableFile,
    options: TableOptions,
    recipe: Recipe | None,
    scratch: Path,
) -> Source:
    if recipe is not None:
        options = replace(options, na=(*recipe.form.na, *options.na))
    copy = scratch / uuid4().hex
    if file.is_parquet:
        source = _open_parquet(connection, file, options)
        roles = Roles.of(options, recipe, source.names)
        return with_elements(
            source, roles, recipe, guess=not (roles.is_complete or options.categorical)
        )
    if file.statistical_format:
        variables = write_variables(file, options, recipe, copy)
        found = variables.findings
        spelling = Spelling(".", (*options.na, *found.na), "seen")
        source = replace(
            _open_parquet(connection, file.read_from(copy), options), spelling=spelling
        )
        notes, warnings = tuple(found.notes), tuple(found.warnings)
        return replace(source, metadata=variables.metadata, notes=notes, warnings=warnings)
    if file.is_workbook:
        sheet = write_sheet(file, options, copy)
        as_csv = replace(options, encoding="utf-8", sep=",")
        source = _open_text(connection, sheet.file, as_csv, recipe, scratch)
        if not options.decimal and decimal_mark(source, options, recipe, words_only=True) == ",":
            # The sheet's true numbers must be written as its text is.
            return _open(connection, file, replace(options, decimal=","), recipe, scratch)
        return sheet.checked(source, Roles.of(options, recipe, source.names))
    return _open_text(connection, file, options, recipe, scratch)


def _open_text(
    connection: duckdb.DuckDBPyConnection,
    file: TableFile,
    options: TableOptions,
    recipe: Recipe | None,
    scratch: Path,
) -> Source:
    if recipe is not None:
        return _open_like(connection, file, options, recipe, scratch)
    named = (*options.columns, *options.exclude, *options.categorical, *options.sensitive)
    names = (*named, *options.ordinal, options.id, options.weights)
    wanted = [name for name in names if name and name != "auto" and not may_be_pattern(name)]
    return _open_csv(connection, file, options, scratch, wanted)


def _open_parquet(
    connection: duckdb.DuckDBPyConnection, file: TableFile, options: TableOptions
) -> Source:
    """Read the schema and the first rows of a Parquet file."""
    params = {"path": literal_path(file.path)}
    with reading(f"{file} as Parquet"), file.path.open("rb") as stream:
        # DuckDB would rename the second of two columns whose names differ only in case.
        stored = pq.read_schema(stream)
        names, index = stored.names, _index_columns(stored)
        check_width(file, len(names))
        schema = connection.sql(f"DESCRIBE FROM {READ_PARQUET}", params=params).fetchall()
        rows = min(HEAD_ROWS, _HEAD_CELLS // len(names))
        head = connection.sql(
            f"SELECT COLUMNS(*)::VARCHAR FROM {READ_PARQUET} LIMIT {rows}", params=params
        ).to_arrow_table()
    return Source(
        file,
        tuple("" if name.startswith("__index_level_") else name for name in names),
        tuple(column.combine_chunks().cast(pa.string()) for column in head.columns),
        Spelling(".", options.na),
        types=tuple(str(column[1]) for column in schema),
        origins=tuple((place, None) for place in range(len(names))),
        metadata={fold(name): ColumnMetadata(origin=kind) for name, kind in index.items()},
    )


def _index_columns(schema: pa.Schema) -> dict[str, Origin]:
    """Return the columns of a Parquet file in which pandas or Dask stored a frame's index."""
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    return {
        name: "row counter" if _UNNAMED_INDEX.fullmatch(name) else "index"
        for name in schema.names
        if name in index or _UNNAMED_INDEX.fullmatch(name)
    }


def _open_like(
    connection: duckdb.DuckDBPyConnection,
    file: TableFile,
    options: TableOptions,
    recipe: Recipe,
    scratch: Path,
) -> Source:
    """Open a text file for a recipe, using a remembered option only if the file needs it.

    A new file need not be saved like the first: a remembered --skip-rows would cost a file without
    a title its first rows.
    """
    wanted = [*recipe.numeric, *(column.column for column in recipe.categorical)]
    # An ID that had no name tells which row of a header gave the model its names.
    sought = [*wanted, *re.findall(r"^column [0-9]+$", recipe.id or "")]
    opened: list[Source] = []
    errors: list[InputError] = []
    for form in _forms(replace(options, columns=recipe.numeric), recipe.form):
        try:
            source = _open_csv(connection, file, form, scratch, sought)
        except InputError as error:
            errors.append(error)
            continue
        if all(name in source for name in wanted) and _starts_with_data(source, recipe):
            if form.names and form.skip_rows is None and (skipped := recipe.form.skip_rows):
                warning = (
                    f"The fit used --skip-rows {skipped}, but {file} does not seem to need it. "
                    "If it does, give that option."
                )
                return replace(source, warnings=(*source.warnings, warning))
            return source
        opened.append(source)
    if not opened:
        raise errors[0]
    # The closest reading gives the most telling error later on.
    return max(opened, key=lambda source: sum(name in source for name in wanted))


def _forms(given: TableOptions, remembered: Form) -> Iterator[TableOptions]:
    """Yield the options that were given, with more and more of the remembered ones for the rest."""
    for encoding, names, skip_rows, sep in product(
        dict.fromkeys([given.encoding or remembered.encoding, given.encoding]),
        dict.fromkeys([given.names, given.names or remembered.names]),
        dict.fromkeys(
            [None, remembered.skip_rows] if given.skip_rows is None else [given.skip_rows]
        ),
        dict.fromkeys([given.sep, given.sep or remembered.sep]),
    ):
        yield replace(given, encoding=encoding, names=names, skip_rows=skip_rows, sep=sep)


def _starts_with_data(source: Source, recipe: Recipe) -> bool:
    """Whether the first row is data. One number makes it so, and a word beside it is an error."""
    numeric = [name for name in recipe.numeric if name not in recipe.ordinal]
    first = [text for name in numeric for text in source.first_values(name)[:1].to_pylist()]
    (counts := EntryCounts()).read(
        Entries.of(pa.array(first, pa.string()), source.spelling), source, 0
    )
    return bool(counts.numbers or counts.lookalikes or not counts.words)


def _open_csv(
    connection: duckdb.DuckDBPyConnection,
    file: TableFile,
    options: TableOptions,
    scratch: Path,
    wanted: Sequence[str],
) -> Source:
    """Find the separator and the header of a text file, and refuse what is ambiguous.

    `wanted` are column names that the user gave: a row that holds them is surely a header.
    """
    encoding = None if options.is_utf8 else options.encoding
    above = options.skip_rows or 0
    lines = first_lines(file, encoding, above)
    sep = options.sep or separator(connection, file, lines[above:], scratch)
    if not (rows := list(split(file, lines[above:], sep, above))):
        below = f" below the {above} lines that --skip-rows skips" if above else ""
        raise InputError(f"{file} is empty{below}.")
    if options.names:
        header = given_header(file, rows, options.names)
    else:
        header = find_header(file, rows, options, wanted)
    names, body = header.names, [row for row in rows if row.start >= header.skip]

    spare = max([len(names), *(len(row.fields) for row in body)]) - len(names)
    needs_copy = bool(encoding) or not can_skip(lines, header.skip, sep)
    dialect = Dialect(sep, header.skip, encoding, spare, needs_copy)
    if footer := find_footer(file, dialect, len(names), body):
        dialect = replace(dialect, end=footer.start, needs_copy=True)
        body = [row for row in body if row.start < footer.start]

    head = tuple(
        pa.array([row.fields[place] for row in body if place < len(row.fields)], pa.string())
        for place in range(len(names))
    )
    described = zip(names, header.descriptions, strict=False)
    return Source(
        file,
        tuple(names),
        head,
        Spelling(options.decimal, options.na, "given")
        if options.decimal
        else Spelling(na=options.na),
        dialect,
        notes=(*header.notes, *([footer.note] if footer else [])),
        warnings=tuple(header.warnings),
        metadata={fold(name): ColumnMetadata(text) for name, text in described if text},
    )
