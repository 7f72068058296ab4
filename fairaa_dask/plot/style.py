"""All plots share these colours, marks and layouts, and this handling of users' text."""

import textwrap
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.legend_handler import HandlerBase
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.transforms import ScaledTranslation, blended_transform_factory

from fairaa_dask.plot.colours import archetype_colour, group_colour
from fairaa_dask.records.summary import Group

INK, MUTED, FAINT, PALE = "#1f2933", "#5c6773", "#c9cfd6", "#f1f3f5"

_SHAPES = "o^sDvP"

WIDTH = 8.4
"""A figure's usual width in inches, which suits a page or a notebook."""

NARROW = 5.0
"""Under this width in inches, panels have too little room side by side and are stacked."""

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9.5,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "axes.formatter.use_mathtext": False,
    "legend.frameon": False,
    "legend.fontsize": 9,
}


@contextmanager
def styled() -> Iterator[None]:
    """Apply our Matplotlib settings in the block. Unlike `rc_context`, restore no others.

    A notebook's backend turns `interactive` on with its first figure. Undoing that would hide every
    later figure, the user's own included.
    """
    before = {name: mpl.rcParams[name] for name in _STYLE}
    mpl.rcParams.update(_STYLE)
    try:
        yield
    finally:
        mpl.rcParams.update(before)


