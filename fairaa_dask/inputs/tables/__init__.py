"""Converting CSV, TSV and Parquet files to a data store, which is then read like any other.

`convert` finds the files (`files`), reads their first rows (`opening`), gives each column a role
(`plan`), parses every row once (`batches`, `scan`), judges what it counted (`checks`) and completes
the store (`writing`).
"""

from collections.abc import Sequence
from contextlib import closing
from os import PathLike
from pathlib import Path

import duckdb
import pyarrow as pa
import zarr

from fairaa_dask.inputs.recipe import Recipe, column_marker
from fairaa_dask.inputs.tables.batches import checked, read_batches
from fairaa_dask.inputs.tables.checks import (
    check_attributes,
    check_features,
    check_rows,
    conversion_warnings,
    doubtful_markers,
    doubtful_text,
    likely_codes,
    make_recipe,
    settled_plan,
    with_settled_attributes,
)
from fairaa_dask.inputs.tables.files import connect, file_labels, find_files
from fairaa_dask.inputs.tables.opening import open_source
from fairaa_dask.inputs.tables.plan import (
    Plan,
    column_order,
    plan_from_options,
    plan_from_recipe,
    with_guesses,
)
from fairaa_dask.inputs.tables.recipe import Conversion, TableOptions, unseen_warning
from fairaa_dask.inputs.tables.scan import TableScan
from fairaa_dask.inputs.tables.source import Source
from fairaa_dask.inputs.tables.writing import (
    RowWriter,
    chunk_rows,
    fill_gaps,
    finish_features,
    write_columns,
)
from fairaa_dask.storage.format import FORMAT_VERSION, create_group
from fairaa_dask.storage.leases import work_folder
from fairaa_dask.storage.locations import Location
from fairaa_dask.storage.publishing import check_target, publishing

_SIDE = "side.arrows"
_ORDER_NOTE = (
    "The file is the attribute, so row identities omit its name. "
    "The order of the rows still reveals each row's group."
)


def convert(
    inputs: Location | Sequence[Location],
    out: Location,
    options: TableOptions | None = None,
    *,
    overwrite: bool = False,
    work_dir: Location | None = None,
    recipe: Recipe | None = None,
    need_sensitive: bool = True,
    standardized: bool = False,
    keep_gaps: bool = False,
) -> Conversion:
    """Write CSV, TSV or Parquet files, globs or folders of them as one data store at `out`.

    With a `recipe` the files are read in the terms of an earlier conversion, and
    `need_sensitive=False` then leaves its attributes out. `standardized` says that the features
    will be standardized, so that unequal scales need no warning. With `keep_gaps`, the values that
    `missing="mean"` would fill stay NaN in X, for an estimator to fill.
    """
    options = options or TableOptions()
    files, notes = find_files([inputs] if isinstance(inputs, str | PathLike) else inputs)
    check_target(out, "data", overwrite=overwrite)
    with (
        work_folder(work_dir) as folder,
        connect(scratch := Path(folder)) as connection,
        publishing(out, "data", overwrite=overwrite) as group,
    ):
        sources = [open_source(connection, file, options, recipe, scratch) for file in files]
        warnings = list(doubtful_markers(sources, options.na))
        if recipe is None:
            options = with_guesses(sources, options)
            plan = plan_from_options(sources, options)
        else:
            plan = plan_from_recipe(sources, options, recipe, need_sensitive)
        scan, numbers = _read(connection, sources, plan, recipe, group, scratch)
        first_scan, plan = scan, scan.copies.without(settled_plan(scan))
        check_features(plan)
        if (plan.numeric, plan.categorical) != (scan.plan.numeric, scan.plan.categorical):
            # The first rows misled us about a column, or one is an attribute in another form.
            # This alone costs a second parse.
            scan, numbers = _read(connection, sources, plan, recipe, group, scratch)
        check_rows(scan)

        terms = recipe or make_recipe(scan, sources, options, _dtype(sources, plan))
        terms = with_settled_attributes(terms, scan)
        attributes = terms.sensitive if plan.sensitive else ()
        check_attributes(scan, attributes)
        rows_per_chunk = finish_features(group, numbers, scratch / _SIDE, scan, terms)
        if scan.values_filled and not keep_gaps:
            fill_gaps(group, terms.fill)
        write_columns(group, scratch / _SIDE, scan, attributes, _names(sources), rows_per_chunk)

        notes += [note for source in sources for note in source.notes]
        notes += likely_codes(scan) if recipe is None else []
        warnings += [warning for source in sources for warning in source.warnings] + scan.warnings
        warnings += conversion_warnings(
            scan, terms, fitting=recipe is None, standardized=standardized
        )
        warnings += doubtful_text(first_scan, terms)
        if unseen := scan.unseen(terms.categorical):
            warnings.append(unseen_warning(unseen))
        conversion = Conversion(
            files=tuple(_names(sources)),
            rows_read=scan.rows_read,
            rows_kept=scan.rows_kept,
            rows_dropped=scan.rows_read - scan.rows_kept,
            values_filled=scan.values_filled,
            gaps_kept=scan.values_filled > 0,
            missing=dict(scan.missing.most_common()),
            unseen=unseen,
            features=tuple(terms.features),
            sensitive=tuple(attribute.array for attribute in attributes),
            left_out=plan.left_out,
            columns=tuple(column_order(sources)),
            notes=(*notes, *[_ORDER_NOTE] * (len(set(plan.file_groups)) > 1)),
            warnings=tuple(warnings),
            recipe=terms,
        )
        group.update_attributes({"table": terms.to_json(), "conversion": conversion.to_json()})
        if terms.missing == "ignore" or any(map(column_marker, terms.form.na)):
            # A release that reads only version 1 would apply this recipe wrongly to new rows.
            group.update_attributes({"format_version": FORMAT_VERSION})
    return conversion


def _read(
    connection: duckdb.DuckDBPyConnection,
    sources: Sequence[Source],
    plan: Plan,
    recipe: Recipe | None,
    group: zarr.Group,
    scratch: Path,
) -> tuple[TableScan, zarr.Array | None]:
    """Parse the files. The numeric features become X itself, unless one-hot ones must follow."""
    if not plan.undecided:
        check_features(plan)
    if plan.categorical:
        group = create_group(scratch / "numbers.zarr")
    if "X" in group:
        del group["X"]
    scan, width = TableScan(plan), len(plan.numeric)
    dtype = _dtype(sources, plan) if recipe is None else recipe.dtype
    writer = RowWriter(group, "X", dtype, chunk_rows(width, dtype), width)
    with (
        (scratch / _SIDE).open("wb") as stream,
        pa.ipc.new_stream(stream, scan.side_schema) as side,
    ):
        for source in (checked(each, [*scan.numeric, *scan.texts]) for each in sources):
            with closing(
                read_batches(connection, source, scan.numeric, scan.texts, scratch)
            ) as rows:
                for features, others in scan.file(source, rows):
                    if width:
                        writer.append(features)
                    side.write_batch(others)
    return scan, writer.close() if width and scan.rows_kept else None


def _dtype(sources: Sequence[Source], plan: Plan) -> str:
    """Choose float32 for X only if every feature is a float32 Parquet column."""
    single = all(source.type_of(name) == "FLOAT" for source in sources for name in plan.numeric)
    return "float32" if single and not plan.categorical else "float64"


def _names(sources: Sequence[Source]) -> list[str]:
    """Return each file's name, with as many of its folders as tell it from the others."""
    return file_labels([source.file for source in sources], with_suffix=True)
