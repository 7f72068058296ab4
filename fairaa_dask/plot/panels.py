"""These plots give each archetype a panel: its profile, or its share in each group's mixtures."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from fairaa_dask.errors import InputError
from fairaa_dask.fit.descriptions.variables import Trait, Variables
from fairaa_dask.inputs.encoder import logged
from fairaa_dask.numerics.design import reciprocal
from fairaa_dask.plot import style
from fairaa_dask.plot.colours import archetype_colour
from fairaa_dask.plot.layout import Panels, RowNames
from fairaa_dask.plot.style import Canvas, styled
from fairaa_dask.plot.view import USAGE, View, is_name
from fairaa_dask.records.summary import Mixing

FEATURES_SHOWN = 16
"""A profile shows this many features by default. More make a taller figure."""

_MOST_PANELS = 8
"""The profiles of more archetypes are drawn as a heat map, which takes less room."""

_LARGE_SHARE = 0.1
"""Of a column that is asked for, a category is shown if some archetype has this share of it."""

_FULL_SCORE = 2.0
"""A bar fills its half of a panel only if it is at least so many standard deviations long."""

_FARTHEST_VALUE = 0.2
"""In panel widths. A value makes way for its interval up to here, and then stands on it."""

_SHORTEST_BAR = 0.02
"""In panel widths. A bar stays visible even if the middle rows all have one mixture."""


def profiles(
    model: Any, *, features: int | Sequence[str] = FEATURES_SHOWN, ax: Axes | None = None
) -> Axes:
    """Plot each archetype's values in the data's units, beside those of all rows.

    A category is shown by its share. Bootstrap intervals are drawn if the model has them.

    Parameters
    ----------
    model : AA, FairAA, KernelAA or FairKernelAA
        A fitted or loaded estimator.
    features : int or sequence of str, default 16
        How many of the most telling features to show, or the names of those to show. A
        categorical column stands for its leading categories, and "job=nurse" for one.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask import AA, plot
    >>> X = np.random.default_rng(0).dirichlet([0.3] * 3, 200)
    >>> model = AA(3, random_state=0).fit(X)
    >>> ax = plot.profiles(model)
    """
    return draw_profiles(View.of(model), Canvas(ax), features)


def distributions(
    model: Any, *, attribute: Any = None, sample_weight: Any = None, ax: Axes | None = None
) -> Axes:
    """Plot each group's distribution of S, with a plain fit's in grey if the model is fair.

    Parameters
    ----------
    model : AA, FairAA, KernelAA or FairKernelAA
        A fitted or loaded estimator.
    attribute : str or array-like of shape (n,), optional
        The name of a sensitive attribute; by default, the first. Or a label for each fitted row,
        for which S is read once. A Series is matched to the rows by its index.
    sample_weight : array-like of shape (n,), optional
        The rows' weights, for groups that are given as labels. By default they are the fit's,
        which a loaded model does not hold.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask import FairAA, plot
    >>> X = np.random.default_rng(0).dirichlet([0.3] * 3, 200)
    >>> z = X[:, 0] > 0.3
    >>> model = FairAA(3, random_state=0).fit(X, sensitive_features=z)
    >>> ax = plot.distributions(model)
    """
    return draw_distributions(View.of(model, weights=sample_weight), Canvas(ax), attribute)


@styled()
def draw_profiles(
    view: View, canvas: Canvas, features: int | Sequence[str] = FEATURES_SHOWN
) -> Axes:
    """Draw the plot of `profiles` on a canvas."""
    variables = Variables(view.result)
    columns = _chosen_columns(view, variables, features)
    traits = {k: [variables.trait(k, j) for j in columns] for k in view.shown_archetypes}
    first = next(iter(traits.values()))
    names = RowNames(
        [style.lines(x.label, 18 if canvas.narrow else 34, 2) for x in first],
        [trait.overall_text + "*" * trait.logged for trait in first],
    )
    if view.K > _MOST_PANELS and not view.result.intervals:
        ax = _heat_map(view, canvas, names, traits)
        text = "Red is above the mean of all rows, and blue below."
    else:
        ax = _bars(view, canvas, names, traits)
        text = (
            "A bar runs from the mean of all rows, under “all”, to the archetype's value. Each "
            f"line has its own scale. {USAGE}"
        )
    if any(trait.is_share for trait in first):
        text += " On the line of a label, a percentage is the share that has it."
    if any(trait.logged for trait in first):
        text += " * A mean on a log scale, where large values count for less."
    text += view.result.provenance.codebook.scales(trait.variable for trait in first)
    shown, total = len({trait.variable for trait in first}), len(variables.ranked(0))
    if not isinstance(features, Iterable) and shown < total:
        text += f" The {shown} most telling of {total:,} variables."
    if view.result.intervals:
        text += f" Black lines are {view.result.intervals.sentence()}"
    if not canvas.ax:  # the figure's height allows for two lines of note
        figure = cast(Figure, ax.figure)
        figure.set_figheight(figure.get_figheight() + 0.16 * (canvas.wrapped(text).count("\n") - 1))
    style.note(ax, canvas, text + view.which_archetypes)
    return ax


@styled()
def draw_distributions(view: View, canvas: Canvas, attribute: Any = None) -> Axes:
    """Draw the plot of `distributions` on a canvas."""
    split = view.split(attribute)
    names = [style.label(group.label, 17 if canvas.narrow else 28) for group in split.groups]
    row_inches = 0.42 if len(names) * len(view.shown_archetypes) <= 24 else 0.2
    fits = [fit for fit in (split.fitted, split.plain) if fit]
    highest = max(max(fit.quantiles.max(), fit.means.max()) for fit in fits)
    end = next((end for end in (0.1, 0.2, 0.4, 0.6) if highest <= end), 1.0)
    panels = Panels.of(
        view, canvas, RowNames(names), row_inches, ("0", f"{50 * end:.0f}", f"{end:.0%}")
    )
    colours = [style.series_marks(group.colour)["color"] for group in split.groups]
    text = (
        "Each archetype's share of a row. The bar spans the middle 50% of the rows and the line "
        f"the middle 80%. The ring is the mean. {USAGE}"
    )
    text += "" if is_name(attribute) else view.weighting
    thickness = min(7.0, 26 * row_inches)
    if split.plain:
        _boxes(panels, split.plain, end, ["#aab2bb"] * len(names), -0.2, 0.7 * thickness)
        text += " Grey: a plain fit, estimated."
    _boxes(panels, split.fitted, end, colours, 0.17 if split.plain else 0.0, thickness)
    if split.name is not None:
        panels.ax.set_title(style.label(view.result.provenance.codebook.label(split.name), 50))
    style.note(panels.ax, canvas, text + view.few_mixtures + view.which_archetypes)
    return panels.ax


def _chosen_columns(view: View, variables: Variables, features: int | Sequence[str]) -> list[int]:
    """Return the features to show. A category is shown only if it is large in some archetype."""
    archetypes = view.shown_archetypes
    if isinstance(features, int | np.integer):
        if features < 1:
            raise InputError(f"features must be at least 1, not {features}.")
        # Each archetype in turn names its next most unusual variable.
        choices = np.transpose([variables.ranked(k)[:features] for k in archetypes])
        return sorted(list(dict.fromkeys(choices.ravel().tolist()))[:features])
    if not (wanted := [features] if isinstance(features, str) else list(features)):
        raise InputError("features is empty: name at least one.")
    columns = []
    for block in variables.find(wanted):
        large = view.result.archetypes[:, block][archetypes].max(axis=0) >= _LARGE_SHARE
        columns += sorted({*block[large], *(variables.column_for(k, block) for k in archetypes)})
    return list(dict.fromkeys(map(int, columns)))


def _bars(view: View, canvas: Canvas, names: RowNames, traits: Mapping[int, list[Trait]]) -> Axes:
    """Draw each archetype's traits as bars from the middle of its panel, with their values."""
    panels = Panels.of(view, canvas, names, 0.23 + names.extra_inches, ())
    ax, blocks = panels.ax, _blocks(view, traits)
    outline: list[Any] = [withStroke(linewidth=2.0, foreground="white")]
    for (k, own), (lengths, lows, highs) in zip(traits.items(), blocks, strict=True):
        (x, y), colour = panels.origin(k), archetype_colour(k)
        middle, places = x + 0.5, y + np.arange(len(own))
        # That an archetype lacks a category says less than that it has one.
        absent = [
            trait.is_share and trait.value < min(trait.overall, _LARGE_SHARE) for trait in own
        ]
        colours = [to_rgba(colour, 0.35 if faint else 1) for faint in absent]
        ax.barh(places, lengths, 0.62, left=middle, color=colours, zorder=2)
        if view.result.intervals:
            ax.hlines(
                places, middle + lows, middle + highs, style.INK, lw=1.1, path_effects=outline
            )
        for i, trait in enumerate(own):
            # The half of the panel that the bar leaves empty has room for the value.
            start, side = (min(lows[i], 0), -1) if lengths[i] >= 0 else (max(highs[i], 0), 1)
            crossed = abs(start) > _FARTHEST_VALUE
            ax.annotate(
                trait.value_text,
                (middle + (0 if crossed else start), places[i]),
                (3 * side, 0),
                textcoords="offset points",
                ha="right" if side < 0 else "left",
                va="center_baseline",
                size=8,
                color=style.MUTED if absent[i] else style.INK,
                bbox={"fc": style.PALE, "lw": 0, "pad": 0.5} if crossed else None,
            )
    return ax


