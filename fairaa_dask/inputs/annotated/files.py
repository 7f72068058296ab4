"""AnnData in an .h5ad file or a Zarr store, of which only the parts that are used are read."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import zarr

from fairaa_dask.deferred import h5py
from fairaa_dask.errors import InputError, required
from fairaa_dask.inputs.annotated import MAPPINGS, OBS, RAW, Annotated, as_annotated
from fairaa_dask.inputs.annotated.matrices import stored_array
from fairaa_dask.inputs.array_files import local_path
from fairaa_dask.inputs.arrays import SlicedArray
from fairaa_dask.inputs.labels import identity_name
from fairaa_dask.inputs.zarr_stores import open_node
from fairaa_dask.storage.format import reading

_UNNAMED = "_index"
"""The key under which a table's index is stored if it has no name."""


def is_h5ad(path: str) -> bool:
    """Tell by its name whether a path is an .h5ad file."""
    return path.lower().endswith(".h5ad")


def holds_anndata(node: zarr.Group | zarr.Array) -> bool:
    """Tell whether a Zarr store is AnnData, by its `obs`: an older root has no mark."""
    obs = node.get(OBS) if isinstance(node, zarr.Group) else None
    return obs is not None and _attribute(obs, "encoding-type") == "dataframe"


@contextmanager
def opened_anndata(path: str) -> Iterator[Annotated]:
    """Open an .h5ad file or a Zarr store. Tasks can still read its matrices after the block."""
    io = required("anndata.io", "anndata", f"Reading {path}")
    with reading(path), ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Element .* was written without encoding metadata")
        root: Any = (
            stack.enter_context(h5py.File(local_path(path))) if is_h5ad(path) else open_node(path)
        )
        if OBS not in root:
            raise InputError(f"{path} is not AnnData: it has no obs.")
        if isinstance(root[OBS], h5py.Dataset):  # before anndata 0.7, no part can be read alone
            backed = io.read_h5ad(root.filename, backed="r")
            stack.callback(backed.file.close)
            yield as_annotated(backed)
            return

        def matrix(key: str) -> tuple[Any, Iterable[Any]]:
            var = _StoredTable(root["raw/var" if key == RAW else "var"], io)
            return _matrix(root, key, io), () if key.startswith("obsm/") else var[var.key]

        further = [f"{part}/{name}" for part in MAPPINGS for name in sorted(root.get(part, ()))]
        further += [RAW] * (hasattr(root.get("raw"), "keys") and "X" in root["raw"])
        yield Annotated(["X", *further], matrix, _StoredTable(root[OBS], io))


def _attribute(element: Any, name: str) -> Any:
    """Return an attribute that holds text or a list of texts. Julia and R may store bytes."""
    value = np.asarray(element.attrs.get(name, ""))
    return (np.strings.decode(value, "utf-8") if value.dtype.kind == "S" else value).tolist()


def _matrix(root: Any, key: str, io: Any) -> Any:
    """Return a stored array or anndata's `sparse_dataset`, or None if there is neither."""
    encoding = _attribute(root[key], "encoding-type") if key in root else "null"
    if encoding == "null":
        return None
    if encoding not in ("", "array", "csr_matrix", "csc_matrix"):
        raise InputError(
            f"{key} is stored as {encoding}, and only a dense or a sparse matrix is read from a "
            "file. Store it as an array."
        )
    return root[key] if hasattr(root[key], "shape") else io.sparse_dataset(root[key])


class _StoredTable:
    """Loads the columns of obs or var one at a time. `io` is `anndata.io`."""

    def __init__(self, group: Any, io: Any) -> None:
        self.group, self.io = group, io
        self.columns, self.key = _attribute(group, "column-order"), _attribute(group, _UNNAMED)
        self.index_name = "id" if self.key == _UNNAMED else identity_name(self.key, ())

    def __getitem__(self, name: str) -> pd.Series:
        if "categories" not in self.group[name].attrs:
            return pd.Series(self.io.read_elem(self.group[name]))
        # Before anndata 0.8 these are bare codes, which get their labels with the whole table.
        whole = self.to_memory()
        return pd.Series(whole[name].array if name in whole else whole.index)

    def to_memory(self) -> pd.DataFrame:
        return self.io.read_elem(self.group)

    @cached_property
    def index(self) -> pd.Index | SlicedArray:
        """The n names of the rows, which stay on disk unless they are categorical."""
        stored = self.group[self.key]
        if _attribute(stored, "encoding-type") == "categorical" or "categories" in stored.attrs:
            return pd.Index(self[self.key], object, name=self.index_name)
        return stored_array(stored if hasattr(stored, "shape") else stored["values"])
