"""AnnData in an .h5ad file or a Zarr store, of which only the parts that are used are read."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import h5py
import pandas as pd
import zarr

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.adapters import checked
from fairaa_dask.inputs.annotated import JUDGED_NAMES, MAPPINGS, OBS, RAW, Annotated, annotated_data
from fairaa_dask.inputs.annotated.matrices import ENCODING, stored_array
from fairaa_dask.inputs.array_files import local_path
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.grids.labelled import Layout
from fairaa_dask.inputs.labels import identity_name
from fairaa_dask.inputs.zarr_stores import open_node
from fairaa_dask.storage.format import reading

_TABLE_VERSION = "0.2.0"
"""The encoding of `obs` since anndata 0.8. An older column's codes would pass for its values."""


def is_h5ad(path: str) -> bool:
    """Tell by its name whether a path is an .h5ad file."""
    return path.lower().endswith(".h5ad")


def holds_anndata(node: zarr.Group | zarr.Array) -> bool:
    """Tell whether the root of a Zarr store is AnnData."""
    return node.attrs.get(ENCODING) == "anndata"


def open_h5ad(
    path: str, use_rep: str | None, sensitive: Sequence[str], weights: str | None, layout: Layout
) -> Data:
    """Open an .h5ad file as `Data`. The file is closed again, and each task opens it anew."""
    with reading(path), h5py.File(local_path(path), "r") as root:
        return stored_anndata(root, path, use_rep, sensitive, weights, layout)


def read_obs(path: str) -> pd.DataFrame:
    """Load the table `obs` of an .h5ad file or of a Zarr store that holds AnnData."""
    with reading(path), _root(path) as root:
        return _AnnotatedFile(root, path).read(root[OBS])


def obs_columns(path: str) -> Sequence[str]:
    """Return the names of the columns that `read_obs` would load."""
    with reading(path), _root(path) as root:
        return list(root[OBS].attrs.get("column-order", ())) if OBS in root else []


def _root(path: str) -> Any:
    return h5py.File(local_path(path), "r") if is_h5ad(path) else nullcontext(open_node(path))


def stored_anndata(
    root: Any,
    path: str,
    use_rep: str | None,
    sensitive: Sequence[str],
    weights: str | None,
    layout: Layout,
) -> Data:
    """Return the AnnData in `root`, the HDF5 file or Zarr group at `path`, as `Data`."""
    with reading(path):
        source = _AnnotatedFile(root, path)
        return checked(annotated_data(source, use_rep, list(sensitive) or None, weights, layout))


class _AnnotatedFile(Annotated):
    """Gives the parts of AnnData in an open HDF5 file or Zarr group."""

    def __init__(self, root: Any, path: str) -> None:
        try:
            from anndata.io import read_elem
        except ImportError:
            raise InputError(f"{path} is AnnData. Install fairaa-dask[anndata].") from None
        if "obs" not in root or root["obs"].attrs.get("encoding-version") != _TABLE_VERSION:
            raise InputError(
                f"{path} is not AnnData as anndata 0.8 and later write it. If it is older, read it "
                "with anndata and write it again."
            )
        self.root, self.read = root, read_elem
        self.columns = list(root["obs"].attrs["column-order"])
        self.n_obs = self._names("obs").shape[0]
        parts = [part for part in MAPPINGS if part in root]
        self.keys = ["X", *(f"{part}/{name}" for part in parts for name in sorted(root[part]))]
        self.keys += [RAW] * (hasattr(root.get("raw"), "keys") and "X" in root["raw"])

    def _names(self, table: str) -> Any:
        """Return the stored array of a table's index, which may be that of nullable text."""
        index = self.root[table][self.root[table].attrs["_index"]]
        return index if hasattr(index, "shape") else index["values"]

    def matrix(self, key: str) -> Any:
        found = self.root.get(key)
        return None if found is None or found.attrs.get(ENCODING) == "null" else found

    def column(self, name: str) -> pd.Series:
        return pd.Series(self.read(self.root["obs"][name]))

    def var_names(self, key: str) -> Sequence[Any]:
        return list(self.read(self._names("raw/var" if key == RAW else "var")))

    def first_obs_names(self) -> Sequence[Any]:
        names = self._names("obs")[:JUDGED_NAMES]
        return [name.decode() if isinstance(name, bytes) else name for name in names]

    def with_obs_names(self, data: Data) -> Data:
        name = self.root["obs"].attrs["_index"]
        if name in data.provenance.sensitive:
            return data
        key = "id" if name == "_index" else identity_name(name, ())
        return replace(data, identities={key: stored_array(self._names("obs"))})
