"""Turns a DataArray or a Dataset into `Data`: some dimensions are samples, the rest are features.

Attributes, weights and coordinates run along the sample dimensions. New data are held to the
model's grid, so that each column means the same grid point.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import zarr

from fairaa_dask.deferred import xr
from fairaa_dask.errors import DataWarning, InputError, InputTypeError
from fairaa_dask.inputs.arrays import MemoryArray, RowArray
from fairaa_dask.inputs.attributes import AttributeColumn
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.feature_weights import grid_weights, table_weights
from fairaa_dask.inputs.frames import column_names
from fairaa_dask.inputs.grids import Field, Grid
from fairaa_dask.inputs.grids.arrays import flatten
from fairaa_dask.inputs.labels import (
    check_along,
    check_indexes,
    kept_attrs,
    with_identities,
    with_times,
)
from fairaa_dask.inputs.packing import Packing
from fairaa_dask.inputs.times import part_of_times
from fairaa_dask.inputs.values import (
    attribute_column,
    dimensions,
    in_memory,
    lazy_variable,
    masked_variable,
    name_of,
    named_attributes,
    row_array,
    weight_array,
    with_sources,
)
from fairaa_dask.inputs.zarr_arrays import ZarrArray
from fairaa_dask.storage.codec import free_name

_UNNAMED = "X"
"""The name of the variable that a DataArray without a name becomes."""
_ROWS_IN_MEMORY = 2**20
"""Up to this many samples, their coordinates and attributes are loaded, which spares tasks."""
_BLOCK_ROWS = 2**18
"""Beyond that, they are read in blocks of about as many rows as the largest block has."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Layout:
    """Says how labelled data become a matrix."""

    sample_dims: Any = None
    feature_weights: Any = None
    variables: Sequence[str] = ()
    """By default, every variable that runs along the sample dimensions."""
    one_array: bool = False
    """Whether the one variable stands for a DataArray, and not for a Dataset."""
    ignore: Collection[str] = ()
    like: Grid | None = None
    """The grid of a model, in whose terms the data are read."""
    use_rep: str | None = None
    n_components: int | None = None
    """The matrix of AnnData to read, and how many of its first columns."""

    @property
    def wanted(self) -> list[str]:
        """The variables that were named, or else those of the model."""
        return list(self.variables) or (
            [each.name for each in self.like.fields] if self.like else []
        )


def labelled_data(
    source: xr.DataArray | xr.Dataset,
    sensitive: Any,
    weights: Any,
    layout: Layout,
    stored: Mapping[str, RowArray] | None = None,
) -> Data:
    """Return `source` as an (n, d) matrix with its attributes, weights and coordinates.

    `stored` gives the arrays behind the variables, where they can be read directly.
    """
    single, like = layout.one_array or isinstance(source, xr.DataArray), layout.like
    dataset = _as_dataset(source)
    beside = [*Samples.names(dataset, sensitive), *Samples.names(dataset, weights), *layout.ignore]
    beside += [layout.feature_weights] * isinstance(layout.feature_weights, str)
    names = list(layout.variables or (dataset.data_vars if single else ()))
    if like:
        names = _matched_variables(dataset, names, like)
        dims = tuple(dim for dim in dataset[names[0]].dims if dim not in like.fields[0].dims)
        dims = like.sample_dims if set(dims) == set(like.sample_dims) else dims  # in their order
        if not dims:  # a single map
            dims, stored = ("sample",), None
            dataset = dataset.assign({name: dataset[name].expand_dims(dims) for name in names})
    else:
        dims = _sample_dims(dataset[names] if names else dataset, layout.sample_dims, single)
        names = names or _variables(dataset, dims, beside)
    _check_variables(dataset, names, dims)
    samples = Samples(dataset, {dim: dataset.sizes[dim] for dim in dims})
    if single and not like and layout.sample_dims is None:
        data = _table(dataset[names[0]], layout.feature_weights)
    else:
        grid = _grid(dataset, names, dims, like, from_dataset=not single)
        data = _flattened(dataset, names, grid, stored or {})
        data = replace(data, feature_weights=grid_weights(layout.feature_weights, grid, dataset))
    data = replace(data, attributes=samples.attributes(sensitive), weights=samples.weights(weights))
    read = [dataset.variables[name] for name in (*names, *beside) if name in dataset.variables]
    data = with_sources(data, read, sensitive, weights, layout.feature_weights)
    return with_identities(data, samples.coordinates(without=beside))


def as_labelled(values: Any, dims: Sequence[Any] | None = None) -> xr.DataArray:
    """Wrap an unlabelled array, with the dimensions `dims`, its own, or dim_0, dim_1 and so on."""
    own = dimensions(values) if isinstance(values, zarr.Array) else [None]
    array = row_array(values)
    # xarray itself turns masked values into NaN.
    data = array.values if isinstance(array, MemoryArray) else array.to_dask()
    return xr.DataArray(data, dims=dims or (own if all(own) else None))


