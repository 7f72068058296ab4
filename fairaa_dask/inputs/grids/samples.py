"""What runs along the sample dimensions of labelled data: attributes, weights and coordinates."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import pandas as pd
import xarray as xr
import zarr

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.arrays import RowArray
from fairaa_dask.inputs.attributes import AttributeColumn
from fairaa_dask.inputs.frames import column_names
from fairaa_dask.inputs.labels import check_along, check_indexes, with_times
from fairaa_dask.inputs.no_data import Packing
from fairaa_dask.inputs.values import (
    attribute_column,
    in_memory,
    lazy_variable,
    name_of,
    named_attributes,
    weight_array,
)
from fairaa_dask.inputs.zarr_arrays import ZarrArray

_ROWS_IN_MEMORY = 2**20
_BLOCK_ROWS = 2**18


@dataclass(frozen=True, eq=False)
class Samples:
    dataset: xr.Dataset
    sizes: dict[Any, int]
    """Of the sample dimensions. Rows run through them in C order."""

    @staticmethod
    def names(source: xr.Dataset | xr.DataArray, given: Any) -> list[str]:
        """The variables that `given` names, if it holds names. "time.season" is one too."""
        listed = [given] if isinstance(given, str) else given
        if not isinstance(listed, list | tuple):
            return []
        dataset = source if isinstance(source, xr.Dataset) else source.coords.to_dataset()
        known = list(dataset.variables)
        known += [x for x in listed if isinstance(x, str) and _part_of_time(dataset, x) is not None]
        return column_names(given, known, len(listed) if len(listed) > len(known) else None)

    def attributes(self, given: Any) -> tuple[AttributeColumn, ...]:
        if names := self.names(self.dataset, given):
            columns = [(name, self._named(name)) for name in names]
        elif self._spans_samples(given):
            columns = [(name_of(given, "z"), given)]
        else:
            columns = named_attributes(given)
        return tuple(
            attribute_column(name, self._by_row(values, f"the attribute {name!r}"))
            for name, values in columns
        )

    def weights(self, given: Any) -> RowArray | None:
        values = self._named(given) if isinstance(given, str) else given
        return weight_array(self._by_row(values, "the weights"), math.prod(self.sizes.values()))

    def coordinates(self, without: Collection[str]) -> dict[str, xr.Variable]:
        indexes = self.dataset.indexes
        stacked = [dim for dim in self.sizes if isinstance(indexes.get(dim), pd.MultiIndex)]
        return {
            str(name): self._flat(coord.variable)
            for name, coord in self.dataset.coords.items()
            if coord.dims and set(coord.dims) <= set(self.sizes)
            if name not in without and name not in stacked
        }

    def _named(self, name: str) -> xr.DataArray:
        found = _part_of_time(self.dataset, name)
        return self.dataset[name] if found is None else found

    def _spans_samples(self, values: Any) -> bool:
        if isinstance(values, xr.DataArray):
            return set(values.dims) <= set(self.dataset.dims)
        framed = isinstance(values, pd.DataFrame)
        return not framed and getattr(values, "shape", None) == tuple(self.sizes.values())

    def _by_row(self, values: Any, what: str) -> Any:
        dims = list(self.sizes)
        if isinstance(values, pd.Series) and len(dims) == 1:
            check_indexes({"X": self.dataset.indexes.get(dims[0]), what: values.index})
        elif isinstance(values, pd.Series):
            check_along(values.index, what, self.dataset, dims)
        if not isinstance(values, xr.DataArray):
            spread = len(dims) > 1 and self._spans_samples(values)
            return _ravelled(values) if spread else values
        if not self._spans_samples(values):  # its dimension has a name of its own
            if len(dims) == 1 == values.ndim:
                own = values.indexes.get(values.dims[0])
                check_indexes({"X": self.dataset.indexes.get(dims[0]), what: own})
            return values
        for dim, size in values.sizes.items():
            if self.sizes.get(dim) != size:
                raise InputError(
                    f"There must be one value of {what} for each sample {self.sizes}, but it has "
                    f"{size:,} along {dim!r}."
                )
            check_indexes({"X": self.dataset.indexes.get(dim), what: values.indexes.get(dim)})
        flat = xr.DataArray(self._flat(values.variable))
        flat.encoding = values.encoding
        return flat

    def _flat(self, variable: xr.Variable) -> xr.Variable:
        """A variable over some of the sample dimensions, repeated over the others and ravelled."""
        variable, shape = variable.to_base_variable(), tuple(self.sizes.values())
        if math.prod(shape) <= _ROWS_IN_MEMORY:
            variable = xr.Variable(variable.dims, variable.values, variable.attrs)
        elif len(shape) == 1:
            variable = lazy_variable(variable, variable.dims)
        else:
            variable = variable.chunk().set_dims(self.sizes)
            height = max(1, _BLOCK_ROWS // math.prod(shape[1:]))
            variable = variable.chunk(dict(zip(self.sizes, (height, *shape[1:]), strict=True)))
        return xr.Variable("sample", variable.set_dims(self.sizes).data.ravel(), variable.attrs)


def _ravelled(values: Any) -> xr.DataArray:
    """An array without labels as one column. Masked integers become floats, and stay groups."""
    flat = xr.DataArray(in_memory(values).ravel())
    stored = ZarrArray(values).packing if isinstance(values, zarr.Array) else Packing(values.dtype)
    flat.encoding = stored.encoding
    return flat


def _part_of_time(dataset: xr.Dataset, name: str) -> xr.DataArray | None:
    """Such as "time.month"."""
    base, _, part = name.rpartition(".")
    if name in dataset.variables or base not in dataset.variables:
        return None
    times = xr.DataArray(with_times(dataset.variables[base].to_base_variable()))
    found = getattr(getattr(times, "dt", None), part, None)
    return found if isinstance(found, xr.DataArray) else None
