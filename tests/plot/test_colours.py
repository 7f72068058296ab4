"""No colour repeats, and white text can be read on each archetype's."""

from itertools import combinations

import numpy as np
import pytest
from matplotlib.colors import to_rgb

from fairaa_dask.limits import MAX_ARCHETYPES
from fairaa_dask.plot.colours import archetype_colour, group_colour


@pytest.mark.parametrize("colour", [archetype_colour, group_colour])
def test_no_colour_repeats_and_the_first_twelve_are_far_apart(colour):
    colours = [colour(k) for k in range(MAX_ARCHETYPES)]
    assert len(set(colours)) == MAX_ARCHETYPES
    pairs = combinations(np.array([to_rgb(each) for each in colours[:12]]), 2)
    assert min(np.linalg.norm(one - other) for one, other in pairs) > 0.2


def test_white_numbers_stand_out_on_every_archetypes_colour():
    rgb = np.array([to_rgb(archetype_colour(k)) for k in range(MAX_ARCHETYPES)])
    luminance = ((rgb + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722]
    assert (1.05 / (luminance + 0.05)).min() > 2.5
