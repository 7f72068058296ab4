"""Writes a model's mixtures and archetypes into an AnnData object."""

from typing import Any

import dask.array as da
import numpy as np

from fairaa_dask.errors import InputError, InputTypeError
from fairaa_dask.execution.graphs import compute
from fairaa_dask.fit.result import FitResult
from fairaa_dask.fit.transform import mixtures_of, new_data
from fairaa_dask.inputs.annotated import is_anndata
from fairaa_dask.records.rows import COEFFICIENTS


def annotate(result: FitResult, adata: Any, sensitive_features: Any, key: str) -> None:
    """Put S, of shape (n, K), in `obsm["X_" + key]`, and the archetypes in `uns[key]`."""
    if not is_anndata(adata):
        raise InputTypeError(f"annotate needs an AnnData object, not {type(adata).__name__}.")
    if adata.is_view:
        raise InputError("This AnnData is a view of another. Annotate that one, or a copy.")
    use_rep = result.spec.encoder.use_rep or "X"
    if use_rep.removeprefix("obsm/") == f"X_{key}":
        raise InputError(f"S would replace {use_rep}, which the model reads. Give another key.")

    rows = mixtures_of(result, new_data(result, adata, sensitive_features)).rows()
    found = {name: rows.arrays[name] for name in (COEFFICIENTS, "sample") if name in rows.arrays}
    if isinstance(found[COEFFICIENTS], da.Array):
        found = compute(found, on_driver=rows.on_driver)
    S = np.full((adata.n_obs, len(result.archetypes)), np.nan, found[COEFFICIENTS].dtype)
    S[found.get("sample", slice(None))] = found[COEFFICIENTS]

    names = {"features": np.array(result.feature_names, object)} if result.feature_names else {}
    adata.obsm[f"X_{key}"] = S
    adata.uns[key] = {"archetypes": result.archetypes.copy(), "use_rep": use_rep, **names}
