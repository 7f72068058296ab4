"""Telling the titles, the header and the data apart among the first rows of a text file or sheet.

A header may have several rows: questions above their items, or names above their units or
descriptions. No row is taken from the data without a note that says so.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fairaa_dask.errors import InputError, option
from fairaa_dask.inputs.encoder import fold
from fairaa_dask.inputs.encoder.entries import Spelling
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.encoder.wording import shown
from fairaa_dask.inputs.tables.source import TableFile, unnamed
from fairaa_dask.inputs.tables.surveys import (
    PLAIN_ANSWER,
    begins_with_respondent,
    holds_import_ids,
)
from fairaa_dask.inputs.tables.text.rows import Row, are_numbers, commonest, set_apart

_MOST_ROWS = 3
"""The rows that a header may have."""
_UNIT = re.compile(
    r"[(\[].+[)\]]|[%‰°$€£#]|°[CF]|deg ?[CF]?|[kcmµμn]?[mgslL][23²³]?|[hkM]?Pa|[kM]?(Wh?|Hz|[JNV])"
    r"|mmHg|pp[mb]|bpm|lbs?|oz|ft|in|min|h|K|k?cal|years?|yrs?|months?|days?|hours?|USD|EUR|GBP"
    r"|[A-Za-zµμ]{1,4}/(s|h|min|day|[mdk]?[lLg]|c?m\^?[23²³]?)"
)
_YEAR = re.compile(r"(1[89]|2[01])[0-9]{2}")
_QUESTION = re.compile(r"\?$|\S+ \S+ \S+ \S")
"""A question or a phrase, unlike a label that happens to occur once."""
_FEWEST_STEPS = 5
"""Fewer equal steps, as in 1, 2, 3, 4, may well be a row of data."""
_FEW_LABELS = 0.5
"""A column whose distinct values are at most this share of its values holds categories."""


@dataclass(frozen=True)
class TableHeader:
    """The names of a file's columns, and where its data begin."""

    names: list[str]
    skip: int
    """The lines above the first data row."""
    descriptions: list[str] = field(default_factory=list)
    """For each column, what the header's other rows say of it."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def given_header(file: TableFile, rows: list[Row], names: Sequence[str]) -> TableHeader:
    """Find the first row with a field for each of `names`, which is data unless it repeats them."""
    first = next((n for n, row in enumerate(rows) if len(row.fields) >= len(names)), None)
    if first is None:
        raise InputError(
            f"`names` gives {len(names)} names, but the rows of {file} have "
            f"{len(rows[-1].fields)} fields. Check `names` and `sep`."
        )
    top = rows[first]
    repeats = list(map(fold, top.fields[: top.reach])) == list(map(fold, names))
    return TableHeader(
        list(names), top.end if repeats else top.start, notes=_titles(file, rows[:first])
    )


def find_header(
    file: TableFile, rows: list[Row], options: TableOptions, wanted: Sequence[str]
) -> TableHeader:
    """Find the header among a file's first rows, and refuse one that may be a row of data.

    `wanted` are column names that the user or a model gave: a row that holds them is a header.
    """
    first = _first_wide_row(rows)
    # An empty name at the end is a trailing separator, unless there are values below it.
    width = max(row.reach for row in rows[first:])
    grid = [row.padded(width) for row in rows]
    keys = set(map(fold, wanted))
    own_keys = keys - set(map(unnamed, range(width)))
    is_wanted = bool(own_keys) and own_keys <= set(map(fold, grid[first]))
    apart, absent = set_apart(rows), Spelling(na=options.na).markers

    above = grid[first - 1] if first and not apart[first] else None
    spans = above is not None and _spans_columns(above)
    in_doubt = not is_wanted and _seem_values(grid[first], grid[first + 1 :], absent)
    if above and spans and _heads_data(above, grid[first], grid[first + 1 :], in_doubt, options):
        return _named(file, rows[:first], [above], first - 1, keys)
    start = first - 1 if above and _needs_row_above(grid[first], above, spans) else first
    warnings = []
    if in_doubt and not (start < first and _holds_items(grid[start], grid[first])):
        if options.skip_rows is None and not _count_columns(grid[first]):
            raise _no_header(file, rows[first], rows[first - 1] if spans else None)
        warnings = [
            f"The names in the header of {file} are numbers. If it has no header, use `names`."
        ]

    end = first + 1
    while end < min(len(rows), start + _MOST_ROWS) and _continues_header(grid, start, end, absent):
        if apart[end] and not _are_units(grid[end]):
            start = end
        end += 1
    return _named(file, rows[:end], grid[start:end], start, keys, warnings)


def _first_wide_row(rows: list[Row]) -> int:
    """Find the first row that spans the table. Spreadsheets pad a title with empty fields."""
    width, reach = commonest(len(x.fields) for x in rows), commonest(x.reach for x in rows)
    for index, row in enumerate(rows[:-1]):
        # pandas leaves its index without a name.
        filled = row.filled + (not row.fields[0])
        if 2 * filled > reach and len(row.fields) >= min(width, reach):
            return index
        if row.filled == width - 1 > 1 and are_numbers(rows[index + 1].fields).any():
            # A name is missing, as R leaves it above row names. The read will say so.
            return index
    return 0


def _spans_columns(row: list[str]) -> bool:
    """Whether a row's names each stand over several columns. A title's parts stand together."""
    places = [place for place, name in enumerate(row) if name]
    has_gaps = len(places) > 1 and places[-1] - places[0] >= len(places)
    return has_gaps or begins_with_respondent(row)


def _heads_data(
    above: list[str], row: list[str], body: list[list[str]], in_doubt: bool, options: TableOptions
) -> bool:
    """Whether `row` is data, so that the spanning names `above` it are the whole header."""
    if begins_with_respondent(above):
        return bool(row[0])
    words = [(place, x) for place, x in enumerate(row) if x and not are_numbers([x])[0]]
    recurring = sum(any(other[place] == word for other in body) for place, word in words)
    return 2 * recurring > len(words) or (in_doubt and options.skip_rows is not None and all(row))


def _needs_row_above(row: list[str], above: list[str], spans: bool) -> bool:
    """Whether the names in `row` are incomplete, and the row above may complete them."""
    lacks_names = any(upper and not lower for upper, lower in zip(above, row, strict=True))
    return (spans and lacks_names) or (_has_repeats(row) and any(above[1:]))


def _has_repeats(names: list[str]) -> bool:
    given = [fold(name) for name in names if name]
    return len(set(given)) < len(given)


def _holds_items(top: list[str], row: list[str]) -> bool:
    """Whether `row` fills the gaps among the names in `top`, and is empty below the first."""
    below_gaps = [item for name, item in zip(top, row, strict=True) if not name]
    return bool(top[0] and not row[0] and below_gaps and all(below_gaps))


def _seem_values(names: list[str], body: list[list[str]], absent: Sequence[str]) -> bool:
    """Whether most of the numeric columns have numbers for names, which form no series."""
    numbered = are_numbers(names)
    if not numbered.any() or _is_series(names, body):
        return False
    columns = zip(*body, strict=True) if body else [()] * len(names)
    above_numbers = [
        bool(is_number)
        for name, is_number, values in zip(names, numbered, columns, strict=True)
        if name not in absent and (not values or 2 * are_numbers(values).sum() > len(values))
    ]
    return 2 * sum(above_numbers) > len(above_numbers)


def _is_series(row: list[str], body: list[list[str]]) -> bool:
    """Whether a row's numbers are years or rise in equal steps, and those below them do not."""
    places = np.flatnonzero(are_numbers(row))
    names = [row[place] for place in places]
    below = [[other[place] for place in places] for other in body[:20]]
    values = [value for other in below for value in other if value]
    if len(names) < 2 or not values:
        return False
    if all(map(_YEAR.fullmatch, names)):
        if not any(map(_YEAR.fullmatch, values)):
            return np.ptp(list(map(int, names))) < 100 or len(names) > 3
        return len(names) > 3 and _has_equal_steps(names) and not _has_equal_steps(below[0])
    is_rare = 2 * sum(map(set(names).__contains__, values)) < len(values)
    is_long = len(names) > _FEWEST_STEPS
    return is_long and is_rare and _has_equal_steps(names) and not _has_equal_steps(below[0])


