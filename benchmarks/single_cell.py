"""Fit the components in a large .h5ad file, and measure the peak memory and the bytes read.

    python -m benchmarks.single_cell

The file has 2,000,000 cells with 50 components in `obsm`, which are noisy mixtures of eight
archetypes, beside a sparse X of 4 GB. The fit is a fair `fairaa fit` with K = 8 and its audit.
Every chunk of X has a wrong checksum, so a fit that read any of it would fail.
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import zarr
from anndata import AnnData

from benchmarks import reporting
from benchmarks.fits import EQUAL_MEANS
from benchmarks.processes import measure
from benchmarks.reporting import Check

K, COMPONENTS, GENES, GENES_A_CELL, NOISE, MAX_GIB = 8, 50, 20_000, 250, 0.1, 1.0
FULL, SMALL, BLOCK = 2_000_000, 4_000, 4_000
ARCHETYPES = np.random.default_rng(0).standard_normal((K, COMPONENTS), np.float32)


def names(kind: str, count: int) -> pd.Index:
    """Labels as objects, since anndata 0.12.6 cannot write the text type of pandas 3."""
    return pd.Index([f"{kind}-{i:011}" for i in range(count)], dtype=object)


def write_cells(path: Path, n: int) -> None:
    rng = np.random.default_rng(1)
    S = rng.dirichlet([0.3] * K, n).astype(np.float32)
    components = S @ ARCHETYPES + NOISE * rng.standard_normal((n, COMPONENTS), np.float32)
    batch = pd.Categorical.from_codes(rng.integers(0, 4, n), names("batch", 4))
    obs = pd.DataFrame({"batch": batch}, names("cell", n))
    var = pd.DataFrame(index=names("gene", GENES))
    AnnData(obs=obs, var=var, obsm={"X_pca": components}).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        write_unreadable_counts(file.create_group("X"), n)


def write_unreadable_counts(X: h5py.Group, n: int) -> None:
    """Write a CSR matrix whose chunks all end in a wrong checksum, so that no read succeeds."""
    X.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0"})
    X.attrs["shape"] = n, GENES
    X["indptr"] = np.arange(n + 1) * GENES_A_CELL
    genes = np.tile(np.arange(GENES_A_CELL, dtype=np.int32), BLOCK)
    for name, block in {"data": np.ones(len(genes), np.float32), "indices": genes}.items():
        shape = (n * GENES_A_CELL,)
        stored = X.create_dataset(name, shape, block.dtype, chunks=block.shape, fletcher32=True)
        chunk = block.tobytes() + b"\x01\x02\x03\x04"
        for start in range(0, len(stored), len(block)):
            stored.id.write_direct_chunk((start,), chunk)


def is_unreadable(path: Path) -> bool:
    with h5py.File(path, "r") as file:
        try:
            file["X/data"][0]
        except OSError:
            return True
    return False


def checks(folder: Path, n: int) -> list[Check]:
    path, out = folder / "cells.h5ad", folder / "result.zarr"
    reporting.progress("writing the cells")
    write_cells(path, n)
    options = ["-k", K, "--var", "obsm/X_pca", "--sensitive", "batch", "--seed", 0, "--json"]
    options += EQUAL_MEANS
    usage = measure([sys.executable, "-m", "fairaa_dask", "fit", path, *options, "--out", out])
    fit, peak = json.loads(usage.stdout), usage.peak_bytes / 2**30
    found = np.asarray(zarr.open_array(out / "archetypes", mode="r")[...])
    error = np.sqrt(((found[:, None] - ARCHETYPES) ** 2).mean(axis=2)).min(axis=0).max()
    work = f"{n:,} cells × {COMPONENTS} components in a file of {path.stat().st_size / 1e9:.1f} GB"
    read = f"{usage.bytes_read / 1e9:.1f} GB read in all; any read of X would have failed"
    measured = f"{fit['n_passes']} reads, archetypes within {error:.2f} rms, {usage.seconds:.0f} s"
    return [
        Check(work, f"under {MAX_GIB:g} GiB", f"{peak:.2f} GiB", peak < MAX_GIB, timed=True),
        Check(work, "X is not read", read, is_unreadable(path)),
        Check(work, "converged", measured, fit["converged"]),
    ]


def main(argv: Sequence[str] | None = None) -> int:
    args = reporting.parser(__doc__).parse_args(argv)
    with reporting.scratch(args.dir) as folder:
        found = checks(Path(folder), SMALL if args.small else FULL)
    return reporting.report(found, args.small)


if __name__ == "__main__":
    sys.exit(main())
