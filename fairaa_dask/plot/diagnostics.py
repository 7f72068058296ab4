"""These plots judge models: convergence, a sweep's elbow and trade-off, and the audit's scores."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from fairaa_dask.errors import InputError, InputTypeError
from fairaa_dask.evaluation.choosing import explained_before_hiding, hides
from fairaa_dask.evaluation.table import STRENGTHS, left_out_note
from fairaa_dask.plot import style
from fairaa_dask.plot.style import Canvas, styled
from fairaa_dask.plot.view import View, is_name
from fairaa_dask.records.audit import BALANCED_ACCURACY, AttributeAudit, Audit

_RESOLUTION = 1e-4
"""Relative changes in the objective below this are drawn flat, so that rounding does not show."""

_MOST_CURVES = 7
"""The trade-off shows this many values of K at most, so that their labels have room."""

STRENGTH_WORDS = {"fairness": "fairness", "lam": "penalty λ", "max_leak": "allowed leak"}

_SOURCES = {
    "from the mixtures": {"color": style.INK, "marker": "o"},
    "from a plain fit": {"color": "#8a949e", "marker": "o"},
    "from the data": {"color": "#8a949e", "marker": "s", "markerfacecolor": "white"},
}
_BAND = 3.2
"""An attribute's height in the audit's plot, in rows: two for scores, and room for a heading."""


def convergence(model: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the objective after each iteration over all rows, relative to its final value.

    Parameters
    ----------
    model : AA, FairAA, KernelAA or FairKernelAA
        A fitted or loaded estimator.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask import AA, plot
    >>> X = np.random.default_rng(0).dirichlet([0.3] * 3, 200)
    >>> model = AA(3, random_state=0).fit(X)
    >>> ax = plot.convergence(model)
    """
    return draw_convergence(View.of(model), Canvas(ax))


def elbow(sweep: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Plot the unexplained variance against K for each strength, and ring each curve's elbow.

    For models that hide the attribute it is the variance at ZS = 0, by which K is chosen.

    Parameters
    ----------
    sweep : Sweep
        What `sweep` returned, or a selection of it.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask import plot, sweep
    >>> X = np.random.default_rng(0).dirichlet([0.3] * 3, 200)
    >>> result = sweep(X, k=range(1, 5), stability=0, random_state=0)
    >>> ax = plot.elbow(result)
    """
    return draw_elbow(checked_sweep(sweep), Canvas(ax))


def tradeoff(sweep: xr.Dataset, *, attribute: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot explained variance against leakage, as a curve through the strengths for each K.

    Leakage is the better classifier's score or, in a sweep that was not audited, the group gap.
    In a sweep over `max_leak` it is the best possible classifier's expected score on new rows.
    For a model that hides the attribute it is the fit's own figure, of held-out rows.

    Parameters
    ----------
    sweep : Sweep
        What `sweep` returned, or a selection of it.
    attribute : str, optional
        The sensitive attribute to show. By default, the first.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask import plot, sweep
    >>> X = np.random.default_rng(0).dirichlet([0.3] * 3, 200)
    >>> z = X[:, 0] > 0.3
    >>> result = sweep(X, 3, sensitive_features=z, fairness=[0, 1], stability=0, random_state=0)
    >>> ax = plot.tradeoff(result)
    """
    return draw_tradeoff(checked_sweep(sweep), Canvas(ax), attribute)


def audit(subject: Any, *, ax: Axes | None = None) -> Axes:
    """Plot how well each classifier predicts each attribute from S and X, with 95% intervals.

    Parameters
    ----------
    subject : Audit or estimator
        An audit, or a model that has had one.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask import AA, audit, plot
    >>> X = np.random.default_rng(0).dirichlet([0.3] * 3, 200)
    >>> model = AA(3, random_state=0).fit(X)
    >>> found = audit(model, X, sensitive_features=X[:, 0] > 0.3)
    >>> ax = plot.audit(found)
    """
    found = subject if isinstance(subject, Audit) else View.of(subject).result.audit
    if found is None:
        raise InputError("This model has no audit: call audit(model, X, sensitive_features=...).")
    return draw_audit(found, Canvas(ax))


def strength_of(sweep: xr.Dataset) -> str:
    """Return the name of a sweep's second dimension, such as "fairness"."""
    return next(name for name in STRENGTHS if name in sweep.dims)


def strength_name(value: float) -> str:
    """Return a strength as a label. Infinity is not called exact, as a blind model's gap stays."""
    return {0.0: "0 (plain)", np.inf: "∞ (strongest)"}.get(value, f"{value:g}")


def has_scores(found: Audit) -> bool:
    """Tell whether any attribute had enough rows to be scored, so that there is a chart to draw."""
    return any(attribute.on_S for attribute in found.attributes)


@styled()
def draw_convergence(view: View, canvas: Canvas) -> Axes:
    """Draw the plot of `convergence` on a canvas."""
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
    ax.yaxis.set_major_formatter(style.as_percent)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="iteration over all rows", ylabel="objective above final")
    ax.set_xlim(0.5, len(loss) + 0.5)
    ax.set_title("Converged" if outcome.converged else "Stopped before it converged")
    return ax