def _has_equal_steps(texts: Sequence[str]) -> bool:
    try:
        steps = np.diff([float(text.replace(",", ".")) for text in texts])
    except ValueError:
        return False
    return bool(steps[0]) and np.allclose(steps, steps[0], atol=0)


def _count_columns(names: list[str]) -> bool:
    """Whether the names are 0, 1, 2, …, as pandas writes for an array."""
    names = names[1:] if not names[0] else names
    return len(names) > 2 and names == [str(place) for place in range(len(names))]


def _continues_header(grid: list[list[str]], start: int, end: int, absent: Sequence[str]) -> bool:
    """Whether row `end` belongs to the header that begins in row `start`."""
    top, row, body = grid[start], grid[end], grid[end + 1 :]
    if any(map(holds_import_ids, grid[end : end + 2])):
        return True
    if begins_with_respondent(top) and not row[0] and end == start + 1:
        return _holds_items(top, row) or any(item in PLAIN_ANSWER for item in row)
    is_incomplete = _has_repeats(top) or not all(top[1:])
    if are_numbers(row).any():
        return is_incomplete and end == start + 1 and _is_series(row, body)

    # The words of a header do not recur in their columns, which hold numbers or a few labels.
    over_numbers, over_labels = [], []
    for place, word in enumerate(row):
        if word in absent:
            continue
        counts = Counter(other[place] for other in body if other[place] not in absent)
        if word in counts:
            return False
        if 2 * np.dot(are_numbers(list(counts)), list(counts.values())) > counts.total():
            over_numbers.append(word)
        elif _QUESTION.search(word) and 0 < len(counts) <= _FEW_LABELS * counts.total():
            over_labels.append(word)
    if over_numbers and _are_units(over_numbers):
        return True
    # A value such as "< 5", "3 kg" or "?" begins with no letter.
    words = {word for word in over_numbers + over_labels if word[0].isalpha()}
    return len(words) >= (1 if is_incomplete and over_numbers else 2 if over_numbers else 3)


