"""Reads the data that `describe` is given: any input of a fit, and text columns as categories."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import zarr

from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.fit.result import FitResult
from fairaa_dask.inputs import frames
from fairaa_dask.inputs.adapters import Coding, as_data, holds
from fairaa_dask.inputs.annotated import OBS, is_anndata
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.encoder.defaults import MAX_GUESSED_CATEGORIES
from fairaa_dask.inputs.encoder.frames import label_of, text_columns
from fairaa_dask.inputs.encoder.wording import listed
from fairaa_dask.inputs.labels import column_labels
from fairaa_dask.inputs.recipe import Recipe
from fairaa_dask.inputs.values import as_list, dimensions, row_array
from fairaa_dask.interpretation.fitted_rows import fit_weights, identity_names


def variables_of(
    result: FitResult,
    given: Any,
    *,
    use_rep: str | None = None,
    categorical: Any = None,
    sample_dims: Any = None,
    sample_weight: Any = None,
) -> tuple[Data, list[str]]:
    """Return a caller's data as `Data` and, for a frame, its columns' names in their order."""
    identities = identity_names(result)
    if use_rep is not None and not is_anndata(given):
        raise InputError("use_rep names a part of an AnnData object, and the data are not one.")
    if use_rep == OBS:
        obs = given.obs
        given, use_rep = obs if isinstance(obs, pd.DataFrame) else obs.to_memory(), None
    given = _as_table(frames.as_pandas(given))
    if sample_weight is None and (name := lost_weights(result)) and holds(given, [name]):
        sample_weight = name
    chosen = None if categorical is None else list(map(str, as_list(categorical)))
    columns = []
    if frames.is_frame(given):
        given = _indexed(given, identities)
        given, chosen = _with_categories(given, chosen or [])
        columns = list(map(str, given.columns))
    elif sample_dims is None:
        sample_dims = usual_sample_dims(result, _dimensions(given))
    data = as_data(
        given,
        None,
        sample_weight,
        sample_dims=sample_dims,
        work_dir=result.reading.work_dir,
        use_rep=use_rep,
        coding=Coding(chosen, "ignore"),
    )
    if columns and data.feature_names is None:
        labels = column_labels(given, data.provenance.columns_beside)
        data = replace(data, feature_names=labels)
    return data, columns


def lost_weights(result: FitResult) -> str | None:
    """Return the name of the fit's weights, if they had one and the result does not hold them."""
    return result.provenance.weights if fit_weights(result) is None else None


def usual_sample_dims(result: FitResult, dims: Collection[Any]) -> tuple[str, ...] | None:
    """Return those of an array's dimensions along which the fit's rows run, if it has them."""
    if result.grid:
        own = result.grid.sample_dims
    else:
        own = tuple(name for name in identity_names(result) if name in dims)
    return own if own and set(own) <= set(dims) else None


def in_given_order(data: Data, columns: Sequence[str]) -> np.ndarray:
    """Return the order of the d features that puts each one where its column stood in a table.

    A recipe puts the one-hot features last.
    """
    columns = columns or (data.provenance.conversion or {}).get("columns", ())
    if not (columns and data.provenance.table):
        return np.arange(data.X.shape[1])
    recipe = Recipe.from_json(data.provenance.table)
    sources = [*recipe.numeric, *(x.column for x in recipe.categorical for _ in x.labels)]
    places = {name: place for place, name in enumerate(columns)}
    return np.argsort([places[name] for name in sources], kind="stable")


def _dimensions(given: Any) -> Sequence[Any]:
    """Return the names of the dimensions, unless the data are plainly a matrix of rows."""
    if isinstance(given, xr.DataArray | xr.Dataset):
        return list(given.dims)
    return dimensions(given) if isinstance(given, zarr.Array) and given.ndim > 2 else ()


def _as_table(given: Any) -> Any:
    """Make a table of a lone variable, and a frame of a Dataset's columns if some hold text."""
    if isinstance(given, dict):
        return pd.DataFrame(given)
    flat = isinstance(given, list | tuple) and given and np.ndim(given[0]) == 0
    if flat or isinstance(given, pd.Index | pd.api.extensions.ExtensionArray):
        given = pd.Series(given)
    if isinstance(given, pd.Series) or (frames.is_dask_frame(given) and given.ndim == 1):
        return given.to_frame("value" if given.name is None else given.name)
    if isinstance(given, xr.DataArray) and given.ndim == 1:
        given = given.to_dataset(name="value" if given.name is None else given.name)
    if isinstance(given, xr.Dataset):
        text = any(each.dtype.kind in "OSTU" for each in given.data_vars.values())
        if text and len(given.dims) == 1:
            frame = given.reset_coords(drop=True).to_dataframe()
            return frame if given.indexes else frame.reset_index(drop=True)
    elif isinstance(given, np.ndarray) and given.ndim == 1 and given.dtype.kind in "OSTU":
        return pd.DataFrame({"value": given})
    elif getattr(given, "ndim", None) == 1:
        return (row_array(given).to_dask() if isinstance(given, zarr.Array) else given)[:, None]
    return given


def _indexed(frame: Any, identities: Sequence[str]) -> Any:
    """Index a frame by the columns that are named like the fit's identities, unless it is so."""
    labels = [x for name in identities if (x := label_of(frame.columns, name)) is not None]
    levels = frame.index.names if isinstance(frame, pd.DataFrame) else [frame.index.name]
    if not labels or any(label_of(levels, name) for name in identities):
        return frame
    if isinstance(frame, pd.DataFrame):
        return frame.set_index(labels)
    if len(labels) > 1:
        raise InputError(
            f"The fit's rows are identified by {listed(identities)} together, and a Dask frame "
            "can have only one index. Pass a pandas frame."
        )
    return frame.set_index(labels[0], sort=False)


def _with_categories(frame: Any, chosen: list[str]) -> tuple[Any, list[str] | None]:
    """Add a frame's text columns to the `chosen` categories, and drop those that cannot be any.

    The categories are None if every column is plainly numeric.
    """
    named = [label_of(frame.columns, name) for name in chosen]
    if (texts := text_columns(frame, named)) is None:
        return frame, chosen or None
    if unfit := [label for label, is_category in texts.items() if not is_category]:
        warnings.warn(
            f"Left out {listed(unfit)}: neither numbers nor text with up to "
            f"{MAX_GUESSED_CATEGORIES} labels that repeat. To use one, name it in categorical.",
            DataWarning,
            stacklevel=2,
        )
    found = [str(label) for label, is_category in texts.items() if is_category]
    return frame.drop(columns=unfit), [*chosen, *found]
