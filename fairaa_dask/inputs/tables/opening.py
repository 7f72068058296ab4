"""Reading the first rows of a file, to find its column names and how it was saved.

For text, DuckDB proposes the separator. Its other guesses are not used: left alone, it skips data
rows above a ragged one, takes # for a comment and reads a lone row of data as the header.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from pathlib import Path
from uuid import uuid4

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.encoder.cells import LOOKALIKE, PADDING, Cells, Spelling, matches
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.encoder.wording import listed, shown
from fairaa_dask.inputs.recipe import Form, Recipe, fold
from fairaa_dask.inputs.tables.files import TableFile, literal_path, open_text, wrong_encoding
from fairaa_dask.inputs.tables.lists import with_elements
from fairaa_dask.inputs.tables.source import MAX_COLUMNS, Dialect, Roles, Source, check_width
from fairaa_dask.inputs.tables.value_labels import write_variables
from fairaa_dask.inputs.tables.workbooks import write_sheet
from fairaa_dask.storage.format import reading

READ_PARQUET = "read_parquet($path, hive_partitioning = false)"
_HEAD_CELLS = 100_000
"""Bounds the memory of a wide Parquet file's first rows."""
_HEAD_LINES = 1_000
"""The rows from which a file's form is judged. More would mislead less often, and open slower."""
_HEAD_CHARACTERS = 2**20
"""Bounds the memory of a wide text file's first lines."""
_SNIFFED_LINES = 100
"""The lines from which DuckDB guesses the separator. Its time and memory grow with them."""
# DuckDB's guess costs memory for each field, which is gigabytes for a table that is far too wide.
_SNIFFED_FIELDS = 2 * MAX_COLUMNS
_SEPARATORS = {"\t": "tab", ";": "';'", ",": "','", "|": "'|'"}
_UTF8_MARK_AS_LATIN1 = "ï»¿"
_GROUPED = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
"""1,234 or 1.234, in which the mark may as well separate thousands."""


def open_source(
    connection: duckdb.DuckDBPyConnection,
    file: TableFile,
    options: TableOptions,
    recipe: Recipe | None,
    scratch: Path,
) -> Source:
    """Open a file in the form that the options give, or that a recipe remembers."""
    if recipe is not None:
        options = replace(options, na=(*recipe.form.na, *options.na))
    roles, copy = Roles.of(options, recipe), scratch / uuid4().hex
    if file.is_parquet:
        guess = not (roles.is_complete or options.categorical)
        return with_elements(_open_parquet(connection, file, options), roles, recipe, guess=guess)
    if file.is_stata or file.is_spss:
        warnings = write_variables(file, options, roles, copy)
        source = _open_parquet(connection, file.read_from(copy), options)
        return replace(source, warnings=tuple(warnings))
    if file.is_workbook:
        sheet = write_sheet(file, options, copy)
        as_csv = replace(options, encoding="utf-8", sep=",")
        return sheet.checked(_open_text(connection, sheet.file, as_csv, recipe, scratch), roles)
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
    wanted = [name for name in (*named, options.id, options.weights) if name]
    return _open_csv(connection, file, options, scratch, wanted)


def _open_parquet(
    connection: duckdb.DuckDBPyConnection, file: TableFile, options: TableOptions
) -> Source:
    """Read the schema and the first rows of a Parquet file."""
    params = {"path": literal_path(file.path)}
    with reading(f"{file} as Parquet"), file.path.open("rb") as stream:
        # DuckDB would rename the second of two columns whose names differ only in case.
        names = pq.read_schema(stream).names
        check_width(file, len(names))
        schema = connection.sql(f"DESCRIBE FROM {READ_PARQUET}", params=params).fetchall()
        rows = min(_HEAD_LINES, _HEAD_CELLS // len(names))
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
    )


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
    opened: list[Source] = []
    errors: list[InputError] = []
    for form in _forms(replace(options, columns=recipe.numeric), recipe.form):
        try:
            source = _open_csv(connection, file, form, scratch, wanted, recipe.form.decimal)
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


def _starts_with_data(source: Source, numeric: Sequence[str]) -> bool:
    """Whether the first row is data. One number makes it so, and a word beside it is an error."""
    first = [text for name in numeric for text in source.first_values(name)[:1].to_pylist()]
    cells = Cells.of(pa.array(first, pa.string()), source.spelling)
    return matches(cells.texts, LOOKALIKE).any().item() or not cells.is_word.any()


@dataclass(frozen=True)
class _Row:
    """One of the first rows of a text file, split into fields."""

    fields: list[str]
    start: int
    end: int
    """The lines that it spans, counted from the top of the file, as in a slice."""

    @property
    def filled(self) -> int:
        return sum(map(bool, self.fields))

    @property
    def reach(self) -> int:
        """The number of fields up to the last that is not empty."""
        return next((n for n in range(len(self.fields), 0, -1) if self.fields[n - 1]), 0)


