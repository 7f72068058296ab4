"""Giving outliers the weight 0 as rows are read, and counting them."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from fairaa_dask.fit.preparation.outliers.ellipsoids import Ellipsoids
from fairaa_dask.numerics.model import Fairness, Model, OutlierRule
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes.reader import RowFilter
from fairaa_dask.passes.s_update import SUpdate


def squared_errors(rule: OutlierRule, rows: Rows) -> np.ndarray:
    """Each row's squared error in the rule's model, of shape (rows,)."""
    feature_map, A = rule.feature_map, rule.A
    if not A.any():  # every mixture is the centre
        return feature_map.squared_lengths(rows.X)
    s_update = SUpdate(Model(feature_map, Fairness.none(), A, np.zeros((0, len(A))), rule.ridge))
    S, products = (each[:, : len(A)] for each in s_update.mix(rows))
    explained = np.einsum("ij,ij->i", S, 2 * products - S @ (A @ A.T))
    if (
        gaps := feature_map.gaps(rows.X)
    ) is not None:  # the products are those of the completed rows
        explained -= np.square(gaps * (S @ A)).sum(axis=1)
    return feature_map.squared_lengths(rows.X) - explained


@dataclass(frozen=True, eq=False, kw_only=True)
class TrimmingFilter(RowFilter):
    """Applies another filter, and then takes the weight from the outliers among what is left."""

    first: RowFilter
    rule: OutlierRule | Ellipsoids

    @classmethod
    def around(
        cls, row_filter: RowFilter, rule: OutlierRule | Ellipsoids | None
    ) -> RowFilter | Self:
        """`row_filter`, followed by the rule if there is one."""
        if rule is None or isinstance(row_filter, cls):
            return row_filter
        shared = {each.name: getattr(row_filter, each.name) for each in fields(RowFilter)}
        return cls(**shared, first=row_filter, rule=rule)

    def __call__(self, rows: Rows) -> Rows:
        if not len(rows := self.first(rows)) or np.isnan(rows.z).any():
            return rows
        if isinstance(rule := self.rule, Ellipsoids):
            trimmed = rows.w * rule.outside(rows)
        else:
            trimmed = rows.w * (squared_errors(rule, rows) > rule.cutoff)
        return replace(rows, w=rows.w - trimmed, trimmed=trimmed)


@dataclass(frozen=True)
class OutlierCounts:
    """The function whose sum over slabs counts the outliers, and all rows that have weight.

    The result has shape (2, 1 + groups): the total, and then each attribute's groups in turn.
    """

    levels: tuple[int, ...]

    def __call__(self, rows: Rows) -> np.ndarray:
        assert rows.trimmed is not None
        return np.array(
            [self._count(rows.z[w > 0]) for w in (rows.trimmed, rows.untrimmed_weights)]
        )

    def _count(self, z: np.ndarray) -> np.ndarray:
        grouped = ((codes, count) for codes, count in zip(z.T, self.levels, strict=True) if count)
        by_group = (np.bincount(codes.astype(np.intp), minlength=count) for codes, count in grouped)
        return np.concatenate([[len(z)], *by_group])
