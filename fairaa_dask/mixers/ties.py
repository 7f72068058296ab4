"""Whether rows are tied, which decides how much noise they need and where it comes from.

A map moves tied rows together, and each group's by its own amount. The place where they land then
tells their group, however alike the groups' distributions look from afar.
"""

from enum import Enum, auto

import numpy as np

from fairaa_dask.numerics.design import reciprocal
from fairaa_dask.numerics.rows import Rows, value_hashes

_ROWS = 2_000
"""The rows on which a column's values are counted."""
_CHANCE_OF_TIE = 1e-8
"""Values tell rows apart if two people are less likely than this to agree in every column."""
_RARE, _COMMON = 0.002, 0.01
"""Shares of rows: one below which ties hardly count, and one from which they need noise."""
_COARSE = 0.1
"""A column in which two rows agree this often has few values, or one that is very common."""
_VISIBLE = 0.8
"""Such a column shows in the mixtures if the coordinates explain this share of its variance."""
_GAPS, _VISIBLE_GAPS = 0.05, 0.3
"""A column with this share of gaps ties the rows that lack it, if so much of it is explained."""
_HEAVY = 0.01
"""Ties are heavy if two people are at least this likely to agree in every column."""


class Ties(Enum):
    """How far different people have the same values."""

    NONE = auto()
    SOME = auto()
    """Some agree in all columns, or many agree in one that shows in the mixtures."""
    HEAVY = auto()
    """The rows take only a few values."""


def values_identify(sample: Rows) -> bool:
    """Whether equal rows of the sample are copies of one person, and not different people."""
    _, first, row, counts = np.unique(
        value_hashes(sample.X), return_index=True, return_inverse=True, return_counts=True
    )
    in_other_group = (sample.z != sample.z[first[row]]).any(axis=1)
    one_stands_out = counts.max() > max(_RARE * len(sample), 5 * np.median(counts))
    if in_other_group.mean() > _RARE or one_stands_out:
        return False
    chance = 1.0
    for column in sample.X[first[:_ROWS]].T:
        chance *= _chance_of_tie(column)
        if chance < _CHANCE_OF_TIE:
            return True
    return False


def ties_in(sample: Rows, Y: np.ndarray, people: np.ndarray) -> Ties:
    """Find the ties of a sample with the coordinates Y, (rows, r).

    `people`, of shape (rows,), is the same for all rows of one person.
    """
    one_each = np.sort(np.unique(people, return_index=True)[1])
    hashes = value_hashes(sample.X)[one_each]
    if len(np.unique(hashes)) < (1 - _COMMON) * len(hashes):
        return Ties.HEAVY if _chance_of_tie(hashes) >= _HEAVY else Ties.SOME
    some = one_each[:: -(-len(one_each) // _ROWS)]
    X, axes = sample.X[some], np.linalg.qr(Y[some] - Y[some].mean(axis=0))[0]
    present = ~np.isnan(X)
    means = X.sum(axis=0, where=present, dtype=float) / present.sum(axis=0).clip(1)
    centred = np.where(present, X - means, 0.0) * (X[0] != X).any(axis=0)
    explained = np.square(axes.T @ centred).sum(axis=0) * reciprocal(np.square(centred).sum(axis=0))
    coarse = (_chance_of_tie(X[:, j]) >= _COARSE for j in np.flatnonzero(explained >= _VISIBLE))
    gapped = (present.mean(axis=0) <= 1 - _GAPS) & (explained >= _VISIBLE_GAPS)
    return Ties.SOME if gapped.any() or any(coarse) else Ties.NONE


def _chance_of_tie(column: np.ndarray) -> float:
    """The chance that two different rows have the same value in `column`, of shape (rows,)."""
    counts = np.unique(column, return_counts=True)[1]
    return float(counts @ (counts - 1) / max(1, len(column) * (len(column) - 1)))
