"""Turns what a Python caller passes into `Data`, with one adapter for each kind of input.

Everything that can be known without a pass over X is checked here.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import pandas as pd
import xarray as xr
import zarr

from fairaa_dask.errors import DataWarning, InputError, InputTypeError
from fairaa_dask.inputs import frames
from fairaa_dask.inputs.annotated import annotated_data, as_annotated, is_annotated, obs_column
from fairaa_dask.inputs.arrays import RowArray
from fairaa_dask.inputs.attributes.recodings import left_out_copies
from fairaa_dask.inputs.data import Data, Provenance
from fairaa_dask.inputs.encoder import Encoder
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.feature_weights import table_weights
from fairaa_dask.inputs.frames.encoding import FrameEncoding, copied_once
from fairaa_dask.inputs.frames.order import RowOrder, check_pairing, order_varies, paired
from fairaa_dask.inputs.grids import Grid
from fairaa_dask.inputs.grids.labelled import Layout, Samples, as_labelled, labelled_data
from fairaa_dask.inputs.labels import (
    check_ids,
    check_same_labels,
    column_labels,
    index_of,
    row_names,
    with_declared_ids,
    with_identities,
)
from fairaa_dask.inputs.values import (
    as_list,
    attribute_column,
    named_attributes,
    row_array,
    weight_array,
    with_sources,
)
from fairaa_dask.inputs.zarr_arrays import ZarrArray
from fairaa_dask.limits import MAX_FEATURES
from fairaa_dask.numerics.kernels import PRECOMPUTED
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
    sample_dims: Any = None,
    feature_weights: Any = None,
    like: Grid | None = None,
    ignore: Collection[str] = (),
    work_dir: Location | None = None,
    use_rep: str | None = None,
    n_components: int | None = None,
    coding: Coding = Coding(),
) -> Data:
    """Return X with its attributes and weights as `Data`, whatever library holds them.

    X is read on the grid `like`, if given. Columns in `ignore` are not features. A Dask frame whose
    order varies between reads is copied into `work_dir`.
    """
    if isinstance(X, str | zarr.Group) or hasattr(X, "__fspath__"):
        raise InputTypeError(
            "X must be an array, not a path or a Zarr group. Open the store and pass its array, "
            "as in zarr.open_group(path, mode='r')['X'], or use xarray.open_zarr."
        )
    layout = Layout(
        sample_dims=sample_dims,
        feature_weights=feature_weights,
        ignore=ignore,
        like=like,
        use_rep=use_rep,
        n_components=n_components,
    )
    request = Request(sensitive_features, sample_weight, layout, work_dir, coding)
    if (options := coding.options) and not frames.is_frame(frames.as_pandas(X)):
        for name in (x for x in ("categorical", "ordinal", "as_is") if getattr(options, x)):
            raise InputError(f"{name} names columns, so X must be a pandas, Polars or Dask frame.")
    data = checked(_adapter(X, layout).to_data(X, request))
    return with_declared_ids(data, list(map(str, coding.ids))) if coding.ids else data


def training_data(
    X: Any,
    sensitive_features: Any,
    sample_weight: Any,
    sample_dims: Any,
    feature_weights: Any,
    params: Mapping[str, Any],
    *,
    fair: bool,
    infers: bool,
) -> Data:
    """Return the data to fit, with what a result must remember of how they were given.

    `params` are any of the estimator's. The labels of `init` and of `feature_weights`, if they have
    any, must be those of X. A `fair` fit has no attribute among its features. One that began
    before the defaults for tables existed `infers` nothing of its columns.
    """
    init, use_rep = params.get("init"), params.get("use_rep")
    is_kernel_matrix = params.get("kernel") == PRECOMPUTED
    options = None if is_kernel_matrix else TableOptions.of_estimator(params, infers=infers)
    ids = [] if params.get("id") is None else as_list(params["id"])
    if use_rep is not None and not is_annotated(X):
        raise InputError("`use_rep` names a matrix of an AnnData object, and X is not one.")
    # scikit-learn's checks set this on any estimator that has it, so it cannot be refused.
    if params.get("n_components") is not None and not is_annotated(X):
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
        work_dir=params.get("work_dir"),
        use_rep=use_rep,
        n_components=params.get("n_components"),
        coding=Coding(options, ids=ids, without_attributes=fair and infers),
    )
    check_ids(data, list(map(str, ids)))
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
    check_same_labels(labels, column_labels(init), "The columns of init should be those of X")
    return replace(data, provenance=provenance)


def holds(X: Any, names: Sequence[str]) -> bool:
    """Tell whether all of `names` can be found in X, as columns, variables or coordinates."""
    return _adapter(X, Layout()).holds(X, names)


def checked(data: Data) -> Data:
    """Return `data`, or raise unless X is a real (n, d) matrix and all beside it is (n,)."""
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


@dataclass(frozen=True, eq=False)
class Request:
    """The arguments that came with X. Attributes and weights are values, names or None."""

    sensitive: Any
    weights: Any
    layout: Layout
    work_dir: Location | None
    coding: Coding


class Adapter(ABC):
    """Turns one kind of X into `Data`. To add a kind, subclass this and list it in `ADAPTERS`."""

    @abstractmethod
    def accepts(self, X: Any, layout: Layout) -> bool:
        """Tell, without reading any values, whether X is of this kind."""

    @abstractmethod
    def to_data(self, X: Any, request: Request) -> Data:
        """Return X with its attributes, weights and labels. The caller checks the shapes."""

    def holds(self, X: Any, names: Sequence[str]) -> bool:
        """Tell whether X carries attributes or weights under all of `names`."""
        return False


class XarrayAdapter(Adapter):
    """Reads a DataArray or a Dataset, as a table or as a grid."""

    def accepts(self, X: Any, layout: Layout) -> bool:
        return isinstance(X, xr.DataArray | xr.Dataset)

    def to_data(self, X: Any, request: Request) -> Data:
        if isinstance(X, xr.Dataset) and request.coding.without_attributes:
            names = Samples.names(X, request.sensitive)
            given = [] if names else _named(request.sensitive)
            X = X.drop_vars(left_out_copies(X, list(map(str, X.data_vars)), given))
        return _labelled(X, request)

    def holds(self, X: Any, names: Sequence[str]) -> bool:
        try:
            return bool(Samples.names(X, list(names)))
        except InputError:
            return False


class FrameAdapter(Adapter):
    """Reads a pandas, Polars, Arrow or Dask frame, which may hold its attributes and weights."""

    def accepts(self, X: Any, layout: Layout) -> bool:
        return frames.is_frame(frames.as_pandas(X))

    def to_data(self, X: Any, request: Request) -> Data:
        sensitive, weights, layout = request.sensitive, request.weights, request.layout
        if layout.sample_dims is not None:
            raise InputError("sample_dims is for arrays with named dimensions, not for frames.")
        table, lazy = frames.as_pandas(X), frames.is_dask_frame(X)
        n = None if lazy else len(table)
        names = frames.column_names(sensitive, table.columns, n)
        weight = frames.column_names(weights, table.columns, n) if isinstance(weights, str) else []
        others = [*frames.members(sensitive), *frames.members(weights)]
        coding, ignore = request.coding, layout.ignore
        ids = _labels(table, coding.ids)
        if coding.without_attributes:
            given = {name: table[name] for name in names} or sensitive
            ignore = self._copies(table, [*names, *weight, *ids], given)
        encoding = FrameEncoding(table, request.work_dir, names, weight, ids, others)
        frame = encoding.encoded(coding.options, coding.encoder, ignore)
        beside, encoder, order = frame.beside, frame.encoder, frame.order or RowOrder.of("X", X)
        # Polars has no index, whatever pandas made up for it.
        index = beside.index if lazy else index_of(X)
        z, w = paired(order, index, None if names else sensitive, weights, frame.companions)
        z, w = beside[names] if names else z, beside[weights] if weight else w
        conversion = {"unseen": unseen} if (unseen := frame.unseen) else None
        data = replace(
            _table(frame.X, z, w, layout.feature_weights, list(frame.labels)),
            feature_names=frame.feature_names,
            provenance=Provenance.named(
                names, weights, table=encoder and encoder.to_json(), conversion=conversion
            ),
            shuffled=bool(order.shuffles),
        )
        data = with_identities(with_sources(data, z, w, layout.feature_weights), frame.identities)
        is_declared = frame.ids and encoder and encoder.id_is_declared
        return with_declared_ids(data, list(map(str, frame.ids))) if is_declared else data

    def holds(self, X: Any, names: Sequence[str]) -> bool:
        return all(name in frames.as_pandas(X).columns for name in names)

    @staticmethod
    def _copies(table: Any, beside: list[Any], sensitive: Any) -> list[str]:
        """List the features which are one of these attributes."""
        features = [label for label in table.columns if label not in beside]
        if table.columns.has_duplicates or not all(isinstance(x, str) for x in features):
            return []  # new rows' features are found by position, so none can be left out
        return left_out_copies(table, features, _named(sensitive))


class AnnotatedAdapter(Adapter):
    """Reads one matrix of AnnData, 10x or PLINK data, with attributes and weights in `obs`."""

    def accepts(self, X: Any, layout: Layout) -> bool:
        return is_annotated(X)

    def to_data(self, X: Any, request: Request) -> Data:
        source, index = as_annotated(X), X.obs.index
        z, w = paired(RowOrder.of("X", X.obs), index, request.sensitive, request.weights, {})
        data = annotated_data(source, z, w, request.layout)
        if ids := {str(x): obs_column(source, x) for x in _labels(X.obs, request.coding.ids)}:
            names = index.rename(index.name or "obs_names")
            return with_identities(data, row_names(names, ids))
        return data

    def holds(self, X: Any, names: Sequence[str]) -> bool:
        return all(name in X.obs.columns for name in names)


class GridAdapter(Adapter):
    """Reads an array without labels as a grid, by `sample_dims` or by the model's own grid."""

    def accepts(self, X: Any, layout: Layout) -> bool:
        return layout.sample_dims is not None or self._fitted_dims(X, layout.like) is not None

    def to_data(self, X: Any, request: Request) -> Data:
        source = as_labelled(X, self._fitted_dims(X, request.layout.like))
        direct = {"X": ZarrArray(X)} if isinstance(X, zarr.Array) else None
        return _labelled(source, request, direct)

    @staticmethod
    def _fitted_dims(X: Any, like: Grid | None) -> tuple[str, ...] | None:
        """Return the model's dimensions if X is a stack of maps of its only field's shape."""
        shape = getattr(X, "shape", ())
        if like and len(like.fields) == 1 and len(shape) > 2 and shape[1:] == like.fields[0].shape:
            return like.sample_dims[0], *like.fields[0].dims
        return None


