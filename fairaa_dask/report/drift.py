"""The page on a comparison of new rows with a fit. Each picture sets their shares side by side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from fairaa_dask.evaluation.drift.findings import Compared, Drift, DriftCheck, Topic
from fairaa_dask.fit.descriptions.numbers import share_text
from fairaa_dask.plot import style
from fairaa_dask.plot.style import Canvas
from fairaa_dask.report.displays import render
from fairaa_dask.report.pictures import Picture, picture_of

_DRAWN_COLUMNS = 6
"""The columns that get a picture. Those that have changed come first."""
_BARS = 16
"""The most parts in one picture. Of more labels or groups, those that differ most are drawn."""
_FIT, _NEW, _CHANGED = "#aab3bd", "#0072b2", "#d55e00"


@dataclass(frozen=True)
class Pictured:
    """A check with its picture."""

    check: DriftCheck
    picture: Picture


def drift_page(drift: Drift, title: str | None, spell: Callable[[str], str]) -> str:
    """Return the HTML of the page."""

    def drawn(checks: Sequence[DriftCheck]) -> list[Pictured]:
        texts = (f"The shares of {x.name or 'the segments'}, in the fit and now" for x in checks)
        return [
            Pictured(x, picture_of(text, _draw, x)) for x, text in zip(checks, texts, strict=True)
        ]

    columns = sorted(drift.of(Topic.VALUES), key=lambda each: not each.drifted)
    return render(
        "drift.html",
        spell,
        title=title,
        identity=drift.identity,
        drift=drift,
        segments=drawn(drift.of(Topic.SEGMENTS)),
        groups=drawn(drift.of(Topic.GROUPS)[:_DRAWN_COLUMNS]),
        columns=drawn([each for each in columns if each.shares][:_DRAWN_COLUMNS]),
        all_columns=columns,
    )


@style.styled()
def _draw(check: DriftCheck, canvas: Canvas) -> Axes:
    """Draw a pair of bars for each segment, group, label or bin."""
    shares = _most_different(check.shares)
    ax = canvas.axes(0.55 + 0.3 * len(shares), 7.0)
    places, colours = np.arange(len(shares)), (_FIT, _CHANGED if check.drifted else _NEW)
    sides = ([x.fit or 0.0 for x in shares], [x.new or 0.0 for x in shares])
    for offset, values, colour in zip((-0.2, 0.2), sides, colours, strict=True):
        bars = ax.barh(places + offset, values, 0.4, color=colour)
        ax.bar_label(bars, [share_text(x) for x in values], padding=3, fontsize=7.5)
    names = [style.label(x.label, 20 if canvas.narrow else 36) for x in shares]
    style.name_rows(ax, places.tolist(), names)
    ax.set(ylim=(len(shares) - 0.5, -0.5), xticks=[], xmargin=0.12)
    ax.spines["bottom"].set_visible(False)
    canvas.key(ax, [Patch(color=x) for x in colours], ["the fit's rows", "the new rows"])
    return ax


def _most_different(shares: Sequence[Compared]) -> list[Compared]:
    differences = [abs((x.new or 0.0) - (x.fit or 0.0)) for x in shares]
    return [shares[i] for i in np.sort(np.argsort(differences)[-_BARS:])]
