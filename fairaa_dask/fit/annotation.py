"""Writes a model's mixtures, archetypes and genes into an AnnData object, as scanpy reads them."""

from typing import Any

import dask.array as da
import numpy as np
import pandas as pd

from fairaa_dask.errors import InputError, InputTypeError
from fairaa_dask.execution.graphs import compute
from fairaa_dask.execution.staging import stage
from fairaa_dask.fit.result import FitResult
from fairaa_dask.fit.transform import mixtures_of, new_data
from fairaa_dask.inputs.adapters import as_data
from fairaa_dask.inputs.annotated import RAW, as_annotated, is_anndata
from fairaa_dask.inputs.arrays import MemoryArray
from fairaa_dask.passes.associations import JointMoments, joint_moments
from fairaa_dask.passes.associations.enrichment import false_discovery_rates, p_values
from fairaa_dask.progress import Progress
from fairaa_dask.records.rows import COEFFICIENTS, has_mixture
from fairaa_dask.records.segments import leading
from fairaa_dask.storage.codec import free_name

_PSEUDOCOUNT = 1e-9
"""What scanpy adds to both means of a fold change."""


def annotate(
    result: FitResult, adata: Any, sensitive_features: Any, key: str, genes: bool | str
) -> None:
    """Put S, of shape (n, K), in obsm and obs, and the archetypes and their genes in uns."""
    if not is_anndata(adata):
        raise InputTypeError(f"annotate needs an AnnData object, not {type(adata).__name__}.")
    if adata.is_view:
        raise InputError("This AnnData is a view of another. Annotate that one, or a copy.")
    use_rep = result.spec.encoder.use_rep or "X"
    if use_rep.removeprefix("obsm/") == f"X_{key}":
        raise InputError(f"S would replace {use_rep}, which the model reads. Give another key.")
    before = list(adata.uns.get(key, {}).get("obs_columns", ()))
    columns = [key]
    for name in result.names or range(len(result.archetypes)):
        columns.append(free_name(f"{key}_{name}".replace("/", "_"), columns))  # HDF5 takes no /
    if taken := [x for x in columns if x in adata.obs.columns and x not in before]:
        raise InputError(f"obs already has a column {taken[0]!r}. Give another key.")

    S, labels = _mixtures(result, adata, sensitive_features), np.array(result.labels, object)
    groups = pd.Categorical.from_codes(leading(S), pd.Index(labels, object))
    groups = groups.remove_unused_categories()  # scanpy cannot draw a group without cells
    notes: dict[str, Any] = {"archetypes": result.archetypes.copy(), "archetype_names": labels}
    notes |= {"use_rep": use_rep, "obs_columns": np.array(columns, object)}
    notes |= {"features": np.array(result.feature_names, object)} if result.feature_names else {}
    if matrix := _gene_matrix(adata, genes):
        notes |= _ranked_genes(result, adata, matrix, S, np.isin(labels, groups.categories))
        layer = {} if matrix in ("X", RAW) else {"layer": matrix.removeprefix("layers/")}
        notes["params"] = {"groupby": key, "reference": "rest", "method": "correlation"}
        notes["params"] |= {"use_raw": matrix == RAW, **layer}

    for name in set(before) & set(adata.obs.columns):
        del adata.obs[name]
    for name, values in zip(columns, [groups, *S.T], strict=True):
        adata.obs[name] = values
    adata.obsm[f"X_{key}"], adata.uns[key] = S, notes
    adata.uns.pop(f"dendrogram_{key}", None)  # scanpy's, of the groups that these replace


def _mixtures(result: FitResult, adata: Any, sensitive_features: Any) -> np.ndarray:
    """Return S, of shape (n, K), with NaN for a row that was dropped."""
    rows = mixtures_of(result, new_data(result, adata, sensitive_features)).rows()
    found = {name: rows.arrays[name] for name in (COEFFICIENTS, "sample") if name in rows.arrays}
    if isinstance(found[COEFFICIENTS], da.Array):
        found = compute(found, on_driver=rows.on_driver)
    S = np.full((adata.n_obs, len(result.archetypes)), np.nan, found[COEFFICIENTS].dtype)
    S[found.get("sample", slice(None))] = found[COEFFICIENTS]
    return S


def _gene_matrix(adata: Any, genes: bool | str) -> str | None:
    """Choose the matrix of genes. By default it is the one that scanpy plots: raw, or else X."""
    if isinstance(genes, str):
        return RAW if genes == "raw" else "X" if genes == "X" else f"layers/{genes}"
    matrix = "X" if adata.raw is None else RAW
    values, names = as_annotated(adata).matrix(matrix)
    return matrix if genes and values is not None and pd.Index(names).is_unique else None


def _ranked_genes(
    result: FitResult, adata: Any, matrix: str, S: np.ndarray, shown: np.ndarray
) -> dict[str, Any]:
    """Rank the genes by their correlation with each archetype that is `shown`, in one read."""
    name = result.provenance.weights
    weights = has_mixture(S) * (np.nan_to_num(adata.obs[name]) if name in adata.obs else 1.0)
    data, progress = as_data(adata, None, weights, use_rep=matrix), Progress(result.reading.verbose)
    staged = stage(data, result.reading.work_dir, progress)
    try:
        moments = joint_moments(staged.data, MemoryArray(np.nan_to_num(S)), progress)
    finally:
        staged.close()
    r, p = moments.correlations, p_values(moments)
    names = np.array(list(as_annotated(adata).matrix(matrix)[1]), object)
    tables = {"names": np.broadcast_to(names, r.shape), "scores": r, "pvals": p}
    tables |= {"pvals_adj": false_discovery_rates(p), "logfoldchanges": _fold_changes(moments)}
    order, groups = np.argsort(-r, axis=1, kind="stable"), np.array(result.labels)[shown].tolist()
    return {
        statistic: np.rec.fromarrays(np.take_along_axis(x, order, 1)[shown], names=groups)
        for statistic, x in tables.items()
    }


def _fold_changes(moments: JointMoments) -> np.ndarray:
    """Return scanpy's log2 fold changes, (K, d), of log1p values, with cells counted by share."""
    own, share = moments.archetype_means, moments.S_mean
    with np.errstate(all="ignore"):  # scaled values have none, as in scanpy
        rest = (moments.overall - share * own) / (1 - share)
        return np.asarray(np.log2((np.expm1(own) + _PSEUDOCOUNT) / (np.expm1(rest) + _PSEUDOCOUNT)))
