"""Opening what was saved."""

from typing import Any

from fairaa_dask.errors import StoreError
from fairaa_dask.estimators.models import estimator_for
from fairaa_dask.evaluation.table import load_sweep
from fairaa_dask.fit.result import FitResult
from fairaa_dask.fit.saving import read_result
from fairaa_dask.storage.format import CELLS, KIND, RESULT, SWEEP, open_complete, read_array
from fairaa_dask.storage.locations import Location


def load(path: Location) -> Any:
    """Open what `save`, `fairaa fit` or `fairaa sweep` wrote: a fitted estimator, or a sweep.

    Nothing is unpickled, and S is not read: `coefficients_` is a Dask array over the store.
    """
    if open_complete(path, RESULT, SWEEP).attrs[KIND] == SWEEP:
        return load_sweep(path)
    return estimator_for(load_result(path))


def load_result(path: Location) -> FitResult:
    """The result that a store of one model holds."""
    group = open_complete(path, RESULT, SWEEP)
    if group.attrs[KIND] == SWEEP:
        example = f"{str(path).rstrip('/')}/{CELLS}/{read_array(group, 'cell').flat[-1]}"
        raise StoreError(f"{path} is a sweep of several models. Name one, such as {example}.")
    return read_result(group)
