"""Settling a table's encoder from what a scan counted, and refusing what cannot be fitted."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fairaa_dask.errors import InputError, option
from fairaa_dask.inputs.attributes import Label
from fairaa_dask.inputs.attributes.kinds import is_continuous, kind_of
from fairaa_dask.inputs.encoder import (
    FILE,
    ArrayNames,
    Categorical,
    EncodedAttribute,
    Encoder,
    Form,
)
from fairaa_dask.inputs.encoder.codes import no_data_codes
from fairaa_dask.inputs.encoder.defaults import rounded_constants
from fairaa_dask.inputs.encoder.entries.labels import label_like, typed_labels
from fairaa_dask.inputs.encoder.plan import TEXT, Plan
from fairaa_dask.inputs.encoder.scan import TableScan, too_many_labels
from fairaa_dask.inputs.encoder.table import Table
from fairaa_dask.inputs.encoder.wording import listed
from fairaa_dask.limits import MAX_GROUPS


def settled_scan(plan: Plan, read: Callable[[Plan], TableScan]) -> TableScan:
    """Read the tables until the plan fits all their rows. Return the last read's scan.

    One read is all, unless the first rows misled about a column, a feature is an attribute in
    another form, or a value proves to be a code for no data.
    """
    if not plan.undecided:
        _check_features(plan)
    first = scan = read(plan)
    if not scan.rows_read:
        raise InputError("X has no rows: 0 sample(s), while a minimum of 1 is required.")
    plan = scan.copies.without(_with_decided_columns(scan))
    _check_features(plan)
    if (plan.numeric, plan.categorical) != (scan.plan.numeric, scan.plan.categorical):
        scan = read(plan)
    usable = np.array([x not in plan.as_is and x not in plan.ordinal for x in plan.numeric], bool)
    if plan.options.infers and (codes := no_data_codes(scan.statistics, usable)):
        plan = replace(plan, no_data={plan.numeric[place]: x for place, x in codes.items()})
        scan = read(plan)
    scan.plan = plan
    scan.text_counts = first.entry_counts | scan.text_counts  # with those of the columns left out
    return scan


def _with_decided_columns(scan: TableScan) -> Plan:
    """Return the plan with the columns that proved numeric over all the rows."""
    plan, entry_counts = scan.plan, scan.entry_counts
    left_out = dict(plan.left_out)
    for name in plan.undecided:
        counts = entry_counts[name]
        if counts.is_numeric:
            way_out = f"To leave the column out, say {option('exclude', [name])}."
            counts.refuse_words(name, way_out * (not plan.of_frame))
        elif counts.numbers or counts.words:
            left_out[name] = TEXT
        else:
            left_out[name] = "it has no values"
    numeric = {*plan.numeric, *plan.undecided} - left_out.keys()
    ordered = [name for name in plan.columns if name in numeric] if plan.undecided else plan.numeric
    left_out = {name: left_out[name] for name in plan.columns if name in left_out}
    return replace(plan, numeric=ordered, undecided=[], left_out=left_out)


def _check_features(plan: Plan) -> None:
    """Refuse a plan without features, and say why each column was left out."""
    if not plan.numeric and not plan.categorical:
        reasons = listed(plan.left_out, write=lambda name: f"{name!r} ({plan.left_out[name]})")
        misread = "If the file was misread, see `sep`, `decimal` and `skip_rows`. "
        raise InputError(
            f"No column is left as a feature: {reasons or 'there is none'}. "
            f"{misread * (not plan.of_frame)}Name columns of categories in `categorical`."
        )


def check_rows(scan: TableScan) -> None:
    """Refuse missing values if `missing` is "error", and a table of which no row is left."""
    columns = listed(scan.missing.most_common(), write=lambda pair: "{!r} ({:,})".format(*pair))
    if scan.missing and scan.plan.missing == "error":
        raise InputError(
            f"Values are missing in {scan.rows_with_gaps:,} of {scan.rows_read:,} rows, first in "
            f"{scan.first_missing}. By column: {columns}. Say `missing='drop'` to leave those rows "
            "out, or `missing='mean'` to fill features with their mean. Without a kernel or the "
            "solver pgd, `missing='ignore'` fits the values that are there. A missing attribute or "
            "weight is never filled: its row is dropped."
        )
    if not scan.rows_kept:
        empty = [name for name, count in scan.missing.items() if count == scan.rows_read]
        cause = f"there are no values in {listed(empty)}" if empty else "each has a missing value"
        raise InputError(
            f"No row is left, as {cause}. Missing, by column: {columns}. "
            "Leave a column out with `exclude`."
        )


def check_numbers(scan: TableScan, tables: Sequence[Table]) -> None:
    """Refuse a numeric column that can be read in two ways."""
    seen = all(table.spelling.basis != "assumed" for table in tables)
    whole = [*(scan.statistics.fractions == 0), False]  # the weights come last
    for name, counts, is_whole in zip(scan.numeric, scan.number_counts, whole, strict=False):
        # Among fractions, 1,234 may be a slip for 1.234.
        counts.refuse_doubts(name, scan.plan.units.get(name, ""), trusted=seen and is_whole)


def make_encoder(scan: TableScan, tables: Sequence[Table]) -> Encoder:
    """Settle the features, their labels and their fill values from a finished scan."""
    plan, options = scan.plan, scan.plan.options
    categorical = [Categorical(x, _labels(scan, x, "categories")) for x in plan.categorical]
    fill = [scan.statistics.means]
    for column in categorical:
        weights = scan.coder(column).totals(scan.seen[column.column].weights)
        fill.append(weights / (weights.sum() or np.nan))
    decimals = {x.spelling.decimal for x in tables if x.spelling.basis != "assumed" or x.separator}
    matters = "," in decimals or any(x.has_thousands or x.doubtful for x in scan.number_counts)
    constant = rounded_constants(scan.statistics) & options.infers
    counts = zip(plan.numeric, scan.number_counts, strict=False)  # the weights come last
    used = dict.fromkeys([*plan.numeric, *plan.categorical])
    encoder = Encoder(
        form=Form(
            options.encoding,
            options.sep,
            options.decimal or (decimals.pop() if len(decimals) == 1 and matters else None),
            options.skip_rows,
            options.names,
            tuple(dict.fromkeys(marker for table in tables for marker in table.spelling.na)),
        ),
        numeric=tuple(plan.numeric),
        categorical=tuple(categorical),
        dtype=dtype_of(tables, plan),
        missing=plan.missing,
        fill=tuple(np.concatenate(fill).tolist()),
        sensitive=(),
        id=plan.id,
        weights=plan.weights,
        infers=options.infers,
        ordinal={name: tuple(words) for name, words in plan.ordinal.items()},
        no_data=dict(plan.no_data),
        units={name: x.unit for name, x in counts if x.unit},
        as_is=tuple(name for name in (*scan.labelled, *plan.ordinal) if name in plan.as_is),
        constant=tuple(np.array(plan.numeric, object)[constant]),
        id_is_declared=plan.id_is_declared,
        descriptions={
            x: text
            for x in filter(None, [*used, *plan.sensitive, plan.id, plan.weights])
            if (text := tables[0].about(x).description.strip()) not in ("", x)
        },
        value_labels={x: own for x in plan.numeric if (own := _value_labels(tables, plan, x))},
        order=tuple(name for name in plan.columns if name in used),
    )
    features = encoder.features
    if len(set(features)) < len(features):
        twice = next(name for name in features if features.count(name) > 1)
        raise InputError(f"A category makes a second feature named {twice!r}. Rename one.")
    return encoder


def _value_labels(tables: Sequence[Table], plan: Plan, name: str) -> dict[str, str]:
    """Return the labels of a numeric column's codes, less gaps and any on which files disagree."""
    if name in plan.ordinal:
        return {str(rank): word for rank, word in enumerate(plan.ordinal[name], 1)}
    if not (labels := tables[0].about(name).value_labels):
        return {}
    gaps = {*tables[0].spelling.in_column(name).codes, plan.no_data.get(name)}
    return {
        f"{code:.15g}": label
        for code, label in labels.items()
        if not isinstance(code, str) and code not in gaps
        if all(table.about(name).value_labels.get(code, label) == label for table in tables)
    }


