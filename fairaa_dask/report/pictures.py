"""These functions draw the report's plots as SVG images that the page embeds."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib.style
import numpy as np
import xarray as xr

from fairaa_dask.evaluation.table import Sweep, with_both_dimensions
from fairaa_dask.interpretation.associations import fields_of
from fairaa_dask.plot import (
    choice,
    diagnostics,
    fields,
    panels,
    rankings,
    sample_maps,
    scatter,
    stacked,
    style,
    timelines,
)
from fairaa_dask.plot.coordinates import coordinates
from fairaa_dask.plot.style import Canvas
from fairaa_dask.plot.view import View
from fairaa_dask.report.values import is_tabular

_PHONE_WIDTH = 3.8
"""The width in inches of each plot's second layout, which is about a phone's."""

_MOST_FIELDS = 3
"""Only this many of a grid's variables are mapped, to bound the page's size."""

_MOST_SPLITS = 3
"""Only this many attributes get pictures, for the same reason."""

_MOST_VALUES_OF_S = 2**24
"""A larger S gets no picture over time or place, so that a report's read of S stays bounded."""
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
    associations: list[Picture]
    rows: list[Picture]
    left_out: str | None
    """For the analyst, why `rows` lacks a picture that would apply."""
    projection: list[Picture]
    mixtures: list[Picture]
    audit: list[Picture]
    convergence: list[Picture]
    n_attributes: int
    """Those that `mixtures` covers."""


def of_model(
    view: View, features: Sequence[str] | None, described: xr.Dataset | None
) -> ModelPictures:
    """Draw every picture that the result holds enough for."""
    names: list[str | None] = [None] * view.has_mixtures
    if view.summary:
        names = [split.name for split in view.summary.splits[:_MOST_SPLITS]]
    maps = [
        picture_of(f"A map of {name} for each archetype", fields.draw_maps, view, field=name, at={})
        for name in view.mapped_fields[:_MOST_FIELDS]
    ]
    profiles, associations, projection, audit, convergence = [], [], [], [], []
    if features or is_tabular(view):
        chosen = {"features": features} if features else {}
        profiles = [picture_of("The archetypes' profiles", panels.draw_profiles, view, **chosen)]
    if described is not None:
        text = "The variables that go with each archetype"
        associations = [
            picture_of(text, rankings.draw_associations, described, field=field)
            for field in fields_of(described)[:_MOST_FIELDS]
        ]
    if view.summary:
        projection = [picture_of("The data in two dimensions", scatter.draw_projection, view)]
    if (found := view.result.audit) and diagnostics.has_scores(found):
        audit = [picture_of("The audit's scores against chance", diagnostics.draw_audit, found)]
    if not view.result.outcome.converged:
        convergence = [picture_of("The fit's convergence", diagnostics.draw_convergence, view)]
    left_out = _why_no_rows(view)
    return ModelPictures(
        archetypes=maps + profiles,
        associations=associations,
        rows=[] if left_out else _rows(view),
        left_out=left_out,
        projection=projection,
        mixtures=[picture for name in names for picture in _mixtures(view, name)],
        audit=audit,
        convergence=convergence,
        n_attributes=sum(name is not None for name in names),
    )


def curves(sweep: Sweep) -> list[Picture]:
    """Draw a sweep's errors against K, unless it has only one K."""
    figures, found = with_both_dimensions(sweep), []
    if figures.sizes["k"] < 2:
        return []
    if "held_out_error" in figures:
        text = "The error on hidden values by the number of archetypes"
        found.append(picture_of(text, choice.draw_held_out, sweep))
    text = "Unexplained variance by the number of archetypes"
    return [*found, picture_of(text, diagnostics.draw_elbow, figures)]


def tradeoffs(sweep: xr.Dataset) -> list[Picture]:
    """Draw a sweep's trade-off for each attribute, unless it has only one strength."""
    if sweep.sizes[diagnostics.strength_of(sweep)] < 2 or "group_gap" not in sweep:
        return []
    names = sweep["attribute"].values.tolist() if "attribute" in sweep else [None]
    return [
        picture_of(
            "Explained variance against leakage", diagnostics.draw_tradeoff, sweep, attribute=name
        )
        for name in names[:_MOST_SPLITS]
    ]


def _why_no_rows(view: View) -> str | None:
    """Say why the pictures of S over time or place are left out, if any applies and is."""
    if not (view.has_series or view.has_mixture_maps):
        return None
    axis = coordinates(view.result).get(view.series_axis or "")
    # The times and places of a grid are no people, whereas a table's dates and any IDs may be.
    impersonal = view.grid and (view.has_mixture_maps or (axis and axis.is_time))
    if not view.has_mixtures:
        reason = "this model holds no S. Fit it by itself"
    elif view.reads_data:
        reason = "it would read X. Save the model, and report on what load returns"
    elif view.K * view.result.outcome.n_samples > _MOST_VALUES_OF_S:
        reason = "S is large. Draw it with plot.series or plot.mixture_maps"
    elif not (impersonal or view.real_dots):
        reason = "it would show single rows. Allow that with `real_dots=True`"
    else:
        return None
    return f"There is no picture of the mixtures along the rows' coordinates, as {reason}."


def _rows(view: View) -> list[Picture]:
    """Draw S over place and over time, as far as the rows have them."""
    drawn = [
        (view.has_mixture_maps, "A map of each archetype's share", sample_maps.draw_mixture_maps),
        (view.has_series, "Each archetype's share as a series", timelines.draw_series),
    ]
    return [picture_of(text, plot, view) for applies, text, plot in drawn if applies]


def _mixtures(view: View, name: str | None) -> list[Picture]:
    by, bars = f", by {name}" if name else "", []
    if name in view.attributes_with_means:
        bars = [picture_of(f"The mean mixture{by}", stacked.draw_composition, view, by=name)]
    return [
        *bars,
        picture_of(f"The mixtures on the simplex{by}", scatter.draw_simplex, view, attribute=name),
        picture_of(f"Each archetype's share{by}", panels.draw_distributions, view, attribute=name),
    ]


def picture_of(description: str, plot: Callable[..., Any], subject: Any, **options: Any) -> Picture:
    """Draw a plot of `subject` for a wide page and for a phone."""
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
