"""Turning what identifies a row into one integer, its key, which fixes its random numbers."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairaa_dask.deferred import xr
from fairaa_dask.numerics.mixing.draws import NO_KEY

_WHOLE = re.compile(r"([+-]?\d{1,20})(\.0*)?")
_ABSENT = frozenset({"", "nan", "NaN", "None", "<NA>", "NaT"})
"""How Python and pandas write a missing value. In other letter cases these may be names."""
_DESCRIPTIVE = frozenset({"role", "description"})
"""The metadata that say nothing of how an identity's values are stored."""


@dataclass(frozen=True, eq=False)
class RowKeys:
    """Makes keys from some of the rows' identities. 7, 7.0 and "7" have one key."""

    attrs: Mapping[str, Mapping[str, Any]]
    """The metadata of each of these identities, by its name."""

    def __call__(self, stored: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """The keys, (rows,), from each identity's stored values. An empty ID gives `NO_KEY`."""
        keys = [_keys_of(column) for column in self._decoded(stored)]
        if len(keys) == 1:
            return keys[0]
        return np.where((np.array(keys) == NO_KEY).all(axis=0), NO_KEY, _hashed(keys))

    def _decoded(self, stored: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """The identities' values. Times are stored from an origin that differs between batches."""
        if all(_DESCRIPTIVE.issuperset(attrs) for attrs in self.attrs.values()):
            return [stored[name] for name in self.attrs]  # xarray would slow a single row down
        variables = {name: ("row", stored[name], attrs) for name, attrs in self.attrs.items()}
        return [each.values for each in xr.decode_cf(xr.Dataset(variables)).variables.values()]


class VerbatimRowKeys(RowKeys):
    """Makes keys from identities as they are written, so that 7.0 and "7" have different ones."""

    def __call__(self, stored: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """The keys, (rows,), or None if any two are equal."""
        columns = self._decoded(stored)
        if len(columns) == 1 and columns[0].dtype.kind in "iu":
            keys = columns[0].astype(np.int64)
        else:
            keys = _hashed([np.array(_as_text(each), object) for each in columns])
        return keys if pd.Index(keys).is_unique else None


def _keys_of(values: np.ndarray) -> np.ndarray:
    """A key for each of `values`, (rows,). A whole number is its own key, however it is written."""
    if values.dtype.kind in "iu":
        return values.astype(np.int64)
    if values.dtype.kind != "f":
        return _keys_of_text(_as_text(values))
    whole = (np.abs(values) < 2.0**63) & (values == np.trunc(values))
    keys = np.where(whole, values, 0).astype(np.int64)
    keys[~whole] = _keys_of_text(_as_text(values[~whole]))
    return keys


def _keys_of_text(written: list[str]) -> np.ndarray:
    text = [each.strip() for each in written]
    keys = _hashed([np.array(text, object)]).copy()
    for row, each in enumerate(text):
        if (whole := _WHOLE.fullmatch(each)) and -(2**63) < (number := int(whole[1])) < 2**64:
            keys[row] = number - 2**64 * (number >= 2**63)  # as an unsigned integer is cast
        elif each in _ABSENT:
            keys[row] = NO_KEY
    return keys


def _hashed(columns: list[np.ndarray]) -> np.ndarray:
    """One integer for each row of these columns, each of shape (rows,)."""
    frame = pd.DataFrame({i: pd.Series(x, dtype=x.dtype) for i, x in enumerate(columns)})
    hashes = pd.util.hash_pandas_object(frame, index=False, categorize=False)
    return hashes.to_numpy().view(np.int64)


def _as_text(values: np.ndarray) -> list[str]:
    """Write each value in a way that depends neither on its neighbours nor on a time's unit."""
    if values.dtype.kind in "mM":
        values = values.astype(f"{values.dtype.kind}8[us]")
    return [str(value) for value in values.tolist()]