def candidates(
    dataset: xr.Dataset, dims: Sequence[Any], beside: Collection[str], *, maps_only: bool = False
) -> list[Any]:
    """List the variables along `dims` that could be the data, and are no coordinate bounds."""
    bounds = {
        {**each.encoding, **each.attrs}.get(key)
        for each in dataset.variables.values()
        for key in ("bounds", "climatology")
    }
    return [
        name
        for name, variable in dataset.data_vars.items()
        if name not in beside and name not in bounds and set(dims) <= set(variable.dims)
        if variable.ndim > (max(1, len(dims)) if maps_only else 0)
    ]


@dataclass(frozen=True, eq=False)
class Samples:
    """Reads what runs along a Dataset's sample dimensions as columns of shape (n,)."""

    dataset: xr.Dataset
    sizes: dict[Any, int]
    """The sizes of the sample dimensions. Rows run through them in C order."""

    @staticmethod
    def names(source: xr.Dataset | xr.DataArray, given: Any) -> list[str]:
        """List the variables that `given` names, if it holds names. "time.season" is one too."""
        listed = [given] if isinstance(given, str) else given
        if not isinstance(listed, list | tuple):
            return []
        dataset = source if isinstance(source, xr.Dataset) else source.coords.to_dataset()
        known = list(dataset.variables)
        known += [x for x in listed if isinstance(x, str) and _derived(dataset, x) is not None]
        return column_names(given, known, len(listed) if len(listed) > len(known) else None)

    def attributes(self, given: Any) -> tuple[AttributeColumn, ...]:
        """Return the attributes that `given` names or holds."""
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
        """Return the row weights that `given` names or holds."""
        values = self._named(given) if isinstance(given, str) else given
        return weight_array(self._by_row(values, "the weights"), math.prod(self.sizes.values()))

    def coordinates(self, without: Collection[str]) -> dict[str, xr.Variable]:
        """Return the coordinates of the samples, each of shape (n,)."""
        return {
            str(name): self._flat(coord.variable)
            for name, coord in self.dataset.coords.items()
            if coord.dims and set(coord.dims) <= set(self.sizes)
            if name not in without and not _is_stacked(self.dataset, name)
        }

    def _named(self, name: str) -> xr.DataArray:
        found = _derived(self.dataset, name)
        return self.dataset[name] if found is None else found

    def _spans_samples(self, values: Any) -> bool:
        """Tell whether `values` is one array over the Dataset's own dimensions."""
        if isinstance(values, xr.DataArray):
            return set(values.dims) <= set(self.dataset.dims)
        framed = isinstance(values, pd.DataFrame)
        return not framed and getattr(values, "shape", None) == tuple(self.sizes.values())

    def _by_row(self, values: Any, what: str) -> Any:
        """Return `values` with one value a row, once their labels agree with the samples'."""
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
        """Repeat a variable over the sample dimensions that it lacks, and ravel it to (n,)."""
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
    """Ravel an unlabelled array to (n,). Masked integers become floats, and stay groups."""
    flat = xr.DataArray(in_memory(values).ravel())
    stored = ZarrArray(values).packing if isinstance(values, zarr.Array) else Packing(values.dtype)
    flat.encoding = stored.encoding
    return flat


def _derived(dataset: xr.Dataset, name: str) -> xr.DataArray | None:
    """Return the part of a time that a name such as "time.month" asks for, or None."""
    base, _, part = name.rpartition(".")
    if name in dataset.variables or base not in dataset.variables:
        return None
    return part_of_times(with_times(dataset.variables[base].to_base_variable()), part)


def _as_dataset(source: xr.DataArray | xr.Dataset) -> xr.Dataset:
    if isinstance(source, xr.Dataset):
        return source
    name = _UNNAMED if source.name is None else str(source.name)
    return source.to_dataset(name=free_name(name, {*map(str, [*source.coords, *source.dims])}))


def _sample_dims(dataset: xr.Dataset, given: Any, single: bool) -> tuple[Any, ...]:
    """Return the sample dimensions that were given, or the first if the data are a table."""
    order = next(iter(dataset.data_vars.values())).dims if single else tuple(dataset.dims)
    listed = ", ".join(map(str, order)) or "none"
    if given is None:
        if len(order) != 1 + single:
            raise InputError(
                f"The data have the dimensions ({listed}), not just rows and features. Say which "
                "are the samples with `sample_dims`; the rest become features."
            )
        return order[:1]
    dims = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not dims or len(set(dims)) < len(dims):
        raise InputError(f"sample_dims must name one or more dimensions, each once, not {given!r}.")
    if unknown := [dim for dim in dims if dim not in order]:
        raise InputError(f"The data have no dimension {unknown[0]!r}. Theirs are: {listed}.")
    return dims


