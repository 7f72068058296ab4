"""The output of `describe`, checked against the report's model."""

from typing import Any

import numpy as np
import xarray as xr

from fairaa_dask.errors import InputError, InputTypeError
from fairaa_dask.fit.result import FitResult
from fairaa_dask.records.names import NAME


def fields_of(described: xr.Dataset) -> list[str | None]:
    """Return the names of the grid's fields that were described, or None alone for a single one."""
    names = [str(name) for name in described.data_vars if str(name).startswith("correlation")]
    return [name.partition("_")[2] or None for name in names]


def checked(described: Any, result: FitResult) -> xr.Dataset:
    """Return `describe`'s output under the result's names, or raise if it is not of this model."""
    if not isinstance(described, xr.Dataset) or not fields_of(described):
        raise InputTypeError(
            "`described` must be the output of describe, and this "
            f"{type(described).__name__} is not."
        )
    K, usage = len(result.archetypes), described.attrs.get("usage")
    if (count := described.sizes.get("archetype", 1)) != K:
        raise InputError(
            f"`described` has {count} archetypes, and the report's model has {K}. Run "
            "describe on that model."
        )
    if usage is not None and not np.allclose(usage, result.usage, rtol=1e-6, atol=1e-9):
        raise InputError(
            "`described` was made from another model, whose archetypes differ from "
            "these. Run describe on the report's model."
        )
    found: xr.Dataset = described.drop_vars(NAME, errors="ignore").sortby("archetype")
    if result.names:
        return found.assign_coords({NAME: ("archetype", np.array(result.names, object))})
    return found