def _are_units(row: Sequence[str]) -> bool:
    """Whether most of a row's words are units of measurement."""
    words = [word for word in row if word not in ("", "-")]
    return 2 * sum(bool(_UNIT.fullmatch(word)) for word in words) > len(words)


def _named(
    file: TableFile,
    rows: list[Row],
    header: list[list[str]],
    start: int,
    wanted: set[str],
    warnings: Sequence[str] = (),
) -> TableHeader:
    """Name the columns from the header's rows, which are `rows` from `start` on."""
    # A header that has too few fields stays short, so that the read refuses the rows below it.
    header = [names[: max(len(row.fields) for row in rows[start:])] for names in header]
    readings = _readings([row for row in header if not holds_import_ids(row)] or header)

    def found(names: list[str]) -> int:
        return sum(fold(name or unnamed(place)) in wanted for place, name in enumerate(names))

    names = max(readings, key=found)
    descriptions = [
        ", ".join(x for x in parts if x and x not in name and not holds_import_ids([x]))
        for name, *parts in zip(names, *header, strict=True)
    ]
    notes = _titles(file, rows[:start])
    if len(header) > 1:
        notes.append(f"Read lines {rows[start].start + 1} to {rows[-1].end} of {file} as a header.")
    return TableHeader(names, rows[-1].end, descriptions, notes, list(warnings))


def _readings(header: list[list[str]]) -> list[list[str]]:
    """List the names that a header may give to the columns, the likeliest first."""
    top, *lower = header
    lower = [row for row in lower if not _are_units(row)]
    if not lower:
        is_spanning = begins_with_respondent(top) or 2 * sum(map(bool, top)) <= len(top)
        return [_numbered(top), top] if is_spanning and _spans_columns(top) else [top]
    if all(top[1:]) and not _has_repeats(top):
        return [top, *lower]
    items = [["" if item in PLAIN_ANSWER else item for item in row] for row in lower]
    joined = [
        " - ".join(dict.fromkeys(filter(None, parts))) if name or any(parts[1:]) else ""
        for name, parts in zip(top, zip(_carried(top), *items, strict=True), strict=True)
    ]
    own = [item or name for name, item in zip(top, lower[0], strict=True)]
    stands_alone = all(lower[0]) and not _has_repeats(lower[0])
    return [lower[0], joined] if stands_alone else [joined, own, lower[0], top]


def _carried(names: list[str]) -> list[str]:
    """Give each column without a name the name to its left."""
    last = ""
    return [(last := name or last) for name in names]


def _numbered(names: list[str]) -> list[str]:
    """Number the columns that share a name, which stands only above the first of them."""
    carried = _carried(names)
    sizes, seen = Counter(carried), Counter[str]()
    numbered = []
    for name in carried:
        seen[name] += 1
        numbered.append(f"{name} - {seen[name]}" if name and sizes[name] > 1 else name)
    return numbered


def _titles(file: TableFile, rows: Sequence[Row]) -> list[str]:
    """Write the note on the rows above the header, if there are any."""
    if not rows:
        return []
    first, last = rows[0].start + 1, rows[-1].end
    lines = f"line {first}" if first == last else f"lines {first} to {last}"
    title = next(filter(None, rows[0].fields))
    return [f"Skipped {lines} of {file} as a title: {shown(title)}."]


def _no_header(file: TableFile, row: Row, spanning: Row | None) -> InputError:
    message = (
        f"{file} seems to have no header: line {row.start + 1} holds numbers, like the lines "
        "below it. Name the columns with `names`. If that line is the header, say "
        f"{option('skip_rows', row.start)}."
    )
    if spanning:
        message += f" If line {spanning.start + 1} is, say {option('skip_rows', spanning.start)}."
    return InputError(message)
