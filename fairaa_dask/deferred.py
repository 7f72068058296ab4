"""Libraries that are imported at their first use, since a fit of a table does without them.

A module that takes one from here needs `from __future__ import annotations`, or its annotations
would be that first use.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any


class _Deferred:
    """Stands for a module. Unlike `importlib.util.LazyLoader`, it is safe in several threads."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # as tools such as doctest ask of every object
            raise AttributeError(name)
        return getattr(import_module(self._module), name)


if TYPE_CHECKING:
    import h5py
    import xarray as xr
else:
    h5py, xr = _Deferred("h5py"), _Deferred("xarray")

__all__ = ["h5py", "is_xarray", "xr"]


def is_xarray(value: Any, *classes: str) -> bool:
    """Tell whether `value` is of one of these `classes` of xarray's, without importing it."""
    return "xarray" in sys.modules and isinstance(value, tuple(getattr(xr, x) for x in classes))
