"""Giving outliers the weight 0 as rows are read, and counting them."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from fairaa_dask.numerics.model import Fairness, Model, OutlierRule
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes.reader import MissingPolicy
from fairaa_dask.passes.s_update import SUpdate


def squared_errors(rule: OutlierRule, rows: Rows) -> np.ndarray:
    """Each row's squared error in the rule's model, of shape (rows,)."""
    space, A = rule.space, rule.A
    if not A.any():  # every mixture is the centre
        return space.squared_lengths(rows.X)
    s_update = SUpdate(Model(space, Fairness.none(), A, np.zeros((0, len(A))), rule.ridge))
    S, products = (each[:, : len(A)] for each in s_update.mix(rows))
    explained = np.einsum("ij,ij->i", S, 2 * products - S @ (A @ A.T))
    if (gaps := space.gaps(rows.X)) is not None:  # the products are those of the completed rows
        explained -= np.square(gaps * (S @ A)).sum(axis=1)
    return space.squared_lengths(rows.X) - explained


@dataclass(frozen=True, eq=False, kw_only=True)
class TrimmingPolicy(MissingPolicy):
    """Applies another policy, and then takes the weight from the outliers among what is left."""

    first: MissingPolicy
    rule: OutlierRule

    @classmethod
    def around(cls, policy: MissingPolicy, rule: OutlierRule | None) -> MissingPolicy | Self:
        """`policy`, followed by the rule if there is one."""
        if rule is None or isinstance(policy, cls):
            return policy
        shared = {each.name: getattr(policy, each.name) for each in fields(MissingPolicy)}
        return cls(**shared, first=policy, rule=rule)

    def __call__(self, rows: Rows) -> Rows:
        if not len(rows := self.first(rows)) or np.isnan(rows.z).any():
            return rows
        trimmed = rows.w * (squared_errors(self.rule, rows) > self.rule.cutoff)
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
