"""What the columns of X are when they are the points of a grid, and the way back to maps."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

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


@dataclass(frozen=True)
class CellLabels(Sequence[str]):
    """Lists every column's label, and makes each only when it is asked for."""

    grid: Grid

    def __len__(self) -> int:
        return self.grid.size

    def __getitem__(self, column: Any) -> Any:
        return self.grid.label(int(column))
