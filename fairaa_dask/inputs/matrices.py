"""Joining an (n, d) matrix to the values beside it, and checking that they fit together."""

from collections.abc import Sequence
from typing import Any

from fairaa_dask.errors import InputError, InputTypeError
from fairaa_dask.inputs.arrays import RowArray
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.feature_weights import table_weights
from fairaa_dask.inputs.values import attribute_column, named_attributes, weight_array, with_sources
from fairaa_dask.limits import MAX_FEATURES


def matrix_data(
    X: RowArray,
    z: Any,
    w: Any,
    feature_weights: Any,
    labels: Sequence[Any] | None,
    source: Any = None,
) -> Data:
    """Join X, which was read from `source`, to attributes z, weights w and column `labels`."""
    _check_matrix(X.shape)
    data = Data(
        X,
        tuple(attribute_column(name, values) for name, values in named_attributes(z)),
        weight_array(w, X.shape[0]),
        tuple(labels) if labels and all(isinstance(x, str) for x in labels) else None,
        feature_weights=table_weights(feature_weights, labels, X.shape[1]),
    )
    return with_sources(data, source, z, w, feature_weights)


def checked(data: Data) -> Data:
    """Return `data`, or raise unless X is a real (n, d) matrix and all beside it is (n,)."""
    shape, kind = data.X.shape, data.X.dtype.kind
    _check_matrix(shape)
    if kind == "c":
        raise InputError("Complex data not supported: X must be real.")
    if kind not in "biufO":
        raise InputTypeError(f"X must hold numbers, not strings or other values ({data.X.dtype}).")
    if 0 in shape:
        empty = "columns: 0 feature(s)" if shape[0] else "rows: 0 sample(s)"
        raise InputError(f"X has no {empty} (shape={shape}) while a minimum of 1 is required.")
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


def _check_matrix(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        advice = (
            "For a grid, name its sample dimensions with `sample_dims`."
            if len(shape) > 2
            else "Reshape your data, for example with X.reshape(-1, 1) for a single feature."
        )
        raise InputError(
            f"X must have two dimensions, rows and features, but its shape is {shape}. {advice}"
        )
