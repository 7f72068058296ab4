"""`series` draws each archetype's share of the rows against time, or another coordinate."""

from dataclasses import replace
from typing import Any

import matplotlib.dates
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.encoder.wording import shown
from fairaa_dask.inputs.times import time_labels
from fairaa_dask.plot import means, style
from fairaa_dask.plot.colours import archetype_colour
from fairaa_dask.plot.coordinates import ROW, Batch, Coordinate, coordinate_of, coordinates
from fairaa_dask.plot.style import Canvas, styled
from fairaa_dask.plot.view import View

_MOST_POINTS = 1000
"""About one for each column of pixels. More would only fill the picture with ink."""

_TICKS = 5
"""The most ticks that are labelled with whole dates."""

_PITCH = 1.55
"""The distance between two archetypes' strips, in strip heights. The excess holds a heading."""

_GAP_STEPS, _GAP_SHARE = 3, 0.02
"""The line breaks at a gap of more than so many usual steps and this share of the whole range."""


def series(
    model: Any, along: Any = None, *, sample_weight: Any = None, ax: Axes | None = None
) -> Axes:
    """Plot each archetype's share of the rows against time, or against any other coordinate.

    Rows that have the same value are averaged, and so are neighbours if there are over 1,000
    values. This reads all of S once, in bounded memory.

    Parameters
    ----------
    model : AA, FairAA, KernelAA or FairKernelAA
        A fitted or loaded estimator.
    along : str or array-like of shape (n,), optional
        The name of a coordinate or index of the fitted rows, a part of a time such as
        "time.year", "sample" for the rows' numbers, or numbers or times of your own. A Series or
        a DataArray is matched to the rows by its index. By default, the rows' time, or else their
        only coordinate.
    sample_weight : array-like of shape (n,), optional
        The rows' weights, for rows that are averaged. By default they are the fit's, which a
        loaded model does not hold.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from fairaa_dask import AA, plot
    >>> X = np.random.default_rng(0).dirichlet([0.3] * 3, 200)
    >>> model = AA(3, random_state=0).fit(pd.DataFrame(X, pd.date_range("2020", periods=200)))
    >>> ax = plot.series(model)
    """
    return draw_series(View.of(model, weights=sample_weight), Canvas(ax), along)


@styled()
def draw_series(view: View, canvas: Canvas, along: Any = None) -> Axes:
    """Draw the plot of `series` on a canvas."""
    view.need_mixtures()
    axis = _axis(view, along)
    found, archetypes = (
        means.binned(view.result, [axis], _MOST_POINTS, view.weights),
        view.shown_archetypes,
    )
    ax = canvas.axes((0.95 if len(archetypes) <= 8 else 0.7) * len(archetypes) + 0.95)
    x = _on_axis(ax, axis, found.positions[:, 0])
    gaps = _gaps(found.positions[:, 0])
    alone = np.flatnonzero(np.diff([0, *gaps, len(x)]) == 1)
    alone = np.array([0, *gaps])[alone]
    floors = -_PITCH * np.arange(len(archetypes))
    for floor, k in zip(floors, archetypes, strict=True):
        colour, shares = archetype_colour(k), floor + found.means[:, k]
        line = np.insert(x, gaps, x[gaps]), np.insert(shares, gaps, np.nan)
        ax.axhspan(floor, floor + 1, color=style.PALE, lw=0, zorder=0)
        ax.fill_between(*line, floor, color=colour, alpha=0.3, lw=0)
        ax.plot(*line, color=colour, lw=1.0)
        ax.scatter(x[alone], shares[alone], 9, colour, clip_on=False)
        name = style.label(view.result.labels[k], int(11 * canvas.width) - 10)
        ax.text(
            0, floor + 1.08, name, color=colour, weight="bold", transform=ax.get_yaxis_transform()
        )
    ax.set_yticks(np.add.outer(floors, [0, 1]).ravel(), ["0", "100%"] * len(floors), size=8)
    ax.set_ylim(floors[-1] - 0.06, 1.4)
    ax.tick_params(axis="y", length=0, labelcolor=style.MUTED)
    ax.spines[["left", "top", "right"]].set_visible(False)
    ax.margins(x=0.005)
    # On the user's Axes the note takes the place of the axis's label, so it must repeat that.
    name = f"{ax.get_xlabel()}. " * bool(canvas.ax and ax.get_xlabel())
    style.note(ax, canvas, name + _note(view, found))
    return ax


