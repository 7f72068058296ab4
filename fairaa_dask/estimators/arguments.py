"""From the arguments of `fit` or `sweep` to `Data`, with what the model must remember of them."""

from dataclasses import replace
from typing import Any

import pandas as pd

from fairaa_dask.estimators.names import check_same_labels, column_labels
from fairaa_dask.io.data import Data
from fairaa_dask.io.inputs import NAMED, as_data
from fairaa_dask.io.locations import Location

COLUMN_LABELS = "column_labels"
"""In a model's notes: a frame's labels if they are not all text, and so are no feature names."""

WEIGHTS = "weights"
"""In a model's notes: for each kind of weights, its name, or whether values were given."""

TIMES = "times"
"""In a model's notes: the attributes that were given as times, and not as numbers."""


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
    notes: dict[str, Any] = {
        WEIGHTS: {kind: x if isinstance(x, str) else x is not None for kind, x in weights.items()}
    }
    if times := [column.name for column in data.attributes if column.holds_times]:
        notes[TIMES] = times
    labels = data.feature_names
    if labels is None and data.grid is None:
        if labels := column_labels(X, columns_beside(data)):
            notes[COLUMN_LABELS] = list(labels)
        if isinstance(feature_weights, pd.Series):
            given = column_labels(feature_weights.to_frame().T)
            check_same_labels(labels, given, "The labels of feature_weights should be those of X")
    check_same_labels(labels, column_labels(init), "The columns of init should be those of X")
    return replace(data, description={**data.description, **notes})


def columns_beside(data: Data) -> list[str]:
    """The names of the columns that were taken for attributes and weights."""
    named = data.description.get(NAMED, {})
    return [name for name in (*named.get("sensitive", ()), named.get("weights")) if name]
