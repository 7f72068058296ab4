"""A result in a store, and back. The names of arrays and attributes here are the stored format."""

import warnings
from contextlib import nullcontext
from dataclasses import asdict, replace

import dask.array as da
import numpy as np
import zarr

from fairaa_dask import __version__
from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.execution.graphs import store
from fairaa_dask.fit.mixtures import Mixtures
from fairaa_dask.fit.reference import Reference
from fairaa_dask.fit.reference.measuring import reference_of
from fairaa_dask.fit.reference.poor_fit import ErrorLimit, checked_share, errors_to_pick
from fairaa_dask.fit.result import FitResult, Invocation
from fairaa_dask.fit.segments import counter_of, segments_of, with_tally
from fairaa_dask.fit.segments.counting import SegmentCounter
from fairaa_dask.fit.summary import summary_of
from fairaa_dask.fit.transform import mixtures_of
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.values import dimensions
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
from fairaa_dask.storage.format import MIXTURES, RESULT, open_complete
from fairaa_dask.storage.locations import Location
from fairaa_dask.storage.publishing import publishing


def save_result(
    result: FitResult, path: Location, *, overwrite: bool, keep_sensitive: bool
) -> FitResult:
    """Write the model and S as a result store.

    Return the result to use from now on. It has the segments that were counted as S was written,
    and reads S from the new store if it lay in the one that was replaced.
    """
    copy = result.rows.streaming() if isinstance(result.rows, Mixtures) else nullcontext()
    with publishing(path, RESULT, overwrite=overwrite) as group, copy:
        rows, progress = result.row_arrays(sensitive=True), Progress(result.reading.verbose)
        if keep_sensitive and not rows.sensitive:
            raise InputError("`keep_sensitive` was asked for, but this model holds no attribute.")
        write_result(group, result)
        counts = isinstance(result.rows, Mixtures) and result.training
        picks = [counter_of(result).by_block(rows)] if counts else []
        for tallies in _write_rows(
            group, rows, progress, picks, keep_sensitive=keep_sensitive, fair=result.spec.fair
        ):
            result = replace(result, segments=with_tally(result, tallies.sum(axis=0)))
            _write_segments(group, result.segments)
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
    progress = Progress(result.reading.verbose)
    mixtures = mixtures_of(result, data, progress)
    with publishing(out, MIXTURES, overwrite=overwrite) as group, mixtures.streaming():
        share = checked_share(result, mixtures)
        rows = mixtures.rows(sensitive=True, checked_share=share)
        record = Record({FAIR: result.spec.fair})
        _add_archetypes(record, result)
        write_record(group, record)
        counter = SegmentCounter()
        picks = [counter.by_block(rows), *([errors_to_pick(rows, share)] if share else [])]
        tally, *errors = _write_rows(group, rows, progress, picks, fair=result.spec.fair)
        _write_segments(group, segments := counter.segments(tally.sum(axis=0)))
        given = (data.provenance.conversion or {}).get("rows_read", data.X.shape[0])
        kept = int(segments.rows.sum())
        empty = len(rows.arrays[COEFFICIENTS]) - kept
        counts = {"n_samples": kept, "n_dropped": given - kept, "n_empty": empty}
        group.update_attributes(counts)
        # This was the only read, so no later one can notice chunks that vanished during it.
        for array in data.arrays:
            array.check_intact()
    if errors and (limit := ErrorLimit.of(result)):
        limit.check(errors[0])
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
    record = Record({"package_version": __version__})
    for save in (result.save_fit, result.save_encoder, result.save_core, result.save_mixer):
        save(record)
    record.add_notes(
        **asdict(result.invocation),
        remark=result.remark,
        significance=result.significance,
        audit=result.audit and result.audit.to_json(),
        profile=summary_of(result),
    )
    if reference := reference_of(result):
        reference.add_to(record)
    if result.intervals:
        result.intervals.add_to(record)
    _add_archetypes(record, result)
    write_record(group, record)
    _write_segments(group, segments_of(result))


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


def _write_segments(group: zarr.Group, segments: Segments | None) -> None:
    if segments:
        group.update_attributes(segments.as_attrs())


def _write_rows(
    group: zarr.Group,
    rows: RowArrays,
    progress: Progress,
    picks: list[tuple[da.Array, np.ndarray]],
    *,
    fair: bool,
    keep_sensitive: bool = False,
) -> list[np.ndarray]:
    """Write S and its companions block by block, and return the `picks` of the same read.

    For a fair model, or with `keep_sensitive`, also record whether their order tells a group.
    """
    written = _renamed(rows if keep_sensitive else rows.without_sensitive(), group)
    tested = tested_arrays(rows) if fair or keep_sensitive else {}
    picks = [*tested.values(), *picks]
    with progress.read("write", "writing S") as advance:
        picked = store(create_rows(group, written), advance, on_driver=rows.on_driver, picks=picks)
    if tested:
        test = OrderTest.of(rows, dict(zip(tested, picked, strict=False)))
        group[COEFFICIENTS].update_attributes(test.as_attrs())
    return picked[len(tested) :]


def _renamed(rows: RowArrays, group: zarr.Group) -> RowArrays:
    """The row arrays under names that `group` has not used."""
    taken = {"archetype", "feature", "sample", COEFFICIENTS, *group.keys()}
    taken |= {dim for _, array in group.arrays() for dim in dimensions(array) if dim}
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
