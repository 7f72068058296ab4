"""The methods that the four estimators share, and their link to a fit's `Spec` and result."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, estimator_html_repr
from sklearn.utils.validation import check_is_fitted

from fairaa_dask.errors import InputTypeError
from fairaa_dask.fit import fit, labelling
from fairaa_dask.fit.annotation import annotate
from fairaa_dask.fit.checkpoint_format import resumed
from fairaa_dask.fit.descriptions import descriptions
from fairaa_dask.fit.mixtures import explained_variance
from fairaa_dask.fit.options import Spec
from fairaa_dask.fit.options.parameters import Parameters, spec_for
from fairaa_dask.fit.options.parsing import read_options
from fairaa_dask.fit.reference.poor_fit import checked_rows
from fairaa_dask.fit.result import FitResult
from fairaa_dask.fit.saving import for_pickling, save_result
from fairaa_dask.fit.segments import segments_of
from fairaa_dask.fit.transform import features_among, mixtures_of, new_data, weights_in
from fairaa_dask.inputs.adapters import training_data
from fairaa_dask.inputs.grids import Grid
from fairaa_dask.notebooks import html_of
from fairaa_dask.numerics.kernels import KernelMap
from fairaa_dask.records.audit import Audit
from fairaa_dask.records.rows import COEFFICIENTS, ERROR, RowArrays
from fairaa_dask.records.significance import Significance
from fairaa_dask.storage.locations import Location


class Archetypes(Parameters, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The shared parameters and methods of `AA`, `FairAA`, `KernelAA` and `FairKernelAA`."""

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
            The data: NumPy, SciPy sparse, pandas, Polars, Dask, Zarr, xarray or AnnData.
        y : None
            It is ignored, and present for scikit-learn's pipelines.
        sensitive_features : array of shape (n,) or (n, attributes), frame, dict or names, optional
            A fair model needs these, and keeps them out of its mixtures. A plain one only
            reports their gap. Names are those of X's columns, variables or coordinates, which are
            then not features. A fair model also leaves out a frame's column that is an attribute
            under the same name or in another coding, and warns of it. A name travels with X through
            a `Pipeline` or a `GridSearchCV`. An array is paired with the rows by position, and
            needs scikit-learn's metadata routing there: see `set_fit_request`,
            `set_transform_request` and `set_score_request`.
        sample_weight : array of shape (n,) or a name, optional
            A row of weight 2 counts as two rows.
        sample_dims : str or list of str, optional
            Makes X a grid: these dimensions are the samples, and the rest become features.
        feature_weights : array of shape (d,) or dict by name, optional
            Each feature's weight in the squared error. For a grid it may be a map, or "coslat".

        Returns
        -------
        self : estimator
            The fitted estimator.

        Raises
        ------
        InputError
            If the data or a parameter cannot be used. The message names the cause.

        Examples
        --------
        >>> import numpy as np
        >>> import pandas as pd
        >>> from fairaa_dask import FairAA
        >>> people = pd.DataFrame(np.random.default_rng(0).random((50, 2)), columns=["arm", "leg"])
        >>> people["sex"] = ["f", "m"] * 25
        >>> model = FairAA(3, random_state=0).fit(people, sensitive_features="sex")
        >>> list(model.feature_names_in_)
        ['arm', 'leg']
        """
        [spec], layout = resumed([spec_of(self)]), (sample_dims, feature_weights)
        data = training_data(X, sensitive_features, sample_weight, *layout, spec.input)
        set_result(self, fit(spec, data))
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
        """Find the archetypes of X, and return its rows' mixtures.

        Parameters
        ----------
        X, y, sensitive_features, sample_weight, sample_dims, feature_weights
            They are those of `fit`.

        Returns
        -------
        S : array of shape (n, K)
            The mixtures, in the container that `transform` would give.

        Examples
        --------
        >>> import numpy as np
        >>> from fairaa_dask import AA
        >>> X = np.random.default_rng(0).random((50, 4))
        >>> AA(3, random_state=0).fit_transform(X).shape
        (50, 3)
        """
        self.fit(
            X,
            sensitive_features=sensitive_features,
            sample_weight=sample_weight,
            sample_dims=sample_dims,
            feature_weights=feature_weights,
        )
        return self._output(X, result_of(self).grid, self._row_arrays())

    def transform(self, X: Any, *, sensitive_features: Any = None) -> Any:
        """Find each row's mixture of the fitted archetypes. It does not depend on the other rows.

        Parameters
        ----------
        X : array or frame of shape (n, d), or a grid
            Rows with the features that `fit` had. A frame may have other columns too. A dict or a
            Series is one row, whose S has the shape (1, K). Its ID must be among its entries, and
            it is quickest if they need no interpreting, as "1,234" would.
        sensitive_features : array, frame, dict or names, optional
            These rows' attributes, which a fair model needs unless it is blind. If `fit` took them
            by name, they are looked for in X under the same names.

        Returns
        -------
        S : array of shape (n, K)
            Each row is non-negative and sums to 1. It is NumPy for data in memory, a lazy Dask
            array for Dask or Zarr data, and a DataArray for xarray data. A row that can get no
            mixture, under missing="ignore" or unseen="missing", is NaN.

        Examples
        --------
        >>> import numpy as np
        >>> from fairaa_dask import AA
        >>> X = np.random.default_rng(0).random((50, 4))
        >>> model = AA(3, random_state=0).fit(X)
        >>> model.transform(X[:2]).sum(axis=1)
        array([1., 1.])
        """
        return self._output(X, *self._mixtures(X, sensitive_features))

    def predict(self, X: Any, *, sensitive_features: Any = None) -> Any:
        """Find each row's segment, which is the archetype with the largest share in its mixture.

        Parameters
        ----------
        X, sensitive_features
            They are those of `transform`.

        Returns
        -------
        segments : array of shape (n,)
            The archetypes' numbers, with −1 for a row that can get no mixture. It is a lazy Dask
            array for Dask or Zarr data, and a DataArray for xarray data.

        Examples
        --------
        >>> import numpy as np
        >>> from fairaa_dask import AA
        >>> X = np.random.default_rng(0).random((50, 4))
        >>> model = AA(3, random_state=0).fit(X)
        >>> model.predict(model.archetypes_)
        array([0, 1, 2])
        """
        return labelling.leading_like(X, *self._mixtures(X, sensitive_features))

    def inverse_transform(self, X: Any) -> Any:
        """Return the rows that mixtures describe, SA, in the data's own units.

        Parameters
        ----------
        X : array, frame or DataArray of shape (n, K)
            The mixtures, S. Labelled columns are matched to the archetypes by the numbers that end
            their labels.

        Returns
        -------
        rows : array of shape (n, d)
            A DataArray gives labelled rows, or maps if the model has a grid.

        Examples
        --------
        >>> import numpy as np
        >>> from fairaa_dask import AA
        >>> X = np.random.default_rng(0).random((50, 4))
        >>> model = AA(3, random_state=0).fit(X)
        >>> np.allclose(model.inverse_transform(np.eye(3)), model.archetypes_)
        True
        """
        return labelling.reconstructed(X, result_of(self))

    def score(
        self, X: Any, y: Any = None, *, sensitive_features: Any = None, sample_weight: Any = None
    ) -> float:
        """Return the share of these rows' variance that the model explains.

        Parameters
        ----------
        X : array or frame of shape (n, d), or a grid
            Rows with the features that `fit` had. A frame may have other columns too.
        y : None
            It is ignored, and present for scikit-learn's pipelines.
        sensitive_features : array, frame, dict or names, optional
            These rows' attributes, as for `transform`.
        sample_weight : array of shape (n,) or a name, optional
            A row of weight 2 counts as two rows. By default, the column that `fit` was given.

        Returns
        -------
        score : float
            1 − RSS/TSS, in the space that was fitted. With a precomputed kernel it may be too
            high, and a warning says so.

        Examples
        --------
        >>> import numpy as np
        >>> from fairaa_dask import AA
        >>> X = np.random.default_rng(0).random((50, 4))
        >>> model = AA(3, random_state=0).fit(X)
        >>> print(f"{abs(model.score(X) - model.explained_variance_ratio_):.4f}")
        0.0000
        """
        result = result_of(self)
        data = new_data(result, X, sensitive_features, weights_in(result, X, sample_weight))
        return explained_variance(mixtures_of(result, data))

    def squared_errors(self, X: Any, *, sensitive_features: Any = None) -> Any:
        """Return how far each row lies from its mixture of the archetypes.

        Parameters
        ----------
        X : array or frame of shape (n, d), or a grid
            Rows with the features that `fit` had. A frame may have other columns too.
        sensitive_features : array, frame, dict or names, optional
            These rows' attributes, as for `transform`.

        Returns
        -------
        errors : array of shape (n,)
            ‖x − sA‖² in the space that was fitted, for each row of `transform`'s S. It is a lazy
            Dask array for Dask or Zarr data.

        Examples
        --------
        >>> import numpy as np
        >>> from fairaa_dask import AA
        >>> X = np.random.default_rng(0).random((50, 4))
        >>> model = AA(3, random_state=0).fit(X)
        >>> bool(np.isclose(model.squared_errors(X).sum(), model.rss_))
        True
        """
        result = result_of(self)
        result = replace(result, reading=replace(result.reading, keep_errors=True))
        return mixtures_of(result, new_data(result, X, sensitive_features)).rows().arrays[ERROR]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of S.

        Parameters
        ----------
        input_features : list of str, optional
            The names of X's columns, which are only checked against those that `fit` saw.

        Returns
        -------
        names : array of shape (K,)
            The class's name in lower case, followed by each archetype's number.

        Examples
        --------
        >>> import numpy as np
        >>> from fairaa_dask import AA
        >>> X = np.random.default_rng(0).random((50, 4))
        >>> model = AA(3, random_state=0).fit(X)
        >>> list(model.get_feature_names_out())
        ['aa0', 'aa1', 'aa2']
        """
        result = result_of(self)
        if input_features is not None:
            input_features = features_among(result, list(input_features))
        return super().get_feature_names_out(input_features)

    def to_xarray(self) -> xr.Dataset:
        """Return the archetypes and the training rows' mixtures with their labels.

        Returns
        -------
        dataset : xarray.Dataset
            It is laid out as a result store is. A lazy S stays lazy.

        Examples
        --------
        >>> import numpy as np
        >>> from fairaa_dask import AA
        >>> X = np.random.default_rng(0).random((50, 4))
        >>> model = AA(3, random_state=0).fit(X)
        >>> model.to_xarray()["coefficients"].shape
        (50, 3)
        """
        return labelling.as_dataset(result_of(self), self._row_arrays())

    def annotate(
        self,
        adata: Any,
        *,
        sensitive_features: Any = None,
        key: str = "archetypes",
        genes: bool | str = True,
    ) -> None:
        """Write an AnnData object's mixtures, the archetypes and their genes into it, for scanpy.

        Parameters
        ----------
        adata : AnnData
            Rows with the features that `fit` had, in `X` or under the fit's `use_rep`.
        sensitive_features : array, frame, dict or names, optional
            These rows' attributes, as for `transform`.
        key : str, default "archetypes"
            S, of shape (n, K), goes to `obsm["X_" + key]`, with NaN for a dropped row. `obs[key]`
            is each row's leading archetype, and `obs[key + "_" + name]` its share of each.
            `uns[key]` has the `archetypes`, of shape (K, d), and the `archetype_names`.
        genes : bool or str, default True
            `uns[key]` also gets the genes, ranked by their correlation with each archetype, as
            scanpy's `rank_genes_groups` stores them. That takes one read of `raw` if there is one,
            and else of `X`. Name "raw", "X" or a layer to choose, or give False to skip it. A
            gene's score is that correlation, and `pvals_adj` its false discovery rate. Its fold
            change counts cells by their share and, like scanpy's, assumes `log1p` values.

        Examples
        --------
        >>> import numpy as np
        >>> from anndata import AnnData
        >>> from fairaa_dask import AA
        >>> cells = AnnData(np.random.default_rng(0).random((50, 4)))
        >>> AA(3, random_state=0).fit(cells).annotate(cells)
        >>> cells.obsm["X_archetypes"].shape
        (50, 3)
        """
        annotate(result_of(self), adata, sensitive_features, key, genes)

    def set_archetype_names(self, names: Sequence[str] | None) -> Self:
        """Name the archetypes. The names are saved, and shown by plots, exports and reports.

        Parameters
        ----------
        names : list of str, or None
            One name for each archetype, in their order. None removes the names, as `fit` does.

        Returns
        -------
        self : estimator
            The same estimator.

        Examples
        --------
        >>> import numpy as np
        >>> from fairaa_dask import AA
        >>> X = np.random.default_rng(0).random((50, 4))
        >>> AA(2, random_state=0).fit(X).set_archetype_names(["Saver", "Spender"]).archetype_names_
        ('Saver', 'Spender')
        """
        self._result: FitResult = result_of(self).named(names)
        return self

    def save(
        self, path: Location, *, overwrite: bool = False, keep_sensitive: bool = False
    ) -> None:
        """Write the model and S to a Zarr store that `load` and `xarray.open_zarr` open.

        Parameters
        ----------
        path : path or URL
            Where to write the store.
        overwrite : bool, default False
            Replace an existing result, once the new one is whole.
        keep_sensitive : bool, default False
            Store each row's sensitive attributes too.

        Raises
        ------
        StoreError
            If the store cannot be written, or exists and may not be replaced.

        Examples
        --------
        >>> import numpy as np
        >>> from fairaa_dask import AA
        >>> X = np.random.default_rng(0).random((50, 4))
        >>> model = AA(3, random_state=0).fit(X)
        >>> model.save("model.zarr")
        >>> from fairaa_dask import load
        >>> np.array_equal(load("model.zarr").archetypes_, model.archetypes_)
        True
        """
        result = result_of(self)
        self._result = save_result(result, path, overwrite=overwrite, keep_sensitive=keep_sensitive)

    @property
    def coefficients_(self) -> Any:
        """The training rows' mixtures S, (n, K). A lazy S raises once its source has changed."""
        return self._row_arrays().arrays[COEFFICIENTS]

    @property
    def arch_coefficients_(self) -> scipy.sparse.csr_array:
        """The rows that make each archetype, C, of shape (K, n)."""
        result = result_of(self)
        if not result.spec.core.has_members:
            raise AttributeError(f"This model has no arch_coefficients_. {result.remark}")
        return scipy.sparse.csr_array(result.C)

    @property
    def squared_errors_(self) -> Any:
        """The training rows' squared errors, (n,), if the fit had `keep_errors`; else None."""
        return self._row_arrays().arrays.get(ERROR)

    @property
    def archetype_maps_(self) -> xr.DataArray | xr.Dataset:
        """`archetypes_` with labels: for a grid, maps with its coordinates and units."""
        return labelling.archetype_maps(result_of(self))

    @property
    def model_id_(self) -> str:
        """A short identifier of the fitted model, which its exports and pages repeat."""
        return result_of(self).identity.model_id

    @property
    def archetype_names_(self) -> tuple[str, ...] | None:
        """The names from `set_archetype_names`, or None."""
        return result_of(self).names

    @property
    def descriptions_(self) -> list[str]:
        """For each archetype, what sets it apart, in the data's units beside the overall values."""
        return [each.text for each in descriptions(result_of(self))]

    @property
    def segments_(self) -> pd.DataFrame | None:
        """For each archetype, the number of rows that it leads, and what those rows are like."""
        result = result_of(self)
        segments = segments_of(result)
        return None if segments is None else segments.frame(result.names)

    @property
    def intervals_(self) -> xr.Dataset | None:
        """What the last `bootstrap` of this model found, or None."""
        return labelling.labelled_intervals(result_of(self))

    @property
    def significance_(self) -> Significance | None:
        """What the last `significance` of this model found, or None."""
        return result_of(self).significance

    @property
    def archetypoid_rows_(self) -> np.ndarray | None:
        """With `archetypoids`, each archetype's position among the rows of X, (K,); else None."""
        result = result_of(self)
        return result.C.indices.astype(np.int64) if result.spec.core.archetypoids else None

    @property
    def accommodation_(self) -> pd.DataFrame | None:
        """With `accommodate`, the archetypes' percentiles and whom they cover, by group."""
        result = result_of(self)
        return None if result.accommodation is None else result.accommodation.frame(result.names)

    @property
    def audit_(self) -> Audit | None:
        """What the last `audit` of this model found, or None."""
        return result_of(self).audit

    @property
    def _n_features_out(self) -> int:
        return len(self._result.archetypes)

    def _mixtures(self, X: Any, sensitive_features: Any) -> tuple[Grid | None, RowArrays]:
        """Return the grid of new rows, if they have one, and their S with their labels."""
        result = result_of(self)
        result = replace(result, reading=replace(result.reading, keep_errors=False))
        data = new_data(result, X, sensitive_features)
        return data.grid, checked_rows(result, mixtures_of(result, data))

    def _row_arrays(self) -> RowArrays:
        """Return S and the rows' labels. For data in memory, S is computed once and kept."""
        self._result = result_of(self).with_rows_in_memory()
        return self._result.row_arrays()

    def _output(self, X: Any, grid: Grid | None, rows: RowArrays) -> Any:
        """Put S in the container that `set_output` asks for, or else label it as X is."""
        own = getattr(self, "_sklearn_output_config", {})
        if own.get("transform", get_config()["transform_output"]) == "default":
            return labelling.labelled_like(X, grid, rows)
        return labelling.as_frame(X, rows, self.get_feature_names_out())

    def __setattr__(self, name: str, value: Any) -> None:
        """Refuse to set a fitted attribute, which would change neither `transform` nor `save`."""
        if name.endswith("_") and "_result" in vars(self) and name in _fitted(self._result):
            raise AttributeError(
                f"{name} is a result of the fit, and cannot be assigned. To fit from archetypes "
                "of your own, give them as `init`; to keep them, as `archetypes`."
            )
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, without anything that could hold the training data."""
        state = dict(super().__getstate__())
        return state | ({"_result": for_pickling(self._result)} if "_result" in state else {})

    def __copy__(self) -> Self:
        """Copy everything, since a copy, unlike a pickle, stays in this process."""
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
        return html_of(self)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_result")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing not in (None, "error")
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def spec_of(estimator: Archetypes) -> Spec:
    """Return the description of the fit that an estimator asks for.

    It names the nearest class of this package, so that a subclass's result loads anywhere.
    """
    ours = next(c for c in type(estimator).__mro__ if c.__module__.startswith("fairaa_dask."))
    assert issubclass(ours, Archetypes)
    params = {name: getattr(estimator, name) for name in ours._get_param_names()}
    return spec_for(ours.__name__, params)


def result_of(estimator: Archetypes) -> FitResult:
    """Return a fitted estimator's result, set to read new rows as its parameters now say."""
    if not isinstance(estimator, Archetypes):
        raise InputTypeError(f"Pass a fitted model first, not {type(estimator).__name__}.")
    check_is_fitted(estimator)
    result = estimator._result
    missing = estimator.missing or result.spec.encoder.missing
    return replace(result, reading=read_options(vars(estimator) | {"missing": missing}))


