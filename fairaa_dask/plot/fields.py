"""`maps` draws the archetypes of gridded data on their grid."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.ticker import FuncFormatter

from fairaa_dask.errors import InputError
from fairaa_dask.fit.descriptions import descriptions
from fairaa_dask.fit.descriptions.members import described_by_members
from fairaa_dask.fit.descriptions.numbers import share_text
from fairaa_dask.inputs.times import holds_times, time_labels
from fairaa_dask.numerics.kernels import KernelMap
from fairaa_dask.plot import style
from fairaa_dask.plot.colours import archetype_colour
from fairaa_dask.plot.layout import Heading, subplots
from fairaa_dask.plot.style import Canvas, styled
from fairaa_dask.plot.view import EASTWARD, USAGE, View

_TIME_TICKS = 3
"""The dates that fit along a panel."""


def maps(
    model: Any,
    *,
    field: str | None = None,
    at: Mapping[str, Any] | None = None,
    anomaly: bool = True,
    ax: Axes | Sequence[Axes] | np.ndarray | None = None,
) -> np.ndarray:
    """Draw a map of each archetype of gridded data, all on one colour scale.

    A field of one dimension is drawn as curves.

    Parameters
    ----------
    model : AA, FairAA, KernelAA or FairKernelAA
        A fitted or loaded estimator.
    field : str, optional
        The variable to map. By default, the first that lies on a grid.
    at : dict, optional
        A selection along further dimensions, as in `{"level": 500}`. By default, the first entry
        of each.
    anomaly : bool, default True
        Whether to subtract the data's mean.
    ax : matplotlib.axes.Axes or a sequence of them, optional
        One Axes to divide, or one for each archetype. By default, a new figure is made.

    Returns
    -------
    ndarray of matplotlib.axes.Axes
        One for each archetype shown.

    Examples
    --------
    >>> import numpy as np
    >>> import xarray as xr
    >>> from fairaa_dask import AA, plot
    >>> values = np.random.default_rng(0).random((50, 3, 4))
    >>> grid = xr.DataArray(values, dims=("time", "lat", "lon"), name="rain")
    >>> model = AA(2, random_state=0).fit(grid, sample_dims="time")
    >>> len(plot.maps(model))
    2
    """
    return draw_maps(View.of(model), Canvas(), field, at or {}, anomaly, ax)


@styled()
def draw_maps(
    view: View,
    canvas: Canvas,
    field: str | None,
    at: Mapping[str, Any],
    anomaly: bool = True,
    ax: Any = None,
) -> np.ndarray:
    """Draw the plot of `maps` on a canvas, or on `ax` if that is given."""
    values = _values(view, field, at, anomaly).isel(archetype=view.shown_archetypes)
    meaning = f"{scale_label(values, anomaly)}. {USAGE}{view.which_archetypes}"
    titles = headings(view)
    if described_by_members(view.result):
        texts = descriptions(view.result)
        titles = [replace(title, remark=texts[title.k].text) for title in titles]
    return draw_fields(canvas, ax, values, titles, meaning, diverging=anomaly)


def headings(view: View) -> list[Heading]:
    """Head each shown archetype's panel with its name and its mean share of a row."""
    labels, usage = view.result.labels, view.result.usage
    return [Heading(k, f"{labels[k]} ({share_text(usage[k])})") for k in view.shown_archetypes]


def draw_fields(
    canvas: Canvas,
    ax: Any,
    values: xr.DataArray,
    titles: Sequence[Heading],
    meaning: str,
    *,
    diverging: bool,
    shares: bool = False,
) -> np.ndarray:
    """Draw values over (archetype, up, across) as maps, or over (archetype, across) as curves.

    They share one scale, which `meaning` labels. That of `shares` runs from 0 to 100%.
    """
    if values.ndim == 3 and str(values.dims[1]).lower() in EASTWARD:
        values = values.transpose(values.dims[0], *values.dims[:0:-1])
    slope = np.clip(values.shape[1] / values.shape[2], 0.45, 1.2) if values.ndim == 3 else 0.55
    meaning = canvas.wrapped(meaning, 4.2 * len(titles))
    axes = subplots(canvas, ax, titles, slope=slope, extra=0.85 + 0.16 * meaning.count("\n"))
    norm = Normalize(0, 1) if shares else _scale(values.values, diverging)
    for panel, title, own in zip(axes, titles, values, strict=True):
        if values.ndim == 2:
            panel.plot(_places(own, 0), own.values, color=archetype_colour(title.k))
            panel.update_datalim([(_places(own, 0)[0], y) for y in (norm.vmin, norm.vmax)])
        else:
            colours = "YlGnBu" if shares else "RdBu_r" if diverging else "viridis"
            mesh = _map(panel, own, norm, colours)
        panel.tick_params(labelsize=7.5)
    _name_axes(axes, values, shared=ax is None and values.ndim == 3)
    if values.ndim == 2 and ax is None:
        style.note(axes[-1], canvas, meaning)
    elif values.ndim == 2:
        axes[-1].set_xlabel(f"{axes[-1].get_xlabel()}\n{meaning}")
    else:
        axes[0].figure.colorbar(
            mesh,
            ax=ax if isinstance(ax, Axes) else list(axes),
            location="bottom",
            extend="neither" if shares else "both",
            format=FuncFormatter(style.as_percent) if shares else None,
            shrink=0.92,
            aspect=45,
            pad=0.03,
            label=meaning,
        )
    return axes


