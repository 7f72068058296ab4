"""The mixtures and the weights of a fit's rows, laid beside the rows of other data."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from fairaa_dask.errors import InputError
from fairaa_dask.execution.graphs import compute
from fairaa_dask.fit.mixtures import ComputedRows, Mixtures
from fairaa_dask.fit.result import FitResult
from fairaa_dask.inputs.arrays import DaskArray, LoadedPiece, MemoryArray, RowArray
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.encoder import ROW_NUMBERS
from fairaa_dask.inputs.labels import index_variables, may_number_rows, storable
from fairaa_dask.interpretation.matching import Match, Pairing, RowLabels, pair_rows
from fairaa_dask.records.rows import (
    COEFFICIENTS,
    COMPUTED,
    OUTLIER,
    RowArrays,
    given_name,
    has_mixture,
)

_NOT_IDENTITIES = (*COMPUTED, *ROW_NUMBERS)


@dataclass(frozen=True, eq=False)
class Paired:
    """Other data, with the mixture of each row. Rows that do not count have the weight 0."""

    data: Data
    S: RowArray
    by: str
    """What the rows were matched by."""
    n_matched: int
    n_only_in_data: int
    n_only_in_fit: int
    weighted: bool
    """Whether the rows have weights: the data's own, or else the fit's."""


def identity_names(result: FitResult) -> list[str]:
    """List the IDs and coordinates of a fit's rows. Raise if the result holds no S."""
    rows = result.rows
    arrays: Mapping[str, Any]
    if isinstance(rows, Mixtures):
        arrays, attrs = rows.reader.data.identities, rows.reader.data.identity_attrs
    elif rows.arrays:
        arrays, attrs = rows.without_sensitive().arrays, rows.attrs
    else:
        raise InputError(
            "This model holds no S, since it comes from a sweep's store or from a pickle. Fit it "
            "by itself, and describe that model or its saved result."
        )
    return [
        given_name(name, attrs.get(name, {}))
        for name, array in arrays.items()
        if name not in _NOT_IDENTITIES and not may_number_rows(array.dtype, attrs.get(name, {}))
    ]


def fit_weights(result: FitResult) -> RowArray | None:
    """Return the weights of all the rows that a fit was given, unless only a store is left."""
    if isinstance(result.rows, Mixtures):
        return result.rows.reader.data.weights
    return result.rows.weights if isinstance(result.rows, ComputedRows) else None


def paired_with(result: FitResult, data: Data, match: Match) -> Paired:
    """Lay the fit's S beside `data`.

    S stays lazy if it can be read in step with the data. Otherwise the driver holds it, which
    takes K numbers a row. A lazy S costs one read of X either way.
    """
    rows = result.row_arrays()
    comparing = match == "auto" and bool(_identities(rows) or _own_identities(data))
    labels = [*_identities(rows).values()] * comparing + ["sample"] * _dropped(result, rows)
    fresh = isinstance(result.rows, Mixtures)
    rows = _loaded(rows, rows.arrays if labels and fresh else labels)
    fit, theirs = _fit_labels(result, rows, comparing), _data_labels(data, comparing)
    pairing = pair_rows(fit, theirs, match)

    weights = fit_weights(result) if data.weights is None else None
    in_step = pairing.places is None and (weights is None or fit.kept is None)
    if not in_step or data.X.on_driver or rows.on_driver:
        rows = _loaded(rows, [COEFFICIENTS, OUTLIER])
    w, n_empty = _kept_weights(weights, fit.kept, rows), len(fit) - result.outcome.n_samples
    places, matched = pairing.places, len(theirs) - n_empty
    if n_empty:
        w = np.where(has_mixture(rows.arrays[COEFFICIENTS]), 1.0 if w is None else w, 0.0)
    if places is not None:
        matched = int(has_mixture(rows.arrays[COEFFICIENTS])[places[places >= 0]].sum())
    S, w = _beside(rows, pairing, data, w)
    return Paired(
        data=replace(data, attributes=(), weights=w),
        S=S,
        by=pairing.by,
        n_matched=matched,
        n_only_in_data=theirs.n_source - matched,
        n_only_in_fit=result.outcome.n_samples - matched,
        weighted=weights is not None or data.weights is not None,
    )


