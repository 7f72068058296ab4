"""Reading cells of text as missing values, numbers or words, and as the labels of groups."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.attributes import Label
from fairaa_dask.inputs.recipe import column_marker, fold
from fairaa_dask.inputs.tables.recipe import listed, shown
from fairaa_dask.limits import MAX_GROUPS

MARKERS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
PADDING = " \t\r\n\x00\xa0\u2009\u202f\u200b\u3000\ufeff"

_CURRENCY = r"[$€£¥₹]"
_DIGITS = r"([0-9]+|[0-9]{1,3}([,.' ’\x{a0}\x{202f}][0-9]{2,3})*[,.' ’\x{a0}\x{202f}][0-9]{3})"
_AMOUNT = rf"({_DIGITS}([.,][0-9]+)?|[.,][0-9]+|[０-９][０-９.．]*)([eE][+-]?[0-9]+)?"
_SPACE = r"[ \x{a0}\x{202f}]?"
LOOKALIKE = rf"^[(']?[-+−–]?({_CURRENCY}{_SPACE})?[-−]?{_AMOUNT}({_SPACE}({_CURRENCY}|%))?[-)]?$"
"""1,234.5, (12), 12-, −12, $12 and 12%: a column of these is not text to the one who wrote it."""

MAX_GUESSED_CATEGORIES = 100
"""Text with more labels is taken for categories only if it is named, as each becomes a column."""
_FEW_LABELS = 10
"""In a table of no more rows, labels that never repeat may still be categories."""

_INTEGER = r"^[+-]?[0-9]+$"
_LEADING_ZERO = re.compile(r"[+-]?0[0-9]")
_UNSEEN_ADVICE = " To take it as a gap, say --unseen missing (unseen='missing' in Python)."
_BOOLEANS = {"false": False, "true": True}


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

    def in_column(self, name: str) -> "Spelling":
        """Return the spelling of one column, for which the markers COLUMN=VALUE count too."""
        pairs = filter(None, map(column_marker, self.na))
        own = [value for column, value in pairs if fold(column) == fold(name)]
        return replace(self, na=(*self.na, *own)) if own else self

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
class Cells:
    """Consecutive cells of a column, each classed as missing, a number or a word.

    Each distinct text is judged once, however often it occurs.
    """

    texts: pa.Array
    """The distinct values, tidied, with a decimal point in numbers; null where missing."""
    is_number: np.ndarray
    is_word: np.ndarray
    rows: np.ndarray
    """For each row, its place in the three arrays above."""

    @classmethod
    def of(cls, values: pa.Array, spelling: Spelling) -> "Cells":
        coded = pc.dictionary_encode(values, null_encoding="encode")
        texts = _composed(trimmed(coded.dictionary.fill_null("")))
        missing = flags(pc.is_in(texts, pa.array(spelling.markers, texts.type)))
        is_number = matches(texts, number_pattern(spelling.decimal))
        if spelling.decimal != ".":
            texts = pc.if_else(is_number, pc.replace_substring(texts, ",", "."), texts)
        if spelling.codes:
            missing = missing | np.isin(
                as_floats(pc.if_else(is_number, texts, None)), spelling.codes
            )
        texts = pc.if_else(missing, None, texts)
        return cls(texts, is_number & ~missing, ~is_number & ~missing, coded.indices.to_numpy())

    @property
    def missing(self) -> np.ndarray:
        return ~(self.is_number | self.is_word)[self.rows]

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


@dataclass
class LabelCounts:
    """The rows and the weight of each text in a column, until there are too many to be labels."""

    rows: Counter[str] = field(default_factory=Counter)
    weights: dict[str, float] = field(default_factory=dict)
    too_many: bool = False
    all_integers: bool = True

    def add(self, cells: Cells, keep: np.ndarray, weights: np.ndarray) -> None:
        """Count the cells that `keep`, (rows,), selects. `weights` has shape (kept rows,)."""
        places = cells.rows[keep]
        counts = np.bincount(places, minlength=len(cells.texts))
        present = (counts > 0) & (cells.is_number | cells.is_word)
        texts = cells.texts.filter(present)
        self.all_integers = self.all_integers and bool(matches(texts, _INTEGER).all())
        self.too_many = self.too_many or len(texts) > 2 * MAX_GROUPS
        if self.too_many:
            return
        sums = np.bincount(places, weights, minlength=len(cells.texts))
        for text, count, weight in zip(
            texts.to_pylist(), counts[present], sums[present], strict=True
        ):
            self.rows[text] += int(count)
            self.weights[text] = self.weights.get(text, 0.0) + float(weight)
        self.too_many = len(self.rows) > 2 * MAX_GROUPS


def typed_labels(spellings: Collection[str]) -> tuple[Label, ...]:
    """Return the sorted labels: booleans or numbers if all are such, else text. 007 is text."""
    if all(text.lower() in _BOOLEANS for text in spellings):
        return tuple(sorted({_BOOLEANS[text.lower()] for text in spellings}))
    numbers = [None if _LEADING_ZERO.match(text) else _number(text) for text in spellings]
    if None in numbers:
        return tuple(sorted(spellings))
    distinct = sorted({number for number in numbers if number is not None})
    whole = all(isinstance(number, int) for number in distinct)
    return tuple(distinct if whole else map(float, distinct))


class Coder:
    """A map from each text to the index of its label, so that 1, 1.0 and +1 are one group.

    With `allow_unseen`, a text that is none of the labels gets the index after the last.
    """

    def __init__(
        self,
        column: str,
        spellings: Collection[str],
        labels: Sequence[Label],
        noun: str,
        allow_unseen: bool = False,
    ) -> None:
        places: dict[Label | None, int] = {label: place for place, label in enumerate(labels)}
        self.codes: dict[str, int] = {}
        for text in spellings:
            label = label_like(labels[0], text)
            if label not in places and not allow_unseen:
                raise InputError(
                    f"The column {column!r} holds {shown(text)}, a {noun} that the model was not "
                    f"fitted with. It knows {listed(labels, 12)}."
                    + _UNSEEN_ADVICE
                    * (noun == "category")
                )
            self.codes[text] = places.get(label, len(labels))
        self.count = len(labels)
        self._spellings = pa.array(list(self.codes), pa.string())
        self._lookup = np.array([*self.codes.values(), -1], np.int16)

    def __call__(self, values: pa.Array) -> np.ndarray:
        """Return the code of each value, of shape (rows,), with -1 where it is missing."""
        found = pc.index_in(values, self._spellings).fill_null(len(self.codes))
        return self._lookup[found.to_numpy()]

    def totals(self, by_spelling: Counter[str] | dict[str, float]) -> np.ndarray:
        """Add up each text's amount into its label's total, of shape (labels,)."""
        amounts = [by_spelling[text] for text in self.codes]
        return np.bincount(self._lookup[:-1], amounts, minlength=self.count)


def seem_categories(labels: int, values: int) -> bool:
    """Tell whether text with so many distinct labels among its values is no ID and no free text."""
    return 0 < labels <= MAX_GUESSED_CATEGORIES and (labels < values or labels <= _FEW_LABELS)


def one_hot(codes: np.ndarray, count: int) -> np.ndarray:
    """Return a `Coder`'s codes as (rows, count): NaN if missing, and zeros for a new category."""
    return np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(count))


def label_like(example: Label, text: str) -> Label | None:
    """Read a text as a label of the same type as `example`."""
    if isinstance(example, str):
        return text
    return _BOOLEANS.get(text.lower(), _number(text))


def _number(text: str) -> int | float | None:
    """Read a text as a finite number, an integer if it is whole, or return None."""
    if not re.match(number_pattern("."), text) or not math.isfinite(value := float(text)):
        return None
    if re.match(_INTEGER, text):
        return int(text)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value
