"""Exporting a result store as a CSV, TSV or Parquet table of mixtures, archetypes or members."""

import itertools
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
import xarray as xr
import zarr

from fairaa_dask.errors import InputError, StoreError
from fairaa_dask.inputs.grids import Grid
from fairaa_dask.inputs.labels import with_times
from fairaa_dask.inputs.zarr_arrays import ZarrArray
from fairaa_dask.records.grid import feature_names, flat_archetypes, read_grid
from fairaa_dask.records.rows import COEFFICIENTS, given_name, stored_rows
from fairaa_dask.storage.codec import Record, free_name, read_record
from fairaa_dask.storage.files import attempting, check_creatable, replacing
from fairaa_dask.storage.format import KIND, MIXTURES, RESULT, open_complete
from fairaa_dask.storage.locations import Location, is_url, resolve

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
"""Matches the start of a text that a spreadsheet would run as a formula."""

_BLOCK_VALUES = 2**21
"""About this many values of S are read at once, which trades memory against the number of reads."""

_DISTINCT_VALUES = 2**24
"""A shuffled export holds the distinct mixtures in memory, and takes up to this many values."""

Columns = Iterable[tuple[str, Any]]
"""A table's columns, as pairs of a name and values."""


def export(store: Location, out: Location, what: str, *, overwrite: bool = False) -> int:
    """Write a store's "coefficients", "shuffled", "archetypes" or "members". Count the rows."""
    check_file(out, overwrite=overwrite)
    group = open_complete(store, RESULT, MIXTURES)
    if what == "archetypes":
        tables = iter([_archetypes(read_record(group))])
    elif what == "members":
        if group.attrs[KIND] != RESULT:
            raise StoreError(
                f"{store} holds mixtures alone. Export the members of the fit's result."
            )
        tables = iter([_members(read_record(group), _Rows(group))])
    elif group.attrs["row_arrays"]:
        tables = (_shuffled if what == "shuffled" else _coefficients)(_Rows(group))
    else:
        raise StoreError(f"{store} holds no S, as it is of a sweep. `fairaa transform` writes S.")
    return _write_tables(tables, out, overwrite=overwrite)


def check_file(out: Location, *, overwrite: bool) -> Path:
    """Return the path of `out`, or raise if a table may not be written there."""
    if is_url(resolve(out)):
        raise InputError(f"Tables are written to local files only, and {resolve(out)} is a URL.")
    path = Path(resolve(out))
    if not str(out).lower().endswith(SUFFIXES):
        raise InputError(f"The name {out} must end in one of {', '.join(SUFFIXES)}.")
    if path.exists() and not path.is_file():
        raise StoreError(f"{out} exists and is not a file, so it is never replaced.")
    if path.exists() and not overwrite:
        raise StoreError(f"{out} exists already. Replace it with --overwrite.")
    check_creatable(path.parent, out)
    return path


