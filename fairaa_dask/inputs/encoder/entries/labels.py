"""The labels of categories and groups: counting their spellings, and coding them as numbers."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.attributes import Label
from fairaa_dask.inputs.encoder.entries import Entries, matches, number_pattern
from fairaa_dask.inputs.encoder.wording import listed, shown
from fairaa_dask.limits import MAX_GROUPS

BOOLEANS = {"false": False, "true": True}

_INTEGER = r"^[+-]?[0-9]+$"
_LEADING_ZERO = re.compile(r"[+-]?0[0-9]")
_SHORT_LABEL = 2
"""In a label of no more letters, their case may carry the meaning."""
_COMMON_SHARE = 0.1
"""A spelling with this share of its label's rows is no slip of the hand."""


@dataclass
class LabelCounts:
    """The rows and the weight of each text in a column, until there are too many to be labels."""

    rows: Counter[str] = field(default_factory=Counter)
    weights: Counter[str] = field(default_factory=Counter)
    has_other_than_integers: bool = False
    gave_up: bool = False

    @property
    def too_many(self) -> bool:
        return self.gave_up or len(self.rows) > 2 * MAX_GROUPS

    def add(self, entries: Entries, keep: np.ndarray, weights: np.ndarray) -> None:
        """Count the entries that `keep`, (rows,), selects. `weights` has shape (kept rows,)."""
        rows, sums = (
            np.bincount(entries.rows[keep], w, len(entries.texts)) for w in (None, weights)
        )
        present = np.flatnonzero((rows > 0) & (entries.is_number | entries.is_word))
        texts = entries.texts.take(present)
        self.has_other_than_integers |= not matches(texts, _INTEGER).all()
        self.gave_up = self.too_many or len(texts) > 2 * MAX_GROUPS
        for text, place in () if self.gave_up else zip(texts.to_pylist(), present, strict=True):
            self.rows[text] += int(rows[place])
            self.weights[text] += sums[place]

    def spellings(self) -> list[list[str]]:
        """Group the texts that spell one label, each group with its commonest first."""
        alike: dict[str, list[str]] = {}
        for text in sorted(self.rows, key=lambda text: (-self.rows[text], text)):
            alike.setdefault(label_key(text), []).append(text)
        return list(alike.values())

    def may_differ(self, spellings: Sequence[str]) -> bool:
        """Tell whether letter case may be all that sets labels apart, as with AA, Aa and aa."""
        cases = Counter[str]()
        for text in spellings:
            cases[text.rstrip(".")] += self.rows[text]
        key, rows = label_key(spellings[0]), sorted(cases.values(), reverse=True)
        if len(cases) < 2 or len(key) > _SHORT_LABEL:
            return False
        return _is_genotype(key) or rows[1] >= max(2, _COMMON_SHARE * sum(rows))


def label_key(text: str) -> str:
    """Return what a label's spellings share: all but letter case, spaces and a final full stop."""
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return key.removesuffix(".").rstrip() or key


def _is_genotype(key: str) -> bool:
    return len(key) == 2 and key.isalpha() and key[0] == key[1]


def typed_labels(spellings: Collection[str]) -> tuple[Label, ...]:
    """Return the sorted labels: booleans or numbers if all are such, else text. 007 is text."""
    if all(text.lower() in BOOLEANS for text in spellings):
        return tuple(sorted({BOOLEANS[text.lower()] for text in spellings}))
    numbers = [None if _LEADING_ZERO.match(text) else _number(text) for text in spellings]
    if None in numbers:
        return tuple(sorted(spellings))
    distinct = sorted({number for number in numbers if number is not None})
    whole = all(isinstance(number, int) for number in distinct)
    return tuple(distinct if whole else map(float, distinct))


class Coder:
    """A map from each text to the index of its label, so that 1, 1.0 and +1 are one group.

    A text that is none of the labels gets the index after the last, and is listed in `unseen`.
    """

    def __init__(self, spellings: Iterable[str], labels: Sequence[Label], *, merges: bool) -> None:
        """With `merges`, a text also stands for a label that is spelled a little differently."""
        places: dict[Label | None, int] = {label: place for place, label in enumerate(labels)}
        alike = {label_key(str(x)): place for place, x in enumerate(labels)} if merges else {}
        self.codes: dict[str, int] = {}
        for text in spellings:
            key = label_key(text)
            other = len(labels) if _is_genotype(key) else alike.get(key, len(labels))
            self.codes[text] = places.get(label_like(labels[0], text), other)
        self.labels, self.count = labels, len(labels)
        self.unseen = [text for text, code in self.codes.items() if code == len(labels)]
        self._spellings = pa.array(list(self.codes), pa.string())
        self._lookup = np.array([*self.codes.values(), -1], np.int16)

    def __call__(self, values: pa.Array) -> np.ndarray:
        """Return the code of each value, of shape (rows,), with -1 where it is missing."""
        found = pc.index_in(values, self._spellings).fill_null(len(self.codes))
        return self._lookup[found.to_numpy()]

    def refuse_unseen(self, column: str, noun: str, advice: str = "") -> None:
        """Raise if a text is none of the labels, which the message calls `noun`."""
        if self.unseen:
            raise InputError(
                f"The column {column!r} holds {shown(self.unseen[0])}, a {noun} that the model was "
                f"not fitted with. It knows {listed(self.labels, 12)}. {advice}".strip()
            )

    def totals(self, by_spelling: Counter[str]) -> np.ndarray:
        """Add up each text's amount into its label's total, of shape (labels,)."""
        amounts = [by_spelling[text] for text in self.codes]
        return np.bincount(self._lookup[:-1], amounts, minlength=self.count)


def one_hot(codes: np.ndarray, count: int) -> np.ndarray:
    """Return a `Coder`'s codes as (rows, count): NaN if missing, and zeros for a new category."""
    return np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(count))


def label_like(example: Label, text: str) -> Label | None:
    """Read a text as a label of the same type as `example`."""
    if isinstance(example, str):
        return text
    return BOOLEANS.get(text.lower(), _number(text))


def _number(text: str) -> int | float | None:
    """Read a text as a finite number, an integer if it is whole, or return None."""
    if not re.match(number_pattern("."), text) or not math.isfinite(value := float(text)):
        return None
    if re.match(_INTEGER, text):
        return int(text)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value
