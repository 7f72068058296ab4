"""Reading a file's rows in batches with DuckDB, after a check for damage that DuckDB would miss.

Columns are called c0, c1, … in the query, and every text is a parameter, so nothing that a user
wrote is ever SQL.
"""

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fairaa_dask.errors import FairAAError, InputError, StoreError
from fairaa_dask.inputs.encoder.entries import PADDING
from fairaa_dask.inputs.encoder.table import NUMERIC_TYPE, Batch
from fairaa_dask.inputs.recipe import column_marker
from fairaa_dask.inputs.tables.files import (
    TableFile,
    literal_path,
    open_text,
    plain_copy,
    wrong_encoding,
)
from fairaa_dask.inputs.tables.opening import READ_PARQUET
from fairaa_dask.inputs.tables.source import Dialect, Source, where
from fairaa_dask.storage.format import reading

# The check for damage reads blocks that are small enough to stay in the processor's cache.
_BLOCK_SIZE = 2**18
# The size of a batch trades memory against the overhead of each. These are not powers of two:
# columns of such a length collide in the cache, and are slow to transpose.
_BATCH_CELLS = 500_000
_MIN_BATCH_ROWS = 2_000
_MAX_BATCH_ROWS = 60_000
# Rows must come out in order, so with larger buffers a thread that is ahead soon has to wait.
_BUFFER_BYTES = 8_000_000
_WHOLE, _BLANK, _SHORT, _LONG = range(4)


def read_batches(
    connection: duckdb.DuckDBPyConnection,
    source: Source,
    numeric: Sequence[str],
    texts: Sequence[str],
    scratch: Path,
) -> Generator[Batch, None, None]:
    """Yield the data rows in order, the `numeric` columns parsed and the `texts` as written."""
    start = 0
    with closing(_Read(connection, source, numeric, texts, scratch)) as read:
        for records in read.records():
            records = _data_rows(records, source, start)
            if records.num_rows:
                yield _batch(records, len(numeric), start)
                start += records.num_rows
    if source.head and start < len(source.head[0]):
        raise InputError(
            f"Only {start:,} rows of {source.file} can be read. Look for a quote that is left open."
        )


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


class _Read:
    """One read of a file, which goes on in another way where DuckDB refuses something harmless.

    After a line break inside quotes the read goes on with one thread, and after mixed line ends it
    goes on in a copy. DuckDB's lenient reader would take both, but also drop fields in silence.
    """

    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        source: Source,
        numeric: Sequence[str],
        texts: Sequence[str],
        scratch: Path,
    ) -> None:
        self.connection, self.source = connection, source
        self.numeric, self.texts = numeric, texts
        self.copy = scratch / "plain.csv"
        self.copied = False
        self.parallel = True

    def close(self) -> None:
        self.copy.unlink(missing_ok=True)

    def records(self) -> Iterator[pa.RecordBatch]:
        """Yield each row of the query's result once, even if the query has to begin again."""
        dialect = self.source.dialect
        if dialect and dialect.needs_copy:
            self._make_copy(dialect)
        delivered = 0
        while True:
            try:
                seen = 0
                for records in self._run():
                    fresh = records.slice(min(delivered - seen, records.num_rows))
                    seen += records.num_rows
                    delivered += fresh.num_rows
                    yield fresh
                return
            except (duckdb.Error, OSError, pa.ArrowInvalid, UnicodeError) as error:
                if "parallel=false" in str(error) and self.parallel:
                    self.parallel = False
                elif dialect and not self.copied and _may_be_line_ends(str(error)):
                    self._make_copy(dialect)
                else:
                    raise _explained(error, self.source) from error

    def _make_copy(self, dialect: Dialect) -> None:
        plain_copy(self.source.file, dialect.encoding, slice(dialect.skip, dialect.end), self.copy)
        self.copied = True

    def _run(self) -> Iterator[pa.RecordBatch]:
        source = self.source
        query = _select(source, self.numeric, self.texts, self._table())
        values: dict[str, object] = {
            "path": literal_path(self.copy if self.copied else source.file.path),
            "padding": PADDING,
            "sep": source.dialect and source.dialect.sep,
            **{f"marker{n}": marker for n, marker in enumerate(source.spelling.markers)},
            **{f"constant{n}": value for n, (_, value) in enumerate(source.constants)},
        }
        params = {name: values[name] for name in set(re.findall(r"\$(\w+)", query))}
        rows = _BATCH_CELLS // (len(self.numeric) + len(self.texts))
        rows = min(_MAX_BATCH_ROWS, max(_MIN_BATCH_ROWS, rows))
        with self.connection.sql(query, params=params).to_arrow_reader(rows) as reader:
            yield from reader

    def _table(self) -> str:
        """Return the SQL for the file as a table with the columns c0, c1, …."""
        width, dialect = len(self.source.own_names), self.source.dialect
        if dialect is None:
            origins = self.source.origins
            stored = ", ".join(f"f{n}" for n in range(origins[-1][0] + 1))
            picked = ", ".join(
                f"f{place}{'' if element is None else [element + 1]} AS c{n}"
                for n, (place, element) in enumerate(origins)
            )
            return f"(SELECT {picked} FROM {READ_PARQUET} AS file({stored}))"
        columns = ", ".join(f"c{n}: 'VARCHAR'" for n in range(width + dialect.spare + 1))
        gzipped = self.source.file.is_gzipped and not self.copied
        # No field equals this nullstr, so NULL marks exactly the fields that a row lacks.
        return f"""read_csv($path, columns = {{{columns}}}, auto_detect = false, header = false,
            sep = $sep, quote = '"', escape = '"', comment = '', skip = {dialect.skip},
            strict_mode = true, null_padding = true, nullstr = chr(1), hive_partitioning = false,
            compression = '{"gzip" if gzipped else "none"}', parallel = {self.parallel},
            buffer_size = {_BUFFER_BYTES})"""


