"""These plots draw rows as dots: on the simplex of their mixtures, or in the plane of the data."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.spatial import ConvexHull, QhullError

from fairaa_dask.errors import InputTypeError
from fairaa_dask.fit.descriptions.numbers import share_text
from fairaa_dask.plot import style
from fairaa_dask.plot.style import Canvas, styled
from fairaa_dask.plot.view import MOST_ARCHETYPES, View, is_name
from fairaa_dask.records.summary import Bins, Mixing, Split, corners

_MARGIN = 0.24
"""The room around a simplex of radius 1, for the archetypes' numbers."""

_HEADING = 0.34
"""The room above a simplex for its title, in the same unit."""

_PACKING = 0.007
"""In the same unit: n dots of one mixture fill a disc whose radius is √n times this."""

_TURNS = 4
"""Each group's dots are drawn in this many parts, in turn with the other groups'."""

_MUCH_LARGER = 2.5
"""A group with over this many times the dots of any other would paint over them."""

_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))
"""A spiral that turns by this angle from each dot to the next fills a disc evenly."""


def simplex(
    model: Any, *, attribute: Any = None, sample_weight: Any = None, ax: Axes | None = None
) -> Axes:
    """Plot each row's mixture of archetypes by group, beside a plain fit's if the model is fair.

    The archetypes are the corners: of a line for K = 2, of a triangle for K = 3, and beyond that of
    a polygon, which is a projection.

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
    >>> ax = plot.simplex(model)
    """
    return draw_simplex(View.of(model, weights=sample_weight), Canvas(ax), attribute)


