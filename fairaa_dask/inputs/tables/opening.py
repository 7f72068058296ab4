"""Opening a file in the form that the options give, or that a recipe remembers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.tables.cells import LOOKALIKE, Cells, Spelling, matches
from fairaa_dask.inputs.tables.csv_head import open_csv
from fairaa_dask.inputs.tables.files import TableFile, literal_path
from fairaa_dask.inputs.tables.recipe import Form, Recipe, TableOptions
from fairaa_dask.inputs.tables.source import Source, check_width
from fairaa_dask.storage.format import reading

# MERGED: The schema and the first rows of a Parquet file.


READ_PARQUET = "read_parquet($path, hive_partitioning = false)"
_HEAD_CELLS = 100_000


def open_parquet(
    connection: duckdb.DuckDBPyConnection, file: TableFile, options: TableOptions
) -> Source:
    params = {"path": literal_path(file.path)}
    with reading(f"{file} as Parquet"), file.path.open("rb") as stream:
        # DuckDB would rename the second of two columns whose names differ only in case.
        names = pq.read_schema(stream).names
        check_width(file, len(names))
        schema = connection.sql(f"DESCRIBE FROM {READ_PARQUET}", params=params).fetchall()
        rows = min(1_000, _HEAD_CELLS // len(names))
        head = connection.sql(
            f"SELECT COLUMNS(*)::VARCHAR FROM {READ_PARQUET} LIMIT {rows}", params=params
        ).to_arrow_table()
    return Source(
        file,
        tuple("" if name.startswith("__index_level_") else name for name in names),
        tuple(column.combine_chunks().cast(pa.string()) for column in head.columns),
        Spelling(".", options.na),
        types=tuple(str(column[1]) for column in schema),
    )


def open_source(
    connection: duckdb.DuckDBPyConnection,
    file: TableFile,
    options: TableOptions,
    recipe: Recipe | None,
    scratch: Path,
) -> Source:
    if recipe is not None:
        options = replace(options, na=(*recipe.form.na, *options.na))
    if file.is_parquet:
        return open_parquet(connection, file, options)
    if recipe is not None:
        return _open_like(connection, file, options, recipe, scratch)
    named = (*options.columns, *options.exclude, *options.categorical, *options.sensitive)
    wanted = [name for name in (*named, options.id, options.weights) if name]
    return open_csv(connection, file, options, scratch, wanted)


def _open_like(
    connection: duckdb.DuckDBPyConnection,
    file: TableFile,
    options: TableOptions,
    recipe: Recipe,
    scratch: Path,
) -> Source:
    """A new file need not be saved like the first, so a remembered option is used only at need.

    Otherwise a remembered --skip-rows would cost a file without a title its first rows.
    """
    wanted = [*recipe.numeric, *(column.column for column in recipe.categorical)]
    opened: list[Source] = []
    errors: list[InputError] = []
    for form in _forms(replace(options, columns=recipe.numeric), recipe.form):
        try:
            source = open_csv(connection, file, form, scratch, wanted, recipe.form.decimal)
        except InputError as error:
            errors.append(error)
            continue
        if all(name in source for name in wanted) and _starts_with_data(source, recipe.numeric):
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
    """The options that were given, with more and more of the remembered ones for the rest."""
    for encoding, names, skip_rows, sep in product(
        dict.fromkeys([given.encoding or remembered.encoding, given.encoding]),
        dict.fromkeys([given.names, given.names or remembered.names]),
        dict.fromkeys(
            [None, remembered.skip_rows] if given.skip_rows is None else [given.skip_rows]
        ),
        dict.fromkeys([given.sep, given.sep or remembered.sep]),
    ):
        yield replace(given, encoding=encoding, names=names, skip_rows=skip_rows, sep=sep)


def _starts_with_data(source: Source, numeric: Sequence[str]) -> bool:
    """A row with one number in it is data: any word beside it is an error, not a header."""
    first = [text for name in numeric for text in source.first_values(name)[:1].to_pylist()]
    cells = Cells.of(pa.array(first, pa.string()), source.spelling)
    return matches(cells.texts, LOOKALIKE).any().item() or not cells.is_word.any()
