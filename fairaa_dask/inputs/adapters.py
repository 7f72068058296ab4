"""From the arguments of `fit` or `sweep` to `Data`, with what the model must remember of them."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import pandas as pd
import xarray as xr
import zarr

from fairaa_dask.errors import InputError, InputTypeError
from fairaa_dask.inputs import frames
from fairaa_dask.inputs.data import Data, Provenance
from fairaa_dask.inputs.feature_weights import table_weights
from fairaa_dask.inputs.frames import RowOrder, check_pairing, order_varies, shuffles_in
from fairaa_dask.inputs.grids import Grid
from fairaa_dask.inputs.grids.labelled import Layout, as_labelled, labelled_data
from fairaa_dask.inputs.grids.samples import Samples
from fairaa_dask.inputs.labels import (
    check_indexes,
    check_same_labels,
    column_labels,
    index_of,
    with_identities,
)
from fairaa_dask.inputs.values import (
    attribute_column,
    named_attributes,
    row_array,
    weight_array,
    with_sources,
)
from fairaa_dask.inputs.zarr_arrays import ZarrArray
from fairaa_dask.limits import MAX_FEATURES
from fairaa_dask.storage.locations import Location

# MERGED: From what a Python caller passes to `Data`, checking all that can be known without reading.


def as_data(
    X: Any,
    sensitive_features: Any = None,
    sample_weight: Any = None,
    *,
    sample_dims: Any = None,
    feature_weights: Any = None,
    like: Grid | None = None,
    ignore: Collection[str] = (),
    work_dir: Location | None = None,
) -> Data:
    """X is read on the grid `like`, if given. Columns in `ignore` are not features.

    A Dask frame whose order varies between reads is copied into `work_dir`.
    """
    if isinstance(X, str | zarr.Group) or hasattr(X, "__fspath__"):
        raise InputTypeError(
            "X must be an array, not a path or a Zarr group. Open the store and pass its array, "
            "as in zarr.open_group(path, mode='r')['X'], or use xarray.open_zarr."
        )
    source = _labelled(X, sample_dims, like)
    if source is None:
        return checked(
            _table(X, sensitive_features, sample_weight, feature_weights, ignore, work_dir)
        )
    order = _order("X", source)
    check_pairing(order, _orders(sensitive_features, sample_weight))
    sensitive, weights = frames.computed(sensitive_features, {}), frames.computed(sample_weight, {})
    layout = Layout(
        sample_dims=sample_dims, feature_weights=feature_weights, ignore=ignore, like=like
    )
    direct = {"X": ZarrArray(X)} if isinstance(X, zarr.Array) else None
    data = labelled_data(source, frames.as_pandas(sensitive), weights, layout, direct)
    provenance = Provenance.named(Samples.names(source, sensitive), weights)
    if provenance.columns_beside:
        check_pairing(order, [_order("the variables named in it", None)])
    return checked(replace(data, provenance=provenance, shuffled=bool(order.shuffles)))


def holds(X: Any, names: Sequence[str]) -> bool:
    """Whether X is a frame or labelled array in which all of `names` can be found."""
    if not isinstance(X, xr.DataArray | xr.Dataset):
        return all(name in getattr(X, "column_names", getattr(X, "columns", ())) for name in names)
    try:
        return bool(Samples.names(X, list(names)))
    except InputError:
        return False


def _labelled(X: Any, sample_dims: Any, like: Grid | None) -> xr.DataArray | xr.Dataset | None:
    """X as xarray holds it, or None if it is a plain matrix or a frame."""
    if isinstance(X, xr.DataArray | xr.Dataset):
        return X
    if frames.is_frame(frames.as_pandas(X)):
        if sample_dims is not None:
            raise InputError("sample_dims is for arrays with named dimensions, not for frames.")
        return None
    if like and len(like.fields) == 1 and len(shape := getattr(X, "shape", ())) > 2:
        cells = like.fields[0]
        if shape[1:] == cells.shape:
            return as_labelled(X, (like.sample_dims[0], *cells.dims))
    return None if sample_dims is None else as_labelled(X)


def _order(what: str, values: Any) -> RowOrder:
    indexed = frames.is_dask_frame(values) or isinstance(values, pd.Series | pd.DataFrame)
    lengths = values.chunks[0] if isinstance(values, da.Array) and values.ndim else None
    return RowOrder(what, shuffles_in(values), indexed, lengths)


def _orders(sensitive: Any, weights: Any, known: Collection[int] = ()) -> list[RowOrder]:
    """Of the attributes and weights that are given as values, less those whose `id` is known."""
    return [
        _order(what, values)
        for what, given in (("sensitive_features", sensitive), ("sample_weight", weights))
        for values in frames.members(given)
        if id(values) not in known
    ]


def _table(
    given: Any,
    sensitive: Any,
    weights: Any,
    feature_weights: Any,
    ignore: Collection[str],
    work_dir: Location | None,
) -> Data:
    X, frame, names, provenance = frames.as_pandas(given), None, [], Provenance()
    if frames.is_frame(X):
        n = None if frames.is_dask_frame(X) else len(X)
        names = frames.column_names(sensitive, X.columns, n)
        weight = frames.column_names(weights, X.columns, n) if isinstance(weights, str) else []
        others = [*frames.members(sensitive), *frames.members(weights)]
        frame = frames.split_frame(X, names + weight, ignore, others, work_dir)
        provenance = Provenance.named(names, weights)
    elif name := next((x for x in (sensitive, weights) if isinstance(x, str)), None):
        raise InputError(f"X has no named columns, so there is no {name!r}. Pass the values.")
    order, known = (frame and frame.order) or _order("X", given), frame.companions if frame else {}
    check_pairing(order, _orders(None if names else sensitive, weights, known))
    if isinstance(X, da.Array) and X.ndim == 2 and order_varies(order.shuffles):
        X = frames.copied_once(X, work_dir)
    sensitive, weights = frames.computed(sensitive, known), frames.computed(weights, known)
    indexes = {"the weights": index_of(weights), "sensitive_features": index_of(sensitive)}
    if isinstance(sensitive, dict | list | tuple) and not names:
        indexes |= {f"the attribute {x!r}": index_of(z) for x, z in named_attributes(sensitive)}
    check_indexes({"X": frames.own_index(given, frame), **indexes})
    if frame:
        sensitive = frame.beside[names] if names else sensitive
        weights = frame.beside[weights] if isinstance(weights, str) else weights
    features, feature_names = (frame.X, frame.feature_names) if frame else (row_array(X), None)
    _check_matrix(features.shape)
    labels = list(frame.labels) if frame else None
    columns = named_attributes(frames.as_pandas(sensitive))
    data = Data(
        features,
        tuple(attribute_column(name, frames.as_pandas(values)) for name, values in columns),
        weight_array(frames.as_pandas(weights), features.shape[0]),
        feature_names,
        feature_weights=table_weights(feature_weights, labels, features.shape[1]),
        provenance=provenance,
        shuffled=bool(order.shuffles),
    )
    lazy = X if isinstance(X, da.Array) else None
    data = with_sources(data, lazy, sensitive, weights, feature_weights)
    return with_identities(data, frame.identities) if frame else data


def _check_matrix(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        advice = (
            "For a grid, name its sample dimensions with sample_dims (--sample-dim)."
            if len(shape) > 2
            else "Reshape your data, for example with X.reshape(-1, 1) for a single feature."
        )
        raise InputError(
            f"X must have two dimensions, rows and features, but its shape is {shape}. {advice}"
        )


def checked(data: Data) -> Data:
    shape, kind = data.X.shape, data.X.dtype.kind
    _check_matrix(shape)
    if kind == "c":
        raise InputError("Complex data not supported: X must be real.")
    if kind not in "biufO":
        raise InputTypeError(f"X must hold numbers, not strings or other values ({data.X.dtype}).")
    if shape[0] == 0:
        raise InputError(
            f"X has no rows: 0 sample(s) (shape={shape}) while a minimum of 1 is required."
        )
    if shape[1] == 0:
        raise InputError(
            f"X has no columns: 0 feature(s) (shape={shape}) while a minimum of 1 is required."
        )
    if shape[1] > MAX_FEATURES:
        raise InputError(f"X has {shape[1]:,} features; the limit is {MAX_FEATURES:,}.")
    beside = {f"The attribute {column.name!r}": column.values for column in data.attributes}
    if data.weights is not None:
        beside["The weight array"] = data.weights
    for what, array in beside.items():
        if len(array.shape) != 1:
            raise InputError(f"{what} must have one value per row, but its shape is {array.shape}.")
        if array.shape[0] != shape[0]:
            raise InputError(f"{what} has {array.shape[0]:,} values, but X has {shape[0]:,} rows.")
    return data


def training_data(
    X: Any,
    sensitive_features: Any,
    sample_weight: Any,
    *,
    sample_dims: Any,
    feature_weights: Any,
    init: Any,
    work_dir: Location | None,
) -> Data:
    """The data to fit. Labelled starting archetypes and feature weights must agree with them."""
    layout = {"sample_dims": sample_dims, "feature_weights": feature_weights}
    data = as_data(X, sensitive_features, sample_weight, **layout, work_dir=work_dir)
    weights = {"sample_weight": sample_weight, "feature_weights": feature_weights}
    provenance = replace(
        data.provenance,
        weights_given={k: x if isinstance(x, str) else x is not None for k, x in weights.items()},
        times=tuple(column.name for column in data.attributes if column.holds_times),
    )

    labels = data.feature_names
    if labels is None and data.grid is None:
        labels = column_labels(X, provenance.columns_beside)
        provenance = replace(provenance, column_labels=labels)
        if isinstance(feature_weights, pd.Series):
            given = column_labels(feature_weights.to_frame().T)
            check_same_labels(labels, given, "The labels of feature_weights should be those of X")
    check_same_labels(labels, column_labels(init), "The columns of init should be those of X")
    return replace(data, provenance=provenance)