def projection(model: Any, *, attribute: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot the data by group, with the archetypes and their hull.

    More than two features are projected on their first two principal components.

    Parameters
    ----------
    model : AA, FairAA, KernelAA or FairKernelAA
        A fitted or loaded estimator.
    attribute : str, optional
        The sensitive attribute to show. By default, the first.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask import AA, plot
    >>> X = np.random.default_rng(0).dirichlet([0.3] * 3, 200)
    >>> model = AA(3, random_state=0).fit(X)
    >>> ax = plot.projection(model)
    """
    return draw_projection(View.of(model), Canvas(ax), attribute)


@styled()
def draw_simplex(view: View, canvas: Canvas, attribute: Any = None) -> Axes:
    """Draw the plot of `simplex` on a canvas."""
    split, outline = view.split(attribute), corners(view.K)
    if not is_name(attribute):
        dots = _rows_note(view, split) + f".{view.weighting}"
    elif view.reads_dots:
        split = replace(split, fitted=replace(split.fitted, simplex=view.stored_dots(split)))
        dots = _stored_dots_note(view, split)
    else:
        dots = view.dots
    panels = [("Fair" if view.fair else "", split.fitted)]
    if split.plain:
        panels.insert(0, ("Plain (estimated)", split.plain))
    half = 0.09 * len(split.groups) + 0.1 if view.K <= 2 else 0.0
    low, high = outline[:, 1].min() - half - _MARGIN, outline[:, 1].max() + half + _MARGIN
    width = 2 * (max(0.87, np.abs(outline[:, 0]).max()) + _MARGIN)
    height = high - low + _HEADING * view.fair
    stacked = canvas.narrow and canvas.bands(2, 0.7 * canvas.width) == 2
    columns, rows = (1, len(panels)) if stacked else (len(panels), 1)

    inches = min(canvas.width / columns, 4.2) / width
    text = canvas.wrapped(_simplex_note(view, split, dots))
    above, below = (
        canvas.key_height(_key_labels(canvas, split)) + 0.1,
        0.16 * text.count("\n") + 0.33 + canvas.names_height(view.names),
    )
    ax = canvas.placed_axes(above, rows * height * inches, below)
    for number, (title, mixing) in enumerate(panels):
        origin = np.array([0, -number * height] if stacked else [number * width, 0])
        ax.text(origin[0], origin[1] + high + 0.08, title, ha="center", weight="bold", size=11)
        _simplex_panel(ax, view, split, mixing, origin)
    ax.set_xlim(-width / 2, width * (columns - 0.5))
    ax.set_ylim(low - (rows - 1) * height, low + height)
    ax.set(xticks=[], yticks=[], aspect="equal", frame_on=False)
    _key(ax, view, canvas, split)
    canvas.names_key(ax, view.names)
    style.note(ax, canvas, text)
    return ax


def _axis_label(view: View, feature: int) -> str:
    name = style.label(view.result.provenance.codebook.label(view.feature_name(feature)), 50)
    return f"{name}, as signed log(1 + |x|)" if feature in view.result.log else name


@styled()
def draw_projection(view: View, canvas: Canvas, attribute: str | None = None) -> Axes:
    """Draw the plot of `projection` on a canvas."""
    if not is_name(attribute):
        raise InputTypeError(
            "A result keeps its projection only by the fit's attributes, so attribute takes the "
            "name of one. For other groups, give their labels to plot.simplex or plot.composition."
        )
    plane, split = view.needed_summary().plane, view.split(attribute)
    tall = 3.4 if canvas.narrow else 4.6
    tall += canvas.names_height(view.names)
    ax = canvas.axes(tall + canvas.key_height(_key_labels(canvas, split)))
    points, archetypes = split.projection.centres.copy(), plane.archetypes
    if plane.variance is not None:
        first, second = plane.variance
        ax.set_xlabel(canvas.wrapped(f"principal component 1 ({first:.0%} of the variance)"))
        ax.set_ylabel(f"principal component 2 ({second:.0%})")
    elif view.result.archetypes.shape[1] == 2:
        ax.set_xlabel(_axis_label(view, 0))
        ax.set_ylabel(_axis_label(view, 1))
    else:
        points[:, 1] = np.random.default_rng(0).uniform(-1, 1, len(points))
        ax.set(xlabel=_axis_label(view, 0), yticks=[], ylim=(-2, 2))

    # A kernel model mixes in the kernel's space, so a hull among the features would mislead.
    if not view.kernel:
        ax.fill(*_hull(archetypes).T, facecolor=style.PALE, edgecolor=style.MUTED, zorder=0)
    ax.update_datalim(archetypes)
    ax.margins(0.06)
    _dots(ax, split, split.projection, points)
    for k in view.shown_archetypes:
        style.badge(ax, k, archetypes[k], size=9 if view.K <= 10 else 7.5)
    _key(ax, view, canvas, split)
    canvas.names_key(ax, view.names, below=0.45 + 0.15 * ax.get_xlabel().count("\n"))
    return ax


def _simplex_note(view: View, split: Split, dots: str) -> str:
    """Write the caption that says how to read the simplex."""
    mean = "Large marks are each group's mean" if split.name else "The large mark is the mean"
    if view.K == 1:
        return "With one archetype every row has the same mixture."
    text = f"{dots} The nearer a corner, the more of that archetype. {mean}."
    text += view.few_mixtures
    if view.few_mixtures and view.K > 2:
        text += " Dots that share one are spread over a disc around it."
    if view.K > 3:
        text += (
            f" The polygon is a projection of {view.K - 1} dimensions, so different mixtures can "
            "share a place."
        )
    return text


def _rows_note(view: View, split: Split) -> str:
    drawn = len(split.fitted.simplex.groups)
    return "Each dot is a row" + ", out of a sample" * (drawn < view.result.outcome.n_samples)


def _stored_dots_note(view: View, split: Split) -> str:
    text, groups = _rows_note(view, split), split.fitted.simplex.groups
    if split.plain:
        text += f"; in the plain fit, the centre of at least {view.needed_summary().bin_rows} rows"
    return text + (". The rows' groups were not stored." if (groups < 0).all() else ".")


def _simplex_panel(ax: Axes, view: View, split: Split, mixing: Mixing, origin: np.ndarray) -> None:
    """Draw one fit's simplex, with its dots and means, centred on `origin`."""
    outline, bins = corners(view.K), mixing.simplex
    points, means = bins.centres + origin, mixing.means @ outline + origin
    if view.K <= 2:
        # A line has no room for dots, so each group gets a strip along it.
        strips = 0.18 * ((len(split.groups) - 1) / 2 - np.arange(len(split.groups)))
        spread = np.random.default_rng(0).uniform(-0.06, 0.06, len(points))
        # Rows of no known group spread over all the strips.
        spread[bins.groups < 0] *= 1 + strips[0] / 0.06
        points[:, 1] += np.append(strips, 0)[bins.groups] + spread * (view.K == 2)
        means[:, 1] += strips
        edge = np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]]) * [outline[-1, 0], strips[0] + 0.12]
    else:
        edge = outline
        if view.few_mixtures and mixing is split.fitted:
            points = _spread(points)
    ax.fill(*(edge + origin).T, facecolor=style.PALE, edgecolor=style.FAINT, zorder=0)
    _dots(ax, split, bins, points)

    _means(ax, split, means, alike=view.K > 2 and np.ptp(mixing.means, axis=0).max() < 0.01)
    places = outline * 1.13 if view.K > 1 else [(-0.25, 0.0)]
    step = -(-view.K // MOST_ARCHETYPES)
    for k in range(0, view.K - step + 1, step):
        style.badge(ax, k, origin + places[k], size=9 if view.K <= 10 else 7.5)


def _spread(points: np.ndarray) -> np.ndarray:
    """Spread points, (bins, 2), that coincide over a disc, so that no group hides another."""
    shuffled = np.random.default_rng(0).permutation(len(points))
    piles = pd.DataFrame(points.round(9)).iloc[shuffled].groupby([0, 1])
    place = piles.cumcount().sort_index().to_numpy()
    offsets = _PACKING * np.sqrt(place) * np.exp(1j * _GOLDEN_ANGLE * place)
    return points + np.column_stack([offsets.real, offsets.imag])


def _means(ax: Axes, split: Split, means: np.ndarray, *, alike: bool) -> None:
    """Mark the groups' means, (groups, 2). If they coincide, a few nest and many share a mark."""
    count = len(means)
    edged: dict[str, Any] = {"markeredgecolor": style.INK, "markeredgewidth": 1.2, "zorder": 5}
    together = alike and count > 1
    if together and count > 3:
        ax.plot(*means.mean(axis=0), "*", color="white", markersize=18, **edged)
    else:
        nested = 1 < count <= 3 and np.ptp(means, axis=0).max() < 0.05
        sizes = np.linspace(5 + 6 * count, 10, count) if nested else np.full(count, 11)
        for group, mean, size in zip(split.groups, means, sizes, strict=True):
            ax.plot(*mean, markersize=size, **edged, **style.series_marks(group.colour))
    if together:
        ax.annotate(
            "both means" if count == 2 else f"all {count} means",
            means[0],
            (0, -22),
            textcoords="offset points",
            ha="center",
            size=8.5,
            bbox={"boxstyle": "round,pad=0.15", "fc": "white", "ec": "none", "alpha": 0.8},
        )


def _hull(points: np.ndarray) -> np.ndarray:
    """Return the vertices of the convex hull of points, (K, 2), in drawing order."""
    try:
        return points[ConvexHull(points).vertices]
    except QhullError:  # they lie on one line
        return points[np.lexsort(points.T)]


def _dots(ax: Axes, split: Split, bins: Bins, points: np.ndarray) -> None:
    """Draw points, (bins, 2), so that no group is buried under another.

    Groups of like size take turns. A much larger one lies beneath the others, and is paler.
    """
    area = np.clip(8000 / len(points), 9, 28)
    numbers, counts = np.unique(bins.groups, return_counts=True)
    excess = counts / np.sort(counts)[-2:][0]
    turns = range(_TURNS) if len(numbers) > 1 else range(1)
    for turn in turns:
        for i in np.argsort(-counts, kind="stable"):
            own = np.flatnonzero(bins.groups == numbers[i])[turn :: len(turns)]
            beneath = excess[i] > _MUCH_LARGER
            ax.scatter(
                points[own, 0],
                points[own, 1],
                s=area * np.clip(bins.weights[own], 0.2, 5),
                alpha=0.4 if beneath else 0.65,
                zorder=0.9 if beneath else 1,
                linewidths=0,
                rasterized=True,
                **style.series_marks(split.groups[numbers[i]].colour if numbers[i] >= 0 else None),
            )


def _key_labels(canvas: Canvas, split: Split) -> list[str]:
    if split.name is None:
        return []
    most = 17 if canvas.narrow else 28
    return [f"{style.label(g.label, most)} ({share_text(g.share)} of rows)" for g in split.groups]


def _key(ax: Axes, view: View, canvas: Canvas, split: Split) -> None:
    """Add a legend of the groups, if the rows are split by an attribute."""
    if split.name is not None:
        omitted = f" ({split.n_omitted:,} too small to show)" * (split.n_omitted > 0)
        name = view.result.provenance.codebook.label(split.name)
        title = style.label(name, 22 if omitted and canvas.narrow else 40) + omitted
        canvas.key(ax, style.group_handles(split.groups), _key_labels(canvas, split), title)