def _blocks(view: View, traits: Mapping[int, list[Trait]]) -> np.ndarray:
    """Return the ends of the bars and of their intervals, (archetypes, 3, features), in ±0.5."""
    result, first = view.result, next(iter(traits.values()))
    columns, intervals = [trait.column for trait in first], result.intervals
    bounds = (intervals.lower, intervals.upper) if intervals else (result.archetypes,) * 2
    ends = np.stack([logged(x, result.log)[:, columns] for x in (result.archetypes, *bounds)], 1)
    offsets = ends[list(traits)] - result.model.feature_map.linear.centre[columns]
    scores = np.abs([[trait.score for trait in own] for own in traits.values()]).max(axis=0)
    filled = (scores / _FULL_SCORE).clip(max=1)
    reach = np.abs(offsets[:, 0]).max(axis=0) * reciprocal(filled)
    reach = np.where([trait.is_share for trait in first], 1.0, reach)
    widest = np.fmax(reach, np.abs(offsets).max(axis=(0, 1)))
    return 0.49 * offsets * np.where(scores > 0, reciprocal(widest), 0)


def _heat_map(
    view: View, canvas: Canvas, names: RowNames, traits: Mapping[int, list[Trait]]
) -> Axes:
    """Draw the traits as a heat map of their scores, in as many bands as the width needs."""
    archetypes = list(traits)
    inches = 0.1 + 0.062 * max(3, *(len(x.value_text) for own in traits.values() for x in own))
    bands = -(-len(archetypes) // max(2, int((canvas.width - names.inches) / inches)))
    bands = canvas.bands(bands, 0.2 * (len(names) + 2))
    columns, band = -(-len(archetypes) // bands), len(names) + 1.7
    below = 0.6 + 0.35 * canvas.narrow + canvas.names_height(view.names)
    ax = canvas.axes((0.25 + names.extra_inches) * bands * band + below)
    for number in range(bands):
        some, top = archetypes[number * columns : (number + 1) * columns], number * band
        ax.pcolormesh(
            np.arange(len(some) + 1) - 0.5,
            top + np.arange(len(names) + 1) - 0.5,
            np.clip([[x.score for x in traits[k]] for k in some], -_FULL_SCORE, _FULL_SCORE).T,
            cmap="RdBu_r",
            vmin=-1.3 * _FULL_SCORE,
            vmax=1.3 * _FULL_SCORE,
            edgecolors="white",
        )
        for x, k in enumerate(some):
            style.badge(ax, k, (x, top - 1.1), size=7)
            for y, trait in enumerate(traits[k]):
                colour = "white" if abs(trait.score) > 0.75 * _FULL_SCORE else style.INK
                ax.text(x, top + y, trait.value_text, ha="center", va="center", size=7, c=colour)
    names.write(ax, [number * band for number in range(bands)])
    ax.set(xticks=[], frame_on=False, xlim=(-0.5, columns - 0.5), ylim=(bands * band - 2.2, -1.7))
    canvas.names_key(ax, view.names)
    return ax


def _boxes(
    panels: Panels, mixing: Mixing, end: float, colours: list[str], shift: float, bar: float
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
