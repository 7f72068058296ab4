"""The groups that a model hides: the crossings of all its attributes' groups and bands."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Grouping:
    """Says which group of each attribute a row is in, and which crossing of them."""

    levels: tuple[int, ...]
    """For each attribute, the number of its groups or bands."""
    cuts: tuple[np.ndarray, ...]
    """For each attribute, the upper ends of all bands but the last. None of groups has any."""

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> Self:
        """The grouping whose fields were stored as JSON."""
        return cls(tuple(stored["levels"]), tuple(np.array(each, float) for each in stored["cuts"]))

    @property
    def n_groups(self) -> int:
        """The number of crossings, those without a row too."""
        return math.prod(self.levels)

    @property
    def has_bands(self) -> bool:
        return any(len(ends) for ends in self.cuts)

    def banded(self, z: np.ndarray) -> np.ndarray:
        """`z`, of shape (rows, attributes), with each continuous value replaced by its band."""
        columns = zip(self.cuts, z.T, strict=True)
        return np.column_stack(
            [ends.searchsorted(x) * 1.0 if len(ends) else x for ends, x in columns]
        )

    def crossed(self, z: np.ndarray, attributes: Sequence[int] | None = None) -> np.ndarray:
        """The number, (rows,), of each row's crossing of these attributes, or else of all."""
        chosen = list(range(len(self.levels)) if attributes is None else attributes)
        codes = self.banded(z).T[chosen].astype(np.int64)
        return np.ravel_multi_index(tuple(codes), [self.levels[u] for u in chosen])

    def count(self, attributes: Sequence[int]) -> int:
        """The number of crossings of these attributes."""
        return math.prod(self.levels[u] for u in attributes)

    def by_attribute(self, values: np.ndarray) -> list[np.ndarray]:
        """`values`, of shape (..., groups), added up for each attribute to (..., its levels)."""
        table, count = values.reshape(*values.shape[:-1], *self.levels), len(self.levels)
        axes = range(-count, 0)
        return [table.sum(axis=tuple(other for other in axes if other != own)) for own in axes]


def effective_sizes(
    groups: np.ndarray, w: np.ndarray, people: np.ndarray, count: int
) -> np.ndarray:
    """For each of `count` groups, the number of equally weighted people that would tell as much.

    This is Kish's effective size. The arguments have the shape (rows,), and rows with one value
    of `people` count as one person, who has their total weight.
    """
    order = np.lexsort((people, groups))
    groups, people = groups[order], people[order]
    first = np.flatnonzero(np.r_[True, (people[1:] != people[:-1]) | (groups[1:] != groups[:-1])])
    groups, w = groups[first], np.add.reduceat(w[order] / w.max(), first)
    totals, squares = np.bincount(groups, w, count), np.bincount(groups, w * w, count)
    return totals**2 / np.where(squares > 0, squares, 1.0)