def _axis(view: View, along: Any) -> Coordinate:
    """Return the coordinate to plot against, as numbers."""
    if along is None:
        known = coordinates(view.result)
        if not view.series_axis and len(known) != 1:
            raise InputError(
                "The rows have no time, so say what to plot against: along takes a value for "
                f"each row, or one of {[*known, ROW]}."
            )
        along = view.series_axis or next(iter(known))
    axis = coordinate_of(view.result, along, "along")
    return axis if axis.is_number else _parsed(axis)


def _parsed(text: Coordinate) -> Coordinate:
    """Read text as dates, in which form a table's ID column holds them."""

    def seconds(batch: Batch) -> np.ndarray:
        values = pd.Series(text.values(batch).astype(object), dtype="string")
        times = pd.to_datetime(values, format="ISO8601", utc=True, errors="coerce")
        if len(bad := values[values.notna() & (times.isna() | ~values.str.match(r"\d{4}-\d\d"))]):
            raise InputError(
                f"A series needs numbers or dates such as 2024-01-31, not {shown(bad.iloc[0])}. "
                "Give along, or use composition for groups."
            )
        return (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()

    attrs = {"units": "seconds since 1970-01-01"}
    return replace(text, values=seconds, dtype=np.dtype(float), attrs=attrs)


def _on_axis(ax: Axes, axis: Coordinate, numbers: np.ndarray) -> np.ndarray:
    """Label the horizontal axis for this coordinate, and return where its `numbers` lie on it."""
    values, name = axis.decoded(numbers), "row" if axis.name == ROW else style.label(axis.name, 40)
    if values.dtype.kind == "M":
        locator = matplotlib.dates.AutoDateLocator(minticks=3, maxticks=8)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(matplotlib.dates.ConciseDateFormatter(locator))
        if len(values) <= _TICKS:  # other ticks would fall between the data's own times
            _tick_own_times(ax, values, values)
    elif values.dtype.kind == "O":
        return _on_calendar(ax, values)
    else:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=bool((values % 1 == 0).all())))
        ax.ticklabel_format(axis="x", useOffset=False, scilimits=(-4, 9))
        name += f" ({style.label(axis.attrs['units'])})" if "units" in axis.attrs else ""
    ax.set_xlabel("" if values.dtype.kind == "M" and name in ("time", "id") else name)
    return values


def _on_calendar(ax: Axes, times: np.ndarray) -> np.ndarray:
    """Place times of a calendar that Matplotlib lacks, such as one of 360 days, as years."""
    years, calendar = xr.DataArray(times).dt.decimal_year.values, times[0].calendar
    if several_years := bool(np.ptp(years) >= 3):
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        ax.xaxis.set_major_formatter("{x:.0f}")
    else:
        _tick_own_times(ax, years, times)
    ax.set_xlabel(f"{'year' if several_years else 'date'} ({calendar.replace('_', '-')} calendar)")
    return years


def _tick_own_times(ax: Axes, places: np.ndarray, times: np.ndarray) -> None:
    """Put ticks at a few of the data's times, and label them at its resolution."""
    step = -(-len(times) // _TICKS)
    labels = [text.replace(" ", "\n").split(".")[0] for text in time_labels(times[::step], times)]
    ax.set_xticks(places[::step], labels)


def _gaps(places: np.ndarray) -> np.ndarray:
    """Return the positions, among sorted `places`, of those that follow a gap."""
    if len(steps := np.diff(places)) == 0:
        return np.zeros(0, int)
    longest = max(_GAP_STEPS * np.median(steps), _GAP_SHARE * np.ptp(places))
    return 1 + np.flatnonzero(steps > longest)


def _note(view: View, found: means.Binned) -> str:
    text, rows = "Each archetype's share of a row.", int(found.counts.sum())
    if found.merged:
        text += f" The {rows:,} rows are averaged in {len(found.counts):,} bins of equal width."
    elif found.counts.max() > 1:
        text += f" The {rows:,} rows are averaged at each of their {len(found.counts):,} values."
    if left_out := view.result.outcome.n_samples - rows:
        text += f" Rows without a value are left out: {left_out:,}."
    return text + (view.weighting if found.counts.max() > 1 else "") + view.which_archetypes
