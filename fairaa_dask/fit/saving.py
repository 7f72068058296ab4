"""A result in a store, and back. The names of arrays and attributes here are the stored format."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import zarr

from fairaa_dask import __version__
from fairaa_dask.errors import DataWarning, InputError, StoreError
from fairaa_dask.execution.writing import Figure, values_at, write_rows
from fairaa_dask.fit.mixtures import SUMS, Mixtures, source_of
from fairaa_dask.fit.reference import Reference
from fairaa_dask.fit.reference.measuring import reference_of
from fairaa_dask.fit.reference.poor_fit import ErrorLimit, checked_share, errors_found
from fairaa_dask.fit.result import FitResult, Invocation
from fairaa_dask.fit.segments import counter_of, segments_of, with_tally
from fairaa_dask.fit.segments.counting import SegmentCounter
from fairaa_dask.fit.summary import summary_of
from fairaa_dask.fit.transform import mixtures_of
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.zarr_arrays import ZarrArray
from fairaa_dask.progress import Progress
from fairaa_dask.records.audit import Audit
from fairaa_dask.records.grid import add_grid
from fairaa_dask.records.identity import IDENTITY, read_identity
from fairaa_dask.records.intervals import Intervals
from fairaa_dask.records.names import NAMES, read_names
from fairaa_dask.records.row_order import OrderTest, tested_arrays
from fairaa_dask.records.rows import (
    COEFFICIENTS,
    ERROR,
    FAIR,
    GIVEN_NAME,
    SENSITIVE,
    NoRows,
    RowArrays,
    create_rows,
    read_rows,
)
from fairaa_dask.records.segments import Segments
from fairaa_dask.records.significance import Significance
from fairaa_dask.records.summary import Summary
from fairaa_dask.storage.codec import (
    Record,
    from_json,
    read_record,
    store_name,
    write_record,
)
from fairaa_dask.storage.format import (
    CELLS,
    KIND,
    MIXTURES,
    RESULT,
    SWEEP,
    open_complete,
    read_array,
)
from fairaa_dask.storage.locations import Location
from fairaa_dask.storage.publishing import publishing, syncing

_TALLY, _SUMS, _ERRORS = "tally/", "sums/", "errors/"
"""The names of figures that are gathered as S is written. No row array has such a name."""


def save_result(
    result: FitResult,
    path: Location,
    *,
    overwrite: bool,
    keep_sensitive: bool,
    finish: Callable[[FitResult], FitResult] = lambda result: result,
) -> FitResult:
    """Write S and then the model as a result store. In between, `finish` may add to the result.

    Return the result to use from now on. It has the figures that were gathered as S was written,
    and reads S from the new store if it lay in the one that was replaced.
    """
    mixtures = result.rows if isinstance(result.rows, Mixtures) else None
    copy = mixtures.streaming() if mixtures else nullcontext()
    with publishing(path, RESULT, overwrite=overwrite) as group, copy:
        observed = result.training.prepared.base.observed if result.training else None
        rows = (
            mixtures.rows_to_write(observed=observed if result.unscored else None)
            if mixtures
            else result.row_arrays(sensitive=True)
        )
        if keep_sensitive and not rows.sensitive:
            raise InputError("`keep_sensitive` was asked for, but this model holds no attribute.")
        figures = {_TALLY: counter_of(result).figure(rows)} if mixtures and result.training else {}
        figures |= {_SUMS: SUMS} if result.unscored else {}
        found = _write_rows(group, _record_of(result), result, rows, figures, keep_sensitive)
        with syncing(group):
            if _SUMS in found:
                result = result.scored(found[_SUMS][0].sums)
            if _TALLY in found:
                result = replace(result, segments=with_tally(result, found[_TALLY]))
            write_result(group, result := finish(result))
    if not rows.arrays:
        message = f"This model holds no S, so {path} has none. Get S from transform."
        warnings.warn(message, DataWarning, stacklevel=2)
    elif (
        result.location
        and str((saved := open_complete(path, RESULT)).store_path) == result.location
    ):
        return replace(result, rows=read_rows(saved))
    return result


def save_mixtures(
    result: FitResult, data: Data, out: Location, *, overwrite: bool
) -> tuple[dict[str, int], Segments]:
    """Store the S of new rows beside the archetypes, with the sizes of their segments.

    Return the counts of the rows with a mixture and without, and of the latter that S holds as NaN;
    and the segments.
    """
    mixtures = mixtures_of(result, data, Progress(result.reading.verbose))
    with publishing(out, MIXTURES, overwrite=overwrite) as group, mixtures.streaming():
        share = checked_share(result, mixtures)
        rows = mixtures.rows_to_write(share)
        record = Record({FAIR: result.spec.fair})
        _add_archetypes(record, result)
        write_record(group, record)
        counter = SegmentCounter()
        figures = {_TALLY: counter.figure(rows)} | (
            {_ERRORS: Figure(errors_found)} if share else {}
        )
        found = _write_rows(group, record, result, rows, figures)
        segments = counter.segments(found[_TALLY])
        given = (data.provenance.conversion or {}).get("rows_read", data.X.shape[0])
        kept = int(segments.rows.sum())
        empty = len(rows.arrays[COEFFICIENTS]) - kept
        counts = {"n_samples": kept, "n_dropped": given - kept, "n_empty": empty}
        group.update_attributes(segments.as_attrs() | counts)
        # This was the only read, so no later one can notice chunks that vanished during it.
        for array in data.arrays:
            array.check_intact()
    if share and (limit := ErrorLimit.of(result)):
        limit.check(found[_ERRORS])
    return counts, segments


def for_pickling(result: FitResult) -> FitResult:
    """The result with no more than a store holds: no sample, and no row's attribute.

    A lazy S is kept only if it refers to stores alone. Any other source may hold the data, and
    computing S instead would read X whenever Dask sends the model somewhere.
    """
    result = result.with_rows_in_memory()
    rows, segments = result.rows, segments_of(result) if result.training else result.segments
    if isinstance(rows, RowArrays):
        rows = rows.without_sensitive()
    elif not all(isinstance(x, ZarrArray) and not x.on_driver for x in rows.reader.data.arrays):
        rows = NoRows()
    result = replace(result, summary=summary_of(result), reference=reference_of(result))
    return replace(result, rows=rows, segments=segments, training=None)


def write_result(group: zarr.Group, result: FitResult) -> None:
    """Write everything but S, with the segments and the summary that plots draw on."""
    record = _record_of(result)
    record.add_notes(audit=result.audit and result.audit.to_json(), profile=summary_of(result))
    if segments := segments_of(result):
        record.attrs |= segments.as_attrs()
    write_record(group, record)


def _record_of(result: FitResult) -> Record:
    """The record of a result, with all its arrays, but without the audit and the summary."""
    record = Record({"package_version": __version__})
    for save in (result.save_fit, result.save_encoder, result.save_core, result.save_mixer):
        save(record)
    record.add_notes(
        **asdict(result.invocation), remark=result.remark, significance=result.significance
    )
    reference_of(result).add_to(record)
    if result.intervals:
        result.intervals.add_to(record)
    _add_archetypes(record, result)
    return record


def load_result(path: Location) -> FitResult:
    """Read the store of one model. For a sweep's store, the error says how to name one model."""
    group = open_complete(path, RESULT, SWEEP)
    if group.attrs[KIND] == SWEEP:
        example = f"{str(path).rstrip('/')}/{CELLS}/{read_array(group, 'cell').flat[-1]}"
        raise StoreError(f"{path} is a sweep of several models. Name one, such as {example}.")
    return read_result(group)


