"""Masking what xarray leaves as numbers: valid ranges, default fill values and inexact markers."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from fairaa_dask.errors import DataWarning
from fairaa_dask.io.packing import LIMITS, MARKERS, SCALING, Packing, declared_packing

_DEFAULT_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}
"""What an unwritten NetCDF cell holds if there is no `_FillValue`. Every byte counts as data."""


def masked(variable: xr.Variable, name: Any) -> xr.Variable:
    """`variable`, in memory or in Dask, with NaN wherever its attributes or its file say "no data".

    The result declares nothing more, so masking it again changes nothing.
    """
    if variable.dtype.kind not in "iuf":
        return variable
    packing = _left_to_mask(variable, "the data" if name is None else repr(name))
    attrs = {key: x for key, x in variable.attrs.items() if key not in (*MARKERS, *LIMITS)}
    values, mask = variable.data, _Mask(packing, variable.dtype)
    if packing.masks and variable.chunks is not None:
        values = values.map_blocks(mask, meta=np.empty((0,) * values.ndim, mask.dtype))
    elif packing.masks and mask.is_missing(values).any():
        values = mask(values)
    return xr.Variable(variable.dims, values, attrs, packing.encoding)


def _left_to_mask(variable: xr.Variable, what: str) -> Packing:
    """xarray moves the attributes that it has applied to the encoding, and drops the encoding of
    values that are computed from others."""
    attrs, encoding = dict(variable.attrs), variable.encoding
    if "dtype" not in encoding and (limits := [name for name in LIMITS if name in attrs]):
        warnings.warn(
            f"The {limits[0]} of {what} is not applied, since the values are no longer those of a "
            "file. Mask any invalid ones with where(), and remove the attribute.",
            DataWarning,
            stacklevel=2,
        )
        attrs = {name: value for name, value in attrs.items() if name not in LIMITS}
    stored = np.dtype(encoding.get("dtype", variable.dtype))
    stored = stored if stored.kind in "iuf" else variable.dtype
    declared = {name: encoding[name] for name in (*MARKERS, "_Unsigned") if name in encoding}
    declared |= {name: value for name, value in attrs.items() if name not in SCALING}
    from_netcdf = "dtype" in encoding and "compressors" not in encoding
    if from_netcdf and "_FillValue" not in declared:
        declared["_FillValue"] = _DEFAULT_FILLS.get(stored.str[1:])
    scaling = {name: encoding[name] for name in SCALING if name in encoding}
    packing = declared_packing(declared | scaling, stored, what)
    applied = [x for name in MARKERS if name in encoding for x in np.ravel(encoding[name]).tolist()]
    return replace(packing, markers=tuple(x for x in packing.markers if x.item() not in applied))


@dataclass(frozen=True)
class _Mask:
    """Finds the missing ones among values that xarray has already unpacked."""

    packing: Packing
    given: np.dtype

    @property
    def dtype(self) -> np.dtype:
        return self.given if self.given.kind == "f" else np.dtype(np.float64)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.is_missing(values), self.dtype.type(np.nan), values)

    def is_missing(self, values: np.ndarray) -> np.ndarray:
        packing = self.packing
        if not packing.scaled:
            same_width = values.dtype.kind in "iu" and values.itemsize == packing.stored.itemsize
            return packing.is_missing(values.astype(packing.stored) if same_width else values)
        markers = tuple(map(self._unpacked, packing.markers))
        limits = [None if x is None else self._unpacked(x) for x in (packing.low, packing.high)]
        low, high = reversed(limits) if (packing.scale or 1) < 0 else limits
        missing = Packing(self.dtype, markers=markers, low=low, high=high).is_missing(values)
        if packing.stored.kind != "f":
            missing[missing] = self._could_be_stored(values[missing])
        return missing

    def _unpacked(self, stored: Any) -> np.ndarray:
        return self.packing.rescaled(stored, self.dtype)

    def _could_be_stored(self, values: np.ndarray) -> np.ndarray:
        """Files that xarray has joined keep the first one's packing, which says nothing of the
        values of a file that is packed otherwise."""
        packing, limits = self.packing, np.iinfo(self.packing.stored)
        steps = np.rint((values.astype(np.float64) - (packing.offset or 0)) / (packing.scale or 1))
        return self._unpacked(steps.clip(limits.min, limits.max)) == values
