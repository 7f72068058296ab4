"""Deciding how a table writes its numbers and missing values: its decimal mark and its markers."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import pyarrow.compute as pc

from fairaa_dask.errors import InputError, option
from fairaa_dask.inputs.encoder import Encoder, column_marker, fold
from fairaa_dask.inputs.encoder.entries import LOOKALIKE, Spelling, matches, number_pattern, trimmed
from fairaa_dask.inputs.encoder.entries.numbers import (
    MEASURE,
    OTHER_MARK,
    two_readings,
    written_number,
)
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.encoder.selection import selected
from fairaa_dask.inputs.encoder.table import Table

_Table = TypeVar("_Table", bound=Table)

_PLAIN_DECIMAL = r"^[+-]?([0-9]*\.([0-9]{1,2}|[0-9]{4,})|(0|[0-9]{4,})\.[0-9]+)$"
"""Numbers in which the point cannot separate thousands."""
_SHORT_CODES = re.compile(r"([1-9][0-9]?),([1-9][0-9]?)")


def with_spelling(table: _Table, options: TableOptions, encoder: Encoder | None) -> _Table:
    """Return the table with its decimal mark, and a marker for each column that a pattern names."""
    markers = []
    for marker in table.spelling.na:
        column, value = column_marker(marker) or (None, None)
        markers += [f"{x}={value}" for x in selected([column], table.names)] if column else [marker]
    spelling = replace(table.spelling, na=tuple(dict.fromkeys(markers)))
    if spelling.basis == "assumed" and options.decimal:
        spelling = replace(spelling, decimal=options.decimal, basis="given")
    elif spelling.basis == "assumed" and (mark := decimal_mark(table, options, encoder)):
        spelling = replace(spelling, decimal=mark, basis="seen")
    return replace(table, spelling=spelling)  # type: ignore[type-var]  # each is a dataclass


def _may_be_numbers(table: Table, options: TableOptions, encoder: Encoder | None) -> Iterator[str]:
    """Yield the columns of text whose numbers could be used."""

    def keys(*names: str | None) -> set[str]:
        return set(map(fold, selected(filter(None, names), table.names)))

    features = encoder.numeric if encoder else options.columns
    attributes = [each.column for each in encoder.sensitive] if encoder else options.sensitive
    chosen = keys(*features, *attributes, options.weights)
    unused = keys(*options.exclude, *options.categorical, options.id)
    for name in table.names:
        wanted = fold(name) in chosen if features else fold(name) not in unused
        if wanted and table.type_of(name) == "VARCHAR":
            yield name


def decimal_mark(
    table: Table, options: TableOptions, encoder: Encoder | None, *, words_only: bool = False
) -> str | None:
    """Return the mark that a table's first rows show, or else that of a fit's own table.

    A later number that this mark rules out is refused when it is read. With `words_only`, plain
    numbers show nothing, since we wrote them ourselves.
    """
    marked: list[str] = []
    for name in _may_be_numbers(table, options, encoder):
        values = trimmed(table.first_values(name).drop_null())
        if words_only:
            values = values.filter(~matches(values, number_pattern(".")))
        if matches(values, _PLAIN_DECIMAL).any():
            return "."
        values = pc.replace_substring_regex(values, MEASURE, "")
        numbers = matches(values, LOOKALIKE)
        if 2 * numbers.sum() > matches(values, "[0-9]").sum():
            marked += values.filter(numbers & matches(values, "[.,]")).unique().to_pylist()
    usual = encoder.form.decimal if encoder else None
    if usual or table.separator not in (",", None) or not all(map(_may_be_choices, marked)):
        for mark, other in OTHER_MARK.items():
            if any(written_number(x, mark) and not written_number(x, other) for x in marked):
                return mark
    if usual and (table.separator != "," or any("," in text for text in marked)):
        return usual
    if table.separator == ";" and (points := [text for text in marked if "." in text]):
        raise InputError(f"In {table}, {two_readings(points[0], table)}")
    return None


def _may_be_choices(text: str) -> bool:
    """Tell whether a text such as 1,5 may list the boxes that a respondent ticked."""
    codes = _SHORT_CODES.fullmatch(text)
    return bool(codes and (len(text) == 3 or int(codes[1]) < int(codes[2])))


def doubtful_markers(tables: Sequence[Table], options: TableOptions) -> Iterator[str]:
    """Warn of a marker COLUMN=VALUE without such a column, and refuse one that has two readings."""
    points = all(table.spelling.decimal == "." for table in tables)
    for column, value in filter(None, map(column_marker, options.na)):
        if not any(selected([column], table.names)[0] in table for table in tables):
            yield (
                f"{option('na', [f'{column}={value}'])} names no column of the table, so only "
                "an entry with that whole text counts as missing."
            )
        elif re.fullmatch(r"-?\d+,\d+", value) and points and not tables[0].is_frame:
            two = option("na", [f"{column}={each}" for each in value.split(",")])
            raise InputError(
                f"In `na`, {column!r} has {value!r}, which may be one number or two. For two, "
                f"say {two}."
            )


def feature_markers(encoder: Encoder) -> list[str]:
    """List the numbers that are gaps in an encoder's features as POSITION=VALUE, for an array."""
    spelling = Spelling(encoder.form.decimal or ".", encoder.form.na)
    return [
        f"{place}={code}"
        for place, name in enumerate(encoder.numeric)
        if name not in encoder.ordinal
        for code in (*spelling.in_column(name).codes, encoder.no_data.get(name))
        if code is not None
    ]
