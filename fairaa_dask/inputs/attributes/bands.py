"""The bands by which a continuous attribute is hidden, tested and drawn."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from fairaa_dask.errors import InputError, option
from fairaa_dask.inputs.attributes import Attribute
from fairaa_dask.numerics.mixing.grouping import Grouping
from fairaa_dask.numerics.rows import Rows

QUARTILES = (0.25, 0.5, 0.75)
_FINER = ((0.03, 0.1, *QUARTILES, 0.9, 0.97), (0.1, *QUARTILES, 0.9))
"""Quantiles that give the tails bands of their own, where there are rows enough."""
_BAND_ROWS = 200
"""The rows that such a band must have for each group of the other attributes."""


def check_bands(attributes: Sequence[Attribute], given: Mapping[str, Sequence[float]]) -> None:
    """Refuse edges for anything but a continuous attribute."""
    continuous = [each.name for each in attributes if not each.groups]
    for name in sorted(given.keys() - set(continuous)):
        raise InputError(
            f"`bands` names {name!r}, but the continuous attributes are {continuous}. To cut an "
            f"attribute into bands, say {option('sensitive_kind', {name: 'continuous'})}."
        )


def with_bands(
    attributes: Sequence[Attribute], sample: Rows, given: Mapping[str, Sequence[float]], rows: int
) -> tuple[Attribute, ...]:
    """Give each continuous attribute the edges that the user has `given`, or else quantiles.

    These are its quartiles in `sample`, and more if `rows` are enough to fill narrow bands.
    """
    others = math.prod(each.levels or len(QUARTILES) + 1 for each in attributes) / (
        len(QUARTILES) + 1
    )
    levels = next((each for each in _FINER if each[0] * rows >= _BAND_ROWS * others), QUARTILES)

    def edges(attribute: Attribute, z: np.ndarray) -> tuple[float, ...]:
        values = z + attribute.origin
        if attribute.name not in given:
            return quantile_edges(values, sample.w, levels)
        own, low, high = tuple(given[attribute.name]), values.min(), values.max()
        if low < high and not any(low < edge <= high for edge in own):
            raise InputError(
                f"The `bands` of {attribute.name!r} put all rows in one band, so nothing "
                f"would be hidden. Give an edge among its values, from {low:g} to {high:g}."
            )
        return own

    return tuple(
        each if each.groups else replace(each, edges=edges(each, z))
        for each, z in zip(attributes, sample.z.T, strict=True)
    )


def with_kept_bands(
    attributes: Sequence[Attribute], sample: Rows, fitted: Sequence[Attribute]
) -> tuple[Attribute, ...]:
    """Give each continuous attribute the edges of its namesake in `fitted`, or else quartiles."""
    return with_bands(attributes, sample, {x.name: x.edges for x in fitted if x.edges}, 0)


def quantile_edges(
    values: np.ndarray, w: np.ndarray, levels: Sequence[float] = QUARTILES
) -> tuple[float, ...]:
    """Round numbers just above these weighted quantiles of `values`, (rows,). Ties leave fewer."""
    order = values.argsort()
    values, reached = values[order], np.cumsum(w[order])
    cuts = values[(reached / reached[-1]).searchsorted(levels)]
    above = values[np.minimum(values.searchsorted(cuts, "right"), len(values) - 1)]
    closest = np.diff(np.unique(np.r_[values[0], above, values[-1]])).min(initial=np.inf)
    if np.isinf(closest):
        return (float(values[0]),)
    digits = 1 - int(np.floor(np.log10(closest)))
    rounded = np.floor(np.round(above * 10.0**digits, 6)) / 10.0**digits
    return tuple(sorted({round(each, digits) for each in rounded.tolist()}))


def grouping_of(attributes: Sequence[Attribute]) -> Grouping:
    """The groups and bands of these attributes. A band includes its lower edge."""
    cuts = (np.nextafter(np.array(each.edges) - each.origin, -np.inf) for each in attributes)
    return Grouping(tuple(each.levels or len(each.edges) + 1 for each in attributes), tuple(cuts))


def band_labels(edges: Sequence[float]) -> list[str]:
    """The name of each band: "under 25", "25 to under 60" and "60 and over"."""
    # Four digits take no separator, as they may be a year.
    ends = [f"{x + 0.0:,.15g}" if abs(x) >= 10_000 else f"{x + 0.0:.15g}" for x in edges]
    between = (f"{low} to under {high}" for low, high in pairwise(ends))
    return [f"under {ends[0]}", *between, f"{ends[-1]} and over"]


def group_labels(attribute: Attribute) -> list[str]:
    """The name of each of an attribute's groups or bands."""
    if attribute.groups:
        return [str(group) for group in attribute.groups]
    return [f"{attribute.name} {band}" for band in band_labels(attribute.edges)]
