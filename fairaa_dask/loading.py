"""Opening a saved result, sweep or description."""

from typing import Any

from fairaa_dask.estimators.models import estimator_for
from fairaa_dask.evaluation.table import read_sweep
from fairaa_dask.fit.saving import read_result
from fairaa_dask.interpretation.associations import read_associations
from fairaa_dask.storage.format import (
    ASSOCIATIONS,
    KIND,
    RESULT,
    SWEEP,
    open_complete,
)
from fairaa_dask.storage.locations import Location


def load(path: Location) -> Any:
    """Open what `save`, `fairaa fit`, `fairaa sweep` or `fairaa describe` wrote.

    Nothing is unpickled, and S is not read: `coefficients_` is a Dask array over the store.

    Parameters
    ----------
    path : str or path-like
        The store's path or URL.

    Returns
    -------
    estimator, Sweep or xarray.Dataset
        A fitted estimator of the class that was saved, the sweep, or what `describe` returns.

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
    group = open_complete(path, RESULT, SWEEP, ASSOCIATIONS)
    if group.attrs[KIND] == ASSOCIATIONS:
        return read_associations(group)
    if group.attrs[KIND] == SWEEP:
        return read_sweep(group, path)
    return estimator_for(read_result(group))
