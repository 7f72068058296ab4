"""Reads the IDs, dates and other coordinates by which a few rows are named."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from fairaa_dask.deferred import xr
from fairaa_dask.execution.graphs import compute
from fairaa_dask.inputs.arrays import MemoryArray, RowArray, SlicedArray
from fairaa_dask.inputs.labels import kept_attrs, with_times
from fairaa_dask.inputs.times import FIRST_TIMES


def identity_at(array: RowArray, attrs: Mapping[str, Any], rows: np.ndarray) -> np.ndarray:
    """Read an (n,) array at some rows, as times if its metadata `attrs` say that it holds them."""
    if isinstance(array, MemoryArray):
        values = array.values[rows]
    elif isinstance(array, SlicedArray):
        values = array.values_at(rows)
    else:
        values = compute({"values": array.to_dask()[rows]}, on_driver=array.on_driver)["values"]
    values = values.astype(object) if values.dtype.kind == "T" else values
    return with_times(xr.Variable("row", values, kept_attrs(attrs))).values


def first_times(array: RowArray, attrs: Mapping[str, Any]) -> np.ndarray:
    """Read enough of an (n,) array of times to show their resolution."""
    return identity_at(array, attrs, np.arange(min(FIRST_TIMES, *array.shape)))
