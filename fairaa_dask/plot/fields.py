"""`maps` draws the archetypes of gridded data on their grid."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from fairaa_dask.errors import InputError
from fairaa_dask.numerics.kernels import KernelSpace
from fairaa_dask.plot import style
from fairaa_dask.plot.style import Canvas, styled
from fairaa_dask.plot.view import View

_EASTWARD = ("lon", "longitude", "x")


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
    values, archetypes = _values(view, field, at, anomaly), view.shown_archetypes
    axes = _axes(canvas, ax, len(archetypes), values.shape[1:])
    finite = values.values[np.isfinite(values.values)]
    low, high = np.quantile(finite, [0.002, 0.998]) if finite.size else (0.0, 1.0)
    reach = max(-low, high) or 1.0
    norm = Normalize(-reach, reach) if anomaly else Normalize(low, high)
    for panel, k in zip(axes, archetypes, strict=True):
        if values.ndim == 2:
            panel.plot(_places(values, 1), values.values[k], color=style.archetype_colour(k))
            panel.update_datalim([(_places(values, 1)[0], y) for y in (norm.vmin, norm.vmax)])
        else:
            mesh = _map(panel, values[k], norm, "RdBu_r" if anomaly else "viridis")
        title = f"archetype {k} ({style.percent(view.result.usage[k])})"
        panel.set_title(title, color=style.archetype_colour(k), size=9.5)
        panel.tick_params(labelsize=7.5)
    _name_axes(axes, values)
    meaning = canvas.wrapped(f"{_meaning(values, anomaly)}.{view.which_archetypes}".rstrip("."))
    if values.ndim == 2 and ax is None:
        style.note(axes[-1], canvas, meaning)
    elif values.ndim == 2:
        axes[-1].set_xlabel(f"{axes[-1].get_xlabel()}\n{meaning}")
    else:
        near = ax if isinstance(ax, Axes) else list(axes)
        axes[0].figure.colorbar(
            mesh, ax=near, location="bottom", extend="both", aspect=45, pad=0.04, label=meaning
        )
    return axes


def _values(view: View, field: str | None, at: Mapping[str, Any], anomaly: bool) -> xr.DataArray:
    """Return one field's archetypes, over (archetype, up, across) or (archetype, across)."""
    known, space = view.mapped_fields, view.result.model.space
    if not known or view.grid is None:
        raise InputError("This model was not fitted to a grid. For a table, use profiles.")
    if field not in (None, *known):
        raise InputError(f"The grid has no field {field!r}; it has {known}.")
    mean = (space.inputs if isinstance(space, KernelSpace) else space).centre
    values = view.grid.maps(view.result.archetypes - anomaly * mean)[field or known[0]]
    try:
        values = values.sel(at)
    except (KeyError, ValueError) as error:
        raise InputError(f"Cannot select {dict(at)} of {values.name!r}: {error}") from None
    if values.ndim < 2 or "archetype" not in values.dims:
        raise InputError(f"Selecting {dict(at)} leaves nothing to map.")
    values = values.isel(dict.fromkeys(values.dims[1:-2], 0))
    sideways = values.ndim == 3 and str(values.dims[1]).lower() in _EASTWARD
    return values.transpose("archetype", *values.dims[:0:-1]) if sideways else values


def _axes(canvas: Canvas, ax: Any, count: int, shape: tuple[int, ...]) -> np.ndarray:
    """Return `count` Axes for maps of this shape: new ones, insets of `ax`, or its entries."""
    columns = min(count, 2 if count == 4 or canvas.narrow else 3 if count <= 9 else 4)
    rows = -(-count // columns)
    if ax is None:
        slope = np.clip(shape[0] / shape[1], 0.45, 1.2) if len(shape) == 2 else 0.55
        width = min(canvas.width, 4.2 * columns)
        figure = canvas.figure(rows * (slope * (width / columns - 0.4) + 0.55) + 0.9, width)
        return np.array([figure.add_subplot(rows, columns, i + 1) for i in range(count)])
    if isinstance(ax, Axes):
        ax.set_axis_off()
        corners = [(i % columns + 0.1, rows - 0.88 - i // columns) for i in range(count)]
        boxes = [(x / columns, y / rows, 0.85 / columns, 0.62 / rows) for x, y in corners]
        return np.array([ax.inset_axes(box) for box in boxes])
    if np.size(ax) < count:
        raise InputError(f"ax holds {np.size(ax)} Axes, and there are {count} archetypes to map.")
    return np.array([style.without_maths(each) for each in np.ravel(ax)[:count]])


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
    ax.set_facecolor(style.FAINT)  # what shows through masked cells
    across, up = _places(values, 1), _places(values, 0)
    if values.dims[0] not in values.coords and not any(c.ndim == 2 for c in values.coords.values()):
        ax.invert_yaxis()  # with no coordinates it is an image, whose first row is at the top
    return ax.pcolormesh(
        across, up, values.values, norm=norm, cmap=colours, shading="nearest", rasterized=True
    )


def _name_axes(axes: np.ndarray, values: xr.DataArray) -> None:
    axes[-1].set_xlabel(style.label(values.dims[-1]), size=8.5)
    if values.ndim == 3:
        axes[0].set_ylabel(style.label(values.dims[1]), size=8.5)


def _meaning(values: xr.DataArray, anomaly: bool) -> str:
    """Label the colour scale with the field, the selection and the units."""
    text = style.label(values.attrs.get("long_name", values.name), 50)
    for name, coord in values.coords.items():
        text += f" at {style.label(name)} = {style.label(coord.values)}" * (coord.ndim == 0)
    units = f" ({style.label(values.attrs['units'])})" if "units" in values.attrs else ""
    return f"{text}{', less the mean' * anomaly}{units}"
