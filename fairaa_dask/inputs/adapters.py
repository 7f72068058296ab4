"""Turns what a Python caller passes into `Data`, with one function for each kind of input.

Everything that can be known without a pass over X is checked here.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import pandas as pd
import zarr

from fairaa_dask.deferred import xr
from fairaa_dask.errors import DataWarning, InputError, InputTypeError
from fairaa_dask.inputs import frames
from fairaa_dask.inputs.annotated import annotated_data, as_annotated, is_annotated, obs_column
from fairaa_dask.inputs.arrays import RowArray
from fairaa_dask.inputs.attributes.recodings import left_out_copies
from fairaa_dask.inputs.data import Data, Provenance
from fairaa_dask.inputs.encoder import Encoder
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.frames.encoding import FrameEncoding, copied_once
from fairaa_dask.inputs.frames.order import RowOrder, paired
from fairaa_dask.inputs.grids.labelled import Layout, Samples, as_labelled, labelled_data
from fairaa_dask.inputs.labels import (
    Labels,
    check_ids,
    check_same_labels,
    column_labels,
    index_of,
    row_names,
    with_declared_ids,
    with_identities,
)
from fairaa_dask.inputs.matrices import checked, matrix_data
from fairaa_dask.inputs.values import named_attributes, row_array
from fairaa_dask.inputs.zarr_arrays import ZarrArray
from fairaa_dask.storage.locations import Location


@dataclass(frozen=True)
class Coding:
    """How a frame's columns become features, if not each as it stands."""

    options: TableOptions | None = None
    """What the user says of the columns. Without it, each is a feature as it stands."""
    encoder: Encoder | None = None
    """For new rows, what the fit did."""
    ids: Sequence[Any] = ()
    """The columns, levels of an index or coordinates that identify the rows, if X has them."""
    without_attributes: bool = False
    """In a fair fit, whether a feature that is a sensitive attribute is left out."""


def as_data(
    X: Any,
    sensitive_features: Any = None,
    sample_weight: Any = None,
    *,
    work_dir: Location | None = None,
    coding: Coding = Coding(),
    **layout: Any,
) -> Data:
    """Return X with its attributes and weights, which are values or names, as `Data`.

    `layout` has the fields of a `Layout`. A Dask frame whose order varies between reads is copied
    into `work_dir`.
    """
    if isinstance(X, str | zarr.Group) or hasattr(X, "__fspath__"):
        raise InputTypeError(
            "X must be an array, not a path or a Zarr group. Open the store and pass its array, "
            "as in zarr.open_group(path, mode='r')['X'], or use xarray.open_zarr."
        )
    index, X = index_of(X), frames.as_pandas(X)  # Polars has no index, whatever pandas makes up
    given = sensitive_features, sample_weight, Layout(**layout)
    for name in ("categorical", "ordinal", "as_is"):
        if getattr(coding.options, name, None) and not frames.is_frame(X):
            raise InputError(
                f"`{name}` names columns, so X must be a pandas, Polars or Dask frame."
            )
    if frames.is_frame(X):
        data = _frame(X, index, *given, coding, work_dir)
    elif is_annotated(X):
        data = _annotated(X, *given, coding)
    elif isinstance(X, xr.DataArray | xr.Dataset):
        data = _labelled(X, *given, coding)
    else:
        data = _array(X, *given, work_dir)
    return with_declared_ids(checked(data), coding.ids)


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    """What an estimator's parameters say about reading the data that it is to fit."""

    coding: Coding
    use_rep: str | None
    n_components: int | None
    work_dir: Location | None
    init_labels: Labels | None
    """The labels of the starting archetypes' columns, if they have any."""


