"""Exporting a result store as a table of its rows, its archetypes or their segments."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import xarray as xr
import zarr

from fairaa_dask.errors import StoreError
from fairaa_dask.inputs.grids import Grid
from fairaa_dask.inputs.labels import with_times
from fairaa_dask.inputs.zarr_arrays import ZarrArray
from fairaa_dask.records.accommodation import Accommodation
from fairaa_dask.records.export.netcdf import archetypes_dataset, mixtures_dataset, write_netcdf
from fairaa_dask.records.export.shuffling import content_keys, random_keys, shuffled
from fairaa_dask.records.export.withholding import Withholding
from fairaa_dask.records.grid import feature_names, flat_archetypes, read_grid
from fairaa_dask.records.identity import read_identity
from fairaa_dask.records.intervals import Intervals
from fairaa_dask.records.names import NAME, NAMES, checked_names
from fairaa_dask.records.rows import COEFFICIENTS, ERROR, given_name, has_mixture, stored_rows
from fairaa_dask.records.segments import Segments
from fairaa_dask.records.table_files import (
    Columns,
    arrow_column,
    check_file,
    frame_table,
    table_of,
    writable_path,
    write_tables,
    writer_of,
)
from fairaa_dask.records.table_files.about import About
from fairaa_dask.storage.codec import Record, free_name, read_record
from fairaa_dask.storage.format import KIND, MIXTURES, RESULT, open_complete
from fairaa_dask.storage.locations import Location

_LEADING = "leading_archetype"

_BLOCK_VALUES = 2**21
"""About this many values of S are read at once, which trades memory against the number of reads."""

Names = tuple[str, ...] | None
"""The names of the archetypes, if they have any."""


def export(
    store: Location,
    out: Location,
    what: str | None = None,
    *,
    names: Sequence[str] | None = None,
    keep: Collection[str] = (),
    work_dir: Location | None = None,
    overwrite: bool = False,
) -> tuple[int, Withholding]:
    """Write the one of `TABLES` that `what` names. Return its rows' count, and what it lacks.

    Without `what` these are the coefficients, beside which a workbook has the archetypes and the
    segments. `names` replace any that the store holds. `keep` is as for `Withholding.of`.
    """
    if str(out).lower().endswith(".nc"):
        path = writable_path(out, overwrite=overwrite)
        stored = StoredResult(store, out, names, keep, work_dir)
        dataset, rows = stored.on_its_grid(what)
        write_netcdf(dataset, path)
        return rows, stored.withholding
    check_file(out, overwrite=overwrite)
    stored = StoredResult(store, out, names, keep, work_dir)
    tables = TABLES[what or "coefficients"](stored)
    sheets = {}
    if what is None and writer_of(out).has_sheets:
        beside = ["archetypes", *["segments"] * bool(stored.segments)]
        sheets = {title: pa.concat_tables(TABLES[title](stored)) for title in beside}
    explained = stored.segments if "segments" in (what, *sheets) else None
    about = About(
        title="rows" if what in (None, "coefficients", "shuffled") else str(what),
        identity=read_identity(stored.record),
        notes=(explained.sentence(),) if explained else (),
        sheets=sheets,
    )
    return write_tables(tables, out, overwrite=overwrite, about=about), stored.withholding


class StoredResult:
    """A store that a fit or a transform wrote, and the tables that can be made of it."""

    def __init__(
        self,
        store: Location,
        out: Location,
        names: Sequence[str] | None,
        keep: Collection[str],
        work_dir: Location | None,
    ) -> None:
        self.store, self.out, self.keep, self.work_dir = store, out, keep, work_dir
        self.group = open_complete(store, RESULT, MIXTURES)
        self.record = read_record(self.group)
        names = self.record.attrs.get(NAMES) if names is None else names
        self.names = checked_names(names, len(self.record["archetype"]))
        self.segments = Segments.read(self.record.attrs)
        self.withholding = Withholding()
        """What the table of coefficients lacks, once that has been asked for."""

    def coefficients(self) -> Iterator[pa.Table]:
        self._check_rows()
        self.withholding = Withholding.of(self.group, self.keep)
        tables = _coefficients(_Rows(self.group, self.withholding.arrays), self.names)
        shuffles = self.withholding.shuffles
        return shuffled(tables, content_keys, self.work_dir) if shuffles else tables

    def shuffled(self) -> Iterator[pa.Table]:
        self._check_rows()
        return shuffled(_mixtures(_Rows(self.group), self.names), random_keys, self.work_dir)

    def archetypes(self) -> Iterator[pa.Table]:
        yield _archetypes(self.record, self.names)

    def segment_table(self) -> Iterator[pa.Table]:
        if self.segments is None:
            raise StoreError(
                f"{self.store} holds no segments, as an earlier release wrote it. Give the model "
                "and its rows to `fairaa transform`, and export the segments of what that stores."
            )
        yield frame_table(self.segments.frame(self.names).reset_index())

    def intervals(self) -> Iterator[pa.Table]:
        self._check_fit("intervals")
        return _intervals(self.record, self.names)

    def accommodation(self) -> Iterator[pa.Table]:
        self._check_fit("accommodation")
        if (found := self.record.note("accommodation", Accommodation)) is None:
            raise StoreError("This result has no such table. Fit it with `accommodate=0.95`.")
        yield frame_table(found.frame(self.names).reset_index())

    def members(self) -> Iterator[pa.Table]:
        self._check_fit("members")
        if not len(self.record["member_row"]):
            raise StoreError(
                f"There are no members to export. {self.record.attrs['notes']['remark']}"
            )
        withheld = Withholding.of(self.group, self.keep).arrays
        yield _members(self.record, _Rows(self.group, withheld), self.names)

    def on_its_grid(self, what: str | None) -> tuple[xr.Dataset, int]:
        """Return the maps and, unless `what` is "archetypes", the mixtures, with their count."""
        if (grid := read_grid(self.record)) is None or what not in (None, "archetypes"):
            raise StoreError(
                "NetCDF takes the archetypes and the mixtures of a model that was fitted on a "
                "grid. Export anything else as a table, such as a .csv file."
            )
        maps = archetypes_dataset(self.record, grid, self.names)
        if what or not (rows := stored_rows(self.group)):
            return maps, maps.sizes["archetype"]
        self.withholding = Withholding.of(self.group, self.keep)
        if self.withholding.shuffles:
            raise StoreError(
                "The order of the samples may tell their groups, and NetCDF would keep it. Export "
                "a table, which is shuffled, or allow it with `keep_order`."
            )
        mixtures = mixtures_dataset(self.group, grid, self.withholding.arrays, maps.variables)
        return maps.assign(mixtures), rows[COEFFICIENTS].shape[0]

    def _check_fit(self, what: str) -> None:
        if self.group.attrs[KIND] != RESULT:
            raise StoreError(
                f"{self.store} holds mixtures alone. Export the {what} of the fit's result."
            )

    def _check_rows(self) -> None:
        """Refuse, before any of S is read, a store without it or a format with too few rows."""
        if (S := stored_rows(self.group).get(COEFFICIENTS)) is None:
            raise StoreError(
                f"{self.store} holds no S, as it is of a sweep. `fairaa transform` writes S."
            )
        check_file(self.out, overwrite=True, rows=S.shape[0])


TABLES: dict[str, Callable[[StoredResult], Iterator[pa.Table]]] = {
    "coefficients": StoredResult.coefficients,
    "shuffled": StoredResult.shuffled,
    "archetypes": StoredResult.archetypes,
    "segments": StoredResult.segment_table,
    "intervals": StoredResult.intervals,
    "accommodation": StoredResult.accommodation,
    "members": StoredResult.members,
}
"""What can be exported, each as blocks of rows."""


class _Rows:
    """The arrays with one entry per row of S, read a block at a time."""

    def __init__(self, group: zarr.Group, withheld: Collection[str] = ()) -> None:
        self.arrays = {name: ZarrArray(x, unpack=False) for name, x in stored_rows(group).items()}
        self.shown = [
            name for name in dict.fromkeys(["sample", *self.arrays]) if name not in withheld
        ]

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
        for name in self.shown:
            if name not in (COEFFICIENTS, ERROR, "sample"):
                attrs = dict(self.arrays[name].array.attrs)
                yield given_name(name, attrs), _decoded(self.read(name, start, stop), attrs)


def _coefficients(rows: _Rows, names: Names) -> Iterator[pa.Table]:
    """Yield the table of S, a block of rows at a time."""
    for block in rows.blocks():
        shares = _shares(rows.read(COEFFICIENTS, *block), names)
        shares += [(ERROR, rows.read(ERROR, *block))] if ERROR in rows.shown else []
        numbers = [("sample", rows.read("sample", *block))] if "sample" in rows.shown else []
        yield table_of(numbers, rows.identities(*block), shares)


def _mixtures(rows: _Rows, names: Names) -> Iterator[pa.Table]:
    """Yield the table of S alone, without its empty rows, a block of rows at a time."""
    for block in rows.blocks():
        S = rows.read(COEFFICIENTS, *block)
        yield table_of(_shares(S[has_mixture(S)], names), ())


def _shares(S: np.ndarray, names: Names) -> list[tuple[str, Any]]:
    """Return the columns for mixtures of shape (rows, K). An empty mixture has no leading one."""
    leading = pa.array(S.argmax(axis=1), mask=~has_mixture(S))
    leading = pa.array(names).take(leading) if names else leading
    return [*_by_archetype(S.T.copy(), names), (_LEADING, leading)]


def _members(record: Record, rows: _Rows, names: Names) -> pa.Table:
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
    ours = [*_which(archetype[order], names), ("weight", weight[order])]
    ours += [("sample", row[order])] if "sample" in rows.shown else []
    return table_of(ours, identities)


def _archetypes(record: Record, names: Names) -> pa.Table:
    """Return the table of A, with a row for each archetype or, for a grid, for each cell."""
    A, grid = flat_archetypes(record), read_grid(record)
    if grid and not grid.feature_names:  # it can have more cells than a spreadsheet has columns
        return table_of((), _features(record), _by_archetype(A, names))
    [(_, features)] = _features(record)
    return table_of(_which(np.arange(len(A)), names), zip(features, A.T.copy(), strict=True))


def _intervals(record: Record, names: Names) -> Iterator[pa.Table]:
    """Yield, for each archetype, a table with a row for each feature: its value and its bounds."""
    if (intervals := Intervals.read(record)) is None:
        raise StoreError("This result holds no intervals. Fit it with `bootstrap=100` for them.")
    A, features = flat_archetypes(record), _features(record)
    for k, values in enumerate(A):
        bounds = {"value": values, "lower": intervals.lower[k], "upper": intervals.upper[k]}
        yield table_of(_which(np.full(len(values), k), names), features, bounds.items())


def _features(record: Record) -> list[tuple[str, Any]]:
    """Return the columns that say which feature, or which cell of a grid, each of d rows is."""
    d, grid = flat_archetypes(record).shape[1], read_grid(record)
    if grid and not grid.feature_names:
        cells = _cells(grid)
        return list(zip(cells.column_names, cells.columns, strict=True))
    names = feature_names(record, grid) or [f"feature_{j}" for j in range(d)]
    return [("feature", np.array(names, object))]


def _cells(grid: Grid) -> pa.Table:
    """Return a table with the variable and the coordinates of each of a grid's cells."""
    maps, tables = grid.maps(np.zeros((1, grid.size))), []
    for field in grid.fields:
        array, sizes = maps[field.name], dict(zip(field.dims, field.shape, strict=True))
        places = dict.fromkeys([*field.dims, *(str(x) for x in array.coords if x != "archetype")])
        tables.append(
            table_of(
                [("variable", np.full(field.size, field.name))],
                ((x, array[x].variable.set_dims(sizes).values.ravel()) for x in places),
            )
        )
    return pa.concat_tables(tables, promote_options="permissive")


def _which(numbers: np.ndarray, names: Names) -> list[tuple[str, Any]]:
    """Return the columns that say which archetype each row is about."""
    return [("archetype", numbers), *([(NAME, pa.array(names).take(numbers))] if names else [])]


def _by_archetype(rows: np.ndarray, names: Names = None) -> list[tuple[str, Any]]:
    """Name each row of an array of shape (K, rows) as an archetype's column."""
    columns: dict[str, Any] = {}
    for k, values in enumerate(rows):
        name = names[k] if names else f"archetype_{k}"
        columns[free_name(name, {"sample", _LEADING, ERROR, *columns})] = values
    return list(columns.items())


def _decoded(values: np.ndarray, attrs: Mapping[str, Any]) -> pa.Array:
    """Turn stored group codes back into labels, and stored numbers with time units into times."""
    if labels := attrs.get("labels"):
        mixed, codes = len(set(map(type, labels))) > 1, pa.array(values, mask=values < 0)
        return pa.array(list(map(str, labels)) if mixed else labels).take(codes)
    if "units" in attrs:
        values = with_times(xr.Variable("row", values, attrs)).values
    return arrow_column(values)
