"""Sensitive attributes: their labels, and the numbers that stand for them in a pass."""

import datetime
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import cftime
import numpy as np
import pandas as pd

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.arrays import RowArray
from fairaa_dask.inputs.encoder import Label as Label
from fairaa_dask.inputs.encoder.wording import listed, shown

_SECONDS_A_DAY = 86_400
_EXACT_INTEGERS = 2**53
"""From here on, neighbouring integers round to the same float64."""


@dataclass(frozen=True, eq=False)
class AttributeColumn:
    """Holds an attribute's values, of shape (n,), as the user gave them."""

    name: str
    values: RowArray
    floats: bool
    """Whether the user's values are floats; decoding a fill value can make floats of integers."""
    labels: tuple[Any, ...] | None = None
    """If given, the values are positions in it, and −1 is missing."""
    kind: str = "auto"
    """The kind that its source declares, as a converted table or a categorical column does."""

    @property
    def holds_times(self) -> bool:
        """Whether the values are times or durations, as far as can be told without a read."""
        if self.labels:
            return _as_quantity(self.labels[0]) != as_label(self.labels[0])
        return self.values.dtype.kind in "mM"


@dataclass(frozen=True)
class Attribute:
    """Describes an attribute as a model knows it: by its groups, or as continuous."""

    name: str
    groups: tuple[Label, ...] | None
    """The groups in the order of their codes, or None if it is continuous."""
    origin: float = 0.0
    """Taken off a continuous value, so that sums far from zero keep their digits."""
    edges: tuple[float, ...] = ()
    """Where each band of a continuous attribute begins, but for the first."""

    @property
    def levels(self) -> int:
        """The number of groups, which is 0 for a continuous attribute."""
        return len(self.groups or ())


def is_unnamed(attribute: str) -> bool:
    """Tell whether this is the name that an attribute gets when it comes without one."""
    return bool(re.fullmatch(r"z\d*", attribute))


def as_label(value: Any) -> Label | None:
    """Return a group's label as JSON can hold it, or None if the value is missing."""
    if isinstance(value, bytes):
        value = value.decode()
    if (
        value is None
        or (np.ndim(value) == 0 and pd.isna(value))
        or (isinstance(value, str) and not value)
    ):
        return None
    if isinstance(value, np.bool_ | np.integer | np.floating | np.str_):
        value = value.item()
    return value if isinstance(value, str | int | float) else str(value)


def _as_quantity(value: Any) -> Label | None:
    """Return a time as days since 1970, a duration as days, and anything else as its label."""
    if value is pd.NaT:
        return None
    if isinstance(value, pd.Period):
        value = value.start_time
    if isinstance(value, datetime.date | np.datetime64):
        return float(pd.Timestamp(value).timestamp()) / _SECONDS_A_DAY
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return float(pd.Timedelta(value) / pd.Timedelta(days=1))
    if isinstance(value, cftime.datetime):
        return float(cftime.date2num(value, "days since 1970-01-01", value.calendar))
    return as_label(value)


def may_be_rounded(values: np.ndarray) -> bool:
    """Tell whether these are floats so large that distinct integers may have become equal."""
    return values.dtype.kind == "f" and bool((np.abs(values) >= np.float64(_EXACT_INTEGERS)).any())


def factorize(
    values: np.ndarray,
    labels: Sequence[Hashable] | None,
    label_of: Callable[[Any], Label | None] = as_label,
) -> tuple[np.ndarray, list[Label | None]]:
    """Return each value's code, of shape (rows,), and the codes' labels, with None last.

    If `labels` is given, `values` are positions in it.
    """
    if values.dtype.kind in "STUV" or not values.dtype.isnative:
        values = values.astype(object)
    codes, distinct = pd.factorize(values)
    if labels is None:
        return codes, [*map(label_of, distinct), None]
    if len(distinct) and distinct.max() >= len(labels):
        raise InputError(f"The code {distinct.max()} has no label; there are {len(labels)} labels.")
    return codes, [*(label_of(labels[int(i)]) if i >= 0 else None for i in distinct), None]


def as_numbers(name: str, values: np.ndarray, labels: Sequence[Any] | None) -> np.ndarray:
    """Return a continuous attribute as (rows,) float64, with times in days and NaN if missing."""
    if labels is None and values.dtype.kind in "biuf":
        return values.astype(np.float64)
    codes, distinct = factorize(values, labels, _as_quantity)
    if words := [label for label in distinct if isinstance(label, str)]:
        raise InputError(f"{name!r} is a continuous attribute, but it holds {shown(words[0])}.")
    return np.array(distinct, np.float64)[codes]


def encode(attribute: Attribute, values: np.ndarray, labels: Sequence[Any] | None) -> np.ndarray:
    """Return each row's group code or value as (rows,) float64, with NaN if it is missing."""
    if attribute.groups is None:
        numbers = as_numbers(attribute.name, values, labels) - attribute.origin
        if np.isinf(numbers).any():
            raise InputError(f"The attribute {attribute.name!r} holds infinity.")
        return numbers
    known: dict[Label | None, float] = {None: np.nan}
    known |= {label: code for code, label in enumerate(attribute.groups)}
    codes, distinct = factorize(values, labels)
    if unseen := [label for label in distinct if label not in known]:
        raise unseen_group(attribute, unseen[0])
    return np.array([known[label] for label in distinct], np.float64)[codes]


def unseen_group(attribute: Attribute, label: Label | None) -> InputError:
    """Make the error for a row of a group that the fit did not see."""
    return InputError(
        f"The attribute {attribute.name!r} has the group {shown(label)}, which the fit did not "
        f"see. Its groups are {listed(attribute.groups or (), 20)}. To give such a row an empty "
        "mixture, say `unseen='missing'`."
    )
