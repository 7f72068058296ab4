"""The segments: the rows that each archetype leads. The fields' names are a stored format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from fairaa_dask.records.names import NAME
from fairaa_dask.records.rows import has_mixture
from fairaa_dask.storage.codec import from_json, plain, to_json

SEGMENTS = "segments"
"""The attribute of a result, or of a store of mixtures, that holds its rows' `Segments`."""


def leading(S: Any) -> Any:
    """Return the archetype with the largest share in each row of S, (n, K), or −1 for no mixture.

    A lazy S gives a lazy array.
    """
    return np.where(has_mixture(S), S.argmax(axis=-1), -1)


@dataclass(frozen=True, eq=False)
class GroupSegments:
    """How one group's rows fall into the segments. Both arrays are NaN for a tiny segment."""

    attribute: str
    label: str
    rows: np.ndarray
    """The group's rows in each segment, of shape (K,)."""
    shares: np.ndarray
    """The share of the group's weight that is in each segment, of shape (K,)."""


@dataclass(frozen=True, eq=False)
class Profile:
    """What each segment's rows are like in f features, in the data's units."""

    columns: np.ndarray
    """The features that are described, of shape (f,): all, or the most telling of very many."""
    names: tuple[str, ...]
    is_share: tuple[bool, ...]
    """Whether each holds only 0 and 1, so that it has a share in place of a median."""
    typical: np.ndarray
    """The median or share of each segment's rows, of shape (K, f), or NaN if they are few."""
    overall: np.ndarray
    """The same of all rows, of shape (f,)."""
    archetypes: np.ndarray
    """The archetypes' own values, of shape (K, f)."""
    sample_rows: int | None
    """The size of the sample that these figures are of, or None if they are of all rows."""
    omits_outliers: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Segments:
    """How many rows each archetype leads, and what those rows are like."""

    rows: np.ndarray
    """The head counts, of shape (K,). They take no account of weights."""
    shares: np.ndarray
    """Each segment's share of the rows' weight, of shape (K,)."""
    usage: np.ndarray
    """Each archetype's share of the average mixture, of shape (K,)."""
    groups: tuple[GroupSegments, ...] = ()
    counted: bool = True
    """Whether those figures were counted over all rows, and not estimated from the sample."""
    weighted: bool = False
    profile: Profile | None = None
    """It is None for new rows, and where single features say little, as on a map."""

    def as_attrs(self) -> dict[str, Any]:
        """Return the attributes that hold this at the root of a store."""
        return {SEGMENTS: plain(to_json(self))}

    @classmethod
    def read(cls, attrs: Mapping[str, Any]) -> Self | None:
        """Return the segments in a store's attributes, or None if it has none."""
        return from_json(cls, attrs[SEGMENTS]) if SEGMENTS in attrs else None

    def sentence(self) -> str:
        """Say what a segment is, and how its figures were found."""
        text = "A segment is the rows in whose mixtures that archetype has the largest share."
        if not self.counted:
            text += " Its figures are estimated from a sample."
        elif self.profile and (size := self.profile.sample_rows):
            text += f" Sizes are counted; the other figures are of a sample of {size:,} rows."
        if self.profile and self.profile.omits_outliers:
            text += " The outliers count in its size, but not in its medians and shares of labels."
        return text + " Head counts are not weighted, and all other figures are." * self.weighted

    def frame(self, names: Sequence[str] | None = None) -> pd.DataFrame:
        """Return a table with a row for each archetype, and its name if there are `names`."""
        found: dict[str, Any] = {NAME: list(names)} if names else {}
        found |= {"n_rows": self.rows, "share_of_rows": self.shares}
        found |= {"share_of_mixtures": self.usage, "counted": self.counted}
        for group in self.groups:
            name = f"{group.attribute}={group.label}"
            found[f"n_rows[{name}]"] = pd.array(group.rows, "Int64")
            found[f"share_of[{name}]"] = group.shares
        if own := self.profile:
            for j, name in enumerate(own.names):
                kind = "share_with" if own.is_share[j] else "median"
                found[f"{kind}[{name}]"] = own.typical[:, j]
                found[f"archetype[{name}]"] = own.archetypes[:, j]
        frame = pd.DataFrame(found, pd.RangeIndex(len(self.rows), name="archetype"))
        frame.attrs = {"note": self.sentence()}
        return frame
