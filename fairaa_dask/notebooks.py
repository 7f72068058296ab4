"""How an object of any layer gets its HTML in a notebook, without importing the report.

The package's `__init__` attaches the function that renders it.
"""

from collections.abc import Callable
from typing import Any

_render: Callable[[Any], str]


def attach(render: Callable[[Any], str]) -> None:
    """Set the function that turns a model, a sweep or an audit into HTML."""
    global _render
    _render = render


def html_of(subject: Any) -> str:
    """Return what a notebook shows for `subject`."""
    return _render(subject)
