"""`mixture_maps` draws S as maps, where the samples are grid points."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from fairaa_dask.errors import InputError
from fairaa_dask.plot import means, style
from fairaa_dask.plot.fields import draw_fields, headings
from fairaa_dask.plot.style import Canvas, styled
from fairaa_dask.plot.view import USAGE, View

_MOST_POINTS = 400
"""A map has at most this many points along a side, which is about one for each pixel."""

_EVEN = 0.1
"""Coordinates are evenly spaced if each step is this near to a multiple of the least, in steps."""


def mixture_maps(
    model: Any, *, sample_weight: Any = None, ax: Axes | Sequence[Axes] | np.ndarray | None = None
) -> np.ndarray:
    """Draw a map of each archetype's share, for a fit whose samples were grid points.

    Points that the fit dropped are grey. Any further sample dimension is averaged over, and so are
    neighbouring points if a side has over 400. This reads all of S once, in bounded memory.

    Parameters
    ----------
    model : AA, FairAA, KernelAA or FairKernelAA
        A fitted or loaded estimator with two or more `sample_dims`.
    sample_weight : array-like of shape (n,), optional
        The rows' weights, for rows that are averaged. By default they are the fit's, which a
        loaded model does not hold.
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
    >>> coords = {"month": range(12), "lat": range(0, 50, 10), "lon": range(0, 80, 10)}
    >>> rain = xr.DataArray(np.random.default_rng(0).random((12, 5, 8)), coords)
    >>> model = AA(2, random_state=0).fit(rain, sample_dims=("lat", "lon"))
    >>> len(plot.mixture_maps(model))
    2
    """
    return draw_mixture_maps(View.of(model, weights=sample_weight), Canvas(), ax)


@styled()
def draw_mixture_maps(view: View, canvas: Canvas, ax: Any = None) -> np.ndarray:
    """Draw the plot of `mixture_maps` on a canvas, or on `ax` if that is given."""
    view.need_mixtures()
    if not (axes := view.mapped_samples) or view.grid is None:
        raise InputError(
            "This plot needs samples that are the grid points of a map, as after a fit with "
            'sample_dims=("lat", "lon"). For samples in time use series, and for archetypes that '
            "are maps use maps."
        )
    dims, dropped = [axis.name for axis in axes], view.result.outcome.n_dropped > 0
    found = means.binned(view.result, axes, _MOST_POINTS, view.weights)
    sides = [_side(np.unique(centres), dropped) for centres in found.centres.T]
    up, across = map(np.searchsorted, sides, found.centres.T)
    shares = np.full((len(view.shown_archetypes), *map(len, sides)), np.nan)
    shares[:, up, across] = found.means[:, view.shown_archetypes].T
    values = xr.DataArray(shares, dict(zip(dims, sides, strict=True)), ("archetype", *dims))

    text = "Each archetype's share of a grid point"
    if others := [style.label(dim) for dim in view.grid.sample_dims if dim not in dims]:
        text += f", averaged over {' and '.join(others)}"
    text += "." + " Neighbouring points are averaged." * found.merged
    text += view.weighting if found.counts.max() > 1 else ""
    text += " Grey points have no data." * bool(np.isnan(shares).any())
    text += f" {USAGE}{view.which_archetypes}"
    panels = draw_fields(canvas, ax, values, headings(view), text, diverging=False, shares=True)
    if not any(axis.stored for axis in axes):
        for panel in panels:
            panel.invert_yaxis()  # with no coordinates it is an image, whose first row is on top
    return panels


def _side(centres: np.ndarray, dropped: bool) -> np.ndarray:
    """Add to a side's sorted centres those that an even spacing lacks, so that they stay blank.

    A whole line of points is absent if the fit dropped it, or if longitudes pass through 360.
    """
    if len(gaps := np.diff(centres)) < 2:
        return centres
    steps = np.round(gaps / gaps.min())
    even = np.abs(gaps / np.median(gaps[steps == 1]) - steps).max() < _EVEN
    if not even or not (dropped or np.count_nonzero(steps > 1) == 1):
        return centres
    beside = [(centres[:-1] + gaps / steps)[steps > 1], (centres[1:] - gaps / steps)[steps > 2]]
    return np.sort(np.concatenate([centres, *beside]))
