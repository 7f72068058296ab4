"""Reads the data that `describe` is given: any input of a fit, and text columns as categories."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import zarr

from fairaa_dask.errors import InputError
from fairaa_dask.fit.result import FitResult
from fairaa_dask.fit.transform import weights_in
from fairaa_dask.inputs import frames
from fairaa_dask.inputs.adapters import Coding, as_data
from fairaa_dask.inputs.annotated import OBS, as_annotated, is_annotated, loaded_obs
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.encoder.options import Guesses, TableOptions
from fairaa_dask.inputs.encoder.wording import listed
from fairaa_dask.inputs.frames import label_of
from fairaa_dask.inputs.labels import column_labels
from fairaa_dask.inputs.values import dimensions, row_array
from fairaa_dask.interpretation.fitted_rows import fit_weights, identity_names


def variables_of(
    result: FitResult,
    given: Any,
    *,
    use_rep: str | None = None,
    categorical: Any = None,
    sample_dims: Any = None,
    sample_weight: Any = None,
) -> Data:
    """Return a caller's data as `Data`. A frame's text with few labels becomes categories."""
    identities = identity_names(result)
    if use_rep is not None and not is_annotated(given):
        raise InputError("`use_rep` names a part of an AnnData object, and the data are not one.")
    if use_rep == OBS:
        given, use_rep = loaded_obs(as_annotated(given)), None
    given = _as_table(frames.as_pandas(given))
    if fit_weights(result) is None:  # only a store is left
        sample_weight = weights_in(result, given, sample_weight)
    options = TableOptions(categorical=categorical, missing="mean", guesses=Guesses())
    if frames.is_frame(given):
        given = _indexed(given, identities)
    elif sample_dims is None:
        sample_dims = usual_sample_dims(result, _dimensions(given))
    data = as_data(
        given,
        None,
        sample_weight,
        sample_dims=sample_dims,
        work_dir=result.reading.work_dir,
        use_rep=use_rep,
        n_components=result.spec.encoder.components_of(use_rep),
        coding=Coding(options),
    )
    if frames.is_frame(given) and data.feature_names is None:
        unused = [*data.provenance.columns_beside, *data.provenance.unused(given)]
        data = replace(data, feature_names=column_labels(given, unused))
    return data


def usual_sample_dims(result: FitResult, dims: Collection[Any]) -> tuple[str, ...] | None:
    """Return those of an array's dimensions along which the fit's rows run, if it has them."""
    if result.grid:
        own = result.grid.sample_dims
    else:
        own = tuple(name for name in identity_names(result) if name in dims)
    return own if own and set(own) <= set(dims) else None


def in_given_order(data: Data) -> np.ndarray:
    """Return the order of the d features that puts each one where its column stood in a table.

    An encoder puts the one-hot features last.
    """
    if not (encoder := data.provenance.encoder):
        return np.arange(data.X.shape[1])
    columns = encoder.order or (data.provenance.conversion or {}).get("columns") or encoder.columns
    sources = [*encoder.numeric, *(x.column for x in encoder.categorical for _ in x.labels)]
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
