"""The mixer that bounds the leak: a tree sends each row to a cell, and a cell has one mixture."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from fairaa_dask.errors import InputError
from fairaa_dask.mixers.cells.budget import LeakBudget
from fairaa_dask.mixers.cells.gathering import CellCoordinates, GatherScan, Points
from fairaa_dask.mixers.cells.growing import grow_tree
from fairaa_dask.numerics.mixing.draws import RowDraws
from fairaa_dask.numerics.mixing.grouping import Grouping
from fairaa_dask.numerics.model import Mixer, Model, StoredArrays
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.tree.splits import SplitTree


@dataclass(frozen=True, eq=False)
class CellMixer(Mixer):
    """What takes a row from its mixture at ZS = 0 to its cell, and from there to its final one."""

    grouping: Grouping
    seen: np.ndarray
    """Which groups had a row in the fit, of shape (groups,)."""
    basis: np.ndarray
    """As `GatherScan` has it. It is stored, since another machine may choose other signs."""
    tree: SplitTree
    mixtures: np.ndarray
    """Each cell's mixture, of shape (cells, K)."""
    draws: RowDraws

    takes_sparse = False

    @classmethod
    def fit(cls, scan: GatherScan, points: Points, budget: LeakBudget) -> tuple[Self, bool]:
        """Grow the tree, and say whether the budget or the rows ended it.

        The cells get their mixtures once all rows have been counted.
        """
        tree, limited = grow_tree(points, budget)
        seen, mixtures = np.ones(scan.grouping.n_groups, bool), np.zeros((0, len(scan.model.A)))
        return cls(scan.grouping, seen, scan.basis, tree, mixtures, scan.draws), limited

    def apply(self, model: Model) -> Callable[[Rows], np.ndarray]:
        coordinates = CellCoordinates(model, self.basis)
        return lambda rows: self.mixtures[self.cells_of(rows, coordinates(rows)[0])]

    def cells_of(self, rows: Rows, V: np.ndarray) -> np.ndarray:
        """Each row's cell, of shape (rows,), from its coordinates V, (rows, r)."""
        groups = np.zeros(len(rows), np.int64)
        if self.tree.thresholds.shape[1] > 1:
            groups = self.grouping.crossed(rows.z)
            for row in rows.ids[~self.seen[groups] & (rows.untrimmed_weights > 0)][:1]:
                raise InputError(
                    f"Row {row} has a combination of groups that the fit never saw, so its cells "
                    "could not hide it. Fit on rows that include it, or merge rare groups."
                )
        return self.tree.leaves_of(V, groups, self.draws.uniform(rows))

    def sentence(self) -> str:
        return (
            f"Each row gets one of {self.tree.n_leaves:,} mixtures, which all groups share alike."
        )

    def stored(self) -> tuple[dict[str, Any], StoredArrays]:
        tree, grouping = self.tree, self.grouping
        facts = {"levels": grouping.levels, "cuts": grouping.cuts, "jitter": tree.jitter}
        return facts | {"draws": asdict(self.draws)}, {
            "cell_mixtures": ("cell archetype", self.mixtures),
            "cell_basis": ("span_axis archetype", self.basis),
            "crossing_seen": ("crossing", self.seen),
            "split_parent": ("split", tree.parents),
            "split_direction": ("split split_axis", tree.directions),
            "split_threshold": ("split split_group", tree.thresholds),
            "split_share": ("split", tree.shares),
        }

    @classmethod
    def restored(cls, facts: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        parents, directions, thresholds, shares = (
            arrays[f"split_{name}"] for name in ("parent", "direction", "threshold", "share")
        )
        return cls(
            Grouping.restored(facts),
            arrays["crossing_seen"],
            arrays["cell_basis"],
            SplitTree(parents, directions, thresholds, shares, facts["jitter"]),
            arrays["cell_mixtures"],
            RowDraws.restored(facts["draws"]),
        )