class MatrixAdapter(Adapter):
    """Reads anything else as an (n, d) matrix: NumPy, SciPy, Zarr, Dask or nested lists."""

    def accepts(self, X: Any, layout: Layout) -> bool:
        return True

    def to_data(self, X: Any, request: Request) -> Data:
        sensitive, weights = request.sensitive, request.weights
        if isinstance(X, pd.Series) or type(X) is dict:  # a sparse DOK matrix is a dict too
            raise InputError(
                f"X must have rows and columns, and is a {type(X).__name__}. For one row, pass "
                "pandas.DataFrame([X]). For columns, pass pandas.DataFrame(X)."
            )
        if name := next((x for x in (sensitive, weights) if isinstance(x, str)), None):
            raise InputError(f"X has no named columns, so there is no {name!r}. Pass the values.")
        order, feature_weights = RowOrder.of("X", X), request.layout.feature_weights
        z, w = paired(order, index_of(X), sensitive, weights, {})
        if isinstance(X, da.Array) and X.ndim == 2 and order_varies(order.shuffles):
            X = copied_once(X, request.work_dir)
        data = _table(row_array(frames.as_pandas(X)), z, w, feature_weights, None)
        data = replace(data, shuffled=bool(order.shuffles))
        return with_sources(data, X if isinstance(X, da.Array) else None, z, w, feature_weights)


