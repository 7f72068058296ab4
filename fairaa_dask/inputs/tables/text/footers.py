"""Finding the rows below a table that are no data: totals, and notes such as a source.

A row of totals would become an archetype. It is left out only if its label says what it is and its
numbers bear that out, since Total and Mean are names too.
"""

import os
import re
from collections import deque
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairaa_dask.inputs.encoder.entries import Spelling, as_floats, matches, number_pattern, trimmed
from fairaa_dask.inputs.tables.text.body import Body
from fairaa_dask.inputs.tables.text.rows import Row, are_numbers, set_apart, split

_MOST_ROWS = 30
"""The rows that may stand below a table."""
_BLOCK_ENTRIES = 500_000
_TAIL_BYTES = 2**18
_LARGEST_GZIP = 2**20
"""The end of a larger gzip file is not looked at, as that would take another decompression."""
TOTAL = re.compile(
    r"(grand |sub)?(totals?|totale|totaal|sums?|summe|(ins)?gesamt|mean|average|avg)\W*", re.I
)
_STATISTIC = re.compile(r"(median|min(imum)?|max(imum)?|sd|std|count|n)\W*", re.I)
"""The labels of rows that may follow a total."""
_NOTE = re.compile(
    r"```|#+ |\*|©|_{3,}|-{3,}|\([0-9]+ rows?\b"
    r"|(sources?|notes?|quelle|fuente|exported|generated|downloaded)\b[\w ]*:",
    re.I,
)


@dataclass(frozen=True)
class Footer:
    """The rows below a table."""

    start: int
    """The lines above them."""
    note: str


def find_footer(body: Body, head: list[Row]) -> Footer | None:
    """Find the rows below a table whose first rows are `head`.

    The whole file is read only if its last line is unlike the first rows.
    """

    def may_follow(row: Row) -> bool:
        if (place := _label(row, TOTAL, _STATISTIC)) is None:
            return _is_remark(row, body.width)
        return sum(x.fields[place : place + 1] == [row.fields[place]] for x in head) < 2

    last = next(split(_last_line(body), body.sep), None)
    if body.width < 2 or not head or last is None or not may_follow(last):
        return None
    rows = list(deque(split(body.lines(), body.sep, body.start), _MOST_ROWS))
    first = len(rows) - len(list(takewhile(may_follow, rows[:0:-1])))
    for row, is_apart in zip(rows[first:], set_apart(rows)[first:], strict=True):
        if _sums_up(row, body):
            what = "the totals of the rows above"
        elif _is_remark(row, body.width) and (
            _NOTE.match(row.fields[0]) or (is_apart and not are_numbers(row.fields).any())
        ):
            what = "a note"
        else:
            continue
        lines = f"line {row.start + 1:,}" if row is rows[-1] else f"lines {row.start + 1:,} on"
        return Footer(row.start, f"Skipped {lines} of {body.file} as {what}.")
    return None


def _last_line(body: Body) -> list[str]:
    """Return a list of the last line that holds more than separators, if it is cheap to find."""
    file, size, blank = body.file, body.file.path.stat().st_size, f'{body.sep}"\r\n\t '
    if file.is_gzipped and size > _LARGEST_GZIP:
        return []
    if file.is_gzipped or body.encoding:
        return list(deque((line for line in body.lines() if line.strip(blank)), 1))
    with file.path.open("rb") as stream:
        stream.seek(-min(size, _TAIL_BYTES), os.SEEK_END)
        lines = stream.read().splitlines()
    last = next((x for x in reversed(lines) if x.strip(blank.encode())), b"")
    return [last.decode(errors="replace")[: 2**16]]


def _label(row: Row, *patterns: re.Pattern[str]) -> int | None:
    """Return the place of a row's first field that matches any of the patterns."""
    places = (n for n, text in enumerate(row.fields) if any(x.fullmatch(text) for x in patterns))
    return next(places, None)


def _is_remark(row: Row, width: int) -> bool:
    """Whether a row is a line of text, which may hold the separator, and not a row of values."""
    is_line = row.reach == 1 or len(row.fields) < width or row.reach > width
    return is_line and not are_numbers(row.fields[:1])[0]


def _sums_up(total: Row, body: Body) -> bool:
    """Whether a row alone is labelled as a total, and mostly has the sums or the means above it."""
    if (label := _label(total, TOTAL)) is None or total.reach > body.width:
        return False
    if not (places := np.flatnonzero(are_numbers(total.fields)).tolist()):
        # A script wrote formulas there, and nothing has calculated them.
        return total.filled == 1
    texts = [total.fields[place] for place in places]
    stated = _numbers(pa.array(texts))
    sums, counts = np.zeros((2, *stated.shape))
    above, rows = replace(body, end=total.start), _BLOCK_ENTRIES // body.width
    for columns in above.records((), [label, *places], rows, Spelling()):
        if total.fields[label] in trimmed(columns[label]).unique().to_pylist():
            return False
        values = np.stack([_numbers(columns[place]) for place in places], axis=-1)
        sums, counts = sums + np.nansum(values, axis=1), counts + np.isfinite(values).sum(axis=1)
    is_sum = np.isclose(stated, sums, rtol=1e-3, atol=0)
    # Any row may lie near the means, so these must agree to the last digit, beside no other text.
    decimals = np.array([len(re.sub(r"^.*[.,]|^[^.,]*$", "", text)) for text in texts])
    is_mean = np.abs(stated * counts - sums) <= 0.6 * 10.0**-decimals * counts + 1e-9 * np.abs(sums)
    is_mean &= total.filled == len(places) + 1
    agree = (is_sum | is_mean) & (stated != 0) & (counts > 1)
    return 2 * agree.sum(axis=1).max() > len(places)


def _numbers(texts: pa.Array) -> np.ndarray:
    """Read the signs and digits with either decimal mark, as (2, texts). Pass over all else."""
    signed, readings = pc.replace_substring_regex(texts, "[−(]", "-"), []
    for mark in ".,":
        digits = pc.replace_substring_regex(signed, f"[^-0-9eE{mark}]", "")
        digits = pc.replace_substring(digits, mark, ".")
        readings.append(as_floats(pc.if_else(matches(digits, number_pattern(".")), digits, None)))
    return np.array(readings)
