"""Archetypes that the user knows already, such as a mineral's end members."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.encoder import fold
from fairaa_dask.inputs.encoder.wording import listed
from fairaa_dask.inputs.frames import as_pandas

NUMBER_COLUMN = "archetype"
"""An export of archetypes numbers them in this column, which is no feature."""


@dataclass(frozen=True, eq=False)
class KnownArchetypes:
    """Their values, (K, d), with the names of the columns and of the archetypes, if known."""

    values: np.ndarray
    columns: tuple[str, ...] | None = None
    names: tuple[str, ...] | None = None

    @classmethod
    def of(cls, given: Any) -> Self:
        """Check a frame or an array with a row for each archetype, or the form that is stored."""
        if isinstance(given, Mapping) and set(given) == {"values", "columns", "names"}:
            values, columns, names = given["values"], given["columns"], given["names"]
        elif isinstance(frame := as_pandas(given), pd.DataFrame | Mapping):
            values, columns, names = _parts(pd.DataFrame(frame))
        else:
            values, columns, names = given, None, None
        try:
            values = np.array(values, np.float64, order="C")
        except (TypeError, ValueError):
            values = np.zeros(0)
        if values.ndim != 2 or not values.size:
            raise InputError("`archetypes` must be a table of numbers, with a row for each one.")
        for k, j in np.argwhere(~np.isfinite(values))[:1].tolist():
            raise InputError(
                f"In `archetypes`, archetype {names[k] if names else k!r} has no number in column "
                f"{columns[j] if columns else j!r}. Fill it in, or leave the column out."
            )
        return cls(values, columns and tuple(columns), names and tuple(names))

    def table_columns(self, categorical: Sequence[str]) -> tuple[str, ...]:
        """The numeric columns to read of a table. The features "column=label" are no columns."""
        return tuple(x for x in self.columns or () if not (categorical and "=" in x))

    def matched(self, features: Sequence[str] | None, d: int) -> np.ndarray:
        """The values, (K, d), in the order of the data's `features`, if both have names."""
        if not (self.columns and features):
            if self.values.shape[1] != d:
                raise InputError(f"`archetypes` has {self.values.shape[1]} columns, and X has {d}.")
            return self.values
        places = {fold(x): j for j, x in enumerate(self.columns)}
        places |= {x: j for j, x in enumerate(self.columns)}
        order = [places.get(x, places.get(fold(x), -1)) for x in map(str, features)]
        if lacking := [x for x, j in zip(features, order, strict=True) if j < 0]:
            raise InputError(f"`archetypes` has no column for the features {listed(lacking)}.")
        if unused := [self.columns[j] for j in np.setdiff1d(range(len(self.columns)), order)]:
            raise InputError(f"The columns {listed(unused)} of `archetypes` are no features of X.")
        return self.values.take(order, axis=1)


def _parts(frame: pd.DataFrame) -> tuple[np.ndarray, list[str] | None, list[str] | None]:
    """A frame's numbers, their columns' names, and the first text that names each row."""
    numbers = frame.apply(pd.to_numeric, errors="coerce").astype("Float64").astype(float)
    is_text = numbers.isna().all().to_numpy() & frame.notna().all().to_numpy()
    texts = [frame.iloc[:, j] for j in np.flatnonzero(is_text)] + [frame.index]
    names = next((list(x) for x in texts if all(isinstance(name, str) for name in x)), None)
    numbers = numbers.loc[:, ~is_text & (frame.columns != NUMBER_COLUMN)]
    named = all(isinstance(label, str) for label in numbers.columns)
    return numbers.to_numpy(), list(numbers.columns) if named else None, names
