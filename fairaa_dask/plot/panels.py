"""These plots give each archetype a panel: its profile, or its share in each group's mixtures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from fairaa_dask.errors import InputError
from fairaa_dask.plot import style
from fairaa_dask.plot.style import Canvas, styled
from fairaa_dask.plot.view import View
from fairaa_dask.records.summary import Mixing

FEATURES_SHOWN = 16
"""A profile shows this many features by default. More make a taller figure."""

_PITCH = 1.22
"""The distance between panels, in panel widths. The excess keeps their tick labels apart."""

_PANEL_INCHES = 1.05
"""A panel needs about this width for its three tick labels."""

_MOST_PANELS = 8
"""The profiles of more archetypes are drawn as a heat map, which takes less room."""

_SHORTEST_BAR = 0.02
"""In panel widths. A bar stays visible even if the middle rows all have one mixture."""

_HEADING_INCHES = 0.62
"""The room between two bands of panels, for tick labels and the archetypes' numbers."""


def profiles(
    model: Any, *, features: int | Sequence[str] = FEATURES_SHOWN, ax: Axes | None = None
) -> Axes:
    """Plot each archetype's features as percentiles of the data.

    Parameters
    ----------
    model : AA, FairAA, KernelAA or FairKernelAA
        A fitted or loaded estimator.
    features : int or sequence of str, default 16
        How many of the most telling features to show, or the names of those to show.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask import AA, plot
    >>> X = np.random.default_rng(0).dirichlet([0.3] * 3, 200)
    >>> model = AA(3, random_state=0).fit(X)
    >>> ax = plot.profiles(model)
    """
    return draw_profiles(View.of(model), Canvas(ax), features)