def places_in(result: FitResult, index: pd.Index) -> np.ndarray:
    """Return, for each row that a fit was given, its place in `index` or -1. X is not read.

    The rows are matched as `describe` would match those of a series with this index.
    """
    if isinstance(result.rows, Mixtures):
        fit = _data_labels(result.rows.reader.data, comparing=True)
    else:
        rows = result.row_arrays()
        rows = _loaded(rows, [*_identities(rows).values(), "sample"])
        fit = _fit_labels(result, rows, comparing=True)
    identities = {name: storable(level) for name, level in index_variables(index).items()}
    theirs = RowLabels(len(index), None, identities, True, by_position="pass a plain array")
    places = pair_rows(fit, theirs, "auto").places
    places = np.arange(len(index)) if places is None else places
    found = np.full(fit.n_source, -1)
    found[fit.numbers[places[places >= 0]]] = np.flatnonzero(places >= 0)
    return found


def _is_table(source: FitResult | Data) -> bool:
    return bool(source.feature_names or source.provenance.column_labels)


def _dropped(result: FitResult, rows: RowArrays) -> bool:
    """Tell whether S lacks some of the rows that the fit was given."""
    return bool(rows.arrays) and len(rows.arrays[COEFFICIENTS]) < result.C.shape[1]


def _identities(rows: RowArrays) -> dict[str, str]:
    """Map the user's name of each identity to the name of its array."""
    names = (name for name in rows.arrays if name not in _NOT_IDENTITIES)
    return {given_name(name, rows.attrs.get(name, {})): name for name in names}


def _own_identities(data: Data) -> dict[str, RowArray]:
    return {name: array for name, array in data.identities.items() if name not in ROW_NUMBERS}


def _loaded(rows: RowArrays, names: Collection[str]) -> RowArrays:
    """Return the arrays with those of `names` in memory, by one read."""
    lazy = {
        x: array for x, array in rows.arrays.items() if x in names if isinstance(array, da.Array)
    }
    found = compute(lazy, on_driver=rows.on_driver) if lazy else {}
    return replace(rows, arrays=rows.arrays | found)


def _values(array: RowArray) -> np.ndarray:
    """Load an array of shape (n,)."""
    if isinstance(array, MemoryArray):
        return LoadedPiece(array.values).whole()
    return compute({"values": array.to_dask()}, on_driver=array.on_driver)["values"]


def _files(conversion: Mapping[str, Any] | None) -> tuple[str, ...]:
    return tuple((conversion or {}).get("files", ()))


def _fit_labels(result: FitResult, rows: RowArrays, comparing: bool) -> RowLabels:
    return RowLabels(
        n_source=result.outcome.n_samples + result.outcome.n_dropped,
        kept=rows.arrays["sample"] if _dropped(result, rows) else None,
        identities={
            name: xr.Variable("sample", rows.arrays[stored], dict(rows.attrs.get(stored, {})))
            for name, stored in _identities(rows).items()
            if comparing
        },
        is_table=_is_table(result),
        shuffled=isinstance(result.rows, Mixtures) and result.rows.reader.data.shuffled,
        files=_files(result.provenance.conversion),
    )


def _data_labels(data: Data, comparing: bool) -> RowLabels:
    n = (data.provenance.conversion or {}).get("rows_read", data.X.shape[0])
    return RowLabels(
        n_source=n,
        kept=_values(data.identities["sample"]) if n > data.X.shape[0] else None,
        identities={
            name: xr.Variable("sample", _values(array), dict(data.identity_attrs.get(name, {})))
            for name, array in _own_identities(data).items()
            if comparing
        },
        is_table=_is_table(data),
        shuffled=data.shuffled,
        files=_files(data.provenance.conversion),
    )


def _kept_weights(weights: RowArray | None, kept: np.ndarray | None, rows: RowArrays) -> Any:
    """Return the weight that each row of S had in the fit, lazy if S is, or None if all had 1."""
    outlier, lazy = rows.arrays.get(OUTLIER), isinstance(rows.arrays[COEFFICIENTS], da.Array)
    if weights is None:
        return None if outlier is None else 1.0 - outlier
    w = weights.to_dask() if lazy and not weights.on_driver else _values(weights)
    w = w if kept is None else w[kept]
    return w if outlier is None else w * ~outlier


def _beside(
    rows: RowArrays, pairing: Pairing, data: Data, w: Any
) -> tuple[RowArray, RowArray | None]:
    """Put S and its weights `w` in the order of the data's rows, and join the data's weights."""
    S, places = rows.arrays[COEFFICIENTS], pairing.places
    if places is not None:
        S, w = S[places], np.where(places < 0, 0.0, 1.0 if w is None else w[places])
    if w is not None and data.weights is not None:
        w = w * (data.weights.to_dask() if isinstance(w, da.Array) else _values(data.weights))
    return _row_array(S), data.weights if w is None else _row_array(w)


def _row_array(values: Any) -> RowArray:
    return DaskArray(values) if isinstance(values, da.Array) else MemoryArray(values)
