"""Dask's shuffles, after which rows can be paired by position only with care.

A merge, a sort or a groupby sends rows to new partitions. On local threads they arrive in another
order at every read. On a cluster the order is repeatable, but it follows the number of partitions,
which Dask chooses anew for each selection of columns.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from fairaa_dask.errors import InputError

_ON_DISK = "zpartd"
_TASK_NAME = re.compile(
    rf"({_ON_DISK}|shuffle-transfer|hash-join-transfer|split-(stage|\w+shuffle)"
    r"|inter-broadcastjoin)-"
)
"""Dask names these tasks, and a frame's shuffle has one of them even once it is an array."""

FIX_THE_ORDER = "Fix the order first, with df = df.persist() or by writing df to Parquet"


def shuffles_in(values: Any) -> frozenset[str]:
    """A name for each shuffle of a frame that computing `values` would run."""
    if not dask.is_dask_collection(values):
        return frozenset()
    graph = values.__dask_graph__()
    layers = [graph]
    if isinstance(graph, HighLevelGraph):
        layers = [layer for layer in graph.layers.values() if layer.is_materialized()]
    names = {key[0] if isinstance(key, tuple) else key for layer in layers for key in layer}
    return frozenset(name for name in map(str, names) if _TASK_NAME.search(name))


def order_varies(shuffles: frozenset[str]) -> bool:
    return any(_ON_DISK in name for name in shuffles)


@dataclass(frozen=True)
class RowOrder:
    """What is known about the order of one input's rows."""

    what: str
    shuffles: frozenset[str]
    indexed: bool
    """Whether it has an index, which is compared with those of the others."""
    lengths: Sequence[float] | None
    """Of its partitions or chunks, NaN where unknown, or None if it has none."""

    def can_be_compared(self, other: "RowOrder") -> bool:
        """Whether a repeatable shuffle that gave the two different orders would show."""
        if self.indexed and other.indexed:
            return True
        if self.lengths is None or other.lengths is None or len(self.lengths) != len(other.lengths):
            return False
        return not np.nan_to_num(np.subtract(self.lengths, other.lengths)).any()


def check_pairing(X: RowOrder, others: Sequence[RowOrder]) -> None:
    """Refuse inputs that are computed apart from X, if a shuffle may order them differently."""
    for other in others:
        shuffles = X.shuffles | other.shuffles
        if order_varies(shuffles) or (shuffles and not X.can_be_compared(other)):
            raise InputError(
                f"The rows of X cannot be paired with {other.what}: "
                f"{(X if X.shuffles else other).what} went through a shuffle of a Dask frame (as "
                "in merge, set_index, sort_values or groupby), whose rows come in no fixed order. "
                f"{FIX_THE_ORDER}, and take both from that. Or pass the frame itself as X, and "
                "name its columns in sensitive_features and sample_weight."
            )
