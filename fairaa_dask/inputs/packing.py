"""How stored numbers map to real ones, and which mean "no data", by the CF conventions.

Zarr arrays are unpacked here, in 0.6 of the time that `xarray.decode_cf` takes. For xarray's
variables, this masks what xarray leaves as numbers: valid ranges, default fill values and inexact
markers.
"""

from __future__ import annotations

import base64
import struct
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import zarr

from fairaa_dask.deferred import xr
from fairaa_dask.errors import DataWarning, InputError

SCALING = ("scale_factor", "add_offset")
MARKERS = ("_FillValue", "missing_value")
LIMITS = ("valid_range", "valid_min", "valid_max")


@dataclass(frozen=True)
class Packing:
    """Holds an array's scaling, and the markers and limits of its stored values."""

    stored: np.dtype
    """The type of the stored values, with the sign that `_Unsigned` gives it."""
    scale: Any = None
    offset: Any = None
    markers: tuple[Any, ...] = ()
    """The values that mean "no data"."""
    low: Any = None
    high: Any = None

    @property
    def scaled(self) -> bool:
        """Whether stored values must be multiplied or shifted."""
        return self.scale is not None or self.offset is not None

    @property
    def masks(self) -> bool:
        """Whether any stored value can mean "no data"."""
        return bool(self.markers) or self.low is not None or self.high is not None

    @property
    def dtype(self) -> np.dtype:
        """The type of the unpacked values."""
        if self.scaled:
            return np.dtype(np.float64)
        promoted = self.masks and self.stored.kind in "iuf"
        return np.result_type(self.stored, np.float32) if promoted else self.stored

    @property
    def encoding(self) -> dict[str, Any]:
        """xarray's encoding for the unpacked values, in which nothing is left to mask."""
        scaling = zip(SCALING, (self.scale, self.offset), strict=True)
        return {"dtype": self.stored, "_FillValue": np.nan} | {
            name: value for name, value in scaling if value is not None
        }

    def is_missing(self, values: np.ndarray) -> np.ndarray:
        """Tell, for each stored value, whether it is a marker or lies beyond a limit."""
        missing = np.zeros(values.shape, bool)
        for marker in self.markers:
            missing |= values == marker
        if self.low is not None:
            missing |= values < self.low
        if self.high is not None:
            missing |= values > self.high
        return missing

    def rescaled(self, values: Any, dtype: np.dtype) -> np.ndarray:
        """Return a scaled copy of stored values, rounded exactly as xarray rounds it."""
        real = np.array(values, dtype)
        with np.errstate(over="ignore"):  # a marker may be near the largest number
            if self.scale is not None:
                real *= self.scale
            if self.offset is not None:
                real += self.offset
        return real

    def unpacked(self, values: np.ndarray) -> np.ndarray:
        """Return the real values, with NaN for a missing number and "" for missing text."""
        if {values.dtype.kind, self.stored.kind} == {"i", "u"}:
            values = values.astype(self.stored)
        if not self.scaled and not self.masks:
            return values
        real = self.rescaled(values, self.dtype)
        real[self.is_missing(values)] = np.nan if real.dtype.kind == "f" else ""
        return real


def packing_of(array: zarr.Array, what: str, *, coordinate: bool = False) -> Packing:
    """Return a Zarr array's packing. A coordinate only labels, so it keeps doubtful values."""
    attrs: dict[str, Any] = {
        name: value for name, value in array.attrs.items() if not (coordinate and name in LIMITS)
    }
    # In format 2 xarray keeps _FillValue as the array's fill value.
    from_xarray = array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attrs
    fill = array.fill_value if from_xarray else None
    if array.dtype.kind in "STU" and not coordinate:
        return Packing(array.dtype, markers=_text_markers(attrs, fill, array.dtype))
    if array.dtype.kind not in "iuf":
        return Packing(array.dtype)
    packing = _declared(attrs, array.dtype, what)
    if fill is None or np.isnan(fill):
        return packing
    # A 0 is often only Zarr's default, and masking it would hide every real zero.
    if fill != 0 or ("scale_factor" in attrs and "_FillValue" not in attrs):
        return replace(packing, markers=(*packing.markers, np.array(fill).astype(packing.stored)))
    if "_FillValue" not in attrs and 0 not in packing.markers and not coordinate:
        _warn(
            f"{what} has the fill value 0, which in Zarr format 2 may or may not mean no data. "
            "Zeros are read as data here, though xarray masks them. To choose, set the array's "
            "attribute _FillValue to 0 (zeros are missing) or to None (zeros are data)."
        )
    return packing


