"""Opening a saved result or sweep."""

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

    Parameters
    ----------
    path : str or path-like
        The store's path or URL.

    Returns
    -------
    estimator or Sweep
        A fitted estimator of the class that was saved, or the sweep.

    Raises
    ------
    StoreError
        If the store is missing, incomplete, damaged, of another kind or of a later format.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> from fairaa_dask import AA, load
    >>> X = np.random.default_rng(0).random((50, 2))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = AA(3, random_state=0).fit(X).save(f"{folder}/result.zarr")
    ...     load(f"{folder}/result.zarr").archetypes_.shape
    (3, 2)
    """
    if open_complete(path, RESULT, SWEEP).attrs[KIND] == SWEEP:
        return load_sweep(path)
    return estimator_for(load_result(path))


def load_result(path: Location) -> FitResult:
    """Read the store of one model. For a sweep's store, the error says how to name one model."""
    group = open_complete(path, RESULT, SWEEP)
    if group.attrs[KIND] == SWEEP:
        example = f"{str(path).rstrip('/')}/{CELLS}/{read_array(group, 'cell').flat[-1]}"
        raise StoreError(f"{path} is a sweep of several models. Name one, such as {example}.")
    return read_result(group)
