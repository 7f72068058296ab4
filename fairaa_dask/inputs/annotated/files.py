"""AnnData in an .h5ad file or a Zarr store, of which only the parts that are used are read."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import ModuleType
from typing import Any

import h5py
import numpy as np
import pandas as pd
import xarray as xr
import zarr

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.adapters import checked
from fairaa_dask.inputs.annotated import (
    JUDGED_NAMES,
    MAPPINGS,
    OBS,
    RAW,
    Annotated,
    AnnotatedObject,
    annotated_data,
)
from fairaa_dask.inputs.annotated.matrices import stored_array
from fairaa_dask.inputs.array_files import local_path
from fairaa_dask.inputs.arrays import MemoryArray, SlicedArray
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.grids.labelled import Layout
from fairaa_dask.inputs.labels import identity_name, with_identities
from fairaa_dask.inputs.zarr_stores import open_node
from fairaa_dask.storage.format import reading

_UNNAMED = "_index"
"""The key under which a table's index is stored if it has no name."""


def is_h5ad(path: str) -> bool:
    """Tell by its name whether a path is an .h5ad file."""
    return path.lower().endswith(".h5ad")


def holds_anndata(path: str) -> bool:
    """Tell whether a Zarr store is AnnData, by its `obs`: an older root has no mark."""
    with reading(path):
        node = open_node(path)
        obs = node.get(OBS) if isinstance(node, zarr.Group) else None
        return obs is not None and _encoding(obs) == "dataframe"


def open_anndata(
    path: str, use_rep: str | None, sensitive: Sequence[str], weights: str | None, layout: Layout
) -> Data:
    """Open an .h5ad file or a Zarr store as `Data`, which each task opens anew."""
    with _opened(path) as source:
        return checked(annotated_data(source, use_rep, list(sensitive) or None, weights, layout))


def read_obs(path: str) -> pd.DataFrame:
    """Load the table `obs` of an .h5ad file or of a Zarr store that holds AnnData."""
    with _opened(path) as source:
        return source.obs()


def obs_columns(path: str) -> Sequence[str]:
    """Return the names of the columns that `read_obs` would load."""
    with _opened(path) as source:
        return source.columns


@contextmanager
def _opened(path: str) -> Iterator[Annotated]:
    try:
        import anndata.io
    except ImportError:
        raise InputError(f"{path} is AnnData. Install fairaa-dask[anndata].") from None
    with reading(path), ExitStack() as stack, warnings.catch_warnings():
        warnings.simplefilter("ignore", anndata.OldFormatWarning)
        root: Any = (
            stack.enter_context(h5py.File(local_path(path))) if is_h5ad(path) else open_node(path)
        )
        if OBS not in root:
            raise InputError(f"{path} is not AnnData: it has no obs.")
        if isinstance(root[OBS], h5py.Dataset):  # before anndata 0.7, no part can be read alone
            backed = anndata.io.read_h5ad(root.filename, backed="r")
            stack.callback(backed.file.close)
            yield AnnotatedObject(backed)
        else:
            yield _AnnotatedFile(root, anndata.io)


def _attribute(element: Any, name: str, default: str = "") -> Any:
    """Return an attribute that holds text or a list of texts. Julia and R may store bytes."""
    value = np.asarray(element.attrs.get(name, default))
    return (np.strings.decode(value, "utf-8") if value.dtype.kind == "S" else value).tolist()


def _encoding(element: Any) -> str:
    """Return what a stored group or array stands for, such as "csr_matrix"."""
    return str(_attribute(element, "encoding-type"))


class _AnnotatedFile(Annotated):
    """Gives the parts of AnnData in an open HDF5 file or Zarr group. `io` is `anndata.io`."""

    def __init__(self, root: Any, io: ModuleType) -> None:
        self.root, self.io = root, io
        self.columns = _attribute(root[OBS], "column-order")
        self.index_key = _attribute(root[OBS], _UNNAMED)
        self.names = self._obs_names()
        self.n_obs = self.names.shape[0]
        parts = [part for part in MAPPINGS if part in root]
        self.keys = ["X", *(f"{part}/{name}" for part in parts for name in sorted(root[part]))]
        self.keys += [RAW] * (hasattr(root.get("raw"), "keys") and "X" in root["raw"])

    def _obs_names(self) -> SlicedArray:
        """Return the (n,) index of `obs`, which stays on disk unless it is categorical."""
        index = self.root[OBS][self.index_key]
        if _encoding(index) == "categorical" or "categories" in index.attrs:
            return MemoryArray(np.asarray(self._series(OBS, self.index_key), object))
        return stored_array(index if hasattr(index, "shape") else index["values"])

    def _series(self, table: str, name: str) -> pd.Series:
        """Load one column of a table, or its index."""
        stored = self.root[table][name]
        if "categories" not in stored.attrs:
            return pd.Series(self.io.read_elem(stored))
        # Before anndata 0.8 these are bare codes, which get their labels with the whole table.
        whole = self.io.read_elem(self.root[table])
        return pd.Series(whole[name].array if name in whole else whole.index)

    def obs(self) -> pd.DataFrame:
        return self.io.read_elem(self.root[OBS])

    def matrix(self, key: str) -> Any:
        found = self.root.get(key)
        if found is None or _encoding(found) == "null":
            return None
        if _encoding(found) not in ("", "array", "csr_matrix", "csc_matrix"):
            raise InputError(
                f"{key} is stored as {_encoding(found)}, and only a dense or a sparse matrix is "
                "read from a file. Store it as an array."
            )
        return found if hasattr(found, "shape") else self.io.sparse_dataset(found)

    def column(self, name: str) -> pd.Series:
        return self._series(OBS, name)

    def var_names(self, key: str) -> Sequence[Any]:
        table = "raw/var" if key == RAW else "var"
        return list(self._series(table, _attribute(self.root[table], _UNNAMED)))

    def first_obs_names(self) -> Sequence[Any]:
        count = min(self.n_obs, JUDGED_NAMES)
        return list(self.names.piece(0, count).whole()) if count else []

    def with_obs_names(self, data: Data) -> Data:
        if self.index_key in data.provenance.sensitive:
            return data
        key = "id" if self.index_key == _UNNAMED else identity_name(self.index_key, ())
        if isinstance(self.names, MemoryArray):  # labels that repeat may be an attribute's
            return with_identities(data, {key: xr.Variable("sample", self.names.values)})
        return replace(data, identities={key: self.names})
