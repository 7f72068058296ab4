"""`held_out` draws the evidence for a choice of K."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fairaa_dask.errors import InputError
from fairaa_dask.evaluation.choosing import hides
from fairaa_dask.evaluation.suggestion import UNSTABLE
from fairaa_dask.evaluation.table import Sweep
from fairaa_dask.plot import style
from fairaa_dask.plot.diagnostics import STRENGTH_WORDS, checked_sweep, strength_name, strength_of
from fairaa_dask.plot.style import Canvas, styled

_TITLES = {
    "held_out_error": "Error on hidden values",
    "instability": "The least stable archetype's movement",
    "smallest_usage": "The least used archetype's share",
}
_SE = "held_out_se"

_HEIGHTS = (2.0, 1.05, 1.05)
"""The panels' heights in inches. The error decides, and the others qualify it."""


def held_out(sweep: xr.Dataset, *, ax: Axes | None = None) -> np.ndarray:
    """Plot the held-out error against K, with its standard error, and mark the suggested K.

    Below it are the least stable archetype's instability, if the sweep measured that,
    and the least used archetype's mean share of a row.

    Parameters
    ----------
    sweep : Sweep
        What `sweep` returned, or a selection of it.
    ax : matplotlib.axes.Axes, optional
        An Axes to divide. By default, a new figure is made.

    Returns
    -------
    ndarray of matplotlib.axes.Axes
        The panels, from the top.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask import plot, sweep
    >>> X = np.random.default_rng(0).dirichlet([0.3] * 3, 200)
    >>> result = sweep(X, k=range(1, 5), stability=0, random_state=0)
    >>> axes = plot.held_out(result)
    """
    return draw_held_out(sweep, Canvas(ax))


@styled()
def draw_held_out(sweep: xr.Dataset, canvas: Canvas) -> np.ndarray:
    """Draw the plot of `held_out` on a canvas."""
    figures = checked_sweep(sweep).sortby("k")
    if "held_out_error" not in figures:
        raise InputError(
            "This sweep has no held-out error, which needs a model without a kernel, two variables "
            "and 20 rows, and which early releases did not measure. Use elbow."
        )
    strength, ks = strength_of(figures), figures["k"].values
    rows = {x: figures[x].transpose(strength, "k").values for x in (*_TITLES, _SE) if x in figures}
    shown = [name for name in _TITLES if name in rows]
    names = [strength_name(value) for value in figures[strength].values]
    axes = _stack(canvas, len(shown), canvas.key_height(names) * (len(names) > 1))
    for ax, name in zip(axes, shown, strict=True):
        lines = [ax.plot(ks, x, **style.series_marks(i), ms=4)[0] for i, x in enumerate(rows[name])]
        ax.set_title(_TITLES[name], loc="left", size=9.5)
        ax.yaxis.set_major_formatter(style.as_percent)
        ax.tick_params(labelbottom=ax is axes[-1])
        if name == "instability":
            ax.axhline(UNSTABLE, color=style.MUTED, lw=0.9, linestyle=":")
        if name != "held_out_error":
            ax.set_ylim(0, 1.12 * ax.dataLim.y1)
    for line, error, spread in zip(lines, rows["held_out_error"], rows[_SE], strict=True):
        axes[0].errorbar(ks, error, spread, fmt="none", color=line.get_color(), capsize=2.5, lw=1)
    axes[0].margins(y=0.12)
    suggested = sweep.suggested_k if isinstance(sweep, Sweep) else None
    _mark(axes, suggested)
    axes[-1].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes[-1].set_xlabel("archetypes, K")
    text = "An error of 100% is no better than the means. Its bars are one standard error."
    if "instability" in rows:
        text += (
            " Under resampling an archetype moves this share of the way to its neighbour; above "
            "the dotted line it is unstable."
        )
    text += " All this is measured before the attribute is hidden." * hides(figures)
    if len(names) > 1:
        canvas.key(axes[0], lines, names, STRENGTH_WORDS[strength])
        axes[0].get_legend().set_bbox_to_anchor((0.5, 1.1))
        largest = strength_name(figures[strength].values.max())
        text += f" The suggestion is for {STRENGTH_WORDS[strength]} {largest}." * bool(suggested)
    if not canvas.ax:
        style.note(axes[-1], canvas, text)
    return axes


def _stack(canvas: Canvas, count: int, key_inches: float) -> Any:
    """Return so many Axes, one above the other, that share K."""
    heights = np.array(_HEIGHTS[:count])
    if canvas.ax is None:
        inches = heights.sum() + 0.35 * count + 1.1 + 0.4 * canvas.narrow + key_inches
        return canvas.figure(inches, 6.4).subplots(
            count, sharex=True, height_ratios=_HEIGHTS[:count]
        )
    canvas.ax.set_axis_off()
    slots = (heights + 0.5) / (heights + 0.5).sum()
    axes: list[Axes] = []
    for bottom, height in zip(1 - slots.cumsum(), heights / (heights + 0.5).sum(), strict=True):
        axes.append(canvas.ax.inset_axes((0, bottom, 1, height), sharex=next(iter(axes), None)))
    return np.array(axes)


def _mark(axes: np.ndarray, k: int | None) -> None:
    """Draw a line through all panels at the suggested K, if there is one."""
    if k is None:
        return
    for ax in axes:
        ax.axvline(k, color=style.MUTED, lw=0.9, linestyle="--", zorder=0)
    side = 1 if np.interp(k, axes[0].get_xlim(), [0, 1]) < 0.55 else -1
    axes[0].annotate(
        f"suggested: K = {k}",
        (k, 0.97),
        (5 * side, 0),
        xycoords=("data", "axes fraction"),
        textcoords="offset points",
        ha="left" if side > 0 else "right",
        va="top",
    )