def masked(variable: xr.Variable, name: Any) -> xr.Variable:
    """Return `variable` with NaN wherever its attributes or its file say "no data".

    It may be in memory or in Dask. The result declares nothing more, so masking it again changes
    nothing.
    """
    if variable.dtype.kind not in "iuf":
        return variable
    packing = _left_to_mask(variable, "the data" if name is None else repr(name))
    attrs = {key: x for key, x in variable.attrs.items() if key not in (*MARKERS, *LIMITS)}
    values = variable.data
    if packing.masks and variable.chunks is not None:
        dtype = values.dtype if values.dtype.kind == "f" else np.dtype(float)
        meta = np.empty((0,) * values.ndim, dtype)
        values = values.map_blocks(
            lambda x: np.asarray(_without_missing(x, packing), dtype), meta=meta
        )
    elif packing.masks:
        values = _without_missing(values, packing)
    return xr.Variable(variable.dims, values, attrs, packing.encoding)


def _declared(attrs: Mapping[Any, Any], dtype: np.dtype, what: str) -> Packing:
    """Return the packing that `attrs` declare for numbers of `dtype`, called `what`."""
    sign = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")).lower())
    stored = np.dtype(f"{sign}{dtype.itemsize}") if sign and dtype.kind in "iu" else dtype
    scale, offset = (_scaling(attrs, name, what) for name in SCALING)
    markers = [
        _as_stored(number, dtype, stored)
        for name in MARKERS
        for number in _numbers(attrs, name, what)
    ]
    packing = Packing(stored, scale, offset, tuple(x for x in markers if x is not None))
    return _with_limits(packing, attrs, dtype, what)


def _scaling(attrs: Mapping[Any, Any], name: str, what: str) -> float | None:
    try:
        return None if attrs.get(name) is None else float(np.asarray(attrs[name]).item())
    except (TypeError, ValueError):
        raise InputError(f"The {name} of {what} is {attrs[name]!r}, not a number.") from None


def _numbers(attrs: Mapping[Any, Any], name: str, what: str) -> list[Any]:
    """Return the numbers in an attribute, which may be one, a list, or text."""
    given = attrs.get(name)
    try:
        return [] if given is None else [_number(x) for x in np.array(given, object).ravel()]
    except (TypeError, ValueError, struct.error):
        _warn(f"The {name} of {what} is {given!r}, which is no number, and is ignored.")
        return []


def _number(value: Any) -> int | float:
    if isinstance(value, int | np.integer):
        return int(value)
    if not isinstance(value, str | bytes):
        return float(value)
    for parse in (int, float):
        with suppress(ValueError):
            return parse(value)
    return struct.unpack("<d", base64.b64decode(value))[0]  # as xarray writes it in Zarr format 3


def _as_stored(number: int | float, dtype: np.dtype, stored: np.dtype) -> Any:
    """Return the stored value that `number` stands for, or None if there can be none."""
    if np.isnan(float(number)):
        return None
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return dtype.type(number)  # JSON and text give 1e20 in double precision
    for each in (dtype, stored):
        if np.iinfo(each).min <= number <= np.iinfo(each).max and number == int(number):
            return each.type(number).astype(stored)
    return None


