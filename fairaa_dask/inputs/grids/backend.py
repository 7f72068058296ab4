"""A NetCDF variable that is read only when it is indexed, and whose errors name its file."""

from typing import Any

import xarray as xr
from xarray.core import indexing

from fairaa_dask.storage.format import reading


def named_lazily(variable: xr.Variable, what: str) -> Any:
    """Return the values of `variable` as a lazy array. An error in reading them says `what`."""
    return indexing.LazilyIndexedArray(_Named(variable, what))


class _Named(xr.backends.BackendArray):
    """Reads a variable lazily, as xarray documents for backends."""

    def __init__(self, variable: xr.Variable, what: str) -> None:
        self.variable, self.what = variable, what
        self.shape, self.dtype = variable.shape, variable.dtype

    def __getitem__(self, key: Any) -> Any:
        with reading(self.what):
            return indexing.explicit_indexing_adapter(
                key, self.shape, indexing.IndexingSupport.BASIC, lambda x: self.variable[x].values
            )
