"""A table file, an opened one, and the roles that its columns have before it is read."""

import gzip
import zlib
from abc import abstractmethod
from collections import Counter, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairaa_dask.errors import InputError, StoreError
from fairaa_dask.inputs.attributes.kinds import kind_of
from fairaa_dask.inputs.encoder import Encoder, fold, tidy
from fairaa_dask.inputs.encoder.entries import Entries, Spelling
from fairaa_dask.inputs.encoder.metadata import ColumnMetadata
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.encoder.selection import selected
from fairaa_dask.inputs.encoder.table import Batch, Table
from fairaa_dask.inputs.encoder.wording import listed

MAX_COLUMNS = 10_000
"""Each column is judged and counted by itself in every batch, which is too slow beyond this."""
# The size of a batch trades memory against the overhead of each. These are not powers of two:
# columns of such a length collide in the cache, and are slow to transpose.
_BATCH_ENTRIES = 500_000
_MIN_BATCH_ROWS = 2_000
_MAX_BATCH_ROWS = 60_000
_MAX_BATCH_BYTES = 40_000_000
_BATCHES_AHEAD = 3
"""The reading thread goes on for so many batches while a chunk of X is written."""
_EXACT_INTEGERS = 2**53


@dataclass(frozen=True)
class TableFile:
    """A local file that holds a table."""

    path: Path
    partitions: tuple[tuple[str, str], ...] = ()
    """The columns that folders named `column=value` stand for."""
    original: Path | None = None
    """The user's file, if `path` is a copy of it as CSV or Parquet."""

    def __str__(self) -> str:
        return str(self.original or self.path)

    def read_from(self, copy: Path) -> "TableFile":
        """Return a file that has this one's name, and the content of `copy`."""
        return replace(self, path=copy, original=self.path)

    @property
    def signature(self) -> bytes:
        """The first four bytes, or none if the file cannot be read."""
        with suppress(OSError), self.path.open("rb") as stream:
            return stream.read(4)
        return b""

    @property
    def is_gzipped(self) -> bool:
        return self.signature.startswith(b"\x1f\x8b")

    @contextmanager
    def open_text(self, encoding: str | None) -> Iterator[TextIO]:
        """Open the file with line feeds for all line ends. A whole read checks a gzip's CRC."""
        opener = gzip.open if self.is_gzipped else open
        try:
            with opener(self.path, "rt", encoding=encoding or "utf-8-sig") as text:
                yield text
        except UnicodeError:
            raise self.wrong_encoding(encoding) from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise StoreError(f"{self} is damaged or cut short: {error}") from error

    def check_width(self, width: int) -> None:
        if width > MAX_COLUMNS:
            raise InputError(
                f"{self} has {width:,} columns, and a table may have {MAX_COLUMNS:,}. "
                "Store wider data as Zarr or NetCDF."
            )

    def wrong_encoding(self, encoding: str | None) -> InputError:
        return InputError(
            f"{self} is not {encoding or 'UTF-8'} text. Name its encoding with `encoding`, "
            "such as cp1252, latin-1 or utf-16."
        )