def training_data(
    X: Any,
    sensitive_features: Any,
    sample_weight: Any,
    sample_dims: Any,
    feature_weights: Any,
    options: InputOptions,
) -> Data:
    """Return the data to fit, with what a result must remember of how they were given.

    The labels of `init` and of `feature_weights`, if they have any, must be those of X.
    """
    ids, use_rep = options.coding.ids, options.use_rep
    if use_rep is not None and not is_annotated(X):
        raise InputError("`use_rep` names a matrix of an AnnData object, and X is not one.")
    # scikit-learn's checks set this on any estimator that has it, so it cannot be refused.
    if options.n_components is not None and not is_annotated(X):
        warnings.warn(
            "`n_components` is ignored: it takes the first columns of an AnnData object's "
            "`use_rep`. The number of archetypes is `n_archetypes`.",
            DataWarning,
            stacklevel=2,
        )
    data = as_data(
        X,
        sensitive_features,
        sample_weight,
        sample_dims=sample_dims,
        feature_weights=feature_weights,
        work_dir=options.work_dir,
        use_rep=use_rep,
        n_components=options.n_components,
        coding=options.coding,
    )
    check_ids(data, ids)
    weights = {"sample_weight": sample_weight, "feature_weights": feature_weights}
    provenance = replace(
        data.provenance,
        weights_given={k: x if isinstance(x, str) else x is not None for k, x in weights.items()},
        times=tuple(column.name for column in data.attributes if column.holds_times),
    )

    labels = data.feature_names
    if labels is None and data.grid is None:
        labels = column_labels(X, [*provenance.columns_beside, *ids, *provenance.unused(X)])
        provenance = replace(provenance, column_labels=labels)
        if isinstance(feature_weights, pd.Series):
            given = column_labels(feature_weights.to_frame().T)
            check_same_labels(labels, given, "The labels of feature_weights should be those of X")
    check_same_labels(labels, options.init_labels, "The columns of init should be those of X")
    return replace(data, provenance=provenance)


def holds(X: Any, names: Sequence[str]) -> bool:
    """Tell whether all of `names` can be found in X, as columns, variables or coordinates."""
    if isinstance(X, xr.DataArray | xr.Dataset):
        with suppress(InputError):
            return bool(Samples.names(X, list(names)))
    table = X.obs if is_annotated(X) else frames.as_pandas(X)
    return set(names) <= set(getattr(table, "columns", ()))


def _frame(
    X: Any,
    index: pd.Index | None,
    sensitive: Any,
    weights: Any,
    layout: Layout,
    coding: Coding,
    work_dir: Location | None,
) -> Data:
    """Read a pandas or Dask frame, which may hold its attributes and weights."""
    if layout.sample_dims is not None:
        raise InputError("`sample_dims` is for arrays with named dimensions, not for frames.")
    n = None if frames.is_dask_frame(X) else len(X)
    names = frames.column_names(sensitive, X.columns, n)
    weight = frames.column_names(weights, X.columns, n) if isinstance(weights, str) else []
    ids, ignore = _labels(X, coding.ids), layout.ignore
    if coding.without_attributes and not X.columns.has_duplicates:
        features = [label for label in X.columns if label not in (*names, *weight, *ids)]
        # Features without names are found by position in new rows, so none can be left out.
        if all(isinstance(label, str) for label in features):
            given = named_attributes({name: X[name] for name in names} or sensitive)
            ignore = left_out_copies(X, features, given)
    others = [*frames.members(sensitive), *frames.members(weights)]
    encoding = FrameEncoding(X, work_dir, names, weight, ids, others)
    frame = encoding.encoded(coding.options, coding.encoder, ignore)
    beside, encoder, order = frame.beside, frame.encoder, frame.order or RowOrder.of(X)
    index = beside.index if n is None else index
    z, w = paired(order, index, None if names else sensitive, weights, frame.companions)
    z, w = beside[names] if names else z, beside[weights] if weight else w
    unseen = frame.scan.unseen(encoder.categorical) if encoder else {}
    stored = {
        "table": encoder and encoder.to_json(),
        "conversion": {"unseen": unseen} if unseen else None,
    }
    data = replace(
        matrix_data(frame.X, z, w, layout.feature_weights, frame.labels),
        provenance=Provenance.named(names, weights, **stored),
        shuffled=bool(order.shuffles),
    )
    if frame.ids or not frame.index_restarts:
        data = with_identities(data, row_names(beside.index, {x: beside[x] for x in frame.ids}))
    return with_declared_ids(data, frame.ids) if encoder and encoder.id_is_declared else data