def _open_csv(
    connection: duckdb.DuckDBPyConnection,
    file: TableFile,
    options: TableOptions,
    scratch: Path,
    wanted: Sequence[str],
    usual_decimal: str | None = None,
) -> Source:
    """Find the separator, header and decimal mark of a text file, and refuse what is ambiguous.

    `wanted` are column names that the user gave: a row that holds them is surely a header.
    """
    encoding = None if options.is_utf8 else options.encoding
    above = options.skip_rows or 0
    lines = _first_lines(file, encoding, above)
    sep = options.sep or _separator(connection, file, lines[above:], scratch)
    rows = _rows(file, lines[above:], sep, above)
    width = Counter(len(row.fields) for row in reversed(rows)).most_common(1)[0][0]
    if options.sep is None:
        _check_separator(file, rows, sep, width)

    first = _first_named(file, rows, options.names) if options.names else _header(rows, width)
    notes = [
        f"Skipped line {row.start + 1} of {file} as a title: {shown(sep.join(row.fields))}."
        for row in rows[:first]
    ]
    top, body = rows[first], rows[first + 1 :]
    names, skip = top.fields[: top.reach], top.end
    if options.names:
        if list(map(fold, names)) != list(map(fold, options.names)):
            body, skip = rows[first:], top.start
        names = list(options.names)
    else:
        # An empty name at the end is a trailing separator, unless there are values below it.
        names = top.fields[: max(row.reach for row in rows[first:])]

    head = tuple(
        pa.array([row.fields[place] for row in body if place < len(row.fields)], pa.string())
        for place in range(len(names))
    )
    decimal = options.decimal or _decimal_mark(file, sep, names, head, options, usual_decimal)
    warnings = [] if options.names else _check_header(file, names, head, options, wanted)
    spare = max(len(row.fields) for row in rows[first:]) - len(names)
    return Source(
        file,
        tuple(names),
        head,
        Spelling(decimal, options.na),
        Dialect(
            sep, skip, encoding, max(0, spare), bool(encoding) or not _can_skip(lines, skip, sep)
        ),
        notes=tuple(notes),
        warnings=tuple(warnings),
    )


def _first_lines(file: TableFile, encoding: str | None, skip: int) -> list[str]:
    """Read the `skip` lines that are skipped, and enough further ones to judge the file by."""
    lines: list[str] = []
    size = 0
    with open_text(file, encoding, newline="") as text:
        for line in islice(text, skip + _HEAD_LINES):
            lines.append(line)
            size += len(line)
            if size > _HEAD_CHARACTERS and len(lines) >= skip + 20:
                break
    if lines and (lines[0].count("\0") > 1 or lines[0].startswith(_UTF8_MARK_AS_LATIN1)):
        raise wrong_encoding(file, encoding)
    return lines


def _can_skip(lines: list[str], skip: int, sep: str) -> bool:
    """Whether DuckDB can skip these lines. Loose quotes or mixed ends make it lose rows."""
    ends = {line[len(line.rstrip("\r\n")) :] for line in lines} - {""}
    field = f'(?:"(?:[^"]|"")*"|[^"{re.escape(sep)}]*)'
    well_quoted = re.compile(f"{field}(?:{re.escape(sep)}{field})*")
    return len(ends) <= 1 and all(well_quoted.fullmatch(x.rstrip("\r\n")) for x in lines[:skip])


def _separator(
    connection: duckdb.DuckDBPyConnection, file: TableFile, lines: list[str], scratch: Path
) -> str:
    """Guess the separator from the file's suffix and first lines."""
    if re.search(r"\.(tsv|tab)(\.gz)?$", file.path.name, re.I) and "\t" in "".join(lines):
        return "\t"
    sample = scratch / "head.csv"
    filled = [line.rstrip("\r\n") + "\n" for line in lines[:_SNIFFED_LINES] if line.strip()]
    if any(line.count(sep) > _SNIFFED_FIELDS for line in filled for sep in _SEPARATORS):
        top = next(line for line in filled if any(sep in line for sep in _SEPARATORS))
        return max(_SEPARATORS, key=top.count)
    sample.write_bytes("".join(filled).encode())
    try:
        [(sep, width)] = connection.sql(
            "SELECT Delimiter, len(Columns) FROM sniff_csv(?, all_varchar = true, header = false,"
            " null_padding = true, strict_mode = true, parallel = false, comment = '',"
            " quote = '\"', escape = '\"', hive_partitioning = false)",
            params=[literal_path(sample)],
        ).fetchall()
    except duckdb.Error:
        # The read itself will name the line that is at fault.
        return ","
    return sep if width > 1 else ","


def _rows(file: TableFile, lines: list[str], sep: str, offset: int) -> list[_Row]:
    """Split lines into the rows that are not empty. Unlike DuckDB, `csv` tells the line of each."""
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=sep != " ")
    rows, start = [], offset
    try:
        for fields in reader:
            check_width(file, len(fields))
            fields = [field.strip(PADDING) for field in fields]
            rows.append(_Row(fields, start, offset + reader.line_num))
            start = rows[-1].end
    except csv.Error as error:
        if len(rows) < 2:
            raise InputError(f"Cannot read line {start + 1} of {file}: {error}.") from None
    if not (rows := [row for row in rows if row.filled]):
        below = f" below the {offset} lines that --skip-rows skips" if offset else ""
        raise InputError(f"{file} is empty{below}.")
    return rows


