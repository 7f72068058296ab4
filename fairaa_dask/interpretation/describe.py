"""`describe` relates the archetypes to variables that need not have been fitted."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import xarray as xr

from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.estimators.base import Archetypes, result_of
from fairaa_dask.execution.preflight import check_cluster
from fairaa_dask.execution.staging import stage
from fairaa_dask.fit.result import FitResult
from fairaa_dask.fit.transform import with_fitted_na
from fairaa_dask.fit.validation import warn_of_absent_chunks
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.encoder.wording import listed
from fairaa_dask.inputs.grids import Grid
from fairaa_dask.interpretation.associations import CAVEAT, array_name, named_as
from fairaa_dask.interpretation.fitted_rows import Paired, paired_with
from fairaa_dask.interpretation.matching import Match
from fairaa_dask.interpretation.variables import in_given_order, variables_of
from fairaa_dask.passes.associations import JointMoments, joint_moments
from fairaa_dask.passes.associations.enrichment import false_discovery_rates, p_values
from fairaa_dask.progress import Progress

_IN_THE_DATAS_UNITS = ("mean", "overall")


def describe(
    model: Archetypes,
    data: Any,
    *,
    use_rep: str | None = None,
    categorical: Any = None,
    sample_dims: str | Sequence[str] | None = None,
    sample_weight: Any = None,
    match: Match = "auto",
) -> xr.Dataset:
    """Relate the archetypes to other variables of the rows that the model was fitted on.

    Each archetype gets a mean of each variable, in which a row counts by its share of that
    archetype, and the correlation of that share with the variable. The data are read once, and a
    missing value is left out for its own variable alone.

    Parameters
    ----------
    model : AA, FairAA, KernelAA or FairKernelAA
        A fitted or loaded estimator.
    data : array or frame of shape (n, variables), or a grid
        The variables, in any form that `fit` takes, or a single one. A frame's text columns are
        categories, with a variable "column=label" for each label.
    use_rep : str, optional
        For AnnData: "raw", "obs", or a key of `layers` or `obsm`. By default it is `X`, whatever
        the model was fitted on.
    categorical : list of str, optional
        Further columns of a frame to take as categories, such as numeric codes.
    sample_dims : str or list of str, optional
        The dimensions of a grid that are the rows. By default, those of the fit.
    sample_weight : array of shape (n,) or a name, optional
        The weights of the data's rows, in place of the fit's. A loaded model does not hold the
        fit's weights: it looks for them in the data by their name, or else warns.
    match : {"auto", "position"}, default "auto"
        "auto" matches rows by their index, ID or coordinates if both the fit and the data have
        them, in any order and leaving out rows that only one has. Otherwise, and with "position",
        the data must have the fit's rows in the fit's order.

    Returns
    -------
    xarray.Dataset
        By `archetype` and `variable`: the `mean`, the `correlation`, its `rank` (1 is the highest),
        its two-sided `p_value`, and the false discovery rate `fdr` among all the p-values. By
        `variable`: the mean of all rows, `overall`, and the `count` of rows. For a grid they are
        maps, and for several fields their names end in the field's. `attrs["note"]` says how the
        rows were matched and weighted, and `n_matched`, `n_only_in_data` and `n_only_in_fit` count
        them. A survey's questions are in the coordinate `label`.

        The p-values are too small for a variable that the fit used, directly or through principal
        components, and for rows that are not independent. `attrs["caveat"]` says so.

    Raises
    ------
    InputError
        If the rows cannot be matched beyond doubt, or the data cannot be used.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from fairaa_dask import AA, describe
    >>> people = pd.DataFrame({"height": np.linspace(150, 200, 50)})
    >>> model = AA(2, random_state=0).fit(people)
    >>> answers = pd.DataFrame({"sport": np.where(people["height"] > 175, "rowing", "riding")})
    >>> described = describe(model, answers)
    >>> tall = described.sel(archetype=model.archetypes_.argmax())
    >>> tall["correlation"].to_series().round(2).to_dict()
    {'sport=riding': -0.87, 'sport=rowing': 0.87}
    """
    if match not in get_args(Match):
        raise InputError(f"`match` must be one of {listed(get_args(Match))}, not {match!r}.")
    result = result_of(model)
    variables = variables_of(
        result,
        data,
        use_rep=use_rep,
        categorical=categorical,
        sample_dims=sample_dims,
        sample_weight=sample_weight,
    )
    return describe_rows(result, variables, match)


def describe_rows(result: FitResult, data: Data, match: Match) -> xr.Dataset:
    """Describe a result by `data`."""
    if data.feature_names == result.feature_names:
        data = with_fitted_na(result, data)
    check_cluster(data)
    warn_of_absent_chunks(data)
    paired, progress = paired_with(result, data, match), Progress(result.reading.verbose)
    note = _note(result, paired)
    staged = stage(paired.data, result.reading.work_dir, progress)
    try:
        moments = joint_moments(staged.data, paired.S, progress)
    finally:
        staged.close()
    if not moments.count.any():
        raise InputError("The data have no value in any of the fit's rows that has a weight.")

    order = in_given_order(data)
    statistics = _statistics(moments, order)
    if data.grid and not data.feature_names:
        described = _as_maps(statistics, data.grid)
    else:
        names = np.array(data.feature_names, object)[order] if data.feature_names else order
        dims = "archetype", "variable"
        arrays = {name: (dims[-x.ndim :], x) for name, x in statistics.items()}
        described = xr.Dataset(arrays, {"variable": names})
        described.coords.update(_labels(names, data, result))
    described.coords["archetype"] = np.arange(len(result.archetypes))
    return named_as(described, result).assign_attrs(
        note=note,
        caveat=CAVEAT,
        n_matched=paired.n_matched,
        n_only_in_data=paired.n_only_in_data,
        n_only_in_fit=paired.n_only_in_fit,
        usage=result.usage.tolist(),  # by which a report knows the model that was described
    )


def _labels(names: np.ndarray, data: Data, result: FitResult) -> dict[str, Any]:
    """Return the variables' labels as a coordinate, if the data or else the fit's had any."""
    own, fitted = data.provenance.codebook, result.provenance.codebook
    book = replace(own, variable_labels={**fitted.variable_labels, **own.variable_labels})
    labels = np.array(list(map(book.label, names)), object)
    return {"label": ("variable", labels)} if (labels != names).any() else {}


def _statistics(moments: JointMoments, order: np.ndarray) -> dict[str, np.ndarray]:
    """Return the arrays of the result, of shape (K, d) or (d,), with the variables in `order`."""
    correlation, p = moments.correlations[:, order], p_values(moments)[:, order]
    return {
        "mean": moments.archetype_means[:, order],
        "correlation": correlation,
        "p_value": p,
        "fdr": false_discovery_rates(p),
        # NaN sorts last, and equal correlations keep the variables' order.
        "rank": 1 + np.argsort(-correlation, axis=1, kind="stable").argsort(axis=1),
        "overall": moments.overall[order],
        "count": moments.count[order],
    }


def _as_maps(statistics: dict[str, np.ndarray], grid: Grid) -> xr.Dataset:
    """Spread each statistic over the grid. With several fields, a name ends in its field's."""
    if len(grid.fields) == 1 and (taken := sorted(set(statistics) & set(grid.coords))):
        raise InputError(f"The result has an array {taken[0]!r}. Rename the data's coordinate.")
    arrays = {}
    for statistic, values in statistics.items():
        for field, values_map in grid.unflatten(
            values, ["archetype"] * (values.ndim - 1), {}
        ).items():
            name = array_name(statistic, str(field) if len(grid.fields) > 1 else None)
            attrs = values_map.attrs if statistic in _IN_THE_DATAS_UNITS else {}
            arrays[name] = values_map.dims, values_map.values, attrs
    return xr.Dataset(arrays, grid.coords)


def _note(result: FitResult, paired: Paired) -> str:
    """Say which rows count, and how much. Warn if the fit's weights are not at hand."""
    sentences = [f"{paired.n_matched:,} rows were matched by {paired.by}."]
    if paired.n_only_in_data:
        sentences.append(f"The fit lacks or dropped {paired.n_only_in_data:,} of the data's rows.")
    if paired.n_only_in_fit:
        sentences.append(f"The data lack {paired.n_only_in_fit:,} of the fit's rows.")
    if result.outliers:
        sentences.append("The fit's outliers are left out.")
    source = result.provenance
    if paired.weighted:
        sentences.append("Rows count by their weights.")
    elif source.weights or (source.weights_given or {}).get("sample_weight"):
        sentences.append("The fit had weights, which its result does not hold: rows count equally.")
        advice = "To weigh them, give `sample_weight`."
        warnings.warn(f"{sentences[-1]} {advice}", DataWarning, stacklevel=2)
    return " ".join(sentences)