def _annotated(X: Any, sensitive: Any, weights: Any, layout: Layout, coding: Coding) -> Data:
    """Read one matrix of AnnData, 10x or PLINK data, with attributes and weights in `obs`."""
    source, index = as_annotated(X), X.obs.index
    z, w = paired(RowOrder.of(X.obs), index, sensitive, weights, {})
    data = annotated_data(source, z, w, layout)
    if ids := {x: obs_column(source, x) for x in _labels(X.obs, coding.ids)}:
        return with_identities(data, row_names(index.rename(index.name or "obs_names"), ids))
    return data


def _labelled(
    X: xr.DataArray | xr.Dataset,
    sensitive: Any,
    weights: Any,
    layout: Layout,
    coding: Coding = Coding(),
    stored: Mapping[str, RowArray] | None = None,
) -> Data:
    """Read xarray data. `stored` has the variables that can be read without going through Dask."""
    names = Samples.names(X, sensitive)
    if isinstance(X, xr.Dataset) and coding.without_attributes and not names:
        features = list(map(str, X.data_vars))
        X = X.drop_vars(left_out_copies(X, features, named_attributes(sensitive)))
    order = RowOrder.of(X)
    z, w = paired(order, None, sensitive, weights, {})
    data = labelled_data(X, frames.as_pandas(z), w, layout, stored)
    provenance = Provenance.named(names, w)
    if provenance.columns_beside:
        order.check_pairing("the variables named in it", None)
    return replace(data, provenance=provenance, shuffled=bool(order.shuffles))


def _array(X: Any, sensitive: Any, weights: Any, layout: Layout, work_dir: Location | None) -> Data:
    """Read NumPy, SciPy, Zarr, Dask or nested lists: as a grid if the layout says so."""
    dims, fields, shape = None, layout.like.fields if layout.like else (), getattr(X, "shape", ())
    if layout.like and len(shape) > 2 and [shape[1:]] == [each.shape for each in fields]:
        dims = layout.like.sample_dims[0], *fields[0].dims  # a stack of the model's maps
    if dims or layout.sample_dims is not None:
        direct = {"X": ZarrArray(X)} if isinstance(X, zarr.Array) else None
        return _labelled(as_labelled(X, dims), sensitive, weights, layout, stored=direct)
    if isinstance(X, pd.Series) or type(X) is dict:  # a sparse DOK matrix is a dict too
        raise InputError(
            f"X must have rows and columns, and is a {type(X).__name__}. For one row, pass "
            "pandas.DataFrame([X]). For columns, pass pandas.DataFrame(X)."
        )
    if name := next((x for x in (sensitive, weights) if isinstance(x, str)), None):
        raise InputError(f"X has no named columns, so there is no {name!r}. Pass the values.")
    order, lazy = RowOrder.of(X), X if isinstance(X, da.Array) else None
    z, w = paired(order, None, sensitive, weights, {})
    if order.varies and len(shape) == 2:
        X, lazy = copied_once(X, work_dir), None
    data = matrix_data(row_array(X), z, w, layout.feature_weights, None, lazy)
    return replace(data, shuffled=bool(order.shuffles))


def _labels(table: Any, names: Sequence[Any]) -> list[Any]:
    """Return the labels of those of `names` that are columns of a frame."""
    found = (frames.label_of(table.columns, str(name)) for name in names)
    return [label for label in dict.fromkeys(found) if label is not None]
