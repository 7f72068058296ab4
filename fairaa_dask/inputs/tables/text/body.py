"""Parsing the data rows of a text file, a block of lines at a time.

Arrow parses a regular block. It would misread loose quotes and cannot name a line, so any other
block goes to the strict reader of `csv`, which takes what is harmless and refuses the rest.
"""

import csv
import io
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fairaa_dask.errors import InputError, StoreError
from fairaa_dask.inputs.encoder.entries import PADDING, Spelling
from fairaa_dask.inputs.tables.source import TableFile
from fairaa_dask.inputs.tables.text.rows import csv_reader

_PARTS = 16
"""Arrow's threads parse a block in this many parts, each small enough to stay in cache."""
_READ_CHARACTERS = 2**19
"""Python's own reads of lines are small, and each has to wait for the other threads."""


@dataclass(frozen=True)
class Body:
    """The lines of a text file that hold its data."""

    file: TableFile
    encoding: str | None
    """None for UTF-8."""
    sep: str
    width: int
    """The number of columns."""
    fields: int
    """The fields of most rows, which trailing separators make more than the columns."""
    start: int
    end: int | None = None
    """The lines as in a slice. Without totals or notes below the data, they have no end."""

    def lines(self) -> Iterator[str]:
        return map(bytes.decode, self._utf8_lines())

    def _utf8_lines(self) -> Iterator[bytes]:
        def parts() -> Iterator[io.BytesIO]:
            with self.file.open_text(self.encoding) as text:
                while part := text.read(_READ_CHARACTERS) + text.readline():
                    yield io.BytesIO(part.encode())

        return islice(chain.from_iterable(parts()), self.start, self.end)

    def records(
        self, numbers: Collection[int], texts: Collection[int], rows: int, spelling: Spelling
    ) -> Iterator[dict[int, pa.Array]]:
        """Yield the columns at these places, for about `rows` rows at a time.

        `numbers` are floats if they are all in plain digits, and otherwise text like the others.
        """
        as_text = dict.fromkeys((*numbers, *texts), pa.string())
        typed = as_text | dict.fromkeys(set(numbers) - set(texts), pa.float64())
        lines, above = self._utf8_lines(), self.start
        while block := list(islice(lines, rows)):
            data, count = b"".join(block), len(block)
            self._check_nuls(data, above)
            columns = self._regular(block, data, (typed, as_text), spelling)
            if columns is None:
                table, count = self._strict(map(bytes.decode, chain(block, lines)), count, above)
                columns = {n: pa.array([row[n] for row in table], pa.string()) for n in as_text}
            above += count
            yield columns

    def _check_nuls(self, data: bytes, above: int) -> None:
        """Refuse a run of NULs, which stands for lost bytes. A single one is a stray character."""
        if b"\0" in data and (b"\0\0" in data or data.endswith(b"\0")):
            line = above + data.partition(b"\0")[0].count(b"\n") + 1
            raise StoreError(
                f"{self.file} has NUL bytes from line {line:,}, as a crash or an unfinished copy "
                "leaves, so rows may be lost. Copy or save the file again."
            )

    def _regular(
        self,
        lines: list[bytes],
        data: bytes,
        choices: Iterable[Mapping[int, pa.DataType]],
        spelling: Spelling,
    ) -> dict[int, pa.Array] | None:
        """Parse a regular block with the first choice of types that fits, or else return None."""
        blank, has_quotes = f'{PADDING}{self.sep}"'.encode(), b'"' in data
        sep = rf"\x{{{ord(self.sep):x}}}"
        field = rf'"([^"]|"")*"| *([^" {sep}\n][^{sep}\n]*)?'
        well_quoted = rf"^(({field})[{sep}\n])*({field})$"
        if any(not line.lstrip(blank) and line != b"\n" for line in lines) or (
            has_quotes and not pc.match_substring_regex(data, well_quoted).as_py()
        ):
            return None
        names, spare = list(map(str, range(self.fields))), range(self.width, self.fields)
        for types in choices:
            read = {str(n): types.get(n, pa.string()) for n in (*types, *spare)}
            with suppress(pa.ArrowInvalid):
                table = pyarrow.csv.read_csv(
                    pa.py_buffer(data),
                    pyarrow.csv.ReadOptions(
                        column_names=names, block_size=len(data) // _PARTS + 2**16
                    ),
                    pyarrow.csv.ParseOptions(delimiter=self.sep, newlines_in_values=has_quotes),
                    pyarrow.csv.ConvertOptions(
                        check_utf8=False,
                        column_types=read,
                        include_columns=list(read),
                        null_values=spelling.markers,
                        decimal_point=spelling.decimal,
                    ),
                )
                if not any(pc.any(pc.not_equal(table[str(n)], "")).as_py() for n in spare):
                    return {n: table[str(n)].combine_chunks() for n in types}
        return None

    def _strict(self, lines: Iterable[str], count: int, above: int) -> tuple[list[list[str]], int]:
        """Return the rows that begin in the first `count` lines, and the lines that they take."""
        reader, rows, done = csv_reader(lines, self.sep, strict=True), [], 0
        while done < count:
            place = f"line {above + done + 1:,} of {self.file}"
            try:
                fields, done = next(reader), reader.line_num
            except csv.Error:
                raise InputError(
                    f"A quote in {place} is not closed, or text follows the closing quote. "
                    'Inside quotes, a quote is written twice: "".'
                ) from None
            if not "".join(fields).strip(PADDING):
                continue
            if len(fields) < self.width or "".join(fields[self.width :]).strip(PADDING):
                raise self._ragged(place, long=len(fields) > self.width)
            rows.append(fields)
        return rows, done

    def _ragged(self, place: str, long: bool) -> InputError:
        cause = (
            "A value may hold the separator without quotes, or a name may be missing"
            if long
            else "The line may be a note, or be cut short, or leave a quote open"
        )
        return InputError(
            f"There are {'more' if long else 'fewer'} fields in {place} than the table's "
            f"{self.width} columns. {cause}. Mend the line, or check `sep`, `skip_rows` and "
            "`names`."
        )