def _variables(dataset: xr.Dataset, dims: Sequence[Any], beside: Collection[str]) -> list[Any]:
    """Choose every variable that runs along `dims`, and warn of those that are left out."""
    if not (names := candidates(dataset, dims, beside)):
        raise InputError(f"No variable is left that runs along {', '.join(map(str, dims))}.")
    if others := [x for x in candidates(dataset, (), beside) if x not in names]:
        message = f"Left out {', '.join(map(repr, others))}, which lack a sample dimension."
        warnings.warn(message, DataWarning, stacklevel=2)
    return names


def _check_variables(dataset: xr.Dataset, names: Sequence[Any], dims: Sequence[Any]) -> None:
    if len(set(names)) < len(names):
        raise InputError("The same variable is named twice.")
    for name in names:
        variable = dataset.variables[name]
        if absent := [dim for dim in dims if dim not in variable.dims]:
            raise InputError(f"{name!r} has no dimension {absent[0]!r}, only {variable.dims}.")
        if variable.dtype.kind not in "biuf":
            raise InputTypeError(f"The variable {name!r} holds {variable.dtype}, not real numbers.")
        if not variable.size:
            raise InputError(f"{name!r} has no values: its sizes are {dict(variable.sizes)}.")


def _table(array: xr.DataArray, feature_weights: Any) -> Data:
    """Read an (n, d) DataArray as a plain table, which has no grid."""
    labelled = array.dims[1] in array.coords
    names = tuple(map(str, array[array.dims[1]].to_numpy())) if labelled else None
    weights = table_weights(feature_weights, names, array.shape[1])
    return Data(row_array(array), feature_names=names, feature_weights=weights)


def _grid(
    dataset: xr.Dataset,
    names: Sequence[Any],
    sample_dims: tuple[Any, ...],
    like: Grid | None,
    *,
    from_dataset: bool,
) -> Grid:
    """Describe the grid of the variables `names`, which must be those of `like` if it is given."""
    fields = []
    for place, name in enumerate(names):
        variable = dataset.variables[name]
        dims = [dim for dim in variable.dims if dim not in sample_dims]
        if like and set(dims) == set(like.fields[place].dims):
            dims = list(like.fields[place].dims)
        shape = tuple(variable.sizes[dim] for dim in dims)
        fields.append(Field(str(name), tuple(map(str, dims)), shape, kept_attrs(variable.attrs)))
    own = {dim for field in fields for dim in field.dims}
    if "archetype" in own:
        raise InputError("Results have a dimension named 'archetype'. Rename that of the data.")
    coords = {
        str(name): xr.Variable(coord.dims, coord.values, kept_attrs(coord.attrs))
        for name, coord in dataset.coords.items()
        if coord.dims and set(coord.dims) <= own and not _is_stacked(dataset, name)
    }
    sizes = tuple(dataset.sizes[dim] for dim in sample_dims)
    grid = Grid(tuple(fields), coords, tuple(map(str, sample_dims)), from_dataset, sizes)
    if like:
        like.check_same(grid)
    return grid


def _is_stacked(dataset: xr.Dataset, name: Any) -> bool:
    return name in dataset.dims and isinstance(dataset.indexes.get(name), pd.MultiIndex)


def _flattened(
    dataset: xr.Dataset, names: Sequence[Any], grid: Grid, stored: Mapping[str, RowArray]
) -> Data:
    """Return the variables `names` side by side, as one (n, d) matrix on `grid`."""
    parts = []
    for name, field in zip(names, grid.fields, strict=True):
        variable, order = dataset.variables[name], (*grid.sample_dims, *field.dims)
        direct = stored.get(name) if variable.dims == order else None
        parts.append(direct or row_array(masked_variable(variable, order, name).data))
    X = flatten(parts, [dataset.sizes[dim] for dim in grid.sample_dims])
    sources = dict.fromkeys([*stored.values(), *parts])
    return Data(
        X,
        feature_names=grid.feature_names,
        mask_empty_columns=True,
        grid=grid,
        sources=tuple(each for each in sources if isinstance(each, ZarrArray)),
    )


def _matched_variables(dataset: xr.Dataset, given: Sequence[Any], grid: Grid) -> list[Any]:
    """List the variables that stand for the grid's fields. A lone one may have any name."""
    wanted, names = [field.name for field in grid.fields], list(given or dataset.data_vars)
    if len(names) == len(wanted) == 1:
        return names
    if absent := [name for name in wanted if name not in names]:
        raise InputError(
            f"The model needs the variable {absent[0]!r}, and was given: "
            f"{', '.join(map(str, names)) or 'none'}."
        )
    return wanted
