"""`nearest` finds the real rows that lie closest to each archetype."""

import numbers
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.estimators.base import Archetypes, result_of
from fairaa_dask.execution.preflight import check_cluster
from fairaa_dask.fit.result import FitResult
from fairaa_dask.fit.transform import mixtures_of, new_data
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.times import holds_times, time_labels
from fairaa_dask.interpretation.nearest.scan import Neighbours, NeighboursScan
from fairaa_dask.numerics.kernels import PRECOMPUTED, KernelMap
from fairaa_dask.passes.identities import first_times, identity_at
from fairaa_dask.progress import Progress
from fairaa_dask.records.names import NAME
from fairaa_dask.storage.codec import free_name

_SHUFFLED = (
    "X went through a shuffle of a Dask frame, so the rows' numbers need not hold when you next "
    "compute that frame. Find the rows by the frame's index."
)


def nearest(model: Archetypes, X: Any, n: int = 5) -> pd.DataFrame:
    """Find the rows that lie closest to each archetype, in one read.

    Distances are measured as the fit measured its error: after `standardize`, `scale`, `log` and
    the feature weights, and for a kernel model in the kernel's feature space. They need no
    sensitive attribute. A missing value, if `missing` lets its row stay, counts as its column's
    mean.

    Parameters
    ----------
    model : AA, FairAA, KernelAA or FairKernelAA
        A fitted or loaded estimator.
    X : array or frame of shape (rows, d), or a grid
        The training rows or new ones, as for `transform`.
    n : int, default 5
        The number of rows for each archetype.

    Returns
    -------
    pandas.DataFrame
        For each archetype, `n` rows from the nearest on, with the columns `archetype`, its
        `archetype_name` if it has one, `rank` (from 1), `distance`, `sample` (the row's number in
        X, from 0) and the rows' index, ID or coordinates. Where gaps are allowed, `n_missing`
        counts each row's. Of two rows that are as near, the earlier comes first.

    Examples
    --------
    >>> import pandas as pd
    >>> from fairaa_dask import AA, nearest
    >>> people = pd.DataFrame({"height": [170, 150, 200, 180]}, index=["Al", "Bo", "Cy", "Di"])
    >>> found = nearest(AA(2, random_state=0).fit(people), people, n=1)
    >>> sorted(found["id"])
    ['Bo', 'Cy']
    """
    if not isinstance(n, numbers.Integral) or isinstance(n, bool) or n < 1:
        raise InputError(f"`n` must be a whole number of at least 1, not {n!r}.")
    result = for_distances(result_of(model))
    return nearest_rows(result, new_data(result, X), int(n))


def for_distances(result: FitResult) -> FitResult:
    """Return the result without what only mixtures need, so that rows need no attribute."""
    return replace(result, attributes=(), model=replace(result.model, mixer=None, outliers=None))


def nearest_rows(result: FitResult, data: Data, n: int) -> pd.DataFrame:
    """Return the frame of `nearest`, for a result from `for_distances`."""
    check_cluster(data)
    if data.shuffled:
        warnings.warn(_SHUFFLED, DataWarning, stacklevel=2)
    mixtures = mixtures_of(result, data, Progress(result.reading.verbose))
    scan = NeighboursScan(mixtures.model.feature_map, mixtures.model.A, n)
    [found] = mixtures.scan([scan], "nearest", "finding the nearest rows")
    frame = _frame(result, data, found)
    frame.attrs["note"] = _note(result, found)
    return frame


def nearest_times(data: Data, found: pd.DataFrame) -> dict[str, list[str]]:
    """Write the columns of `nearest_rows` that hold times, at the data's own resolution."""
    return {
        name: time_labels(found[name].to_numpy(), first_times(array, data.identity_attrs[name]))
        for name, array in data.identities.items()
        if name in found and holds_times(found[name].to_numpy())
    }


def _frame(result: FitResult, data: Data, found: Neighbours) -> pd.DataFrame:
    (K, n), rows = found.rows.shape, found.rows.ravel()
    columns: dict[str, Any] = {"archetype": np.arange(K).repeat(n)}
    if result.names:
        columns[NAME] = np.repeat(result.names, n)
    columns["rank"] = np.tile(np.arange(1, n + 1), K)
    columns["distance"] = np.sqrt(found.squared_distances).ravel()
    if result.reading.missing in ("ignore", "mean") or found.gaps.any():
        columns["n_missing"] = found.gaps.ravel()
    columns["sample"] = rows
    for name, array in data.identities.items():
        values = identity_at(array, data.identity_attrs.get(name, {}), rows)
        # A converted table's "sample" also counts the rows that the conversion dropped.
        columns[name if name == "sample" else free_name(name, columns)] = values
    return pd.DataFrame(columns)


def _note(result: FitResult, found: Neighbours) -> str:
    """Say what the distances measure."""
    feature_map = result.model.feature_map
    note = "Distances are in the fitted space: the features after the fit's scaling and weights."
    if isinstance(feature_map, KernelMap):
        note = "Distances are in the kernel's feature space."
        if feature_map.kernel.function == PRECOMPUTED:
            note += " They leave out any part of a row that the training rows do not span."
    return note + " A missing value counts as its column's mean." * bool(found.gaps.any())
