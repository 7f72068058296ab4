"""Plots as images that a page can hold."""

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

from fairaa_dask.plot import curves, fields, panels, scatter, scores, style
from fairaa_dask.plot.style import Canvas
from fairaa_dask.plot.view import View

_PHONE_WIDTH, _MOST_FIELDS, _MOST_SPLITS = 3.8, 3, 3
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))

# Text stays text, so that the browser's fonts supply the scripts that Matplotlib's lacks.
_SVG: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "fairaa",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
}


@dataclass(frozen=True)
class Picture:
    """One plot, laid out twice."""

    description: str
    wide: str
    narrow: str


@dataclass(frozen=True)
class ModelPictures:
    archetypes: list[Picture]
    projection: list[Picture]
    mixtures: list[Picture]
    audit: list[Picture]
    convergence: list[Picture]
    n_attributes: int
    """Those that `mixtures` covers."""


def of_model(view: View) -> ModelPictures:
    """Those that the result can support."""
    names: list[str | None] = [None] * view.has_mixtures
    if view.profile:
        names = [split.name for split in view.profile.splits[:_MOST_SPLITS]]
    maps = [
        _picture(f"A map of {name} for each archetype", fields.draw_maps, view, field=name, at={})
        for name in view.mapped_fields[:_MOST_FIELDS]
    ]
    profiles, projection, audit = [], [], []
    if view.profile:
        projection = [_picture("The data in two dimensions", scatter.draw_projection, view)]
    if view.profile and not view.only_maps:
        profiles = [_picture("The archetypes' features as percentiles", panels.draw_profiles, view)]
    if found := view.result.audit:
        audit = [_picture("The audit's scores against chance", scores.draw_audit, found)]
    return ModelPictures(
        archetypes=maps + profiles,
        projection=projection,
        mixtures=[picture for name in names for picture in _mixtures(view, name)],
        audit=audit,
        convergence=[_picture("The fit's convergence", curves.draw_convergence, view)],
        n_attributes=sum(name is not None for name in names),
    )


def _mixtures(view: View, name: str | None) -> list[Picture]:
    by = f", by {name}" if name else ""
    return [
        _picture(f"The mixtures on the simplex{by}", scatter.draw_simplex, view, attribute=name),
        _picture(f"Each archetype's share{by}", panels.draw_distributions, view, attribute=name),
    ]


def elbow(sweep: xr.Dataset) -> list[Picture]:
    if sweep.sizes["k"] < 2:
        return []
    return [_picture("Unexplained variance by the number of archetypes", curves.draw_elbow, sweep)]


def tradeoffs(sweep: xr.Dataset) -> list[Picture]:
    if sweep.sizes[curves.strength_of(sweep)] < 2 or "group_gap" not in sweep:
        return []
    names = sweep["attribute"].values.tolist() if "attribute" in sweep else [None]
    return [
        _picture("Explained variance against leakage", curves.draw_tradeoff, sweep, attribute=name)
        for name in names[:_MOST_SPLITS]
    ]


def _picture(description: str, plot: Callable[..., Any], subject: Any, **options: Any) -> Picture:
    draw = partial(plot, subject, **options)
    return Picture(description, _image(draw, style.WIDTH), _image(draw, _PHONE_WIDTH))


def _image(draw: Callable[[Canvas], Any], width: float) -> str:
    svg = io.BytesIO()
    # The page should look the same whatever style the caller has set.
    with matplotlib.style.context(["default", _SVG]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = np.ravel(draw(Canvas(page_width=width)))[0].figure
        figure.savefig(svg, format="svg", dpi=115, metadata=_NO_METADATA, bbox_inches="tight")
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
