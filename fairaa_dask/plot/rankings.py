"""`associations` draws what `describe` found: each archetype's leading variables, or its map."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from fairaa_dask.errors import InputError
from fairaa_dask.fit.descriptions.numbers import decimals_for, pair_texts
from fairaa_dask.interpretation.associations import fields_of, of_field
from fairaa_dask.plot import fields, style
from fairaa_dask.plot.colours import archetype_colour
from fairaa_dask.plot.layout import Heading, subplots
from fairaa_dask.plot.style import Canvas, styled
from fairaa_dask.plot.view import MOST_ARCHETYPES

VARIABLES_SHOWN = 8
"""Each archetype lists this many variables by default. More make a taller figure."""

_STATISTICS = ("correlation", "mean")


def associations(
    described: xr.Dataset,
    *,
    top: int = VARIABLES_SHOWN,
    bottom: int = 0,
    field: str | None = None,
    at: Mapping[str, Any] | None = None,
    statistic: str = "correlation",
    ax: Axes | Sequence[Axes] | np.ndarray | None = None,
) -> np.ndarray:
    """Plot the variables that rise most with each archetype's share, or for a grid, their maps.

    A bar is the correlation. Beside it stand the archetype's mean and that of all rows.

    Parameters
    ----------
    described : xarray.Dataset
        What `describe` returned, or a selection of it.
    top, bottom : int, default 8 and 0
        How many of the highest positive correlations to show, and of the lowest negative ones.
    field : str, optional
        Of a grid with several variables, the one to map. By default, the first.
    at : dict, optional
        Of a grid, a selection along further dimensions. By default, the first entry of each.
    statistic : {"correlation", "mean"}, default "correlation"
        What a map shows. "mean" is the archetype's mean less that of all rows.
    ax : matplotlib.axes.Axes or a sequence of them, optional
        One Axes to divide, or one for each archetype. By default, a new figure is made.

    Returns
    -------
    ndarray of matplotlib.axes.Axes
        One for each archetype shown.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask import AA, describe, plot
    >>> X = np.random.default_rng(0).dirichlet([0.3] * 3, 200)
    >>> model = AA(3, random_state=0).fit(X)
    >>> len(plot.associations(describe(model, X**2)))
    3
    """
    return draw_associations(described, Canvas(), top, bottom, field, at, statistic, ax)


@styled()
def draw_associations(
    described: xr.Dataset,
    canvas: Canvas,
    top: int = VARIABLES_SHOWN,
    bottom: int = 0,
    field: str | None = None,
    at: Mapping[str, Any] | None = None,
    statistic: str = "correlation",
    ax: Any = None,
) -> np.ndarray:
    """Draw the plot of `associations` on a canvas, or on `ax` if that is given."""
    if statistic not in _STATISTICS:
        raise InputError(f"statistic must be 'correlation' or 'mean', not {statistic!r}.")
    if (
        not all(isinstance(n, int | np.integer) and n >= 0 for n in (top, bottom))
        or not top + bottom
    ):
        raise InputError(f"top and bottom are counts, not both 0; they are {top!r} and {bottom!r}.")
    found = _of_field(described, field)
    K, found = found.sizes["archetype"], found.isel(archetype=slice(MOST_ARCHETYPES))
    which = f" The first {MOST_ARCHETYPES} of {K} archetypes." * (K > MOST_ARCHETYPES)
    numbers = found["archetype"].values.tolist()
    names = np.ravel(found["archetype_name"]) if "archetype_name" in found.coords else None
    titles = [
        Heading(k, f"Archetype {k}" if names is None else names[i]) for i, k in enumerate(numbers)
    ]
    if found["correlation"].dims != ("archetype", "variable"):
        return _maps(found, canvas, ax, titles, at or {}, statistic, which)
    if field or at or statistic != "correlation":
        raise InputError("field, at and statistic are for maps, and these variables are no grid.")
    return _lists(found, canvas, ax, titles, top, bottom, which)


def _of_field(described: Any, field: str | None) -> xr.Dataset:
    """Return the correlation, mean and overall mean of one field, with "archetype" first."""
    known = fields_of(described)
    if field is not None and known != [None] and field not in known:
        raise InputError(f"There is no field {field!r}; there are {known}.")
    field = field if field in known else known[0]
    found = of_field(described, field)[[*_STATISTICS, "overall"]].assign_attrs(field=field)
    # Selecting one variable or one archetype drops its dimension.
    if "variable" in found.coords and "variable" not in found.dims:
        found = found.expand_dims("variable")
    if "archetype" not in found.dims:
        found = found.expand_dims("archetype").assign(overall=found["overall"].variable)
    return found.transpose("archetype", ...)


def _maps(
    found: xr.Dataset,
    canvas: Canvas,
    ax: Any,
    titles: Sequence[Heading],
    at: Mapping[str, Any],
    statistic: str,
    which: str,
) -> np.ndarray:
    """Draw each archetype's correlation with every grid point, or its mean less the overall one."""
    values = (
        found["correlation"] if statistic == "correlation" else found["mean"] - found["overall"]
    )
    values = values.rename(found.attrs["field"] or "each grid point").assign_attrs(
        found["mean"].attrs
    )
    values = fields.selected(values, at)
    meaning = f"Correlation of {fields.field_name(values)} with the archetype's share"
    if statistic == "mean":
        meaning = f"The archetype's mean of {fields.scale_label(values, anomaly=True)}"
    return fields.draw_fields(canvas, ax, values, titles, f"{meaning}.{which}", diverging=True)