ADAPTERS: list[Adapter] = [
    AnnotatedAdapter(),
    XarrayAdapter(),
    FrameAdapter(),
    GridAdapter(),
    MatrixAdapter(),
]
"""The first that accepts X reads it. The last two take any type, so a new one goes before them."""


def _adapter(X: Any, layout: Layout) -> Adapter:
    return next(adapter for adapter in ADAPTERS if adapter.accepts(X, layout))


def _named(sensitive: Any) -> list[tuple[str, Any]]:
    """Return each attribute's name and values, without computing those that are lazy."""
    given = frames.as_pandas(sensitive)
    if frames.is_dask_frame(given):
        given = dict((given.to_frame() if given.ndim == 1 else given).items())
    return [(name, frames.as_pandas(values)) for name, values in named_attributes(given)]


def _labels(table: Any, names: Sequence[Any]) -> list[Any]:
    """Return the labels of those of `names` that are columns of a frame."""
    found = (frames.label_of(table.columns, str(name)) for name in names)
    return [label for label in dict.fromkeys(found) if label is not None]


def _labelled(
    X: xr.DataArray | xr.Dataset, request: Request, stored: Mapping[str, RowArray] | None = None
) -> Data:
    """Read xarray data. `stored` has the variables that can be read without going through Dask."""
    order = RowOrder.of("X", X)
    z, w = paired(order, None, request.sensitive, request.weights, {})
    data = labelled_data(X, frames.as_pandas(z), w, request.layout, stored)
    provenance = Provenance.named(Samples.names(X, z), w)
    if provenance.columns_beside:
        check_pairing(order, RowOrder.of("the variables named in it", None))
    return replace(data, provenance=provenance, shuffled=bool(order.shuffles))


def _table(
    X: RowArray, sensitive: Any, weights: Any, feature_weights: Any, labels: list[Any] | None
) -> Data:
    """Join an (n, d) matrix, whose columns may have `labels`, to attributes and weights."""
    _check_matrix(X.shape)
    columns = named_attributes(frames.as_pandas(sensitive))
    return Data(
        X,
        tuple(attribute_column(name, frames.as_pandas(values)) for name, values in columns),
        weight_array(frames.as_pandas(weights), X.shape[0]),
        feature_weights=table_weights(feature_weights, labels, X.shape[1]),
    )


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