@dataclass(frozen=True, kw_only=True)
class Source(Table):
    """An opened file: its columns, its first rows, and the way to read the rest."""

    file: TableFile
    own_names: tuple[str, ...]
    """The columns that the file itself holds. A column without a name has an empty one."""
    head: tuple[pa.Array, ...]
    """The first rows of those columns."""
    spelling: Spelling
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    metadata: Mapping[str, ColumnMetadata] = field(default_factory=dict)
    """What the file says of its columns, by folded name."""

    @abstractmethod
    def records(
        self, numbers: Collection[int], texts: Collection[int], rows: int
    ) -> Iterator[dict[int, pa.Array]]:
        """Yield the columns at these places in the file, for about `rows` rows at a time.

        Text in `numbers` may be parsed, and that in `texts` must stay as it is written.
        """

    def batches(
        self, numeric: Sequence[str], texts: Sequence[str], as_written: Collection[str]
    ) -> Iterator[Batch]:
        """Yield the data rows in order. Of the `numeric` columns, `as_written` are not parsed."""
        plain = {self.place(x) for x in numeric if x not in as_written and self._is_plain(x)}
        words = {self.place(x) for x in numeric} - plain | set(map(self.place, texts))
        width, start = len(self.head), 0
        row_bytes = sum(column.nbytes / max(1, len(column)) for column in self.head)
        rows = np.clip(_BATCH_ENTRIES // len(plain | words), _MIN_BATCH_ROWS, _MAX_BATCH_ROWS)
        rows = 1 + int(min(rows - 1, _MAX_BATCH_BYTES // (1 + row_bytes)))
        own = set(range(width))
        # If folders give all the columns in use, the file's first tells the number of rows.
        unparsed = words & own if (plain | words) & own else {0}
        for columns in _read_ahead(self.records(plain & own, unparsed, rows)):
            if not (size := len(next(iter(columns.values())))):
                continue
            columns |= {n: pa.repeat(x, size) for n, (_, x) in enumerate(self.constants, width)}
            numbers, strays = np.empty((size, len(numeric)), order="F"), {}
            for j, place in enumerate(map(self.place, numeric)):
                if place in plain and (values := self._floats(columns[place])) is not None:
                    numbers[:, j] = values
                else:
                    numbers[:, j], strays[j] = np.nan, as_text(columns[place])
            yield Batch(start, numbers, strays, [as_text(columns[self.place(x)]) for x in texts])
            start += size

    def _is_plain(self, name: str) -> bool:
        """Tell whether a column's first values are all plain numbers or missing."""
        spelling = self.spelling.in_column(name)
        return (
            self.is_typed(name) or not Entries.of(self.first_values(name), spelling).is_word.any()
        )

    def _floats(self, values: pa.Array) -> np.ndarray | None:
        """Return a column as floats, (rows,), unless some of it is not in plain digits."""
        if pa.types.is_floating(values.type) or pa.types.is_integer(values.type):
            return values.to_numpy(zero_copy_only=False)
        if self.spelling.decimal == "." or pa.types.is_decimal(values.type):
            with suppress(pa.ArrowInvalid):
                return as_text(values).cast(pa.float64()).to_numpy(zero_copy_only=False)
        return None

    def __post_init__(self) -> None:
        counts = Counter(map(fold, self.names))
        if twice := [name for name in self.names if counts[fold(name)] > 1]:
            mend = "Rename them" + ", or give `names` with `skip_rows=1`" * bool(self.separator)
            raise InputError(f"{self.file} has columns of the same name: {listed(twice)}. {mend}.")

    @cached_property
    def names(self) -> list[str]:
        own = [tidy(name) or unnamed(place) for place, name in enumerate(self.own_names)]
        return own + [name for name, _ in self.constants]

    @cached_property
    def constants(self) -> list[tuple[str, str]]:
        """The columns that the file's folders give, with their values."""
        own = set(map(fold, self.own_names))
        return [(tidy(key), value) for key, value in self.file.partitions if fold(key) not in own]

    def __str__(self) -> str:
        return str(self.file)

    def where(self, row: int) -> str:
        return f"data row {row + 1:,} of {self.file}"

    def is_unnamed(self, name: str) -> bool:
        return self.own_names[self.place(name) : self.place(name) + 1] == ("",)

    def about(self, name: str) -> ColumnMetadata:
        """Return what the file says of a column, which may be nothing."""
        return self.metadata.get(fold(name), ColumnMetadata())

    def first_values(self, name: str) -> pa.Array:
        """Return a column's values in the first rows, as text."""
        return as_text(self._first[self.place(name)])

    @cached_property
    def _first(self) -> list[pa.Array]:
        return [*self.head, *(pa.array([value]) for _, value in self.constants)]

    def elements(self, name: str) -> list[str]:
        """Return the columns that a name stands for: itself, or the elements of its lists."""
        names = (element_name(name, place) for place in count())
        return [name] if name in self else list(takewhile(self.__contains__, names)) or [name]

    def type_of(self, name: str) -> str:
        kind = self._first[self.place(name)].type
        if is_numeric(kind):
            return "FLOAT" if kind in (pa.float32(), pa.float16()) else "DOUBLE"
        is_text = kind in (pa.string(), pa.large_string(), pa.string_view(), pa.null())
        return "VARCHAR" if is_text else "BOOLEAN" if kind == pa.bool_() else "OTHER"


@dataclass(frozen=True)
class Roles:
    """What the options and a model say of the columns before a file is read, by folded name."""

    numbers: set[str]
    others: set[str]
    """The categories, the attributes that may be groups, and the ID."""
    excluded: set[str]
    is_complete: bool
    """Whether these are all the columns in use, and no other can prove to be a feature."""
    as_is: set[str]
    """The columns of which nothing may be inferred."""

    @classmethod
    def of(cls, options: TableOptions, encoder: Encoder | None, names: Sequence[str]) -> "Roles":
        """Gather the roles, for a file whose columns have these `names`."""
        numbers = [*selected(options.columns, names), options.weights]
        others = [*selected([*options.categorical, *options.ordinal], names), options.id]
        for name in selected(options.sensitive, names):
            continuous = kind_of(options.sensitive_kind, name) == "continuous"
            (numbers if continuous else others).append(name)
        if encoder is not None:
            numbers += encoder.numeric
            others += [encoder.id, *encoder.ordinal, *(each.column for each in encoder.categorical)]
            for each in encoder.sensitive:
                (numbers if each.kind == "continuous" else others).append(each.column)
        excluded = set(map(fold, selected(options.exclude, names)))
        kept = [{fold(name) for name in each if name} for each in (numbers, others)]
        # An encoder has what its fit inferred.
        as_is = selected(options.as_is, names) if options.infers and not encoder else names
        return cls(
            kept[0] - kept[1],
            kept[1],
            excluded,
            bool(encoder or options.columns),
            set(map(fold, as_is)),
        )

    def is_number(self, name: str) -> bool:
        return fold(name) in self.numbers

    def names(self, name: str) -> bool:
        """Whether the column is given a role."""
        return self.is_number(name) or fold(name) in self.others

    def may_infer(self, name: str) -> bool:
        """Whether a column's labels may make it a scale, and its codes gaps."""
        return fold(name) not in self.as_is

    def may_use(self, name: str) -> bool:
        return self.names(name) or not (self.is_complete or fold(name) in self.excluded)


def unnamed(place: int) -> str:
    """Return what a column without a name is called, from its 0-based index."""
    return f"column {place + 1}"


def element_name(column: str, place: int) -> str:
    """Return what an element of a column's lists is called, from its 0-based index."""
    return f"{column}[{place}]"


def is_numeric(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)
    )


def as_text(values: pa.Array) -> pa.Array:
    """Write values as a text file would have them: 3 for 3.0, and no zeros after a time."""
    if pa.types.is_floating(values.type):
        # A float32's shortest spelling is another number once it is read as a float64.
        values = values.cast(pa.float64())
        whole = pc.and_(
            pc.equal(values, pc.floor(values)), pc.less(pc.abs(values), float(_EXACT_INTEGERS))
        )
        integers = pc.if_else(whole, values, None).cast(pa.int64())
        return pc.coalesce(integers.cast(pa.string()), values.cast(pa.string()))
    if pa.types.is_timestamp(values.type) or pa.types.is_time(values.type):
        return pc.replace_substring_regex(values.cast(pa.string()), r"(\.\d*[1-9])0*|\.0+", r"\1")
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return values.cast(pa.string())
    return pa.array([x if x is None else str(x) for x in values.to_pylist()], pa.string())


def _read_ahead(records: Iterator[dict[int, pa.Array]]) -> Iterator[dict[int, pa.Array]]:
    """Yield the same records, while another thread reads the next few."""

    def read_next() -> dict[int, pa.Array] | None:
        return next(records, None)

    with ThreadPoolExecutor(1) as pool:
        pending = deque(pool.submit(read_next) for _ in range(_BATCHES_AHEAD))
        while columns := pending.popleft().result():
            pending.append(pool.submit(read_next))
            yield columns
