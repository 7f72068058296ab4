"""What the four estimators share: everything but their parameters."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import scipy.sparse
import xarray as xr
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, estimator_html_repr
from sklearn.utils.validation import check_is_fitted

from fairaa_dask.fit import fit, labelling
from fairaa_dask.fit.mixtures import explained_variance
from fairaa_dask.fit.options import ReadOptions, Spec
from fairaa_dask.fit.result import FitResult
from fairaa_dask.fit.saving import for_pickling, save_result
from fairaa_dask.fit.transform import mixtures_of, new_data
from fairaa_dask.inputs.adapters import training_data
from fairaa_dask.inputs.grids import Grid
from fairaa_dask.numerics.kernels import KernelSpace
from fairaa_dask.records.audit import Audit
from fairaa_dask.records.rows import COEFFICIENTS, RowArrays
from fairaa_dask.storage.locations import Location


class Archetypes(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The methods of `AA`, `FairAA`, `KernelAA` and `FairKernelAA`."""

    missing: str
    init: Any
    work_dir: Location | None
    _result: FitResult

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
        data = training_data(
            X,
            sensitive_features,
            sample_weight,
            sample_dims=sample_dims,
            feature_weights=feature_weights,
            init=self.init,
            work_dir=self.work_dir,
        )
        set_result(self, fit(spec_of(self), data))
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
        return self._output(X, self._result.grid, self._row_arrays())

    def transform(self, X: Any, *, sensitive_features: Any = None) -> Any:
        """Each row's mixture of archetypes, S, of shape (n, K).

        It is NumPy for data in memory, a lazy Dask array for Dask or Zarr data, and a DataArray
        for xarray data. A row's mixture does not depend on the other rows.
        """
        result = result_of(self)
        data = new_data(result, X, sensitive_features)
        return self._output(X, data.grid, mixtures_of(result, data).rows())

    def inverse_transform(self, X: Any) -> Any:
        """The rows that the mixtures `X` describe, S A, in the data's own units.

        Labelled columns are matched to the archetypes by the numbers that end their labels.
        A DataArray gives labelled rows, or maps if the model has a grid.
        """
        return labelling.reconstructed(X, result_of(self))

    def score(
        self, X: Any, y: Any = None, *, sensitive_features: Any = None, sample_weight: Any = None
    ) -> float:
        """The explained variance ratio on these rows, 1 − RSS/TSS, in the space that was fitted."""
        result = result_of(self)
        data = new_data(result, X, sensitive_features, sample_weight)
        return explained_variance(mixtures_of(result, data))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the columns of S."""
        others = result_of(self).not_features
        if input_features is not None:
            input_features = [name for name in input_features if name not in others]
        return super().get_feature_names_out(input_features)

    def to_xarray(self) -> xr.Dataset:
        """The archetypes and S with their labels, as a result store lays them out."""
        return labelling.as_dataset(result_of(self), self._row_arrays())

    def save(
        self, path: Location, *, overwrite: bool = False, keep_sensitive: bool = False
    ) -> None:
        """Write the model and S to a Zarr store that `load` and `xarray.open_zarr` open.

        An existing result is replaced only with `overwrite`, and only once the new one is whole.
        Each row's attribute is stored only with `keep_sensitive`.
        """
        result = result_of(self)
        self._result = save_result(result, path, overwrite=overwrite, keep_sensitive=keep_sensitive)

    @property
    def coefficients_(self) -> Any:
        """S of the training rows. If it is lazy, it raises once its source has changed."""
        return self._row_arrays().arrays[COEFFICIENTS]

    @property
    def archetype_maps_(self) -> xr.DataArray | xr.Dataset:
        """`archetypes_` with labels: for a grid, maps with its coordinates and units."""
        return labelling.archetype_maps(result_of(self))

    @property
    def audit_(self) -> Audit | None:
        """What the last `audit` of this model found, or None."""
        return result_of(self).audit

    @property
    def _n_features_out(self) -> int:
        return len(self._result.archetypes)

    def _row_arrays(self) -> RowArrays:
        self._result = result_of(self).with_rows_in_memory()
        return self._result.row_arrays()

    def _output(self, X: Any, grid: Grid | None, rows: RowArrays) -> Any:
        """S in the container that `set_output` asks for, or else labelled as X is."""
        own = getattr(self, "_sklearn_output_config", {})
        if own.get("transform", get_config()["transform_output"]) == "default":
            return labelling.labelled_like(X, grid, rows)
        return labelling.as_frame(X, rows, self.get_feature_names_out())

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | ({"_result": for_pickling(self._result)} if "_result" in state else {})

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
        if not hasattr(self, "_result"):
            return str(estimator_html_repr(self))
        from fairaa_dask.report.displays import model_html

        return model_html(self)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_result")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "error"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def spec_of(estimator: Archetypes) -> Spec:
    """The fit that an estimator asks for.

    It names the nearest class of ours, so that a subclass's result loads anywhere.
    """
    ours = next(c for c in type(estimator).__mro__ if c.__module__.startswith("fairaa_dask."))
    assert issubclass(ours, Archetypes)
    return Spec(ours.__name__, {name: getattr(estimator, name) for name in ours._get_param_names()})


def result_of(estimator: Archetypes) -> FitResult:
    """A fitted estimator's result, set to read new rows as its parameters now say."""
    check_is_fitted(estimator)
    return replace(estimator._result, reading=ReadOptions.of(vars(estimator)))


def set_result(estimator: Archetypes, result: FitResult) -> None:
    """Make the estimator a fitted one, with scikit-learn's attributes taken from `result`."""
    outcome, space = result.outcome, result.model.space
    fitted = {
        "_result": result,
        "archetypes_": result.archetypes.copy(),
        "arch_coefficients_": scipy.sparse.csr_array(result.C),
        "loss_": result.loss,
        "n_features_in_": result.archetypes.shape[1],
    }
    figures = "rss explained_variance_ratio objective group_gap frank_wolfe_gap n_iter n_passes"
    fitted |= {f"{name}_": getattr(outcome, name) for name in (*figures.split(), "converged")}
    if result.feature_names:
        fitted["feature_names_in_"] = np.array(result.feature_names, object)
    if isinstance(space, KernelSpace):
        fitted["kernel_params_"] = dict(space.kernel.params)
        fitted["captured_variance_"] = outcome.captured_variance
    estimator.__dict__.pop("feature_names_in_", None)
    estimator.__dict__.update(fitted)