@styled()
def draw_elbow(sweep: xr.Dataset, canvas: Canvas) -> Axes:
    """Draw the plot of `elbow` on a canvas."""
    strength, ks = strength_of(sweep), sweep["k"].values
    names = [strength_name(value) for value in sweep[strength].values]
    ax = canvas.axes(3.2 + canvas.key_height(names), 6.4)
    errors = 1 - explained_before_hiding(sweep).transpose(strength, "k").values
    elbows = np.broadcast_to(sweep["elbow_k"].values, len(names))
    lines = [ax.plot(ks, row, **style.series_marks(i), ms=5)[0] for i, row in enumerate(errors)]
    for row, k in zip(errors, elbows, strict=True):
        ax.plot(ks[ks == k], row[ks == k], "o", ms=14, mfc="none", mec=style.INK)
    ringed = " (a ring marks the elbow)" * bool(np.isin(elbows, ks).any())
    before = ",\nbefore the attribute is hidden" * hides(sweep)
    ax.set(xlabel=f"archetypes, K{ringed}", ylabel=f"variance not explained{before}")
    ax.set_ylim(bottom=0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(style.as_percent)
    if len(lines) > 1:
        canvas.key(ax, lines, names, STRENGTH_WORDS[strength])
    return ax


@styled()
def draw_tradeoff(sweep: xr.Dataset, canvas: Canvas, attribute: str | None = None) -> Axes:
    """Draw the plot of `tradeoff` on a canvas."""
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
    ax.yaxis.set_major_formatter(style.as_percent)
    ax.set_ylabel("explained variance")
    labelled = f"Points are labelled with their {STRENGTH_WORDS[strength]}."
    ax.set_xlabel(canvas.wrapped(f"{meaning}. {labelled} {left_out_note(sweep)}".rstrip(), 6.4))
    canvas.key(ax, lines, names)
    return ax


@styled()
def draw_audit(found: Audit, canvas: Canvas) -> Axes:
    """Draw the plot of `audit` on a canvas."""
    scored = [attribute for attribute in found.attributes if attribute.on_S]
    others = [style.label(each.name) for each in found.attributes if not each.on_S]
    too_few = f"Too few rows to judge {', '.join(others)}." * bool(others)
    if not scored:
        ax = canvas.axes(0.8, 6.8)
        ax.text(0.5, 0.5, canvas.wrapped(too_few, 6.8), color=style.MUTED, ha="center", va="center")
        ax.set_axis_off()
        return ax
    plain = any(attribute.on_plain for attribute in scored)
    sources = {name: marks for name, marks in _SOURCES.items() if plain or "plain" not in name}
    ax = canvas.axes(1.95 * len(scored) + 0.55 + canvas.key_height(list(sources)), 6.8)
    for number, attribute in enumerate(scored):
        _attribute_scores(ax, canvas, attribute, number * _BAND)
    places = [number * _BAND + row for number in range(len(scored)) for row in range(2)]
    style.name_rows(ax, places, ["linear\nclassifier", "tree\nclassifier"] * len(scored))
    ax.set_ylim(places[-1] + 0.9, -1.3)
    start = ax.dataLim.x0 - 0.07
    ax.set_xticks(np.arange(0, 1.01, 0.1 if start > 0.3 and not canvas.narrow else 0.25))
    ax.set_xlim(start, 1 + 0.1 * (1 - start))
    measures = " or ".join(dict.fromkeys(attribute.measure for attribute in scored))
    text = f"{measures} on held-out rows; 1 is perfect. {too_few}".rstrip()
    undrawn = [each for each in scored if each.deciding]
    text += "".join(f" Not drawn is {each.finding}: {each.comparison}." for each in undrawn)
    ax.set_xlabel(canvas.wrapped(text if others or undrawn else text.rstrip("."), 5.8))
    handles = [Line2D([], [], **marks) for marks in sources.values()]  # type: ignore[arg-type]
    canvas.key(ax, handles, list(sources))
    return ax


def checked_sweep(sweep: Any) -> xr.Dataset:
    """Raise unless this is a sweep, and return it with both its dimensions."""
    if not isinstance(sweep, xr.Dataset) or "explained_variance_ratio" not in sweep:
        raise InputTypeError(f"This plot needs a sweep, not a {type(sweep).__name__}.")
    # Selecting one K or one strength drops its dimension.
    return sweep.expand_dims([d for d in ("k", *STRENGTHS) if d in sweep and d not in sweep.dims])


def _leakage(sweep: xr.Dataset, attribute: str | None) -> tuple[xr.DataArray, str, float | None]:
    """Return each model's leakage, the axis's label, and the chance level if there is one."""
    if "attribute" in sweep.dims:
        known = sweep["attribute"].values.tolist()
        if not is_name(attribute) or attribute not in (None, *known):
            given = repr(attribute) if is_name(attribute) else "for each row"
            raise InputError(f"The sweep has no attribute {given}. Name one of {known}.")
        sweep = sweep.isel(attribute=0 if attribute is None else known.index(attribute))
    if "leak_expected" in sweep:
        # The audit's scores would flatter these models: their leaves balance the fitted rows.
        meaning = "the best classifier's expected balanced accuracy on new rows (chance is dashed)"
        return sweep["leak_expected"], f"Leakage: {meaning}", 0.5
    if "linear_score" in sweep:
        scores = sweep["linear_score"].where(
            sweep["linear_score"] > sweep["trees_score"], sweep["trees_score"]
        )
        if scores.notnull().any():
            name, measure, chance = (
                sweep[each].values.flat[0] for each in ("attribute", "measure", "chance")
            )
            if hides(sweep) and measure == BALANCED_ACCURACY:
                # The audit's scores would flatter a mixer on the rows that it was learnt from.
                scores = scores.where(
                    sweep["leak_of"] != name, sweep["leak"] + sweep["leak_chance"]
                )
            meaning = f"the better classifier's {measure} (chance is dashed)"
            return scores, f"Leakage of {style.label(name)}: {meaning}", float(chance)
    if "group_gap" not in sweep:
        raise InputError("This sweep has no attribute, so it has no leakage to plot.")
    return sweep["group_gap"], "Leakage: the gap between the groups' mean mixtures", None


def _name_points(ax: Axes, xs: np.ndarray, ys: np.ndarray, strengths: np.ndarray) -> None:
    """Label each point with its strength, the extremes first, unless it would cover another."""
    blocks, taken = np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1), np.zeros((0, 2))
    for i in dict.fromkeys([0, len(strengths) - 1, *range(len(strengths))]):
        for place in np.column_stack([xs[:, i], ys[:, i]]):
            if np.isfinite(place).all() and (np.abs(taken - place) > 0.04 * blocks).any(1).all():
                text = strength_name(strengths[i]).split()[0]
                ax.annotate(text, tuple(place), (-3, 4), textcoords="offset points", ha="right")
                taken = np.vstack([taken, place])


