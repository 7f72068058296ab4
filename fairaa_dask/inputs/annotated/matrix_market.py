"""Matrix Market files, alone or with the barcodes and features of a 10x folder beside them.

The text can only be read from its start, so it is parsed once into CSR arrays on disk.
"""

import io
import re
import shutil
import warnings
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
import pandas as pd
import scipy
import scipy.sparse

from fairaa_dask.errors import DataWarning, InputError, StoreError
from fairaa_dask.inputs.annotated import Annotated, distinct
from fairaa_dask.inputs.annotated.matrices import SparseArray
from fairaa_dask.inputs.array_files import NpyArray, local_path
from fairaa_dask.settings import setting
from fairaa_dask.storage.format import reading
from fairaa_dask.storage.leases import work_folder
from fairaa_dask.storage.locations import Location

_GENES = "Gene Expression"
_SUFFIX = re.compile(r"(matrix)?\.mtx(\.gz)?$", re.I)
_TEXT_SHARE = 4
"""The text is parsed in parts of this fraction of a block's bytes, as its numbers take more."""


def is_matrix_market(path: str) -> bool:
    """Tell whether a path is a Matrix Market file, or a folder that holds one."""
    return bool(_SUFFIX.search(path) or any(Path(path).glob("*.mtx*")))


def read_mtx(path: Location, *, work_dir: Location | None = None) -> Annotated:
    """Open a 10x folder or a Matrix Market file as data to fit, transform or describe.

    With barcodes and features beside the matrix, the cells are the rows and the genes the columns.
    The layouts of Cell Ranger 2 and 3 are read, gzipped or not, and with any prefix such as GEO's.
    A repeated gene symbol becomes "TBCE-1", as in scanpy. Only gene expression is read, unless
    `use_rep` chooses another feature type, such as "Antibody Capture".

    A matrix without those files is read as it stands. One in the dense "array" layout is loaded.

    Parameters
    ----------
    path : str or path
        The folder, or its .mtx or .mtx.gz file.
    work_dir : str or path, optional
        Where the parsed matrix is kept while it is in use, at up to 28 bytes for each entry. By
        default, the temporary folder.

    Returns
    -------
    data
        It goes wherever X does. Its frame `obs` has the barcodes as its index and their suffix as
        the column gem_well, and takes any further columns, to be named as attributes.
    """
    file = Path(local_path(path))
    if file.is_dir():
        found = sorted(x for x in file.iterdir() if _SUFFIX.search(x.name))
        if len(found) != 1:
            raise InputError(f"{path} holds {len(found)} .mtx files. Give the path of one.")
        [file] = found
    with reading(str(file)):
        shape = scipy.io.mminfo(file)[:2]
    barcodes, features = _beside(file, "barcodes"), _beside(file, "features", "genes")
    if barcodes is None and features is None:
        as_it_stands = cache(lambda _: (_by_rows(file, None, work_dir), ()))
        return Annotated(["X"], as_it_stands, pd.DataFrame(index=range(shape[0])))
    counts = tuple(0 if table is None else len(table) for table in (features, barcodes))
    if barcodes is None or features is None or counts != shape:
        raise InputError(
            f"{file} has {shape[0]:,} rows and {shape[1]:,} columns, but the files beside it list "
            f"{counts[0]:,} features and {counts[1]:,} barcodes."
        )
    symbols = distinct(features.get(1, features[0]))
    types = features.get(2, pd.Series(_GENES, features.index))
    main = _GENES if _GENES in set(types) else types[0]

    @cache
    def of_type(kind: str) -> tuple[Any, Iterable[str]]:
        return _by_rows(file, np.flatnonzero(types == kind), work_dir), symbols[types == kind]

    def matrix(key: str) -> tuple[Any, Iterable[str]]:
        if key == "X" and (others := sorted(set(types) - {main})):
            left_out = f"Only {main} is read from {path}. `use_rep` can name {' or '.join(others)}."
            warnings.warn(left_out, DataWarning, stacklevel=2)
        return of_type(main if key == "X" else key)

    wells = barcodes[0].str.extract(r"-(\d+)$")[0].to_numpy()
    obs = pd.DataFrame({"gem_well": wells}, pd.Index(barcodes[0], name="barcode"))
    return Annotated(["X", *types.unique()], matrix, obs)


