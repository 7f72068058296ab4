"""Curves: a fit's convergence, and a sweep's elbow and trade-off."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fairaa_dask.errors import InputError, InputTypeError
from fairaa_dask.evaluation.table import STRENGTHS
from fairaa_dask.plot import style
from fairaa_dask.plot.style import Canvas, styled
from fairaa_dask.plot.view import View

_RESOLUTION, _MOST_CURVES = 1e-4, 7


def convergence(model: Any, *, ax: Axes | None = None) -> Axes:
    """The objective after each iteration over all rows, relative to its final value."""
    return draw_convergence(View.of(model), Canvas(ax))


def elbow(sweep: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """The unexplained variance against K, a curve for each strength, with its elbow ringed."""
    return draw_elbow(_checked(sweep), Canvas(ax))


def tradeoff(sweep: xr.Dataset, *, attribute: str | None = None, ax: Axes | None = None) -> Axes:
    """Explained variance against leakage, a curve through the strengths for each K.

    Leakage is the better probe's score for `attribute`, by default the first. In a sweep that was
    not audited it is the group gap.
    """
    return draw_tradeoff(_checked(sweep), Canvas(ax), attribute)


def strength_of(sweep: xr.Dataset) -> str:
    return next(name for name in STRENGTHS if name in sweep.dims)


def strength_name(value: float) -> str:
    return {0.0: "0 (plain)", np.inf: "∞ (exact)"}.get(value, f"{value:g}")


def _as_percent(value: float, _: float) -> str:
    return f"{round(100 * value, 6) + 0:g}%"


def _checked(sweep: Any) -> xr.Dataset:
    if not isinstance(sweep, xr.Dataset) or "explained_variance_ratio" not in sweep:
        raise InputTypeError(f"This plot needs a sweep, not a {type(sweep).__name__}.")
    # Selecting one K or one strength drops its dimension.
    return sweep.expand_dims([d for d in ("k", *STRENGTHS) if d in sweep and d not in sweep.dims])


@styled()
def draw_convergence(view: View, canvas: Canvas) -> Axes:
    loss, outcome = view.result.loss, view.result.outcome
    excess = (loss - loss[-1]) / (max(loss[-1], 1e-8 * outcome.tss) or 1.0)
    ax = canvas.axes(2.6, 6.0)
    ax.axhline(0, color=style.FAINT, lw=0.8)
    marker = "o" if len(loss) <= 40 else ""
    ax.plot(np.arange(1, len(loss) + 1), excess, color=style.INK, marker=marker, markersize=5)
    if np.abs(excess).max() > 100 * _RESOLUTION:
        ax.set_yscale("symlog", linthresh=_RESOLUTION)
        ax.set_ylim(min(-0.3 * _RESOLUTION, 1.5 * excess.min()), max(_RESOLUTION, 2 * excess.max()))
    else:
        # Without a floor on the range, rounding noise would fill the picture.
        ax.update_datalim([(1, -0.3 * _RESOLUTION), (1, _RESOLUTION)])
        ax.autoscale_view()
    ax.yaxis.set_major_formatter(_as_percent)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="iteration over all rows", ylabel="objective above final")
    ax.set_xlim(0.5, len(loss) + 0.5)
    ax.set_title("Converged" if outcome.converged else "Stopped before it converged")
    return ax


@styled()
def draw_elbow(sweep: xr.Dataset, canvas: Canvas) -> Axes:
    strength, ks = strength_of(sweep), sweep["k"].values
    names = [strength_name(value) for value in sweep[strength].values]
    ax = canvas.axes(3.2 + canvas.key_height(names), 6.4)
    errors = 1 - sweep["explained_variance_ratio"].transpose(strength, "k").values
    elbows = np.broadcast_to(sweep["elbow_k"].values, len(names))
    lines = [ax.plot(ks, row, **style.series_marks(i), ms=5)[0] for i, row in enumerate(errors)]
    for row, k in zip(errors, elbows, strict=True):
        ax.plot(ks[ks == k], row[ks == k], "o", ms=14, mfc="none", mec=style.INK)
    ringed = " (a ring marks the elbow)" * bool(np.isin(elbows, ks).any())
    ax.set(xlabel=f"archetypes, K{ringed}", ylabel="variance not explained")
    ax.set_ylim(bottom=0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(_as_percent)
    if len(lines) > 1:
        canvas.key(ax, lines, names, strength)
    return ax


@styled()
def draw_tradeoff(sweep: xr.Dataset, canvas: Canvas, attribute: str | None = None) -> Axes:
    strength = strength_of(sweep)
    leakage, meaning, chance = _leakage(sweep, attribute)
    ks = sweep["k"].values
    ks = ks[np.unique(np.linspace(0, len(ks) - 1, _MOST_CURVES).round().astype(int))]
    names = [f"K = {k}" for k in ks]
    ax = canvas.axes(3.6 + canvas.key_height(names), 6.4)
    ax.axvline(chance or 0.0, color=style.MUTED, lw=0.8, linestyle="--")
    xs, ys = (
        values.sel(k=ks).transpose("k", strength).values
        for values in (leakage, sweep["explained_variance_ratio"])
    )
    lines = [
        ax.plot(x, y, **style.series_marks(i), ms=5)[0]
        for i, (x, y) in enumerate(zip(xs, ys, strict=True))
    ]
    ax.margins(0.12)
    ax.autoscale_view()
    _name_points(ax, xs, ys, sweep[strength].values)
    ax.yaxis.set_major_formatter(_as_percent)
    ax.set_ylabel("explained variance")
    ax.set_xlabel(canvas.wrapped(f"{meaning}. Points are labelled with their {strength}.", 6.4))
    canvas.key(ax, lines, names)
    return ax


def _leakage(sweep: xr.Dataset, attribute: str | None) -> tuple[xr.DataArray, str, float | None]:
    """Its values, its meaning, and the score of a guess if it is a probe's."""
    if "linear_score" in sweep:
        if "attribute" in sweep.dims:
            known = sweep["attribute"].values.tolist()
            if attribute not in (None, *known):
                raise InputError(f"The sweep has no attribute {attribute!r}; it has {known}.")
            sweep = sweep.isel(attribute=0 if attribute is None else known.index(attribute))
        scores = sweep["linear_score"].where(
            sweep["linear_score"] > sweep["trees_score"], sweep["trees_score"]
        )
        if scores.notnull().any():
            name, measure, chance = (
                sweep[each].values.flat[0] for each in ("attribute", "measure", "chance")
            )
            meaning = f"the better reader's {measure} (chance is dashed)"
            return scores, f"Leakage of {style.label(name)}: {meaning}", float(chance)
    if "group_gap" not in sweep:
        raise InputError("This sweep has no attribute, so it has no leakage to plot.")
    return sweep["group_gap"], "Leakage: the gap between the groups' mean mixtures", None


def _name_points(ax: Axes, xs: np.ndarray, ys: np.ndarray, strengths: np.ndarray) -> None:
    """Label each point with its strength, the extremes first, unless it would cover another."""
    spans, taken = np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1), np.zeros((0, 2))
    for i in dict.fromkeys([0, len(strengths) - 1, *range(len(strengths))]):
        for place in np.column_stack([xs[:, i], ys[:, i]]):
            if np.isfinite(place).all() and (np.abs(taken - place) > 0.04 * spans).any(1).all():
                text = strength_name(strengths[i]).split()[0]
                ax.annotate(text, tuple(place), (-3, 4), textcoords="offset points", ha="right")
                taken = np.vstack([taken, place])
