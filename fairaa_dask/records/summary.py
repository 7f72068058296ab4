"""The summary of a fit that plots and reports draw on. The fields' names are a stored format."""

from dataclasses import dataclass

import numpy as np

QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
"""The quantiles of each share that are kept: a box plot's median, box and whiskers."""


def corners(K: int) -> np.ndarray:
    """Return the archetypes' positions in the picture of the simplex, of shape (K, 2).

    A mixture s lies at `s @ corners(K)`.
    """
    if K <= 2:
        return np.array([[0.0, 0.0]] if K == 1 else [[-1.0, 0.0], [1.0, 0.0]])
    angles = 2 * np.pi * np.arange(K) / K
    return np.column_stack([np.sin(angles), np.cos(angles)])


@dataclass(frozen=True, eq=False)
class Bins:
    """A histogram in the plane for each group. Its bins hold equal counts, so their sizes vary."""

    centres: np.ndarray
    """The bins' positions, of shape (bins, 2)."""
    weights: np.ndarray
    """Each bin's weight relative to the mean of its group's bins, of shape (bins,)."""
    groups: np.ndarray
    """The position of each bin's group in `Split.groups`, of shape (bins,)."""


@dataclass(frozen=True, eq=False)
class Mixing:
    """How one fit's mixtures, the rows of S, are distributed within each group."""

    simplex: Bins
    means: np.ndarray
    """Each group's mean mixture, of shape (groups, K)."""
    quantiles: np.ndarray
    """The `QUANTILES` of each share, of shape (groups, K, quantiles)."""


@dataclass(frozen=True)
class Group:
    """One group of rows as a plot shows it, with its share of all rows."""

    label: str
    share: float
    colour: int | None
    """Its place in the palette, or None for a pool of groups and for all rows together."""


@dataclass(frozen=True, eq=False)
class Split:
    """The rows, divided by one attribute. With no attribute they are one group, and no `name`."""

    name: str | None
    groups: tuple[Group, ...]
    n_omitted: int
    """The number of groups that were too small to show, even when pooled."""
    fitted: Mixing
    plain: Mixing | None
    projection: Bins


@dataclass(frozen=True, eq=False)
class Features:
    """The features that tell the archetypes apart, the most telling first."""

    columns: np.ndarray
    percentiles: np.ndarray
    """The percentile of each archetype's value among the rows, of shape (K, features)."""


@dataclass(frozen=True, eq=False)
class Plane:
    """The two dimensions in which the data are shown."""

    archetypes: np.ndarray
    """The archetypes' positions, of shape (K, 2)."""
    variance: np.ndarray | None
    """Each principal component's share of the variance, or None if the axes are features."""


@dataclass(frozen=True)
class PlainFit:
    """Estimates of what the model would have reached without its fairness term."""

    explained_variance_ratio: float
    group_gap: float


@dataclass(frozen=True)
class Member:
    """A row that an archetype is made of, with its weight in C."""

    label: str
    """Its date, or whatever else names it."""
    weight: float


@dataclass(frozen=True, eq=False)
class Summary:
    """Everything that the plots need to know about the rows, computed from a sample of them."""

    sample_rows: int
    complete: bool
    """Whether the sample was all the rows."""
    bin_rows: int
    """The fewest rows in any bin."""
    features: Features
    plane: Plane
    splits: tuple[Split, ...]
    plain: PlainFit | None
    members: tuple[tuple[Member, ...], ...] = ()
    """Each archetype's heaviest rows, if they describe it. A sweep's model has no other record."""
