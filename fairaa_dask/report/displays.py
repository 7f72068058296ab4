"""What a notebook shows for a model, a sweep and an audit. None of them reads X or S."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from fairaa_dask.estimators.base import Archetypes
from fairaa_dask.evaluation.table import Sweep
from fairaa_dask.plot import style
from fairaa_dask.plot.view import View
from fairaa_dask.records.audit import Audit
from fairaa_dask.report import findings

# MERGED: The template engine. It escapes every value, so users' names and labels stay text.


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values).lstrip()


def figure(value: float) -> str:
    """A number as a person would write it, to about four digits. A year has no comma."""
    return f"{value:,.0f}" if 9999.5 <= abs(value) < 1e12 else f"{value + 0.0:.4g}"


def share(value: float) -> str:
    return f"{value:.1%}"


def gap(value: float) -> str:
    """A difference between two shares, in percentage points."""
    return "under 0.01 points" if value < 1e-4 else f"{100 * value:.{1 + (value < 0.01)}f} points"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("fairaa_dask.report"),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters |= {"figure": figure, "share": share, "gap": gap, "counted": counted}
    environment.filters |= {"colour": style.archetype_colour, "percent": style.percent}
    return environment


_FEATURES = 10


def model_html(model: Archetypes) -> str:
    view = View.of(model, shareable=True)
    features = findings.feature_rows(view, _FEATURES)
    name = type(model).__name__
    return render("model_display.html", name=name, features=features, **findings.of_model(view))


def sweep_html(sweep: Sweep) -> str:
    return render(
        "sweep_display.html",
        sweep=sweep,
        strength_kind=sweep.strength,
        cells=findings.cells(sweep),
        answers=findings.ANSWERS,
    )


def audit_html(audit: Audit) -> str:
    return render("audit_display.html", audit=audit, answers=findings.ANSWERS)
