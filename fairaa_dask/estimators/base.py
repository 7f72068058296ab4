"""What the four estimators share: everything but their parameters."""

import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
import xarray as xr
import zarr
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, estimator_html_repr
from sklearn.utils.validation import check_is_fitted

from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.estimators import applying, labelling, scoring
from fairaa_dask.estimators.arguments import columns_beside, training_data
from fairaa_dask.estimators.fitted import Fitted, Training
from fairaa_dask.estimators.mixtures import Mixtures, write_rows
from fairaa_dask.estimators.names import column_labels
from fairaa_dask.estimators.profile import summarise
from fairaa_dask.estimators.source_rows import in_source_rows
from fairaa_dask.estimators.storage import to_record
from fairaa_dask.estimators.training import fitted_together
from fairaa_dask.io.audits import Audit
from fairaa_dask.io.data import Data
from fairaa_dask.io.grid import Grid
from fairaa_dask.io.inputs import NAMED, as_data, holds
from fairaa_dask.io.locations import Location
from fairaa_dask.io.publishing import publishing
from fairaa_dask.io.records import write_record
from fairaa_dask.io.results import COEFFICIENTS, RESULT, RowArrays, read_rows
from fairaa_dask.io.stores import open_complete
from fairaa_dask.io.sweeps import NoRows
from fairaa_dask.io.zarr_arrays import ZarrArray
from fairaa_dask.numerics.model import Model
from fairaa_dask.progress import Progress

_NOT_SAVED = ("verbose", "work_dir", "checkpoint")


