"""These give each archetype a panel: an Axes of its own, or a part of one Axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from fairaa_dask.errors import InputError
from fairaa_dask.fit.descriptions.numbers import share_text
from fairaa_dask.plot import style
from fairaa_dask.plot.colours import archetype_colour
from fairaa_dask.plot.style import Canvas
from fairaa_dask.plot.view import View

_PITCH = 1.22
"""The distance between panels, in panel widths. The excess keeps their tick labels apart."""

_PANEL_INCHES = 1.05
"""A panel needs about this width for its three tick labels."""

_HEADING_INCHES = 0.62
"""The room between two bands of panels, for tick labels and the archetypes' numbers."""

_LINE_INCHES = 0.15
"""The height of a line of a heading."""


@dataclass(frozen=True)
class Heading:
    """What stands above archetype k's Axes: a title, and a remark in smaller letters."""

    k: int
    title: str
    remark: str = ""


def subplots(
    canvas: Canvas,
    ax: Any,
    headings: Sequence[Heading],
    *,
    slope: float = 0.0,
    inches: float = 0.0,
    extra: float = 0.0,
    listing: bool = False,
) -> np.ndarray:
    """Return an Axes under each heading: new ones, insets of `ax`, or its entries.

    A new one is `slope` times as tall as wide, plus `inches`. Their figure gets `extra` inches.
    With `listing`, each has text on both sides, and so fewer fit side by side.
    """
    count = len(headings)
    most = 2 if count == 4 or canvas.narrow else 3 if count <= 9 else 4
    columns = min(count, 2 - canvas.narrow if listing else most)
    rows, width = -(-count // columns), min(canvas.width, 4.2 * columns)
    room = (width - 0.5) / columns - 0.15
    if ax is None:
        lines = max(_text(each, room).count("\n") + 1 for each in headings)
        height = rows * (slope * room + inches + 0.2 + _LINE_INCHES * lines) + extra
        figure = canvas.figure(height, width)
        grid = figure.add_gridspec(rows, columns, hspace=0.06, wspace=0.04)
        axes = [figure.add_subplot(grid[i]) for i in range(count)]
    elif isinstance(ax, Axes):
        ax.set_axis_off()
        left, wide = (0.3, 0.4) if listing else (0.1, 0.85)
        corners = [(i % columns + left, rows - 0.88 - i // columns) for i in range(count)]
        boxes = [(x / columns, y / rows, wide / columns, 0.62 / rows) for x, y in corners]
        axes = [ax.inset_axes(box) for box in boxes]
    elif np.size(ax) < count:
        raise InputError(f"ax holds {np.size(ax)} Axes, and there are {count} archetypes to draw.")
    else:
        axes = [style.without_maths(each) for each in np.ravel(ax)[:count]]
    for panel, heading in zip(axes, headings, strict=True):
        given = Canvas(ax).width * 0.85 / columns if isinstance(ax, Axes) else Canvas(panel).width
        _head(panel, heading, room if ax is None else given)
    return np.array(axes)


def _wrapped(heading: Heading, inches: float) -> tuple[str, str]:
    return style.lines(heading.title, int(11 * inches)), style.lines(
        heading.remark, int(16 * inches)
    )


def _text(heading: Heading, inches: float) -> str:
    return "\n".join(_wrapped(heading, inches)).strip()


def _head(ax: Axes, heading: Heading, inches: float) -> None:
    """Write a heading above Axes that are so many inches wide."""
    title, remark = _wrapped(heading, inches)
    pad = 4 + 9.5 * len(remark.splitlines())
    ax.set_title(title, color=archetype_colour(heading.k), size=9.5, pad=pad + 1)
    if remark:
        place: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points"}
        ax.annotate(remark, (0.5, 1), (0, 2), ha="center", va="bottom", size=7.5, **place)


@dataclass(frozen=True)
class RowNames:
    """What stands to the left of a plot's rows: their names, and any values of all the data."""

    names: Sequence[str]
    overall: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.names)

    @property
    def inches(self) -> float:
        """The width that they take."""
        letters = max(len(line) for name in self.names for line in name.split("\n"))
        return 0.2 + 0.068 * letters + self._overall_inches

    @property
    def extra_inches(self) -> float:
        """What a row needs beyond its usual height, if a name takes two lines."""
        return 0.08 * any("\n" in name for name in self.names)

    @property
    def _overall_inches(self) -> float:
        return 0.12 + 0.07 * max(3, *map(len, self.overall)) if self.overall else 0.0

    def write(self, ax: Axes, tops: Sequence[float]) -> None:
        """Write them beside each band of rows. `tops` has the height of each one's first row."""
        places = [top + row for top in tops for row in range(len(self))]
        style.name_rows(ax, places, [*self.names] * len(tops))
        ax.tick_params(axis="y", labelsize=8.5, pad=3.5 + 72 * self._overall_inches)
        look: dict[str, Any] = {"ha": "right", "va": "center_baseline", "color": style.MUTED}
        for top in tops if self.overall else ():
            for row, text in enumerate(["all", *self.overall], start=-1):
                place = top + row - 0.2 * (row < 0)
                ax.text(-0.012, place, text, size=8, transform=ax.get_yaxis_transform(), **look)


@dataclass(frozen=True)
class Panels:
    """Panels lie on one Axes, in bands that share their rows' names. Each is 1 unit wide."""

    ax: Axes
    archetypes: list[int]
    columns: int
    rows: int
    heading: float

    @classmethod
    def of(
        cls, view: View, canvas: Canvas, names: RowNames, row_inches: float, ticks: Sequence[str]
    ) -> "Panels":
        """Lay out and frame an empty panel for each archetype, with a row for each name."""
        archetypes, margin = view.shown_archetypes, names.inches
        least = _PANEL_INCHES * (1 - 0.2 * canvas.narrow)
        room = max(1, int((canvas.width - margin) / least))
        band_inches = len(names) * min(row_inches, 0.2) + _HEADING_INCHES
        bands = canvas.bands(-(-len(archetypes) // room), band_inches)
        columns = -(-len(archetypes) // bands)
        letters = int(12 * (canvas.width - margin) / columns) - 1
        wrapped = {k: style.wrapped_whole(name, letters) for k, name in view.names.items()}
        # Names that do not fit above their panels are listed below.
        titles, listed = (wrapped, {}) if all(wrapped.values()) else ({}, view.names)
        above = _LINE_INCHES * max((len(each.splitlines()) for each in titles.values()), default=0)
        heading = (above + _HEADING_INCHES - 0.18 * (not ticks)) / row_inches
        band = len(names) + heading
        below = 0.75 + 0.35 * canvas.narrow + canvas.names_height(listed)
        ax = canvas.axes(bands * band * row_inches + below)
        canvas.names_key(ax, listed)
        panels = cls(ax, archetypes, columns, len(names), heading)
        for k in archetypes:
            panels._frame(k, share_text(view.result.usage[k]), ticks, row_inches)
        for k, title in titles.items():
            (x, y), colour = panels.origin(k), archetype_colour(k)
            look: dict[str, Any] = {"color": colour, "weight": "bold", "size": 8.5}
            ax.text(x + 0.5, y - 0.5 - 0.32 / row_inches, title, ha="center", va="bottom", **look)
        names.write(ax, [number * band for number in range(bands)])
        ax.set(xticks=[], frame_on=False, xlim=(-0.08, (columns - 1) * _PITCH + 1.08))
        bottom = bands * band - heading - 0.5 + (0.22 if ticks else 0.04) / row_inches
        ax.set_ylim(bottom, -0.5 - (0.36 + above) / row_inches)
        return panels

    def origin(self, k: int) -> tuple[float, float]:
        """Return the left end of the first row of archetype k's panel."""
        band, column = divmod(self.archetypes.index(k), self.columns)
        return column * _PITCH, band * (self.rows + self.heading)

    def _frame(self, k: int, usage: str, ticks: Sequence[str], row_inches: float) -> None:
        ax, (x, y) = self.ax, self.origin(k)
        top, bottom = y - 0.5, y + self.rows - 0.5
        ax.add_patch(Rectangle((x, top), 1, self.rows, color=style.PALE, lw=0, zorder=0))
        ax.plot([x + 0.5] * 2, [top, bottom], color=style.FAINT, lw=0.8, zorder=1)
        style.badge(ax, k, (x + 0.5, top - 0.17 / row_inches), size=9 if k < 10 else 7.5)
        ax.annotate(
            usage,
            (x + 0.5, top - 0.17 / row_inches),
            (11, 0),
            textcoords="offset points",
            va="center_baseline",
            color=style.MUTED,
            size=8.5,
        )
        for at, align, tick in zip((0, 0.5, 1), ("left", "center", "right"), ticks, strict=False):
            below = bottom + 0.04 / row_inches
            ax.text(x + at, below, tick, ha=align, va="top", color=style.MUTED, size=8)