def _scale(values: np.ndarray, diverging: bool) -> Normalize:
    """Return a colour scale that a few extreme grid points do not stretch."""
    finite = values[np.isfinite(values)]
    low, high = np.quantile(finite, [0.002, 0.998]) if finite.size else (0.0, 1.0)
    reach = max(-low, high) or 1.0
    return Normalize(-reach, reach) if diverging else Normalize(low, high)


def _values(view: View, field: str | None, at: Mapping[str, Any], anomaly: bool) -> xr.DataArray:
    """Return one field's archetypes, over "archetype" and one or two more dimensions."""
    known, feature_map = view.mapped_fields, view.result.model.feature_map
    if not known or view.grid is None:
        raise InputError("This model was not fitted to a grid. For a table, use profiles.")
    if field not in (None, *known):
        raise InputError(f"The grid has no field {field!r}; it has {known}.")
    mean = (feature_map.inputs if isinstance(feature_map, KernelMap) else feature_map).centre
    values = view.grid.maps(view.result.archetypes - anomaly * mean)[field or known[0]]
    return selected(values, at)


def selected(values: xr.DataArray, at: Mapping[str, Any]) -> xr.DataArray:
    """Select `at` from values over (archetype, ...), and leave at most two more dimensions."""
    try:
        values = values.sel(at)
    except (KeyError, ValueError) as error:
        raise InputError(f"Cannot select {dict(at)} of {values.name!r}: {error}") from None
    if values.ndim < 2 or "archetype" not in values.dims:
        raise InputError(f"Selecting {dict(at)} leaves nothing to map.")
    return values.isel(dict.fromkeys(values.dims[1:-2], 0))


def _places(values: xr.DataArray, axis: int) -> np.ndarray:
    """Return a dimension's coordinates if they are ordered numbers, or else its positions."""
    found = values[values.dims[axis]].values
    if found.dtype.kind in "iuf":
        steps = np.diff(found.astype(np.float64))
        if (steps > 0).all() or (steps < 0).all():
            return found
    return np.arange(len(found))


def _map(ax: Axes, values: xr.DataArray, norm: Normalize, colours: str) -> Any:
    """Draw one map, of dimensions (up, across), and return its mesh."""
    ax.set_facecolor(style.FAINT)  # what shows through masked grid points
    across, up = _places(values, 1), _places(values, 0)
    if values.dims[0] not in values.coords and not any(c.ndim == 2 for c in values.coords.values()):
        ax.invert_yaxis()  # with no coordinates it is an image, whose first row is at the top
    return ax.pcolormesh(
        across, up, values.values, norm=norm, cmap=colours, shading="nearest", rasterized=True
    )


def _name_axes(axes: np.ndarray, values: xr.DataArray, *, shared: bool) -> None:
    """Name the dimensions. Where the axes are `shared`, only the outer panels label their ticks."""
    across, up = (style.label(dim) for dim in (values.dims[-1], values.dims[1]))
    for axis, dim in zip(("xaxis", "yaxis"), values.dims[:0:-1], strict=False):
        if holds_times(times := values[dim].values):  # they are drawn at their positions
            places = np.arange(0, len(times), -(-len(times) // _TIME_TICKS))
            labels = [text.replace(" ", "\n") for text in time_labels(times[places], times)]
            for panel in axes:
                getattr(panel, axis).set_ticks(places, labels)
    if not shared:
        axes[-1].set_xlabel(across, size=8.5)
        axes[0].set_ylabel(up if values.ndim == 3 else "", size=8.5)
        return
    columns = axes[0].get_gridspec().ncols
    for i, panel in enumerate(axes):
        lowest, first = i + columns >= len(axes), i % columns == 0
        panel.tick_params(labelbottom=lowest, labelleft=first)
        panel.set_xlabel(across * lowest, size=8.5)
        panel.set_ylabel(up * first, size=8.5)


def field_name(values: xr.DataArray) -> str:
    """Name a field, with what was selected of it."""
    text = style.label(values.attrs.get("long_name", values.name), 50)
    for name, coord in values.coords.items():
        if coord.ndim == 0:
            value = coord.values.reshape(1)
            shown = time_labels(value)[0] if holds_times(value) else coord.values
            text += f" at {style.label(name)} = {style.label(shown)}"
    return text


def scale_label(values: xr.DataArray, anomaly: bool) -> str:
    """Label the colour scale with the field, the selection and the units."""
    units = f" ({style.label(values.attrs['units'])})" if "units" in values.attrs else ""
    return f"{field_name(values)}{', less the mean' * anomaly}{units}"