def dtype_of(tables: Sequence[Table], plan: Plan) -> str:
    """Choose float32 for X only if every feature is stored so."""
    single = all(table.type_of(name) == "FLOAT" for table in tables for name in plan.numeric)
    return "float32" if single and not plan.categorical else "float64"


def check_means(encoder: Encoder) -> None:
    """Refuse features without a finite mean."""
    features = encoder.features
    if empty := [x for x, mean in zip(features, encoder.fill, strict=True) if np.isnan(mean)]:
        cause = "no values in rows whose weight is above 0" if encoder.weights else "no values"
        raise InputError(f"There are {cause} in {listed(empty)}.")
    if huge := [x for x, mean in zip(features, encoder.fill, strict=True) if np.isinf(mean)]:
        raise InputError(f"The values of {listed(huge)} are too large to add up. Rescale them.")


def settled_attributes(
    scan: TableScan, known: Sequence[EncodedAttribute]
) -> tuple[EncodedAttribute, ...]:
    """Decide the kind and the groups of each attribute, unless they are `known` from a fit."""
    columns, names = scan.plan.sensitive, ArrayNames()
    known = known or [EncodedAttribute(names.take(x or FILE), x, "groups") for x in columns]
    attributes = tuple(
        _attribute(scan, column, each.array) if each.kind == "groups" and not each.labels else each
        for column, each in zip(columns, known, strict=False)
    )
    for column, attribute in zip(columns, attributes, strict=True):
        if column and attribute.kind == "continuous":
            way_out = "If its values are groups, say `sensitive_kind='groups'` when fitting."
            scan.text_counts[column].refuse_words(column, way_out)
        elif column and scan.seen[column].too_many:
            raise too_many_labels(column, "groups")
    if (groups := sum(len(attribute.labels) for attribute in attributes)) > MAX_GROUPS:
        raise InputError(f"The attributes have {groups:,} groups; the limit is {MAX_GROUPS:,}.")
    return attributes


