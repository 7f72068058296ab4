"""These read back what a plot drew."""

import io
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
from matplotlib.colors import to_hex

TRIANGLE = np.array([[0, 1], [0.75**0.5, -0.5], [-(0.75**0.5), -0.5]])


def dots(ax):
    found = {}
    for each in ax.collections:
        found.setdefault(to_hex(each.get_facecolor()[0]), []).extend(each.get_offsets().tolist())
    return {colour: np.array(points) for colour, points in found.items()}


def texts(ax):
    """As they come out. Maths mode would cut a text into single glyphs, or fail to parse it."""
    svg = io.BytesIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        np.ravel(ax)[0].figure.savefig(svg, format="svg")
    return [
        each.text or "" for each in ElementTree.fromstring(svg.getvalue()).findall(".//{*}text")
    ]


def note(ax):
    return " ".join(np.ravel(ax)[0].figure.get_supxlabel().split())


def row_names(ax):
    return [each.get_text() for each in ax.get_yticklabels()]


def assert_nothing_is_cut_off(ax):
    figure = np.ravel(ax)[0].figure
    figure.draw_without_rendering()
    box = figure.get_tightbbox()
    assert (box.min > -0.02).all()
    assert (box.max < figure.get_size_inches() + 0.02).all()
