"""What a table's columns mean, decided in the same way for files and for frames.

A file or a frame is a `Table` that yields batches. `plan` gives each column a role, from the user's
`options` and the rules in `defaults`. `scan` reads batches by that plan, turns their `entries` into
numbers and labels, and counts them. `settling` makes an `Encoder` of the counts, which is stored
and reads new rows as the fit's were read. `notes` and `summary` tell the user what was done.
"""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np

from fairaa_dask.errors import StoreError
from fairaa_dask.inputs.encoder.codebook import Codebook
from fairaa_dask.storage.codec import from_json, to_json

Label = str | int | float | bool
"""What a category or a group is called."""
Missing = Literal["error", "ignore", "drop", "mean"]
Unseen = Literal["error", "missing"]

OBSERVED = "X_observed"
"""The array that has NaN where X has filled values. A store without such values lacks it."""

FILE = "file"
"""The name of the attribute that says which file a row came from."""

ROW_NUMBERS = ("sample", "source_file", "source_row")
"""The identities that say where a row of a table stood, and not which row it is."""

DECLARED_ID = {"role": "id"}
"""The metadata of an identity that the user declared to name each row, or each row's person."""

ROUNDING = 4 * float(np.finfo(np.float32).eps)
"""The share of its size by which a constant can vary after a few steps in single precision."""

_HEAVY_SKEW = 3.0
"""An exponential distribution has a skewness of 2, and incomes have 5 or more."""

_RESERVED = "X feature sample source_file source_row zarr.json archetype archetypes coefficients"


@dataclass(frozen=True)
class Form:
    """The parsing options that were given. The others are worked out anew for each file."""

    encoding: str | None
    sep: str | None
    decimal: str | None
    skip_rows: int | None
    names: tuple[str, ...]
    na: tuple[str, ...]


@dataclass(frozen=True)
class Categorical:
    """A column that becomes one 0/1 feature for each of its labels."""

    column: str
    labels: tuple[Label, ...]

    @property
    def features(self) -> list[str]:
        return [f"{self.column}={label}" for label in self.labels]


@dataclass(frozen=True)
class EncodedAttribute:
    """A sensitive attribute of a table: where it comes from, its kind and its groups."""

    array: str
    """Its name in the store."""
    column: str | None
    """None if it is the file that a row came from."""
    kind: Literal["groups", "continuous"]
    labels: tuple[Label, ...] = ()


