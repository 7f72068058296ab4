"""Reading one row that is given as a dict or a Series, for a fitted model.

It is read as a frame of one row would be. Going through a frame takes tens of milliseconds, so a
row that leaves the encoder nothing to interpret is put straight into X.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_scalar

from fairaa_dask.deferred import xr
from fairaa_dask.inputs.arrays import MemoryArray
from fairaa_dask.inputs.attributes import Attribute, AttributeColumn, Label
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.encoder import Encoder, column_marker
from fairaa_dask.inputs.encoder.entries import Spelling
from fairaa_dask.inputs.labels import with_declared_ids, with_identities


@dataclass(frozen=True)
class OneRow:
    """One row's entries, by the labels of their columns."""

    entries: Mapping[Any, Any]

    @classmethod
    def of(cls, X: Any) -> Self | None:
        """Return X as a row if it is a Series, or a dict with one value under each key."""
        if isinstance(X, pd.Series):
            return cls(X.to_dict()) if X.index.is_unique else None
        is_row = isinstance(X, Mapping) and not hasattr(X, "shape")  # as a sparse DOK matrix has
        return cls(X) if is_row and X and all(map(is_scalar, X.values())) else None

    def frame(self, index: Sequence[str]) -> pd.DataFrame:
        """Return the row as a frame, with the entries named in `index`, if it has all, as that."""
        frame = pd.DataFrame([dict(self.entries)])
        return frame.set_index(list(index)) if index and self._has(index) else frame

    def attributes(self, given: Any) -> Any:
        """Return the row's `sensitive_features` as a frame takes them: as names, or as columns."""
        if own := OneRow.of(given):
            return {name: [value] for name, value in own.entries.items()}
        return (
            [given] if is_scalar(given) and given is not None and not self._has([given]) else given
        )

    def as_plain_data(
        self,
        encoder: Encoder,
        attributes: Sequence[Attribute],
        ids: Sequence[str],
        *,
        takes_gaps: bool,
    ) -> Data | None:
        """Return the row with these attributes and IDs, or None if it must be read as a frame.

        That is so unless it has each column under its exact name, with a number that is no code
        for a gap, a label as the fit spelt it, or, if the model `takes_gaps`, None or NaN.
        """
        if not self._has([*encoder.columns, *(each.name for each in attributes), *ids]):
            return None
        codes = _codes(encoder)
        features = self._features(encoder, codes)
        columns = [self._attribute(each, codes) for each in attributes]
        if features is None or not all(columns) or not (takes_gaps or np.isfinite(features).all()):
            return None
        if not all(isinstance(self.entries[name], str | int | np.integer) for name in ids):
            return None
        data = Data(
            MemoryArray(features[None]),
            tuple(filter(None, columns)),
            feature_names=tuple(encoder.features),
        )
        names = {name: xr.Variable("sample", [self.entries[name]]) for name in ids}
        return with_declared_ids(with_identities(data, names), ids) if ids else data

    def _has(self, names: Collection[Any]) -> bool:
        return all(name in self.entries for name in names)

    def _features(self, encoder: Encoder, codes: Collection[float]) -> np.ndarray | None:
        """Return the row of X, of shape (d,), or None if an entry is not plain."""
        x: list[float] = []
        for name in encoder.numeric:
            value, words = self.entries[name], encoder.ordinal.get(name)
            if _is_gap(value):
                x.append(np.nan)
            elif words and value in words:
                x.append(words.index(value) + 1)
            elif not words and _is_number(value) and value not in codes:
                x.append(value)
            else:
                return None
        for column in encoder.categorical:
            value = self.entries[column.column]
            if not (_is_gap(value) or _is_among(value, column.labels)):
                return None
            x += [np.nan if _is_gap(value) else value == label for label in column.labels]
        return np.array(x, np.float64)

    def _attribute(self, known: Attribute, codes: Collection[float]) -> AttributeColumn | None:
        """Return the row's value of an attribute, or None if that is not plain."""
        value = self.entries[known.name]
        if known.groups and _is_among(value, known.groups):
            code = np.array([known.groups.index(value)])
            return AttributeColumn(known.name, MemoryArray(code), False, known.groups, "groups")
        if not known.groups and _is_number(value) and value not in codes:
            return AttributeColumn(known.name, MemoryArray(np.array([float(value)])), True)
        return None


def _codes(encoder: Encoder) -> set[float]:
    """Return the numbers that mean "missing" in any column."""
    markers = tuple((column_marker(text) or ("", text))[1] for text in encoder.form.na)
    return {*Spelling(encoder.form.decimal or ".", markers).codes, *encoder.no_data.values()}


def _is_gap(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _is_number(value: Any) -> bool:
    """Tell whether a value is a finite number that is not in single precision."""
    return isinstance(value, int | float | np.integer) and bool(-(2.0**53) < value < 2.0**53)


def _is_among(value: Any, labels: Sequence[Label]) -> bool:
    return (isinstance(value, str) or _is_number(value)) and value in labels
