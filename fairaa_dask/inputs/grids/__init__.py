"""What the columns of X are when they are the points of a grid, and the way back to maps."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairaa_dask.deferred import xr
from fairaa_dask.errors import InputError
from fairaa_dask.inputs.times import holds_times, time_labels


@dataclass(frozen=True, eq=False)
class Field:
    """Describes one variable of a grid, without its sample dimensions."""

    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    attrs: Mapping[str, Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.shape, strict=True))


@dataclass(frozen=True, eq=False)
class Grid:
    """Describes X's columns as the grid points of each field in turn, in C order."""

    fields: tuple[Field, ...]
    coords: Mapping[str, xr.Variable]
    """The coordinates that run along the fields' dimensions."""
    sample_dims: tuple[str, ...]
    from_dataset: bool
    sample_shape: tuple[int, ...] = ()
    """The sizes of the sample dimensions, if they are known."""

    @property
    def size(self) -> int:
        return sum(field.size for field in self.fields)

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The columns' own names, if the grid is really a table."""
        if not any(field.dims for field in self.fields):
            return tuple(field.name for field in self.fields)
        dims = self.fields[0].dims
        names = self.coords.get(dims[0]) if len(self.fields) == len(dims) == 1 else None
        textual = names is not None and names.dtype.kind in "OTU"
        return tuple(map(str, names.values)) if names is not None and textual else None

    def maps(self, archetypes: np.ndarray) -> xr.Dataset:
        """Turn (K, d) archetypes into a variable for each field, with "archetype" first."""
        return self.unflatten(archetypes, ("archetype",), {"archetype": np.arange(len(archetypes))})

    def unflatten(self, values: Any, dims: Sequence[Any], coords: Mapping[Any, Any]) -> xr.Dataset:
        """Spread the last axis of `values` over the grid. `dims` and `coords` label the others."""
        variables, start = {}, 0
        for field in self.fields:
            cells = values[..., start : (start := start + field.size)]
            shaped = cells.reshape((*values.shape[:-1], *field.shape))
            variables[field.name] = xr.Variable((*dims, *field.dims), shaped, dict(field.attrs))
        return xr.Dataset(variables, {**coords, **self.coords})

    def as_given(self, maps: xr.Dataset) -> xr.Dataset | xr.DataArray:
        """Return `maps` as a Dataset or as a DataArray, whichever the fitted data were."""
        return maps if self.from_dataset else maps[self.fields[0].name]

    def check_same(self, new: Grid) -> None:
        """Raise unless new data have this grid's shapes, units and coordinates."""
        for ours, theirs in zip(self.fields, new.fields, strict=True):
            if (ours.dims, ours.shape) != (theirs.dims, theirs.shape):
                raise InputError(
                    f"The sizes of {theirs.name!r} are {theirs.sizes}, but the model's are "
                    f"{ours.sizes}."
                )
            units = ours.attrs.get("units"), theirs.attrs.get("units")
            if all(units) and units[0] != units[1]:
                raise InputError(
                    f"{theirs.name!r} is in {units[1]!r}, but the model was fitted in "
                    f"{units[0]!r}. Convert it, or correct its units attribute."
                )
        for name, coord in self.coords.items():
            if name in new.coords and not _same(coord, new.coords[name]):
                raise InputError(
                    f"The coordinate {name!r} differs from the model's in its values or their "
                    "order. Put the data on the model's grid first."
                )

    def label(self, column: int) -> str:
        """Name a column for a person, such as `sst[lat=10, lon=20]`."""
        for field in self.fields:
            if column < field.size:
                place = zip(field.dims, np.unravel_index(column, field.shape), strict=True)
                where = ", ".join(f"{dim}={self._position(dim, int(i))}" for dim, i in place)
                return f"{field.name}[{where}]" if where else field.name
            column -= field.size
        raise IndexError(column)

    def _position(self, dim: str, index: int) -> str:
        value = self.coords[dim].values[index] if dim in self.coords else index
        if dim in self.coords and holds_times(times := self.coords[dim].values):
            return time_labels(times[[index]], times)[0]
        return f"{value:g}" if isinstance(value, np.floating) else str(value)


def _same(ours: xr.Variable, theirs: xr.Variable) -> bool:
    """Tell whether two coordinates are equal, up to the rounding of single precision."""
    a, b = (each.values for each in xr.broadcast(xr.DataArray(ours), xr.DataArray(theirs)))
    if "f" in (a.dtype.kind, b.dtype.kind) and {a.dtype.kind, b.dtype.kind} <= set("iuf"):
        return np.allclose(a, b, rtol=2e-7, atol=1e-12, equal_nan=True)
    return np.array_equal(a, b) or np.array_equal(a.astype(str), b.astype(str))


@dataclass(frozen=True)
class CellLabels(Sequence[str]):
    """Lists every column's label, and makes each only when it is asked for."""

    grid: Grid

    def __len__(self) -> int:
        return self.grid.size

    def __getitem__(self, column: Any) -> Any:
        return self.grid.label(int(column))