class _Rows:
    """The arrays with one entry per row of S, read a block at a time."""

    def __init__(self, group: zarr.Group) -> None:
        self.arrays = {name: ZarrArray(x, unpack=False) for name, x in stored_rows(group).items()}

    def blocks(self) -> Iterator[tuple[int, int]]:
        """Yield the start and stop of each block of rows, then check that the store is intact."""
        if S := self.arrays.get(COEFFICIENTS):
            n, height = S.shape[0], S.row_chunks
            step = height * max(1, _BLOCK_VALUES // (height * S.shape[1]))
            yield from ((start, min(n, start + step)) for start in range(0, n, step))
        for array in self.arrays.values():
            array.check_intact()

    def read(self, name: str, start: int, stop: int) -> np.ndarray:
        if name == "sample" and name not in self.arrays:  # no row was dropped
            return np.arange(start, stop)
        return self.arrays[name].piece(start, stop).whole()

    def identities(self, start: int, stop: int) -> Columns:
        """Yield the columns that identify these rows, under the user's names."""
        for name, array in self.arrays.items():
            if name not in (COEFFICIENTS, "sample"):
                attrs = dict(array.array.attrs)
                yield given_name(name, attrs), _decoded(self.read(name, start, stop), attrs)


def _coefficients(rows: _Rows) -> Iterator[pa.Table]:
    """Yield the table of S, a block of rows at a time."""
    for block in rows.blocks():
        shares = _shares(rows.read(COEFFICIENTS, *block))
        yield _table([("sample", rows.read("sample", *block))], rows.identities(*block), shares)


def _shuffled(rows: _Rows) -> Iterator[pa.Table]:
    """Yield the table of S alone, in a random order that nothing in the store determines.

    Each row goes to a random block, and each block is shuffled, so every order is equally likely.
    """
    mixtures, counts = _distinct_mixtures(rows)
    rng = np.random.default_rng()  # never the fit's seed, which the store holds
    for blocks_left in range(-(-counts.sum() * mixtures.shape[1] // _BLOCK_VALUES), 0, -1):
        taken = rng.binomial(counts, 1 / blocks_left)
        counts = counts - taken
        order = rng.permutation(np.repeat(np.arange(len(mixtures)), taken))
        yield _table(_shares(mixtures[order]), ())


def _distinct_mixtures(rows: _Rows) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of S in sorted order, of shape (M, K), and their counts, (M,)."""
    found: list[pa.Table] = []
    for block in rows.blocks():
        S = rows.read(COEFFICIENTS, *block)
        columns = dict(_by_archetype(S.T.copy()))
        both = pa.concat_tables([*found, pa.table({**columns, "rows": np.ones(len(S), np.int64)})])
        summed = both.group_by(list(columns)).aggregate([("rows", "sum")])
        found = [summed.rename_columns({"rows_sum": "rows"}).select(both.column_names)]
        if len(summed) * S.shape[1] > _DISTINCT_VALUES:
            raise InputError(
                f"S has over {_DISTINCT_VALUES // S.shape[1]:,} distinct mixtures, too many to "
                "shuffle. A fit with --max-leak has few, and only its S has a bounded leak."
            )
    *shares, counts = found[0].sort_by([(name, "ascending") for name in columns]).columns
    return np.column_stack(shares), counts.to_numpy()


def _shares(S: np.ndarray) -> Columns:
    """Return the columns for mixtures of shape (rows, K)."""
    return [*_by_archetype(S.T.copy()), ("leading_archetype", S.argmax(axis=1))]


def _members(record: Record, rows: _Rows) -> pa.Table:
    """Return the table of the rows that make each archetype, which are C's positive entries."""
    archetype, row, weight = (record[f"member_{part}"] for part in ("archetype", "row", "weight"))
    order = np.lexsort((row, -weight, archetype))
    order = order[weight[order] > 0]
    wanted, parts = np.unique(row[order]), []
    for block in rows.blocks():
        if len(found := np.flatnonzero(np.isin(rows.read("sample", *block), wanted))):
            parts.append([(name, values.take(found)) for name, values in rows.identities(*block)])
    places = np.searchsorted(wanted, row[order])
    identities = [
        (column[0][0], pa.concat_arrays([values for _, values in column]).take(places))
        for column in zip(*parts, strict=True)
    ]
    ours = {"archetype": archetype[order], "weight": weight[order], "sample": row[order]}
    return _table(ours.items(), identities)


def _archetypes(record: Record) -> pa.Table:
    """Return the table of A, with a row for each archetype or, for a grid, for each cell."""
    A, grid = flat_archetypes(record), read_grid(record)
    names = feature_names(record, grid)
    if grid and not names:
        return _cells(A, grid)
    names = names or tuple(f"feature_{j}" for j in range(A.shape[1]))
    return _table([("archetype", np.arange(len(A)))], zip(names, A.T.copy(), strict=True))


def _cells(A: np.ndarray, grid: Grid) -> pa.Table:
    """Return a grid's archetypes A, of shape (K, d), as a table with a row for each cell.

    A grid can have more cells than a spreadsheet has columns.
    """
    maps, tables = grid.maps(A), []
    for field in grid.fields:
        array, sizes = maps[field.name], dict(zip(field.dims, field.shape, strict=True))
        places = dict.fromkeys([*field.dims, *(str(x) for x in array.coords if x != "archetype")])
        tables.append(
            _table(
                [("variable", np.full(field.size, field.name))],
                ((x, array[x].variable.set_dims(sizes).values.ravel()) for x in places),
                _by_archetype(array.values.reshape(len(A), -1)),
            )
        )
    joined = pa.concat_tables(tables, promote_options="permissive")
    last = tables[0].column_names[-len(A) :]
    return joined.select([name for name in joined.column_names if name not in last] + last)


def _table(before: Columns, theirs: Columns, after: Columns = ()) -> pa.Table:
    """Put the user's columns between ours. A name of theirs that is taken gains an underscore."""
    columns, last = dict(before), dict(after)
    for name, values in theirs:
        columns[free_name(name, ChainMap(columns, last))] = values
    return pa.table({name: _column(values) for name, values in (columns | last).items()})


def _by_archetype(rows: Sequence[np.ndarray] | np.ndarray) -> list[tuple[str, Any]]:
    """Name each row of an array of shape (K, rows) as an archetype's column."""
    return [(f"archetype_{k}", values) for k, values in enumerate(rows)]


def _decoded(values: np.ndarray, attrs: Mapping[str, Any]) -> pa.Array:
    """Turn stored group codes back into labels, and stored numbers with time units into times."""
    if labels := attrs.get("labels"):
        mixed = len(set(map(type, labels))) > 1
        return pa.array(list(map(str, labels)) if mixed else labels).take(values)
    if "units" in attrs:
        values = with_times(xr.Variable("row", values, attrs)).values
    return _column(values)


def _column(values: Any) -> pa.Array:
    """Convert an array of shape (rows,) to Arrow."""
    if not isinstance(values, np.ndarray):
        return values
    if values.dtype.kind in "OSTU":
        return pa.array(list(map(str, values.tolist())), pa.string())
    return pa.array(values, from_pandas=True)  # NaN becomes an empty cell


def _write_tables(tables: Iterator[pa.Table], out: Location, *, overwrite: bool) -> int:
    """Write a stream of tables as one file, atomically, and return the number of rows."""
    path, name, first = check_file(out, overwrite=overwrite), str(out).lower(), next(tables)
    tables = itertools.chain([first], tables)
    with attempting(f"write {out}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            with pa.output_stream(draft, "gzip" if name.endswith(".gz") else None) as stream:
                if name.endswith(".parquet"):
                    rows = _write_parquet(tables, first.schema, stream)
                else:
                    rows = _write_text(tables, "\t" if ".tsv" in name[-7:] else ",", stream)
            check_file(out, overwrite=overwrite)  # a file may have appeared there meanwhile
    return rows


def _write_parquet(tables: Iterator[pa.Table], schema: pa.Schema, stream: pa.NativeFile) -> int:
    rows, texts = 0, [field.name for field in schema if field.type == pa.string()]
    with pyarrow.parquet.ParquetWriter(stream, schema, use_dictionary=texts) as writer:
        for table in tables:
            writer.write_table(table.cast(schema))
            rows += len(table)
    return rows


def _write_text(tables: Iterator[pa.Table], separator: str, stream: pa.NativeFile) -> int:
    rows = 0
    for number, table in enumerate(tables):
        header = _without_formulas(pa.array(table.column_names)).to_pylist()
        columns = [_for_spreadsheets(column) for column in table.columns]
        options = pyarrow.csv.WriteOptions(include_header=not number, delimiter=separator)
        pyarrow.csv.write_csv(pa.table(columns, names=header), stream, options)
        rows += len(table)
    return rows


def _for_spreadsheets(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert a column so that a spreadsheet reads its times as times and its text as text."""
    if pa.types.is_timestamp(column.type):  # with nine decimals of a second it would pass for text
        return pc.replace_substring_regex(column.cast(pa.string()), r"\.0+$", "")
    return _without_formulas(column) if column.type == pa.string() else column


def _without_formulas(texts: pa.Array) -> pa.Array:
    """Put an apostrophe before each text that a spreadsheet would run as a formula."""
    return pc.replace_substring_regex(texts, _FORMULA, r"'\1")
