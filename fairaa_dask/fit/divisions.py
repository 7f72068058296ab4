"""Which groups and features a result's stored figures are given for.

A result stores every row's S, so a figure that came from a few rows would give their group away.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fairaa_dask.inputs.attributes import Attribute
from fairaa_dask.inputs.attributes.bands import band_labels, grouping_of, with_kept_bands
from fairaa_dask.numerics.design import reciprocal
from fairaa_dask.numerics.moments import Moments
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.records.summary import Group

GROUP_ROWS = 10
"""A group with fewer rows in the sample is pooled with others, or left out."""
MOST_GROUPS = 12
"""As many as a legend's colours can tell apart."""
_FEATURES = 256
_ATTRIBUTES = 6
"""The most features and attributes that are summarised, which keeps the stored figures few."""


@dataclass(frozen=True, eq=False)
class Division:
    """The sample's rows in the groups of one attribute that are shown, or in a single group."""

    groups: tuple[Group, ...]
    members: tuple[np.ndarray, ...]
    """Each group's positions in the sample."""
    attribute: Attribute | None = None
    column: int = 0
    """The attribute's position among the fit's."""
    n_omitted: int = 0
    codes: tuple[int, ...] = ()
    """The attribute's codes of the leading groups. Neither a pool nor a band has one."""
    places: np.ndarray = field(default_factory=lambda: np.zeros(0, np.intp))
    """For each of the attribute's groups or bands, its position in `groups`, or else −1."""

    @property
    def name(self) -> str | None:
        return self.attribute.name if self.attribute else None

    def place_of(self, values: np.ndarray) -> np.ndarray:
        """Return the `places` of rows with these codes, or these values in the user's units."""
        assert self.attribute is not None
        return self.places[_levels(self.attribute, values - self.attribute.origin)]


def undivided(rows: int) -> Division:
    """The division of so many rows into a single group."""
    return Division((Group("all rows", 1.0, None),), (np.arange(rows),))


def divisions(attributes: Sequence[Attribute], shares: np.ndarray, sample: Rows) -> list[Division]:
    """Divide the weighted `sample` by each attribute that has a group to show.

    `shares` has one entry for each group, attribute after attribute. A continuous attribute goes
    by the bands in which it is hidden and audited.
    """
    found, colour = [], 0
    by_attribute = np.split(shares, np.cumsum([each.levels for each in attributes], dtype=int))
    for u, attribute in enumerate(with_kept_bands(attributes, sample, attributes)[:_ATTRIBUTES]):
        found.append(_divided(attribute, u, sample, by_attribute[u], colour))
        colour += min(len(found[-1].places), MOST_GROUPS)
    return [each for each in found if each.groups]


def _levels(attribute: Attribute, z: np.ndarray) -> np.ndarray:
    """The number of each row's group or band."""
    return grouping_of([attribute]).banded(z[:, None])[:, 0].astype(np.intp)


def _divided(
    attribute: Attribute, column: int, sample: Rows, shares: np.ndarray, colour: int
) -> Division:
    """The largest groups, and a pool of the rest. Their colours begin at `colour`."""
    levels = _levels(attribute, sample.z[:, column])
    labels = attribute.groups or tuple(band_labels(attribute.edges))
    if not attribute.groups:
        shares = np.round(np.bincount(levels, sample.w, len(labels)) / sample.w.sum(), 2)
    large = np.flatnonzero(np.bincount(levels, minlength=len(labels)) >= GROUP_ROWS)
    shown = np.sort(large[np.argsort(-shares[large], kind="stable")[:MOST_GROUPS]]).tolist()
    colours = shown if len(labels) <= MOST_GROUPS else range(len(shown))
    groups = [
        Group(str(labels[level]), float(shares[level]), colour + own)
        for level, own in zip(shown, colours, strict=True)
    ]
    places = np.full(len(labels), -1)
    places[shown] = range(len(shown))
    rest, others = levels[places[levels] < 0], np.delete(shares, shown)
    n_others = int(np.count_nonzero(others))
    if len(rest) >= GROUP_ROWS:
        label = f"{n_others:,} other groups" if n_others > 1 else str(labels[rest[0]])
        groups.append(Group(label, float(others.sum()), None))
        places[places < 0], n_others = len(shown), 0
    members = tuple(np.flatnonzero(places[levels] == place) for place in range(len(groups)))
    codes = tuple(shown) if attribute.groups else ()
    return Division(tuple(groups), members, attribute, column, n_others, codes, places)


def most_telling(archetypes: np.ndarray, moments: Moments) -> np.ndarray:
    """The columns in which the archetypes lie farthest from the mean, each choosing in turn."""
    known = np.flatnonzero(~np.isnan(archetypes[0]))
    distance = np.abs((archetypes - moments.mean) * reciprocal(np.sqrt(moments.variance)))[:, known]
    choices = [np.argsort(-row, kind="stable")[:_FEATURES].copy() for row in distance]
    in_turn = dict.fromkeys(np.transpose(choices).ravel().tolist())
    return known[list(in_turn)[:_FEATURES]]
