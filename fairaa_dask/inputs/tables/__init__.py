"""Converting table files to a data store, which is then read like any other.

`convert` finds the files (`files`), reads their first rows (`opening`), parses every row once
(`spooling`) and writes the store (`writing`). What the columns mean is the `encoder`'s to decide.
"""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.encoder import Encoder, fold, notes
from fairaa_dask.inputs.encoder.codes import suspect_codes
from fairaa_dask.inputs.encoder.entries.spellings import doubtful_markers
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.encoder.plan import plan_from_encoder, plan_from_options
from fairaa_dask.inputs.encoder.settling import (
    check_means,
    check_numbers,
    check_rows,
    make_encoder,
    settled_attributes,
    settled_scan,
)
from fairaa_dask.inputs.encoder.summary import Conversion, unseen_warning
from fairaa_dask.inputs.encoder.wording import listed
from fairaa_dask.inputs.tables.files import file_labels, find_files, spellings
from fairaa_dask.inputs.tables.opening import open_source
from fairaa_dask.inputs.tables.source import Source
from fairaa_dask.inputs.tables.spooling import Spool
from fairaa_dask.inputs.tables.writing import fill_gaps, write_store
from fairaa_dask.storage.leases import work_folder
from fairaa_dask.storage.locations import Location
from fairaa_dask.storage.publishing import Writing, publishing

_ORDER_NOTE = (
    "The file is the attribute, so row identities omit its name. "
    "The order of the rows still reveals each row's group."
)


def convert(
    inputs: Location | Sequence[Location],
    out: Location,
    options: TableOptions | None = None,
    *,
    writing: Writing = publishing,
    work_dir: Location | None = None,
    encoder: Encoder | None = None,
    need_sensitive: bool = True,
    fitted_next: bool = False,
    keep_gaps: bool = False,
) -> Conversion:
    """Write table files, globs or folders of them as one data store at `out`.

    With a `encoder` the files are read in the terms of an earlier conversion, and
    `need_sensitive=False` then leaves its attributes out. If the store is `fitted_next`, it is left
    to the fit to name suspect values. With `keep_gaps`, the values that `missing="mean"` would fill
    stay NaN in X, for an estimator to fill. `writing` is how the store comes to be at `out`.
    """
    options = options or TableOptions()
    files, remarks = find_files([inputs] if isinstance(inputs, str | PathLike) else inputs)
    with writing(out, "data") as group, work_folder(work_dir) as folder:
        sources = [open_source(file, options, encoder, Path(folder)) for file in files]
        warnings = list(doubtful_markers(sources, options))
        if encoder is None:
            plan = plan_from_options(sources, options)
        else:
            plan = plan_from_encoder(sources, options, encoder, need_sensitive)
        plan = replace(plan, file_groups=_file_groups(sources, plan.sensitive, encoder))
        spool = Spool(sources, encoder, group, Path(folder))
        scan = spool.read(plan) if encoder else settled_scan(plan, spool.read)
        check_rows(scan)
        check_numbers(scan, sources)

        terms = encoder or make_encoder(scan, sources)
        if encoder is None:
            check_means(terms)
        attributes = settled_attributes(scan, terms.sensitive)
        terms = replace(terms, sensitive=attributes or terms.sensitive)
        names = file_labels([source.file for source in sources], with_suffix=True)
        write_store(group, spool, scan, terms, names)
        if scan.values_filled and not keep_gaps:
            fill_gaps(group, terms.fill)

        remarks += [note for source in sources for note in source.notes]
        remarks += notes.default_notes(scan, terms)
        warnings += [warning for source in sources for warning in source.warnings] + spool.warnings
        if encoder is None:
            remarks += notes.column_hints(scan, sources)
            warnings += notes.fit_warnings(scan)
        if not fitted_next:
            warnings += suspect_codes(scan)
        if unseen := scan.unseen(terms.categorical):
            warnings.append(unseen_warning(unseen))
        conversion = Conversion(
            files=tuple(names),
            rows_read=scan.rows_read,
            rows_kept=scan.rows_kept,
            rows_dropped=scan.rows_read - scan.rows_kept,
            values_filled=scan.values_filled,
            gaps_kept=scan.values_filled > 0,
            missing=dict(scan.missing.most_common()),
            unseen=unseen,
            features=tuple(terms.features),
            sensitive=tuple(attribute.array for attribute in attributes),
            left_out=scan.plan.left_out,
            columns=tuple(plan.columns),
            notes=(*remarks, *[_ORDER_NOTE] * (len(set(plan.file_groups)) > 1)),
            warnings=tuple(warnings),
            encoder=replace(terms, id_is_declared=plan.id_is_declared),
        )
        stored = {"table": conversion.encoder.to_json(), "conversion": conversion.to_json()}
        group.update_attributes(stored)
    return conversion


def _file_groups(
    sources: Sequence[Source], sensitive: Sequence[str | None], encoder: Encoder | None
) -> list[str]:
    """Name each file's group, as the encoder does if it knows any, if the file is an attribute."""
    if None not in sensitive:
        return []
    if not (labels := encoder.sensitive[sensitive.index(None)].labels if encoder else ()):
        if len(sources) < 2:
            raise InputError("`sensitive_from_file` needs two files or more: one for each group.")
        return file_labels([source.file for source in sources])
    by_key = {fold(str(label)): str(label) for label in labels}
    groups = []
    for source in sources:
        names = spellings(source.file)
        found = [x for x in names if x in labels] + [
            by_key[x] for x in map(fold, names) if x in by_key
        ]
        if not found:
            raise InputError(
                f"The group of a row is the name of its file, one of {listed(labels)}, and "
                f"{source.file} is none of them. Give the file its group's name, or add a column "
                "with these labels and name it with `sensitive_features`."
            )
        groups.append(found[0])
    return groups
