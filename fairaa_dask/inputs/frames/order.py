"""Pairing the rows of X with attributes and weights that are given beside it.

Rows are paired by position, which takes care after one of Dask's shuffles. A merge, a sort or a
groupby sends rows to new partitions. On local threads they arrive in another order at every read.
On a cluster the order is repeatable, but it follows the number of partitions, which Dask chooses
anew for each selection of columns. So inputs that could be ordered apart from X are refused.

Dask has no public way to ask whether a collection is shuffled, so this module goes by the names of
its tasks. The tests check those names for each of Dask's methods.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.highlevelgraph import HighLevelGraph

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.frames import FIX_THE_ORDER, computed, is_dask_frame, members
from fairaa_dask.inputs.labels import check_indexes, index_of
from fairaa_dask.inputs.values import named_attributes

_ON_DISK = "zpartd"
"""The task of a shuffle through local files, from which rows arrive in no fixed order."""
_SHUFFLE_TASK = re.compile(
    rf"({_ON_DISK}|shuffle-transfer|hash-join-transfer|split-(stage|\w+shuffle)"
    r"|inter-broadcastjoin)-"
)
"""Dask names these tasks, and a frame's shuffle has one of them even once it is an array."""


def shuffles_in(values: Any) -> frozenset[str]:
    """Return a name for each shuffle of a frame that computing `values` would run."""
    if not dask.is_dask_collection(values):
        return frozenset()
    graph = values.__dask_graph__()
    layers = [graph]
    if isinstance(graph, HighLevelGraph):
        layers = [layer for layer in graph.layers.values() if layer.is_materialized()]
    names = {key[0] if isinstance(key, tuple) else key for layer in layers for key in layer}
    return frozenset(name for name in map(str, names) if _SHUFFLE_TASK.search(name))


def order_varies(shuffles: frozenset[str]) -> bool:
    """Tell whether any of these shuffles gives another order of rows at each read."""
    return any(_ON_DISK in name for name in shuffles)


@dataclass(frozen=True)
class RowOrder:
    """Holds what is known about the order of one input's rows."""

    what: str
    shuffles: frozenset[str]
    indexed: bool
    """Whether it has an index, which is compared with those of the others."""
    lengths: Sequence[float] | None
    """The lengths of its partitions or chunks, NaN where unknown, or None if it has none."""

    @classmethod
    def of(cls, what: str, values: Any) -> Self:
        """Describe the order of the rows of `values`, which a message calls `what`."""
        indexed = is_dask_frame(values) or isinstance(values, pd.Series | pd.DataFrame)
        lengths = values.chunks[0] if isinstance(values, da.Array) and values.ndim else None
        return cls(what, shuffles_in(values), indexed, lengths)

    def can_be_compared(self, other: "RowOrder") -> bool:
        """Tell whether it would show if a repeatable shuffle ordered the two differently."""
        if self.indexed and other.indexed:
            return True
        if self.lengths is None or other.lengths is None or len(self.lengths) != len(other.lengths):
            return False
        return not np.nan_to_num(np.subtract(self.lengths, other.lengths)).any()


def check_pairing(X: RowOrder, other: RowOrder) -> None:
    """Refuse an input that is computed apart from X, if a shuffle may order them differently."""
    shuffles = X.shuffles | other.shuffles
    if order_varies(shuffles) or (shuffles and not X.can_be_compared(other)):
        raise InputError(
            f"The rows of X cannot be paired with {other.what}: "
            f"{(X if X.shuffles else other).what} went through a shuffle of a Dask frame (as in "
            "merge, set_index, sort_values or groupby), whose rows come in no fixed order. "
            f"{FIX_THE_ORDER}, and take both from that. Or pass the frame itself as X, and name "
            "its columns in sensitive_features and sample_weight."
        )


def paired(
    order: RowOrder,
    index: pd.Index | None,
    sensitive: Any,
    weights: Any,
    known: Mapping[int, Any],
) -> tuple[Any, Any]:
    """Return attributes and weights with Dask series computed, if their rows pair with X's.

    `order` and `index` are X's. `known` has the series that were computed with X, by their `id`.
    """
    for what, given in (("sensitive_features", sensitive), ("sample_weight", weights)):
        for values in members(given):
            if id(values) not in known:
                check_pairing(order, RowOrder.of(what, values))
    sensitive, weights = computed(sensitive, known), computed(weights, known)
    indexes = {"the weights": index_of(weights), "sensitive_features": index_of(sensitive)}
    if isinstance(sensitive, dict | list | tuple):
        indexes |= {f"the attribute {x!r}": index_of(z) for x, z in named_attributes(sensitive)}
    check_indexes({"X": index, **indexes})
    return sensitive, weights