def _with_limits(packing: Packing, attrs: Mapping[Any, Any], dtype: np.dtype, what: str) -> Packing:
    """Return `packing` with the valid range in `attrs`, and warn of one that is doubtful."""
    both, least, most = (_numbers(attrs, name, what) for name in LIMITS)
    given = both if len(both) == 2 else [next(iter(each), None) for each in (least, most)]
    low, high = (None if x is None else _as_stored(x, dtype, packing.stored) for x in given)
    if len(both) not in (0, 2):
        _warn(f"The valid_range of {what} is {both}, not two numbers, and is ignored.")
    elif [low, high].count(None) > given.count(None):
        _warn(f"The valid range {given} of {what} is ignored: it is not of stored values, {dtype}.")
        # valid_min and valid_max stand each for itself.
        return packing if both else replace(packing, low=low, high=high)
    elif packing.scaled and dtype.kind != "f" and any(isinstance(x, float) for x in given):
        _warn(
            f"The valid range {given} of {what} is applied to the packed integers, as the CF "
            "conventions say. If it is meant for the unpacked values, remove it."
        )
    return replace(packing, low=low, high=high)


def _text_markers(attrs: Mapping[str, Any], fill: Any, dtype: np.dtype) -> tuple[Any, ...]:
    """Return the words that mean "no data" in an array of text."""
    given = [x for name in MARKERS for x in np.array(attrs.get(name), object).ravel()]
    words: list[Any] = [word for word in given if isinstance(word, str)]
    if dtype.kind == "S":
        words = [word.encode() for word in words]
        with suppress(TypeError, ValueError):  # xarray writes bytes in base 64
            words.append(base64.b64decode(attrs.get("_FillValue", ""), validate=True))
    return tuple(word for word in (*words, fill) if word)


def _left_to_mask(variable: xr.Variable, what: str) -> Packing:
    """Return the packing of `variable`, less the markers that xarray has masked already.

    xarray moves the attributes that it has applied to the encoding, and drops the encoding of
    values that are computed from others.
    """
    attrs, encoding = dict(variable.attrs), variable.encoding
    if "dtype" not in encoding and (limits := [name for name in LIMITS if name in attrs]):
        _warn(
            f"The {limits[0]} of {what} is not applied, since the values are no longer those of a "
            "file. Mask any invalid ones with where(), and remove the attribute."
        )
        attrs = {name: value for name, value in attrs.items() if name not in LIMITS}
    stored = np.dtype(encoding.get("dtype", variable.dtype))
    stored = stored if stored.kind in "iuf" else variable.dtype
    declared = {name: encoding[name] for name in (*MARKERS, "_Unsigned") if name in encoding}
    declared |= {name: value for name, value in attrs.items() if name not in SCALING}
    from_netcdf = "dtype" in encoding and "compressors" not in encoding
    if from_netcdf and "_FillValue" not in declared and stored.itemsize > 1:  # any byte is data
        from netCDF4 import default_fillvals  # slow to import

        declared["_FillValue"] = default_fillvals.get(stored.str[1:])
    scaling = {name: encoding[name] for name in SCALING if name in encoding}
    packing = _declared(declared | scaling, stored, what)
    applied = [x for name in MARKERS if name in encoding for x in np.ravel(encoding[name]).tolist()]
    return replace(packing, markers=tuple(x for x in packing.markers if x.item() not in applied))


def _without_missing(values: np.ndarray, packing: Packing) -> np.ndarray:
    """Put NaN for the missing ones among values that xarray has unpacked, in a copy if any is."""
    dtype, stored = values.dtype if values.dtype.kind == "f" else np.dtype(float), packing.stored
    if not packing.scaled:
        same_width = values.dtype.kind in "iu" and values.itemsize == stored.itemsize
        missing = packing.is_missing(values.astype(stored) if same_width else values)
    else:
        given = (packing.low, packing.high)[:: -1 if (packing.scale or 1) < 0 else 1]
        low, high, *markers = (
            x if x is None else packing.rescaled(x, dtype) for x in (*given, *packing.markers)
        )
        missing = Packing(dtype, None, None, tuple(markers), low, high).is_missing(values)
    if packing.scaled and stored.kind != "f":
        # Files that xarray has joined keep the first one's packing, which says nothing of values
        # that it could not have given.
        steps = (values[missing].astype(float) - (packing.offset or 0)) / (packing.scale or 1)
        steps = np.rint(steps).clip(np.iinfo(stored).min, np.iinfo(stored).max)
        missing[missing] = packing.rescaled(steps, dtype) == values[missing]
    return np.where(missing, dtype.type(np.nan), values) if missing.any() else values


def _warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=3)