def _check_separator(file: TableFile, rows: list[_Row], sep: str, width: int) -> None:
    """Refuse a guess if another separator fits too: 1,5;2,5 also splits evenly at its commas."""
    table = ["\n".join(row.fields) for row in rows if len(row.fields) == width]
    others = {**_SEPARATORS, " ": "' '"} if width == 1 else _SEPARATORS
    for other, spelled in others.items():
        if other != sep and all(other in line for line in table):
            counts = {line.count(other) for line in table}
            if width == 1 or len(counts) == 1:
                raise InputError(
                    f"The separator of {file} is not clear: every line holds {other!r}. Say "
                    f"--sep {spelled} if that separates the columns, or --sep "
                    f"{_SEPARATORS.get(sep, repr(sep))} if it does not."
                )


def _header(rows: list[_Row], width: int) -> int:
    """Find the first row that spans the table. Spreadsheets pad a title with empty fields."""
    reach = Counter(row.reach for row in reversed(rows)).most_common(1)[0][0]
    for index, row in enumerate(rows[:-1]):
        # pandas leaves its index without a name.
        filled = row.filled + (not row.fields[0])
        if 2 * filled > reach and len(row.fields) >= min(width, reach):
            return index
        if row.filled == width - 1 > 1 and _has_number(rows[index + 1]):
            # A name is missing, as R leaves it above row names. The read will say so.
            return index
    return 0


def _has_number(row: _Row) -> bool:
    return bool(matches(pa.array(row.fields), LOOKALIKE).any())


def _first_named(file: TableFile, rows: list[_Row], names: Sequence[str]) -> int:
    """Find the first row with a field for each of --names."""
    for index, row in enumerate(rows):
        if len(row.fields) >= len(names):
            return index
    raise InputError(
        f"--names gives {len(names)} names, but the rows of {file} have "
        f"{len(rows[-1].fields)} fields. Check --names and --sep."
    )


def _check_header(
    file: TableFile,
    names: list[str],
    head: Sequence[pa.Array],
    options: TableOptions,
    wanted: Sequence[str],
) -> list[str]:
    """Refuse a header that may be a row of data. Return a warning if it is kept all the same."""
    numbered = matches(pa.array(names, pa.string()), LOOKALIKE)
    if not numbered.any() or (wanted and set(map(fold, wanted)) <= set(map(fold, names))):
        return []
    absent = Spelling(na=options.na).markers
    above_numbers = [
        bool(numbered[place])
        for place, values in enumerate(head)
        if names[place] not in absent
        and (not len(values) or 2 * matches(values, LOOKALIKE).sum() > len(values))
    ]
    if 2 * sum(above_numbers) <= len(above_numbers):
        return []
    if options.skip_rows is not None or _count_columns(names):
        return [f"The names in the header of {file} are numbers. If it has no header, use --names."]
    raise InputError(
        f"{file} seems to have no header: its first row is {listed(names, 5)}. Name the columns "
        "with --names. If that row is the header, give the number of lines above it with "
        "--skip-rows, even if it is 0."
    )


def _count_columns(names: list[str]) -> bool:
    """Whether the names are 0, 1, 2, …, as pandas writes for an array."""
    names = names[1:] if not names[0] else names
    return len(names) > 2 and names == [str(place) for place in range(len(names))]


def _decimal_mark(
    file: TableFile,
    sep: str,
    names: Sequence[str],
    head: Sequence[pa.Array],
    options: TableOptions,
    usual: str | None,
) -> str:
    """Decide from the first rows between a decimal point and a decimal comma.

    A later number with the other mark is refused as a stray value. `usual` is the mark of the file
    that a model was fitted on, and settles a doubt.
    """
    unused = set(map(fold, (*options.exclude, *options.categorical, options.id or "")))
    chosen = set(map(fold, (*options.columns, *options.sensitive, options.weights or "")))
    columns = [
        values
        for name, values in zip(names, head, strict=True)
        if (fold(name) in chosen if options.columns else fold(name) not in unused)
    ]
    values = pa.concat_arrays(columns or [pa.array([], pa.string())])
    doubtful = matches(values, _GROUPED)
    points = matches(values, r"^[+-]?[0-9]*\.[0-9]+([eE][+-]?[0-9]+)?$")
    commas = matches(values, r"^[+-]?[0-9]*,[0-9]+([eE][+-]?[0-9]+)?$")
    if (points & ~doubtful).any():
        return "."
    if (commas & ~doubtful).any():
        # Between commas, a quoted "1,5" may as well be a list.
        return "," if sep != "," else usual or "."
    if usual is None and (commas.any() or (sep == ";" and points.any())):
        example = values.filter(commas if commas.any() else points)[0].as_py()
        mark = "," if commas.any() else "."
        raise InputError(
            f"In {file}, {example!r} may have a decimal mark or a thousands separator. If it is "
            f"a decimal mark, say --decimal '{mark}'. If not, save the numbers without it."
        )
    return (usual or ".") if commas.any() or sep != "," else "."
