"""The template engine. It escapes every value, so users' names and labels stay text."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from fairaa_dask.plot import style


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
