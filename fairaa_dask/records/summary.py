"""The summary that plots and reports draw on, as a plain record. These names are a stored format.

An array is stored as its shape and its little-endian float64 bytes, deflated and in base64: as a
JSON list it would take a line of the store's metadata for each number.
"""

import base64
import zlib
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

VERSION = 1

QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)


def corners(K: int) -> np.ndarray:
    """Where the archetypes lie in the picture of the simplex. A mixture s lies at `s @ corners`."""
    if K <= 2:
        return np.array([[0.0, 0.0]] if K == 1 else [[-1.0, 0.0], [1.0, 0.0]])
    angles = 2 * np.pi * np.arange(K) / K
    return np.column_stack([np.sin(angles), np.cos(angles)])


@dataclass(frozen=True, eq=False)
class Bins:
    """A histogram in the plane for each group. Its bins hold equal counts, so their sizes vary."""

    centres: np.ndarray
    weights: np.ndarray
    """Relative to the mean of the group's bins."""
    groups: np.ndarray
    """Each bin's position in `Split.groups`."""


@dataclass(frozen=True, eq=False)
class Mixing:
    """One fit's S, by group."""

    simplex: Bins
    means: np.ndarray
    """Of shape (groups, K)."""
    quantiles: np.ndarray
    """Of shape (groups, K, `QUANTILES`)."""


@dataclass(frozen=True)
class Group:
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
    """The groups that were too small to show, even when pooled."""
    fitted: Mixing
    plain: Mixing | None
    projection: Bins


@dataclass(frozen=True, eq=False)
class Features:
    """The features that tell the archetypes apart, the most telling first."""

    columns: np.ndarray
    percentiles: np.ndarray
    """Of each archetype's value among the rows, of shape (K, features)."""


@dataclass(frozen=True, eq=False)
class Plane:
    """The two dimensions in which the data are shown."""

    archetypes: np.ndarray
    variance: np.ndarray | None
    """The share on each principal component, or None if the axes are the features themselves."""


@dataclass(frozen=True)
class PlainFit:
    """Estimates of what the model would have reached without its fairness term."""

    explained_variance_ratio: float
    group_gap: float


@dataclass(frozen=True, eq=False)
class Summary:
    sample_rows: int
    complete: bool
    """Whether the sample was all the rows."""
    bin_rows: int
    """The fewest rows in any bin."""
    features: Features
    plane: Plane
    splits: tuple[Split, ...]
    plain: PlainFit | None

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION, **_packed(asdict(self))}

    @classmethod
    def from_json(cls, stored: dict[str, Any] | None) -> "Summary | None":
        """None if there is no summary, or only one of a version that this release cannot read."""
        if not stored or stored.get("version") != VERSION:
            return None
        found = _unpacked(stored)
        return cls(
            sample_rows=found["sample_rows"],
            complete=found["complete"],
            bin_rows=found["bin_rows"],
            features=Features(**found["features"]),
            plane=Plane(**found["plane"]),
            splits=tuple(map(_split, found["splits"])),
            plain=found["plain"] and PlainFit(**found["plain"]),
        )


def _split(found: dict[str, Any]) -> Split:
    return Split(
        name=found["name"],
        groups=tuple(Group(**group) for group in found["groups"]),
        n_omitted=found["n_omitted"],
        fitted=_mixing(found["fitted"]),
        plain=found["plain"] and _mixing(found["plain"]),
        projection=Bins(**found["projection"]),
    )


def _mixing(found: dict[str, Any]) -> Mixing:
    return Mixing(Bins(**found["simplex"]), found["means"], found["quantiles"])


def _packed(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        data = base64.b64encode(zlib.compress(value.astype("<f8").tobytes())).decode()
        return {"shape": list(value.shape), "integers": value.dtype.kind == "i", "packed": data}
    if isinstance(value, dict):
        return {key: _packed(item) for key, item in value.items()}
    return [_packed(item) for item in value] if isinstance(value, tuple) else value


def _unpacked(value: Any) -> Any:
    if isinstance(value, dict) and "packed" in value:
        array = np.frombuffer(zlib.decompress(base64.b64decode(value["packed"])), "<f8")
        return array.reshape(value["shape"]).astype(np.int64 if value["integers"] else np.float64)
    if isinstance(value, dict):
        return {key: _unpacked(item) for key, item in value.items()}
    return [_unpacked(item) for item in value] if isinstance(value, list) else value