@dataclass(frozen=True)
class Encoder:
    """Which columns became features, attributes, ID and weights, and what fills a missing value."""

    form: Form
    numeric: tuple[str, ...]
    categorical: tuple[Categorical, ...]
    dtype: str
    missing: Missing
    fill: tuple[float, ...]
    """Each feature's weighted mean, which `missing='mean'` puts in place of a missing value."""
    sensitive: tuple[EncodedAttribute, ...]
    id: str | None
    weights: str | None
    infers: bool = True
    """Whether a table's defaults applied, or its columns were taken as they stood."""
    ordinal: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The numeric columns that hold words, with the words for 1, 2, 3 and so on."""
    no_data: Mapping[str, float] = field(default_factory=dict)
    """The code that was taken for a gap in each of some numeric columns."""
    units: Mapping[str, str] = field(default_factory=dict)
    """The unit, such as kg or $, that the entries of each of some numeric columns had."""
    as_is: tuple[str, ...] = ()
    """The columns in which every spelling is a label of its own."""
    constant: tuple[str, ...] = ()
    """The numeric columns in which only rounding varies."""
    id_is_declared: bool = True
    """Whether the user or its name said that `id` is an ID, and not only its values."""
    descriptions: Mapping[str, str] = field(default_factory=dict)
    """What the file said of some of the columns in use, such as the text of a question."""
    value_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The label of each code, written as text, of the numeric columns that have labels."""
    order: tuple[str, ...] = ()
    """`columns`, in the order of the table."""

    @property
    def features(self) -> list[str]:
        """The names of X's columns: the numeric ones, then the one-hot ones."""
        return [*self.numeric, *(name for column in self.categorical for name in column.features)]

    @property
    def columns(self) -> list[str]:
        """The names of the table's columns that the features are made of."""
        return [*self.numeric, *(each.column for each in self.categorical)]

    @property
    def one_hot(self) -> list[slice]:
        """The columns of X that each categorical column becomes."""
        sizes = (len(each.labels) for each in self.categorical)
        return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=len(self.numeric)))]

    @property
    def codebook(self) -> Codebook:
        """The labels of the columns and of their codes."""
        categories = [(each.column, label) for each in self.categorical for label in each.labels]
        by_feature = dict(zip(self.features[len(self.numeric) :], categories, strict=True))
        return Codebook(self.descriptions, self.value_labels, by_feature)

    def with_attributes(self, names: Sequence[str], *, from_file: bool = False) -> "Encoder":
        """Return the encoder with these columns as its attributes. A new one has no groups yet.

        With `from_file`, a new attribute named `FILE` is no column, but each row's file.
        """
        known = {FILE: EncodedAttribute(FILE, None, "groups")} if from_file else {}
        known |= {fold(each.column or each.array): each for each in self.sensitive}
        arrays = ArrayNames([each.array for each in self.sensitive])
        chosen = {
            fold(name): known.get(fold(name)) or EncodedAttribute(arrays.take(name), name, "groups")
            for name in names
        }
        return replace(self, sensitive=tuple(chosen.values()))

    def to_json(self) -> dict[str, Any]:
        """Return the form in which data stores and results keep the encoder."""
        return to_json(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Encoder":
        """Rebuild an encoder from `to_json`, and refuse one that is damaged."""
        try:
            return from_json(cls, stored, strict=True)
        except TypeError as error:
            raise StoreError(f"The stored way to read tables is damaged: {error}") from error


def logged(X: np.ndarray, columns: Sequence[int]) -> np.ndarray:
    """Return X, of shape (..., d), with sign(x) · log(1 + |x|) in these columns."""
    return _on_magnitudes(np.log1p, X, columns)


def unlogged(X: np.ndarray, columns: Sequence[int]) -> np.ndarray:
    """Undo `logged`."""
    return _on_magnitudes(np.expm1, X, columns)


def _on_magnitudes(function: np.ufunc, X: np.ndarray, columns: Sequence[int]) -> np.ndarray:
    if not columns:
        return X
    X, values = X.copy(), X[..., list(columns)]
    X[..., list(columns)] = np.copysign(function(np.abs(values)), values)
    return X


def skewed_columns(X: np.ndarray, w: np.ndarray) -> list[int]:
    """List the heavily skewed columns of X, (rows, d), in which `logged` would halve the skew."""

    def skew(values: np.ndarray) -> float:
        present = ~np.isnan(values) & (w > 0)
        if not present.any() or not (spread := np.ptp(values[present])):
            return 0.0
        x, weights = values[present].astype(np.float64) / spread, w[present]
        x -= np.average(x, weights=weights)
        return abs(np.average(x**3, weights=weights)) / np.average(x**2, weights=weights) ** 1.5

    return [
        j
        for j in range(X.shape[1])
        if (before := skew(X[:, j])) > _HEAVY_SKEW
        and skew(logged(X[:, [j]], [0])[:, 0]) < before / 2
    ]


class ArrayNames:
    """A source of array names that are unused, and that Zarr and every file system accept."""

    def __init__(self, taken: Sequence[str] = ()) -> None:
        self._taken = set(map(fold, [*_RESERVED.split(), OBSERVED, *taken]))

    def take(self, column: str) -> str:
        """Reserve and return a name that is as close to the column's as possible."""
        name = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", column)[:50].strip(". ")
        name = re.sub(r"^__+", "_", name) or "column"
        while fold(name) in self._taken:
            name += "_column"
        self._taken.add(fold(name))
        return name


def column_marker(marker: str) -> tuple[str, str] | None:
    """Split a marker of a missing value into its two parts, if it has the form COLUMN=VALUE."""
    column, equals, value = marker.rpartition("=")
    return (column, value) if equals and re.search(r"[\w*]", column) else None


def words_in(name: str) -> list[str]:
    """Split a name into words in lower case, so that customerID and customer_id are alike."""
    return re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def tidy(name: str) -> str:
    """Return a name without invisible differences, such as doubled spaces."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").split())


def fold(name: str) -> str:
    """Return the key by which column names are matched, which also ignores letter case."""
    return tidy(name).casefold()