def _beside(matrix: Path, *names: str) -> pd.DataFrame | None:
    """Load the first table with one of these names, after the prefix that the matrix's name has."""
    prefix = _SUFFIX.sub("", matrix.name)
    for path in (matrix.with_name(f"{prefix}{x}.tsv{end}") for x in names for end in ("", ".gz")):
        if path.exists():
            with reading(str(path)):
                return pd.read_csv(path, sep="\t", header=None, dtype=str, na_filter=False)
    return None


def _by_rows(file: Path, features: np.ndarray | None, work_dir: Location | None) -> Any:
    """Return the matrix as it stands or, with `features`, those of its rows as the columns."""
    with reading(str(file)):
        if scipy.io.mminfo(file)[3] == "array":  # every value is listed, column by column
            whole = np.asarray(scipy.io.mmread(file))
            return whole if features is None else whole[features].T
        parts = (x if features is None else x.T.tocsr()[:, features] for x in _parts(file))
        return _stored_sum(parts, file.name, work_dir)


def _parts(file: Path) -> Iterator[Any]:
    """Yield sparse matrices that add up to the file's. SciPy parses each as a file of its own."""
    with fsspec.open(str(file), compression="infer", expand=False) as stream:
        banner = stream.readline()
        sizes = next(line for line in stream if line.strip() and not line.startswith(b"%"))
        rows, columns, left = map(int, sizes.split())
        while text := stream.read(setting("span-bytes") // _TEXT_SHARE) + stream.readline():
            if text := re.sub(rb"\n\s*\n", b"\n", text.strip()):
                count = text.count(b"\n") + 1
                part = b"%b%d %d %d\n%b\n" % (banner, rows, columns, count, text)
                yield scipy.io.mmread(io.BytesIO(part), spmatrix=False)
                left -= count
    if left:
        raise ValueError("it is cut short" if left > 0 else "it has more entries than it states")


def _stored_sum(parts: Iterator[Any], name: str, work_dir: Location | None) -> SparseArray:
    """Write the sum of sparse (n, d) matrices as CSR arrays, with one in memory at a time."""
    folder, saved, counts = work_folder(work_dir), list[Path](), 0
    for part in map(scipy.sparse.csr_array, parts):
        saved.append(Path(folder.name, f"{len(saved)}.npz"))
        scipy.sparse.save_npz(saved[-1], part.tocoo(), compressed=False)
        counts += np.diff(part.indptr).astype(np.int64)
    if not np.any(counts):
        raise InputError(f"{name} has no entry in the columns that are read.")
    starts, dtypes = np.r_[0, np.cumsum(counts)], (part.dtype, np.dtype(np.int32))
    paths = [Path(folder.name, f"{x}.npy") for x in ("data", "indices", "indptr")]
    np.save(paths[2], starts)
    # A mapped file that outgrows its disk ends the process, without an error.
    if shutil.disk_usage(folder.name).free < starts[-1] * sum(x.itemsize for x in dtypes):
        raise StoreError(f"{folder.name} has no room for {name}. Name a folder with `work_dir`.")
    for path, dtype in zip(paths, dtypes, strict=False):
        np.lib.format.open_memmap(path, "w+", dtype, (int(starts[-1]),))
    for file in saved:
        part = scipy.sparse.load_npz(file).tocsr()
        lengths = np.diff(part.indptr)
        places = np.repeat(starts[:-1] - part.indptr[:-1], lengths) + np.arange(part.nnz)
        for path, values in zip(paths, (part.data, part.indices), strict=False):
            np.load(path, "r+")[places] = values
        starts[:-1] += lengths
        file.unlink()
    return SparseArray(name, part.shape, tuple(map(NpyArray, paths)), folder=folder)