def _attribute_scores(ax: Axes, canvas: Canvas, attribute: AttributeAudit, top: float) -> None:
    """Draw one attribute's scores and its chance level, from the row `top` down."""
    heading = style.label(attribute.name, 28 if canvas.narrow else 60)
    ax.text(0.01, top - 0.85, heading, weight="bold", transform=ax.get_yaxis_transform())
    assert attribute.chance is not None
    for row in (top, top + 1):
        ax.axhspan(row - 0.45, row + 0.45, color=style.PALE, lw=0, zorder=0)
    ax.plot([attribute.chance] * 2, [top - 0.55, top + 1.5], "--", color=style.MUTED, lw=0.9)
    ax.text(attribute.chance, top + 1.52, "chance", ha="center", va="top", color=style.MUTED)
    matrices = attribute.on_S, attribute.on_plain, attribute.on_X
    for scores, marks, shift in zip(matrices, _SOURCES.values(), (-0.27, 0, 0.27), strict=True):
        for row, score in enumerate((scores.linear, scores.trees) if scores else ()):
            y = top + row + shift
            ax.plot([score.low, score.high], [y, y], color=marks["color"], lw=2)
            ax.plot(score.value, y, **marks)  # type: ignore[arg-type]
            ax.annotate(
                f"{score.value:.2f}",
                (max(score.high, attribute.chance), y),
                (6, 0),
                textcoords="offset points",
                va="center_baseline",
                color=style.INK if scores is attribute.on_S else style.MUTED,
                size=8.5,
            )