def set_result(estimator: Archetypes, result: FitResult) -> None:
    """Make the estimator a fitted one, with scikit-learn's attributes taken from `result`."""
    estimator.__dict__.pop("feature_names_in_", None)
    estimator.__dict__.update(_fitted(result), _result=result)


def _fitted(result: FitResult) -> dict[str, Any]:
    """Return the fitted attributes that are no properties, by their names."""
    outcome, feature_map = result.outcome, result.model.feature_map
    fitted = {
        "archetypes_": result.archetypes.copy(),
        "loss_": result.loss,
        "n_features_in_": result.archetypes.shape[1],
    }
    figures = "rss explained_variance_ratio objective group_gap frank_wolfe_gap n_iter n_passes"
    fitted |= {f"{name}_": getattr(outcome, name) for name in (*figures.split(), "converged")}
    if columns := result.input_columns:
        fitted |= {"feature_names_in_": np.array(columns, object), "n_features_in_": len(columns)}
    if result.spec.fair:
        fitted["hiding_"], fitted["leak_"] = result.hiding, result.hiding and result.hiding.leak
        fitted["leak_bound_"] = result.leak and result.leak.bound
        fitted["n_cells_"] = result.leak and result.leak.n_cells
    if isinstance(feature_map, KernelMap):
        fitted["kernel_params_"] = dict(feature_map.kernel.params)
        fitted["captured_variance_"] = outcome.captured_variance
    return fitted