def _select(source: Source, numeric: Sequence[str], texts: Sequence[str], table: str) -> str:
    """Select the numbers, the texts, the text of any stray values, and each row's shape."""
    width = len(source.own_names)
    constants = "".join(f", $constant{n}::VARCHAR AS k{n}" for n in range(len(source.constants)))

    def column(name: str) -> str:
        place = source.place(name)
        return f"c{place}" if place < width else f"k{place - width}"

    def text(name: str) -> str:
        # A float32's shortest spelling is another number once it is read as a float64.
        widen = "::DOUBLE" if source.type_of(name) == "FLOAT" else ""
        return f"{column(name)}{widen}::VARCHAR"

    parsed = "".join(
        f", {_number(column(name), source.type_of(name), source)} AS n{n}"
        for n, name in enumerate(numeric)
    )
    outputs = [f"n{n}" for n in range(len(numeric))] + [text(name) for name in texts]
    any_stray = " OR ".join(
        f"(n{n} IS NULL AND {_not_missing(text(name), source)})"
        for n, name in enumerate(numeric)
        if not NUMERIC_TYPE.fullmatch(source.type_of(name))
    )
    spelled = ", ".join(map(text, numeric))
    outputs.append(
        f"CASE WHEN {any_stray} THEN [{spelled}] END" if any_stray else "NULL::VARCHAR[]"
    )
    outputs.append(_shape(width, source.dialect.spare) if source.dialect else str(_WHOLE))
    rows = f"SELECT *{parsed} FROM (SELECT *{constants} FROM {table})"
    return f"SELECT {', '.join(outputs)} FROM ({rows})"


def _number(column: str, kind: str, source: Source) -> str:
    """Return the SQL that reads a column as float64, with NULL where it holds no number."""
    if NUMERIC_TYPE.fullmatch(kind):
        return f"{column}::DOUBLE"
    digits = f"{column}::VARCHAR"
    if source.spelling.decimal == ",":
        digits = f"replace(replace({digits}, '.', '#'), ',', '.')"
    if source.plain_digits:
        return f"TRY_CAST({digits} AS DOUBLE)"
    # DuckDB would read 1_5 as 15, and +-1 as -1.
    lenient = f"contains({column}::VARCHAR, '_') OR contains({column}::VARCHAR, '+-')"
    return f"CASE WHEN NOT ({lenient}) THEN TRY_CAST({digits} AS DOUBLE) END"


def _not_missing(text: str, source: Source) -> str:
    """Return the SQL that tests whether a text is none of the common missing-value markers.

    Rarer markers are left to `Entries`, to keep a wide table's query small.
    """
    return " AND ".join(
        f"{text} <> $marker{n}"
        for n, marker in enumerate(source.spelling.markers)
        if marker in ("", "NA", *source.spelling.na) and not column_marker(marker)
    )


