"""Pairing the rows of X with attributes and weights that are given beside it.

Rows are paired by position, which takes care after one of Dask's shuffles. A merge, a sort or a
groupby sends rows to new partitions. On local threads they arrive in another order at every read.
On a cluster the order is repeatable, but it follows the number of partitions, which Dask chooses
anew for each selection of columns. So inputs that could be ordered apart from X are refused.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import dask.array as da
import numpy as np
import pandas as pd

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.frames import FIX_THE_ORDER, is_dask_frame, members
from fairaa_dask.inputs.labels import check_indexes, index_of
from fairaa_dask.inputs.private_apis import shuffles_in


@dataclass(frozen=True)
class RowOrder:
    """Holds what is known about the order of one input's rows."""

    shuffles: Mapping[Any, bool]
    """As `shuffles_in` gives them."""
    indexed: bool
    """Whether it has an index, which is compared with those of the others."""
    lengths: Sequence[float] | None
    """The lengths of its partitions or chunks, NaN where unknown, or None if it has none."""

    @classmethod
    def of(cls, values: Any) -> Self:
        """Describe the order of the rows of `values`."""
        indexed = is_dask_frame(values) or isinstance(values, pd.Series | pd.DataFrame)
        lengths = values.chunks[0] if isinstance(values, da.Array) and values.ndim else None
        return cls(shuffles_in(values), indexed, lengths)

    @property
    def varies(self) -> bool:
        """Whether the order differs from one read to the next."""
        return any(self.shuffles.values())

    def check_pairing(self, what: str, values: Any) -> None:
        """Refuse values that are computed apart from X, if a shuffle may order them otherwise."""
        other = RowOrder.of(values)
        shuffled = self.shuffles or other.shuffles
        if self.varies or other.varies or (shuffled and not self._can_be_compared(other)):
            raise InputError(
                f"The rows of X cannot be paired with {what}: {'X' if self.shuffles else what} "
                "went through a shuffle of a Dask frame (as in merge, set_index, sort_values or "
                f"groupby), whose rows come in no fixed order. {FIX_THE_ORDER}, and take both from "
                "that. Or pass the frame itself as X, and name its columns in "
                "`sensitive_features` and `sample_weight`."
            )

    def _can_be_compared(self, other: "RowOrder") -> bool:
        """Tell whether it would show if a repeatable shuffle ordered the two differently."""
        if self.indexed and other.indexed:
            return True
        if self.lengths is None or other.lengths is None or len(self.lengths) != len(other.lengths):
            return False
        return not np.nan_to_num(np.subtract(self.lengths, other.lengths)).any()


def paired(
    order: RowOrder, index: pd.Index | None, sensitive: Any, weights: Any, known: Mapping[int, Any]
) -> tuple[Any, Any]:
    """Return attributes and weights with Dask series computed, if their rows pair with X's.

    `order` and `index` are X's. `known` has the series that were computed with X, by their `id`.
    """
    indexes = {"X": index}

    def loaded(what: str, given: Any) -> Any:
        found = []
        for number, values in enumerate(parts := members(given)):
            if id(values) not in known:
                order.check_pairing(what, values)
            if is_dask_frame(values):
                values = known[id(values)] if id(values) in known else values.compute()
            indexes[f"{what}[{number}]" if parts[1:] else what] = index_of(values)
            found.append(values)
        if isinstance(given, Mapping):
            return dict(zip(given, found, strict=True))
        return given if not parts else found[0] if parts[0] is given else found

    both = loaded("sensitive_features", sensitive), loaded("sample_weight", weights)
    check_indexes(indexes)
    return both
