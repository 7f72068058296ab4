"""Matrices with a table of their rows, as AnnData, 10x folders and PLINK files hold them.

The package anndata is imported only to read its files. An object brings it along.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from fairaa_dask.errors import InputError
from fairaa_dask.inputs import frames
from fairaa_dask.inputs.annotated.matrices import SparseArray, matrix_rows
from fairaa_dask.inputs.arrays import MemoryArray, RowArray
from fairaa_dask.inputs.data import Data, Provenance
from fairaa_dask.inputs.encoder import DECLARED_ID
from fairaa_dask.inputs.grids.labelled import Layout
from fairaa_dask.inputs.labels import index_variables, with_identities
from fairaa_dask.inputs.matrices import matrix_data
from fairaa_dask.inputs.values import (
    row_array,
    with_sources,
)

MAPPINGS = ("obsm", "layers")
"""The parts of AnnData that hold further matrices with a row for each observation."""
RAW = "raw/X"
"""The key of the matrix in `raw`, which has columns of its own."""
OBS = "obs"
"""Stands, in place of a matrix's key, for the table of observations."""
_JUDGED_NAMES = 100
"""The first rows, whose names tell whether they are IDs or only count the rows."""


@dataclass(frozen=True, eq=False)
class Annotated:
    """Holds matrices with the same n rows, and a table that describes those rows."""

    keys: Sequence[str]
    """The names of the matrices, such as "X" and "obsm/X_pca"."""
    matrix: Callable[[str], tuple[Any, Iterable[Any]]] = field(repr=False)
    """Opens one of `keys`, and gives it with the names of its columns."""
    obs: Any = field(repr=False)
    """A frame, or a stored table that has `columns` and an `index` and loads a column by name."""
    has_missing_calls: bool = False
    """Whether the format itself marks entries as missing, so that gaps are no mistake."""


def is_anndata(X: Any) -> bool:
    """Tell whether X is an AnnData object, without importing the package."""
    return "anndata" in sys.modules and isinstance(X, sys.modules["anndata"].AnnData)


def is_annotated(X: Any) -> bool:
    """Tell whether X is an AnnData object, or what `read_mtx` or `read_plink` returns."""
    return isinstance(X, Annotated) or is_anndata(X)


def as_annotated(adata: Any) -> Annotated:
    """Wrap an AnnData object, which may be in memory, backed or lazy."""
    if isinstance(adata, Annotated):
        return adata

    def matrix(key: str) -> tuple[Any, Iterable[Any]]:
        part, _, name = key.partition("/")
        if part in MAPPINGS:
            found = getattr(adata, part)[name]
            return found, getattr(found, "columns", ()) if part == "obsm" else adata.var_names
        owner = adata.raw if key == RAW else adata
        is_absent = key == "X" and adata.isbacked and key not in adata.file
        return None if is_absent else owner.X, owner.var_names

    further = [f"{part}/{name}" for part in MAPPINGS for name in getattr(adata, part) if name]
    return Annotated(["X", *further, *[RAW] * (adata.raw is not None)], matrix, adata.obs)


def annotated_data(source: Annotated, sensitive: Any, weights: Any, layout: Layout) -> Data:
    """Return the matrix that `layout` names. Attributes and weights are values, or in obs."""
    if layout.sample_dims is not None:
        raise InputError("`sample_dims` is for grids, not for AnnData, 10x or PLINK files.")
    names, n = _obs_columns(source, sensitive), source.obs.index.shape[0]
    provenance = Provenance.named(names, weights)
    z = {name: obs_column(source, name) for name in names} or sensitive
    if isinstance(weights, str):
        weights = obs_column(source, *_obs_columns(source, weights))

    key = _matrix_key(layout.use_rep, source.keys)
    matrix, labels = source.matrix(key)
    if matrix is None:
        raise InputError(f"This AnnData has no X. {_choices(source.keys[1:])}")
    whole = matrix_rows(matrix, key)
    if len(whole.shape) != 2 or whole.shape[0] != n:
        raise InputError(f"{key} must have {n:,} rows and two axes, not {whole.shape}.")
    X, features = _first_columns(whole, key, layout.n_components), _names(labels, key, whole)
    features = features and features[: X.shape[1]]
    data = matrix_data(X, z, weights, layout.feature_weights, features)
    data = replace(
        data,
        provenance=provenance,
        mask_empty_columns=source.has_missing_calls,
        has_missing_calls=source.has_missing_calls,
        sources=(*data.sources, *(whole.parts if isinstance(whole, SparseArray) else ())),
    )
    return _with_row_names(with_sources(data, matrix), source.obs)


