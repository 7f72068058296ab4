"""AnnData as `Data`: one of its matrices, with attributes, weights and names from its tables.

The package anndata is imported only to read a file. An object brings it along.
"""

import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from fairaa_dask.errors import InputError
from fairaa_dask.inputs import frames
from fairaa_dask.inputs.annotated.matrices import SparseArray, matrix_rows
from fairaa_dask.inputs.data import Data, Provenance
from fairaa_dask.inputs.encoder import DECLARED_ID
from fairaa_dask.inputs.feature_weights import table_weights
from fairaa_dask.inputs.grids.labelled import Layout
from fairaa_dask.inputs.labels import index_variables, with_identities
from fairaa_dask.inputs.values import attribute_column, named_attributes, weight_array, with_sources

MAPPINGS = ("obsm", "layers")
"""The parts of AnnData that hold further matrices with a row for each observation."""
RAW = "raw/X"
"""The key of the matrix in `raw`, which has columns of its own."""
OBS = "obs"
"""Stands, in place of a matrix's key, for the table of observations."""
JUDGED_NAMES = 100
"""The first rows, whose names tell whether `obs_names` are IDs or only count the rows."""


def is_anndata(X: Any) -> bool:
    """Tell whether X is an AnnData object, without importing the package."""
    return "anndata" in sys.modules and isinstance(X, sys.modules["anndata"].AnnData)


class Annotated(ABC):
    """Gives the parts of an AnnData object or file, each only when it is asked for."""

    n_obs: int
    keys: Sequence[str]
    """The matrices, such as "X" and "obsm/X_pca"."""
    columns: Sequence[str]
    """The names of the columns of `obs`."""

    @abstractmethod
    def matrix(self, key: str) -> Any:
        """Return one of `keys` as its own library holds it."""

    @abstractmethod
    def obs(self) -> pd.DataFrame:
        """Load the table of observations."""

    @abstractmethod
    def column(self, name: str) -> pd.Series:
        """Load one column of `obs`."""

    @abstractmethod
    def var_names(self, key: str) -> Sequence[Any]:
        """Load the names of the columns of `key`, which is X, a layer or `RAW`."""

    @abstractmethod
    def first_obs_names(self) -> Sequence[Any]:
        """Load up to `JUDGED_NAMES` of `obs_names`."""

    @abstractmethod
    def with_obs_names(self, data: Data) -> Data:
        """Return `data` with `obs_names` as the names of its rows."""


class AnnotatedObject(Annotated):
    """Gives the parts of an AnnData object, which may be in memory, backed or lazy."""

    def __init__(self, adata: Any) -> None:
        self.adata, self.n_obs, self.columns = adata, adata.n_obs, list(adata.obs.columns)
        further = [f"{part}/{name}" for part in MAPPINGS for name in getattr(adata, part) if name]
        self.keys = ["X", *further, *[RAW] * (adata.raw is not None)]

    def matrix(self, key: str) -> Any:
        if key == RAW:
            return self.adata.raw.X
        if key != "X":
            part, _, name = key.partition("/")
            return getattr(self.adata, part)[name]
        try:
            return self.adata.X
        except KeyError:  # it is backed by a file without X
            return None

    def obs(self) -> pd.DataFrame:
        return self.adata.obs

    def column(self, name: str) -> pd.Series:
        values = self.adata.obs[name]
        if isinstance(values, pd.Series):
            return values
        return pd.Series(values.compute().data)  # unlike to_numpy, this keeps categories

    def var_names(self, key: str) -> Sequence[Any]:
        return list((self.adata.raw if key == RAW else self.adata).var_names)

    def first_obs_names(self) -> Sequence[Any]:
        return list(self.adata.obs_names[:JUDGED_NAMES])

    def with_obs_names(self, data: Data) -> Data:
        return with_identities(data, index_variables(self.adata.obs_names))


def annotated_data(
    source: Annotated, use_rep: str | None, sensitive: Any, weights: Any, layout: Layout
) -> Data:
    """Return the matrix `use_rep` as `Data`. Attributes and weights are values, or names in obs."""
    if layout.sample_dims is not None:
        raise InputError("`sample_dims` is for grids, not for AnnData.")
    key = _matrix_key(use_rep, source.keys)
    if (matrix := source.matrix(key)) is None:
        raise InputError(f"This AnnData has no X. {_choices(source.keys[1:])}")
    X = matrix_rows(matrix, key)
    if len(X.shape) != 2 or X.shape[0] != source.n_obs:
        raise InputError(f"{key} must have {source.n_obs:,} rows and two axes, not {X.shape}.")
    features = _feature_names(source, key, matrix, X.shape[1])

    names = _obs_columns(source, sensitive)
    provenance = Provenance.named(names, weights)
    z = {name: source.column(name) for name in names} or frames.as_pandas(sensitive)
    if isinstance(weights, str):
        weights = source.column(*_obs_columns(source, weights))
    data = Data(
        X,
        tuple(attribute_column(name, frames.as_pandas(x)) for name, x in named_attributes(z)),
        weight_array(frames.as_pandas(weights), source.n_obs),
        features,
        feature_weights=table_weights(layout.feature_weights, features, X.shape[1]),
        provenance=provenance,
    )
    if isinstance(X, SparseArray):
        data = replace(data, sources=X.parts)
    data = source.with_obs_names(with_sources(data, matrix, z, weights, layout.feature_weights))
    if all(str(name).isdigit() for name in source.first_obs_names()):
        return data  # anndata numbers the rows that have no names, and a subset keeps the numbers
    attrs = {name: {**data.identity_attrs.get(name, {}), **DECLARED_ID} for name in data.identities}
    return replace(data, identity_attrs=attrs)


def _obs_columns(source: Annotated, given: Any) -> list[str]:
    """Return the columns of obs that `given` names, or none if it holds values."""
    try:
        return frames.column_names(given, source.columns, source.n_obs)
    except InputError as error:
        raise InputError(f"Attributes and weights are looked for in obs. {error}") from None


def _matrix_key(use_rep: str | None, keys: Sequence[str]) -> str:
    """Find the matrix that `use_rep` names, with or without its "obsm/" or "layers/".

    "raw" is short for `RAW`, unless a layer has that name.
    """
    if use_rep is None or use_rep in keys:
        return use_rep or "X"
    found = [key for key in keys if key.partition("/")[2] == use_rep]
    if len(found) > 1:
        raise InputError(f"{use_rep!r} is in both obsm and layers. {_choices(found)}")
    if not found and use_rep == "raw" and RAW in keys:
        return RAW
    if not found:
        raise InputError(f"This AnnData has no matrix {use_rep!r}. {_choices(keys)}")
    return found[0]


def _choices(keys: Sequence[str]) -> str:
    return f"Name one of these with `use_rep`: {', '.join(keys) or 'there are none'}."


def _feature_names(source: Annotated, key: str, matrix: Any, d: int) -> tuple[str, ...] | None:
    """Return the names of a matrix's d columns, unless it has none or they only count."""
    labels = getattr(matrix, "columns", ()) if key.startswith("obsm/") else source.var_names(key)
    names = tuple(map(str, labels))
    if names in ((), tuple(map(str, range(d)))):
        return None
    if len(names) != d:
        raise InputError(f"{key} has {d:,} columns, but there are {len(names):,} var_names.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"Several columns of {key} are named {repeated[0]!r}. Give each its own name, as "
            "var_names_make_unique() does."
        )
    return names
