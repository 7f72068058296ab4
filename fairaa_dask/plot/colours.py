"""The colours of archetypes and of groups. None repeats, however many there are.

The first seven of each are made for colour-blind readers. No palette has twelve that all can tell
apart, so a group has a shape too, and an archetype its number.
"""

from functools import cache

import numpy as np
from matplotlib.colors import to_hex, to_rgb

_OKABE_ITO = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#333333")
_TOL_MUTED = ("#332288", "#882255", "#117733", "#999933", "#44aa99", "#aa4499", "#cc6677")

_LIGHTNESS, _CHROMA = (0.4, 0.68), (0.06, 0.19)
"""A further colour is dark enough to bear white text, and is neither grey nor garish."""

_TO_CONES = np.array([[0.4122, 0.5363, 0.0514], [0.2119, 0.6807, 0.1074], [0.0883, 0.2817, 0.63]])
_TO_OKLAB = np.array(
    [[0.2105, 0.7936, -0.0041], [1.978, -2.4286, 0.4506], [0.0259, 0.7828, -0.8087]]
)


def archetype_colour(k: int) -> str:
    """Return archetype k's colour, which is the same whatever K is."""
    return _palette(_TOL_MUTED)[k]


def group_colour(place: int) -> str:
    """Return the colour of the group, or of the curve, at this place."""
    return _palette(_OKABE_ITO)[place]


@cache
def _palette(first: tuple[str, ...]) -> list[str]:
    """Extend a palette, each time by the colour that looks least like any before it."""
    rgb = np.indices((16, 16, 16)).reshape(3, -1).T / 15
    lab = _oklab(rgb)
    chroma = np.hypot(lab[:, 1], lab[:, 2])
    usable = (lab[:, 0].clip(*_LIGHTNESS) == lab[:, 0]) & (chroma.clip(*_CHROMA) == chroma)
    rgb, lab = rgb[usable], lab[usable]
    given = _oklab(np.array([to_rgb(colour) for colour in first]))
    distances, palette = np.linalg.norm(lab[:, None] - given, axis=2).min(axis=1), list(first)
    while distances[farthest := distances.argmax()] > 0:
        palette.append(to_hex(rgb[farthest]))
        distances = np.minimum(distances, np.linalg.norm(lab - lab[farthest], axis=1))
    return palette


def _oklab(rgb: np.ndarray) -> np.ndarray:
    """Turn sRGB colours, (n, 3), into Oklab, where distance is how different they look."""
    return np.cbrt(rgb**2.2 @ _TO_CONES.T) @ _TO_OKLAB.T
