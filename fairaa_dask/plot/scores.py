"""The audit's scores against chance."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from fairaa_dask.errors import InputError
from fairaa_dask.plot import style
from fairaa_dask.plot.style import Canvas, styled
from fairaa_dask.plot.view import View
from fairaa_dask.records.audit import AttributeAudit, Audit

_SOURCES = {
    "from the mixtures, S": {"color": style.INK, "marker": "o"},
    "from the data, X": {"color": "#8a949e", "marker": "s", "markerfacecolor": "white"},
}
_READERS, _BAND = ("linear reader", "tree reader"), 3.2


def audit(subject: Any, *, ax: Axes | None = None) -> Axes:
    """How well each probe tells each attribute from S and from X, with 95% intervals.

    `subject` is an audit, or a model that has had one.
    """
    found = subject if isinstance(subject, Audit) else View.of(subject).result.audit
    if found is None:
        raise InputError("This model has no audit: call audit(model, X, sensitive_features=...).")
    return draw_audit(found, Canvas(ax))


@styled()
def draw_audit(found: Audit, canvas: Canvas) -> Axes:
    count = len(found.attributes)
    ax = canvas.axes(1.45 * count + 0.55 + canvas.key_height(list(_SOURCES)), 6.8)
    for number, attribute in enumerate(found.attributes):
        _attribute(ax, canvas, attribute, number * _BAND)
    places = [number * _BAND + row for number in range(count) for row in range(2)]
    style.name_rows(ax, places, [name.replace(" ", "\n") for name in _READERS] * count)
    ax.set_ylim(places[-1] + 0.9, -1.3)
    ax.set_xlim(min(ax.get_xlim()[0], 0.0) - 0.01, 1.1)
    ax.set_xticks([tick / 4 for tick in range(5)])
    measures = dict.fromkeys(attribute.measure for attribute in found.attributes)
    ax.set_xlabel(canvas.wrapped(f"{' or '.join(measures)} on held-out rows; 1 is perfect"))
    handles = [Line2D([], [], **marks) for marks in _SOURCES.values()]  # type: ignore[arg-type]
    canvas.key(ax, handles, list(_SOURCES))
    return ax


def _attribute(ax: Axes, canvas: Canvas, attribute: AttributeAudit, top: float) -> None:
    heading = style.label(attribute.name, 28 if canvas.narrow else 60)
    ax.text(0.01, top - 0.85, heading, weight="bold", transform=ax.get_yaxis_transform())
    if not (attribute.on_S and attribute.on_X) or attribute.chance is None:
        ax.text(0.5, top + 0.5, attribute.verdict, color=style.MUTED, ha="center", va="center")
        return
    ax.plot([attribute.chance] * 2, [top - 0.55, top + 1.5], "--", color=style.MUTED, lw=0.9)
    ax.text(attribute.chance, top + 1.52, "chance", ha="center", va="top", color=style.MUTED)
    sources = zip((attribute.on_S, attribute.on_X), _SOURCES.values(), (-0.2, 0.2), strict=True)
    for probes, marks, shift in sources:
        for row, score in enumerate((probes.linear, probes.trees)):
            y = top + row + shift
            ax.plot([score.low, score.high], [y, y], color=marks["color"], lw=2)
            ax.plot(score.value, y, **marks)  # type: ignore[arg-type]
            ax.annotate(
                *(f"{score.value:.2f}", (max(score.high, attribute.chance), y), (6, 0)),
                textcoords="offset points",
                va="center_baseline",
                color=style.INK if probes is attribute.on_S else style.MUTED,
                size=8.5,
            )