def _attribute(scan: TableScan, column: str | None, array: str) -> EncodedAttribute:
    """Decide an attribute's kind and groups. A `column` of None stands for the row's file."""
    if column is None:
        groups = (x for number, x in enumerate(scan.plan.file_groups) if scan.rows_by_table[number])
        return EncodedAttribute(array, None, "groups", tuple(sorted(groups)))
    options, seen, counted = scan.plan.options, scan.seen[column], scan.text_counts[column]
    kind = kind_of(options.sensitive_kind, column)
    # Bands such as 3+ or 1,000 are labels, so only true numbers count here.
    numeric = counted.numbers > counted.words
    if kind == "auto" and numeric:
        counted.refuse_words(column, "If it is a group, say `sensitive_kind='groups'`.")
    floats = numeric and seen.has_other_than_integers
    example = 0.0 if floats else next(iter(typed_labels(seen.rows)), "")
    counts: Counter[Label] = Counter()
    for text, rows in seen.rows.items():
        counts[text if (label := label_like(example, text)) is None else label] += rows
    kind = kind_of(kind, column, infers=options.infers)
    if is_continuous(column, kind, None if seen.too_many else counts, floats=floats):
        return EncodedAttribute(array, column, "continuous")
    return EncodedAttribute(array, column, "groups", _labels(scan, column, "groups"))


def _labels(scan: TableScan, column: str, noun: str) -> tuple[Label, ...]:
    """Return a column's labels, and refuse none or too many. `noun` names them in the message."""
    labels = typed_labels(chosen_spellings(scan, column))
    if scan.seen[column].too_many or len(labels) > MAX_GROUPS:
        raise too_many_labels(column, noun)
    if not labels:
        raise InputError(f"The column {column!r} has no values. Leave it out.")
    return labels


def chosen_spellings(scan: TableScan, column: str) -> list[str]:
    """Return each label of a column in its commonest spelling, and ask where that may be wrong."""
    seen, options = scan.seen[column], scan.plan.options
    if not scan.plan.merges_labels(column):
        return list(seen.rows)
    chosen = []
    for spellings in seen.spellings():
        may_differ = seen.may_differ(spellings)
        if may_differ and not options.guesses:
            raise InputError(
                f"In {column!r}, the labels {listed(spellings)} differ only in letter case. If "
                f"they are different, as genotypes are, say {option('as_is', [column])}. If "
                "they are one label, spell it in one way."
            )
        chosen += spellings if may_differ else spellings[:1]
    return chosen