def _shape(width: int, spare: int) -> str:
    """Return the SQL that classes a row as whole, blank, short or long.

    The cheap first comparisons spare nearly every row the concatenations.
    """
    fields = [f"c{n}" for n in range(width + spare + 1)]
    blank = f"trim(concat({', '.join(fields)}), $padding) = ''"
    return f"""CASE
        WHEN CASE WHEN c0 < '!' OR c0 > '~' THEN {blank} END THEN {_BLANK}
        WHEN c{width - 1} IS NULL THEN {_SHORT}
        WHEN c{width} IS NULL THEN {_WHOLE}
        WHEN trim(concat({", ".join(fields[width:])}), $padding) <> '' THEN {_LONG}
        ELSE {_WHOLE} END::TINYINT"""


def _data_rows(records: pa.RecordBatch, source: Source, start: int) -> pa.RecordBatch:
    """Drop blank rows, and refuse a row with too few or too many fields."""
    shapes = records.column(records.num_columns - 1).to_numpy()
    if not shapes.any():
        return records
    data = shapes != _BLANK
    for row in np.flatnonzero(shapes[data])[:1]:
        raise _ragged(source, where(source.file, start + int(row)), shapes[data][row] == _LONG)
    return records.filter(data)


def _batch(records: pa.RecordBatch, count: int, start: int) -> Batch:
    """Split the query's result, whose first `count` columns are numbers, into a `Batch`."""
    columns = records.columns
    numbers = np.empty((records.num_rows, 0))
    if count:
        numbers = (
            records.select(range(count)).to_tensor(null_to_nan=True, row_major=False).to_numpy()
        )
    spelled, strays = columns[-2], {}
    if spelled.null_count < len(spelled):
        strays = {
            place: pc.if_else(column.is_null(), pc.list_element(spelled, place), None)
            for place, column in enumerate(columns[:count])
            if column.null_count
        }
    return Batch(start, numbers, strays, columns[count:-2])


def _may_be_line_ends(message: str) -> bool:
    return any(sign in message for sign in ("invalid state", "unterminated quote", "new line"))


def _ragged(source: Source, place: str, long: bool) -> InputError:
    cause = (
        "A value may hold the separator without quotes, or a name may be missing"
        if long
        else "The line may be a note, or be cut short, or leave a quote open"
    )
    return InputError(
        f"There are {'more' if long else 'fewer'} fields in {place} than the table's "
        f"{len(source.own_names)} columns. {cause}. Mend the line, or check --sep, --skip-rows "
        "and --names."
    )


def _explained(error: Exception, source: Source) -> FairAAError:
    """Translate DuckDB's error, whose advice names its own options and would have rows dropped."""
    message = str(error)
    line = re.search(r"Error on Line: (\d+)", message)
    place = f"line {int(line[1]):,} of {source.file}" if line else str(source.file)
    if source.dialect:
        if isinstance(error, UnicodeError) or "nvalid unicode" in message:
            return wrong_encoding(source.file, source.dialect.encoding)
        if "Expected Number of Columns" in message:
            return _ragged(source, place, long=True)
        if "unterminated quote" in message or "invalid state" in message:
            return InputError(
                f"A quote in {place} is not closed, or text follows the closing quote. "
                'Inside quotes, a quote is written twice: "".'
            )
        if "Maximum line size" in message:
            return InputError(f"A row in {place} is over 2 MB long. A quote may be left open.")
    return StoreError(f"Cannot read {place}: {message.splitlines()[0]}")


def _has_nuls(file: TableFile, encoding: str | None) -> StoreError:
    """Make the error for a file with NUL bytes, which gives the line of the first."""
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
    """Verify the page checksums of the Parquet columns that are used."""
    with reading(f"{source.file} as Parquet"), source.file.path.open("rb") as stream:
        parquet = pq.ParquetFile(stream, page_checksum_verification=True, buffer_size=_BLOCK_SIZE)
        names = parquet.schema_arrow.names
        places = (x for x in map(source.place, columns) if x < len(source.origins))
        # The pages of lists were verified along with their lengths.
        origins = (source.origins[place] for place in places)
        if used := [names[place] for place, element in origins if element is None]:
            parquet.scan_contents(used)
