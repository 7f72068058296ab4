"""Reading entries of text as missing values, numbers or words."""

import re
import unicodedata
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairaa_dask.inputs.encoder import column_marker, fold

MARKERS = (
    *("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "-nan", "-NaN"),
    *("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!"),
)
"""The words for a missing value, and the error values of a spreadsheet."""
PADDING = " \t\r\n\x00\xa0\u2009\u202f\u200b\u3000\ufeff"

CURRENCY = r"[$€£¥₹]"
_DIGITS = r"([0-9]+|[0-9]{1,3}([,.' ’\x{a0}\x{202f}][0-9]{2,3})*[,.' ’\x{a0}\x{202f}][0-9]{3})"
_AMOUNT = rf"({_DIGITS}([.,][0-9]+)?|[.,][0-9]+|[０-９][０-９.．]*)([eE][+-]?[0-9]+)?"
_SPACE = r"[ \x{a0}\x{202f}]?"
LOOKALIKE = (
    rf"^[(']?[-+−–]?({CURRENCY}{_SPACE} *)?[-−(]?{_AMOUNT}[-)]?({_SPACE}({CURRENCY}|%))?[-)]?$"
)
"""1,234.5, (12), 12-, −12, $12 and 12%: a column of these is not text to the one who wrote it."""


def number_pattern(decimal: str) -> str:
    """Return the regular expression for a number with this decimal mark."""
    mark = re.escape(decimal)
    return rf"^[+-]?(([0-9]+{mark}?[0-9]*|{mark}[0-9]+)([eE][+-]?[0-9]+)?|(?i:inf|infinity))$"


def matches(values: pa.Array, pattern: str) -> np.ndarray:
    """Test each text against a regular expression, as a boolean array in which null is False."""
    return flags(pc.match_substring_regex(values, pattern))


def flags(mask: pa.Array) -> np.ndarray:
    """Turn an Arrow mask into a NumPy one, in which null is False."""
    return mask.fill_null(False).to_numpy(zero_copy_only=False)


def trimmed(values: pa.Array) -> pa.Array:
    return pc.utf8_trim(values, PADDING)


@dataclass(frozen=True)
class Spelling:
    """The way in which one file writes numbers and missing values."""

    decimal: str = "."
    na: tuple[str, ...] = ()
    basis: Literal["given", "seen", "assumed"] = "assumed"
    """Whether the user gave the decimal mark, a number showed it, or neither."""

    def in_column(self, name: str) -> "Spelling":
        """Return the spelling of one column, for which the markers COLUMN=VALUE count too."""
        return self._by_column.get(fold(name), self) if self._by_column else self

    @cached_property
    def _by_column(self) -> dict[str, "Spelling"]:
        own: dict[str, list[str]] = {}
        for column, value in filter(None, map(column_marker, self.na)):
            own.setdefault(fold(column), []).append(value)
        return {key: replace(self, na=(*self.na, *values)) for key, values in own.items()}

    @cached_property
    def markers(self) -> list[str]:
        """The texts that mean "missing".

        An empty one in `na` switches the usual ones off, so that NA can be Namibia.
        """
        given = [marker.strip() for marker in self.na]
        return given if "" in given else ["", *MARKERS, *given]

    @cached_property
    def codes(self) -> list[float]:
        """The markers that are numbers: -999 also stands for -999.0."""
        texts = [marker.replace(self.decimal, ".") for marker in self.markers]
        return [float(text) for text in texts if re.match(number_pattern("."), text)]


@dataclass(frozen=True)
class Entries:
    """Consecutive entries of a column, each classed as missing, a number or a word.

    Each distinct text is judged once, however often it occurs.
    """

    texts: pa.Array
    """The distinct values, tidied, with a decimal point in numbers; null where missing."""
    is_number: np.ndarray
    is_word: np.ndarray
    rows: np.ndarray
    """For each row, its place in the three arrays above."""

    @classmethod
    def of(cls, values: pa.Array, spelling: Spelling) -> "Entries":
        coded = pc.dictionary_encode(values, null_encoding="encode")
        texts = _composed(trimmed(coded.dictionary.fill_null("")))
        missing = flags(pc.is_in(texts, pa.array(spelling.markers, texts.type)))
        is_number = matches(texts, number_pattern(spelling.decimal))
        if spelling.decimal != ".":
            texts = pc.if_else(is_number, pc.replace_substring(texts, ",", "."), texts)
        if spelling.codes:
            numbers = as_floats(pc.if_else(is_number, texts, None))
            missing = missing | np.isin(numbers, spelling.codes)
        texts = pc.if_else(missing, None, texts)
        return cls(texts, is_number & ~missing, ~is_number & ~missing, coded.indices.to_numpy())

    @property
    def missing(self) -> np.ndarray:
        return ~(self.is_number | self.is_word)[self.rows]

    @property
    def distinct(self) -> list[str]:
        """The different texts that are no gaps."""
        return self.texts.drop_null().to_pylist()

    def values(self) -> pa.Array:
        return self.texts.take(self.rows)


def as_floats(texts: pa.Array) -> np.ndarray:
    return pc.cast(texts, pa.float64()).to_numpy(zero_copy_only=False)


def _composed(texts: pa.Array) -> pa.Array:
    """Give each accent one encoding (NFC). Arrow's own normaliser does not compose."""
    foreign = pc.invert(pc.string_is_ascii(texts))
    if not pc.any(foreign).as_py():
        return texts
    composed = [unicodedata.normalize("NFC", text) for text in texts.filter(foreign).to_pylist()]
    return pc.replace_with_mask(texts, foreign, pa.array(composed, texts.type))
