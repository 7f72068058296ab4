"""Reading numbers as people write them: 1,234.5, 2.124,30, (303), 303-, $12, 12% and true.

The counts of a column tell whether its numbers can be read in only one way, and a numeric column
with a stray word from a column of text.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.encoder.entries import (
    CURRENCY,
    LOOKALIKE,
    Entries,
    as_floats,
    matches,
)
from fairaa_dask.inputs.encoder.entries.labels import BOOLEANS
from fairaa_dask.inputs.encoder.table import Table
from fairaa_dask.inputs.encoder.wording import marker_advice, shown

MEASURE = (
    r"[ \xa0]?([mckµ]?[mg]|lbs?|oz|in|ft|mi|[mcd]?[lL]|m?s|sec|min|h|hrs?|yrs?|° ?[CF]?|k?Wh?|V"
    r"|k?Hz|(second|minute|hour|day|week|month|year)s?|km/h|mph|mmHg|bpm|kcal|k?m[²³]"
    r"|EUR|USD|GBP|CHF)$"
)
"""The usual units of measure, at the end of a text."""
OTHER_MARK = {".": ",", ",": "."}
_UNIT = re.compile(rf"{CURRENCY}|%")
_SIGNED = re.compile(r"\((?P<bracketed>.+)\)|(?P<trailed>.+)-|-(?P<led>.+)|\+?(?P<plain>.+)")
_BOOLEAN_OR_DURATION = (
    r"^((?i:true|false)|-?[0-9]{1,5} days( \+?[0-9]{2}(:[0-5][0-9]){2}(\.[0-9]+)?)?)$"
)
_HEADER_ADVICE = (
    " If that row is a header or holds units, remove it, or use `skip_rows`"
    " (with `names`, to skip the header too)."
)


@dataclass(frozen=True)
class Written:
    """A number, and how it was written."""

    value: float
    unit: str = ""
    """A currency sign, the percent sign, a unit of measure, or nothing."""
    grouped: bool = False
    """Whether a point or a comma separates its thousands."""
    doubtful: bool = False
    """Whether that mark could as well be a decimal mark, as in 1,234."""


def written_number(text: str, decimal: str) -> Written | None:
    """Read a text that matches `LOOKALIKE`, or return None if this decimal mark rules it out."""
    text = re.sub("[−–]", "-", unicodedata.normalize("NFKC", text)).removeprefix("'")
    units = _UNIT.findall(text)
    signed = _SIGNED.fullmatch(_UNIT.sub("", text).strip())
    assert signed is not None
    digits = _digits(decimal).fullmatch(signed[signed.lastgroup or 0].strip())
    if digits is None or len(units) > 1:
        return None
    whole = re.sub(r"\D", "", digits["whole"])
    value = Decimal(f"{whole or 0}.{digits['fraction'] or 0}{digits['exponent'] or ''}")
    value = (value.scaleb(-2) if units == ["%"] else value) * (1 if signed["plain"] else -1)
    marks = digits["whole"].count(OTHER_MARK[decimal])
    return Written(float(value), "".join(units), marks > 0, marks == 1 and not digits["fraction"])


@cache
def _digits(decimal: str) -> re.Pattern[str]:
    """Compile the pattern of a number without a sign. India groups its digits in twos."""
    other = re.escape(OTHER_MARK[decimal])
    thousands = rf"[1-9]\d{{0,2}}(?P<mark>[{other}'’ ])\d{{3}}((?P=mark)\d{{3}})*"
    whole = rf"(?P<whole>\d*|{thousands}|[1-9]\d?({other}\d\d)+{other}\d{{3}})"
    return re.compile(
        rf"{whole}({re.escape(decimal)}(?P<fraction>\d+))?(?P<exponent>[eE][+-]?\d{{1,3}})?"
    )


def two_readings(text: str, table: Table) -> str:
    """Write the question that a number such as 1,234 raises."""
    mark = "," if "," in text and "." not in text else "."
    say = f"Say `decimal={mark!r}` for the first, or `decimal={OTHER_MARK[mark]!r}` for the second."
    advice = "Convert the column to numbers." if table.is_frame else say
    return f"{shown(text)} may have a decimal mark or a thousands separator. {advice}"


@dataclass(frozen=True)
class Word:
    """An entry that a message may quote, where it stands, and how to make a number of it."""

    text: str
    place: str
    advice: str

    def __str__(self) -> str:
        return f"{shown(self.text)} in {self.place}"


@dataclass
class EntryCounts:
    """The counts of the numbers and the words in a column."""

    numbers: int = 0
    words: int = 0
    lookalikes: int = 0
    """Those of the words that their writer meant as numbers."""
    first_word: Word | None = None
    units: Counter[str] = field(default_factory=Counter)
    """The numbers that have each unit."""
    first_unit: Word | None = None
    doubtful: str | None = None
    """What to ask about the first number that has two readings."""
    has_thousands: bool = False
    """Whether a number shows that the column has thousands separators."""

    @property
    def is_numeric(self) -> bool:
        """Whether most entries are meant as numbers. Those in several measures count as text."""
        measures = [unit for unit in self.units if unit and not _UNIT.fullmatch(unit)]
        return 2 * (self.numbers + self.lookalikes) > self.numbers + self.words and not measures[1:]

    @property
    def unit(self) -> str:
        """The one unit that the numbers have, if any has one."""
        return max(self.units, default="")

    def read(
        self, entries: Entries, table: Table, start: int, *, infers: bool = True
    ) -> np.ndarray:
        """Count entries that begin in data row `start`, and return their numbers, of shape (rows,).

        Booleans are 0 and 1, and durations are seconds, if the encoder `infers`.
        """
        values = as_floats(pc.if_else(entries.is_number, entries.texts, None)).copy()
        rows, spelling = np.bincount(entries.rows, minlength=len(values)), table.spelling
        bare = pc.replace_substring_regex(entries.texts, MEASURE, "") if infers else entries.texts
        found = _matching(replace(entries, texts=bare), LOOKALIKE)
        whole = entries.texts.take(np.array([place for place, _ in found], int)).to_pylist()
        for (place, text), full in zip(found, whole, strict=True):
            if number := written_number(text, spelling.decimal):
                values[place], measure = number.value, full[len(text) :].strip()
                unit = measure.removesuffix("s") if len(measure) > 2 else measure
                self.units[number.unit + unit] += int(rows[place])
                if (number.unit or unit) and not self.first_unit:
                    self.first_unit = _word(entries, place, table, start)
                self.has_thousands |= number.grouped and not number.doubtful
                if number.doubtful and spelling.basis != "given" and not self.doubtful:
                    where = _word(entries, place, table, start).place
                    self.doubtful = f"in {where}, {two_readings(full, table)}"
        for place, text in _matching(entries, _BOOLEAN_OR_DURATION) if infers else ():
            known = BOOLEANS.get(text.lower())
            values[place] = pd.Timedelta(text) / pd.Timedelta("1s") if known is None else known
        is_number = ~np.isnan(values)
        words = entries.is_word & ~is_number
        self.add(replace(entries, is_number=is_number, is_word=words), table, start)
        return values[entries.rows]

    def add(self, entries: Entries, table: Table, start: int) -> None:
        """Count entries that begin in data row `start`. Only a plain number counts as one."""
        rows = np.bincount(entries.rows, minlength=len(entries.texts))
        self.numbers += int(rows[entries.is_number].sum())
        if not (is_word := entries.is_word & (rows > 0)).any():
            return
        self.words += int(rows[is_word].sum())
        self.lookalikes += int(rows[is_word & matches(entries.texts, LOOKALIKE)].sum())
        if self.first_word is None:
            first = entries.rows[is_word[entries.rows].argmax()]
            self.first_word = _word(entries, first, table, start)

    def refuse_words(self, column: str, way_out: str = "") -> None:
        """Raise if the column holds any. `way_out` is advice that suits the column's role."""
        if word := self.first_word:
            problem = f"The column {column!r} must hold numbers, but has {word}."
            raise InputError(f"{problem} {word.advice} {way_out}".strip())

    def refuse_doubts(self, column: str, fitted: str, *, trusted: bool) -> None:
        """Raise if the numbers have two readings, or another unit than any that was `fitted`.

        A `trusted` decimal mark settles 1,234.
        """
        if fitted and self.unit not in ("", fitted):
            raise InputError(
                f"The column {column!r} is in {self.unit}, but was fitted in {fitted}."
            )
        units = sorted(unit for unit in self.units if unit)
        # A sum of money is the same without its sign, but a bare 5 may be in any measure.
        has_bare = self.units[self.unit] < self.numbers and not re.fullmatch(CURRENCY, self.unit)
        if (word := self.first_unit) and (units[1:] or has_bare):
            mixed = " and ".join(units if units[1:] else [self.unit, "without it"])
            raise InputError(
                f"The column {column!r} has numbers with {mixed}, such as {word}. "
                "Give them one unit."
            )
        if self.doubtful and not (self.has_thousands or trusted):
            raise InputError(f"In the column {column!r}, {self.doubtful}")


def _matching(entries: Entries, pattern: str) -> Sequence[tuple[int, str]]:
    """List the distinct words that match a pattern, each with its index."""
    places = np.flatnonzero(entries.is_word & matches(entries.texts, pattern))
    return list(zip(places.tolist(), entries.texts.take(places).to_pylist(), strict=True))


def _word(entries: Entries, place: int, table: Table, start: int) -> Word:
    """Describe the first entry that holds the distinct text of this index."""
    row, text = start + int((entries.rows == place).argmax()), entries.texts[int(place)].as_py()
    own, other = table.spelling.decimal, OTHER_MARK[table.spelling.decimal]
    if not matches(pa.array([text]), LOOKALIKE)[0]:
        advice = marker_advice(text) + _HEADER_ADVICE * (row == 0 and table.separator is not None)
    elif written_number(text, other) and not (written_number(text, own) or table.is_frame):
        advice = f"If {other!r} is the decimal mark, say `decimal={other!r}`."
    else:
        advice = "Write it in plain digits."
    return Word(text, table.where(row), advice)
