"""These functions draw the report's plots as SVG images that the page embeds."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib.style
import numpy as np
import xarray as xr

from fairaa_dask.plot import diagnostics, fields, panels, scatter, style
from fairaa_dask.plot.style import Canvas
from fairaa_dask.plot.view import View

_PHONE_WIDTH = 3.8
"""The width in inches of each plot's second layout, which is about a phone's."""

_MOST_FIELDS = 3
"""Only this many of a grid's variables are mapped, to bound the page's size."""

_MOST_SPLITS = 3
"""Only this many attributes get pictures, for the same reason."""
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))

# Text stays text, so that the browser's fonts supply the scripts that Matplotlib's lacks.
_SVG: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "fairaa",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
}


@dataclass(frozen=True)
class Picture:
    """A picture is one plot as two data URLs, laid out for a wide page and for a phone."""

    description: str
    wide: str
    narrow: str


@dataclass(frozen=True)
class ModelPictures:
    """These are a model's pictures, by the section of the page that shows them."""

    archetypes: list[Picture]
    projection: list[Picture]
    mixtures: list[Picture]
    audit: list[Picture]
    convergence: list[Picture]
    n_attributes: int
    """Those that `mixtures` covers."""


def of_model(view: View) -> ModelPictures:
    """Draw every picture that the result holds enough for."""
    names: list[str | None] = [None] * view.has_mixtures
    if view.summary:
        names = [split.name for split in view.summary.splits[:_MOST_SPLITS]]
    maps = [
        _picture(f"A map of {name} for each archetype", fields.draw_maps, view, field=name, at={})
        for name in view.mapped_fields[:_MOST_FIELDS]
    ]
    profiles, projection, audit = [], [], []
    if view.summary:
        projection = [_picture("The data in two dimensions", scatter.draw_projection, view)]
    if view.summary and not view.only_maps:
        profiles = [_picture("The archetypes' features as percentiles", panels.draw_profiles, view)]
    if found := view.result.audit:
        audit = [_picture("The audit's scores against chance", diagnostics.draw_audit, found)]
    return ModelPictures(
        archetypes=maps + profiles,
        projection=projection,
        mixtures=[picture for name in names for picture in _mixtures(view, name)],
        audit=audit,
        convergence=[_picture("The fit's convergence", diagnostics.draw_convergence, view)],
        n_attributes=sum(name is not None for name in names),
    )


def elbow(sweep: xr.Dataset) -> list[Picture]:
    """Draw a sweep's error curve, unless it has only one K."""
    if sweep.sizes["k"] < 2:
        return []
    return [
        _picture("Unexplained variance by the number of archetypes", diagnostics.draw_elbow, sweep)
    ]


def tradeoffs(sweep: xr.Dataset) -> list[Picture]:
    """Draw a sweep's trade-off for each attribute, unless it has only one strength."""
    if sweep.sizes[diagnostics.strength_of(sweep)] < 2 or "group_gap" not in sweep:
        return []
    names = sweep["attribute"].values.tolist() if "attribute" in sweep else [None]
    return [
        _picture(
            "Explained variance against leakage", diagnostics.draw_tradeoff, sweep, attribute=name
        )
        for name in names[:_MOST_SPLITS]
    ]


def _mixtures(view: View, name: str | None) -> list[Picture]:
    by = f", by {name}" if name else ""
    return [
        _picture(f"The mixtures on the simplex{by}", scatter.draw_simplex, view, attribute=name),
        _picture(f"Each archetype's share{by}", panels.draw_distributions, view, attribute=name),
    ]


def _picture(description: str, plot: Callable[..., Any], subject: Any, **options: Any) -> Picture:
    draw = partial(plot, subject, **options)
    return Picture(description, _image(draw, style.WIDTH), _image(draw, _PHONE_WIDTH))


def _image(draw: Callable[[Canvas], Any], width: float) -> str:
    """Draw a plot at this width in inches, and return it as a data URL."""
    svg = io.BytesIO()
    # The page should look the same whatever style the caller has set.
    with matplotlib.style.context(["default", _SVG]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = np.ravel(draw(Canvas(page_width=width)))[0].figure
        figure.savefig(svg, format="svg", dpi=115, metadata=_NO_METADATA, bbox_inches="tight")
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
