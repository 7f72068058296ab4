"""`composition` draws each group's mean mixture as a stacked bar."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fairaa_dask.errors import InputError
from fairaa_dask.fit.descriptions.numbers import share_text
from fairaa_dask.plot import style
from fairaa_dask.plot.colours import archetype_colour
from fairaa_dask.plot.means import Grouped
from fairaa_dask.plot.style import Canvas, styled
from fairaa_dask.plot.view import WEIGHTED, View

_MOST_BARS = 30
"""Beyond this many groups the smallest share a bar, so that the figure fits a page."""

_TOLD_BY_COLOUR = 7
"""More archetypes are hard to tell apart by colour alone, so the bars show their numbers."""

_CHARACTER_INCHES = 0.085
"""The room that a character takes in a bar. A share is written only where it fits."""


@dataclass(frozen=True, eq=False)
class _Bars:
    """The groups that get a bar."""

    title: str
    labels: list[str]
    shares: np.ndarray
    """Each group's share of all rows."""
    means: np.ndarray
    """Each group's mean of S, of shape (groups, K)."""
    overall: np.ndarray
    remark: str = ""

    def pooled(self) -> "_Bars":
        """Return at most `_MOST_BARS` bars, of which the last may hold all the smallest groups."""
        if len(self.labels) <= _MOST_BARS:
            return self
        by_size = np.argsort(-self.shares, kind="stable")
        kept, rest = np.sort(by_size[: _MOST_BARS - 1]), by_size[_MOST_BARS - 1 :]
        return _Bars(
            self.title,
            [*(self.labels[i] for i in kept), f"{len(rest):,} other groups"],
            np.r_[self.shares[kept], self.shares[rest].sum()],
            np.vstack([self.means[kept], np.average(self.means[rest], 0, self.shares[rest])]),
            self.overall,
            self.remark,
        )


def composition(
    model: Any, by: Any = None, *, sample_weight: Any = None, ax: Axes | None = None
) -> Axes:
    """Plot each group's mean mixture of archetypes as a stacked bar.

    An attribute of the fit needs no read. Any other groups read S once, in bounded memory.

    Parameters
    ----------
    model : AA, FairAA, KernelAA or FairKernelAA
        A fitted or loaded estimator.
    by : str or array-like of shape (n,), optional
        The name of a sensitive attribute or of a coordinate of the fitted rows, a part of a time
        such as "time.season", or a label for each row. A Series or a DataArray is matched to the
        rows by its index. By default, the first sensitive attribute.
    sample_weight : array-like of shape (n,), optional
        The rows' weights, for groups that are given as labels. By default they are the fit's,
        which a loaded model does not hold.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask import AA, plot
    >>> X = np.random.default_rng(0).dirichlet([0.3] * 3, 200)
    >>> model = AA(3, random_state=0).fit(X)
    >>> ax = plot.composition(model, by=np.where(X[:, 0] > 0.3, "high", "low"))
    """
    return draw_composition(View.of(model, weights=sample_weight), Canvas(ax), by)


@styled()
def draw_composition(view: View, canvas: Canvas, by: Any = None) -> Axes:
    """Draw the plot of `composition` on a canvas."""
    bars, archetypes = _bars(view, by).pooled(), view.shown_archetypes
    most = 16 if canvas.narrow else 34
    names = [
        f"{style.label(label, most)} ({share_text(share)})"
        for label, share in zip(bars.labels, bars.shares, strict=True)
    ]
    keys = view.names or {k: view.result.labels[k] for k in archetypes}
    ax = canvas.axes(0.3 * len(names) + 1.0 + 0.3 * canvas.narrow + canvas.names_height(keys))
    places, shares = np.r_[: len(names), len(names) + 0.4], np.vstack([bars.means, bars.overall])
    inches = canvas.width - 0.3 - 0.075 * max(map(len, names))
    left = np.zeros(len(places))
    for k in archetypes:
        colour = archetype_colour(k)
        drawn = ax.barh(places, shares[:, k], 0.78, left=left, color=colour, ec="white", lw=0.6)
        number = f"{k}: " * (view.K > _TOLD_BY_COLOUR)
        texts = [_fitting([f"{number}{x:.0%}", number[:-2]], x * inches) for x in shares[:, k]]
        ax.bar_label(drawn, texts, label_type="center", color="white", size=8)
        left = left + shares[:, k]
    style.name_rows(ax, places.tolist(), [*names, "all rows"])
    ax.set(xlim=(0, 1), ylim=(places[-1] + 0.6, -0.6), xticks=[], frame_on=False)
    canvas.names_key(ax, keys)
    group = f"by {style.label(bars.title, 40)}" if bars.title else "in each group"
    text = (
        f"The mean mixture {group}: each archetype's share of the group's average row. In brackets "
        "is the group's share of the rows."
    )
    style.note(ax, canvas, text + bars.remark + view.which_archetypes)
    return ax


def _fitting(texts: list[str], inches: float) -> str:
    return next((text for text in texts if _CHARACTER_INCHES * len(text) + 0.03 < inches), "")


def _bars(view: View, by: Any) -> _Bars:
    fitted = [attribute.name for attribute in view.result.attributes]
    if by is None and not fitted:
        raise InputError(
            "This model was fitted without an attribute, so give the groups: by takes a label for "
            "each row, or the name of a coordinate."
        )
    if by is None or (isinstance(by, str) and by in fitted):
        return _of_attribute(view, by or fitted[0])
    return _of_labels(view, view.grouped(by, "by"))


def _of_attribute(view: View, name: str) -> _Bars:
    """Return the means that the fit stored, which for a continuous attribute are by bands."""
    result = view.result
    place = [attribute.name for attribute in result.attributes].index(name)
    attribute, title = result.attributes[place], result.provenance.codebook.label(name)
    view.refuse_weights()
    if not attribute.groups:
        split = view.split(name)
        labels, shares = zip(*((group.label, group.share) for group in split.groups), strict=True)
        remark = " The bands' means are from a sample." * (not view.needed_summary().complete)
        found, remark = split.fitted.means, remark + WEIGHTED * result.weighted
        return _Bars(title, list(labels), np.array(shares), found, result.usage, remark)
    rows = sum(each.levels for each in result.attributes[:place]) + np.arange(attribute.levels)
    known = np.flatnonzero(~np.isnan(result.group_means[rows, 0]))
    if not len(known):
        raise InputError(f"Every group of {name!r} is too small for the fit to have kept its mean.")
    omitted = attribute.levels - len(known)
    return _Bars(
        title,
        [str(attribute.groups[code]) for code in known],
        result.group_shares[rows[known]],
        result.group_means[rows[known]],
        result.usage,
        f" Groups too small to show: {omitted:,}." * (omitted > 0) + WEIGHTED * result.weighted,
    )


def _of_labels(view: View, found: Grouped) -> _Bars:
    """Return the means of S by the labels that the user gave."""
    sums, counts, total = found.sums, found.counts, found.counts.sum()
    means, overall = sums / counts[:, None], sums.sum(axis=0) / total
    title = view.result.provenance.codebook.label(found.name)
    return _Bars(title, found.labels, counts / total, means, overall, view.weighting)
