"""The file formats that the commands read: how each is recognised, and opened as `Data`.

To add one, write a function from a `FileRequest` to `Data`, and list it in `FORMATS`.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import zarr

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.annotated import MAPPINGS, RAW
from fairaa_dask.inputs.annotated.files import (
    holds_anndata,
    is_h5ad,
    obs_columns,
    open_anndata,
)
from fairaa_dask.inputs.array_files.npy import is_npy, open_npy
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.encoder import OBSERVED, Encoder
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.encoder.summary import Conversion
from fairaa_dask.inputs.grids.files import open_netcdf, open_zarr_grid
from fairaa_dask.inputs.grids.labelled import Layout
from fairaa_dask.inputs.grids.netcdf import is_netcdf, netcdf_names
from fairaa_dask.inputs.tables import convert
from fairaa_dask.inputs.tables.files import is_table
from fairaa_dask.inputs.values import dimensions
from fairaa_dask.inputs.zarr_stores import open_data, open_node
from fairaa_dask.storage.format import KIND, reading
from fairaa_dask.storage.leases import work_folder


@dataclass(frozen=True, kw_only=True)
class FileRequest:
    """The files to read and how to read them. Each format uses the fields that apply to it."""

    paths: Sequence[str]
    sensitive: Sequence[str]
    weights: str | None
    layout: Layout
    table: TableOptions | None
    encoder: Encoder | None
    need_sensitive: bool
    standardized: bool
    keep_gaps: bool
    """Whether the values that `missing="mean"` fills in a table are read as NaN."""
    work_dir: str | None
    on_conversion: Callable[[Conversion], None]
    warn: Callable[[str], None]
    use_rep: str | None = None
    """The matrix of AnnData that a model was fitted on, which is read unless another is named."""


@dataclass(frozen=True)
class FileFormat:
    """A test of whether some paths are in a format, and the function that opens them."""

    recognises: Callable[[Sequence[str]], bool]
    open: Callable[[FileRequest], AbstractContextManager[Data]]
    tabular: bool = False
    """Whether the options for tables apply to it, and not those for arrays."""


def format_of(paths: Sequence[str]) -> FileFormat:
    """Return the first of `FORMATS` that recognises the paths."""
    return next(each for each in FORMATS if each.recognises(paths))


@dataclass(frozen=True)
class Outline:
    """The names in a NetCDF file or a Zarr store, by which a command fills in its defaults."""

    grid_dims: Collection[Any] = ()
    """The dimensions of its arrays, unless it is a Zarr store whose X is a plain matrix."""
    beside: Collection[Any] = ()
    """Its arrays or, of AnnData, the columns of `obs`."""


def outline_of(paths: Sequence[str]) -> Outline:
    """Look into the first of the paths, without reading any values."""
    path = paths[0]
    if is_anndata_input(paths):
        return Outline(beside=obs_columns(path))
    if is_npy(path) or is_table(path):
        return Outline()
    if is_netcdf(path):
        return Outline(*netcdf_names(path))
    with reading(path):
        node = open_node(path)
        arrays = {"X": node} if isinstance(node, zarr.Array) else dict(node.arrays())
    if "X" in arrays and arrays["X"].ndim == 2:
        return Outline(beside=list(arrays))
    return Outline([dim for array in arrays.values() for dim in dimensions(array)], list(arrays))


@contextmanager
def _open_tables(request: FileRequest) -> Iterator[Data]:
    """Parse the files once, into a data store that lasts as long as the block."""
    with work_folder(request.work_dir) as folder:
        conversion = convert(
            request.paths,
            store := f"{folder}/table.zarr",
            request.table,
            work_dir=folder,
            encoder=request.encoder,
            need_sensitive=request.need_sensitive,
            fitted_next=request.encoder is None and not (request.table and request.table.guesses),
            keep_gaps=request.keep_gaps,
        )
        request.on_conversion(conversion)
        yield open_data(store, sensitive=conversion.sensitive, exact=True)


@contextmanager
def _open_npy(request: FileRequest) -> Iterator[Data]:
    layout = request.layout
    if len(request.paths) > 1:
        raise InputError("Give one .npy file as the input.")
    if layout.variables or layout.sample_dims or layout.feature_weights:
        raise InputError(
            "A .npy file is read as one matrix of rows by features, so `use_rep`, `sample_dims` "
            "and `feature_weights` do not apply."
        )
    yield open_npy(request.paths[0], request.sensitive, request.weights)


def is_anndata_input(paths: Sequence[str]) -> bool:
    """Tell whether the paths name an .h5ad file, or a Zarr store that holds AnnData."""
    if any(map(is_h5ad, paths)):
        return True
    files = any(is_npy(path) or is_table(path) or is_netcdf(path) for path in paths)
    return not files and holds_anndata(paths[0])


@contextmanager
def _open_anndata(request: FileRequest) -> Iterator[Data]:
    path, layout = request.paths[0], request.layout
    if len(request.paths) > 1 or layout.variables[1:]:
        raise InputError("Give one AnnData file or store, and at most one `use_rep`.")
    key = next(iter(layout.variables), request.use_rep)
    if is_h5ad(path) or not _names_zarr_arrays(key, request):
        yield open_anndata(path, key, request.sensitive, request.weights, layout)
    else:
        layout = replace(layout, variables=[key] if key else [])
        with _open_zarr(replace(request, layout=layout)) as data:
            yield data


def _names_zarr_arrays(key: str | None, request: FileRequest) -> bool:
    """Tell whether arrays are named by their paths, as in any Zarr store: "obs/age", "varm/PCs"."""
    beside = [*request.sensitive, request.weights or ""]
    matrix = key in (None, RAW) or str(key).rpartition("/")[0] in ("", *MAPPINGS)
    return any("/" in x for x in beside) or not matrix


def _open_netcdf(request: FileRequest) -> AbstractContextManager[Data]:
    return open_netcdf(request.paths, request.sensitive, request.weights, request.layout)


def _is_zarr(paths: Sequence[str]) -> bool:
    """Accept what no other format did, or raise the error that says why a path does not open."""
    return all(is_netcdf(path) or open_node(path) is not None for path in paths)


@contextmanager
def _open_zarr(request: FileRequest) -> Iterator[Data]:
    """Open one store: as a grid if the layout asks for one, and otherwise as a matrix."""
    if len(request.paths) > 1:
        raise InputError("Give one Zarr store, or NetCDF files, or tables.")
    path, layout = request.paths[0], request.layout
    node = open_node(path)
    if layout.like or layout.sample_dims or layout.feature_weights or layout.variables[1:]:
        yield open_zarr_grid(node, path, request.sensitive, request.weights, layout)
    else:
        yield open_data(path, _array_name(node.attrs, request), request.sensitive, request.weights)


def _array_name(attrs: Mapping[str, Any], request: FileRequest) -> str | None:
    """Choose the array to read: for a converted table's filled X, the one that has its gaps."""
    name = next(iter(request.layout.variables), None)
    conversion = attrs.get("conversion", {}) if attrs.get(KIND) == "data" else {}
    if name not in (None, "X") or not conversion.get("values_filled"):
        return name
    if conversion.get("gaps_kept"):
        return OBSERVED if request.keep_gaps else name
    if request.standardized:
        request.warn(
            f"{request.paths[0]} does not record which of its values were filled, so they count "
            "in each column's scale. Convert the table again to scale by the observed values alone."
        )
    return name


FORMATS = (
    FileFormat(lambda paths: any(map(is_npy, paths)), _open_npy),
    FileFormat(is_anndata_input, _open_anndata),
    FileFormat(lambda paths: any(map(is_table, paths)), _open_tables, tabular=True),
    FileFormat(lambda paths: all(map(is_netcdf, paths)), _open_netcdf),
    FileFormat(_is_zarr, _open_zarr),
)
"""The formats in the order in which they are tried. Zarr is last, since it takes the rest."""
