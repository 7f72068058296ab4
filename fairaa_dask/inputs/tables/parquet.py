"""Reading Parquet files with Arrow, which verifies the checksum of each page that has one.

A column `embedding` of equally long lists can stand for embedding[0], embedding[1], and so on.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.encoder import Encoder, fold
from fairaa_dask.inputs.encoder.entries import Spelling
from fairaa_dask.inputs.encoder.metadata import ColumnMetadata
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.encoder.plan import first_counts
from fairaa_dask.inputs.encoder.table import HEAD_ROWS
from fairaa_dask.inputs.encoder.wording import listed
from fairaa_dask.inputs.tables.source import Roles, Source, TableFile, element_name, is_numeric
from fairaa_dask.storage.format import reading

_HEAD_ENTRIES = 100_000
"""Bounds the memory of a wide file's first rows."""
_BUFFER_BYTES = 2**18
"""Without a buffer, Arrow holds a whole row group's column."""
_UNNAMED_INDEX = re.compile(r"__index_level_[0-9]+__|__null_dask_index__")
_TICKS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
"""Those of each unit of time in a second."""


@dataclass(frozen=True, kw_only=True)
class ParquetSource(Source):
    """A Parquet file."""

    origins: tuple[tuple[str, int | None], ...]
    """For each column, the file's own name for it, and its place in a list or None."""
    in_seconds: bool
    """Whether durations are read as seconds, and not as counts of their own unit."""
    lengths: Mapping[str, int] = field(default_factory=dict)
    """The length of the lists in each column that is read by its elements."""

    def records(
        self, numbers: Collection[int], texts: Collection[int], rows: int
    ) -> Iterator[dict[int, pa.Array]]:
        origins, start = {place: self.origins[place] for place in (*numbers, *texts)}, 0
        for batch in _batches(self.file, rows, list(dict(origins.values()))):
            for name in self.lengths.keys() & batch.schema.names:
                self._check_lengths(name, batch[name], start)
            start += batch.num_rows
            yield {
                place: _plain(batch[name], self.in_seconds)
                if element is None
                else pc.list_element(batch[name], element)
                for place, (name, element) in origins.items()
            }

    def _check_lengths(self, name: str, lists: pa.Array, start: int) -> None:
        lengths, first = pc.list_value_length(lists), self.lengths[name]
        if (row := pc.index(pc.not_equal(lengths, first), True).as_py()) >= 0:
            raise InputError(
                f"The lists in {name!r} must be equally long to be features, but the first has "
                f"{first:,} values, and that in {self.where(start + row)} has "
                f"{lengths[row].as_py():,}. A missing list must be null."
            )


def open_parquet(
    file: TableFile, options: TableOptions, encoder: Encoder | None, copy: Path
) -> ParquetSource:
    """Read the schema and the first rows of a Parquet file."""
    with reading(f"{file} as Parquet"), file.path.open("rb") as stream:
        schema = pq.read_schema(stream)
    file.check_width(len(schema))
    rows = min(HEAD_ROWS, _HEAD_ENTRIES // len(schema))
    head = next(_batches(file, rows), pa.RecordBatch.from_pylist([], schema))
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    in_seconds = (encoder or options).infers
    source = ParquetSource(
        file=file,
        own_names=tuple("" if x.startswith("__index_level_") else x for x in schema.names),
        head=tuple(_plain(column, in_seconds) for column in head.columns),
        spelling=Spelling(".", options.na),
        metadata={fold(x): ColumnMetadata(origin="index") for x in schema.names if x in index}
        | {
            fold(name): ColumnMetadata(origin="row counter")
            for name in filter(_UNNAMED_INDEX.fullmatch, schema.names)
        },
        origins=tuple((name, None) for name in schema.names),
        in_seconds=in_seconds,
    )
    chosen = _lists_of_features(source, options, encoder)
    return _with_elements(source, chosen, encoder) if chosen else source


def _batches(
    file: TableFile, rows: int, columns: list[str] | None = None
) -> Iterator[pa.RecordBatch]:
    """Yield the rows. Only `columns` that are named are verified: no others need be whole."""
    with reading(f"{file} as Parquet"), file.path.open("rb") as stream:
        yield from pq.ParquetFile(
            stream,
            page_checksum_verification=bool(columns),
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
        ).iter_batches(rows, columns=columns)


def _plain(values: pa.Array, in_seconds: bool) -> pa.Array:
    """Return a column with its labels in place of their codes, and its durations as numbers."""
    if pa.types.is_dictionary(values.type):
        return values.dictionary_decode()
    if pa.types.is_duration(values.type):
        ticks = values.cast(pa.int64()).cast(pa.float64(), safe=False)
        return pc.divide(ticks, _TICKS[values.type.unit] if in_seconds else 1)
    return values


def _lists_of_features(source: Source, options: TableOptions, encoder: Encoder | None) -> list[str]:
    """Choose the columns of lists that were named or fitted, or the only one if none is numeric."""
    roles = Roles.of(options, encoder, source.names)
    lists = [
        name
        for name, values in zip(source.names, source.head, strict=False)
        if isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)
        if is_numeric(values.type.value_type) and fold(name) not in roles.excluded
    ]
    if roles.is_complete or options.categorical or not lists:
        absent = [name for name in (encoder.numeric if encoder else ()) if name not in source]
        fitted = {fold(name.rpartition("[")[0]) for name in absent}
        return [name for name in lists if roles.is_number(name) or fold(name) in fitted]
    free = [name for name in source.names if roles.may_use(name) and not roles.names(name)]
    own = (name for name in free if not (source.is_unnamed(name) or source.about(name).origin))
    if any(first_counts([source], name).is_numeric for name in own):
        return []
    if len(chosen := [name for name in lists if name in free]) > 1:
        raise InputError(
            f"{source} has several columns of lists: {listed(chosen)}. "
            "Name the features with `columns`."
        )
    return chosen


def _with_elements(
    source: ParquetSource, chosen: list[str], encoder: Encoder | None
) -> ParquetSource:
    """Replace each of the `chosen` columns with the columns of its elements."""
    columns: list[tuple[str, pa.Array, tuple[str, int | None]]] = []
    lengths = {}
    for name, own, values, (stored, _) in zip(
        source.names, source.own_names, source.head, source.origins, strict=False
    ):
        if name not in chosen:
            columns.append((own, values, (stored, None)))
            continue
        lists = (batch[0].drop_null() for batch in _batches(source.file, HEAD_ROWS, [stored]))
        if not (first := next((each[0].values for each in lists if len(each)), None)):
            raise InputError(f"The lists in {name!r} of {source} have no values.")
        source.file.check_width(len(columns) + len(first))
        fitted = encoder and sum(fold(x).startswith(f"{fold(name)}[") for x in encoder.numeric)
        if fitted not in (None, len(first)):
            raise InputError(
                f"The lists in {name!r} of {source} have {len(first):,} values, and the model "
                f"was fitted on {fitted:,}."
            )
        lengths[stored] = len(first)
        columns += [
            (element_name(name, n), first.slice(n, 1), (stored, n)) for n in range(len(first))
        ]
    names, head, origins = zip(*columns, strict=True)
    return replace(source, own_names=names, head=head, origins=origins, lengths=lengths)
