"""The rows that weigh most in each archetype, named by their dates or other coordinates."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fairaa_dask.fit.mixtures import Mixtures
from fairaa_dask.fit.result import FitResult
from fairaa_dask.inputs.arrays import RowArray
from fairaa_dask.inputs.times import holds_times, time_labels
from fairaa_dask.inputs.values import row_array
from fairaa_dask.passes.identities import first_times, identity_at
from fairaa_dask.records.rows import COMPUTED, given_name
from fairaa_dask.records.summary import Member

_MEMBERS = 3
"""This many rows are named for each archetype, which fit on one line."""
_LEAST_WEIGHT = 0.01
"""A row of less weight is named only if it is the heaviest."""


def described_by_members(result: FitResult) -> bool:
    """Whether single features would say little: they are grid points, or a kernel's values."""
    is_map = result.grid is not None and not result.grid.feature_names
    return is_map or result.spec.core.precomputed


def leading_members(result: FitResult) -> tuple[tuple[Member, ...], ...]:
    """Return each archetype's heaviest rows. This reads their coordinates, but not X or S."""
    if not result.spec.core.has_members:
        return ((),) * len(result.archetypes)
    # A summary has them from the time of saving, and a table's temporary copy may be gone since.
    for summary in result.training.summaries.values() if result.training else [result.summary]:
        if summary and summary.members:
            return summary.members
    C, heaviest = result.C.tocoo(), []
    C.sum_duplicates()
    for k in range(C.shape[0]):
        own = np.flatnonzero(C.row == k)
        first, *others = own[np.argsort(-C.data[own], kind="stable")[:_MEMBERS]]
        heaviest.append([first, *(i for i in others if C.data[i] >= _LEAST_WEIGHT)])
    rows = np.unique(C.col[np.concatenate(heaviest)])
    labels = dict(zip(rows.tolist(), _row_labels(result, rows), strict=True))
    return tuple(
        tuple(Member(labels[C.col[i]], float(C.data[i])) for i in entries) for entries in heaviest
    )


def _row_labels(result: FitResult, rows: np.ndarray) -> list[str]:
    """Name the source's `rows`, which ascend, by their coordinates or else by their numbers."""
    names, places = coordinates_of(result, rows)
    dims = result.grid.sample_dims if result.grid else ()
    wanted = [dim for dim in dims if dim in names]
    if len(wanted) < len(dims) or not dims:
        wanted = [name for name in names if name not in ("source_file", "source_row")][:3]
    parts = [_texts(name, *names[name], places) for name in wanted]
    labels = [", ".join(texts) for texts in zip(*parts, strict=True)]
    if len(set(labels)) == len(rows):
        return labels
    return [", ".join([*(part[i] for part in parts), f"row {row}"]) for i, row in enumerate(rows)]


def coordinates_of(
    result: FitResult, rows: np.ndarray
) -> tuple[dict[str, tuple[RowArray, Mapping[str, Any]]], np.ndarray]:
    """Return the arrays that name a fit's rows, and the places of the source's `rows` in them.

    Each array, (n,), comes under the user's name for it, with its metadata.
    """
    if isinstance(result.rows, Mixtures):
        data = result.rows.reader.data
        arrays, attrs = dict(data.identities), data.identity_attrs
    else:
        held = result.rows.without_sensitive()
        arrays = {name: row_array(x) for name, x in held.arrays.items() if name not in COMPUTED}
        attrs = held.attrs
    numbers = arrays.pop("sample", None)
    places = rows if numbers is None else np.searchsorted(np.asarray(numbers.to_dask()), rows)
    named = ((name, array, attrs.get(name, {})) for name, array in arrays.items())
    return {given_name(name, own): (array, own) for name, array, own in named}, places


def _texts(name: str, array: RowArray, attrs: Mapping[str, Any], rows: np.ndarray) -> list[str]:
    """Write a coordinate at some rows. Dates stand alone, and anything else follows its name."""
    if holds_times(values := identity_at(array, attrs, rows)):
        return time_labels(values, first_times(array, attrs))
    shown = [f"{x:.7g}" if isinstance(x, np.floating) else str(x) for x in values]
    texts = [f"{name} {text}" for text in shown]
    return [text if text.isprintable() else repr(text) for text in texts]
