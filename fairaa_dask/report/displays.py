"""This module renders the templates, for the report and for a notebook's displays.

No display reads X or S. Every value is escaped, so users' names and labels stay text.
"""

from collections.abc import Callable
from functools import cache, partial, singledispatch
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fairaa_dask import __version__
from fairaa_dask.errors import around_options
from fairaa_dask.estimators.base import Archetypes
from fairaa_dask.evaluation.table import Sweep, left_out_note
from fairaa_dask.fit.descriptions.numbers import share_text
from fairaa_dask.inputs.encoder.wording import counted
from fairaa_dask.plot.colours import archetype_colour
from fairaa_dask.plot.view import View
from fairaa_dask.records.audit import SOURCES, Audit
from fairaa_dask.records.hiding import MEASURED
from fairaa_dask.report import fairness, findings
from fairaa_dask.report.values import LEAST_SHARE, is_tabular, value_table

_FEATURES = 10
"""A notebook's display lists this many variables at most, to stay short."""


@singledispatch
def display(subject: Any) -> str:
    """Return what a notebook shows for a fitted model, a sweep or an audit."""
    raise TypeError(f"There is no display of a {type(subject).__name__}.")


@display.register
def model_html(model: Archetypes) -> str:
    view = View.of(model, shareable=True)
    table = value_table(view, _FEATURES) if is_tabular(view) else None
    name = type(model).__name__
    return render("model_display.html", name=name, table=table, **findings.of_model(view))


@display.register
def sweep_html(sweep: Sweep) -> str:
    return render("sweep_display.html", sweep=sweep, models=findings.sweep_rows(sweep))


@display.register
def audit_html(audit: Audit) -> str:
    return render("audit_display.html", audit=audit)


def render(template: str, spell: Callable[[str], str] = str, **values: Any) -> str:
    """Fill in a template, escaping every value. `spell` rewrites the options in sentences."""
    return _environment(spell).get_template(template).render(**values).lstrip()


def share(value: float) -> str:
    return f"{value:.1%}"


def gap(value: float) -> str:
    """Format a difference between two shares in percentage points."""
    return "under 0.01 points" if value < 1e-4 else f"{100 * value:.{1 + (value < 0.01)}f} points"


def _with_options(spell: Callable[[str], str], text: str) -> Markup:
    """Set the options that a sentence names as code."""
    return Markup().join(
        Markup("<code>{}</code>").format(spell(part).strip("`")) if is_option else part
        for part, is_option in around_options(text)
    )


@cache
def _environment(spell: Callable[[str], str]) -> Environment:
    environment = Environment(
        loader=PackageLoader("fairaa_dask.report"),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters |= {"share": share, "gap": gap, "counted": counted}
    environment.filters |= {"colour": archetype_colour, "percent": share_text}
    environment.filters |= {"tone": findings.tone, "comparison": findings.comparison}
    environment.filters |= {"lay": findings.lay, "options": partial(_with_options, spell)}
    environment.globals |= {"version": __version__, "title": None, "identity": None}
    environment.globals |= {"sources": SOURCES, "least_share": LEAST_SHARE, "fairness": fairness}
    environment.globals |= {"left_out_note": left_out_note, "measured": findings.lay(MEASURED)}
    return environment
