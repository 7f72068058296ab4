"""From the arguments of `fit` or `sweep` to `Data`, with what the model must remember of them."""

from dataclasses import replace
from typing import Any

import pandas as pd

from fairaa_dask.estimators.names import check_same_labels, column_labels
from fairaa_dask.io.data import Data
from fairaa_dask.io.inputs import as_data
from fairaa_dask.io.locations import Location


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