class Archetypes(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    _fair: ClassVar[bool] = False

    missing: str
    init: Any
    verbose: bool
    checkpoint: Location | None
    work_dir: Location | None
    _rows: Mixtures | RowArrays

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sensitive_features: Any = None,
        sample_weight: Any = None,
        sample_dims: str | Sequence[str] | None = None,
        feature_weights: Any = None,
    ) -> Self:
        """Find the archetypes of X.

        Parameters
        ----------
        X : array or frame of shape (n, d), or a grid
            NumPy, SciPy sparse, pandas, Polars, Dask, Zarr or xarray.
        y : ignored
        sensitive_features : array of shape (n,) or (n, attributes), a frame or dict, or names
            A fair model hides these. A plain one only reports their gap. Names are those of X's
            columns, variables or coordinates, which are then not features.
        sample_weight : array of shape (n,), or a name
            A row of weight 2 counts as two rows.
        sample_dims : str or list of str
            Makes X a grid: these dimensions are the samples, and the rest become features.
        feature_weights : array of shape (d,), a dict by name, or for a grid a map or "coslat"
            Each feature's weight in the squared error.
        """
        layout: dict[str, Any] = {"sample_dims": sample_dims, "feature_weights": feature_weights}
        data = training_data(
            X, sensitive_features, sample_weight, **layout, init=self.init, work_dir=self.work_dir
        )
        with fitted_together([self], data):
            self._keep_rows_in_memory()
        return self

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        *,
        sensitive_features: Any = None,
        sample_weight: Any = None,
        sample_dims: str | Sequence[str] | None = None,
        feature_weights: Any = None,
    ) -> Any:
        """Fit, and return S as `transform` would."""
        self.fit(
            X,
            sensitive_features=sensitive_features,
            sample_weight=sample_weight,
            sample_dims=sample_dims,
            feature_weights=feature_weights,
        )
        return self._output(X, self._fitted.grid, self._row_arrays())

    def transform(self, X: Any, *, sensitive_features: Any = None) -> Any:
        """Each row's mixture of archetypes, S, of shape (n, K).

        It is NumPy for data in memory, a lazy Dask array for Dask or Zarr data, and a DataArray
        for xarray data. A row's mixture does not depend on the other rows.
        """
        check_is_fitted(self)
        data = self._as_data(X, sensitive_features)
        mixtures = self._mixtures_of(data)
        applying.count_rows(mixtures)
        return self._output(X, data.grid, mixtures.rows())

    def inverse_transform(self, X: Any) -> Any:
        """The rows that the mixtures `X` describe, S A, in the data's own units.

        Labelled columns are matched to the archetypes by the numbers that end their labels.
        A DataArray gives labelled rows, or maps if the model has a grid.
        """
        check_is_fitted(self)
        return labelling.reconstructed(X, self._fitted)

    def score(
        self, X: Any, y: Any = None, *, sensitive_features: Any = None, sample_weight: Any = None
    ) -> float:
        """The explained variance ratio on these rows, 1 − RSS/TSS, in the space that was fitted."""
        check_is_fitted(self)
        return scoring.explained_variance(
            self._mixtures_of(self._as_data(X, sensitive_features, sample_weight))
        )

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the columns of S."""
        check_is_fitted(self)
        if input_features is not None:
            input_features = [name for name in input_features if name not in self._not_features]
        return super().get_feature_names_out(input_features)

    def to_xarray(self) -> xr.Dataset:
        """The archetypes and S with their labels, as a result store lays them out."""
        check_is_fitted(self)
        return labelling.as_dataset(self._fitted, self._row_arrays())

    def save(
        self, path: Location, *, overwrite: bool = False, keep_sensitive: bool = False
    ) -> None:
        """Write the model and S to a Zarr store that `load` and `xarray.open_zarr` open.

        An existing result is replaced only with `overwrite`, and only once the new one is whole.
        Each row's attribute is stored only with `keep_sensitive`.
        """
        check_is_fitted(self)
        copy = self._rows.streaming() if isinstance(self._rows, Mixtures) else nullcontext()
        with publishing(path, RESULT, overwrite=overwrite) as group, copy:
            rows = self._row_arrays(sensitive=keep_sensitive)
            if keep_sensitive and not rows.sensitive:
                raise InputError("keep_sensitive was asked for, but this model holds no attribute.")
            self._write_model(group)
            write_rows(group, rows, Progress(bool(self.verbose)))
        if not rows.arrays:
            message = f"This model holds no S, so {path} has none. Get S from transform."
            warnings.warn(message, DataWarning, stacklevel=2)
        elif self._loaded_from:
            saved = open_complete(path, RESULT)
            if str(saved.store_path) == self._loaded_from:  # the store behind S was replaced
                self._rows = read_rows(saved)

    @property
    def coefficients_(self) -> Any:
        """S of the training rows. If it is lazy, it raises once its source has changed."""
        check_is_fitted(self)
        return self._row_arrays().arrays[COEFFICIENTS]

    @property
    def archetype_maps_(self) -> xr.DataArray | xr.Dataset:
        """`archetypes_` with labels: for a grid, maps with its coordinates and units."""
        check_is_fitted(self)
        return labelling.archetype_maps(self._fitted)

    @property
    def audit_(self) -> Audit | None:
        """What the last `audit` of this model found, or None."""
        check_is_fitted(self)
        stored = self._fitted.notes.get("audit")
        return Audit.from_json(stored) if stored else None

    @property
    def _profile(self) -> dict[str, Any] | None:
        """What plots and reports draw on. It is made from the sample when first needed."""
        if "profile" not in self._fitted.notes and self._training is not None:
            self._note("profile", summarise(self._fitted, self._training))
        return self._fitted.notes.get("profile")

    @property
    def _needs_attribute(self) -> bool:
        return self._fair and not self._settings["blind"]

    @property
    def _n_features_out(self) -> int:
        return len(self._fitted.archetypes)

    @property
    def _not_features(self) -> list[str]:
        """The columns that the fit took for attributes and weights."""
        named = self._fitted.notes.get(NAMED, {})
        names = [*named.get("sensitive", ()), named.get("weights")]
        return [x for x in names if x and x not in (self._fitted.feature_names or ())]

    def _as_data(self, X: Any, sensitive_features: Any = None, sample_weight: Any = None) -> Data:
        """New data in the terms of the fit. Attributes that it found by name are looked for."""
        names = self._fitted.notes.get(NAMED, {}).get("sensitive")
        if sensitive_features is None and names and holds(X, names):
            sensitive_features = names
        data = as_data(
            X,
            sensitive_features,
            sample_weight,
            like=self._fitted.grid,
            ignore=self._not_features,
            work_dir=self.work_dir,
        )
        if self._fitted.grid is None or self._fitted.feature_names:
            beside = [*self._not_features, *columns_beside(data)]
            applying.check_labels(self._fitted, data.feature_names or column_labels(X, beside))
        return data

    def _output(self, X: Any, grid: Grid | None, rows: RowArrays) -> Any:
        own = getattr(self, "_sklearn_output_config", {})
        if own.get("transform", get_config()["transform_output"]) == "default":
            return labelling.labelled_like(X, grid, rows)
        return labelling.as_frame(X, rows, self.get_feature_names_out())

    def _model(self) -> Model:
        return self._fitted.model

    def _mixtures_of(self, data: Data) -> Mixtures:
        reader = applying.reader_for(
            self._fitted,
            data,
            type(self).__name__,
            self.missing,
            Progress(),
            attributes=self._needs_attribute,
        )
        return Mixtures(self._model(), reader, self.work_dir)

    def _keep_rows_in_memory(self) -> None:
        """For data in memory, compute S once and let go of the data."""
        if isinstance(self._rows, Mixtures) and self._rows.in_memory:
            self._rows = self._rows.rows(sensitive=True)

    def _row_arrays(self, *, sensitive: bool = False) -> RowArrays:
        self._keep_rows_in_memory()
        if isinstance(self._rows, Mixtures):
            return self._rows.rows(sensitive=sensitive)
        return self._rows if sensitive else self._rows.without_sensitive()

    def _write_model(self, group: zarr.Group) -> None:
        self._note("profile", self._profile)
        record = to_record(self._fitted)
        record.attrs |= {"estimator": self._stored_class().__name__, "params": self._settings}
        write_record(group, record)

    @classmethod
    def _stored_class(cls) -> type["Archetypes"]:
        """The nearest class of ours, so that a subclass's result loads anywhere."""
        return next(c for c in cls.__mro__ if c.__module__.startswith("fairaa_dask."))

    def _adopt(
        self, fitted: Fitted, rows: Mixtures | RowArrays, training: Training | None = None
    ) -> None:
        if isinstance(rows, Mixtures):
            fitted = in_source_rows(fitted, rows.reader.data)
        self._fitted, self._rows, self._training = fitted, rows, training
        self._loaded_from: str | None = None
        saved = set(self._stored_class()._get_param_names()) - set(_NOT_SAVED)
        self._settings = {k: v for k, v in self.get_params().items() if k in saved}
        if not isinstance(self.init, str):
            self._settings["init"] = np.array(self.init, np.float64)
        self._settings["random_state"] = fitted.outcome.seed
        outcome = fitted.outcome
        self.archetypes_ = fitted.archetypes.copy()
        self.arch_coefficients_ = scipy.sparse.csr_array(fitted.C)
        self.loss_ = fitted.loss
        self.rss_ = outcome.rss
        self.explained_variance_ratio_ = outcome.explained_variance_ratio
        self.objective_ = outcome.objective
        self.group_gap_ = outcome.group_gap
        self.frank_wolfe_gap_ = outcome.frank_wolfe_gap
        self.n_iter_ = outcome.n_iter
        self.n_passes_ = outcome.n_passes
        self.converged_ = outcome.converged
        self.n_features_in_ = fitted.archetypes.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if fitted.feature_names:
            self.feature_names_in_ = np.array(fitted.feature_names, object)

    def _note(self, name: str, record: Any) -> None:
        """Keep a JSON-plain record with the model. `save` stores it."""
        self._fitted = replace(self._fitted, notes={**self._fitted.notes, name: record})

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no more than `save` writes: no sample, and no row's attribute."""
        if not hasattr(self, "_fitted"):
            return dict(super().__getstate__())
        self._note("profile", self._profile)
        self._keep_rows_in_memory()
        return {**super().__getstate__(), "_training": None, "_rows": _to_pickle(self._rows)}

    def __copy__(self) -> Self:
        """Unlike a pickle, a copy stays in this process, and so keeps everything."""
        copied = object.__new__(type(self))
        copied.__dict__ = dict(vars(self))
        return copied

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copied = memo[id(self)] = object.__new__(type(self))
        copied.__dict__ = deepcopy(self.__dict__, memo)
        return copied

    def _html_repr(self) -> str:  # scikit-learn's hook for a notebook's display
        if not hasattr(self, "_fitted"):
            return str(estimator_html_repr(self))
        from fairaa_dask.report.displays import model_html

        return model_html(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "error"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _to_pickle(rows: Mixtures | RowArrays) -> Mixtures | RowArrays:
    """A lazy S is kept only if it refers to stores alone. Any other source may hold the data, and
    computing S instead would read X whenever Dask sends the model somewhere."""
    if isinstance(rows, RowArrays):
        return rows.without_sensitive()
    arrays = rows.reader.data.arrays
    return rows if all(isinstance(x, ZarrArray) and not x.on_driver for x in arrays) else NoRows()