def _lists(
    found: xr.Dataset,
    canvas: Canvas,
    ax: Any,
    titles: Sequence[Heading],
    top: int,
    bottom: int,
    which: str,
) -> np.ndarray:
    """Draw each archetype's leading variables as bars."""
    correlations, means, overall = (found[x].values for x in (*_STATISTICS, "overall"))
    names, labels = found["variable"].values, found.get("label", found["variable"]).values
    chosen = [_leading(row, top, bottom) for row in correlations]
    rows = max(1, *map(len, chosen))
    text = (
        "A bar is the variable's correlation with the archetype's share of a row. Beside it is the "
        f"archetype's mean, in which rows count by that share, and the mean of all rows.{which}"
    )
    extra = 0.2 + 0.16 * len(canvas.wrapped(text, 4.2 * len(titles)).splitlines())
    axes = subplots(canvas, ax, titles, inches=0.21 * rows + 0.25, extra=extra, listing=True)
    largest = max(np.abs(correlations[i, own]).max(initial=0) for i, own in enumerate(chosen))
    end = next((end for end in (0.1, 0.2, 0.5) if largest <= end), 1.0)
    for i, (panel, own) in enumerate(zip(axes, chosen, strict=True)):
        lines = [_line(names[j], labels[j], means[:, j], i, overall[j]) for j in own]
        _list(panel, archetype_colour(titles[i].k), correlations[i, own], lines)
        ticks = [-end, 0, end] if bottom else [0, end / 2, end]
        panel.set(xlim=(ticks[0], end), ylim=(rows - 0.4, -0.6))
        panel.set_xticks(ticks, [f"{tick:g}".replace("-", "−") for tick in ticks])
    if ax is None:
        style.note(axes[-1], canvas, text)
    else:
        axes[-1].set_xlabel("correlation")
    return axes


def _leading(correlations: np.ndarray, top: int, bottom: int) -> np.ndarray:
    """Return the positions of the highest positive and the lowest negative values, falling."""
    order = np.argsort(-correlations, kind="stable")
    rising, falling = order[correlations[order] > 0], order[correlations[order] < 0]
    return np.r_[rising[:top], falling[::-1][:bottom][::-1]]


def _list(
    ax: Axes, colour: str, correlations: np.ndarray, lines: Sequence[tuple[str, str]]
) -> None:
    """Draw one archetype's bars, each between its variable's name and its means."""
    ax.barh(range(len(lines)), correlations, 0.68, color=colour)
    style.name_rows(ax, range(len(lines)), [name for name, _ in lines])
    look: dict[str, Any] = {"va": "center_baseline", "size": 8, "color": style.MUTED}
    for place, (_, means) in enumerate(lines):
        ax.text(1.03, place, means, transform=ax.get_yaxis_transform(), **look)
    if not lines:
        ax.text(0.5, 0.5, "no variable", ha="center", transform=ax.transAxes, **look)
    ax.set_facecolor(style.PALE)
    ax.tick_params(labelsize=8.5)


def _line(variable: Any, label: Any, means: np.ndarray, k: int, overall: float) -> tuple[str, str]:
    """Return a variable's label, and archetype k's mean of its K `means` beside the overall one."""
    name = variable if isinstance(variable, str) else f"variable {variable}"
    # `describe` names a category "column=label".
    is_share = bool("=" in name and np.nanmax(np.abs(means - 0.5)) <= 0.5 + 1e-9)
    spread = np.nanmax(np.abs(means - overall)) / 2
    decimals = 0 if is_share or not spread else decimals_for(spread)
    own, of_all = pair_texts(float(means[k]), float(overall), decimals, shares=is_share)
    name = name.replace("=", ": ", int(is_share)) if label == variable else label
    return style.label(name, 28), f"{own} (all: {of_all})"