@dataclass(frozen=True)
class Canvas:
    """A canvas is where a plot goes: the user's Axes, or a new figure as tall as it needs."""

    ax: Axes | None = None
    page_width: float | None = None
    """If set, the figure is this wide and pyplot never hears of it."""

    @property
    def width(self) -> float:
        if self.ax is None:
            return self.page_width or WIDTH
        return self.ax.bbox.width / self.ax.figure.dpi

    @property
    def narrow(self) -> bool:
        return self.width < NARROW

    def bands(self, wanted: int, inches: float) -> int:
        """Say how many bands of this height to stack. Only a new figure can grow to fit."""
        if self.ax is None:
            return wanted
        return min(wanted, max(1, int(self.ax.bbox.height / self.ax.figure.dpi / inches)))

    def figure(self, height: float, width: float = WIDTH) -> Figure:
        """Make a figure of this size in inches, but no wider than the canvas."""
        size = min(width, self.width), height
        if self.page_width:
            return Figure(size, layout="constrained")
        import matplotlib.pyplot as plt

        return plt.figure(figsize=size, layout="constrained")

    def axes(self, height: float, width: float = WIDTH) -> Axes:
        """Return the user's Axes, or those of a new figure of this size in inches."""
        return without_maths(self.ax) if self.ax else self.figure(height, width).add_subplot()

    def placed_axes(self, above: float, height: float, below: float) -> Axes:
        """Return Axes with margins in inches, since automatic layout fails on a fixed aspect."""
        if self.ax:
            return without_maths(self.ax)
        figure = self.figure(total := above + height + below)
        figure.set_layout_engine("none")
        return figure.add_axes((0.01, below / total, 0.98, height / total))

    def wrapped(self, text: str, width: float = np.inf) -> str:
        """Break text into lines that fit the canvas, or `width` inches if that is less."""
        return textwrap.fill(text, max(30, int(12.5 * min(width, self.width))))

    def key_columns(self, labels: Sequence[str]) -> int:
        entry = 0.55 + 0.075 * max(map(len, labels), default=0)
        return max(1, min(len(labels), int(self.width / entry)))

    def key_height(self, labels: Sequence[str]) -> float:
        """Return the height in inches of a legend with these labels."""
        return 0.25 + 0.21 * -(-len(labels) // self.key_columns(labels))

    def key(
        self, ax: Axes, handles: Sequence[Artist], labels: Sequence[str], title: str | None = None
    ) -> None:
        """Put a legend above the Axes, where it covers nothing."""
        ax.legend(
            handles,
            labels,
            title=title,
            title_fontproperties={"weight": "bold"},
            loc="lower center",
            bbox_to_anchor=(0.5, 1.0),
            ncols=self.key_columns(labels),
            handletextpad=0.3,
            columnspacing=1.0,
        )

    def names_height(self, names: Mapping[int, str]) -> float:
        """Return the height in inches of `names_key`."""
        return self.key_height(self._fitting(names)) - 0.1 if names else 0.0

    def names_key(self, ax: Axes, names: Mapping[int, str], below: float = 0.0) -> None:
        """List the archetypes' numbers and names, if any, so many inches `below` the Axes."""
        if not names:
            return
        labels = self._fitting(names)
        # Long labels of rows can push the Axes aside, so a new figure centres the key on itself.
        across = ax.transAxes if self.ax else ax.figure.transSubfigure
        lowered = ScaledTranslation(0, -below, ax.figure.dpi_scale_trans)
        key = Legend(
            ax,
            list(names),  # type: ignore[arg-type]
            labels,
            handler_map={int: _BadgeHandler()},
            loc="upper center",
            bbox_to_anchor=(0.5, 0.0),
            bbox_transform=blended_transform_factory(across, ax.transAxes) + lowered,
            ncols=self.key_columns(labels),
            borderaxespad=0.2,
            handletextpad=0.1,
            labelspacing=0.7,
            columnspacing=1.0,
        )
        ax.add_artist(key).set_clip_on(False)
        if self.ax and not below:  # its note is the label of its horizontal axis
            ax.xaxis.labelpad = 72 * self.names_height(names) + 4

    def _fitting(self, names: Mapping[int, str]) -> list[str]:
        return [label(name, int(12.5 * self.width) - 8) for name in names.values()]


class _BadgeHandler(HandlerBase):
    """Draws an archetype's number in a legend as it stands in the plot."""

    def create_artists(self, legend: Any, k: Any, *box: Any) -> list[Artist]:  # type: ignore[override]
        _, _, width, height, _, transform = box
        return [Text(width / 2, height / 2, str(k), transform=transform, **_badge_style(k, 7))]


def without_maths(ax: Axes) -> Axes:
    """Make the title and labels plain text, on Axes made before our settings applied."""
    for text in (ax.title, ax.xaxis.label, ax.yaxis.label):
        text.set(parse_math=False, usetex=False)
    return ax


def label(text: object, most: int = 28) -> str:
    """Put a user's text on one line. A long one loses its middle, as names often differ last."""
    line = unicodedata.normalize("NFC", " ".join(str(text).split()))
    line = "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in line)
    tail = most // 3
    return line if len(line) <= most else f"{line[: most - tail - 1]}…{line[-tail:]}"


def lines(text: object, characters: int, most: int = 3) -> str:
    """Wrap a user's text in at most so many lines. If it needs more, it loses its middle."""
    characters = max(characters, 6)
    wrapped = (textwrap.wrap(label(text, n), characters) for n in range(most * characters, 0, -1))
    return "\n".join(next(each for each in wrapped if len(each) <= most))


def wrapped_whole(text: str, characters: int, most: int = 3) -> str:
    """Wrap a user's text in at most so many lines, or return "" if that would cut any of it."""
    found = textwrap.wrap(label(text, len(text)), max(characters, 1), break_long_words=False)
    return "\n".join(found) * (len(found) <= most and max(map(len, found)) <= characters)


def as_percent(value: float, _: float) -> str:
    """Write a share as a tick's label."""
    return f"{round(100 * value, 6) + 0:g}%"


def series_marks(place: int | None) -> dict[str, Any]:
    """Return the colour and marker of the series at this place, or grey for None."""
    if place is None:
        return {"color": "#74808c", "marker": "o"}
    return {"color": group_colour(place), "marker": _SHAPES[place % len(_SHAPES)]}


def group_handles(groups: Sequence[Group]) -> list[Line2D]:
    return [Line2D([], [], linestyle="", **series_marks(group.colour)) for group in groups]


def badge(ax: Axes, k: int, place: Sequence[float] | np.ndarray, size: float = 9) -> None:
    """Draw archetype k's number on its colour."""
    ax.text(place[0], place[1], str(k), zorder=6, **_badge_style(k, size))


def _badge_style(k: int, size: float) -> dict[str, Any]:
    circle = {"boxstyle": "circle,pad=0.3", "fc": archetype_colour(k), "ec": "white", "lw": 0.8}
    centred = {"ha": "center", "va": "center_baseline"}
    return {"color": "white", "size": size, "weight": "bold", "bbox": circle, **centred}


def name_rows(ax: Axes, places: Sequence[float], names: Sequence[str]) -> None:
    """Label the rows of a plot along its left edge, in plain text."""
    ax.set_yticks(places, names, parse_math=False, usetex=False)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)


def note(ax: Axes, canvas: Canvas, text: str) -> None:
    """Write a caption. A new figure centres it, since long names can push the Axes aside."""
    write = ax.set_xlabel if canvas.ax else ax.figure.supxlabel
    width = np.inf if canvas.ax else ax.figure.bbox.width / ax.figure.dpi
    write(canvas.wrapped(text, width), color=MUTED, size=9)
