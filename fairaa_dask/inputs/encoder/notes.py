"""Telling the user what the defaults did with a table's columns, and what may be amiss.

A note says what was done and how to undo it. A warning is about data that were read as asked, but
perhaps not as meant.
"""

import re
from collections.abc import Iterator, Sequence

from fairaa_dask.errors import option
from fairaa_dask.inputs.encoder import Encoder
from fairaa_dask.inputs.encoder.defaults import holds_categories, seems_survey_weight
from fairaa_dask.inputs.encoder.entries.labels import label_key
from fairaa_dask.inputs.encoder.plan import TEXT
from fairaa_dask.inputs.encoder.scan import TableScan
from fairaa_dask.inputs.encoder.statistics import FEW_VALUES
from fairaa_dask.inputs.encoder.table import Table
from fairaa_dask.inputs.encoder.wording import counted, listed, marker_advice, shown

_WITH_UNIT = re.compile(r"[+-]?[0-9]+([.,][0-9]+\s?|\s)[^\s0-9]{1,8}|[0-9]+(cm|mm|m|kg|g|lbs?)")
_MARKER_LIKE = re.compile(r"\?|--?|\.|na|n\.a|missing|-9+")
_ROWS_A_CODE = 10
"""With fewer rows for each value, a column has few values only because the table is small."""
_FEW_NAMES = 4
"""More names than this make a setting too long to spell out."""


def default_notes(scan: TableScan, encoder: Encoder) -> Iterator[str]:
    """Say what the defaults made of the values and the labels, and how to undo it."""
    plan = scan.plan
    if plan.has_only_text:
        yield (
            f"No column holds numbers, so {listed(plan.categorical)} count as categories. "
            "For answers on a scale, give their order with `ordinal`."
        )
    for code in dict.fromkeys(plan.no_data.values()):
        if names := [x for x in +scan.coded if plan.no_data[x] == code]:
            values = counted(sum(scan.coded[name] for name in names), "value")
            undo = f"{option('as_is', names[:_FEW_NAMES])} keeps it"
            there = " there" * (len(names) > _FEW_NAMES)
            yield f"Took {code:.10g} for no data, in {values} of {listed(names)}. {undo}{there}."
    for name in filter(plan.merges_labels, scan.labelled):
        seen = scan.seen[name]
        if merged := [x for x in seen.spellings() if x[1:] and not seen.may_differ(x)]:
            more = f", and likewise for {len(merged) - 1:,} more" if merged[1:] else ""
            yield (
                f"In {name!r}, counted {listed(merged[0][1:], 3)} as {shown(merged[0][0])}{more}. "
                f"{option('as_is', [name])} keeps them apart."
            )
    if encoder.constant:
        yield f"Only rounding varies in {listed(encoder.constant)}, which counts as constant."


def column_hints(scan: TableScan, tables: Sequence[Table]) -> Iterator[str]:
    """Say how a command's scales are numbered, and which columns it could take otherwise."""
    plan, statistics = scan.plan, scan.statistics
    texts = [name for name, reason in plan.left_out.items() if reason == TEXT]
    if texts := [name for name in texts if holds_categories(tables, name)]:
        yield f"`categorical='auto'` would add {listed(texts)} as categories."
    for words in dict.fromkeys(map(tuple, plan.ordinal.values())):
        names = [name for name, own in plan.ordinal.items() if tuple(own) == words]
        yield f"In {listed(names)}, {shown(words[0])} is 1 and {shown(words[-1])} is {len(words)}."
    most = min(FEW_VALUES, scan.rows_kept / _ROWS_A_CODE)
    columns = zip(plan.numeric, statistics.values, statistics.fractions, strict=True)
    codes = [
        name for name, values, fractions in columns if 2 < len(values) <= most and not fractions
    ]
    if codes := [name for name in codes if name not in plan.ordinal]:
        yield (
            f"Only a few whole numbers occur in {listed(codes)}. If they are codes and not "
            "amounts, name the column in `categorical`."
        )


def fit_warnings(scan: TableScan) -> Iterator[str]:
    """Warn of likely weights, labels that may be gaps, and text that may be meant as numbers."""
    plan = scan.plan
    weights = [name for name in plan.numeric if seems_survey_weight(name)]
    if weights and not plan.weights:
        yield (
            f"{weights[0]!r} is a feature, but its name is that of a survey's weight. If it is "
            f"one, say {option('sample_weight', weights[0])}."
        )
    for name, seen in scan.seen.items():
        for label in (x for x in seen.rows if _MARKER_LIKE.fullmatch(label_key(x))):
            yield f"{label!r} counts as a value of {name!r}. {marker_advice(label)}"
    for name, counts in scan.entry_counts.items():
        if plan.left_out.get(name) != TEXT:
            continue
        word = counts.first_word
        if word is None or _WITH_UNIT.fullmatch(word.text):
            if word or counts.unit:
                yield (
                    f"{name!r} is left out as text, but it seems to hold numbers with a unit. "
                    "To use the column, convert it to one unit, and save the numbers alone."
                )
        elif 10 * counts.numbers > counts.words:
            yield (
                f"{name!r} is left out as text, but {counts.numbers:,} of its values are numbers. "
                f"The first that is not is {shown(word.text)}. {marker_advice(word.text)}"
            )