def read_result(group: zarr.Group) -> FitResult:
    """The result that `group` holds. Its S, if it has one, is lazy."""
    record = read_record(group)
    shared = FitResult.load_fit(record)
    return FitResult(
        **shared,
        **FitResult.load_encoder(record),
        **FitResult.load_core(record),
        **FitResult.load_mixer(record),
        reading=shared["spec"].reading,
        rows=read_rows(group) if record.attrs["row_arrays"] else NoRows(),
        identity=read_identity(record),
        invocation=from_json(Invocation, record.attrs["notes"]),
        names=read_names(record),
        remark=record.attrs["notes"].get("remark"),
        intervals=Intervals.read(record),
        significance=record.note("significance", Significance),
        reference=Reference.read(record),
        audit=record.note("audit", Audit),
        summary=record.note("profile", Summary),
        segments=Segments.read(record.attrs),
        location=str(group.store_path),
    )


def _add_archetypes(record: Record, result: FitResult) -> None:
    """Add the archetypes in the data's units, with their identity, names and grid."""
    record.attrs[IDENTITY] = asdict(result.identity)
    record.add("archetype", "archetype", np.arange(len(result.archetypes)))
    record.add("archetypes", "archetype feature", result.archetypes)
    if result.names:
        record.attrs[NAMES] = result.names
    if result.feature_names:
        record.add("feature", "feature", np.array(result.feature_names, object))
    if result.grid:
        add_grid(record, result.grid)


def _write_rows(
    group: zarr.Group,
    record: Record,
    result: FitResult,
    rows: RowArrays,
    figures: Mapping[str, Figure],
    keep_sensitive: bool = False,
) -> dict[str, Any]:
    """Write S and its companions beside `record`, and return the `figures` of the same read.

    For a fair model, or with `keep_sensitive`, also record whether their order tells a group.
    """
    written = rows if keep_sensitive else rows.without_sensitive()
    targets = dict(zip(written.arrays, create_rows(group, _renamed(written, record)), strict=True))
    if not targets:
        return {}
    tested = tested_arrays(rows) if result.spec.fair or keep_sensitive else {}
    figures = {**figures, **{name: values_at(name, at) for name, at in tested.items()}}
    with Progress(result.reading.verbose).read("write", "writing S") as advance:
        found = write_rows(source_of(rows), targets, figures, advance)
    if tested:
        test = OrderTest.of(rows, {name: found[name] for name in tested})
        group[COEFFICIENTS].update_attributes(test.as_attrs())
    return found


def _renamed(rows: RowArrays, record: Record) -> RowArrays:
    """The row arrays under names that `record` does not use."""
    taken = {"archetype", "feature", "sample", COEFFICIENTS, *record.variables}
    taken |= {dim for variable in record.variables.values() for dim in variable.dims}
    names, attrs = {}, {}
    for name in rows.arrays:
        own = dict(rows.attrs.get(name, {}))
        wanted = own["long_name"] if name.startswith(SENSITIVE) else name
        stored = name if name in ("sample", COEFFICIENTS) else store_name(wanted, taken)
        names[name] = stored
        attrs[stored] = own if stored == wanted else {GIVEN_NAME: wanted} | own
        taken.add(stored)
    sensitive = tuple(names[name] for name in rows.sensitive)
    if identities := [x for x in attrs if x not in ("sample", COEFFICIENTS, ERROR, *sensitive)]:
        attrs[COEFFICIENTS]["coordinates"] = " ".join(identities)  # so that xarray attaches them
    arrays = {names[name]: array for name, array in rows.arrays.items()}
    return RowArrays(arrays, rows.on_driver, attrs, sensitive)
