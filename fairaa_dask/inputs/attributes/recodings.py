"""Finds the features that are a sensitive attribute in another form, which a fair fit leaves out.

Such a feature has a value of its own for each group, marks one group, or is a linear function of
the attribute. A feature that only goes with the attribute, however closely, is none.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.inputs.attributes import Attribute, is_unnamed
from fairaa_dask.inputs.encoder import fold
from fairaa_dask.inputs.encoder.wording import listed
from fairaa_dask.limits import MAX_GROUPS
from fairaa_dask.numerics.rows import Rows

_STEP_VALUES = 2**18
"""The values of X that are compared at a time. Most features are ruled out by the first step."""
_FEW_VALUES = 20
"""With more numbers than this, each may be one person's, which all their other traits follow."""
_LEAST_ROWS = 5
"""The rows that must bear a recoding out, beyond those that any feature would fit."""
_LINEAR = 1 - 1e-9
"""The correlation of two columns that differ only in unit, origin and rounding."""
_WHY = "A fair model does not fit what it must hide."


class Recodings:
    """Compares d features with one attribute, batch by batch, in bounded memory."""

    def __init__(self, d: int) -> None:
        self._candidates = np.arange(d)
        self._rows = pd.Series([], dtype=np.int64)
        """The number of rows of each of the attribute's values."""
        self._values = pd.DataFrame(columns=self._candidates, dtype=np.float64)
        """For each of those values, the one value that each candidate has had beside it."""
        self.done = not d
        """Whether further rows would be passed over."""

    def add(self, z: pd.Series, features: Callable[[slice, np.ndarray], np.ndarray]) -> None:
        """Take in some rows' attribute. `features(rows, places)` gives a block of X, as floats.

        Only the features that are not ruled out yet are asked for.
        """
        start = 0
        while start < len(z) and not self.done:
            rows = slice(start, start + max(_STEP_VALUES // len(self._candidates), 64))
            self._compare(z.iloc[rows].to_numpy(object), features(rows, self._candidates))
            start = rows.stop

    def _compare(self, z: np.ndarray, X: np.ndarray) -> None:
        batch = pd.DataFrame(X, pd.Index(z, object), self._candidates, np.float64)
        by_value = pd.concat([self._values, batch]).groupby(level=0, sort=False)
        values = by_value.min()
        self._values = values.loc[:, ~(values < by_value.max()).any()]
        self._candidates = self._values.columns.to_numpy(int)
        self._rows = pd.concat([self._rows, batch.index.value_counts()])
        self._rows = self._rows.groupby(level=0, sort=False).sum()
        self.done = not len(self._candidates) or len(self._rows) > MAX_GROUPS

    def found(self) -> list[int]:
        """Return the places of the features that are the attribute in all the rows so far."""
        numbers = pd.to_numeric(self._values.index.to_series(), errors="coerce").astype(float)
        numeric = bool(numbers.notna().all())
        by_group = len(numbers) <= (_FEW_VALUES if numeric else MAX_GROUPS)
        return [
            int(place)
            for place, column in self._values.replace([-np.inf, np.inf], np.nan).items()
            if column.nunique() > 1
            and (
                (by_group and _names_groups(column.dropna(), self._rows))
                or (numeric and _is_linear(column, numbers))
            )
        ]


def _names_groups(values: pd.Series, rows: pd.Series) -> bool:
    """Tell whether a feature's value in each group tells all groups apart, or marks just one."""
    groups = values.value_counts()
    repeats = (rows[values.index] - 1).groupby(values).sum()
    marks_one = len(groups) == 2 and groups.min() == 1
    return bool((values.is_unique or marks_one) and repeats.sum() - repeats.max() >= _LEAST_ROWS)


def _is_linear(values: pd.Series, numbers: pd.Series) -> bool:
    with np.errstate(all="ignore"):
        return bool(values.count() >= _LEAST_ROWS + 2 and abs(values.corr(numbers)) > _LINEAR)


def comparable(values: Any) -> np.ndarray:
    """Return a column, (rows,), as floats: its numbers, or else a hash of each label."""
    column = pd.Series(values)
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    hashes = pd.util.hash_pandas_object(column.astype(str), index=False).to_numpy() >> 11
    return np.where(column.isna(), np.nan, hashes)


def left_out_copies(
    table: Any, features: Sequence[str], attributes: Sequence[tuple[str, Any]]
) -> list[str]:
    """List those `features` of a frame or Dataset that are one of the `attributes`, and warn.

    Values are compared only in a pandas frame. Any other is judged by names, which costs no read.
    """

    def block(rows: slice, places: np.ndarray) -> np.ndarray:
        part = table.iloc[rows][[features[place] for place in places]]
        return np.column_stack([comparable(column) for _, column in part.items()])

    found: dict[str, str] = {}
    for name, values in attributes:
        found |= {x: name for x in features if fold(x) == fold(name) and not is_unnamed(name)}
        in_memory = isinstance(values, pd.Series | pd.Index | pd.Categorical | np.ndarray)
        if in_memory and isinstance(table, pd.DataFrame) and values.shape == (len(table),):
            recodings = Recodings(len(features))
            recodings.add(pd.Series(values), block)
            found |= {features[place]: name for place in recodings.found()}
    if found:
        columns = ", ".join(f"{x!r} ({copy_reason(x, name)})" for x, name in found.items())
        if len(found) == len(features):
            raise InputError(f"No column is left as a feature: {columns}.")
        warnings.warn(f"Left out {columns}. {_WHY}", DataWarning, stacklevel=2)
    return list(found)


def weights_without_copies(
    sample: Rows, attributes: Sequence[Attribute], labels: Sequence[str] | None
) -> np.ndarray:
    """Return a weight for each feature, (d,): 0 if it is an attribute in `sample`, and else 1.

    This finds what `left_out_copies` cannot, as in an array, whose shape must stay as it is.
    """
    found: dict[int, str] = {}
    for attribute, z in zip(attributes, sample.z.T, strict=True):
        recodings = Recodings(sample.X.shape[1])
        recodings.add(pd.Series(z), lambda rows, places: sample.X[rows][:, places])
        found |= dict.fromkeys(recodings.found(), attribute.name)
    weights = 1.0 - np.isin(np.arange(sample.X.shape[1]), list(found))
    if not weights.any():
        raise InputError("No column is left as a feature: each is a sensitive attribute.")
    if found:
        names = listed(sorted(found), write=lambda j: repr(labels[j]) if labels else f"column {j}")
        message = f"Gave no weight to {names}: a sensitive attribute in another form. {_WHY}"
        warnings.warn(message, DataWarning, stacklevel=2)
    return weights


def copy_reason(feature: str, attribute: str) -> str:
    """Say why a feature that is an attribute is left out."""
    if fold(feature) == fold(attribute) or is_unnamed(attribute):
        return "a sensitive attribute"
    return f"the sensitive attribute {attribute!r} in another form"
