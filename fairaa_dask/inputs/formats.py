"""The file formats that the commands read: how each is recognised, and opened as `Data`.

To add one, write a function from a `FileRequest` to `Data`, and list it in `FORMATS`.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.adapters import as_data, checked
from fairaa_dask.inputs.annotated import MAPPINGS, RAW, Annotated, annotated_data
from fairaa_dask.inputs.annotated.files import holds_anndata, is_h5ad, opened_anndata
from fairaa_dask.inputs.annotated.matrix_market import is_matrix_market, read_mtx
from fairaa_dask.inputs.annotated.plink import is_plink, read_plink
from fairaa_dask.inputs.array_files import NpyArray, is_npy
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
from fairaa_dask.inputs.zarr_stores import arrays_in, open_data, open_node
from fairaa_dask.storage.format import KIND, reading
from fairaa_dask.storage.leases import work_folder
from fairaa_dask.storage.publishing import writing_in_place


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


@dataclass(frozen=True)
class FileFormat:
    """A test of whether a path is in a format, and the function that opens such paths."""

    recognises: Callable[[str], bool]
    open: Callable[[FileRequest], AbstractContextManager[Data]]
    several: bool = False
    """Whether it joins several paths."""
    tabular: bool = False
    """Whether the options for tables apply to it, and not those for arrays."""


def format_of(paths: Sequence[str]) -> FileFormat:
    """Return the first of `FORMATS` that recognises any of the paths."""
    found = next(each for each in FORMATS if any(map(each.recognises, paths)))
    if paths[1:] and not found.several:
        raise InputError("Give one input. Only tables and NetCDF files can be joined.")
    return found


def is_annotated_input(path: str) -> bool:
    """Tell whether a path is AnnData, a 10x folder, a Matrix Market file or a PLINK file."""
    if is_h5ad(path) or is_matrix_market(path) or is_plink(path):
        return True
    with reading(path):
        is_file = is_npy(path) or is_table(path) or is_netcdf(path)
        return not is_file and holds_anndata(open_node(path))


def opened_annotated(path: str, work_dir: str | None = None) -> AbstractContextManager[Annotated]:
    """Open a path that `is_annotated_input` accepts, without reading its matrices."""
    if is_matrix_market(path):
        return nullcontext(read_mtx(path, work_dir=work_dir))
    return nullcontext(read_plink(path)) if is_plink(path) else opened_anndata(path)


def outline_of(path: str) -> tuple[Collection[Any], Collection[Any]]:
    """List the dimensions of a grid, if it is one, and the names that could be weights."""
    if is_annotated_input(path):
        with opened_annotated(path) as source:
            return (), source.obs.columns
    if is_npy(path) or is_table(path):
        return (), ()
    if is_netcdf(path):
        return netcdf_names(path)
    arrays = arrays_in(open_node(path), path)
    is_matrix = "X" in arrays and arrays["X"].ndim == 2
    return () if is_matrix else [dim for x in arrays.values() for dim in dimensions(x)], arrays


@contextmanager
def _open_tables(request: FileRequest) -> Iterator[Data]:
    """Parse the files once, into a data store that lasts as long as the block."""
    with work_folder(request.work_dir) as folder:
        conversion = convert(
            request.paths,
            store := f"{folder}/table.zarr",
            request.table,
            writing=writing_in_place,
            work_dir=folder,
            encoder=request.encoder,
            need_sensitive=request.need_sensitive,
            fitted_next=request.encoder is None and not (request.table and request.table.guesses),
            keep_gaps=request.keep_gaps,
        )
        request.on_conversion(conversion)
        yield open_data(store, sensitive=conversion.sensitive, exact=True)


def _npy_data(request: FileRequest) -> Data:
    """Open an (n, d) .npy file. Attributes and weights are the paths of (n,) .npy files."""
    layout, weights = request.layout, request.weights
    if layout.variables or layout.sample_dims or layout.feature_weights:
        raise InputError(
            "A .npy file is read as one matrix of rows by features, so `use_rep`, `sample_dims` "
            "and `feature_weights` do not apply."
        )
    if names := [x for x in (*request.sensitive, weights) if x and not is_npy(x)]:
        option = "`sample_weight`" if names[0] == weights else "`sensitive_features`"
        raise InputError(
            f"A .npy file holds one array, so it has no {names[0]!r}. Save those values, one for "
            f"each row, in a .npy file of their own, and give its path with {option}."
        )
    attributes = {Path(file).stem: NpyArray(file)[...] for file in request.sensitive}
    if len(attributes) < len(request.sensitive):
        raise InputError("Two attributes have the same file name. Rename one of them.")
    X = NpyArray(request.paths[0])
    return as_data(X, attributes or None, NpyArray(weights)[...] if weights else None)


def _annotated_data(request: FileRequest) -> Data:
    """Open a matrix of AnnData, of a 10x folder or of a PLINK file."""
    path, layout = request.paths[0], request.layout
    if layout.variables[1:]:
        raise InputError(f"Name one matrix of {path} with `use_rep`, not several.")
    key = next(iter(layout.variables), layout.use_rep)
    is_zarr = not (is_h5ad(path) or is_matrix_market(path) or is_plink(path))
    if is_zarr and _names_zarr_arrays(key, request) and layout.n_components is None:
        return _zarr_data(replace(request, layout=replace(layout, variables=[key] if key else [])))
    with opened_annotated(path, request.work_dir) as source:
        sensitive, layout = list(request.sensitive) or None, replace(layout, use_rep=key)
        return checked(annotated_data(source, sensitive, request.weights, layout))


def _names_zarr_arrays(key: str | None, request: FileRequest) -> bool:
    """Tell whether arrays are named by their paths, as in any Zarr store: "obs/age", "varm/PCs"."""
    beside = [*request.sensitive, request.weights or ""]
    matrix = key in (None, RAW) or str(key).rpartition("/")[0] in ("", *MAPPINGS)
    return any("/" in x for x in beside) or not matrix


def _zarr_data(request: FileRequest) -> Data:
    """Open one store: as a grid if the layout asks for one, and otherwise as a matrix."""
    path, layout = request.paths[0], request.layout
    node = open_node(path)
    if layout.like or layout.sample_dims or layout.feature_weights or layout.variables[1:]:
        return open_zarr_grid(node, path, request.sensitive, request.weights, layout)
    return open_data(path, _array_name(node.attrs, request), request.sensitive, request.weights)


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
    FileFormat(is_npy, lambda request: nullcontext(_npy_data(request))),
    FileFormat(is_annotated_input, lambda request: nullcontext(_annotated_data(request))),
    FileFormat(is_table, _open_tables, several=True, tabular=True),
    FileFormat(
        is_netcdf, lambda x: open_netcdf(x.paths, x.sensitive, x.weights, x.layout), several=True
    ),
    FileFormat(lambda _: True, lambda request: nullcontext(_zarr_data(request))),
)
"""The formats in the order in which they are tried. Zarr is last, since it takes the rest."""