def distributions(model: Any, *, attribute: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot each group's distribution of S, with a plain fit's in grey if the model is fair.

    Parameters
    ----------
    model : AA, FairAA, KernelAA or FairKernelAA
        A fitted or loaded estimator.
    attribute : str, optional
        The sensitive attribute to show. By default, the first.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask import FairAA, plot
    >>> X = np.random.default_rng(0).dirichlet([0.3] * 3, 200)
    >>> z = X[:, 0] > 0.3
    >>> model = FairAA(3, random_state=0).fit(X, sensitive_features=z)
    >>> ax = plot.distributions(model)
    """
    return draw_distributions(View.of(model), Canvas(ax), attribute)


@styled()
def draw_profiles(
    view: View, canvas: Canvas, features: int | Sequence[str] = FEATURES_SHOWN
) -> Axes:
    """Draw the plot of `profiles` on a canvas."""
    stored, chosen = view.needed_summary().features, _chosen_features(view, features)
    most = 17 if canvas.narrow else 28
    names = [style.label(view.feature_name(j), most) for j in stored.columns[chosen]]
    percentiles, total = stored.percentiles[:, chosen], view.result.archetypes.shape[1]
    text = "Percentile among the rows: 50 is the median row, and 100 the highest."
    if isinstance(features, int) and len(chosen) < total:
        text += f" The {len(chosen)} most telling of {total:,} features."
    if view.K > _MOST_PANELS:
        ax = _heat_map(view, canvas, names, percentiles)
        text += " Red is high and blue is low."
    else:
        panels = _Panels.of(view, canvas, names, 0.22, ("0", "50", "100"))
        ax, text = panels.ax, f"{text} Beside each archetype is its mean share of a row."
        for k, row in enumerate(percentiles / 100):
            (x, y), colour = panels.origin(k), style.archetype_colour(k)
            places = y + np.arange(len(row))
            ax.barh(places, row - 0.5, 0.62, left=x + 0.5, color=colour, zorder=2)
    style.note(ax, canvas, text + view.which_archetypes)
    return ax


@styled()
def draw_distributions(view: View, canvas: Canvas, attribute: str | None = None) -> Axes:
    """Draw the plot of `distributions` on a canvas."""
    split = view.split(attribute)
    names = [style.label(group.label, 17 if canvas.narrow else 28) for group in split.groups]
    row_inches = 0.42 if len(names) * len(view.shown_archetypes) <= 24 else 0.2
    fits = [fit for fit in (split.fitted, split.plain) if fit]
    highest = max(max(fit.quantiles.max(), fit.means.max()) for fit in fits)
    end = next((end for end in (0.1, 0.2, 0.4, 0.6) if highest <= end), 1.0)
    panels = _Panels.of(view, canvas, names, row_inches, ("0", f"{50 * end:.0f}", f"{end:.0%}"))
    colours = [style.series_marks(group.colour)["color"] for group in split.groups]
    text = (
        "Each archetype's share of a row. The bar spans the middle 50% of the rows and the line "
        "the middle 80%. The ring is the mean."
    )
    thickness = min(7.0, 26 * row_inches)
    if split.plain:
        _boxes(panels, split.plain, end, ["#aab2bb"] * len(names), -0.2, 0.7 * thickness)
        text += " Grey: a plain fit, estimated."
    _boxes(panels, split.fitted, end, colours, 0.17 if split.plain else 0.0, thickness)
    if split.name is not None:
        panels.ax.set_title(style.label(split.name, 40))
    style.note(panels.ax, canvas, text + view.few_mixtures + view.which_archetypes)
    return panels.ax


@dataclass(frozen=True)
class _Panels:
    """Panels lie on one Axes, in bands that share their rows' names. Each is 1 unit wide."""

    ax: Axes
    archetypes: list[int]
    columns: int
    rows: int
    heading: float

    @classmethod
    def of(
        cls, view: View, canvas: Canvas, names: list[str], row_inches: float, ticks: Sequence[str]
    ) -> "_Panels":
        """Lay out and frame an empty panel for each archetype, with a row for each name."""
        archetypes, margin = view.shown_archetypes, 0.2 + 0.075 * max(map(len, names))
        room = max(1, int((canvas.width - margin) / (_PANEL_INCHES * (1 - 0.2 * canvas.narrow))))
        band_inches = len(names) * min(row_inches, 0.2) + _HEADING_INCHES
        bands = canvas.bands(-(-len(archetypes) // room), band_inches)
        columns, heading = -(-len(archetypes) // bands), _HEADING_INCHES / row_inches
        band = len(names) + heading
        ax = canvas.axes(bands * band * row_inches + 0.75 + 0.35 * canvas.narrow)
        panels = cls(ax, archetypes, columns, len(names), heading)
        for k in archetypes:
            panels._frame(k, style.percent(view.result.usage[k]), ticks, row_inches)
        places = [number * band + row for number in range(bands) for row in range(len(names))]
        style.name_rows(ax, places, names * bands)
        ax.set(xticks=[], frame_on=False, xlim=(-0.08, (columns - 1) * _PITCH + 1.08))
        ax.set_ylim(places[-1] + 0.5 + 0.22 / row_inches, -0.5 - 0.36 / row_inches)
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
        for at, align, tick in zip((0, 0.5, 1), ("left", "center", "right"), ticks, strict=True):
            below = bottom + 0.04 / row_inches
            ax.text(x + at, below, tick, ha=align, va="top", color=style.MUTED, size=8)


def _chosen_features(view: View, features: int | Sequence[str]) -> np.ndarray:
    """Return the positions of the wanted features among those that the summary stores."""
    columns = view.needed_summary().features.columns
    if isinstance(features, int | np.integer):
        if features < 1:
            raise InputError(f"features must be at least 1, not {features}.")
        return np.argsort(columns[:features])
    known = {view.feature_name(j): position for position, j in enumerate(columns)}
    wanted = [features] if isinstance(features, str) else list(features)
    if unknown := [name for name in wanted if name not in known]:
        exists = unknown[0] in (view.result.feature_names or ())
        raise InputError(
            f"The fit kept percentiles for its {len(known)} most telling features, and "
            f"{unknown[0]!r} is not among them."
            if exists
            else f"There is no feature named {unknown[0]!r}."
        )
    if not wanted:
        raise InputError("features is empty: name at least one.")
    return np.array([known[name] for name in wanted])


def _heat_map(view: View, canvas: Canvas, names: list[str], percentiles: np.ndarray) -> Axes:
    """Draw percentiles, (K, features), as a heat map in as many bands as the width needs."""
    archetypes, margin = view.shown_archetypes, 0.2 + 0.075 * max(map(len, names))
    bands = -(-len(archetypes) // max(2, int((canvas.width - margin) / 0.25)))
    bands = canvas.bands(bands, 0.2 * (len(names) + 2))
    columns, band = -(-len(archetypes) // bands), len(names) + 1.7
    ax = canvas.axes(0.25 * bands * band + 0.6 + 0.35 * canvas.narrow)
    for number in range(bands):
        some, top = archetypes[number * columns : (number + 1) * columns], number * band
        ax.pcolormesh(
            np.arange(len(some) + 1) - 0.5,
            top + np.arange(len(names) + 1) - 0.5,
            percentiles[some].T,
            cmap="RdBu_r",
            vmin=-15,
            vmax=115,
            edgecolors="white",
        )
        for x, k in enumerate(some):
            style.badge(ax, k, (x, top - 1.1), size=7)
            for y, value in enumerate(percentiles[k]):
                colour = "white" if abs(value - 50) > 36 else style.INK
                ax.text(x, top + y, f"{value:.0f}", ha="center", va="center", size=7, color=colour)
    places = [number * band + row for number in range(bands) for row in range(len(names))]
    style.name_rows(ax, places, names * bands)
    ax.set(xticks=[], frame_on=False, xlim=(-0.5, columns - 0.5), ylim=(places[-1] + 0.5, -1.7))
    return ax


def _boxes(
    panels: _Panels, mixing: Mixing, end: float, colours: list[str], shift: float, bar: float
) -> None:
    """Draw each group's quantiles and mean in every panel, whose right edge is the share `end`."""
    ax = panels.ax
    for k in panels.archetypes:
        x, y = panels.origin(k)
        places, ends = y + shift + np.arange(len(colours)), x + mixing.quantiles[:, k].T / end
        ax.hlines(places, ends[0], ends[-1], colors=colours, lw=1, zorder=2)
        extra = np.maximum(0, _SHORTEST_BAR - (ends[-2] - ends[1])) / 2
        ax.hlines(places, ends[1] - extra, ends[-2] + extra, colors=colours, lw=bar, zorder=2)
        ax.scatter(
            x + mixing.means[:, k] / end,
            places,
            0.8 * bar**2,
            "white",
            edgecolors=style.INK,
            lw=0.7,
            zorder=3,
        )