def obs_column(source: Annotated, name: str) -> pd.Series:
    """Load one column of obs. Of a lazy one, this keeps the categories, unlike `to_numpy`."""
    values = source.obs[name]
    return values if isinstance(values, pd.Series) else pd.Series(values.compute().data)


def loaded_obs(source: Annotated) -> pd.DataFrame:
    """Load the whole table of observations."""
    return source.obs if isinstance(source.obs, pd.DataFrame) else source.obs.to_memory()


def _matrix_key(use_rep: str | None, keys: Sequence[str]) -> str:
    """Find the matrix that `use_rep` names, with or without its "obsm/" or "layers/".

    "raw" is short for `RAW`, unless a layer has that name.
    """
    if use_rep is None or use_rep in keys:
        return use_rep or "X"
    found = [key for key in keys if key.partition("/")[2] == use_rep]
    found = found or [RAW] * (use_rep == "raw" and RAW in keys)
    if len(found) > 1:
        raise InputError(f"{use_rep!r} is in both obsm and layers. {_choices(found)}")
    if not found:
        raise InputError(f"The data have no matrix {use_rep!r}. {_choices(keys)}")
    return found[0]


def distinct(names: pd.Series) -> pd.Series:
    """Add -1, -2 and so on to the repeats of a name, as scanpy does."""
    while (repeats := names.groupby(names).cumcount()).any():
        names = names.where(repeats == 0, names + "-" + repeats.astype(str))
    return names


def _choices(keys: Sequence[str]) -> str:
    return f"Name one of these with `use_rep`: {', '.join(keys) or 'there are none'}."


def _obs_columns(source: Annotated, given: Any) -> list[str]:
    """Return the columns of obs that `given` names, or none if it holds values."""
    try:
        return frames.column_names(given, list(source.obs.columns), source.obs.index.shape[0])
    except InputError as error:
        raise InputError(f"Attributes and weights are looked for in obs. {error}") from None


def _first_columns(X: RowArray, key: str, count: int | None) -> RowArray:
    """Return the first `count` of an embedding's columns, or all of X if it is None."""
    if count is None:
        return X
    if not key.startswith("obsm/"):
        raise InputError(
            f"`n_components` takes the first columns of an embedding in obsm, and {key} is none. "
            "Compute the components first, and name them with `use_rep`."
        )
    if count > X.shape[1]:
        raise InputError(f"`n_components` is {count}, but {key} has only {X.shape[1]} columns.")
    return row_array((X.values if isinstance(X, MemoryArray) else X.to_dask())[:, :count])


def _names(labels: Iterable[Any], key: str, X: RowArray) -> tuple[str, ...] | None:
    """Return the names of a matrix's d columns, unless it has none or they only count."""
    names, d = tuple(map(str, labels)), X.shape[1]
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


def _with_row_names(data: Data, obs: Any) -> Data:
    """Name the rows by the index of obs, which is an ID unless it only numbers them."""
    if isinstance(index := obs.index, pd.Index):
        data, first = with_identities(data, index_variables(index)), index[:_JUDGED_NAMES]
    elif obs.key in data.provenance.sensitive or not index.shape[0]:
        return data
    else:
        data = replace(data, identities={obs.index_name: index})
        first = index.piece(0, min(index.shape[0], _JUDGED_NAMES)).whole()
    if all(str(name).isdigit() for name in first):
        return data  # anndata numbers the rows that have no names, and a subset keeps the numbers
    attrs = {name: {**data.identity_attrs.get(name, {}), **DECLARED_ID} for name in data.identities}
    return replace(data, identity_attrs=attrs)
